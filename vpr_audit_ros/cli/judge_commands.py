"""The commands that need a judge alone. They start without the evaluation's libraries."""

import json
import math
from argparse import Namespace
from typing import Any

from vpr_audit_ros.api import audit_pair
from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.settings import Settings


def pair(arguments: Namespace, settings: Settings) -> None:
    verdict = audit_pair(*arguments.images, **settings.model_dump())
    confidence = None if math.isnan(verdict.confidence) else verdict.confidence
    outcome = verdict.outcome.name.lower()
    _print_fields(
        {"outcome": outcome, "confidence": confidence, "reasoning": verdict.reasoning, "judge": verdict.judge},
        arguments.json,
    )


def bench(arguments: Namespace, settings: Settings) -> None:
    from vpr_audit_ros.audit.judges.vlm.bench import run_bench

    if settings.judge != "vlm":
        raise AuditError("bench times the vlm judge only")
    if arguments.random_weights and not arguments.json:
        print("RANDOM WEIGHTS: these figures show speed, and nothing about accuracy.")
    _print_fields(run_bench(settings, arguments.random_weights, arguments.repeats), arguments.json)


def _print_fields(fields: dict[str, Any], as_json: bool) -> None:
    lines = (f"{name}: {f'{value:.4g}' if isinstance(value, float) else value}" for name, value in fields.items())
    print(json.dumps(fields) if as_json else "\n".join(lines))
