"""The matches that the evidence carries, and the picture that is drawn of them."""

import numpy as np
import pytest
from helpers import STREET, drive, options, run
from PIL import Image

from vpr_audit_ros import LoopCloser, audit_pair
from vpr_audit_ros.types import COLUMNS, PATCHES, SECOND

WIDE = np.array(Image.fromarray(STREET.rgb()).resize((24 * 16, 16 * 16)))
LEFT, RIGHT = WIDE[:, : COLUMNS * 16], WIDE[:, 3 * 16 :]
"""What LEFT shows in one column of patches, RIGHT shows three columns earlier."""


@pytest.fixture
def mask(tmp_path):
    image = Image.new("L", (COLUMNS, 16), 255)
    image.paste(0, (0, 12, COLUMNS, 16))
    image.save(tmp_path / "mask.png")
    return tmp_path / "mask.png"


def shift_of(patches):
    return np.median(patches.reference.astype(int) - patches.query)


def test_a_lone_pairs_matches_are_those_that_were_counted(mask):
    evidence = audit_pair(LEFT, RIGHT, judge="geometric", mask=mask).evidence
    assert len(evidence.patches.query) == evidence.coherent > 50 and shift_of(evidence.patches) == -3
    assert evidence.patches.ignored_in_query.tolist() == list(range(12 * COLUMNS, PATCHES))
    assert evidence.patches.query.max() < 12 * COLUMNS


@pytest.mark.parametrize(("query", "reference", "shift"), [(2, 1, 3), (1, 2, -3)])
def test_a_match_that_names_the_earlier_frame_as_its_query_is_not_drawn_backwards(mask, query, reference, shift):
    verdicts = []
    with LoopCloser(judge="geometric", recognizer="matches", mask=mask, on_verdict=verdicts.append) as closer:
        closer.add(LEFT), closer.add(RIGHT)
        closer.propose(query * SECOND, reference * SECOND)
    patches = verdicts[0].evidence.patches
    assert shift_of(patches) == shift
    assert len(patches.ignored_in_query if query == 2 else patches.ignored_in_reference) == 4 * COLUMNS


def test_a_learned_body_is_marked_as_ignored():
    verdicts, deck = [], STREET.rgb()[-60:, :320]
    with LoopCloser(judge="geometric", recent_keyframes=6, on_verdict=verdicts.append) as closer:
        for _, rgb, _ in drive():
            closer.add(np.concatenate([rgb[:180], deck]))
    assert all(len(each.evidence.patches.query) == each.evidence.coherent for each in verdicts)
    assert set(range(14 * COLUMNS, PATCHES)) <= set(verdicts[-1].evidence.patches.ignored_in_query)


@pytest.mark.parametrize("judge", ["geometric", "server"])
def test_pair_writes_its_picture(tmp_path, mask, judge, server):
    settings = options(server.settings()) if judge == "server" else ["--judge=geometric"]
    images = [tmp_path / "left.png", tmp_path / "right.png"]
    for path, rgb in zip(images, (LEFT, RIGHT), strict=True):
        Image.fromarray(rgb).convert("L").point(lambda level: level // 4).save(path)
    assert run("pair", *images, *settings, "--mask", mask, "--picture", tmp_path / "new/pair.png") == 0
    picture = np.asarray(Image.open(tmp_path / "new/pair.png"), int)
    query, reference = picture[:420, :560], picture[:420, 568:]
    assert (np.ptp(query[:310], axis=2) > 200).sum() > 1000 and (np.ptp(reference, axis=2) > 200).sum() > 1000
    assert np.median(query[330:]) > 100 > np.median(reference[330:]) and np.median(query[:310]) < 100


@pytest.mark.parametrize(("name", "cause"), [("a.png", "would overwrite"), ("pair.txt", "must end in")])
def test_a_bad_name_for_the_picture_loses_nothing(tmp_path, capsys, name, cause):
    (image := tmp_path / "a.png").write_bytes(STREET.data)
    assert run("pair", image, image, "--judge=geometric", "--picture", tmp_path / name) == 2
    assert cause in capsys.readouterr().err and image.read_bytes() == STREET.data
