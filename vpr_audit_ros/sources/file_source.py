"""What folders and videos share: their calibration and odometry come in files of their own."""

from dataclasses import replace
from pathlib import Path

from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.sources.base import Inputs, Source
from vpr_audit_ros.sources.calibration_files import read_cameras
from vpr_audit_ros.sources.mounting import given_mounting
from vpr_audit_ros.sources.rig import Rig
from vpr_audit_ros.sources.stamps import clock_offset, require_camera_rate
from vpr_audit_ros.sources.trajectory_files import read_trajectory
from vpr_audit_ros.types import SECOND, Camera, Frame, OdometrySample

_FRAME = "camera"


class FileSource(Source):
    def __init__(self, path: Path, names: list[str], stamps: list[int], inputs: Inputs, settings: Settings) -> None:
        """`stamps` is empty if the files have none."""
        if inputs.topic or inputs.depth_topic or inputs.right_topic or inputs.odom_topic or settings.odom_frame:
            raise AuditError(f"{path} is no bag, so it has no topics; see --depth-dir, --right-dir and --odometry")
        super().__init__(path, len(names), has_clock=bool(stamps) and not inputs.frame_rate)
        if not self.has_clock:
            rate = _read_frame_rate(inputs.frame_rate or "1")
            stamps = [round((index + 1) * SECOND / rate) for index in range(self.length)]
        self._names, self._stamps = names, stamps
        if inputs.odometry:
            self._take_odometry(inputs)
        require_camera_rate(self._stamps, path)
        self._depth_scale, self._rig = settings.depth_scale, Rig(settings, path.name)
        self._mounting = given_mounting(settings)
        self._rig.optical_links.add(settings.base_frame, _FRAME, self._mounting)

    def names(self) -> list[str]:
        return self._names

    def stamps_by_name(self) -> dict[str, int]:
        # Never zero, which the nodes would replace with their own clock's time.
        return {name: stamp or 1 for name, stamp in zip(self._names, self._stamps, strict=True)}

    def _calibrate(self, calibration: Path | Camera, size: tuple[int, int], camera_name: str = "") -> None:
        if isinstance(calibration, Camera):
            self._rig.camera = calibration
        else:
            self._rig.camera, self._rig.right_camera = read_cameras(calibration, size, camera_name, self.is_stereo)

    def _completed(self, frame: Frame) -> Frame:
        return self._rig.calibrated(replace(frame, frame_id=_FRAME, depth_scale=self._depth_scale))

    def _take_odometry(self, inputs: Inputs) -> None:
        """Joined by stamp if both have stamps that meet. Else it has a pose for each image, and gives them its own."""
        stamps, poses = read_trajectory(Path(inputs.odometry))
        if stamps and inputs.frame_rate:
            raise AuditError(f"{inputs.odometry} has stamps of its own, so leave the frame rate out")
        is_one_each = len(poses) == self.length
        if not (self.has_clock and stamps) or (is_one_each and clock_offset(self._stamps, stamps)):
            if not is_one_each:
                raise AuditError(
                    f"there are {len(poses)} poses in {inputs.odometry} and {self.length} images in {self.path}; "
                    "each image needs one"
                )
            self.has_clock, self._stamps = self.has_clock or bool(stamps), stamps or self._stamps
        samples = zip(stamps or self._stamps, poses, strict=True)
        self.odometry = [OdometrySample(stamp or 1, pose) for stamp, pose in samples]


def _read_frame_rate(text: str) -> float:
    try:
        if 0.001 <= float(text) <= 1000:
            return float(text)
    except ValueError:
        pass
    raise AuditError(f"the frame rate is '{text}', and must be a number of frames a second from 0.001 to 1000")
