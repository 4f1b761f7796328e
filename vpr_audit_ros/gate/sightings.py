"""Whether the route bears out another recognizer's match, which may be the only one that it sends for a revisit."""

import itertools

from cachetools import FIFOCache

from vpr_audit_ros.gate.rule import is_sure
from vpr_audit_ros.gate.stretches import QUERY_GAP, Ends, are_neighbours
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import SECOND, Closure, KeyframeRef, Sighting

_KEPT = 8192


class Sightings:
    """The keyframes beside a match's query stand in for the candidates that the built-in recognizer would have sent."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._by_keyframe: FIFOCache[tuple[str, int], Sighting] = FIFOCache(_KEPT)
        self.latest: KeyframeRef | None = None

    def add(self, sighting: Sighting) -> None:
        self.latest = sighting.keyframe
        self._by_keyframe[self.latest.run, self.latest.id] = sighting

    def bear_out(self, closure: Closure, doubtful: bool) -> bool:
        """A doubtful closure needs later keyframes, as the robot may just have left the route."""
        ends = closure.query, closure.reference
        if ends[0].run == ends[1].run and ends[0].id < ends[1].id:
            ends = ends[1], ends[0]
        return self._lead_to_a_sure_one(ends, 1) or (not doubtful and self._lead_to_a_sure_one(ends, -1))

    def _lead_to_a_sure_one(self, ends: Ends, direction: int) -> bool:
        query, missed = ends[0], 0
        for number in itertools.count(query.id + direction, direction):
            seen = self._by_keyframe.get((query.run, number))
            if (
                not seen
                or missed >= QUERY_GAP
                or abs(seen.keyframe.stamp - query.stamp) > self._settings.hold_time * SECOND
            ):
                break
            if not (seen.place and seen.log_odds > 0 and are_neighbours(ends, (seen.keyframe, seen.place), missed)):
                missed += 1
            elif is_sure(seen.log_odds, self._settings):
                return True
            else:
                ends, missed = (seen.keyframe, seen.place), 0
        return False
