"""Publishing to other nodes of the pipeline, which may have started later."""

import math
import threading
import time
from typing import Any

from rclpy.node import Node

from vpr_audit_ros.nodes.base import RELIABLE, AuditNode

CANDIDATE_LISTENERS = {"auditor_node", "gate_node"}
_DISCOVERY_PATIENCE = 15.0


def subscribers(node: Node, topic: str) -> dict[bytes, str]:
    """Node names, by the id of their subscription. A killed node's stays until its DDS lease ends."""
    known = node.get_subscriptions_info_by_topic(node.resolve_topic_name(topic))
    return {bytes(info.endpoint_gid): info.node_name for info in known}


class Outlet:
    """Keeps its first messages until its listeners are known. DDS would drop them, and discovery can take seconds."""

    def __init__(self, node: AuditNode, kind: Any, topic: str, listeners: set[str]) -> None:
        self._node, self._topic, self._listeners = node, topic, listeners
        self._publisher = node.create_publisher(kind, topic, RELIABLE)
        self._lock = threading.Lock()
        self._kept: list[Any] | None = []
        self._first_used = math.inf
        self._opener = node.every(0.05, self._open_when_heard)
        node.every(1.0, self._report_absent)

    def publish(self, message: Any) -> None:
        with self._lock:
            self._first_used = min(self._first_used, time.monotonic())
            if self._kept is None:
                self._publisher.publish(message)
            else:
                self._kept.append(message)

    def _absent(self) -> set[str]:
        return self._listeners - set(subscribers(self._node, self._topic).values())

    def _open_when_heard(self) -> None:
        if self._absent() and time.monotonic() < self._first_used + _DISCOVERY_PATIENCE:
            return
        self._opener.cancel()
        with self._lock:
            for message in self._kept or ():
                self._publisher.publish(message)
            self._kept = None

    def _report_absent(self) -> None:
        if self._first_used < math.inf and (absent := self._absent()):
            topic = self._publisher.topic_name
            self._node.report(topic, f"{topic} does not reach {' or '.join(sorted(absent))}")
