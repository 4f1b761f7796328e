"""Which keyframes of the map show one place. Only a forwarded closure joins two, as looks alone may be a twin's."""

import sqlite3
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cachetools import FIFOCache

from vpr_audit_ros.gate.sightings import MOST_MISSES, REFERENCE_GAP
from vpr_audit_ros.types import Closure, KeyframeRef

_MOST_REFUSED = 10
"""So many sure pairs in a row may fail by a judge's mistake or lack of time. More may be of a twin."""


class _Known(NamedTuple):
    row: int
    place: int
    """The row of the first visit."""


class Places:
    def __init__(self, db: sqlite3.Connection, kept: int = 8192) -> None:
        self._db = db
        self._fits: FIFOCache[int, Sequence[int]] = FIFOCache(kept)
        self._proposed: FIFOCache[int, bool] = FIFOCache(kept)

    def begin_run(self) -> None:
        """No route leads from one run into the next."""
        self._fits.clear()

    def note_fits(self, row: int, earlier_rows: Sequence[int]) -> None:
        """The keyframes that one may revisit, the likeliest first. It changes nothing unless a closure follows."""
        self._fits[row] = earlier_rows

    def note_sure_proposal(self, row: int) -> None:
        """If no closure comes of it, the gate has refused it."""
        self._proposed[row] = True

    def join(self, closure: Closure) -> list[int]:
        """Join its two ends, and the keyframes that led up to it. Gives the rows that are now known to be revisits.

        This is within the caller's transaction.
        """
        ends = [self._find(end) for end in (closure.query, closure.reference)]
        if ends[0] is None or ends[1] is None:
            return []
        earlier, later = sorted((ends[0], ends[1]))
        places = dict(self._lead_up(later.row, earlier))
        if sum(row in self._proposed for row in places) > _MOST_REFUSED:
            places = {}
        places[later.row] = earlier.place
        self._db.executemany("UPDATE keyframes SET place = ?2 WHERE row = ?1 OR place = ?1", places.items())
        return list(places)

    def earlier_visits(self, row: int) -> list[int]:
        """The keyframes that closures have joined this one to, and then those beside them."""
        place = self._at(row)[0].place
        query = "SELECT row FROM keyframes WHERE place BETWEEN ?1 - 1 AND ?1 + 1 AND row < ?2 AND ?1 != ?2"
        return [each for (each,) in self._db.execute(query + " ORDER BY place != ?1, row", (place, row))]

    def row_of(self, keyframe: KeyframeRef) -> int | None:
        """None if it has been dropped."""
        found = self._find(keyframe)
        return found.row if found else None

    def _lead_up(self, row: int, reference: _Known) -> Iterator[tuple[int, int]]:
        """Trace the route back from a closure, over the keyframes that have none. Gives each with its place.

        Else those that were ambiguous until the closure came would stay in the map as twins of their own place.
        """
        missed: list[int] = []
        while len(missed) < MOST_MISSES and (row := row - 1) in self._fits and (here := self._at(row)):
            is_joined = here[0].place != row
            fits = [here[0]] if is_joined else self._at(*self._fits[row])
            if step := next((each for each in fits if _are_near(each, reference)), None):
                yield from ((each, reference.place) for each in missed)
                missed, reference = [], step
            if is_joined:
                return
            if step:
                yield row, step.place
            else:
                missed.append(row)

    def _at(self, *rows: int) -> list[_Known]:
        found = (self._db.execute("SELECT row, place FROM keyframes WHERE row = ?", (row,)).fetchone() for row in rows)
        return [_Known(*each) for each in found if each]

    def _find(self, keyframe: KeyframeRef) -> _Known | None:
        """A match's closure has the match's stamps, so those need not be equal."""
        query = "SELECT row, place FROM keyframes WHERE run = ? AND id = ? ORDER BY abs(stamp - ?), row DESC"
        found = self._db.execute(query, (keyframe.run, keyframe.id, keyframe.stamp)).fetchone()
        return found and _Known(*found)


def _are_near(a: _Known, b: _Known) -> bool:
    return min(abs(a.row - b.row), abs(a.place - b.place)) <= REFERENCE_GAP
