"""Which of RTAB-Map's nodes become keyframes: those that it keeps, and those of its database."""

import math
import time
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from vpr_audit_ros.errors import ImageError
from vpr_audit_ros.geometry.cameras import as_seen
from vpr_audit_ros.images.codec import Picture, encode_depth, keyframe_picture
from vpr_audit_ros.nodes.backends.keyframe_feed import KeyframeFeed, kept_for_restart
from vpr_audit_ros.nodes.base import ERROR, AuditNode
from vpr_audit_ros.retrieval.keyframes import make_keyframe
from vpr_audit_ros.sources.from_ros import read_camera, read_pose
from vpr_audit_ros.types import SECOND, Frame, KeyframeRef

_CAMERA_FRAME = "rtabmap_camera"
_DATABASE_RUN = "rtabmap_database"
_FETCHED_AT_ONCE = 10
"""Database nodes asked for in one call of get_node_data."""
_FETCH_TIMEOUT = 15.0
"""Seconds to wait for get_node_data before live keyframes go ahead without the database."""
_NEXT_NODE_TIMEOUT = 3.0
"""Seconds to wait for a sign of whether RTAB-Map kept its newest node. After that, it counts as kept."""


class RtabmapKeyframes:
    def __init__(self, node: AuditNode, feed: KeyframeFeed, get_node_data: Any) -> None:
        self._node, self._feed, self._get_node_data = node, feed, get_node_data
        self._live_ids, self._stored_ids = (kept_for_restart(node, f"rtabmap_{kind}") for kind in ("live", "stored"))
        """Node ids, by stamp."""
        self._newest = max(self._live_ids.items(), default=(0, 0))
        self._first_live = min(self._live_ids.values(), default=math.inf)
        self._unproven: tuple[Any, float] | None = None
        """The newest node, until it is known whether RTAB-Map has kept it."""
        self._graph: set[int] = set()
        self._odometry_cache: set[int] = set()
        self._asked = set(self._stored_ids.values())
        self._to_fetch: list[int] = []
        self._fetch: Any = None
        self._fetch_began, self._fetching = 0.0, 0
        node.every(0.1, self._tick)

    def id_of(self, keyframe: KeyframeRef, of_this_run: bool) -> int:
        """0 if it is none of RTAB-Map's nodes."""
        stored = 0 if of_this_run else self._stored_ids.get(keyframe.stamp, 0)
        return stored or self._live_ids.get(keyframe.stamp, 0)

    def is_in_map(self, node_id: int) -> bool:
        """False for a node that was deleted, or made in localization mode."""
        return not self._graph or node_id in self._graph

    def hear_info(self, info: Any) -> None:
        """In localization mode, the nodes that can still take a link are those of the odometry cache."""
        self._odometry_cache = set(info.odom_cache.poses_id)
        if self._unproven and self._unproven[0].id in self._odometry_cache:
            self._settle(kept=True)

    def hear_map_data(self, message: Any) -> None:
        """RTAB-Map deletes a node that has hardly moved, yet lists it in that message's graph, with no link."""
        self._graph = set(message.graph.poses_id)
        new = sorted((node for node in message.nodes if _stamp(node) > self._newest[0]), key=_stamp)
        for node in new if self._live_ids else new[-1:]:  # the others are from before we listened
            if self._unproven:
                self._settle(kept=self.is_in_map(self._unproven[0].id))
            self._note_new(node)
        self._want(each for each in self._graph if 0 < each < self._first_live)
        linked = {end for link in message.graph.links for end in (link.from_id, link.to_id)}
        takes_all = not self._graph or self._node.settings.report_only
        if self._unproven and (takes_all or self._unproven[0].id in linked | self._odometry_cache):
            self._settle(kept=True)

    def _note_new(self, node: Any) -> None:
        if node.id <= self._newest[1]:  # RTAB-Map was reset, and the old ids now mean other places
            for known in (self._live_ids, self._stored_ids, self._feed.stamps, self._asked, self._to_fetch):
                known.clear()
        self._first_live = min(self._first_live, node.id) if self._live_ids else node.id
        self._newest, self._unproven = (_stamp(node), node.id), (node, time.monotonic())
        self._live_ids[_stamp(node)] = node.id

    def _settle(self, kept: bool) -> None:
        assert self._unproven is not None
        node, self._unproven = self._unproven[0], None
        if not kept:
            self._node.counts["nodes deleted"] += 1
        elif frame := self._frame_of(node):
            self._feed.add(node.id, frame)

    def _want(self, ids: Iterable[int]) -> None:
        """Queue nodes to be fetched, as RTAB-Map never publishes those from its database."""
        if new := sorted(set(ids) - self._asked):
            if not self._feed.paused:
                self._feed.paused, self._fetch_began = True, time.monotonic()
            self._asked.update(new)
            self._to_fetch += new

    def _tick(self) -> None:
        now = time.monotonic()
        if self._unproven and now - self._unproven[1] > _NEXT_NODE_TIMEOUT:
            self._settle(kept=True)
        if self._fetch is not None and self._fetch.done():
            self._take_stored(self._fetch.result().data)
        if self._feed.has_stored_to_send:
            self._fetch_began = now
        elif self._to_fetch and self._fetch is None and self._get_node_data.service_is_ready():
            request = self._get_node_data.srv_type.Request(ids=self._to_fetch[:_FETCHED_AT_ONCE], images=True)
            self._fetch, self._fetch_began = self._get_node_data.call_async(request), now
            self._fetching = len(request.ids)
        elif self._to_fetch and now - self._fetch_began > _FETCH_TIMEOUT:
            service = self._node.resolve_service_name("rtabmap/get_node_data")
            why = f"{service} does not answer, so no closure can reach {len(self._to_fetch)} nodes of the database"
            self._node.report("database", why, ERROR)
            self._fetch, self._feed.paused = None, False  # it is asked again, and new nodes no longer wait for that
        elif not self._to_fetch:
            self._feed.paused = False

    def _take_stored(self, nodes: list[Any]) -> None:
        self._fetch = None
        del self._to_fetch[: self._fetching]
        for node in nodes:
            if frame := self._frame_of(node):
                self._stored_ids[frame.stamp] = node.id
                self._feed.add_stored(make_keyframe(frame, KeyframeRef(_DATABASE_RUN, node.id, frame.stamp)))
                self._node.counts["nodes fetched"] += 1

    def _frame_of(self, node: Any) -> Frame | None:
        try:
            frame = _frame(_stamp(node), node.data, self._node.settings.use_depth)
            return replace(frame, image=keyframe_picture(frame.image))
        except ImageError as error:
            self._node.report("keyframe", f"RTAB-Map's node {node.id} cannot be used: {error}", ERROR)
            return None


def _stamp(node: Any) -> int:
    return round(node.stamp * SECOND) or 1  # retrieval would replace a zero with the time of arrival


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
    camera, _ = as_seen(read_camera(data.left_camera_info[0]), is_rectified=True)  # RTAB-Map keeps no other images
    return Frame(stamp, image, _CAMERA_FRAME, depth, camera, read_pose(data.local_transform[0]))
