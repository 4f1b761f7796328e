import contextlib
import signal
import subprocess
import uuid
from collections import Counter

import psutil
import pytest
from nav_msgs.msg import Path
from probe import Probe

LAUNCH = ["ros2", "launch", "vpr_audit_ros", "audit.launch.py"]


@contextlib.contextmanager
def launched(bag, *more):
    pytest.importorskip("ros2launch", reason="ros2 launch is not installed")
    probe = Probe(f"/robot_{uuid.uuid4().hex[:6]}", {"path": Path})
    arguments = [f"namespace:={probe.node.get_namespace()}", f"bag:={bag}", "judge:=geometric", "use_sim_time:=true"]
    arguments += ["image_topic:=/cam/image", "depth_topic:=/cam/depth", "odom_topic:=/odom", *more]
    with subprocess.Popen([*LAUNCH, *arguments]) as launch:
        try:
            yield probe, psutil.Process(launch.pid)
        finally:
            launch.send_signal(signal.SIGINT)
            probe.close()
    assert launch.returncode == 0


@pytest.mark.usefixtures("ros")
def test_the_launch_file_replays_a_bag(bag):
    with launched(bag, "backend:=gtsam") as (probe, _):
        probe.until(lambda: len(probe.heard["frames"]) == 24 and len(probe.closed()) >= 8 and probe.heard["path"], 180)
        assert "old" not in probe.closed() and probe.heard["loop_closures"][0].query_in_reference


@pytest.mark.usefixtures("ros")
def test_a_launched_replay_outlives_each_of_its_nodes(bag, tmp_path):
    (tmp_path / "p.yaml").write_text("/**: {ros__parameters: {deadline: 5.0}}")
    with launched(bag, f"map_path:={tmp_path}", f"params_file:={tmp_path}/p.yaml") as (probe, launch):
        for frames, name in ((13, "gate_node"), (16, "auditor_node"), (19, "retrieval_node")):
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
