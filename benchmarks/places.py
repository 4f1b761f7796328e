"""True and false closures on the public image sets, with the geometric judge and with simulated VLMs.

./run exec python benchmarks/places.py DATA_DIR [--sites] [--hard] [--judges] [--ablation] [--constants]
"""

import argparse
import contextlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from sites import FALSE, SITES, TRUE, Drive, driven_otherwise, open_site, unmapped, with_deck, without_revisits

from vpr_audit_ros.audit.judges.geometric import rule
from vpr_audit_ros.gate.gate import Gate
from vpr_audit_ros.gate.rule import Support, log_odds_of_accept, support_of
from vpr_audit_ros.images.codec import Picture, pair_digest
from vpr_audit_ros.models.dino import load_patch_model
from vpr_audit_ros.retrieval import body as masks
from vpr_audit_ros.retrieval import likelihood as evidence
from vpr_audit_ros.retrieval import retriever, shortlist
from vpr_audit_ros.retrieval import view as stream
from vpr_audit_ros.retrieval.look_ahead import with_upcoming
from vpr_audit_ros.retrieval.route import Route, RouteParams
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.storage.cache import Cache
from vpr_audit_ros.types import SECOND, Candidate, Evidence, Keyframe, KeyframeRef, Outcome, Verdict

DEFAULTS = Settings(judge="geometric")
PERFECT = Settings(judge_true_rate=1, judge_false_rate=0)
SEEDS = 20
GRID = {
    "break_even": (1.2, 1.45, 1.7),
    "leaving": (0.001, 0.003),
    "overwhelming": (5.3, 5.8),
    "steepness": (4.0, 7.0),
    "own_part": (1.8, 2.1),
}
FALSE_COST = 0.03
"""In choosing constants, a false closure costs as much as this share of a site's revisits."""
ABLATIONS: dict[str, Callable[[], Any]] = {
    "Defaults": contextlib.nullcontext,
    "No route": lambda: patch.object(
        Route, "_moves", lambda self, rows, stillness: np.zeros((len(rows), *self._odds.shape))
    ),
    "No rarity": lambda: patch.object(evidence, "rarity", lambda share: np.full_like(share, 1.7)),
    "No distinctness": lambda: patch.object(retriever, "distinctness", lambda patches: np.ones(len(patches), "f")),
    "The best window counts": lambda: patch.object(evidence, "THING", (1, 1)),
    "Every other place is a rival": lambda: patch.object(shortlist, "_RIVALS", 99),
    "Short list by descriptor alone": lambda: patch.object(retriever, "_CONTRAST_SHARE", 1e-9),
    "Unmoved patches count": lambda: patch.object(stream, "_MOVED", 2),
    "No learned body": lambda: patch.object(masks, "_STEADY", 2),
}
Answer = Callable[[Candidate, int], bool]
"""A simulated VLM, which is given the pair's label."""


class Bench:
    def __init__(self, data: Path, cache: Cache, no_revisits: Sequence[Path]) -> None:
        self._cache, self._model = cache, load_patch_model(DEFAULTS)
        self.sites = [open_site(data, site) for site in SITES]
        self.unmapped = [part for drive in self.sites for part in unmapped(drive, data)]
        self.overlays = [without_revisits(folder) for folder in no_revisits]
        self.otherwise = [part for drive in self.sites for part in driven_otherwise(drive)]
        self.deck = with_deck(self.sites[SITES.index("gardens-point")])
        self._proposed: dict[Drive, list[Candidate]] = {}

    def propose(self, drive: Drive) -> list[Candidate]:
        """A keyframe's stamp is its turn in seconds, plus its image's number in nanoseconds."""
        finder, found = retriever.Retriever(DEFAULTS, self._cache), []
        for turn, upcoming in enumerate(with_upcoming([*drive.references, *drive.queries])):
            finder.describer.expect(drive.images[each] for each in upcoming)
            number = upcoming[0]
            is_map = turn < len(drive.references) and not drive.one_drive
            keyframe = Keyframe(
                KeyframeRef("map" if is_map else "run", turn, turn * SECOND + number), drive.images[number]
            )
            features = finder.describer.describe(keyframe.image)
            if drive.one_drive:
                found += finder.process(keyframe, features)
            elif is_map:
                finder.add(keyframe, features)
            else:
                found += finder.propose(keyframe, features, finder.nearest([features.descriptor])[0])
        return found

    def candidates(self, drive: Drive) -> list[Candidate]:
        return self._proposed.get(drive) or self._proposed.setdefault(drive, self.propose(drive))

    def show(self, drives: Iterable[Drive]) -> None:
        for name, parts in itertools.groupby(drives, lambda drive: drive.name):
            print(f"| {name} | {cell(sum((score(part, self.candidates(part)) for part in parts), Counter()))} |")


