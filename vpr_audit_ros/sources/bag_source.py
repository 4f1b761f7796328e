"""A bag's input topics as a recording. Recorded decisions and closures are never read."""

import contextlib
import logging
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from vpr_audit_ros.bringup.topics import IMAGE_TYPES, camera_info_beside, with_each_transport, without_transport
from vpr_audit_ros.errors import AuditError, ImageError
from vpr_audit_ros.images.codec import unpacked
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.sources.bags import Bag
from vpr_audit_ros.sources.base import Inputs, Source
from vpr_audit_ros.sources.depth_pairing import DepthPairing
from vpr_audit_ros.sources.from_ros import read_camera, read_image, read_match, stamp_in
from vpr_audit_ros.sources.image_stream import ImageStream, format_of, frame_id_of
from vpr_audit_ros.sources.odometry_frames import OdometryFrames
from vpr_audit_ros.sources.rig import Rig
from vpr_audit_ros.types import Camera, Frame, Match, OdometrySample

log = logging.getLogger(__name__)

_TF_TYPE, _INFO_TYPE = "tf2_msgs/msg/TFMessage", "sensor_msgs/msg/CameraInfo"
MATCH_TYPE = "vpr_audit_ros/msg/Match"


def topics_of(bag: Bag, types: Collection[str]) -> list[str]:
    return sorted(topic for topic, kind in bag.types.items() if kind in types and bag.counts.get(topic))


def find_topic(bag: Bag, name: str, types: Collection[str], what: str, is_depth: bool = False) -> str:
    choices = {topic.lstrip("/"): topic for topic in topics_of(bag, types)}
    for topic in with_each_transport(name.lstrip("/"), is_depth):
        if topic in choices:
            return choices[topic]
    raise AuditError(f"{bag.path} has no {what} on '{name}'. {_contents(bag)}")


def first_message(bag: Bag, topic: str) -> Any:
    message = next((message for _, _, message in bag.messages([topic]) if message is not None), None)
    if message is None:
        raise AuditError(f"no message on {topic} in {bag.path} can be read. {'; '.join(bag.damage)}")
    return message


def odometry_in(bag: Bag, inputs: Inputs, settings: Settings) -> list[OdometrySample]:
    """Empty if none was asked for."""
    if not (inputs.odom_topic or settings.odom_frame):
        return []
    topic = find_topic(bag, inputs.odom_topic or "/tf", ["nav_msgs/msg/Odometry", _TF_TYPE], "odometry")
    frames = OdometryFrames(settings, bag.static_frames)
    messages = (message for _, _, message in bag.messages([topic]) if message is not None)
    if bag.types[topic] != _TF_TYPE:
        samples = list(map(frames.of_message, messages))
    elif not (samples := [sample for message in messages for sample in frames.of_links(message.transforms)]):
        origin = settings.odom_frame or "any frame"
        raise AuditError(f"{topic} has no transform from {origin} to {settings.base_frame}; see odom_frame, base_frame")
    if frames.doubt:
        log.warning("%s", frames.doubt)
    return samples


def matches_in(bag: Bag, name: str = "") -> list[Match]:
    topics = topics_of(bag, [MATCH_TYPE])
    topic = find_topic(bag, name or (topics[0] if len(topics) == 1 else "matches"), [MATCH_TYPE], "matches")
    return [read_match(message) for _, _, message in bag.messages([topic]) if message is not None]


def stamp_of(message: Any, recorded: int) -> int:
    """Never zero, which the nodes would replace with their own clock's time."""
    return stamp_in(message) or recorded or 1


def _contents(bag: Bag) -> str:
    listing = ", ".join(f"{topic} ({bag.types[topic]}, {bag.counts.get(topic, 0)})" for topic in sorted(bag.types))
    summary = f"Its topics, with types and counts: {listing}." if any(bag.counts.values()) else "It holds no messages."
    return " ".join([summary, *(f"Note that {damage}." for damage in bag.damage)])


def _is_depth(bag: Bag, topic: str) -> bool:
    message = first_message(bag, topic)
    kind = format_of(message).lower()
    with contextlib.suppress(ImageError):
        kind = getattr(unpacked(read_image(message)), "encoding", kind).lower()
    return "depth" in kind or kind == "32fc1" or "depth" in topic.lower()


