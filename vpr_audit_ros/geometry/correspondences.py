"""Pixels of two scenes that seem to show one point, and the parts of the view that travel with the camera."""

from typing import NamedTuple

import cv2
import numpy as np

from vpr_audit_ros.geometry.scene import Scene
from vpr_audit_ros.types import COLUMNS, PATCHES, ROWS

_DISTINCT = 0.85
_UNMOVED, _TEXTURED, _MOST_BANDS = 0.8, 10.0, 0.7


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
        (first < _DISTINCT**2 * second) & (likeness.argmax(0)[best] == np.arange(len(best)))
    )


def hide_what_travels(query: Scene, reference: Scene, ignored: np.ndarray) -> tuple[np.ndarray, bool]:
    """The patches to ignore, and whether the camera seems to stand where it stood.

    If it does not, what shows at the same pixels in both images is the robot's deck, its arm or a caption.
    """
    if query.grey.shape != reference.grey.shape:
        return ignored, False
    owners = query.patches[::2, ::2].ravel()
    a, b = (scene.texture[::2, ::2].ravel() - 128.0 for scene in (query, reference))
    aa, bb, ab, count = (np.bincount(owners, weights, PATCHES) for weights in (a * a, b * b, a * b, None))
    textured = (aa > _TEXTURED**2 * count) & ~ignored
    unmoved = (textured & (ab > _UNMOVED * np.sqrt(aa * bb))).reshape(ROWS, COLUMNS)
    # A deck lies along one edge, so it fills few rows or few columns.
    bands = ((unmoved.sum(axis), textured.reshape(ROWS, COLUMNS).sum(axis)) for axis in (0, 1))
    if all(
        (2 * still > total).sum() > _MOST_BANDS * (total > 0).sum() and (still > 0).mean() > 0.5
        for still, total in bands
    ):
        return ignored, True
    with_gaps_and_rim = unmoved | (cv2.blur(unmoved.astype(np.float32), (3, 3)) > 0.3)
    return ignored | with_gaps_and_rim.ravel(), False
