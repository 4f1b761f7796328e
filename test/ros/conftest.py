import subprocess
from pathlib import Path

import pytest
from helpers import CAMERA, MOUNTING, candidate, drive, ref
from rclpy.serialization import serialize_message

from vpr_audit_ros.images.codec import RawImage
from vpr_audit_ros.nodes import convert
from vpr_audit_ros.sources.bag_writer import BagWriter
from vpr_audit_ros.sources.bags import typestore
from vpr_audit_ros.types import SECOND, Closure, Outcome, Verdict


def write_ours(bag, topic, message):
    kind = f"vpr_audit_ros/msg/{type(message).__name__}"
    bag.write(topic, SECOND, typestore(False).deserialize_cdr(serialize_message(message), kind))


@pytest.fixture(scope="module")
def bag(tmp_path_factory):
    """Raw RGB-D and odometry, played twice with the same stamps, beside an old run's accept and closure."""
    path = tmp_path_factory.mktemp("bag") / "bag"
    with BagWriter(path) as writer:
        write_ours(writer, "/candidates", convert.candidate_message(candidate("old")))
        write_ours(writer, "/decisions", convert.verdict_message(Verdict("old", ref(50), ref(1), Outcome.ACCEPT)))
        write_ours(writer, "/loop_closures", convert.closure_message(Closure("old", ref(50), ref(1))))
        writer.static_transform(SECOND, "base_link", "camera", MOUNTING)
        for n, (pose, rgb, depth) in enumerate(drive()):
            stamp, time = (n % 12 + 2) * SECOND, (n + 2) * SECOND
            writer.image("/cam/image", stamp, RawImage("rgb8", 320, 240, 960, rgb.tobytes()), time)
            writer.image(
                "/cam/depth", stamp + 10**6, RawImage("32FC1", 320, 240, 1280, depth.astype("<f4").tobytes()), time + 1
            )
            writer.camera_info("/cam/camera_info", time, CAMERA)
            writer.odometry("/odom", stamp, pose, time)
    return path


@pytest.fixture(scope="session")
def interfaces(tmp_path_factory):
    """A command prefix that runs a program with the test-only interface packages."""
    base = tmp_path_factory.mktemp("interfaces")
    folders = ["--build-base", base / "build", "--install-base", base / "install", "--merge-install"]
    command = ["colcon", "--log-base", base / "log", "build", "--base-paths", Path(__file__).parent / "interfaces"]
    subprocess.run([*command, *folders, "--cmake-args", "-DBUILD_TESTING=OFF"], check=True, capture_output=True)
    return ["bash", "-c", f'source {base}/install/local_setup.bash && exec "$@"', "-"]
