"""Candidates and matches as earlier releases recorded them in bags."""

from typing import Any

from vpr_audit_ros.types import Evidence

DEFINITIONS = {
    "0.2.0": {
        "Evidence": "string images_digest\nuint32 coherent\nuint32 rivals\nuint32 keyframes\nfloat64 chance\n"
        "float64 log_odds\nfloat64 elsewhere\nfloat64 aligned\nPatchMatches[<=1] patches",
    },
    "0.1.0": {
        "Evidence": "string images_digest\nuint32 coherent\nuint32 unique\nuint32 rivals\n"
        "float64 chance\nfloat64 distinct\nbool expected",
        "Candidate": "string id\nKeyframe query\nKeyframe reference\nfloat64 score\nuint32 rank\nbool on_route\n"
        "Evidence[<=1] evidence",
        "Match": "builtin_interfaces/Time query_stamp\nbuiltin_interfaces/Time reference_stamp\nfloat64 score",
    },
}
"""By release, the newest first: the messages that have changed since. Each has grown, so none reads as a later one."""


def upgraded_evidence(old: Any) -> Evidence | None:
    """Release 0.1.0 took the probability of chance to be exp(-x). Its counts give x again."""
    if old.rivals < 2 or not (old.chance >= 0 and old.distinct >= 0):
        return None
    strength = min(old.unique / max(old.chance, 9), old.distinct)
    # It rejected under 2.3 and was sure from 4.6, so those become even odds and 100 to 1.
    return Evidence(
        old.images_digest, 2 * strength - 4.6, old.coherent, old.rivals, chance=float(old.coherent - old.unique)
    )
