import csv
import json
import shutil
from collections import defaultdict
from pathlib import Path

import pytest
from helpers import read_out, run
from registration import NO_MASK, open_rig

from vpr_audit_ros.gate.registration import metric_pose
from vpr_audit_ros.geometry.poses import between, distance_of

GEOMETRIC = ("--judge", "geometric", "--baselines", "l2,pa,sift")


def test_rtabmap_samples(data, tmp_path):
    folder = data / "rtabmap-samples"
    assert (
        run("eval", folder / "images", "--ground-truth", folder / "ground_truth.csv", "--out", tmp_path, *GEOMETRIC)
        == 0
    )
    summary = read_out(tmp_path)[0]["summary"]
    assert summary["revisits"] == 44 and summary["revisits_closed"] >= 40 and summary["false_forwarded"] == 0


def test_a_corridor_as_one_drive(data, tmp_path):
    (tmp_path / "drive").mkdir()
    for lap, folder in enumerate(("reference", "query")):
        for file in (data / "corridor" / folder).iterdir():
            shutil.copy(file, tmp_path / "drive" / f"{1000 * lap + int(file.stem)}.jpg")
    assert run("eval", tmp_path / "drive", "--judge=geometric", "--out", tmp_path) == 0
    rows = [row for row in read_out(tmp_path)[1] if row["forwarded"] == "true"]
    offsets = [abs(int(Path(row["query"]).stem) - 1000 - int(Path(row["reference"]).stem)) for row in rows]
    assert sum(offset <= 2 for offset in offsets) >= 0.85 * 111 and max(offsets) <= 5


def test_two_folders_and_two_sites(data, tmp_path):
    folder = data / "gardens-point-10"
    common = "--references", folder / "night", "--out", tmp_path, *GEOMETRIC
    assert run("eval", "--queries", folder / "day", "--ground-truth", folder / "ground_truth.csv", *common) == 0
    assert read_out(tmp_path)[0]["summary"]["revisits_closed"] >= 7
    assert run("eval", "--queries", data / "rtabmap-samples/images", *common) == 0
    assert read_out(tmp_path)[0]["summary"]["forwarded"] == 0


def assert_good_poses(summary):
    assert summary["revisits_closed"] >= 0.6 * summary["revisits"] > 20 and summary["poses_within_95"] >= 0.9
    assert summary["median_pose_error"]["metres"] < 0.05 and summary["median_pose_error"]["degrees"] < 3
    assert summary["worst_pose_error"]["metres"] < 0.25


def test_real_stereo_gives_good_poses(data, tmp_path):
    folder = data / "euroc-stereo"
    flags = [f"--right-dir={folder}/right", f"--intrinsics={folder}/calib.txt", f"--ground-truth={folder}/poses.txt"]
    limits = "--radius=1.5", "--heading=30", "--judge=geometric", "--baselines=none"
    assert run("eval", folder / "images", *flags, *limits, "--out", tmp_path) == 0
    assert_good_poses(read_out(tmp_path)[0]["summary"])


def test_stereo_outdoors_gives_the_distance_driven(data):
    keyframes, poses = open_rig(data, "kitti-stereo")
    for query, reference in [(n + 1 + n % 4, n) for n in range(0, 45, 3)]:
        true, pose = (
            between(poses[reference], poses[query]),
            metric_pose(keyframes[query], keyframes[reference], NO_MASK),
        )
        assert distance_of(between(true, pose.reference_T_query)) < 0.05 * distance_of(true)


def test_real_depth_gives_good_poses_and_evo_agrees(data, tmp_path):
    from evo.core import metrics
    from evo.main_ape import ape
    from evo.tools.file_interface import read_tum_trajectory_file
    from gtsam import readG2o

    folder = data / "7scenes-redkitchen"
    files = {
        "depth-dir": "depth",
        "intrinsics": "camera-intrinsics.txt",
        "odometry": "odometry_tum.txt",
        "ground-truth": "groundtruth_tum.txt",
    }
    flags = [f"--{option}={folder / name}" for option, name in files.items()]
    assert (
        run("eval", folder / "rgb", *flags, "--radius=0.5", "--judge=geometric", "--baselines=none", "--out", tmp_path)
        == 0
    )
    summary = json.loads((tmp_path / "results.json").read_text())["summary"]
    assert_good_poses(summary)
    assert summary["trajectory_error"]["gated"] < summary["trajectory_error"]["odometry"]
    truth, gated = map(read_tum_trajectory_file, (folder / "groundtruth_tum.txt", tmp_path / "trajectory_gated.tum"))
    result = ape(*truth.sync_with(gated), metrics.PoseRelation.translation_part, align=True)
    assert result.stats["rmse"] == pytest.approx(summary["trajectory_error"]["gated"], abs=1e-5)
    edges, vertices = readG2o(str(tmp_path / "pose_graph.g2o"), True)
    assert edges.size() == vertices.size() - 1 + summary["forwarded"] and edges.error(vertices) < 6 * edges.size()


def test_another_recognizers_matches_and_the_same_as_a_list_of_pairs(data, tmp_path):
    """One query in three gets a match: its middle true reference, or in turn one from the far side of the loop."""
    folder, true = data / "rtabmap-samples", defaultdict(list)
    for query, reference in list(csv.reader((folder / "ground_truth.csv").read_text().splitlines()))[1:]:
        true[query].append(int(Path(reference).stem))
    middle = {query: sorted(references)[len(references) // 2] for query, references in true.items()}
    pairs = [
        (query, middle[query] if n % 2 else middle[query] % 20 + 1 + 20 * (middle[query] < 20))
        for n, query in enumerate(true)
    ]
    (tmp_path / "m.csv").write_text(
        "query,reference\n" + "".join(f"{query},{number:03d}.jpg\n" for query, number in pairs[::3])
    )
    (tmp_path / "p.txt").write_text(
        "".join(f"{query} images/{number:03d}.jpg {n % 2}\n" for n, (query, number) in enumerate(pairs))
    )
    for options in (
        (folder / "images", "--matches", tmp_path / "m.csv", "--ground-truth", folder / "ground_truth.csv"),
        ("--pairs", tmp_path / "p.txt", "--image-root", folder),
    ):
        assert run("eval", *options, "--judge=geometric", "--baselines=none", "--out", tmp_path) == 0
        summary = read_out(tmp_path)[0]["summary"]
        assert summary["false_candidates"] >= 7 and summary["false_forwarded"] == 0
        assert summary["true_forwarded"] >= 0.6 * summary["true_candidates"] > 0
