"""The sequential test: the odds that the robot is at each keyframe of the map, against being somewhere new.

benchmarks/places.py tries other values of RouteParams, with one site left out at a time.
"""

from dataclasses import dataclass

import numpy as np

from vpr_audit_ros.retrieval.likelihood import Standing


@dataclass(frozen=True)
class RouteParams:
    slope: float = 1.5
    """Log odds for each unit of a frame's surplus."""
    break_even: float = 1.45
    """The surplus at which a frame says nothing either way."""
    fading: float = 0.3
    """On a revisit whose surplus has been high, the share of that under which a frame counts against it."""
    entry: float = -17.0
    """The least log odds of a revisit starting at a keyframe. They are low because look-alikes last for many frames."""
    leaving: float = 0.001
    """The chance that the robot leaves the mapped route at a keyframe."""
    overwhelming: float = 5.3
    """Deviations at which one frame, with no route, gives odds of 100 to 1."""
    steepness: float = 7.0
    """Log odds that such a start loses for each deviation that it falls short."""
    own_part: float = 1.8
    """Deviations that a pair needs itself to reach those odds, however sure the route is."""


_SURE, _LIKELY = float(np.log(100)), 3.0
_IDENTICAL = 25.0
"""Log odds of a lone pair that even two floors of one building do not reach."""
_STANDSTILL, _STILLNESS = 0.05, 0.97
"""With less progress than the first, the second is the chance that the robot has not moved."""
_LEAST, _MOST = -5.0, 9.0
"""One frame's evidence. A passing bus does not end a revisit, and of two near-perfect matches neither wins."""
_PACES = np.array([-1, 0, 0.5, 1, 1.5, 2, 3])
"""Keyframes of the map that the robot passes for each of its own."""
_PACE_SHARES = np.array([0.03, 0.07, 0.15, 0.45, 0.12, 0.12, 0.06])
_PACE_CHANGE = 0.006
_STEPS = np.arange(-2, 6)
_STEP_SHARES = np.exp(-np.abs(_STEPS[:, None] - _PACES) / (0.55 * np.sqrt(np.abs(_PACES).clip(1))))
_STEP_SHARES /= _STEP_SHARES.sum(0)


class Route:
    def __init__(self, caution: RouteParams | None = None) -> None:
        self._caution = caution or RouteParams()
        self.forget()

    def forget(self) -> None:
        self._rows, self._odds = np.empty(0, int), np.empty((0, len(_PACES)))
        self._usual_surplus = 0.0
        self.lengths = np.empty(0, int)
        """For each row of the last update: how many keyframes in a row have led there."""

    def expected_rows(self, count: int) -> list[int]:
        """Where the robot most likely is next, if it is on the map."""
        rows = np.unique(self._rows[:, None] + _STEPS)
        odds = self._moves(rows, stillness=0).sum((1, 2))
        return [int(rows[best]) for best in np.argsort(-odds)[:count] if odds[best] > np.exp(self._caution.entry)]

    def update(self, rows: np.ndarray, eligible: np.ndarray, standing: Standing, progress: float) -> np.ndarray:
        """The odds of each eligible row. `progress` is the share of the view that is new since the last keyframe."""
        caution = self._caution
        evidence = self._evidence(standing, caution.break_even)
        continuing = self._evidence(standing, max(caution.break_even, caution.fading * self._usual_surplus))

        moves = self._moves(rows, stillness=_STILLNESS if progress < _STANDSTILL else 0)
        moves *= np.exp(self._news(rows, continuing, progress))
        carried = moves.sum(1)
        carried = (1 - _PACE_CHANGE) * carried + _PACE_CHANGE * carried.sum(1, keepdims=True) * _PACE_SHARES
        fresh = np.exp(np.maximum(caution.entry + evidence, self._without_route(standing, evidence)))

        before = self.lengths[moves.sum(2).argmax(1)] if len(self._rows) else 0
        self.lengths = 1 + np.where(carried.sum(1) > np.minimum(fresh, 1), before, 0)
        self._rows, self._odds = rows, np.maximum(carried, fresh[:, None] * _PACE_SHARES) * eligible[:, None]
        odds = self._odds.sum(1)
        surplus = standing.surplus[odds.argmax()]
        self._usual_surplus = 0.8 * self._usual_surplus + 0.2 * surplus if odds.max() > 1 else 0.0
        return odds

    def carry_on_from(self, rows: np.ndarray) -> None:
        """Move the odds of the last update's rows to these, which show the same places."""
        self._rows = rows

    def ceilings(self, standing: Standing, is_cut: bool = False) -> np.ndarray:
        """A pair must stand out by itself to be likely, and more to be sure: the robot may just have left the route.

        After a cut the route makes no pair sure at all, as it may be that of the place before.
        """
        own = standing.deviations - self._caution.own_part
        ceilings = np.where(standing.has_rivals, _SURE + 3 * own, np.inf)
        if not is_cut:
            return ceilings
        alone = self._without_route(standing, self._evidence(standing, self._caution.break_even))
        return np.minimum(ceilings, np.maximum(alone, _LIKELY))

    def _evidence(self, standing: Standing, break_even: float) -> np.ndarray:
        evidence = np.where(standing.has_rivals, self._caution.slope * (standing.surplus - break_even), standing.lone)
        return evidence.clip(_LEAST, _MOST)

    def _news(self, rows: np.ndarray, evidence: np.ndarray, progress: float) -> np.ndarray:
        """The evidence for each move. A view that was counted already, of the query or of the map, adds no more."""
        if progress < _STANDSTILL:  # it still says where on a stretch the robot stands
            best_nearby = np.where(np.abs(rows[:, None] - rows) <= _STEPS[-1], evidence, 0).max(1, initial=0)
            return (evidence - best_nearby)[:, None, None]
        onwards = (rows[:, None] - self._rows)[..., None] * _PACES > 0
        return np.minimum(evidence[:, None, None], evidence[:, None, None] * progress * onwards)

    def _without_route(self, standing: Standing, evidence: np.ndarray) -> np.ndarray:
        """One frame is enough if it stands far out from its rivals, or is all but the same picture."""
        outstanding = _SURE + self._caution.steepness * (standing.deviations - self._caution.overwhelming)
        identical = np.minimum(standing.lone - _IDENTICAL, evidence)
        return np.where(standing.has_rivals, np.maximum(outstanding, identical), standing.lone).clip(max=_MOST + 3)

    def _moves(self, rows: np.ndarray, stillness: float) -> np.ndarray:
        """The odds of coming to each of `rows`, from each row of the last update, at each pace."""
        steps = (1 - stillness) * _STEP_SHARES + stillness * (_STEPS[:, None] == 0)
        step = rows[:, None] - self._rows - _STEPS[0]
        shares = steps[step.clip(0, len(_STEPS) - 1)] * ((step >= 0) & (step < len(_STEPS)))[..., None]
        return shares * self._odds / (1 + (1 - stillness) * self._caution.leaving * self._odds.sum())
