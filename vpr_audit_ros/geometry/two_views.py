"""The relative pose of two images with no depth: the rotation, and the translation's direction but not its length."""

import math
from dataclasses import dataclass

import cv2
import gtsam
import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from vpr_audit_ros.errors import NoPose
from vpr_audit_ros.geometry.correspondences import by_sift, hide_what_travels
from vpr_audit_ros.geometry.poses import angle_of, between_bases
from vpr_audit_ros.geometry.scene import at, scene_of
from vpr_audit_ros.types import Bearing, Keyframe

_MIN_MATCHES = 25
"""How many SIFT matches must fit the motion."""
_MIN_PATCHES = 15
"""The matches must spread over this many of the query's patches, so that one small object cannot decide."""
_MIN_INLIER_SHARE = 0.4
"""The share of the matches that must fit the essential matrix."""
_MIN_SHARE_IN_FRONT = 0.9
"""The cheirality check: the share of the inliers that must lie in front of both cameras."""
_EPIPOLAR_TOLERANCE = 1.0
"""RANSAC's inlier threshold, in pixels."""
_INDEPENDENT_POINTS = 10
"""The covariance counts only this many matches, as their errors are correlated."""
_MIN_ROTATION_SIGMA = math.radians(1)
"""The floor on the rotation's uncertainty, in radians."""
_MIN_DIRECTION_SIGMA = math.radians(5)
"""The same for the translation's direction."""
_CALIBRATION_ERROR = 0.08
"""The sigma that an imperfect calibration adds to the rotation, as a share of its angle."""
_MAX_HALF_DISAGREEMENT = math.radians(2)
"""In radians, beyond two sigmas: how far the rotation from half of the matches may be from that from all."""
_MAX_DIRECTION_SIGMA = math.radians(30)
"""In radians. A less certain direction is left out, and only the rotation is given."""
_PLANAR_SHARE = 0.8
"""If one homography fits more than this share of the inliers, the scene is planar and the motion ambiguous."""
_MIN_PARALLAX = 4.0
"""In pixels, once the rotation is taken out. With less, the translation has no measurable direction."""


@dataclass(frozen=True, eq=False)
class _Motion:
    turn: np.ndarray
    turn_covariance: np.ndarray
    direction: np.ndarray | None = None
    """Of the query from the reference, along the query's axes."""
    direction_sigma: float = 0.0


