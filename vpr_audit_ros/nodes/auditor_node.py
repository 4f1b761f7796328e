"""Candidates in, decisions and verdicts out."""

import threading
import time

from cachetools import FIFOCache
from sensor_msgs.msg import Image
from std_msgs.msg import String

from vpr_audit_ros import msg
from vpr_audit_ros.audit.auditor import Auditor
from vpr_audit_ros.audit.drawing import draw_verdict
from vpr_audit_ros.audit.judges.registry import load_judge
from vpr_audit_ros.audit.work_queue import WorkQueue
from vpr_audit_ros.errors import JudgeUnavailable
from vpr_audit_ros.nodes.base import ERROR, WARN, AuditNode, spin
from vpr_audit_ros.nodes.convert import header, rgb_message, verdict_message
from vpr_audit_ros.nodes.outlet import Outlet
from vpr_audit_ros.nodes.qos import EVENTS, LATCHED, RELIABLE
from vpr_audit_ros.sources.from_ros import read_candidate
from vpr_audit_ros.types import Candidate, GateState, Outcome, Verdict

_RETRY_PERIOD = 3.0
"""Seconds between attempts at the self-test while the judge is unavailable."""
_REPEAT_PERIOD = 2.0
"""After the gate restarts, seconds between repeats of the decisions that it has not answered."""
_REPEAT_DURATION = 20.0
"""For how many seconds those repeats go on."""
_LEVELS = {Outcome.ERROR: ERROR, Outcome.TIMEOUT: ERROR, Outcome.DROPPED: WARN}


class AuditorNode(AuditNode):
    def __init__(self) -> None:
        super().__init__("auditor")
        self.activity = "loading"
        self._decisions = Outlet(self, msg.Verdict, "decisions", {"gate"})
        self._verdicts = self.create_publisher(msg.Verdict, "verdicts", RELIABLE)
        self._picture = self.create_publisher(Image, "audit_image", 1)
        self._queue = WorkQueue(self.settings, self._publish_decision, self._publish_verdict)
        self._lock = threading.Lock()
        self._unsettled: FIFOCache[str, tuple[Verdict, float] | None] = FIFOCache(4096)
        """Candidates with no final gate event yet, with their decisions and when those were made."""
        self._seen: FIFOCache[str, bool] = FIFOCache(4096)
        self._gate = ""
        self._repeat_until = 0.0
        self._latest: tuple[Candidate, Verdict] | None = None
        self.create_subscription(msg.Candidate, "candidates", self._hear_candidate, RELIABLE)
        self.create_subscription(msg.GateEvent, "gate_events", self._hear_event, EVENTS)
        self.create_subscription(String, "gate_started", self._hear_gate_start, LATCHED)
        self.every(0.1, self._tick)
        self.every(_REPEAT_PERIOD, self._repeat_decisions)
        self.in_background(self._start)

    def check(self) -> None:
        self.counts["waiting"], self.counts["open"] = len(self._queue), len(self._unsettled)
        self.counts["call milliseconds"] = round(1000 * self._queue.triage.call_seconds)
        if self._queue.is_stuck():
            self.report("hung", "the judge is still busy with a candidate that has timed out", ERROR)

    def close(self) -> None:
        self._queue.stop("the auditor is stopping")

    def _start(self) -> None:
        judge = load_judge(self.settings)
        self.activity = "testing the judge"
        while self.activity != "ready":
            try:
                auditor = Auditor(judge, self.settings)
                self._queue.use(auditor)
                self.activity = "ready"
            except JudgeUnavailable as error:  # its server may still be starting
                self.activity = "judge unavailable"
                self.report("judge", str(error), ERROR)
                time.sleep(_RETRY_PERIOD)
        for _ in range(judge.concurrency):
            self.in_background(self._queue.work)
        result = "rejects drawings, so its self-test goes on with the first real frames"
        self.get_logger().info(
            f"the judge {judge.name} {result if auditor.self_test.doubt else 'passed its self-test'}"
        )

    def _hear_candidate(self, message: msg.Candidate) -> None:
        if message.id not in self._seen:
            self._seen[message.id] = True
            with self._lock:
                self._unsettled[message.id] = None
            self._queue.submit(read_candidate(message))

    def _hear_event(self, event: msg.GateEvent) -> None:
        self._queue.hear_gate(event.candidate_id, GateState(event.state))
        if event.state != GateState.HELD:
            with self._lock:
                self._unsettled.pop(event.candidate_id, None)

    def _hear_gate_start(self, message: String) -> None:
        if self._gate or self._unsettled:
            self._repeat_until = time.monotonic() + _REPEAT_DURATION
        self._gate = message.data

    def _repeat_decisions(self) -> None:
        """Lets a restarted gate give open candidates their final event. DDS may take seconds to connect us to it."""
        now = time.monotonic()
        if now < self._repeat_until:
            with self._lock:
                decided = list(filter(None, self._unsettled.values()))
            for verdict, since in decided:
                if now - since > _REPEAT_PERIOD:
                    self._decisions.publish(verdict_message(verdict))

    def _tick(self) -> None:
        self._queue.expire()
        latest, self._latest = self._latest, None
        if latest is not None and self._picture.get_subscription_count():
            candidate, verdict = latest
            picture = draw_verdict(candidate.query.image, candidate.reference.image, verdict)
            self._picture.publish(rgb_message(picture, header(verdict.query.stamp, candidate.query.frame_id)))

    def _publish_decision(self, verdict: Verdict) -> None:
        with self._lock:
            if verdict.candidate_id in self._unsettled:
                self._unsettled[verdict.candidate_id] = verdict, time.monotonic()
        self._decisions.publish(verdict_message(verdict))
        self.counts[verdict.outcome.name.lower()] += 1
        if verdict.outcome in _LEVELS:
            self.report(verdict.outcome.name, f"{verdict.outcome.name}: {verdict.reasoning}", _LEVELS[verdict.outcome])

    def _publish_verdict(self, verdict: Verdict, candidate: Candidate) -> None:
        self._verdicts.publish(verdict_message(verdict))
        if verdict.outcome != Outcome.SKIPPED:
            self._latest = candidate, verdict


def main() -> int:
    spin(AuditorNode)
