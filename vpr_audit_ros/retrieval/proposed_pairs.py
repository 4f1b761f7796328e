"""How strongly the route supports a pair that another recognizer chose, which need not be the best one."""

import numpy as np

from vpr_audit_ros.retrieval.shortlist import NEIGHBOURS, Shortlist

_OFF_CENTRE = -3.0
"""The most log odds of a pair that lies beside the true place, and not on it."""
_LEAST_SHARE, _MOST_SHARE = 0.15, 0.95
_NOISE = 10
"""Patches added to both counts, as small ones differ much by chance."""
_KEYFRAMES_A_VIEW = 4
"""Where the robot crept, keyframes count as no closer together than this."""


def route_log_odds(
    shortlist: Shortlist, entry: int, odds: np.ndarray, matched: np.ndarray, has_gaps: bool
) -> tuple[float, float]:
    """The log odds of one entry against all else, and the belief in other places. `matched` counts patches.

    `has_gaps` says that the map skips frames, so that even the next keyframe may be far away.
    """
    stretch, place = shortlist.same_stretch()[entry], shortlist.same_place()[entry]
    here, elsewhere = max(odds[stretch].sum(), 1e-30), odds[~place].sum()
    log_odds, belief_elsewhere = float(np.log(here / (1 + elsewhere))), float(elsewhere / (1 + here + elsewhere))
    peak = int(np.argmax(odds * place))
    if stretch[peak]:
        rows, views = (abs(each[peak] - each[entry]) for each in (shortlist.rows, shortlist.positions))
        distance = np.inf if has_gaps and rows else min(rows, _KEYFRAMES_A_VIEW * views)
        central = _holds_its_own(matched[entry], matched[stretch].max(), distance)
    else:  # the route prefers what seems another visit of this place, and may be its twin
        central = _holds_its_own(matched[entry], matched[place].max(), np.inf)
    if log_odds > _OFF_CENTRE and not central:
        return _OFF_CENTRE, max(belief_elsewhere, float(here / (1 + here + elsewhere)))
    return log_odds, belief_elsewhere


def _holds_its_own(matched: int, best: int, distance: float) -> bool:
    """The further a keyframe is from where the route puts the robot, the nearer it must come to the best match."""
    share = min(distance / NEIGHBOURS, _MOST_SHARE)
    return bool(matched >= _LEAST_SHARE * max(best, 1) and matched + _NOISE >= share * (best + _NOISE))
