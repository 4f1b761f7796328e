std_msgs/Header header
int32[] poses_id
geometry_msgs/Pose[] poses
Link[] links
