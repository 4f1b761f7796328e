"""Looking into a stored map, and thinning it."""
