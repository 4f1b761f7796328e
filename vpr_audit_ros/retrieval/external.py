"""Candidates from an outside recognizer's pairs of stamps."""

import itertools

from vpr_audit_ros.images import Picture
from vpr_audit_ros.retrieval.store import KeyframeStore
from vpr_audit_ros.types import Candidate, Keyframe, KeyframeRef

_TOLERANCE = 1_000_000
"""A stamp that has been through a float loses its last digits."""


class MatchResolver:
    def __init__(self, map_path: str, run: str) -> None:
        self.store = KeyframeStore(map_path)
        self._run = run
        self._serial = itertools.count()
        self._last_query, self._rank = -1, 0

    def process(self, keyframe: Keyframe) -> list[Candidate]:
        self.store.add(keyframe)
        self._run = keyframe.ref.run
        return []

    def knows(self, stamp: int) -> bool:
        return self.store.find_stamp(self._run, stamp, _TOLERANCE) is not None

    def resolve(self, query_stamp: int, reference_stamp: int, score: float) -> Candidate:
        """An unknown stamp gives an empty image, so the match ends as an ERROR and is not lost silently."""
        self._last_query, self._rank = query_stamp, self._rank + 1 if query_stamp == self._last_query else 1
        name = f"{self._run}/match/{next(self._serial)}"
        return Candidate(name, self._keyframe(query_stamp), self._keyframe(reference_stamp), score, self._rank)

    def _keyframe(self, stamp: int) -> Keyframe:
        row = self.store.find_stamp(self._run, stamp, _TOLERANCE)
        return (
            Keyframe(KeyframeRef(self._run, 2**63 - 1, stamp), Picture(b""))
            if row is None
            else self.store.keyframe(row)
        )
