import contextlib
import re
import signal
import subprocess
import uuid
from collections import Counter

import psutil
import pytest
from ament_index_python import get_package_share_directory
from nav_msgs.msg import Path
from probe import Probe

LAUNCH = ["ros2", "launch", "vpr_audit_ros", "audit.launch.py"]


def running(probe, command, log=None):
    with subprocess.Popen(command, stdout=log, stderr=log) as launch:
        try:
            yield probe, psutil.Process(launch.pid)
        finally:
            launch.send_signal(signal.SIGINT)
            probe.close()
    assert launch.returncode == 0


@contextlib.contextmanager
def launched(bag, *more):
    pytest.importorskip("ros2launch", reason="ros2 launch is not installed")
    probe = Probe(f"/robot_{uuid.uuid4().hex[:6]}", {"path": Path})
    arguments = [f"namespace:={probe.node.get_namespace()}", f"bag:={bag}", "judge:=geometric", "use_sim_time:=true"]
    arguments += ["image_topic:=/cam/image", "depth_topic:=/cam/depth", "odom_topic:=/odom", *more]
    yield from running(probe, [*LAUNCH, *arguments])


@pytest.mark.usefixtures("ros")
def test_the_launch_file_replays_a_bag(bag):
    with launched(bag, "backend:=gtsam") as (probe, _):
        probe.until(lambda: len(probe.heard["frames"]) == 24 and len(probe.closed()) >= 8 and probe.heard["path"], 180)
        assert "old" not in probe.closed() and probe.heard["loop_closures"][0].query_in_reference


@pytest.mark.usefixtures("ros")
def test_a_launched_replay_outlives_each_of_its_nodes(bag, tmp_path):
    (tmp_path / "p.yaml").write_text("/**: {ros__parameters: {deadline: 5.0}}")
    with launched(bag, "backend:=gtsam", f"params_file:={tmp_path}/p.yaml") as (probe, launch):
        for frames, name in ((13, "gate_node"), (14, "gtsam_node"), (16, "auditor_node"), (19, "retrieval_node")):
            probe.until(lambda frames=frames: len(probe.heard["frames"]) >= frames)
            next(each for each in launch.children() if name in each.cmdline()[1]).kill()
        probe.until(lambda: probe.value("player_node", "frames") == "24")
        proposed = {each.id for each in probe.heard["candidates"]}
        probe.until(lambda: not probe.unsettled(proposed))
        assert set(Counter(event.candidate_id for event in probe.final_events()).values()) == {1}
        assert probe.closed() and len(set(probe.closed())) == len(probe.closed())


@pytest.mark.usefixtures("ros")
def test_the_launch_fails_when_a_node_refuses_its_settings():
    pytest.importorskip("ros2launch", reason="ros2 launch is not installed")
    done = subprocess.run([*LAUNCH, "judge:=geometrik"], capture_output=True, text=True, timeout=60)
    assert done.returncode == 1 and "geometrik" in done.stdout and "refused to start" in done.stdout


BRING_UP = """
from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, ExecuteProcess, GroupAction, IncludeLaunchDescription, LogInfo
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import PushRosNamespace

def generate_launch_description():
    return LaunchDescription([
        ExecuteProcess(cmd=["sleep", "600"]),
        GroupAction([PushRosNamespace({namespace!r}), IncludeLaunchDescription({ours!r})], scoped={scoped}),
        DeclareLaunchArgument("model", default_value="rover.urdf"),
        LogInfo(msg=["the robot is ", LaunchConfiguration("model")]),
    ])
"""


@contextlib.contextmanager
def brought_up(folder, *arguments, scoped=True):
    pytest.importorskip("ros2launch", reason="ros2 launch is not installed")
    probe = Probe(f"/robot_{uuid.uuid4().hex[:6]}")
    ours = f"{get_package_share_directory('vpr_audit_ros')}/launch/audit.launch.py"
    text = BRING_UP.format(namespace=probe.node.get_namespace(), ours=ours, scoped=scoped)
    (folder / "robot.launch.py").write_text(text)
    command = ["ros2", "launch", folder / "robot.launch.py", *arguments]
    with (folder / "log").open("w") as log:
        yield from running(probe, command, log)


@pytest.mark.usefixtures("ros")
@pytest.mark.parametrize("argument", ["judge:=server", "backend:=g2o"])
def test_our_refusal_leaves_a_bring_up_running(tmp_path, argument):
    with brought_up(tmp_path, argument, scoped=False) as (probe, launch):
        probe.until(lambda: "no loop closures will come" in (tmp_path / "log").read_text())
        probe.until(lambda: [child.name() for child in launch.children()] == ["sleep"])
        probe.pause(2)
        assert [child.name() for child in launch.children()] == ["sleep"]
    assert "the robot is rover.urdf" in (tmp_path / "log").read_text()


@pytest.mark.usefixtures("ros")
def test_a_renamed_node_comes_back_in_the_bring_ups_namespace_ever_later(tmp_path):
    (tmp_path / "p.yaml").write_text(
        "{/**: {ros__parameters: {robot_name: rover}}, amcl: {ros__parameters: {deadline: x}}}"
    )
    arguments = "judge:=geometric", "recognizer:=candidates", "name_prefix:=loop_", f"params_file:={tmp_path}/p.yaml"
    with brought_up(tmp_path, *arguments) as (probe, _):
        probe.wait_ready("loop_gate_node")
        for _ in range(2):
            pid = probe.value("loop_gate_node", "pid")
            psutil.Process(int(pid)).kill()
            probe.until(lambda pid=pid: probe.value("loop_gate_node", "pid") != pid)
    assert re.findall(r"loop_gate_node starts again in (\d+) s", (tmp_path / "log").read_text()) == ["1", "2"]
