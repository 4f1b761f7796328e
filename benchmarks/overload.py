"""The live auditor and gate, offered several times what a simulated 2 s judge can take, for three minutes each.

./run exec python benchmarks/overload.py [LOAD ...]
"""

import sys
import time
from collections import Counter

import numpy as np
import rclpy
from simulated_server import look_alike, serve

from vpr_audit_ros import msg
from vpr_audit_ros.audit.self_test import easy_pairs
from vpr_audit_ros.nodes.convert import candidate_message
from vpr_audit_ros.nodes.qos import RELIABLE
from vpr_audit_ros.nodes.replay.processes import NodeProcesses, isolate_ros
from vpr_audit_ros.sources.from_ros import read_stamp
from vpr_audit_ros.types import SECOND, Candidate, Keyframe, KeyframeRef, Outcome

CALL, DURATION = 2.0, 180.0
SELF_TEST_CALLS = 4


def measure(load: float) -> None:
    calls: list[float] = []
    outcomes: Counter[str] = Counter()
    delays: list[float] = []
    pair = next(iter(easy_pairs()[1].values()))
    with NodeProcesses({"judge": "server", "url": serve(CALL, look_alike, calls), "server_requests": 1}) as processes:
        for name in ("auditor_node", "gate_node"):
            processes.start(name)
        node = rclpy.create_node("recognizer", namespace=processes.namespace)
        publisher = node.create_publisher(msg.Candidate, "candidates", RELIABLE)

        def hear_closure(closure: msg.LoopClosure) -> None:
            delays.append(time.time() - read_stamp(closure.query_stamp) / SECOND)

        node.create_subscription(msg.LoopClosure, "loop_closures", hear_closure, RELIABLE)
        node.create_subscription(
            msg.Verdict, "decisions", lambda decision: outcomes.update([Outcome(decision.outcome).name]), RELIABLE
        )
        while len(calls) < SELF_TEST_CALLS:
            processes.require_alive()
            time.sleep(0.1)
        calls.clear()
        start, offered = time.monotonic(), round(DURATION * load / CALL)
        for number in range(offered):
            query = Keyframe(KeyframeRef("today", number, time.time_ns()), pair.query)
            reference = Keyframe(KeyframeRef("map", number, 0), pair.reference)
            publisher.publish(candidate_message(Candidate(str(number), query, reference, on_route=True)))
            while time.monotonic() < start + (number + 1) * CALL / load:
                rclpy.spin_once(node, timeout_sec=0.01)
        while outcomes.total() < offered:
            processes.require_alive()
            rclpy.spin_once(node, timeout_sec=0.1)
        elapsed, answered = time.monotonic() - start, outcomes["ACCEPT"] + outcomes["REJECT"]
        node.destroy_node()
    print(f"{load:g} times: {offered} candidates, {dict(outcomes)}")
    print(
        f"  {answered} of {len(calls)} calls ended in an answer, and fill {answered * CALL / elapsed:.0%} of the time"
    )
    print(f"  {len(delays)} closures, after a median of {np.median(delays):.1f} s and at worst {max(delays):.1f} s")


if __name__ == "__main__":
    isolate_ros()
    rclpy.init(args=[])
    for each in sys.argv[1:] or ["2", "5", "20"]:
        measure(float(each))
