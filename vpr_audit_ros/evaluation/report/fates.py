"""Each reason code in plain words, and the funnel that counts them."""

from collections import Counter
from collections.abc import Collection
from typing import Any, NamedTuple

from vpr_audit_ros.evaluation.run_log import Row
from vpr_audit_ros.types import Code

_FAULT, _REFUSED, _SPARE = "#6b3e26", "#6e7781", "#56b4e9"
_WEAK, _WAITED, _NO_POSE, _ODOMETRY, _FORWARDED = "#24166b", "#1f6feb", "#bf4bb0", "#e68a00", "#00875a"


class Fate(NamedTuple):
    title: str
    colour: str
    meaning: str


FATES = {
    Code.NO_IMAGE: Fate("No image", _FAULT, "One of its two stamps has no usable image, so it could not be audited."),
    Code.BAD_CANDIDATE: Fate("Invalid candidate", _FAULT, "What the recognizer sent is not a valid pair."),
    Code.HOPELESS: Fate(
        "Too weak to ask about", _REFUSED, "The images match so little that not even an accept could have closed it."
    ),
    Code.DROPPED: Fate("No time for it", _FAULT, "The judge was busy with better candidates, or was stopping."),
    Code.TIMEOUT: Fate("The judge timed out", _FAULT, "No answer came in time, and only an accept is forwarded."),
    Code.JUDGE_ERROR: Fate("The audit failed", _FAULT, "An image or the judge's reply could not be used."),
    Code.NO_VERDICT: Fate("No verdict came", _FAULT, "The auditor was down, or the run ended first."),
    Code.REJECTED: Fate("The judge rejected it", _REFUSED, "Only a pair that the judge accepts can be forwarded."),
    Code.QUERY_CLOSED: Fate(
        "Not needed", _SPARE, "A query gets one closure, and another of its candidates was forwarded."
    ),
    Code.UNSUPPORTED: Fate(
        "Accepted, but weak",
        _WEAK,
        "No closure goes out on the judge's word alone. This one is not sure enough to go by itself. To wait for later "
        "keyframes, it would have to be likely, in frames that follow a route.",
    ),
    Code.AMBIGUOUS: Fate(
        "Another place fits too",
        _WEAK,
        "The images match, but the map has a look-alike of this place, and nothing has ruled that out yet.",
    ),
    Code.REGISTRATION_FAILED: Fate(
        "No pose fits", _NO_POSE, "With depth a closure needs a pose, and no one pose explains what both cameras see."
    ),
    Code.NO_ODOMETRY: Fate("No odometry", _FAULT, "The odometry test could not be made, and that blocks."),
    Code.CONTRADICTS_ODOMETRY: Fate(
        "Odometry rules it out",
        _ODOMETRY,
        "The images look alike, but odometry puts the robot elsewhere, by more than its drift can explain. Either "
        "this is a look-alike of the place, or the odometry is wrong.",
    ),
    Code.GATE_ERROR: Fate("A check failed to run", _FAULT, "A check that cannot be made blocks."),
    Code.DOUBTFUL: Fate("Still waiting: not sure", _WAITED, "The run ended while it waited for later keyframes."),
    Code.MOVES_MAP: Fate("Still waiting: moves the map", _WAITED, "The run ended while it waited for later keyframes."),
    Code.UNCORROBORATED: Fate(
        "Nothing confirmed it",
        _WAITED,
        "It could not go out by itself, so it waited for later keyframes on its stretch to confirm it. None did.",
    ),
    Code.CORROBORATED: Fate(
        "Forwarded, confirmed", _FORWARDED, "It needed other keyframes on its stretch to confirm it, and they did."
    ),
    Code.ACCEPTED: Fate("Forwarded", _FORWARDED, "The judge accepted it, and it passed every check by itself."),
}
"""In the order in which a candidate meets them."""


def funnel(rows: Collection[Row]) -> list[dict[str, Any]]:
    """A step for each code that occurred. `left` counts the candidates that got further."""
    counts, labels = Counter(row.code for row in rows), Counter((row.code, row.correct) for row in rows)
    steps, left = [], len(rows)
    for code in filter(counts.get, FATES):
        left -= counts[code]
        numbers = {"count": counts[code], "left": left, "true": labels[code, True], "false": labels[code, False]}
        steps.append({"code": code.value, **FATES[code]._asdict(), **numbers})
    return steps
