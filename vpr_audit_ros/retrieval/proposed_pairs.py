"""How strongly the route supports a pair that another recognizer chose, which need not be the best one."""

import numpy as np

from vpr_audit_ros.retrieval.shortlist import NEIGHBOURS, Shortlist

_OFF_CENTRE = -3.0
"""The most log odds of a pair that lies beside the true place, and not on it."""
_LEAST_SHARE, _MOST_SHARE = 0.15, 0.95
_KEYFRAMES_A_VIEW = 4
"""Where the robot crept, keyframes count as no closer together than this."""


def route_log_odds(shortlist: Shortlist, entry: int, odds: np.ndarray, matched: np.ndarray) -> tuple[float, float]:
    """The log odds of one entry against all else, and the belief in other places. `matched` counts patches."""
    same_place = shortlist.same_place()[entry]
    here, elsewhere = max(odds[same_place].sum(), 1e-30), odds[~same_place].sum()
    log_odds, belief_elsewhere = float(np.log(here / (1 + elsewhere))), float(elsewhere / (1 + here + elsewhere))
    if log_odds > _OFF_CENTRE and not _is_central(shortlist, entry, int(np.argmax(odds * same_place)), matched):
        return _OFF_CENTRE, max(belief_elsewhere, float(here / (1 + here + elsewhere)))
    return log_odds, belief_elsewhere


def _is_central(shortlist: Shortlist, entry: int, peak: int, matched: np.ndarray) -> bool:
    """The further a keyframe is from where the route puts the robot, the nearer it must come to its best neighbour."""
    stretch = shortlist.same_stretch()[entry]
    rows, views, places = (
        abs(each[peak] - each[entry]) for each in (shortlist.rows, shortlist.positions, shortlist.places)
    )
    distance = min(rows, _KEYFRAMES_A_VIEW * views) if stretch[peak] else places
    return bool(
        matched[entry] >= np.clip(distance / NEIGHBOURS, _LEAST_SHARE, _MOST_SHARE) * max(matched[stretch].max(), 1)
    )
