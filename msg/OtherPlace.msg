# A keyframe of another place in the map, which the query may show in place of the reference.
string run
uint64 id
builtin_interfaces/Time stamp
# Its share, from 0 to 1, of all the doubt about the pair. The rest is that of the others, and of a place that is new.
float64 doubt
