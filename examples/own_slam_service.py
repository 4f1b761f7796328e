"""The same audit as a request and a reply. Launch with recognizer:=matches."""

from collections.abc import Callable

from rclpy.node import Node
from vpr_audit_ros.msg import LoopClosure, Match
from vpr_audit_ros.srv import Audit


class AuditClient:
    def __init__(self, node: Node, accept: Callable[[LoopClosure], None], reject: Callable[[str, str], None]) -> None:
        self.accept, self.reject = accept, reject
        self.client = node.create_client(Audit, "audit")

    def propose(self, match: Match) -> None:
        """It does not wait for the reply, which may need the camera's next frames. Keep publishing those."""
        self.client.call_async(Audit.Request(match=match)).add_done_callback(lambda call: self.on_reply(call.result()))

    def on_reply(self, reply: Audit.Response) -> None:
        if reply.closure:
            self.accept(reply.closure[0])
        else:
            self.reject(reply.event.candidate_id, f"{reply.event.code}: {reply.event.reason}. {reply.reasoning}")
