"""What one frame says of each short-listed keyframe: how far its patch matches stand out from chance."""

import math
from dataclasses import dataclass

import numpy as np

from vpr_audit_ros.types import COLUMNS, ROWS

ENTRY = -17.0
"""The log odds that a revisit starts at any one keyframe. They are low because look-alikes last for many frames."""
_OBJECT_SIZE = 11, 9
"""Rows and columns of patches that one truck, person or poster may fill."""
_OBJECT_ALLOWANCE = 1.2
"""The surplus that a true place may lose when its best such window is left out."""
_SLOPE = 1.5
"""The log likelihood ratio for each unit of surplus."""
_BREAK_EVEN = 1.45
"""The surplus at which a frame says nothing either way."""
_LOG_RATIO_RANGE = -5.0, 9.0
"""The limits of what one frame says, so that a passing bus does not end a revisit."""
_HUNDRED_TO_ONE = math.log(100)
_NEEDED_ON_ROUTE = 2.0
"""Standard deviations above its rivals that a pair needs for odds of 100 to 1, however strong the route is."""
_ON_ROUTE_SLOPE = 3.0
"""The log odds that it may gain or lose for each further one."""
_NEEDED_ALONE = 5.3
"""Standard deviations at which one frame gives those odds with no route."""
_ALONE_SLOPE = 7.0
"""The log odds for each further one."""
_MAX_ALONE = 12.0
"""The most log odds from one frame, which keeps it from outweighing a long route."""
_MAX_AFTER_A_CUT = 3.0
"""The most log odds from a route that may be that of the place before a cut."""
_LONE_BREAK_EVEN = 60
"""With no rivals, a pair has even odds at so many weighted matches. Look-alike corridors nearly reach that."""
_LONE_SLOPE = 0.33
"""The log odds for each further match."""


@dataclass(frozen=True, eq=False)
class Likelihood:
    """Each array has an entry a short-listed keyframe."""

    log_ratio: np.ndarray
    """Of the robot being there, against its being somewhere new. The route adds these up."""
    alone: np.ndarray
    """The log odds from this frame, with no route."""
    ceiling: np.ndarray
    """The most log odds that the route may give the pair, as the robot may just have left it."""
    matches: np.ndarray
    """Matched patches, weighted by how distinct they are in the query."""

    @classmethod
    def of_descriptors(cls, similarity: np.ndarray) -> "Likelihood":
        """With no patches. Enough to rank places along the route, and never given out as evidence."""
        surplus = (similarity - np.median(similarity)) / (similarity.std() + 1e-6)
        return cls(_log_ratio(surplus), ENTRY + _log_ratio(surplus), surplus, np.zeros_like(surplus))

    @classmethod
    def of_patches(cls, weighted: np.ndarray, rivals: np.ndarray, is_cut: bool = False) -> "Likelihood":
        """Both have a row a keyframe. `weighted` is 0 where a patch of the query has no match there, and else says how
        distinct that patch is. `rivals` marks the other keyframes that show what chance gives."""
        surplus, deviations = _stand_out(weighted, rivals)
        log_ratio = _log_ratio(surplus)
        alone = np.maximum(ENTRY + log_ratio, _HUNDRED_TO_ONE + _ALONE_SLOPE * (deviations - _NEEDED_ALONE))
        ceiling = _HUNDRED_TO_ONE + _ON_ROUTE_SLOPE * (deviations - _NEEDED_ON_ROUTE)
        # With under two rivals nothing shows what chance gives, so assume the most repetitive surroundings.
        is_lone, lone = rivals.sum(1) < 2, _LONE_SLOPE * (without_best_object(weighted) - _LONE_BREAK_EVEN)
        log_ratio, alone, ceiling = (np.where(is_lone, lone, each) for each in (log_ratio, alone, ceiling))
        if is_cut:
            ceiling = np.minimum(ceiling, np.maximum(alone, _MAX_AFTER_A_CUT))
        return cls(log_ratio.clip(*_LOG_RATIO_RANGE), alone.clip(max=_MAX_ALONE), ceiling, weighted.sum(1))


def without_best_object(matches: np.ndarray) -> np.ndarray:
    """Each row's sum, less its best window. One object may have moved, so a place must match beside it too."""
    rows, columns = _OBJECT_SIZE
    sums = np.pad(matches.reshape(-1, ROWS, COLUMNS).cumsum(1).cumsum(2), ((0, 0), (1, 0), (1, 0)))
    bands = sums[:, rows:] - sums[:, :-rows]
    return (sums[:, -1, -1] - (bands[..., columns:] - bands[..., :-columns]).max((1, 2))).clip(0)


def _stand_out(weighted: np.ndarray, rivals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The surplus, by which the square root of a keyframe's matches exceeds its rivals' mean. And the same in the
    rivals' standard deviations."""
    count = rivals.sum(1).clip(1)
    average = (rivals / count[:, None]).astype(np.float32)
    matches = weighted * _rarity(average @ (weighted > 0))
    scores = np.sqrt([matches.sum(1), without_best_object(matches)])
    chance = scores @ average.T
    spread = np.sqrt((scores**2 @ average.T - chance**2).clip(0)) + 0.3 + 2 / count  # a few rivals spread too little
    whole, beside_an_object = both = scores - chance
    return np.minimum(whole, beside_an_object + _OBJECT_ALLOWANCE), (both / spread).min(0)


def _rarity(share_of_rivals: np.ndarray) -> np.ndarray:
    """A patch that every rival matches too, such as the road or a caption, says nothing of the place."""
    return -0.75 * np.log(np.minimum(0.1 + 0.9 * share_of_rivals, 1))


def _log_ratio(surplus: np.ndarray) -> np.ndarray:
    return (_SLOPE * (surplus - _BREAK_EVEN)).clip(*_LOG_RATIO_RANGE)
