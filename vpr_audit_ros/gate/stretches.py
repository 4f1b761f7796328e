"""When two closures lie on one stretch of a revisit."""

from vpr_audit_ros.types import KeyframeRef

Ends = tuple[KeyframeRef, KeyframeRef]
"""A query and its reference."""

QUERY_GAP, _REFERENCE_GAP = 2, 5
_TOP_PACE = 2
"""Reference keyframes that the robot may have driven past for each query that nobody looked at."""


def are_neighbours(a: Ends, b: Ends, answered_between: int = 0) -> bool:
    """Only answered queries set two closures apart. Those that a slow judge never reached say nothing against them."""
    (query_a, reference_a), (query_b, reference_b) = a, b
    if query_a.run != query_b.run or reference_a.run != reference_b.run or answered_between >= QUERY_GAP:
        return False
    unreached = max(abs(query_a.id - query_b.id) - 1 - answered_between, 0)
    advance = reference_b.id - reference_a.id if query_b.id > query_a.id else reference_a.id - reference_b.id
    return -_REFERENCE_GAP <= advance <= _REFERENCE_GAP + _TOP_PACE * unreached
