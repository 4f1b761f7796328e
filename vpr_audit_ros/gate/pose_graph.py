"""The odometry and the closures so far, as a GTSAM graph. The gate and the back end each keep one."""

import bisect
from collections import defaultdict

import gtsam
import numpy as np

from vpr_audit_ros.gate.odometry import Fix, OdometryLog
from vpr_audit_ros.gate.uncertain import UncertainPose, isotropic
from vpr_audit_ros.poses import angle_of, between, distance_of

_NODE_DISTANCE, _NODE_ANGLE = 2.0, 0.5
_LEAST_VARIANCE = np.array([1e-8, 1e-6])
_ANCHOR = gtsam.noiseModel.Isotropic.Sigma(6, 1e-3)


def odometry_between(start: Fix, end: Fix) -> UncertainPose:
    variance = np.abs(end.variance - start.variance) + _LEAST_VARIANCE
    return UncertainPose(gtsam.Pose3(between(start.pose, end.pose)), isotropic(*variance))


def _factor(a: int, b: int, a_T_b: UncertainPose) -> gtsam.BetweenFactorPose3:
    return gtsam.BetweenFactorPose3(a, b, a_T_b.pose, gtsam.noiseModel.Gaussian.Covariance(a_T_b.covariance))


class PoseGraph:
    def __init__(self, odometry: OdometryLog) -> None:
        self._odometry = odometry
        self.nodes: list[Fix] = []
        self._keys: dict[int, list[int]] = defaultdict(list)
        self._anchor_track: dict[int, int] = {}
        self._factors: list[gtsam.BetweenFactorPose3] = []
        self._relatives: dict[tuple[int, int], UncertainPose] = {}
        self._restart(gtsam.Values())

    def connected(self, a: Fix, b: Fix) -> bool:
        return self._anchor_track.get(a.track, a.track) == self._anchor_track.get(b.track, b.track)

    def reach(self, fix: Fix) -> None:
        """Follow the odometry up to a fix, and no further: the graph holds the past alone."""
        keys = self._keys[fix.track]
        if keys and self.nodes[keys[-1]].stamp >= fix.stamp:
            return
        for sample in self._odometry.fixes(fix.track, self.nodes[keys[-1]].stamp if keys else -(2**63), fix.stamp):
            step = between(self.nodes[keys[-1]].pose, sample.pose) if keys else None
            if step is None or distance_of(step) >= _NODE_DISTANCE or angle_of(step) >= _NODE_ANGLE:
                self._add_node(sample)
        self._add_node(fix)

    def relative(self, a: Fix, b: Fix) -> UncertainPose:
        """a_T_b, for two connected fixes."""
        (key_a, node_T_a), (key_b, node_T_b) = self._attach(a), self._attach(b)
        if key_a == key_b:
            return odometry_between(a, b)
        self._update()
        if (key_a, key_b) not in self._relatives:
            self._relatives[key_a, key_b] = self._between_nodes(key_a, key_b)
        return node_T_a.inverse() @ self._relatives[key_a, key_b] @ node_T_b

    def _between_nodes(self, key_a: int, key_b: int) -> UncertainPose:
        pose = self._estimate(key_a).between(self._estimate(key_b))
        if hasattr(self._solver, "jointMarginalCovariance"):
            marginals = self._solver
        else:  # GTSAM 4.2, the newest for Python 3.10, has to factorize the whole graph
            marginals = gtsam.Marginals(self._solver.getFactorsUnsafe(), self._solver.getLinearizationPoint())
        joint = marginals.jointMarginalCovariance(gtsam.KeyVector([key_a, key_b]))
        covariance = np.block([[joint.at(i, j) for j in (key_a, key_b)] for i in (key_a, key_b)])
        jacobian = np.hstack([-pose.inverse().AdjointMap(), np.eye(6)])
        return UncertainPose(pose, jacobian @ covariance @ jacobian.T)

    def add_closure(self, reference: Fix, query: Fix, reference_T_query: UncertainPose) -> None:
        (a, node_T_reference), (b, node_T_query) = self._attach(reference), self._attach(query)
        if a == b:
            return
        a_T_b = node_T_reference @ reference_T_query @ node_T_query.inverse()
        if self.connected(reference, query):
            self._add_factor(_factor(a, b, a_T_b))
        else:
            self._join(a, b, a_T_b)

    def settle(self) -> None:
        """Iterate a little more, as one step does not absorb a large correction."""
        self._update()
        for _ in range(5):
            if self._solver.update().getVariablesRelinearized() == 0:
                break

    def current(self) -> list[np.ndarray]:
        """The incremental solution, a pose for each of `nodes`."""
        self._update()
        values = self._solver.calculateEstimate()
        return [values.atPose3(key).matrix() for key in range(len(self.nodes))]

    def position(self, fix: Fix) -> np.ndarray:
        key, offset = self._attach(fix)
        return self._estimate(key).compose(offset.pose).translation()

    def optimized(self, fixes: list[Fix]) -> list[np.ndarray]:
        """Poses from a batch solution, which also copes with closures that contradict each other."""
        attached = [self._attach(fix) for fix in fixes]
        values = gtsam.Values(self._guesses)
        values.insert(self._solver.calculateEstimate())
        solution = gtsam.LevenbergMarquardtOptimizer(self._whole_graph(values), values).optimize()
        return [solution.atPose3(key).compose(offset.pose).matrix() for key, offset in attached]

    def _attach(self, fix: Fix) -> tuple[int, UncertainPose]:
        """The last node at or before a fix, and the odometry from there."""
        self.reach(fix)
        keys = self._keys[fix.track]
        key = keys[bisect.bisect_right(keys, fix.stamp, key=lambda key: self.nodes[key].stamp) - 1]
        return key, odometry_between(self.nodes[key], fix)

    def _add_node(self, fix: Fix) -> None:
        key, keys = len(self.nodes), self._keys[fix.track]
        if keys:
            step = odometry_between(self.nodes[keys[-1]], fix)
            self._guesses.insert(key, self._estimate(keys[-1]).compose(step.pose))
            self._add_factor(_factor(keys[-1], key, step))
        else:
            self._anchor_track[fix.track] = fix.track
            self._guesses.insert(key, gtsam.Pose3(fix.pose))
            self._pending.add(gtsam.PriorFactorPose3(key, gtsam.Pose3(fix.pose), _ANCHOR))
        self.nodes.append(fix)
        keys.append(key)

    def _add_factor(self, factor: gtsam.BetweenFactorPose3) -> None:
        self._factors.append(factor)
        self._pending.add(factor)

    def _join(self, a: int, b: int, a_T_b: UncertainPose) -> None:
        """Move b's part of the map rigidly into a's frame; the solver would not converge from so far away."""
        kept, moved = (self._anchor_track[self.nodes[key].track] for key in (a, b))
        shift = self._estimate(a).compose(a_T_b.pose).compose(self._estimate(b).inverse())
        values = gtsam.Values()
        for key, node in enumerate(self.nodes):
            pose = self._estimate(key)
            values.insert(key, shift.compose(pose) if self._anchor_track[node.track] == moved else pose)
        self._anchor_track = {
            track: kept if anchor == moved else anchor for track, anchor in self._anchor_track.items()
        }
        self._factors.append(_factor(a, b, a_T_b))
        self._restart(values)

    def _whole_graph(self, values: gtsam.Values) -> gtsam.NonlinearFactorGraph:
        graph = gtsam.NonlinearFactorGraph()
        for track in set(self._anchor_track.values()):
            first = self._keys[track][0]
            graph.add(gtsam.PriorFactorPose3(first, values.atPose3(first), _ANCHOR))
        for factor in self._factors:
            graph.add(factor)
        return graph

    def _restart(self, values: gtsam.Values) -> None:
        parameters = gtsam.ISAM2Params()
        parameters.relinearizeSkip = 1
        parameters.setFactorization("QR")  # Cholesky fails on long chains, whose variances span many orders
        parameters.setRelinearizeThreshold(0.05)
        self._solver = gtsam.ISAM2(parameters)
        self._guesses, self._pending = values, self._whole_graph(values)

    def _update(self) -> None:
        if self._pending.size():
            self._solver.update(self._pending, self._guesses)
            self._relatives.clear()
            self._guesses, self._pending = gtsam.Values(), gtsam.NonlinearFactorGraph()

    def _estimate(self, key: int) -> gtsam.Pose3:
        return self._guesses.atPose3(key) if self._guesses.exists(key) else self._solver.calculateEstimatePose3(key)
