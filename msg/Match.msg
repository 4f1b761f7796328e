# A pair that your own recognizer proposes. Each stamp takes the nearest image on `image`, within match_tolerance.
builtin_interfaces/Time query_stamp
builtin_interfaces/Time reference_stamp
float64 score

# Your name for it, which every verdict, event and closure gives back as candidate_id. Use each once, or leave it empty.
string id
# Your front end's pose, as in LoopClosure. A variance of 0 stands for pose_sigma or pose_angle_sigma.
geometry_msgs/PoseWithCovariance[<=1] query_in_reference
