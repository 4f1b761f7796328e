"""Stamps as files give them, in any unit, and joining two streams by them."""

import bisect
import re
import statistics
from collections.abc import Sequence
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.types import LAST_STAMP, SECOND

_UNITS = {"s": SECOND, "ms": 10**6, "us": 10**3, "ns": 1}
_YEAR_2001 = 978 * 10**6 * SECOND
"""In nanoseconds since 1970. A stamp from here on looks like a date."""
_SHORTEST_STEP = SECOND // 20_000
"""A unit is plausible only if the median step between stamps is then at least this, in nanoseconds."""
_LONGEST_STEP = 3600 * SECOND
"""And at most this."""
_MIN_FRAME_PERIOD = SECOND // 1001
"""In nanoseconds: just under that of a camera at 1000 Hz."""


def to_stamps(numbers: Sequence[Decimal], path: Path, heading: str = "") -> list[int]:
    """To nanoseconds, from the unit in the heading. With none, from the unit that gives dates, or else s or ns."""
    stated = re.search(r"(?<![a-z])(ms|us|ns|s)(ec)?(?![a-z])", heading.lower().replace("µ", "u"))
    steps = [abs(b - a) for a, b in pairwise(numbers) if a != b]
    usual, lowest, highest = statistics.median_low(steps or [Decimal(0)]), min(numbers), max(numbers)
    choices = [_UNITS[stated[1]]] if stated else _UNITS.values()
    units = [unit for unit in choices if lowest >= 0 and highest * unit <= LAST_STAMP]
    likely = [unit for unit in units if not usual or _SHORTEST_STEP <= usual * unit <= _LONGEST_STEP]
    dates = [unit for unit in likely if highest * unit >= _YEAR_2001]
    if not (found := units if stated else dates or [unit for unit in likely if unit in (SECOND, 1)]):
        raise AuditError(
            f"the stamps in {path} run from {lowest} to {highest}. Give them in seconds or nanoseconds, from 0 to the "
            "year 2038, or name the unit in the header, as in 'time [ms]'"
        )
    return [int(number * found[0]) for number in numbers]


def require_camera_rate(stamps: Sequence[int], path: Path) -> None:
    """Stamps in a wrong unit would leave one keyframe, and no sign of why."""
    if len(stamps) > 1 and statistics.median_low(abs(b - a) for a, b in pairwise(stamps)) < _MIN_FRAME_PERIOD:
        raise AuditError(f"by their stamps, the frames of {path} come at over the limit of 1000 a second")


def nearest(times: Sequence[int], stamp: int, tolerance: float) -> int | None:
    """The one of the sorted `times` that is nearest to `stamp`, if it is within the tolerance."""
    after = bisect.bisect_left(times, stamp)
    found = min(times[max(after - 1, 0) : after + 1], key=lambda time: abs(time - stamp), default=None)
    return found if found is not None and abs(found - stamp) <= tolerance else None


def clock_offset(ours: Sequence[int], theirs: Sequence[int]) -> str:
    """How much later or earlier the second stream starts, in words. "" if the two overlap in time."""
    if not (ours and theirs) or (min(theirs) <= max(ours) and min(ours) <= max(theirs)):
        return ""
    offset = (theirs[0] - ours[0]) / SECOND
    return f"{abs(offset):.3f} s {'later' if offset > 0 else 'earlier'}"
