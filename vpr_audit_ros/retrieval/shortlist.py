"""The few keyframes that a query is compared with: which of them are one place, and which are each other's rivals."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

LENGTH = 36
"""Keyframes whose patches are matched with each query's."""
NEIGHBOURS = 3
"""Keyframes that are at most so many rows apart lie on one stretch of the route."""
_NEAR_VIEWS = 1.5
"""So do those with at most so many new views between them, however slowly the robot drove."""
_RIVALS = 14
"""Keyframes of other places that show what chance gives for each one."""
_RECENT_RIVALS = 6
"""The run's own recent keyframes that are always listed, so that a small map has rivals too."""
_RECENT_RIVAL_VIEWS = 2
"""Such a keyframe must lie so many views back, or it would show the query's own place."""
_MOST_OF_ONE_PLACE = 12
"""Where the robot crept or came many times, one place would fill the list and leave no rivals."""


@dataclass(frozen=True, eq=False)
class Shortlist:
    """Each array has an entry a keyframe."""

    rows: np.ndarray
    places: np.ndarray
    """The row of the first visit to its place, as far as forwarded closures say. Else its own row."""
    looks: np.ndarray
    """The row of the first keyframe that it looked like when it was taken: of its place, or of a twin. Else its own."""
    positions: np.ndarray
    """How far along the route it was taken, in new views."""
    eligible: np.ndarray
    """False for the run's recent keyframes. They are never proposed, but serve as rivals."""

    def narrowed(self, position: float) -> "Shortlist":
        """The first that are worth matching, for a query at this position."""
        kept: list[int] = []
        crowding = np.zeros(len(self.rows), int)
        for entry in np.flatnonzero(self.eligible):
            if len(kept) < LENGTH and crowding[entry] < _MOST_OF_ONE_PLACE:
                kept.append(entry)
                is_same_view = np.abs(self.positions - self.positions[entry]) <= 1
                crowding += is_same_view | (np.abs(self.places - self.places[entry]) <= NEIGHBOURS)
        recent = np.flatnonzero(~self.eligible & (position - self.positions > _RECENT_RIVAL_VIEWS))
        chosen = np.array([*kept, *recent[: max(_RECENT_RIVALS, LENGTH - len(kept))]], int)
        return Shortlist(*(getattr(self, field.name)[chosen] for field in fields(self)))

    @cached_property
    def same_stretch(self) -> np.ndarray:
        """For each two entries: whether they were taken close together, on one visit."""
        return (_gaps(self.rows) <= NEIGHBOURS) | (_gaps(self.positions) <= _NEAR_VIEWS)

    @cached_property
    def same_place(self) -> np.ndarray:
        """For each two entries: whether they are on one stretch, or on stretches that a closure has joined."""
        return self.same_stretch | self._joined_by(self.places)

    def rivals(self, descriptors: np.ndarray) -> np.ndarray:
        """For each keyframe, those that show what chance gives. They are the most like it in time and in looks, and so
        share its weather. A twin is none: it matches by more than chance, and competes on the route instead."""
        others = ~(self.same_place | self._joined_by(self.looks))

        def order(distances: np.ndarray) -> np.ndarray:
            return np.where(others, distances, np.inf).argsort(1, kind="stable").argsort(1)

        return others & (order(order(_gaps(self.rows)) + order(-descriptors @ descriptors.T)) < _RIVALS)

    def best_places(self, odds: np.ndarray, ceilings: np.ndarray) -> Iterator[int]:
        """The best entry of each place, the likeliest place first."""
        left = self.eligible.copy()
        while left.any():
            stretch = np.flatnonzero(left & self.same_stretch[np.argmax(np.where(left, odds, -1))])
            # The route can run ahead on a stretch that all looks alike, so a pair's own strength chooses within it.
            yield (entry := int(stretch[np.argmax(np.log(odds[stretch]) + ceilings[stretch])]))
            left &= ~self.same_place[entry]
            left[stretch] = False

    def _joined_by(self, first_rows: np.ndarray) -> np.ndarray:
        """For each two entries: whether one, or a keyframe on its stretch, leads back to where the other does."""
        leads_to = np.abs(self.rows[:, None] - first_rows) <= NEIGHBOURS
        directly = leads_to | leads_to.T | (_gaps(first_rows) <= NEIGHBOURS)
        joined = (directly & ~self.same_stretch) @ self.same_stretch
        return joined | joined.T


def _gaps(values: np.ndarray) -> np.ndarray:
    return np.abs(values[:, None] - values)
