"""Reading ground truth from files, file names and topics."""

import bisect
import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.evaluation.truth import NameFinder, PairTruth, PoseTruth, Tolerance, Truth
from vpr_audit_ros.poses import interpolate, pose_from_numbers
from vpr_audit_ros.sources.bag_source import find_topic, stamp_of
from vpr_audit_ros.sources.bags import Bag
from vpr_audit_ros.sources.from_ros import read_pose
from vpr_audit_ros.sources.tables import read_columns, to_number
from vpr_audit_ros.sources.trajectory_files import read_trajectory
from vpr_audit_ros.types import SECOND

log = logging.getLogger(__name__)

_PAPER_RADIUS = 25.0
_MAX_GAP = 2 * SECOND
_POSITION_COLUMNS = (
    ("image", "file", "name", "stamp"),
    ("east", "utm_east", "utm_east_m", "easting", "x"),
    ("north", "utm_north", "utm_north_m", "northing", "y"),
    ("heading", "heading_deg"),
)
_GPS = "sensor_msgs/msg/NavSatFix"
_POSE_TYPES = (
    "geometry_msgs/msg/PoseStamped",
    "geometry_msgs/msg/PoseWithCovarianceStamped",
    "nav_msgs/msg/Odometry",
    _GPS,
)


@dataclass(frozen=True)
class TruthOptions:
    ground_truth: str = ""
    ground_truth_topic: str = ""
    radius: float | None = None
    heading: float | None = None
    unjudged_radius: float | None = None

    def tolerance(self, default_radius: float | None = None) -> Tolerance:
        radius = self.radius or default_radius
        if radius is None:  # the paper's 25 m would call every pair in a building correct
            raise AuditError("ground truth from poses needs --radius: the metres within which two frames are one place")
        return Tolerance(radius, self.heading, self.unjudged_radius)


def load_truth(
    options: TruthOptions, queries: Sequence[str], references: Sequence[str], bag: Bag | None = None
) -> Truth | None:
    """For one recording, the queries and the references are the same frames."""
    names = list(dict.fromkeys([*references, *queries]))
    if options.ground_truth_topic:
        if bag is None or options.ground_truth:
            raise AuditError("--ground-truth-topic needs a bag, and no --ground-truth beside it")
        return _from_topic(bag, options, names)
    if not options.ground_truth:
        return _from_file_names(names, options)
    path = Path(options.ground_truth)
    if (rows := read_columns(path, (("query",), ("reference",)))) is not None:
        return _from_pairs(path, rows, queries, references)
    if (rows := read_columns(path, _POSITION_COLUMNS, optional=1)) is not None:
        return _from_positions(path, rows, names, options)
    try:
        stamps, poses = read_trajectory(path)
    except AuditError as error:
        raise AuditError(f"{error}. A CSV file needs the header 'query,reference' or 'image,east,north'") from None
    if bag is not None and stamps:
        return PoseTruth(_at_stamps(names, stamps, poses, path), options.tolerance(), oriented=True)
    if len(poses) != len(names):
        raise AuditError(f"{path} has {len(poses)} poses for {len(names)} images; it needs one for each, in order")
    return PoseTruth(dict(zip(names, poses, strict=True)), options.tolerance(), oriented=True)


def _from_pairs(
    path: Path, rows: list[tuple[int, list[str]]], queries: Sequence[str], references: Sequence[str]
) -> Truth:
    query_finder, reference_finder = NameFinder(queries, path), NameFinder(references, path)
    pairs, unmatched = [], []
    for line, (query_cell, reference_cell) in rows:
        query, reference = query_finder.find(query_cell), reference_finder.find(reference_cell)
        if query and reference:
            pairs.append((query, reference))
        elif reference_cell:  # a query with no reference is a place never revisited
            unmatched.append(f"line {line}, '{reference_cell if query else query_cell}'")
    _check_matched(path, len(pairs), unmatched, queries[0])
    return PairTruth(pairs)


