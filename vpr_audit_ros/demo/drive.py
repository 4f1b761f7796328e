"""A robot's drives through the building, written as bags. The demo's is two laps."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from vpr_audit_ros.demo.building import CAMERA_HEIGHT, CORNERS, FOCAL, HEIGHT, STYLES, WIDTH, Building
from vpr_audit_ros.evaluation.run_log import RunLog
from vpr_audit_ros.evaluation.truth import Truth
from vpr_audit_ros.evaluation.truth_files import TruthOptions
from vpr_audit_ros.geometry.poses import between, pose_from_numbers
from vpr_audit_ros.images.codec import encode_depth, encode_jpeg
from vpr_audit_ros.sources.bag_writer import BagWriter
from vpr_audit_ros.sources.base import Inputs
from vpr_audit_ros.types import SECOND, Camera

INPUTS = Inputs("/camera/image/compressed", "/camera/depth/compressed", "/camera/camera_info", "/odom")
TRUTH = TruthOptions(ground_truth_topic="/ground_truth", radius=3.0)
_STEP = 2 / 3
"""Metres from frame to frame."""
_TURN_FRAMES = 3
_PERIOD = 2 * SECOND // 3
_CAMERA_AHEAD = 0.15
_CAMERA = Camera(WIDTH, HEIGHT, (FOCAL, 0, (WIDTH - 1) / 2, 0, FOCAL, (HEIGHT - 1) / 2, 0, 0, 1))


def planar_pose(x: float, y: float, heading: float) -> np.ndarray:
    return pose_from_numbers([x, y, 0, 0, 0, math.sin(heading / 2), math.cos(heading / 2)])


def lap(building: Building, rng: np.random.Generator | None) -> Iterator[tuple[float, float, float]]:
    """Positions and headings. With `rng`, the robot strays from the centre line."""
    for corridor, (along, length) in enumerate(zip(building.directions, building.lengths, strict=True)):
        heading, following = math.atan2(*along[::-1]), building.directions[(corridor + 1) % len(STYLES)]
        turn = math.pi / 2 * (along[0] * following[1] - along[1] * following[0])
        straight = [(step * _STEP, heading) for step in range(round(length / _STEP))]
        for distance, facing in straight + [(length, heading + turn * k / _TURN_FRAMES) for k in range(_TURN_FRAMES)]:
            x, y = CORNERS[corridor] + distance * along + (rng.normal((0.22, 0.17), 0.03) if rng else 0)
            yield x, y, facing + (rng.normal(0, 0.04) if rng else 0)


def write_bag(path: Path, seed: int = 0) -> None:
    building, rng = Building(seed), np.random.default_rng(seed)
    drive = [(*pose, False) for pose in lap(building, None)] + [(*pose, True) for pose in lap(building, rng)]
    write_drive(path, building, drive, 1_700_000_000 * SECOND, rng)


def write_drive(
    path: Path,
    building: Building,
    drive: Sequence[tuple[float, float, float, bool]],
    start: int,
    rng: np.random.Generator,
) -> None:
    """`drive` has each frame's x, y and heading, and whether it is evening. Odometry starts at its origin."""
    odometry, last = np.eye(4), planar_pose(*drive[0][:3])
    with BagWriter(path) as bag:
        bag.static_transform(
            start, "base_link", "camera", pose_from_numbers([_CAMERA_AHEAD, 0, CAMERA_HEIGHT, -0.5, 0.5, -0.5, 0.5])
        )
        for index, (x, y, heading, evening) in enumerate(
            tqdm(drive, "rendering the building", unit="frame", leave=False)
        ):
            stamp, pose = start + index * _PERIOD, planar_pose(x, y, heading)
            step, last = between(last, pose), pose
            # Worn wheels: a little too far and a little to the left, with slip on top.
            slip = rng.normal(
                [0.015 * step[0, 3], 0, math.radians(0.12) * step[0, 3]], [0.01, 0.005, math.radians(0.15)]
            )
            odometry = odometry @ step @ planar_pose(*slip)
            eye = x + _CAMERA_AHEAD * math.cos(heading), y + _CAMERA_AHEAD * math.sin(heading)
            rgb, depth = building.photograph(*eye, heading, evening)
            bag.odometry(INPUTS.odom_topic, stamp, odometry)
            bag.pose(TRUTH.ground_truth_topic, stamp, pose)
            bag.camera_info(INPUTS.camera_info_topic, stamp, _CAMERA)
            bag.image(INPUTS.depth_topic, stamp, encode_depth(depth * rng.normal(1, 0.005, depth.shape)))
            bag.image(INPUTS.topic, stamp, encode_jpeg(rgb))


def look_alike_counts(run_log: RunLog, truth: Truth) -> dict[str, dict[str, int]]:
    """How many false closures between each two corridors of one style were proposed, and forwarded."""
    building = Building()
    counts = {kind: {"proposed": 0, "forwarded": 0} for kind in ("identical", "nearly_alike")}
    for row in run_log.rows.values():
        a, b = (building.corridor_at(truth.poses[run_log.name(end)][:2, 3]) for end in (row.query, row.reference))
        if a != b and STYLES[a] == STYLES[b]:
            count = counts["nearly_alike" if STYLES[a] else "identical"]
            count["proposed"] += 1
            count["forwarded"] += row.forwarded
    return counts
