"""Odometry, its drift, and the pose graph that the gate tests closures against."""
