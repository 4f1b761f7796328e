# What the images' own geometry, the map and the route say of a pair, before any judge is asked.

# Ties the evidence to the two images; it is ignored if they differ.
string images_digest
# Of the query's 336 patches, those whose match is mutual and moves with its neighbours.
uint32 coherent
# Views of other places that the pair was compared with. 0 for a lone pair.
uint32 rivals
# Keyframes in a row, up to the query, that followed the map's route to this place.
uint32 keyframes
# The mean of `coherent` over the rivals.
float64 chance
# The natural logarithm of the odds that both images show one place.
float64 log_odds
# The belief, from 0 to 1, that the query shows some other place of the map.
float64 elsewhere
# With depth: the share of the corners that both cameras should see that lie where one pose puts them.
# 0 unless that has raised log_odds.
float64 aligned
# The matches that `coherent` counts.
PatchMatches[<=1] patches
# The most that ruling out other_places can add to log_odds.
float64 headroom
# The gate leaves out those at which its odometry says that the robot cannot be.
OtherPlace[] other_places
# With depth: why registration failed, if it was tried and did.
string no_pose
