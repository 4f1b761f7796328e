"""Simulated drives that start in or beside the demo building's two identical corridors."""

import csv
import tarfile

import numpy as np
from helpers import ROOT, building

from vpr_audit_ros.demo import drive
from vpr_audit_ros.types import SECOND

DAY = 86_400 * SECOND
LAP = list(drive.lap(building(), None))
EVENING = list(drive.lap(building(), np.random.default_rng(0)))
FRAMES = {"day1": range(97), "twin_a": range(1, 52), "twin_b": range(37, 88), "elsewhere": range(74, 97)}
"""Of a lap. The identical corridors start at 0 and 36, and the two after them are alike too."""
DEPTH = [f"--depth-topic={drive.INPUTS.depth_topic}"]
COMMON = ["--judge=geometric", f"--topic={drive.INPUTS.topic}", f"--odom-topic={drive.INPUTS.odom_topic}"]


def write_bags(folder):
    for day, (name, frames) in enumerate(FRAMES.items(), 1):
        shots = [(*(EVENING if day > 1 else LAP)[n], day > 1) for n in frames]
        drive.write_drive(folder / name, building(), shots, day * DAY, np.random.default_rng(day))
    return folder


def unpack_format_2(folder):
    """Release 0.2.0 made this map, with depth, and stored the twins as one place. It must never be made again.

    Its first run has every other frame of day1, and all those of its turns. Its second comes back to some of the last.
    """
    folder.mkdir()
    with tarfile.open(ROOT / "test/map_format_2.tar.xz") as archive:
        for name in ("keyframes.sqlite", "odometry.sqlite"):
            (folder / name).write_bytes(archive.extractfile(f"./{name}").read())
    return folder


def position_at(stamp):
    day, since = divmod(stamp, DAY)
    if day:
        return np.array(LAP[list(FRAMES.values())[day - 1][round(1.5 * since / SECOND)]][:2])
    second, turning = since // SECOND, np.abs(np.sin([2 * heading for _, _, heading in LAP])) > 0.1
    runs = {1000: [n for n in FRAMES["day1"] if n % 2 == 0 or turning[n]], 5000: range(81, 95, 2)}
    return np.array(LAP[runs[second - second % 1000][second % 1000]][:2])


def closures_in(out):
    """The true ones and the false ones, each as two stamps."""
    with (out / "closures.csv").open() as file:
        rows = list(csv.DictReader(file))
    pairs = [tuple(int(row[end].rpartition("/")[2]) for end in ("query", "reference")) for row in rows]
    true = [pair for pair in pairs if np.linalg.norm(np.subtract(*map(position_at, pair))) < 3]
    return true, [pair for pair in pairs if pair not in true]
