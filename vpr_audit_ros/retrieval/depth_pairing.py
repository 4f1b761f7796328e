"""Giving each image the depth map or the right image of its moment, whichever of the two arrives first."""

from collections import deque
from dataclasses import replace

from vpr_audit_ros.images import Picture, RawImage
from vpr_audit_ros.types import SECOND, TIME_JUMP, Frame

_DEPTH_TOLERANCE, _STEREO_TOLERANCE = SECOND // 25, SECOND // 80
_BACKLOG = 30


class DepthPairing:
    def __init__(self, wanted: bool, stereo: bool = False) -> None:
        self._wanted, self._stereo = wanted, stereo
        self._tolerance = _STEREO_TOLERANCE if stereo else _DEPTH_TOLERANCE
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
            while self._depths and self._depths[0][0] < frame.stamp - self._tolerance:
                self._depths.popleft()
            if nearest and abs(nearest[0] - frame.stamp) <= self._tolerance:
                frame = replace(frame, right=nearest[1]) if self._stereo else replace(frame, depth=nearest[1])
            ready.append(frame)
        return ready
