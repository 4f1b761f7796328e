"""Reading another recognizer's matches from a CSV file, and finding the frames that they mean."""

from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path

from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.evaluation.truth import NameFinder
from vpr_audit_ros.geometry.poses import proposed_pose
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.sources.bag_source import BagSource, matches_in
from vpr_audit_ros.sources.base import Source
from vpr_audit_ros.sources.stamps import nearest
from vpr_audit_ros.sources.tables import read_table, to_number
from vpr_audit_ros.storage.output_files import POSE_COLUMNS
from vpr_audit_ros.types import LAST_STAMP, SECOND, Match, RelativePose

_COLUMNS = [(name,) for name in ("query", "reference", "score", "id", *POSE_COLUMNS)]


class Frames:
    """A recording's frames, by name and by time."""

    def __init__(self, stamps: Mapping[str, int], tolerance: float) -> None:
        self.stamps, self._tolerance = stamps, tolerance * SECOND
        self._names = {stamp: name for name, stamp in reversed(list(stamps.items()))}
        self._times = sorted(self._names)

    def name_near(self, stamp: int) -> str | None:
        found = nearest(self._times, stamp, self._tolerance)
        return None if found is None else self._names[found]


def load_matches(source: Source, where: str, settings: Settings) -> Frames:
    """Give a recording the matches of a CSV file, or of its own topic. With no `where`, it must have just one."""
    frames = Frames(source.stamps_by_name(), settings.match_tolerance)
    if isinstance(source, BagSource) and (not where or f"/{where.lstrip('/')}" in source.bag.types):
        source.matches = matches_in(source.bag, where)
    else:
        source.matches = read_matches(where, frames, frames, source.has_clock)
    return frames


def read_matches(file: str, queries: Frames, references: Frames, has_clock: bool) -> list[Match]:
    """`has_clock` is false where the stamps are made up, and a whole number could only be a frame's."""
    if not file:
        raise AuditError("the recognizer is 'matches', so give them with --matches FILE")
    path = Path(file)
    table = read_table(path, _COLUMNS[:2])
    if not (rows := table.select(_COLUMNS) if table else []):
        raise AuditError(f"{path} needs the header 'query,reference', and under it a row for each match")
    columns = [_Column(path, frames, has_clock) for frames in (queries, references)]
    matches = []
    for line, (query, reference, score, name, *pose) in rows:
        stamps = columns[0].stamp(query, line), columns[1].stamp(reference, line)
        matches.append(Match(*stamps, float(to_number(score or "0", path, line)), name, _pose(pose, path, line)))
    if not any(queries.name_near(match.query_stamp) for match in matches):
        raise AuditError(
            f"no query in {path} is within match_tolerance of an image. The first is '{rows[0][1][0]}', and the "
            f"images' stamps run from {min(queries.stamps.values())} to {max(queries.stamps.values())} nanoseconds"
        )
    return matches


class _Column:
    def __init__(self, path: Path, frames: Frames, has_clock: bool) -> None:
        self._path, self._frames, self._has_clock = path, frames, has_clock
        self._finder = NameFinder(list(frames.stamps), path)
        self._by_stem = {Path(name).stem: name for name in frames.stamps}

    def stamp(self, cell: str, line: int) -> int:
        """From a file's name, with or without its suffix, or from nanoseconds or seconds."""
        if name := self._finder.find(cell) or self._by_stem.get(cell):
            return self._frames.stamps[name]
        try:
            number = to_number(cell, self._path, line)
        except AuditError:
            number = Decimal(-1)
        in_seconds = "." in cell or self._has_clock
        readings = [
            int(number * unit) for unit in ((SECOND, 1) if in_seconds else (1,)) if 0 <= number * unit <= LAST_STAMP
        ]
        near = [stamp for stamp in readings if self._frames.name_near(stamp)]
        if not (near or (readings and self._has_clock)):
            raise AuditError(f"{self._path}, line {line}: '{cell}' is no image's name or stamp")
        return (near or readings)[0]


def _pose(cells: list[str], path: Path, line: int) -> RelativePose | None:
    if not any(cells):
        return None
    if not all(cells):
        missing = POSE_COLUMNS[cells.index("")]
        raise AuditError(f"{path}, line {line}: a pose needs all of {','.join(POSE_COLUMNS)}, and {missing} is missing")
    numbers = [float(to_number(cell, path, line)) for cell in cells]
    if not abs(sum(q * q for q in numbers[3:]) - 1) < 0.05:
        raise AuditError(f"{path}, line {line}: qx,qy,qz,qw is no unit quaternion")
    return proposed_pose(numbers)
