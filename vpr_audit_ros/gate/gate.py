"""The gate: pairs candidates with their decisions, and settles each exactly once. Accepts go in candidate order."""

import contextlib
import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import replace

from vpr_audit_ros.gate.admission import Admission
from vpr_audit_ros.gate.blocking import Blocked, blocking_on_faults
from vpr_audit_ros.gate.registration import metric_pose, with_bearing
from vpr_audit_ros.gate.rule import UNWEIGHED, Odds, is_sure
from vpr_audit_ros.odometry.uncertain import flaw_of
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.sources.masks import read_mask
from vpr_audit_ros.types import (
    Candidate,
    Closure,
    Code,
    Evidence,
    GateEvent,
    GateState,
    Keyframe,
    KeyframeRef,
    OdometrySample,
    Outcome,
    Sighting,
    Verdict,
)

GRACE = 5.0
"""Seconds allowed for a message to cross the network."""
_MAX_PENDING = 8192
REFUSALS = {
    Outcome.REJECT: Code.REJECTED,
    Outcome.SKIPPED: Code.HOPELESS,
    Outcome.ERROR: Code.JUDGE_ERROR,
    Outcome.TIMEOUT: Code.TIMEOUT,
    Outcome.DROPPED: Code.DROPPED,
}
_REFUSED_BECAUSE = {
    Outcome.REJECT: "the judge rejected it",
    Outcome.SKIPPED: "the judge was not asked",
    Outcome.ERROR: "the audit ended in an error",
    Outcome.TIMEOUT: "the judge did not answer in time",
    Outcome.DROPPED: "the auditor dropped it",
}


