"""Naming the cause when the gate blocks nearly everything."""

from collections import Counter
from collections.abc import Iterable, Sequence

from vpr_audit_ros.types import Code

Fate = tuple[Code, str]
"""A candidate's final code, and the reason in words."""

_FORWARDED = (Code.ACCEPTED, Code.CORROBORATED)
_NEVER_IN_QUESTION = (Code.REJECTED, Code.HOPELESS, Code.QUERY_CLOSED, Code.DOUBTFUL, Code.MOVES_MAP)
_USUAL_IN_NEW_PLACES = (Code.UNSUPPORTED, Code.UNCORROBORATED, Code.AMBIGUOUS)
LEAST_CANDIDATES = 3
"""With fewer candidates that had a chance, no fault is blamed."""
_MOST_FORWARDED = 0.1
"""Nor if more than this share of them got through."""
_LEAST_SHARE = 0.6
"""The share of them that one fault must have blocked to be named."""
_SLOW_JUDGE = "Use a quicker judge, or raise deadline and keyframe_interval"
_LOOK_ALIKES = "That is as it should be if they are look-alikes. If the robot has really come back"
_CURES = {
    Code.NO_ODOMETRY: (
        "If odometry is running, it is on another clock than the camera: stamp both from one, and give every node the "
        "same use_sim_time. If it is slow, raise odom_max_gap"
    ),
    Code.REGISTRATION_FAILED: (
        f"{_LOOK_ALIKES}, check that the depth is aligned with the image and stamped with it, and that the calibration "
        "and depth_scale are this camera's"
    ),
    Code.CONTRADICTS_ODOMETRY: (
        f"{_LOOK_ALIKES}, check depth_scale, camera_mounting and base_frame, and that camera and odometry share a "
        "clock. If odometry drifts more than the settings say, raise translation_drift and rotation_drift"
    ),
    Code.NO_IMAGE: "Stamp the matches on the camera's clock, or raise match_tolerance",
    Code.BAD_CANDIDATE: "Unless the gate has just restarted, mend what the recognizer sends",
    Code.JUDGE_ERROR: "Check the model or its server; each verdict's reasoning has the error",
    Code.TIMEOUT: _SLOW_JUDGE,
    Code.DROPPED: _SLOW_JUDGE,
    Code.NO_VERDICT: "Check that the auditor is running",
    Code.GATE_ERROR: "Check the free space on the disk",
}
_NO_LIKENESS = (
    "No candidate looked enough like its query. Either no place was revisited, or the images differ too much: turn a "
    "depth camera's infrared projector off, and give a mask for whatever travels with the robot."
)
_ALL_AMBIGUOUS = (
    "Nothing closed, as the map has several places that fit and the robot never came to where they differ. If those "
    "are visits to one place that no closure has joined, drop all but one with `map prune --run`."
)


def count_blocked(codes: Iterable[Code]) -> dict[str, int]:
    """The commonest first."""
    return dict(Counter(code.value for code in codes if code not in _FORWARDED).most_common())


def is_telling(code: Code) -> bool:
    """Most candidates are of new places, and blocking those says nothing of the set-up."""
    return code not in (*_NEVER_IN_QUESTION, *_USUAL_IN_NEW_PLACES)


def dominant_fault(fates: Iterable[Fate], least: int = LEAST_CANDIDATES) -> str:
    """With its cure. Empty while closures get through."""
    telling = [fate for fate in fates if is_telling(fate[0])]
    faults = Counter(code for code, _ in telling if code not in _FORWARDED)
    if len(telling) < least or faults.total() < (1 - _MOST_FORWARDED) * len(telling):
        return ""
    code, count = faults.most_common(1)[0]
    if count < _LEAST_SHARE * len(telling):
        return ""
    example = next(reason for each, reason in reversed(telling) if each == code)
    return (
        f"{code.value} blocked {count} of the {len(telling)} candidates that had a chance ({example}). {_CURES[code]}."
    )


def why_nothing_closed(fates: Sequence[Fate]) -> str:
    """For a whole run."""
    if fault := dominant_fault(fates):
        return f"Nearly nothing closed: {fault}"
    codes = {code for code, _ in fates}
    if Code.AMBIGUOUS in codes and not any(map(is_telling, codes)):
        return _ALL_AMBIGUOUS
    return _NO_LIKENESS if fates and not any(is_telling(code) for code, _ in fates) else ""
