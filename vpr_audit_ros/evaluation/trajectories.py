"""The trajectory that an optimizer would make of a run: from odometry alone, with every candidate, with the gate."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from vpr_audit_ros.evaluation.run_log import Row, RunLog
from vpr_audit_ros.evaluation.truth import Truth
from vpr_audit_ros.odometry.drift import Drift
from vpr_audit_ros.odometry.fixes import Fix
from vpr_audit_ros.odometry.log import OdometryLog
from vpr_audit_ros.odometry.pose_graph import PoseGraph
from vpr_audit_ros.odometry.uncertain import UncertainPose
from vpr_audit_ros.sources.trajectory_files import g2o_text, tum_text
from vpr_audit_ros.types import KeyframeRef, OdometrySample


@dataclass
class Maps:
    keyframes: list[KeyframeRef]
    positions: dict[str, np.ndarray]
    """Of those keyframes, by variant, aligned to the truth if there is one."""
    truth: np.ndarray | None
    errors: dict[str, float]
    files: dict[str, str]

    @property
    def ground_axes(self) -> list[int]:
        """All but the axis of least movement, which is "up" in any convention."""
        spread = np.ptp(self.positions["odometry"] if self.truth is None else self.truth, axis=0)
        return sorted(np.argsort(spread)[1:].tolist())


def align(estimate: np.ndarray, truth: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """The rigid motion that best lays one set of positions on the other."""
    left, _, right = np.linalg.svd((truth - truth.mean(0)).T @ (estimate - estimate.mean(0)))
    rotation = left @ np.diag([1, 1, np.linalg.det(left @ right)]) @ right
    return lambda positions: (positions - estimate.mean(0)) @ rotation.T + truth.mean(0)


def trajectory_error(estimate: np.ndarray, truth: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.sum((align(estimate, truth)(estimate) - truth) ** 2, 1))))


def build_maps(run_log: RunLog, samples: Sequence[OdometrySample], truth: Truth | None) -> Maps | None:
    odometry = OdometryLog(run_log.settings)
    for sample in samples:
        odometry.add(sample)
    fixes = {keyframe: fix for keyframe in _places(run_log) if (fix := odometry.locate_query(keyframe))}
    if len(fixes) < 3:
        return None
    drift = Drift(odometry.fixes, run_log.settings.trust_odom_covariance)
    stamps = [keyframe.stamp for keyframe in fixes]
    true_poses = [truth.poses.get(run_log.name(keyframe)) if truth else None for keyframe in fixes]
    known = [index for index, pose in enumerate(true_poses) if pose is not None]
    known_poses = [pose for pose in true_poses if pose is not None]
    maps = Maps(list(fixes), {}, np.array(known_poses)[:, :3, 3] if len(known) >= 3 else None, {}, {})
    if maps.truth is not None:
        maps.files["trajectory_truth.tum"] = tum_text([stamps[index] for index in known], known_poses)

    for name, rows in _variants(list(run_log.rows.values()), truth is not None).items():
        closures = [
            (row.reference, row.query, UncertainPose.of_closure(row.pose or row.loose_pose, run_log.settings))
            for row in rows
            if row.query in fixes and row.reference in fixes
        ]
        graph = PoseGraph(drift)
        for fix in fixes.values():
            graph.reach(fix)
        for reference, query, measured in closures:
            graph.add_closure(fixes[reference], fixes[query], measured)
        poses = graph.optimized(list(fixes.values()))
        positions = maps.positions[name] = np.array(poses)[:, :3, 3]
        maps.files[f"trajectory_{name}.tum"] = tum_text(stamps, poses)
        if maps.truth is not None:
            maps.errors[name] = trajectory_error(positions[known], maps.truth)
            maps.positions[name] = align(positions[known], maps.truth)(positions)
        if name == "gated":
            maps.files["pose_graph.g2o"] = _g2o(drift, fixes, poses, closures)
    return maps


def _places(run_log: RunLog) -> list[KeyframeRef]:
    """The keyframes, and between them the moments that matches name."""
    runs = list(dict.fromkeys(keyframe.run for keyframe in run_log.keyframes))
    ends = (end for row in run_log.rows.values() for end in (row.query, row.reference))
    between = {end for end in ends if end not in run_log.names and run_log.own_name(end)}
    if not between:
        return run_log.keyframes
    return sorted([*run_log.keyframes, *between], key=lambda each: (runs.index(each.run), each.stamp))


def _variants(rows: list[Row], labelled: bool) -> dict[str, list[Row]]:
    variants = {"odometry": [], "ungated": rows, "gated": [row for row in rows if row.forwarded]}
    if labelled:  # what a perfect gate would forward: each query's best true candidate, with a pose if one has it
        true = sorted((row for row in rows if row.correct), key=lambda row: (row.pose is not None, -row.rank))
        variants["true_only"] = list({row.query: row for row in true}.values())
    return variants


def _g2o(
    drift: Drift,
    fixes: dict[KeyframeRef, Fix],
    poses: list[np.ndarray],
    closures: list[tuple[KeyframeRef, KeyframeRef, UncertainPose]],
) -> str:
    keys = {keyframe: key for key, keyframe in enumerate(fixes)}
    steps = [
        (a, b, drift.between(fixes[a], fixes[b]))
        for a, b in itertools.pairwise(fixes)
        if fixes[a].track == fixes[b].track
    ]
    return g2o_text(poses, ((keys[a], keys[b], edge.pose.matrix(), edge.covariance) for a, b, edge in steps + closures))
