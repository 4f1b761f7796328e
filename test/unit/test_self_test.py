"""A judge that rejects every drawing is tested on the camera's frames."""

import pytest
from helpers import ColourJudge, candidate, drive, run

from vpr_audit_ros import audit_pair
from vpr_audit_ros.audit.auditor import Auditor
from vpr_audit_ros.audit.judges.base import Ruling
from vpr_audit_ros.audit.self_test import easy_pairs
from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.images.codec import encode_jpeg
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import Outcome

DRAWINGS = {pair.query for pairs in easy_pairs() for pair in pairs.values()}


class Strict(ColourJudge):
    def __init__(self, on_frames=None):
        super().__init__()
        self.on_frames = on_frames

    def decide(self, pairs):
        if pairs[0].query in DRAWINGS:
            return [Ruling(Outcome.REJECT, reasoning="no photograph")]
        return [Ruling(self.on_frames)] if self.on_frames else super().decide(pairs)


def frames(number):
    return [encode_jpeg(drive()[number][1], quality) for quality in (90, 95)]


def outcome(auditor, number):
    return auditor.audit([candidate("c", images=frames(number))])[0].outcome


def test_a_strict_judge_passes_on_real_frames():
    auditor = Auditor(Strict(), Settings())
    assert auditor.self_test.doubt
    assert outcome(auditor, 0) == Outcome.ACCEPT and not auditor.self_test.doubt


@pytest.mark.parametrize(("answer", "words"), [(Outcome.ACCEPT, "opposite corners"), (Outcome.REJECT, "accepted none")])
def test_one_answer_to_every_frame_gets_nothing_through_and_is_refused(answer, words):
    auditor = Auditor(Strict(answer), Settings())
    assert [outcome(auditor, number) for number in (0, 1)] == [Outcome.ERROR] * 2
    with pytest.raises(AuditError, match=words):
        outcome(auditor, 2)
    with pytest.raises(AuditError, match=words):
        audit_pair(*(frame.rgb() for frame in frames(0)), judge=Strict(answer))


def test_an_outage_does_not_count_against_the_judge():
    auditor = Auditor(judge := Strict(Outcome.TIMEOUT), Settings())
    assert [outcome(auditor, number) for number in range(5)] == [Outcome.ERROR] * 5
    judge.on_frames = None
    assert outcome(auditor, 0) == Outcome.ACCEPT


def test_doctor_asks_for_frames_and_then_gives_a_pace(tmp_path, capsys):
    (tmp_path / "a.jpg").write_bytes(frames(0)[0].data)
    (tmp_path / "strict.py").write_text(
        f"from {__name__} import Strict\n\nclass Mine(Strict):\n    def __init__(self):\n        super().__init__()\n"
    )
    command = (
        "doctor",
        f"--judge={tmp_path}/strict.py:Mine",
        "--recognizer=candidates",
        "--corroborate=false",
        "--device=cpu",
    )
    assert run(*command) == 2
    assert "Give doctor images from your camera" in capsys.readouterr().out
    assert run(*command, tmp_path / "a.jpg") == 0
    said = capsys.readouterr().out
    assert "passed the self-test, on your frames" in said and "keyframes a second, limited by the judge" in said
