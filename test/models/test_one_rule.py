"""Every way in gives a pair the same odds, and one threshold decides."""

import csv
from functools import partial

import numpy as np
import pytest
from helpers import CAMERA, MOUNTING, ROOM, STREET, STREET_AGAIN, drive, pose_error, view
from PIL import Image

from vpr_audit_ros import Code, LoopCloser, audit_pair
from vpr_audit_ros.evaluation import pair_lists
from vpr_audit_ros.evaluation.datasets import TwoFolders
from vpr_audit_ros.evaluation.run_log import RunLog
from vpr_audit_ros.geometry import registration
from vpr_audit_ros.geometry.poses import pose_to_numbers
from vpr_audit_ros.images import codec
from vpr_audit_ros.types import SECOND, Candidate, Keyframe, KeyframeRef

MOUNTED = {"camera_mounting": " ".join(map(str, pose_to_numbers(MOUNTING)))}
IMAGES = [codec.encode_jpeg(rgb) for _, rgb, _ in drive()]
PAIRS = [(12 + n, n) for n in range(12)]
"""The second lap against the first."""


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


def through(way, folder, cache, pairs=PAIRS, **settings):
    """The log odds of each pair that was weighed, and the confidence of each closure. The laps are two runs."""
    verdicts, closures = [], []
    open_closer = partial(LoopCloser, judge="geometric", cache=cache, on_verdict=verdicts.append, **settings)
    files = [folder / ("references" if n < 12 else "queries") / f"{n}.jpg" for n in range(24)]
    for file, image in zip(files, IMAGES, strict=True):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(image.data)
    recognizer = "builtin" if way in ("builtin", "two folders") else "matches"
    with open_closer(recognizer=recognizer) as closer:
        if way in ("builtin", "matches"):
            for n, image in enumerate(IMAGES):  # time jumps back between the laps
                closures += closer.add(image.data, ((1000 if n < 12 else 1) + n) * SECOND)
            for query, reference in pairs if way == "matches" else ():
                closures += closer.propose((1 + query) * SECOND, (1000 + reference) * SECOND)
        else:
            if way == "pair list":
                (folder / "pairs.txt").write_text("".join(f"{files[a]} {files[b]} 1\n" for a, b in [*pairs, *PAIRS]))
                dataset = pair_lists.LabelledPairs(folder / "pairs.txt", None)
            else:
                dataset = TwoFolders(folder / "queries", folder / "references")
            if way == "matches between folders":
                with (folder / "m.csv").open("w") as file:
                    csv.writer(file).writerows([("query", "reference"), *((files[a], files[b]) for a, b in pairs)])
                dataset.use_matches(str(folder / "m.csv"), closer.settings)
            for step in dataset.steps(RunLog(closer.settings, "", 0), closer):
                closures += closer.audit(step.candidates, step.sightings)
    numbers = {image.digest: number for number, image in enumerate(IMAGES)}
    evidence = {
        (each.evidence.images_digest[:32], each.evidence.images_digest[32:]): each.evidence for each in verdicts
    }
    odds = {(numbers[query], numbers[reference]): each.log_odds for (query, reference), each in evidence.items()}
    return odds, [closure.confidence for closure in closures]


@pytest.mark.parametrize(
    ("own", "other"), [("builtin", "matches"), ("builtin", "pair list"), ("two folders", "matches between folders")]
)
def test_one_pair_in_one_context_has_the_same_odds_whoever_proposes_it(own, other, tmp_path, cache):
    """In a drive the queries join the map, and between two folders they do not. So those are two contexts."""
    proposed, _ = through(own, tmp_path / "own", cache)
    matched, _ = through(other, tmp_path / "other", cache, list(proposed))
    assert len(proposed) >= 24 and min(proposed.values()) < 0 and max(proposed.values()) > 5
    assert {pair: matched[pair] for pair in proposed} == pytest.approx(proposed, abs=1e-4)


def test_a_drive_and_two_folders_agree_while_their_maps_are_the_same(tmp_path, cache):
    drive_odds, folder_odds = (through(way, tmp_path / way, cache)[0] for way in ("builtin", "two folders"))
    first = [pair for pair in drive_odds if pair[0] == 12]
    assert first and [folder_odds[pair] for pair in first] == pytest.approx([drive_odds[pair] for pair in first])


def lone_verdicts(query, reference, **settings):
    """As a match, as a candidate, and from the built-in recognizer with a map of one keyframe. And their closures."""
    verdicts, closures = [], []
    open_closer = partial(LoopCloser, judge="geometric", on_verdict=verdicts.append, **settings)
    with open_closer(recognizer="matches") as closer:
        closer.add(reference.data), closer.add(query.data)
        closures += closer.propose(2 * SECOND, SECOND)
    ends = [Keyframe(KeyframeRef(run, 0, SECOND), image) for run, image in (("new", query), ("old", reference))]
    with open_closer(recognizer="candidates") as closer:
        closures += closer.audit([Candidate("lone", *ends)])
    with open_closer() as closer:
        closer.retrieval.add_stored(ends[1])
        closures += closer.add(query.data)
    return verdicts, closures


