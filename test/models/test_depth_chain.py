"""What depth and stereo add to retrieval, through the Python API."""

import numpy as np
import pytest
from helpers import CAMERA, pose_error, right_view, view

from vpr_audit_ros import AuditError, LoopCloser
from vpr_audit_ros.geometry.registration import Registration
from vpr_audit_ros.retrieval.depth_chain import agrees_with_chain

MOUNTED = {"judge": "geometric", "camera_mounting": "0.3 0.1 1.1 -0.5 0.5 -0.5 0.5"}


def closures_of(places, second, **settings):
    verdicts = []
    with LoopCloser(**MOUNTED, on_verdict=verdicts.append, **settings) as closer:
        found = [each for place in places for each in closer.add(view(*place)[1], camera=CAMERA, **second(place))]
    return found, verdicts


@pytest.mark.parametrize(
    "second", [lambda place: {"depth": view(*place)[2]}, lambda place: {"right": right_view(*place), "baseline": 0.12}]
)
def test_a_small_loop_in_which_all_views_overlap_closes_with_right_poses(second):
    turns = np.arange(20) * 2 * np.pi / 13.4
    places = [(18 + 1.2 * np.cos(turn), 16 + 0.3 * np.sin(turn), np.pi + 0.3 * np.sin(turn)) for turn in turns]
    closures, verdicts = closures_of(places, second, recent_keyframes=10)
    errors = np.array([pose_error(each.pose, places[each.reference.id], places[each.query.id]) for each in closures])
    assert len(closures) >= 6 and (np.median(errors, 0) < (0.03, 0.5)).all()
    assert all(
        metres < 3 * each.pose.covariance[0, 0] ** 0.5 for each, metres in zip(closures, errors[:, 0], strict=True)
    )
    assert any("one pose lines up" in verdict.reasoning for verdict in verdicts)


def test_a_twin_that_the_chain_of_keyframes_puts_elsewhere_gains_nothing():
    perfect, four_metres_on = Registration(np.eye(4), np.eye(6), np.ones(336, bool), 1.0, 0.0), np.eye(4)
    four_metres_on[2, 3] = 4
    assert agrees_with_chain(perfect, np.eye(4)) and not agrees_with_chain(perfect, four_metres_on)


def test_stereo_arguments_that_cannot_work_are_refused():
    image, transposed = view(18, 16, np.pi)[1], np.reshape(CAMERA.matrix, (3, 3)).T
    with LoopCloser(**MOUNTED) as closer:
        for given, cause in (
            ({"camera": CAMERA}, "baseline="),
            ({"baseline": 0.1}, "needs camera="),
            ({"camera": CAMERA, "baseline": 120}, "not be metres"),
            ({"camera": transposed, "baseline": 0.1}, "transposed"),
            ({"camera": CAMERA, "baseline": 0.1, "depth": image[..., 0] * 1.0}, "not both"),
        ):
            with pytest.raises(AuditError, match=cause):
                closer.add(image, right=image, **given)
