"""A test's own ROS node beside the product's processes."""

import contextlib
import time
from collections import defaultdict

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.executors import SingleThreadedExecutor

from vpr_audit_ros import msg
from vpr_audit_ros.nodes.convert import candidate_message
from vpr_audit_ros.nodes.qos import EVENTS, RELIABLE
from vpr_audit_ros.nodes.replay.processes import NodeProcesses
from vpr_audit_ros.nodes.roles import announce, listeners

TOPICS = {
    "candidates": msg.Candidate, "decisions": msg.Verdict, "verdicts": msg.Verdict, "gate_events": msg.GateEvent,
    "loop_closures": msg.LoopClosure, "frames": msg.FrameReport,
}  # fmt: skip


class Probe:
    def __init__(self, namespace, more_topics=None):
        self.node = rclpy.create_node("probe", namespace=namespace)
        self.executor = SingleThreadedExecutor()
        self.executor.add_node(self.node)
        self.heard, self.statuses, self._publishers = defaultdict(list), {}, {}
        self._killed, self._others = set(), []
        for topic, kind in (TOPICS | (more_topics or {})).items():
            qos = EVENTS if topic == "gate_events" else RELIABLE
            self.node.create_subscription(kind, topic, self.heard[topic].append, qos)
        # Last: subscriptions are announced in order, so a node whose diagnostics arrive knows of all the others.
        self.node.create_subscription(DiagnosticArray, "/diagnostics", self._hear_diagnostics, 50)

    def connect(self, topic, kind, qos=RELIABLE, listeners=1):
        publisher = self._publishers[topic] = self.node.create_publisher(kind, topic, qos)
        self.until(lambda: publisher.get_subscription_count() >= listeners + (topic in TOPICS))
        self.pause(0.3)

    def listen_as(self, name, topic, kind=None):
        """The nodes keep their first messages back until such a listener is known."""
        node = rclpy.create_node(f"stand_in_{len(self._others)}", namespace=self.node.get_namespace())
        announce(node, name.removesuffix("_node"))
        node.create_subscription(kind or TOPICS[topic], topic, lambda _: None, RELIABLE)
        self._others.append(node)

    def close(self):
        for node in (self.node, *self._others):
            node.destroy_node()

    def kill(self, process, name):
        self._killed |= {key for topic in (*TOPICS, *self._publishers) for key in listeners(self.node, topic)}
        process.kill()
        process.wait()
        self.pause(0.2)
        del self.statuses[name]

    def reaches(self, topic, name):
        """Whether a restarted node's subscription is known here. Its diagnostics can come seconds earlier."""
        return bool(listeners(self.node, topic, name.removesuffix("_node")) - self._killed)

    def disconnect(self, topic):
        self.node.destroy_publisher(self._publishers.pop(topic))

    def send(self, topic, message):
        self._publishers[topic].publish(message)

    def propose(self, *candidates):
        for candidate in candidates:
            self.send("candidates", candidate_message(candidate))

    def until(self, condition, seconds=60):
        end = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < end, f"timed out\n{self.account()}"
            self.executor.spin_once(0.02)

    def pause(self, seconds):
        end = time.monotonic() + seconds
        self.until(lambda: time.monotonic() > end, seconds + 10)

    def wait_ready(self, *names):
        self.until(lambda: all(self.value(name, "state") == "ready" for name in names), 120)

    def value(self, name, key):
        return next((item.value for item in getattr(self.statuses.get(name), "values", ()) if item.key == key), None)

    def says(self, name, words):
        self.until(lambda: words in getattr(self.statuses.get(name), "message", ""))

    def final_events(self):
        return [event for event in self.heard["gate_events"] if event.state != msg.GateEvent.HELD]

    def unsettled(self, ids):
        return set(ids) - {event.candidate_id for event in self.final_events()}

    def closed(self):
        return [closure.candidate_id for closure in self.heard["loop_closures"]]

    def account(self):
        nodes = [
            f"{name}: {status.message}; { {item.key: item.value for item in status.values} }"
            for name, status in self.statuses.items()
        ]
        return "\n".join([*nodes, *map(str, self.heard["gate_events"][-5:])])

    def _hear_diagnostics(self, array):
        for status in array.status:
            namespace, _, name = status.name.rpartition("/")
            if namespace == self.node.get_namespace():
                self.statuses[name] = status
                self.heard[f"diagnostics of {name}"].append(time.monotonic())


@contextlib.contextmanager
def pipeline(settings, *names, output=None, wait=True, hearing=None, **parameters):
    with NodeProcesses(settings.model_dump(exclude_defaults=True) | parameters, output) as processes:
        for name in names:
            processes.start(name)
        probe = Probe(processes.namespace, hearing)
        try:
            probe.wait_ready(*names if wait else ())
            yield probe, processes
        finally:
            probe.close()
