"""Thin ROS wrappers: the only code that imports rclpy or a message package."""
