"""From frames to candidates."""
