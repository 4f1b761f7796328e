"""Subscriptions that fit themselves to whoever publishes."""

import contextlib
import importlib
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from rclpy.qos import QoSProfile, ReliabilityPolicy

from vpr_audit_ros.bringup.topics import IMAGE_TYPES, with_each_transport
from vpr_audit_ros.nodes.base import AuditNode
from vpr_audit_ros.nodes.large_images import CURE, count_losses

SILENCE = 3.0
_PACKETS = 60
"""A video packet that is lost spoils the frames after it, so small messages get a longer queue."""
_LOSSES = 5


class _Offer(NamedTuple):
    topic: str
    kind: str
    reliable: bool

    @property
    def is_lossy(self) -> bool:
        return self.kind == IMAGE_TYPES[0] and not self.reliable


class Input:
    """Takes the publisher's type and reliability: a reliable subscriber hears nothing from a best-effort camera,
    and a best-effort one loses large images that a reliable camera would resend."""

    def __init__(
        self, node: AuditNode, topic: str, types: Sequence[str], callback: Callable[[Any], None], depth: int
    ) -> None:
        self._node, self._callback, self._depth, self._wanted = node, callback, depth, types
        self._types = dict(_installed(types))
        self.topic = node.resolve_topic_name(topic)
        self._topics = with_each_transport(self.topic, topic == "depth") if IMAGE_TYPES[0] in types else [self.topic]
        self._subscription: Any = None
        self._fit: _Offer | None = None
        self._heard = self._fitted = time.monotonic()
        self._loss_rate, self._avoids_raw = 0.0, False
        self._adapt()
        node.every(0.2, self._adapt)

    def silence(self) -> str:
        """A message if nothing has come lately, or if most of it is lost."""
        quiet = time.monotonic() - self._heard
        if self._is_losing():
            what = f"nothing on {self.topic} for {quiet:.0f} s" if quiet >= SILENCE else f"{self.topic} loses images"
            return f"{what}; {CURE}"
        if quiet < SILENCE:
            return ""
        others = {offer.kind for offer in self._offers()} - set(self._types)
        why = "".join(
            f"; it carries {kind}" + (f", so install {kind.split('/')[0]}" if kind in self._wanted else "")
            for kind in sorted(others)
        )
        return f"nothing on {self.topic} for {quiet:.0f} s{why}"

    def _is_losing(self) -> bool:
        is_silent = time.monotonic() - max(self._heard, self._fitted) >= SILENCE
        if self._fit is None or not self._fit.is_lossy or not (is_silent or self._loss_rate > _LOSSES):
            return False
        return self._fit in self._offers()

    def _offers(self) -> list[_Offer]:
        offers = []
        for topic in self._topics:
            publishers = self._node.get_publishers_info_by_topic(topic)
            reliable = all(info.qos_profile.reliability == ReliabilityPolicy.RELIABLE for info in publishers)
            offers += [_Offer(topic, kind, reliable) for kind in sorted({info.topic_type for info in publishers})]
        return offers

    def _adapt(self) -> None:
        self._avoids_raw = self._avoids_raw or self._is_losing()
        offers = [offer for offer in self._offers() if offer.kind in self._types]
        offers.sort(key=lambda offer: self._avoids_raw and offer.is_lossy)
        if not offers or (self._fit in offers and self._fit.topic == offers[0].topic):
            return
        if self._subscription is not None:
            self._node.destroy_subscription(self._subscription)
        self._fit, self._fitted, self._loss_rate = offers[0], time.monotonic(), 0.0
        topic, kind, reliable = self._fit
        qos = QoSProfile(
            depth=_PACKETS if kind in IMAGE_TYPES[1:] else self._depth,
            reliability=ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT,
        )
        events = count_losses(self._lose) if self._fit.is_lossy else None
        self._subscription = self._node.create_subscription(
            self._types[kind], topic, self._hear, qos, event_callbacks=events
        )

    def _lose(self, count: int) -> None:
        self._loss_rate += count

    def _hear(self, message: Any) -> None:
        self._heard, self._loss_rate = time.monotonic(), 0.8 * self._loss_rate
        self._callback(message)


def _installed(types: Sequence[str]) -> Iterator[tuple[str, Any]]:
    for kind in types:
        package, _, name = kind.split("/")
        with contextlib.suppress(ImportError, AttributeError):
            yield kind, getattr(importlib.import_module(f"{package}.msg"), name)
