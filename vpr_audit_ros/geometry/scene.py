"""A keyframe as registration reads it: a small undistorted image, with its depth and its features."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import cv2
import numpy as np

from vpr_audit_ros.errors import ImageError, NoPose
from vpr_audit_ros.geometry.cameras import flaw_of_camera, have_one_shape, matrix_for, undistorted
from vpr_audit_ros.images.codec import Picture, decode, decode_depth
from vpr_audit_ros.types import COLUMNS, PATCHES, ROWS, Camera, Keyframe

_MAX_PIXELS = 140_000
"""A larger image is scaled down to this area."""
_MAX_CORNERS = 400
_CONTRAST_WINDOW = 21
"""The side of the window over which brightness and contrast are normalised, in pixels."""
_NOISE_FLOOR = 6.0
"""In grey levels. It is added to the local contrast, so that noise on a blank wall is not amplified."""
_BLUR_SIGMA = 1.0
"""In pixels."""


@dataclass(frozen=True, eq=False)
class Scene:
    grey: np.ndarray
    matrix: np.ndarray
    inverse_depth: np.ndarray
    """One over the depth, in which a sensor's noise is much the same near and far. 0 where there is none."""
    patches: np.ndarray
    """Which patch of the keyframe's own image each pixel shows."""

    @cached_property
    def texture(self) -> np.ndarray:
        """The image, slightly blurred and locally normalised round 128, so that lighting and blur matter little."""
        window = _CONTRAST_WINDOW, _CONTRAST_WINDOW
        detail = cv2.GaussianBlur(self.grey.astype(np.float32), (0, 0), _BLUR_SIGMA) - cv2.blur(self.grey, window)
        return np.clip(
            128 + 50 * detail / (np.sqrt(cv2.blur(detail**2, window).clip(0)) + _NOISE_FLOOR), 0, 255
        ).astype(np.uint8)

    @cached_property
    def surface(self) -> np.ndarray:
        """The inverse depth, with small holes filled."""
        filled = np.where(
            self.inverse_depth > 0, self.inverse_depth, cv2.dilate(self.inverse_depth, np.ones((15, 15), np.uint8))
        )
        return cv2.medianBlur(filled, 5)

    @cached_property
    def corners(self) -> np.ndarray:
        usable = (self.inverse_depth > 0).astype(np.uint8)
        found = cv2.goodFeaturesToTrack(self.texture, _MAX_CORNERS, 0.05, 9, mask=usable, blockSize=7)
        return np.empty((0, 2), np.float32) if found is None else found[:, 0]

    @cached_property
    def sift(self) -> tuple[np.ndarray, np.ndarray]:
        """Keypoints in pixels, and their RootSIFT descriptors."""
        even = cv2.createCLAHE(2.0, (4, 4)).apply(self.grey)
        keypoints, descriptors = cv2.SIFT_create(1200, contrastThreshold=0.02).detectAndCompute(even, None)
        if not keypoints:
            return np.empty((0, 2), np.float32), np.empty((0, 128), np.float32)
        return cv2.KeyPoint_convert(keypoints), np.sqrt(descriptors / descriptors.sum(1, keepdims=True).clip(1))

    @cached_property
    def patch_centres(self) -> np.ndarray:
        """In pixels. NaN for a patch that undistortion has pushed out of the image."""
        rows, columns = np.indices(self.grey.shape)[:, ::2, ::2].reshape(2, -1)
        owners = self.patches[rows, columns]
        sums = np.stack([np.bincount(owners, weights, PATCHES) for weights in (columns, rows, None)], 1)
        return sums[:, :2] / np.where(sums[:, 2:] > 0, sums[:, 2:], np.nan)

    def rays(self, pixels: np.ndarray) -> np.ndarray:
        """The pixels' viewing rays in the camera's frame, scaled to z = 1."""
        return np.column_stack([(pixels - self.matrix[:2, 2]) / self.matrix.diagonal()[:2], np.ones(len(pixels))])

    def holds(self, pixels: np.ndarray, margin: int = 0) -> np.ndarray:
        """Which pixels lie inside the image."""
        return ((pixels >= margin) & (pixels <= np.subtract(self.grey.shape[::-1], 1 + margin))).all(1)


def at(image: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """The nearest pixel's values."""
    columns, rows = np.nan_to_num(pixels).round().clip(0, np.subtract(image.shape[1::-1], 1)).astype(int).T
    return image[rows, columns]


def scene_of(keyframe: Keyframe, role: str) -> Scene:
    if keyframe.camera is None:
        raise NoPose(f"the {role} has no calibrated CameraInfo")
    if flaw := flaw_of_camera(keyframe.camera):
        raise NoPose(flaw)
    if not keyframe.is_posable:
        raise NoPose(f"neither /tf_static nor camera_mounting places '{keyframe.frame_id}' as an optical frame")
    try:
        return _scene(keyframe.image, keyframe.depth, keyframe.camera)
    except ImageError as error:
        raise NoPose(f"the {role} cannot be used: {error}") from None


@lru_cache(maxsize=16)
def _scene(image: Picture, depth: Picture | None, camera: Camera) -> Scene:
    grey = cv2.cvtColor(decode(image), cv2.COLOR_RGB2GRAY)
    height, width = grey.shape
    if camera.width and camera.height and not have_one_shape((width, height), (camera.width, camera.height)):
        raise NoPose(f"the calibration is for {camera.width}x{camera.height}, and the image has another shape")
    scale = min((_MAX_PIXELS / grey.size) ** 0.5, 1)
    size = round(width * scale), round(height * scale)
    metres = np.zeros_like(grey, np.float32) if depth is None else decode_depth(depth)
    if not have_one_shape(metres.shape, grey.shape):
        raise NoPose(f"the depth is not aligned with the image: it is {metres.shape[1]}x{len(metres)}, another shape")

    def fitted(values: np.ndarray) -> np.ndarray:
        return undistorted(cv2.resize(values, size, interpolation=cv2.INTER_NEAREST_EXACT), camera, cv2.INTER_NEAREST)

    metres = fitted(metres)
    return Scene(
        undistorted(cv2.resize(grey, size, interpolation=cv2.INTER_AREA), camera),
        matrix_for(camera if camera.width else Camera(width, height, camera.matrix), size),
        1 / np.where(metres > 0, metres, np.inf),
        fitted(np.arange(PATCHES, dtype=np.int16).reshape(ROWS, COLUMNS)),
    )
