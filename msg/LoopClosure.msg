string candidate_id
string query_run
uint64 query_id
builtin_interfaces/Time query_stamp
string reference_run
uint64 reference_id
builtin_interfaces/Time reference_stamp
# The belief that both show one place, from the evidence and the accept. With corroborate off, the judge's own.
float64 confidence

# The pose of the query's base frame in the reference's base frame. It is the one that was proposed, or else
# comes from depth or stereo, or else is empty.
# The covariance is translation first, along the axes of the query's base frame.
geometry_msgs/PoseWithCovariance[<=1] query_in_reference
# In its place, from one calibrated camera with odometry. The rotation is measured. The position is not: it puts both
# cameras at one spot, and its covariance is long in the direction in which they lie apart.
geometry_msgs/PoseWithCovariance[<=1] loose_pose
