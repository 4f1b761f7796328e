"""What becomes of an accepted closure: forwarded, blocked, or held until another agrees."""

import dataclasses
from collections import deque
from dataclasses import dataclass

from cachetools import FIFOCache

from vpr_audit_ros.gate.blocking import Blocked, blocking_on_faults
from vpr_audit_ros.gate.consistency import Consistency
from vpr_audit_ros.gate.sightings import Sightings
from vpr_audit_ros.gate.stretches import are_neighbours
from vpr_audit_ros.odometry.links import Link
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import SECOND, Closure, Code, GateEvent, GateState, KeyframeRef, Sighting

_QUERIES_KEPT = 8192


@dataclass(frozen=True, eq=False)
class _Accepted:
    closure: Closure
    link: Link | None
    doubtful: bool
    risky: bool = False
    """Held because it would move the map far, or join two maps."""
    since: KeyframeRef | None = None
    """The camera's latest keyframe when the hold began. A match may come long after its own."""


class Admission:
    """Depends only on the order of its calls and on capture time, so live and offline runs agree."""

    def __init__(self, settings: Settings) -> None:
        self._hold_time = settings.hold_time * SECOND
        self.consistency = Consistency(settings) if settings.use_odom else None
        self.held: list[_Accepted] = []
        self._sightings = Sightings(settings)
        self._answered: deque[KeyframeRef] = deque(maxlen=_QUERIES_KEPT)
        self._closed_queries: FIFOCache[KeyframeRef, bool] = FIFOCache(_QUERIES_KEPT)

    def advance(self, now: KeyframeRef, answered: bool = True) -> list[GateEvent]:
        """Move capture time on to a query's. `answered` is false if the auditor never got to the bottom of it."""
        while self._answered and self._is_old(self._answered[0], now):
            self._answered.popleft()
        if answered:
            self._answered.append(now)
        return self.expire([held for held in self.held if self._is_old(held.closure.query, now)])

    def add_sighting(self, sighting: Sighting, may_expire: bool) -> list[GateEvent]:
        """With another recognizer, the camera's keyframes release holds and end them, however rare its matches are."""
        self._sightings.add(sighting)
        borne_out = [held for held in self.held if self._sightings.bear_out(held.closure, held.doubtful)]
        events = [event for held in borne_out for event in self._release(held, "the route", may_move_map=True)]
        old = [held for held in self.held if self._is_old(held.since or held.closure.query, sighting.keyframe)]
        return events + self.expire(old if may_expire else [])

    def expire(self, which: list[_Accepted]) -> list[GateEvent]:
        why = Code.UNCORROBORATED, "no other closure agreed in time"
        events = [GateEvent(each.closure.candidate_id, GateState.EXPIRED, *why) for each in which]
        self.held = [accepted for accepted in self.held if accepted not in which]
        return events

    def require_open(self, query: KeyframeRef) -> None:
        """A query gets one closure."""
        if query in self._closed_queries:
            raise Blocked(Code.QUERY_CLOSED, "its query has a closure already")

    def admit(self, closure: Closure, doubtful: bool, vouches: bool = True) -> list[GateEvent]:
        """Raises Blocked if the closure fails a check by itself. `vouches` says that it may release doubtful ones."""
        link = self.consistency.place(closure) if self.consistency else None
        new = _Accepted(closure, link, doubtful)
        risk = self._test(new, may_dispute=not doubtful)
        # A closure that leaves the map as it is cannot vouch for one that moves it, nor one doubt for another.
        vouchers = (held for held in self.held if held.risky and not (doubtful and held.doubtful))
        must_wait = not any(self._agree(held, new) for held in vouchers) if risk else doubtful
        if must_wait and not self._sightings.bear_out(closure, doubtful):
            self.held.append(dataclasses.replace(new, risky=bool(risk), since=self._sightings.latest))
            code, why = (Code.MOVES_MAP, risk) if risk else (Code.DOUBTFUL, "the evidence is not strong enough")
            return [GateEvent(closure.candidate_id, GateState.HELD, code, f"{why}; waiting for another to agree")]
        events = [self._forward(new, "the route" if must_wait else "another closure" if risk else "")]
        events += self._release_route(new, vouches, may_move_map=bool(risk))
        for rival in [held for held in self.held if held.closure.query in self._closed_queries]:
            events += self._release(rival, f"the closure {closure.candidate_id}", may_move_map=False)
        return events

    def _release_route(self, forwarded: _Accepted, vouches: bool, may_move_map: bool) -> list[GateEvent]:
        """Release the held closures that led up to this one, each by the word of the one after it."""
        events, vouchers = [], [forwarded]
        for held in [each for each in self.held[::-1] if vouches or not each.doubtful]:
            if voucher := next((each for each in vouchers[::-1] if self._agree(held, each)), None):
                released = self._release(held, f"the closure {voucher.closure.candidate_id}", may_move_map)
                vouchers += [held for event in released if event.closure]
                events += released
        return events

    def _release(self, held: _Accepted, partner: str, may_move_map: bool) -> list[GateEvent]:
        """Check a held closure again. The map has changed since it was held, and agreement never overrides odometry."""
        try:
            with blocking_on_faults():
                self.require_open(held.closure.query)
                if self._test(held) and not may_move_map:
                    return []
                event = self._forward(held, partner)
        except Blocked as why:
            event = why.event(held.closure.candidate_id)
        self.held.remove(held)
        return [event]

    def _is_old(self, keyframe: KeyframeRef, now: KeyframeRef) -> bool:
        return keyframe.run != now.run or now.stamp - keyframe.stamp > self._hold_time

    def _test(self, accepted: _Accepted, may_dispute: bool = False) -> str:
        return self.consistency.test(accepted.link, may_dispute) if self.consistency and accepted.link else ""

    def _agree(self, earlier: _Accepted, new: _Accepted) -> bool:
        a, b = earlier.closure, new.closure
        doubtful = earlier.doubtful or new.doubtful
        if a.query == b.query:
            return False
        first, last = sorted((a.query.id, b.query.id))
        between = {query.id for query in self._answered if first < query.id < last}
        neighbours = are_neighbours((a.query, a.reference), (b.query, b.reference), len(between))
        if not (self.consistency and earlier.link and new.link):
            return neighbours
        if not neighbours and not (a.pose and b.pose) and doubtful:
            return False  # a cycle with no poses in it is too loose to vouch for a doubtful accept
        cycle = self.consistency.agree(earlier.link, new.link)
        return neighbours if cycle is None else cycle

    def _forward(self, accepted: _Accepted, partner: str) -> GateEvent:
        closure = accepted.closure
        if self.consistency and accepted.link:
            self.consistency.add(accepted.link)
        self._closed_queries[closure.query] = True
        why = (Code.CORROBORATED, f"accepted, and {partner} agrees") if partner else (Code.ACCEPTED, "accepted")
        return GateEvent(closure.candidate_id, GateState.FORWARDED, *why, closure)
