"""The commands that start the nodes."""

import signal
import subprocess
import threading

import numpy as np
import psutil
import pytest
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from helpers import CAMERA, MOUNTING, options, read_out, right_view, view
from mock_server import honest, verdict
from probe import Probe
from sensor_msgs.msg import CompressedImage

from vpr_audit_ros.images.codec import encode_jpeg
from vpr_audit_ros.nodes.replay.processes import NodeProcesses
from vpr_audit_ros.sources.bag_writer import BagWriter
from vpr_audit_ros.sources.from_python import as_stereo_pair
from vpr_audit_ros.types import SECOND


def vpr_audit(*arguments):
    return subprocess.run(["vpr-audit", *map(str, arguments)], capture_output=True, text=True, timeout=600)


def test_play_and_eval_forward_the_same_closures_and_no_recorded_one(bag, tmp_path):
    closures, published = [], []
    for command in ("play", "eval"):
        done = vpr_audit(
            command, bag, "--depth-topic=/cam/depth", "--odom-topic=/odom", "--judge=geometric", "--out", tmp_path
        )
        assert done.returncode == 0, done.stderr
        closures.append(
            [(row["query"], row["reference"]) for row in read_out(tmp_path)[1] if row["forwarded"] == "true"]
        )
        assert (command == "play") == ("ACCEPT: " in done.stdout)
        published.append(np.loadtxt(tmp_path / "closures.csv", delimiter=",", skiprows=1))
    assert published[0].shape == (len(closures[0]), 9) and np.allclose(*published, rtol=0, atol=1e-6)
    assert closures[0] == closures[1] and len(closures[0]) >= 8
    assert all(query == reference for query, reference in closures[0])  # the second lap repeats the first's stamps


def test_in_real_time_play_does_not_wait_for_the_judge(loop_folder, tmp_path, server):
    """This judge never answers, so a replay that waited for it would never end."""
    never = threading.Event()
    server.after_self_test(lambda request: never.wait() and honest(request))
    settings = server.settings(recent_keyframes=6, deadline=2, server_timeout=3600, keyframe_interval=0)
    done = vpr_audit("play", loop_folder, "--real-time", "--frame-rate=5", "--out", tmp_path, *options(settings))
    never.set()
    results, rows = read_out(tmp_path)
    assert done.returncode == 0 and "Played in real time" in done.stdout and not results["summary"]["forwarded"]
    assert "timeout" in {row["code"] for row in rows} and {row["gate"] for row in rows} == {"blocked"}


@pytest.mark.usefixtures("ros")
def test_renamed_nodes_find_each_other(loop_folder):
    parameters = {"judge": "geometric", "recent_keyframes": 6, "keyframe_interval": 0.0}
    with NodeProcesses(parameters) as processes:
        probe = Probe(processes.namespace)
        for name, role in zip("abc", ("retrieval", "auditor", "gate"), strict=True):
            processes.start(f"{role}_node", ["-r", f"__node:={name}"])
        probe.wait_ready(*"abc")
        processes.start("player_node", ["-p", f"bag:={loop_folder}"])
        probe.until(lambda: probe.value("player_node", "frames") == "24" and probe.closed(), 120)
        probe.until(lambda: all("does not reach" not in probe.statuses[name].message for name in "ab"))
        services = probe.node.get_client_names_and_types_by_node("player_node", processes.namespace)
        probe.close()
    assert f"{processes.namespace}/c/flush" in dict(services)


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
                values.append(KeyValue(key="role", value=name.removesuffix("_node")))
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


def test_the_demo(tmp_path):
    done = vpr_audit("demo", "--out", tmp_path)
    assert done.returncode == 0 and "simulated" in done.stdout and "Judge: geometric" in done.stdout, done.stderr
    results, _ = read_out(tmp_path)
    summary, errors = results["summary"], results["summary"]["trajectory_error"]
    assert summary["false_forwarded"] == 0 and summary["revisits_closed"] >= 0.75 * summary["revisits"]
    assert all(count["proposed"] >= 10 for count in results["look_alikes"].values())
    assert (
        errors["gated"] < min(errors["odometry"] / 3, 1.2 * errors["true_only"])
        and errors["ungated"] > errors["odometry"]
    )
    page = (tmp_path / "report.html").read_text()
    assert 'id="map"' in page and '"matches":null' not in page and (tmp_path / "maps.png").stat().st_size


def test_stereo_plays_as_it_evaluates(tmp_path):
    places = [(x, 16, np.pi) for x in np.arange(23, 11, -1.5)]
    with BagWriter(tmp_path / "bag") as bag:
        bag.static_transform(SECOND, "base_link", "camera", MOUNTING)
        for n, place in enumerate(places + [(x - 0.2, y + 0.1, turn + 0.05) for x, y, turn in places], 1):
            images = view(*place)[1], right_view(*place)
            for side, image, camera in zip(("left", "right"), images, as_stereo_pair(CAMERA, None, 0.12), strict=True):
                bag.image(f"/{side}/image_rect", n * SECOND, encode_jpeg(image))
                bag.camera_info(f"/{side}/camera_info", n * SECOND, camera)
    published = []
    for command in ("play", "eval"):
        flags = "--right-topic=/right/image_rect", "--judge=geometric", "--recent-keyframes=6", "--out", tmp_path
        done = vpr_audit(command, tmp_path / "bag", *flags)
        assert done.returncode == 0, done.stderr
        published.append(np.loadtxt(tmp_path / "closures.csv", delimiter=",", skiprows=1))
    assert len(published[0]) >= 4 and np.allclose(*published, rtol=0, atol=1e-6)
    assert np.allclose(np.median(published[0][:, 2:5], 0), (0.2, -0.1, 0), atol=0.02)
