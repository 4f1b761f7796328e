"""The sequential test: the odds that the robot is at each keyframe of the map, against being somewhere new."""

import numpy as np

from vpr_audit_ros.retrieval.likelihood import ENTRY, Likelihood
from vpr_audit_ros.retrieval.shortlist import Shortlist

_LEAVING = 0.001
"""The chance that the robot leaves the mapped route at a keyframe."""
_STANDSTILL = 0.05
"""Below this share of new view, the robot counts as standing still."""
_STILLNESS = 0.97
"""The chance that a standing robot is at the same keyframe."""
_PACES = np.array([-1, 0, 0.5, 1, 1.5, 2, 3])
"""Keyframes of the map that the robot may pass for each of its own."""
_PACE_CHANGE = 0.006
"""The chance that it changes its pace at a keyframe."""
_STEPS = np.arange(-2, 6)
"""The rows by which it may move from one query to the next."""
_STEP_SHARES = np.exp(-np.abs(_STEPS[:, None] - _PACES) / (0.55 * np.sqrt(np.abs(_PACES).clip(1))))
_STEP_SHARES /= _STEP_SHARES.sum(0)
"""The chance of each step, at each pace."""
_FITS = 0.7
"""A place with this share of the best place's matches fits too. The viewpoint alone changes the count by as much."""
_FULL_MATCH = 110
"""Weighted matches beyond these show a closer viewpoint or the same light, and not a likelier place."""
_MISFIT_SLOPE = 30.0
"""The log odds that a place may lose on the best one, times the share of matches by which it falls short of fitting."""
_SAME_TRACK = 8
"""Keyframes within so many rows of the best are the same track, ahead or behind, and no look-alike of it."""


class Route:
    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._rows, self._odds = np.empty(0, int), np.empty((0, len(_PACES)))
        self.lengths = np.empty(0, int)
        """For each row of the last update: how many keyframes in a row have led there."""

    def expected_rows(self, count: int) -> list[int]:
        """Where the robot most likely is next, if it is on the map."""
        rows = np.unique(self._rows[:, None] + _STEPS)
        odds = self._moves(rows, stillness=0).sum((1, 2))
        return [int(rows[best]) for best in np.argsort(-odds)[:count] if odds[best] > np.exp(ENTRY)]

    def update(self, shortlist: Shortlist, likelihood: Likelihood, progress: float) -> np.ndarray:
        """The odds of each entry. `progress` is the share of the view that is new since the last keyframe."""
        moves = self._moves(shortlist.rows, stillness=_STILLNESS if progress < _STANDSTILL else 0)
        prior = (moves.sum((1, 2)) + np.exp(ENTRY)) * shortlist.eligible
        moves *= np.exp(self._new_evidence(shortlist.rows, likelihood.log_ratio, progress))
        carried = moves.sum(1)
        carried += _PACE_CHANGE * (carried.mean(1, keepdims=True) - carried)
        fresh = np.exp(likelihood.alone)
        odds = np.maximum(carried, fresh[:, None] / len(_PACES)) * shortlist.eligible[:, None]
        odds *= _sharing_with_look_alikes(shortlist, prior, odds.sum(1), likelihood.matches)[:, None]

        before = self.lengths[moves.sum(2).argmax(1)] if len(self._rows) else 0
        self.lengths = 1 + np.where(carried.sum(1) > np.minimum(fresh, 1), before, 0)
        self._rows, self._odds = shortlist.rows, odds
        return odds.sum(1)

    def carry_on_from(self, rows: np.ndarray) -> None:
        """Move the odds of the last update's rows to these, which show the same places."""
        self._rows = rows

    def _moves(self, rows: np.ndarray, stillness: float) -> np.ndarray:
        """The odds of coming to each of `rows`, from each row of the last update, at each pace."""
        steps = (1 - stillness) * _STEP_SHARES + stillness * (_STEPS[:, None] == 0)
        step = rows[:, None] - self._rows - _STEPS[0]
        shares = steps[step.clip(0, len(_STEPS) - 1)] * ((step >= 0) & (step < len(_STEPS)))[..., None]
        return shares * self._odds / (1 + (1 - stillness) * _LEAVING * self._odds.sum())

    def _new_evidence(self, rows: np.ndarray, log_ratio: np.ndarray, progress: float) -> np.ndarray:
        """For each move. A view that was counted already, of the query or of the map, adds no more."""
        onwards = (rows[:, None] - self._rows)[..., None] * _PACES > 0
        return np.minimum(log_ratio[:, None, None], log_ratio[:, None, None] * progress * onwards)


def _sharing_with_look_alikes(
    shortlist: Shortlist, prior: np.ndarray, odds: np.ndarray, matches: np.ndarray
) -> np.ndarray:
    """A factor for each entry's odds, such that a place which fits the frame too loses no ground to the best one.

    Else the small differences between two twins would add up, frame by frame, until one of them seemed sure.
    """
    best, same_place = int(odds.argmax()), shortlist.same_place
    place_prior, place_odds = same_place @ prior, same_place @ odds
    place_matches = (same_place * shortlist.eligible * matches).max(1).clip(max=_FULL_MATCH)
    if not place_matches[best]:
        return np.ones(len(odds))
    shortfall = (_FITS - place_matches / place_matches[best]).clip(0)
    least = place_odds[best] * np.minimum(place_prior / place_prior[best], 1) * np.exp(-_MISFIT_SLOPE * shortfall)
    is_other = shortlist.eligible & ~same_place[best] & (np.abs(shortlist.rows - shortlist.rows[best]) > _SAME_TRACK)
    factors = np.divide(least, place_odds, out=np.ones(len(odds)), where=is_other).clip(1)
    return factors * odds.sum() / (factors @ odds)  # the odds of being on the map at all stay as they are
