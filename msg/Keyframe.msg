# The capture time and the camera's optical frame.
std_msgs/Header header
# New at each launch of the recognizer, and at each jump back in time.
string run
uint64 id
sensor_msgs/CompressedImage image

# Needed only for a relative pose. Depth is a 16-bit PNG in millimetres, aligned with the image.
sensor_msgs/CompressedImage[<=1] depth
sensor_msgs/CameraInfo[<=1] camera_info
geometry_msgs/Transform[<=1] camera_in_base
