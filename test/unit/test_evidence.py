"""From patch matches to odds, on made-up matches."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
from PIL import Image

from vpr_audit_ros.audit.judges.geometric import rule
from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.models.dino import LENGTH
from vpr_audit_ros.retrieval.depth_chain import DepthCheck
from vpr_audit_ros.retrieval.evidence import Comparison, Context, weigh
from vpr_audit_ros.retrieval.likelihood import Likelihood
from vpr_audit_ros.retrieval.route import Route
from vpr_audit_ros.retrieval.shortlist import Shortlist
from vpr_audit_ros.retrieval.view import Stream
from vpr_audit_ros.sources.masks import read_mask
from vpr_audit_ros.types import COLUMNS, PATCHES, ROWS, Evidence, Features, KeyframeRef, Outcome

MAP = np.arange(200)
EVERYWHERE = Shortlist(MAP, MAP, MAP, MAP.astype(float), np.ones(len(MAP), bool))
SURE, WEAK, STRONG = np.log(99), 3.5, 8.0
NO_MASK = np.zeros(PATCHES, bool)


def look(route, surpluses, progress=1.0, shortlist=EVERYWHERE, is_cut=False):
    """The context of a frame in which some rows stand out by so much. Their matches grow with its square."""
    surplus, rivals = np.array([surpluses.get(row, 0.0) for row in MAP]), ~np.eye(len(MAP), dtype=bool)
    matched = np.arange(PATCHES) < 2 * surplus[:, None] ** 2
    with patch("vpr_audit_ros.retrieval.likelihood._stand_out", return_value=(surplus, surplus)):
        likelihood = Likelihood.of_patches(matched * 1.0, rivals, is_cut)
    compared = Comparison(shortlist, matched - 1, NO_MASK, rivals, matched.sum(1), likelihood)
    odds = route.update(shortlist, likelihood, progress)
    return Context(compared, odds, route.lengths, [KeyframeRef("map", row, row) for row in MAP])


def best_of(context):
    row = next(context.compared.shortlist.best_places(context.odds, context.compared.likelihood.ceiling))
    return row, weigh(context, row, "").log_odds


def follow(places, surplus=WEAK, route=None, **how):
    """The best row and its log odds, for each of some frames that match their `places` and nothing else."""
    route = route or Route()
    return [best_of(look(route, dict.fromkeys(np.ravel(place).tolist(), surplus), **how)) for place in places]


@pytest.mark.parametrize("pace", [-1, 0.5, 1, 2, 3])
def test_weak_evidence_adds_up_at_any_pace(pace):
    places = [60 + int(pace * n) for n in range(45)]
    found = follow(places)
    assert found[1][1] < 0 and found[-1][0] == places[-1] and found[-1][1] > SURE


@pytest.mark.parametrize(("surplus", "is_sure"), [(WEAK, False), (STRONG, True)])
def test_after_a_cut_only_the_frame_itself_makes_a_pair_sure(surplus, is_sure):
    route = Route()
    assert follow(range(60, 90), route=route)[-1][1] > SURE
    ((row, log_odds),) = follow([90], surplus, route, is_cut=True)
    assert row == 90 and log_odds > 0 and (log_odds > SURE) == is_sure


def test_a_frame_that_matches_no_better_than_chance_is_not_accepted_and_does_not_end_the_route():
    found = follow([*range(60, 90), [], 91, 92])
    assert found[29][1] > SURE and found[30][1] < 0 and found[-1][1] > SURE


def test_a_keyframe_that_is_more_like_older_ones_than_the_last_is_a_cut():
    stream, angles = Stream("run", 0, NO_MASK), [*np.linspace(0, 1, 15), 0.3]
    cuts = [stream.see(Features(np.array([np.cos(angle), np.sin(angle)]))).is_cut for angle in angles]
    assert cuts == [False] * 15 + [True]


def test_one_overwhelming_frame_is_enough():
    assert follow([50], STRONG)[0][1] > SURE


@pytest.mark.parametrize(
    ("places", "progress"),
    [([50] * 100, 1.0), (range(100), 0.0), (np.random.default_rng(0).permutation(200), 1.0)],
    ids=["one reference", "a stop", "no route"],
)
def test_the_same_evidence_again_or_in_no_order_adds_nothing(places, progress):
    assert max(log_odds for _, log_odds in follow(places, progress=progress)) < 0


@pytest.mark.parametrize("surplus", [WEAK, 20])
def test_two_places_that_fit_equally_give_no_closure_unless_they_are_known_to_be_one(surplus):
    twins = [(n, n + 100) for n in range(30)]
    assert max(log_odds for _, log_odds in follow(twins, surplus)) < 0.01
    two_laps = replace(EVERYWHERE, places=MAP % 100)
    assert follow(twins, surplus, shortlist=two_laps)[-1][1] > SURE


@pytest.mark.parametrize("surpluses", [(4, 3.5), (6, 5.2), (12, 7)])
def test_a_twin_that_always_matches_a_little_better_never_wins_until_the_places_part(surpluses):
    route = Route()
    assert max(best_of(look(route, {n: surpluses[0], n + 100: surpluses[1]}))[1] for n in range(40)) < 1
    row, log_odds = follow(range(140, 146), surpluses[1], route)[-1]
    assert row == 145 and log_odds > SURE


def test_a_robot_that_comes_from_a_place_of_its_own_stays_sure_in_a_twin():
    route = Route()
    follow(range(100, 115), 4.5, route)
    assert all(
        row > 100 and log_odds > SURE for row, log_odds in follow([(n, n + 100) for n in range(15, 40)], 4.5, route)
    )


def test_a_registration_counts_for_a_twin_too():
    registered = DepthCheck(support=8.0)
    alone, twins = (look(Route(), dict.fromkeys(rows, 4.5)) for rows in ([20], [20, 120]))
    assert weigh(alone, 20, "").log_odds < 0 < SURE < weigh(alone, 20, "", registered).log_odds
    for row, other in ((20, 120), (120, 20)):
        evidence = weigh(twins, row, "", registered)
        assert evidence.log_odds < 0.01 and [place.keyframe.id for place in evidence.other_places] == [other]
        assert evidence.against_a_new_place == pytest.approx(weigh(alone, 20, "", registered).log_odds, abs=0.01)


def test_a_stop_keeps_the_place_and_a_break_ends_it():
    route = Route()
    follow(range(30), route=route)
    assert min(log_odds for _, log_odds in follow([29] * 20, progress=0.0, route=route)) > SURE
    after = follow(range(120, 150), route=route)
    assert all(log_odds < SURE for row, log_odds in after if row < 120) and after[-1][1] > SURE


def likelihood_of(own, everywhere=NO_MASK, references=20):
    coherent = np.random.default_rng(0).random((references, PATCHES)) < 0.03
    coherent[0] |= own.ravel()
    return Likelihood.of_patches((coherent | everywhere) * 1.0, ~np.eye(references, dtype=bool))


def test_one_thing_is_no_place_and_neither_is_what_every_rival_matches():
    thing, spread = np.zeros((2, ROWS, COLUMNS), bool)
    thing[5:13, 6:14], spread.ravel()[::5] = True, True
    assert thing.sum() == pytest.approx(spread.sum(), abs=5)
    assert likelihood_of(spread).log_ratio[0] > 5.3 and likelihood_of(thing).log_ratio[0] < 0.8
    assert likelihood_of(spread, everywhere=spread.ravel()).log_ratio[0] < -0.7


def test_with_too_few_rivals_a_pair_is_lone():
    little, much = (likelihood_of(np.arange(PATCHES) % step == 0, references=2).alone[0] for step in (5, 2))
    assert little < 0 and much > SURE


def test_a_place_visited_many_times_leaves_room_for_rivals():
    rows = np.r_[np.arange(50, 5000, 100), np.arange(0, 40, 4)]
    listed = Shortlist(rows, rows % 100, rows, rows.astype(float), np.ones(len(rows), bool)).narrowed(5000)
    assert (listed.places == 50).sum() == 12 and (listed.places != 50).sum() == 10


def random_patches(rng):
    patches = rng.standard_normal((PATCHES, 384))
    return (patches * LENGTH / np.linalg.norm(patches, axis=1, keepdims=True)).astype(np.int8)


def test_the_robots_body_is_learned_while_it_moves_and_not_while_it_stands():
    rng, body = np.random.default_rng(0), np.arange(PATCHES) >= 10 * COLUMNS
    moving, standing, still = Stream("run", 0, NO_MASK), Stream("run", 0, NO_MASK), random_patches(rng)
    for _ in range(30):
        moved = moving.see(Features(np.ones(8), np.where(body[:, None], still, random_patches(rng))))
        stood = standing.see(Features(np.ones(8), still))
    assert np.array_equal(moved.ignored, body) and moved.progress == 1
    assert not stood.ignored.any() and stood.progress == 0


def test_what_stays_put_while_the_view_changes_is_ignored_at_once():
    rng, bonnet, stream = np.random.default_rng(0), np.arange(PATCHES) >= 13 * COLUMNS, Stream("run", 0, NO_MASK)
    first = random_patches(rng)
    stream.see(Features(np.ones(8), first))
    second = stream.see(Features(np.ones(8), np.where(bonnet[:, None], first, random_patches(rng))))
    assert np.array_equal(second.ignored, bonnet)


def test_shuffled_queries_are_not_taken_for_a_route():
    rng = np.random.default_rng(0)
    walk = np.cumsum(rng.standard_normal((200, 64)), 0)
    walk /= np.linalg.norm(walk, axis=1, keepdims=True)

    def share_ordered(descriptors):
        stream = Stream("run", 0, NO_MASK)
        return np.mean([stream.see(Features(each)).ordered for each in descriptors])

    assert share_ordered(walk) > 0.95 and share_ordered(rng.permutation(walk)) < 0.1


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("grey.png", lambda keep: Image.fromarray(keep * np.uint8(255))),
        ("colour.jpg", lambda keep: Image.fromarray(keep * np.uint8(255)).convert("RGB").resize((210, 160))),
        ("bits.png", Image.fromarray),
        ("ones.png", lambda keep: Image.fromarray(keep.astype(np.uint8))),
        ("deep.png", lambda keep: Image.fromarray(keep * np.uint16(65535))),
        ("layer.png", lambda keep: Image.fromarray(np.dstack([np.zeros((480, 640, 3), "u1"), ~keep * np.uint8(255)]))),
    ],
)
def test_a_mask_as_people_save_it(name, save, tmp_path):
    keep = np.ones((480, 640), bool)
    keep[360:] = False
    save(keep).save(tmp_path / name)
    assert np.array_equal(read_mask(str(tmp_path / name)), np.arange(PATCHES) >= 12 * COLUMNS)


@pytest.mark.parametrize(
    ("name", "cause"), [("black.png", "whole view"), ("text.png", "identify"), ("no.png", "No such")]
)
def test_a_mask_that_cannot_serve_is_refused(name, cause, tmp_path):
    Image.new("L", (64, 48)).save(tmp_path / "black.png")
    (tmp_path / "text.png").write_text("no image")
    with pytest.raises(AuditError, match=cause):
        read_mask(str(tmp_path / name))


@pytest.mark.parametrize(
    ("log_odds", "fields", "words"),
    [
        (6, {"keyframes": 12}, "the last 12 keyframes"),
        (6, {}, "more than chance"),
        (-0.1, {"elsewhere": 0.5}, "another place in the map"),
        (-3, {"rivals": 0}, "no other places to compare"),
        (-15, {"chance": 80.0}, "does not stand out"),
        (-800, {}, "too little for one frame"),
    ],
)
def test_the_geometric_judge_gives_its_belief_and_its_reason(log_odds, fields, words):
    ruling = rule(Evidence("", log_odds, **{"coherent": 84, "rivals": 14, "chance": 20.0} | fields))
    assert (ruling.outcome == Outcome.ACCEPT) == (ruling.confidence > 0.5) == (log_odds > 0)
    assert "25% of the view" in ruling.reasoning and words in ruling.reasoning


def test_the_route_cannot_vouch_for_a_poor_match_beside_a_near_copy():
    route = Route()
    follow(range(30, 50), STRONG, route)
    context = look(route, {50: 10.7, 51: 3.8, 49: 6.7})
    assert [weigh(context, row, "").log_odds > 0 for row in (50, 51, 49)] == [True, False, True]


def test_a_route_that_runs_ahead_cannot_vouch_for_a_reference_far_from_the_best_match():
    route = Route()
    follow(range(30, 53), STRONG, route)
    context = look(route, {50: 9.0, 53: 7.0})
    assert context.odds[53] > context.odds[50]
    assert weigh(context, 53, "").log_odds < 0 < weigh(context, 50, "").log_odds
