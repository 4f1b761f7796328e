"""Refining a rough pose: the reference is drawn as the query would see it, and corners are tracked into that."""

from dataclasses import dataclass

import cv2
import gtsam
import numpy as np

from vpr_audit_ros.geometry.correspondences import Pixels
from vpr_audit_ros.geometry.scene import Scene, at

_WINDOW = 15
_ALIKE = 0.6
"""The correlation from which two windows show the same thing."""
_OFFSETS = np.indices((_WINDOW // 2, _WINDOW // 2)).reshape(2, -1).T * 2.0 - (_WINDOW // 2 - 1)
_SAMPLE_STEP = 12
_STEPS = 6
_DEPTH_WEIGHT = 100
"""Where the depth is asked at all, the images only settle what it leaves open, as along a flat wall."""
_LEAST_NOISE = 0.25, 0.0005
"""In pixels, and in inverse depth."""


@dataclass(frozen=True, eq=False)
class Fit:
    reference_T_query: np.ndarray
    errors: np.ndarray
    """Of each correspondence, in pixels."""
    image_information: np.ndarray
    """What the average correspondence tells of the pose, rotation first."""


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
    alike = (a * b).sum(1) > _ALIKE * np.sqrt((a * a).sum(1) * (b * b).sum(1))
    found = Pixels(corners, cv2.remap(lookup, moved[None], None, cv2.INTER_LINEAR)[0])
    return found.only(alike & (tracked[:, 0] > 0) & query.holds(moved) & reference.holds(found.reference))


def fit(query: Scene, reference: Scene, pose: np.ndarray, found: Pixels, samples: np.ndarray | None = None) -> Fit:
    """Robust Gauss-Newton on the reprojection errors, and on the difference of the two depth maps at `samples`."""
    rays, inverse_depth = query.rays(found.query), at(query.surface, found.query)
    for _ in range(_STEPS):
        pixels, _, motion, _ = _project(reference, pose, rays, inverse_depth)
        errors = pixels - found.reference
        sizes = np.linalg.norm(errors, axis=1)
        weights = _weights(sizes, _LEAST_NOISE[0]).repeat(2)
        rows = motion.reshape(-1, 6)
        information = image_information = (rows.T * weights) @ rows / len(rays)
        gradient = (rows.T * weights) @ errors.ravel() / len(rays)
        if samples is not None:
            gaps, rows = _depth_errors(query, reference, pose, samples)
            if len(gaps) > 20:
                weights = _DEPTH_WEIGHT * _weights(np.abs(gaps), _LEAST_NOISE[1]) / len(gaps)
                information, gradient = information + (rows.T * weights) @ rows, gradient + (rows.T * weights) @ gaps
        pose = pose @ gtsam.Pose3.Expmap(-np.linalg.lstsq(information, gradient, rcond=None)[0]).matrix()
    return Fit(pose, sizes, image_information)


def depth_misfit(query: Scene, reference: Scene, pose: np.ndarray, samples: np.ndarray) -> float:
    gaps = _depth_errors(query, reference, pose, samples)[0]
    return max(float(np.median(np.abs(gaps))) if len(gaps) else 0, _LEAST_NOISE[1])


def _warp(query: Scene, reference: Scene, pose: np.ndarray) -> np.ndarray:
    """As carried(), for every pixel."""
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
    """Pixels and inverse depth in the reference, and the derivatives of both by the pose."""
    turn = pose[:3, :3]
    points = rays @ turn.T + inverse_depth[:, None] * pose[:3, 3]
    change = np.concatenate([np.cross(rays[:, None], turn), inverse_depth[:, None, None] * turn], 2)
    forward = points[:, 2:].clip(0.05)
    flat, focal = points[:, :2] / forward, reference.matrix.diagonal()[:2]
    motion = (change[:, :2] - flat[..., None] * change[:, 2:]) * (focal / forward)[..., None]
    seen = inverse_depth[:, None] / forward
    return flat * focal + reference.matrix[:2, 2], seen[:, 0], motion, -seen / forward * change[:, 2]


def _depth_errors(query: Scene, reference: Scene, pose: np.ndarray, samples: np.ndarray) -> tuple[np.ndarray, ...]:
    pixels, inverse_depth, motion, change = _project(reference, pose, query.rays(samples), at(query.surface, samples))
    around = pixels[:, None] + [(0, 0), (3, 0), (-3, 0), (0, 3), (0, -3)]
    centre, right, left, below, above = cv2.remap(reference.surface, around.astype("f"), None, cv2.INTER_LINEAR).T
    slope = np.stack([right - left, below - above], 1) / 6
    is_flat = np.abs(right + left - 2 * centre) + np.abs(below + above - 2 * centre) < 0.03 * centre
    usable = is_flat & reference.holds(pixels, 4) & (at(reference.inverse_depth, pixels) > 0)
    return (inverse_depth - centre)[usable], (change - np.einsum("nk,nkj->nj", slope, motion))[usable]


def _weights(sizes: np.ndarray, least_noise: float) -> np.ndarray:
    """Cauchy's, with the noise taken from the errors themselves."""
    variance = max(float(np.median(sizes)), least_noise) ** 2
    return 1 / (variance + sizes**2 / 2)
