"""What depth adds to the evidence.

In a room every view overlaps its rivals, so none stands out. But there, registering each keyframe on the last leads to
the same pose as registering it on the old one, and between look-alikes it does not.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from vpr_audit_ros.errors import NoPose
from vpr_audit_ros.geometry.poses import angle_of, between, between_bases, distance_of
from vpr_audit_ros.geometry.registration import Registration, register
from vpr_audit_ros.geometry.scene import scene_of
from vpr_audit_ros.models.matching import partners_of
from vpr_audit_ros.retrieval.likelihood import without_best_thing
from vpr_audit_ros.retrieval.shortlist import Shortlist
from vpr_audit_ros.retrieval.store import ChainPose, KeyframeStore
from vpr_audit_ros.storage.cache import Cache
from vpr_audit_ros.types import Candidate, Keyframe

SURE = math.log(100)
_LEAST_MATCHES = 10
_TRIES = 2
_LEAST_SHARE, _LEAST_UNCONFIRMED_SHARE = 0.4, 0.6
_NEAR_REACH, _NEAR_ANGLE = 0.45, math.radians(35)
_DRIFT_METRES, _DRIFT_ANGLE = 0.5, math.radians(12)
_CONFIRMED = SURE + 2
"""The log odds of a pose that the chain of keyframes confirms."""
_UNCONFIRMED, _LEAST_BESIDE_A_THING = 8.0, 5
"""What is added for a pose where the chain is broken, if so many patches fit it outside the largest thing."""
_HOPELESS = -8.0


@dataclass(frozen=True, eq=False)
class Query:
    keyframe: Keyframe
    patches: np.ndarray
    ignored: np.ndarray
    spot: ChainPose | None = None


class Surveyor:
    def __init__(self, store: KeyframeStore, cache: Cache) -> None:
        self._store, self._cache = store, cache

    def follow(self, query: Query) -> Query:
        """The keyframe that is about to be stored, with the spot at which the last one puts it."""
        row, latest = self._store.next_row, self._store.latest()
        last = self._store.spot(row - 1) if latest and latest.run == query.keyframe.ref.run else None
        if last and (step := self._register(query, self._store.keyframe(row - 1), row - 1)):
            return replace(query, spot=ChainPose(last.origin, last.pose @ step.cameras))
        return replace(query, spot=ChainPose(row, np.eye(4)))

    def nearest(self, query: Query, shortlist: Shortlist) -> int | None:
        """The entry that the chain puts nearest. A radian counts as much as two metres."""
        gaps = {
            entry: distance_of(step) + 2 * angle_of(step)
            for entry in np.flatnonzero(shortlist.eligible).tolist()
            if (step := self._by_chain(query, shortlist.rows[entry])) is not None and angle_of(step) < _NEAR_ANGLE
        }
        return min(gaps, key=gaps.__getitem__, default=None)

    def rerank(
        self, query: Query, found: dict[int, Candidate], shortlist: Shortlist, nearest: int | None
    ) -> tuple[dict[int, Candidate], ChainPose | None]:
        """Register the candidates, the nearest first, until one is sure. That one leads, and moves the query's spot."""
        found = dict(found)
        for entry in sorted(found, key=lambda entry: entry != nearest)[:_TRIES]:
            found[entry], spot = self.weigh(query, found[entry], int(shortlist.rows[entry]))
            if spot is not None:
                return {entry: found[entry]} | found, spot
        return found, query.spot

    def weigh(self, query: Query, candidate: Candidate, row: int) -> tuple[Candidate, ChainPose | None]:
        """The candidate with its pose, if it has one. If it is then sure, also where it puts the query."""
        evidence, expected = candidate.evidence, self._by_chain(query, row)
        assert evidence is not None
        hint = expected if _may_be_near(query.keyframe, expected) else None
        if hint is None and evidence.log_odds < (_HOPELESS if expected is None else 0):
            return candidate, None
        if (found := self._register(query, candidate.reference, row, hint)) is None:
            return candidate, None
        if (log_odds := _raised(evidence.log_odds, found, expected)) > evidence.log_odds:
            evidence = replace(evidence, log_odds=log_odds, aligned=found.share)
        pose = between_bases(found.cameras, found.covariance, candidate.reference, query.keyframe)
        there = self._store.spot(row) if evidence.log_odds >= SURE else None
        spot = there and ChainPose(there.origin, there.pose @ found.cameras)
        return replace(candidate, evidence=evidence, pose=pose), spot

    def _by_chain(self, query: Query, row: int) -> np.ndarray | None:
        here, there = query.spot, self._store.spot(row)
        return between(there.pose, here.pose) if here and there and here.origin == there.origin else None

    def _register(
        self, query: Query, reference: Keyframe, row: int, hint: np.ndarray | None = None
    ) -> Registration | None:
        def attempt() -> list[Registration]:
            try:
                return [register(query.keyframe, reference, query.ignored, partners, [] if hint is None else [hint])]
            except NoPose:
                return []

        partners = np.where(query.ignored, -1, partners_of(query.patches, [self._store.patches(row)])[0])
        if (partners >= 0).sum() < _LEAST_MATCHES or not (query.keyframe.is_posable and reference.is_posable):
            return None
        ends = [(end.image.digest, end.depth and end.depth.digest, end.camera) for end in (query.keyframe, reference)]
        key = "pose", ends, partners.tobytes(), query.ignored.tobytes(), hint is not None and hint.tobytes()
        return next(iter(self._cache(key, attempt)), None)  # a list, so that a failure is remembered too


def _may_be_near(query: Keyframe, expected: np.ndarray | None) -> bool:
    if expected is None or angle_of(expected) > _NEAR_ANGLE + _DRIFT_ANGLE:
        return False
    try:
        inverse_depth = scene_of(query, "query").inverse_depth[::8, ::8]
    except NoPose:
        return False
    reach = (distance_of(expected) - _DRIFT_METRES) * inverse_depth[inverse_depth > 0]
    return bool((reach < _NEAR_REACH).sum() > 0.2 * len(reach))


def _raised(log_odds: float, found: Registration, expected: np.ndarray | None) -> float:
    if found.share < _LEAST_SHARE or found.reach > _NEAR_REACH or angle_of(found.cameras) > _NEAR_ANGLE:
        return log_odds
    if expected is None:
        is_a_place = without_best_thing(found.agreeing)[0] >= _LEAST_BESIDE_A_THING
        return log_odds + _UNCONFIRMED if is_a_place and found.share >= _LEAST_UNCONFIRMED_SHARE else log_odds
    drift = between(expected, found.cameras)
    is_confirmed = distance_of(drift) < _DRIFT_METRES and angle_of(drift) < _DRIFT_ANGLE
    return max(log_odds, _CONFIRMED) if is_confirmed else log_odds
