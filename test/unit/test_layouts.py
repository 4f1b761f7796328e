"""Public data sets as they are downloaded, and video files."""

import shutil

import numpy as np
import pytest
import recordings
from helpers import MOUNTING, drive, ref, right_view
from recordings import START

from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.evaluation.truth_files import TruthOptions, load_truth
from vpr_audit_ros.images.codec import decode, decode_depth
from vpr_audit_ros.retrieval.keyframes import make_keyframe
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.sources.base import Inputs
from vpr_audit_ros.sources.opening import open_source
from vpr_audit_ros.types import SECOND

SHOTS = drive()[:4]
IMAGES = [shot[1] for shot in SHOTS]
RIGHTS = [right_view(x, 16, np.pi) for x in (23, 20.5, 18, 15.5)]
WRITERS = {
    "tum": lambda folder: recordings.tum(folder, SHOTS),
    "euroc": lambda folder: recordings.euroc(folder, SHOTS, RIGHTS),
    "kitti": lambda folder: recordings.kitti(folder, SHOTS, RIGHTS),
    "7-scenes": lambda folder: recordings.seven_scenes(folder, SHOTS),
}


def opened(path, settings=None, **inputs):
    return open_source(path, Inputs(**inputs), Settings(**settings or {}))


@pytest.mark.parametrize(
    ("layout", "shown", "seconds"),
    [
        ("tum", [0, 1, 3], [0, 1, 3]),
        ("euroc", range(4), range(4)),
        ("kitti", range(4), range(4)),
        ("7-scenes", range(4), [0, 1, 61, 62]),
    ],
)
def test_each_image_gets_its_own_stamp_depth_and_true_pose(tmp_path, layout, shown, seconds):
    source = opened(WRITERS[layout](tmp_path))
    truth, frames = load_truth(TruthOptions(), source.names(), source.names(), source), list(source.frames())
    assert [round(frame.stamp % START / SECOND, 3) for _, frame in frames] == list(seconds)
    for (name, frame), (pose, rgb, metres) in zip(frames, (SHOTS[n] for n in shown), strict=True):
        depth = decode_depth(make_keyframe(frame, ref(1)).depth)
        near = (depth > 0) & (metres < 6)
        assert np.array_equal(decode(frame.image), rgb) and near.mean() > 0.3
        assert np.median(np.abs(depth - metres)[near]) < 0.05
        assert np.allclose(truth.poses[name], pose @ MOUNTING, atol=1e-5)
    assert any("1 images are left out" in note for note in source.notes) == (layout == "tum")


def test_a_camera_beside_the_sequences_is_used(tmp_path):
    (WRITERS["7-scenes"](tmp_path) / "camera-intrinsics.txt").write_text("220 0 160\n0 220 120\n0 0 1")
    assert next(opened(tmp_path / "seq-02").frames())[1].camera.matrix[0] == 220


def test_options_overrule_what_a_data_set_says(tmp_path):
    folder = WRITERS["tum"](tmp_path / "rgbd_dataset_freiburg2_desk")
    (tmp_path / "K.txt").write_text("300 0 160\n0 300 120\n0 0 1")
    (tmp_path / "odometry.txt").write_text("".join(f"{START + n * SECOND // 4} {n} 0 0 0 0 0 1\n" for n in range(14)))
    assert next(opened(folder).frames())[1].camera.matrix[0] == 520.9
    source = opened(folder, {"depth_scale": 10}, intrinsics=f"{tmp_path}/K.txt", odometry=f"{tmp_path}/odometry.txt")
    frame = next(source.frames())[1]
    assert (frame.camera.matrix[0], frame.depth_scale, len(source.odometry)) == (300, 10, 14)
    plain = opened(folder, {"use_depth": False})
    assert (plain.has_depth, plain.length) == (False, 4)
    truth = load_truth(TruthOptions(radius=3), plain.names(), plain.names(), plain)
    assert [truth.correct(name, plain.names()[0]) for name in plain.names()[1:3]] == [True, False]


