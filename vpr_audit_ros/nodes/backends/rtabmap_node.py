"""RTAB-Map's keyframes in, audited links out. With report_only, it audits RTAB-Map's own closures instead."""

import time
from typing import Any

import cv2
import diskcache
import numpy as np
from geometry_msgs.msg import TransformStamped
from sensor_msgs.msg import CameraInfo, CompressedImage

from vpr_audit_ros import msg
from vpr_audit_ros.errors import AuditError, ImageError
from vpr_audit_ros.images import Picture, encode_depth
from vpr_audit_ros.nodes import to_ros
from vpr_audit_ros.nodes.backends.keyframe_pairs import KeyframePairs
from vpr_audit_ros.nodes.base import ERROR, AuditNode, spin
from vpr_audit_ros.nodes.outlet import Outlet
from vpr_audit_ros.nodes.qos import LATCHED, RELIABLE
from vpr_audit_ros.sources.from_ros import read_camera, read_pose
from vpr_audit_ros.types import SECOND, Closure, Frame

_USER_CLOSURE = 4
_CONFIRMATION_TIME = 15.0
_CAMERA_FRAME = "rtabmap_camera"


class RtabmapNode(AuditNode):
    def __init__(self) -> None:
        super().__init__("rtabmap")
        if not (self.settings.use_depth or self.settings.report_only):
            raise AuditError(
                "RTAB-Map's links need a metric pose, and so depth: set use_depth:=true, or report_only:=true"
            )
        try:
            from rtabmap_msgs.msg import Info, MapData, MapGraph
            from rtabmap_msgs.srv import AddLink
        except ImportError:
            raise AuditError("backend rtabmap needs rtabmap_msgs; install it, or source RTAB-Map's workspace") from None
        self._ids = diskcache.Index(self.mission.path("rtabmap_ids")) if self.mission.folder else {}
        """RTAB-Map's node ids, by stamp."""
        self._newest = max(self._ids.items(), default=(0, 0))
        self._unconfirmed: dict[frozenset[int], float] = {}
        self.create_subscription(MapData, "rtabmap/mapData", self._hear_map_data, 20)
        if self.settings.report_only:
            self._pairs = KeyframePairs(self)
            self.create_subscription(Info, "rtabmap/info", self._hear_info, 20)
            return
        self._image, self._depth, self._camera = (
            Outlet(self, kind, topic, {"retrieval"})
            for kind, topic in ((CompressedImage, "image"), (CompressedImage, "depth"), (CameraInfo, "camera_info"))
        )
        self._mounting = self.create_publisher(TransformStamped, "camera_mounting", LATCHED)
        self._add_link = self.create_client(AddLink, "rtabmap/add_link")
        self.create_subscription(MapGraph, "rtabmap/mapGraph", self._hear_graph, 5)
        # Not the earlier closures: after a restart of this node they would be sent twice.
        self.create_subscription(
            msg.LoopClosure, "loop_closures", lambda m: self._send(to_ros.read_closure(m)), RELIABLE
        )

    def check(self) -> None:
        for ends, since in list(self._unconfirmed.items()):
            if time.monotonic() - since > _CONFIRMATION_TIME:
                del self._unconfirmed[ends]
                self.counts["links unconfirmed"] += 1
                self.report("unconfirmed", f"the link between nodes {sorted(ends)} has not appeared in mapGraph")

    def _hear_map_data(self, message: Any) -> None:
        for node in sorted(message.nodes, key=lambda node: node.stamp):
            stamp = round(node.stamp * SECOND)
            if stamp in self._ids:
                continue
            is_new = stamp > self._newest[0]
            if is_new and node.id <= self._newest[1]:  # RTAB-Map was reset, and the old ids now mean other places
                self._ids.clear()
            self._ids[stamp] = node.id
            if is_new:
                self._newest = stamp, node.id
                try:
                    self._pass_on(node.id, _frame(stamp, node.data, self.settings.use_depth))
                except ImageError as error:
                    self.report("keyframe", f"RTAB-Map's node {node.id} cannot be used: {error}", ERROR)

    def _pass_on(self, node_id: int, frame: Frame) -> None:
        if self.settings.report_only:
            self._pairs.add_keyframe(node_id, frame)
            return
        assert frame.depth and frame.camera
        head = to_ros.header(frame.stamp, _CAMERA_FRAME)
        self._mounting.publish(to_ros.mounting_message(frame, self.settings.base_frame))
        self._camera.publish(to_ros.camera_message(frame.camera, head))
        self._depth.publish(to_ros.image_message(frame.depth, head))
        self._image.publish(to_ros.image_message(frame.image, head))
        self.counts["keyframes"] += 1

    def _hear_info(self, info: Any) -> None:
        for other in {info.loop_closure_id, info.proximity_detection_id}:
            if other > 0:
                self._pairs.propose(info.ref_id, other)

    def _send(self, closure: Closure) -> None:
        """A bad link hits an assertion in RTAB-Map and ends it, so each is checked first."""
        ends = self._ids.get(closure.reference.stamp, 0), self._ids.get(closure.query.stamp, 0)
        pose, problem = closure.pose, ""
        if min(ends) <= 0 or ends[0] == ends[1]:
            problem = "its ends are not two of RTAB-Map's nodes"
        elif pose is None or not np.isfinite(pose.reference_T_query).all():
            problem = "it has no pose"
        elif not np.isfinite(pose.covariance).all() or np.linalg.eigvalsh(pose.covariance).min() <= 0:
            problem = "its covariance is not positive and finite"
        elif not self._add_link.service_is_ready():
            problem = f"nobody serves {self.resolve_service_name('rtabmap/add_link')}"
        if problem or pose is None:
            self.counts["links not sent"] += 1
            self.report("link", f"{closure.candidate_id} is not sent: {problem}", ERROR)
            return
        request = self._add_link.srv_type.Request()
        request.link.from_id, request.link.to_id, request.link.type = *ends, _USER_CLOSURE
        request.link.transform = to_ros.transform_message(pose.reference_T_query)
        request.link.information = np.linalg.inv(pose.covariance).ravel().tolist()
        self._add_link.call_async(request)
        self._unconfirmed[frozenset(ends)] = time.monotonic()
        self.counts["links sent"] += 1

    def _hear_graph(self, graph: Any) -> None:
        for link in graph.links:
            if link.type == _USER_CLOSURE and self._unconfirmed.pop(frozenset((link.from_id, link.to_id)), None):
                self.counts["links confirmed"] += 1


def _frame(stamp: int, data: Any, with_depth: bool) -> Frame:
    image = Picture(bytes(data.left_compressed))
    if not with_depth:
        return Frame(stamp, image)
    if len(data.left_camera_info) != 1 or len(data.local_transform) != 1:
        raise ImageError("it must come from exactly one calibrated camera")
    packed = np.frombuffer(data.right_compressed, np.uint8)
    pixels = cv2.imdecode(packed, cv2.IMREAD_UNCHANGED) if len(packed) else None
    if pixels is not None and pixels.ndim == 3 and pixels.shape[2] == 4:  # RTAB-Map packs a float into four channels
        depth = encode_depth(np.nan_to_num(pixels.view("<f4")[..., 0]).clip(0))
    elif pixels is not None and pixels.dtype == np.uint16:
        depth = Picture(packed.tobytes(), "png")
    else:
        raise ImageError('it has no PNG depth; use an RGB-D camera, and set Mem/DepthCompressionFormat to ".png"')
    return Frame(
        stamp, image, _CAMERA_FRAME, depth, read_camera(data.left_camera_info[0]), read_pose(data.local_transform[0])
    )


def main() -> int:
    spin(RtabmapNode)
