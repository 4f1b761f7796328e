"""The odometry of the robot's base, from its topic or from /tf."""

import math
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from nav_msgs.msg import Odometry
from rclpy.qos import QoSProfile

from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.geometry.poses import StaticFrames
from vpr_audit_ros.nodes.base import AuditNode
from vpr_audit_ros.nodes.inputs import SILENCE, Input
from vpr_audit_ros.nodes.transforms import listen_to_links, listen_to_static
from vpr_audit_ros.sources.odometry_frames import OdometryFrames
from vpr_audit_ros.types import OdometrySample

_DEPTH = 2000
_PATIENCE = 5.0
"""Seconds for which the first messages wait for the static transform of their frame."""


class OdometryInput:
    def __init__(self, node: AuditNode, on_sample: Callable[[OdometrySample], None]) -> None:
        self._node, self._on_sample, tree = node, on_sample, StaticFrames()
        self._frames, self._has_tf = OdometryFrames(node.settings, tree), listen_to_static(node, tree)
        self._early: deque[Odometry] = deque()
        self._due, self._heard, self._topic = math.inf, time.monotonic(), None
        if not node.settings.odom_frame:
            self._topic = Input(node, "odom", ["nav_msgs/msg/Odometry"], self._hear, _DEPTH)
            node.every(0.5, self._release)
        elif not listen_to_links(node, "/tf", QoSProfile(depth=_DEPTH), self._hear_links):
            raise AuditError("odom_frame needs tf2_msgs, which this ROS lacks; source a full ROS 2")

    def silence(self) -> str:
        if self._topic:
            return self._topic.silence()
        quiet, settings = time.monotonic() - self._heard, self._node.settings
        return (
            f"no transform from {settings.odom_frame} to {settings.base_frame} for {quiet:.0f} s"
            if quiet >= SILENCE
            else ""
        )

    def _hear(self, message: Odometry) -> None:
        self._early.append(message)
        self._due = min(self._due, time.monotonic() + _PATIENCE * self._has_tf)
        self._release()

    def _release(self) -> None:
        doubt = self._frames.doubt
        while self._early and (time.monotonic() >= self._due or self._frames.is_settled(self._early[0].child_frame_id)):
            self._on_sample(self._frames.of_message(self._early.popleft()))
        if self._frames.doubt != doubt:
            self._node.report("odometry frame", self._frames.doubt)

    def _hear_links(self, links: list[Any]) -> None:
        for sample in self._frames.of_links(links):
            self._heard = time.monotonic()
            self._on_sample(sample)