def label_of(drive: Drive, query: KeyframeRef, reference: KeyframeRef) -> int:
    return drive.labels[query.stamp % SECOND, reference.stamp % SECOND]


def score(
    drive: Drive, candidates: list[Candidate], answer: Answer | None = None, settings: Settings = DEFAULTS
) -> Counter:
    """Through the gate, with the geometric judge or else with `answer`, which is asked where the auditor would ask."""
    gate, asked = Gate(settings, lambda: 0.0), set()
    counts: Counter = Counter(revisits=drive.revisits, queries=len(drive.queries))
    for candidate in candidates:
        assert candidate.evidence is not None
        ends, outcome = (candidate.query.ref, candidate.reference.ref), rule(candidate.evidence).outcome
        if answer:
            at_best, outcome = log_odds_of_accept(candidate.evidence, True, settings), Outcome.SKIPPED
            if support_of(candidate, at_best, settings) != Support.NONE:
                asked.add(ends[0].stamp % SECOND)
                outcome = Outcome.ACCEPT if answer(candidate, label_of(drive, *ends)) else Outcome.REJECT
        gate.add_candidate(candidate)
        gate.add_decision(Verdict(candidate.id, *ends, outcome, 1.0, independent=bool(answer)))
        for closure in (event.closure for event in gate.step(wait=False) if event.closure):
            counts[label_of(drive, closure.query, closure.reference)] += 1
    mapped = drive.labels[:, drive.references] if drive.references else np.tril(drive.labels - FALSE, -31) + FALSE
    new = {query for query in drive.queries if (mapped[query] == FALSE).all()}
    return counts + Counter(new=len(new), asked_of_new=len(new & asked))


def cell(counts: Counter) -> str:
    if not counts["revisits"]:
        return f"{counts[FALSE]} of {counts['queries']}"
    return f"{counts[TRUE] / counts['revisits']:.0%} / {counts[FALSE]}"


def sites(bench: Bench) -> None:
    print("Revisits closed / false closures, or false closures of so many queries")
    bench.show([*bench.sites, *bench.unmapped, *bench.overlays])


def hard(bench: Bench) -> None:
    bench.show([*bench.otherwise, bench.deck])


