import dataclasses

import numpy as np
import pytest
from helpers import ROOM, STREET, ref

from vpr_audit_ros.audit.judges.base import Pair
from vpr_audit_ros.audit.judges.geometric import GeometricJudge
from vpr_audit_ros.images import Picture
from vpr_audit_ros.models.dino import PATCHES, PatchMatches, distinctness
from vpr_audit_ros.retrieval.evidence import Shortlist
from vpr_audit_ros.retrieval.retriever import Retriever
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import Evidence, Keyframe, Outcome


@pytest.fixture(scope="module")
def accepts():
    judge = GeometricJudge(Settings(judge="geometric"))

    def accepts(evidence, on_route=False):
        return judge.decide([Pair(STREET, ROOM, evidence=evidence, on_route=on_route)])[0].outcome == Outcome.ACCEPT

    return accepts


def test_a_wide_sky_counts_once_however_well_it_matches(accepts):
    patches = np.random.default_rng(0).integers(-100, 100, (PATCHES, 384))
    patches[:100] = patches[0]

    def evidence_of(matched):
        coherent = np.zeros((5, PATCHES), bool)
        coherent[0, matched] = True
        shortlist = Shortlist(PatchMatches(coherent * 0.9, coherent), np.eye(5, dtype=bool), distinctness(patches))
        return shortlist.evidence(0, "", expected=False)

    sky, things = evidence_of(slice(100)), evidence_of(slice(100, 200))
    assert (sky.unique, things.unique) == (100, 100) and (sky.distinct, things.distinct) == pytest.approx((1, 100))
    assert accepts(things) and not accepts(sky) and not accepts(sky, on_route=True)


def test_weak_evidence_is_enough_only_on_a_route_and_just_after_a_sure_match(accepts):
    weak = Evidence("", coherent=40, unique=14, rivals=10, chance=2.0, distinct=10.0)
    expected = dataclasses.replace(weak, expected=True)
    assert accepts(expected, on_route=True) and not accepts(weak, on_route=True) and not accepts(expected)


def test_a_place_is_expected_only_beside_the_last_sure_match_of_the_same_run(loop_folder):
    retriever, images = Retriever(Settings()), [Picture.read(loop_folder / f"{n}.jpg") for n in range(12)]
    for number, image in enumerate(images):
        retriever.process(Keyframe(ref(number, "map"), image))

    def expected(number, place, run):
        query = Keyframe(ref(number, run), images[place])
        features = retriever.describer.describe(query.image)
        return retriever.propose(query, features, retriever.nearest([features.descriptor])[0])[0].evidence.expected

    visits = [(2, "a"), (3, "a"), (10, "a"), (11, "b")]
    assert [expected(number, *visit) for number, visit in enumerate(visits)] == [False, True, False, False]
