"""What the report's script is told of each pair, and where the pair lies in the two pictures."""

import math
from typing import Any

import numpy as np
from natsort import natsorted, ns

from vpr_audit_ros.evaluation.report.charts import MAP_TITLES
from vpr_audit_ros.evaluation.run_log import Row, RunLog
from vpr_audit_ros.evaluation.trajectories import Maps
from vpr_audit_ros.gate.rule import belief
from vpr_audit_ros.types import Code, Evidence, KeyframeRef, Outcome

GROUPS = (
    "false closure", "false accept, stopped", "missed", "accepted, stopped", "far apart, right pose", "forwarded",
    "not forwarded",
)  # fmt: skip
"""What a reader should look at first comes first."""


def group_of(row: Row) -> str:
    if row.forwarded:
        if row.correct is False:
            return "far apart, right pose" if row.has_right_pose else "false closure"
        return "forwarded"
    if row.code == Code.QUERY_CLOSED:
        return "not forwarded"
    if row.correct:
        return "missed"
    if row.outcome != Outcome.ACCEPT:
        return "not forwarded"
    return "accepted, stopped" if row.correct is None else "false accept, stopped"


def describe_pairs(
    run_log: RunLog, rows: dict[str, Row], image_numbers: dict[str, int], maps: Maps | None
) -> list[dict[str, Any]]:
    """Each value with two parts has the query's first."""
    ends = [row.query for row in rows.values()], [row.reference for row in rows.values()]
    queries, references = (_axis(run_log, each) for each in ends)
    on_map = {keyframe: number for number, keyframe in enumerate(maps.keyframes if maps else [])}
    return [
        {
            "id": name,
            "names": [run_log.name(row.query), run_log.name(row.reference)],
            "images": [image_numbers[digest] for digest in row.images],
            "order": [queries[row.query], references[row.reference]],
            "onMap": [on_map[row.query], on_map[row.reference]]
            if {row.query, row.reference} <= on_map.keys()
            else None,
            "rank": row.rank,
            "outcome": row.outcome.name.lower(),
            "confidence": _finite(row.confidence),
            "reasoning": row.reasoning,
            "evidence": row.evidence and _describe_evidence(row.evidence),
            "code": row.code.value,
            "reason": row.gate_reason,
            "held": row.hold_reason,
            "forwarded": row.forwarded,
            "correct": row.correct,
            "group": group_of(row),
        }
        for name, row in rows.items()
    ]


def describe_paths(maps: Maps) -> dict[str, list[list[float]]]:
    """By title, the gated one first. A pair's `onMap` holds two indices into each."""
    names = sorted(MAP_TITLES, key=lambda name: name != "gated")
    on_ground = {MAP_TITLES[name]: maps.positions[name][:, maps.ground_axes] for name in names}
    return {title: np.nan_to_num(path).round(3).tolist() for title, path in on_ground.items()}  # JSON has no NaN


def _describe_evidence(evidence: Evidence) -> dict[str, Any]:
    patches = evidence.patches
    return {
        "belief": belief(evidence.log_odds),
        "matched": evidence.coherent,
        "chance": _finite(evidence.chance) if evidence.rivals >= 2 else None,
        "elsewhere": _finite(evidence.elsewhere),
        "keyframes": evidence.keyframes,
        "matches": patches and [patches.query.tolist(), patches.reference.tolist()],
        "ignored": patches and [patches.ignored_in_query.tolist(), patches.ignored_in_reference.tolist()],
    }


def _axis(run_log: RunLog, ends: list[KeyframeRef]) -> dict[KeyframeRef, int]:
    """Numbers the keyframes of these ends' runs in the order of travel, with the runs of a stored map first."""
    if run_log.is_pair_list:
        names = natsorted(sorted({run_log.name(end) for end in ends}), alg=ns.IGNORECASE)
        numbers = {name: number for number, name in enumerate(names)}
        return {end: numbers[run_log.name(end)] for end in ends}
    runs = {end.run for end in ends}
    own = {run: number for number, run in enumerate(dict.fromkeys(keyframe.run for keyframe in run_log.names))}
    keyframes = {*ends, *(keyframe for keyframe in run_log.names if keyframe.run in runs)}
    ordered = sorted(keyframes, key=lambda each: (own.get(each.run, -1), each.run, each.stamp, each.id))
    return {keyframe: number for number, keyframe in enumerate(ordered)}


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
