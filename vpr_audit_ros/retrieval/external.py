"""Candidates from the pairs that another recognizer claims."""

import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from vpr_audit_ros.images import Picture
from vpr_audit_ros.mission import Mission
from vpr_audit_ros.retrieval.keyframes import KeyframeSelector, make_keyframe
from vpr_audit_ros.retrieval.store import KeyframeStore
from vpr_audit_ros.types import Candidate, Frame, Keyframe, KeyframeRef

_PATIENCE = 3.0
"""Seconds for which a claim may be ahead of its images."""
_TOLERANCE = 1_000_000
"""A stamp that has been through a float loses its last digits."""


@dataclass(frozen=True)
class _Claim:
    name: str
    query: int
    reference: int
    score: float
    rank: int
    since: float


class Claims(ABC):
    """A claim waits for its images. One that never comes is left empty, so that the claim ends as an ERROR."""

    def __init__(self, store: KeyframeStore, clock: Callable[[], float]) -> None:
        self._store, self._clock = store, clock
        self._waiting: list[_Claim] = []

    def knows(self, key: int) -> bool:
        return self._find(key) is not None

    def take(self) -> list[Candidate]:
        """The claims that need wait no longer."""
        waiting, self._waiting, ready = self._waiting, [], []
        for claim in waiting:
            if (self.knows(claim.query) and self.knows(claim.reference)) or self._clock() - claim.since >= _PATIENCE:
                query, reference = self._keyframe(claim.query), self._keyframe(claim.reference)
                ready.append(Candidate(claim.name, query, reference, claim.score, claim.rank, on_route=True))
            else:
                self._waiting.append(claim)
        return ready

    def _add(self, prefix: str, query: int, reference: int, score: float = 0.0, rank: int = 1) -> str:
        name = f"{prefix}/{uuid.uuid4().hex[:12]}"  # a count would start again with this process, and the run may not
        self._waiting.append(_Claim(name, query, reference, score, rank, self._clock()))
        return name

    def _keyframe(self, key: int) -> Keyframe:
        row = self._find(key)
        return Keyframe(self._unknown(key), Picture(b"")) if row is None else self._store.keyframe(row)

    @abstractmethod
    def _find(self, key: int) -> int | None:
        """The keyframe's row in the store."""

    @abstractmethod
    def _unknown(self, key: int) -> KeyframeRef: ...


class StampedClaims(Claims):
    """Matches, which name two images of the current run by their stamps."""

    def __init__(self, store: KeyframeStore, selector: KeyframeSelector) -> None:
        super().__init__(store, time.monotonic)
        self._selector = selector
        self._last_query, self._rank = -1, 0

    def propose(self, query_stamp: int, reference_stamp: int, score: float) -> None:
        self._last_query, self._rank = query_stamp, self._rank + 1 if query_stamp == self._last_query else 1
        self._add(f"{self._selector.run}/match", query_stamp, reference_stamp, score, self._rank)

    def _find(self, key: int) -> int | None:
        return self._store.find_stamp(self._selector.run, key, _TOLERANCE)

    def _unknown(self, key: int) -> KeyframeRef:
        return KeyframeRef(self._selector.run, 2**63 - 1, key)


class NumberedClaims(Claims):
    """Another SLAM system's keyframes, under its own numbers, and the closures that it claims between them."""

    def __init__(self, mission: Mission, clock: Callable[[], float] = time.monotonic) -> None:
        super().__init__(KeyframeStore(mission.path("adapter")), clock)
        self._mission, latest = mission, self._store.latest()
        self._run = latest.run if latest else mission.name_run()

    def add_keyframe(self, keyframe_id: int, frame: Frame) -> None:
        if self.knows(keyframe_id):  # the other system has started again
            self._run = self._mission.name_run()
        self._store.add(make_keyframe(frame, KeyframeRef(self._run, keyframe_id, frame.stamp)))

    def propose(self, query_id: int, reference_id: int) -> str:
        """Returns the candidate's id."""
        return self._add(f"{self._run}/{query_id}-{reference_id}", query_id, reference_id)

    def _find(self, key: int) -> int | None:
        return self._store.find_id(self._run, key)

    def _unknown(self, key: int) -> KeyframeRef:
        return KeyframeRef(self._run, key, 0)
