"""The node executables as processes, over DDS."""

import signal
import sys
import time
from collections import Counter
from functools import partial
from pathlib import Path

import helpers
import numpy as np
import pytest
from geometry_msgs.msg import PoseWithCovariance
from helpers import MOUNTAINS, ROOM, STREET, STREET_AGAIN, candidate, ref, with_damaged_exif
from mock_server import completion, honest
from nav_msgs.msg import Odometry
from probe import Probe, pipeline
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CompressedImage, Image
from std_msgs.msg import String
from std_srvs.srv import Trigger

from vpr_audit_ros import msg
from vpr_audit_ros.audit.drawing import draw_verdict
from vpr_audit_ros.bringup.launch_plan import plan_nodes
from vpr_audit_ros.bringup.mission import Mission
from vpr_audit_ros.bringup.parameter_files import Parameters
from vpr_audit_ros.demo.drive import planar_pose
from vpr_audit_ros.images.codec import Picture, RawImage, decode, encode_jpeg
from vpr_audit_ros.nodes.convert import (
    header,
    image_message,
    odometry_message,
    read_verdict,
    rgb_message,
    time_message,
    verdict_message,
)
from vpr_audit_ros.nodes.qos import CLOSURES, EVENTS, LATCHED, RELIABLE
from vpr_audit_ros.nodes.replay.processes import NodeProcesses
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import SECOND, GateState, OdometrySample, Outcome, RelativePose, Verdict

pytestmark = pytest.mark.usefixtures("ros")
THREE = ("retrieval_node", "auditor_node", "gate_node")


def show(probe, second, image):
    count = len(probe.heard["frames"])
    probe.send("image", image_message(image, header(second * SECOND)))
    probe.until(lambda: len(probe.heard["frames"]) > count)
    return probe.heard["frames"][-1]


def test_the_constants_match_the_messages():
    assert all(getattr(msg.Verdict, each.name) == each for each in Outcome)
    assert all(getattr(msg.GateEvent, each.name) == each for each in GateState)


def test_three_nodes_with_the_vlm_judge(tiny_qwen):
    settings = tiny_qwen.changed(recent_keyframes=0, max_candidates=1, skip_hopeless=False, corroborate=False)
    with pipeline(settings, *THREE, hearing={"audit_image": Image}) as (probe, _):
        probe.connect("image", CompressedImage)
        for second, image in enumerate((STREET, ROOM, STREET_AGAIN), 1):
            show(probe, second, image)
        probe.until(lambda: len(probe.heard["verdicts"]) == len(probe.final_events()) == 2 and probe.closed())
        verdicts = [(verdict.outcome, verdict.reasoning) for verdict in probe.heard["verdicts"]]
        assert verdicts == [(Outcome.REJECT, "they plainly differ"), (Outcome.ACCEPT, "both look alike")]
        assert [decision.reasoning for decision in probe.heard["decisions"]] == ["", ""]
        (closure,) = probe.heard["loop_closures"]
        assert (closure.query_stamp.sec, closure.reference_stamp.sec, len(closure.query_in_reference)) == (3, 1, 0)
        probe.until(lambda: probe.heard["audit_image"])
        probe.until(lambda: probe.heard["audit_image"][-1].header.stamp.sec == 3)
        picture, accept = probe.heard["audit_image"][-1], read_verdict(probe.heard["verdicts"][1])
        assert picture.encoding == "rgb8" and len(accept.evidence.patches.query) == accept.evidence.coherent > 100
        assert picture.data.tobytes() == draw_verdict(STREET_AGAIN, STREET, accept).tobytes()
        late = []
        probe.node.create_subscription(msg.LoopClosure, "loop_closures", late.append, CLOSURES)
        probe.until(lambda: late)


