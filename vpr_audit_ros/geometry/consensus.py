"""Rough poses from correspondences of which many are wrong."""

from collections.abc import Iterator

import numpy as np

from vpr_audit_ros.geometry.correspondences import Pixels
from vpr_audit_ros.geometry.scene import Scene, at

_TRIALS, _LEAST_SUPPORT = 300, 5
_DEPTH_TOLERANCE = 0.12
_FAR = 0.01
"""The inverse depth under which a difference of depth says nothing."""


def likely_poses(
    query: Scene, reference: Scene, seeds: Pixels, tolerance: float
) -> Iterator[tuple[np.ndarray, Pixels]]:
    """The pose that most fit to so many pixels, and those that do. Then the same of the rest, and so on.

    Both depths count. OpenCV's solvers use one, which cannot tell a turn from a step sideways with such rough pixels.
    """
    seeds = seeds.only((at(query.surface, seeds.query) > 0) & (at(reference.surface, seeds.reference) > 0))
    if len(seeds.query) < _LEAST_SUPPORT:
        return
    seen, known = (
        scene.rays(pixels) / at(scene.surface, pixels)[:, None]
        for scene, pixels in zip((query, reference), seeds, strict=True)
    )
    chances = 1 / (seen[:, 2] + known[:, 2])  # a far point's depth is the least sure
    triples = np.random.default_rng(0).choice(len(seen), (_TRIALS, 3), p=chances / chances.sum())
    turns, shifts = _rigid_motions(seen[triples], known[triples])

    moved = (seen @ turns.swapaxes(1, 2) + shifts[:, None]).astype(np.float32)
    inverse_depth, measured = 1 / moved[..., 2].clip(0.05), 1 / known[:, 2]
    sideways = (
        (moved[..., :2] * inverse_depth[..., None] - known[:, :2] * measured[:, None])
        * reference.matrix[0, 0]
        / tolerance
    )
    along = (inverse_depth - measured) / (_DEPTH_TOLERANCE * measured + _FAR)
    merits = (1 - (sideways**2).sum(2) - along**2).clip(0)
    while (fitting := merits[best := merits.sum(1).argmax()] > 0).sum() >= _LEAST_SUPPORT:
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
