"""The stored odometry: only the fixes that are needed to interpolate all the others."""

import json
import logging
import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import gtsam
import numpy as np

from vpr_audit_ros.geometry.poses import between, interpolate
from vpr_audit_ros.storage.database import open_database
from vpr_audit_ros.types import SECOND

log = logging.getLogger(__name__)

_SCHEMA = """
CREATE TABLE IF NOT EXISTS kept (row INTEGER PRIMARY KEY, track INTEGER, stamp INTEGER, gap INTEGER, numbers BLOB);
CREATE UNIQUE INDEX IF NOT EXISTS by_stamp ON kept (track, stamp);
CREATE TABLE IF NOT EXISTS latest (row INTEGER PRIMARY KEY, track, stamp, gap, numbers BLOB, source_pose BLOB);
CREATE TABLE IF NOT EXISTS runs (run TEXT, track INTEGER, PRIMARY KEY (run, track));
"""
_TOLERANCES = [math.radians(0.1)] * 3 + [0.005] * 3
"""The error allowed in an interpolated fix: radians about each axis, then metres along each."""
_MAX_SPACING = 1.0
"""In metres travelled. A fix is kept this often even on a straight line."""
_MAX_ROWS_PER_SECOND = 5
"""On average. Noisy odometry never lies on a line, and would fill the disk."""
_BURST_ROWS = 100
"""How many rows may be written in a burst above that rate."""
_ENDLESS_GAP = 2**62
"""In nanoseconds. Longer than any `max_gap`, so nothing is interpolated across it."""
STATED = slice(0, 2)
"""In `Fix.sums`: the variances of rotation and translation as the odometry states them, capped at WORST."""
WORST = slice(2, 4)
"""In `Fix.sums`: the same two variances by the drift settings."""
TRAVELLED = 4
"""In `Fix.sums`: the path's length in metres."""


@dataclass(frozen=True, eq=False)
class Fix:
    """The robot's pose by odometry at one time.

    A track is a stretch of continuous odometry. It ends only where nothing links it to the next, as on a new day or
    when time runs back.
    """

    track: int
    stamp: int
    pose: np.ndarray
    sums: np.ndarray
    """Totals since the track began, indexed by STATED, WORST and TRAVELLED."""
    gap: int = 0
    """Nanoseconds since the sample before it."""

    def metres_to(self, other: "Fix") -> float:
        return abs(float(other.sums[TRAVELLED] - self.sums[TRAVELLED]))


class _Corridor:
    """Swinging-door compression: the range of constant velocities from `start` that pass near every later fix."""

    def __init__(self, start: Fix) -> None:
        self.start, self._from_start = start, gtsam.Pose3(start.pose)
        self._lowest, self._highest = [-math.inf] * 6, [math.inf] * 6

    def admits(self, fix: Fix) -> bool:
        """Whether interpolating from `start` to this fix reproduces those between. It also narrows the range."""
        step, time = self._from_start.between(gtsam.Pose3(fix.pose)), fix.stamp - self.start.stamp
        change = [*gtsam.Rot3.Logmap(step.rotation()).tolist(), *step.translation().tolist()]
        fits = self.start.metres_to(fix) <= _MAX_SPACING
        for axis, (value, tolerance) in enumerate(zip(change, _TOLERANCES, strict=True)):
            fits = fits and self._lowest[axis] <= value / time <= self._highest[axis]
            self._lowest[axis] = max(self._lowest[axis], (value - tolerance) / time)
            self._highest[axis] = min(self._highest[axis], (value + tolerance) / time)
        return fits


