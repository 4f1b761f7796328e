import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import ref
from nav_msgs import msg as nav
from probe import pipeline
from visualization_msgs.msg import Marker

from vpr_audit_ros import msg
from vpr_audit_ros.demo.drive import planar_pose
from vpr_audit_ros.geometry.poses import between
from vpr_audit_ros.nodes.convert import closure_message, odometry_message
from vpr_audit_ros.nodes.qos import CLOSURES
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.sources.from_ros import read_pose
from vpr_audit_ros.types import SECOND, Bearing, Closure, OdometrySample, RelativePose


@pytest.mark.usefixtures("ros")
@pytest.mark.parametrize(("metric", "frame"), [(True, "odom"), (False, "odom"), (True, ""), ("loose", "odom")])
def test_the_gtsam_back_end_corrects_the_path(metric, frame):
    true, drifted = ([np.linalg.matrix_power(planar_pose(4, 0, turn), n) for n in range(60)] for turn in (0.1047, 0.11))
    with pipeline(Settings(), "gtsam_node", hearing={"path": nav.Path, "closure_markers": Marker}) as (probe, _):
        probe.connect("odom", nav.Odometry)
        probe.connect("loop_closures", msg.LoopClosure, CLOSURES)
        for n, pose in enumerate(drifted):
            probe.send("odom", odometry_message(OdometrySample(n * SECOND, pose, frame_id=frame)))
        pose = RelativePose(true[59], np.eye(6) * 1e-4) if metric else None
        fields = {"bearing": Bearing(pose)} if metric == "loose" else {"pose": pose}
        probe.send("loop_closures", closure_message(Closure("a", ref(59), ref(0), **fields)))
        probe.until(lambda: any(marker.points for marker in probe.heard["closure_markers"]))
        probe.pause(0.3)
        path = probe.heard["path"][-1]
        end = between(read_pose(path.poses[0].pose), read_pose(path.poses[-1].pose))
        assert path.header.frame_id == frame and np.linalg.norm(drifted[59][:3, 3]) > 7
        if metric:
            assert np.abs(end - true[59]).max() < 0.02
        else:  # pulled towards the start, but not onto it
            assert 0.1 < np.linalg.norm(end[:3, 3]) < 3


def test_the_adapters_with_their_interface_packages(interfaces):
    """In a process of their own, as message libraries must be on the path when it starts."""
    command = [*interfaces, sys.executable, "-m", "pytest", "-q", Path(__file__).with_name("adapter_cases.py")]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "9 passed" in done.stdout, done.stdout + done.stderr
