"""Odometry as one continuous track with a growing uncertainty, across the source's resets and gaps."""

import math

import numpy as np

from vpr_audit_ros.geometry.poses import angle_of, between, distance_of
from vpr_audit_ros.odometry.fixes import Fix, FixStore
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.sources.timeline import Jump, Timeline
from vpr_audit_ros.types import SECOND, TIME_JUMP, KeyframeRef, OdometrySample

_MAX_RESTART_GAP = 60 * SECOND
"""After a restart, the stored track is continued only if odometry resumes within this time."""
_MAX_SPEED = 50.0
"""In m/s. A step beyond this limit or the next two is a reset of the odometry, not motion."""
_MAX_ACCELERATION = 8.0
"""In m/s²."""
_MAX_TURN_RATE = 6.0
"""In rad/s."""
_JUMP_METRES = 0.5
"""How far a step may exceed those limits, as odometry makes small corrections."""
_JUMP_RADIANS = 0.5
"""The same for its rotation."""
_JUMP_TO_ORIGIN_METRES = 0.2
"""A tighter margin for a step that lands exactly on the origin, where odometry restarts."""
_RESET_VARIANCE = 9999.0
"""What RTAB-Map's odometry reports on the first message after a reset."""


class OdometryLog:
    def __init__(self, settings: Settings, map_path: str = "") -> None:
        self._settings = settings
        self._drifts = (
            math.radians(settings.rotation_drift) ** 2,
            math.radians(settings.turning_drift) ** 2,
            settings.translation_drift**2,
        )
        self.fixes = FixStore(map_path, round(settings.odom_max_gap * SECOND), self._worst_of, settings.map_read_only)
        self.resets = 0
        self._previous: OdometrySample | None = None
        self._speed: float | None = None
        self._last_query: tuple[KeyframeRef, int] | None = None
        self._first_track = math.inf
        self._timeline: Timeline[OdometrySample] = Timeline()
        self._before_latest: tuple[Fix, OdometrySample, float | None, int] | None = None

    @property
    def latest(self) -> Fix | None:
        return self.fixes.latest

    def close(self) -> None:
        self.fixes.close()

    def add(self, sample: OdometrySample) -> None:
        """A sample with no valid pose, as from odometry that is lost, leaves a gap."""
        if not np.isfinite(sample.odom_T_base).all():
            return
        jump, samples = self._timeline.admit(sample.stamp, sample)
        if jump == Jump.UNDONE and self._before_latest:
            fix, self._previous, self._speed, self.resets = self._before_latest
            self.fixes.go_back_to(fix)
        for each in samples:
            self._extend(each)

    def _extend(self, sample: OdometrySample) -> None:
        previous, latest, resets = self._previous, self.latest, self.resets
        if previous and 0 <= previous.stamp - sample.stamp <= TIME_JUMP:
            return
        self._before_latest = (latest, previous, self._speed, resets) if latest and previous else None
        if previous is None and latest is not None:
            previous = self._resumable(latest, sample)
        if latest is None or previous is None or sample.stamp < previous.stamp:
            fix = Fix(latest.track + 1 if latest else 0, sample.stamp, sample.odom_T_base, np.zeros(5))
            self._speed = None
        else:
            step, growth = self._step(previous, sample)
            fix = Fix(latest.track, sample.stamp, latest.pose @ step, latest.sums + growth, sample.stamp - latest.stamp)
        self._previous, self._first_track = sample, min(self._first_track, fix.track)
        self.fixes.add(fix, sample.odom_T_base, is_break=self.resets > resets)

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
            self.fixes.note_run(query.run, fix.track)
        return fix

    def locate(self, keyframe: KeyframeRef) -> Fix | None:
        found = (self.fixes.at(track, keyframe.stamp) for track in self.fixes.tracks_of(keyframe.run))
        return next(filter(None, found), None)

    def _earliest_track(self, query: KeyframeRef) -> int:
        if self._last_query is None:
            return int(self._first_track)
        last, track = self._last_query
        return track + 1 if query.run != last.run and query.stamp < last.stamp - TIME_JUMP else track

    def _search(self, query: KeyframeRef, earliest: int) -> Fix | None:
        assert self.latest is not None
        found = (self.fixes.at(track, query.stamp) for track in range(earliest, self.latest.track + 1))
        return next(filter(None, found), None)

    def _resumable(self, stored: Fix, sample: OdometrySample) -> OdometrySample | None:
        """The last sample before a restart, if the source has carried on from it."""
        last = OdometrySample(stored.stamp, self.fixes.source_pose, math.inf, math.inf, sample.frame_id)
        is_soon = 0 < sample.stamp - last.stamp < _MAX_RESTART_GAP
        return (
            last
            if is_soon and not self._is_reset(last, sample, between(last.odom_T_base, sample.odom_T_base))
            else None
        )

    def _step(self, previous: OdometrySample, sample: OdometrySample) -> tuple[np.ndarray, list[float]]:
        """The motion between two samples, and what it adds to `Fix.sums`."""
        seconds, step = (sample.stamp - previous.stamp) / SECOND, between(previous.odom_T_base, sample.odom_T_base)
        if self._is_reset(previous, sample, step):
            # The frame moved, not the robot: it is still about where it was.
            self.resets += 1
            doubt = [min(0.05 + seconds, math.pi) ** 2, (0.1 + max(self._speed or 0, 1) * seconds) ** 2]
            return np.eye(4), [*doubt, *doubt, 0]
        rotation, translation, distance = worst = self._worst_of(step)
        self._speed = distance / seconds
        # Sources report zero, a constant or a placeholder as often as the truth. Only a variance's growth counts.
        turned = sample.rotation_variance - previous.rotation_variance
        moved = sample.translation_variance - previous.translation_variance
        return step, [
            turned if 0 < turned < rotation else rotation,
            moved if 0 < moved < translation else translation,
            *worst,
        ]

    def _worst_of(self, step: np.ndarray) -> list[float]:
        """The variances of rotation and translation by the drift settings, and the distance."""
        (per_metre, per_radian, along), distance = self._drifts, distance_of(step)
        return [per_metre * distance + per_radian * angle_of(step), along * distance, distance]

    def _is_reset(self, previous: OdometrySample, sample: OdometrySample, step: np.ndarray) -> bool:
        seconds, distance = (sample.stamp - previous.stamp) / SECOND, distance_of(step)
        speed = _MAX_SPEED if self._speed is None else min(self._speed + _MAX_ACCELERATION * seconds, _MAX_SPEED)
        at_origin = distance_of(sample.odom_T_base) < 1e-3 and angle_of(sample.odom_T_base) < 1e-3
        coasted = 2 * (self._speed or 0) * seconds if seconds <= self._settings.odom_max_gap else 0
        return (
            sample.frame_id != previous.frame_id
            or sample.translation_variance - previous.translation_variance >= _RESET_VARIANCE / 2
            or distance > _JUMP_METRES + speed * seconds
            or angle_of(step) > _JUMP_RADIANS + _MAX_TURN_RATE * seconds
            or (at_origin and distance > _JUMP_TO_ORIGIN_METRES + coasted)
        )
