"""Which keyframes add nothing to the map, so that it does not grow lap by lap.

Looks alone cannot say, as a corridor may have a twin. So a keyframe goes only on the word of a forwarded closure.
"""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from vpr_audit_ros.retrieval.store import KeyframeStore
from vpr_audit_ros.retrieval.surveyor import SURE
from vpr_audit_ros.stretches import Ends, are_neighbours
from vpr_audit_ros.types import PATCHES, Candidate, Closure

NEARLY_IDENTICAL = PATCHES // 2
"""Matched patches. With fewer, the light or the viewpoint is another, and is worth keeping."""
_MOST_VISITS = 3
_LEAST_WAIT = 30
"""Keyframes. By then a live gate has had its say, so that live and offline runs agree."""
_NEAR = 10
"""A slow judge closes only some keyframes of a stretch. So many keyframes away, a closure speaks for a sure one."""


class _Waiting(NamedTuple):
    row: int
    pairs: list[tuple[Ends, bool]]
    """Those whose reference could stand in for it, and whether the evidence alone is sure of each."""


class Repeats:
    def __init__(self, store: KeyframeStore, recent_keyframes: int) -> None:
        self._store, self._wait = store, max(recent_keyframes, _LEAST_WAIT)
        self._waiting: deque[_Waiting] = deque()
        self._closed: deque[Ends] = deque(maxlen=2 * self._wait)

    def note(self, row: int, candidates: Sequence[Candidate]) -> None:
        pairs = [
            ((each.query.ref, each.reference.ref), each.evidence.log_odds >= SURE)
            for each in candidates
            if each.evidence and (each.evidence.coherent >= NEARLY_IDENTICAL or self._is_well_known(each))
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

    def _is_well_known(self, candidate: Candidate) -> bool:
        reference = candidate.reference.ref
        row = self._store.find_stamp(reference.stamp, 0, reference.run)
        return row is not None and self._store.visits(row) > _MOST_VISITS  # the query is one of them

    def _is_closed(self, ends: Ends, is_sure: bool) -> bool:
        near = (other for other in self._closed if abs(other[0].id - ends[0].id) <= _NEAR)
        return ends in self._closed or (is_sure and any(are_neighbours(ends, other) for other in near))
