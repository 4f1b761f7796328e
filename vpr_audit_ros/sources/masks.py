"""The `mask` image, in which the user marks the parts of the view that travel with the robot."""

import logging
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.types import COLUMNS, PATCHES, ROWS

log = logging.getLogger(__name__)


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
