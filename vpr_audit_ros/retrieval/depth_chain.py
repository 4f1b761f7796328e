"""What depth adds to the evidence.

In a room every view overlaps its rivals, so none stands out. But each keyframe is registered on the one before it, and
that chain of poses says where the query is. A true pair's own pose agrees with the chain, and a look-alike's does not.
"""

import math
from dataclasses import dataclass

import numpy as np
from cachetools import LRUCache

from vpr_audit_ros.errors import NoPose
from vpr_audit_ros.geometry.poses import angle_of, between, between_bases, distance_of
from vpr_audit_ros.geometry.registration import Registration, register
from vpr_audit_ros.geometry.scene import scene_of
from vpr_audit_ros.maps.store import ChainPose, KeyframeStore
from vpr_audit_ros.models.matching import partners_of
from vpr_audit_ros.retrieval.likelihood import without_best_object
from vpr_audit_ros.storage.cache import Cache
from vpr_audit_ros.types import Closure, Keyframe, RelativePose

_SUPPORT = 8.0
"""The log likelihood ratio of a convincing registration, against a place that the map lacks."""
_LEAST_MATCHES = 10
"""With fewer matched patches, a registration is not worth its time."""
_CONFIRMING_SHARE = 0.4
"""The share of the corners that must fit a pose which the chain confirms."""
_CONVINCING_SHARE = 0.6
"""The same where there is no chain to ask."""
_LEAST_BESIDE_AN_OBJECT = 5
"""So many patches must then fit outside the largest object, too."""
_MAX_BASELINE = 0.45
"""Two views show one place if the distance between them is under this share of the distance to what they see."""
_MAX_TURN = math.radians(35)
"""And if they face within this angle of each other."""
_DRIFT_METRES = 0.5
"""How far the chain may have drifted."""
_DRIFT_ANGLE = math.radians(12)
"""And by what angle."""


@dataclass(frozen=True, eq=False)
class DepthCheck:
    """What registering a pair showed. By default, nothing."""

    pose: RelativePose | None = None
    failure: str = ""
    is_confirmed: bool = False
    """The chain leads to the same pose."""
    support: float = 0.0
    """Where there is no chain: the log likelihood ratio of the registration itself."""
    share: float = 0.0
    """Of the corners that fit, if that counts for the pair."""


@dataclass(frozen=True, eq=False)
class DepthQuery:
    keyframe: Keyframe
    patches: np.ndarray
    body: np.ndarray
    """The patches that show the robot."""


