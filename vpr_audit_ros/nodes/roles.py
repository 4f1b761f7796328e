"""Telling our nodes apart by what they do, whatever they have been named."""

from rclpy.node import Node
from std_msgs.msg import Empty


def announce(node: Node, role: str) -> None:
    """Nothing is ever published: the endpoint alone marks the node in the graph."""
    node.create_publisher(Empty, _marker(role), 1)


def listeners(node: Node, topic: str, role: str = "") -> set[bytes]:
    """The ids of a topic's subscriptions, or of those in one role. A killed node's stays until its DDS lease ends."""
    known = node.get_subscriptions_info_by_topic(node.resolve_topic_name(topic))
    if role:
        markers = node.get_publishers_info_by_topic(_marker(role))
        holders = {(each.node_namespace, each.node_name) for each in markers if "UNKNOWN" not in each.node_name}
        # A user's own node can stand in for one of ours by taking its name.
        known = [
            each
            for each in known
            if (each.node_namespace, each.node_name) in holders or each.node_name == f"{role}_node"
        ]
    return {bytes(each.endpoint_gid) for each in known}


def _marker(role: str) -> str:
    return f"/_vpr_audit/{role}"
