"""Feeding a recording to the nodes. Only inputs and /clock are published, never recorded decisions."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from cachetools import FIFOCache
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import TransformStamped
from nav_msgs.msg import Odometry
from rclpy.qos import QoSProfile
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CameraInfo
from std_srvs.srv import Trigger

from vpr_audit_ros import msg
from vpr_audit_ros.errors import AuditError, ImageError
from vpr_audit_ros.gate.gate import GRACE
from vpr_audit_ros.images.codec import Picture, RawImage, decode_depth, encode_depth
from vpr_audit_ros.nodes import convert
from vpr_audit_ros.nodes.base import AuditNode
from vpr_audit_ros.nodes.qos import EVENTS, LATCHED, RELIABLE
from vpr_audit_ros.nodes.roles import listeners
from vpr_audit_ros.sources.base import MatchSchedule, Source
from vpr_audit_ros.sources.from_ros import read_stamp
from vpr_audit_ros.types import SECOND, TIME_JUMP, Frame, GateState, Match, OdometrySample

_FRAME_PATIENCE = 120.0
_ODOMETRY_BURST = 200
_ALL_THREE = ("retrieval", "auditor", "gate")


def _depth_of(frame: Frame) -> RawImage | Picture | None:
    """In the units that the nodes assume, as a message cannot state others."""
    if frame.depth is None or not frame.depth_scale:
        return frame.depth
    try:
        return encode_depth(decode_depth(frame.depth, frame.depth_scale))
    except ImageError:
        return Picture(b"")  # retrieval reports the frame as unusable


class Player:
    def __init__(self, node: AuditNode, source: Source, pause: Callable[[float], None]) -> None:
        """`pause` lets messages arrive for up to so many seconds, and raises to end the replay."""
        self._node, self._source, self._pause = node, source, pause
        self.statuses: dict[str, tuple[str, str]] = {}
        """By role: each node's state, and its diagnostic message."""
        self.sent: FIFOCache[int, tuple[str, float]] = FIFOCache(2**16)
        """By stamp: each frame's name, and when it was published."""
        self.reached = 0
        """Frames that retrieval has looked at. One whose stamp runs back is reported twice."""
        self._last_reported: Any = None
        self._pids: dict[str, str] = {}
        self._restarted: set[str] = set()
        """Since the current frame was sent."""
        self._reports: deque[msg.FrameReport] = deque(maxlen=1024)
        self._judged: set[str] = set()
        self._gated: set[str] = set()
        self._held: set[str] = set()
        self._publishers: dict[str, Any] = {}
        self._old_subscriptions: set[bytes] = set()
        self._clock = node.create_publisher(Clock, "/clock", 10)
        self._flush: Any = None
        self._matches = MatchSchedule(source.matches)
        node.create_subscription(msg.FrameReport, "frames", self._reports.append, RELIABLE)
        node.create_subscription(
            msg.Verdict, "verdicts", lambda verdict: self._judged.add(verdict.candidate_id), RELIABLE
        )
        node.create_subscription(msg.GateEvent, "gate_events", self._hear_event, EVENTS)
        # Last: subscriptions are announced in order, so a node whose diagnostics arrive knows of all the others.
        node.create_subscription(DiagnosticArray, "/diagnostics", self._hear_diagnostics, 100)

    def play(self) -> Iterator[tuple[str, msg.FrameReport]]:
        """Yields each frame's name and what retrieval made of it.

        A frame waits until the last one's candidates are through the gate, so nothing is lost at any speed.
        """
        for index, (odometry, name, frame) in enumerate(self._source.replay()):
            if index == 0:
                self._connect(frame, _ALL_THREE)
            self._deliver(odometry, name, frame)
            proposed: set[str] = set()
            yield from self._take_reports(proposed)
            self._see_through(proposed)
            for match in self._matches.due(frame.stamp):
                self._see_through(self._propose([match]))
        for match in self._matches.due():
            self._see_through(self._propose([match]))
        self._end_holds()

    def play_in_real_time(self, with_retrieval: bool) -> Iterator[tuple[str, msg.FrameReport]]:
        """As a camera would, waiting for nobody. Frames that retrieval had no time for are not yielded."""
        due, last, proposed = 0.0, None, set[str]()
        for odometry, name, frame in self._source.replay():
            if last is None:
                self._connect(frame, _ALL_THREE if with_retrieval else ("auditor", "gate"))
                due, last = time.monotonic(), frame.stamp
            if frame.stamp >= last or frame.stamp < last - TIME_JUMP:  # else it is late, and goes out at once
                due, last = due + max(frame.stamp - last, 0) / SECOND, frame.stamp
            self._pause(0)
            self.wait(lambda: False, due - time.monotonic())
            yield from self._take_reports(proposed)
            self._publish(odometry, name, frame)
            proposed |= self._propose(self._matches.due(frame.stamp))
        proposed |= self._propose(self._matches.due())
        if with_retrieval and last is not None:
            patience = self._node.settings.deadline + 2 * GRACE
            self.wait(partial(self._has_report, frame.stamp), patience)
            yield from self._take_reports(proposed)
            self.wait(lambda: proposed <= self._gated & self._judged, patience)
            self._end_holds()

    def wait(self, is_done: Callable[[], bool], seconds: float = float("inf")) -> bool:
        end = time.monotonic() + seconds
        while not is_done():
            if (left := end - time.monotonic()) < 0:
                return False
            self._pause(min(left, 0.05))
        return True

    def _take_reports(self, proposed: set[str]) -> Iterator[tuple[str, msg.FrameReport]]:
        while self._reports:
            report = self._reports.popleft()
            if sent := self.sent.get(read_stamp(report.stamp)):
                self.reached += report.stamp != self._last_reported
                self._last_reported = report.stamp
                proposed.update(report.candidate_ids)
                if report.problem:
                    self._source.skip(sent[0], report.problem)
                yield sent[0], report

    def _propose(self, matches: list[Match]) -> set[str]:
        if "matches" not in self._publishers:  # no frame could be read
            return set()
        for match in matches:
            self._publishers["matches"].publish(convert.match_message(match))
        return {match.id for match in matches}

    def _see_through(self, candidates: set[str]) -> None:
        self.wait(partial(self._is_through, candidates), self._node.settings.deadline + _FRAME_PATIENCE)
        self._judged -= candidates
        self._gated -= candidates

    def _end_holds(self) -> None:
        """No more frames will come, so nothing can agree with a held closure."""
        if self._flush is not None and self.wait(self._flush.service_is_ready, 10):
            self._flush.call_async(Trigger.Request())
        self.wait(lambda: not self._held, 10)

    def _deliver(self, odometry: list[OdometrySample], name: str, frame: Frame) -> None:
        """A retrieval node that was restarted has lost the frame, and gets it again."""
        self._restarted = set()
        self._reports.clear()
        self._publish(odometry, name, frame)
        while self.wait(lambda: self._has_report(frame.stamp) or "retrieval" in self._restarted, _FRAME_PATIENCE):
            if self._has_report(frame.stamp):
                return
            self._restarted.remove("retrieval")
            self._await_listeners(("retrieval",))
            self._publish([], name, frame)
        raise AuditError(f"the retrieval node did not answer to {name}")

    def _has_report(self, stamp: int) -> bool:
        return bool(self._reports) and read_stamp(self._reports[-1].stamp) == stamp

    def _is_through(self, candidates: set[str]) -> bool:
        """The gate reports even a candidate whose auditor died, but its reasoning will never come."""
        return candidates <= self._gated and (candidates <= self._judged or "auditor" in self._restarted)

    def _connect(self, frame: Frame, roles: tuple[str, ...]) -> None:
        node, head = self._node, convert.header(frame.stamp, frame.frame_id)
        kinds = {"image": type(convert.image_message(frame.image, head))}
        if self._source.odometry:
            kinds["odom"] = Odometry
        if self._source.matches:
            kinds["matches"] = msg.Match
        if self._source.has_depth:
            second = next(
                (_depth_of(each) or each.right for _, each in self._source.frames() if each.depth or each.right), None
            )
            if second is None:
                raise AuditError("no depth image or right image has a stamp near an image's")
            kinds["right" if self._source.is_stereo else "depth"] = type(convert.image_message(second, head))
        if frame.right_camera:
            kinds["right_camera_info"] = CameraInfo
        if frame.camera and (self._source.has_depth or self._source.odometry):
            kinds["camera_info"] = CameraInfo
            link = convert.mounting_message(frame, node.settings.base_frame)
            node.create_publisher(TransformStamped, "camera_mounting", LATCHED).publish(link)
        for topic, kind in kinds.items():
            self._publishers[topic] = node.create_publisher(
                kind, topic, QoSProfile(depth=2000 if topic in ("odom", "matches") else 10)
            )
        self._await_listeners(roles)

    def _await_listeners(self, roles: tuple[str, ...]) -> None:
        self.wait(lambda: all(self.statuses.get(role, ("",))[0] == "ready" for role in roles))
        self.wait(lambda: all(self._is_heard(topic, roles) for topic in self._publishers), 30)
        self.wait(lambda: False, 0.5)  # a subscriber learns of the match a moment after the publisher
        self._old_subscriptions = {
            key for topic in self._publishers if topic != "odom" for key in listeners(self._node, topic)
        }

    def _is_heard(self, topic: str, roles: tuple[str, ...]) -> bool:
        """A count of subscribers would take RViz, or a node that was killed, for the one that needs the topic."""
        needed = {"gate", "gtsam"} & set(self.statuses) if topic == "odom" else {"retrieval"} & set(roles)
        return all(listeners(self._node, topic, role) - self._old_subscriptions for role in needed or [""])

    def _publish(self, odometry: list[OdometrySample], name: str, frame: Frame) -> None:
        self.sent[frame.stamp] = name, time.monotonic()
        head = convert.header(frame.stamp, frame.frame_id)
        self._clock.publish(Clock(clock=head.stamp))
        for count, sample in enumerate(odometry, 1):
            self._publishers["odom"].publish(convert.odometry_message(sample))
            if count % _ODOMETRY_BURST == 0:
                self.wait(lambda: False, 0.2)
        for topic, camera in (("camera_info", frame.camera), ("right_camera_info", frame.right_camera)):
            if camera and topic in self._publishers:
                self._publishers[topic].publish(convert.camera_message(camera, head))
        for topic, image in (("depth", _depth_of(frame)), ("right", frame.right), ("image", frame.image)):
            if image:
                self._publishers[topic].publish(convert.image_message(image, head))

    def _hear_diagnostics(self, array: DiagnosticArray) -> None:
        for status in array.status:
            values = {item.key: item.value for item in status.values}
            if status.name.rpartition("/")[0] == self._node.get_namespace().rstrip("/") and "role" in values:
                role, pid = values["role"], values.get("pid", "")
                if role == "gate" and self._flush is None:
                    self._flush = self._node.create_client(Trigger, f"{status.name}/flush")
                self.statuses[role] = values.get("state", ""), status.message
                if self._pids.get(role, pid) != pid:
                    self._restarted.add(role)
                self._pids[role] = pid

    def _hear_event(self, event: msg.GateEvent) -> None:
        self._gated.add(event.candidate_id)
        (self._held.add if event.state == GateState.HELD else self._held.discard)(event.candidate_id)
