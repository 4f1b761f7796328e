"""A closure, placed on the odometry."""

import math
from dataclasses import dataclass

import gtsam
import numpy as np
from scipy.special import chdtri

from vpr_audit_ros.odometry.fixes import Fix
from vpr_audit_ros.odometry.uncertain import UncertainPose, isotropic
from vpr_audit_ros.types import Closure

_FACING = math.radians(15)
_BEHIND = 0.01
"""The share of its variance that a step keeps on the side to which two views say that it did not go."""


@dataclass(frozen=True, eq=False)
class Link:
    closure: Closure
    query: Fix
    reference: Fix | None
    """None in an earlier run whose odometry is unknown."""
    measured: UncertainPose

    @property
    def metric(self) -> bool:
        return self.closure.pose is not None

    def limit(self, level: float) -> float:
        return float(chdtri(6 if self.closure.constraint or self.closure.faces_alike else 3, 1 - level))

    def chi2_at(self, predicted: UncertainPose) -> float:
        measured, ahead = self.measured, self.closure.bearing.ahead if self.closure.bearing else None
        if self.closure.faces_alike:  # too rough to go into a graph, where many would add up to a measurement
            measured = UncertainPose(measured.pose, np.minimum(measured.covariance, isotropic(_FACING**2, math.inf)))
        if ahead is not None and gtsam.Pose3.Logmap(measured.pose.between(predicted.pose))[3:] @ ahead < 0:
            squeeze = np.eye(6)
            squeeze[3:, 3:] -= (1 - _BEHIND**0.5) * np.outer(ahead, ahead)
            measured = UncertainPose(measured.pose, squeeze @ measured.covariance @ squeeze.T)
        return predicted.chi2(measured)
