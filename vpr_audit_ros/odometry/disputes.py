"""Runs of strong closures that agree with each other but contradict odometry.

Either the odometry is wrong, or the robot is at a twin: another place that looks the same. Odometry is overruled only
if an ordinary fault of it explains the whole run, and the run is long compared with the stretch of odometry in which
that fault must lie. A twin seldom passes both tests: a small rotation about a point of the robot's track rarely maps
it onto the original, and it is short compared with the path that leads to it.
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

_MIN_RUN_CLOSURES = 8
"""A run with fewer closures may be chance."""
_MIN_RUN_METRES = 2.0
"""The robot must travel this far during a run before it can overrule odometry."""
_MIN_RUN_SHARE = 0.6
"""It must also travel this share of the length of the odometry that no closure has checked."""
_MAX_RUNS = 3
"""How many competing runs are followed at once."""
_MAX_TRANSLATION_SIGMA = 0.5
"""In metres. Poses looser than this agree with each other by chance."""
_SLIP_ROTATION_SIGMA = math.radians(10)
"""The rotation error of one slip, in radians."""
_SLIP_TRANSLATION_SIGMA = 0.2
"""The translation error of one slip, in metres."""
_SLIP_LEVEL = 0.95
"""The chi2 test's confidence level once a slip is assumed. It is strict, as the slip is fitted to the run."""
_SLIP_PLACES = 32
"""How many points along a stretch of odometry are tried as the place of a slip."""
_LOST_VARIANCES = math.pi**2, 100.0**2
"""Of rotation (rad²) and translation (m²), so large that the robot could be anywhere."""


@dataclass(eq=False)
class Run:
    """Closures that each agree with the one before, and contradict odometry."""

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
        return max((run for run in self._runs if run.count >= _MIN_RUN_CLOSURES), key=_count, default=None)

    def clear(self) -> None:
        self._runs = []

    def hear(self, link: Link, agree: Callable[[Link, Link], bool]) -> Run:
        """Add a closure to the run whose last closure it agrees with, or else start a run. Returns that run."""
        self._runs = [run for run in self._runs if run.last.query.track == link.query.track]
        for run in self._runs:
            if run.last.query.stamp < link.query.stamp and agree(run.last, link):
                run.previous, run.last, run.count = run.last, link, run.count + 1
                return run
        self._runs = [Run(link, link, link), *sorted(self._runs, key=_count, reverse=True)[: _MAX_RUNS - 1]]
        return self._runs[0]

    def fault_behind(self, run: Run, graph: PlaceGraph) -> tuple[Drift, str] | None:
        """The mildest fault of the odometry that explains the run, if the run is long enough to prove one."""
        if run.count < _MIN_RUN_CLOSURES or any(_is_vague(link) for link in (run.first, run.previous, run.last)):
            return None
        assert run.first.reference is not None
        _, before_reference, before_query = graph.way(run.first.reference, run.first.query)
        unchecked = before_reference.metres_to(run.first.reference) + before_query.metres_to(run.first.query)
        if run.metres < max(_MIN_RUN_SHARE * unchecked, _MIN_RUN_METRES):
            return None
        for drift, level, fault in self._faults(run.first, graph):
            if all(_chi2(link, graph, drift) <= link.limit(level) for link in (run.first, run.last)):
                return drift, fault
        return None

    def _faults(self, link: Link, graph: PlaceGraph) -> Iterator[tuple[Drift, float, str]]:
        """Mildest first: each drift model to try, the confidence level of its test, and the fault in words."""
        lenient = replace(graph.drift, trusts_covariance=False)
        yield graph.drift, self._level, "it has drifted more than earlier closures led to expect"
        yield lenient, self._level, "its covariance is overconfident, so the drift settings now stand in for that"
        for drift in (graph.drift, lenient):
            for slip in _likeliest_slips(link, graph, drift):
                why = f"it slipped near the stamp {slip.at.stamp}"
                yield replace(drift, slips=(*drift.slips, slip)), _SLIP_LEVEL, why


def lost_before(run: Run, drift: Drift) -> Drift:
    """The drift model for when the operator overrules odometry: the robot was lost just before the run."""
    return replace(drift, slips=(*drift.slips, Slip(run.first.query, _LOST_VARIANCES)))


def _is_vague(link: Link) -> bool:
    return link.metric and link.measured.covariance[3:, 3:].max() > _MAX_TRANSLATION_SIGMA**2


def _count(run: Run) -> int:
    return run.count


def _chi2(link: Link, graph: PlaceGraph, drift: Drift) -> float:
    assert link.reference is not None
    return link.chi2_at(graph.relative(link.reference, link.query, drift))


def _likeliest_slips(link: Link, graph: PlaceGraph, drift: Drift) -> Iterator[Slip]:
    """The slip that best explains the closure on the way to its query, then the best on the way to its reference."""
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
    # The real slip may lie between two of the places tried, which adds an error of translation.
    misplaced = _SLIP_ROTATION_SIGMA * first.metres_to(last) / len(places)
    return [Slip(place, (_SLIP_ROTATION_SIGMA**2, _SLIP_TRANSLATION_SIGMA**2 + misplaced**2)) for place in places]
