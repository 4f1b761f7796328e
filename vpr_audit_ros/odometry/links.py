"""A closure with its two ends located on the odometry, and its chi2 test."""

import math
from dataclasses import dataclass

import gtsam
import numpy as np
from scipy.special import chdtri

from vpr_audit_ros.odometry.fixes import Fix
from vpr_audit_ros.odometry.uncertain import UncertainPose, isotropic
from vpr_audit_ros.types import Closure

_FACING_SIGMA = math.radians(15)
"""In radians. The rotation's sigma for a closure that has no pose, but whose cameras faced much the same way."""
_BACKWARD_VARIANCE_SHARE = 0.01
"""Two views give a translation's direction only. Against that direction, its variance shrinks to this share."""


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
        """The largest chi2 that passes at a confidence level. With no rotation known, 3 degrees of freedom remain."""
        return float(chdtri(6 if self.closure.constraint or self.closure.faces_alike else 3, 1 - level))

    def chi2_at(self, predicted: UncertainPose) -> float:
        """How far the closure is from a predicted reference_T_query, as a squared Mahalanobis distance."""
        measured, ahead = self.measured, self.closure.bearing.ahead if self.closure.bearing else None
        if self.closure.faces_alike:  # for this test only: in a graph, many such guesses would add up to certainty
            measured = UncertainPose(
                measured.pose, np.minimum(measured.covariance, isotropic(_FACING_SIGMA**2, math.inf))
            )
        if ahead is not None and gtsam.Pose3.Logmap(measured.pose.between(predicted.pose))[3:] @ ahead < 0:
            squeeze = np.eye(6)
            squeeze[3:, 3:] -= (1 - _BACKWARD_VARIANCE_SHARE**0.5) * np.outer(ahead, ahead)
            measured = UncertainPose(measured.pose, squeeze @ measured.covariance @ squeeze.T)
        return predicted.chi2(measured)
