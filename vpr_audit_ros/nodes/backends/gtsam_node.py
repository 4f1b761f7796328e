"""A small back end: odometry and loop closures in, the corrected path and `map -> odom` out."""

import time

from geometry_msgs.msg import Point, PoseStamped
from nav_msgs.msg import Path
from std_msgs.msg import ColorRGBA
from visualization_msgs.msg import Marker

from vpr_audit_ros import msg
from vpr_audit_ros.geometry.poses import angle_of, between, distance_of
from vpr_audit_ros.nodes.backends.map_frame import MapFrame
from vpr_audit_ros.nodes.base import AuditNode, spin
from vpr_audit_ros.nodes.convert import header, pose_message, read_closure, read_verdict
from vpr_audit_ros.nodes.odometry import OdometryInput
from vpr_audit_ros.nodes.qos import CLOSURES, LATCHED, RELIABLE
from vpr_audit_ros.odometry.drift import Drift
from vpr_audit_ros.odometry.fixes import Fix
from vpr_audit_ros.odometry.log import OdometryLog
from vpr_audit_ros.odometry.pose_graph import PoseGraph
from vpr_audit_ros.odometry.uncertain import UncertainPose
from vpr_audit_ros.sources.from_ros import read_stamp
from vpr_audit_ros.types import Closure, KeyframeRef, OdometrySample

_ODOMETRY_TIMEOUT = 5.0
"""Seconds for which a closure waits for the odometry at its two ends."""
_PATH_DISTANCE = 0.25
"""The path gets a new pose after moving this many metres."""
_PATH_ANGLE = 0.2
"""Or after turning this many radians."""


class GtsamNode(AuditNode):
    def __init__(self) -> None:
        super().__init__("gtsam")
        self._odometry = OdometryLog(self.settings.changed(map_read_only=False), self.mission.path("gtsam"))
        self._graph = PoseGraph(Drift(self._odometry.fixes, self.settings.trust_odom_covariance))
        self._waiting: list[tuple[Closure, float]] = []
        self._loops: list[tuple[Fix, Fix]] = []
        self._frame_id: str | None = None
        """None until odometry is heard. It may then be empty."""
        self._changed = False
        for fix in self._odometry.fixes.history():  # after a restart; the closures come again by themselves
            self._extend_path(fix)
        self._map_frame = MapFrame(self) if self.settings.publish_tf else None
        self._path = self.create_publisher(Path, "path", LATCHED)
        self._markers = self.create_publisher(Marker, "closure_markers", LATCHED)
        self._input = OdometryInput(self, self._hear_odometry)
        self.create_subscription(msg.LoopClosure, "loop_closures", self._hear_closure, CLOSURES)
        # These tell which stretch of odometry a run is on, before any closure names it.
        self.create_subscription(
            msg.Verdict, "decisions", lambda m: self._odometry.locate_query(read_verdict(m).query), RELIABLE
        )
        self.create_subscription(msg.FrameReport, "frames", self._hear_frame, RELIABLE)
        self.every(1.0, self._update)

    def check(self) -> None:
        if silence := self._input.silence():
            self.report("odometry", silence)

    def _hear_odometry(self, sample: OdometrySample) -> None:
        self._frame_id = self._frame_id or sample.frame_id
        before = self._odometry.latest
        self._odometry.add(sample)
        if (fix := self._odometry.latest) and fix is not before:
            self._extend_path(fix)
            if self._map_frame:
                self._map_frame.follow(sample, fix)

    def _extend_path(self, fix: Fix) -> None:
        step = between(self._graph.nodes[-1].pose, fix.pose) if self._graph.nodes else None
        if step is None or distance_of(step) > _PATH_DISTANCE or angle_of(step) > _PATH_ANGLE:
            self._graph.reach(fix)
            self._changed = True

    def _hear_frame(self, report: msg.FrameReport) -> None:
        if report.run:
            self._odometry.locate_query(KeyframeRef(report.run, report.keyframe_id, read_stamp(report.stamp)))

    def _hear_closure(self, message: msg.LoopClosure) -> None:
        self._waiting.append((read_closure(message), time.monotonic()))

    def _update(self) -> None:
        waiting, self._waiting = self._waiting, []
        for closure, since in waiting:
            query = self._odometry.locate(closure.query) or self._odometry.locate_query(closure.query)
            reference = self._odometry.locate(closure.reference)
            if query and reference:
                self._graph.add_closure(reference, query, UncertainPose.of_closure(closure.constraint, self.settings))
                self._loops.append((reference, query))
                self.counts["closures"] += 1
                self._changed = True
            elif time.monotonic() - since < _ODOMETRY_TIMEOUT:
                self._waiting.append((closure, since))
            else:
                self.counts["closures left out"] += 1
                self.report(
                    "closure", f"{closure.candidate_id} is left out: this node heard no odometry at one of its ends"
                )
        if self._changed and self._frame_id is not None:
            self._changed = False
            self._publish(self.settings.map_frame if self._map_frame else self._frame_id)

    def _publish(self, frame_id: str) -> None:
        nodes = list(zip(self._graph.nodes, self._graph.current(), strict=True))
        if self._map_frame:
            self._map_frame.correct(*max(nodes, key=lambda node: (node[0].track, node[0].stamp)))
        poses = [PoseStamped(header=header(fix.stamp, frame_id), pose=pose_message(pose)) for fix, pose in nodes]
        self._path.publish(Path(header=poses[-1].header, poses=poses))
        marker = Marker(header=poses[-1].header, ns="closures", type=Marker.LINE_LIST, color=ColorRGBA(g=0.8, a=1.0))
        marker.scale.x = 0.05
        ends = (self._graph.position(end) for loop in self._loops for end in loop)
        marker.points = [Point(x=float(x), y=float(y), z=float(z)) for x, y, z in ends]
        self._markers.publish(marker)


def main() -> int:
    spin(GtsamNode)
