"""The odometry test in SIMULATED drives: after faults of the odometry, in twin corridors, and with one camera.

./run exec python benchmarks/recovery.py [--seeds 20]
"""

import argparse
import contextlib
import logging
import math
from collections.abc import Iterable
from dataclasses import dataclass

import gtsam
import numpy as np

from vpr_audit_ros.demo.drive import planar_pose
from vpr_audit_ros.gate.admission import Admission
from vpr_audit_ros.gate.blocking import Blocked
from vpr_audit_ros.geometry.poses import between
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import SECOND, Closure, KeyframeRef, OdometrySample, RelativePose

LAP = 120
SIGMAS = np.repeat([0.03, math.radians(0.6)], 3)
ODOMETRY_SIGMAS = 0.02, 0.01, math.radians(0.2)


def walk(legs: Iterable[tuple[int, float]]) -> list[np.ndarray]:
    """A pose for each metre. Each leg is a length, and the degrees of the turn at its end."""
    poses = [np.eye(4)]
    for metres, turn in legs:
        for step in range(1, metres + 1):
            poses.append(poses[-1] @ planar_pose(1, 0, math.radians(turn) * (step == metres)))
    return poses


def laps(count: int) -> list[np.ndarray]:
    return walk([(40, 90), (20, 90)] * 2 * count)


@dataclass
class Drive:
    truth: list[np.ndarray]
    seed: int
    slip_at: int = -1
    slip: np.ndarray | None = None
    confidence: float = 0.0
    """The odometry's stated variance, over its real one."""

    def __post_init__(self) -> None:
        self.rng, self.admission = np.random.default_rng(self.seed), Admission(Settings(use_odom=True))
        assert self.admission.consistency is not None
        self.consistency, pose = self.admission.consistency, self.truth[0]
        for n in range(len(self.truth)):
            step = between(self.truth[max(n - 1, 0)], self.truth[n]) @ planar_pose(*self.rng.normal(0, ODOMETRY_SIGMAS))
            pose = pose @ step @ (self.slip if n == self.slip_at else np.eye(4))
            variances = n * self.confidence * np.square(ODOMETRY_SIGMAS[::2])
            self.consistency.odometry.add(OdometrySample(n * SECOND, pose, *variances))

    def offer(self, query: int, reference: int, pose: np.ndarray | None = None, **fields: object) -> list[int]:
        """The queries that this closure lets out. By default it has the true pose, with noise."""
        pose = between(self.truth[reference], self.truth[query]) if pose is None else pose
        noisy = pose @ gtsam.Pose3.Expmap(np.roll(self.rng.normal(0, SIGMAS), 3)).matrix()
        ends = [KeyframeRef("run", n, n * SECOND) for n in (query, reference)]
        closure = Closure(str(query), *ends, **(fields or {"pose": RelativePose(noisy, np.diag(SIGMAS**2))}))  # type: ignore[arg-type]
        self.admission.expire(closure.query)
        with contextlib.suppress(Blocked):
            return [event.closure.query.id for event in self.admission.admit(closure) if event.closure]
        return []

    def revisit(self, start: int = LAP) -> list[int]:
        """Every other metre, a true closure with the first lap."""
        return [query for n in range(start, len(self.truth), 2) for query in self.offer(n, n % LAP)]


def slipped(seed: int, first: int, last: int, count: int = 4) -> Drive:
    at = int(np.random.default_rng(seed).integers(first, last))
    return Drive(laps(count), seed, at, planar_pose(0, 0, math.radians(15) * (-1) ** seed))


def twin(seed: int, apart: int, confidence: float) -> tuple[int, int]:
    """An aisle is the image of an earlier one, so many metres aside. Gives false closures, and overrulings."""
    drive = Drive(
        walk([(30, 90), (apart // 2, 90), (30, -90), (apart // 2, -90), (30, 0)]), seed, confidence=confidence
    )
    return sum(len(drive.offer(60 + apart + n, n, np.eye(4))) for n in range(30)), len(drive.consistency.overruled)


def shifted(seed: int, metres: int) -> tuple[int, int]:
    """On the second lap the recognizer jumps to the next of many like doors, and stays so for a corridor."""
    drive = Drive(laps(2), seed)
    for n in range(LAP, LAP + 62, 2):
        drive.offer(n, n - LAP)
    false = sum(len(drive.offer(n, n - LAP + metres, np.eye(4))) for n in range(LAP + 62, LAP + 100 - metres))
    return false, len(drive.consistency.overruled)


def seeds_with_any(counts: Iterable[tuple[int, int]]) -> str:
    return " / ".join(str(sum(map(bool, column))) for column in zip(*counts, strict=True))


def recovery(name: str, drives: Iterable[Drive]) -> None:
    gaps, shares = [], []
    for drive in drives:
        passed = sorted(drive.revisit())
        gaps.append(np.diff([LAP, *passed, len(drive.truth)]).max())
        shares.append(len(passed) / len(range(LAP, len(drive.truth), 2)))
    print(
        f"| {name} | {np.median(gaps):.0f} m, {max(gaps)} m | {np.median(shares):.0%}, {min(shares):.0%} |", flush=True
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    seeds = range(parser.parse_args().seeds)
    logging.disable()
    print(f"| Four laps of {LAP} m | Longest way with no closure: median, worst | True forwarded: median, worst |")
    recovery("No fault", (Drive(laps(4), seed) for seed in seeds))
    recovery("A slip of 15° on the first lap", (slipped(seed, 5, LAP) for seed in seeds))
    recovery("A slip of 15° on the second", (slipped(seed, LAP, 2 * LAP) for seed in seeds))
    recovery("A covariance 1,000 times too small", (Drive(laps(4), seed, confidence=1e-3) for seed in seeds))
    print("By metres apart: seeds with a false closure / seeds in which odometry was overruled")
    for confidence, stated in ((0, "no"), (1, "an honest")):
        found = {apart: seeds_with_any(twin(seed, apart, confidence) for seed in seeds) for apart in (4, 6, 8, 10, 20)}
        print(f"Twin aisles, with {stated} covariance:", found)
    print("Like doors:", {apart: seeds_with_any(shifted(seed, apart) for seed in seeds) for apart in (2, 3, 5, 10)})
