"""Conversions between 4x4 poses and the forms in messages and files."""

import math
from collections.abc import Sequence

import gtsam
import numpy as np
from scipy.spatial.transform import Rotation

from vpr_audit_ros.types import Keyframe, RelativePose


def pose_from_numbers(numbers: Sequence[float] | np.ndarray) -> np.ndarray:
    """From x y z qx qy qz qw. All NaN if they are no pose, as from odometry that is lost."""
    values = np.array(numbers, dtype=float)
    if not np.isfinite(values).all() or np.linalg.norm(values[3:]) < 0.5:
        return np.full((4, 4), np.nan)
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_quat(values[3:]).as_matrix()
    pose[:3, 3] = values[:3]
    return pose


def is_rigid(pose: np.ndarray, tolerance: float = 1e-3) -> bool:
    turn = pose[:3, :3]
    is_square = np.allclose(turn @ turn.T, np.eye(3), atol=tolerance)
    return bool(is_square and np.linalg.det(turn) > 0 and np.allclose(pose[3], [0, 0, 0, 1]))


def pose_to_numbers(pose: np.ndarray) -> list[float]:
    return [*pose[:3, 3].tolist(), *Rotation.from_matrix(pose[:3, :3]).as_quat().tolist()]


def proposed_pose(numbers: Sequence[float], covariance: Sequence[float] | np.ndarray = (0.0,) * 36) -> RelativePose:
    given = tuple(map(float, numbers))
    return RelativePose(pose_from_numbers(given), np.array(covariance, float).reshape(6, 6), given)


def numbers_of(pose: RelativePose) -> Sequence[float]:
    return pose.given or pose_to_numbers(pose.reference_T_query)


def between(world_T_a: np.ndarray, world_T_b: np.ndarray) -> np.ndarray:
    return np.linalg.solve(world_T_a, world_T_b)


def swap_halves(covariance: np.ndarray) -> np.ndarray:
    """ROS and g2o put translation first, and GTSAM rotation."""
    return np.roll(covariance, (3, 3), (0, 1))


def between_bases(cameras: np.ndarray, covariance: np.ndarray, reference: Keyframe, query: Keyframe) -> RelativePose:
    """Convert a relative pose of two cameras, with its covariance (rotation first), to that of the robot's bases."""
    assert query.base_T_camera is not None and reference.base_T_camera is not None
    carry = gtsam.Pose3(query.base_T_camera).AdjointMap()
    pose = reference.base_T_camera @ cameras @ np.linalg.inv(query.base_T_camera)
    return RelativePose(pose, swap_halves(carry @ covariance @ carry.T))


def reversed_pose(pose: RelativePose) -> RelativePose:
    """The same measurement, with the query and the reference swapped."""
    carry = gtsam.Pose3(pose.reference_T_query).AdjointMap()
    covariance = swap_halves(carry @ swap_halves(pose.covariance) @ carry.T)
    return RelativePose(np.linalg.inv(pose.reference_T_query), covariance)


def distance_of(pose: np.ndarray) -> float:
    return math.hypot(pose[0, 3], pose[1, 3], pose[2, 3])


def angle_of(pose: np.ndarray) -> float:
    return math.acos(min(max((pose[0, 0] + pose[1, 1] + pose[2, 2] - 1) / 2, -1), 1))


def interpolate(start: np.ndarray, end: np.ndarray, fraction: float) -> np.ndarray:
    step = between(start, end)
    step[:3, :3] = Rotation.from_rotvec(Rotation.from_matrix(step[:3, :3]).as_rotvec() * fraction).as_matrix()
    step[:3, 3] *= fraction
    return start @ step


class StaticFrames:
    """The tree of /tf_static."""

    def __init__(self) -> None:
        self._parents: dict[str, tuple[str, np.ndarray]] = {}

    def add(self, parent: str, child: str, parent_T_child: np.ndarray) -> None:
        if np.isfinite(parent_T_child).all():
            self._parents[child.lstrip("/")] = (parent.lstrip("/"), parent_T_child)

    def lookup(self, base: str, target: str) -> np.ndarray | None:
        (base_root, root_T_base), (target_root, root_T_target) = self._from_root(base), self._from_root(target)
        return between(root_T_base, root_T_target) if base_root == target_root else None

    def below(self, frame: str) -> list[np.ndarray]:
        """The poses in a frame of all its descendants."""
        found = (self._from_root(child, frame.lstrip("/")) for child in self._parents if child != frame.lstrip("/"))
        return [pose for root, pose in found if root == frame.lstrip("/")]

    def knows(self, child: str) -> bool:
        return child.lstrip("/") in self._parents

    def root_of(self, frame: str) -> str:
        return self._from_root(frame)[0]

    def _from_root(self, frame: str, stop: str | None = None) -> tuple[str, np.ndarray]:
        frame, pose, visited = frame.lstrip("/"), np.eye(4), set()
        while frame in self._parents and frame not in visited and frame != stop:
            visited.add(frame)
            frame, step = self._parents[frame]
            pose = step @ pose
        return frame, pose