class Gate:
    def __init__(self, settings: Settings, clock: Callable[[], float] = time.monotonic) -> None:
        self._settings, self._clock = settings, clock
        self._admission = Admission(settings)
        self.consistency = self._admission.consistency
        self.odometry = self.consistency.odometry if self.consistency else None
        self._mask = read_mask(settings.mask)
        self._pending: OrderedDict[str, tuple[Candidate, float]] = OrderedDict()
        """Those whose turn has not come. One that was settled early keeps its turn, as that moves capture time on."""
        self._decisions: dict[str, tuple[Verdict, float]] = {}
        self._settled: set[str] = set()
        self._last_active = clock()
        self._unannounced: list[GateEvent] = []
        self._hears_every_keyframe = settings.recognizer == "matches"

    def __len__(self) -> int:
        return sum(name not in self._settled for name in self._pending)

    def add_odometry(self, sample: OdometrySample) -> None:
        if self.odometry is not None:
            self.odometry.add(sample)

    def add_candidate(self, candidate: Candidate) -> bool:
        """False for a repeated id, which is ignored. If it was a match's, that gets its refusal."""
        is_new = candidate.id not in self._settled and candidate.id not in self._pending
        if is_new:
            self._pending[candidate.id] = candidate, self._clock()
        elif self._hears_every_keyframe:
            self._unannounced.append(Blocked(Code.BAD_CANDIDATE, "an earlier match had this id").event(candidate.id))
        return is_new

    def add_sighting(self, sighting: Sighting) -> None:
        self._last_active = self._clock()
        self._learn_track(sighting.keyframe)
        self._unannounced += self._admission.add_sighting(sighting)
        if not self._pending:  # a match that is still with the judge may yet be a held one's witness
            self._unannounced += self._admission.expire(sighting.keyframe)

    def add_decision(self, verdict: Verdict) -> None:
        if verdict.candidate_id not in self._settled:
            self._decisions.setdefault(verdict.candidate_id, (verdict, self._clock()))

    def step(self, wait: bool = True) -> list[GateEvent]:
        """Settle all that can be settled now. Without `wait`, what has not arrived is taken never to."""
        events, self._unannounced = self._unannounced, []
        while self._pending:
            candidate, since = next(iter(self._pending.values()))
            if wait and len(self._pending) <= _MAX_PENDING and self._should_wait(candidate, since):
                break
            events += self._take_turn(candidate)
        events += self._settle_refusals_early()
        for name, (_, since) in list(self._decisions.items()):
            if name not in self._pending and (not wait or self._clock() - since > GRACE):
                del self._decisions[name]
                self._settled.add(name)
                events.append(Blocked(Code.BAD_CANDIDATE, "the gate never saw this candidate").event(name))
        # When candidates stop, so does capture time; a hold must end all the same.
        patience = self._settings.hold_time + (0 if self._hears_every_keyframe else self._settings.deadline)
        if not self._pending and self._clock() - self._last_active > patience:
            events += self._admission.expire()
        return events

    def flush(self) -> list[GateEvent]:
        """At the end of the input: everything still open gets its final event."""
        return self.step(wait=False) + self._admission.expire()

    def close(self) -> None:
        if self.odometry is not None:
            self.odometry.close()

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

    def _take_turn(self, candidate: Candidate) -> list[GateEvent]:
        del self._pending[candidate.id]
        verdict, _ = self._decisions.pop(candidate.id, (None, 0))
        self._last_active = self._clock()
        if not candidate.query.image.data:  # its stamp may be anything, and must not move capture time
            return [] if candidate.id in self._settled else self._settle(candidate, verdict)
        self._learn_track(candidate.query.ref)
        events = self._admission.expire(candidate.query.ref)
        if candidate.rank <= 1 and not self._hears_every_keyframe:  # then a first candidate is its keyframe's sighting
            is_rejected = verdict is not None and verdict.outcome == Outcome.REJECT
            evidence = None if is_rejected else _evidence_of(candidate, verdict)
            events += self._admission.add_sighting(Sighting.of(candidate, evidence))
        return events if candidate.id in self._settled else events + self._settle(candidate, verdict)

    def _learn_track(self, keyframe: KeyframeRef) -> None:
        """A later closure into this keyframe's run needs to know its odometry."""
        if self.odometry is not None:
            with contextlib.suppress(Blocked), blocking_on_faults():
                self.odometry.locate_query(keyframe)

    def _settle_refusals_early(self) -> list[GateEvent]:
        """What the auditor did not accept changes nothing, so it need not wait behind a slow candidate."""
        events: list[GateEvent] = []
        open_queries = set()
        for name, (candidate, _) in self._pending.items():
            if name not in self._settled:
                verdict, _ = self._decisions.get(name, (None, 0))
                # A skip's reason depends on whether an earlier candidate closes its query.
                in_turn = (
                    (Outcome.ACCEPT, Outcome.SKIPPED) if candidate.query.ref in open_queries else (Outcome.ACCEPT,)
                )
                if verdict is None or verdict.outcome in in_turn:
                    open_queries.add(candidate.query.ref)
                else:
                    events += self._settle(candidate, verdict)
        return events

    def _settle(self, candidate: Candidate, verdict: Verdict | None) -> list[GateEvent]:
        self._settled.add(candidate.id)
        if verdict is None:
            return [GateEvent(candidate.id, GateState.NO_VERDICT, Code.NO_VERDICT, "no decision came from the auditor")]
        try:
            with blocking_on_faults():
                return self._check(candidate, verdict)
        except Blocked as why:
            return [why.event(candidate.id)]

    def _check(self, candidate: Candidate, verdict: Verdict) -> list[GateEvent]:
        query, reference = candidate.query, candidate.reference
        for role, end in (("query", query), ("reference", reference)):
            if not end.image.data:
                raise Blocked(Code.NO_IMAGE, f"there is no usable image for the {role}'s stamp, {end.ref.stamp}")
        if candidate.pose and (flaw := flaw_of(candidate.pose, self._settings)):
            raise Blocked(Code.BAD_CANDIDATE, flaw)
        if verdict.outcome in (Outcome.ACCEPT, Outcome.SKIPPED):
            self._admission.require_open(query.ref)
        if verdict.outcome != Outcome.ACCEPT:
            raise Blocked(REFUSALS[verdict.outcome], _REFUSED_BECAUSE[verdict.outcome])
        if _are_one_keyframe(query, reference):
            raise Blocked(Code.BAD_CANDIDATE, "the query and the reference are one keyframe")
        odds = self._odds(candidate, verdict) if self._settings.corroborate else UNWEIGHED
        closure = Closure(candidate.id, query.ref, reference.ref, verdict.confidence, candidate.pose)
        if closure.pose is None and self._settings.use_depth:
            closure = replace(closure, pose=metric_pose(query, reference, self._mask, candidate.own_evidence))
        if closure.pose is None and self._settings.use_odom:
            closure = with_bearing(closure, query, reference, self._mask, self._settings.place_sigma)
        return self._admission.admit(closure, odds)

    def _odds(self, candidate: Candidate, verdict: Verdict) -> Odds:
        """Raises Blocked unless the pair is sure or may become so."""
        settings, evidence = self._settings, _evidence_of(candidate, verdict)
        if evidence is None:
            raise Blocked(Code.UNSUPPORTED, "the judge accepts it, but it came with no evidence")
        at_best = Odds.of(evidence.without(evidence.other_places), verdict.independent, settings)
        if not at_best.can_close(candidate.on_route, settings):
            raise Blocked(Code.UNSUPPORTED, "the judge accepts it, but the evidence for it is too weak")
        if self.consistency and not is_sure(evidence.log_odds, settings):
            evidence = evidence.without(self.consistency.ruled_out(candidate.query.ref, evidence.other_places))
        odds = Odds.of(evidence, verdict.independent, settings)
        if not odds.can_close(candidate.on_route, settings):
            raise Blocked(Code.AMBIGUOUS, "the judge accepts it, but another place in the map fits too")
        return odds


def _evidence_of(candidate: Candidate, verdict: Verdict | None) -> Evidence | None:
    """Its own, or else what the auditor measured."""
    measured = verdict.evidence if verdict and candidate.is_measured_by(verdict.evidence) else None
    return candidate.own_evidence or measured


def _are_one_keyframe(a: Keyframe, b: Keyframe) -> bool:
    """Two stamps of a match can lead to one keyframe, as when the camera is frozen."""
    return (a.ref.run, a.ref.id) == (b.ref.run, b.ref.id) and (a.ref.stamp == b.ref.stamp or a.image == b.image)
