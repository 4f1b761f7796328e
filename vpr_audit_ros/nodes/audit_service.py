"""The `audit` service: a match in, and its final event, reasoning and closure out."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.qos import QoSProfile
from rclpy.task import Future

from vpr_audit_ros import msg, srv
from vpr_audit_ros.gate.gate import GRACE
from vpr_audit_ros.nodes.base import AuditNode
from vpr_audit_ros.nodes.convert import event_message
from vpr_audit_ros.nodes.qos import RELIABLE
from vpr_audit_ros.retrieval.matches import with_id
from vpr_audit_ros.sources.from_ros import read_match
from vpr_audit_ros.types import Code, GateEvent, GateState, Match

_NEVER_JUDGED = (Code.NO_VERDICT, Code.BAD_CANDIDATE)


@dataclass
class _Request:
    reply: srv.Audit.Response
    done: Future = field(default_factory=Future)
    has_reasoning: bool = False
    sent: float | None = None
    """When its candidate went to the auditor."""

    def is_complete(self) -> bool:
        event = self.reply.event
        has_closure = bool(self.reply.closure) or event.state != GateState.FORWARDED
        return bool(event.code) and has_closure and (self.has_reasoning or event.code in _NEVER_JUDGED)


class AuditService:
    """A request takes the path of any other match. Many may be open at once, and none holds up the node."""

    def __init__(self, node: AuditNode, propose: Callable[[Match], None]) -> None:
        self._propose = propose
        self._patience = 2 * (node.settings.deadline + GRACE) + node.settings.hold_time
        self._open: dict[str, _Request] = {}
        # None is transient-local: an old event under a reused id must not answer a new request.
        node.create_subscription(msg.Verdict, "verdicts", self._hear_verdict, RELIABLE)
        node.create_subscription(msg.GateEvent, "gate_events", self._hear_event, RELIABLE)
        node.create_subscription(msg.LoopClosure, "loop_closures", self._hear_closure, RELIABLE)
        options = {"qos_profile": QoSProfile(depth=1000), "callback_group": ReentrantCallbackGroup()}
        node.create_service(srv.Audit, "audit", self._serve, **options)
        node.every(0.5, self._give_up)

    def note_sent(self, candidate_id: str) -> None:
        if request := self._open.get(candidate_id):
            request.sent = time.monotonic()

    async def _serve(self, request: srv.Audit.Request, reply: srv.Audit.Response) -> srv.Audit.Response:
        match = with_id(read_match(request.match))
        if match.id in self._open:
            why = "a request with this id is still open"
            reply.event = event_message(GateEvent(match.id, GateState.BLOCKED, Code.BAD_CANDIDATE, why))
            return reply
        opened = self._open[match.id] = _Request(reply)
        self._propose(match)
        await opened.done
        return reply

    def _hear_verdict(self, verdict: msg.Verdict) -> None:
        if request := self._open.get(verdict.candidate_id):
            request.reply.reasoning, request.has_reasoning = verdict.reasoning, True
            self._reply_if_complete(verdict.candidate_id)

    def _hear_event(self, event: msg.GateEvent) -> None:
        if (request := self._open.get(event.candidate_id)) and event.state != GateState.HELD:
            request.reply.event = event
            self._reply_if_complete(event.candidate_id)

    def _hear_closure(self, closure: msg.LoopClosure) -> None:
        if request := self._open.get(closure.candidate_id):
            request.reply.closure = [closure]
            self._reply_if_complete(closure.candidate_id)

    def _reply_if_complete(self, name: str) -> None:
        if self._open[name].is_complete():
            self._open.pop(name).done.set_result(None)

    def _give_up(self) -> None:
        """A dead gate or auditor must not leave a caller waiting for ever."""
        for name, request in list(self._open.items()):
            if request.sent is not None and time.monotonic() - request.sent > self._patience:
                if not request.reply.event.code:
                    why = "no final event came from the gate"
                    request.reply.event = event_message(GateEvent(name, GateState.NO_VERDICT, Code.NO_VERDICT, why))
                self._open.pop(name).done.set_result(None)
