uint32 keyframe0_id
uint32 keyframe1_id
bool success
geometry_msgs/Transform transform
