# HELD is followed by another event. Every other state is final.
uint8 BLOCKED=0
uint8 FORWARDED=1
uint8 HELD=2
uint8 EXPIRED=3
uint8 NO_VERDICT=4

string candidate_id
uint8 state
# The reason, for programs: a word such as "rejected" or "contradicts_odometry", from the list in docs/guarantees.md.
string code
# The reason, for people. Its wording may change.
string reason