def _from_positions(
    path: Path, rows: list[tuple[int, list[str]]], names: Sequence[str], options: TruthOptions
) -> Truth:
    finder, poses, unmatched = NameFinder(names, path), {}, []
    for line, (cell, *numbers) in rows:
        if name := finder.find(cell):
            poses[name] = _planar(*(float(to_number(text, path, line)) for text in (*numbers[:2], numbers[2] or "0")))
        else:
            unmatched.append(f"line {line}, '{cell}'")
    _check_matched(path, len(poses), unmatched, names[0])
    return PoseTruth(poses, options.tolerance(_PAPER_RADIUS), oriented=all(cells[3] for _, cells in rows))


def _check_matched(path: Path, matched: int, unmatched: list[str], example: str) -> None:
    if not matched:
        first = f"{unmatched[0]} is not among them" if unmatched else "it has no rows"
        raise AuditError(f"the ground truth in {path} matches none of the images, such as {example}: {first}")
    if unmatched:
        log.warning("%d rows of %s match no image; the first is %s", len(unmatched), path, unmatched[0])


def _from_file_names(names: Sequence[str], options: TruthOptions) -> Truth | None:
    poses, oriented = {}, True
    for name in names:
        fields = name.replace("\\", "/").rpartition("/")[2].split("@")
        try:
            heading = fields[9] if len(fields) > 10 else ""
            poses[name] = _planar(float(fields[1]), float(fields[2]), float(heading or 0))
            oriented &= bool(heading)
        except (IndexError, ValueError):
            continue
    return PoseTruth(poses, options.tolerance(_PAPER_RADIUS), oriented) if poses else None


def _planar(east: float, north: float, heading: float) -> np.ndarray:
    cos, sin = math.cos(math.radians(heading)), math.sin(math.radians(heading))
    return np.array([[cos, sin, 0, east], [-sin, cos, 0, north], [0, 0, 1, 0], [0, 0, 0, 1]])


def _from_topic(bag: Bag, options: TruthOptions, names: Sequence[str]) -> Truth:
    topic = find_topic(bag, options.ground_truth_topic, _POSE_TYPES, "poses or GPS fixes")
    is_gps, stamps, poses = bag.types[topic] == _GPS, [], []
    for _, time, message in bag.messages([topic]):
        if message is not None and not (is_gps and message.status.status < 0):
            stamps.append(stamp_of(message, time))
            poses.append(_earth_centred(message) if is_gps else read_pose(getattr(message.pose, "pose", message.pose)))
    return PoseTruth(_at_stamps(names, stamps, poses, topic), options.tolerance(), oriented=not is_gps)


def _earth_centred(fix: Any) -> np.ndarray:
    """On the WGS 84 ellipsoid. A receiver's altitude is too noisy to use."""
    latitude, longitude, eccentricity_squared = math.radians(fix.latitude), math.radians(fix.longitude), 6.69438e-3
    radius = 6378137 / math.sqrt(1 - eccentricity_squared * math.sin(latitude) ** 2)
    across, up = radius * math.cos(latitude), radius * (1 - eccentricity_squared) * math.sin(latitude)
    return pose_from_numbers([across * math.cos(longitude), across * math.sin(longitude), up, 0, 0, 0, 1])


def _at_stamps(
    names: Sequence[str], stamps: list[int], poses: list[np.ndarray], origin: object
) -> dict[str, np.ndarray]:
    by_stamp = {stamp: pose for stamp, pose in zip(stamps, poses, strict=True) if np.isfinite(pose).all()}
    times, found = sorted(by_stamp), {}
    for name in names:
        stamp = int(name)
        after = bisect.bisect_left(times, stamp)
        if stamp in by_stamp:
            found[name] = by_stamp[stamp]
        elif 0 < after < len(times) and (gap := times[after] - times[after - 1]) <= _MAX_GAP:
            found[name] = interpolate(
                by_stamp[times[after - 1]], by_stamp[times[after]], (stamp - times[after - 1]) / gap
            )
    if not found:
        raise AuditError(f"the ground truth in {origin} matches none of the images: their stamps do not overlap")
    return found
