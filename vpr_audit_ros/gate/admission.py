"""What becomes of an accepted closure. It is held until it is sure and, if it would move the map, has a witness."""

import itertools
from dataclasses import dataclass, replace

from cachetools import FIFOCache

from vpr_audit_ros.gate.blocking import Blocked, blocking_on_faults
from vpr_audit_ros.gate.consistency import Consistency
from vpr_audit_ros.gate.rule import UNWEIGHED, Odds, belief, is_sure
from vpr_audit_ros.gate.sightings import Sightings, ends_of, on_one_stretch
from vpr_audit_ros.odometry.links import Link
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import SECOND, Closure, Code, GateEvent, GateState, KeyframeRef, Sighting

_QUERIES_KEPT = 8192


@dataclass(eq=False)
class _Held:
    closure: Closure
    odds: Odds
    link: Link | None
    since: KeyframeRef
    """The camera's latest keyframe when the hold began. A match may come long after its own."""
    risk: str = ""
    """Why it needs a witness, if it does: it would move the map far, or join two runs."""


class Admission:
    """Depends only on the order of its calls and on capture time, so live and offline runs agree."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._hold_time = settings, settings.hold_time * SECOND
        self.consistency = Consistency(settings) if settings.use_odom else None
        self._sightings = Sightings()
        self.held: list[_Held] = []
        self._closed_queries: FIFOCache[KeyframeRef, bool] = FIFOCache(_QUERIES_KEPT)

    def admit(self, closure: Closure, odds: Odds = UNWEIGHED) -> list[GateEvent]:
        """Raises Blocked if the closure fails a check by itself."""
        link = self.consistency.place(closure) if self.consistency else None
        new = _Held(closure, odds, link, self._sightings.latest or closure.query)
        new.risk = self._test(new, may_dispute=self._is_sure(new))
        self.held.append(new)
        events = self._review(new)
        if new in self.held:
            code, why = (Code.MOVES_MAP, new.risk) if new.risk else (Code.DOUBTFUL, "it is likely, but not sure")
            events.append(GateEvent(closure.candidate_id, GateState.HELD, code, f"{why}; waiting for later keyframes"))
        return events

    def add_sighting(self, sighting: Sighting) -> list[GateEvent]:
        self._sightings.add(sighting)
        return self._review()

    def expire(self, now: KeyframeRef | None = None) -> list[GateEvent]:
        """End the holds that are too old at a keyframe's capture time, or else all of them."""
        old = [held for held in self.held if now is None or not self._is_recent(held.since, now)]
        self.held = [held for held in self.held if held not in old]
        why = Code.UNCORROBORATED, "no later keyframe confirmed it in time"
        return [GateEvent(held.closure.candidate_id, GateState.EXPIRED, *why) for held in old]

    def require_open(self, query: KeyframeRef) -> None:
        """A query gets one closure."""
        if query in self._closed_queries:
            raise Blocked(Code.QUERY_CLOSED, "its query has a closure already")

    def _review(self, new: _Held | None = None) -> list[GateEvent]:
        """Settle every hold that can be, the newest first."""
        witnesses = [held for held in self.held if held.risk and self._is_sure(held)]
        events = []
        for held in self.held[::-1]:
            try:
                with blocking_on_faults():
                    self.require_open(held.closure.query)
                    if not self._is_sure(held):
                        continue
                    if held is not new:  # the map may have changed, and no witness overrides odometry
                        held.risk = self._test(held)
                    if held.risk and not self._has_witness(held, witnesses):
                        continue
                    events.append(self._forward(held, has_waited=held is not new))
            except Blocked as why:
                events.append(why.event(held.closure.candidate_id))
            self.held.remove(held)
        return events

    def _is_sure(self, held: _Held) -> bool:
        return is_sure(self._log_odds(held), self._settings)

    def _log_odds(self, held: _Held) -> float:
        """Given all that is known by now."""
        return held.odds.in_hindsight(self._sure_sightings(held.closure, 1)).total

    def _sure_sightings(self, closure: Closure, direction: int) -> list[float]:
        """The log odds of those on a closure's stretch, within hold_time after it for 1, or before it for -1."""
        ends = ends_of(closure)
        soon = itertools.takewhile(
            lambda seen: abs(seen.keyframe.stamp - ends[0].stamp) <= self._hold_time,
            self._sightings.along(ends, direction),
        )
        return [seen.log_odds for seen in soon if is_sure(seen.log_odds, self._settings)]

    def _has_witness(self, held: _Held, witnesses: list[_Held]) -> bool:
        """Another query's sure closure that makes the same correction. The user's recognizer may never propose a
        second one, so with matches a sure sighting on the same stretch will do."""
        if self._settings.recognizer == "matches" and any(self._sure_sightings(held.closure, way) for way in (1, -1)):
            return True
        return any(self._agree(held, other) for other in witnesses if other.closure.query != held.closure.query)

    def _agree(self, a: _Held, b: _Held) -> bool:
        assert self.consistency and a.link and b.link
        first, second = sorted((a.link, b.link), key=lambda link: link.closure.query.stamp)
        cycle = self.consistency.agree(first, second)
        return on_one_stretch(ends_of(a.closure), ends_of(b.closure)) if cycle is None else cycle

    def _is_recent(self, keyframe: KeyframeRef, now: KeyframeRef) -> bool:
        return keyframe.run == now.run and now.stamp - keyframe.stamp <= self._hold_time

    def _test(self, held: _Held, may_dispute: bool = False) -> str:
        return self.consistency.test(held.link, may_dispute) if self.consistency and held.link else ""

    def _forward(self, held: _Held, has_waited: bool) -> GateEvent:
        closure = held.closure
        if held.odds is not UNWEIGHED:
            closure = replace(closure, confidence=belief(self._log_odds(held)))
        if self.consistency and held.link:
            self.consistency.add(held.link)
        self._closed_queries[closure.query] = True
        if has_waited or held.risk or not is_sure(held.odds.total, self._settings):
            why = Code.CORROBORATED, "accepted, and other keyframes confirm it"
        else:
            why = Code.ACCEPTED, "accepted"
        return GateEvent(closure.candidate_id, GateState.FORWARDED, *why, closure)
