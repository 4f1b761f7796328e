"""The whole trajectory and its closures, as the back end and the evaluation optimize it."""

import bisect
from collections import defaultdict

import numpy as np

from vpr_audit_ros.geometry.poses import angle_of, between, distance_of
from vpr_audit_ros.odometry.drift import Drift
from vpr_audit_ros.odometry.fixes import Fix
from vpr_audit_ros.odometry.solver import Solver
from vpr_audit_ros.odometry.uncertain import UncertainPose

_NODE_DISTANCE = 2.0
"""A new node is added after moving this many metres."""
_NODE_ANGLE = 0.5
"""Or after turning this many radians."""


class PoseGraph:
    def __init__(self, drift: Drift) -> None:
        self._drift, self._solver = drift, Solver()
        self.nodes: list[Fix] = []
        self._keys: dict[int, list[int]] = defaultdict(list)

    def reach(self, fix: Fix) -> None:
        """Follow the odometry up to a fix."""
        keys = self._keys[fix.track]
        if keys and self.nodes[keys[-1]].stamp >= fix.stamp:
            return
        for sample in self._drift.fixes.between(fix.track, self.nodes[keys[-1]].stamp if keys else -(2**63), fix.stamp):
            step = between(self.nodes[keys[-1]].pose, sample.pose) if keys else None
            if step is None or distance_of(step) >= _NODE_DISTANCE or angle_of(step) >= _NODE_ANGLE:
                self._add_node(sample)
        self._add_node(fix)

    def add_closure(self, reference: Fix, query: Fix, reference_T_query: UncertainPose) -> None:
        (a, node_T_reference), (b, node_T_query) = self._attach(reference), self._attach(query)
        if a != b:
            self._solver.add_edge(a, b, node_T_reference @ reference_T_query @ node_T_query.inverse())

    def current(self) -> list[np.ndarray]:
        """The incremental solution, a pose for each of `nodes`."""
        self._solver.settle()
        values = self._solver.current()
        return [values.atPose3(key).matrix() for key in range(len(self.nodes))]

    def position(self, fix: Fix) -> np.ndarray:
        key, offset = self._attach(fix)
        return self._solver.estimate(key).compose(offset.pose).translation()

    def optimized(self, fixes: list[Fix]) -> list[np.ndarray]:
        attached = [self._attach(fix) for fix in fixes]
        solution = self._solver.optimized()
        return [solution.atPose3(key).compose(offset.pose).matrix() for key, offset in attached]

    def _attach(self, fix: Fix) -> tuple[int, UncertainPose]:
        """The last node at or before a fix, and the odometry from there."""
        self.reach(fix)
        keys = self._keys[fix.track]
        key = keys[bisect.bisect_right(keys, fix.stamp, key=lambda key: self.nodes[key].stamp) - 1]
        return key, self._drift.between(self.nodes[key], fix)

    def _add_node(self, fix: Fix) -> None:
        keys = self._keys[fix.track]
        if keys:
            keys.append(self._solver.add_node(keys[-1], self._drift.between(self.nodes[keys[-1]], fix)))
        else:
            keys.append(self._solver.add_root(fix.pose))
        self.nodes.append(fix)
