"""The odometry test on public pose graphs, with as many false closures as true ones.

./run exec python benchmarks/pose_graphs.py DATA_DIR/pose-graphs [--seeds 10] [--graphs kitti_00 intel]
"""

import argparse
import contextlib
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gtsam
import numpy as np

from vpr_audit_ros.evaluation.trajectories import trajectory_error
from vpr_audit_ros.gate.admission import Admission
from vpr_audit_ros.gate.blocking import Blocked
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import SECOND, Closure, KeyframeRef, OdometrySample, RelativePose

PERIODS = {"kitti_00": SECOND // 10, "intel": SECOND // 2, "parking-garage": SECOND}
BANDS = {"5-10 m": (5, 10), "10-25 m": (10, 25), "over 25 m": (25, np.inf)}


@dataclass(frozen=True, eq=False)
class Loop:
    reference: int
    query: int
    pose: Any
    noise: Any
    kind: str = "true"


def in_space(pose: Any, noise: Any) -> RelativePose:
    """A planar edge has no error out of its plane, so those axes get its smallest."""
    covariance = noise.covariance()
    if isinstance(pose, gtsam.Pose3):
        return RelativePose(pose.matrix(), np.roll(covariance, (3, 3), (0, 1)))
    spatial = np.diag(np.repeat([min(covariance[0, 0], covariance[1, 1]), covariance[2, 2]], 3))
    spatial[np.ix_([0, 1, 5], [0, 1, 5])] = covariance
    return RelativePose(gtsam.Pose3(pose).matrix(), spatial)


class Graph:
    def __init__(self, folder: Path, name: str) -> None:
        self.period, self.spatial = PERIODS[name], name == "parking-garage"
        edges, _ = gtsam.readG2o(str(folder / f"{name}.g2o"), self.spatial)
        self.steps, self.loops = [], []
        for edge in map(edges.at, range(edges.size())):
            a, b = edge.keys()
            if b == a + 1:
                self.steps.append(edge)
            else:
                self.loops.append(
                    Loop(
                        min(a, b), max(a, b), edge.measured() if a < b else edge.measured().inverse(), edge.noiseModel()
                    )
                )
        self.steps.sort(key=lambda edge: edge.keys()[0])
        self.odometry = [type(self.steps[0].measured())()]
        for step in self.steps:
            self.odometry.append(self.odometry[-1].compose(step.measured()))
        self.clean = self.solve(self.loops)
        self.truth = self.positions(self.clean)
        if name == "kitti_00":
            self.truth = np.loadtxt(folder / "KITTI_00_gt.txt")[:, [3, 11, 7]] * (1, 1, 0)

    def positions(self, poses: list[Any]) -> np.ndarray:
        return np.array([gtsam.Pose3(pose).translation() for pose in poses])

    def solve(self, loops: list[Loop], robust: str = "") -> list[Any]:
        kind = "Pose3" if self.spatial else "Pose2"
        graph, guess = gtsam.NonlinearFactorGraph(), gtsam.Values()
        anchor = gtsam.noiseModel.Isotropic.Sigma(6 if self.spatial else 3, 1e-3)
        graph.add(getattr(gtsam, f"PriorFactor{kind}")(0, self.odometry[0], anchor))
        for step in self.steps:
            graph.add(step)
        for loop in loops:
            huber = gtsam.noiseModel.Robust.Create(gtsam.noiseModel.mEstimator.Huber(1.345), loop.noise)
            graph.add(
                getattr(gtsam, f"BetweenFactor{kind}")(
                    loop.reference, loop.query, loop.pose, huber if robust == "huber" else loop.noise
                )
            )
        for key, pose in enumerate(self.odometry):
            guess.insert(key, pose)
        if robust == "gnc":
            parameters = gtsam.GncLMParams()
            parameters.setKnownInliers(list(range(len(self.steps) + 1)))
            solution = gtsam.GncLMOptimizer(graph, guess, parameters).optimize()
        else:
            solution = gtsam.LevenbergMarquardtOptimizer(graph, guess).optimize()
        return [getattr(solution, f"at{kind}")(key) for key in range(len(self.odometry))]

    def error(self, loops: list[Loop], robust: str = "") -> float:
        return trajectory_error(self.positions(self.solve(loops, robust)), self.truth)

    def false_loops(self, rng: np.random.Generator) -> list[Loop]:
        """Half are single and half in runs of five. Each claims that two places over 5 m apart are one."""
        positions, count = self.positions(self.clean), len(self.clean)
        loops: list[Loop] = []
        while len(loops) < len(self.loops):
            length = min(5 if rng.random() < 1 / 6 else 1, len(self.loops) - len(loops))
            near = 2 * sum(loop.kind != "over 25 m" for loop in loops) <= len(loops)
            query = int(rng.integers(20, count - length))
            distances = np.linalg.norm(positions[: query - 5] - positions[query], axis=1)
            choices = np.flatnonzero((distances > 5) & ((distances < 25) == near))
            if not len(choices):
                continue
            reference, noise = int(rng.choice(choices)), self.loops[rng.integers(len(self.loops))].noise
            run = []
            for k in range(length):  # each follows from the first and the odometry, so they agree with each other
                pose = (
                    self.odometry[reference + k]
                    .between(self.odometry[reference])
                    .compose(self.odometry[query].between(self.odometry[query + k]))
                )
                apart = np.linalg.norm(positions[query + k] - positions[reference + k])
                run += [
                    Loop(reference + k, query + k, pose, noise, band)
                    for band, (low, high) in BANDS.items()
                    if low < apart <= high
                ]
            loops += run if len(run) == length else []
        return loops

    def gate(self, loops: list[Loop]) -> tuple[list[Loop], list[float]]:
        """The closures forwarded, and the seconds that each decision took."""
        admission = Admission(Settings(use_odom=True))
        assert admission.consistency is not None
        spreads = [
            np.diag(in_space(step.measured(), step.noiseModel()).covariance).reshape(2, 3).max(1) for step in self.steps
        ]
        for index, (pose, variance) in enumerate(
            zip(self.odometry, np.cumsum([np.zeros(2), *spreads], 0), strict=True)
        ):
            admission.consistency.odometry.add(
                OdometrySample(index * self.period, gtsam.Pose3(pose).matrix(), *variance)
            )
        forwarded, seconds = [], []
        for number, loop in enumerate(loops):
            query, reference = (
                KeyframeRef("run", index, index * self.period) for index in (loop.query, loop.reference)
            )
            start = time.perf_counter()
            admission.expire(query)
            with contextlib.suppress(Blocked):
                events = admission.admit(Closure(str(number), query, reference, pose=in_space(loop.pose, loop.noise)))
                forwarded += [loops[int(event.candidate_id)] for event in events if event.closure]
            seconds.append(time.perf_counter() - start)
        return forwarded, seconds


def measure(graph: Graph, seeds: int, rival_seeds: int) -> None:
    offered: Counter[str] = Counter()
    passed: Counter[str] = Counter()
    seconds: list[float] = []
    errors: dict[str, list[float]] = {"gate": [], "no gate": [], "huber": [], "gnc": []}
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        loops = sorted(graph.loops + graph.false_loops(rng), key=lambda loop: (loop.query, rng.random()))
        forwarded, times = graph.gate(loops)
        offered.update(loop.kind for loop in loops)
        passed.update(loop.kind for loop in forwarded)
        seconds += times
        errors["gate"].append(graph.error(forwarded))
        for robust in ("no gate", "huber", "gnc") if seed < rival_seeds else ():
            errors[robust].append(graph.error(loops, robust))
    for kind in ("true", *BANDS):
        print(f"  {kind}: {passed[kind]} of {offered[kind]} forwarded ({passed[kind] / offered[kind]:.2%})")
    median, slow = np.percentile(seconds, [50, 99]) * 1000
    print(f"  decision: median {median:.1f} ms, 99th percentile {slow:.0f} ms")
    print(f"  error: odometry {graph.error([]):.2f} m, clean graph {graph.error(graph.loops):.2f} m")
    for name, values in errors.items():
        if values:
            print(
                f"    {name}: median {np.median(values):.2f} m, worst {max(values):.2f} m of {len(values)} seeds",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--graphs", nargs="+", default=list(PERIODS), choices=list(PERIODS))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--rival-seeds", type=int, default=1, help="seeds for the batch solvers, which are slow")
    arguments = parser.parse_args()
    for name in arguments.graphs:
        print(name, flush=True)
        measure(Graph(arguments.folder, name), arguments.seeds, arguments.rival_seeds)