class FixStore:
    def __init__(
        self, map_path: str, max_gap: int, worst_of: Callable[[np.ndarray], list[float]], read_only: bool = False
    ) -> None:
        """`worst_of` gives the WORST and TRAVELLED of a step, which format 1 did not keep."""
        file = Path(map_path, "odometry.sqlite") if map_path else None
        self._db = open_database(file, _SCHEMA, {"format version": "2"}, {"format version": ["1"]}, read_only)
        self._max_gap = max_gap
        self.latest: Fix | None = None
        self.source_pose = np.eye(4)
        """The latest fix as the odometry gave it, to tell after a restart whether that has carried on."""
        self._corridor: _Corridor | None = None
        self._credit, self._saved, self._has_lost_rows = float(_BURST_ROWS), 0, False
        self._upgrade(worst_of)
        if found := self._db.execute("SELECT track, stamp, gap, numbers, source_pose FROM latest").fetchone():
            self.latest, self.source_pose = _read(*found[:4]), _pose(np.frombuffer(found[4], "<f8"))
            with self._db:
                self._keep(self.latest)

    def add(self, fix: Fix, source_pose: np.ndarray, is_break: bool = False) -> None:
        """`is_break` says that nothing may be interpolated across the step to it."""
        if self._has_lost_rows:  # the last add() failed, as on a full disk; do not interpolate across the hole
            self.latest, fix = None, replace(fix, gap=_ENDLESS_GAP)
        self._has_lost_rows = True
        if self._add(fix, source_pose, is_break) or abs(fix.stamp - self._saved) >= SECOND:
            self._save()
        self._has_lost_rows = False

    def go_back_to(self, fix: Fix) -> None:
        """Forget what came after it."""
        self._db.execute("DELETE FROM kept WHERE track = ? AND stamp > ?", (fix.track, fix.stamp))
        self.latest = self._keep(fix).start

    def close(self) -> None:
        self._save()
        self._db.close()

    def at(self, track: int, stamp: int) -> Fix | None:
        latest = self.latest if self.latest and self.latest.track == track else None
        if latest and stamp >= latest.stamp:
            return latest if stamp == latest.stamp else None
        before = next(self._select("track = ? AND stamp <= ? ORDER BY stamp DESC LIMIT 1", track, stamp), None)
        if before is None or before.stamp == stamp:
            return before
        after = next(self._select("track = ? AND stamp > ? ORDER BY stamp LIMIT 1", track, stamp), latest)
        if after is None or after.gap > self._max_gap:
            return None
        share = (stamp - before.stamp) / (after.stamp - before.stamp)
        sums = before.sums + share * (after.sums - before.sums)
        return Fix(track, stamp, interpolate(before.pose, after.pose, share), sums)

    def history(self) -> Iterator[Fix]:
        return self._select("1 ORDER BY row")

    def between(self, track: int, after: int, before: int) -> Iterator[Fix]:
        return self._select("track = ? AND stamp > ? AND stamp < ? ORDER BY stamp", track, after, before)

    def some_between(self, start: Fix, end: Fix, most: int) -> list[Fix]:
        """Up to `most` stored fixes between two, evenly spread. The cost does not grow with the distance."""
        query = "SELECT row FROM kept WHERE track = ? AND stamp > ? AND stamp < ? ORDER BY stamp {} LIMIT 1"
        first, last = (
            self._db.execute(query.format(order), (end.track, start.stamp, end.stamp)).fetchone()
            for order in ("", "DESC")
        )
        if first is None:
            return []
        rows = np.linspace(first[0] - 1, last[0] + 1, most + 2).round().clip(first[0], last[0])[1:-1]
        return list(self._select("row IN (SELECT value FROM json_each(?)) ORDER BY row", json.dumps(rows.tolist())))

    def tracks_of(self, run: str) -> list[int]:
        return [track for (track,) in self._db.execute("SELECT track FROM runs WHERE run = ?", (run,))]

    def note_run(self, run: str, track: int) -> None:
        with self._db:
            self._db.execute("INSERT OR IGNORE INTO runs VALUES (?, ?)", (run, track))

    def forget_runs(self, runs: Collection[str]) -> None:
        """Also deletes the tracks that no other run was on."""
        with self._db:
            tracks = {track for run in runs for track in self.tracks_of(run)}
            self._db.executemany("DELETE FROM runs WHERE run = ?", [(run,) for run in runs])
            tracks -= {track for (track,) in self._db.execute("SELECT track FROM runs")}
            self._db.executemany("DELETE FROM kept WHERE track = ?", [(track,) for track in tracks])
        self._db.execute("VACUUM")

    def _add(self, fix: Fix, source_pose: np.ndarray, is_break: bool) -> bool:
        """Whether a row was written."""
        last, corridor = self.latest, self._corridor
        self.latest, self.source_pose = fix, source_pose
        if last is None or corridor is None or is_break or last.track != fix.track or fix.gap > self._max_gap:
            for each in filter(None, (last, fix)):
                self._keep(each)
        else:
            self._credit = min(self._credit + _MAX_ROWS_PER_SECOND * fix.gap / SECOND, _BURST_ROWS)
            if not corridor.admits(fix) and self._credit >= 1 and last is not corridor.start:
                self._credit -= 1
                self._keep(last).admits(fix)
        return self._corridor is not corridor

    def _keep(self, fix: Fix) -> _Corridor:
        self._db.execute("INSERT OR IGNORE INTO kept VALUES (NULL, ?, ?, ?, ?)", _columns(fix))
        self._corridor = _Corridor(fix)
        return self._corridor

    def _save(self) -> None:
        with self._db:
            if self.latest is not None:
                source_pose = self.source_pose[:3].astype("<f8").tobytes()
                self._db.execute("REPLACE INTO latest VALUES (0, ?, ?, ?, ?, ?)", (*_columns(self.latest), source_pose))
                self._saved = self.latest.stamp

    def _select(self, clause: str, *values: int | str) -> Iterator[Fix]:
        rows = self._db.execute(f"SELECT track, stamp, gap, numbers FROM kept WHERE {clause}", values)
        return (_read(*row) for row in rows)

    def _upgrade(self, worst_of: Callable[[np.ndarray], list[float]]) -> None:
        """Format 1 kept every sample. This is one transaction, so an interrupted one changes nothing."""
        if not self._db.execute("SELECT 1 FROM sqlite_master WHERE name = 'fixes'").fetchone():
            return
        log.warning("upgrading the map's odometry, once")
        self._db.execute("BEGIN")
        for track, stamp, blob in self._db.execute("SELECT track, stamp, numbers FROM fixes ORDER BY track, stamp"):
            numbers, last = np.frombuffer(blob, "<f8"), self.latest
            pose, sums, gap, was_reset = _pose(numbers[:12]), np.array([*numbers[12:14], 0, 0, 0]), 0, False
            if last and last.track == track:
                stated, worst = [*(sums - last.sums)[STATED], 0], worst_of(between(last.pose, pose))
                sums[WORST.start :] = last.sums[WORST.start :] + np.maximum(stated, worst)
                gap, was_reset = stamp - last.stamp, stated[1] > 0.01 and worst[2] < 1e-6
            self._add(Fix(track, stamp, pose, sums, gap), _pose(numbers[14:]), was_reset)
        self._db.execute("DROP TABLE fixes")
        self._save()
        self._db.executescript("VACUUM; PRAGMA main.wal_checkpoint(TRUNCATE);")


def _columns(fix: Fix) -> tuple[int, int, int, bytes]:
    turn = gtsam.Rot3.Logmap(gtsam.Rot3(fix.pose[:3, :3]))
    return fix.track, fix.stamp, fix.gap, np.concatenate([turn, fix.pose[:3, 3], fix.sums]).astype("<f8").tobytes()


def _read(track: int, stamp: int, gap: int, blob: bytes) -> Fix:
    numbers = np.frombuffer(blob, "<f8")
    return Fix(track, stamp, gtsam.Pose3(gtsam.Rot3.Expmap(numbers[:3]), numbers[3:6]).matrix(), numbers[6:], gap)


def _pose(top_rows: np.ndarray) -> np.ndarray:
    return np.vstack([top_rows.reshape(3, 4), [0, 0, 0, 1]])
