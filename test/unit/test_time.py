"""Stray stamps in each stream, and two clocks."""

import numpy as np
import pytest
from helpers import CAMERA, MOUNTING, drive, ref

from vpr_audit_ros.demo.drive import planar_pose
from vpr_audit_ros.gate.causes import dominant_fault, why_nothing_closed
from vpr_audit_ros.images.codec import Picture, encode_depth, encode_jpeg
from vpr_audit_ros.odometry.log import OdometryLog
from vpr_audit_ros.retrieval.keyframes import KeyframeSelector
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.sources.bag_writer import BagWriter
from vpr_audit_ros.sources.base import Inputs
from vpr_audit_ros.sources.depth_pairing import DepthPairing
from vpr_audit_ros.sources.opening import open_source
from vpr_audit_ros.sources.trajectory_files import Trajectory
from vpr_audit_ros.types import SECOND, Code, Frame, OdometrySample

STRAYS = pytest.mark.parametrize("stray", [1, 101.2, 103.3, 5000])
"""In the place of 105, among stamps from 100 to 109."""


def stamps_with(stray):
    return [round((stray if n == 105 else n) * SECOND) for n in range(100, 110)]


@STRAYS
def test_a_stray_frame_starts_no_new_run(stray):
    selector = KeyframeSelector(0.2)
    frames = (Frame(stamp, encode_jpeg(shot[1])) for stamp, shot in zip(stamps_with(stray), drive(), strict=False))
    refs = [selector.select(each).ref for frame in frames for each in selector.in_order(frame)]
    assert len({each.run for each in refs}) == selector.strays == 1
    assert [each.stamp // SECOND for each in refs if each.stamp < 5000 * SECOND] == [*range(100, 105), *range(106, 110)]


@STRAYS
def test_a_stray_sample_leaves_odometry_whole(stray):
    log, poses = OdometryLog(Settings()), [planar_pose(n, 0, 0) for n in range(10)]
    for stamp, pose in zip(stamps_with(stray), poses, strict=True):
        log.add(OdometrySample(stamp, pose))
    fixes = [log.locate_query(ref(n)) for n in range(100, 110)]
    assert np.allclose([fix.pose[0, 3] for fix in fixes], range(10)) and (log.latest.track, log.resets) == (0, 0)
    truth = Trajectory(stamps_with(stray), poses).at({"a": 101 * SECOND + SECOND // 2, "b": 103 * SECOND + SECOND // 2})
    assert [pose[0, 3] for pose in truth.values()] == [1.5, 3.5]


@STRAYS
@pytest.mark.parametrize("lag", [0, 2])
@pytest.mark.parametrize("stream", ["image", "depth"])
def test_a_stray_image_or_depth_costs_one_pair(stray, stream, lag):
    images, depths = (stamps_with(stray if stream == each else 105) for each in ("image", "depth"))
    pairing, frames = DepthPairing(True), []
    for n in range(10 + lag):
        if n < 10:
            pairing.add_frame(Frame(images[n], Picture(bytes([n]))))
            frames += pairing.take()
        if n >= lag:
            pairing.add_depth(depths[n - lag], Picture(bytes([n - lag])))
            frames += pairing.take()
    assert [frame.depth == frame.image for frame in frames] == [n != 5 for n in range(10)]


def write_bag(path, images, odometry):
    with BagWriter(path) as bag:
        bag.static_transform(SECOND, "base_link", "camera", MOUNTING)
        bag.camera_info("/camera_info", SECOND, CAMERA)
        for n, (image, sample, (pose, rgb, depth)) in enumerate(zip(images, odometry, drive()[:5] * 2, strict=True), 1):
            bag.image("/image", image, encode_jpeg(rgb), n * SECOND)
            bag.image("/depth", image, encode_depth(depth), n * SECOND)
            bag.odometry("/odom", sample, pose, n * SECOND)
    return path


@STRAYS
def test_a_recording_is_replayed_without_its_strays(tmp_path, stray):
    bag = write_bag(tmp_path / "bag", stamps_with(stray), stamps_with(stray))
    source = open_source(bag, Inputs(odom_topic="/odom", depth_topic="/depth"), Settings())
    steps = list(source.replay())
    assert [[each.stamp for each in samples] for samples, _, _ in steps] == [[frame.stamp] for _, _, frame in steps]
    assert len(steps) == 9 and all(frame.depth for _, _, frame in steps) and "out of order" in source.first_problem


def test_one_cause_is_named_only_when_it_blocks_nearly_everything():
    new_places, failed = [(Code.REJECTED, "")] * 90, [(Code.REGISTRATION_FAILED, "no pose fits")] * 10
    assert (
        "(no pose fits). That is as it should be if they are look-alikes. "
        "If the robot has really come back, check that the depth is aligned"
    ) in dominant_fault(new_places + failed)
    assert not dominant_fault(new_places + failed + [(Code.ACCEPTED, "")] * 2)
    assert not dominant_fault(new_places + failed[:2]) and not dominant_fault([(Code.UNSUPPORTED, "")] * 50)
    assert "infrared projector off" in why_nothing_closed(new_places)
    assert not why_nothing_closed([*new_places, (Code.ACCEPTED, "")])


@pytest.mark.parametrize("order", [range(9, -1, -1), [4, 9, 0, 7, 2, 5, 8, 1, 6, 3]])
def test_a_trajectory_that_is_not_sorted_by_time_keeps_every_pose(order):
    trajectory = Trajectory([n * SECOND for n in order], [planar_pose(n, 0, 0) for n in order])
    assert [pose[0, 3] for pose in trajectory.at({str(n): n * SECOND for n in range(10)}).values()] == list(range(10))
