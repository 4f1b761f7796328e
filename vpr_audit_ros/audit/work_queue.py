"""The live auditor's bounded queue. Each candidate gets exactly one decision and then exactly one verdict."""

import threading
import time
from collections.abc import Callable, Sequence

from vpr_audit_ros.audit.auditor import Auditor, verdict_of
from vpr_audit_ros.audit.judges.base import Ruling, judge_name
from vpr_audit_ros.audit.triage import Job, Triage
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import Candidate, GateState, Outcome, Verdict

_MAX_EXPLAINING = 8
"""How many decided jobs may wait for their reasoning to be written. Each holds a copy of the model's KV cache."""
_GATE_PATIENCE = 1.0
"""Seconds for which a query's other candidates wait after an accept, to hear whether the gate still needs them."""
_STRAGGLER_FACTOR = 4
"""A call that takes this many times the usual is a straggler. It is timed out if it holds up a later accept."""
_STRAGGLER_SHARE = 1 / 3
"""No call is a straggler before it has taken this share of the deadline."""


class WorkQueue:
    """Jobs start in order of arrival, as the gate decides in that order. One that is passed over is dropped at once."""

    def __init__(
        self,
        settings: Settings,
        on_decision: Callable[[Verdict], None],
        on_verdict: Callable[[Verdict, Candidate], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._settings, self._on_decision, self._on_verdict, self._clock = settings, on_decision, on_verdict, clock
        self._auditor: Auditor | None = None
        self.triage = Triage(settings)
        self._changed = threading.Condition()
        self._waiting: list[Job] = []
        self._running: list[Job] = []
        self._explaining: list[Job] = []
        self._writing = threading.Lock()
        self._at_gate: dict[str, tuple[Job, float]] = {}
        """Accepts of which the gate has said nothing yet, with the time of each."""
        self._held: dict[str, tuple[Job, float]] = {}
        self._calls: dict[int, float] = {}
        self._was_full = self._stopped = False

    def __len__(self) -> int:
        return len(self._waiting)

    def is_stuck(self) -> bool:
        """Whether a call to the judge has outlasted the deadline."""
        return any(self._clock() - since > self._settings.deadline for since in list(self._calls.values()))

    def use(self, auditor: Auditor) -> None:
        """Candidates may be submitted before this, while the judge loads."""
        with self._changed:
            self._auditor = auditor
            self._skip_needless(self._waiting)

    def submit(self, candidate: Candidate) -> None:
        with self._changed:
            self._waiting.append(Job(candidate, self._clock()))
            self._skip_needless(self._waiting[-1:])
            if len(self._waiting) > self._settings.queue_size:
                self._was_full = True
                self._cut_reasoning(self._explaining, "overload")
                self._drop([min(self._waiting, key=self.triage.worth)], "the queue is full")
            self._changed.notify_all()

    def hear_gate(self, candidate_id: str, state: GateState) -> None:
        with self._changed:
            accept = self._at_gate.pop(candidate_id, None) or self._held.pop(candidate_id, None)
            if accept is None or self._auditor is None:
                return
            if state == GateState.HELD:
                self._held[candidate_id] = accept
            else:
                self.triage.note_fate(accept[0], forwarded=state == GateState.FORWARDED)
            if state == GateState.FORWARDED:
                self._auditor.hear_closure(accept[0].candidate.query.ref)
                self._skip_needless(self._waiting)
            self._changed.notify_all()

    def expire(self) -> None:
        """Enforce the deadlines. Called from outside the workers, so that it works while a judge hangs."""
        with self._changed:
            now, deadline = self._clock(), self._settings.deadline
            self._cut_reasoning(
                [job for job in self._explaining if now - job.arrived > deadline], "the deadline passed"
            )
            stragglers = self._stragglers(now)
            for jobs, where in ((self._running, "with the judge"), (self._waiting, "in the queue")):
                for job in [job for job in jobs if now - job.arrived > deadline or job in stragglers]:
                    jobs.remove(job)
                    self._decide(
                        job, Ruling(Outcome.TIMEOUT, reasoning=f"still {where} after {now - job.arrived:.1f} s")
                    )
            for accepts, lifetime in ((self._at_gate, deadline), (self._held, deadline + self._settings.hold_time)):
                for name in [name for name, (_, since) in accepts.items() if now - since > lifetime]:
                    del accepts[name]
            self._changed.notify_all()

    def stop(self, why: str) -> None:
        with self._changed:
            self._stopped = True
            self._cut_reasoning(self._explaining, why)
            self._waiting, self._running = self._running + self._waiting, []
            self._drop(self._waiting, why)
            self._changed.notify_all()

    def work(self) -> None:
        """Until stop(). Run this in as many threads as the judge takes calls at once."""
        while not self._stopped:
            if not self.step():
                with self._changed:
                    if not self._ready(self._waiting[:1]):
                        self._changed.wait(_GATE_PATIENCE)

    def step(self) -> bool:
        """Make one call to the judge, or else write a little reasoning. False if there was nothing to do."""
        assert self._auditor is not None
        with self._changed:
            batch = self._next_batch(self._auditor)
        if not batch:
            return self._explain()
        started = self._calls[threading.get_ident()] = self._clock()
        for job in batch:
            job.candidate = self._auditor.measure(job.candidate)
        skips = [self._auditor.skip(job.candidate) for job in batch]
        answers = self._auditor.audit([job.candidate for job, skip in zip(batch, skips, strict=True) if not skip])
        rulings = [skip or answers.pop(0) for skip in skips]
        del self._calls[threading.get_ident()]
        with self._changed:
            if any(ruling.outcome in (Outcome.ACCEPT, Outcome.REJECT) for ruling in rulings):
                self.triage.note_call(self._clock() - started)
            self.expire()
            for job, ruling in zip(batch, rulings, strict=True):
                if job in self._running:  # else it timed out, and that decision stands
                    self._running.remove(job)
                    self._decide(job, ruling)
        return True

    def _next_batch(self, auditor: Auditor) -> list[Job]:
        judge, now = auditor.judge, self._clock()
        plan = self.triage.plan(self._waiting, now, judge.batch_size * judge.concurrency, self._was_full)
        batch, self._was_full = self._ready(plan)[: judge.batch_size], False
        # Drop the jobs that the plan passes over: the gate would wait for them, and hold up every later accept.
        passed = self._waiting[: self._waiting.index(batch[-1] if batch else plan[0])] if plan else self._waiting
        planned = set(plan)
        self._drop([job for job in passed if job not in planned], "the judge has no time for it")
        for job in batch:
            job.started = now
            self._waiting.remove(job)
            self._running.append(job)
        return batch

    def _explain(self) -> bool:
        """One step only, so that a new candidate waits for one token at most."""
        with self._changed:
            if not self._explaining or not self._writing.acquire(blocking=False):
                return False
            job = self._explaining[0]
        assert job.ruling is not None
        finished = job.ruling.advance()
        with self._changed:
            self._writing.release()
            if finished and job in self._explaining:
                self._explaining.remove(job)
                self._on_verdict(self._verdict(job), job.candidate)
        return True

    def _ready(self, jobs: Sequence[Job]) -> list[Job]:
        """The jobs that may start. A lower-ranked candidate waits while another of its query is being decided."""
        now = self._clock()
        at_gate = [job for job, since in self._at_gate.values() if now - since < _GATE_PATIENCE]
        busy = {job.candidate.query.ref for job in at_gate + self._running}
        return [job for job in jobs if job.candidate.rank <= 1 or job.candidate.query.ref not in busy]

    def _stragglers(self, now: float) -> list[Job]:
        patience = max(_STRAGGLER_FACTOR * self.triage.call_seconds, _STRAGGLER_SHARE * self._settings.deadline)
        slow = [job for job in self._running if now - job.started > patience]
        return [job for job in slow if any(later.arrived > job.arrived for later, _ in self._at_gate.values())]

    def _skip_needless(self, jobs: Sequence[Job]) -> None:
        for job in list(jobs):
            if self._auditor is not None and (ruling := self._auditor.skip(job.candidate)):
                self._waiting.remove(job)
                self._decide(job, ruling)

    def _drop(self, jobs: Sequence[Job], why: str) -> None:
        for job in list(jobs):
            self._waiting.remove(job)
            self._decide(job, Ruling(Outcome.DROPPED, reasoning=why))

    def _decide(self, job: Job, ruling: Ruling) -> None:
        job.ruling = ruling
        if ruling.outcome == Outcome.ACCEPT:
            self._at_gate[job.candidate.id] = job, self._clock()
            self.triage.note_accept(job)
        self._on_decision(self._verdict(job))
        if ruling.rest is None:
            self._on_verdict(self._verdict(job), job.candidate)
        else:
            self._explaining.append(job)
            self._cut_reasoning(self._explaining[:-_MAX_EXPLAINING], "overload")

    def _cut_reasoning(self, jobs: list[Job], why: str) -> None:
        for job in list(jobs):
            assert job.ruling is not None
            self._explaining.remove(job)
            # A copy, as a worker may be writing to the old one.
            job.ruling = Ruling(job.ruling.outcome, job.ruling.confidence, job.ruling.reasoning)
            job.ruling.cut(why)
            self._on_verdict(self._verdict(job), job.candidate)

    def _verdict(self, job: Job) -> Verdict:
        assert job.ruling is not None
        judge = self._auditor.judge if self._auditor else judge_name(self._settings)
        return verdict_of(job.candidate, job.ruling, judge, self._clock() - job.arrived)
