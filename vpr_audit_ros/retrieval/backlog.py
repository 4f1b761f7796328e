"""The frames that wait for retrieval."""

import threading
import time
from collections import deque

from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import SECOND, Frame

_USUAL_LENGTH = 8
"""How many frames may wait. Beyond it the oldest is dropped or, with external matches, a video is thinned."""
_BURST_LENGTH = 256
"""How many may wait with external matches, which can name any of them."""


class Backlog:
    """The built-in recognizer needs only the latest frames. For external matches, frames are thinned evenly instead."""

    def __init__(self, settings: Settings) -> None:
        self._tolerance, self._for_matches = settings.match_tolerance * SECOND, settings.recognizer == "matches"
        self._frames: deque[tuple[Frame, float]] = deque(maxlen=_BURST_LENGTH if self._for_matches else _USUAL_LENGTH)
        self._begun: deque[tuple[Frame, float]] = deque()
        """Frames whose features are being computed. They come first, and no newer frame pushes them out."""
        self._lock = threading.Lock()
        self._last_heard = self._last_kept = 0
        self.overtaken = 0

    def __len__(self) -> int:
        return len(self._begun) + len(self._frames)

    def add(self, frame: Frame) -> bool:
        """False if a match may now find no image. Keyframes that the user chose are kept, even in a burst."""
        is_video = self._for_matches and 0 < frame.stamp - self._last_heard < self._tolerance
        gap, self._last_heard = frame.stamp - self._last_kept, frame.stamp
        if is_video and len(self) >= _USUAL_LENGTH and 0 < gap < self._tolerance * len(self) / _USUAL_LENGTH:
            self.overtaken += 1
            return gap < 2 * self._tolerance
        with self._lock:
            is_full = len(self._frames) == self._frames.maxlen
            self._frames.append((frame, time.monotonic()))
        self.overtaken += is_full
        self._last_kept = frame.stamp
        return not (is_full and self._for_matches)

    def waiting(self) -> list[Frame]:
        with self._lock:
            return [frame for frame, _ in (*self._begun, *self._frames)]

    def keep_until(self, last: Frame | None) -> None:
        """Protect the frames up to `last` from being dropped, as their features are being computed."""
        with self._lock:
            while any(frame is last for frame, _ in self._frames):
                self._begun.append(self._frames.popleft())

    def take(self) -> Frame:
        with self._lock:
            return (self._begun or self._frames).popleft()[0]

    def done_until(self) -> float:
        """Every frame that arrived before this time has been taken."""
        with self._lock:
            return (self._begun or self._frames)[0][1] if self else time.monotonic()
