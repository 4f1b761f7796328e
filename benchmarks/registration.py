"""Poses between nearby real frames: from depth or stereo, and from one camera in the odometry test.

./run exec python benchmarks/registration.py DATA_DIR [--pairs 120]
"""

import argparse
import contextlib
import itertools
import math
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import gtsam
import numpy as np

from vpr_audit_ros.errors import NoPose
from vpr_audit_ros.gate.admission import Admission
from vpr_audit_ros.gate.blocking import Blocked
from vpr_audit_ros.gate.registration import with_bearing
from vpr_audit_ros.geometry.poses import angle_of, between, distance_of
from vpr_audit_ros.geometry.registration import register
from vpr_audit_ros.models.dino import load_patch_model
from vpr_audit_ros.models.matching import partners_of
from vpr_audit_ros.odometry.uncertain import UncertainPose
from vpr_audit_ros.retrieval.keyframes import make_keyframe
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.sources.base import Inputs
from vpr_audit_ros.sources.opening import open_source
from vpr_audit_ros.sources.trajectory_files import read_trajectory
from vpr_audit_ros.types import PATCHES, SECOND, Closure, Keyframe, KeyframeRef, OdometrySample

NO_MASK = np.zeros(PATCHES, bool)
REACH = {"7scenes-redkitchen": 0.7, "euroc-stereo": 1.5, "kitti-stereo": 5.0}
OFFSETS, LOOP = (0, 5, 10, 20, 40), 200
"""Metres by which a closure is false, and the length of the square that the simulated odometry drives first."""


def open_rig(data: Path, name: str) -> tuple[list[Keyframe], list[np.ndarray]]:
    folder = data / name
    if "stereo" in name:
        images, truth, inputs = (
            "images",
            "poses.txt",
            Inputs(right_dir=f"{folder}/right", intrinsics=f"{folder}/calib.txt"),
        )
    else:
        images, truth = "rgb", "groundtruth_tum.txt"
        inputs = Inputs(depth_dir=f"{folder}/depth", intrinsics=f"{folder}/camera-intrinsics.txt")
    frames = open_source(folder / images, inputs, Settings()).frames()
    keyframes = [make_keyframe(frame, KeyframeRef("run", n, n)) for n, (_, frame) in enumerate(frames)]
    return keyframes, read_trajectory(folder / truth)[1]


def nearby_pairs(poses: list[np.ndarray], reach: float, count: int) -> list[tuple[int, int]]:
    steps = {(q, r): between(poses[r], poses[q]) for q, r in np.ndindex(len(poses), len(poses))}
    near = [
        pair
        for pair, step in steps.items()
        if reach / 7 < distance_of(step) < reach and angle_of(step) < math.radians(30)
    ]
    return sorted(near[n] for n in np.random.default_rng(1).permutation(len(near))[:count])


def metric(name: str, keyframes: list[Keyframe], poses: list[np.ndarray], pairs: list[tuple[int, int]]) -> None:
    model = load_patch_model(Settings())
    patches = [model.extract(keyframe.image.rgb()).patches for keyframe in keyframes]
    for seeds in ("patches", "SIFT"):
        found, start = [], time.perf_counter()
        for q, r in pairs:
            with contextlib.suppress(NoPose):
                partners = partners_of(patches[q], [patches[r]])[0] if seeds == "patches" else None
                result, true = register(keyframes[q], keyframes[r], NO_MASK, partners), between(poses[r], poses[q])
                error = between(true, result.cameras)
                chi2 = UncertainPose(gtsam.Pose3(result.cameras), result.covariance).chi2(
                    UncertainPose(gtsam.Pose3(true), np.zeros((6, 6)))
                )
                found.append(
                    (
                        100 * distance_of(error),
                        math.degrees(angle_of(error)),
                        distance_of(error) / distance_of(true),
                        chi2,
                    )
                )
        each, (cm, degrees, shares, chi2s) = (time.perf_counter() - start) / len(pairs), np.transpose(found)
        errors = f"{np.median(cm):.1f} cm, {np.median(degrees):.1f}° | {cm.max():.0f} cm, {shares.max():.1%}"
        rest = f"{np.mean(chi2s < 12.59):.0%} | {each * 1000:.0f} ms"
        print(f"| {name} | {seeds} | {len(found)} of {len(pairs)} | {errors} | {rest} |", flush=True)


def is_blocked(closure: Closure, odometry_says: np.ndarray) -> bool:
    """The robot has driven round a square since the reference, with no closure on the way."""
    admission = Admission(Settings(use_odom=True))
    assert admission.consistency is not None
    corners = np.array([(0, 0, 0), (0, 0, LOOP / 4), (LOOP / 4, 0, LOOP / 4), (LOOP / 4, 0, 0), odometry_says[:3, 3]])
    way = np.concatenate([np.linspace(a, b, 40, endpoint=False) for a, b in itertools.pairwise(corners)])
    turn = gtsam.Rot3.Logmap(gtsam.Rot3(odometry_says[:3, :3]))
    for n, position in enumerate([*way, corners[-1]]):
        pose = gtsam.Pose3(gtsam.Rot3.Expmap(turn * n / len(way)), position + 100)
        admission.consistency.odometry.add(OdometrySample(n * SECOND, pose.matrix()))
    ends = KeyframeRef("run", len(way), len(way) * SECOND), KeyframeRef("run", 0, 0)
    try:
        return not admission.admit(replace(closure, query=ends[0], reference=ends[1]))
    except Blocked:
        return True


def one_camera(name: str, keyframes: list[Keyframe], poses: list[np.ndarray], pairs: list[tuple[int, int]]) -> None:
    """Real views of one place stand for a perfect twin: SIMULATED odometry puts the query somewhere else."""
    rng, blocked, bearings = np.random.default_rng(0), Counter[tuple[str, int]](), 0
    for q, r in pairs:
        bare = Closure("a", keyframes[q].ref, keyframes[r].ref)
        closure = with_bearing(bare, replace(keyframes[q], depth=None), replace(keyframes[r], depth=None), NO_MASK, 2.0)
        bearings += closure.bearing is not None
        for offset in OFFSETS:
            way, true = rng.uniform(0, 2 * math.pi), between(poses[r], poses[q])
            true[:3, 3] += offset * np.array([math.cos(way), 0, math.sin(way)])
            turned = true @ gtsam.Pose3(gtsam.Rot3.Ry(math.pi / 2), np.zeros(3)).matrix()
            for kind, pair in {
                "position alone": (bare, true),
                "parallel": (closure, true),
                "turned": (closure, turned),
            }.items():
                blocked[kind, offset] += is_blocked(*pair)
    for kind in ("position alone", "parallel", "turned"):
        shares = " | ".join(f"{blocked[kind, offset] / len(pairs):.0%}" for offset in OFFSETS)
        print(f"| {name}, {bearings} of {len(pairs)} with a rotation | {kind} | {shares} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--pairs", type=int, default=120)
    arguments = parser.parse_args()
    rigs = {name: open_rig(arguments.data, name) for name in REACH}
    for part, heading in (
        (
            metric,
            "Seeds | Registered | Median error | Worst, and as a share of the distance | In the 95% region | Time",
        ),
        (one_camera, f"Twin | Blocked, by metres off: {OFFSETS}"),
    ):
        print(f"| Set | {heading} |")
        for name, (keyframes, poses) in rigs.items():
            part(name, keyframes, poses, nearby_pairs(poses, REACH[name], arguments.pairs))
