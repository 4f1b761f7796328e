import contextlib
import itertools
import sqlite3

import numpy as np
import pytest
from helpers import ref

from vpr_audit_ros.demo.drive import planar_pose
from vpr_audit_ros.geometry.poses import angle_of, between, distance_of
from vpr_audit_ros.odometry import fixes
from vpr_audit_ros.odometry.drift import Drift
from vpr_audit_ros.odometry.log import OdometryLog
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import SECOND, OdometrySample

TICK = SECOND // 100


def winding(count):
    """At 100 Hz: it drives for 20 s, and then stands."""
    poses = [planar_pose(3, 1, 0.3)]
    for n in range(1, count):
        poses.append(poses[-1] @ planar_pose(0.01, 0, 0.002 * np.sin(n / 300)) if n < 2000 else poses[-1])
    return poses


def logged(poses, folder=""):
    log = OdometryLog(Settings(), str(folder))
    for n, pose in enumerate(poses):
        log.add(OdometrySample(n * TICK, pose))
    return log


def assert_holds(log, poses):
    errors = [between(pose, log.fixes.at(0, n * TICK).pose) for n, pose in enumerate(poses)]
    assert max(map(distance_of, errors)) < 0.01 and max(map(angle_of, errors)) < np.radians(0.2)


def test_few_fixes_are_kept_and_every_moment_can_be_found_after_a_restart(tmp_path):
    poses = winding(6000)
    logged(poses, tmp_path).close()
    log = OdometryLog(Settings(), str(tmp_path))
    assert_holds(log, poses)
    assert len(list(log.fixes.history())) < 100 and log.fixes.at(0, 6000 * TICK) is None


def test_noise_does_not_fill_the_store():
    noise = np.random.default_rng(0).normal(0, 0.02, (6000, 3))
    assert len(list(logged([planar_pose(1 + x, y, turn) for x, y, turn in noise]).fixes.history())) < 60 * 5 + 110


def test_a_long_stretch_has_the_covariance_of_its_steps():
    log = logged(winding(2000))
    drift, kept = Drift(log.fixes), list(log.fixes.history())
    chained = drift.between(kept[0], kept[0])
    for start, end in itertools.pairwise(kept):
        chained = chained @ drift.between(start, end)
    whole = drift.between(kept[0], kept[-1])
    assert abs(whole.entropy - chained.entropy) < 0.1
    assert np.allclose(whole.covariance, chained.covariance, rtol=0.15, atol=2e-3)


def test_format_1_is_upgraded_whole_or_not_at_all(tmp_path, monkeypatch):
    poses = winding(3000)
    with sqlite3.connect(tmp_path / "odometry.sqlite") as db:
        db.executescript("""
            CREATE TABLE made_with (name TEXT PRIMARY KEY, value TEXT);
            CREATE TABLE fixes (track INTEGER, stamp INTEGER, numbers BLOB, PRIMARY KEY (track, stamp)) WITHOUT ROWID;
            CREATE TABLE runs (run TEXT, track INTEGER, PRIMARY KEY (run, track));
            INSERT INTO made_with VALUES ('format version', '1'); INSERT INTO runs VALUES ('run', 0), ('next', 1);
        """)
        for track, n in [(0, n) for n in range(3000)] + [(1, 0), (1, 100), (1, 900)]:
            rows = poses[n][:3].ravel()
            db.execute(
                "INSERT INTO fixes VALUES (?, ?, ?)", (track, n * TICK, np.r_[rows, n * 1e-7, n * 1e-5, rows].tobytes())
            )
    db.close()
    before, add = (tmp_path / "odometry.sqlite").stat().st_size, fixes.FixStore._add

    def add_until_cut(store, fix, *rest):
        if fix.stamp == 1500 * TICK:
            store._db.close()
            raise KeyboardInterrupt
        return add(store, fix, *rest)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(fixes.FixStore, "_add", add_until_cut)
        OdometryLog(Settings(), str(tmp_path))
    log = OdometryLog(Settings(), str(tmp_path))
    assert_holds(log, poses)
    assert log.locate(ref(10)).sums[fixes.STATED] == pytest.approx([1e-4, 1e-2])
    assert log.locate(ref(1, "next")) and log.locate(ref(5, "next")) is None  # the gap is still one
    assert (tmp_path / "odometry.sqlite").stat().st_size < before / 10


def test_nothing_is_interpolated_across_a_full_disk():
    poses = winding(1500)
    log = logged(poses[:500])
    log.fixes._db.executescript("PRAGMA query_only = ON")
    for n in range(500, 1000):
        with contextlib.suppress(sqlite3.Error):
            log.add(OdometrySample(n * TICK, poses[n]))
    log.fixes._db.executescript("PRAGMA query_only = OFF")
    for n in range(1000, 1500):
        log.add(OdometrySample(n * TICK, poses[n]))
    assert log.fixes.at(0, 750 * TICK) is None and np.allclose(
        log.fixes.at(0, 1200 * TICK).pose, poses[1200], atol=0.01
    )