def test_cameras_of_every_kind():
    raw = [
        RawImage("bgr8", 448, 336, 448 * 3, decode(image)[..., ::-1].tobytes()) for image in (STREET, ROOM, MOUNTAINS)
    ]
    with pipeline(Settings(recent_keyframes=0, max_candidates=1), "retrieval_node") as (probe, processes):
        for name in THREE[1:]:
            probe.listen_as(name, "candidates")
        probe.says("retrieval_node", f"nothing on {processes.namespace}/image")
        probe.connect("image", Image)
        assert "depth image" in show(probe, 98, RawImage("32FC1", 2, 2, 8, bytes(16))).problem
        assert "step 0" in show(probe, 99, RawImage("rgb8", 2, 2, 0, bytes(12))).problem
        probe.says("retrieval_node", "cannot be used")
        reports = [show(probe, second, raw[n % 3]) for n, second in enumerate((100, 101, 102, 99))]
        assert not reports[3].run  # until the next frame shows that it is no stray
        count = len(probe.heard["frames"])
        show(probe, 100, raw[0])
        probe.until(lambda: len(probe.heard["frames"]) == count + 2)
        assert reports[0].run == reports[2].run != probe.heard["frames"][count].run != ""
        probe.until(lambda: len({each.id for each in probe.heard["candidates"]}) == 3)
        assert (
            np.abs(
                decode(Picture(bytes(probe.heard["candidates"][-1].query.image.data))).astype(int) - decode(STREET)
            ).mean()
            < 3
        )

        probe.disconnect("image")
        probe.connect("image", Image, qos_profile_sensor_data)
        for n in range(200):  # best effort, and with no stamps
            probe.send("image", rgb_message(decode((ROOM, MOUNTAINS)[n % 2])[::4, ::4].copy(), header(0)))
            probe.pause(0.25)
            if len(probe.heard["candidates"]) >= 5:
                break
        assert probe.heard["candidates"][4].query.header.stamp.sec > 10**9


def test_the_examples_connect_ones_own_recognizer_over_topics_and_over_the_service(server):
    sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))
    from own_slam import AuditedLoops
    from own_slam_service import AuditClient

    pose = PoseWithCovariance(covariance=np.eye(6).ravel() * 0.01)
    pose.pose.position.x, pose.pose.orientation.z, pose.pose.orientation.w = 0.1, -0.1, -0.995
    with pipeline(server.settings(recognizer="matches", skip_hopeless=False), *THREE) as (probe, _):
        factors, refused, replies, refusals = [], {}, [], []
        loops = AuditedLoops(probe.node, lambda *factor: factors.append(factor), refused.__setitem__)
        audit = AuditClient(probe.node, replies.append, lambda *why: refusals.append(why))
        probe.connect("image", CompressedImage)
        probe.until(lambda: loops.matches.get_subscription_count() and audit.client.service_is_ready())
        first, lidar = time_message(SECOND), time_message(3 * SECOND - 10**8)
        for second, image in enumerate((STREET, ROOM, STREET_AGAIN, MOUNTAINS, STREET_AGAIN), 1):
            show(probe, second, image)
        names = [
            loops.propose(each, first, 0.9, pose) for each in (time_message(2 * SECOND), lidar, time_message(10**11))
        ]
        probe.until(lambda: len(refused) == 2 and factors)
        assert refused == {names[0]: "rejected", names[2]: "no_image"}
        assert factors == [(first, lidar, pose)] and probe.closed() == [names[1]]

        for name, second in (("yes", 5), ("no", 4), (names[0], 5)):
            stamps = {"query_stamp": time_message(second * SECOND), "reference_stamp": first}
            audit.propose(msg.Match(id=name, query_in_reference=[pose], **stamps))
        probe.until(lambda: len(refusals) == 2 and replies)
        assert [(each.candidate_id, list(each.query_in_reference)) for each in replies] == [("yes", [pose])]
        reasoning = next(each.reasoning for each in probe.heard["verdicts"] if each.candidate_id == "no")
        assert dict(refusals)["no"].startswith("rejected") and reasoning and dict(refusals)["no"].endswith(reasoning)
        assert dict(refusals)[names[0]].startswith("bad_candidate")


