"""Testing a closure against the trajectory's uncertainty and the closures before it."""

import logging
import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from scipy.special import chdtri

from vpr_audit_ros.gate.blocking import Blocked
from vpr_audit_ros.geometry.poses import angle_of, distance_of
from vpr_audit_ros.odometry.disputes import Disputes, Run, lost_before
from vpr_audit_ros.odometry.drift import Drift
from vpr_audit_ros.odometry.links import Link
from vpr_audit_ros.odometry.log import OdometryLog
from vpr_audit_ros.odometry.noise_scale import NoiseScale
from vpr_audit_ros.odometry.place_graph import PlaceGraph
from vpr_audit_ros.odometry.uncertain import UncertainPose, isotropic
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import SECOND, Closure, Code, KeyframeRef, OtherPlace

log = logging.getLogger(__name__)

_HARMLESS_RADIANS = math.radians(2)
_HARMLESS_METRES = 0.1
_HARMLESS = isotropic(_HARMLESS_RADIANS**2, _HARMLESS_METRES**2)
"""A correction that is plausible under this and the closure's own noise does not move the map far."""
_LEAST_INFORMATION = 0.5
"""In nats. A closure that tells the graph less is left out of it."""
_PIN_METRES = 1.0
"""So is a harmless one that comes less than this far after the last."""
_VAGUEST = 2.5
"""In place sigmas. A cycle that is looser than this closes for any two closures."""


