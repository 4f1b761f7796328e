"""The few keyframes that a query is compared with: which are one place, which are rivals, and which come out best."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

LENGTH = 36
NEIGHBOURS, _NEAR_VIEWS = 3, 1.5
"""Keyframes are one stretch of the route if either so few rows or so few new views lie between them."""
_RIVALS = 14
_RECENT_RIVALS = 6
_OF_ONE_VIEW, _OF_ONE_PLACE = 6, 12
"""Where the robot crept or came many times, one place would fill the list and leave no rivals."""
_WIDEST_PLACE = 16


class Findings(NamedTuple):
    """What the map and the route made of one query, kept to weigh a pair that is proposed later."""

    ignored: np.ndarray
    position: float = 0.0
    rows: np.ndarray = np.empty(0, int)
    odds: np.ndarray = np.empty(0)
    lengths: np.ndarray = np.empty(0, int)


@dataclass(frozen=True, eq=False)
class Shortlist:
    """Each array has an entry a keyframe."""

    rows: np.ndarray
    places: np.ndarray
    """The row at which its place was first seen."""
    positions: np.ndarray
    eligible: np.ndarray
    """The run's latest keyframes may not be proposed, but show what chance gives here."""

    def narrowed(self, position: float) -> "Shortlist":
        """The first that are worth matching, for a query at this position."""
        kept: list[int] = []
        crowding = np.zeros((2, len(self.rows)), int)
        for entry in np.flatnonzero(self.eligible):
            if len(kept) < LENGTH and crowding[0, entry] < _OF_ONE_VIEW and crowding[1, entry] < _OF_ONE_PLACE:
                kept.append(entry)
                crowding[0] += np.abs(self.positions - self.positions[entry]) <= 1
                crowding[1] += np.abs(self.places - self.places[entry]) <= NEIGHBOURS
        recent = np.flatnonzero(~self.eligible & (position - self.positions > 2))
        chosen = np.array([*kept, *recent[: max(_RECENT_RIVALS, LENGTH - len(kept))]], int)
        return Shortlist(self.rows[chosen], self.places[chosen], self.positions[chosen], self.eligible[chosen])

    def same_stretch(self) -> np.ndarray:
        return (_gaps(self.rows) <= NEIGHBOURS) | (_gaps(self.positions) <= _NEAR_VIEWS)

    def same_place(self) -> np.ndarray:
        """Which keyframes are on one stretch, or are known revisits of each other's."""
        revisit = np.abs(self.rows[:, None] - self.places) <= NEIGHBOURS
        return self.same_stretch() | revisit | revisit.T | (_gaps(self.places) <= NEIGHBOURS)

    def rivals(self, descriptors: np.ndarray) -> np.ndarray:
        """For each keyframe, the other places that are most like it in time and in looks, and so share its weather."""
        others = ~self.same_place()

        def order(distances: np.ndarray) -> np.ndarray:
            return np.where(others, distances, np.inf).argsort(1, kind="stable").argsort(1)

        return others & (order(order(_gaps(self.rows)) + order(-descriptors @ descriptors.T)) < _RIVALS)

    def best_places(self, odds: np.ndarray, ceilings: np.ndarray) -> Iterator[tuple[int, float, float]]:
        """The best entry of each place in turn, its log odds against all else, and the belief in the other places."""
        same_stretch, same_place, left = self.same_stretch(), self.same_place(), self.eligible.copy()
        while left.any():
            stretch = np.flatnonzero(left & same_stretch[np.argmax(np.where(left, odds, -1))])
            # The route can run ahead on a stretch that all looks alike, so a pair's own strength chooses within it.
            entry = int(stretch[np.argmax(np.log(odds[stretch]) + ceilings[stretch].clip(max=20))])
            yield entry, *_odds(odds[same_stretch[entry] & left], odds[~same_place[entry]], ceilings[entry])
            # An earlier visit of a seemingly equal place stays: it may be a look-alike's true twin.
            left &= ~(same_stretch[entry] | same_place[entry] & (np.abs(self.rows - self.rows[entry]) <= _WIDEST_PLACE))

    def odds_of(self, entry: int, odds: np.ndarray, ceilings: np.ndarray) -> tuple[float, float]:
        """The same two numbers for an entry that is not the best of its place, which gets its own odds alone."""
        return _odds(odds[[entry]], odds[~self.same_place()[entry]], ceilings[entry])


def _odds(here: np.ndarray, elsewhere: np.ndarray, ceiling: float) -> tuple[float, float]:
    log_odds = min(np.log(here.sum() / (1 + elsewhere.sum())), ceiling)
    return float(log_odds), float(elsewhere.sum() / (1 + here.sum() + elsewhere.sum()))


def _gaps(values: np.ndarray) -> np.ndarray:
    return np.abs(values[:, None] - values)