def erring(seed: int, persistence: int) -> Answer:
    """At the paper's rates. Its luck stays the same for so many queries in a row."""
    luck = np.random.default_rng(seed).random((4096, 4))
    return lambda pair, label: luck[pair.query.ref.id // persistence, pair.rank] < (0.12 if label == FALSE else 0.85)


def judges(bench: Bench) -> None:
    print(f"Simulated VLMs: the mean over {SEEDS} seeds of revisits closed / false closures (the most in any seed)")
    print("| | Independent errors | Errors that last for 5 | Asked of new places | Perfect | Asked of new places |")
    for name, group in itertools.groupby([*bench.sites, *bench.unmapped, *bench.overlays], lambda drive: drive.name):
        parts, cells = list(group), []

        def total(answer: Answer, settings: Settings = DEFAULTS, parts: list[Drive] = parts) -> Counter:
            return sum((score(part, bench.candidates(part), answer, settings) for part in parts), Counter())

        for persistence in (1, 5):
            runs = [total(erring(seed, persistence)) for seed in range(SEEDS)]
            closed, false = np.mean([run[TRUE] / max(run["revisits"], 1) for run in runs]), [run[FALSE] for run in runs]
            cells.append(f"{closed:.0%} / {np.mean(false):.2f} ({max(false)})")
        perfect = total(lambda _, label: label != FALSE, PERFECT)
        asked = [f"{run['asked_of_new']} of {run['new']}" for run in (runs[0], perfect)]
        print(f"| {name} |", " | ".join([*cells, asked[0], cell(perfect), asked[1]]), "|", flush=True)


def ablation(bench: Bench) -> None:
    print("| |", " | ".join(SITES), "| deck | no revisits |")
    for name, change in ABLATIONS.items():
        with change():
            groups = [*([drive] for drive in [*bench.sites, bench.deck]), bench.overlays]
            counts = [sum((score(drive, bench.propose(drive)) for drive in group), Counter()) for group in groups]
        print(f"| {name} |", " | ".join(map(cell, counts)), "|", flush=True)


def record(bench: Bench, drive: Drive) -> list[tuple]:
    """What the route was given for each query, so that it can be replayed with other constants."""
    steps: list[tuple] = []
    update, ceilings, best_places = Route.update, Route.ceilings, shortlist.Shortlist.best_places

    def note_update(route: Route, *given: Any) -> np.ndarray:
        steps.append((not len(route.lengths), given))
        return update(route, *given)

    def note_cut(route: Route, standing: evidence.Standing, is_cut: bool) -> np.ndarray:
        steps[-1] += (is_cut,)
        return ceilings(route, standing, is_cut)

    def note_list(listed: shortlist.Shortlist, *given: np.ndarray) -> Iterator:
        steps[-1] += (listed,)
        return best_places(listed, *given)

    with (
        patch.multiple(Route, update=note_update, ceilings=note_cut),
        patch.object(shortlist.Shortlist, "best_places", note_list),
    ):
        firsts = [candidate for candidate in bench.propose(drive) if candidate.rank == 1]
    return [(*step, first.query.ref, first.on_route) for step, first in zip(steps, firsts, strict=True)]


def replay(drive: Drive, steps: list[tuple], caution: RouteParams) -> Counter:
    route, numbers, blank, candidates = Route(caution), [*drive.references, *drive.queries], Picture(b"unread"), []
    for afresh, given, is_cut, listed, query, on_route in steps:
        if afresh:
            route.forget()
        entry, log_odds, _ = next(listed.best_places(route.update(*given), route.ceilings(given[2], is_cut)))
        row, found = int(listed.rows[entry]), Evidence(pair_digest(blank, blank), log_odds)
        ends = Keyframe(query, blank), Keyframe(KeyframeRef("map", row, numbers[row]), blank)
        candidates.append(Candidate(str(query.id), *ends, on_route=on_route, evidence=found))
    return score(drive, candidates) + Counter(at_risk=score(drive, candidates, lambda *_: True)[FALSE])


def constants(bench: Bench) -> None:
    """For each site, the constants that do best on all the others, and what they then do on it."""
    drives = [*bench.sites, *bench.otherwise, *bench.unmapped, *bench.overlays]
    recorded = {drive: record(bench, drive) for drive in drives}
    grid = [RouteParams(**dict(zip(GRID, values, strict=True))) for values in itertools.product(*GRID.values())]
    results = {caution: {drive: replay(drive, recorded[drive], caution) for drive in drives} for caution in grid}

    def merit(caution: RouteParams, left_out: str) -> float:
        closed: dict[str, list[float]] = defaultdict(list)
        false = 0.0
        for drive, counts in results[caution].items():
            if drive.site != left_out:
                false += counts[FALSE] + DEFAULTS.judge_false_rate * counts["at_risk"]  # those that a VLM could let by
                closed[drive.site] += [counts[TRUE] / counts["revisits"]] if counts["revisits"] else []
        return sum(float(np.mean(shares)) for shares in closed.values() if shares) - FALSE_COST * false

    print("| Left out |", " | ".join(GRID), "| On it | False on its other drives |")
    for site, drive in [*zip(SITES, bench.sites, strict=True), ("none", None)]:
        best = max(grid, key=lambda caution: merit(caution, site))
        others = sum(counts[FALSE] for each, counts in results[best].items() if each.site == site and each is not drive)
        outcome = f"{cell(results[best][drive])} | {others}" if drive else " | "
        print(f"| {site} |", " | ".join(str(getattr(best, name)) for name in GRID), f"| {outcome} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parts = sites, hard, judges, ablation, constants
    for part in parts:
        parser.add_argument(f"--{part.__name__}", action="store_true")
    parser.add_argument("--no-revisits", type=Path, nargs="*", default=[], metavar="DIR", help="more drives to try")
    parser.add_argument("--cache", type=Path, default=Path("out/cache"))
    arguments = parser.parse_args()
    bench = Bench(arguments.data, Cache(arguments.cache), arguments.no_revisits)
    for part in parts:
        if getattr(arguments, part.__name__):
            part(bench)
