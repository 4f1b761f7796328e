"""Which keyframes add nothing to the map, so that it does not grow lap by lap.

Looks alone cannot say, as a corridor may have a twin. So a keyframe goes only on the word of a forwarded closure.
"""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from vpr_audit_ros.gate.stretches import Ends, are_neighbours
from vpr_audit_ros.retrieval.depth_chain import SURE
from vpr_audit_ros.retrieval.likelihood import NEARLY_IDENTICAL
from vpr_audit_ros.retrieval.store import KeyframeStore
from vpr_audit_ros.types import PATCHES, Candidate, Closure, Evidence, KeyframeRef

_SAME_VIEW, _MOST_VISITS = 0.4 * PATCHES, 6
_LEAST_WAIT = 30
"""Keyframes. By then a live gate has had its say, so that live and offline runs agree."""
_NEAR = 10
"""A slow judge closes only some keyframes of a stretch. So many keyframes away, a closure speaks for a sure one."""
_SHORT_GAP = 4
"""A doubtful keyframe needs a closure so near on each side. Its copies would only rival each other, lap after lap."""


class _Waiting(NamedTuple):
    row: int
    pairs: list[tuple[Ends, Evidence]]
    """Those whose reference could stand in for it."""


class Repeats:
    def __init__(self, store: KeyframeStore, recent_keyframes: int) -> None:
        self._store, self._wait = store, max(recent_keyframes, _LEAST_WAIT)
        self._waiting: deque[_Waiting] = deque()
        self._closed: deque[Ends] = deque(maxlen=2 * self._wait)

    def note(self, row: int, candidates: Sequence[Candidate]) -> None:
        pairs = [
            ((each.query.ref, each.reference.ref), each.evidence)
            for each in candidates
            if each.evidence and each.evidence.coherent >= self._least_matches(each.reference.ref, row)
        ]
        if pairs:
            self._waiting.append(_Waiting(row, pairs))

    def hear(self, closure: Closure) -> None:
        self._closed.append((closure.query, closure.reference))

    def take(self, everything: bool = False) -> list[int]:
        """The rows to drop now. The newest always stays, as a restarted node counts on from it."""
        end, rows = self._store.next_row - (1 if everything else self._wait), []
        while self._waiting and self._waiting[0].row < end:
            row, pairs = self._waiting.popleft()
            rows += [row] if any(self._is_closed(*pair) for pair in pairs) else []
        return rows

    def _least_matches(self, reference: KeyframeRef, query_row: int) -> float:
        """Another light or viewpoint is worth keeping, but less so the more keyframes a place has."""
        row = self._store.find_stamp(reference.stamp, 0, reference.run)
        visits = 1 if row is None else self._store.visits(row, query_row)
        return NEARLY_IDENTICAL if visits <= 1 else _SAME_VIEW if visits < _MOST_VISITS else 0

    def _is_closed(self, ends: Ends, evidence: Evidence) -> bool:
        query = ends[0]
        near = {
            other[0].id - query.id: other
            for other in self._closed
            if other[0].run == query.run and abs(other[0].id - query.id) <= _NEAR
        }
        if near.get(0) == ends or (
            evidence.log_odds >= SURE and any(are_neighbours(ends, each) for each in near.values())
        ):
            return True
        is_after_one = query.id < _SHORT_GAP or any(-_SHORT_GAP <= step <= 0 for step in near)
        return evidence.coherent >= NEARLY_IDENTICAL and is_after_one and any(0 <= step <= _SHORT_GAP for step in near)
