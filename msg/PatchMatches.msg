# Which parts of two images match, so that they can be drawn. The gate does not read it.
# Each image is a grid of 16 rows by 21 columns of patches, whatever its shape. They are numbered from 0, row by row.

# The query's patch query[i] matches the reference's patch reference[i].
uint16[] query
uint16[] reference
# Patches that were left out, such as the robot's body. They are marked in the image that the matching started from.
uint16[] ignored_in_query
uint16[] ignored_in_reference
