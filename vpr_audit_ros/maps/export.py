"""A stored map as JPEG, PNG, CSV and TUM files."""

import contextlib
import csv
import math
from collections import defaultdict
from pathlib import Path
from urllib.parse import quote

import numpy as np

from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.geometry.poses import numbers_of, pose_to_numbers
from vpr_audit_ros.maps.store import ChainPose, KeyframeStore
from vpr_audit_ros.odometry.log import OdometryLog
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.sources.trajectory_files import tum_text
from vpr_audit_ros.storage.output_files import (
    CLOSURE_COLUMNS,
    POSE_COLUMNS,
    as_text,
    make_folder,
    pose_cells,
    whole_file,
)
from vpr_audit_ros.types import Keyframe, KeyframeRef

_KEYFRAME_COLUMNS = (
    *("name", "run", "id", "stamp", "image", "depth", "frame", *POSE_COLUMNS),
    *("width", "height", "fx", "fy", "cx", "cy", "distortion_model", "distortion", "camera_mounting"),
)


def export_map(folder: Path, out: Path, settings: Settings) -> int:
    """The number of keyframes."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise AuditError(f"{out} is not empty; export into a new folder")
    with (
        contextlib.closing(KeyframeStore(str(folder), None, read_only=True)) as store,
        contextlib.closing(OdometryLog(settings.changed(map_read_only=True), str(folder))) as odometry,
    ):
        make_folder(out)
        _write_closures(store, out)
        _write_keyframes(store, odometry, out)
        return len(store)


def _write_closures(store: KeyframeStore, out: Path) -> None:
    with whole_file(out / "closures.csv") as file:
        writer = csv.writer(file)
        writer.writerow([*CLOSURE_COLUMNS, "confidence", "covariance"])
        for closure in store.closures:
            pose, confidence = closure.pose, "" if math.isnan(closure.confidence) else closure.confidence
            names = [as_text(end.name) for end in (closure.query, closure.reference)]
            covariance = " ".join(map(str, pose.covariance.ravel())) if pose else ""
            writer.writerow([*names, *pose_cells(numbers_of(pose) if pose else None), confidence, covariance])


def _write_keyframes(store: KeyframeStore, odometry: OdometryLog, out: Path) -> None:
    trajectories: dict[str, dict[KeyframeRef, np.ndarray]] = defaultdict(dict)
    with whole_file(out / "keyframes.csv") as file:
        writer = csv.writer(file)
        writer.writerow(_KEYFRAME_COLUMNS)
        for row, ref, _, _ in store.entries():
            keyframe = store.keyframe(row)
            frame, pose = _locate(keyframe, store.chain_pose(row), odometry)
            if pose is not None:
                trajectories[frame][ref] = pose
            cells = [as_text(ref.name), as_text(ref.run), ref.id, ref.stamp, *_write_images(keyframe, out), frame]
            writer.writerow([*cells, *pose_cells(None if pose is None else pose_to_numbers(pose)), *_lens(keyframe)])
    for frame, poses in trajectories.items():
        with whole_file(out / f"poses_{frame}.tum") as file:
            file.write(tum_text([ref.stamp for ref in poses], list(poses.values())))


def _locate(keyframe: Keyframe, chained: ChainPose | None, odometry: OdometryLog) -> tuple[str, np.ndarray | None]:
    """The frame, and the base's pose in it."""
    if fix := odometry.locate(keyframe.ref):
        return f"odometry{fix.track}", fix.pose
    if chained and keyframe.is_posable:
        return f"depth{chained.origin}", chained.pose @ np.linalg.inv(np.asarray(keyframe.base_T_camera))
    return "", None


def _write_images(keyframe: Keyframe, out: Path) -> list[str]:
    # Another system names its own runs, and may put anything into them.
    stem, paths = f"{quote(keyframe.ref.run, safe='').replace('.', '%2E') or '_'}/{keyframe.ref.id:06d}", []
    for picture, path in ((keyframe.image, f"images/{stem}.jpg"), (keyframe.depth, f"depth/{stem}.png")):
        paths.append(path if picture else "")
        if picture:
            make_folder((out / path).parent)
            (out / path).write_bytes(picture.data)
    return paths


def _lens(keyframe: Keyframe) -> list[object]:
    if (camera := keyframe.camera) is None:
        return [""] * 9
    fx, _, cx, _, fy, cy, *_ = camera.matrix
    mounting = pose_to_numbers(np.asarray(keyframe.base_T_camera)) if keyframe.is_posable else []
    lists = (as_text(" ".join(map(str, numbers))) for numbers in (camera.distortion, mounting))
    return [camera.width, camera.height, fx, fy, cx, cy, as_text(camera.distortion_model), *lists]
