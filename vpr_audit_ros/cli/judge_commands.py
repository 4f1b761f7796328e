"""The commands that need a judge alone. They start without the evaluation's libraries."""

import json
import math
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

from PIL import Image

from vpr_audit_ros.api import audit_pair
from vpr_audit_ros.audit.drawing import draw_verdict
from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.images.codec import Picture, keyframe_picture
from vpr_audit_ros.retrieval.lone_pairs import LonePairs
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.storage.output_files import make_folder
from vpr_audit_ros.types import Verdict


def pair(arguments: Namespace, settings: Settings) -> None:
    if arguments.picture:
        _check_picture_file(arguments.picture, arguments.images)
    verdict = audit_pair(*arguments.images, **settings.model_dump())
    confidence = None if math.isnan(verdict.confidence) else verdict.confidence
    outcome = verdict.outcome.name.lower()
    _print_fields(
        {"outcome": outcome, "confidence": confidence, "reasoning": verdict.reasoning, "judge": verdict.judge},
        arguments.json,
    )
    if arguments.picture:
        _write_picture(arguments.picture, arguments.images, verdict, settings)


def bench(arguments: Namespace, settings: Settings) -> None:
    from vpr_audit_ros.audit.judges.vlm.bench import run_bench

    if settings.judge != "vlm":
        raise AuditError("bench times the vlm judge only")
    if arguments.random_weights and not arguments.json:
        print("RANDOM WEIGHTS: these figures show speed, and nothing about accuracy.")
    _print_fields(run_bench(settings, arguments.random_weights, arguments.repeats), arguments.json)


def _check_picture_file(file: Path, images: list[Path]) -> None:
    """Before the judge loads, which can take minutes."""
    if file.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise AuditError(f"--picture must end in .png or .jpg, and {file} does not")
    if file.exists() and any(image.exists() and file.samefile(image) for image in images):
        raise AuditError(f"--picture would overwrite {file}, which is one of the two images")
    make_folder(file.parent)


def _write_picture(file: Path, images: list[Path], verdict: Verdict, settings: Settings) -> None:
    query, reference = (keyframe_picture(Picture.read(image)) for image in images)
    if verdict.evidence is None:  # a VLM needs no matches
        verdict = replace(verdict, evidence=LonePairs(settings).measure(query, reference))
    Image.fromarray(draw_verdict(query, reference, verdict)).save(file, quality=92)


def _print_fields(fields: dict[str, Any], as_json: bool) -> None:
    lines = (f"{name}: {f'{value:.4g}' if isinstance(value, float) else value}" for name, value in fields.items())
    print(json.dumps(fields) if as_json else "\n".join(lines))
