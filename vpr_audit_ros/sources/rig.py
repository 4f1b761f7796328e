"""What a robot's CameraInfo and static transforms say of its frames, live or from a bag."""

import contextlib
import re
from dataclasses import replace

import numpy as np

from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.geometry.cameras import as_seen, flaw_of_camera
from vpr_audit_ros.geometry.poses import StaticFrames, distance_of
from vpr_audit_ros.geometry.stereo import flaw_of_rig
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.sources.mounting import find_mounting, given_mounting
from vpr_audit_ros.types import Camera, Frame

_RECTIFIED = re.compile(r"(^|[/_])(rect|rectified|undistorted)([/_]|$)", re.IGNORECASE)


class Rig:
    def __init__(self, settings: Settings, image_topic: str) -> None:
        self._settings = settings
        self._is_rectified = settings.rectified == "true" or (
            settings.rectified == "auto" and bool(_RECTIFIED.search(image_topic))
        )
        self.tree, self.optical_links = StaticFrames(), StaticFrames()
        """From /tf_static, and from our own nodes, whose frames are known to be optical."""
        self.camera: Camera | None = None
        self.right_camera: Camera | None = None
        self.depth_frame = ""

    def calibrated(self, frame: Frame) -> Frame:
        """With what is known so far. Whatever would give a wrong pose is left out."""
        camera, turn = self._seen(self.camera)
        mounting = None
        with contextlib.suppress(AuditError):
            mounting = self._mounting(frame.frame_id) @ turn
        depth = None if self._flaw_of_depth(frame.frame_id) else frame.depth
        right_camera = self._seen(self.right_camera)[0]
        return replace(frame, depth=depth, camera=camera, right_camera=right_camera, base_T_camera=mounting)

    def flaw(self, frame_id: str) -> str:
        """Why images in this frame can get no pose. A CameraInfo that has not come is not counted."""
        try:
            self._mounting(frame_id)
        except AuditError as error:
            return str(error)
        left, right = self._seen(self.camera)[0], self._seen(self.right_camera)[0]
        lenses = "" if left is None else flaw_of_rig(left, right) if right else flaw_of_camera(left)
        return lenses or self._flaw_of_depth(frame_id)

    def _seen(self, camera: Camera | None) -> tuple[Camera | None, np.ndarray]:
        return as_seen(camera, self._is_rectified) if camera else (None, np.eye(4))

    def _mounting(self, frame_id: str) -> np.ndarray:
        if self._settings.camera_mounting:
            return given_mounting(self._settings)
        base = self._settings.base_frame
        if self.optical_links.knows(frame_id) and (known := self.optical_links.lookup(base, frame_id)) is not None:
            return known
        return find_mounting(self.tree, base, frame_id)

    def _flaw_of_depth(self, frame_id: str) -> str:
        offset = self.tree.lookup(frame_id, self.depth_frame)
        if self._settings.camera_mounting or offset is None or distance_of(offset) < 0.005:
            return ""
        return (
            f"the depth is not aligned with the image: it is in '{self.depth_frame}', and the image in '{frame_id}'; "
            "use the driver's aligned or registered depth topic"
        )