class Consistency:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._level = settings, settings.consistency_level
        self._position_limit = float(chdtri(3, 1 - self._level))
        self.odometry = OdometryLog(settings, settings.map_path)
        self.graph = PlaceGraph(Drift(self.odometry.fixes, settings.trust_odom_covariance))
        self._noise_scale, self._disputes = NoiseScale(self._level), Disputes(self._level)
        self.overruled: list[str] = []
        """Why, for each time that odometry was."""

    @property
    def dispute(self) -> str:
        """A message while closures and odometry disagree, and the data cannot say which is right."""
        if (run := self._disputes.longest) is None:
            return ""
        return (
            f"{run.count} strong closures over {run.metres:.0f} m all contradict odometry in the same way. Either this "
            "place has a twin, or odometry is wrong; if you know that it is, call the gate's trust_closures"
        )

    def trust_closures(self) -> bool:
        """The operator's ruling on a dispute. False if there is none."""
        if run := self._disputes.longest:
            self._overrule(run, lost_before(run, self.graph.drift), "the operator said so")
        return run is not None

    def place(self, closure: Closure) -> Link:
        query, reference = self.odometry.locate_query(closure.query), self.odometry.locate(closure.reference)
        if query is None:
            latest = self.odometry.latest
            seconds = (latest.stamp - closure.query.stamp) / SECOND if latest else 0
            offset = (
                f", and its latest is {abs(seconds):.3f} s {'later' if seconds > 0 else 'earlier'}" if latest else ""
            )
            raise Blocked(Code.NO_ODOMETRY, f"odometry is stale: there is none at the query's stamp{offset}")
        if reference is None and closure.reference.run == closure.query.run:
            raise Blocked(Code.NO_ODOMETRY, "there is no odometry at the reference's stamp")
        return Link(closure, query, reference, UncertainPose.of_closure(closure.constraint, self._settings))

    def test(self, link: Link, may_dispute: bool = False) -> str:
        """Raises Blocked if odometry rules the closure out. Else says why it needs a second one, if it does."""
        if link.reference is None or not self.graph.connected(link.reference, link.query):
            return "no odometry links it to that earlier run"
        predicted = self.graph.relative(link.reference, link.query)
        correction = _correction(predicted, link)
        size = f"{distance_of(correction):.2f} m and {math.degrees(angle_of(correction)):.1f} degrees"
        limit = link.limit(self._level)
        # A closure with no pose is off by where the camera stood, which is no noise to be learned.
        if link.metric and not _is_harmless(correction):
            limit = self._noise_scale.tighten(limit, _position_variance(predicted, link))
        chi2 = link.chi2_at(predicted)
        if not link.metric and chi2 <= limit:  # a rotation that fits must not excuse a position that does not
            chi2, limit = self._position_chi2(predicted), self._position_limit
        if not chi2 <= limit:
            if may_dispute and self._wins_dispute(link):
                return self.test(link)
            why = f"it contradicts odometry by {size} (chi-squared {chi2:.1f}, limit {limit:.1f})"
            raise Blocked(Code.CONTRADICTS_ODOMETRY, f"{why}; {self.dispute}" if may_dispute and self.dispute else why)
        far = link.chi2_at(UncertainPose(predicted.pose, _HARMLESS)) > link.limit(self._level)
        return f"it would move the map by {size}" if far else ""

    def ruled_out(self, query: KeyframeRef, places: Iterable[OtherPlace]) -> list[OtherPlace]:
        """The places at which odometry says that a query cannot be."""
        here = self.odometry.locate_query(query)
        fixes = ((place, self.odometry.locate(place.keyframe)) for place in places)
        return [
            place
            for place, there in fixes
            if here and there and self.graph.connected(there, here)
            if self._position_chi2(self.graph.relative(there, here)) > self._position_limit
        ]

    def agree(self, first: Link, second: Link, drift: Drift | None = None) -> bool | None:
        """Whether two closures and the odometry between their ends form a closed cycle. None if that is unknown."""
        graph = self.graph
        if first.reference is None or second.reference is None:
            return None
        if not (graph.connected(first.query, second.query) and graph.connected(first.reference, second.reference)):
            return False
        around = (
            graph.relative(second.reference, first.reference, drift)
            @ first.measured
            @ graph.relative(first.query, second.query, drift)
        )
        if not second.chi2_at(around) <= second.limit(self._level):
            return False
        return True if around.covariance[3:, 3:].max() < (_VAGUEST * self._settings.place_sigma) ** 2 else None

    def add(self, link: Link) -> None:
        """A closure that tells the graph little is left out. That keeps it sparse, and only loosens the test."""
        if link.reference is None:
            return
        if self.graph.connected(link.reference, link.query):
            predicted, _, last_pinned = self.graph.way(link.reference, link.query)
            self._disputes.clear()  # the map holds the place where odometry says that the robot is
            if link.metric:
                self._noise_scale.observe(_position_variance(predicted, link), link.chi2_at(predicted))
            is_repeat = last_pinned.metres_to(link.query) < _PIN_METRES and _is_harmless(_correction(predicted, link))
            if is_repeat or predicted.information_in(link.measured) < _LEAST_INFORMATION:
                return
        self.graph.add_closure(link.reference, link.query, link.measured)

    def _position_chi2(self, predicted: UncertainPose) -> float:
        """Against being at the place, facing any way."""
        return predicted.chi2(UncertainPose.of_closure(None, self._settings))

    def _wins_dispute(self, link: Link) -> bool:
        lenient = replace(self.graph.drift, trusts_covariance=False)
        run = self._disputes.hear(link, lambda first, second: self.agree(first, second, lenient) is not False)
        if fault := self._disputes.fault_behind(run, self.graph):
            self._overrule(run, *fault)
        return fault is not None

    def _overrule(self, run: Run, drift: Drift, why: str) -> None:
        """The run's closures stay blocked, but the next are tested against them."""
        self.graph.drift, self._noise_scale = drift, NoiseScale(self._level)
        self._disputes.clear()
        for link in (run.first, run.previous):
            assert link.reference is not None
            self.graph.add_closure(link.reference, link.query, link.measured)
        self.overruled.append(f"{run.count} closures overruled odometry: {why}")
        log.warning("%s", self.overruled[-1])


def _correction(predicted: UncertainPose, link: Link) -> np.ndarray:
    return predicted.pose.between(link.measured.pose).matrix()


def _is_harmless(correction: np.ndarray) -> bool:
    return distance_of(correction) <= _HARMLESS_METRES and angle_of(correction) <= _HARMLESS_RADIANS


def _position_variance(predicted: UncertainPose, link: Link) -> float:
    return float(np.trace((predicted.covariance + link.measured.covariance)[3:, 3:]))
