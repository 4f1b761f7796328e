"""Listening to /tf and /tf_static."""

from collections.abc import Callable
from typing import Any

from rclpy.qos import DurabilityPolicy, QoSProfile

from vpr_audit_ros.geometry.poses import StaticFrames
from vpr_audit_ros.nodes.base import AuditNode
from vpr_audit_ros.sources.from_ros import read_links


def listen_to_links(node: AuditNode, topic: str, qos: QoSProfile, on_links: Callable[[list[Any]], None]) -> bool:
    """False with the ROS wheels, which lack tf2_msgs."""
    try:
        from tf2_msgs.msg import TFMessage
    except ImportError:
        return False
    node.create_subscription(TFMessage, topic, lambda message: on_links(message.transforms), qos)
    return True


def listen_to_static(node: AuditNode, tree: StaticFrames) -> bool:
    qos = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    return listen_to_links(node, "/tf_static", qos, lambda links: read_links(links, tree))
