"""The real queue and gate on a simulated clock, with more candidates than the judge can take."""

import itertools
from collections import Counter, deque

import numpy as np
import pytest
from helpers import ROOM, STREET, STREET_AGAIN, ColourJudge

from vpr_audit_ros.audit.auditor import Auditor
from vpr_audit_ros.audit.judges.base import Ruling
from vpr_audit_ros.audit.work_queue import WorkQueue
from vpr_audit_ros.gate.gate import Gate
from vpr_audit_ros.images.codec import pair_digest
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import SECOND, Candidate, Evidence, GateState, Keyframe, KeyframeRef, Outcome

TICK = 0.1


def proposal(number, time, true=True, log_odds=5, rank=1):
    """A keyframe's candidate, on a route that runs beside an earlier one."""
    images = STREET_AGAIN, STREET if true else ROOM
    evidence = Evidence(pair_digest(*images), log_odds)
    query = Keyframe(KeyframeRef("today", number, round(time * SECOND)), images[0])
    reference = Keyframe(KeyframeRef("map", number + 1000 * rank, 0), images[1])
    return time, Candidate(f"{number}/{rank}", query, reference, rank=rank, on_route=True, evidence=evidence)


class Robot:
    """Time passes only inside the judge's calls, and while it has nothing to do."""

    def __init__(self, arrivals, call_seconds, batch_size=1, **changes):
        self.now, self.calls, self.decisions, self.events = 0.0, [], {}, []
        self._arrivals, self._call_seconds = deque(arrivals), call_seconds
        settings, judge = Settings(**changes), ColourJudge()
        self._gate = Gate(settings, lambda: self.now)
        self._queue = WorkQueue(settings, self._hear_decision, lambda *_: None, lambda: self.now)
        self._queue.use(Auditor(judge, settings))
        judge.decide, judge.batch_size = self._decide, batch_size
        while self._arrivals or len(self._gate):
            if not self._queue.step():
                self._pass(TICK)
        finals = Counter(event.candidate_id for _, event in self.events if event.state != GateState.HELD)
        finals.update(event.candidate_id for event in self._gate.flush())
        assert finals == Counter(each.id for _, each in arrivals)

    def answered(self):
        return [name for name, each in self.decisions.items() if each.outcome in (Outcome.ACCEPT, Outcome.REJECT)]

    def closures(self):
        """The number of each closure's query, and the seconds from its frame to the closure."""
        ends = [(time, event.closure.query) for time, event in self.events if event.closure]
        return {query.id: time - query.stamp / SECOND for time, query in ends}

    def _decide(self, pairs):
        self.calls.append(next(self._call_seconds))
        self._pass(self.calls[-1])
        return [Ruling(Outcome.ACCEPT if pair.reference == STREET else Outcome.REJECT) for pair in pairs]

    def _hear_decision(self, verdict):
        assert self.decisions.setdefault(verdict.candidate_id, verdict) is verdict
        self._gate.add_decision(verdict)

    def _pass(self, seconds):
        for _ in range(round(seconds / TICK)):
            self.now += TICK
            while self._arrivals and self._arrivals[0][0] <= self.now:
                _, candidate = self._arrivals.popleft()
                self._gate.add_candidate(candidate)
                self._queue.submit(candidate)
            self._queue.expire()
            for event in self._gate.step():
                self.events.append((self.now, event))
                self._queue.hear_gate(event.candidate_id, event.state)


@pytest.mark.parametrize("load", [2, 5, 20])
@pytest.mark.parametrize(
    ("seconds", "jitter", "deadline"), [(2, 0, 30), (2, 0.5, 30), (0.5, 0, 30), (2, 0.2, 6), (8, 0.2, 30)]
)
def test_the_judge_keeps_answering_for_three_minutes(load, seconds, jitter, deadline):
    rng, period = np.random.default_rng(0), seconds / load
    arrivals = [proposal(n, n * period, log_odds=rng.uniform(-1, 8)) for n in range(round(180 / period))]
    robot = Robot(arrivals, iter(seconds * rng.uniform(1 - jitter, 1 + jitter, 1000)), deadline=deadline)
    wasted = (len(robot.calls) - len(robot.answered())) * max(robot.calls)
    assert sum(robot.calls) - wasted >= 0.9 * 180
    late = [delay for number, delay in robot.closures().items() if number * period > 90]
    assert late and np.median(late) <= min(5 * seconds, deadline)


def test_a_batching_judge_gets_full_batches():
    robot = Robot([proposal(n, n / 40) for n in range(2400)], itertools.repeat(1), batch_size=8)
    assert len(robot.answered()) >= 0.9 * 8 * 60


def test_every_short_revisit_is_closed_among_new_places():
    revisits = [range(start, start + 10) for start in range(45, 400, 47)]
    rng, arrivals = np.random.default_rng(0), []
    for n in range(420):
        true = any(n in revisit for revisit in revisits)
        arrivals.append(proposal(n, n / 2, true, rng.uniform(2, 8) if true else rng.uniform(-3, 2)))
        arrivals += [proposal(n, n / 2, False, -1, rank) for rank in (2, 3)]
    closed = Robot(arrivals, itertools.repeat(2)).closures()
    assert all(set(revisit) & set(closed) for revisit in revisits)


def test_a_burst_that_can_finish_loses_nothing_though_one_call_hangs():
    arrivals = [proposal(n, 0 if n < 20 else 9) for n in range(22)]
    robot = Robot(arrivals, itertools.chain([1, 1, 6], itertools.repeat(1)))
    assert robot.answered() == [each.id for _, each in arrivals]


def test_a_burst_that_cannot_finish_keeps_the_judge_busy_until_its_deadline():
    robot = Robot([proposal(n, 0) for n in range(60)], itertools.repeat(1))
    assert len(robot.answered()) == len(robot.calls) >= 28


def test_a_judge_that_was_too_slow_is_used_again_when_it_recovers():
    robot = Robot([proposal(n, n) for n in range(300)], itertools.chain([40] * 4, itertools.repeat(0.5)))
    assert {f"{n}/1" for n in range(200, 300)} <= set(robot.answered())
