"""Dropping runs, or keyframes that are copies of others, from a stored map."""

import contextlib
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.maps.redundancy import find_copies
from vpr_audit_ros.maps.store import KeyframeStore
from vpr_audit_ros.odometry.log import OdometryLog
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.storage.database import is_writable


@dataclass(frozen=True)
class Pruned:
    dropped: int
    left: int
    spared: int
    """Keyframes of the named runs that stay, as they are all that the map has of other runs' places."""


def prune_map(
    folder: Path, settings: Settings, runs: Collection[str], redundant: bool, force: bool, dry_run: bool
) -> Pruned:
    """Each step is one transaction and leaves a whole map, so an interruption loses nothing."""
    if not (runs or redundant):
        raise AuditError("say what to drop: --run NAME, as `map info` lists them, or --redundant")
    if not (dry_run or is_writable(folder)):
        raise AuditError(f"the map in {folder} is read-only")
    settings, has_odometry = (
        settings.changed(map_path=str(folder), map_read_only=dry_run),
        (folder / "odometry.sqlite").exists(),
    )
    with contextlib.closing(KeyframeStore(str(folder), None, read_only=True)) as store:  # a refusal changes nothing
        if unknown := set(runs) - {entry.ref.run for entry in store.entries()}:
            raise AuditError(f"the map has no run '{unknown.pop()}'; `map info` lists them")
    with (
        contextlib.closing(KeyframeStore(str(folder), None, dry_run)) as store,
        contextlib.closing(OdometryLog(settings, str(folder) if has_odometry else "")) as odometry,
    ):
        entries = store.entries()
        named = {entry.row for entry in entries if entry.ref.run in runs}
        staying = {entry.ref.run for entry in entries} - set(runs)
        spared = set() if force else named & {row for row, run in store.stand_ins() if run in staying}
        others = [entry.row for entry in entries if entry.row not in named]
        copies = find_copies(store, others, gone=named - spared) if redundant else {}
        dropped = (named - spared) | copies.keys()
        if not dry_run:
            ended = set(runs) - {entry.ref.run for entry in entries if entry.row in spared}
            store.remove(dropped, copies, ended)
            odometry.fixes.forget_runs(ended)
            store.compact()
    return Pruned(len(dropped), len(entries) - len(dropped), len(spared))
