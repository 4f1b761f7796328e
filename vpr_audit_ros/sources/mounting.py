"""Where the camera sits on the robot."""

import re

import numpy as np

from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.geometry.poses import StaticFrames, distance_of, pose_from_numbers
from vpr_audit_ros.settings import Settings

_BODY_TO_OPTICAL = pose_from_numbers([0, 0, 0, -0.5, 0.5, -0.5, 0.5])[:3, :3]
_BODY_NAME = re.compile("link|base|body", re.IGNORECASE)


def given_mounting(settings: Settings) -> np.ndarray:
    """base_T_camera for a source with no transforms. Without the setting, the robot is its camera."""
    return (
        pose_from_numbers(np.array(settings.camera_mounting.split(), float)) if settings.camera_mounting else np.eye(4)
    )


def find_mounting(tree: StaticFrames, base: str, frame: str) -> np.ndarray:
    """base_T_camera for images that are stamped in `frame`. Raises AuditError if that cannot be told."""
    if (mounting := tree.lookup(base, frame)) is None:
        raise AuditError(f"/tf_static does not link '{base}' to '{frame}'; set base_frame or camera_mounting")
    if "optical" in frame.lower():
        return mounting
    optical = [pose for pose in tree.below(frame) if np.allclose(pose[:3, :3], _BODY_TO_OPTICAL, atol=0.1)]
    if optical and all(np.allclose(pose, optical[0], atol=0.005) for pose in optical) and distance_of(optical[0]) < 0.1:
        return mounting @ optical[0]
    # An upright optical frame has y down, and a body frame has z up.
    y_up, z_up = mounting[2, 1:3]
    looks_like_a_body = z_up > 0.7 or (_BODY_NAME.search(frame) and abs(y_up) < 0.5)
    if optical or (_BODY_NAME.search(base) and looks_like_a_body):
        raise AuditError(
            f"the images are stamped in '{frame}', which is no optical frame (z forward, y down); "
            "stamp them in the camera's optical frame, or set camera_mounting"
        )
    return mounting
