import dataclasses
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOM, STREET, STREET_AGAIN, candidate, ref, rgbd_keyframe
from hypothesis import given
from hypothesis import strategies as st

from vpr_audit_ros.demo.drive import planar_pose
from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.gate.gate import Gate
from vpr_audit_ros.gate.registration import metric_pose
from vpr_audit_ros.geometry.poses import angle_of, between, distance_of
from vpr_audit_ros.images.codec import decode_depth, encode_depth
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import (
    PATCHES,
    SECOND,
    Candidate,
    Code,
    GateState,
    OdometrySample,
    OtherPlace,
    Outcome,
    Verdict,
)


class Rig:
    independent = True

    def __init__(self, **changes):
        self.now, self.events = 0.0, []
        self.gate = Gate(Settings(**changes), clock=lambda: self.now)

    def decide(self, proposed, outcome=Outcome.ACCEPT, confidence=1.0):
        ends = proposed.query.ref, proposed.reference.ref
        self.gate.add_decision(Verdict(proposed.id, *ends, outcome, confidence, independent=self.independent))

    def offer(self, proposed, *verdict):
        self.gate.add_candidate(proposed)
        self.decide(proposed, *verdict)
        return self.step()

    def step(self, seconds=0.0):
        self.now += seconds
        events = self.gate.step()
        self.events += events
        return [(event.candidate_id, event.state.name) for event in events]


@pytest.mark.parametrize("outcome", list(Outcome))
def test_only_an_accept_is_forwarded(outcome):
    rig = Rig()
    assert rig.offer(candidate("a"), outcome) == [("a", "FORWARDED" if outcome == Outcome.ACCEPT else "BLOCKED")]
    assert rig.events[0].code == ("judge_error", "accepted", "rejected", "timeout", "dropped", "hopeless")[outcome]


def test_the_docs_list_the_codes():
    table = (Path(__file__).parents[2] / "docs/guarantees.md").read_text().split("| `code` |")[1].split("\n\n")[0]
    assert sorted(re.findall(r"^\| `(\w+)`", table, re.MULTILINE)) == sorted(code.value for code in Code)


def test_refusals_do_not_wait_for_a_slow_candidate_and_accepts_do():
    rig, slow = Rig(), candidate("slow", 50)
    rig.gate.add_candidate(slow)
    assert rig.offer(candidate("sibling", 50, 9, rank=2), Outcome.SKIPPED) == []
    assert rig.offer(candidate("accept", 51)) == []
    assert rig.offer(candidate("reject", 52), Outcome.REJECT) == [("reject", "BLOCKED")]
    assert rig.offer(candidate("drop", 53), Outcome.DROPPED) == [("drop", "BLOCKED")] and len(rig.gate) == 3
    rig.decide(slow)
    assert rig.step() == [("slow", "FORWARDED"), ("sibling", "BLOCKED"), ("accept", "FORWARDED")]
    assert rig.events[-2].code == Code.QUERY_CLOSED


@pytest.mark.parametrize(
    ("between", "pace", "forwarded"),
    [
        (Outcome.DROPPED, 1, 4),
        (Outcome.TIMEOUT, 2, 4),
        (Outcome.REJECT, 1, 1),
        (Outcome.DROPPED, 6, 1),
        (Outcome.DROPPED, -6, 1),
    ],
)
def test_a_judge_that_reaches_every_third_keyframe(between, pace, forwarded):
    rig = Rig()
    for n in range(10):
        pair = candidate(str(n), 1000 + n, 200 + pace * n, log_odds=12.0 if n == 9 else 1.0, on_route=True)
        rig.offer(pair, between if n % 3 else Outcome.ACCEPT)
    assert sum(event.state == GateState.FORWARDED for event in rig.events) == forwarded


def test_a_closure_ends_the_hold_of_its_querys_other_candidate():
    rig = Rig()
    rig.offer(candidate("doubtful", log_odds=1.0, on_route=True))
    assert rig.offer(candidate("sure", 50, 20, rank=2)) == [("sure", "FORWARDED"), ("doubtful", "BLOCKED")]
    assert rig.events[-1].code == Code.QUERY_CLOSED and not rig.gate.flush()


def test_a_candidate_that_breaks_a_check_costs_only_itself():
    rig, good = Rig(use_depth=True, corroborate=False), rgbd_keyframe(50, 19.8, 16, np.pi)
    odd = dataclasses.replace(good, camera=dataclasses.replace(good.camera, matrix=None))
    for name, query in (("odd", odd), ("good", good)):
        rig.offer(Candidate(name, query, rgbd_keyframe(1, 20, 16, np.pi)))
    assert [event.code for event in rig.events] == [Code.GATE_ERROR, Code.ACCEPTED]


def test_a_dead_auditor_blocks_and_the_order_holds():
    rig = Rig(deadline=10)
    rig.gate.add_candidate(candidate("lost"))
    assert rig.offer(candidate("next", 51)) == []
    assert rig.step(20) == [("lost", "NO_VERDICT"), ("next", "FORWARDED")]
    assert rig.offer(candidate("lost")) == []


