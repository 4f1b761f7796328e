"""How image_transport names a camera's topics.

The launch file imports this in ROS's own Python, so it uses only the standard library.
"""

INPUT_TOPICS = {
    "image": "The camera: Image, CompressedImage, FFMPEGPacket or CompressedVideo",
    "depth": "Depth aligned with the camera; gives closures a pose",
    "camera_info": "The camera's calibration; by default beside image_topic",
    "right": "The right camera of a stereo pair, in place of depth",
    "right_camera_info": "Its calibration; by default beside right_topic",
    "odom": "Odometry; closures are tested against it",
}
_FOR_IMAGES = ("compressed", "zstd", "ffmpeg", "foxglove", "h264", "h265", "compressed_video")
_FOR_DEPTH = ("compressedDepth", "zstd", "compressed")
"""Transports, best first. image_transport advertises them all on any topic, even those that cannot encode it."""
IMAGE_TYPES = (
    "sensor_msgs/msg/Image",
    "sensor_msgs/msg/CompressedImage",
    "ffmpeg_image_transport_msgs/msg/FFMPEGPacket",
    "foxglove_msgs/msg/CompressedVideo",
)


def without_transport(topic: str) -> str:
    base, _, last = topic.rpartition("/")
    return base if base and last in (*_FOR_IMAGES, *_FOR_DEPTH) else topic


def with_each_transport(topic: str, is_depth: bool = False) -> list[str]:
    return [topic, *(f"{topic}/{transport}" for transport in (_FOR_DEPTH if is_depth else _FOR_IMAGES))]


def camera_info_beside(image_topic: str) -> str:
    folder, slash, _ = without_transport(image_topic).rpartition("/")
    return f"{folder}{slash}camera_info"


def with_camera_infos(topics: dict[str, str]) -> dict[str, str]:
    """Add the default CameraInfo topic for each camera that has none. The keys are those of INPUT_TOPICS."""
    cameras = {"camera_info": "image", "right_camera_info": "right"}
    return {info: camera_info_beside(topics[camera]) for info, camera in cameras.items() if camera in topics} | topics
