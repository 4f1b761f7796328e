"""The metric pose between two keyframes, from feature matches and depth."""

import math
from dataclasses import dataclass
from functools import lru_cache

import cv2
import gtsam
import numpy as np

from vpr_audit_ros.errors import ImageError
from vpr_audit_ros.gate.blocking import Blocked
from vpr_audit_ros.images import Picture, decode, decode_depth
from vpr_audit_ros.poses import angle_of, distance_of, interpolate
from vpr_audit_ros.types import Camera, Code, Keyframe, RelativePose

_LEAST_INLIERS = 20
_TOLERANCE = 0.006
"""Of a reprojection, in radians."""
_INDEPENDENT_POINTS = 10
"""Errors of depth and calibration are shared, so more points than this add little certainty."""
_CALIBRATION_ERROR = 0.05
"""Errors of focal length and depth scale grow with the motion, and leave no trace in the residuals."""
_LEAST_SIGMA = np.repeat([0.02, math.radians(0.5)], 3)


@dataclass(frozen=True, eq=False)
class _Landmarks:
    rays: np.ndarray
    """x/z and y/z of each feature."""
    depths: np.ndarray
    descriptors: np.ndarray

    def points(self, chosen: np.ndarray) -> np.ndarray:
        return np.column_stack([self.rays[chosen], np.ones(len(chosen))]) * self.depths[chosen, None]


def register(query: Keyframe, reference: Keyframe) -> RelativePose:
    """Raises Blocked if there is no pose that both images and both depth maps support."""
    seen, known = _landmarks_of(query, "query"), _landmarks_of(reference, "reference")
    in_query, in_reference = _match(seen, known)
    _require(len(in_query), "features with depth match")
    points, rays = known.points(in_reference), seen.rays[in_query]
    found, turn, shift, inliers = cv2.solvePnPRansac(
        points,
        rays,
        np.eye(3),
        None,
        iterationsCount=1000,
        reprojectionError=_TOLERANCE,
        confidence=0.999,
        flags=cv2.SOLVEPNP_AP3P,
    )
    _require(len(inliers) if found else 0, "matches fit one pose")
    inliers = inliers.ravel()
    turn, shift = cv2.solvePnPRefineLM(points[inliers], rays[inliers], np.eye(3), None, turn, shift)
    query_T_reference = np.eye(4)
    query_T_reference[:3] = np.hstack([cv2.Rodrigues(turn)[0], shift])

    moved = points[inliers] @ query_T_reference[:3, :3].T + query_T_reference[:3, 3]
    measured = seen.depths[in_query[inliers]]
    confirmed = np.abs(moved[:, 2] - measured) < 0.05 + 0.1 * measured
    _require(int(confirmed.sum()), "matches agree with the query's own depth")
    covariance = _covariance(moved[confirmed], rays[inliers][confirmed])
    agreed = inliers[confirmed]
    query_T_reference, doubt = _both_ways(
        query_T_reference, seen.points(in_query[agreed]), known.rays[in_reference[agreed]]
    )
    motion = np.repeat([distance_of(query_T_reference), angle_of(query_T_reference)], 3)
    covariance += doubt + np.diag((_CALIBRATION_ERROR * motion) ** 2)

    assert query.base_T_camera is not None and reference.base_T_camera is not None
    pose = reference.base_T_camera @ np.linalg.inv(query.base_T_camera @ query_T_reference)
    carry = np.roll(gtsam.Pose3(query.base_T_camera).AdjointMap(), (3, 3), (0, 1))  # to translation first
    return RelativePose(pose, carry @ covariance @ carry.T + np.diag(_LEAST_SIGMA**2))


