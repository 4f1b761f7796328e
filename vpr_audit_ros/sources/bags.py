"""Streaming messages out of ROS 1 and ROS 2 bags, damaged ones included."""

import contextlib
import shutil
import tempfile
import weakref
from collections.abc import Collection, Iterator
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import yaml
from mcap.records import Channel, Message, Schema
from mcap.stream_reader import StreamReader
from natsort import natsorted
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.geometry.poses import StaticFrames
from vpr_audit_ros.images.zstd_transport import ZSTD_MAGIC, zstd
from vpr_audit_ros.sources.earlier_messages import DEFINITIONS
from vpr_audit_ros.sources.from_ros import read_links

_SUFFIXES = (".bag", ".mcap", ".db3", ".mcap.zstd", ".db3.zstd")
_OTHER_PACKAGES = {
    "tf2_msgs/msg/TFMessage": "geometry_msgs/TransformStamped[] transforms",
    "foxglove_msgs/msg/CompressedVideo": "time timestamp\nstring frame_id\nuint8[] data\nstring format",
    "ffmpeg_image_transport_msgs/msg/FFMPEGPacket": (
        "std_msgs/Header header\nint32 width\nint32 height\nstring encoding\nuint64 pts\nuint8 flags\n"
        "bool is_bigendian\nuint8[] data"
    ),
}
_Record = tuple[str, int, bytes]


def bag_files(path: Path) -> list[Path]:
    """A bag's storage files, if the path is a bag. metadata.yaml is too often lost or wrong to rely on."""
    files = natsorted(path.iterdir()) if path.is_dir() else [path]
    found = [file for file in files if file.name.lower().endswith(_SUFFIXES) and not file.name.startswith(".")]
    return [file for file in found if file.suffix != ".zstd" or file.with_suffix("") not in found]


@cache
def typestore(ros1: bool, release: str = "") -> Any:
    """Only types that we know are ever read, so a bag's own definitions, missing or unknown, do not matter."""
    store = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_JAZZY)
    for name in _OTHER_PACKAGES.keys() - store.types.keys():
        store.register(get_types_from_msg(_OTHER_PACKAGES[name], name))
    if not ros1:
        package = Path(__file__).parents[1]
        for file in [*package.parent.glob("msg/*.msg"), *package.glob("definitions/*.msg")]:  # a checkout, or installed
            text = DEFINITIONS.get(release, {}).get(file.stem) or file.read_text()
            store.register(get_types_from_msg(text, f"vpr_audit_ros/msg/{file.stem}"))
    return store


def _deserialize_cdr(data: bytes, kind: str) -> Any:
    *newer, oldest = "", *DEFINITIONS
    for release in newer:
        with contextlib.suppress(Exception):  # the generated deserializers raise whatever bad bytes lead to
            return typestore(False, release).deserialize_cdr(data, kind)
    return typestore(False, oldest).deserialize_cdr(data, kind)


class Bag:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.types: dict[str, str] = {}
        self.counts: dict[str, int] = {}
        self.damage: list[str] = []
        """Why what is read may be only part of the recording."""
        self._files: list[tuple[Path, bool]] = []
        for file in bag_files(path):
            self._survey(self._unpacked(file) if file.suffix == ".zstd" else file)
        self._compare_with_metadata()
        if not self._files:
            raise AuditError(f"cannot read the bag {path}: {'; '.join(self.damage) or 'it has no storage files'}")

    def messages(self, topics: Collection[str]) -> Iterator[tuple[str, int, Any]]:
        """Topic, time of recording and message. The message is None if it is damaged."""
        for file, intact in self._files:
            ros1 = file.suffix.lower() == ".bag"
            deserialize = typestore(ros1).deserialize_ros1 if ros1 else _deserialize_cdr
            for topic, time, data in self._until_damage(
                file, _indexed(file, topics) if intact else self._scanned(file)
            ):
                if topic in topics:
                    try:
                        message = deserialize(
                            zstd.decompress(data) if data[:4] == ZSTD_MAGIC else data, self.types[topic]
                        )
                    except Exception:
                        message = None
                        self._note(f"some messages on {topic} are damaged")
                    yield topic, time, message

    @cached_property
    def static_frames(self) -> StaticFrames:
        tree = StaticFrames()
        for _, _, message in self.messages([topic for topic in self.types if topic.endswith("tf_static")]):
            read_links(message.transforms if message else [], tree)
        return tree

    def _unpacked(self, file: Path) -> Path:
        scratch = tempfile.mkdtemp(prefix="vpr_audit_bag_")
        weakref.finalize(self, shutil.rmtree, scratch, ignore_errors=True)
        target = Path(scratch, file.stem)
        try:
            with zstd.open(file) as packed, target.open("wb") as plain:
                shutil.copyfileobj(packed, plain)
        except (EOFError, zstd.ZstdError) as error:
            self._note(f"{file.name} is damaged: {error}")
        return target

    def _survey(self, file: Path) -> None:
        try:
            with _reader(file) as reader:
                for connection in reader.connections:
                    self.types[connection.topic] = connection.msgtype
                    self.counts[connection.topic] = self.counts.get(connection.topic, 0) + connection.msgcount
            self._files.append((file, True))
        except Exception as error:  # rosbags passes on those of SQLite and of struct
            if file.suffix.lower() != ".mcap":
                self._note(f"{file.name} cannot be opened: {error}")
                return
            # rosbags needs the index at the file's end, which a recorder that was killed never wrote.
            self._files.append((file, False))
            for topic, _, _ in self._until_damage(file, self._scanned(file)):
                self.counts[topic] = self.counts.get(topic, 0) + 1

    def _scanned(self, file: Path) -> Iterator[_Record]:
        schemas: dict[int, str] = {}
        topics: dict[int, str] = {}
        with file.open("rb") as stream:
            for record in StreamReader(stream).records:
                if isinstance(record, Schema):
                    schemas[record.id] = record.name
                elif isinstance(record, Channel):
                    topics[record.id] = record.topic
                    self.types[record.topic] = schemas.get(record.schema_id, "unknown")
                elif isinstance(record, Message):
                    yield topics[record.channel_id], record.log_time, record.data

    def _until_damage(self, file: Path, records: Iterator[_Record]) -> Iterator[_Record]:
        try:
            yield from records
        except Exception as error:  # each storage library has its own kinds
            self._note(f"{file.name} is cut short or damaged ({type(error).__name__}); only its start was read")

    def _compare_with_metadata(self) -> None:
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError, yaml.YAMLError):
            metadata = yaml.safe_load((self.path / "metadata.yaml").read_text())["rosbag2_bagfile_information"]
            if (declared := metadata["message_count"]) > (found := sum(self.counts.values())):
                self._note(f"metadata.yaml declares {declared} messages, and the files hold {found}")

    def _note(self, damage: str) -> None:
        if damage not in self.damage:
            self.damage.append(damage)


def _reader(file: Path) -> Any:
    return rosbag1.Reader(file) if file.suffix.lower() == ".bag" else rosbag2.Reader(file)


def _indexed(file: Path, topics: Collection[str]) -> Iterator[_Record]:
    with _reader(file) as reader:
        if connections := [connection for connection in reader.connections if connection.topic in topics]:
            for connection, time, data in reader.messages(connections):
                yield connection.topic, time, data
