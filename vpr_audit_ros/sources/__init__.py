"""Recordings and files, read with no ROS."""
