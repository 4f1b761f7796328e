"""Publishing to other nodes of the pipeline, which may have started later."""

import math
import threading
import time
from typing import Any

from vpr_audit_ros.nodes.base import AuditNode
from vpr_audit_ros.nodes.qos import RELIABLE
from vpr_audit_ros.nodes.roles import listeners

CANDIDATE_LISTENERS = {"auditor", "gate"}
_DISCOVERY_PATIENCE = 15.0


class Outlet:
    """Keeps its first messages until its listeners are known. DDS would drop them, and discovery can take seconds."""

    def __init__(self, node: AuditNode, kind: Any, topic: str, roles: set[str]) -> None:
        self._node, self._topic, self._roles = node, topic, roles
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
        return {f"{role}_node" for role in self._roles if not listeners(self._node, self._topic, role)}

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
