"""The commands that start the nodes, and the launch file."""

import contextlib
import signal
import subprocess
import uuid
from collections import Counter

import psutil
import pytest
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from helpers import CAMERA, MOUNTING, candidate, drive, options, read_out, ref
from mock_server import verdict
from nav_msgs.msg import Path
from probe import Probe
from rclpy.serialization import serialize_message
from sensor_msgs.msg import CompressedImage

from vpr_audit_ros.demo.building import Building
from vpr_audit_ros.images import RawImage
from vpr_audit_ros.nodes import to_ros
from vpr_audit_ros.nodes.replay.processes import NodeProcesses
from vpr_audit_ros.sources.bag_writer import BagWriter
from vpr_audit_ros.sources.bags import typestore
from vpr_audit_ros.types import SECOND, Closure, Outcome, Verdict

LAUNCH = ["ros2", "launch", "vpr_audit_ros", "audit.launch.py"]


def vpr_audit(*arguments):
    return subprocess.run(["vpr-audit", *map(str, arguments)], capture_output=True, text=True, timeout=600)


def write_ours(bag, topic, message):
    kind = f"vpr_audit_ros/msg/{type(message).__name__}"
    bag.write(topic, SECOND, typestore(False).deserialize_cdr(serialize_message(message), kind))


@pytest.fixture(scope="module")
def bag(tmp_path_factory):
    """Raw RGB-D and odometry, played twice with the same stamps, beside an old run's accept and closure."""
    path = tmp_path_factory.mktemp("bag") / "bag"
    with BagWriter(path) as writer:
        write_ours(writer, "/candidates", to_ros.candidate_message(candidate("old")))
        write_ours(writer, "/decisions", to_ros.verdict_message(Verdict("old", ref(50), ref(1), Outcome.ACCEPT)))
        write_ours(writer, "/loop_closures", to_ros.closure_message(Closure("old", ref(50), ref(1))))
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


def test_play_and_eval_forward_the_same_closures_and_no_recorded_one(bag, tmp_path):
    closures = []
    for command in ("play", "eval"):
        done = vpr_audit(
            command, bag, "--depth-topic=/cam/depth", "--odom-topic=/odom", "--judge=geometric", "--out", tmp_path
        )
        assert done.returncode == 0, done.stderr
        closures.append(
            [(row["query"], row["reference"]) for row in read_out(tmp_path)[1] if row["forwarded"] == "true"]
        )
        assert (command == "play") == ("ACCEPT: " in done.stdout)
    assert closures[0] == closures[1] and len(closures[0]) >= 8
    assert all(query == reference for query, reference in closures[0])  # the second lap repeats the first's stamps


def test_play_stops_when_the_judge_is_refused(loop_folder, server):
    server.reply = lambda _: verdict(True)
    done = vpr_audit("play", loop_folder, *options(server.settings()))
    assert done.returncode == 2 and "failed its self-test" in done.stderr and "Traceback" not in done.stderr


def test_an_interrupted_play_leaves_whole_files_and_no_nodes(loop_folder, tmp_path):
    command = ["vpr-audit", "play", loop_folder, "--judge=geometric", "--recent-keyframes=1", "--out", tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert "->" in process.stdout.readline()
        nodes = psutil.Process(process.pid).children()
        process.send_signal(signal.SIGTERM)
        _, errors = process.communicate(timeout=20)
    assert process.returncode == 130 and "Traceback" not in errors and len(nodes) == 3
    assert read_out(tmp_path)[0]["summary"]["partial"] and not any(node.is_running() for node in nodes)


@pytest.mark.usefixtures("ros")
def test_the_player_takes_neither_a_viewer_nor_a_dead_node_for_retrieval(loop_folder):
    with NodeProcesses({"bag": str(loop_folder)}) as processes:
        processes.start("player_node")
        probe = Probe(processes.namespace, {"image": CompressedImage})
        diagnostics, pids = probe.node.create_publisher(DiagnosticArray, "/diagnostics", 10), {}

        def say_ready():
            for name in ("retrieval_node", "auditor_node", "gate_node"):
                values = [KeyValue(key="state", value="ready"), KeyValue(key="pid", value=pids.get(name, "1"))]
                status = DiagnosticStatus(name=f"{processes.namespace}/{name}", values=values)
                diagnostics.publish(DiagnosticArray(status=[status]))

        probe.node.create_timer(0.2, say_ready)
        probe.until(lambda: probe.node.count_publishers("image"))
        for sent in (0, 1):
            probe.pause(2)
            assert len(probe.heard["image"]) == sent
            probe.listen_as("retrieval_node", "image", CompressedImage)
            probe.until(lambda sent=sent: len(probe.heard["image"]) > sent, 20)
            pids["retrieval_node"] = "2"
        probe.close()
        assert probe.heard["image"][0] == probe.heard["image"][1]


def test_two_corridors_are_identical_pixel_for_pixel():
    building = Building()
    assert all((building.photograph(x, 0, 0)[0] == building.photograph(x + 12, 8, 0)[0]).all() for x in (2, 6, 10))


def test_the_demo(tmp_path):
    done = vpr_audit("demo", "--out", tmp_path)
    assert done.returncode == 0 and "simulated" in done.stdout and "Judge: geometric" in done.stdout, done.stderr
    results, _ = read_out(tmp_path)
    summary, errors = results["summary"], results["summary"]["trajectory_error"]
    assert summary["false_forwarded"] == 0 and summary["true_forwarded"] >= summary["true_candidates"] / 2
    assert all(count["proposed"] >= 10 for count in results["look_alikes"].values())
    assert (
        errors["gated"] < min(errors["odometry"] / 3, 1.2 * errors["true_only"])
        and errors["ungated"] > errors["odometry"]
    )
    assert 'id="maps"' in (tmp_path / "report.html").read_text()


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
