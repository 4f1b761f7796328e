"""The pose of a closure that was proposed without one."""

import contextlib

import numpy as np

from vpr_audit_ros.errors import NoPose
from vpr_audit_ros.gate.blocking import Blocked
from vpr_audit_ros.geometry.registration import register
from vpr_audit_ros.geometry.two_views import bearing_of
from vpr_audit_ros.poses import between_bases
from vpr_audit_ros.types import Bearing, Code, Keyframe, RelativePose


def metric_pose(query: Keyframe, reference: Keyframe, mask: np.ndarray) -> RelativePose:
    try:
        found = register(query, reference, mask)
    except NoPose as why:
        raise Blocked(Code.REGISTRATION_FAILED, f"registration failed: {why}") from None
    return between_bases(found.cameras, found.covariance, reference, query)


def bearing_if_any(query: Keyframe, reference: Keyframe, mask: np.ndarray, place_sigma: float) -> Bearing | None:
    """Without one, as between day and night, the closure is still tested on its position."""
    with contextlib.suppress(NoPose):
        return bearing_of(query, reference, mask, place_sigma)
    return None
