"""How likely a pair's patch evidence is to arise between two different places."""

import math

from vpr_audit_ros.values import Evidence

_CELL = 9
"""Neighbouring patches overlap in what they see, so a 3x3 cell is the smallest independent event."""
_LONE_SCALE = 31
"""With no rivals the surroundings are unknown, so this assumes the most repetitive: look-alike corridors."""


def has_rivals(evidence: Evidence) -> bool:
    return evidence.rivals >= 2


def chance_of(evidence: Evidence) -> float:
    """The larger of two exponential tails. A sky alike gives many matches, and a car alike a few distinct ones."""
    if not has_rivals(evidence):
        return math.exp(-evidence.coherent / _LONE_SCALE)
    return math.exp(-min(evidence.unique / max(evidence.chance, _CELL), evidence.distinct))


def is_hopeless(evidence: Evidence) -> bool:
    return evidence.coherent < _CELL or (has_rivals(evidence) and evidence.unique == 0)
