"""A second day against a stored map, and the `map` commands."""

import csv
import json
import shutil
import sqlite3
import subprocess
import sys

import numpy as np
import pytest
from helpers import CAMERA, MOUNTING, ROOT, drive, read_out, run

from vpr_audit_ros import AuditError, LoopCloser
from vpr_audit_ros.geometry.poses import between, pose_from_numbers, pose_to_numbers
from vpr_audit_ros.images.codec import encode_jpeg
from vpr_audit_ros.maps.info import describe_map
from vpr_audit_ros.maps.store import KeyframeStore
from vpr_audit_ros.types import SECOND

MONDAY, TUESDAY = drive()[:12], drive()[12:]


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


def visit(folder, cache, shots, with_rig=False, **settings):
    mounting = " ".join(map(str, pose_to_numbers(MOUNTING)))
    with LoopCloser(judge="geometric", map_path=folder, cache=cache, camera_mounting=mounting, **settings) as closer:
        return [
            closure
            for pose, rgb, depth in shots
            for closure in closer.add(
                encode_jpeg(rgb).data, **({"depth": depth, "camera": CAMERA, "odometry": pose} if with_rig else {})
            )
        ]


@pytest.fixture(scope="module")
def stored(tmp_path_factory, cache):
    folder = tmp_path_factory.mktemp("map")
    visit(folder, cache, MONDAY, with_rig=True, recent_keyframes=6)
    return folder


@pytest.fixture
def monday(stored, tmp_path):
    """Only the documented files."""
    (tmp_path / "map").mkdir()
    for name in ("keyframes.sqlite", "odometry.sqlite"):
        shutil.copy(stored / name, tmp_path / "map")
    return tmp_path / "map"


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize("by_permission", [False, True])
def test_a_read_only_map_is_localized_in_and_stays_as_it_is(monday, cache, by_permission):
    before = contents(monday)
    for path in (*monday.iterdir(), monday) if by_permission else ():
        path.chmod(0o555)
    closures = visit(monday, cache, TUESDAY, with_rig=True, map_read_only=not by_permission)
    assert len(closures) >= 8 and all(each.query.id == each.reference.id and each.pose for each in closures)
    assert contents(monday) == before


def test_readers_share_a_map_and_keep_a_writer_out(monday):
    readers = [KeyframeStore(str(monday), None, read_only=True) for _ in range(2)]
    with pytest.raises(AuditError, match="in use"):
        KeyframeStore(str(monday), None)
    assert readers[0].keyframe(3).image == readers[1].keyframe(3).image == encode_jpeg(MONDAY[3][1])


def test_a_map_that_is_partly_in_its_log_is_read_whole_and_left_alone(monday):
    script = "import os, sqlite3, sys; db = sqlite3.connect(sys.argv[1]); db.executescript(sys.argv[2]); os._exit(0)"
    change = "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; UPDATE keyframes SET run = 'logged'"
    subprocess.run([sys.executable, "-c", script, monday / "keyframes.sqlite", change], check=True)
    before = contents(monday)
    assert before["keyframes.sqlite-wal"] and [each["run"] for each in describe_map(monday)["runs"]] == ["logged"]
    assert contents(monday) == before


def test_eval_judges_closures_into_the_map_by_the_earlier_images(monday, cache, tmp_path):
    for day, shots in (("monday", MONDAY), ("tuesday", TUESDAY)):
        (tmp_path / day / "images").mkdir(parents=True)
        for n, (_, rgb, _) in enumerate(shots):
            (tmp_path / day / f"images/{n}.jpg").write_bytes(encode_jpeg(rgb).data)
    rows = (f"tuesday/images/{n}.jpg,monday/images/{n if n < 11 else 0}.jpg\n" for n in range(12))
    (tmp_path / "truth.csv").write_text("query,reference\n" + "".join(rows))
    before, options = contents(monday), ["--judge=geometric", "--baselines=none", "--cache", cache, "--out", tmp_path]
    options += [tmp_path / "tuesday/images", "--ground-truth", tmp_path / "truth.csv"]
    assert run("eval", *options, "--map-path", monday) == 0
    results, rows = read_out(tmp_path)
    summary, forwarded = results["summary"], [row for row in rows if row["forwarded"] == "true"]
    assert summary["revisits"] == 12 and summary["revisits_closed"] >= 7 and summary["false_forwarded"] == 1
    assert all(row["reference"] == row["query"].replace("tuesday", "monday") for row in forwarded[:-1])
    assert contents(monday) == before and run("eval", *options, "--map-path", tmp_path / "nowhere") == 2


