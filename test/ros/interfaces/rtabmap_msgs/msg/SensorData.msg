uint8[] left_compressed
uint8[] right_compressed
sensor_msgs/CameraInfo[] left_camera_info
geometry_msgs/Transform[] local_transform
