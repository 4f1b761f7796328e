"""The self-contained report.html."""

import base64
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jinja2

from vpr_audit_ros.evaluation.charts import draw_curves, draw_maps
from vpr_audit_ros.evaluation.maps import Maps
from vpr_audit_ros.evaluation.run_log import Row, RunLog
from vpr_audit_ros.types import Outcome

_MAX_PAIRS = 30_000
_GROUPS = ("false closure", "false accept, stopped", "missed", "forwarded", "not forwarded")


def headline(summary: dict[str, Any]) -> str:
    sentence = (
        f"Of {summary['candidates']} candidates from {summary['frames']} frames, {summary['forwarded']} were forwarded"
    )
    if "false_forwarded" not in summary:
        return f"{sentence}."
    return (
        f"{sentence}: {summary['false_forwarded']} of the {summary['false_candidates']} false ones and "
        f"{summary['true_forwarded']} of the {summary['true_candidates']} true ones, closing "
        f"{summary['revisits_closed']} of {summary['revisits']} revisits."
    )


def blocked_counts(summary: dict[str, Any]) -> str:
    counts = ", ".join(f"{count} {code}" for code, count in summary["blocked"].items())
    return counts and f"Not forwarded: {counts}."


def figure(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.3f}"


def _group(row: Row) -> str:
    if row.correct is False and row.outcome == Outcome.ACCEPT:
        return "false closure" if row.forwarded else "false accept, stopped"
    return "forwarded" if row.forwarded else "missed" if row.correct else "not forwarded"


def _base64(data: bytes | None) -> str:
    return base64.b64encode(data or b"").decode()


def render_report(run_log: RunLog, results: dict[str, Any], maps: Maps | None) -> Iterator[str]:
    """In pieces, as the thumbnails of a long run should not all be in memory at once."""
    rows = sorted(run_log.rows.values(), key=lambda row: _GROUPS.index(_group(row)))[:_MAX_PAIRS]
    numbers = {digest: number for number, digest in enumerate(dict.fromkeys(d for row in rows for d in row.images))}
    pairs = [
        {
            "names": [run_log.name(row.query), run_log.name(row.reference)],
            "images": [numbers[digest] for digest in row.images],
            "rank": row.rank,
            "outcome": row.outcome.name.lower(),
            "group": _group(row),
            "correct": row.correct,
            "confidence": None if math.isnan(row.confidence) else round(row.confidence, 4),
            "reasoning": row.reasoning,
            "gate": f"{row.state.name.lower()}: {row.gate_reason}",
        }
        for row in rows
    ]
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    environment.filters["figure"] = figure
    return environment.get_template("report.html").generate(
        results=results,
        summary=results["summary"],
        headline=headline(results["summary"]),
        blocked=blocked_counts(results["summary"]),
        curves=_base64(draw_curves(results)),
        maps=_base64(draw_maps(maps) if maps else None),
        pairs=pairs,
        thumbnails=(_base64(run_log.thumbnail(digest)) for digest in numbers),
    )
