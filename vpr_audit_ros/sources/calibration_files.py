"""A recording's cameras, from a 3x3 matrix, KITTI's calib.txt, or a YAML file."""

import re
from pathlib import Path

import numpy as np

from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.geometry.cameras import camera_of_projection, flaw_of_camera, have_one_shape
from vpr_audit_ros.geometry.stereo import flaw_of_rig
from vpr_audit_ros.sources.calibration_yaml import read_yaml_cameras
from vpr_audit_ros.sources.tables import read_numbers, split_cells, to_number
from vpr_audit_ros.storage.text_files import read_text
from vpr_audit_ros.types import Camera


def read_cameras(path: Path, size: tuple[int, int], folder_name: str, stereo: bool) -> tuple[Camera, Camera | None]:
    """The camera of a folder, and the right one if that is wanted. `image_2` goes with P2 and P3, `cam1` with cam1."""
    numbered = re.fullmatch(r"(image_|cam)(\d+)", folder_name)
    number = int(numbered[2]) if numbered else 0
    if path.suffix.lower() in (".yaml", ".yml"):
        left, right = read_yaml_cameras(path, number, stereo)
    else:
        left, right = _read_text_cameras(path, size, number, stereo)
    if flaw := flaw_of_rig(left, right) if right else flaw_of_camera(left):
        raise AuditError(f"the calibration in {path} cannot be used: {flaw}")
    if not have_one_shape(size, (left.width, left.height)):
        raise AuditError(f"{path} is for {left.width}x{left.height} images, and these are {size[0]}x{size[1]}")
    return left, right


def _read_text_cameras(path: Path, size: tuple[int, int], number: int, stereo: bool) -> tuple[Camera, Camera | None]:
    projections = read_projections(path)
    first = number if number in projections else 0
    if stereo and not {first, first + 1} <= set(projections):
        raise AuditError(f"for --right-dir, {path} needs the lines 'P0:' and 'P1:', each with a 3x4 projection matrix")
    if first in projections:
        left = camera_of_projection(size, projections[first])
    else:
        left = Camera(*size, tuple(number for row in read_numbers(path) for number in row))
    return left, camera_of_projection(size, projections[first + 1]) if stereo else None


def read_projections(path: Path) -> dict[int, np.ndarray]:
    found = {}
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if named := re.match(r"\s*P(?:_rect_0)?(\d)\s*:([^#]*)", line, re.IGNORECASE):
            values = [to_number(cell, path, number) for cell in split_cells(named[2])]
            if len(values) != 12:
                raise AuditError(f"{path}, line {number}: {len(values)} numbers, where a projection matrix has 12")
            if int(named[1]) in found:
                raise AuditError(f"{path}, line {number}: P{named[1]} is given a second time")
            found[int(named[1])] = np.array(values, float)
    return found