@pytest.mark.parametrize(
    ("layout", "file", "text", "cause"),
    [
        ("tum", "depth.txt", "5.0 depth/a.png\n6.0 depth/b.png", "within 40 ms.* s earlier"),
        ("tum", "rgb.txt", "# nothing", "a line for each image"),
        ("euroc", "mav0/cam0/data.csv", "#timestamp,filename\nn/a,1.png\n2,2.png", "line 2: this is neither"),
        ("euroc", "mav0/cam1/sensor.yaml", "rate_hz: 20", "has no 'intrinsics'"),
        ("kitti", "times.txt", "0.0\n0.1", "2 lines, and so none for .*000002.png"),
        ("kitti", "times.txt", "0\n0.0001\n0.0002\n0.0003", "over the limit of 1000 a second"),
    ],
)
def test_a_damaged_data_set_names_the_cause(tmp_path, layout, file, text, cause):
    folder = WRITERS[layout](tmp_path)
    (folder / file).write_text(text)
    with pytest.raises(AuditError, match=cause):
        opened(folder)


def test_a_missing_file_costs_one_frame_and_the_folder_above_lists_its_sequences(tmp_path):
    folder = WRITERS["euroc"](tmp_path / "V1_01_easy")
    (folder / f"mav0/cam0/data/{START}.png").unlink()
    shutil.rmtree(folder / "mav0/state_groundtruth_estimate0")
    source = opened(folder / "mav0")
    assert len(list(source.frames())) == 3 and source.unusable == 1
    assert load_truth(TruthOptions(), source.names(), source.names(), source) is None
    with pytest.raises(AuditError, match=r"name one sequence.*V1_01_easy"):
        opened(tmp_path)


def differences(frames, images):
    return [
        np.abs(decode(frame.image).astype(int) - rgb).mean() for (_, frame), rgb in zip(frames, images, strict=True)
    ]


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "libx264"), ("b.MKV", "libx265"), ("c: d.avi", "mjpeg"), ("e.h264", "libx264")]
)
def test_a_video_gives_its_frames_at_its_own_times(tmp_path, name, codec):
    source = opened(recordings.video_file(tmp_path / name, IMAGES, codec))
    frames = list(source.frames())
    assert [name for name, _ in frames] == ["0", "1", "2", "3"] and max(differences(frames, IMAGES)) < 6
    assert [frame.stamp for _, frame in frames] == [1, SECOND // 2, SECOND, 3 * SECOND // 2]


def test_a_phones_video_is_turned_upright(tmp_path):
    path = recordings.video_file(tmp_path / "a.mov", [np.rot90(rgb).copy() for rgb in IMAGES], rotation=-90)
    assert max(differences(opened(path).frames(), IMAGES)) < 6


def test_a_cut_video_gives_what_it_can_and_a_bad_one_is_refused(tmp_path):
    path = recordings.video_file(tmp_path / "cut.avi", IMAGES * 3, "mjpeg")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    source = opened(path)
    assert 3 < len(list(source.frames())) < 9 and "declares 12 frames" in source.damage[0]
    (tmp_path / "list.m3u8").write_text("#EXTM3U\n#EXT-X-TARGETDURATION:9\n#EXTINF:9,\ncut.avi\n#EXT-X-ENDLIST\n")
    (tmp_path / "huge.y4m").write_bytes(b"YUV4MPEG2 W9000 H9000 F30:1 C420\nFRAME\n")
    recordings.video_file(tmp_path / "quick.mp4", IMAGES, rate=5000)
    for name, cause in (
        ("list.m3u8", "no bag, folder or video"),
        ("huge.y4m", "64 megapixels"),
        ("quick.mp4", "1000 a"),
    ):
        with pytest.raises(AuditError, match=cause):
            opened(tmp_path / name)
