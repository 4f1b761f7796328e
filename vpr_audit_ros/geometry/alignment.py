"""Pose refinement: the reference is warped into the query's view, and the query's corners are tracked into it."""

from dataclasses import dataclass

import cv2
import gtsam
import numpy as np

from vpr_audit_ros.geometry.correspondences import Pixels
from vpr_audit_ros.geometry.scene import Scene, at

_WINDOW = 15
"""The side of the Lucas-Kanade tracking window, in pixels."""
_MIN_CORRELATION = 0.6
"""A tracked corner is kept if the normalised cross-correlation of its two windows exceeds this."""
_OFFSETS = np.indices((_WINDOW // 2, _WINDOW // 2)).reshape(2, -1).T * 2.0 - (_WINDOW // 2 - 1)
"""Every second pixel of a window, from its centre."""
_SAMPLE_STEP = 12
"""Pixels between the points at which two depth maps are compared."""
_GAUSS_NEWTON_STEPS = 6
_DEPTH_WEIGHT = 100
"""Relative to the reprojection errors. The images then settle only what depth cannot, as along a flat wall."""
_MIN_DEPTH_SAMPLES = 20
"""The depth maps count only with more usable samples than this."""
_MAX_DEPTH_CURVATURE = 0.03
"""A sample is on a depth edge, and unusable, if its second differences exceed this share of its inverse depth."""
_MIN_PIXEL_NOISE = 0.25
"""The floor on the estimated reprojection noise, in pixels."""
_MIN_INVERSE_DEPTH_NOISE = 0.0005
"""The floor on the estimated noise of inverse depth, in 1/m."""


@dataclass(frozen=True, eq=False)
class Fit:
    reference_T_query: np.ndarray
    errors: np.ndarray
    """The reprojection error of each correspondence, in pixels."""
    image_information: np.ndarray
    """The pose's 6x6 information matrix per correspondence, rotation first."""


def carried(query: Scene, reference: Scene, pose: np.ndarray, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where pixels of the query fall in the reference, and their inverse depth there. NaN behind its camera."""
    inverse_depth = at(query.surface, pixels)
    points = query.rays(pixels) @ pose[:3, :3].T + inverse_depth[:, None] * pose[:3, 3]
    forward = np.where(points[:, 2] > 0.05, points[:, 2], np.nan)
    return (points @ reference.matrix[:2].T) / forward[:, None], inverse_depth / forward


def grid_of(scene: Scene, step: int = _SAMPLE_STEP) -> np.ndarray:
    height, width = scene.grey.shape
    return np.mgrid[step // 2 : height : step, step // 2 : width : step][::-1].reshape(2, -1).T.astype(np.float32)


def track(query: Scene, reference: Scene, pose: np.ndarray, corners: np.ndarray, levels: int) -> Pixels:
    """Those of the query's corners that are found again near where the pose puts them."""
    if not len(corners):
        return Pixels(corners, corners)
    lookup = _warp(query, reference, pose)
    drawn = cv2.remap(reference.texture, lookup, None, cv2.INTER_LINEAR, borderValue=128)
    ending = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 0.03
    moved, tracked, _ = cv2.calcOpticalFlowPyrLK(
        query.texture, drawn, corners, None, winSize=(_WINDOW, _WINDOW), maxLevel=levels, criteria=ending
    )
    a, b = _windows(query.texture, corners), _windows(drawn, moved)
    alike = (a * b).sum(1) > _MIN_CORRELATION * np.sqrt((a * a).sum(1) * (b * b).sum(1))
    found = Pixels(corners, cv2.remap(lookup, moved[None], None, cv2.INTER_LINEAR)[0])
    return found.only(alike & (tracked[:, 0] > 0) & query.holds(moved) & reference.holds(found.reference))


def fit(query: Scene, reference: Scene, pose: np.ndarray, found: Pixels, samples: np.ndarray | None = None) -> Fit:
    """Robust Gauss-Newton on the reprojection errors, and on the difference of the two depth maps at `samples`."""
    rays, inverse_depth = query.rays(found.query), at(query.surface, found.query)
    for _ in range(_GAUSS_NEWTON_STEPS):
        pixels, _, motion, _ = _project(reference, pose, rays, inverse_depth)
        errors = pixels - found.reference
        sizes = np.linalg.norm(errors, axis=1)
        weights = _weights(sizes, _MIN_PIXEL_NOISE).repeat(2)
        rows = motion.reshape(-1, 6)
        information = image_information = (rows.T * weights) @ rows / len(rays)
        gradient = (rows.T * weights) @ errors.ravel() / len(rays)
        if samples is not None:
            gaps, rows = _depth_errors(query, reference, pose, samples)
            if len(gaps) > _MIN_DEPTH_SAMPLES:
                weights = _DEPTH_WEIGHT * _weights(np.abs(gaps), _MIN_INVERSE_DEPTH_NOISE) / len(gaps)
                information, gradient = information + (rows.T * weights) @ rows, gradient + (rows.T * weights) @ gaps
        pose = pose @ gtsam.Pose3.Expmap(-np.linalg.lstsq(information, gradient, rcond=None)[0]).matrix()
    return Fit(pose, sizes, image_information)


def depth_misfit(query: Scene, reference: Scene, pose: np.ndarray, samples: np.ndarray) -> float:
    """The median difference of the two inverse depth maps under a pose, in 1/m."""
    gaps = _depth_errors(query, reference, pose, samples)[0]
    return max(float(np.median(np.abs(gaps))) if len(gaps) else 0, _MIN_INVERSE_DEPTH_NOISE)


def _warp(query: Scene, reference: Scene, pose: np.ndarray) -> np.ndarray:
    """For every pixel of the query, where it falls in the reference: a map for cv2.remap()."""
    height, width = query.grey.shape
    columns, rows = np.meshgrid(np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32))
    turn, shift = reference.matrix @ pose[:3, :3] @ np.linalg.inv(query.matrix), reference.matrix @ pose[:3, 3]
    x, y, z = cv2.split(cv2.transform(cv2.merge([columns, rows, query.surface]), np.insert(turn, 2, shift, 1)))
    z = z.clip(1e-6)
    return cv2.merge([x / z, y / z]).clip(-1e4, 1e4)


def _windows(image: np.ndarray, centres: np.ndarray) -> np.ndarray:
    values = cv2.remap(image, (centres[:, None] + _OFFSETS).astype(np.float32), None, cv2.INTER_LINEAR).astype("f")
    return values - values.mean(1, keepdims=True)


def _project(reference: Scene, pose: np.ndarray, rays: np.ndarray, inverse_depth: np.ndarray) -> tuple[np.ndarray, ...]:
    """Pixels and inverse depth in the reference, then the Jacobians of both with respect to the pose."""
    turn = pose[:3, :3]
    points = rays @ turn.T + inverse_depth[:, None] * pose[:3, 3]
    change = np.concatenate([np.cross(rays[:, None], turn), inverse_depth[:, None, None] * turn], 2)
    forward = points[:, 2:].clip(0.05)
    flat, focal = points[:, :2] / forward, reference.matrix.diagonal()[:2]
    motion = (change[:, :2] - flat[..., None] * change[:, 2:]) * (focal / forward)[..., None]
    seen = inverse_depth[:, None] / forward
    return flat * focal + reference.matrix[:2, 2], seen[:, 0], motion, -seen / forward * change[:, 2]


def _depth_errors(query: Scene, reference: Scene, pose: np.ndarray, samples: np.ndarray) -> tuple[np.ndarray, ...]:
    """The differences of inverse depth at the usable samples, and their Jacobian with respect to the pose."""
    pixels, inverse_depth, motion, change = _project(reference, pose, query.rays(samples), at(query.surface, samples))
    around = pixels[:, None] + [(0, 0), (3, 0), (-3, 0), (0, 3), (0, -3)]
    centre, right, left, below, above = cv2.remap(reference.surface, around.astype("f"), None, cv2.INTER_LINEAR).T
    slope = np.stack([right - left, below - above], 1) / 6
    is_flat = np.abs(right + left - 2 * centre) + np.abs(below + above - 2 * centre) < _MAX_DEPTH_CURVATURE * centre
    usable = is_flat & reference.holds(pixels, 4) & (at(reference.inverse_depth, pixels) > 0)
    return (inverse_depth - centre)[usable], (change - np.einsum("nk,nkj->nj", slope, motion))[usable]


def _weights(sizes: np.ndarray, least_noise: float) -> np.ndarray:
    """Cauchy weights, with the median error as the noise."""
    variance = max(float(np.median(sizes)), least_noise) ** 2
    return 1 / (variance + sizes**2 / 2)
