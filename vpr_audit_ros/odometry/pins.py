"""Pins: fixes attached to a node of the gate's graph by a known relative pose."""

import bisect
from dataclasses import dataclass
from operator import itemgetter

import gtsam
import numpy as np

from vpr_audit_ros.odometry.fixes import Fix
from vpr_audit_ros.odometry.uncertain import UncertainPose


@dataclass(frozen=True, eq=False)
class Pin:
    fix: Fix
    key: int
    node_T_fix: UncertainPose


class Pins:
    """One track's pins, by stamp. They are flat tuples, as a day's worth of objects would stall garbage collection."""

    def __init__(self) -> None:
        self._packed: list[tuple[int, int, np.ndarray]] = []

    def __len__(self) -> int:
        return len(self._packed)

    @property
    def some_key(self) -> int:
        return self._packed[0][1]

    def add(self, pin: Pin) -> Pin:
        parts = pin.fix.pose, pin.node_T_fix.pose.matrix(), pin.node_T_fix.covariance, pin.fix.sums
        bisect.insort(self._packed, (pin.fix.stamp, pin.key, np.concatenate(parts, None)), key=itemgetter(0))
        return pin

    def around(self, fix: Fix) -> list[Pin]:
        """The last pin at or before a fix, and the first after it, where they exist."""
        after, found = bisect.bisect_right(self._packed, fix.stamp, key=itemgetter(0)), []
        for stamp, key, numbers in self._packed[max(after - 1, 0) : after + 1]:
            pose, offset = numbers[:32].reshape(2, 4, 4)
            node_T_fix = UncertainPose(gtsam.Pose3(offset), numbers[32:68].reshape(6, 6))
            found.append(Pin(Fix(fix.track, stamp, pose, numbers[68:]), key, node_T_fix))
        return found
