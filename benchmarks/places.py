"""True and false closures on the public image sets, through LoopCloser as `eval` drives it.

./run exec python benchmarks/places.py DATA_DIR [--sites] [--unmapped] [--hard] [--judges] [--ablation]
"""

import argparse
import itertools
import math
import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import sites
from sites import FALSE, SITES, Drive, driven_otherwise, open_site, run_drive, score, with_deck, without_revisits

from vpr_audit_ros import Outcome, Pair, Ruling, Settings
from vpr_audit_ros.audit.judges.geometric import GeometricJudge
from vpr_audit_ros.storage.cache import Cache

PAPERS_RATES = 0.85, 0.12
"""The shares of true and of false pairs that its VLM accepts."""
ABLATIONS: dict[str, tuple[str, Any]] = {
    "No route": ("retrieval.view._ORDERED", math.inf),
    "Images in no order count as a route": ("retrieval.view._ORDERED", 0),
    "A cut goes unnoticed": ("retrieval.view._FOLLOWS", 0),
    "No hindsight": ("gate.rule._HINDSIGHT", 0),
    "Twins count as chance": ("maps.store.KeyframeStore.put_look", lambda *_: None),
    "Look-alikes lose ground": ("retrieval.route._SAME_TRACK", math.inf),
    "No rarity": ("retrieval.likelihood._rarity", lambda share: np.full_like(share, 1.3)),
    "No distinctness": ("retrieval.evidence.distinctness", lambda patches: np.ones(len(patches), "f")),
    "One object can make a place": ("retrieval.likelihood._OBJECT_SIZE", (1, 1)),
    "Every other place is a rival": ("retrieval.shortlist._RIVALS", 99),
    "Short list by descriptor alone": ("retrieval.search._CONTRAST_SHARE", 1e-9),
    "One place may fill the short list": ("retrieval.shortlist._MOST_OF_ONE_PLACE", 99),
    "Unmoved patches count": ("retrieval.view._MOVED", 2),
    "No learned body": ("retrieval.body._STEADY", 2),
}


class SimulatedVlm(GeometricJudge):
    """It knows the labels, and errs at given rates. Its luck stays the same for `persistence` queries in a row."""

    costly, reads_context = True, False

    def __init__(self, drive: Drive, rates: tuple[float, float], seed: int, persistence: int) -> None:
        super().__init__(Settings(judge="geometric"))
        self.version = f"{drive.name} {rates} {seed} {persistence}"
        self._numbers = {image.digest: number for number, image in enumerate(drive.images)}
        self._labels, self._rates = drive.labels, rates
        self._luck = np.random.default_rng(seed).random(len(drive.files)).repeat(persistence)

    def decide(self, pairs: Sequence[Pair]) -> list[Ruling]:
        if not all(pair.query.digest in self._numbers for pair in pairs):  # the self-test
            return super().decide(pairs)
        ends = [(self._numbers[pair.query.digest], self._numbers[pair.reference.digest]) for pair in pairs]
        accepts = (self._luck[end[0]] < self._rates[int(self._labels[end] == FALSE)] for end in ends)
        return [Ruling(Outcome.ACCEPT if accept else Outcome.REJECT) for accept in accepts]


class Bench:
    def __init__(self, arguments: argparse.Namespace, scratch: Path) -> None:
        self._arguments, self._scratch, self._cache = arguments, scratch, Cache(arguments.cache)
        self._sites = [open_site(arguments.data, site) for site in arguments.only]
        self._no_revisits = [without_revisits(folder) for folder in arguments.no_revisits]

    def sites(self) -> None:
        self._show(self._sites)

    def unmapped(self) -> None:
        self._show([*(part for drive in self._sites for part in sites.unmapped(drive)), *self._no_revisits])

    def hard(self) -> None:
        self._show([*(part for drive in self._sites for part in driven_otherwise(drive)), *self._decks()])

    def judges(self) -> None:
        print("| Simulated VLMs, summed over the seeds | Independent errors | Errors that last for 5 | Perfect |")
        for drive in self._sites:
            seeds = range(self._arguments.seeds)
            erring = (
                sum((self._run(drive, judge=SimulatedVlm(drive, PAPERS_RATES, seed, n)) for seed in seeds), Counter())
                for n in (1, 5)
            )
            perfect = self._run(drive, judge=SimulatedVlm(drive, (1, 0), 0, 1), judge_true_rate=1, judge_false_rate=0)
            print(f"| {drive.name} |", " | ".join(map(cell, [*erring, perfect])), "|", flush=True)

    def ablation(self) -> None:
        drives = [*self._sites, *self._decks(), *self._no_revisits]
        print("| Summed over all drives | |")
        print(f"| Defaults | {cell(sum(map(self._run, drives), Counter()))} |", flush=True)
        for name, (target, value) in ABLATIONS.items():
            with patch(f"vpr_audit_ros.{target}", value):
                print(f"| {name} | {cell(sum(map(self._run, drives), Counter()))} |", flush=True)

    def _decks(self) -> list[Drive]:
        return [with_deck(drive, self._scratch) for drive in self._sites if drive.site == "gardens-point"]

    def _run(self, drive: Drive, **settings: Any) -> Counter:
        return score(drive, run_drive(drive, cache=self._cache, **settings))

    def _show(self, drives: Iterable[Drive]) -> None:
        for name, parts in itertools.groupby(drives, lambda drive: drive.name):
            print(f"| {name} | {cell(sum(map(self._run, parts), Counter()))} |", flush=True)


def cell(counts: Counter) -> str:
    """Stretches closed / revisits closed / false closures."""
    if not counts["stretches"]:
        return f"{counts['false']} false of {counts['queries']}"
    shares = (counts[f"{name}_closed"] / counts[name] for name in ("stretches", "revisits"))
    return " / ".join([*(f"{share:.0%}" for share in shares), str(counts["false"])])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parts = Bench.sites, Bench.unmapped, Bench.hard, Bench.judges, Bench.ablation
    for part in parts:
        parser.add_argument(f"--{part.__name__}", action="store_true")
    parser.add_argument("--only", nargs="+", choices=SITES, default=SITES, metavar="SITE")
    parser.add_argument("--seeds", type=int, default=3, help="of the simulated VLMs")
    parser.add_argument("--no-revisits", type=Path, nargs="*", default=[], metavar="DIR", help="more drives to try")
    parser.add_argument("--cache", type=Path, default=Path("out/cache"))
    arguments = parser.parse_args()
    print("Cells are stretches closed / revisits closed / false closures.")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(arguments, Path(scratch))
        for part in parts:
            if getattr(arguments, part.__name__):
                part(bench)
