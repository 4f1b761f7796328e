"""Writing a run's output folder."""

import csv
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vpr_audit_ros.evaluation.report.charts import draw_maps
from vpr_audit_ros.evaluation.report.page import render_report
from vpr_audit_ros.evaluation.run_log import RunLog
from vpr_audit_ros.evaluation.summary import summarise
from vpr_audit_ros.evaluation.trajectories import Maps, build_maps
from vpr_audit_ros.evaluation.truth import Truth
from vpr_audit_ros.gate.causes import why_nothing_closed
from vpr_audit_ros.geometry.poses import numbers_of
from vpr_audit_ros.sources.base import Source
from vpr_audit_ros.sources.stamps import clock_offset
from vpr_audit_ros.storage.output_files import CLOSURE_COLUMNS, as_text, make_folder, pose_cells, whole_file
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


def conclude(
    run_log: RunLog, truth: Truth | None, queries: Sequence[str], source: Source | None
) -> tuple[dict[str, Any], Maps | None]:
    if source is not None:
        run_log.notes += source.notes + [f"These results are partial: {damage}." for damage in source.damage]
        if source.unusable:
            run_log.notes.append(f"{source.unusable} frames could not be used. The first is {source.first_problem}.")
    if run_log.interrupted:
        run_log.notes.append("These results are partial: the run was interrupted.")
    elif not run_log.rows:
        recent = run_log.settings.recent_keyframes
        run_log.notes.append(f"Nothing was proposed. The latest {recent} keyframes never are (recent_keyframes).")
    if unseen := sum(row.code == Code.NO_IMAGE for row in run_log.rows.values()):
        run_log.notes.append(f"{unseen} candidates were blocked for want of an image within match_tolerance.")
    if cause := why_nothing_closed([(row.code, row.gate_reason) for row in run_log.rows.values()]):
        run_log.notes.append(cause)
    stamps = [keyframe.stamp for keyframe in run_log.keyframes]
    if source and (offset := clock_offset(stamps, [sample.stamp for sample in source.odometry])):
        run_log.notes.append(
            f"The camera's and the odometry's stamps do not overlap: odometry's are {offset}. They are on two clocks."
        )
    if truth and run_log.earlier and not run_log.earlier.judged_runs:
        run_log.notes.append(
            "The ground truth names no image of the stored map, so closures into it are left unjudged."
        )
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


def write_results(folder: Path, run_log: RunLog, results: dict[str, Any], maps: Maps | None) -> None:
    make_folder(folder)
    with whole_file(folder / "verdicts.csv") as file:
        writer = csv.writer(file)
        writer.writerow(_COLUMNS)
        for name, row in run_log.rows.items():
            writer.writerow([
                as_text(run_log.name(row.query)), as_text(run_log.name(row.reference)),
                row.rank, row.outcome.name.lower(),
                "" if math.isnan(row.confidence) else f"{row.confidence:.6f}", str(row.forwarded).lower(),
                "" if row.correct is None else str(row.correct).lower(),
                as_text(row.reasoning), row.state.name.lower(), as_text(row.gate_reason), row.code.value,
                as_text(name),
            ])  # fmt: skip
    with whole_file(folder / "closures.csv") as file:
        writer = csv.writer(file)
        writer.writerow(CLOSURE_COLUMNS)
        for closure in run_log.closures:
            names = [as_text(run_log.name(end)) for end in (closure.query, closure.reference)]
            writer.writerow([*names, *pose_cells(numbers_of(closure.pose) if closure.pose else None)])
    with whole_file(folder / "results.json") as file:
        json.dump(results, file, indent=1, allow_nan=False)
    maps_picture = draw_maps(maps) if maps else None
    with whole_file(folder / "report.html") as file:
        file.writelines(render_report(run_log, results, maps, maps_picture))
    if maps_picture:
        with whole_file(folder / "maps.png") as file:
            file.buffer.write(maps_picture)
    for name, text in (maps.files if maps else {}).items():
        with whole_file(folder / name) as file:
            file.write(text)
