"""Another recognizer's true and false matches on the public image sets, through the Python API and `eval`.

./run exec python benchmarks/own_recognizer.py DATA_DIR [--matches] [--pairs] [--poses]
"""

import argparse
import csv
import json
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sites import FALSE, TRAVERSES, TRUE, Drive, open_site

from vpr_audit_ros import LoopCloser
from vpr_audit_ros.cli.main import main as vpr_audit
from vpr_audit_ros.demo import drive as demo
from vpr_audit_ros.evaluation.datasets import Recording
from vpr_audit_ros.evaluation.run_log import RunLog
from vpr_audit_ros.gate.rule import is_sure
from vpr_audit_ros.geometry.poses import numbers_of
from vpr_audit_ros.retrieval.describers import Describer
from vpr_audit_ros.retrieval.lone_pairs import LonePairs
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.sources.opening import open_source
from vpr_audit_ros.storage.cache import Cache
from vpr_audit_ros.types import SECOND

DEFAULTS = Settings(judge="geometric")
SITES = ("rtabmap-samples", "new-college", *TRAVERSES, "msls-london", "webcams-day-night", "tower-floors")
Choices = dict[int, dict[str, int]]
"""For each query, its reference of each kind."""


def choose(drive: Drive, cache: Cache) -> Choices:
    """The most alike true and false references by the global descriptor, and a true one at random."""
    describer, rng, choices = Describer(DEFAULTS, cache), np.random.default_rng(0), {}
    descriptors = np.array([describer.describe(image).descriptor for image in drive.images], np.float32)
    for query in drive.queries:
        mapped = np.arange(len(drive.references) or max(query - DEFAULTS.recent_keyframes, 0))
        ranked = mapped[np.argsort(-descriptors[mapped] @ descriptors[query])]
        true, false = (ranked[drive.labels[query, ranked] == label].tolist() for label in (TRUE, FALSE))
        if true and false:
            choices[query] = {"true": true[0], "any true": rng.choice(true).item(), "false": false[0]}
    return choices


def matches(data: Path, cache: Cache) -> None:
    """Every third query gets a match, true and false in turn. All six ways to lay that pattern are run."""
    print("| Site | True | Any true | False |")
    for drive in (open_site(data, site) for site in SITES):
        choices, counts = choose(drive, cache), Counter[str]()
        for kinds, phase in [(("true", "false"), n) for n in range(6)] + [(("any true", "false"), 0)]:
            proposed = {query: kinds[(query + phase) // 3 % 2] for query in choices if (query + phase) % 3 == 0}
            forwarded = list(_drive(drive, {query: choices[query][kind] for query, kind in proposed.items()}, cache))
            counts.update(kind for kind in proposed.values())
            counts.update(f"{proposed[query]} forwarded" for query in forwarded)
        cells = [f"{counts[f'{kind} forwarded']} of {counts[kind]}" for kind in ("true", "any true", "false")]
        print(f"| {drive.site} |", " | ".join(cells), "|", flush=True)


def _drive(drive: Drive, proposed: dict[int, int], cache: Cache) -> Iterator[int]:
    with LoopCloser(judge="geometric", recognizer="matches", cache=cache) as closer:
        for number, image in enumerate(drive.images):
            closures = closer.add(image.data, (number + 1) * SECOND)
            if number in proposed:
                closures += closer.propose((number + 1) * SECOND, (proposed[number] + 1) * SECOND, id=str(number))
            yield from (int(closure.candidate_id) for closure in closures)


def pairs(data: Path, cache: Cache) -> None:
    """All the sites' pairs in one shuffled list, and each pair by itself."""
    lines, counts, lone = [], Counter[tuple](), LonePairs(DEFAULTS)
    for drive in (open_site(data, site) for site in SITES):
        files = [file.absolute() for file in drive.files]
        for query, found in choose(drive, cache).items():
            for kind in ("true", "false"):
                lines.append((f'"{files[query]}" "{files[found[kind]]}" {int(kind == "true")}\n', drive.site, kind))
                evidence = lone.measure(drive.images[query], drive.images[found[kind]])
                counts[drive.site, kind, "alone"] += is_sure(evidence.log_odds, DEFAULTS)
    lines = [lines[index] for index in np.random.default_rng(0).permutation(len(lines))]
    with tempfile.TemporaryDirectory() as out:
        Path(out, "pairs.txt").write_text("".join(line for line, _, _ in lines))
        _evaluate(out, "--pairs", f"{out}/pairs.txt")
        for row in csv.DictReader(Path(out, "verdicts.csv").read_text().splitlines()):
            _, site, kind = lines[int(row["id"])]
            counts[site, kind, "listed"] += row["forwarded"] == "true"
    print("| Site | Queries | In one list: true, false | Each alone: true, false |")
    for name, group in [*((site, [site]) for site in SITES), ("All", list(SITES))]:
        queries = sum(site in group and kind == "true" for _, site, kind in lines)
        sums = {(kind, how): sum(counts[site, kind, how] for site in group) for _, kind, how in counts}
        cells = [f"{sums['true', how] / queries:.0%}, {sums['false', how]}" for how in ("listed", "alone")]
        print(f"| {name} | {queries} |", " | ".join(cells), "|")


def poses(_: Path, cache: Cache) -> None:
    """The demo with no depth. The matches are the built-in recognizer's best, with the poses that PnP gives them."""
    with tempfile.TemporaryDirectory() as out:
        demo.write_bag(bag := Path(out, "bag"))
        recording = Recording(open_source(bag, demo.INPUTS, DEFAULTS))
        run_log = RunLog(DEFAULTS.changed(use_depth=True, use_odom=True), "", 0)
        with LoopCloser(judge="geometric", cache=cache) as closer:
            rows = [
                run_log.add_candidate(each) for step in recording.steps(run_log, closer) for each in step.candidates[:1]
            ]
        with Path(out, "matches.csv").open("w") as file:
            file.write("query,reference,x,y,z,qx,qy,qz,qw\n")
            csv.writer(file).writerows(
                [row.query.stamp, row.reference.stamp, *numbers_of(row.pose)] for row in rows if row.pose
            )
        common = str(bag), "--odom-topic=/odom", "--ground-truth-topic=/ground_truth", "--radius=3"
        for option in (f"--matches={out}/matches.csv", f"--depth-topic={demo.INPUTS.depth_topic}"):
            _evaluate(out, *common, option)
            print(
                option.partition("=")[0],
                json.loads(Path(out, "results.json").read_text())["summary"]["trajectory_error"],
            )


def _evaluate(out: str, *arguments: str) -> None:
    if vpr_audit(
        ["eval", *arguments, "--judge=geometric", "--baselines=none", "--out", out, "--cache", str(options.cache)]
    ):
        raise SystemExit(1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    for part in (matches, pairs, poses):
        parser.add_argument(f"--{part.__name__}", action="store_true")
    parser.add_argument("--cache", type=Path, default=Path("out/cache"))
    options = parser.parse_args()
    for part in (matches, pairs, poses):
        if getattr(options, part.__name__):
            part(options.data, Cache(options.cache))
