"""Odometry of the robot's base, from messages that may be of another of its frames, or from /tf."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from vpr_audit_ros.geometry.poses import StaticFrames
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.sources.from_ros import read_odometry, read_pose, read_stamp
from vpr_audit_ros.types import OdometrySample


class OdometryFrames:
    def __init__(self, settings: Settings, tree: StaticFrames) -> None:
        self._base, self._odom_frame, self._tree = settings.base_frame, settings.odom_frame.lstrip("/"), tree
        self._offsets: dict[str, np.ndarray] = {}
        """Once chosen, one stays: a change would look like a jump of the robot."""
        self.doubt = ""

    def is_settled(self, child: str) -> bool:
        return not child or child in self._offsets or self._tree.lookup(child, self._base) is not None

    def of_message(self, message: Any) -> OdometrySample:
        """From an Odometry. A frame that nothing links to the base is taken to be the base."""
        sample, child = read_odometry(message), message.child_frame_id
        if child not in self._offsets:
            offset = self._tree.lookup(child or self._base, self._base)
            self._offsets[child] = np.eye(4) if offset is None else offset
            if offset is None:
                self.doubt = (
                    f"/tf_static does not link the odometry's '{child}' to '{self._base}', so they are taken to be one"
                )
        return replace(sample, odom_T_base=sample.odom_T_base @ self._offsets[child])

    def of_links(self, links: Iterable[Any]) -> Iterator[OdometrySample]:
        """From TransformStamped messages: those that move the robot, in odom_frame if that is set."""
        for link in links:
            parent, child = link.header.frame_id.lstrip("/"), link.child_frame_id.lstrip("/")
            if self._odom_frame in ("", parent) and child == self._tree.root_of(self._base):
                pose = read_pose(link.transform) @ self._tree.lookup(child, self._base)
                yield OdometrySample(read_stamp(link.header.stamp), pose, frame_id=parent)
