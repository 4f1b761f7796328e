"""Whole runs on a data set's folder, on a video, and on a bag with two clocks."""

import numpy as np
import recordings
from helpers import CAMERA, drive, read_out, run

from vpr_audit_ros.images.codec import encode_jpeg
from vpr_audit_ros.sources.bag_writer import BagWriter
from vpr_audit_ros.types import SECOND

OPTIONS = "--judge=geometric", "--baselines=none", "--recent-keyframes=6"


def test_a_data_set_brings_its_depth_and_its_ground_truth(tmp_path):
    np.savetxt(tmp_path / "K.txt", np.reshape(CAMERA.matrix, (3, 3)))  # the simulated camera is no Kinect
    assert (
        run(
            "eval",
            recordings.tum(tmp_path / "tum", drive()),
            "--intrinsics",
            tmp_path / "K.txt",
            *OPTIONS,
            "--out",
            tmp_path,
        )
        == 0
    )
    summary = read_out(tmp_path)[0]["summary"]
    assert (
        summary["revisits_closed"] >= 8 and summary["revisits"] == 11 and summary["worst_pose_error"]["metres"] < 0.25
    )
    assert summary["median_pose_error"]["metres"] < 0.03


def test_a_videos_frames_go_by_their_numbers(tmp_path):
    video = recordings.video_file(tmp_path / "drive.mp4", [shot[1] for shot in drive()])
    (tmp_path / "truth.csv").write_text("query,reference\n" + "".join(f"{n + 12},{n}\n" for n in range(12)))
    assert run("eval", video, *OPTIONS, "--ground-truth", tmp_path / "truth.csv", "--out", tmp_path) == 0
    summary = read_out(tmp_path)[0]["summary"]
    assert summary["revisits_closed"] >= 7 and summary["false_forwarded"] == 0


def test_two_clocks_are_named_with_their_offset(tmp_path, capsys):
    with BagWriter(tmp_path / "bag") as bag:
        for n, (_, rgb, _) in enumerate(drive(), 1):
            bag.image("/image", (n + 1000) * SECOND, encode_jpeg(rgb), n * SECOND)
            bag.odometry("/odom", n * SECOND, np.eye(4))
    assert run("eval", tmp_path / "bag", "--odom-topic=/odom", *OPTIONS, "--out", tmp_path) == 0
    said, summary = capsys.readouterr().out, read_out(tmp_path)[0]["summary"]
    assert "1000.000 s earlier" in said and "use_sim_time" in said and summary["forwarded"] == 0
    assert sum(summary["blocked"].values()) == summary["candidates"]
    assert f"{summary['blocked']['no_odometry']} no_odometry" in said
