"""Bags, data sets, baselines, metrics and the report. Needs no ROS."""