def test_a_decision_for_an_unseen_candidate_is_blocked():
    rig = Rig()
    rig.decide(candidate("old"))
    assert rig.step(10) == [("old", "BLOCKED")]
    assert rig.offer(candidate("old")) == []


def test_a_query_gets_one_closure_and_none_with_itself():
    rig = Rig()
    results = [rig.offer(candidate(name, *ends)) for name, ends in (("a", (50, 1)), ("b", (50, 9)), ("c", (7, 7)))]
    assert results == [[("a", "FORWARDED")], [("b", "BLOCKED")], [("c", "BLOCKED")]]


@pytest.mark.parametrize("confidence", [0.51, 1.0, float("nan")])
@pytest.mark.parametrize(
    ("log_odds", "changes", "code"),
    [
        (None, {}, "unsupported"),
        (float("nan"), {}, "unsupported"),
        (float("inf"), {}, "unsupported"),
        (-2.1, {}, "unsupported"),
        (-1.9, {}, "doubtful"),
        (2.6, {}, "doubtful"),
        (2.7, {}, "accepted"),
        (0.1, {"judge_true_rate": 1, "judge_false_rate": 0.01}, "accepted"),
        (-5.9, {"judge_false_rate": 0}, "accepted"),
        (-6.1, {"judge_false_rate": 0}, "unsupported"),
        (None, {"corroborate": False}, "accepted"),
    ],
)
def test_an_accept_is_worth_the_judges_error_rates_whatever_it_states(confidence, log_odds, changes, code):
    rig = Rig(**changes)
    rig.offer(candidate("a", log_odds=log_odds, on_route=True), Outcome.ACCEPT, confidence)
    assert [event.code for event in rig.events] == [code]


def test_a_doubtful_pair_off_any_route_has_nothing_to_wait_for():
    assert Rig().offer(candidate("a", log_odds=1.0)) == [("a", "BLOCKED")]


def test_a_closure_that_needed_the_judges_word_vouches_for_no_other():
    rig = Rig()
    rig.offer(candidate("doubtful", 50, 20, log_odds=1.0, on_route=True))
    assert rig.offer(candidate("lifted", 51, 21, log_odds=3.0, on_route=True)) == [("lifted", "FORWARDED")]


def test_a_closures_confidence_is_the_gates_belief():
    rig = Rig()
    rig.offer(candidate("a", log_odds=np.log(120)), Outcome.ACCEPT, 0.6)
    assert rig.events[0].closure.confidence == pytest.approx(850 / 851)


def test_a_judge_that_read_the_evidence_adds_nothing_to_it():
    rig = Rig(judge_false_rate=0)
    rig.independent = False
    assert rig.offer(candidate("a", log_odds=4.5)) + rig.offer(candidate("b", log_odds=4.7)) == [
        ("a", "BLOCKED"),
        ("b", "FORWARDED"),
    ]


@pytest.mark.parametrize(("images", "state"), [((STREET_AGAIN, STREET), "FORWARDED"), ((STREET, ROOM), "BLOCKED")])
def test_the_auditors_evidence_counts_only_for_its_own_images(images, state):
    rig, lone = Rig(), candidate("a", log_odds=None)
    rig.gate.add_candidate(lone)
    evidence = candidate("a", images=images).evidence
    rig.gate.add_decision(Verdict("a", lone.query.ref, lone.reference.ref, Outcome.ACCEPT, evidence=evidence))
    assert rig.step() == [("a", state)]


def test_a_judge_no_better_than_a_coin_is_refused():
    with pytest.raises(AuditError, match="below judge_true_rate"):
        Settings.parse({"judge_true_rate": 0.1})


def test_a_held_closure_goes_out_only_once_later_keyframes_have_made_it_sure_itself():
    rig = Rig()
    rig.independent = False

    def offer(name, query, reference, log_odds):
        return rig.offer(candidate(name, query, reference, log_odds=log_odds, on_route=True))

    assert offer("lucky", 50, 1, 4.0) == [("lucky", "HELD")]
    assert offer("weak", 51, 20, 0.3) + offer("good", 52, 21, 4.0) == [("weak", "HELD"), ("good", "HELD")]
    assert offer("barely", 53, 22, 4.7) == [("good", "FORWARDED"), ("barely", "FORWARDED")]
    assert offer("a", 54, 23, 9.0) + offer("b", 55, 24, 9.0) == [("a", "FORWARDED"), ("b", "FORWARDED")]
    assert offer("c", 56, 25, 9.0) == [("weak", "FORWARDED"), ("c", "FORWARDED")]
    assert all(event.closure.confidence >= 0.99 for event in rig.events if event.closure)
    assert offer("leaving", 57, 26, 4.0) == [("leaving", "HELD")]
    assert offer("late", 61, 2, 1.0) == [("lucky", "EXPIRED"), ("late", "HELD")]
    assert rig.step(100) == [("leaving", "EXPIRED"), ("late", "EXPIRED")]


