"""A drive in real time under `ros2 launch`, with the geometric judge or a slow, faultless simulated server.

./run exec python benchmarks/real_time.py DATA_DIR/new-college [--call-seconds 2 [--requests 1]]
"""

import argparse
import csv
import itertools
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import rclpy
from simulated_server import fingerprint, look_alike, serve

from vpr_audit_ros import msg
from vpr_audit_ros.images.codec import Picture
from vpr_audit_ros.nodes.qos import CLOSURES, RELIABLE
from vpr_audit_ros.nodes.replay.processes import isolate_ros
from vpr_audit_ros.sources.from_ros import read_stamp
from vpr_audit_ros.sources.layouts.base import image_files
from vpr_audit_ros.types import SECOND

RATE = 2
Pairs = set[tuple[int, int]]


def read_pairs(file: Path, images: list[Path]) -> Pairs:
    numbers = {image: number for number, image in enumerate(images)}
    with file.open() as lines:
        return {
            (numbers[file.parent / row["query"]], numbers[file.parent / row["reference"]])
            for row in csv.DictReader(lines)
        }


def simulated_judge(images: list[Path], true: Pairs, seconds: float) -> str:
    known = np.stack([fingerprint(Picture.read(image)) for image in images])

    def is_same(a: np.ndarray, b: np.ndarray) -> bool:
        if (known @ a).max() < 0.99:
            return look_alike(a, b)
        return (int((known @ a).argmax()), int((known @ b).argmax())) in true

    return serve(seconds, is_same, [])


def play(folder: Path, arguments: list[str]) -> dict[tuple[int, int], float]:
    """Each closure's two frames, and the seconds from retrieval's report on its query to the closure."""
    isolate_ros()
    rclpy.init(args=[])
    node = rclpy.create_node("scorer")
    seen: dict[int, float] = {}
    closures: list[tuple[msg.LoopClosure, float]] = []

    def number(stamp: object) -> int:
        return round(read_stamp(stamp) * RATE / SECOND) - 1

    node.create_subscription(
        msg.FrameReport, "frames", lambda m: seen.setdefault(number(m.stamp), time.time()), RELIABLE
    )
    node.create_subscription(msg.LoopClosure, "loop_closures", lambda m: closures.append((m, time.time())), CLOSURES)
    command = [
        "ros2",
        "launch",
        "vpr_audit_ros",
        "audit.launch.py",
        f"bag:={folder}",
        "real_time:=true",
        f"frame_rate:={RATE}",
    ]
    with subprocess.Popen([*command, *arguments]) as launch:
        while launch.poll() is None and time.time() < max(seen.values(), default=time.time()) + 35:
            rclpy.spin_once(node, timeout_sec=0.1)
        launch.send_signal(signal.SIGINT)
    print(f"{len(seen)} frames in {max(seen.values()) - min(seen.values()):.0f} s")
    return {(number(m.query_stamp), number(m.reference_stamp)): at - seen[number(m.query_stamp)] for m, at in closures}


def main(site: Path, call_seconds: float, requests: int) -> None:
    images = image_files(site / "images")
    true, unjudged = (read_pairs(site / name, images) for name in ("ground_truth.csv", "ignore.csv"))
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        print(f"server_requests: {requests}", file=file, flush=True)
        judge = (
            ["judge:=server", f"url:={simulated_judge(images, true, call_seconds)}"]
            if call_seconds
            else ["judge:=geometric"]
        )
        closures = play(site / "images", [*judge, f"params_file:={file.name}"])
    revisits, closed = {query for query, _ in true}, {query for query, _ in true & set(closures)}
    false, left_out = set(closures) - true - unjudged, unjudged & set(closures)
    print(f"{len(closed)} of {len(revisits)} revisits closed, {len(false)} false, {len(left_out)} unjudged")
    print("delay: median {:.1f} s, worst {:.1f} s".format(*np.percentile(list(closures.values()), [50, 100])))
    for is_revisit, group in itertools.groupby(range(len(images)), revisits.__contains__):
        if is_revisit and len(stretch := list(group)) >= 10:
            print(f"  frames {stretch[0]} to {stretch[-1]}: {len(closed.intersection(stretch))} closures")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("site", type=Path)
    parser.add_argument("--call-seconds", type=float, default=0)
    parser.add_argument("--requests", type=int, default=1, help="the setting server_requests")
    options = parser.parse_args()
    main(options.site, options.call_seconds, options.requests)
