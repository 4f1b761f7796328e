"""What becomes of an accepted closure: forwarded, blocked, or held until another agrees."""

import dataclasses
from collections import deque
from dataclasses import dataclass

from vpr_audit_ros.gate.consistency import Blocked, Consistency, Link, blocking_on_faults
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import SECOND, Closure, GateEvent, GateState, KeyframeRef

_QUERY_GAP, _REFERENCE_GAP = 2, 5
"""Two closures are neighbours if their ends are at most this many keyframes apart."""


@dataclass(frozen=True, eq=False)
class _Accepted:
    closure: Closure
    link: Link | None
    doubtful: bool
    risky: bool = False
    """Held because it would move the map far, or join two maps."""


class Admission:
    """Depends only on the order of its calls and on capture time, so live and offline runs agree."""

    def __init__(self, settings: Settings) -> None:
        self._hold_time = settings.hold_time * SECOND
        self.consistency = Consistency(settings) if settings.use_odom else None
        self.held: list[_Accepted] = []
        self._forwarded: deque[_Accepted] = deque(maxlen=8)

    def advance(self, now: KeyframeRef) -> list[GateEvent]:
        """Move capture time on to a query's."""

        def is_old(accepted: _Accepted) -> bool:
            query = accepted.closure.query
            return query.run != now.run or now.stamp - query.stamp > self._hold_time

        while self._forwarded and is_old(self._forwarded[0]):
            self._forwarded.popleft()
        return self.expire([accepted for accepted in self.held if is_old(accepted)])

    def expire(self, which: list[_Accepted]) -> list[GateEvent]:
        events = [
            GateEvent(each.closure.candidate_id, GateState.EXPIRED, "no other closure agreed in time") for each in which
        ]
        self.held = [accepted for accepted in self.held if accepted not in which]
        return events

    def admit(self, closure: Closure, doubtful: bool) -> list[GateEvent]:
        """Raises Blocked if the closure fails a check by itself."""
        link = self.consistency.place(closure) if self.consistency else None
        new = _Accepted(closure, link, doubtful)
        risk = self._test(new)
        partners = [held for held in self.held if self._agree(held, new)]
        if risk:  # a closure that leaves the map as it is cannot vouch for one that moves it
            vouched = any(partner.risky for partner in partners)
        else:
            vouched = not doubtful or bool(partners) or any(self._agree(other, new) for other in self._forwarded)
        if not vouched:
            self.held.append(dataclasses.replace(new, risky=bool(risk)))
            why = risk or "the judge is not sure enough"
            return [GateEvent(closure.candidate_id, GateState.HELD, f"{why}; waiting for another to agree")]
        events = self._forward(new, "accepted, and another closure agrees" if risk or doubtful else "accepted")
        for partner in partners:
            if partner in self.held:
                events += self._release(partner, closure.candidate_id, may_move_map=bool(risk))
        return events

    def _release(self, held: _Accepted, partner_id: str, may_move_map: bool) -> list[GateEvent]:
        """The map has changed since it was held, and agreement never overrides odometry."""
        try:
            with blocking_on_faults():
                if self._test(held) and not may_move_map:
                    return []
                return self._forward(held, f"accepted, and {partner_id} agrees")
        except Blocked as why:
            self.held.remove(held)
            return [GateEvent(held.closure.candidate_id, GateState.BLOCKED, str(why))]

    def _test(self, accepted: _Accepted) -> str:
        return self.consistency.test(accepted.link) if self.consistency and accepted.link else ""

    def _agree(self, earlier: _Accepted, new: _Accepted) -> bool:
        a, b = earlier.closure, new.closure
        doubtful = earlier.doubtful or new.doubtful
        # One misleading image, such as a bus that fills the view, fools the judge in every pair that holds it.
        if a.query == b.query or (doubtful and a.reference == b.reference):
            return False
        neighbours = _near(a.query, b.query, _QUERY_GAP) and _near(a.reference, b.reference, _REFERENCE_GAP)
        if not (self.consistency and earlier.link and new.link):
            return neighbours
        if not neighbours and not (a.pose and b.pose) and doubtful:
            return False  # a cycle with no poses in it is too loose to vouch for a doubtful accept
        cycle = self.consistency.agree(earlier.link, new.link)
        return neighbours if cycle is None else cycle

    def _forward(self, accepted: _Accepted, reason: str) -> list[GateEvent]:
        closure = accepted.closure
        if self.consistency and accepted.link:
            self.consistency.add(accepted.link)
        self._forwarded.append(accepted)
        siblings = [
            held.closure.candidate_id
            for held in self.held
            if held.closure.query == closure.query and held is not accepted
        ]
        self.held = [held for held in self.held if held.closure.query != closure.query]
        return [
            GateEvent(closure.candidate_id, GateState.FORWARDED, reason, closure),
            *(GateEvent(name, GateState.BLOCKED, "its query has a closure already") for name in siblings),
        ]


def _near(a: KeyframeRef, b: KeyframeRef, gap: int) -> bool:
    return a.run == b.run and abs(a.id - b.id) <= gap
