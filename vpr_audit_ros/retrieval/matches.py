"""Candidates from the matches that another recognizer proposes."""

import uuid
from collections.abc import Callable
from dataclasses import replace

from vpr_audit_ros.images.codec import Picture
from vpr_audit_ros.retrieval.keyframes import KeyframeSelector
from vpr_audit_ros.retrieval.store import KeyframeStore
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import SECOND, STAMP_ROUNDING, Candidate, Keyframe, KeyframeRef, Match

_PATIENCE = 3.0
"""Seconds for which a match may be ahead of its images."""
_NO_ID = 2**63 - 1


def with_id(match: Match) -> Match:
    return match if match.id else replace(match, id=f"match/{uuid.uuid4().hex}")  # a count would restart with the node


class Matches:
    """A match waits for its images. One that never comes is left empty, and the gate says so."""

    def __init__(
        self,
        settings: Settings,
        store: KeyframeStore,
        selector: KeyframeSelector,
        weigh: Callable[[Candidate, int, int], Candidate],
    ) -> None:
        self._settings, self._store, self._selector, self._weigh = settings, store, selector, weigh
        self._waiting: list[tuple[Match, float]] = []
        self._last_query, self._rank = -1, 0

    def knows(self, stamp: int) -> bool:
        return self._find(stamp) is not None

    def add(self, match: Match, arrived: float) -> None:
        self._waiting.append((match, arrived))

    def take(self, heard_until: float) -> list[Match]:
        """Those that need wait no longer, when all frames that arrived before `heard_until` have been processed."""
        ready = [each for each in self._waiting if self._is_reached(each[0]) or heard_until - each[1] >= _PATIENCE]
        self._waiting = [each for each in self._waiting if each not in ready]
        return [match for match, _ in ready]

    def candidate(self, match: Match) -> Candidate:
        self._rank = self._rank + 1 if match.query_stamp == self._last_query else 1
        self._last_query = match.query_stamp
        query_row, reference_row = self._find(match.query_stamp), self._find(match.reference_stamp)
        query = self._keyframe(query_row, match.query_stamp, match)
        reference = self._keyframe(reference_row, match.reference_stamp, match)
        candidate = Candidate(with_id(match).id, query, reference, match.score, self._rank, True, pose=match.pose)
        if query_row is None or reference_row is None:
            return candidate
        return self._weigh(candidate, query_row, reference_row)

    def without_images(self, match: Match) -> Candidate:
        """For a match whose images cannot be had, which must get its event all the same."""
        ends = (self._keyframe(None, stamp, match) for stamp in (match.query_stamp, match.reference_stamp))
        return Candidate(with_id(match).id, next(ends), next(ends))

    def _is_reached(self, match: Match) -> bool:
        """Until the camera has passed a stamp, a nearer image may still come. A reference may be of an earlier run."""
        if self._selector.latest_stamp is None:
            return False
        now = self._selector.latest_stamp + STAMP_ROUNDING
        return match.query_stamp <= now and (match.reference_stamp <= now or self.knows(match.reference_stamp))

    def _keyframe(self, row: int | None, stamp: int, match: Match) -> Keyframe:
        """Under the match's own stamp, unless the gate will register the images: that pose holds at their stamps."""
        if row is None:
            return Keyframe(KeyframeRef(self._selector.run, _NO_ID, stamp), Picture(b""))
        keyframe = self._store.keyframe(row)
        if (self._settings.use_depth and not match.pose) or abs(keyframe.ref.stamp - stamp) <= STAMP_ROUNDING:
            return keyframe
        return replace(keyframe, ref=replace(keyframe.ref, stamp=stamp))

    def _find(self, stamp: int) -> int | None:
        return self._store.find_stamp(stamp, round(self._settings.match_tolerance * SECOND), self._selector.run)
