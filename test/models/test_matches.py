"""Another recognizer's matches, weighed against the map and the route."""

import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pytest
from helpers import MOUNTAINS, ROOM, STREET, STREET_AGAIN, drive, read_out, run

from vpr_audit_ros import AuditError, Code, LoopCloser
from vpr_audit_ros.bringup.mission import Mission
from vpr_audit_ros.geometry.poses import between
from vpr_audit_ros.maps.store import KeyframeStore
from vpr_audit_ros.retrieval.stage import Retrieval
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import SECOND, Frame, Match

OWN = {"judge": "geometric", "recognizer": "matches"}


def test_matches_reach_a_stored_run_with_their_pose_and_id_and_nothing_else_goes_out(tmp_path):
    views, events = drive(), []
    with LoopCloser(map_path=tmp_path, judge="geometric") as closer:
        for n, (_, rgb, _) in enumerate(views[:12], 1):
            closer.add(rgb, n * SECOND)
    pose, covariance = between(views[9][0], views[21][0]), np.eye(6) * 0.01
    with LoopCloser(map_path=tmp_path, on_event=events.append, **OWN) as closer:
        assert not [closure for n, (_, rgb, _) in enumerate(views[12:], 101) for closure in closer.add(rgb, n * SECOND)]
        assert not closer.propose(104 * SECOND, 11 * SECOND, id="false")
        (closure,) = closer.propose(110 * SECOND + 10**8, 10 * SECOND, id="true", pose=pose, covariance=covariance)
        with pytest.raises(AuditError, match="6x6"):
            closer.propose(111 * SECOND, 11 * SECOND, pose=pose, covariance=np.eye(3))
    assert [(event.candidate_id, event.code) for event in events] == [("false", Code.REJECTED), ("true", Code.ACCEPTED)]
    assert closure.query.stamp == 110 * SECOND + 10**8 and closure.reference.run != closure.query.run
    assert np.array_equal(closure.pose.reference_T_query, pose) and np.array_equal(closure.pose.covariance, covariance)


def test_any_frame_of_a_quick_camera_can_be_named_though_few_are_kept(tmp_path):
    images = [image for image in (STREET, ROOM, STREET_AGAIN) for _ in range(30)]
    with LoopCloser(map_path=tmp_path, **OWN) as closer:
        for n, image in enumerate(images, 1):
            closer.add(image.data, n * SECOND // 30)
        assert not closer.propose(50 * SECOND // 30, 25 * SECOND // 30)
        (closure,) = closer.propose(88 * SECOND // 30, 25 * SECOND // 30)
        describer = closer.retrieval.retriever.describer.name
    assert (closure.query.stamp, closure.reference.stamp) == (88 * SECOND // 30, 25 * SECOND // 30)
    assert len(KeyframeStore(str(tmp_path), describer)) == 3


@pytest.mark.parametrize(("launch", "second", "carries_on"), [("one", 3, True), ("two", 3, False), ("one", 1, False)])
def test_retrieval_carries_its_run_on_within_one_launch_while_time_goes_on(tmp_path, launch, second, carries_on):
    settings = Settings(recognizer="matches", map_path=str(tmp_path))
    before = Retrieval(settings, Mission("/launch_one"))
    first, _ = (before.process(Frame(n * SECOND, image)).keyframe for n, image in ((1, STREET), (2, ROOM)))
    before.close()
    after = Retrieval(settings, Mission(f"/launch_{launch}"))
    frames = (Frame(second * SECOND + tick, MOUNTAINS) for tick in (0, 1))
    new = after.process(next(each for frame in frames for each in after.selector.in_order(frame))).keyframe
    assert (new.run == first.run, new.id) == (carries_on, 2 * carries_on)
    assert after.matches.candidate(Match(second * SECOND, 2 * SECOND)).reference.image == ROOM


@pytest.mark.parametrize("rerank", [True, False])
def test_a_map_of_format_1_that_was_made_for_matches_opens_whole(tmp_path, rerank):
    folder = shutil.copytree(Path(__file__).parents[1] / "matches_map_format_1", tmp_path / "map")
    with LoopCloser(map_path=folder, rerank=rerank, **OWN) as closer:
        closer.add(STREET_AGAIN.data, 9 * SECOND)
        assert not closer.propose(9 * SECOND, 2 * SECOND) and closer.propose(9 * SECOND, SECOND)
    assert sqlite3.connect(folder / "keyframes.sqlite").execute(
        "SELECT count(descriptor) FROM keyframes"
    ).fetchone() == (3,)


def test_eval_takes_matches_between_two_folders(loop_folder, tmp_path):
    for n in range(24):
        (folder := tmp_path / ("map" if n < 12 else "query")).mkdir(exist_ok=True)
        shutil.copy(loop_folder / f"{n}.jpg", folder)
    (tmp_path / "m.csv").write_text("query,reference,id\n21.jpg,9.jpg,=true\n15.jpg,10.jpg,\n")
    folders = "--queries", tmp_path / "query", "--references", tmp_path / "map"
    assert run("eval", *folders, "--matches", tmp_path / "m.csv", "--judge=geometric", "--out", tmp_path) == 0
    assert [(row["id"], row["code"]) for row in read_out(tmp_path)[1]] == [("2", "rejected"), ("'=true", "accepted")]
