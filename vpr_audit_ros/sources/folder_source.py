"""An image folder as a recording."""

from collections.abc import Iterator
from pathlib import Path

from natsort import natsorted, ns

from vpr_audit_ros.errors import AuditError, ImageError
from vpr_audit_ros.images import Picture, size_of
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.sources.base import Inputs, Source
from vpr_audit_ros.sources.calibration_files import read_cameras
from vpr_audit_ros.sources.mounting import given_mounting
from vpr_audit_ros.sources.trajectory_files import read_trajectory
from vpr_audit_ros.types import SECOND, Camera, Frame, OdometrySample

_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm"}


def image_files(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise AuditError(f"{folder} is not a folder")
    files = [file for file in folder.iterdir() if file.suffix.lower() in _SUFFIXES and not file.name.startswith(".")]
    if not files:
        inside = ", ".join(sorted(child.name for child in folder.iterdir() if child.is_dir())[:10])
        raise AuditError(f"{folder} holds no images and is no bag" + (f"; its folders are {inside}" if inside else ""))
    return natsorted(files, key=lambda file: file.name, alg=ns.IGNORECASE)


class FolderSource(Source):
    """Frames come at the frame rate, or at the stamps of the odometry file, which has a line for each."""

    def __init__(self, folder: Path, inputs: Inputs, settings: Settings) -> None:
        if inputs.topic or inputs.depth_topic or inputs.right_topic or inputs.odom_topic or settings.odom_frame:
            raise AuditError(
                f"{folder} is an image folder, which has no topics; see --depth-dir, --right-dir and --odometry"
            )
        self.files = image_files(folder)
        super().__init__(folder, len(self.files), has_depth=bool(inputs.depth_dir or inputs.right_dir))
        self.is_stereo, self._mounting = bool(inputs.right_dir), given_mounting(settings)
        rate = _read_frame_rate(inputs.frame_rate or "1")
        self.stamps = [round((index + 1) * SECOND / rate) for index in range(self.length)]
        if inputs.odometry:
            stamps, poses = read_trajectory(Path(inputs.odometry))
            self._require_one_each(len(poses), f"poses in {inputs.odometry}")
            if stamps and inputs.frame_rate:
                raise AuditError(f"{inputs.odometry} has stamps of its own, so leave the frame rate out")
            self.has_clock = bool(stamps)
            # Never zero, which the nodes would replace with their own clock's time.
            self.stamps = [stamp or 1 for stamp in stamps or self.stamps]
            self.odometry = [OdometrySample(stamp, pose) for stamp, pose in zip(self.stamps, poses, strict=True)]
        self._seconds: list[Path] = []
        """Depth images, or right ones."""
        self._camera: Camera | None = None
        self._right_camera: Camera | None = None
        if second := inputs.depth_dir or inputs.right_dir:
            self._seconds = image_files(Path(second))
            self._require_one_each(len(self._seconds), f"{'right' if self.is_stereo else 'depth'} images in {second}")
            if not inputs.intrinsics:
                raise AuditError("--depth-dir and --right-dir need --intrinsics: the 3x3 camera matrix, or a calib.txt")
        if inputs.intrinsics:
            try:
                size = size_of(Picture.read(self.files[0]))
            except ImageError as error:
                raise AuditError(f"{self.files[0]}: {error}") from None
            self._camera, self._right_camera = read_cameras(Path(inputs.intrinsics), size, folder.name, self.is_stereo)

    def names(self) -> list[str]:
        return list(map(str, self.files))

    def stamps_by_name(self) -> dict[str, int]:
        return dict(zip(self.names(), self.stamps, strict=True))

    def frames(self) -> Iterator[tuple[str, Frame]]:
        for index, file in enumerate(self.files):
            try:
                second = Picture.read(self._seconds[index]) if self._seconds else None
                depth, right = (None, second) if self.is_stereo else (second, None)
                frame = Frame(
                    self.stamps[index],
                    Picture.read(file),
                    "camera",
                    depth,
                    self._camera,
                    self._mounting,
                    right,
                    self._right_camera,
                )
            except ImageError as error:
                self.skip(str(file), error)
            else:
                yield str(file), frame

    def _require_one_each(self, count: int, what: str) -> None:
        if count != self.length:
            raise AuditError(f"there are {count} {what} and {self.length} images in {self.path}; each image needs one")


def _read_frame_rate(text: str) -> float:
    try:
        if 0.001 <= float(text) <= 1000:
            return float(text)
    except ValueError:
        pass
    raise AuditError(f"the frame rate is '{text}', and must be a number of frames a second from 0.001 to 1000")
