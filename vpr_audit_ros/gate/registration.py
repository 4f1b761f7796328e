"""The pose of a closure that was proposed without one."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from vpr_audit_ros.errors import NoPose
from vpr_audit_ros.gate.blocking import Blocked
from vpr_audit_ros.geometry.cameras import flaw_of_camera
from vpr_audit_ros.geometry.poses import between_bases
from vpr_audit_ros.geometry.registration import register
from vpr_audit_ros.geometry.two_views import bearing_of
from vpr_audit_ros.types import Closure, Code, Evidence, Keyframe, RelativePose

_WIDEST = 2.4
"""The image's width in focal lengths, at a field of view of 100 degrees."""


def metric_pose(
    query: Keyframe, reference: Keyframe, mask: np.ndarray, evidence: Evidence | None = None
) -> RelativePose:
    """A pair that retrieval has failed to register is not tried again."""
    found = (evidence and evidence.no_pose) or _registered(query, reference, mask.tobytes())
    if isinstance(found, str):
        raise Blocked(Code.REGISTRATION_FAILED, f"registration failed: {found}")
    return found


@lru_cache(maxsize=16)  # an evaluation needs the same poses as its gate
def _registered(query: Keyframe, reference: Keyframe, mask: bytes) -> RelativePose | str:
    try:
        found = register(query, reference, np.frombuffer(mask, bool))
    except NoPose as why:
        return str(why)
    return between_bases(found.cameras, found.covariance, reference, query)


def with_bearing(
    closure: Closure, query: Keyframe, reference: Keyframe, mask: np.ndarray, place_sigma: float
) -> Closure:
    """Where two views give none, as between day and night, the closure is still tested on its position."""
    try:
        return replace(closure, bearing=bearing_of(query, reference, mask, place_sigma))
    except NoPose:
        return replace(closure, faces_alike=_is_one_ordinary_lens(query, reference))


def _is_one_ordinary_lens(query: Keyframe, reference: Keyframe) -> bool:
    if query.camera is None or query.camera != reference.camera or flaw_of_camera(query.camera):
        return False
    if query.base_T_camera is None or reference.base_T_camera is None:
        return False
    is_narrow = max(query.camera.width, query.camera.height) < _WIDEST * query.camera.matrix[0]
    return is_narrow and np.allclose(query.base_T_camera, reference.base_T_camera, atol=0.01)
