"""What the launch file decides, and how the executables start. It runs in ROS's own Python."""