def test_faults_block_and_work_resumes(server):
    black = encode_jpeg(np.zeros((60, 80, 3), np.uint8))
    server.reply = lambda _: (503, "still loading")
    with pipeline(
        server.settings(server_requests=1, server_retries=0, queue_size=8, deadline=4), *THREE[1:], wait=False
    ) as (probe, _):
        probe.says("auditor_node", "still loading")
        probe.connect("candidates", msg.Candidate, listeners=2)
        numbers = iter(range(100, 1000))

        def outcomes(count=1, **fields):
            names = [str(next(numbers)) for _ in range(count)]
            probe.propose(*(candidate(name, int(name), **fields) for name in names))
            for topic in ("verdicts", "gate_events"):
                probe.until(lambda topic=topic: set(names) <= {each.candidate_id for each in probe.heard[topic]})
            return Counter(Outcome(each.outcome).name for each in probe.heard["verdicts"] if each.candidate_id in names)

        assert outcomes() == {"TIMEOUT": 1}
        server.reply = honest
        probe.wait_ready("auditor_node")
        assert outcomes(images=(black, black)) == {"ERROR": 1}
        for reply in (completion("!!!!"), completion(None, refusal="no")):
            server.reply = lambda _, reply=reply: reply
            assert outcomes() == {"ERROR": 1}

        server.reply = lambda request: time.sleep(6) or honest(request)
        start = time.monotonic()
        found = outcomes(50)
        assert set(found) == {"DROPPED", "TIMEOUT"} and found["TIMEOUT"] <= 9
        assert sum(tick > start for tick in probe.heard["diagnostics of auditor_node"]) >= 3
        probe.says("auditor_node", "still busy")
        server.reply = honest
        probe.pause(2)
        assert not probe.closed()
        assert outcomes() == {"ACCEPT": 1}
        probe.until(probe.closed)
        assert len(probe.closed()) == 1 and len(probe.final_events()) == len(probe.heard["verdicts"]) == 55


def test_killed_nodes_repeat_nothing_and_every_candidate_is_reported(server):
    with pipeline(server.settings(deadline=5), *THREE[1:]) as (probe, processes):

        def restart(name):
            processes.start(name)
            probe.wait_ready(name)
            probe.until(lambda: probe.reaches("candidates", name))

        probe.connect("candidates", msg.Candidate, listeners=2)
        probe.propose(candidate("before", 50))
        probe.until(lambda: probe.closed() and probe.final_events())
        probe.until(lambda: probe.value("auditor_node", "open") == "0" and probe.value("auditor_node", "accept"))
        probe.kill(processes.running["gate_node"], "gate_node")
        probe.propose(candidate("no gate", 51))
        probe.until(lambda: len(probe.heard["verdicts"]) == 2)
        restart("gate_node")
        probe.until(lambda: len(probe.final_events()) == 2)
        probe.kill(processes.running["auditor_node"], "auditor_node")
        probe.propose(candidate("no auditor", 52))
        restart("auditor_node")
        probe.says("gate_node", "no decision")
        probe.propose(candidate("after", 53))
        probe.until(lambda: len(probe.closed()) == 2 and len(probe.final_events()) == 4)
        assert [(event.candidate_id, GateState(event.state).name) for event in probe.final_events()] == [
            ("before", "FORWARDED"), ("no gate", "BLOCKED"), ("no auditor", "NO_VERDICT"), ("after", "FORWARDED"),
        ]  # fmt: skip
        assert probe.closed() == ["before", "after"]


def test_a_new_gate_hears_an_open_decision_until_it_answers(server):
    with pipeline(server.settings(), "auditor_node") as (probe, _):
        probe.listen_as("gate_node", "decisions")
        probe.connect("candidates", msg.Candidate)
        probe.connect("gate_events", msg.GateEvent, EVENTS)
        probe.propose(candidate("open"))
        probe.until(lambda: probe.heard["decisions"])
        probe.node.create_publisher(String, "gate_started", LATCHED).publish(String(data="a new gate"))
        probe.until(lambda: len(probe.heard["decisions"]) >= 3)
        probe.send("gate_events", msg.GateEvent(candidate_id="open", state=msg.GateEvent.BLOCKED))
        probe.until(lambda: probe.value("auditor_node", "open") == "0")
        probe.heard["decisions"].clear()
        probe.pause(2.5)
        assert not probe.heard["decisions"] and len(probe.heard["verdicts"]) == 1


