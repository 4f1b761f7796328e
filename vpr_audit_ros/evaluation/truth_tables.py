"""Ground truth from a CSV file of pairs or of positions."""

import logging
import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.evaluation.geodesy import compass_pose, local_frame
from vpr_audit_ros.evaluation.truth import NameFinder, PairTruth, PoseTruth, Tolerance, Truth
from vpr_audit_ros.geometry.poses import pose_from_numbers
from vpr_audit_ros.sources.tables import Table, read_table, to_number

log = logging.getLogger(__name__)

_PAIR = ("query",), ("reference",)
_LABEL = (
    "label", "labels", "correct", "match", "is_match", "same", "is_same", "same_place", "is_same_place", "loop",
    "is_loop", "positive", "is_positive", "gt", "truth", "ground_truth",
)  # fmt: skip
_IMAGE = ("image", "file", "filename", "name", "stamp")
_METRES = ("east", "utm_east", "utm_east_m", "easting", "x"), ("north", "utm_north", "utm_north_m", "northing", "y")
_DEGREES = ("longitude", "lon", "long", "lng"), ("latitude", "lat")
_HEIGHT, _HEADING = ("z", "up"), ("heading", "heading_deg")
_QUATERNION = ("qx",), ("qy",), ("qz",), ("qw",)


def read_truth_table(path: Path) -> Table | None:
    headers = _PAIR, (_IMAGE, *_METRES), (_IMAGE, *_DEGREES)
    table = next(filter(None, (read_table(path, needed) for needed in headers)), None)
    is_trajectory = table and "stamp" in table.header and table.has(_QUATERNION[3]) and not table.has(_IMAGE[:-1])
    return None if is_trajectory else table


def lists_pairs(table: Table) -> bool:
    return all(map(table.has, _PAIR))


def images_named_in(table: Table) -> set[str]:
    return {cell for _, cells in table.select(_PAIR if lists_pairs(table) else [_IMAGE]) for cell in cells if cell}


def from_pairs(table: Table, queries: Sequence[str], references: Sequence[str]) -> Truth:
    query_finder, reference_finder = NameFinder(queries, table.path), NameFinder(references, table.path)
    _refuse_unknown_labels(table)
    pairs, matched, unmatched = [], 0, []
    for line, (query_cell, reference_cell, label) in table.select([*_PAIR, _LABEL]):
        query, reference = query_finder.find(query_cell), reference_finder.find(reference_cell)
        if query and reference:
            if table.has(_LABEL) and _meaning(label) is None:
                raise AuditError(f"{table.path}, line {line}: the label '{label}' is none of 1, 0, true and false")
            matched += 1
            pairs += [(query, reference)] if _meaning(label or "yes") else []
        elif reference_cell:  # a query with no reference is a place never revisited
            unmatched.append(f"line {line}, '{reference_cell if query else query_cell}'")
    _check_matched(table.path, matched, unmatched, queries[0])
    return PairTruth(pairs)


def from_positions(table: Table, names: Sequence[str], tolerance: Tolerance) -> Truth:
    path, in_metres = table.path, all(map(table.has, _METRES))
    columns = [_IMAGE, *(_METRES if in_metres else _DEGREES), _HEIGHT, _HEADING, *_QUATERNION]
    finder, unmatched, found, oriented = NameFinder(names, path), [], {}, True
    for line, (cell, east, north, up, *turn) in table.select(columns):
        if name := finder.find(cell):
            texts = east, north, up if table.has(_HEIGHT) else "0", *(text or "0" for text in turn)
            found[name] = [float(to_number(text, path, line)) for text in texts]
            oriented &= bool(turn[0]) or any(found[name][4:])
        else:
            unmatched.append(f"line {line}, '{cell}'")
    _check_matched(path, len(found), unmatched, names[0])
    numbers = np.array(list(found.values()))
    positions = numbers[:, :3] if in_metres else _from_degrees(numbers[:, :2], path)
    poses = {
        name: pose_from_numbers([*position, *row[4:]]) if row[4:].any() else compass_pose(position, row[3])
        for name, position, row in zip(found, positions, numbers, strict=True)
    }
    extent = math.hypot(*np.ptp(positions, axis=0))
    if len(poses) > 1 and extent <= tolerance.radius / (1 if tolerance.heading is None else 100):
        raise AuditError(
            f"the positions in {path} all lie within {extent:.3g} m, so with a radius of {tolerance.radius:g} m "
            "no pair could be too far apart. Give a smaller --radius, or if they are degrees, name the columns "
            "longitude and latitude"
        )
    return PoseTruth(poses, tolerance, oriented)


def _from_degrees(degrees: np.ndarray, path: Path) -> np.ndarray:
    if (np.abs(degrees) > (360, 90)).any():
        raise AuditError(f"the longitudes and latitudes in {path} are not all in degrees")
    return local_frame(degrees)


def _meaning(label: str) -> bool | None:
    word = re.sub(r"(?<=^[01])(\.0*)?(e\+0+)?$", "", label.lower())
    return True if word in ("1", "true", "yes", "y") else False if word in ("0", "false", "no", "n") else None


def _refuse_unknown_labels(table: Table) -> None:
    """A row that says 'no' must never be read as a correct pair."""
    for place, name in enumerate([] if table.has(_LABEL) else table.header):
        values = [_meaning(cells[place]) for _, cells in table.rows if cells[place]]
        if name not in ("query", "reference") and {True, False} >= set(values) >= {False} and len(values) > 1:
            raise AuditError(
                f"the column '{name}' of {table.path} may say which pairs are correct. If it does, name it 'label'; "
                "if not, leave it out"
            )


def _check_matched(path: Path, matched: int, unmatched: list[str], example: str) -> None:
    if not matched:
        first = f"{unmatched[0]} is not among them" if unmatched else "it has no rows"
        raise AuditError(f"the ground truth in {path} matches none of the images, such as {example}: {first}")
    if unmatched:
        log.warning("%d rows of %s match no image; the first is %s", len(unmatched), path, unmatched[0])
