"""A simulated building, and a bag of a robot driving round it."""
