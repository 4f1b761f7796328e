"""A folder of images as a recording, whether plain or a known data set's."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from vpr_audit_ros.errors import AuditError, ImageError
from vpr_audit_ros.images.codec import Picture, size_of
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.sources.base import Inputs
from vpr_audit_ros.sources.depth_pairing import pairing_tolerance
from vpr_audit_ros.sources.file_source import FileSource
from vpr_audit_ros.sources.layouts import euroc, kitti, seven_scenes, tum_rgbd
from vpr_audit_ros.sources.layouts.base import Layout, image_files
from vpr_audit_ros.sources.stamps import clock_offset, nearest
from vpr_audit_ros.types import Frame

log = logging.getLogger(__name__)

_LAYOUTS = tum_rgbd, euroc, kitti, seven_scenes


class FolderSource(FileSource):
    def __init__(self, folder: Path, inputs: Inputs, settings: Settings) -> None:
        self.layout = layout = next(filter(None, (each.find(folder) for each in _LAYOUTS)), None)
        files, stamps = [file for _, file in layout.images] if layout else image_files(folder), []
        self._seconds: dict[Path, Path] = {}
        """Each image's depth image, or its right one."""
        is_stereo, unpaired = bool(inputs.right_dir), 0
        calibration = Path(inputs.intrinsics) if inputs.intrinsics else layout and layout.calibration
        if second := inputs.depth_dir or inputs.right_dir:
            self._seconds = _one_each(files, Path(second).expanduser(), "right" if is_stereo else "depth")
            if not calibration:
                raise AuditError("--depth-dir and --right-dir need --intrinsics: the cameras' calibration file")
        elif layout and calibration and (settings.use_depth or "use_depth" not in settings.model_fields_set):
            is_stereo, self._seconds = bool(layout.rights), _join_by_stamp(layout)
        if layout:
            kept = [(stamp, file) for stamp, file in layout.images if file in self._seconds or not self._seconds]
            files, stamps, unpaired = [file for _, file in kept], [stamp for stamp, _ in kept], len(files) - len(kept)
        super().__init__(folder, list(map(str, files)), stamps, inputs, settings)
        self.has_depth, self.is_stereo = bool(self._seconds), is_stereo
        if layout:
            log.info("reading %s as %s", folder, layout.name)
            self._depth_scale = self._depth_scale or layout.depth_scale
        if unpaired:
            self.notes.append(f"{unpaired} images are left out, as no depth image or right image has their stamp.")
        if calibration:
            self._calibrate(calibration, _size_of_first(files), layout.camera_name if layout else folder.name)

    def true_poses(self) -> dict[str, np.ndarray]:
        """Of the robot's base, if they come with the data set."""
        cameras = self.layout.true_poses() if self.layout else {}
        return {name: pose @ np.linalg.inv(self._mounting) for name, pose in cameras.items()}

    def frames(self) -> Iterator[tuple[str, Frame]]:
        for name, stamp in self.stamps_by_name().items():
            try:
                frame = Frame(stamp, Picture.read(Path(name)))
                second = Picture.read(self._seconds[Path(name)]) if self._seconds else None
            except ImageError as error:
                self.skip(name, error)
            else:
                yield (
                    name,
                    self._completed(replace(frame, right=second) if self.is_stereo else replace(frame, depth=second)),
                )


def _one_each(files: list[Path], folder: Path, kind: str) -> dict[Path, Path]:
    if len(seconds := image_files(folder)) != len(files):
        raise AuditError(
            f"there are {len(seconds)} {kind} images in {folder} and {len(files)} images in {files[0].parent}; "
            "each image needs one. For a data set, name its own folder"
        )
    return dict(zip(files, seconds, strict=True))


def _join_by_stamp(layout: Layout) -> dict[Path, Path]:
    seconds, tolerance = dict(layout.rights or layout.depths), pairing_tolerance(bool(layout.rights))
    times = sorted(seconds)
    found = ((file, nearest(times, stamp, tolerance)) for stamp, file in layout.images)
    joined = {file: seconds[time] for file, time in found if time is not None}
    if seconds and not joined:
        offset = clock_offset([stamp for stamp, _ in layout.images], times)
        raise AuditError(
            f"no {'right' if layout.rights else 'depth'} image is stamped within {tolerance / 1e6:g} ms of an image"
            + (f"; they are {offset}" if offset else "")
        )
    return joined


def _size_of_first(files: list[Path]) -> tuple[int, int]:
    problem = ""
    for file in files:
        try:
            return size_of(Picture.read(file))
        except ImageError as error:
            problem = problem or f"{file}: {error}"
    raise AuditError(f"no image can be used. {problem}")
