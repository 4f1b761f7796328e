"""Camera calibrations: checking them, scaling them, and undistorting or rectifying images."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import cv2
import numpy as np

from vpr_audit_ros.types import Camera

_COEFFICIENTS = {"": 14, "plumb_bob": 14, "rational_polynomial": 14, "equidistant": 4, "fisheye": 4}
"""How many distortion coefficients OpenCV takes for each model. Shorter lists are padded with zeros."""
_ASPECT_RATIO_TOLERANCE = 0.03
"""Two aspect ratios that differ by less than this share count as equal."""


def flaw_of_camera(camera: Camera) -> str:
    if len(camera.matrix) != 9 or not np.isfinite([*camera.matrix, *camera.distortion]).all():
        return "the camera matrix is not 3x3, or not finite"
    fx, _, cx, _, fy, cy, *last_row = camera.matrix
    if not min(fx, fy) > 0:
        return "the camera is not calibrated: its CameraInfo has no focal length in K or in P"
    if not np.allclose(last_row, (0, 0, 1), atol=1e-6):
        why = "it is transposed" if cx == cy == 0 else "its last row is not 0 0 1"
        return f"the camera matrix must be [[fx, 0, cx], [0, fy, cy], [0, 0, 1]], and {why}"
    if any(camera.distortion) and camera.distortion_model not in _COEFFICIENTS:
        return f"the distortion model '{camera.distortion_model}' is not supported; use the rectified images"
    if any(camera.distortion[_COEFFICIENTS.get(camera.distortion_model, 0) :]):
        return f"there are too many distortion coefficients for the model '{camera.distortion_model}'"
    return ""


def have_one_shape(a: tuple[int, ...], b: tuple[int, ...]) -> bool:
    """Whether two image sizes have the same aspect ratio."""
    return abs(a[0] * b[1] / (a[1] * b[0]) - 1) < _ASPECT_RATIO_TOLERANCE


def resized(matrix: np.ndarray, old: tuple[int, int], new: tuple[int, int]) -> np.ndarray:
    """A camera or projection matrix for another width and height. Pixels are counted from their centres."""
    x, y = np.divide(new, old)
    return np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]]) @ matrix


def matrix_for(camera: Camera, size: tuple[int, int]) -> np.ndarray:
    """The camera matrix for an image of this width and height, which may differ from the calibrated ones."""
    return resized(np.reshape(camera.matrix, (3, 3)), (camera.width or size[0], camera.height or size[1]), size)


def undistorted(image: np.ndarray, camera: Camera, interpolation: int = cv2.INTER_LINEAR) -> np.ndarray:
    """As a perfect lens with the same camera matrix would see it."""
    if not any(camera.distortion):
        return image
    return cv2.remap(image, *_lookup(camera, image.shape[1::-1], False), interpolation)


def rectified(image: np.ndarray, camera: Camera) -> np.ndarray:
    return cv2.remap(image, *_lookup(camera, image.shape[1::-1], True), cv2.INTER_LINEAR)


def camera_of_projection(size: tuple[int, int], projection: Sequence[float] | np.ndarray) -> Camera:
    rows = np.reshape(projection, (3, 4))
    return Camera(*size, tuple(rows[:, :3].ravel().tolist()), projection=tuple(rows.ravel().tolist()))


def rectified_camera(camera: Camera) -> Camera:
    """The camera of the rectified images: its matrix comes from P, and it has no distortion."""
    return camera_of_projection((camera.width, camera.height), camera.projection)


def as_seen(camera: Camera, is_rectified: bool) -> tuple[Camera, np.ndarray]:
    """The camera model that fits an image, and its pose in the optical frame. No K means that it is rectified."""
    if camera.projection and (is_rectified or not any(camera.matrix)):
        return rectified_camera(camera), camera_T_rectified(camera)
    return replace(camera, distortion=()) if is_rectified else camera, np.eye(4)


def camera_T_rectified(camera: Camera) -> np.ndarray:
    pose = np.eye(4)
    pose[:3, :3] = np.reshape(camera.rectification or np.eye(3), (3, 3)).T
    return pose


@lru_cache(maxsize=8)
def _lookup(camera: Camera, size: tuple[int, int], rectify: bool) -> tuple[np.ndarray, np.ndarray]:
    coefficients = np.array([*camera.distortion, *[0.0] * 14][: _COEFFICIENTS.get(camera.distortion_model, 14)])
    model = cv2.fisheye if len(coefficients) == 4 else cv2
    turn = camera_T_rectified(camera)[:3, :3].T.copy() if rectify else np.eye(3)
    target = matrix_for(rectified_camera(camera) if rectify else camera, size)
    return model.initUndistortRectifyMap(matrix_for(camera, size), coefficients, turn, target, size, cv2.CV_32FC1)
