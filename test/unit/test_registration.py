"""Poses between two simulated views, with depth, stereo or one camera."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from helpers import CAMERA, MOUNTING, STREET, pose_error, ref, rgbd_keyframe, right_view, view

from vpr_audit_ros.demo.drive import planar_pose
from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.gate.admission import Admission
from vpr_audit_ros.gate.blocking import Blocked
from vpr_audit_ros.gate.registration import metric_pose, with_bearing
from vpr_audit_ros.geometry.poses import between
from vpr_audit_ros.images.codec import decode, decode_depth, encode_depth, encode_jpeg
from vpr_audit_ros.retrieval.keyframes import make_keyframe
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.sources.calibration_files import read_cameras
from vpr_audit_ros.sources.depth_pairing import DepthPairing
from vpr_audit_ros.sources.from_python import as_stereo_pair
from vpr_audit_ros.types import PATCHES, SECOND, Camera, Closure, Frame, OdometrySample

NO_MASK = np.zeros(PATCHES, bool)
A, B = (20, 16.2, np.pi + 0.1), (19.4, 15.9, np.pi - 0.15)
K = np.reshape(CAMERA.matrix, (3, 3))


def behind_a_deck(keyframe, rows):
    rgb, depth = decode(keyframe.image), decode_depth(keyframe.depth)
    tiles = np.random.default_rng(0).integers(255, size=(rows // 6, 53, 3), dtype="u1")
    rgb[-rows:], depth[-rows:] = cv2.resize(tiles, (320, rows), interpolation=cv2.INTER_NEAREST), 0.6
    return replace(keyframe, image=encode_jpeg(rgb), depth=encode_depth(depth))


@pytest.mark.parametrize("rows", [48, 84])
@pytest.mark.parametrize("place", [B, (19.8, 16.2, np.pi + 0.1), A])
def test_the_robots_deck_does_not_hold_the_pose_at_identity(place, rows):
    query, reference = (behind_a_deck(rgbd_keyframe(1, *each), rows) for each in (place, A))
    metres, degrees = pose_error(metric_pose(query, reference, NO_MASK), A, place)
    assert metres < 0.02 and degrees < 0.5


def test_a_deck_alone_gives_no_pose():
    query, reference = (behind_a_deck(rgbd_keyframe(1, *each), 84) for each in ((0, 12, -np.pi / 2), A))
    with pytest.raises(Blocked, match="registration failed"):
        metric_pose(query, reference, NO_MASK)


def test_one_poster_in_two_places_gives_no_pose():
    def with_poster(place, left):
        keyframe = rgbd_keyframe(1, *place)
        rgb, depth = decode(keyframe.image), decode_depth(keyframe.depth)
        rgb[70:160, left : left + 100], depth[70:160, left : left + 100] = cv2.resize(decode(STREET), (100, 90)), 1.2
        return replace(keyframe, image=encode_jpeg(rgb), depth=encode_depth(depth))

    with pytest.raises(Blocked, match="registration failed"):
        metric_pose(with_poster((0, 12, -np.pi / 2), 100), with_poster(A, 120), NO_MASK)


@pytest.mark.parametrize("width", [60, 130])
def test_a_passer_by_does_not_move_a_camera_that_stood_still(width):
    def with_person(left):
        keyframe = rgbd_keyframe(1, *A)
        rgb, depth = decode(keyframe.image), decode_depth(keyframe.depth)
        tiles = np.random.default_rng(0).integers(255, size=(30, width // 8, 3), dtype="u1")
        rgb[:, left : left + width], depth[:, left : left + width] = cv2.resize(tiles, (width, 240)), 1.0
        return replace(keyframe, image=encode_jpeg(rgb), depth=encode_depth(depth))

    try:
        assert pose_error(metric_pose(with_person(100), with_person(85), NO_MASK), A, A)[0] < 0.02
    except Blocked:
        assert width > 100


def test_depth_of_another_shape_is_named_as_not_aligned():
    query = rgbd_keyframe(2, *B)
    wide = encode_depth(np.pad(decode_depth(query.depth), ((0, 0), (52, 52)), "edge"))
    with pytest.raises(Blocked, match="not aligned"):
        metric_pose(replace(query, depth=wide), rgbd_keyframe(1, *A), NO_MASK)


def through_a_lens(rgb, distortion, turn):
    """The raw image that this lens and rectifying rotation would turn into `rgb`."""
    pixels = np.indices((240, 320), "f")[::-1].transpose(1, 2, 0).reshape(-1, 1, 2)
    lookup = cv2.undistortPoints(pixels, K, np.array(distortion), R=turn, P=K).reshape(240, 320, 2)
    return cv2.remap(rgb, lookup, None, cv2.INTER_CUBIC)


@pytest.mark.parametrize("raw", [False, True])
def test_a_stereo_pair_gives_the_pose_that_depth_does(raw):
    cameras, mounting = as_stereo_pair(CAMERA, None, 0.12), MOUNTING
    lens, turns = (-0.12, 0.02, 0.0, 0.0, 0.0), [cv2.Rodrigues(each)[0] for each in ((0.03, 0.06, 0), (-0.02, 0, 0.03))]
    if raw:
        cameras = [
            replace(c, distortion=lens, rectification=tuple(r.ravel())) for c, r in zip(cameras, turns, strict=True)
        ]
        mounting = MOUNTING @ np.block([[turns[0], np.zeros((3, 1))], [0, 0, 0, 1]])

    def keyframe(place):
        images = view(*place)[1], right_view(*place)
        left, right = (
            encode_jpeg(through_a_lens(i, lens, r) if raw else i) for i, r in zip(images, turns, strict=True)
        )
        return make_keyframe(Frame(1, left, "camera", None, cameras[0], mounting, right, cameras[1]), ref(1))

    metres, degrees = pose_error(metric_pose(keyframe(B), keyframe(A), NO_MASK), A, B)
    assert metres < 0.03 and degrees < 0.5


def test_a_right_image_of_another_moment_is_not_paired():
    pairing = DepthPairing(wanted=True, stereo=True)
    for stamp in (SECOND, 2 * SECOND):
        pairing.add_frame(Frame(stamp, STREET))
    for stamp in (SECOND + SECOND // 30, 2 * SECOND):
        pairing.add_depth(stamp, STREET)
    assert [(frame.right, frame.depth) for frame in pairing.take()] == [(None, None), (STREET, None)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("P0: 380 0 319 0 0 380 203 0 0 0 1 0\nP1: 380 0 319 41.8 0 380 203 0 0 0 1 0", "swapped"),
        ("P0: 380 0 319 0 0 380 203 0 0 0 1 0\nP1: 380 0 319 -41800 0 380 203 0 0 0 1 0", "not be metres"),
        ("P0: 380 0 319 0 0 380 203 0 0 0 1 0\nP1: 380 0 319 0 0 380 203 0 0 0 1 0", "no baseline"),
        ("P0: 380 0 319 0 0 380 203 0 0 0 1 0\nP1: 380 0 319", "line 2: 3 numbers"),
        ("380 0 319\n0 380 203\n0 0 1", "'P0:' and 'P1:'"),
    ],
)
def test_a_stereo_calibration_that_cannot_be_right_is_refused(tmp_path, text, cause):
    (tmp_path / "calib.txt").write_text(text)
    with pytest.raises(AuditError, match=cause):
        read_cameras(tmp_path / "calib.txt", (640, 408), "images", stereo=True)


def test_kittis_colour_cameras_go_with_their_own_lines(tmp_path):
    lines = (f"P{n}: 700 0 600 {tx} 0 700 180 0 0 0 1 0" for n, tx in enumerate((0, -380, 45, -335)))
    (tmp_path / "calib.txt").write_text("\ufeff" + "\r\n".join(lines) + "\r\nTr: 1 2 3\r\n")
    for folder, expected in (("image_0", [0, -380]), ("image_2", [45, -335])):
        assert [
            each.projection[3] for each in read_cameras(tmp_path / "calib.txt", (1226, 370), folder, True)
        ] == expected


def one_camera(query, reference, camera=CAMERA):
    ends = (replace(rgbd_keyframe(n, *place), depth=None, camera=camera) for n, place in ((1, query), (0, reference)))
    return with_bearing(Closure("a", ref(1), ref(0)), *ends, NO_MASK, 2.0)


def passes(closure, odometry_step):
    admission = Admission(Settings(use_odom=True))
    for n, pose in enumerate((planar_pose(5, 5, 0), planar_pose(5, 5, 0) @ odometry_step)):
        admission.consistency.odometry.add(OdometrySample(n * SECOND, pose))
    try:
        return bool(admission.admit(closure))
    except Blocked:
        return False


def test_one_camera_tests_the_rotation_and_the_direction():
    ahead = (19, 16.2, np.pi + 0.2)
    closure, true = one_camera(ahead, A), between(planar_pose(*A), planar_pose(*ahead))
    assert closure.pose is None and pose_error(closure.bearing.loose, A, ahead)[1] < 1 and passes(closure, true)
    wrong = [true @ planar_pose(*error) for error in ((0, 0, 0.4), (0, 2, 0), (-3, 0, 0))]
    assert not any(passes(closure, step) for step in wrong)
    assert all(passes(one_camera(ahead, A, camera=None), step) for step in wrong)


def test_with_no_geometry_an_ordinary_lens_must_still_face_the_same_way():
    elsewhere, fisheye = (0, 12, -np.pi / 2), Camera(320, 240, (90, 0, 160, 0, 90, 120, 0, 0, 1))
    closure = one_camera(elsewhere, A)
    assert closure.constraint is None and passes(closure, planar_pose(1, 0, 0.5))
    assert not passes(closure, planar_pose(1, 0, 2)) and passes(one_camera(elsewhere, A, fisheye), planar_pose(1, 0, 2))
