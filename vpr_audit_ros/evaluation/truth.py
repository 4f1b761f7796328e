"""Ground truth: which pairs of frames show one place. Frames go by their names in the results."""

import math
import os
import unicodedata
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.spatial import cKDTree

from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.geometry.poses import angle_of, between, distance_of


class Truth(ABC):
    poses: dict[str, np.ndarray]
    oriented = False

    @abstractmethod
    def correct(self, query: str, reference: str) -> bool | None:
        """None if it is unknown, or left unjudged."""

    @abstractmethod
    def is_revisit(self, query: str, could_propose: Callable[[str], bool]) -> bool: ...


class PairTruth(Truth):
    """Lists every correct pair, so any other is wrong."""

    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        self.poses = {}
        self._references: dict[str, set[str]] = defaultdict(set)
        for query, reference in pairs:
            self._references[query].add(reference)

    def correct(self, query: str, reference: str) -> bool:
        return reference in self._references.get(query, ()) or query in self._references.get(reference, ())

    def is_revisit(self, query: str, could_propose: Callable[[str], bool]) -> bool:
        return query in self._references


class PartialTruth(Truth):
    """Another ground truth, less the pairs that are neither right nor wrong."""

    def __init__(self, whole: Truth, unjudged: Truth) -> None:
        self._whole, self._unjudged = whole, unjudged
        self.poses, self.oriented = whole.poses, whole.oriented

    def correct(self, query: str, reference: str) -> bool | None:
        return None if self._unjudged.correct(query, reference) else self._whole.correct(query, reference)

    def is_revisit(self, query: str, could_propose: Callable[[str], bool]) -> bool:
        return self._whole.is_revisit(query, could_propose)


@dataclass(frozen=True)
class Tolerance:
    radius: float
    heading: float | None = None
    unjudged_radius: float | None = None


class PoseTruth(Truth):
    def __init__(self, poses: dict[str, np.ndarray], tolerance: Tolerance, oriented: bool) -> None:
        if tolerance.heading is not None and not oriented:
            raise AuditError("--heading needs ground truth that has headings")
        if tolerance.unjudged_radius is not None and tolerance.unjudged_radius <= tolerance.radius:
            raise AuditError("--unjudged-radius must be larger than --radius")
        self.poses, self.oriented, self._tolerance = poses, oriented, tolerance
        self._names = list(poses)
        self._tree = cKDTree([pose[:3, 3] for pose in poses.values()])

    def correct(self, query: str, reference: str) -> bool | None:
        if query not in self.poses or reference not in self.poses:
            return None
        step, limits = between(self.poses[reference], self.poses[query]), self._tolerance
        if distance_of(step) > limits.radius:
            return None if distance_of(step) <= (limits.unjudged_radius or 0) else False
        return limits.heading is None or math.degrees(angle_of(step)) <= limits.heading

    def is_revisit(self, query: str, could_propose: Callable[[str], bool]) -> bool:
        if query not in self.poses:
            return False
        near = (self._names[i] for i in self._tree.query_ball_point(self.poses[query][:3, 3], self._tolerance.radius))
        return any(could_propose(name) and self.correct(query, name) for name in near)


class NameFinder:
    """Finds the frame that a cell of a ground-truth file means, whatever its slashes, letter case or root."""

    def __init__(self, names: Sequence[str], file: Path) -> None:
        self._file = file
        self._by_base: dict[str, list[tuple[list[str], str]]] = defaultdict(list)
        for name in dict.fromkeys(names):
            parts = _parts(name if name.isdigit() else os.path.abspath(name))
            self._by_base[parts[-1]].append((parts, name))

    def find(self, cell: str) -> str | None:
        written, beside_file = _parts(cell), _parts(os.path.abspath(self._file.parent / cell.replace("\\", "/")))
        options = self._by_base.get(written[-1], []) if written else []
        exact = [name for parts, name in options if parts == beside_file]
        # Else by the file's name and its folder's, so that day/1.jpg is never taken for night/1.jpg.
        tail = written[-2:]
        found = exact or [name for parts, name in options if parts[-len(tail) :] == tail]
        if len(found) > 1:
            raise AuditError(f"'{cell}' in {self._file} could be {found[0]} or {found[1]}; give its folder too")
        return found[0] if found else None


def _parts(path: str) -> list[str]:
    text = unicodedata.normalize("NFC", path).casefold().replace("\\", "/")
    return [part for part in text.split("/") if part not in ("", ".")]