@pytest.mark.parametrize(
    ("twin", "use_odom", "code"),
    [
        (ref(25), True, "accepted"),
        (ref(2), True, "ambiguous"),
        (ref(25, "monday"), True, "ambiguous"),
        (ref(25), False, "ambiguous"),
    ],
    ids=["25 m away", "within the drift", "in a run that nothing links", "with no odometry"],
)
def test_a_look_alike_blocks_a_pair_unless_odometry_rules_it_out(twin, use_odom, code):
    rig = Rig(use_odom=use_odom)
    rig.independent = False
    for second in range(60):
        rig.gate.add_odometry(OdometrySample(second * SECOND, planar_pose(25 - abs(25 - second), 0, 0)))
    pair = candidate("a", 50, 1, log_odds=-0.1, on_route=True)
    rig.offer(
        dataclasses.replace(
            pair, evidence=dataclasses.replace(pair.evidence, headroom=9.0, other_places=(OtherPlace(twin, 0.9999),))
        )
    )
    assert [event.code for event in rig.events] == [code]


@pytest.mark.parametrize("changes", [{}, {"judge_false_rate": 0}])
@pytest.mark.parametrize(("elsewhere", "state"), [(0.0, "FORWARDED"), (0.045, "HELD")])
def test_an_accept_counts_against_a_new_place_and_not_against_a_twin(changes, elsewhere, state):
    pair = candidate("a", log_odds=3.0, on_route=True)
    pair = dataclasses.replace(pair, evidence=dataclasses.replace(pair.evidence, elsewhere=elsewhere))
    assert Rig(**changes).offer(pair) == [("a", state)]


message = st.tuples(st.sampled_from(["candidate", "decision", "wait"]), st.integers(0, 7))
plan = st.tuples(
    st.integers(50, 54), st.integers(1, 9), st.booleans(), st.sampled_from([*Outcome, *[Outcome.ACCEPT] * 4])
)


@given(st.lists(plan, min_size=8, max_size=8), st.lists(message, min_size=10, max_size=60))
def test_any_order_repeat_or_loss_of_messages(plans, messages):
    rig = Rig(deadline=2)
    for kind, index in messages:
        query, reference, on_route, outcome = plans[index]
        proposed = candidate(str(index), query, reference, log_odds=float(index), on_route=on_route)
        if kind == "candidate":
            rig.gate.add_candidate(proposed)
        elif kind == "decision":
            rig.decide(proposed, outcome, 0.9)
        rig.step(index if kind == "wait" else 0)
    events = rig.events + rig.gate.flush()
    finals = Counter(event.candidate_id for event in events if event.state != GateState.HELD)
    assert finals == Counter({str(index) for kind, index in messages if kind != "wait"})
    forwarded = [int(event.candidate_id) for event in events if event.closure]
    for index in forwarded:
        assert plans[index][3] == Outcome.ACCEPT and {("candidate", index), ("decision", index)} <= set(messages)
    assert all(event.closure.confidence >= 0.99 for event in events if event.closure)
    assert len({plans[index][0] for index in forwarded}) == len(forwarded)


def test_it_waits_for_odometry_and_blocks_when_that_is_stale():
    rig = Rig(use_odom=True)
    for second in range(50):
        rig.gate.add_odometry(OdometrySample(second * SECOND, planar_pose(0.01 * second, 0, 0)))
    assert rig.offer(candidate("a", 50)) == []
    rig.gate.add_odometry(OdometrySample(50 * SECOND + 1000, planar_pose(0.5, 0, 0)))
    assert rig.step() == [("a", "FORWARDED")] and rig.events[0].closure.pose is None
    assert rig.offer(candidate("b", 60)) + rig.step(3) == [("b", "BLOCKED")] and rig.events[-1].code == Code.NO_ODOMETRY


def test_registration_gives_the_pose_between_base_frames():
    a, b = (20, 16.2, np.pi + 0.1), (19.4, 15.9, np.pi - 0.15)
    pose = metric_pose(rgbd_keyframe(50, *b, evening=True), rgbd_keyframe(1, *a), np.zeros(PATCHES, bool))
    error = between(between(planar_pose(*a), planar_pose(*b)), pose.reference_T_query)
    assert distance_of(error) < 0.02 and angle_of(error) < 0.01
    assert np.linalg.eigvalsh(pose.covariance).min() > 0 and np.diag(pose.covariance).max() < 0.01


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda keyframe: dataclasses.replace(keyframe, depth=None), "no depth"),
        (lambda keyframe: dataclasses.replace(keyframe, camera=None), "CameraInfo"),
        (lambda keyframe: dataclasses.replace(keyframe, base_T_camera=None), "tf_static"),
        (
            lambda keyframe: dataclasses.replace(keyframe, depth=encode_depth(decode_depth(keyframe.depth) * 2)),
            "registration failed",
        ),
        (lambda _: rgbd_keyframe(50, 0, 12, -np.pi / 2), "registration failed"),
    ],
)
def test_a_failed_registration_blocks(spoil, cause):
    rig = Rig(use_depth=True, corroborate=False)
    proposed = Candidate("a", spoil(rgbd_keyframe(50, 19.8, 16, np.pi)), rgbd_keyframe(1, 20, 16, np.pi))
    assert rig.offer(proposed) == [("a", "BLOCKED")] and cause in rig.events[0].reason
    assert rig.events[0].code == Code.REGISTRATION_FAILED
