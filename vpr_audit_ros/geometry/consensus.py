"""RANSAC for rough poses, from correspondences with depth of which many are wrong."""

from collections.abc import Iterator

import numpy as np

from vpr_audit_ros.geometry.correspondences import Pixels
from vpr_audit_ros.geometry.scene import Scene, at

_RANSAC_TRIALS = 300
"""Each is a pose fitted to three correspondences."""
_MIN_INLIERS = 5
"""A pose with fewer is not offered."""
_RELATIVE_DEPTH_TOLERANCE = 0.12
"""How far an inlier's inverse depth may be off, as a share of it."""
_ABSOLUTE_DEPTH_TOLERANCE = 0.01
"""In 1/m, added to that, as the depth of a far point says little."""


def likely_poses(
    query: Scene, reference: Scene, seeds: Pixels, tolerance: float
) -> Iterator[tuple[np.ndarray, Pixels]]:
    """Yields the best reference_T_query and its inliers, then the best for the remaining matches, and so on.

    `tolerance` is the reprojection error allowed, in pixels. The depth of both images is used. OpenCV's PnP uses only
    one, and with such rough matches cannot tell a turn from a step sideways.
    """
    seeds = seeds.only((at(query.surface, seeds.query) > 0) & (at(reference.surface, seeds.reference) > 0))
    if len(seeds.query) < _MIN_INLIERS:
        return
    seen, known = (
        scene.rays(pixels) / at(scene.surface, pixels)[:, None]
        for scene, pixels in zip((query, reference), seeds, strict=True)
    )
    chances = 1 / (seen[:, 2] + known[:, 2])  # a far point's depth is the least sure
    triples = np.random.default_rng(0).choice(len(seen), (_RANSAC_TRIALS, 3), p=chances / chances.sum())
    turns, shifts = _rigid_motions(seen[triples], known[triples])

    moved = (seen @ turns.swapaxes(1, 2) + shifts[:, None]).astype(np.float32)
    inverse_depth, measured = 1 / moved[..., 2].clip(0.05), 1 / known[:, 2]
    sideways = (
        (moved[..., :2] * inverse_depth[..., None] - known[:, :2] * measured[:, None])
        * reference.matrix[0, 0]
        / tolerance
    )
    along = (inverse_depth - measured) / (_RELATIVE_DEPTH_TOLERANCE * measured + _ABSOLUTE_DEPTH_TOLERANCE)
    merits = (1 - (sideways**2).sum(2) - along**2).clip(0)
    while (fitting := merits[best := merits.sum(1).argmax()] > 0).sum() >= _MIN_INLIERS:
        pose = np.eye(4)
        pose[:3, :3], pose[:3, 3] = turns[best], shifts[best]
        yield pose, seeds.only(fitting)
        merits[:, fitting] = 0


def _rigid_motions(source: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Kabsch's solution, for many sets of points at once."""
    origins, ends = source.mean(1, keepdims=True), target.mean(1, keepdims=True)
    left, _, right = np.linalg.svd((target - ends).swapaxes(1, 2) @ (source - origins))
    left[..., 2] *= np.linalg.det(left @ right)[:, None]
    turns = left @ right
    return turns, (ends - origins @ turns.swapaxes(1, 2))[:, 0]
