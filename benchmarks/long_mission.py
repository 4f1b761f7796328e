"""The time of each decision and the size of the store, over a long SIMULATED mission.

./run exec python benchmarks/long_mission.py [--hours 1 24] [--rate HZ] [--jitter METRES]
"""

import argparse
import contextlib
import logging
import math
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import gtsam
import numpy as np
import psutil

from vpr_audit_ros.gate.admission import Admission
from vpr_audit_ros.gate.blocking import Blocked
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import SECOND, Closure, KeyframeRef, OdometrySample, RelativePose

LAP, PERIOD = 300, 2
"""The metres and seconds of a lap, and the seconds from one closure to the next."""
STRETCH = 10
"""Seconds for which the recognizer stays with one earlier lap."""
SIGMAS = np.repeat([0.03, 0.01], 3)


def odometry(seconds: int, rate: int, jitter: float, rng: np.random.Generator) -> Iterator[OdometrySample]:
    """Round a wavy ring at 1 m/s."""
    pose = np.eye(4)
    for second in range(seconds):
        ticks = second * rate + np.arange(rate)
        turns = 2 * math.pi / LAP / rate * (1 + 10 * np.cos(2 * math.pi * ticks / rate / 20)) + rng.normal(
            0, 1e-4, rate
        )
        steps, shakes = np.tile(np.eye(4), (rate, 1, 1)), np.zeros((rate, 4, 4))
        steps[:, 0, 0], steps[:, 1, 1], steps[:, 1, 0], steps[:, 0, 1] = (
            np.cos(turns),
            np.cos(turns),
            np.sin(turns),
            -np.sin(turns),
        )
        steps[:, 0, 3], shakes[:, :3, 3] = (
            rng.normal(1 / rate, 1e-2 / rate**0.5, rate),
            rng.normal(0, jitter, (rate, 3)),
        )
        for tick, step, shake in zip(ticks.tolist(), steps, shakes, strict=True):
            pose = pose @ step
            yield OdometrySample(tick * SECOND // rate, pose + shake)


class Decisions:
    def __init__(self, folder: Path, rng: np.random.Generator) -> None:
        self.admission, self._rng = Admission(Settings(use_odom=True, map_path=str(folder))), rng
        assert self.admission.consistency is not None
        self.consistency = self.admission.consistency
        self._laps_back = 1
        self.seconds: list[float] = []
        self.offered, self.passed = {"true": 0, "false": 0}, {"true": 0, "false": 0}

    def offer(self, second: int) -> None:
        """A closure with the same spot on some earlier lap. Before one in ten comes a false one."""
        if second % STRETCH == 0:
            self._laps_back = int(self._rng.integers(1, second // LAP + 1))
        reference = second - LAP * self._laps_back
        for kind in ("false", "true") if self._rng.random() < 0.1 else ("true",):
            ends = [KeyframeRef("run", n, n * SECOND) for n in (second, reference + 40 * (kind == "false"))]
            pose = gtsam.Pose3.Expmap(np.roll(self._rng.normal(0, SIGMAS), 3)).matrix()
            self.offered[kind] += 1
            start = time.perf_counter()
            self.admission.expire(ends[0])
            with contextlib.suppress(Blocked):
                for event in self.admission.admit(
                    Closure(kind, ends[0], ends[1], pose=RelativePose(pose, np.diag(SIGMAS**2)))
                ):
                    self.passed[event.candidate_id] += event.closure is not None
            self.seconds.append(time.perf_counter() - start)

    def report(self, name: str) -> None:
        first, (median, slow, worst) = self.seconds[0] * 1000, np.percentile(self.seconds, [50, 99.9, 100]) * 1000
        counts = ", ".join(f"{self.passed[kind]} of {self.offered[kind]} {kind}" for kind in self.offered)
        times = f"first {first:.0f} ms, median {median:.1f}, 99.9% {slow:.0f}, worst {worst:.0f}"
        print(f"  {name}: {times}; forwarded {counts}; {len(self.consistency.graph)} nodes", flush=True)


def measure(hours: float, rate: int, jitter: float) -> None:
    rng, end = np.random.default_rng(0), round(hours * 3600)
    with tempfile.TemporaryDirectory() as scratch:
        gate, start = Decisions(Path(scratch), rng), time.perf_counter()
        for sample in odometry(end, rate, jitter, rng):
            gate.consistency.odometry.add(sample)
            if sample.stamp % (PERIOD * SECOND) == 0 and sample.stamp >= LAP * SECOND:
                gate.offer(sample.stamp // SECOND)
        each = (time.perf_counter() - start - sum(gate.seconds)) / end / rate
        size = sum(file.stat().st_size for file in Path(scratch).iterdir())
        memory = psutil.Process().memory_info().rss
        print(f"{hours:g} h: {size / 1e6:.1f} MB stored, {memory / 1e6:.0f} MB in memory, {each * 1e6:.0f} µs a sample")
        gate.report("closures all the way")

        gate.consistency.odometry.close()
        gate = Decisions(Path(scratch), rng)
        gate.consistency.odometry.add(OdometrySample(sample.stamp + SECOND // rate, sample.odom_T_base))
        for second in range(end - LAP, end, PERIOD):
            gate.offer(second)
        gate.report("no closure before the last lap")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=float, nargs="+", default=[1, 24])
    parser.add_argument("--rate", type=int, default=100, help="of the odometry, in hertz")
    parser.add_argument("--jitter", type=float, default=0.0, help="noise on each sample, which defeats the thinning")
    arguments = parser.parse_args()
    logging.disable()
    for hours in arguments.hours:
        measure(hours, arguments.rate, arguments.jitter)
