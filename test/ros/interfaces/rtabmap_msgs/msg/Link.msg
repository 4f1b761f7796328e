int32 from_id
int32 to_id
int32 type
geometry_msgs/Transform transform
float64[36] information
