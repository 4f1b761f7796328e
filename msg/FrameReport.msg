# What the retrieval node did with one frame.
builtin_interfaces/Time stamp
# Empty if the frame did not become a keyframe.
string run
uint64 keyframe_id
string[] candidate_ids
# Why the frame could not be used, if so.
string problem

# With recognizer `matches`: the keyframe at which the evidence alone puts this one, if any, and the log odds of that.
string place_run
uint64 place_id
float64 place_log_odds