def test_laps_add_no_copies_unless_the_gate_doubts_them(tmp_path, cache):
    rng, counts = np.random.default_rng(0), []
    laps = [
        [(pose, (rgb * gain).astype("u1"), depth) for pose, rgb, depth in MONDAY] for gain in rng.uniform(0.8, 1, 2)
    ]
    for lap in (MONDAY, *laps * 2):
        counts.append(len(visit(tmp_path / "map", cache, lap)))
    assert counts[-1] >= counts[1] >= 9 and describe_map(tmp_path / "map")["keyframes"] < 2 * 12
    # In one run, so that the copies go while it lasts.
    with LoopCloser(judge="geometric", cache=cache, recent_keyframes=6) as closer:
        counts = [sum(len(closer.add(encode_jpeg(shot[1]).data)) for shot in lap) for lap in (MONDAY, *laps * 4)]
        assert counts[-1] >= counts[1] >= 9 and len(closer.retrieval.retriever.store) < 2 * 12 + 30
    # Odometry says that this is the building's twin, 240 m away.
    beyond = pose_from_numbers([-2.5, 0, 0, 0, 0, 0, 1])
    with LoopCloser(judge="geometric", cache=cache, recent_keyframes=6, map_path=tmp_path / "twin") as closer:
        for n, (_, rgb, _) in enumerate(MONDAY + laps[0]):
            assert not closer.add(encode_jpeg(rgb).data, odometry=np.linalg.matrix_power(beyond, 8 * n))
    assert describe_map(tmp_path / "twin")["keyframes"] == 24


def test_info_and_export(monday, cache, tmp_path, capsys):
    closures = visit(monday, cache, TUESDAY, with_rig=True)
    assert run("map", "info", monday, "--json") == 0
    info = json.loads(capsys.readouterr().out)
    assert (info["format"], info["closures"], info["runs"][0]["keyframes"]) == (3, len(closures), 12)
    assert info["bytes"] == sum(map(len, contents(monday).values())) and len(info["runs"]) == 2
    out = tmp_path / "out"
    assert run("map", "export", monday, "--out", out) == 0 and run("map", "export", monday, "--out", out) == 2
    keyframes, pairs = (list(csv.DictReader((out / name).open())) for name in ("keyframes.csv", "closures.csv"))
    assert (
        len(keyframes) == info["keyframes"]
        and (out / keyframes[5]["image"]).read_bytes() == encode_jpeg(MONDAY[5][1]).data
    )
    assert np.allclose(np.loadtxt(out / "poses_odometry0.tum")[:, 1:3], [shot[0][:2, 3] for shot in MONDAY], atol=0.01)
    n, pose = closures[0].query.id, pose_from_numbers([float(cell) for cell in list(pairs[0].values())[2:9]])
    assert pairs[0]["reference"] == keyframes[n]["name"] and np.allclose(
        pose, between(MONDAY[n][0], TUESDAY[n][0]), atol=0.05
    )


def test_a_map_of_the_first_release_is_looked_into_unchanged(tmp_path):
    folder = shutil.copytree(ROOT / "test/map_format_1", tmp_path / "map")
    before = contents(folder)
    assert describe_map(folder)["format"] == 1 and run("map", "export", folder, "--out", tmp_path / "out") == 0
    assert np.loadtxt(tmp_path / "out/poses_odometry0.tum", ndmin=2)[0, 1] == pytest.approx(0.5)
    assert contents(folder) == before


def test_prune_drops_revisits_and_an_interrupted_one_loses_nothing(monday, cache, monkeypatch):
    visit(monday, cache, TUESDAY, with_rig=True)
    before = describe_map(monday)

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:  # after the keyframes' rows are deleted, and before that is committed
        patch.setattr("vpr_audit_ros.maps.closures.ClosureTable.forget", interrupt)
        assert run("map", "prune", monday, "--redundant") == 130
    assert run("map", "prune", monday, "--redundant", "--dry-run") == 0 and describe_map(monday) == before
    assert run("map", "prune", monday, "--run", "no such run") == 2 and run("map", "prune", monday, "--redundant") == 0
    after = describe_map(monday)
    assert after["runs"][0] == before["runs"][0] and after["keyframes"] == 24 - before["closures"] < before["keyframes"]
    assert after["bytes"] < before["bytes"] and len(visit(monday, cache, TUESDAY, with_rig=True)) >= before["closures"]


def test_pruning_a_run_spares_what_the_others_rely_on(monday, cache):
    visit(monday, cache, MONDAY, with_rig=True)
    first, second = describe_map(monday)["runs"]
    assert second["keyframes"] < 4 and run("map", "prune", monday, "--run", first["run"]) == 0
    assert describe_map(monday)["keyframes"] == 12
    assert run("map", "prune", monday, "--run", first["run"], "--force") == 0
    assert describe_map(monday)["runs"] == [second | {"closures": 0}]
    assert sqlite3.connect(monday / "odometry.sqlite").execute("SELECT DISTINCT track FROM kept").fetchall() == [(1,)]
    with LoopCloser(judge="geometric", map_path=monday, cache=cache) as closer:
        closer.add(encode_jpeg(TUESDAY[0][1]).data, SECOND)
        assert len(closer.retrieval.retriever.store) == second["keyframes"] + 1
