"""Your own recognizer and optimizer round the audit. Launch with recognizer:=matches."""

from collections.abc import Callable

from builtin_interfaces.msg import Time
from geometry_msgs.msg import PoseWithCovariance
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from vpr_audit_ros.msg import LoopClosure, Match

AddFactor = Callable[[Time, Time, PoseWithCovariance | None], None]


class AuditedLoops:
    def __init__(self, node: Node, add_factor: AddFactor) -> None:
        self.add_factor = add_factor
        self.matches = node.create_publisher(Match, "matches", 100)
        # Transient-local, so an optimizer that starts late gets the earlier closures too.
        earlier_too = QoSProfile(depth=1000, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        node.create_subscription(LoopClosure, "loop_closures", self.on_closure, earlier_too)

    def propose(self, query: Time, reference: Time, score: float) -> None:
        """Call this where your recognizer used to add a factor, with the stamps of the two images."""
        self.matches.publish(Match(query_stamp=query, reference_stamp=reference, score=score))

    def on_closure(self, closure: LoopClosure) -> None:
        """The pose is None without depth: then register the two frames yourself."""
        pose = closure.query_in_reference[0] if closure.query_in_reference else None
        self.add_factor(closure.reference_stamp, closure.query_stamp, pose)
