"""Runs of strong closures that all contradict odometry in one way: either it is wrong, or the place has a twin.

Odometry is overruled only if an ordinary fault of it explains the whole run, and the run is long beside the stretch
on which that fault must lie. A twin seldom does both: it is no rotation about a point of the robot's own track, and
it is short beside the way that leads to it.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from vpr_audit_ros.geometry.poses import between
from vpr_audit_ros.odometry.drift import Drift, Slip, spread
from vpr_audit_ros.odometry.fixes import Fix
from vpr_audit_ros.odometry.links import Link
from vpr_audit_ros.odometry.place_graph import PlaceGraph
from vpr_audit_ros.odometry.uncertain import UncertainPose

_LEAST_CLOSURES, _LEAST_METRES, _LEAST_SHARE = 8, 2.0, 0.6
_MOST_RUNS, _VAGUE = 3, 0.5
_SLIP_ANGLE, _SLIP_METRES = math.radians(10), 0.2
_SLIP_LEVEL = 0.95
"""Stricter than the test itself, as a slip is free to choose its place and its angle."""
_SLIP_PLACES = 32
_ANYWHERE = math.pi**2, 100.0**2


@dataclass(eq=False)
class Run:
    first: Link
    previous: Link
    last: Link
    count: int = 1

    @property
    def metres(self) -> float:
        return self.first.query.metres_to(self.last.query)


class Disputes:
    def __init__(self, level: float) -> None:
        self._level = level
        self._runs: list[Run] = []

    @property
    def longest(self) -> Run | None:
        return max((run for run in self._runs if run.count >= _LEAST_CLOSURES), key=_count, default=None)

    def clear(self) -> None:
        self._runs = []

    def hear(self, link: Link, agree: Callable[[Link, Link], bool]) -> Run:
        self._runs = [run for run in self._runs if run.last.query.track == link.query.track]
        for run in self._runs:
            if run.last.query.stamp < link.query.stamp and agree(run.last, link):
                run.previous, run.last, run.count = run.last, link, run.count + 1
                return run
        self._runs = [Run(link, link, link), *sorted(self._runs, key=_count, reverse=True)[: _MOST_RUNS - 1]]
        return self._runs[0]

    def fault_behind(self, run: Run, graph: PlaceGraph) -> tuple[Drift, str] | None:
        """The mildest fault of the odometry that explains the run, if the run is long enough to prove one."""
        if run.count < _LEAST_CLOSURES or any(_is_vague(link) for link in (run.first, run.previous, run.last)):
            return None
        assert run.first.reference is not None
        _, before_reference, before_query = graph.way(run.first.reference, run.first.query)
        unchecked = before_reference.metres_to(run.first.reference) + before_query.metres_to(run.first.query)
        if run.metres < max(_LEAST_SHARE * unchecked, _LEAST_METRES):
            return None
        for drift, level, fault in self._faults(run.first, graph):
            if all(_chi2(link, graph, drift) <= link.limit(level) for link in (run.first, run.last)):
                return drift, fault
        return None

    def _faults(self, link: Link, graph: PlaceGraph) -> Iterator[tuple[Drift, float, str]]:
        lenient = replace(graph.drift, trusts_covariance=False)
        yield graph.drift, self._level, "it has drifted more than earlier closures led to expect"
        yield lenient, self._level, "its covariance is overconfident, so the drift settings now stand in for that"
        for drift in (graph.drift, lenient):
            for slip in _likeliest_slips(link, graph, drift):
                why = f"it slipped near the stamp {slip.at.stamp}"
                yield replace(drift, slips=(*drift.slips, slip)), _SLIP_LEVEL, why


def lost_before(run: Run, drift: Drift) -> Drift:
    """On the operator's word: the odometry says nothing of how the robot came to the run's start."""
    return replace(drift, slips=(*drift.slips, Slip(run.first.query, _ANYWHERE)))


def _is_vague(link: Link) -> bool:
    """Poses that are so loose agree with each other by chance."""
    return link.metric and link.measured.covariance[3:, 3:].max() > _VAGUE**2


def _count(run: Run) -> int:
    return run.count


def _chi2(link: Link, graph: PlaceGraph, drift: Drift) -> float:
    assert link.reference is not None
    return link.chi2_at(graph.relative(link.reference, link.query, drift))


def _likeliest_slips(link: Link, graph: PlaceGraph, drift: Drift) -> Iterator[Slip]:
    """The best place for one on the way to the query, and then on the way to the reference."""
    assert link.reference is not None
    predicted, before_reference, before_query = graph.way(link.reference, link.query, drift)
    for start, end, query_T_end in (
        (before_query, link.query, np.eye(4)),
        (before_reference, link.reference, predicted.pose.inverse().matrix()),
    ):
        chi2s = {}
        for slip in _slips_between(start, end, drift):
            lever = (query_T_end @ between(end.pose, slip.at.pose))[None, :3, 3]
            covariance = predicted.covariance + spread(lever, np.array([slip.variance]))
            chi2s[slip] = link.chi2_at(UncertainPose(predicted.pose, covariance))
        yield min(chi2s, key=chi2s.__getitem__)


def _slips_between(a: Fix, b: Fix, drift: Drift) -> list[Slip]:
    first, last = sorted((a, b), key=lambda fix: fix.stamp)
    places = [*drift.fixes.some_between(first, last, _SLIP_PLACES), last]
    misplaced = _SLIP_ANGLE * first.metres_to(last) / len(places)
    return [Slip(place, (_SLIP_ANGLE**2, _SLIP_METRES**2 + misplaced**2)) for place in places]
