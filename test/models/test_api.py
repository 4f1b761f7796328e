"""The Python API with a judge of the user's own, which needs no model."""

import numpy as np
import pytest
from helpers import CAMERA, MOUNTING, ROOM, STREET, STREET_AGAIN, ColourJudge, read_out, run, view
from PIL import Image

from vpr_audit_ros import AuditError, Code, ImageError, Judge, LoopCloser, Outcome, Ruling, audit_pair
from vpr_audit_ros.geometry.poses import between, pose_to_numbers
from vpr_audit_ros.types import SECOND

OWN_JUDGE = """
from helpers import same_colours
from vpr_audit_ros import Judge, Outcome, Ruling

class Mine(Judge):
    def decide(self, pairs):
        answers = [same_colours(pair.query, pair.reference) for pair in pairs]
        return [Ruling(Outcome.ACCEPT if same else Outcome.REJECT, reasoning="{}") for same in answers]
"""


def closer(**settings):
    return LoopCloser(**{"judge": ColourJudge, "recognizer": "matches"} | settings)


@pytest.mark.parametrize(
    "form", [np.asarray, Image.fromarray, lambda rgb: rgb.astype(">u2") << 4, lambda rgb: np.asfortranarray(rgb)]
)
def test_a_pair_in_any_form(form, tmp_path):
    (tmp_path / "street.jpg").write_bytes(STREET.data)
    verdicts = [
        audit_pair(form(each.rgb()), tmp_path / "street.jpg", judge="helpers:ColourJudge")
        for each in (STREET_AGAIN, ROOM)
    ]
    assert [(each.outcome, each.judge) for each in verdicts] == [
        (Outcome.ACCEPT, "colours"),
        (Outcome.REJECT, "colours"),
    ]


def test_a_match_gives_one_closure_and_every_candidate_its_reason():
    events, verdicts = [], []
    with closer(skip_hopeless=False, on_event=events.append, on_verdict=verdicts.append) as loops:
        assert [loops.add(image.rgb()) for image in (STREET, ROOM, STREET_AGAIN)] == [[], [], []]
        found = [loops.propose(query * SECOND, SECOND) for query in (2, 3, 3)]
    assert [[(each.query.stamp, each.reference.stamp, each.pose) for each in closures] for closures in found] == [
        [], [(3 * SECOND, SECOND, None)], [],
    ]  # fmt: skip
    assert [event.code for event in events] == [Code.REJECTED, Code.ACCEPTED, Code.QUERY_CLOSED]
    assert [verdict.outcome for verdict in verdicts] == [Outcome.REJECT, Outcome.ACCEPT, Outcome.SKIPPED]


@pytest.mark.parametrize(("slip", "code"), [(0, Code.ACCEPTED), (4, Code.CONTRADICTS_ODOMETRY)])
def test_depth_and_odometry_are_used_when_they_come(slip, code):
    views, events = [view(20, 16, np.pi), view(19.9, 16.05, np.pi + 0.01)], []
    with closer(camera_mounting=" ".join(map(str, pose_to_numbers(MOUNTING))), on_event=events.append) as loops:
        for n, (pose, rgb, depth) in enumerate(views):
            odometry = np.add(pose_to_numbers(pose), [n * slip, 0, 0, 0, 0, 0, 0])
            depth = (depth * 1000).astype("u2") if n else depth
            loops.add(rgb, (n + 1) * SECOND, depth=depth, camera=np.reshape(CAMERA.matrix, (3, 3)), odometry=odometry)
        closures = loops.propose(2 * SECOND, SECOND)
    assert [event.code for event in events] == [code] and len(closures) == (not slip)
    assert all(
        np.allclose(each.pose.reference_T_query, between(views[0][0], views[1][0]), atol=0.02) for each in closures
    )


