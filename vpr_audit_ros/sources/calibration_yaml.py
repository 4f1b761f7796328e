"""ROS's camera_info.yaml, Kalibr's camera chain, and EuRoC's sensor.yaml."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from vpr_audit_ros.bringup.yaml_files import read_yaml
from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.geometry.cameras import as_seen
from vpr_audit_ros.geometry.poses import between, is_rigid
from vpr_audit_ros.geometry.stereo import as_rectifiable_pair
from vpr_audit_ros.types import Camera

_ROS_MODELS = {"radtan": "plumb_bob", "radial-tangential": "plumb_bob", "equi": "equidistant", "none": "plumb_bob"}
_SAVED_NAMES = {
    "width": "image_width",
    "height": "image_height",
    "k": "camera_matrix",
    "d": "distortion_coefficients",
    "r": "rectification_matrix",
    "p": "projection_matrix",
}


def read_yaml_cameras(path: Path, number: int, stereo: bool) -> tuple[Camera, Camera | None]:
    document = read_yaml(path)
    with _explaining(path):
        if "cam0" in document:
            number = number if f"cam{number}" in document else 0
            left = _kalibr_camera(document[f"cam{number}"])
            if not stereo:
                return left, None
            second = document[f"cam{number + 1}"]
            return as_rectifiable_pair(left, _kalibr_camera(second), _pose(second["T_cn_cnm1"]))
        if "intrinsics" in document:
            if not stereo:
                return _kalibr_camera(document), None
            other = _right_file(path, path.absolute().parent.with_name("cam1") / path.name, "cam1's beside cam0's")
            cameras = _kalibr_camera(document), _kalibr_camera(read_yaml(other))
            return as_rectifiable_pair(*cameras, between(body_T_sensor(other), body_T_sensor(path)))
        left = _ros_camera(document)
    if not stereo:
        return left, None
    other = _right_file(path, path.with_name(path.name.replace("left", "right")), "right.yaml beside left.yaml")
    with _explaining(other):
        return left, _ros_camera(read_yaml(other))


def body_T_sensor(path: Path) -> np.ndarray:
    """From a sensor.yaml."""
    with _explaining(path):
        return _pose(read_yaml(path)["T_BS"])


def _right_file(left: Path, right: Path, what: str) -> Path:
    if not right.is_file() or right.samefile(left):
        raise AuditError(f"{left} describes one camera, and a stereo pair needs {what}")
    return right


def _ros_camera(entries: dict[str, Any]) -> Camera:
    """As camera_calibration saves it, or as `ros2 topic echo` prints it."""
    entries = {_SAVED_NAMES.get(str(key).lower(), key): value for key, value in entries.items()}
    turn = _numbers(entries.get("rectification_matrix", np.eye(3)), 9)
    projection = _numbers(entries.get("projection_matrix", np.zeros(12)), 12)
    camera = Camera(
        *_size([entries["image_width"], entries["image_height"]]),
        _numbers(entries["camera_matrix"], 9),
        _numbers(entries["distortion_coefficients"]),
        str(entries.get("distortion_model", "plumb_bob")),
        turn if any(turn) else (),
        projection if projection[0] > 0 else (),
    )
    return as_seen(camera, is_rectified=False)[0]


def _kalibr_camera(entries: dict[str, Any]) -> Camera:
    if entries.get("camera_model", "pinhole") != "pinhole":
        raise ValueError(f"the camera model '{entries['camera_model']}' is not supported; use pinhole")
    fx, fy, cx, cy = _numbers(entries["intrinsics"], 4)
    model = str(entries["distortion_model"])
    distortion = _numbers(entries["distortion_coeffs" if "distortion_coeffs" in entries else "distortion_coefficients"])
    return Camera(
        *_size(entries["resolution"]), (fx, 0, cx, 0, fy, cy, 0, 0, 1), distortion, _ROS_MODELS.get(model, model)
    )


def _size(value: Any) -> tuple[int, int]:
    width, height = map(int, _numbers(value, 2))
    if min(width, height) < 1:
        raise ValueError(f"the images' size is given as {width}x{height}")
    return width, height


def _pose(value: Any) -> np.ndarray:
    if not is_rigid(pose := np.reshape(_numbers(value, 16), (4, 4))):
        raise ValueError("a transform is not a rigid 4x4 matrix whose last row is 0 0 0 1")
    return pose


def _numbers(value: Any, count: int = 0) -> tuple[float, ...]:
    numbers = np.array(value["data"] if isinstance(value, dict) else value, float).ravel()
    if not np.isfinite(numbers).all() or count not in (0, len(numbers)):
        raise ValueError(f"{numbers.tolist()} should be {count or 'finite'} numbers")
    return tuple(numbers.tolist())


@contextlib.contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise AuditError(f"{path} has no {error}; it must be a ROS, Kalibr or EuRoC camera calibration") from None
    except (TypeError, AttributeError):
        raise AuditError(f"{path} is not a ROS, Kalibr or EuRoC camera calibration") from None
    except ValueError as error:
        raise AuditError(f"the calibration in {path} cannot be used: {error}") from None