def _both_ways(query_T_reference: np.ndarray, points: np.ndarray, rays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Solve again with the query's depth. Gives the mean of the two poses, and their difference as a covariance."""
    first = np.linalg.inv(query_T_reference)
    turn, shift = cv2.solvePnPRefineLM(
        points, rays, np.eye(3), None, cv2.Rodrigues(first[:3, :3])[0], first[:3, 3:].copy()
    )
    second = np.eye(4)
    second[:3] = np.hstack([cv2.Rodrigues(turn)[0], shift])
    difference = np.roll(gtsam.Pose3.Logmap(gtsam.Pose3(query_T_reference @ second)), 3)
    return np.linalg.inv(interpolate(first, second, 0.5)), np.outer(difference, difference)


def _failed(why: str) -> Blocked:
    return Blocked(Code.REGISTRATION_FAILED, f"registration failed: {why}")


def _require(count: int, what: str) -> None:
    if count < _LEAST_INLIERS:
        raise _failed(f"{count} {what}, and {_LEAST_INLIERS} are needed")


def _covariance(points: np.ndarray, rays: np.ndarray) -> np.ndarray:
    """Of the query camera's pose, translation first, from the reprojection errors of points in its frame."""
    projected, jacobian = cv2.projectPoints(points, np.zeros(3), np.zeros(3), np.eye(3), None)
    jacobian = jacobian[:, [3, 4, 5, 0, 1, 2]]
    variance = max(float(np.mean((projected[:, 0] - rays) ** 2)), (_TOLERANCE / 6) ** 2)
    information = jacobian.T @ jacobian * _INDEPENDENT_POINTS / len(points) / variance
    if np.linalg.cond(information) > 1e10:
        raise _failed("the matches lie on one line, or too close together")
    return np.linalg.inv(information)


def _match(seen: _Landmarks, known: _Landmarks) -> tuple[np.ndarray, np.ndarray]:
    pairs = cv2.BFMatcher().knnMatch(seen.descriptors, known.descriptors, k=2)
    distinct = sorted(
        (best for best, second in pairs if best.distance < 0.8 * second.distance), key=lambda m: -m.distance
    )
    by_reference = {match.trainIdx: match.queryIdx for match in distinct}  # the closest of each wins
    return np.array(list(by_reference.values()), int), np.array(list(by_reference), int)


def _landmarks_of(keyframe: Keyframe, role: str) -> _Landmarks:
    if keyframe.depth is None:
        raise _failed(f"the {role} has no depth")
    if keyframe.camera is None or not min(keyframe.camera.matrix[0], keyframe.camera.matrix[4]) > 0:
        raise _failed(f"the {role} has no calibrated CameraInfo")
    if keyframe.base_T_camera is None or not np.isfinite(keyframe.base_T_camera).all():
        raise _failed(f"neither /tf_static nor camera_mounting places '{keyframe.frame_id}'")
    try:
        return _landmarks(keyframe.image, keyframe.depth, keyframe.camera)
    except (ImageError, cv2.error) as error:
        raise _failed(f"the {role} cannot be used: {error}") from None


@lru_cache(maxsize=16)
def _landmarks(image: Picture, depth: Picture, camera: Camera) -> _Landmarks:
    grey = cv2.createCLAHE(2.0, (4, 4)).apply(cv2.cvtColor(decode(image), cv2.COLOR_RGB2GRAY))
    keypoints, descriptors = cv2.SIFT_create(1500, contrastThreshold=0.02).detectAndCompute(grey, None)
    _require(len(keypoints), "features were found")
    # The image, the depth map and the calibration may each have their own resolution.
    across = (cv2.KeyPoint_convert(keypoints).astype(float) + 0.5) / grey.shape[::-1]
    metres = decode_depth(depth)
    columns, rows = np.minimum((across * metres.shape[::-1]).astype(int), np.array(metres.shape[::-1]) - 1).T
    pixels = across * (camera.width or grey.shape[1], camera.height or grey.shape[0]) - 0.5
    undistort = cv2.fisheye.undistortPoints if camera.distortion_model == "equidistant" else cv2.undistortPoints
    rays = undistort(pixels[:, None], np.reshape(camera.matrix, (3, 3)), np.array(camera.distortion or [0.0] * 4))[:, 0]
    usable = metres[rows, columns] > 0
    _require(int(usable.sum()), "features have depth")
    return _Landmarks(rays[usable], metres[rows, columns][usable].astype(float), descriptors[usable])
