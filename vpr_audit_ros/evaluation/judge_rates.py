"""A judge's measured error rates, and the settings that tell the gate of them."""

from collections.abc import Sequence
from typing import Any

from scipy.special import betaincinv

from vpr_audit_ros.evaluation.run_log import Row
from vpr_audit_ros.types import Code, Outcome

_DOUBT = 0.05


def judge_rates(rows: Sequence[Row]) -> dict[str, Any] | None:
    """None unless an independent judge gave verdicts on both true and false pairs.

    The settings are the cautious ends of one-sided 95% intervals. No false accept among a few pairs does not make the
    rate 0, which would let the judge's word outweigh any evidence.
    """
    judged = [row for row in rows if row.independent and row.outcome in (Outcome.ACCEPT, Outcome.REJECT)]
    true, false = ([row.outcome == Outcome.ACCEPT for row in judged if row.correct is kind] for kind in (True, False))
    if not (true and false):
        return None
    settings = {"judge_true_rate": _least_rate(sum(true), len(true))}
    settings["judge_false_rate"] = 1 - _least_rate(len(false) - sum(false), len(false))
    settings = {name: float(f"{rate:.3g}") for name, rate in settings.items()}
    return {
        "true_pairs": len(true),
        "true_accepted": sum(true),
        "false_pairs": len(false),
        "false_accepted": sum(false),
        "settings": settings if settings["judge_false_rate"] < settings["judge_true_rate"] else None,
    }


def describe_rates(rates: dict[str, Any], rows: Sequence[Row]) -> str:
    text = (
        f"The judge accepted {rates['true_accepted']} of {rates['true_pairs']} true pairs and "
        f"{rates['false_accepted']} of {rates['false_pairs']} false ones. "
    )
    if rates["settings"]:
        lines = " and ".join(f"`{name}: {rate}`" for name, rate in rates["settings"].items())
        text += f"With a 95% margin for so few pairs, set {lines}."
    else:
        text += "That does not show it to be better than a coin."
    if skipped := sum(row.code == Code.HOPELESS for row in rows):
        text += f" It was not asked about {skipped} hopeless pairs; --skip-hopeless false includes them."
    return text


def _least_rate(hits: int, count: int) -> float:
    """Clopper and Pearson's bound."""
    return float(betaincinv(hits, count - hits + 1, _DOUBT)) if hits else 0.0
