"""Which candidates a judge should get when it cannot get them all."""

import heapq
import math
import statistics
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from vpr_audit_ros.audit.judges.base import Ruling
from vpr_audit_ros.gate.rule import belief
from vpr_audit_ros.gate.sightings import Ends, on_one_stretch
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import SECOND, Candidate

_MARGIN = 1.5
"""A call is started only with this many times its usual duration left."""
_LAG_CALLS = 3
"""Under lasting overload the judge stays this many calls behind the camera, to have candidates to choose from."""
_LEAST_LAG = 2.0
"""And at least this many seconds."""


@dataclass(eq=False)
class Job:
    candidate: Candidate
    arrived: float
    started: float = math.inf
    ruling: Ruling | None = None

    @property
    def ends(self) -> Ends:
        return self.candidate.query.ref, self.candidate.reference.ref

    @cached_property
    def promise(self) -> float:
        """Roughly how likely an accept is to close it. It only ever orders the work."""
        evidence = self.candidate.own_evidence
        return belief(evidence.log_odds / 2 if evidence else 0) / max(self.candidate.rank, 1) ** 2


class Triage:
    def __init__(self, settings: Settings) -> None:
        self._deadline, self._hold_time = settings.deadline, settings.hold_time * SECOND
        self._calls: deque[float] = deque(maxlen=7)
        self._accepted: deque[Ends] = deque(maxlen=4)
        self._closed: deque[Ends] = deque(maxlen=4)
        self._overloaded_until = -math.inf

    @property
    def call_seconds(self) -> float:
        """What a call usually takes, which one hang does not change. Zero before the first."""
        return statistics.median_low(self._calls or [0.0])

    def note_call(self, seconds: float) -> None:
        self._calls.append(seconds)

    def note_accept(self, job: Job) -> None:
        self._accepted.append(job.ends)

    def note_fate(self, job: Job, forwarded: bool) -> None:
        if job.ends in self._accepted:
            self._accepted.remove(job.ends)
        if forwarded:
            self._closed.append(job.ends)

    def worth(self, job: Job) -> float:
        """A stretch's first closure corrects the map, and later ones add little. The first may need two accepts."""
        if any(self._continues(ends, job) for ends in self._closed):
            return job.promise / 4
        return job.promise * (4 if any(self._continues(ends, job) for ends in self._accepted) else 1)

    def plan(self, waiting: Sequence[Job], now: float, width: int, full: bool) -> list[Job]:
        """The jobs of most worth that can all finish in time, `width` to a call. Both lists are oldest first.

        `full` says that the queue has had to turn jobs away.
        """
        if not waiting or not self.call_seconds:
            return list(waiting)
        # Even a judge that seems too slow for the deadline gets the newest job, or we would never learn otherwise.
        patience = max(self._deadline - _MARGIN * self.call_seconds, self._deadline / 10)
        plan = self._best_that_fit(waiting, now - patience, width)
        # A burst is worked off up to the deadline. If the work keeps coming, so long a wait only delays every closure.
        lag = max(_LAG_CALLS * self.call_seconds, _LEAST_LAG)
        if waiting[-1].arrived - waiting[0].arrived > lag and (full or len(plan) < len(waiting)):
            self._overloaded_until = now + self._deadline
        if now < self._overloaded_until:
            plan = self._best_that_fit(waiting, max(now - patience, waiting[-1].arrived - lag), width)
            if len(plan) < len(waiting):
                self._overloaded_until = now + self._deadline
        return plan

    def _best_that_fit(self, waiting: Sequence[Job], too_old: float, width: int) -> list[Job]:
        """A job that arrived at `too_old` must start now. Of two with equal worth, the newer is kept."""
        kept: list[tuple[float, int]] = []
        call_seconds = self.call_seconds
        for index, job in enumerate(waiting):
            heapq.heappush(kept, (self.worth(job), index))
            calls_left = math.floor((job.arrived - too_old) / call_seconds) + 1
            if len(kept) > calls_left * width:
                heapq.heappop(kept)
        return [waiting[index] for index in sorted(index for _, index in kept)]

    def _continues(self, ends: Ends, job: Job) -> bool:
        return 0 < job.ends[0].stamp - ends[0].stamp <= self._hold_time and on_one_stretch(ends, job.ends)
