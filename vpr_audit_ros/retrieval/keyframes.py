"""Choosing which frames become keyframes."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import cv2
import numpy as np

from vpr_audit_ros.bringup.mission import Mission
from vpr_audit_ros.geometry.stereo import with_stereo_depth
from vpr_audit_ros.images.codec import KEYFRAME_SIDE, decode_depth, decode_usable, encode_depth, shrink
from vpr_audit_ros.sources.timeline import Jump, Timeline
from vpr_audit_ros.types import SECOND, Frame, Keyframe, KeyframeRef

_CELL = 10
"""A cell's side in pixels. Frames are compared as thumbnails of 16 by 12 square cells."""
_MIN_CONTRAST = 0.3
"""A cell with less contrast is blank. Contrast is the product of its sigmas in two frames, in grey levels squared."""
_MIN_SMOOTHNESS = 0.25
"""The autocorrelation of a faint cell's change, at a lag of two pixels, above which it is motion and not noise."""
_CLEAR_CONTRAST = 4
"""A cell with more contrast always counts as textured."""
_UNCHANGED_CORRELATION = 0.95
"""A cell is unchanged if its pixels correlate better than this between two frames."""
_STANDSTILL_SHARE = 0.6
"""The robot stands still if more than this share of the textured cells are unchanged."""
_ALIKE_CORRELATION = 0.7
"""Two frames are alike if their cells' mean brightnesses correlate better than this."""
_MIN_FRAME_GAP = 0.045 * SECOND
"""No robot's view changes much in less time, so every other frame of a 30 Hz camera is not even decoded."""


def make_keyframe(frame: Frame, ref: KeyframeRef) -> Keyframe:
    if frame.right is not None:
        frame = with_stereo_depth(frame)
    depth = None
    if frame.depth is not None:
        depth = encode_depth(shrink(decode_depth(frame.depth, frame.depth_scale), KEYFRAME_SIDE, cv2.INTER_NEAREST))
    camera = frame.camera and replace(frame.camera, rectification=(), projection=())  # as the store gives it back
    return Keyframe(ref, frame.picture, frame.frame_id, depth, camera, frame.base_T_camera)


class KeyframeSelector:
    def __init__(self, interval: float, every_view: bool = False, name_run: Callable[[], str] | None = None) -> None:
        """With `every_view`, a frame that is unlike the last keyframe need not wait for the interval."""
        self._interval = 0.9 * interval * SECOND  # a little short, so that jitter does not skip a frame that is due
        self._least_interval = min(_MIN_FRAME_GAP, self._interval) if every_view else self._interval
        self._name_run = name_run or Mission().name_run
        self.run = self._name_run()
        self.repeats = 0
        """Frames in a row whose stamp did not advance."""
        self._ids = itertools.count()
        self.latest_stamp: int | None = None
        self._looked_at = self._glanced_at = -math.inf
        self.last: KeyframeRef | None = None
        self._last_cells: np.ndarray | None = None
        self.strays = 0
        self._timeline: Timeline[Frame] = Timeline(self._count_stray)

    def resume(self, last: KeyframeRef) -> None:
        """Carry on a run that another process began, so that its latest keyframes still count as recent."""
        self.run, self._ids, self.last = last.run, itertools.count(last.id + 1), last
        self.latest_stamp = self._looked_at = self._glanced_at = last.stamp
        self._timeline = Timeline(self._count_stray, last.stamp)

    def in_order(self, frame: Frame) -> list[Frame]:
        """The frames to give to select() now. One whose stamp runs back waits for the next."""
        jump, frames = self._timeline.admit(frame.stamp, frame)
        if jump == Jump.BACK:
            self.run, self._ids, self._last_cells = self._name_run(), itertools.count(), None
        if jump != Jump.NONE:
            self.latest_stamp, self._looked_at, self._glanced_at = None, -math.inf, -math.inf
        self.strays += jump == Jump.UNDONE
        return frames

    def likely(self, frames: Iterable[Frame]) -> Iterator[Frame]:
        """The frames that select() will take if the robot keeps moving. It yields nothing while the robot stands."""
        looked_at = self._looked_at
        for frame in frames if self.last and self.last.stamp == looked_at else ():
            if frame.stamp - looked_at >= max(self._interval, 1):
                looked_at = frame.stamp
                yield frame

    def select(self, frame: Frame) -> Keyframe | None:
        """None for a frame that adds nothing. Raises ImageError for one that cannot be used."""
        if self.latest_stamp is not None and frame.stamp <= self.latest_stamp:
            self.repeats += 1
            return None
        self.latest_stamp, self.repeats = frame.stamp, 0
        if frame.stamp - self._glanced_at < self._least_interval:
            return None
        cells = _cells(decode_usable(frame.image))
        self._glanced_at, is_early = frame.stamp, frame.stamp - self._looked_at < self._interval
        if is_early and self._last_cells is not None and _is_alike(self._last_cells, cells):
            return None
        self._looked_at = frame.stamp
        if self._last_cells is not None and _stands_still(self._last_cells, cells):
            return None
        keyframe = make_keyframe(frame, KeyframeRef(self.run, next(self._ids), frame.stamp))
        self.last, self._last_cells = keyframe.ref, cells
        return keyframe

    def _count_stray(self, _: Frame) -> None:
        self.strays += 1


def _cells(rgb: np.ndarray) -> np.ndarray:
    grey = cv2.resize(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), (16 * _CELL, 12 * _CELL), interpolation=cv2.INTER_AREA)
    return grey.reshape(12, _CELL, 16, _CELL).swapaxes(1, 2).reshape(-1, _CELL**2).astype(np.float32)


def _is_alike(before: np.ndarray, now: np.ndarray) -> bool:
    """Whether light and dark lie roughly where they did."""
    layouts = before.mean(1), now.mean(1)
    return bool(np.cov(*layouts, bias=True)[0, 1] > _ALIKE_CORRELATION * layouts[0].std() * layouts[1].std())


def _stands_still(before: np.ndarray, now: np.ndarray) -> bool:
    """Whether most textured cells are unchanged. Noise, exposure and a passer-by leave that true."""
    before, now = (cells - cells.mean(1, keepdims=True) for cells in (before, now))
    contrast = np.sqrt(before.var(1) * now.var(1))
    unchanged = (before * now).mean(1) > _UNCHANGED_CORRELATION * contrast
    # Beside a lit part of the robot, a dim scene has little contrast. But its change is smooth, where noise is not.
    change = (now - before).reshape(-1, _CELL, _CELL)
    smoothness = (change[:, 2:] * change[:, :-2]).mean((1, 2)) + (change[..., 2:] * change[..., :-2]).mean((1, 2))
    is_faint_texture = (contrast > _MIN_CONTRAST) & (
        unchanged | (smoothness > 2 * _MIN_SMOOTHNESS * change.var((1, 2)))
    )
    textured = (contrast > min(_CLEAR_CONTRAST, contrast.max() / 2)) | is_faint_texture
    return bool(textured.any() and unchanged[textured].mean() > _STANDSTILL_SHARE)
