"""A robot that boots in one of two identical corridors of a stored map. The building is simulated."""

import subprocess

import pytest
from helpers import read_out, run
from twins import COMMON, DEPTH, closures_in, unpack_format_2, write_bags

BOOTS = "twin_a", "twin_b", "elsewhere"


@pytest.fixture(scope="module")
def bags(tmp_path_factory):
    return write_bags(tmp_path_factory.mktemp("twins"))


@pytest.fixture(scope="module")
def maps(bags):
    play(bags / "day1", *DEPTH, "--map-path", bags / "map", "--out", bags / "out")
    assert closures_in(bags / "out") == ([], [])
    return {"new": bags / "map", "format 2": unpack_format_2(bags / "old")}


def play(*arguments):
    done = subprocess.run(["vpr-audit", "play", *COMMON, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def evaluate(bags, boot, folder, rig, out):
    options = "--map-path", folder, "--baselines=none", "--cache", bags / "cache", "--out", out
    assert run("eval", bags / boot, *COMMON, *rig, *options) == 0
    return closures_in(out)


@pytest.mark.parametrize("boot", BOOTS)
@pytest.mark.parametrize("rig", [DEPTH, []], ids=["depth", "one camera"])
@pytest.mark.parametrize("made", ["new", "format 2"])
def test_it_closes_once_the_places_part_and_never_falsely(bags, maps, made, rig, boot, tmp_path):
    true, false = evaluate(bags, boot, maps[made], rig, tmp_path)
    assert len(true) >= 10 and not false
    codes = [row["code"] for row in read_out(tmp_path)[1]]
    assert boot == "elsewhere" or "ambiguous" in codes


def test_the_live_nodes_do_the_same(bags, maps, tmp_path):
    play(bags / "twin_b", *DEPTH, "--map-path", maps["format 2"], "--map-read-only=true", "--out", tmp_path / "live")
    true, false = closures_in(tmp_path / "live")
    assert len(true) >= 10 and not false
    assert sorted(true) == sorted(evaluate(bags, "twin_b", maps["format 2"], DEPTH, tmp_path / "eval")[0])
