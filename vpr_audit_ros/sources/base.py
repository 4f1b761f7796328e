"""A recording, whether a bag, a folder or a video, as the frames and odometry that a robot would have seen."""

import logging
import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from vpr_audit_ros.errors import AuditError, ImageError
from vpr_audit_ros.sources.timeline import without_strays
from vpr_audit_ros.types import STAMP_ROUNDING, TIME_JUMP, Frame, Match, OdometrySample

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Inputs:
    """Where, beside the images, a source's other streams are."""

    topic: str = ""
    depth_topic: str = ""
    camera_info_topic: str = ""
    odom_topic: str = ""
    depth_dir: str = ""
    intrinsics: str = ""
    odometry: str = ""
    frame_rate: str = ""
    right_topic: str = ""
    right_camera_info_topic: str = ""
    right_dir: str = ""

    def __post_init__(self) -> None:
        if (self.depth_topic or self.depth_dir) and (self.right_topic or self.right_dir):
            raise AuditError("give either depth or a right camera, not both")


@dataclass
class Source:
    path: Path
    length: int = 0
    odometry: list[OdometrySample] = field(default_factory=list)
    has_depth: bool = False
    """From depth images, or from a right camera."""
    is_stereo: bool = False
    damage: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unusable: int = 0
    first_problem: str = ""
    has_clock: bool = False
    """Whether the stamps were recorded, and not made up from a frame rate."""
    matches: list[Match] | None = None
    """Another recognizer's, to be audited in place of our own."""

    def names(self) -> list[str]:
        """What the results call each frame: a file's path, a stamp, or a video frame's number."""
        raise NotImplementedError

    def stamps_by_name(self) -> dict[str, int]:
        raise NotImplementedError

    def frames(self) -> Iterator[tuple[str, Frame]]:
        raise NotImplementedError

    def skip(self, name: str, problem: ImageError | str) -> None:
        self.unusable += 1
        self.first_problem = self.first_problem or f"{name}: {problem}"
        log.warning("skipping %s: %s", name, problem)

    def require_a_usable_frame(self) -> None:
        if self.unusable >= self.length:
            raise AuditError(f"no image in {self.path} can be used. {self.first_problem}")

    def replay(self) -> Iterator[tuple[list[OdometrySample], str, Frame]]:
        """Each frame, after the odometry up to the first sample at or past its stamp."""
        samples, sent, last_stamp = list(without_strays(self.odometry, lambda sample: sample.stamp)), 0, None

        def runs_back(index: int) -> bool:
            return index > 0 and samples[index].stamp < samples[index - 1].stamp - TIME_JUMP

        for name, frame in without_strays(
            self.frames(), lambda named: named[1].stamp, lambda named: self.skip(named[0], "its stamp is out of order")
        ):
            end = sent
            if last_stamp is not None and frame.stamp < last_stamp - TIME_JUMP:
                end = next((index + 1 for index in range(sent, len(samples)) if runs_back(index)), sent)
            while end < len(samples) and not runs_back(end) and (end == 0 or samples[end - 1].stamp < frame.stamp):
                end += 1
            yield samples[sent:end], name, frame
            sent, last_stamp = end, frame.stamp


class MatchSchedule:
    """Recorded matches, each due when the replay has reached both of its stamps, and each under an id of its own."""

    def __init__(self, matches: Iterable[Match] | None) -> None:
        named: dict[str, Match] = {}
        for number, match in enumerate(matches or (), 1):
            name = match.id or str(number)
            while name in named:
                name += f"/{number}"
            named[name] = replace(match, id=name)
        self._left = deque(sorted(named.values(), key=_later_stamp))

    def due(self, stamp: float = math.inf) -> list[Match]:
        found = []
        while self._left and _later_stamp(self._left[0]) <= stamp + STAMP_ROUNDING:
            found.append(self._left.popleft())
        return found


def _later_stamp(match: Match) -> int:
    return max(match.query_stamp, match.reference_stamp)
