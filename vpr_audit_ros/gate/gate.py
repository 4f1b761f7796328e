"""The gate: pairs candidates with their decisions, and settles each exactly once, in candidate order."""

import contextlib
import sqlite3
import time
from collections import OrderedDict
from collections.abc import Callable

from cachetools import FIFOCache

from vpr_audit_ros.gate.admission import Admission
from vpr_audit_ros.gate.consistency import Blocked, blocking_on_faults
from vpr_audit_ros.gate.registration import register
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import Candidate, Closure, GateEvent, GateState, KeyframeRef, OdometrySample, Outcome, Verdict

GRACE = 5.0
"""Seconds allowed for a message to cross the network."""
_MAX_PENDING = 8192


class Gate:
    def __init__(self, settings: Settings, clock: Callable[[], float] = time.monotonic) -> None:
        self._settings, self._clock = settings, clock
        self._admission = Admission(settings)
        self.odometry = self._admission.consistency.odometry if self._admission.consistency else None
        self._pending: OrderedDict[str, tuple[Candidate, float]] = OrderedDict()
        self._decisions: dict[str, tuple[Verdict, float]] = {}
        self._settled: set[str] = set()
        self._closed_queries: FIFOCache[KeyframeRef, bool] = FIFOCache(_MAX_PENDING)
        self._last_active = clock()

    def __len__(self) -> int:
        return len(self._pending)

    def add_odometry(self, sample: OdometrySample) -> None:
        if self.odometry is not None:
            self.odometry.add(sample)

    def add_candidate(self, candidate: Candidate) -> bool:
        """False for a repeated id, which is ignored."""
        is_new = candidate.id not in self._settled and candidate.id not in self._pending
        if is_new:
            self._pending[candidate.id] = candidate, self._clock()
        return is_new

    def add_decision(self, verdict: Verdict) -> None:
        if verdict.candidate_id not in self._settled:
            self._decisions.setdefault(verdict.candidate_id, (verdict, self._clock()))

    def step(self, wait: bool = True) -> list[GateEvent]:
        """Settle all that can be settled now. Without `wait`, what has not arrived is taken never to."""
        events: list[GateEvent] = []
        while self._pending:
            candidate, since = next(iter(self._pending.values()))
            if wait and len(self._pending) <= _MAX_PENDING and self._should_wait(candidate, since):
                break
            del self._pending[candidate.id]
            self._settled.add(candidate.id)
            verdict, _ = self._decisions.pop(candidate.id, (None, 0))
            events += self._admission.advance(candidate.query.ref)
            events += self._settle(candidate, verdict)
            self._last_active = self._clock()
        for name, (_, since) in list(self._decisions.items()):
            if name not in self._pending and (not wait or self._clock() - since > GRACE):
                del self._decisions[name]
                self._settled.add(name)
                events.append(GateEvent(name, GateState.BLOCKED, "the gate never saw this candidate"))
        # When candidates stop, so does capture time; a hold must end all the same.
        if not self._pending and self._clock() - self._last_active > self._settings.hold_time + self._settings.deadline:
            events += self._admission.expire(self._admission.held)
        return events

    def flush(self) -> list[GateEvent]:
        """At the end of the input: everything still open gets its final event."""
        return self.step(wait=False) + self._admission.expire(self._admission.held)

    def has_closed(self, query: KeyframeRef) -> bool:
        return query in self._closed_queries

    def _should_wait(self, candidate: Candidate, since: float) -> bool:
        if candidate.id not in self._decisions:
            return self._clock() - since < self._settings.deadline + GRACE
        accepted = self._decisions[candidate.id][0].outcome == Outcome.ACCEPT
        odometry_may_come = self._clock() - since < self._settings.odom_max_gap
        return (
            accepted
            and self.odometry is not None
            and odometry_may_come
            and not self.odometry.has_reached(candidate.query.ref)
        )

    def _settle(self, candidate: Candidate, verdict: Verdict | None) -> list[GateEvent]:
        if self.odometry is not None:
            with contextlib.suppress(sqlite3.Error):  # a later closure into this run needs to know its track
                self.odometry.locate_query(candidate.query.ref)
        if verdict is None:
            return [GateEvent(candidate.id, GateState.NO_VERDICT, "no decision came from the auditor")]
        try:
            with blocking_on_faults():
                events = self._check(candidate, verdict)
        except Blocked as why:
            return [GateEvent(candidate.id, GateState.BLOCKED, str(why))]
        self._closed_queries.update({event.closure.query: True for event in events if event.closure})
        return events

    def _check(self, candidate: Candidate, verdict: Verdict) -> list[GateEvent]:
        query, reference = candidate.query, candidate.reference
        if verdict.outcome != Outcome.ACCEPT:
            raise Blocked(f"the outcome is {verdict.outcome.name}")
        if query.ref == reference.ref:
            raise Blocked("the query and the reference are one keyframe")
        if self.has_closed(query.ref):
            raise Blocked("its query has a closure already")
        pose = register(query, reference) if self._settings.use_depth else None
        doubtful = candidate.on_route and not verdict.confidence >= 1 - self._settings.false_acceptance
        return self._admission.admit(
            Closure(candidate.id, query.ref, reference.ref, verdict.confidence, pose), doubtful
        )
