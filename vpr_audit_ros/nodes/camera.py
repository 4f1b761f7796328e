"""The camera's topics, joined into frames."""

import dataclasses
import math
import time
from collections.abc import Callable
from typing import Any

from geometry_msgs.msg import TransformStamped
from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import CameraInfo, CompressedImage, Image

from vpr_audit_ros.nodes.base import AuditNode
from vpr_audit_ros.nodes.inputs import Input
from vpr_audit_ros.nodes.qos import LATCHED
from vpr_audit_ros.poses import StaticFrames
from vpr_audit_ros.retrieval.depth_pairing import DepthPairing
from vpr_audit_ros.sources.from_ros import read_camera, read_image, read_links, read_stamp
from vpr_audit_ros.sources.mounting import find_mounting, why_unmounted
from vpr_audit_ros.types import Camera, Frame

_PATIENCE = 5.0
"""Seconds for which an image waits for its depth, and the first images for their calibration."""
_MAX_EARLY = 8


class CameraInput:
    def __init__(self, node: AuditNode, on_frame: Callable[[Frame], None]) -> None:
        self._node, self._on_frame = node, on_frame
        self._pairing = DepthPairing(node.settings.use_depth)
        self._tree = StaticFrames()
        self._camera: Camera | None = None
        self._last_image = time.monotonic()
        self._early: list[Frame] = []
        self._calibration_due = math.inf
        self._inputs = [Input(node, "image", (Image, CompressedImage), self._hear_image, 5)]
        if node.settings.use_depth:
            self._inputs.append(Input(node, "depth", (Image, CompressedImage), self._hear_depth, 5))
            self._info = Input(node, "camera_info", (CameraInfo,), self._hear_info, 5)
            node.create_subscription(
                TransformStamped, "camera_mounting", lambda link: read_links([link], self._tree), LATCHED
            )
            self._listen_to_tf()
            node.every(0.5, self._release)

    def problems(self) -> list[str]:
        uncalibrated = [self._info.silence()] if self._node.settings.use_depth and self._camera is None else []
        return [problem for problem in [*(each.silence() for each in self._inputs), *uncalibrated] if problem]

    def _listen_to_tf(self) -> None:
        try:
            from tf2_msgs.msg import TFMessage
        except ImportError:  # the ROS wheels lack it; frames with no mounting are reported as they come
            return
        qos = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self._node.create_subscription(
            TFMessage, "/tf_static", lambda message: read_links(message.transforms, self._tree), qos
        )

    def _hear_info(self, message: CameraInfo) -> None:
        self._camera = read_camera(message)

    def _stamp(self, message: Any) -> int:
        """A driver that leaves stamps at zero gets the time of arrival."""
        return read_stamp(message.header.stamp) or self._node.get_clock().now().nanoseconds

    def _hear_image(self, message: Any) -> None:
        self._last_image = time.monotonic()
        self._pairing.add_frame(Frame(self._stamp(message), read_image(message), message.header.frame_id))
        self._release()

    def _hear_depth(self, message: Any) -> None:
        self._pairing.add_depth(self._stamp(message), read_image(message))
        self._release()

    def _release(self) -> None:
        frames = self._pairing.take(everything=time.monotonic() - self._last_image > _PATIENCE)
        for frame in self._calibrated(frames) if self._node.settings.use_depth else frames:
            self._on_frame(frame)

    def _calibrated(self, frames: list[Frame]) -> list[Frame]:
        """The first images can overtake their calibration, and a keyframe without it never gets a pose. They wait."""
        frames, self._early = [self._with_calibration(frame) for frame in self._early + frames], []
        unplaced = [frame for frame in frames if frame.base_T_camera is None]
        if frames and (unplaced or self._camera is None):
            self._calibration_due = min(self._calibration_due, time.monotonic() + _PATIENCE)
            if time.monotonic() < self._calibration_due:
                self._early = frames[-_MAX_EARLY:]
                return []
        if unplaced:
            self._node.report("mounting", why_unmounted(self._node.settings, unplaced[0].frame_id))
        return frames

    def _with_calibration(self, frame: Frame) -> Frame:
        mounting = find_mounting(self._node.settings, self._tree, frame.frame_id)
        return dataclasses.replace(frame, camera=self._camera, base_T_camera=mounting)
