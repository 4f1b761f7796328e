"""Publishing the correction of odometry on /tf, as REP 105 has a SLAM system do."""

import numpy as np
from geometry_msgs.msg import TransformStamped

from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.nodes.base import ERROR, AuditNode
from vpr_audit_ros.nodes.convert import header, transform_message
from vpr_audit_ros.odometry.fixes import Fix
from vpr_audit_ros.types import SECOND, OdometrySample

_VALIDITY = SECOND // 5
"""The transform is dated ahead, so that a lookup at a sensor's newest stamp need not wait for the next."""


class MapFrame:
    def __init__(self, node: AuditNode) -> None:
        try:
            from tf2_msgs.msg import TFMessage
        except ImportError:
            raise AuditError("publish_tf needs tf2_msgs, which this ROS lacks; source a full ROS 2") from None
        self._node, self._kind = node, TFMessage
        self._publisher = node.create_publisher(TFMessage, "/tf", 100)
        self._map_T_track: dict[int, np.ndarray] = {}
        self._latest: tuple[OdometrySample, Fix] | None = None
        self._sent = 0

    def follow(self, sample: OdometrySample, fix: Fix) -> None:
        """Publish for a new sample. Its fix is continuous across odometry resets, so the robot stays put in the map."""
        self._latest, self._sent = (sample, fix), 0
        self._publish()

    def correct(self, fix: Fix, map_T_base: np.ndarray) -> None:
        before = self._map_T_track.get(fix.track, np.eye(4))
        self._map_T_track[fix.track] = map_T_base @ np.linalg.inv(fix.pose)
        if not np.allclose(before, self._map_T_track[fix.track], atol=1e-6):
            self._publish()

    def _publish(self) -> None:
        if self._latest is None:
            return
        (sample, fix), name = self._latest, self._node.settings.map_frame
        if sample.frame_id.lstrip("/") in ("", name):
            why = f"the odometry's frame_id is '{sample.frame_id}'; it needs one, and one other than map_frame"
            self._node.report("tf", f"no transform is published: {why}", ERROR)
            return
        map_T_odom = self._map_T_track.get(fix.track, np.eye(4)) @ fix.pose @ np.linalg.inv(sample.odom_T_base)
        head = header(sample.stamp + _VALIDITY + self._sent, name)  # tf2 ignores a second transform with one stamp
        link = TransformStamped(header=head, child_frame_id=sample.frame_id, transform=transform_message(map_T_odom))
        self._publisher.publish(self._kind(transforms=[link]))
        self._sent += 1