def test_two_robots_do_not_mix():
    with pipeline(Settings(), "gate_node") as (one, _), pipeline(Settings(), "gate_node") as (two, _):
        for probe, outcome in ((one, Outcome.ACCEPT), (two, Outcome.REJECT)):
            probe.connect("candidates", msg.Candidate)
            probe.connect("decisions", msg.Verdict)
            probe.propose(candidate("same id"))
            probe.send("decisions", msg.Verdict(candidate_id="same id", outcome=int(outcome)))
            probe.until(probe.final_events)
        one.pause(0.3)
        assert (one.closed(), two.closed(), len(one.final_events())) == (["same id"], [], 1)
        assert one.heard["loop_closures"][0].query_id == ref(50).id


@pytest.mark.parametrize(
    ("moment", "number"), [("importing", signal.SIGINT), ("loading", signal.SIGTERM), ("auditing", signal.SIGINT)]
)
def test_a_signal_ends_the_nodes_promptly_and_quietly(server, tmp_path, moment, number):
    if moment == "loading":
        server.reply = lambda request: time.sleep(20) or honest(request)
    with (
        (tmp_path / "log").open("w") as log,
        pipeline(server.settings(), *THREE[1:], output=log, wait=moment == "auditing") as (probe, processes),
    ):
        probe.pause(0.5)
        if moment == "auditing":
            server.requests, server.reply = [], lambda request: time.sleep(20) or honest(request)
            probe.connect("candidates", msg.Candidate, listeners=2)
            probe.propose(candidate("open"))
            probe.until(lambda: probe.value("gate_node", "pending") == "1")
            probe.until(lambda: all(map(probe.node.count_publishers, ("verdicts", "gate_events"))))
        if moment != "importing":
            probe.until(lambda: server.requests)
        for process in processes.running.values():
            process.send_signal(number)
        assert [process.wait(5) for process in processes.running.values()] == [0, 0]
        if moment == "auditing":
            probe.until(lambda: probe.final_events() and probe.heard["verdicts"])
            assert not probe.closed()
    assert "Traceback" not in (tmp_path / "log").read_text()


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"use_odm": True}, "did you mean 'use_odom'"),
        ({"robot_name": "rover", "strict_parameters": "robot_name"}, "unknown setting 'robot_name'"),
        ({"qos_overrides./diagnostics.publisher.reliability": "often"}, "QoS override of /diagnostics"),
    ],
)
def test_a_bad_parameter_is_refused(tmp_path, parameters, cause):
    with (tmp_path / "log").open("w") as log, NodeProcesses(parameters, log) as processes:
        processes.start("gate_node")
        assert processes.running["gate_node"].wait(60) == 2
    assert cause in (tmp_path / "log").read_text()


def test_strange_input_ends_no_worker():
    with pipeline(Settings(judge=f"{helpers.__file__}:ColourJudge"), *THREE[1:]) as (probe, _):
        probe.connect("candidates", msg.Candidate, listeners=2)
        probe.connect("gate_events", msg.GateEvent, EVENTS)
        probe.send("gate_events", msg.GateEvent(candidate_id="no such state", state=99))
        probe.says("auditor_node", "lost to a fault")
        probe.send("candidates", msg.Candidate(id="empty"))
        probe.propose(candidate("exif", images=(with_damaged_exif(STREET_AGAIN), STREET)), candidate("plain", 51))
        probe.until(lambda: len(probe.closed()) == 2 and not probe.unsettled(["empty", "exif", "plain"]))
        codes = {event.candidate_id: event.code for event in probe.final_events() if event.code}
        assert codes == {"empty": "no_image", "exif": "accepted", "plain": "accepted"}


