"""The parts of the view that travel with the robot: those that the user marks, and those that never change."""

import logging
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.types import COLUMNS, PATCHES, ROWS

log = logging.getLogger(__name__)

_STEADY = 0.93
"""The length of a patch's mean direction, from which it shows one thing all the time."""
_LEAST_VIEWS, _VIEWS_KEPT = 8, 30
_LEAST_PROGRESS = 0.05
"""A body that fills half of the view hides the robot's progress, until it is known."""


def read_mask(file: str) -> np.ndarray:
    """Which patches to ignore: those of which over a quarter is black."""
    if not file:
        return np.zeros(PATCHES, bool)
    try:
        with Image.open(Path(file).expanduser()) as opened:
            image = ImageOps.exif_transpose(opened).convert("RGBA")
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise AuditError(f"cannot read the mask {file}: {error}") from None
    grey = np.asarray(Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("L"))
    black = Image.fromarray((grey <= grey.max() // 2).astype(np.float32))  # white is 1 in a saved boolean array
    ignored = np.asarray(black.resize((COLUMNS, ROWS), Image.Resampling.BOX)).ravel() > 0.25
    if ignored.all():
        raise AuditError(f"the mask {file} hides the whole view; make it white, and black where the robot is seen")
    if not ignored.any():
        log.warning("the mask %s hides nothing; make it black where the robot is seen", file)
    return ignored


class Body:
    """Learns the robot's own body and fixed overlays from one run's keyframes."""

    def __init__(self, marked: np.ndarray) -> None:
        self._marked = self.ignored = marked
        self._views = 0.0
        self._mean = np.zeros((PATCHES, 1), np.float32)

    def learn(self, directions: np.ndarray, progress: float) -> None:
        """`directions` are the patches at unit length. Weighing by progress keeps a stop from teaching much."""
        weight = max(progress, _LEAST_PROGRESS)
        self._views = min(self._views + weight, _VIEWS_KEPT)
        self._mean = self._mean + (directions - self._mean) * (weight / self._views)
        if self._views >= _LEAST_VIEWS:
            self.ignored = self._marked | (np.linalg.norm(self._mean, axis=1) > _STEADY)
