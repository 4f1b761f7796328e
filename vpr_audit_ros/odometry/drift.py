"""How far wrong the odometry between two fixes may be."""

from dataclasses import dataclass

import gtsam
import numpy as np

from vpr_audit_ros.geometry.poses import between
from vpr_audit_ros.odometry.fixes import STATED, WORST, Fix, FixStore
from vpr_audit_ros.odometry.uncertain import UncertainPose, isotropic

_MIN_VARIANCES = 1e-8, 1e-6
"""Of rotation (rad²) and translation (m²). They keep the covariance invertible when the robot has not moved."""
_POINT_SPACING = 1.0
"""In metres. Drift is modelled as independent errors at points this far apart along the path."""
_MAX_POINTS = 64
"""A longer path gets wider spacing, which bounds the cost."""


@dataclass(frozen=True, eq=False)
class Slip:
    """An error on the step to one fix, beyond the usual drift."""

    at: Fix
    variance: tuple[float, float]
    """Of rotation (rad²) and translation (m²)."""


@dataclass(frozen=True, eq=False)
class Drift:
    fixes: FixStore
    trusts_covariance: bool = True
    slips: tuple[Slip, ...] = ()

    def between(self, start: Fix, end: Fix) -> UncertainPose:
        """start_T_end by odometry, with the covariance of its drift. The fixes are of one track, in either order."""
        if end.stamp < start.stamp:
            return self.between(end, start).inverse()
        count = min(int(start.metres_to(end) / _POINT_SPACING), _MAX_POINTS)
        points = [*(self.fixes.some_between(start, end, count) if count else ()), end]
        sums = np.array([fix.sums[STATED if self.trusts_covariance else WORST] for fix in (start, *points)])
        slips = [slip for slip in self.slips if slip.at.track == end.track and start.stamp < slip.at.stamp <= end.stamp]
        variances = np.vstack([np.diff(sums, axis=0).clip(0), *(slip.variance for slip in slips)])
        positions = np.array([fix.pose[:3, 3] for fix in (*points, *(slip.at for slip in slips))])
        covariance = spread((positions - end.pose[:3, 3]) @ end.pose[:3, :3], variances)
        return UncertainPose(gtsam.Pose3(between(start.pose, end.pose)), covariance + isotropic(*_MIN_VARIANCES))


def spread(levers: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """The covariance of a pose, from independent errors made on the way to it.

    A row of `levers` is where one error was made, in the pose's frame, and a row of `variances` is its variance of
    rotation and of translation. An error of rotation also displaces the pose, in proportion to its lever arm.
    """
    turning = variances[:, 0]
    (x, y, z), second = turning @ levers, (levers.T * turning) @ levers
    covariance = isotropic(turning.sum(), variances[:, 1].sum() + np.trace(second))
    covariance[3:, 3:] -= second
    covariance[3:, :3] = [[0, -z, y], [z, 0, -x], [-y, x, 0]]
    covariance[:3, 3:] = covariance[3:, :3].T
    return covariance
