"""Feeding a recording to the nodes. Only inputs and /clock are published, never recorded decisions."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import TransformStamped
from nav_msgs.msg import Odometry
from rclpy.qos import QoSProfile
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CameraInfo
from std_srvs.srv import Trigger

from vpr_audit_ros import msg
from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.nodes import to_ros
from vpr_audit_ros.nodes.base import EVENTS, LATCHED, RELIABLE, AuditNode
from vpr_audit_ros.nodes.outlet import subscribers
from vpr_audit_ros.sources.base import Source
from vpr_audit_ros.sources.from_ros import read_stamp
from vpr_audit_ros.types import SECOND, Frame, GateState, OdometrySample

_FRAME_PATIENCE = 120.0
_ODOMETRY_BURST = 200


class Player:
    """Each frame waits until the last one's candidates are through the gate, so nothing is lost at any speed."""

    def __init__(self, node: AuditNode, source: Source, pause: Callable[[], None]) -> None:
        """`pause` lets messages arrive, and raises to end the replay."""
        self._node, self._source, self._pause = node, source, pause
        self.statuses: dict[str, tuple[str, str]] = {}
        """Each node's state, and its diagnostic message."""
        self._pids: dict[str, str] = {}
        self._restarted: set[str] = set()
        """Since the current frame was sent."""
        self._report: msg.FrameReport | None = None
        self._judged: set[str] = set()
        self._gated: set[str] = set()
        self._held: set[str] = set()
        self._publishers: dict[str, Any] = {}
        self._old_subscriptions: set[bytes] = set()
        self._clock = node.create_publisher(Clock, "/clock", 10)
        self._flush = node.create_client(Trigger, "gate_node/flush")
        node.create_subscription(msg.FrameReport, "frames", partial(setattr, self, "_report"), RELIABLE)
        node.create_subscription(
            msg.Verdict, "verdicts", lambda verdict: self._judged.add(verdict.candidate_id), RELIABLE
        )
        node.create_subscription(msg.GateEvent, "gate_events", self._hear_event, EVENTS)
        # Last: subscriptions are announced in order, so a node whose diagnostics arrive knows of all the others.
        node.create_subscription(DiagnosticArray, "/diagnostics", self._hear_diagnostics, 100)

    def play(self) -> Iterator[tuple[str, msg.FrameReport]]:
        """Yields each frame's name and what retrieval made of it."""
        for index, (odometry, name, frame) in enumerate(self._source.replay()):
            if index == 0:
                self._connect(frame, ("retrieval_node", "auditor_node", "gate_node"))
            report = self._deliver(odometry, name, frame)
            waiting = set(report.candidate_ids)
            if report.problem:
                self._source.skip(name, report.problem)
            yield name, report
            self.wait(partial(self._is_through, waiting), self._node.settings.deadline + _FRAME_PATIENCE)
            self._judged -= waiting
            self._gated -= waiting
        self.finish()

    def play_in_real_time(self) -> None:
        """For a recognizer of the user's own, which does not say when it is done with a frame."""
        due, last = 0.0, 0
        for index, (odometry, _, frame) in enumerate(self._source.replay()):
            if index == 0:
                self._connect(frame, ("auditor_node", "gate_node"))
                due, last = time.monotonic(), frame.stamp
            due, last = due + max(frame.stamp - last, 0) / SECOND, frame.stamp
            self.wait(lambda: False, due - time.monotonic())
            self._publish(odometry, frame)

    def finish(self) -> None:
        """No more frames will come, so nothing can agree with a held closure."""
        self._flush.call_async(Trigger.Request())
        self.wait(lambda: not self._held, 10)

    def wait(self, is_done: Callable[[], bool], seconds: float = float("inf")) -> bool:
        end = time.monotonic() + seconds
        while not is_done():
            if time.monotonic() > end:
                return False
            self._pause()
        return True

    def _deliver(self, odometry: list[OdometrySample], name: str, frame: Frame) -> msg.FrameReport:
        """A retrieval node that was restarted has lost the frame, and gets it again."""
        self._report, self._restarted = None, set()
        self._publish(odometry, frame)
        while self.wait(lambda: self._has_report(frame.stamp) or "retrieval_node" in self._restarted, _FRAME_PATIENCE):
            if self._has_report(frame.stamp):
                return self._report
            self._restarted.remove("retrieval_node")
            self._await_listeners(("retrieval_node",))
            self._publish([], frame)
        raise AuditError(f"the retrieval node did not answer to {name}")

    def _has_report(self, stamp: int) -> bool:
        return self._report is not None and read_stamp(self._report.stamp) == stamp

    def _is_through(self, candidates: set[str]) -> bool:
        """The gate reports even a candidate whose auditor died, but its reasoning will never come."""
        return candidates <= self._gated and (candidates <= self._judged or "auditor_node" in self._restarted)

    def _connect(self, frame: Frame, nodes: tuple[str, ...]) -> None:
        node, head = self._node, to_ros.header(frame.stamp, frame.frame_id)
        kinds = {"image": type(to_ros.image_message(frame.image, head))}
        if self._source.odometry:
            kinds["odom"] = Odometry
        if self._source.has_depth:
            depth = next((each.depth for _, each in self._source.frames() if each.depth), None)
            if depth is None or frame.base_T_camera is None:
                raise AuditError("no depth image has a stamp near a colour image's")
            kinds |= {"depth": type(to_ros.image_message(depth, head)), "camera_info": CameraInfo}
            link = to_ros.mounting_message(frame, node.settings.base_frame)
            node.create_publisher(TransformStamped, "camera_mounting", LATCHED).publish(link)
        for topic, kind in kinds.items():
            self._publishers[topic] = node.create_publisher(
                kind, topic, QoSProfile(depth=2000 if topic == "odom" else 10)
            )
        self._await_listeners(nodes)

    def _await_listeners(self, nodes: tuple[str, ...]) -> None:
        self.wait(lambda: all(self.statuses.get(name, ("",))[0] == "ready" for name in nodes))
        self.wait(lambda: all(self._is_heard(topic, nodes) for topic in self._publishers), 30)
        self.wait(lambda: False, 0.5)  # a subscriber learns of the match a moment after the publisher
        self._old_subscriptions = {
            key for topic in self._publishers if topic != "odom" for key in subscribers(self._node, topic)
        }

    def _is_heard(self, topic: str, nodes: tuple[str, ...]) -> bool:
        """A count of subscribers would take RViz, or a node that was killed, for the one that needs the topic."""
        known = subscribers(self._node, topic)
        names = {name for key, name in known.items() if key not in self._old_subscriptions}
        needed = (
            {"gate_node", "gtsam_node"} & set(self.statuses) if topic == "odom" else {"retrieval_node"} & set(nodes)
        )
        return bool(names) and needed <= names

    def _publish(self, odometry: list[OdometrySample], frame: Frame) -> None:
        head = to_ros.header(frame.stamp, frame.frame_id)
        self._clock.publish(Clock(clock=head.stamp))
        for count, sample in enumerate(odometry, 1):
            self._publishers["odom"].publish(to_ros.odometry_message(sample))
            if count % _ODOMETRY_BURST == 0:
                self.wait(lambda: False, 0.2)
        if frame.camera:
            self._publishers["camera_info"].publish(to_ros.camera_message(frame.camera, head))
        if frame.depth:
            self._publishers["depth"].publish(to_ros.image_message(frame.depth, head))
        self._publishers["image"].publish(to_ros.image_message(frame.image, head))

    def _hear_diagnostics(self, array: DiagnosticArray) -> None:
        for status in array.status:
            namespace, _, name = status.name.rpartition("/")
            if namespace == self._node.get_namespace().rstrip("/"):
                values = {item.key: item.value for item in status.values}
                self.statuses[name], pid = (values.get("state", ""), status.message), values.get("pid", "")
                if self._pids.get(name, pid) != pid:
                    self._restarted.add(name)
                self._pids[name] = pid

    def _hear_event(self, event: msg.GateEvent) -> None:
        self._gated.add(event.candidate_id)
        (self._held.add if event.state == GateState.HELD else self._held.discard)(event.candidate_id)
