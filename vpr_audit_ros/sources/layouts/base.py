"""What a layout finds in a folder."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from natsort import natsorted, ns

from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.sources.stamps import to_stamps
from vpr_audit_ros.sources.tables import read_cells, to_number
from vpr_audit_ros.types import Camera

_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm"}
Stamped = list[tuple[int, Path]]


@dataclass
class Layout:
    name: str
    images: Stamped
    calibration: Path | Camera | None = None
    camera_name: str = ""
    """Which of the calibration file's cameras took the images."""
    depths: Stamped = field(default_factory=list)
    rights: Stamped = field(default_factory=list)
    depth_scale: float = 0
    true_poses: Callable[[], dict[str, np.ndarray]] = dict
    """Reads the camera's ground-truth poses, by each image's path."""
    radius: float = 0.5
    """Within so many metres, two frames that face the same way are one place."""


def image_files(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise AuditError(f"{folder} is not a folder")
    files = [file for file in folder.iterdir() if file.suffix.lower() in _SUFFIXES and not file.name.startswith(".")]
    if not files:
        inside = sorted(child.name for child in folder.iterdir() if child.is_dir() or child.suffix == ".zip")[:10]
        hint = f"; name one sequence, unpacked. It holds {', '.join(inside)}" if inside else ""
        raise AuditError(f"{folder} holds no images, and is no bag or known data set{hint}")
    return natsorted(files, key=lambda file: file.name, alg=ns.IGNORECASE)


def read_index(path: Path, folder: Path) -> Stamped:
    """From lines of a stamp and a file's name."""
    rows = read_cells(path)[1]
    if not rows or len(rows[0][1]) != 2:
        raise AuditError(f"{path} must have a line for each image, with its stamp and its file's name")
    stamps = to_stamps([to_number(cells[0], path, line) for line, cells in rows], path)
    return [(stamp, folder / cells[1].replace("\\", "/")) for stamp, (_, cells) in zip(stamps, rows, strict=True)]


def by_name(images: Stamped) -> dict[str, int]:
    return {str(file): stamp for stamp, file in images}


def kinect(fx: float, fy: float, cx: float, cy: float) -> Camera:
    return Camera(640, 480, (fx, 0, cx, 0, fy, cy, 0, 0, 1))
