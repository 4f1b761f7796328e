"""A folder's cameras, from a 3x3 matrix or from KITTI's lines of projection matrices."""

import re
from pathlib import Path

import numpy as np

from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.files import read_text
from vpr_audit_ros.geometry.cameras import camera_of_projection, flaw_of_camera
from vpr_audit_ros.geometry.stereo import flaw_of_rig
from vpr_audit_ros.sources.tables import read_numbers, to_number
from vpr_audit_ros.types import Camera


def read_cameras(path: Path, size: tuple[int, int], folder_name: str, stereo: bool) -> tuple[Camera, Camera | None]:
    """The camera of a folder, and the right one if that is wanted. KITTI's `image_2` goes with P2 and P3."""
    projections = _projections(path)
    first = 2 if folder_name in ("image_2", "image_02") and 2 in projections else 0
    if stereo and not {first, first + 1} <= set(projections):
        raise AuditError(f"for --right-dir, {path} needs the lines 'P0:' and 'P1:', each with a 3x4 projection matrix")
    if first in projections:
        left = camera_of_projection(size, projections[first])
    else:
        left = Camera(*size, tuple(float(number) for row in read_numbers(path) for number in row))
    right = camera_of_projection(size, projections[first + 1]) if stereo else None
    if flaw := flaw_of_rig(left, right) if right else flaw_of_camera(left):
        raise AuditError(f"--intrinsics {path}: {flaw}")
    return left, right


def _projections(path: Path) -> dict[int, np.ndarray]:
    found = {}
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if named := re.match(r"\s*P(\d)\s*:([^#]*)", line):
            values = [to_number(cell, path, number) for cell in re.split(r",?\s+", named[2].strip())]
            if len(values) != 12:
                raise AuditError(f"{path}, line {number}: {len(values)} numbers, where a projection matrix has 12")
            found[int(named[1])] = np.array(values, float)
    return found
