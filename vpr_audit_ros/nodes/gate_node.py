"""Candidates, decisions and odometry in; loop closures and gate events out."""

import sqlite3
import uuid
from collections import deque

from std_msgs.msg import String
from std_srvs.srv import Trigger

from vpr_audit_ros import msg
from vpr_audit_ros.gate.blocking import Blocked, blocking_on_faults
from vpr_audit_ros.gate.causes import LEAST_CANDIDATES, Fate, dominant_fault, is_telling
from vpr_audit_ros.gate.gate import Gate
from vpr_audit_ros.nodes.base import ERROR, AuditNode, spin
from vpr_audit_ros.nodes.convert import closure_message, event_message, read_sighting, read_verdict
from vpr_audit_ros.nodes.odometry import OdometryInput
from vpr_audit_ros.nodes.qos import CLOSURES, EVENTS, LATCHED, RELIABLE
from vpr_audit_ros.sources.from_ros import read_candidate
from vpr_audit_ros.types import GateEvent, GateState, OdometrySample

_FATES_KEPT = 50


class GateNode(AuditNode):
    def __init__(self) -> None:
        super().__init__("gate")
        self._gate = Gate(self.settings)
        self._fates: deque[Fate] = deque(maxlen=_FATES_KEPT)
        self._least_fates = LEAST_CANDIDATES
        self._closures = self.create_publisher(msg.LoopClosure, "loop_closures", CLOSURES)
        self._events = self.create_publisher(msg.GateEvent, "gate_events", EVENTS)
        self.create_subscription(msg.Candidate, "candidates", self._hear_candidate, RELIABLE)
        self.create_subscription(msg.Verdict, "decisions", self._hear_decision, RELIABLE)
        if self.settings.recognizer == "matches":
            self.create_subscription(msg.FrameReport, "frames", self._hear_frame, RELIABLE)
        self._odometry = OdometryInput(self, self._hear_odometry) if self.settings.use_odom else None
        self.create_service(Trigger, "~/flush", self._flush)
        self.create_service(Trigger, "~/trust_closures", self._trust_closures)
        self.create_publisher(String, "gate_started", LATCHED).publish(String(data=uuid.uuid4().hex))
        self.every(0.05, lambda: self._publish(self._gate.step()))

    def check(self) -> None:
        self.counts["pending"] = len(self._gate)
        if fault := dominant_fault(self._fates, self._least_fates):
            self.report("cause", f"nearly nothing closes: {fault}")
        if self._odometry and (silence := self._odometry.silence()):
            self.report("odometry", f"{silence}, so closures are blocked", ERROR)
        if (consistency := self._gate.consistency) is not None:
            self.counts["odometry resets"] = consistency.odometry.resets
            if len(consistency.overruled) > self.counts["odometry overruled"]:
                self.report("overruled", consistency.overruled[-1])
            self.counts["odometry overruled"] = len(consistency.overruled)
            if consistency.dispute:
                self.report("dispute", consistency.dispute, ERROR)

    def close(self) -> None:
        self._publish(self._gate.flush())
        self._gate.close()

    def _flush(self, _: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
        self._publish(self._gate.flush())
        response.success = True
        return response

    def _trust_closures(self, _: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
        try:
            with blocking_on_faults():
                response.success = self._gate.consistency is not None and self._gate.consistency.trust_closures()
            response.message = "odometry is overruled" if response.success else "no run of closures disputes odometry"
        except Blocked as why:
            response.message = str(why)
        return response

    def _hear_candidate(self, message: msg.Candidate) -> None:
        if not self._gate.add_candidate(read_candidate(message)):
            self.counts["repeated ids"] += 1
            self.report("repeat", f"the candidate id '{message.id}' came twice, and the repeat is ignored")
        self._publish(self._gate.step())

    def _hear_decision(self, message: msg.Verdict) -> None:
        self._gate.add_decision(read_verdict(message))
        self._publish(self._gate.step())

    def _hear_frame(self, report: msg.FrameReport) -> None:
        if report.run:
            self._gate.add_sighting(read_sighting(report))
            self._publish(self._gate.step())

    def _hear_odometry(self, sample: OdometrySample) -> None:
        try:
            self._gate.add_odometry(sample)
        except sqlite3.Error as error:
            self.report("storage", f"odometry cannot be stored, so closures are blocked: {error}", ERROR)

    def _publish(self, events: list[GateEvent]) -> None:
        for event in events:
            if event.closure is not None:
                self._closures.publish(closure_message(event.closure))
            self._events.publish(event_message(event))
            self.counts[event.state.name.lower()] += 1
            if event.state not in (GateState.FORWARDED, GateState.HELD):
                self.counts[f"code {event.code.value}"] += 1
            if event.closure:  # the set-up works, so from now on it takes a long series to blame it
                self._fates.clear()
                self._least_fates = _FATES_KEPT
            elif is_telling(event.code):
                self._fates.append((event.code, event.reason))
            if event.state == GateState.NO_VERDICT:
                self.report("auditor", "candidates are getting no decision from the auditor", ERROR)


def main() -> int:
    spin(GateNode)