def _choose_camera(bag: Bag, inputs: Inputs) -> str:
    if inputs.topic:
        return find_topic(bag, inputs.topic, IMAGE_TYPES, "images")
    right = without_transport(inputs.right_topic).lstrip("/")
    bases = {without_transport(topic) for topic in topics_of(bag, IMAGE_TYPES) if not _is_depth(bag, topic)}
    cameras = sorted(base for base in bases if not base.endswith("audit_image") and base.lstrip("/") != right)
    if not cameras:
        raise AuditError(f"{bag.path} has no camera images. {_contents(bag)}")
    if len(cameras) > 1:
        raise AuditError(
            f"{bag.path} has several cameras; choose one with --topic (image_topic in launch): {', '.join(cameras)}"
        )
    return find_topic(bag, cameras[0], IMAGE_TYPES, "images")


class BagSource(Source):
    def __init__(self, bag: Bag, inputs: Inputs, settings: Settings) -> None:
        if inputs.depth_dir or inputs.right_dir or inputs.odometry:
            raise AuditError(
                "--depth-dir, --right-dir and --odometry are for image folders; "
                "a bag takes --depth-topic, --right-topic and --odom-topic"
            )
        if inputs.frame_rate:
            raise AuditError("a frame rate is for image folders; a bag has its own stamps")
        self.bag, self._topic = bag, _choose_camera(bag, inputs)
        second = inputs.depth_topic or inputs.right_topic
        super().__init__(Path(bag.path), bag.counts[self._topic], odometry_in(bag, inputs, settings), bool(second))
        self.is_stereo, self.damage, self.has_clock = bool(inputs.right_topic), bag.damage, True
        self._second_topic = second and find_topic(
            bag, second, IMAGE_TYPES, "right images" if self.is_stereo else "depth images", not self.is_stereo
        )
        self._rig, self._depth_scale = None, settings.depth_scale
        if self.has_depth or (self.odometry and inputs.camera_info_topic):
            self._rig = self._read_rig(inputs, settings)
        elif self.odometry:
            with contextlib.suppress(AuditError):  # with no calibration, closures are tested on position alone
                self._rig = self._read_rig(inputs, settings)

    def names(self) -> list[str]:
        messages = self.bag.messages([self._topic])
        return [str(stamp_of(message, time)) for _, time, message in messages if message is not None]

    def stamps_by_name(self) -> dict[str, int]:
        return {name: int(name) for name in self.names()}

    def frames(self) -> Iterator[tuple[str, Frame]]:
        pairing = DepthPairing(self.has_depth, self.is_stereo)
        for topic, frame in self._images():
            if topic == self._topic:
                pairing.add_frame(replace(frame, depth_scale=self._depth_scale))
            else:
                pairing.add_depth(frame.stamp, frame.image)
            yield from map(self._named, pairing.take())
        yield from map(self._named, pairing.take(everything=True))

    def _named(self, frame: Frame) -> tuple[str, Frame]:
        return str(frame.stamp), self._rig.calibrated(frame) if self._rig else frame

    def _images(self) -> Iterator[tuple[str, Frame]]:
        streams, count, given = {topic: ImageStream() for topic in (self._topic, self._second_topic)}, 0, 0
        for topic, time, message in self.bag.messages(streams):
            count += topic == self._topic
            try:
                if message is None:
                    raise ImageError("the message is damaged")
                frames = streams[topic].read(message, stamp_of(message, time))
            except ImageError as error:
                if topic == self._topic:
                    self.skip(str(time), error)
                continue
            given += len(frames) if topic == self._topic else 0
            yield from ((topic, frame) for frame in frames)
        last = {topic: stream.finish() for topic, stream in streams.items()}
        yield from ((topic, frame) for topic, frames in last.items() for frame in frames)
        if not (given or last[self._topic]) and self.unusable < count:
            raise AuditError(f"the video on {self._topic} in {self.path} has no key frame, so none can be decoded")
        if count < self.length:
            self.damage.append(f"{self._topic} declares {self.length} images, and {count} could be read")
            self.length = count

    def _read_rig(self, inputs: Inputs, settings: Settings) -> Rig:
        rig = Rig(settings, self._topic)
        rig.tree, rig.camera = self.bag.static_frames, self._read_camera(inputs.camera_info_topic, self._topic)
        if self.is_stereo:
            rig.right_camera = self._read_camera(inputs.right_camera_info_topic, self._second_topic)
        elif self.has_depth:
            rig.depth_frame = frame_id_of(first_message(self.bag, self._second_topic))
        if flaw := rig.flaw(frame_id_of(first_message(self.bag, self._topic))):
            raise AuditError(f"{self.bag.path} can give no poses: {flaw}")
        return rig

    def _read_camera(self, name: str, image_topic: str) -> Camera:
        choices = topics_of(self.bag, [_INFO_TYPE])
        name = name or (choices[0] if len(choices) == 1 and not self.is_stereo else camera_info_beside(image_topic))
        return read_camera(first_message(self.bag, find_topic(self.bag, name, [_INFO_TYPE], "CameraInfo")))
