"""Filling the report's template."""

import base64
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jinja2

from vpr_audit_ros.audit import drawing
from vpr_audit_ros.evaluation.report.charts import draw_curves
from vpr_audit_ros.evaluation.report.fates import funnel
from vpr_audit_ros.evaluation.report.pairs import GROUPS, describe_pairs, describe_paths, group_of
from vpr_audit_ros.evaluation.report.sentences import figure, headline
from vpr_audit_ros.evaluation.run_log import RunLog
from vpr_audit_ros.evaluation.trajectories import Maps
from vpr_audit_ros.types import COLUMNS, PATCHES, ROWS

_MAX_PAIRS = 30_000


def render_report(
    run_log: RunLog, results: dict[str, Any], maps: Maps | None, maps_picture: bytes | None
) -> Iterator[str]:
    """In pieces, as the images of a long run should not all be in memory at once."""
    by_interest = sorted(run_log.rows.items(), key=lambda item: (GROUPS.index(group_of(item[1])), item[1].rank > 1))
    rows, settings = dict(by_interest[:_MAX_PAIRS]), run_log.settings
    digests = list(dict.fromkeys(digest for row in rows.values() for digest in row.images))
    data = {
        "pairs": describe_pairs(run_log, rows, {digest: number for number, digest in enumerate(digests)}, maps),
        "funnel": funnel(run_log.rows.values()),
        "paths": maps and describe_paths(maps),
        "sure": 1 - settings.false_acceptance if settings.corroborate else None,
        "hasTruth": "tp" in results["summary"],
        "grid": {"rows": ROWS, "columns": COLUMNS},
        "drawing": {"hues": list(map(drawing.hue_of, range(PATCHES))), "mostLines": drawing.MOST_LINES},
    }
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    environment.filters["figure"] = figure
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment.get_template("page.html").generate(
        results=results,
        summary=results["summary"],
        headline=headline(results),
        curves=_base64(draw_curves(results)),
        maps=_base64(maps_picture),
        data=data,
        images=map(_base64, run_log.images.shrunk(digests)),
    )


def _base64(data: bytes | None) -> str:
    return base64.b64encode(data or b"").decode()
