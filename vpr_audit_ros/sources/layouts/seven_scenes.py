"""7-Scenes (Shotton et al., 2013): a scene's folder or one seq-NN in it, with three files a frame."""

import re
from pathlib import Path

import numpy as np

from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.geometry.poses import is_rigid
from vpr_audit_ros.sources.layouts.base import Layout, Stamped, kinect
from vpr_audit_ros.sources.tables import read_numbers
from vpr_audit_ros.storage.text_files import read_text
from vpr_audit_ros.types import SECOND

_FRAME_RATE = 30
"""In Hz. The files have no stamps, so those are made from the frame numbers."""
_SEQUENCE_GAP = 60 * SECOND
"""A scene's sequences share one world frame, and are played one after another with this pause between them."""
_COLOUR = re.compile(r"frame-(\d+)\.color\.(png|jpg)")


def find(folder: Path) -> Layout | None:
    images: Stamped = []
    for sequence in (folder, *sorted(folder.glob("seq-*"))):
        start = images[-1][0] + _SEQUENCE_GAP if images else 0
        named = ((_COLOUR.fullmatch(file.name), file) for file in sequence.glob("frame-*.color.*"))
        images += sorted((start + int(name[1]) * SECOND // _FRAME_RATE, file) for name, file in named if name)
    if not images:
        return None
    # Other data sets have borrowed this layout, and put their own camera beside the sequences.
    beside = (each / "camera-intrinsics.txt" for each in (folder, folder.resolve().parent))
    layout = Layout("7-Scenes", images, next(filter(Path.is_file, beside), kinect(585, 585, 320, 240)))
    layout.depths = [(stamp, depth) for stamp, file in images if (depth := _beside(file, "depth.png"))]
    layout.true_poses = lambda: {
        str(file): pose for _, file in images if (pose := _read_pose(_beside(file, "pose.txt"))) is not None
    }
    return layout


def _beside(image: Path, ending: str) -> Path | None:
    file = image.with_name(f"{image.name.partition('.')[0]}.{ending}")
    return file if file.is_file() else None


def _read_pose(path: Path | None) -> np.ndarray | None:
    if path is None or re.search("inf|nan", read_text(path), re.IGNORECASE):  # tracking was lost
        return None
    pose = np.array(read_numbers(path))
    if pose.shape != (4, 4) or not is_rigid(pose, 0.02):
        raise AuditError(f"{path} does not hold a rigid 4x4 pose")
    return pose
