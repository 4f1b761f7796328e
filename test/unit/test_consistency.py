"""A robot goes twice round a circle of 100 one-metre steps, so step n + 100 revisits step n."""

import gc
import math

import numpy as np
import pytest
from helpers import ref

from vpr_audit_ros.demo.drive import planar_pose
from vpr_audit_ros.gate.admission import Admission
from vpr_audit_ros.gate.blocking import Blocked
from vpr_audit_ros.geometry.poses import between
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import SECOND, Closure, OdometrySample, RelativePose

TIGHT = np.diag([0.03**2] * 3 + [0.01**2] * 3)


def poses(bias=0.0, count=200):
    step = planar_pose(1, 0, 2 * math.pi / 100 + bias)
    return [planar_pose(3, 1, 0.3) @ np.linalg.matrix_power(step, n) for n in range(count)]


class Rig:
    def __init__(self, **changes):
        self.admission = Admission(Settings(use_odom=True, **changes))
        self.odometry = self.admission.consistency.odometry

    def drive(self, track, start=0, variance=lambda _: 0.0):
        for n, pose in enumerate(track, start):
            self.odometry.add(OdometrySample(n * SECOND, pose, variance(n), variance(n)))
        return self

    def offer(self, query, reference, pose=None, runs=("run", "run"), metric=True):
        measured = RelativePose(np.eye(4) if pose is None else pose, TIGHT) if metric else None
        closure = Closure(str(query), ref(query, runs[0]), ref(reference, runs[1]), pose=measured)
        try:
            events = self.admission.expire(closure.query) + self.admission.admit(closure)
        except Blocked:
            return {query: "BLOCKED"}
        return {int(event.candidate_id): event.state.name for event in events}


@pytest.mark.parametrize("variance", [lambda _: 0.0, lambda _: 1e6, lambda n: 50.0 * n, lambda _: -1.0])
def test_a_large_correction_is_held_until_another_agrees(variance):
    rig = Rig().drive(poses(bias=0.0015), variance=variance)
    assert rig.offer(60, 40) == {60: "BLOCKED"}
    assert rig.offer(105, 5) == {105: "HELD"}
    assert rig.offer(107, 7) == {105: "FORWARDED", 107: "FORWARDED"}
    assert rig.offer(110, 10) == {110: "FORWARDED"}


def test_a_fault_while_a_partner_is_released_blocks_only_that_partner(monkeypatch):
    rig = Rig().drive(poses(bias=0.0015))
    add = rig.admission.consistency.add

    def fail_on_the_partner(link):
        if link.query.stamp == 105 * SECOND:
            raise RuntimeError("indeterminate system")
        add(link)

    monkeypatch.setattr(rig.admission.consistency, "add", fail_on_the_partner)
    assert rig.offer(105, 5) == {105: "HELD"}
    assert rig.offer(107, 7) == {105: "BLOCKED", 107: "FORWARDED"} and not rig.admission.held


def test_a_held_closure_expires_beside_one_that_disagrees():
    rig = Rig().drive(poses(bias=0.0015))
    assert rig.offer(105, 5) == {105: "HELD"}
    assert rig.offer(106, 6, planar_pose(1.5, 0, 0)) == {106: "HELD"}
    assert rig.offer(130, 30) == {105: "EXPIRED", 106: "EXPIRED", 130: "HELD"}


def test_false_closures_that_agree_with_each_other_do_not_pass():
    rig = Rig().drive(poses())
    assert [rig.offer(n, n - 85) for n in range(100, 105)] == [{n: "BLOCKED"} for n in range(100, 105)]


def test_earlier_closures_tighten_the_test():
    shifted = planar_pose(1.5, 0, 0)
    assert Rig().drive(poses()).offer(111, 11, shifted) == {111: "HELD"}
    rig = Rig().drive(poses())
    assert rig.offer(110, 10) == {110: "FORWARDED"} and rig.offer(111, 11, shifted) == {111: "BLOCKED"}


def test_a_closure_with_no_pose_is_tested_on_position():
    rig = Rig().drive(poses())
    assert rig.offer(90, 40, metric=False) == {90: "BLOCKED"} and rig.offer(105, 4, metric=False) == {105: "FORWARDED"}


@pytest.mark.parametrize("new_origin", [np.eye(4), planar_pose(500, -80, 2)])
def test_the_test_stays_in_force_across_a_reset(new_origin):
    true = poses()
    rig = Rig().drive(true[:50] + [new_origin @ between(true[50], pose) for pose in true[50:]])
    assert rig.odometry.resets == 1
    assert rig.offer(95, 70) == {95: "BLOCKED"} and rig.offer(56, 42) == {56: "BLOCKED"}
    assert rig.offer(105, 5) | rig.offer(106, 6) == {105: "FORWARDED", 106: "FORWARDED"}


def test_lost_odometry_blocks_until_it_is_back():
    track = poses()
    track[103:108] = [np.full((4, 4), np.nan)] * 5
    rig = Rig().drive(track)
    assert rig.offer(105, 5) == {105: "BLOCKED"} and rig.offer(110, 10) == {110: "FORWARDED"}


def test_an_unknown_earlier_run_needs_two_neighbouring_closures():
    rig, runs = Rig().drive(poses()), ("today", "yesterday")
    assert rig.offer(10, 70, runs=runs) == {10: "HELD"} and rig.offer(11, 30, runs=runs) == {11: "HELD"}
    assert rig.offer(12, 31, runs=runs) == {11: "FORWARDED", 12: "FORWARDED"}


@pytest.mark.parametrize("restart", [False, True])
def test_a_stored_run_is_joined_and_then_tested_against(tmp_path, restart):
    """Today's stamps repeat yesterday's, and today's step n is at yesterday's n + 20."""
    true, runs = poses(), ("today", "yesterday")
    rig = Rig(map_path=str(tmp_path)).drive(true[:100])
    rig.odometry.locate_query(ref(99, "yesterday"))
    if restart:
        del rig
        gc.collect()  # closes its files, as the end of a process would
        rig = Rig(map_path=str(tmp_path))
    rig.drive([between(true[20], pose) for pose in true[20:90]])
    assert rig.offer(5, 25, runs=runs) == {5: "HELD"}
    assert rig.offer(6, 26, runs=runs) == {5: "FORWARDED", 6: "FORWARDED"}
    assert rig.offer(30, 80, runs=runs) == {30: "BLOCKED"} and rig.offer(31, 51, runs=runs) == {31: "FORWARDED"}


@pytest.mark.parametrize("stored", [False, True])
def test_a_restart_never_lets_a_closure_skip_the_test(tmp_path, stored):
    changes = {"map_path": str(tmp_path)} if stored else {}
    Rig(**changes).drive(poses()[:60]).odometry.locate_query(ref(50))
    gc.collect()
    rig = Rig(**changes).drive(poses()[63:], start=63)
    assert rig.offer(90, 40) | rig.offer(91, 41) == {90: "BLOCKED", 91: "BLOCKED"}
    assert rig.offer(105, 5) == {105: "FORWARDED" if stored else "BLOCKED"}
