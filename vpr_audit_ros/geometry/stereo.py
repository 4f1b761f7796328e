"""Depth from a stereo pair. Past this point, a stereo rig is an RGB-D camera."""

from dataclasses import replace

import cv2
import numpy as np

from vpr_audit_ros.errors import ImageError
from vpr_audit_ros.geometry.cameras import (
    camera_T_rectified,
    flaw_of_camera,
    matrix_for,
    rectified,
    rectified_camera,
)
from vpr_audit_ros.images.codec import KEYFRAME_SIDE, RawImage, decode, encode_jpeg, shrink
from vpr_audit_ros.types import Camera, Frame

_MATCHING_SIDE = 640
"""Images are shrunk to this longer side for stereo matching, in pixels."""
_BLOCK_SIZE = 5
"""The side of the matcher's window, in pixels."""
_DISPARITIES = 80
"""The range searched, in pixels. It sets the nearest depth that can be measured."""
_MIN_DISPARITY = 1.0
"""In pixels. A point with less is too far away to get a depth."""
_MAX_BASELINE = 5.0
"""In metres. A wider one is taken for a mistake of units."""


def baseline_of(left: Camera, right: Camera) -> float:
    first, second = (each.projection[3] / each.projection[0] if each.projection else 0 for each in (left, right))
    return first - second


def flaw_of_rig(left: Camera, right: Camera) -> str:
    if flaw := flaw_of_camera(left) or flaw_of_camera(right):
        return flaw
    if (left.width, left.height) != (right.width, right.height):
        return "the left and right cameras are calibrated for different sizes"
    baseline = baseline_of(left, right)
    if not (left.projection and right.projection and baseline):
        return "the stereo pair has no baseline: the right camera's P must hold -fx times the baseline, in P[0, 3]"
    if not 0 < baseline < _MAX_BASELINE:
        return f"the stereo baseline is {baseline:.3g} m; the cameras may be swapped, or the unit may not be metres"
    return ""


def as_rectifiable_pair(left: Camera, right: Camera, right_T_left: np.ndarray) -> tuple[Camera, Camera]:
    """The two cameras, with the R and P that their CameraInfos would have.

    Both P get the left camera's matrix, so a pair that is rectified already stays as it is.
    """
    matrix, offset = np.reshape(left.matrix, (3, 3)).astype(float), right_T_left[:3, 3:].copy()
    if abs(offset[0, 0]) <= abs(offset[1, 0]):
        raise ValueError("the two cameras do not sit side by side")
    size, turn = (left.width, left.height), right_T_left[:3, :3].copy()
    turns = cv2.stereoRectify(matrix, None, matrix, None, size, turn, offset)[:2]
    shifts = 0, matrix[0, 0] * (turns[1] @ offset)[0, 0]
    first, second = (
        replace(
            camera,
            rectification=tuple(turn.ravel().tolist()),
            projection=tuple(np.column_stack([matrix, (shift, 0, 0)]).ravel().tolist()),
        )
        for camera, turn, shift in zip((left, right), turns, shifts, strict=True)
    )
    return first, second


def with_stereo_depth(frame: Frame) -> Frame:
    """The rectified left image and its depth. A rig that is not calibrated gives no depth, and so no pose."""
    left, right = frame.camera, frame.right_camera
    if frame.right is None or left is None or right is None or flaw_of_rig(left, right):
        return frame
    images = [shrink(decode(image), KEYFRAME_SIDE) for image in (frame.image, frame.right)]
    if images[0].shape != images[1].shape:
        raise ImageError("the left and right images differ in size")
    if any(_is_raw(each) for each in (left, right)):
        images = [rectified(image, camera) for image, camera in zip(images, (left, right), strict=True)]
        mounting = None if frame.base_T_camera is None else frame.base_T_camera @ camera_T_rectified(left)
        frame = replace(frame, image=encode_jpeg(images[0]), base_T_camera=mounting)
    greys = [cv2.cvtColor(shrink(image, _MATCHING_SIDE), cv2.COLOR_RGB2GRAY) for image in images]
    first, second = (matrix_for(rectified_camera(each), greys[0].shape[::-1]) for each in (left, right))
    disparity = _disparity(*greys) - (first[0, 2] - second[0, 2])
    metres = first[0, 0] * baseline_of(left, right) / np.where(disparity >= _MIN_DISPARITY, disparity, np.inf)
    return replace(frame, depth=RawImage.of("32FC1", metres.astype("f4")), depth_scale=0, camera=rectified_camera(left))


def _is_raw(camera: Camera) -> bool:
    turned = not np.allclose(camera_T_rectified(camera), np.eye(4))
    return turned or any(camera.distortion) or not np.allclose(camera.matrix, rectified_camera(camera).matrix)


def _disparity(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """In pixels, for the left image. NaN where there is no match."""
    matcher = cv2.StereoSGBM_create(
        numDisparities=_DISPARITIES,
        blockSize=_BLOCK_SIZE,
        P1=8 * _BLOCK_SIZE**2,
        P2=32 * _BLOCK_SIZE**2,
        disp12MaxDiff=1,
        preFilterCap=31,
        uniquenessRatio=10,
        speckleWindowSize=100,
        speckleRange=2,
        mode=cv2.STEREO_SGBM_MODE_SGBM_3WAY,
    )
    # Without a margin, the matcher gives up on as many columns as there are disparities.
    padded = (np.pad(image, ((0, 0), (_DISPARITIES, 0))) for image in (left, right))
    pixels = matcher.compute(*padded)[:, _DISPARITIES:] / np.float32(16)
    return np.where((pixels >= 0) & (pixels < np.arange(left.shape[1])), pixels, np.nan)
