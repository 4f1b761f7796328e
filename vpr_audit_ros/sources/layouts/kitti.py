"""KITTI odometry (Geiger et al., 2012): sequences/NN with image_0 to image_3, and poses/NN.txt beside them."""

from pathlib import Path
from typing import TypeVar

import numpy as np

from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.sources.calibration_files import read_projections
from vpr_audit_ros.sources.layouts.base import Layout, Stamped, image_files
from vpr_audit_ros.sources.stamps import to_stamps
from vpr_audit_ros.sources.tables import read_cells, to_number
from vpr_audit_ros.sources.trajectory_files import read_trajectory

T = TypeVar("T")


def find(folder: Path) -> Layout | None:
    left = next((number for number in (2, 0) if (folder / f"image_{number}").is_dir()), None)
    if left is None or not (times := folder / "times.txt").is_file():
        return None
    numbers = [to_number(cells[0], times, line) for line, cells in read_cells(times)[1]]
    stamps = to_stamps(numbers, times) if numbers else []

    def images(camera: int) -> Stamped:
        return [(_line_for(file, stamps, times), file) for file in image_files(folder / f"image_{camera}")]

    layout = Layout("KITTI odometry", images(left), folder / "calib.txt", f"image_{left}", radius=6)
    if (folder / f"image_{left + 1}").is_dir():
        layout.rights = images(left + 1)
    whole, name = folder.resolve(), f"{folder.resolve().name}.txt"
    # The poses are a download of their own, which may have been unpacked over the images' or beside it.
    places = f"../../poses/{name}", f"../../../../data_odometry_poses/dataset/poses/{name}", "poses.txt", name
    if truth := next((whole / place for place in places if (whole / place).is_file()), None):
        layout.true_poses = lambda: _true_poses(truth, layout.images, read_projections(folder / "calib.txt")[left])
    return layout


def _true_poses(path: Path, images: Stamped, projection: np.ndarray) -> dict[str, np.ndarray]:
    """The poses of the camera with this projection matrix. The file holds those of camera 0."""
    rows, first_T_camera, poses = projection.reshape(3, 4), np.eye(4), read_trajectory(path).poses
    first_T_camera[:3, 3] = -np.linalg.solve(rows[:, :3], rows[:, 3])
    return {str(file): _line_for(file, poses, path) @ first_T_camera for _, file in images}


def _line_for(image: Path, lines: list[T], path: Path) -> T:
    if not image.stem.isdecimal() or int(image.stem) >= len(lines):
        raise AuditError(f"{path} has {len(lines)} lines, and so none for {image}")
    return lines[int(image.stem)]
