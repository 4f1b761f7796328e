"""Reading ground truth from files, file names and topics."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.evaluation import truth_tables
from vpr_audit_ros.evaluation.earlier_runs import EarlierRuns
from vpr_audit_ros.evaluation.geodesy import compass_pose, local_frame
from vpr_audit_ros.evaluation.truth import PartialTruth, PoseTruth, Tolerance, Truth
from vpr_audit_ros.sources.bag_source import find_topic, stamp_of
from vpr_audit_ros.sources.bags import Bag
from vpr_audit_ros.sources.base import Source
from vpr_audit_ros.sources.folder_source import FolderSource
from vpr_audit_ros.sources.from_ros import read_pose
from vpr_audit_ros.sources.stamps import clock_offset
from vpr_audit_ros.sources.trajectory_files import Trajectory, read_trajectory

_PAPER_RADIUS = 25.0
_DATA_SET_HEADING = 30.0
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
    unjudged: str = ""

    def tolerance(self, default_radius: float | None = None) -> Tolerance:
        radius = self.radius or default_radius
        if radius is None:  # the paper's 25 m would call every pair in a building correct
            raise AuditError("ground truth from poses needs --radius: the metres within which two frames are one place")
        return Tolerance(radius, self.heading, self.unjudged_radius)


def load_truth(
    options: TruthOptions,
    queries: Sequence[str],
    references: Sequence[str],
    source: Source | Bag | None = None,
    earlier: EarlierRuns | None = None,
) -> Truth | None:
    """For one recording, the queries and the references are the same frames. `earlier` is a stored map's."""
    names = list(dict.fromkeys([*references, *queries]))
    if options.ground_truth_topic:
        if not isinstance(source, Bag) or options.ground_truth:
            raise AuditError("--ground-truth-topic needs a bag, and no --ground-truth beside it")
        return _from_topic(source, options, names)
    if not options.ground_truth:
        return _from_data_set(source, options) or _from_file_names(names, options)
    path = Path(os.path.expanduser(options.ground_truth))
    if table := truth_tables.read_truth_table(path):
        stored = earlier.name_by_cells(truth_tables.images_named_in(table), path, names) if earlier else []
        if truth_tables.lists_pairs(table):
            return truth_tables.from_pairs(table, queries, [*references, *stored])
        return truth_tables.from_positions(table, [*names, *stored], options.tolerance(_PAPER_RADIUS))
    try:
        trajectory = read_trajectory(path)
    except AuditError as error:
        raise AuditError(f"{error}. A CSV file needs the header 'query,reference' or 'image,east,north'") from None
    if trajectory.stamps and (stamps := _stamps_to_join(source, names, len(trajectory.poses))):
        poses = _at_stamps(stamps, trajectory, path)
        poses |= earlier.name_by_stamps(trajectory, list(stamps.values())) if earlier else {}
    elif len(trajectory.poses) == len(names):
        poses = dict(zip(names, trajectory.poses, strict=True))
    else:
        count = len(trajectory.poses)
        raise AuditError(f"{path} has {count} poses for {len(names)} images; it needs one for each, in order")
    return PoseTruth(poses, options.tolerance(), oriented=True)


def without_unjudged(truth: Truth | None, file: str, queries: Sequence[str], references: Sequence[str]) -> Truth:
    if truth is None:
        raise AuditError("--unjudged needs ground truth beside it")
    table = truth_tables.read_truth_table(Path(os.path.expanduser(file)))
    if table is None or not truth_tables.lists_pairs(table):
        raise AuditError(f"{file}, given to --unjudged, needs the header 'query,reference'")
    return PartialTruth(truth, truth_tables.from_pairs(table, queries, references))


def _stamps_to_join(source: Source | Bag | None, names: Sequence[str], poses: int) -> dict[str, int]:
    """Empty where the poses go with the images in order."""
    if isinstance(source, Bag):
        return {name: int(name) for name in names}
    is_data_set = isinstance(source, FolderSource) and source.layout
    return source.stamps_by_name() if source and source.has_clock and (is_data_set or poses != len(names)) else {}


def _from_data_set(source: object, options: TruthOptions) -> Truth | None:
    if not (isinstance(source, FolderSource) and source.layout and (poses := source.true_poses())):
        return None
    if options.radius is None:
        options = replace(options, radius=source.layout.radius, heading=options.heading or _DATA_SET_HEADING)
    facing = f" and {options.heading:g} degrees" if options.heading else ""
    source.notes.append(
        f"The ground truth is {source.layout.name}'s poses: frames within {options.radius:g} m{facing} are one place."
    )
    return PoseTruth(poses, options.tolerance(), oriented=True)


def _from_file_names(names: Sequence[str], options: TruthOptions) -> Truth | None:
    poses, oriented = {}, True
    for name in names:
        fields = name.replace("\\", "/").rpartition("/")[2].split("@")
        try:
            heading = fields[9] if len(fields) > 10 else ""
            poses[name] = compass_pose((float(fields[1]), float(fields[2]), 0), float(heading or 0))
            oriented &= bool(heading)
        except (IndexError, ValueError):
            continue
    return PoseTruth(poses, options.tolerance(_PAPER_RADIUS), oriented) if poses else None


def _from_topic(bag: Bag, options: TruthOptions, names: Sequence[str]) -> Truth:
    topic = find_topic(bag, options.ground_truth_topic, _POSE_TYPES, "poses or GPS fixes")
    heard = [(stamp_of(message, time), message) for _, time, message in bag.messages([topic]) if message is not None]
    if is_gps := bag.types[topic] == _GPS:
        heard = [(stamp, fix) for stamp, fix in heard if fix.status.status >= 0 and np.isfinite(fix.latitude)]
        degrees = np.array([(fix.longitude, fix.latitude) for _, fix in heard])
        poses = list(map(compass_pose, local_frame(degrees) if heard else []))
    else:
        poses = [read_pose(getattr(message.pose, "pose", message.pose)) for _, message in heard]
    found = _at_stamps({name: int(name) for name in names}, Trajectory([stamp for stamp, _ in heard], poses), topic)
    return PoseTruth(found, options.tolerance(), oriented=not is_gps)


def _at_stamps(stamps: Mapping[str, int], trajectory: Trajectory, origin: object) -> dict[str, np.ndarray]:
    if not (found := trajectory.at(stamps)):
        offset = clock_offset(list(stamps.values()), trajectory.stamps)
        why = f"its stamps do not overlap theirs, and are {offset}" if offset else "it has no pose near their stamps"
        raise AuditError(f"the ground truth in {origin} matches none of the images: {why}")
    return found
