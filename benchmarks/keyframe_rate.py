"""Whether the three live nodes keep up with a camera of which every frame is a keyframe, with the geometric judge.

./run exec python benchmarks/keyframe_rate.py IMAGE_DIR [RATE]
"""

import sys
import time
from pathlib import Path

import numpy as np
import rclpy
from sensor_msgs.msg import CompressedImage

from vpr_audit_ros import msg
from vpr_audit_ros.images.codec import Picture
from vpr_audit_ros.nodes.convert import header, image_message
from vpr_audit_ros.nodes.qos import RELIABLE
from vpr_audit_ros.nodes.replay.processes import NodeProcesses, isolate_ros
from vpr_audit_ros.sources.from_ros import read_stamp
from vpr_audit_ros.sources.layouts.base import image_files


def main(folder: Path, rate: float) -> None:
    isolate_ros()
    files, delays = image_files(folder)[:300], []
    with NodeProcesses({"judge": "geometric", "keyframe_interval": 0.0}) as processes:
        for name in ("retrieval_node", "auditor_node", "gate_node"):
            processes.start(name)
        rclpy.init(args=[])
        node = rclpy.create_node("camera", namespace=processes.namespace)
        publisher = node.create_publisher(CompressedImage, "image", RELIABLE)
        keyframes: list[float] = []
        node.create_subscription(
            msg.FrameReport, "frames", lambda m: keyframes.extend([time.monotonic()] * bool(m.run)), RELIABLE
        )
        node.create_subscription(
            msg.Verdict, "decisions", lambda m: delays.append(time.time_ns() - read_stamp(m.query_stamp)), RELIABLE
        )
        due = time.monotonic() + 20  # for the models to load
        for file in [*files, *[None] * int(3 * rate)]:
            while time.monotonic() < due:
                rclpy.spin_once(node, timeout_sec=max(due - time.monotonic(), 0))
            due += 1 / rate
            if file:
                publisher.publish(image_message(Picture.read(file), header(time.time_ns())))
    median, worst = np.percentile(delays, [50, 100]) / 1e6
    print(f"{len(keyframes)} keyframes of {len(files)} frames at {rate:g} Hz")
    print(f"{(len(keyframes) - 1) / (keyframes[-1] - keyframes[0]):.1f} keyframes a second")
    print(f"capture to decision: median {median:.0f} ms, worst {worst:.0f} ms")


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]) if len(sys.argv) > 2 else 5)
