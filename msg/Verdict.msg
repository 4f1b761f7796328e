# ERROR is 0, so that a message nobody filled in accepts nothing.
uint8 ERROR=0
uint8 ACCEPT=1
uint8 REJECT=2
uint8 TIMEOUT=3
uint8 DROPPED=4
uint8 SKIPPED=5

string candidate_id
string query_run
uint64 query_id
builtin_interfaces/Time query_stamp
string reference_run
uint64 reference_id
builtin_interfaces/Time reference_stamp

uint8 outcome
# The judge's belief that both show one place, from 0 to 1. NaN if it has none.
float64 confidence
string reasoning
# The judge and its model.
string judge
# Seconds from the candidate's arrival at the auditor to this message.
float64 latency
# True if the judge saw the images alone, so that its accept adds to the evidence.
bool independent
# The candidate's evidence, or for one that had none, the auditor's measure of the lone pair.
Evidence[<=1] evidence
