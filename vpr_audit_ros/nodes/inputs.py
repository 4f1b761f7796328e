"""Subscriptions that fit themselves to whoever publishes."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from rclpy.qos import QoSProfile, ReliabilityPolicy

from vpr_audit_ros.nodes.base import AuditNode

SILENCE = 3.0


class Input:
    """Takes the publisher's type and reliability: a reliable subscriber hears nothing from a best-effort camera,
    and a best-effort one loses large images that a reliable camera would resend."""

    def __init__(
        self, node: AuditNode, topic: str, types: Sequence[Any], callback: Callable[[Any], None], depth: int
    ) -> None:
        self._node, self._callback, self._depth = node, callback, depth
        self._types = {f"{kind.__module__.split('.')[0]}/msg/{kind.__name__}": kind for kind in types}
        self.topic = node.resolve_topic_name(topic)
        self._subscription: Any = None
        self._fit: tuple[str, str, bool] | None = None
        self._heard = time.monotonic()
        self._adapt()
        node.every(0.2, self._adapt)

    def silence(self) -> str:
        """A message if nothing has come lately."""
        quiet = time.monotonic() - self._heard
        if quiet < SILENCE:
            return ""
        others = {info.topic_type for info in self._node.get_publishers_info_by_topic(self.topic)} - set(self._types)
        return f"nothing on {self.topic} for {quiet:.0f} s" + (f"; it carries {others.pop()}" if others else "")

    def _adapt(self) -> None:
        for topic in (self.topic, f"{self.topic}/compressed"):
            publishers = [
                info for info in self._node.get_publishers_info_by_topic(topic) if info.topic_type in self._types
            ]
            if not publishers:
                continue
            reliable = all(info.qos_profile.reliability == ReliabilityPolicy.RELIABLE for info in publishers)
            kinds = {info.topic_type for info in publishers}
            if self._fit in [(topic, kind, reliable) for kind in kinds]:
                return
            if self._subscription is not None:
                self._node.destroy_subscription(self._subscription)
            self._fit = topic, min(kinds), reliable
            policy = ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT
            qos = QoSProfile(depth=self._depth, reliability=policy)
            self._subscription = self._node.create_subscription(self._types[min(kinds)], topic, self._hear, qos)
            return

    def _hear(self, message: Any) -> None:
        self._heard = time.monotonic()
        self._callback(message)
