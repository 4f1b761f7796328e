# HELD is followed by another event. Every other state is final.
uint8 BLOCKED=0
uint8 FORWARDED=1
uint8 HELD=2
uint8 EXPIRED=3
uint8 NO_VERDICT=4

string candidate_id
uint8 state
string reason
