std_msgs/Header header
int32 ref_id
int32 loop_closure_id
int32 proximity_detection_id
MapGraph odom_cache
