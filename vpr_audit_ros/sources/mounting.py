"""Where the camera sits on the robot."""

import numpy as np

from vpr_audit_ros.poses import StaticFrames, pose_from_numbers
from vpr_audit_ros.settings import Settings


def find_mounting(settings: Settings, tree: StaticFrames | None = None, camera_frame: str = "") -> np.ndarray | None:
    """base_T_camera: from the setting, or else the static transforms. A source that has none moves with its camera."""
    if settings.camera_mounting:
        return pose_from_numbers(np.array(settings.camera_mounting.split(), float))
    return np.eye(4) if tree is None else tree.lookup(settings.base_frame, camera_frame)


def why_unmounted(settings: Settings, camera_frame: str) -> str:
    return f"/tf_static does not link '{settings.base_frame}' to '{camera_frame}'; set base_frame or camera_mounting"