def test_qos_overrides_take_effect_on_their_own_topic_beside_other_nodes_parameters():
    overrides = {"/closures.publisher.durability": "volatile", "/wheels.subscription.reliability": "best_effort"}
    parameters = {f"qos_overrides.{name}": value for name, value in overrides.items()}
    with NodeProcesses(parameters | {"use_odom": True, "robot_name": "rover", "wheels": [1, "a"]}) as processes:
        processes.start("gate_node", ["-r", "loop_closures:=/closures", "-r", "odom:=/wheels"])
        probe = Probe(processes.namespace)
        probe.node.create_publisher(Odometry, "/wheels", RELIABLE)
        ends = (
            partial(probe.node.get_publishers_info_by_topic, "/closures"),
            partial(probe.node.get_publishers_info_by_topic, f"{processes.namespace}/gate_events"),
            partial(probe.node.get_subscriptions_info_by_topic, "/wheels"),
        )
        probe.until(lambda: all(end() for end in ends))
        closures, events, odometry = (end()[0].qos_profile for end in ends)
        probe.close()
    assert (closures.durability.name, events.durability.name) == ("VOLATILE", "TRANSIENT_LOCAL")
    assert odometry.reliability.name == "BEST_EFFORT"


def test_restarted_nodes_carry_the_mission_on(tmp_path):
    """With the launch file's own parameters: a closure reaches back to before both were killed."""
    file = Parameters({"recent_keyframes": 1, "max_candidates": 1, "corroborate": False, "skip_hopeless": False})
    arguments = {"judge": f"{helpers.__file__}:ColourJudge", "odom_topic": "odom"}
    parameters = plan_nodes(arguments, file, Mission(str(tmp_path)))[0].parameters
    with pipeline(Settings(), *THREE, **parameters) as (probe, processes):

        def drive(images, start):
            for second, image in enumerate(images, start):
                odometry = odometry_message(OdometrySample(second * SECOND, np.eye(4)))
                again = probe.node.create_timer(0.1, partial(probe.send, "odom", odometry))  # a new gate may miss one
                probe.pause(0.3)
                proposed = show(probe, second, image).candidate_ids
                probe.until(lambda proposed=proposed: not probe.unsettled(proposed))
                again.cancel()

        probe.connect("image", CompressedImage)
        probe.connect("odom", Odometry)
        drive([STREET, ROOM, MOUNTAINS], 1)
        for name, topic in (("retrieval_node", "image"), ("gate_node", "odom")):
            probe.kill(processes.running[name], name)
            processes.start(name)
            probe.wait_ready(name)
            probe.until(lambda name=name, topic=topic: probe.reaches(topic, name))
        probe.until(lambda: probe.reaches("candidates", "gate_node") and probe.reaches("decisions", "gate_node"))
        probe.pause(1)
        drive([STREET_AGAIN], 4)
        probe.until(probe.closed)
    (closure,) = probe.heard["loop_closures"]
    assert (closure.query_run, closure.query_id, closure.reference_id) == (closure.reference_run, 3, 0)


def test_a_dispute_with_odometry_is_reported_and_the_operator_can_settle_it():
    track = [planar_pose(n, 0, 0) for n in range(1, 60)]  # as if it had been carried back to its start at step 30
    with pipeline(Settings(use_odom=True), "gate_node") as (probe, _):
        for topic, kind in (("odom", Odometry), ("candidates", msg.Candidate), ("decisions", msg.Verdict)):
            probe.connect(topic, kind)
        for n, pose in enumerate(track, 1):
            probe.send("odom", odometry_message(OdometrySample(n * SECOND, pose)))

        def offer(n):
            probe.propose(candidate(str(n), n, n - 30, pose=RelativePose(np.eye(4), np.eye(6) * 1e-3)))
            probe.send("decisions", verdict_message(Verdict(str(n), ref(n), ref(n - 30), Outcome.ACCEPT)))
            probe.until(lambda: not probe.unsettled([str(n)]))

        for n in range(31, 41):
            offer(n)
        probe.says("gate_node", "trust_closures")
        client = probe.node.create_client(Trigger, "gate_node/trust_closures")
        probe.until(client.service_is_ready)
        reply = client.call_async(Trigger.Request())
        probe.until(reply.done)
        offer(41)
        probe.until(probe.closed)
        assert reply.result().success and probe.closed() == ["41"]
