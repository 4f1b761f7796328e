"""An incremental (iSAM2) pose graph. It may have several connected components, which closures can join."""

import gtsam
import numpy as np

from vpr_audit_ros.odometry.uncertain import UncertainPose

_ANCHOR = gtsam.noiseModel.Isotropic.Sigma(6, 1e-3)
"""The noise of the prior that holds each component's root in place."""
_RELINEARIZE_THRESHOLD = 0.05
"""iSAM2 relinearizes a pose that has moved by more than this, in radians or metres."""
_MAX_EXTRA_UPDATES = 3
"""How many more iSAM2 iterations may follow the one that adds new factors."""
_MAX_CACHED_MARGINALS = 1024
"""Pairs of nodes whose relative pose is remembered until the graph changes."""


class Solver:
    def __init__(self) -> None:
        self._roots: list[int] = []
        """For each node's key, the key of its component's root."""
        self._factors: list[gtsam.BetweenFactorPose3] = []
        self._relatives: dict[tuple[int, int], UncertainPose] = {}
        self._restart(gtsam.Values())

    def __len__(self) -> int:
        return len(self._roots)

    def connected(self, a: int, b: int) -> bool:
        return self._roots[a] == self._roots[b]

    def add_root(self, pose: np.ndarray) -> int:
        key = len(self)
        self._roots.append(key)
        self._guesses.insert(key, gtsam.Pose3(pose))
        self._pending.add(gtsam.PriorFactorPose3(key, gtsam.Pose3(pose), _ANCHOR))
        return key

    def add_node(self, parent: int, step: UncertainPose) -> int:
        key = len(self)
        self._roots.append(self._roots[parent])
        self._guesses.insert(key, self.estimate(parent).compose(step.pose))
        self.add_edge(parent, key, step)
        return key

    def add_edge(self, a: int, b: int, a_T_b: UncertainPose) -> None:
        noise = gtsam.noiseModel.Gaussian.Covariance(a_T_b.covariance)
        self._factors.append(gtsam.BetweenFactorPose3(a, b, a_T_b.pose, noise))
        if self.connected(a, b):
            self._pending.add(self._factors[-1])
        else:
            self._join(a, b, a_T_b)

    def estimate(self, key: int) -> gtsam.Pose3:
        return self._guesses.atPose3(key) if self._guesses.exists(key) else self._isam.calculateEstimatePose3(key)

    def between(self, a: int, b: int) -> UncertainPose:
        """a_T_b, for two connected nodes."""
        if a == b:
            return UncertainPose(gtsam.Pose3(), np.zeros((6, 6)))
        self._update()
        if (a, b) not in self._relatives:
            self._relatives = {} if len(self._relatives) > _MAX_CACHED_MARGINALS else self._relatives
            self._relatives[a, b] = self._marginal(a, b)
        return self._relatives[a, b]

    def settle(self) -> None:
        """Iterate a little more, as one step does not absorb a large correction."""
        if self._pending.size():
            self._update()
            for _ in range(_MAX_EXTRA_UPDATES):
                if self._isam.update().getVariablesRelinearized() == 0:
                    break

    def current(self) -> gtsam.Values:
        self._update()
        return self._isam.calculateEstimate()

    def optimized(self) -> gtsam.Values:
        """A batch solution, which also copes with edges that contradict each other."""
        values = gtsam.Values(self._guesses)
        values.insert(self._isam.calculateEstimate())
        return gtsam.LevenbergMarquardtOptimizer(self._whole_graph(values), values).optimize()

    def _marginal(self, a: int, b: int) -> UncertainPose:
        pose = self.estimate(a).between(self.estimate(b))
        if hasattr(self._isam, "jointMarginalCovariance"):
            marginals = self._isam
        else:  # GTSAM 4.2, the newest for Python 3.10, has to factorize the whole graph
            marginals = gtsam.Marginals(self._isam.getFactorsUnsafe(), self._isam.getLinearizationPoint())
        joint = marginals.jointMarginalCovariance(gtsam.KeyVector([a, b]))
        covariance = np.block([[joint.at(i, j) for j in (a, b)] for i in (a, b)])
        jacobian = np.hstack([-pose.inverse().AdjointMap(), np.eye(6)])
        return UncertainPose(pose, jacobian @ covariance @ jacobian.T)

    def _join(self, a: int, b: int, a_T_b: UncertainPose) -> None:
        """Move b's component rigidly into a's frame; the solver would not converge from so far away."""
        kept, moved = self._roots[a], self._roots[b]
        shift = self.estimate(a).compose(a_T_b.pose).compose(self.estimate(b).inverse())
        values = gtsam.Values()
        for key, root in enumerate(self._roots):
            values.insert(key, shift.compose(self.estimate(key)) if root == moved else self.estimate(key))
        self._roots = [kept if root == moved else root for root in self._roots]
        self._restart(values)

    def _whole_graph(self, values: gtsam.Values) -> gtsam.NonlinearFactorGraph:
        graph = gtsam.NonlinearFactorGraph()
        for root in set(self._roots):
            graph.add(gtsam.PriorFactorPose3(root, values.atPose3(root), _ANCHOR))
        for factor in self._factors:
            graph.add(factor)
        return graph

    def _restart(self, values: gtsam.Values) -> None:
        parameters = gtsam.ISAM2Params()
        parameters.relinearizeSkip = 1
        parameters.setFactorization("QR")  # Cholesky fails on long chains, whose variances span many orders
        parameters.setRelinearizeThreshold(_RELINEARIZE_THRESHOLD)
        self._isam = gtsam.ISAM2(parameters)
        self._guesses, self._pending = values, self._whole_graph(values)

    def _update(self) -> None:
        if self._pending.size():
            self._isam.update(self._pending, self._guesses)
            self._relatives.clear()
            self._guesses, self._pending = gtsam.Values(), gtsam.NonlinearFactorGraph()
