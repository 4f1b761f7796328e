"""The camera's topics, joined into frames."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from geometry_msgs.msg import TransformStamped
from sensor_msgs.msg import CameraInfo

from vpr_audit_ros.bringup.topics import IMAGE_TYPES
from vpr_audit_ros.errors import ImageError
from vpr_audit_ros.nodes.base import ERROR, AuditNode
from vpr_audit_ros.nodes.inputs import Input
from vpr_audit_ros.nodes.qos import LATCHED
from vpr_audit_ros.nodes.transforms import listen_to_static
from vpr_audit_ros.sources.depth_pairing import DepthPairing
from vpr_audit_ros.sources.from_ros import read_camera, read_links, stamp_in
from vpr_audit_ros.sources.image_stream import ImageStream, frame_id_of
from vpr_audit_ros.sources.rig import Rig
from vpr_audit_ros.types import Frame

_PATIENCE = 5.0
"""Seconds for which an image waits for its depth, and the first images for their calibration."""
_MAX_EARLY = 8


class CameraInput:
    def __init__(self, node: AuditNode, on_frame: Callable[[Frame], None]) -> None:
        self._node, self._on_frame, settings = node, on_frame, node.settings
        self._pairing = DepthPairing(settings.use_depth, settings.stereo)
        self._rig = Rig(settings, node.resolve_topic_name("image"))
        self._last_image = time.monotonic()
        self._images, self._depths = ImageStream(), ImageStream()
        self._early: list[Frame] = []
        self._calibration_due = math.inf
        self._inputs = [Input(node, "image", IMAGE_TYPES, self._hear_image, 5)]
        self._unheard: dict[str, Input] = {}
        """The CameraInfo topics that have said nothing yet."""
        if settings.use_depth:
            second = "right" if settings.stereo else "depth"
            self._inputs.append(Input(node, second, IMAGE_TYPES, self._hear_depth, 5))
            node.every(0.5, self._release)
        if settings.use_depth or settings.use_odom:
            for topic in ("camera_info", "right_camera_info")[: 1 + settings.stereo]:
                self._unheard[topic] = Input(
                    node, topic, ["sensor_msgs/msg/CameraInfo"], partial(self._hear_info, topic), 5
                )
            node.create_subscription(
                TransformStamped, "camera_mounting", lambda link: read_links([link], self._rig.optical_links), LATCHED
            )
            listen_to_static(node, self._rig.tree)

    def problems(self) -> list[str]:
        needed = [*self._inputs, *(self._unheard.values() if self._node.settings.use_depth else ())]
        return [problem for each in needed if (problem := each.silence())]

    def _hear_info(self, topic: str, message: CameraInfo) -> None:
        self._unheard.pop(topic, None)
        if topic == "camera_info":
            self._rig.camera = read_camera(message)
        else:
            self._rig.right_camera = read_camera(message)

    def _read(self, stream: ImageStream, message: Any) -> list[Frame]:
        """A driver that leaves stamps at zero gets the time of arrival."""
        try:
            return stream.read(message, stamp_in(message) or self._node.get_clock().now().nanoseconds)
        except ImageError as error:
            self._node.counts["unusable frames"] += 1
            self._node.report("image", f"a frame cannot be used: {error}")
            return []

    def _hear_image(self, message: Any) -> None:
        self._last_image = time.monotonic()
        for frame in self._read(self._images, message):
            self._pairing.add_frame(replace(frame, depth_scale=self._node.settings.depth_scale))
        self._release()

    def _hear_depth(self, message: Any) -> None:
        if not self._node.settings.stereo:
            self._rig.depth_frame = frame_id_of(message)
        for frame in self._read(self._depths, message):
            self._pairing.add_depth(frame.stamp, frame.image)
        self._release()

    def _release(self) -> None:
        frames = self._pairing.take(everything=time.monotonic() - self._last_image > _PATIENCE)
        for frame in self._once_calibrated(frames) if self._node.settings.use_depth else frames:
            self._on_frame(self._rig.calibrated(frame) if self._rig.camera else frame)

    def _once_calibrated(self, frames: list[Frame]) -> list[Frame]:
        """The first images can overtake their calibration, and a keyframe without it never gets a pose. They wait."""
        frames, self._early = self._early + frames, []
        flaw = self._rig.flaw(frames[-1].frame_id) if frames else ""
        if frames and (flaw or self._unheard):
            self._calibration_due = min(self._calibration_due, time.monotonic() + _PATIENCE)
            if time.monotonic() < self._calibration_due:
                self._early = frames[-_MAX_EARLY:]
                return []
        if flaw:
            self._node.report("calibration", f"closures are blocked: {flaw}", ERROR)
        return frames
