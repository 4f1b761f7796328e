"""Giving each image the depth map or the right image of its moment, whichever of the two arrives first."""

from collections import deque
from dataclasses import replace

from vpr_audit_ros.images.codec import Picture, RawImage
from vpr_audit_ros.types import SECOND, TIME_JUMP, Frame

_BACKLOG = 30


def pairing_tolerance(stereo: bool) -> int:
    return SECOND // 80 if stereo else SECOND // 25


class DepthPairing:
    def __init__(self, wanted: bool, stereo: bool = False) -> None:
        self._wanted, self._stereo = wanted, stereo
        self._tolerance = pairing_tolerance(stereo)
        self._frames: deque[Frame] = deque()
        self._depths: deque[tuple[int, RawImage | Picture]] = deque(maxlen=_BACKLOG)

    def add_frame(self, frame: Frame) -> None:
        self._frames.append(frame)

    def add_depth(self, stamp: int, depth: RawImage | Picture) -> None:
        self._depths.append((stamp, depth))

    def take(self, everything: bool = False) -> list[Frame]:
        """The frames for which no better depth map can come. Those that have none go without."""
        ready = []
        while self._frames and (everything or not self._should_wait()):
            frame, partner = self._frames.popleft(), None
            gaps = [abs(stamp - frame.stamp) for stamp, _ in self._depths]
            if gaps and min(gaps) <= self._tolerance:
                # Of two with one stamp the later is taken, as the other is from before the clock jumped.
                for _ in range(len(gaps) - 1 - gaps[::-1].index(min(gaps))):
                    self._depths.popleft()
                partner = self._depths[0][1]
            ready.append(replace(frame, right=partner) if self._stereo else replace(frame, depth=partner))
        return ready

    def _should_wait(self) -> bool:
        if not self._wanted or len(self._frames) >= _BACKLOG:
            return False
        stamp, heard = self._frames[0].stamp, [stamp for stamp, _ in self._depths][-2:]
        newest = self._frames[-1].stamp
        if heard and newest < stamp - TIME_JUMP and self._frames[1].stamp <= heard[-1] <= newest + TIME_JUMP:
            return False  # the later frames run back, and the depth has gone with them
        if not heard or heard[-1] < stamp:
            return True
        # One from far ahead may be a stray, or from before the clock jumped.
        return heard[-1] > newest + TIME_JUMP and (len(self._frames) == 1 or heard[0] < stamp)
