"""Writing standard messages to a ROS 2 bag, with no ROS."""

from pathlib import Path
from typing import Any

import numpy as np
from rosbags.rosbag2 import StoragePlugin, Writer

from vpr_audit_ros.geometry.poses import pose_to_numbers
from vpr_audit_ros.images.codec import Picture, RawImage
from vpr_audit_ros.sources.bags import typestore
from vpr_audit_ros.types import SECOND, Camera


def make(kind: str, *fields: Any) -> Any:
    """A message of a type such as `std_msgs/String`, from its fields in order."""
    return typestore(False).types[kind.replace("/", "/msg/")](*fields)


def header(stamp: int, frame_id: str) -> Any:
    return make("std_msgs/Header", make("builtin_interfaces/Time", *divmod(stamp, SECOND)), frame_id)


def _pose(pose: np.ndarray, kind: str = "Pose", point: str = "Point") -> Any:
    numbers = pose_to_numbers(pose)
    parts = make(f"geometry_msgs/{point}", *numbers[:3]), make("geometry_msgs/Quaternion", *numbers[3:])
    return make(f"geometry_msgs/{kind}", *parts)


class BagWriter:
    def __init__(self, path: Path, storage: StoragePlugin = StoragePlugin.MCAP) -> None:
        self.writer = Writer(path, version=8, storage_plugin=storage)
        self._connections: dict[str, Any] = {}

    def __enter__(self) -> "BagWriter":
        self.writer.open()
        return self

    def __exit__(self, *_: object) -> None:
        self.writer.close()

    def write(self, topic: str, time: int, message: Any) -> None:
        kind, store = message.__msgtype__, typestore(False)
        if topic not in self._connections:
            self._connections[topic] = self.writer.add_connection(topic, kind, typestore=store)
        self.writer.write(self._connections[topic], time, store.serialize_cdr(message, kind))

    def image(self, topic: str, stamp: int, image: Picture | RawImage, time: int | None = None) -> None:
        head, data = header(stamp, "camera"), np.frombuffer(image.data, np.uint8)
        if isinstance(image, Picture):
            message = make("sensor_msgs/CompressedImage", head, image.format, data)
        else:
            message = make(
                "sensor_msgs/Image", head, image.height, image.width, image.encoding, image.big_endian, image.step, data
            )
        self.write(topic, time or stamp, message)

    def camera_info(self, topic: str, stamp: int, camera: Camera) -> None:
        matrix = np.array(camera.matrix, float)
        projection = np.ravel(camera.projection or np.hstack([matrix.reshape(3, 3), np.zeros((3, 1))]))
        lens = camera.distortion_model, np.array(camera.distortion, float), matrix, np.eye(3).ravel(), projection
        whole = 0, 0, make("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
        self.write(
            topic,
            stamp,
            make("sensor_msgs/CameraInfo", header(stamp, "camera"), camera.height, camera.width, *lens, *whole),
        )

    def odometry(
        self, topic: str, stamp: int, pose: np.ndarray, time: int | None = None, child: str = "base_link"
    ) -> None:
        zero = make("geometry_msgs/Vector3", 0.0, 0.0, 0.0)
        twist = make("geometry_msgs/TwistWithCovariance", make("geometry_msgs/Twist", zero, zero), np.zeros(36))
        uncertain = make("geometry_msgs/PoseWithCovariance", _pose(pose), np.zeros(36))
        self.write(topic, time or stamp, make("nav_msgs/Odometry", header(stamp, "odom"), child, uncertain, twist))

    def pose(self, topic: str, stamp: int, pose: np.ndarray) -> None:
        self.write(topic, stamp, make("geometry_msgs/PoseStamped", header(stamp, "world"), _pose(pose)))

    def static_transform(self, stamp: int, parent: str, child: str, pose: np.ndarray) -> None:
        link = make("geometry_msgs/TransformStamped", header(stamp, parent), child, _pose(pose, "Transform", "Vector3"))
        self.write("/tf_static", stamp, make("tf2_msgs/TFMessage", [link]))
