"""EuRoC MAV (Burri et al., 2016): under mav0, a folder a sensor, each with data.csv and sensor.yaml."""

from pathlib import Path

import numpy as np

from vpr_audit_ros.sources.calibration_yaml import body_T_sensor
from vpr_audit_ros.sources.layouts.base import Layout, Stamped, by_name, read_index
from vpr_audit_ros.sources.trajectory_files import read_trajectory


def find(folder: Path) -> Layout | None:
    root = next((each for each in (folder / "mav0", folder) if (each / "cam0/data.csv").is_file()), None)
    if root is None:
        return None
    layout = Layout("EuRoC", _images(root / "cam0"), radius=1.5)
    if (root / "cam0/sensor.yaml").is_file():
        layout.calibration = root / "cam0/sensor.yaml"
        if (root / "state_groundtruth_estimate0/data.csv").is_file():
            layout.true_poses = lambda: _true_poses(root, layout.images)
    if (root / "cam1/data.csv").is_file():
        layout.rights = _images(root / "cam1")
    return layout


def _images(sensor: Path) -> Stamped:
    return read_index(sensor / "data.csv", sensor / "data")


def _true_poses(root: Path, images: Stamped) -> dict[str, np.ndarray]:
    """The camera's poses. The file holds the body's."""
    bodies = read_trajectory(root / "state_groundtruth_estimate0/data.csv").at(by_name(images))
    body_T_camera = body_T_sensor(root / "cam0/sensor.yaml")
    return {name: pose @ body_T_camera for name, pose in bodies.items()}
