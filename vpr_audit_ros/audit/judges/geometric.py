"""The `geometric` judge: it goes by the evidence, and says in a sentence what that is."""

from collections.abc import Sequence

from vpr_audit_ros.audit.judges.base import Judge, Pair, Ruling, judge_name
from vpr_audit_ros.gate.rule import belief
from vpr_audit_ros.retrieval.lone_pairs import LonePairs
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import PATCHES, Evidence, Outcome

_AMBIGUOUS = 0.25
"""The belief in other places from which the reasoning mentions them."""


class GeometricJudge(Judge):
    costly = False
    reads_context = True

    def __init__(self, settings: Settings) -> None:
        self._lone_pairs = LonePairs(settings.changed(mask=""))  # for the self-test; the auditor measures other pairs
        self.name, self.version = judge_name(settings), self._lone_pairs.version

    def decide(self, pairs: Sequence[Pair]) -> list[Ruling]:
        return [rule(pair.evidence or self._lone_pairs.measure(pair.query, pair.reference)) for pair in pairs]


def rule(evidence: Evidence) -> Ruling:
    """Which of two look-alikes in the map is meant is for the gate to say, as it may have odometry."""
    outcome = Outcome.ACCEPT if evidence.against_a_new_place > 0 else Outcome.REJECT
    return Ruling(outcome, belief(evidence.log_odds), _explain(evidence))


def _explain(evidence: Evidence) -> str:
    matched, same = f"{evidence.coherent / PATCHES:.0%} of the view matches", evidence.log_odds > 0
    if evidence.rivals >= 2:
        matched += f", against {evidence.chance / PATCHES:.0%} for similar places in the map"
    if evidence.against_a_new_place > 0 and evidence.elsewhere > _AMBIGUOUS:
        return f"This place or a look-alike of it: {matched}, but another place in the map fits too."
    finding = f"Likely the same place: {matched}"
    if same and evidence.aligned:
        return f"{finding}, and by their depth one pose lines up {evidence.aligned:.0%} of what both see."
    if same and evidence.keyframes > 1:
        return f"{finding}, and the last {evidence.keyframes} keyframes followed the mapped route here."
    if same:
        return f"{finding}, which is more than chance or a single object explains."
    if evidence.elsewhere > _AMBIGUOUS:
        why = "but another place in the map fits at least as well"
    elif evidence.rivals < 2:
        why = "which a look-alike or a single object could explain, and there are no other places to compare"
    elif evidence.coherent <= 1.5 * evidence.chance:
        why = "so this one does not stand out"
    else:
        why = "which is too little for one frame, and the keyframes before it do not yet bear it out"
    return f"Not shown to be the same place: {matched}, {why}."
