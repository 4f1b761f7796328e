# How a pair's patch matches compare with other places of the same map. The built-in recognizer fills it.

# Ties the evidence to the two images; it is ignored if they differ.
string images_digest
# Mutual patch matches that move with their neighbours.
uint32 coherent
# Those of them that no rival place matches better.
uint32 unique
uint32 rivals
# The mean of `unique` among the rivals themselves.
float64 chance
# `unique` again, with each patch shared out among the query's patches that look like it: the whole sky counts once.
float64 distinct
# True if the keyframe before the query matched this place beyond doubt.
bool expected