class DepthChain:
    def __init__(self, store: KeyframeStore, cache: Cache) -> None:
        self._store, self._cache = store, cache
        self._registered: LRUCache[tuple, Registration | str] = LRUCache(64)

    def extend(self, query: DepthQuery) -> ChainPose:
        """The pose of the keyframe that is about to be stored. If it fits no earlier one, it starts a new chain."""
        row, latest = self._store.next_row, self._store.latest()
        last = self._store.chain_pose(row - 1) if latest and latest.run == query.keyframe.ref.run else None
        if last and isinstance(step := self._register(query, row - 1), Registration):
            return ChainPose(last.origin, last.pose @ step.cameras)
        return ChainPose(row, np.eye(4))

    def anchor(self, closure: Closure) -> None:
        """Take the drift out: put a forwarded closure's query, and the keyframes after it, where its pose says."""
        row, earlier = (self._store.places.row_of(end) for end in (closure.query, closure.reference))
        if closure.pose is None or row is None or earlier is None or row < earlier:
            return
        here, there = self._store.chain_pose(row), self._store.chain_pose(earlier)
        base_T_query, base_T_reference = (self._store.keyframe(each).base_T_camera for each in (row, earlier))
        if here and there and base_T_query is not None and base_T_reference is not None:
            cameras = between(base_T_reference, closure.pose.reference_T_query @ base_T_query)
            self._store.move_chain(row, there.origin, there.pose @ cameras @ np.linalg.inv(here.pose))

    def nearest(self, here: ChainPose, rows: np.ndarray) -> int | None:
        """The row that the chain puts nearest. A radian counts as much as two metres."""
        gaps = {
            row: distance_of(step) + 2 * angle_of(step)
            for row in rows.tolist()
            if (step := self._predict(here, row)) is not None and angle_of(step) < _MAX_TURN
        }
        return min(gaps, key=gaps.__getitem__, default=None)

    def check(self, query: DepthQuery, here: ChainPose | None, row: int, log_odds: float) -> DepthCheck:
        """Registers the pair, unless its `log_odds` from the patches are too low for that to matter."""
        predicted = self._predict(here, row)
        is_near = predicted is not None and _may_be_near(query.keyframe, predicted)
        if not is_near and log_odds + (_SUPPORT if predicted is None else 0) < 0:
            return DepthCheck()
        found = self._register(query, row, predicted if is_near else None)
        if isinstance(found, str):
            return DepthCheck(failure=found)
        pose = between_bases(found.cameras, found.covariance, self._store.keyframe(row), query.keyframe)
        if predicted is None and is_convincing(found):
            return DepthCheck(pose, support=_SUPPORT, share=found.share)
        if predicted is not None and agrees_with_chain(found, predicted):
            return DepthCheck(pose, is_confirmed=True, share=found.share)
        return DepthCheck(pose)

    def _predict(self, here: ChainPose | None, row: int) -> np.ndarray | None:
        there = self._store.chain_pose(row)
        return between(there.pose, here.pose) if here and there and here.origin == there.origin else None

    def _register(self, query: DepthQuery, row: int, hint: np.ndarray | None = None) -> Registration | str:
        """The registration, or why it failed. That is empty if it was not tried."""
        reference = self._store.keyframe(row)

        def attempt() -> Registration | str:
            partners = np.where(query.body, -1, partners_of(query.patches, [self._store.patches(row)])[0])
            if (partners >= 0).sum() < _LEAST_MATCHES:
                return ""
            try:
                return register(query.keyframe, reference, query.body, partners, [] if hint is None else [hint])
            except NoPose as why:
                return str(why)

        if not (query.keyframe.is_posable and reference.is_posable):
            return ""
        ends = [(end.image.digest, end.depth and end.depth.digest, end.camera) for end in (query.keyframe, reference)]
        pair = "pose", self._store.describer, *ends, query.body.tobytes()
        if pair not in self._registered:
            self._registered[pair] = self._cache((*pair, hint is not None and hint.tobytes()), attempt)
        return self._registered[pair]


def agrees_with_chain(found: Registration, predicted: np.ndarray) -> bool:
    drift = between(predicted, found.cameras)
    is_within_drift = distance_of(drift) < _DRIFT_METRES and angle_of(drift) < _DRIFT_ANGLE
    return _is_one_place(found) and found.share >= _CONFIRMING_SHARE and is_within_drift


def is_convincing(found: Registration) -> bool:
    is_more_than_an_object = without_best_object(found.agreeing)[0] >= _LEAST_BESIDE_AN_OBJECT
    return _is_one_place(found) and found.share >= _CONVINCING_SHARE and is_more_than_an_object


def _is_one_place(found: Registration) -> bool:
    return found.reach <= _MAX_BASELINE and angle_of(found.cameras) <= _MAX_TURN


def _may_be_near(query: Keyframe, predicted: np.ndarray) -> bool:
    """Whether a pose within the chain's drift of this one could pass _is_one_place, for a fifth of the view."""
    try:
        inverse_depth = scene_of(query, "query").inverse_depth[::8, ::8]
    except NoPose:
        return False
    baselines = (distance_of(predicted) - _DRIFT_METRES) * inverse_depth[inverse_depth > 0]
    return angle_of(predicted) <= _MAX_TURN + _DRIFT_ANGLE and (baselines < _MAX_BASELINE).sum() > len(baselines) / 5