def bearing_of(query: Keyframe, reference: Keyframe, ignored: np.ndarray, place_sigma: float) -> Bearing:
    """Raises NoPose. `place_sigma`, in metres, stands in for the translation's unknown length."""
    scenes = scene_of(query, "query"), scene_of(reference, "reference")
    ignored, stood_still = hide_what_travels(*scenes, ignored)
    found = by_sift(*scenes)
    has_moved = np.linalg.norm(found.query - found.reference, axis=1) > 3 * _EPIPOLAR_TOLERANCE
    found = found.only(~ignored[at(scenes[0].patches, found.query)] & (has_moved | stood_still))
    if len(found.query) < _MIN_MATCHES or len(set(at(scenes[0].patches, found.query))) < _MIN_PATCHES:
        raise NoPose("too few features match")
    seen, known, pixel = scenes[0].rays(found.query), scenes[1].rays(found.reference), 1 / scenes[1].matrix[0, 0]
    motion = _motion(seen, known, pixel, _MIN_MATCHES)
    # The residuals do not show whether another motion fits as well, so each half of the matches must find the same.
    for half in (slice(0, None, 2), slice(1, None, 2)):
        other = _motion(seen[half], known[half], pixel, _MIN_MATCHES // 2)
        if angle_of(other.turn.T @ motion.turn) > _MAX_HALF_DISAGREEMENT + 2 * math.sqrt(other.turn_covariance.trace()):
            raise NoPose("the matches allow several motions")

    cameras, covariance, ahead = np.eye(4), place_sigma**2 * np.eye(6), None
    cameras[:3, :3] = motion.turn
    least = _MIN_ROTATION_SIGMA**2 + (_CALIBRATION_ERROR * angle_of(cameras)) ** 2
    covariance[:3, :3] = motion.turn_covariance + least * np.eye(3)
    assert query.base_T_camera is not None
    if motion.direction is not None and motion.direction_sigma < _MAX_DIRECTION_SIGMA:
        along = np.outer(motion.direction, motion.direction)
        spread = motion.direction_sigma**2 + _MIN_DIRECTION_SIGMA**2
        covariance[3:, 3:] = place_sigma**2 * (along + spread * (np.eye(3) - along))
        ahead = query.base_T_camera[:3, :3] @ motion.direction
    return Bearing(between_bases(cameras, covariance, reference, query), ahead)


def _motion(seen: np.ndarray, known: np.ndarray, pixel: float, least: int) -> _Motion:
    """From matching rays of the query (`seen`) and the reference (`known`). `pixel` is 1 / focal length."""
    points = seen[:, :2].copy(), known[:, :2].copy()
    essential, fits = cv2.findEssentialMat(*points, np.eye(3), cv2.USAC_ACCURATE, 0.999, _EPIPOLAR_TOLERANCE * pixel)
    if essential is None or fits.sum() < max(least, _MIN_INLIER_SHARE * len(seen)):
        raise NoPose("too few features fit one motion")
    seen, known = seen[fits[:, 0] > 0], known[fits[:, 0] > 0]
    points = seen[:, :2].copy(), known[:, :2].copy()
    a, b = (rays / np.linalg.norm(rays, axis=1, keepdims=True) for rays in (seen, known))
    on_the_spot = Rotation.align_vectors(b, a)[0].as_matrix()
    parallax = float(np.median(np.linalg.norm(a @ on_the_spot.T - b, axis=1)))
    _, on_plane = cv2.findHomography(*points, cv2.RANSAC, 3 * _EPIPOLAR_TOLERANCE * pixel)
    in_front, turn, shift, _, _ = cv2.recoverPose(essential[:3], *points, np.eye(3), distanceThresh=1e3)
    if parallax < _MIN_PARALLAX * pixel or on_plane is None or on_plane.mean() > _PLANAR_SHARE:
        # A step along a wall looks much like a turn, so the rotation's sigma is at least its own angle.
        view_change = angle_of(on_the_spot)
        return _Motion(on_the_spot, (view_change**2 + (10 * parallax) ** 2) * np.eye(3))
    if in_front < _MIN_SHARE_IN_FRONT * len(seen):
        raise NoPose("the motion that fits best puts points behind a camera")
    return _polished(seen, known, turn, shift[:, 0], pixel)


def _polished(seen: np.ndarray, known: np.ndarray, turn: np.ndarray, shift: np.ndarray, pixel: float) -> _Motion:
    """Refine the essential matrix on its Sampson errors, which also gives its covariance."""
    start = gtsam.EssentialMatrix(gtsam.Rot3(turn), gtsam.Unit3(shift))

    def sampson_errors(change: np.ndarray) -> np.ndarray:
        essential = start.retract(change).matrix()
        forward, backward = seen @ essential.T, known @ essential
        return (known * forward).sum(1) / np.sqrt((forward[:, :2] ** 2 + backward[:, :2] ** 2).sum(1)) / pixel

    solved = least_squares(sampson_errors, np.zeros(5), loss="soft_l1", max_nfev=10)
    noise = max(float(np.mean(solved.fun**2)), 0.5**2) * len(seen) / _INDEPENDENT_POINTS
    covariance = noise * np.linalg.inv(solved.jac.T @ solved.jac + 1e-9 * np.eye(5))
    best = start.retract(solved.x)
    turn = best.rotation().matrix()
    sigma = math.sqrt(np.linalg.eigvalsh(covariance[3:, 3:])[-1])
    return _Motion(turn, covariance[:3, :3], turn.T @ best.direction().point3(), sigma)