def test_a_lone_masked_pair_has_the_same_odds_by_every_way_in(tmp_path):
    mask = Image.new("L", (320, 240), 255)
    mask.paste(0, (0, 150, 320, 240))
    mask.save(tmp_path / "mask.png")
    verdicts, _ = lone_verdicts(IMAGES[14], IMAGES[2], mask=tmp_path / "mask.png")
    alone = audit_pair(IMAGES[14].data, IMAGES[2].data, judge="geometric", mask=tmp_path / "mask.png")
    assert -15 < alone.evidence.log_odds < 11
    assert [each.evidence.log_odds for each in verdicts] == pytest.approx([alone.evidence.log_odds] * 3)


@pytest.mark.parametrize("way", ["builtin", "matches", "pair list", "two folders", "matches between folders"])
def test_false_acceptance_governs_every_way_in(way, tmp_path, cache):
    counts = []
    for doubt in (0.3, 1e-6, 1e-12):
        _, confidences = through(way, tmp_path / str(doubt), cache, false_acceptance=doubt)
        assert all(confidence >= 1 - doubt for confidence in confidences)
        counts.append(len(confidences))
    assert counts[0] > counts[1] >= counts[2] == 0


@pytest.mark.parametrize(("doubt", "closures"), [(0.01, 3), (1e-7, 0)])
def test_false_acceptance_governs_lone_pairs(doubt, closures):
    assert len(lone_verdicts(IMAGES[12], IMAGES[0], false_acceptance=doubt)[1]) == closures


def small_loop(closer):
    for turn in np.arange(16) * 2 * np.pi / 13.4:
        _, rgb, depth = view(18 + 1.2 * np.cos(turn), 16 + 0.3 * np.sin(turn), np.pi + 0.3 * np.sin(turn))
        yield from closer.add(codec.encode_jpeg(rgb).data, depth=depth, camera=CAMERA)


@pytest.mark.parametrize("doubt", [0.01, 1e-9])
def test_false_acceptance_governs_the_depth_chain(doubt, cache):
    with LoopCloser(judge="geometric", recent_keyframes=10, false_acceptance=doubt, cache=cache, **MOUNTED) as closer:
        assert bool(list(small_loop(closer))) == (doubt == 0.01)


def test_each_keyframe_is_decoded_once_and_each_pair_registered_once(monkeypatch):
    decoded, registered, decode, hide = [], [], codec._decode, registration.hide_what_travels
    with LoopCloser(judge="geometric", recent_keyframes=10, **MOUNTED) as closer:
        codec._decode_keyframe.cache_clear()
        monkeypatch.setattr(codec, "_decode", lambda image: decoded.append(image.data) or decode(image))
        monkeypatch.setattr(registration, "hide_what_travels", lambda *pair: registered.append(pair[:2]) or hide(*pair))
        assert list(small_loop(closer))
    assert len(decoded) == len(set(decoded)) == 16 and len(registered) == len(set(registered)) > 16


def test_two_stamps_of_a_frozen_camera_are_no_closure():
    events = []
    with LoopCloser(judge="geometric", recognizer="matches", on_event=events.append) as closer:
        for second, image in enumerate([STREET, *[ROOM] * 6, STREET_AGAIN], 1):
            closer.add(image.data, second * SECOND)
        assert not closer.propose(7 * SECOND, 3 * SECOND) and closer.propose(8 * SECOND, SECOND)
    assert events[0].code == Code.BAD_CANDIDATE


@pytest.mark.parametrize("backwards", [False, True])
def test_a_pose_from_depth_comes_with_its_keyframes_stamps_when_depth_turns_itself_on(backwards):
    places = [(20, 16, np.pi), (0, 12, -np.pi / 2), (19.8, 16.1, np.pi)]
    with LoopCloser(judge="geometric", recognizer="matches", **MOUNTED) as closer:
        for second, place in enumerate(places, 1):
            closer.add(view(*place)[1], second * SECOND, depth=view(*place)[2], camera=CAMERA)
        query, reference = (1, 3) if backwards else (3, 1)
        (closure,) = closer.propose(query * SECOND + SECOND // 10, reference * SECOND - SECOND // 10)
    assert (closure.query.stamp, closure.reference.stamp) == (query * SECOND, reference * SECOND)
    assert pose_error(closure.pose, places[reference - 1], places[query - 1])[0] < 0.03
