"""Poses with a covariance, in GTSAM's convention: rotation first, along the pose's own axes."""

import math
from dataclasses import dataclass

import gtsam
import numpy as np

from vpr_audit_ros.geometry.poses import swap_halves
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import RelativePose


def isotropic(rotation_variance: float, translation_variance: float) -> np.ndarray:
    return np.diag(np.repeat([rotation_variance, translation_variance], 3))


def covariance_of(pose: RelativePose, settings: Settings) -> np.ndarray:
    """In ROS's order. A variance of zero means unknown, as with a planar lidar's height, and gets the default."""
    assumed = np.repeat([settings.pose_sigma, math.radians(settings.pose_angle_sigma)], 3) ** 2
    return (pose.covariance + pose.covariance.T) / 2 + np.diag(assumed * (pose.covariance.diagonal() == 0))


def flaw_of(pose: RelativePose, settings: Settings) -> str:
    if not np.isfinite(pose.reference_T_query).all():
        return "its pose is not finite, or has no unit quaternion"
    if not np.isfinite(pose.covariance).all() or np.linalg.eigvalsh(covariance_of(pose, settings)).min() <= 0:
        return "its covariance is not finite and positive definite"
    return ""


@dataclass(frozen=True, eq=False)
class UncertainPose:
    pose: gtsam.Pose3
    covariance: np.ndarray

    @classmethod
    def of_closure(cls, measured: RelativePose | None, settings: Settings) -> "UncertainPose":
        """A closure with no pose says only "somewhere near here, facing any way"."""
        if measured is None:
            return cls(gtsam.Pose3(), isotropic(math.pi**2, settings.place_sigma**2))
        return cls(gtsam.Pose3(measured.reference_T_query), swap_halves(covariance_of(measured, settings)))

    def __matmul__(self, other: "UncertainPose") -> "UncertainPose":
        carry = other.pose.inverse().AdjointMap()
        return UncertainPose(self.pose.compose(other.pose), carry @ self.covariance @ carry.T + other.covariance)

    def inverse(self) -> "UncertainPose":
        carry = self.pose.AdjointMap()
        return UncertainPose(self.pose.inverse(), carry @ self.covariance @ carry.T)

    @property
    def entropy(self) -> float:
        """In nats, less a constant."""
        return float(np.linalg.slogdet(self.covariance)[1]) / 2

    def information_in(self, other: "UncertainPose") -> float:
        """The information gain, in nats, from fusing another independent estimate of this pose."""
        return UncertainPose(self.pose, self.covariance + other.covariance).entropy - other.entropy

    def chi2(self, other: "UncertainPose") -> float:
        """The squared Mahalanobis distance between two independent estimates of one pose."""
        difference = gtsam.Pose3.Logmap(self.pose.between(other.pose))
        return float(difference @ np.linalg.solve(self.covariance + other.covariance, difference))
