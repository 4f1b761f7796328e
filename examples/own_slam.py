"""Your own recognizer and optimizer round the audit, over topics. Launch with recognizer:=matches."""

import uuid
from collections.abc import Callable

from builtin_interfaces.msg import Time
from geometry_msgs.msg import PoseWithCovariance
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from vpr_audit_ros.msg import GateEvent, LoopClosure, Match

AddFactor = Callable[[Time, Time, PoseWithCovariance | None], None]
Reject = Callable[[str, str], None]


class AuditedLoops:
    def __init__(self, node: Node, add_factor: AddFactor, reject: Reject = lambda name, code: None) -> None:
        self.add_factor, self.reject = add_factor, reject
        self.matches = node.create_publisher(Match, "matches", 100)
        # Transient-local, so an optimizer that starts late gets the earlier closures too.
        earlier_too = QoSProfile(depth=1000, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        node.create_subscription(LoopClosure, "loop_closures", self.on_closure, earlier_too)
        node.create_subscription(GateEvent, "gate_events", self.on_event, 1000)

    def propose(self, query: Time, reference: Time, score: float, pose: PoseWithCovariance | None = None) -> str:
        """Call this where your recognizer used to add a factor. Returns the id under which the answer will come."""
        match = Match(id=uuid.uuid4().hex, query_stamp=query, reference_stamp=reference, score=score)
        match.query_in_reference = [pose] if pose else []
        self.matches.publish(match)
        return match.id

    def on_closure(self, closure: LoopClosure) -> None:
        """The pose is yours, or else from depth. If it is None, register the two frames yourself."""
        pose = closure.query_in_reference[0] if closure.query_in_reference else None
        self.add_factor(closure.reference_stamp, closure.query_stamp, pose)

    def on_event(self, event: GateEvent) -> None:
        if event.state not in (GateEvent.FORWARDED, GateEvent.HELD):
            self.reject(event.candidate_id, event.code)
