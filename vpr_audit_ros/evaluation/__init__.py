"""Offline runs, ground truth, metrics and the report."""
