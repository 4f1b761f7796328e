"""Dropping runs, or keyframes that show a place again, from a stored map."""

import contextlib
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.models.matching import match_patches
from vpr_audit_ros.odometry.log import OdometryLog
from vpr_audit_ros.retrieval.likelihood import NEARLY_IDENTICAL
from vpr_audit_ros.retrieval.retriever import Retriever
from vpr_audit_ros.retrieval.store import Entry, KeyframeStore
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
        by_looks = redundant and not has_odometry and "with patches" in store.made_with.get("describer", "")
        needs_upgrade = by_looks and bool(store.rows_to_upgrade(with_patches=True))
    with contextlib.ExitStack() as files:
        store = Retriever(settings).store if needs_upgrade else KeyframeStore(str(folder), None, dry_run)
        files.callback(store.close)
        odometry = files.enter_context(contextlib.closing(OdometryLog(settings, str(folder) if has_odometry else "")))
        entries = store.entries()
        named = {entry.row for entry in entries if entry.ref.run in runs}
        stand_ins, relied_on = _read_closures(store, entries, runs)
        spared = set() if force else named & relied_on
        dropped = named - spared
        if redundant:
            dropped |= _redundant(store, entries, stand_ins, dropped, by_looks) - spared
        if not dry_run:
            ended = set(runs) - {entry.ref.run for entry in entries if entry.row in spared}
            store.remove(dropped, ended)
            odometry.fixes.forget_runs(ended)
            store.compact()
    return Pruned(len(dropped), len(entries) - len(dropped), len(spared))


def _read_closures(
    store: KeyframeStore, entries: list[Entry], runs: Collection[str]
) -> tuple[dict[int, int], set[int]]:
    """For each keyframe, the one that it closed on. And those that stand in for another run's dropped keyframes."""
    rows = {(entry.ref.run, entry.ref.id): entry.row for entry in entries}
    staying = {entry.ref.run for entry in entries} - set(runs)
    stand_ins, relied_on = {}, set()
    for closure in store.closures:
        query, reference = (rows.get((end.run, end.id)) for end in (closure.query, closure.reference))
        if reference is not None and query is not None:
            stand_ins[query] = reference
        elif reference is not None and closure.query.run in staying:
            relied_on.add(reference)
    return stand_ins, relied_on


def _redundant(
    store: KeyframeStore, entries: list[Entry], stand_ins: dict[int, int], dropped: set[int], by_looks: bool
) -> set[int]:
    """`by_looks` needs no closure. That is for maps with no odometry, where no gate could tell twins apart."""
    kept: set[int] = set()
    redundant = set()
    for row, _, place, _ in (entry for entry in entries if entry.row not in dropped):
        if stand_ins.get(row) in kept or (by_looks and place in kept and _look_the_same(store, row, place)):
            redundant.add(row)
        else:
            kept.add(row)
    return redundant


def _look_the_same(store: KeyframeStore, row: int, other: int) -> bool:
    return bool(match_patches(store.patches(row), [store.patches(other)]).sum() >= NEARLY_IDENTICAL)
