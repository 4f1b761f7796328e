"""Optimizers, and adapters to other SLAM systems."""
