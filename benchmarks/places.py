"""The geometric judge on the public image sets, beside the baselines, with each part of the method left out in turn.

./run exec python benchmarks/places.py DATA_DIR [--ablation] [--cross] [--unmapped]
"""

import argparse
import copy
import itertools
import random
from pathlib import Path
from typing import Any

from vpr_audit_ros.cache import Cache
from vpr_audit_ros.evaluation.baselines import Baselines
from vpr_audit_ros.evaluation.datasets import Dataset, TwoFolders, open_recording
from vpr_audit_ros.evaluation.report import figure
from vpr_audit_ros.evaluation.run_log import RunLog
from vpr_audit_ros.evaluation.runner import Evaluation
from vpr_audit_ros.evaluation.summary import summarise
from vpr_audit_ros.evaluation.truth_files import TruthOptions, load_truth
from vpr_audit_ros.retrieval.evidence import is_hopeless
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.sources.base import Inputs

FOLDERS = {
    "rtabmap-samples": ("images", "images"),
    "corridor": ("query", "reference"),
    "msls-london": ("query", "reference"),
    "gardens-point-10": ("day", "night"),
}
ABLATIONS: dict[str, dict[str, Any]] = {
    "defaults": {},
    "no route evidence": {"follow_route": False},
    "no re-ranking, and so no rivals": {"rerank": False},
    "no second chances": {"max_candidates": 1},
    "no corroboration": {"corroborate": False},
}
DEFAULTS = Settings(judge="geometric")


def open_set(data: Path, name: str) -> Dataset:
    queries, references = (data / name / folder for folder in FOLDERS[name])
    return open_recording(queries, Inputs(), DEFAULTS) if queries == references else TwoFolders(queries, references)


def run(dataset: Dataset, truth_file: Path | None, cache: Cache, **changes: Any) -> tuple[dict[str, Any], RunLog]:
    truth = load_truth(TruthOptions(str(truth_file or "")), dataset.queries, dataset.references)
    run_log = Evaluation(dataset, truth, Baselines([], "", cache), cache).run(DEFAULTS.changed(**changes))
    return summarise(run_log, truth, dataset.queries)["summary"], run_log


def cell(summary: dict[str, Any]) -> str:
    return f"{summary['true_forwarded']} / {summary['false_forwarded']} / {figure(summary['recall_at_1'])}"


def ablation(data: Path, cache: Cache) -> None:
    print("True forwarded / false forwarded / Recall@1\n| |", " | ".join(FOLDERS), "|")
    savings = []
    for label, changes in ABLATIONS.items():
        runs = [run(open_set(data, name), data / name / "ground_truth.csv", cache, **changes) for name in FOLDERS]
        print(f"| {label} |", " | ".join(cell(summary) for summary, _ in runs), "|", flush=True)
        savings += [] if changes else [list(run_log.rows.values()) for _, run_log in runs]

    for name, rows in zip(FOLDERS, savings, strict=True):
        # What a perfect judge would make of the same candidates.
        asked, closed, saved, lost = 0, 0, 0, 0
        for _, group in itertools.groupby(rows, lambda row: row.query):
            ranked = list(group)
            needed = ranked[: next((row.rank for row in ranked if row.correct), len(ranked))]
            worthwhile = [row for row in ranked if not (row.evidence and is_hopeless(row.evidence))]
            kept = next((count for count, row in enumerate(worthwhile, 1) if row.correct), len(worthwhile))
            asked, saved = asked + len(needed), saved + len(needed) - kept
            closed += any(row.correct for row in ranked)
            lost += any(row.correct for row in ranked) and not any(row.correct for row in worthwhile)
        first = sum(bool(row.correct) and row.rank == 1 for row in rows)
        print(f"{name}: a perfect judge closes {first} at rank 1 and {closed} with second chances, in {asked} calls;")
        print(f"  skipping the hopeless saves {saved} calls and loses {lost} closures")

    shuffled = open_set(data, "msls-london")
    random.Random(0).shuffle(shuffled.queries)
    print("msls-london, queries shuffled:", cell(run(shuffled, data / "msls-london/ground_truth.csv", cache)[0]))


def cross(data: Path, cache: Cache) -> None:
    for a, b in itertools.permutations(FOLDERS, 2):
        summary, _ = run(TwoFolders(data / a / FOLDERS[a][0], data / b / FOLDERS[b][1]), None, cache)
        print(f"{a} against {b}: {summary['forwarded']} forwarded of {summary['candidates']}", flush=True)


def unmapped(data: Path, cache: Cache) -> None:
    """Harder than another set: other parts of the same site. Every closure is false, except where a cell is printed."""

    def count(label: str, dataset: Dataset) -> None:
        summary, _ = run(dataset, None, cache)
        print(f"{label}: {summary['forwarded']} forwarded for {len(dataset.queries)} queries", flush=True)

    for queries, references in ((slice(48), slice(60, None)), (slice(63, None), slice(50))):
        dataset = open_set(data, "corridor")
        dataset.queries, dataset.references = dataset.queries[queries], dataset.references[references]
        count("corridor, against its other half", dataset)
        dataset.queries = open_set(data, "corridor").queries
        print("  the whole drive against that half:", cell(run(dataset, data / "corridor/ground_truth.csv", cache)[0]))

    london = data / "msls-london"
    for folders in itertools.permutations(FOLDERS["msls-london"]):
        whole = TwoFolders(*(london / folder for folder in folders))
        truth = load_truth(TruthOptions(str(london / "poses.csv"), radius=100), whole.queries, whole.references)
        assert truth is not None
        for start in range(0, len(whole.queries), 250):
            part = copy.copy(whole)
            part.queries = whole.queries[start : start + 250]
            part.references = [r for r in whole.references if not any(truth.correct(q, r) for q in part.queries)]
            count(f"msls-london's {folders[0]} folder from {start}, against what is over 100 m away", part)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parts = ablation, cross, unmapped
    for part in parts:
        parser.add_argument(f"--{part.__name__}", action="store_true")
    parser.add_argument("--cache", type=Path, default=Path("out/cache"))
    arguments = parser.parse_args()
    for part in parts:
        if getattr(arguments, part.__name__):
            part(arguments.data, Cache(arguments.cache))
