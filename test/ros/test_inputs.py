"""Cameras and clocks as robots have them, live."""

import array
import itertools

import numpy as np
import pytest
from helpers import STREET, candidate, drive
from nav_msgs.msg import Odometry
from probe import pipeline
from rclpy.qos import qos_profile_sensor_data
from recordings import video_packets
from sensor_msgs.msg import CompressedImage, Image

from vpr_audit_ros import msg
from vpr_audit_ros.images.codec import RawImage
from vpr_audit_ros.maps.info import describe_map
from vpr_audit_ros.nodes import convert
from vpr_audit_ros.nodes.large_images import sockets_are_large
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.sources.from_ros import read_stamp
from vpr_audit_ros.types import SECOND, OdometrySample, Outcome, Verdict

pytestmark = pytest.mark.usefixtures("ros")


def test_retrieval_hears_large_images_and_video_and_leaves_a_whole_map(tmp_path):
    with pipeline(Settings(map_path=str(tmp_path)), "retrieval_node") as (probe, _):
        probe.connect("image", Image, qos_profile_sensor_data)
        probe.says("retrieval_node", "best-effort raw images are too large")
        large = RawImage.of("rgb8", STREET.rgb().repeat(2, 0).repeat(3, 1))
        for n in range(1, 4) if sockets_are_large() else ():
            probe.send("image", convert.image_message(large, convert.header(n * SECOND)))
            probe.until(lambda n=n: len(probe.heard["frames"]) == n)
        probe.heard["frames"].clear()

        # The raw images have stopped, so the same camera's other transport is taken.
        probe.connect("image/compressed", CompressedImage)
        stamps = 100, 101, 102, 50, 104, 105
        packets = video_packets([shot[1] for shot in drive()[:6]], tune="zerolatency")
        for stamp, (_, data) in zip(stamps, packets, strict=True):
            head = convert.header(stamp * SECOND)
            probe.send("image/compressed", CompressedImage(header=head, format="h264", data=array.array("B", data)))
        probe.until(lambda: len(probe.heard["frames"]) == 6 and probe.value("retrieval_node", "stray stamps") == "1")
        keyframes = [report for report in probe.heard["frames"] if report.run]
    assert [read_stamp(report.stamp) // SECOND for report in keyframes] == [100, 101, 102, 104, 105]
    assert [file.name for file in tmp_path.iterdir()] == ["keyframes.sqlite"]
    (only_run,) = describe_map(tmp_path)["runs"]
    assert only_run["keyframes"] == keyframes[-1].keyframe_id + 1


def test_the_gate_names_two_clocks():
    with pipeline(Settings(use_odom=True, odom_max_gap=0.1), "gate_node") as (probe, _):
        for topic, kind in (("odom", Odometry), ("candidates", msg.Candidate), ("decisions", msg.Verdict)):
            probe.connect(topic, kind)
        ticks = itertools.count()

        def send_odometry():
            probe.send("odom", convert.odometry_message(OdometrySample(9000 * SECOND + next(ticks), np.eye(4))))

        probe.node.create_timer(0.1, send_odometry)
        for n in itertools.count(50):
            pair = candidate(str(n), query=n)
            probe.propose(pair)
            verdict = Verdict(pair.id, pair.query.ref, pair.reference.ref, Outcome.ACCEPT)
            probe.send("decisions", convert.verdict_message(verdict))
            probe.until(lambda pair=pair: not probe.unsettled([pair.id]))
            if n > 51 and "later" in probe.heard["gate_events"][-1].reason:
                break
            assert n < 500
        probe.says("gate_node", f"{9000 - n}.000 s later). If odometry is running, it is on another clock")
        assert probe.value("gate_node", "code no_odometry") == str(n - 49) and not probe.closed()
