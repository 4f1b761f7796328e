"""RTAB-Map's keyframes in, audited links out. With report_only, it audits RTAB-Map's own closures instead."""

import time
from collections.abc import Iterable
from typing import Any

import numpy as np
from cachetools import FIFOCache

from vpr_audit_ros import msg
from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.geometry.poses import swap_halves
from vpr_audit_ros.nodes import convert
from vpr_audit_ros.nodes.backends.keyframe_feed import KeyframeFeed
from vpr_audit_ros.nodes.backends.rtabmap_keyframes import RtabmapKeyframes
from vpr_audit_ros.nodes.base import ERROR, AuditNode, spin
from vpr_audit_ros.nodes.qos import RELIABLE
from vpr_audit_ros.odometry.uncertain import UncertainPose, flaw_of
from vpr_audit_ros.types import Closure

_USER_CLOSURE = 4
"""RTAB-Map's link type kUserClosure."""
_CONFIRMATION_TIMEOUT = 15.0
"""Seconds within which a link that was sent should appear in RTAB-Map's graph."""


class RtabmapNode(AuditNode):
    def __init__(self) -> None:
        super().__init__("rtabmap")
        if not (self.settings.use_depth or self.settings.report_only):
            raise AuditError(
                "RTAB-Map's links need a metric pose, and so depth: set use_depth:=true, or report_only:=true"
            )
        try:
            from rtabmap_msgs.msg import Info, MapData, MapGraph
            from rtabmap_msgs.srv import AddLink, GetNodeData
        except ImportError:
            raise AuditError("backend rtabmap needs rtabmap_msgs; install it, or source RTAB-Map's workspace") from None
        self._feed = KeyframeFeed(self)
        self._keyframes = RtabmapKeyframes(self, self._feed, self.create_client(GetNodeData, "rtabmap/get_node_data"))
        self._unconfirmed: dict[frozenset[int], float] = {}
        self._anchors: FIFOCache[int, tuple[int, UncertainPose]] = FIFOCache(100_000)
        """For each node that got a link: the map's node at its other end, and the pose from there."""
        self.create_subscription(MapData, "rtabmap/mapData", self._keyframes.hear_map_data, 20)
        self.create_subscription(Info, "rtabmap/info", self._hear_info, 20)
        if self.settings.report_only:
            return
        self._add_link = self.create_client(AddLink, "rtabmap/add_link")
        self.create_subscription(MapGraph, "rtabmap/mapGraph", lambda graph: self._confirm(graph.links), 5)
        # Not the earlier closures: after a restart of this node they would be sent twice.
        self.create_subscription(
            msg.LoopClosure, "loop_closures", lambda m: self._send(convert.read_closure(m)), RELIABLE
        )

    def check(self) -> None:
        if not self.count_publishers(topic := self.resolve_topic_name("rtabmap/mapData")):
            others = [
                name for name, _ in self.get_topic_names_and_types() if name.endswith("/mapData") and name != topic
            ]
            hint = f"; for {others[0]}, say rtabmap_namespace:={others[0].rpartition('/')[0] or '/'}" if others else ""
            self.report("absent", f"nobody publishes {topic}, so nothing is audited{hint}")
        for ends, since in list(self._unconfirmed.items()):
            if time.monotonic() - since > _CONFIRMATION_TIMEOUT:
                del self._unconfirmed[ends]
                self.counts["links unconfirmed"] += 1
                self.report(
                    "unconfirmed", f"the link between nodes {sorted(ends)} has not appeared in RTAB-Map's graph"
                )

    def _hear_info(self, info: Any) -> None:
        self._keyframes.hear_info(info)
        self._confirm(info.odom_cache.links)  # in localization mode they never reach mapGraph
        for other in {info.loop_closure_id, info.proximity_detection_id} if self.settings.report_only else ():
            if other > 0:
                self._feed.propose(info.ref_id, other)

    def _send(self, closure: Closure) -> None:
        """A bad link hits an assertion in RTAB-Map and ends it, so each is checked first."""
        query = self._keyframes.id_of(closure.query, of_this_run=True)
        reference = self._keyframes.id_of(closure.reference, closure.reference.run == closure.query.run)
        if problem := self._problem_with(closure, reference, query):
            self.counts["links not sent"] += 1
            self.report("link", f"{closure.candidate_id} is not sent: {problem}", ERROR)
            return
        measured = UncertainPose.of_closure(closure.pose, self.settings)
        if not self._keyframes.is_in_map(reference):
            # A node made in localization mode is not in the map, so link to the map's node that it was linked to.
            reference, before = self._anchors[reference]
            measured = before @ measured
        self._anchors[query] = reference, measured
        request = self._add_link.srv_type.Request()
        request.link.from_id, request.link.to_id, request.link.type = reference, query, _USER_CLOSURE
        request.link.transform = convert.transform_message(measured.pose.matrix())
        request.link.information = np.linalg.inv(swap_halves(measured.covariance)).ravel().tolist()
        self._add_link.call_async(request)
        self._unconfirmed[frozenset((reference, query))] = time.monotonic()
        self.counts["links sent"] += 1

    def _problem_with(self, closure: Closure, reference: int, query: int) -> str:
        if min(reference, query) <= 0 or reference == query:
            return "its ends are not two of RTAB-Map's nodes"
        if not (self._keyframes.is_in_map(reference) or reference in self._anchors):
            return f"node {reference} is not in RTAB-Map's map"
        if closure.pose is None:
            return "it has no pose"
        if not self._add_link.service_is_ready():
            return f"nobody serves {self.resolve_service_name('rtabmap/add_link')}"
        return flaw_of(closure.pose, self.settings)

    def _confirm(self, links: Iterable[Any]) -> None:
        for link in links:
            if link.type == _USER_CLOSURE and self._unconfirmed.pop(frozenset((link.from_id, link.to_id)), None):
                self.counts["links confirmed"] += 1


def main() -> int:
    spin(RtabmapNode)
