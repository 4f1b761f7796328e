"""A pair side by side with its verdict, for RViz."""

import textwrap

import cv2
import numpy as np

from vpr_audit_ros.errors import ImageError
from vpr_audit_ros.images import decode
from vpr_audit_ros.types import Candidate, Outcome, Verdict

_WIDTH, _HEIGHT, _LINE = 400, 300, 20
_COLOURS = {Outcome.ACCEPT: (20, 110, 50), Outcome.REJECT: (160, 30, 30)}


def draw_verdict(candidate: Candidate, verdict: Verdict) -> np.ndarray:
    canvas = np.full((_HEIGHT + 5 * _LINE, 2 * _WIDTH, 3), _COLOURS.get(verdict.outcome, (80, 80, 80)), np.uint8)
    for left, keyframe in ((0, candidate.query), (_WIDTH, candidate.reference)):
        try:
            canvas[:_HEIGHT, left : left + _WIDTH] = cv2.resize(decode(keyframe.image), (_WIDTH, _HEIGHT))
        except ImageError:
            continue  # the reasoning below says what is wrong with it
    heading = f"{verdict.outcome.name}  confidence {verdict.confidence:.3f}  {verdict.judge}"
    for row, line in enumerate([heading, *textwrap.wrap(verdict.reasoning, 100, max_lines=3)], 1):
        cv2.putText(
            canvas, line, (8, _HEIGHT + row * _LINE), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (255,) * 3, 1, cv2.LINE_AA
        )
    return canvas
