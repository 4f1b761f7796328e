"""The keyframes of a stored map, under the names that the ground truth gives them."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from vpr_audit_ros.errors import ImageError
from vpr_audit_ros.images.codec import Picture, keyframe_picture
from vpr_audit_ros.maps.store import KeyframeStore
from vpr_audit_ros.sources.trajectory_files import Trajectory
from vpr_audit_ros.types import KeyframeRef


class EarlierRuns:
    def __init__(self, map_path: str = "") -> None:
        self._entries = []
        if map_path and Path(map_path, "keyframes.sqlite").exists():
            with contextlib.closing(KeyframeStore(map_path, None, read_only=True)) as store:
                self._entries = store.entries()
        self._names: dict[tuple[str, int], str] = {}
        self.images: set[str] = set()
        """What the ground truth names of those runs, whether or not the map kept it as a keyframe."""
        self.judged_runs: set[str] = set()

    def __len__(self) -> int:
        return len(self._entries)

    def name(self, keyframe: KeyframeRef) -> str:
        return self._names.get((keyframe.run, keyframe.id), keyframe.name)

    def name_by_cells(self, cells: Iterable[str], file: Path, own_names: Sequence[str]) -> list[str]:
        """A cell is a stamp, a run and a stamp, or a file, which is known by its content. Gives the new names."""
        known: dict[str, list[KeyframeRef]] = defaultdict(list)
        for _, ref, _, digest in self._entries:
            for key in (digest, ref.name, str(ref.stamp)):
                known[key].append(ref)
        own = {name if name.isdigit() else os.path.abspath(name): name for name in own_names}
        names = {}
        for cell in cells if known else ():
            path = Path(os.path.abspath(file.parent / cell.replace("\\", "/")))
            if os.path.isfile(path):
                # The stored copy of a raw stereo image is rectified, but such files are named by their stamps.
                by_stamp = known[path.stem] if len(path.stem) > 15 else []
                names[own.get(str(path), str(path))] = known[_digest_of(path)] or by_stamp
            elif known[cell] or cell.isdigit():
                names[cell] = known[cell]
        # The recording's own last: a copy of an earlier image keeps the earlier name.
        is_own = set(own_names).__contains__
        for name in sorted(names, key=lambda name: (is_own(name), name)):
            self._give(name, names[name])
        new = [name for name in names if not is_own(name)] if self.judged_runs else []
        self.images.update(new)
        return new

    def name_by_stamps(self, trajectory: Trajectory, own_stamps: Sequence[int]) -> dict[str, np.ndarray]:
        """The true poses of those that the trajectory covers. Within the recording's own time, a stamp is its own."""
        first, last = min(own_stamps), max(own_stamps)
        refs = {entry.ref.name: entry.ref for entry in self._entries if not first <= entry.ref.stamp <= last}
        poses = trajectory.at({name: ref.stamp for name, ref in refs.items()})
        for name in poses:
            self._give(name, [refs[name]])
        return poses

    def _give(self, name: str, keyframes: list[KeyframeRef]) -> None:
        for keyframe in keyframes:
            self.images.add(self._names.setdefault((keyframe.run, keyframe.id), name))
            self.judged_runs.add(keyframe.run)


def _digest_of(path: Path) -> str:
    try:
        return keyframe_picture(Picture.read(path)).digest
    except ImageError:
        return ""
