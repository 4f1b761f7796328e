"""Only a forwarded closure changes what the map believes."""

import contextlib
import sqlite3

import cv2
import numpy as np
import pytest
from helpers import CAMERA, MOUNTAINS, ROOM, STREET, drive, ref, run, view
from twins import position_at, unpack_format_2

from vpr_audit_ros import LoopCloser
from vpr_audit_ros.geometry.poses import between, distance_of
from vpr_audit_ros.maps.info import describe_map
from vpr_audit_ros.maps.places import Places
from vpr_audit_ros.maps.store import KeyframeStore
from vpr_audit_ros.types import SECOND, Closure, Keyframe

FIRST_LAP = [rgb for _, rgb, _ in drive()[:12]]


def test_a_twin_that_the_gate_blocks_stays_apart_and_where_it_is(tmp_path):
    """Odometry says that the robot went on, while the camera sees the same corridor again."""
    places = [(x, 16, np.pi) for x in np.arange(23, 15, -0.8)]
    rig = {"map_path": tmp_path, "recent_keyframes": 6, "camera_mounting": "0.3 0.1 1.1 -0.5 0.5 -0.5 0.5"}
    verdicts = []
    with LoopCloser(judge="geometric", on_verdict=verdicts.append, **rig) as closer:
        for n, place in enumerate(places * 2):
            _, rgb, depth = view(*place, evening=n >= 10)
            assert not closer.add(rgb, depth=depth, camera=CAMERA, odometry=[0.8 * n, 0, 0, 0, 0, 0, 1])
    assert sum(verdict.confidence > 0.99 for verdict in verdicts) >= 5
    assert run("map", "prune", tmp_path, "--redundant") == 0
    with contextlib.closing(KeyframeStore(str(tmp_path), None)) as store:
        assert [entry.place for entry in store.entries()] == list(range(20))
        assert store.chain_pose(5).origin != store.chain_pose(15).origin


def test_prune_drops_nothing_on_looks_alone(tmp_path):
    for _ in range(2):
        with LoopCloser(judge="geometric", recognizer="matches", map_path=tmp_path) as closer:
            for rgb in FIRST_LAP:
                closer.add(rgb)
    assert run("map", "prune", tmp_path, "--redundant") == 0 and describe_map(tmp_path)["keyframes"] == 24


def test_laps_keep_closing_and_a_changed_view_is_stored_each_time(tmp_path):
    """Each lap is a new run from the same dock. In one view, another thing hangs on the wall each time."""
    things = [
        cv2.resize(each.rgb()[top : top + 160, :200], (110, 130))
        for each in (STREET, ROOM, MOUNTAINS)
        for top in (0, 170)
    ]
    closed = []
    for lap in range(10):
        views = [rgb.copy() for rgb in FIRST_LAP]
        if lap in (7, 8, 9):
            views[8][40:170, :110] = things[2 * (lap - 7) + 1]
        with LoopCloser(judge="geometric", map_path=tmp_path, cache=tmp_path / "cache") as closer:
            closed.append([closure.query.id for rgb in views for closure in closer.add(rgb)])
    with contextlib.closing(KeyframeStore(str(tmp_path), None, read_only=True)) as store:
        stored = [entry.ref.id for entry in store.entries()]
    assert min(map(len, closed[1:])) >= 9 and all(8 in each for each in closed[7:])
    assert stored.count(8) == 4 and len(stored) < 3 * 12


@pytest.mark.parametrize(
    ("length", "is_proposed", "is_joined"), [(8, True, True), (20, True, False), (20, False, True)]
)
def test_a_closure_joins_the_keyframes_that_led_to_it_unless_the_gate_refused_many(length, is_proposed, is_joined):
    store = KeyframeStore()
    for number in range(100):
        store.add(Keyframe(ref(number), STREET))
    for number in range(80 - length, 80):
        store.places.note_fits(number, [0, number - 50])
        if is_proposed:
            store.places.note_sure_proposal(number)
    assert all(entry.place == entry.row for entry in store.entries())
    store.add_closure(Closure("a", ref(80), ref(30)))
    revisits = {entry.row: entry.place for entry in store.entries() if entry.place != entry.row}
    assert revisits == {row: row - 50 for row in range(80 - length * is_joined, 81)}


def test_a_rare_match_closes_on_a_third_visit_too():
    with LoopCloser(judge="geometric", recognizer="matches", recent_keyframes=6) as closer:
        for _, rgb, _ in [*drive(), *drive()[:12]]:
            closer.add(rgb)
            if closer.retrieval.selector.last.id == 22:
                assert closer.propose(23 * SECOND, 11 * SECOND)
        assert closer.propose(28 * SECOND, 16 * SECOND)


def tables_of(folder):
    """What users stored, as opposed to what was believed of it."""
    with contextlib.closing(sqlite3.connect(folder / "keyframes.sqlite")) as db:
        columns = {"keyframes": "row, run, id, stamp, digest, descriptor", "spots": "row, pose"}
        names = "keyframes", "images", "patches", "views", "spots", "closures"
        return {
            name: db.execute(f"SELECT {columns.get(name, '*')} FROM {name} ORDER BY 1").fetchall() for name in names
        }


def test_a_map_of_format_2_opens_whole_and_its_twins_come_apart(tmp_path):
    folder = unpack_format_2(tmp_path / "map")
    before, info = tables_of(folder), describe_map(folder)
    with contextlib.closing(sqlite3.connect(folder / "keyframes.sqlite")) as db:
        assert db.execute("SELECT place, origin FROM keyframes JOIN spots USING (row) WHERE row = 25").fetchone() == (
            5,
            0,
        )
    assert (info["format"], info["keyframes"], info["closures"]) == (2, 60, 6)
    LoopCloser(judge="geometric", map_path=folder, use_odom=True).close()
    assert tables_of(folder) == before and describe_map(folder)["format"] == 3

    with contextlib.closing(KeyframeStore(str(folder), None)) as store:
        entries = {entry.row: entry for entry in store.entries()}
        where = {row: position_at(entry.ref.stamp) for row, entry in entries.items()}
        revisits = [entry for entry in entries.values() if entry.place != entry.row]
        assert len(revisits) >= 4 and all(np.linalg.norm(where[each.row] - where[each.place]) < 2 for each in revisits)
        chained = {row: store.chain_pose(row) for row in entries}
    on_one_chain = [(a, b) for a in chained for b in chained if a < b and chained[a].origin == chained[b].origin]
    errors = [
        distance_of(between(chained[a].pose, chained[b].pose)) - np.linalg.norm(where[a] - where[b])
        for a, b in on_one_chain
    ]
    assert len(errors) > 30 and np.abs(errors).max() < 1


def test_an_interrupted_upgrade_from_format_2_is_made_again(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    folder = unpack_format_2(tmp_path / "map")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Places, "join", interrupt)
        KeyframeStore(str(folder), None)
    assert describe_map(folder)["format"] == 2
    with contextlib.closing(KeyframeStore(str(folder), None)) as store:
        places, looks, _, _ = store.survey(np.array([25]), "", 0, 0)
    assert (places[0], looks[0]) == (25, 5)
