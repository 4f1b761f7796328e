"""The frames that wait for retrieval."""

import time
from collections import deque

from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import SECOND, Frame

_USUAL, _BURST = 8, 256


class Backlog:
    """The built-in recognizer takes the latest frames. A match may name any, so for matches they are thinned evenly."""

    def __init__(self, settings: Settings) -> None:
        self._tolerance, self._for_matches = settings.match_tolerance * SECOND, settings.recognizer == "matches"
        self._frames: deque[tuple[Frame, float]] = deque(maxlen=_BURST if self._for_matches else _USUAL)
        self._last_heard = self._last_kept = 0
        self.overtaken = 0

    def __len__(self) -> int:
        return len(self._frames)

    def add(self, frame: Frame) -> bool:
        """False if a match may now find no image. Keyframes that the user chose are kept, even in a burst."""
        is_video = self._for_matches and 0 < frame.stamp - self._last_heard < self._tolerance
        gap, self._last_heard = frame.stamp - self._last_kept, frame.stamp
        if is_video and len(self) >= _USUAL and 0 < gap < self._tolerance * len(self) / _USUAL:
            self.overtaken += 1
            return gap < 2 * self._tolerance
        is_full = len(self) == self._frames.maxlen
        self.overtaken += is_full
        self._frames.append((frame, time.monotonic()))
        self._last_kept = frame.stamp
        return not (is_full and self._for_matches)

    def waiting(self) -> list[Frame]:
        return [frame for frame, _ in self._frames.copy()]  # a copy, as another thread adds to it

    def take(self) -> Frame:
        return self._frames.popleft()[0]

    def done_until(self) -> float:
        """Every frame that arrived before this time has been taken."""
        return self._frames[0][1] if self._frames else time.monotonic()
