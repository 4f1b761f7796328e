"""Offline evaluation: a data set through a LoopCloser, with a log of what it did."""

import dataclasses
import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from vpr_audit_ros.api import LoopCloser
from vpr_audit_ros.audit.judges.base import Ruling
from vpr_audit_ros.evaluation.baselines import Baselines
from vpr_audit_ros.evaluation.datasets import Dataset, Recording, Step
from vpr_audit_ros.evaluation.results import conclude, write_results
from vpr_audit_ros.evaluation.run_log import RunLog
from vpr_audit_ros.evaluation.truth import Truth
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.storage.cache import Cache
from vpr_audit_ros.types import Candidate, Outcome

_PAPER_RULES = dict.fromkeys(("rerank", "follow_route", "corroborate", "skip_hopeless", "use_depth", "use_odom"), False)


class _PaperCloser(LoopCloser):
    """The paper accepts an invalid reply. That rule exists here alone, where no map can come to harm."""

    def _rule(self, candidates: Sequence[Candidate]) -> list[Ruling]:
        return [
            Ruling(Outcome.ACCEPT, reasoning=f"accepted by the paper's rule, though {ruling.reasoning}")
            if ruling.invalid_reply
            else ruling
            for ruling in super()._rule(candidates)
        ]


@dataclasses.dataclass
class Evaluation:
    dataset: Dataset
    truth: Truth | None
    baselines: Baselines
    cache: Cache
    paper_protocol: bool = False

    def compare(self, variants: Sequence[Settings], out: Path) -> dict[str, Any]:
        """Run each variant into a folder of its own. The first one's is `out`, and holds the comparison."""
        runs = [self.run(settings) for settings in variants]
        concluded = [conclude(run_log, self.truth, self.dataset.queries, self.dataset.source) for run_log in runs]
        names = [f"{each.describer}-{re.split('[:.]', each.judge)[-1]}" for each in variants]  # of a class, its name
        folders = [".", *(f"{number}-{name}" for number, name in enumerate(names[1:], 2))]
        first = concluded[0][0]
        if len(variants) > 1:
            first["comparison"] = [
                {"folder": folder} | {key: results[key] for key in ("describer", "judge", "summary")}
                for folder, (results, _) in zip(folders, concluded, strict=True)
            ]
        for folder, run_log, (results, maps) in zip(folders, runs, concluded, strict=True):
            write_results(out / folder, run_log, results, maps)
        return first

    def run(self, settings: Settings) -> RunLog:
        source = self.dataset.source
        source.unusable = 0
        if self.paper_protocol:
            settings = settings.changed(max_candidates=1, **_PAPER_RULES)
        map_path = settings.map_path if isinstance(self.dataset, Recording) else ""
        notes = ["map_path is not used: only a recording is evaluated against a map."] * (settings.map_path != map_path)
        # An evaluation never changes the robot's map.
        settings = self.dataset.fit(settings).changed(map_path=map_path, map_read_only=True)
        run_log = RunLog(settings, str(source.path), source.length, self.cache)
        run_log.earlier, run_log.notes = self.dataset.earlier, notes
        run_log.notes += [
            f"The {name} baseline is left out: {why}." for name, why in self.baselines.unavailable.items() if self.truth
        ]
        if self.paper_protocol:
            run_log.notes.append("The paper's protocol: top-1 only, the judge alone, invalid replies accepted.")

        with (_PaperCloser if self.paper_protocol else LoopCloser)(
            cache=self.cache, on_verdict=run_log.add_verdict, on_event=run_log.add_event, **settings.model_dump()
        ) as closer:
            judge = closer.auditor.judge
            run_log.judge = judge.name
            steps = iter(
                tqdm(self.dataset.steps(run_log, closer), "auditing", source.length, unit="frame", leave=False)
            )
            while block := list(itertools.islice(steps, judge.batch_size * judge.concurrency)):
                # A query's first candidate is audited whatever the gate does.
                closer.ask_ahead([step.candidates[0] for step in block if step.candidates])
                for step in block:
                    self._take(step, closer, run_log)
            run_log.notes += [f"At the end, {closer.dispute}."] if closer.dispute else []
        source.require_a_usable_frame()
        return run_log

    def _take(self, step: Step, closer: LoopCloser, run_log: RunLog) -> None:
        candidates = [candidate for candidate in step.candidates if candidate.id not in run_log.rows]
        for candidate in candidates:
            row = run_log.add_candidate(candidate)
            if self.truth and candidate.rank <= 1:
                row.baselines = self._baseline_scores(candidate, step, run_log)
        closer.add_odometry(step.odometry)
        closer.audit(candidates, step.sightings)

    def _baseline_scores(self, candidate: Candidate, step: Step, run_log: RunLog) -> dict[str, float]:
        assert self.truth is not None
        scores: dict[str, float] = {}
        if step.ranking:
            poses = [self.truth.poses.get(run_log.name(ref)) for _, ref in step.ranking]
            positions = [None if pose is None else pose[:3, 3] for pose in poses]
            scores = self.baselines.of_ranking([distance for distance, _ in step.ranking], positions)
        return scores | self.baselines.of_pair(candidate.query.image, candidate.reference.image)
