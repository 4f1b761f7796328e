"""Values from what a Python program has at hand: arrays, paths and numbers."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from vpr_audit_ros.errors import AuditError, ImageError
from vpr_audit_ros.geometry.cameras import camera_of_projection, flaw_of_camera
from vpr_audit_ros.geometry.poses import is_rigid, pose_from_numbers
from vpr_audit_ros.geometry.stereo import flaw_of_rig
from vpr_audit_ros.images.codec import Picture, RawImage
from vpr_audit_ros.types import Camera, RelativePose

ImageLike = np.ndarray | Image.Image | str | os.PathLike | bytes
_COLOURS = {1: "mono", 3: "rgb", 4: "rgba"}


def as_image(image: ImageLike) -> RawImage | Picture:
    if picture := _as_picture(image):
        return picture
    pixels = np.asarray(image.convert("RGB") if isinstance(image, Image.Image) and "I" not in image.mode else image)
    channels = pixels.shape[2] if pixels.ndim == 3 else int(pixels.ndim == 2)
    if channels not in _COLOURS or pixels.dtype.kind != "u" or pixels.itemsize > 2:
        raise ImageError(
            f"an image must be a path, or a uint8 or uint16 array of height x width x RGB; this is {_describe(pixels)}"
        )
    return RawImage.of(f"{_COLOURS[channels]}{8 * pixels.itemsize}", pixels)


def as_depth(depth: ImageLike) -> RawImage | Picture:
    if picture := _as_picture(depth):
        return picture
    values = np.asarray(depth)
    if values.ndim < 2 or values.shape[2:] not in ((), (1,)) or not (values.dtype.kind == "f" or values.dtype == "u2"):
        raise ImageError(
            f"depth must be height x width, in float metres or uint16 millimetres; this is {_describe(values)}"
        )
    return RawImage.of("32FC1", values.astype("f4")) if values.dtype.kind == "f" else RawImage.of("16UC1", values)


def as_camera(camera: Camera | Any, size: tuple[int, int]) -> Camera:
    """From a Camera, or the 3x3 camera matrix or 3x4 projection matrix of an undistorted image of this size."""
    if isinstance(camera, Camera):
        lists = camera.matrix, camera.distortion, camera.rectification, camera.projection
        k, d, r, p = (tuple(np.ravel(each).tolist()) for each in lists)
        found = Camera(int(camera.width), int(camera.height), k, d, camera.distortion_model, r, p)
    else:
        numbers = np.asarray(camera, float).ravel()
        found = camera_of_projection(size, numbers) if len(numbers) == 12 else Camera(*size, tuple(numbers.tolist()))
    if flaw := flaw_of_camera(found):
        raise AuditError(f"camera must be a Camera, or the matrix [[fx, 0, cx], [0, fy, cy], [0, 0, 1]]: {flaw}")
    return found


def as_stereo_pair(left: Camera, right: Camera | Any, baseline: float | None) -> tuple[Camera, Camera]:
    """From the left camera, and either the right one or the metres between two rectified ones."""
    if (right is None) == (baseline is None):
        raise AuditError(
            "right needs either baseline= in metres, or right_camera=: a Camera or a 3x4 projection matrix"
        )
    if not left.projection and not any(left.distortion):
        left = camera_of_projection(
            (left.width, left.height), np.pad(np.reshape(left.matrix, (3, 3)), ((0, 0), (0, 1)))
        )
    if baseline is not None:
        if any(left.distortion):
            raise AuditError("baseline= is for rectified images; for raw ones, give right_camera= with its R and P")
        right = np.subtract(left.projection, np.eye(12)[3] * left.matrix[0] * baseline)
    if flaw := flaw_of_rig(left, right := as_camera(right, (left.width, left.height))):
        raise AuditError(flaw)
    return left, right


def as_pose(pose: Any) -> np.ndarray:
    """From a 4x4 matrix or x y z qx qy qz qw. NaN says that odometry is lost."""
    values = np.array(pose, float)
    if values.shape == (7,):
        return pose_from_numbers(values)
    if values.shape == (4, 4) and (not np.isfinite(values).all() or is_rigid(values)):
        return values
    raise AuditError("a pose must be a rigid 4x4 matrix whose last row is 0 0 0 1, or x y z qx qy qz qw")


def as_relative_pose(pose: Any, covariance: Any) -> RelativePose | None:
    if pose is None:
        if covariance is not None:
            raise AuditError("covariance needs pose= beside it")
        return None
    matrix = np.zeros(36) if covariance is None else np.array(covariance, float)
    if matrix.shape not in ((36,), (6, 6)):
        raise AuditError(f"a covariance must be 6x6, with translation first; this is {_describe(matrix)}")
    return RelativePose(as_pose(pose), matrix.reshape(6, 6))


def as_stamp(stamp: Any) -> int:
    whole = isinstance(stamp, int | np.integer) or (isinstance(stamp, float) and stamp.is_integer())
    if not whole or not 0 <= stamp < 2**63 - 2**32:
        raise AuditError(f"a stamp must be a whole number of nanoseconds, from 0; this is {stamp!r}")
    return int(stamp)


def _as_picture(image: ImageLike) -> Picture | None:
    if isinstance(image, str | os.PathLike):
        return Picture.read(Path(image).expanduser())
    return Picture(image) if isinstance(image, bytes) else None


def _describe(array: np.ndarray) -> str:
    return f"{array.dtype} of shape {array.shape}"
