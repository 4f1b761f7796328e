"""TUM, KITTI and g2o files."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.poses import pose_from_numbers, pose_to_numbers, swap_halves
from vpr_audit_ros.sources.tables import read_numbers
from vpr_audit_ros.types import SECOND


def read_trajectory(path: Path) -> tuple[list[int], list[np.ndarray]]:
    """Stamps and poses. A KITTI file has no stamps."""
    rows = read_numbers(path)
    if rows and len(rows[0]) == 8:
        return [int(row[0] * SECOND) for row in rows], [pose_from_numbers(np.array(row[1:], float)) for row in rows]
    if rows and len(rows[0]) == 12:
        return [], [np.array([*row, 0, 0, 0, 1], float).reshape(4, 4) for row in rows]
    raise AuditError(f"{path} is not a trajectory: TUM has 8 numbers a line, and KITTI has 12")


def _words(numbers: Iterable[float]) -> str:
    return " ".join(f"{number:.9g}" for number in numbers)


def tum_text(stamps: Sequence[int], poses: Sequence[np.ndarray]) -> str:
    lines = (
        f"{stamp // SECOND}.{stamp % SECOND:09d} {' '.join(f'{number:.7f}' for number in pose_to_numbers(pose))}\n"
        for stamp, pose in zip(stamps, poses, strict=True)
    )
    return "".join(lines)


def g2o_text(poses: Sequence[np.ndarray], edges: Iterable[tuple[int, int, np.ndarray, np.ndarray]]) -> str:
    """An edge is two vertices, the second's pose in the first, and a covariance with rotation first."""
    lines = [f"VERTEX_SE3:QUAT {key} {_words(pose_to_numbers(pose))}" for key, pose in enumerate(poses)]
    for a, b, pose, covariance in edges:
        information = np.linalg.inv(swap_halves(covariance))
        lines.append(f"EDGE_SE3:QUAT {a} {b} {_words(pose_to_numbers(pose))} {_words(information[np.triu_indices(6)])}")
    return "\n".join(lines) + "\n"
