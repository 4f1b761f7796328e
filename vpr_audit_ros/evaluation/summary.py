"""From a run's log and its ground truth to the figures in results.json."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import gtsam
import numpy as np
from scipy.special import chdtri

from vpr_audit_ros.evaluation import metrics
from vpr_audit_ros.evaluation.judge_rates import describe_rates, judge_rates
from vpr_audit_ros.evaluation.run_log import Row, RunLog
from vpr_audit_ros.evaluation.truth import Truth
from vpr_audit_ros.gate.causes import count_blocked
from vpr_audit_ros.geometry.poses import angle_of, between, distance_of
from vpr_audit_ros.odometry.uncertain import UncertainPose
from vpr_audit_ros.types import Code, KeyframeRef, Outcome


def summarise(run_log: RunLog, truth: Truth | None, queries: Sequence[str]) -> dict[str, Any]:
    """Also labels the rows. `queries` names every frame, keyframe or not."""
    rows = list(run_log.rows.values())
    outcomes = Counter(row.outcome for row in rows)
    summary: dict[str, Any] = {
        "frames": run_log.frames,
        "keyframes": len(run_log.keyframes),
        "candidates": len(rows),
        "forwarded": sum(row.forwarded for row in rows),
        "outcomes": {outcome.name.lower(): outcomes[outcome] for outcome in Outcome},
        "blocked": count_blocked(row.code for row in rows),
        "calls_saved": sum(row.code == Code.HOPELESS for row in rows),
    }
    if delays := run_log.closure_delays:
        summary["closure_delay"] = {"median": float(np.median(delays)), "worst": max(delays)}
    results = {
        "source": run_log.title,
        "judge": run_log.judge,
        "describer": run_log.settings.describer,
        "is_pair_list": run_log.is_pair_list,
        "notes": run_log.notes,
        "summary": summary,
    }
    if truth is None:
        return results

    for row in rows:
        query, reference = run_log.own_name(row.query), run_log.name(row.reference)
        if query and run_log.own_name(row.reference):
            row.correct = truth.correct(query, reference)
        elif query and row.reference.run in run_log.earlier.judged_runs:  # the map may hold this very image
            row.correct = query == reference or truth.correct(query, reference)
    revisits = _revisits(run_log, truth, queries)
    top = [row for row in rows if row.rank <= 1 and row.correct is not None]
    were_given = run_log.is_pair_list or run_log.settings.recognizer == "matches"
    retrieved = [] if were_given else [row for row in top if run_log.name(row.query) in revisits]
    summary |= {
        "true_candidates": sum(row.correct is True for row in rows),
        "false_candidates": sum(row.correct is False for row in rows),
        "true_forwarded": sum(row.forwarded and row.correct is True for row in rows),
        "false_forwarded": sum(row.forwarded and row.correct is False for row in rows),
        "second_chances_forwarded": sum(row.forwarded and row.rank > 1 for row in rows),
        "second_chances_false": sum(row.forwarded and row.rank > 1 and row.correct is False for row in rows),
        "true_skipped": sum(row.code == Code.HOPELESS and row.correct is True for row in rows),
        "revisits": len(revisits),
        "revisits_closed": len(revisits & {run_log.name(row.query) for row in rows if row.forwarded and row.correct}),
        "recall_at_1": metrics.ratio(sum(bool(row.correct) for row in retrieved), len(retrieved)),
    }
    chosen = [row for row in _one_pair_a_query(rows) if row.correct is not None]
    judged = _flags([row.outcome in (Outcome.ACCEPT, Outcome.REJECT) for row in chosen])
    summary |= metrics.triplet(
        _flags([row.correct for row in chosen]), _flags([row.forwarded for row in chosen]), judged
    )
    summary |= _pose_error(run_log, truth)
    if rates := judge_rates(rows):
        summary["judge_rates"] = rates
        run_log.notes.append(describe_rates(rates, rows))
    return results | _compare_with_baselines(top, summary)


def _flags(values: Sequence[bool | None]) -> np.ndarray:
    return np.array(values, dtype=bool)


def _one_pair_a_query(rows: list[Row]) -> list[Row]:
    best: dict[KeyframeRef, Row] = {}
    for row in sorted(rows, key=lambda row: (not row.forwarded, row.rank)):
        best.setdefault(row.query, row)
    return list(best.values())


def _revisits(run_log: RunLog, truth: Truth, queries: Sequence[str]) -> set[str]:
    order = {run_log.name(keyframe): index for index, keyframe in enumerate(run_log.keyframes)}
    references = set(run_log.names.values()) - set(order)
    recent = run_log.settings.recent_keyframes

    def is_revisit(query: str) -> bool:
        def could_propose(name: str) -> bool:
            if name in run_log.earlier.images:
                return True
            return name in references if references else order.get(name, math.inf) < order.get(query, 0) - recent

        return truth.is_revisit(query, could_propose)

    return set(filter(is_revisit, queries))


def _pose_error(run_log: RunLog, truth: Truth) -> dict[str, Any]:
    errors, covered, vindicated = [], [], 0
    for row in run_log.rows.values():
        query, reference = (truth.poses.get(run_log.name(keyframe)) for keyframe in (row.query, row.reference))
        if row.forwarded and row.pose and query is not None and reference is not None and truth.oriented:
            error = between(between(reference, query), row.pose.reference_T_query)
            errors.append((distance_of(error), math.degrees(angle_of(error))))
            true = UncertainPose(gtsam.Pose3(between(reference, query)), np.zeros((6, 6)))
            chi2 = UncertainPose.of_closure(row.pose, run_log.settings).chi2(true)
            row.has_right_pose = bool(chi2 <= chdtri(6, 0.05))
            covered.append(row.has_right_pose)
            vindicated += row.correct is False and row.has_right_pose
    if not errors:
        return {}
    return {
        "median_pose_error": dict(zip(("metres", "degrees"), np.median(errors, 0).tolist(), strict=True)),
        "worst_pose_error": dict(zip(("metres", "degrees"), np.max(errors, 0).tolist(), strict=True)),
        "poses_within_95": float(np.mean(covered)),
        "false_with_right_pose": int(vindicated),
    }


def _compare_with_baselines(top: list[Row], summary: dict[str, Any]) -> dict[str, Any]:
    """On the top-ranked pairs, as in the paper."""
    correct = _flags([row.correct for row in top])
    false_accepts = _flags([row.outcome == Outcome.ACCEPT for row in top]) & ~correct
    judge = metrics.curves(correct, np.array([row.confidence for row in top], float))
    summary |= {name: judge[name] for name in ("auc_pr", "recall_at_full_precision")}
    baselines, accepted_by_any = {}, np.zeros(len(top), bool)
    for name in dict.fromkeys(name for row in top for name in row.baselines):
        confidence = np.array([row.baselines.get(name, math.nan) for row in top], float)
        if np.isnan(confidence).all():
            continue
        baselines[name] = metrics.curves(correct, confidence)
        for point, accepted in (
            ("half", metrics.above_half(confidence)),
            ("best", metrics.at_best_threshold(correct, confidence)),
        ):
            shared = int((accepted & false_accepts).sum())
            baselines[name][point] = metrics.triplet(correct, accepted) | {"shared_false_accepts": shared}
            accepted_by_any |= accepted
    shared_by_any = int((accepted_by_any & false_accepts).sum()) if baselines else None
    summary |= {"judge_false_accepts": int(false_accepts.sum()), "shared_false_accepts": shared_by_any}
    return {"judge_curves": judge["curves"], "baselines": baselines}
