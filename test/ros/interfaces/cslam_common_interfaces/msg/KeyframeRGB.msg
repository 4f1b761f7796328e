uint32 id
sensor_msgs/Image image
