import itertools
import sys
import threading
import time

import numpy as np
import pytest
from helpers import ROOM, STREET, ColourJudge, candidate

from vpr_audit_ros.audit.auditor import Auditor
from vpr_audit_ros.audit.judges.base import Ruling
from vpr_audit_ros.audit.work_queue import WorkQueue
from vpr_audit_ros.images.codec import Picture, encode_jpeg, pair_digest
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import Evidence, GateState, Outcome


class Rig:
    def __init__(self, **changes):
        settings = Settings(**changes)
        self.judge, self.decisions, self.verdicts = ColourJudge(), [], []
        self.auditor = Auditor(self.judge, settings)
        self.queue = WorkQueue(
            settings, self.decisions.append, lambda verdict, _: self.verdicts.append(verdict), lambda: self.now
        )
        self.now = 0.0

    def start(self):
        self.queue.use(self.auditor)
        threading.Thread(target=self.queue.work, daemon=True).start()

    def until(self, condition):
        end = time.monotonic() + 10
        while not condition():
            assert time.monotonic() < end
            self.queue.expire()
            time.sleep(0.005)

    def outcomes(self):
        assert len({verdict.candidate_id for verdict in self.decisions}) == len(self.decisions)
        return {verdict.candidate_id: verdict.outcome.name for verdict in self.decisions}


def test_a_full_queue_drops_second_chances_first_and_then_the_oldest():
    rig = Rig(queue_size=2)
    for query, (name, rank) in enumerate((("a", 1), ("b", 2), ("c", 1), ("d", 1))):
        rig.queue.submit(candidate(name, query, rank=rank))
    assert list(rig.outcomes()) == ["b", "a"]
    rig.start()  # as when the model has loaded
    rig.until(lambda: len(rig.verdicts) == 4)
    assert rig.outcomes() == {"a": "DROPPED", "b": "DROPPED", "c": "ACCEPT", "d": "ACCEPT"}


def test_a_hung_judge_times_out_and_its_late_accept_is_ignored():
    rig, called, release = Rig(deadline=3), threading.Event(), threading.Event()
    rig.judge.before = lambda _: called.set() or release.wait()
    rig.start()
    rig.queue.submit(candidate("hung"))
    rig.queue.submit(candidate("behind", 51))
    called.wait()
    rig.now = 4.0
    rig.until(lambda: len(rig.verdicts) == 2 and rig.queue.is_stuck())
    release.set()
    rig.until(lambda: not rig.queue.is_stuck())
    rig.queue.submit(candidate("later", 52))
    rig.until(lambda: len(rig.verdicts) == 3)
    assert rig.outcomes() == {"hung": "TIMEOUT", "behind": "TIMEOUT", "later": "ACCEPT"}


def test_reasoning_yields_to_decisions_and_is_cut_before_a_drop():
    rig, release = Rig(queue_size=1), threading.Event()
    rig.judge.rest = lambda: (time.sleep(0.005) or "and so on" for _ in itertools.count())
    rig.start()
    for count, name in enumerate("ab", 1):
        rig.queue.submit(candidate(name, count))
        rig.until(lambda count=count: len(rig.decisions) == count)
    assert not rig.verdicts
    rig.judge.before = lambda _: release.wait()
    for query, name in enumerate("cde", 10):
        rig.queue.submit(candidate(name, query))
    assert [(v.candidate_id, v.outcome) for v in rig.verdicts[:2]] == [("a", Outcome.ACCEPT), ("b", Outcome.ACCEPT)]
    assert "reasoning cut: overload" in rig.verdicts[0].reasoning and rig.verdicts[2].outcome == Outcome.DROPPED
    rig.queue.stop("stopping")
    release.set()
    assert sorted(verdict.candidate_id for verdict in rig.verdicts) == list("abcde")


@pytest.mark.parametrize(("state", "second"), [(GateState.FORWARDED, "SKIPPED"), (GateState.HELD, "ACCEPT")])
def test_a_second_chance_is_skipped_only_if_the_first_was_forwarded(state, second):
    rig = Rig()
    rig.queue.submit(candidate("first"))
    rig.queue.submit(candidate("second", reference=20, rank=2))
    rig.start()
    rig.until(lambda: rig.decisions)
    rig.queue.hear_gate("first", state)
    rig.until(lambda: len(rig.verdicts) == 2)
    assert rig.outcomes() == {"first": "ACCEPT", "second": second}


def test_unusable_images_and_a_failing_judge_are_errors():
    rig, black = Rig(), encode_jpeg(np.zeros((40, 40, 3), np.uint8))
    pairs = [(black, black), (STREET, Picture(STREET.data[:999])), (STREET, ROOM)]
    rulings = rig.auditor.audit([candidate("x", images=images) for images in pairs])
    assert [ruling.outcome for ruling in rulings] == [Outcome.ERROR, Outcome.ERROR, Outcome.REJECT]
    rig.judge.before = lambda _: 1 / 0
    assert rig.auditor.audit([candidate("x")])[0].outcome == Outcome.ERROR


@pytest.mark.parametrize(
    ("digest", "outcome"), [(pair_digest(STREET, ROOM), Outcome.SKIPPED), ("other", Outcome.REJECT)]
)
def test_evidence_counts_only_for_its_own_images(digest, outcome):
    hopeless = candidate("x", images=(STREET, ROOM), evidence=Evidence(digest, -5.0))
    auditor = Rig().auditor
    assert (auditor.skip(hopeless) or auditor.audit([hopeless])[0]).outcome == outcome


@pytest.mark.parametrize(
    "answer",
    [
        lambda: [],
        lambda: None,
        lambda: [True],
        lambda: [Ruling(True)],
        lambda: [Ruling(Outcome.ACCEPT, 97)],
        lambda: [Ruling(Outcome.ACCEPT, "sure")],
        sys.exit,
    ],
)
def test_a_judge_that_breaks_its_contract_costs_one_candidate(answer):
    rig = Rig()
    rig.judge.decide = lambda _: answer()
    rig.start()
    rig.queue.submit(candidate("broken"))
    rig.until(lambda: rig.verdicts)
    del rig.judge.decide
    rig.queue.submit(candidate("next", 51))
    rig.until(lambda: len(rig.verdicts) == 2)
    assert rig.outcomes() == {"broken": "ERROR", "next": "ACCEPT"}


def test_a_straggler_holds_up_a_later_accept_for_a_third_of_the_deadline():
    rig, called, release = Rig(), threading.Event(), threading.Event()
    rig.judge.before = lambda _: called.set() or release.wait()
    rig.start()
    rig.queue.submit(candidate("slow"))
    called.wait()
    rig.judge.before, rig.now = lambda _: None, 11.0
    rig.queue.expire()
    assert not rig.decisions  # nothing waits for it yet
    rig.queue.submit(candidate("quick", 51))
    rig.queue.step()  # as a second worker
    rig.queue.expire()
    release.set()
    assert rig.outcomes() == {"quick": "ACCEPT", "slow": "TIMEOUT"}


@pytest.mark.parametrize(
    ("log_odds", "changes", "asked"),
    [
        (-2.1, {}, False),
        (-1.9, {}, True),
        (-5.0, {"judge_false_rate": 0}, True),
        (-20.0, {"skip_hopeless": False}, True),
        (-20.0, {"corroborate": False}, True),
    ],
)
def test_the_judge_is_asked_only_where_its_answer_could_matter(log_odds, changes, asked):
    assert (Rig(**changes).auditor.skip(candidate("x", log_odds=log_odds, on_route=True)) is None) == asked
