"""Candidates from the matches that another recognizer proposes."""

import uuid
from collections.abc import Callable
from dataclasses import replace

from vpr_audit_ros.images.codec import Picture
from vpr_audit_ros.maps.store import KeyframeStore
from vpr_audit_ros.retrieval.keyframes import KeyframeSelector
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import SECOND, STAMP_ROUNDING, Candidate, Keyframe, KeyframeRef, Match

_PATIENCE = 3.0
"""Seconds for which a match may be ahead of its images."""
_NO_ID = 2**63 - 1


def with_id(match: Match) -> Match:
    return match if match.id else replace(match, id=f"match/{uuid.uuid4().hex}")  # a count would restart with the node


def as_proposed(pair: Candidate, match: Match) -> Candidate:
    """A weighed pair with a match's id, score, pose and stamps. A pose from depth holds only at the keyframes' own
    stamps, so then those stay."""
    is_registered = match.pose is None and pair.query.depth is not None and pair.reference.depth is not None

    def stamped(keyframe: Keyframe, stamp: int) -> Keyframe:
        keeps_its_own = is_registered or abs(keyframe.ref.stamp - stamp) <= STAMP_ROUNDING
        return keyframe if keeps_its_own else replace(keyframe, ref=replace(keyframe.ref, stamp=stamp))

    ends = stamped(pair.query, match.query_stamp), stamped(pair.reference, match.reference_stamp)
    return Candidate(match.id, *ends, match.score, 1, pair.on_route, pair.evidence, match.pose or pair.pose)


class Matches:
    """A match waits for its images. One that never comes is left empty, and the gate says so."""

    def __init__(
        self,
        settings: Settings,
        store: KeyframeStore,
        selector: KeyframeSelector,
        weigh: Callable[[int, int], Candidate],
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
        if query_row is None or reference_row is None:
            pair = Candidate("", self._keyframe(query_row), self._keyframe(reference_row))
        else:
            pair = self._weigh(query_row, reference_row)
        return replace(as_proposed(pair, with_id(match)), rank=self._rank)

    def without_images(self, match: Match) -> Candidate:
        """For a match whose images cannot be had, which must get its event all the same."""
        return as_proposed(Candidate("", self._keyframe(None), self._keyframe(None)), with_id(match))

    def _is_reached(self, match: Match) -> bool:
        """Until the camera has passed a stamp, a nearer image may still come. A reference may be of an earlier run."""
        if self._selector.latest_stamp is None:
            return False
        now = self._selector.latest_stamp + STAMP_ROUNDING
        return match.query_stamp <= now and (match.reference_stamp <= now or self.knows(match.reference_stamp))

    def _keyframe(self, row: int | None) -> Keyframe:
        missing = Keyframe(KeyframeRef(self._selector.run, _NO_ID, -SECOND), Picture(b""))
        return missing if row is None else self._store.keyframe(row)

    def _find(self, stamp: int) -> int | None:
        return self._store.find_stamp(stamp, round(self._settings.match_tolerance * SECOND), self._selector.run)
