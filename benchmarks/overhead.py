"""Time from a VGA candidate to its loop closure, through the auditor's and the gate's processes, with an instant judge.

./run exec python benchmarks/overhead.py
"""

import time
from collections.abc import Sequence

import cv2
import numpy as np
import rclpy

from vpr_audit_ros import msg
from vpr_audit_ros.audit import scenes
from vpr_audit_ros.audit.judges.base import Judge, Pair, Ruling
from vpr_audit_ros.audit.self_test import easy_pairs
from vpr_audit_ros.images.codec import decode, encode_jpeg, pair_digest
from vpr_audit_ros.nodes.convert import candidate_message
from vpr_audit_ros.nodes.qos import RELIABLE
from vpr_audit_ros.nodes.replay.processes import NodeProcesses, isolate_ros
from vpr_audit_ros.types import Candidate, Evidence, Keyframe, KeyframeRef, Outcome

PAIRS = 300


class InstantJudge(Judge):
    """Accepts all but the self-test's unrelated pairs, which it knows by heart."""

    name = "instant"

    def __init__(self) -> None:
        self._unrelated = set(easy_pairs()[0].values())

    def decide(self, pairs: Sequence[Pair]) -> list[Ruling]:
        return [Ruling(Outcome.REJECT if pair in self._unrelated else Outcome.ACCEPT) for pair in pairs]


def main() -> None:
    isolate_ros()
    scene, rng = cv2.resize(decode(scenes.photograph(scenes.street())), (640, 480)), np.random.default_rng(0)
    with NodeProcesses({"judge": f"{__file__}:InstantJudge"}) as processes:
        processes.start("auditor_node")
        processes.start("gate_node")
        rclpy.init(args=[])
        node, closures, seconds = rclpy.create_node("timer", namespace=processes.namespace), [], []  # type: ignore[var-annotated]
        publisher = node.create_publisher(msg.Candidate, "candidates", RELIABLE)
        node.create_subscription(msg.LoopClosure, "loop_closures", closures.append, RELIABLE)
        while publisher.get_subscription_count() < 2:
            processes.require_alive()
            time.sleep(0.1)
        time.sleep(4)
        for number in range(PAIRS):
            views = [(scene + rng.integers(0, 12, (480, 640, 1))).clip(0, 255).astype(np.uint8) for _ in range(2)]
            start = time.perf_counter()
            ends = [Keyframe(KeyframeRef("run", 2 * number + n, 0), encode_jpeg(view)) for n, view in enumerate(views)]
            sure = Evidence(pair_digest(ends[1].image, ends[0].image), log_odds=10.0)
            publisher.publish(candidate_message(Candidate(str(number), ends[1], ends[0], evidence=sure)))
            while len(closures) <= number:
                processes.require_alive()
                rclpy.spin_once(node, timeout_sec=1)
            seconds.append(time.perf_counter() - start)
    median, slow = np.percentile(seconds, [50, 99]) * 1000
    print(f"{PAIRS} pairs, JPEG encoding included: median {median:.1f} ms, 99th percentile {slow:.1f} ms")


if __name__ == "__main__":
    main()
