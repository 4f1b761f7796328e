"""Where the evidence alone has put each keyframe, and which of those sightings continue a closure's stretch."""

import itertools
from collections.abc import Iterator

from cachetools import FIFOCache

from vpr_audit_ros.types import Closure, KeyframeRef, Sighting

Ends = tuple[KeyframeRef, KeyframeRef]
"""A query and its reference."""

_KEPT = 8192
MOST_MISSES = 2
"""So many keyframes in a row that are not sighted on the stretch end it."""
REFERENCE_GAP = 5
"""The references of neighbouring queries are at most so many keyframes apart."""
_TOP_PACE = 2
"""Each query between two others lets the later one's reference lie so many keyframes further on."""


def ends_of(closure: Closure) -> Ends:
    """With the later keyframe as the query. A match may name them the other way round."""
    query, reference = closure.query, closure.reference
    return (reference, query) if query.run == reference.run and query.id < reference.id else (query, reference)


def on_one_stretch(a: Ends, b: Ends) -> bool:
    """Whether a robot that follows the mapped route could get from one pair to the other."""
    (query_a, reference_a), (query_b, reference_b) = sorted((a, b), key=lambda ends: ends[0].id)
    if query_a.run != query_b.run or reference_a.run != reference_b.run:
        return False
    between = max(query_b.id - query_a.id - 1, 0)
    return -REFERENCE_GAP <= reference_b.id - reference_a.id <= REFERENCE_GAP + _TOP_PACE * between


class Sightings:
    def __init__(self) -> None:
        self._by_keyframe: FIFOCache[tuple[str, int], Sighting] = FIFOCache(_KEPT)
        self.latest: KeyframeRef | None = None

    def add(self, sighting: Sighting) -> None:
        self.latest = sighting.keyframe
        self._by_keyframe[self.latest.run, self.latest.id] = sighting

    def along(self, ends: Ends, direction: int) -> Iterator[Sighting]:
        """The likely sightings that carry on from a pair without a break: later ones for 1, and earlier for -1."""
        for number in itertools.count(ends[0].id + direction, direction):
            if abs(number - ends[0].id) > MOST_MISSES:
                return
            seen = self._by_keyframe.get((ends[0].run, number))
            if seen and seen.place and seen.log_odds > 0 and on_one_stretch(ends, (seen.keyframe, seen.place)):
                ends = seen.keyframe, seen.place
                yield seen
