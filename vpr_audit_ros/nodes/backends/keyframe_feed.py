"""Another system's numbered keyframes, and the closures that it claims between them, as input to retrieval."""

import math
import time
import uuid
from collections import deque
from collections.abc import MutableMapping

import diskcache
from geometry_msgs.msg import TransformStamped
from sensor_msgs.msg import CameraInfo, CompressedImage

from vpr_audit_ros import msg
from vpr_audit_ros.nodes import convert
from vpr_audit_ros.nodes.base import AuditNode
from vpr_audit_ros.nodes.outlet import Outlet
from vpr_audit_ros.nodes.qos import LATCHED, RELIABLE
from vpr_audit_ros.sources.from_ros import read_stamp
from vpr_audit_ros.types import LAST_STAMP, Frame, Keyframe, Match

_CLAIM_TIMEOUT = 3.0
"""Seconds for which a claimed closure waits for its two keyframes."""
_REPORT_TIMEOUT = 30.0
"""Seconds to wait for retrieval's report on a keyframe before the next is sent anyway."""
_MAX_WAITING = 1024
"""With this many frames and matches queued, new keyframes are left out."""


def kept_for_restart(node: AuditNode, name: str) -> MutableMapping[int, int]:
    return diskcache.Index(node.mission.path(name)) if node.mission.folder else {}


class KeyframeFeed:
    """Each keyframe waits for retrieval's report on the last, so that none is lost in a burst."""

    def __init__(self, node: AuditNode) -> None:
        self._node = node
        self.stamps = kept_for_restart(node, "keyframe_stamps")
        """Each keyframe's stamp, by the other system's id for it."""
        self.paused = False
        """Holds back live keyframes while the other system's stored map is fetched, as that must come first."""
        self._stored: deque[Keyframe] = deque()
        self._waiting: deque[Frame | Match] = deque()
        self._claims: list[tuple[str, int, int, float]] = []
        self._in_flight, self._sent_at = 0, -math.inf
        kinds = {"image": CompressedImage, "stored_keyframes": msg.Keyframe, "matches": msg.Match}
        kinds |= {"depth": CompressedImage, "camera_info": CameraInfo}
        self._out = {topic: Outlet(node, kind, topic, {"retrieval"}) for topic, kind in kinds.items()}
        self._mounting = node.create_publisher(TransformStamped, "camera_mounting", LATCHED)
        node.create_subscription(msg.FrameReport, "frames", self._hear_report, RELIABLE)
        node.every(0.1, self._send)

    @property
    def has_stored_to_send(self) -> bool:
        return bool(self._stored)

    def add(self, keyframe_id: int, frame: Frame) -> None:
        self.stamps[keyframe_id] = frame.stamp
        if len(self._waiting) >= _MAX_WAITING:
            self._node.report("backlog", f"keyframe {keyframe_id} is left out, as retrieval is too far behind")
            return
        self._waiting.append(frame)
        self._node.counts["keyframes"] += 1
        self._send()

    def add_stored(self, keyframe: Keyframe) -> None:
        self.stamps[keyframe.ref.id] = keyframe.ref.stamp
        self._stored.append(keyframe)
        self._send()

    def propose(self, query_id: int, reference_id: int) -> str:
        """Returns the match's id. Its suffix is random, as a counter would repeat after a restart."""
        name = f"{query_id}-{reference_id}/{uuid.uuid4().hex[:12]}"
        self._claims.append((name, query_id, reference_id, time.monotonic()))
        self._send()
        return name

    def _hear_report(self, report: msg.FrameReport) -> None:
        if read_stamp(report.stamp) == self._in_flight:
            self._sent_at = -math.inf
            self._send()

    def _send(self) -> None:
        if not self.paused:
            self._queue_claims()
        while time.monotonic() - self._sent_at > _REPORT_TIMEOUT:
            if self._stored:
                keyframe = self._stored.popleft()
                self._out["stored_keyframes"].publish(convert.keyframe_message(keyframe))
                self._in_flight, self._sent_at = keyframe.ref.stamp, time.monotonic()
            elif self.paused or not self._waiting:
                break
            elif isinstance(item := self._waiting.popleft(), Match):
                self._out["matches"].publish(convert.match_message(item))
            else:
                self._publish_frame(item)

    def _queue_claims(self) -> None:
        """A claim may be ahead of its keyframes. If one never comes, it gets a stamp that has no image."""
        claims, self._claims = self._claims, []
        for name, query, reference, since in claims:
            if (query in self.stamps and reference in self.stamps) or time.monotonic() - since > _CLAIM_TIMEOUT:
                ends = self.stamps.get(query, LAST_STAMP), self.stamps.get(reference, LAST_STAMP)
                self._waiting.append(Match(*ends, id=name))
            else:
                self._claims.append((name, query, reference, since))

    def _publish_frame(self, frame: Frame) -> None:
        head = convert.header(frame.stamp, frame.frame_id)
        if frame.depth and frame.camera:
            self._mounting.publish(convert.mounting_message(frame, self._node.settings.base_frame))
            self._out["camera_info"].publish(convert.camera_message(frame.camera, head))
            self._out["depth"].publish(convert.image_message(frame.depth, head))
        self._out["image"].publish(convert.image_message(frame.image, head))
        self._in_flight, self._sent_at = frame.stamp, time.monotonic()
