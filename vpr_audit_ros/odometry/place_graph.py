"""The gate's sparse pose graph. It grows with the ground covered, and not with the time spent on it.

Nodes are added only for closures: at their ends, and a few along the loop. Once a place is well known, a new visit adds
no node. It is pinned instead: its pose relative to the old node is recorded, outside the optimization.
"""

import math
from collections import defaultdict

import gtsam
import numpy as np

from vpr_audit_ros.odometry.drift import Drift
from vpr_audit_ros.odometry.fixes import Fix
from vpr_audit_ros.odometry.pins import Pin, Pins
from vpr_audit_ros.odometry.solver import Solver
from vpr_audit_ros.odometry.uncertain import UncertainPose

_NEAR_VARIANCES = np.repeat([math.radians(2), 0.25], 3) ** 2
"""Per axis, in rad² and m². A fix that odometry ties to a pin better than this needs no node of its own."""
_PIN_VARIANCES = 4 * _NEAR_VARIANCES
"""A pin replaces the odometry that led to it, so one looser than this would lose more than it gives."""
_NODE_SPACING = 8.0
"""Metres of path between the nodes that are added along a loop."""
_MAX_NODES_ON_THE_WAY = 16
"""How many of those one closure may add."""
_ADRIFT_SIGMA = math.radians(6)
"""In radians. A fix is adrift when its rotation from its pin's node is less certain than this."""
_MIN_INFORMATION_GAIN = 1.0
"""In nats. A closure that tells the graph less becomes a pin instead of an edge."""
_AT_THE_NODE = UncertainPose(gtsam.Pose3(), np.zeros((6, 6)))


class PlaceGraph:
    def __init__(self, drift: Drift) -> None:
        self.drift, self._solver = drift, Solver()
        self._pins: dict[int, Pins] = defaultdict(Pins)

    def __len__(self) -> int:
        return len(self._solver)

    def connected(self, a: Fix, b: Fix) -> bool:
        pins = self._pins[a.track], self._pins[b.track]
        return a.track == b.track or (all(pins) and self._solver.connected(pins[0].some_key, pins[1].some_key))

    def relative(self, a: Fix, b: Fix, drift: Drift | None = None) -> UncertainPose:
        """a_T_b, for two connected fixes."""
        return self.way(a, b, drift)[0]

    def way(self, a: Fix, b: Fix, drift: Drift | None = None) -> tuple[UncertainPose, Fix, Fix]:
        """a_T_b by odometry alone or through the graph, whichever is more certain.

        Also returns the fixes from which odometry leads to `a` and to `b`. No closure has checked those stretches.
        """
        drift, ways = drift or self.drift, []
        if a.track == b.track:
            ways.append((drift.between(a, b), a, a))
        if self._pins[a.track]:
            (pin_a, node_T_a), (pin_b, node_T_b) = self._attach(a, drift), self._attach(b, drift)
            across = node_T_a.inverse() @ self._solver.between(pin_a.key, pin_b.key) @ node_T_b
            ways += [(across, pin_a.fix, pin_b.fix)] if a.track != b.track or pin_a.fix.stamp != pin_b.fix.stamp else []
        return min(ways, key=lambda way: way[0].entropy)

    def add_closure(self, reference: Fix, query: Fix, reference_T_query: UncertainPose) -> None:
        may_pin = self.connected(reference, query) and _is_within(reference_T_query, _PIN_VARIANCES)
        if may_pin and self._is_adrift(reference) and not self._is_adrift(query):
            key, offset = self._node_near(query)
            self._pin(Pin(reference, key, offset @ reference_T_query.inverse()))
            return
        known, node_T_reference = self._node_near(reference)
        node_T_query = node_T_reference @ reference_T_query
        if may_pin and not self._is_informative(query, known, node_T_query):
            self._pin(Pin(query, known, node_T_query))
        else:
            self._solver.add_edge(known, self._node_at(query, _MAX_NODES_ON_THE_WAY), node_T_query)
        self._solver.settle()

    def _is_adrift(self, fix: Fix) -> bool:
        """So far from any pin that its odometry would tell the map little, and take many iterations to absorb."""
        return not self._pins[fix.track] or self._attach(fix, self.drift)[1].covariance[:3, :3].max() > _ADRIFT_SIGMA**2

    def _is_informative(self, query: Fix, known: int, node_T_query: UncertainPose) -> bool:
        """Whether the odometry since the last pin, with this closure, adds enough to the graph to earn an edge."""
        last, last_T_query = self._attach(query, self.drift)
        if last.key == known:
            return last.fix.metres_to(query) > _NODE_SPACING
        edge = last_T_query @ node_T_query.inverse()
        return self._solver.between(last.key, known).information_in(edge) > _MIN_INFORMATION_GAIN

    def _attach(self, fix: Fix, drift: Drift) -> tuple[Pin, UncertainPose]:
        """The better of the pins before and after a fix, and the fix's pose from that one's node."""
        found = [(pin, pin.node_T_fix @ drift.between(pin.fix, fix)) for pin in self._pins[fix.track].around(fix)]
        return min(found, key=lambda each: each[1].entropy)

    def _node_near(self, fix: Fix) -> tuple[int, UncertainPose]:
        """A node for the fix, new if none is near enough, and the fix's pose from it."""
        if self._pins[fix.track]:
            pin, offset = self._attach(fix, self.drift)
            # A pin's offset from its node builds on an earlier pin's, so its covariance grows with every lap. The
            # offset gets the looser limit, or repeated laps would soon duplicate every node.
            if _is_within(self.drift.between(pin.fix, fix), _NEAR_VARIANCES) and _is_within(offset, _PIN_VARIANCES):
                return pin.key, offset
        return self._node_at(fix, 0), _AT_THE_NODE

    def _node_at(self, fix: Fix, most: int) -> int:
        """Add a node at the fix, and up to `most` on the way there to spread a loop's correction along it."""
        if not self._pins[fix.track]:
            return self._pin(Pin(fix, self._solver.add_root(fix.pose), _AT_THE_NODE)).key
        pin, _ = self._attach(fix, self.drift)
        first, last = sorted((pin.fix, fix), key=lambda each: each.stamp)
        count = min(int(first.metres_to(last) / _NODE_SPACING), most)
        on_the_way = self.drift.fixes.some_between(first, last, count)
        for step in (*on_the_way[:: 1 if last is fix else -1], fix):
            key = self._solver.add_node(pin.key, pin.node_T_fix @ self.drift.between(pin.fix, step))
            pin = self._pin(Pin(step, key, _AT_THE_NODE))
        return pin.key

    def _pin(self, pin: Pin) -> Pin:
        return self._pins[pin.fix.track].add(pin)


def _is_within(pose: UncertainPose, variances: np.ndarray) -> bool:
    return bool((pose.covariance.diagonal() < variances).all())
