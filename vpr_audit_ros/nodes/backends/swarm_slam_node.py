"""Puts the audit between Swarm-SLAM's front end and its optimizer. Accepted messages pass on unchanged."""

import dataclasses
from typing import Any

from cachetools import FIFOCache

from vpr_audit_ros import msg
from vpr_audit_ros.errors import AuditError, ImageError
from vpr_audit_ros.images.codec import RawImage, keyframe_picture
from vpr_audit_ros.nodes.backends.keyframe_feed import KeyframeFeed
from vpr_audit_ros.nodes.base import AuditNode, spin
from vpr_audit_ros.nodes.qos import CLOSURES, RELIABLE
from vpr_audit_ros.sources.from_ros import read_image
from vpr_audit_ros.types import SECOND, Frame


class SwarmSlamNode(AuditNode):
    def __init__(self) -> None:
        super().__init__("swarm_slam")
        try:
            from cslam_common_interfaces.msg import IntraRobotLoopClosure, KeyframeRGB
        except ImportError:
            raise AuditError(
                "backend swarm_slam needs cslam_common_interfaces; source Swarm-SLAM's workspace"
            ) from None
        if self.settings.use_depth or self.settings.use_odom:
            raise AuditError(
                "Swarm-SLAM's keyframes have no depth and no reliable stamps; leave depth_topic and odom_topic out"
            )
        self._feed = KeyframeFeed(self)
        self._last_stamp = max(self._feed.stamps.values(), default=0)
        self._claims: FIFOCache[str, Any] = FIFOCache(10_000)
        self._audited = self.create_publisher(IntraRobotLoopClosure, "cslam/intra_robot_loop_closure", RELIABLE)
        self.create_subscription(KeyframeRGB, "cslam/keyframe_data", self._hear_keyframe, RELIABLE)
        self.create_subscription(IntraRobotLoopClosure, "cslam/unaudited_loop_closure", self._hear_claim, RELIABLE)
        self.create_subscription(msg.LoopClosure, "loop_closures", self._hear_closure, CLOSURES)

    def check(self) -> None:
        if self.count_publishers(self._audited.topic_name) > 1:
            self.report(
                "bypass", f"another node publishes {self._audited.topic_name}, past the audit; remap the front end"
            )

    def _hear_keyframe(self, message: Any) -> None:
        image = read_image(message.image)
        if isinstance(image, RawImage) and image.encoding == "rgb8" and image.width:
            # Its front end labels OpenCV's grey and BGR images alike as rgb8.
            image = dataclasses.replace(image, encoding="mono8" if image.step // image.width == 1 else "bgr8")
        if message.id in self._feed.stamps:  # Swarm-SLAM has started again
            self._feed.stamps.clear()
        # Its stamps are unreliable, so we make our own, far enough apart that a match cannot name the wrong keyframe.
        spacing = round((self.settings.keyframe_interval + 2 * self.settings.match_tolerance) * SECOND)
        self._last_stamp = max(self.get_clock().now().nanoseconds, self._last_stamp + spacing)
        try:
            self._feed.add(message.id, Frame(self._last_stamp, keyframe_picture(image)))
        except ImageError as error:
            self.report("keyframe", f"keyframe {message.id} cannot be used: {error}")

    def _hear_claim(self, message: Any) -> None:
        if message.success:
            earlier, later = sorted((message.keyframe0_id, message.keyframe1_id))
            self._claims[self._feed.propose(later, earlier)] = message

    def _hear_closure(self, closure: msg.LoopClosure) -> None:
        if (claim := self._claims.pop(closure.candidate_id, None)) is not None:
            self._audited.publish(claim)
            self.counts["passed on"] += 1


def main() -> int:
    spin(SwarmSlamNode)
