"""TUM, KITTI and g2o files."""

import bisect
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.geometry.poses import interpolate, is_rigid, pose_from_numbers, pose_to_numbers, swap_halves
from vpr_audit_ros.sources.stamps import to_stamps
from vpr_audit_ros.sources.tables import column_name, read_cells, to_number
from vpr_audit_ros.sources.timeline import without_strays
from vpr_audit_ros.types import SECOND

_MAX_GAP = 2 * SECOND
_MOST_STRAYS = 0.2
"""If a larger share of its stamps runs back, a file is simply not sorted by time."""
_POSITION = r"(|t|p|pos|p_\w+|.*position|.*translation)[._]?{}(_m)?"
_TURN = r"(q|quat|q_\w+|.*orientation|.*rotation|.*quaternion|rot|r)[._]?{}"
_COLUMNS = (
    (r".*header\.stamp", r"(t|ts|time|(time_?)?stamp|secs?|seconds)(_\w+)?"),
    *((_POSITION.format(axis),) for axis in "xyz"),
    *((_TURN.format(axis),) for axis in "xyzw"),
)
"""TUM's, each with the patterns of its name, best first."""


class Trajectory(NamedTuple):
    stamps: list[int]
    """A KITTI file has none."""
    poses: list[np.ndarray]

    def at(self, stamps: Mapping[str, int]) -> dict[str, np.ndarray]:
        """The poses of the frames whose stamps it covers."""
        rows: Iterable[tuple[int, np.ndarray]] = zip(self.stamps, self.poses, strict=True)
        if (np.diff(self.stamps) < 0).sum() <= _MOST_STRAYS * len(self.stamps):
            rows = without_strays(rows, lambda row: row[0])
        by_stamp = {stamp: pose for stamp, pose in rows if np.isfinite(pose).all()}
        times, found = sorted(by_stamp), {}
        for name, stamp in stamps.items():
            after = bisect.bisect_left(times, stamp)
            if stamp in by_stamp:
                found[name] = by_stamp[stamp]
            elif 0 < after < len(times) and (gap := times[after] - times[after - 1]) <= _MAX_GAP:
                start, end = by_stamp[times[after - 1]], by_stamp[times[after]]
                found[name] = interpolate(start, end, (stamp - times[after - 1]) / gap)
        return found


def read_trajectory(path: Path) -> Trajectory:
    """A header, which may be a comment, says which column is which. Without one, the order is TUM's or KITTI's."""
    above, rows = read_cells(path)
    width = len(rows[0][1]) if rows else 0
    header = next((names for names in map(_headings, reversed(above)) if len(names) == width), [])
    places = _places(header, path) or (list(range(width)) if width in (8, 12) else [])
    if not places:
        raise AuditError(
            f"{path} is not a trajectory: TUM has 8 numbers a line, KITTI has 12, and any other order needs a header "
            "with time, x, y, z, qx, qy, qz and qw"
        )
    numbers = [[to_number(cells[place], path, line) for place in places] for line, cells in rows]
    poses = [_pose(np.array(row, float), path, line) for row, (line, _) in zip(numbers, rows, strict=True)]
    heading = header[places[0]] if header else ""
    return Trajectory(to_stamps([row[0] for row in numbers], path, heading) if len(places) == 8 else [], poses)


def _headings(line: str) -> list[str]:
    line = line.lstrip("#% \t").rpartition(": ")[2]
    parts = re.split(r"[,;\t]" if re.search(r"[,;\t]", line) else r"\s+(?![\s\[(])", line)
    return [part for part in parts if part.strip()]


def _places(header: list[str], path: Path) -> list[int]:
    """Empty for a line that names no part of a pose, and so is no header."""
    names = list(map(column_name, header))
    matching = [
        [place for pattern in patterns for place, name in enumerate(names) if re.fullmatch(pattern, name)]
        for patterns in _COLUMNS
    ]
    if all(matching):
        return [found[0] for found in matching]
    if len(names) == 8 and any(matching[1:]):
        parts = ("time", "x", "y", "z", "qx", "qy", "qz", "qw")
        missing = ", ".join(part for part, found in zip(parts, matching, strict=True) if not found)
        raise AuditError(f"the header of {path} does not say which column is {missing}; name them so")
    return []


def _pose(numbers: np.ndarray, path: Path, line: int) -> np.ndarray:
    if len(numbers) == 12:
        if is_rigid(pose := np.append(numbers, (0, 0, 0, 1)).reshape(4, 4), 0.02):
            return pose
        raise AuditError(f"{path}, line {line}: the 12 numbers are not the top three rows of a rigid pose")
    if numbers[4:].any() and not abs(np.linalg.norm(numbers[4:]) - 1) < 0.05:  # zeros say that odometry is lost
        raise AuditError(f"{path}, line {line}: qx qy qz qw is no unit quaternion; name the columns in a header")
    return pose_from_numbers(numbers[1:])


def _words(numbers: Iterable[float]) -> str:
    return " ".join(f"{number:.9g}" for number in numbers)


def tum_text(stamps: Sequence[int], poses: Sequence[np.ndarray]) -> str:
    lines = (
        f"{stamp // SECOND}.{stamp % SECOND:09d} {' '.join(f'{number:.7f}' for number in pose_to_numbers(pose))}\n"
        for stamp, pose in zip(stamps, poses, strict=True)
    )
    return "".join(lines)


def g2o_text(poses: Sequence[np.ndarray], edges: Iterable[tuple[int, int, np.ndarray, np.ndarray]]) -> str:
    """An edge is two vertices, the second's pose in the first, and a covariance with rotation first."""
    lines = [f"VERTEX_SE3:QUAT {key} {_words(pose_to_numbers(pose))}" for key, pose in enumerate(poses)]
    for a, b, pose, covariance in edges:
        information = np.linalg.inv(swap_halves(covariance))
        lines.append(f"EDGE_SE3:QUAT {a} {b} {_words(pose_to_numbers(pose))} {_words(information[np.triu_indices(6)])}")
    return "\n".join(lines) + "\n"
