"""Other recognizers' matches: finding their images, their poses and ids at the gate, and files of them."""

import os
import subprocess
import sys

import numpy as np
import pytest
from helpers import MOUNTAINS, ROOM, STREET, candidate, ref, rgbd_keyframe
from test_gate import Rig

from vpr_audit_ros.demo.drive import planar_pose
from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.evaluation.match_files import Frames, read_matches
from vpr_audit_ros.geometry.poses import numbers_of, proposed_pose
from vpr_audit_ros.images.codec import encode_jpeg
from vpr_audit_ros.maps.store import KeyframeStore
from vpr_audit_ros.retrieval.backlog import Backlog
from vpr_audit_ros.retrieval.keyframes import KeyframeSelector
from vpr_audit_ros.retrieval.matches import Matches
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.sources.base import MatchSchedule
from vpr_audit_ros.types import SECOND, Candidate, Code, Frame, Keyframe, Match, OdometrySample, Sighting

MS = SECOND // 1000
AHEAD = (0.5, 0, 0, 0, 0, 0, -1)


def stream(**settings):
    store, selector = KeyframeStore(), KeyframeSelector(0.2, every_view=True)
    matches = Matches(Settings(**settings), store, selector, lambda *rows: Candidate("", *map(store.keyframe, rows)))
    return matches, store, lambda stamp, image: store.add(selector.select(Frame(stamp, image)))


def test_a_match_waits_for_its_images_and_holds_up_no_other():
    matches, _, show = stream()
    show(SECOND, STREET)
    never, early = Match(9 * SECOND, SECOND), Match(2 * SECOND, SECOND, id="mine")
    for match in (never, early):
        matches.add(match, arrived=0)
    assert matches.take(heard_until=2) == []
    show(2 * SECOND, ROOM)
    assert matches.take(heard_until=2) == [early] and matches.take(heard_until=3) == [never]
    found, lost = matches.candidate(early), matches.candidate(never)
    assert (found.id, found.query.image, found.reference.image) == ("mine", ROOM, STREET)
    rig = Rig()
    assert rig.offer(lost) == [(lost.id, "BLOCKED")] and rig.events[0].code == Code.NO_IMAGE


@pytest.mark.parametrize(("ms", "image"), [(1090, STREET), (1110, ROOM), (1340, ROOM), (1360, None), (840, None)])
def test_a_lidars_stamp_takes_the_nearest_image_within_the_tolerance(ms, image):
    matches, _, show = stream()
    show(1000 * MS, STREET), show(1200 * MS, ROOM)
    query = matches.candidate(Match(ms * MS, SECOND)).query
    assert (query.image.data, query.ref.stamp) == (image.data if image else b"", ms * MS)


@pytest.mark.parametrize(("pose", "ms"), [(None, 1000), (proposed_pose(AHEAD), 1050)])
def test_a_candidate_has_the_stamps_at_which_its_pose_will_hold(pose, ms):
    matches, store, _ = stream()
    store.add(rgbd_keyframe(1, 20, 16, np.pi))
    assert matches.candidate(Match(1050 * MS, SECOND, pose=pose)).query.ref.stamp == ms * MS


def test_an_earlier_run_answers_only_for_stamps_that_this_one_lacks():
    matches, store, show = stream()
    for number in (1, 7):
        store.add(Keyframe(ref(number, "monday"), MOUNTAINS))
    show(SECOND + 20 * MS, STREET)
    assert [matches.candidate(Match(SECOND, n * SECOND)).reference.image for n in (1, 7)] == [STREET, MOUNTAINS]


