# All that an outside recognizer need send. The stamps are those of two images on `image`.
builtin_interfaces/Time query_stamp
builtin_interfaces/Time reference_stamp
float64 score
