"""Listening to a robot's topics for a few seconds, through the same inputs as the nodes."""

import time
from dataclasses import dataclass, field
from typing import Any

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter
from rclpy.signals import SignalHandlerOptions

from vpr_audit_ros.bringup.topics import with_camera_infos
from vpr_audit_ros.errors import ImageError
from vpr_audit_ros.images.codec import Picture, decode_usable, size_of
from vpr_audit_ros.nodes.base import AuditNode
from vpr_audit_ros.nodes.camera import CameraInput
from vpr_audit_ros.nodes.large_images import prefer_udp
from vpr_audit_ros.nodes.odometry import OdometryInput
from vpr_audit_ros.retrieval.keyframes import make_keyframe
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import SECOND, Frame, KeyframeRef, OdometrySample

PATIENCE = 12.0
"""Seconds for discovery, and then for the inputs' own wait for a calibration."""
_ENOUGH = 10


@dataclass
class Heard:
    findings: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)


class DoctorNode(AuditNode):
    def __init__(self, has_camera: bool, **options: Any) -> None:
        super().__init__("doctor", **options)
        self._frames: list[Frame] = []
        self._samples: list[OdometrySample] = []
        self._reported: dict[str, str] = {}
        self._camera = CameraInput(self, self._hear_frame) if has_camera else None
        self._odometry = OdometryInput(self, self._samples.append) if self.settings.use_odom else None

    def report(self, kind: str, message: str, level: bytes = b"") -> None:
        self._reported[kind] = message

    def has_enough(self) -> bool:
        return all(len(heard) >= _ENOUGH for each, heard in self._inputs() if each)

    def conclude(self) -> Heard:
        silences = [
            *(self._camera.problems() if self._camera else ()),
            self._odometry.silence() if self._odometry else "",
        ]
        heard = Heard(problems=[*filter(None, silences), *self._reported.values()])
        for name, (each, messages) in zip(("images", "odometry"), self._inputs(), strict=True):
            stamps = [message.stamp for message in messages]
            if len(stamps) > 1 and stamps[-1] > stamps[0]:
                heard.findings.append(f"{name}: {(len(stamps) - 1) * SECOND / (stamps[-1] - stamps[0]):.3g} a second")
            elif len(stamps) > 1:
                heard.problems.append(f"the stamps of the {name} do not advance")
            elif each and not heard.problems:
                heard.problems.append(f"{name}: too little came in {PATIENCE:.0f} s")
        if self._frames and self._samples:
            lead = (self._samples[-1].stamp - self._frames[-1].stamp) / SECOND
            if abs(lead) > self.settings.odom_max_gap:
                heard.problems.append(f"odometry's stamps are {lead:+.1f} s from the camera's; they are on two clocks")
        if self._frames:
            self._try_keyframes(heard)
        return heard

    def _try_keyframes(self, heard: Heard) -> None:
        frames = self._frames[:: max(len(self._frames) - 1, 1)]  # the first and the last
        try:
            keyframes = [make_keyframe(frame, KeyframeRef("doctor", 0, frame.stamp)) for frame in frames]
            decode_usable(keyframes[-1].image)
        except ImageError as error:
            heard.problems.append(f"a frame cannot be used: {error}")
            return
        heard.pictures = [keyframe.image for keyframe in keyframes]
        heard.findings.append("the images are {}x{}, and can be decoded".format(*size_of(frames[-1].image)))
        if any(keyframe.is_posable for keyframe in keyframes):
            heard.findings.append("they have depth, a calibration and a mounting, so closures get a pose")
        elif self.settings.use_depth and not heard.problems:
            heard.problems.append("no image has both a depth of nearly its stamp and a calibration, so nothing closes")

    def _inputs(self) -> list[tuple[object, list]]:
        return [(self._camera, self._frames), (self._odometry, self._samples)]

    def _hear_frame(self, frame: Frame) -> None:
        self._frames = [*self._frames[1 - _ENOUGH :], frame]


def listen(topics: dict[str, str], settings: Settings) -> Heard:
    implied = {"use_depth": "depth" in topics, "stereo": "right" in topics, "use_odom": "odom" in topics}
    values = settings.changed(**{name: True for name, is_on in implied.items() if is_on}).model_dump()
    remappings = [word for pair in with_camera_infos(topics).items() for word in ("-r", "{}:={}".format(*pair))]
    prefer_udp()
    context = rclpy.Context()
    rclpy.init(args=[], context=context, signal_handler_options=SignalHandlerOptions.NO)
    try:
        parameters = [Parameter(name, value=value) for name, value in values.items()]
        node = DoctorNode(
            "image" in topics, context=context, cli_args=["--ros-args", *remappings], parameter_overrides=parameters
        )
        executor, end = SingleThreadedExecutor(context=context), time.monotonic() + PATIENCE
        executor.add_node(node)
        while not node.has_enough() and time.monotonic() < end:
            executor.spin_once(0.1)
        heard = node.conclude()
        node.destroy_node()
        return heard
    finally:
        rclpy.shutdown(context=context)
