"""Faults of the odometry against twin places, in the simulated drives of benchmarks/recovery.py."""

import numpy as np
import pytest
from recovery import LAP, Drive, laps, shifted, slipped, twin

from vpr_audit_ros.demo.drive import planar_pose


def longest_gap(drive, passed):
    return np.diff([LAP, *sorted(passed), len(drive.truth)]).max()


@pytest.mark.parametrize("seed", range(100, 104))
@pytest.mark.parametrize("lap", [0, 1])
def test_closures_resume_soon_after_a_slip(seed, lap):
    drive = slipped(seed, lap * LAP + 5, (lap + 1) * LAP, count=3)
    assert longest_gap(drive, drive.revisit()) < LAP / 4 and not drive.consistency.dispute
    assert not drive.offer(3 * LAP, 10, np.eye(4))  # and the test is in force again


def test_a_slip_is_named_with_its_moment():
    drive = Drive(laps(2), 0, LAP + 10, planar_pose(0, 0, np.radians(15)))
    drive.revisit()
    assert drive.consistency.overruled == [
        f"8 closures overruled odometry: it slipped near the stamp {(LAP + 10) * 10**9}"
    ]


@pytest.mark.parametrize("seed", range(100, 103))
def test_closures_resume_within_a_lap_under_an_overconfident_covariance(seed):
    drive = Drive(laps(3), seed, confidence=1e-3)
    assert longest_gap(drive, drive.revisit()) < LAP and "overconfident" in drive.consistency.overruled[0]


@pytest.mark.parametrize("seed", range(100, 103))
def test_twins_stay_blocked_however_long_they_agree(seed):
    assert {twin(seed, 4, confidence=1), twin(seed, 10, confidence=0), shifted(seed, 5)} == {(0, 0)}


def test_what_the_data_cannot_decide_is_left_to_the_operator():
    """The robot is carried 8 m aside and turned round."""
    drive = Drive(laps(3), 0, LAP + 20, planar_pose(0, 8, 3))
    assert not drive.consistency.trust_closures()
    passed = [query for n in range(LAP, 2 * LAP, 2) for query in drive.offer(n, n - LAP)]
    assert max(passed) < LAP + 20 and "50 strong closures" in drive.consistency.dispute
    assert drive.consistency.trust_closures() and not drive.consistency.dispute
    assert len(drive.revisit(start=2 * LAP)) >= 58 and not drive.offer(3 * LAP, 10, np.eye(4))


def test_a_closure_where_odometry_says_ends_the_dispute():
    drive = Drive(laps(2), 0)
    assert not any(drive.offer(n, n - LAP + 60, np.eye(4)) for n in range(LAP, LAP + 20, 2))
    assert drive.consistency.dispute
    assert drive.offer(LAP + 20, 20) + drive.offer(LAP + 22, 22) and not drive.consistency.dispute


def test_the_graph_grows_with_the_ground_and_not_with_the_laps():
    drive, sizes = Drive(laps(12), 0), []
    for n in range(LAP, 12 * LAP, 3):
        drive.offer(n, n % LAP)
        sizes.append(len(drive.consistency.graph))
    assert sizes[-1] - sizes[-3 * LAP // 3] < sizes[LAP // 3] / 4


def test_a_cycle_that_would_close_for_any_two_closures_is_no_agreement():
    drive = Drive(laps(12), 0)
    assert not drive.offer(11 * LAP, 10, np.eye(4)) + drive.offer(11 * LAP + 2, 6 * LAP + 8, np.eye(4))
    assert len(drive.admission.held) == 2
