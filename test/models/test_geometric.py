"""The evidence on images, for the built-in recognizer and for others."""

import numpy as np
import pytest
from helpers import ROOM, STREET, STREET_AGAIN, ColourJudge, drive
from PIL import Image

from vpr_audit_ros import Code, LoopCloser, Outcome, Ruling, audit_pair
from vpr_audit_ros.types import SECOND


def behind_a_deck(image):
    rgb = np.array(Image.fromarray(image.rgb()).resize((320, 240)))
    rgb[100:] = drive()[3][1][50:190]
    return rgb


def test_a_mask_takes_the_robots_body_out_of_a_lone_pair(tmp_path):
    mask = Image.new("L", (320, 240), 255)
    mask.paste(0, (0, 100, 320, 240))
    mask.save(tmp_path / "mask.png")
    pair = behind_a_deck(STREET), behind_a_deck(ROOM)
    assert audit_pair(*pair, judge="geometric").outcome == Outcome.ACCEPT
    masked = audit_pair(*pair, judge="geometric", mask=tmp_path / "mask.png")
    assert masked.outcome == Outcome.REJECT and masked.confidence < 0.01


class Gullible(ColourJudge):
    """Passes the self-test, and then is sure of everything."""

    calls = None

    def decide(self, pairs):
        if self.calls is None:
            return super().decide(pairs)
        self.calls += len(pairs)
        return [Ruling(Outcome.ACCEPT, 1.0) for _ in pairs]


@pytest.mark.parametrize(
    ("changes", "code", "calls"),
    [
        ({}, Code.HOPELESS, 1),
        ({"skip_hopeless": False}, Code.UNSUPPORTED, 2),
        ({"corroborate": False}, Code.ACCEPTED, 2),
    ],
)
def test_an_outside_recognizers_pair_needs_more_than_the_judges_word(changes, code, calls):
    judge, events = Gullible(), []
    with LoopCloser(judge=judge, recognizer="matches", on_event=events.append, **changes) as closer:
        judge.calls = 0
        for image in (STREET, ROOM, STREET_AGAIN):
            closer.add(image.data)
        for query in (2, 3):
            closer.propose(query * SECOND, SECOND)
    assert [event.code for event in events] == [code, Code.ACCEPTED] and judge.calls == calls


def test_a_gullible_judge_closes_a_second_lap_and_nothing_else():
    judge = Gullible()
    with LoopCloser(judge=judge, recent_keyframes=9) as closer:
        judge.calls = 0
        closures = [closure for _, rgb, _ in drive() for closure in closer.add(rgb)]
    assert len(closures) >= 9 and all(abs(each.query.id - 12 - each.reference.id) <= 1 for each in closures)
    assert judge.calls <= 14
