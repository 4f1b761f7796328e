"""Pixel matches between two scenes, and masking what moves with the camera, such as the robot's own body."""

from typing import NamedTuple

import cv2
import numpy as np

from vpr_audit_ros.geometry.scene import Scene
from vpr_audit_ros.types import COLUMNS, PATCHES, ROWS

_LOWE_RATIO = 0.85
"""A SIFT match's descriptor distance must be under this share of the second best's."""
_UNMOVED_CORRELATION = 0.8
"""A patch is unmoved if its pixels correlate better than this between the two images."""
_MIN_TEXTURE = 10.0
"""The RMS contrast that a patch needs for that test, in grey levels of `Scene.texture`."""
_STANDSTILL_SHARE = 0.7
"""The camera stood still if more than this share of the textured rows, and of the columns, are mostly unmoved."""


class Pixels(NamedTuple):
    query: np.ndarray
    reference: np.ndarray

    def only(self, chosen: np.ndarray) -> "Pixels":
        return Pixels(self.query[chosen], self.reference[chosen])


def by_patches(query: Scene, reference: Scene, partners: np.ndarray) -> Pixels:
    """`partners` has the reference's patch for each of the query's, or -1."""
    found = Pixels(query.patch_centres, reference.patch_centres[partners])
    return found.only((partners >= 0) & np.isfinite(found.query + found.reference).all(1))


def by_sift(query: Scene, reference: Scene) -> Pixels:
    (pixels, seen), (others, known) = query.sift, reference.sift
    if min(len(seen), len(known)) < 2:
        return Pixels(pixels[:0], others[:0])
    likeness = seen @ known.T
    best = likeness.argmax(1)
    second, first = (1 - np.partition(likeness, -2, 1)[:, -2:]).T  # half the squared distances
    return Pixels(pixels, others[best]).only(
        (first < _LOWE_RATIO**2 * second) & (likeness.argmax(0)[best] == np.arange(len(best)))
    )


def hide_what_travels(query: Scene, reference: Scene, ignored: np.ndarray) -> tuple[np.ndarray, bool]:
    """The patches to ignore, and whether the camera seems to be at the same pose in both images.

    If the camera has moved, what shows at the same pixels in both is the robot's deck, its arm or a caption.
    """
    if query.grey.shape != reference.grey.shape:
        return ignored, False
    owners = query.patches[::2, ::2].ravel()
    a, b = (scene.texture[::2, ::2].ravel() - 128.0 for scene in (query, reference))
    aa, bb, ab, count = (np.bincount(owners, weights, PATCHES) for weights in (a * a, b * b, a * b, None))
    textured = (aa > _MIN_TEXTURE**2 * count) & ~ignored
    unmoved = (textured & (ab > _UNMOVED_CORRELATION * np.sqrt(aa * bb))).reshape(ROWS, COLUMNS)
    # A deck lies along one edge, so it fills few rows or few columns.
    bands = ((unmoved.sum(axis), textured.reshape(ROWS, COLUMNS).sum(axis)) for axis in (0, 1))
    if all(
        (2 * still > total).sum() > _STANDSTILL_SHARE * (total > 0).sum() and (still > 0).mean() > 0.5
        for still, total in bands
    ):
        return ignored, True
    with_gaps_and_rim = unmoved | (cv2.blur(unmoved.astype(np.float32), (3, 3)) > 0.3)
    return ignored | with_gaps_and_rim.ravel(), False
