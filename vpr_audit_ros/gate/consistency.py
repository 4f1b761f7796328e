"""Testing a closure against the trajectory's uncertainty and the closures before it."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from vpr_audit_ros.gate.blocking import Blocked
from vpr_audit_ros.gate.calibration import Calibration
from vpr_audit_ros.gate.odometry import Fix, OdometryLog
from vpr_audit_ros.gate.pose_graph import PoseGraph
from vpr_audit_ros.gate.uncertain import UncertainPose, isotropic
from vpr_audit_ros.poses import angle_of, distance_of
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import Closure, Code

_HARMLESS_RADIANS, _HARMLESS_METRES = math.radians(2), 0.1
_HARMLESS = isotropic(_HARMLESS_RADIANS**2, _HARMLESS_METRES**2)
"""A correction that is plausible under this and the closure's own noise does not move the map far."""
_LEAST_INFORMATION = 0.5
"""In nats."""


@dataclass(frozen=True, eq=False)
class Link:
    """A closure, placed on the odometry."""

    query: Fix
    reference: Fix | None
    """None in an earlier run whose odometry is unknown."""
    measured: UncertainPose
    metric: bool


class Consistency:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.odometry = OdometryLog(settings, settings.map_path)
        self._graph = PoseGraph(self.odometry)
        self._calibration = Calibration(settings.consistency_level)

    def place(self, closure: Closure) -> Link:
        query, reference = self.odometry.locate_query(closure.query), self.odometry.locate(closure.reference)
        if query is None:
            raise Blocked(Code.NO_ODOMETRY, "odometry is stale: there is none at the query's stamp")
        if reference is None and closure.reference.run == closure.query.run:
            raise Blocked(Code.NO_ODOMETRY, "there is no odometry at the reference's stamp")
        return Link(
            query,
            reference,
            UncertainPose.of_closure(closure.pose, self._settings),
            closure.pose is not None,
        )

    def test(self, link: Link) -> str:
        """Raises Blocked if odometry rules the closure out. Else says why it needs a second one, if it does."""
        if link.reference is None or not self._graph.connected(link.reference, link.query):
            return "no odometry links it to that earlier run"
        predicted = self._graph.relative(link.reference, link.query)
        correction = predicted.pose.between(link.measured.pose).matrix()
        size = f"{distance_of(correction):.2f} m and {math.degrees(angle_of(correction)):.0f} degrees"
        limit = self._stated_limit(link)
        # A closure with no pose is off by where the camera stood, which is no noise to be learned.
        if link.metric and (distance_of(correction) > _HARMLESS_METRES or angle_of(correction) > _HARMLESS_RADIANS):
            limit = self._calibration.tighten(limit, _position_variance(predicted, link))
        if not (surprise := predicted.surprise(link.measured)) <= limit:
            why = f"it contradicts odometry by {size} (chi-squared {surprise:.1f}, limit {limit:.1f})"
            raise Blocked(Code.CONTRADICTS_ODOMETRY, why)
        far = UncertainPose(predicted.pose, _HARMLESS).surprise(link.measured) > self._stated_limit(link)
        return f"it would move the map by {size}" if far else ""

    def agree(self, first: Link, second: Link) -> bool | None:
        """Whether two closures and the odometry between their ends form a closed cycle. None if that is unknown."""
        graph = self._graph
        if first.reference is None or second.reference is None:
            return None
        if not (graph.connected(first.query, second.query) and graph.connected(first.reference, second.reference)):
            return False
        around = (
            graph.relative(second.reference, first.reference)
            @ first.measured
            @ graph.relative(first.query, second.query)
        )
        return around.surprise(second.measured) <= self._stated_limit(second)

    def add(self, link: Link) -> None:
        """A closure that tells the graph little is left out. That keeps it sparse, and only loosens the test."""
        if link.reference is None:
            return
        if self._graph.connected(link.reference, link.query):
            predicted = self._graph.relative(link.reference, link.query)
            if link.metric:
                self._calibration.observe(_position_variance(predicted, link), predicted.surprise(link.measured))
            known, measured = predicted.covariance, link.measured.covariance
            if np.linalg.slogdet(known + measured)[1] - np.linalg.slogdet(measured)[1] < 2 * _LEAST_INFORMATION:
                return
        self._graph.add_closure(link.reference, link.query, link.measured)
        self._graph.settle()

    def _stated_limit(self, link: Link) -> float:
        return float(chdtri(6 if link.metric else 3, 1 - self._settings.consistency_level))


def _position_variance(predicted: UncertainPose, link: Link) -> float:
    return float(np.trace((predicted.covariance + link.measured.covariance)[3:, 3:]))
