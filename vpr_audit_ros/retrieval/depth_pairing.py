"""Giving each image the depth map of its moment, whichever of the two arrives first."""

import dataclasses
from collections import deque

from vpr_audit_ros.images import Picture, RawImage
from vpr_audit_ros.types import SECOND, TIME_JUMP, Frame

_TOLERANCE = SECOND // 25
_BACKLOG = 30


class DepthPairing:
    def __init__(self, wanted: bool) -> None:
        self._wanted = wanted
        self._frames: deque[Frame] = deque()
        self._depths: deque[tuple[int, RawImage | Picture]] = deque(maxlen=_BACKLOG)

    def add_frame(self, frame: Frame) -> None:
        self._frames.append(frame)

    def add_depth(self, stamp: int, depth: RawImage | Picture) -> None:
        if self._depths and stamp < self._depths[-1][0] - TIME_JUMP:
            self._depths.clear()  # time ran back, and the old maps would fit the new stamps
        self._depths.append((stamp, depth))

    def take(self, everything: bool = False) -> list[Frame]:
        """The frames for which no better depth map can come. Those that have none go without."""
        ready = []
        while self._frames:
            frame = self._frames[0]
            passed = bool(self._depths) and self._depths[-1][0] >= frame.stamp
            stale = passed and self._depths[-1][0] > frame.stamp + TIME_JUMP and len(self._frames) == 1
            if self._wanted and not everything and len(self._frames) < _BACKLOG and (not passed or stale):
                break
            self._frames.popleft()
            nearest = min(self._depths, key=lambda depth: abs(depth[0] - frame.stamp), default=None)
            while self._depths and self._depths[0][0] < frame.stamp - _TOLERANCE:
                self._depths.popleft()
            fits = nearest is not None and abs(nearest[0] - frame.stamp) <= _TOLERANCE
            ready.append(dataclasses.replace(frame, depth=nearest[1]) if nearest and fits else frame)
        return ready