def test_a_quick_camera_gives_few_keyframes_but_no_new_view_is_passed_over():
    selector, rgb = KeyframeSelector(0.2, every_view=True), STREET.rgb()
    panning = [Frame(n * SECOND // 30, encode_jpeg(rgb[:, 2 * n : 2 * n + 320])) for n in range(60)]
    assert 5 <= sum(selector.select(frame) is not None for frame in panning) <= 12
    assert all(selector.select(Frame(3 * SECOND + n * 60 * MS, each)) for n, each in enumerate((ROOM, MOUNTAINS, ROOM)))


@pytest.mark.parametrize(("rate", "seconds_each", "warned"), [(30, 0.22, False), (30, 0.6, True)])
def test_a_slow_machine_thins_a_video_evenly_and_stays_near_it(rate, seconds_each, warned):
    backlog, taken, fine = Backlog(Settings(recognizer="matches")), [], []
    for n in range(1, 120 * rate):
        fine.append(backlog.add(Frame(n * SECOND // rate, STREET)))
        if n / rate > seconds_each * len(taken):
            taken.append(backlog.take().stamp / SECOND)
    assert len(backlog) < 40 and np.diff(taken).max() < seconds_each + 0.1 and all(fine) != warned


def test_a_burst_of_the_users_own_keyframes_is_kept_whole():
    backlog = Backlog(Settings(recognizer="matches"))
    assert all(backlog.add(Frame(n * SECOND, STREET)) for n in range(200)) and len(backlog) == 200


def sight(rig, number, place, log_odds):
    rig.gate.add_sighting(Sighting(ref(number), ref(place), log_odds))
    return rig.step()


@pytest.mark.parametrize(
    ("route", "state"),
    [
        ([(2, 9.0)], "FORWARDED"),
        ([(2, 1.0), (30, 9.0), (4, 2.0), (5, 9.0)], "FORWARDED"),
        ([(2, -1.0), (3, -1.0), (4, 9.0)], "EXPIRED"),
        ([(30, 9.0), (31, 9.0)], "EXPIRED"),
        ([(n, 3.0) for n in range(2, 13)] + [(13, 9.0)], "EXPIRED"),
    ],
)
@pytest.mark.parametrize("late", [False, True])
def test_the_route_bears_out_a_lone_doubtful_match_whenever_that_comes(route, state, late):
    rig = Rig(recognizer="matches")
    rig.independent = False
    match, seen = candidate("a", 50, 1, log_odds=3.5, on_route=True), [(0, 9.0), (1, 1.0), *route, *[(99, -9.0)] * 30]
    for number, (place, log_odds) in enumerate(seen, 49):
        sight(rig, number, place, log_odds)
        if number == (65 if late else 50):
            rig.offer(match)
    assert [event.state.name for event in rig.events if event.state.name != "HELD"] == [state]


def driven(metres, **settings):
    rig = Rig(recognizer="matches", use_odom=True, **settings)
    for second in range(60):
        rig.gate.add_odometry(OdometrySample(second * SECOND, planar_pose(metres * min(second, 50) / 50, 0, 0)))
    return rig


@pytest.mark.parametrize(
    ("metres", "pose", "code"),
    [
        (0.5, proposed_pose(AHEAD), Code.ACCEPTED),
        (0.5, proposed_pose(AHEAD, np.diag([1e-4, 1e-4, 0, 1e9, 1e9, 1e-4])), Code.ACCEPTED),
        (4.0, proposed_pose(AHEAD), Code.CONTRADICTS_ODOMETRY),
        (4.0, None, Code.ACCEPTED),
        (0.5, proposed_pose([0] * 7), Code.BAD_CANDIDATE),
        (0.5, proposed_pose(AHEAD, -np.eye(6)), Code.BAD_CANDIDATE),
        (0.5, proposed_pose(AHEAD, np.full(36, np.nan)), Code.BAD_CANDIDATE),
    ],
)
def test_a_proposed_pose_is_tested_in_full_and_comes_back_unchanged(metres, pose, code):
    rig = driven(metres)
    rig.offer(candidate("a", 50, 1, pose=pose))
    (event,) = rig.events
    assert event.code == code and (not event.closure or event.closure.pose is pose)


@pytest.mark.parametrize(("place", "states"), [(0, ["FORWARDED"]), (30, ["HELD", "EXPIRED"])])
def test_one_match_moves_the_map_only_if_the_route_agrees(place, states):
    rig = driven(9, translation_drift=1.0)
    sight(rig, 49, place, 9.0)
    rig.offer(candidate("a", 50, 1, pose=proposed_pose(AHEAD)))
    rig.step(seconds=11)
    assert [event.state.name for event in rig.events] == states


def test_a_match_that_reuses_an_id_is_refused_aloud():
    rig = Rig(recognizer="matches")
    assert rig.offer(candidate("a")) + rig.offer(candidate("a", 60)) == [("a", "FORWARDED"), ("a", "BLOCKED")]


def read(tmp_path, text, has_clock=True, encoding="utf-8"):
    (tmp_path / "matches.csv").write_text(text, encoding)
    frames = Frames({str(tmp_path / f"cam/f{n}.jpg"): (100 + n) * SECOND for n in range(9)}, 0.15)
    return read_matches(str(tmp_path / "matches.csv"), frames, frames, has_clock)


@pytest.mark.parametrize(
    "cells", ["f5.jpg,cam\\F1.JPG", "f5,f1", "105000000000,101000000000", "105.0,101", "1.05e2,101."]
)
@pytest.mark.parametrize(("separator", "encoding"), [(",", "utf-8"), (";", "utf-8-sig"), ("\t", "utf-8")])
def test_a_file_of_matches_as_people_save_it(tmp_path, cells, separator, encoding):
    text = f"Query,Reference,x,y,z,qx,qy,qz,qw,score\r\n{cells},0.5,0,0,0,0,0,-1,0.9\r\n\r\n{cells},,,,,,,,\r\n"
    first, second = read(tmp_path, text.replace(",", separator), encoding=encoding)
    assert (first.query_stamp, first.reference_stamp, first.score) == (105 * SECOND, 101 * SECOND, 0.9)
    assert numbers_of(first.pose) == AHEAD and second.pose is None


@pytest.mark.parametrize(
    ("text", "has_clock", "cause"),
    [
        ("a,b\nf5,f1", True, "header 'query,reference'"),
        ("query,reference\nf5,f77.jpg", True, "line 2: 'f77.jpg'"),
        ("query,reference\n105,101", False, "line 2: '105'"),
        ("query,reference\n5.0,1.0", True, "stamps run from 100000000000"),
        ("query,reference,x,y\nf5,f1,1,2", True, "z is missing"),
        ("query,reference,x,y,z,qx,qy,qz,qw\nf5,f1,1,2,3,0,0,0,0", True, "unit quaternion"),
    ],
)
def test_a_bad_file_of_matches_names_its_fault(tmp_path, text, has_clock, cause):
    with pytest.raises(AuditError, match=cause):
        read(tmp_path, text, has_clock)


def test_recorded_matches_fall_due_in_time_and_under_ids_of_their_own():
    schedule = MatchSchedule([Match(9 * SECOND, 0, id="a"), Match(0, 5 * SECOND, id="a"), Match(5 * SECOND, 0)])
    found = [[match.id for match in schedule.due(second * SECOND)] for second in (4, 5, 9)]
    assert found == [[], ["a/2", "3"], ["a"]]


def test_a_missions_folder_is_private_and_goes_with_it_however_it_ends(tmp_path):
    def launch():
        script = "from vpr_audit_ros.bringup.mission import Mission; print(Mission.begin().folder, flush=True); input()"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        process = subprocess.Popen([sys.executable, "-c", script], env=os.environ | {"TMPDIR": str(tmp_path)}, **pipes)
        return process, tmp_path / process.stdout.readline().strip()

    (killed, _), (living, its_folder) = launch(), launch()
    assert len(list(tmp_path.iterdir())) == 2 and its_folder.stat().st_mode & 0o077 == 0
    killed.kill()
    killed.communicate()
    launch()[0].communicate("\n")
    assert list(tmp_path.iterdir()) == [its_folder]
    living.communicate("\n")
    assert not list(tmp_path.iterdir())
