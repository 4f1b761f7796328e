"""Writing a run's output folder."""

import contextlib
import csv
import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.evaluation.maps import Maps, build_maps
from vpr_audit_ros.evaluation.report import render_report
from vpr_audit_ros.evaluation.run_log import RunLog
from vpr_audit_ros.evaluation.summary import summarise
from vpr_audit_ros.evaluation.truth import Truth
from vpr_audit_ros.poses import numbers_of
from vpr_audit_ros.sources.base import Source
from vpr_audit_ros.types import Code

_COLUMNS = (
    "query",
    "reference",
    "rank",
    "outcome",
    "confidence",
    "forwarded",
    "correct",
    "reasoning",
    "gate",
    "gate_reason",
    "code",
    "id",
)
_CLOSURE_COLUMNS = ("query", "reference", "x", "y", "z", "qx", "qy", "qz", "qw")


def conclude(
    run_log: RunLog, truth: Truth | None, queries: Sequence[str], source: Source | None
) -> tuple[dict[str, Any], Maps | None]:
    if source is not None:
        run_log.notes += [f"These results are partial: {damage}." for damage in source.damage]
        if source.unusable:
            run_log.notes.append(f"{source.unusable} frames could not be used. The first is {source.first_problem}.")
    if run_log.interrupted:
        run_log.notes.append("These results are partial: the run was interrupted.")
    elif not run_log.rows:
        recent = run_log.settings.recent_keyframes
        run_log.notes.append(f"Nothing was proposed. The latest {recent} keyframes never are (recent_keyframes).")
    if unseen := sum(row.code == Code.NO_IMAGE for row in run_log.rows.values()):
        run_log.notes.append(f"{unseen} candidates were blocked for want of an image within match_tolerance.")
    run_log.catch_up()
    results = summarise(run_log, truth, queries)
    if count := results["summary"].get("false_with_right_pose"):
        run_log.notes.append(
            f"{count} forwarded closures count as false, as their frames are too far apart for the ground truth's "
            "limits. But the true pose lies in their stated 95% region, so they do a map no harm."
        )
    results["summary"]["unusable_frames"] = source.unusable if source else 0
    results["summary"]["partial"] = run_log.interrupted or bool(source and source.damage)
    maps = build_maps(run_log, source.odometry, truth) if source and run_log.settings.use_odom else None
    if maps and maps.errors:
        results["summary"]["trajectory_error"] = maps.errors
    return results, maps


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise AuditError(f"cannot make the output folder {folder}: {error.strerror}") from None


def write_results(folder: Path, run_log: RunLog, results: dict[str, Any], maps: Maps | None) -> None:
    make_folder(folder)
    with _whole_file(folder / "verdicts.csv") as file:
        writer = csv.writer(file)
        writer.writerow(_COLUMNS)
        for name, row in run_log.rows.items():
            writer.writerow([
                _as_text(run_log.name(row.query)), _as_text(run_log.name(row.reference)),
                row.rank, row.outcome.name.lower(),
                "" if math.isnan(row.confidence) else f"{row.confidence:.6f}", str(row.forwarded).lower(),
                "" if row.correct is None else str(row.correct).lower(),
                _as_text(row.reasoning), row.state.name.lower(), _as_text(row.gate_reason), row.code.value,
                _as_text(name),
            ])  # fmt: skip
    with _whole_file(folder / "closures.csv") as file:
        writer = csv.writer(file)
        writer.writerow(_CLOSURE_COLUMNS)
        for closure in run_log.closures:
            names = [_as_text(run_log.name(end)) for end in (closure.query, closure.reference)]
            pose = closure.pose and [f"{number:.9f}" for number in numbers_of(closure.pose)]
            writer.writerow([*names, *(pose or [""] * 7)])
    with _whole_file(folder / "results.json") as file:
        json.dump(results, file, indent=1, allow_nan=False)
    with _whole_file(folder / "report.html") as file:
        file.writelines(render_report(run_log, results, maps))
    for name, text in (maps.files if maps else {}).items():
        with _whole_file(folder / name) as file:
            file.write(text)


def _as_text(cell: str) -> str:
    """A spreadsheet would run these as formulas."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


@contextlib.contextmanager
def _whole_file(path: Path) -> Iterator[TextIO]:
    """The old file stays until the new one is complete."""
    draft = path.with_name(f".{path.name}.part")
    try:
        with draft.open("w", encoding="utf-8", errors="replace", newline="") as file:
            yield file
        draft.replace(path)
    except OSError as error:
        raise AuditError(f"cannot write {path}: {error.strerror}") from None
    finally:
        draft.unlink(missing_ok=True)
