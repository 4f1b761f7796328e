int32 id
float64 stamp
geometry_msgs/Pose pose
SensorData data
