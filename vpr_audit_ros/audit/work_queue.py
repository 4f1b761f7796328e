"""The live auditor's bounded queue. Each candidate gets exactly one decision and then exactly one verdict."""

import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from vpr_audit_ros.audit.auditor import SIBLING_FORWARDED, Auditor, verdict_of
from vpr_audit_ros.audit.judges.base import Ruling, judge_name
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import Candidate, KeyframeRef, Outcome, Verdict

_MAX_EXPLAINING = 8
"""Unfinished reasonings kept; each holds a copy of the model's cache."""
_GATE_PATIENCE = 1.0
"""Seconds for which an accept's siblings wait to hear whether the gate still needs them."""


@dataclass(eq=False)
class _Job:
    candidate: Candidate
    arrived: float
    ruling: Ruling | None = None


class WorkQueue:
    def __init__(
        self,
        settings: Settings,
        on_decision: Callable[[Verdict], None],
        on_verdict: Callable[[Verdict, Candidate], None],
    ) -> None:
        self._settings, self._on_decision, self._on_verdict = settings, on_decision, on_verdict
        self._judge_name = judge_name(settings)
        self._changed = threading.Condition()
        self._waiting: list[_Job] = []
        self._running: list[_Job] = []
        self._explaining: list[_Job] = []
        self._accepts: dict[str, tuple[KeyframeRef, float]] = {}
        self._closed_queries: deque[KeyframeRef] = deque(maxlen=256)
        self._calls: dict[int, float] = {}
        self._stopped = False

    def __len__(self) -> int:
        return len(self._waiting)

    def is_stuck(self) -> bool:
        """Whether a call to the judge has outlasted the deadline."""
        return any(time.monotonic() - since > self._settings.deadline for since in list(self._calls.values()))

    def start(self, auditor: Auditor) -> None:
        """Candidates may be submitted before this, while the judge loads."""
        self._judge_name = auditor.judge.name
        for _ in range(auditor.judge.concurrency):
            threading.Thread(target=self._work, args=(auditor,), daemon=True).start()

    def submit(self, candidate: Candidate) -> None:
        with self._changed:
            self._waiting.append(_Job(candidate, time.monotonic()))
            self._skip_closed()
            if len(self._waiting) > self._settings.queue_size:
                self._cut_reasoning(self._explaining, "overload")
                victim = max(self._waiting, key=lambda job: job.candidate.rank)  # the oldest of the least likely
                self._waiting.remove(victim)
                self._decide(victim, Ruling(Outcome.DROPPED, reasoning="the queue is full"))
            self._changed.notify_all()

    def hear_gate(self, candidate_id: str, forwarded: bool) -> None:
        with self._changed:
            if accept := self._accepts.pop(candidate_id, None):
                if forwarded:
                    self._closed_queries.append(accept[0])
                    self._skip_closed()
                self._changed.notify_all()

    def expire(self) -> None:
        """Enforce the deadlines. Called from outside the workers, so that it works while a judge hangs."""
        with self._changed:
            now, deadline = time.monotonic(), self._settings.deadline
            self._cut_reasoning(
                [job for job in self._explaining if now - job.arrived > deadline], "the deadline passed"
            )
            for jobs, where in ((self._running, "with the judge"), (self._waiting, "in the queue")):
                for job in [job for job in jobs if now - job.arrived > deadline]:
                    jobs.remove(job)
                    self._decide(job, Ruling(Outcome.TIMEOUT, reasoning=f"still {where} after {deadline:g} s"))
            self._accepts = {name: accept for name, accept in self._accepts.items() if now - accept[1] < deadline}
            self._changed.notify_all()

    def stop(self, why: str) -> None:
        with self._changed:
            self._stopped = True
            self._cut_reasoning(self._explaining, why)
            for job in self._running + self._waiting:
                self._decide(job, Ruling(Outcome.DROPPED, reasoning=why))
            self._running, self._waiting = [], []
            self._changed.notify_all()

    def _work(self, auditor: Auditor) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._stopped or self._ready() or self._explaining)
                if self._stopped:
                    return
                batch = self._ready()[: auditor.judge.batch_size]
                self._waiting = [job for job in self._waiting if job not in batch]
                self._running += batch
                explained = None if batch else self._explaining[0]
            if explained is not None:
                self._explain(explained)
                continue
            self._calls[threading.get_ident()] = time.monotonic()
            rulings = auditor.audit([job.candidate for job in batch])
            del self._calls[threading.get_ident()]
            self.expire()
            with self._changed:
                for job, ruling in zip(batch, rulings, strict=True):
                    if job in self._running:  # else it timed out, and that decision stands
                        self._running.remove(job)
                        self._decide(job, ruling)

    def _explain(self, job: _Job) -> None:
        """One step only, so that a new candidate waits for one token at most."""
        assert job.ruling is not None
        finished = job.ruling.advance()
        with self._changed:
            if finished and job in self._explaining:
                self._explaining.remove(job)
                self._on_verdict(self._verdict(job), job.candidate)

    def _ready(self) -> list[_Job]:
        now = time.monotonic()
        at_gate = {query for query, since in self._accepts.values() if now - since < _GATE_PATIENCE}
        busy = at_gate | {job.candidate.query.ref for job in self._running}
        return [job for job in self._waiting if job.candidate.rank <= 1 or job.candidate.query.ref not in busy]

    def _skip_closed(self) -> None:
        for job in [job for job in self._waiting if job.candidate.query.ref in self._closed_queries]:
            self._waiting.remove(job)
            self._decide(job, Ruling(Outcome.SKIPPED, reasoning=SIBLING_FORWARDED))

    def _decide(self, job: _Job, ruling: Ruling) -> None:
        job.ruling = ruling
        if ruling.outcome == Outcome.ACCEPT:
            self._accepts[job.candidate.id] = (job.candidate.query.ref, time.monotonic())
        self._on_decision(self._verdict(job))
        if ruling.rest is None:
            self._on_verdict(self._verdict(job), job.candidate)
        else:
            self._explaining.append(job)
            self._cut_reasoning(self._explaining[:-_MAX_EXPLAINING], "overload")

    def _cut_reasoning(self, jobs: list[_Job], why: str) -> None:
        for job in list(jobs):
            assert job.ruling is not None
            self._explaining.remove(job)
            job.ruling = Ruling(
                job.ruling.outcome, job.ruling.confidence, job.ruling.reasoning
            )  # a worker may hold the old one
            job.ruling.cut(why)
            self._on_verdict(self._verdict(job), job.candidate)

    def _verdict(self, job: _Job) -> Verdict:
        assert job.ruling is not None
        return verdict_of(job.candidate, job.ruling, self._judge_name, time.monotonic() - job.arrived)
