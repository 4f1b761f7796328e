"""Odometry as one continuous track with a growing uncertainty, whatever the source does."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vpr_audit_ros.database import open_database
from vpr_audit_ros.poses import angle_of, between, distance_of, interpolate
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import SECOND, TIME_JUMP, KeyframeRef, OdometrySample

_SCHEMA = """
CREATE TABLE IF NOT EXISTS fixes (track INTEGER, stamp INTEGER, numbers BLOB, PRIMARY KEY (track, stamp)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS runs (run TEXT, track INTEGER, PRIMARY KEY (run, track));
"""
_RESTART_GAP = 60 * SECOND
_TOP_SPEED, _TOP_ACCELERATION, _TOP_TURN_RATE = 50.0, 8.0, 6.0
_RESET_VARIANCE = 9999.0
"""What RTAB-Map's odometry reports on the first message after a reset."""


@dataclass(frozen=True, eq=False)
class Fix:
    """Where the robot was. A track ends only where nothing links it to the next: a new day, or time running back."""

    track: int
    stamp: int
    pose: np.ndarray
    variance: np.ndarray
    """Of rotation and translation, summed since the track began."""


class OdometryLog:
    def __init__(self, settings: Settings, map_path: str = "") -> None:
        self._settings = settings
        self._db = open_database(
            Path(map_path, "odometry.sqlite") if map_path else None, _SCHEMA, {"format version": "1"}
        )
        self.latest = self._first("ORDER BY track DESC, stamp DESC")
        self.resets = 0
        self._previous: OdometrySample | None = None
        self._speed: float | None = None
        self._last_query: tuple[KeyframeRef, int] | None = None
        self._first_track = math.inf

    def close(self) -> None:
        self._db.close()

    def add(self, sample: OdometrySample) -> None:
        """A sample with no valid pose, as from odometry that is lost, leaves a gap."""
        previous, latest = self._previous, self.latest
        if not np.isfinite(sample.odom_T_base).all() or (previous and 0 <= previous.stamp - sample.stamp <= TIME_JUMP):
            return
        if previous is None and latest is not None:
            previous = self._resumable(latest, sample)
        if latest is None or previous is None or sample.stamp < previous.stamp:
            fix, self._speed = (
                Fix(latest.track + 1 if latest else 0, sample.stamp, sample.odom_T_base, np.zeros(2)),
                None,
            )
        else:
            step, variance = self._step(previous, sample)
            fix = Fix(latest.track, sample.stamp, latest.pose @ step, latest.variance + variance)
        self._previous, self.latest, self._first_track = sample, fix, min(self._first_track, fix.track)
        numbers = np.concatenate([fix.pose[:3].ravel(), fix.variance, sample.odom_T_base[:3].ravel()])
        with self._db:
            self._db.execute(
                "INSERT INTO fixes VALUES (?, ?, ?)", (fix.track, fix.stamp, numbers.astype("<f8").tobytes())
            )

    def has_reached(self, query: KeyframeRef) -> bool:
        """Whether waiting longer could not help to locate a query."""
        if self._previous is None or self.latest is None:
            return False
        track = self._earliest_track(query)
        return self.latest.track >= track and (
            self.latest.stamp >= query.stamp or self._search(query, track) is not None
        )

    def locate_query(self, query: KeyframeRef) -> Fix | None:
        """Also learns which track the query's run is on: stamps alone repeat when a bag loops."""
        fix = None if self._previous is None else self._search(query, self._earliest_track(query))
        if fix is not None:
            self._last_query = query, fix.track
            with self._db:
                self._db.execute("INSERT OR IGNORE INTO runs VALUES (?, ?)", (query.run, fix.track))
        return fix

    def locate(self, keyframe: KeyframeRef) -> Fix | None:
        tracks = self._db.execute("SELECT track FROM runs WHERE run = ?", (keyframe.run,)).fetchall()
        return next(filter(None, (self._at(track, keyframe.stamp) for (track,) in tracks)), None)

    def history(self) -> Iterator[Fix]:
        return self._select("ORDER BY track, stamp")

    def fixes(self, track: int, after: int, before: int) -> Iterator[Fix]:
        return self._select("WHERE track = ? AND stamp > ? AND stamp < ? ORDER BY stamp", track, after, before)

    def _earliest_track(self, query: KeyframeRef) -> int:
        if self._last_query is None:
            return int(self._first_track)
        last, track = self._last_query
        return track + 1 if query.run != last.run and query.stamp < last.stamp - TIME_JUMP else track

    def _search(self, query: KeyframeRef, earliest: int) -> Fix | None:
        assert self.latest is not None
        return next(
            filter(None, (self._at(track, query.stamp) for track in range(earliest, self.latest.track + 1))), None
        )

    def _at(self, track: int, stamp: int) -> Fix | None:
        before = self._first("WHERE track = ? AND stamp <= ? ORDER BY stamp DESC", track, stamp)
        if before is None or before.stamp == stamp:
            return before
        after = self._first("WHERE track = ? AND stamp > ? ORDER BY stamp", track, stamp)
        if after is None or after.stamp - before.stamp > self._settings.odom_max_gap * SECOND:
            return None
        share = (stamp - before.stamp) / (after.stamp - before.stamp)
        variance = before.variance + share * (after.variance - before.variance)
        return Fix(track, stamp, interpolate(before.pose, after.pose, share), variance)

    def _resumable(self, stored: Fix, sample: OdometrySample) -> OdometrySample | None:
        """The last sample before a restart, if the source has carried on from it."""
        query = "SELECT numbers FROM fixes WHERE track = ? AND stamp = ?"
        numbers = np.frombuffer(self._db.execute(query, (stored.track, stored.stamp)).fetchone()[0], "<f8")
        last = OdometrySample(stored.stamp, _pose(numbers[14:]), math.inf, math.inf, sample.frame_id)
        return last if 0 < sample.stamp - last.stamp < _RESTART_GAP and not self._is_reset(last, sample) else None

    def _step(self, previous: OdometrySample, sample: OdometrySample) -> tuple[np.ndarray, np.ndarray]:
        seconds = (sample.stamp - previous.stamp) / SECOND
        if self._is_reset(previous, sample):
            # The frame moved, not the robot: it is still about where it was.
            self.resets += 1
            return np.eye(4), np.array([min(0.05 + seconds, math.pi), 0.1 + max(self._speed or 0, 1) * seconds]) ** 2
        step, settings = between(previous.odom_T_base, sample.odom_T_base), self._settings
        distance = distance_of(step)
        self._speed = distance / seconds
        per_metre, per_radian = np.radians([settings.rotation_drift, settings.turning_drift]) ** 2
        worst = np.array([per_metre * distance + per_radian * angle_of(step), settings.translation_drift**2 * distance])
        # Sources report zero, a constant or a placeholder as often as the truth. Only growth says anything.
        growth = np.array([
            sample.rotation_variance - previous.rotation_variance,
            sample.translation_variance - previous.translation_variance,
        ])  # fmt: skip
        return step, np.where(growth > 0, np.minimum(growth, worst), worst)

    def _is_reset(self, previous: OdometrySample, sample: OdometrySample) -> bool:
        seconds = (sample.stamp - previous.stamp) / SECOND
        step = between(previous.odom_T_base, sample.odom_T_base)
        speed = _TOP_SPEED if self._speed is None else min(self._speed + _TOP_ACCELERATION * seconds, _TOP_SPEED)
        at_origin = distance_of(sample.odom_T_base) < 1e-3 and angle_of(sample.odom_T_base) < 1e-3
        coasted = 2 * (self._speed or 0) * seconds if seconds <= self._settings.odom_max_gap else 0
        return (
            sample.frame_id != previous.frame_id
            or sample.translation_variance - previous.translation_variance >= _RESET_VARIANCE / 2
            or distance_of(step) > 0.5 + speed * seconds
            or angle_of(step) > 0.5 + _TOP_TURN_RATE * seconds
            or (at_origin and distance_of(step) > 0.2 + coasted)
        )

    def _first(self, clause: str, *values: int) -> Fix | None:
        return next(iter(list(self._select(f"{clause} LIMIT 1", *values))), None)

    def _select(self, clause: str, *values: int) -> Iterator[Fix]:
        for track, stamp, blob in self._db.execute(f"SELECT track, stamp, numbers FROM fixes {clause}", values):
            numbers = np.frombuffer(blob, "<f8")
            yield Fix(track, stamp, _pose(numbers[:12]), numbers[12:14])


def _pose(top_rows: np.ndarray) -> np.ndarray:
    return np.vstack([top_rows.reshape(3, 4), [0, 0, 0, 1]])
