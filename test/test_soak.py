"""A 30 Hz VGA camera, a judge that takes 2 s, and faults."""

import itertools
import os
import time
from collections import Counter

import cv2
import numpy as np
import psutil
import pytest
from helpers import building
from mock_server import completion, honest
from probe import pipeline
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import Image

from vpr_audit_ros import msg
from vpr_audit_ros.images.codec import RawImage
from vpr_audit_ros.nodes.convert import header, image_message
from vpr_audit_ros.retrieval.describers import DIMENSION
from vpr_audit_ros.types import GateState, Outcome

pytestmark = pytest.mark.usefixtures("ros")
MINUTES = float(os.environ.get("VPR_AUDIT_SOAK_MINUTES", "0.75"))
NODES = ("retrieval_node", "auditor_node", "gate_node")


class Ids(list):
    def append(self, candidate):
        super().append(candidate.id)


def own_memory(pid):
    """Without mapped libraries, whose pages the kernel takes back at will: that would hide a leak."""
    memory = psutil.Process(pid).memory_info()
    return memory.rss - memory.shared


def kill_each_node(probe, processes, proposed, seconds):
    """Takes one step a frame. All the kills come early, so that the rest of the run shows whether memory grows."""
    for name, work in zip(NODES, ("candidates", "open", "pending"), strict=True):
        yield from itertools.repeat(True, int(3 * min(seconds, 300)))
        probe.kill(processes.running[name], name)
        processes.start(name)
        while probe.value(name, "state") != "ready" or not int(probe.value(name, work) or 0):
            yield True
        # One node at a time: a candidate that both the auditor and the gate have lost gets no event.
        touched = list(proposed)
        while probe.unsettled(touched):
            yield True


def soak(server, tmp_path, seconds):
    """Checks the accounts, and returns each node's memory second by second, and the closures."""
    views = [cv2.resize(building().photograph(x, 16, np.pi)[0], (640, 480)) for x in np.arange(23, 3, -0.5)]
    frames = [image_message(RawImage("rgb8", 640, 480, 1920, view.tobytes()), header(0)) for view in views]
    broken = image_message(RawImage("rgb8", 640, 480, 1920, b"short"), header(0))
    faults = itertools.cycle([None] * 5 + ["garbage", None, "503", None, "hang"])

    def slow_and_faulty(request):
        fault = next(faults)
        time.sleep(9 if fault == "hang" else 2)
        return {"garbage": completion("!!!!"), "503": (503, {})}.get(fault) or honest(request)

    settings = server.settings(server_requests=2, server_retries=0, server_timeout=4, queue_size=8, deadline=6)
    with pipeline(settings.changed(map_path=str(tmp_path), recent_keyframes=10), *NODES) as (probe, processes):
        server.reply, proposed, memory = slow_and_faulty, Ids(), []
        probe.node.create_subscription(msg.Candidate, "candidates", proposed.append, 256)
        probe.connect("image", Image, qos_profile_sensor_data)
        kills, start = kill_each_node(probe, processes, proposed, seconds), time.monotonic()
        for tick in itertools.count():
            if not next(kills, False) and tick >= 30 * seconds:
                break
            assert tick < 30 * (seconds + 180), f"a killed node did not get back to work\n{probe.account()}"
            probe.until(lambda due=start + tick / 30: time.monotonic() > due)
            frame = broken if tick % 100 == 99 else frames[tick // 15 % len(frames)]
            frame.header = header(10**18 + tick * 10**9 // 30)
            probe.send("image", frame)
            if tick % 30 == 0:
                server.requests.clear()
                probe.heard["candidates"].clear()
                sizes = [own_memory(processes.running[name].pid) for name in NODES]
                memory.append(np.array(sizes) - [2 * DIMENSION * int(probe.value(NODES[0], "keyframes") or 0), 0, 0])
        probe.pause(2)
        probe.until(lambda: not probe.unsettled(proposed))
        probe.pause(1)

    finals = Counter(event.candidate_id for event in probe.final_events())
    accepted = {each.candidate_id for each in probe.heard["decisions"] if each.outcome == Outcome.ACCEPT}
    print(len(proposed), "candidates:", Counter(GateState(event.state).name for event in probe.final_events()))
    print("verdicts:", Counter(Outcome(each.outcome).name for each in probe.heard["verdicts"]))
    assert len(proposed) > seconds / 3 and finals == Counter(set(proposed)) == Counter(proposed)
    assert len(set(probe.closed())) == len(probe.closed()) and set(probe.closed()) <= accepted
    return memory, probe.closed()


def test_every_candidate_gets_one_final_event_through_faults_and_kills(server, tmp_path):
    soak(server, tmp_path, 60 * MINUTES if MINUTES < 10 else 45)


@pytest.mark.skipif(MINUTES < 10, reason="set VPR_AUDIT_SOAK_MINUTES to 10 or more")
def test_memory_is_flat(server, tmp_path):
    memory, closed = soak(server, tmp_path, 60 * MINUTES)
    early, late = (np.median(part, 0) / 1e6 for part in (memory[360:420], memory[-60:]))
    print(
        "MB less the index, in minute 7 and in the last:", dict(zip(NODES, zip(early, late, strict=True), strict=True))
    )
    assert closed and (late < 1.03 * early + 10).all()