@pytest.mark.parametrize(
    ("misuse", "cause"),
    [
        (lambda loops: loops.add(STREET.rgb() / 255), "uint8"),
        (lambda loops: loops.add(STREET.rgb().transpose(2, 0, 1)), "shape"),
        (lambda loops: loops.add("nowhere.jpg"), "nowhere.jpg"),
        (lambda loops: loops.add(np.zeros((9, 9), "u1")), "black"),
        (lambda loops: loops.add(ROOM.data, stamp=1.5), "nanoseconds"),
        (lambda loops: loops.add(ROOM.data, stamp=SECOND + 1), "nanoseconds"),
        (lambda loops: loops.add(ROOM.data, depth=np.ones((9, 9))), "camera="),
        (lambda loops: loops.add(ROOM.data, depth=np.ones((9, 9)), camera=np.reshape(CAMERA.matrix, (3, 3)).T), "fx"),
        (lambda loops: loops.add(ROOM.data, odometry=[1, 2, 3]), "4x4"),
        (lambda loops: loops.propose(7, SECOND), "stamp 7"),
    ],
)
def test_bad_input_names_its_cause_and_loses_nothing(misuse, cause):
    with closer() as loops:
        loops.add(STREET.data)
        with pytest.raises(AuditError, match=cause):
            misuse(loops)
        loops.add(STREET_AGAIN.data, 9 * SECOND)
        assert loops.propose(9 * SECOND, SECOND)


def test_odometry_that_starts_too_late_is_not_ignored():
    with closer() as loops:
        for image in (STREET, ROOM):
            loops.add(image.data)
        loops.propose(2 * SECOND, SECOND)
        with pytest.raises(AuditError, match="use_odom=True"):
            loops.add(STREET.data, odometry=np.eye(4))


def test_closing_leaves_the_map_whole_and_free(tmp_path):
    for _ in range(2):
        with closer(map_path=tmp_path) as loops:
            loops.add(STREET.data, odometry=np.eye(4))
    assert sorted(file.name for file in tmp_path.iterdir()) == ["keyframes.sqlite", "odometry.sqlite"]
    with pytest.raises(AuditError, match="closed"):
        loops.add(STREET.data)


def test_a_file_that_is_no_image_is_named(tmp_path):
    (tmp_path / "cut.jpg").write_bytes(STREET.data[:2000])
    with pytest.raises(ImageError, match=r"cut\.jpg.*damaged"):
        audit_pair(tmp_path / "cut.jpg", STREET.data, judge=ColourJudge())


class YesMan(Judge):
    def decide(self, pairs):
        return [Ruling(Outcome.ACCEPT) for _ in pairs]


@pytest.mark.parametrize(
    ("judge", "cause"),
    [
        (YesMan, "failed its self-test"),
        ("geometrik", "module:Class"),
        ("nowhere:Mine", "No module named 'nowhere'"),
        ("json:JSONDecoder", "subclass"),
    ],
)
def test_a_judge_that_cannot_serve_is_refused(judge, cause):
    with pytest.raises(AuditError, match=cause):
        closer(judge=judge)


def test_eval_takes_a_judge_from_a_file_and_asks_again_when_that_changes(tmp_path):
    for name, image in (("a", STREET), ("b", STREET_AGAIN), ("c", ROOM)):
        (tmp_path / f"{name}.jpg").write_bytes(image.data)
    (tmp_path / "pairs.txt").write_text("a.jpg b.jpg 1\na.jpg c.jpg 0\n")
    for words in ("first", "edited"):
        (tmp_path / "mine.py").write_text(OWN_JUDGE.format(words))
        assert (
            run(
                "eval",
                "--pairs",
                tmp_path / "pairs.txt",
                "--judge",
                f"{tmp_path}/mine.py:Mine",
                "--baselines=none",
                "--out",
                tmp_path,
            )
            == 0
        )
        assert [(row["reasoning"], row["code"]) for row in read_out(tmp_path)[1]] == [
            (words, "accepted"),
            (words, "rejected"),
        ]
    lines = (tmp_path / "closures.csv").read_text().splitlines()
    assert lines == ["query,reference,x,y,z,qx,qy,qz,qw", f"{tmp_path}/a.jpg,{tmp_path}/b.jpg,,,,,,,"]
