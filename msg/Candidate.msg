# A proposed loop closure. The id must be unique.
string id
Keyframe query
Keyframe reference
float64 score
# From 1, among the candidates of one query.
uint32 rank 1

# True if the keyframes before and after the query are proposed too, so the gate may wait for later ones to make it sure.
bool on_route
Evidence[<=1] evidence
# Your front end's pose, as in Match. With depth, the retrieval node may put its own here.
geometry_msgs/PoseWithCovariance[<=1] query_in_reference
