"""The paper's metrics. An undefined value is None, never 0 or 1."""

import math
from typing import Any

import numpy as np

_Z95 = 1.959964


def ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def harmonic_mean(*values: float | None) -> float | None:
    known = [value for value in values if value is not None]
    if len(known) < len(values):
        return None
    return 0.0 if min(known) == 0 else len(known) / sum(1 / value for value in known)


def wilson_interval(part: int, whole: int) -> list[float] | None:
    if not whole:
        return None
    centre, spread = part + _Z95**2 / 2, _Z95 * math.sqrt(part * (whole - part) / whole + _Z95**2 / 4)
    return [max(0.0, (centre - spread) / (whole + _Z95**2)), min(1.0, (centre + spread) / (whole + _Z95**2))]


def triplet(correct: np.ndarray, accepted: np.ndarray, judged: np.ndarray | None = None) -> dict[str, Any]:
    """A wrong pair that was never `judged` is no true negative: a dead judge must not look like a safe one."""
    refused = ~accepted if judged is None else ~accepted & judged
    tp, fp = int((accepted & correct).sum()), int((accepted & ~correct).sum())
    tn, fn = int((refused & ~correct).sum()), int((~accepted & correct).sum())
    precision, coverage, far = ratio(tp, tp + fp), ratio(tp + fp, len(correct)), ratio(fp, fp + tn)
    return {
        "tp": tp, "fp": fp, "tn": tn, "fn": fn,
        "precision": precision, "coverage": coverage, "far": far,
        "score": harmonic_mean(precision, coverage, None if far is None else 1 - far),
        "precision_interval": wilson_interval(tp, tp + fp), "far_interval": wilson_interval(fp, fp + tn),
    }  # fmt: skip


def sweep(correct: np.ndarray, confidence: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each distinct threshold from the top, with the counts accepted and correctly accepted. NaN is never accepted."""
    order = np.argsort(-confidence, kind="stable")[: int((~np.isnan(confidence)).sum())]
    ordered = confidence[order]
    ends = np.flatnonzero(np.append(ordered[1:] != ordered[:-1], len(order) > 0))
    return ordered[ends], ends + 1, np.cumsum(correct[order])[ends]


def curves(correct: np.ndarray, confidence: np.ndarray) -> dict[str, Any]:
    _, accepted, right = sweep(correct, confidence)
    if not len(accepted):
        return {"auc_pr": None, "recall_at_full_precision": None, "curves": None}
    precision, positives = right / accepted, int(correct.sum())
    points = {"coverage": accepted / len(correct), "risk": 1 - precision, "precision": precision}
    area = None
    if positives:
        points["recall"] = right / positives
        heights = np.append(1, precision)
        area = float(np.sum(np.diff(points["recall"], prepend=0) * (heights[1:] + heights[:-1]) / 2))
    shown = np.unique(np.linspace(0, len(accepted) - 1, 500).round().astype(int))
    return {
        "auc_pr": area,
        "recall_at_full_precision": ratio(int(right[right == accepted].max(initial=0)), positives),
        "curves": {name: values[shown].round(5).tolist() for name, values in points.items()},
    }


def above_half(confidence: np.ndarray) -> np.ndarray:
    """The paper's label-free operating point: 0.5 after min-max normalisation."""
    return confidence >= (np.nanmin(confidence) + np.nanmax(confidence)) / 2


def at_best_threshold(correct: np.ndarray, confidence: np.ndarray) -> np.ndarray:
    """The paper's optimistic operating point: the best harmonic mean of precision and coverage, given the labels."""
    thresholds, accepted, right = sweep(correct, confidence)
    precision, coverage = right / accepted, accepted / len(correct)
    return confidence >= thresholds[np.argmax(precision * coverage / (precision + coverage))]
