"""How image_transport names a camera's topics.

The launch file imports this in ROS's own Python, so it uses only the standard library.
"""

TRANSPORTS = ("compressed", "zstd", "compressedDepth", "ffmpeg", "foxglove", "h264", "h265", "compressed_video")
"""In the order of our preference, after the raw images."""
IMAGE_TYPES = (
    "sensor_msgs/msg/Image",
    "sensor_msgs/msg/CompressedImage",
    "ffmpeg_image_transport_msgs/msg/FFMPEGPacket",
    "foxglove_msgs/msg/CompressedVideo",
)


def without_transport(topic: str) -> str:
    base, _, last = topic.rpartition("/")
    return base if base and last in TRANSPORTS else topic


def with_each_transport(topic: str) -> list[str]:
    return [topic, *(f"{topic}/{transport}" for transport in TRANSPORTS)]


def camera_info_beside(image_topic: str) -> str:
    folder, slash, _ = without_transport(image_topic).rpartition("/")
    return f"{folder}{slash}camera_info"
