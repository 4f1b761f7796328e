"""Offline evaluation: the live nodes' stages, driven in order and with no clock."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tqdm import tqdm

from vpr_audit_ros.audit.auditor import SIBLING_FORWARDED, Auditor, verdict_of
from vpr_audit_ros.audit.judges.base import Ruling
from vpr_audit_ros.audit.judges.registry import load_judge
from vpr_audit_ros.cache import Cache
from vpr_audit_ros.evaluation.baselines import Baselines
from vpr_audit_ros.evaluation.datasets import Dataset, Step
from vpr_audit_ros.evaluation.results import conclude, write_results
from vpr_audit_ros.evaluation.run_log import RunLog
from vpr_audit_ros.evaluation.truth import Truth
from vpr_audit_ros.gate.gate import Gate
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import Candidate, Outcome

_PAPER_RULES = dict.fromkeys(("rerank", "follow_route", "corroborate", "skip_hopeless", "use_depth", "use_odom"), False)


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
        folders = [".", *(f"{number}-{each.describer}-{each.judge}" for number, each in enumerate(variants[1:], 2))]
        first = concluded[0][0]
        if len(variants) > 1:
            first["comparison"] = [
                {"folder": folder} | {key: results[key] for key in ("describer", "judge", "summary")}
                for folder, (results, _) in zip(folders, concluded, strict=True)
            ]
        for folder, run_log, (results, maps) in zip(folders, runs, concluded, strict=True):
            write_results(out / folder, run_log, results, maps)
        return first

    def run(self, settings: Settings, auditor: Auditor | None = None) -> RunLog:
        source = self.dataset.source
        source.unusable = 0
        settings = settings.changed(map_path="")  # an evaluation never touches the robot's map
        if self.paper_protocol:
            settings = settings.changed(max_candidates=1, **_PAPER_RULES)
        auditor = auditor or Auditor(load_judge(settings), settings)
        run_log, gate = RunLog(settings, str(source.path), source.length, self.cache), Gate(settings, clock=lambda: 0.0)
        run_log.judge = auditor.judge.name
        run_log.notes += [
            f"The {name} baseline is left out: {why}." for name, why in self.baselines.unavailable.items() if self.truth
        ]
        if self.paper_protocol:
            run_log.notes.append("The paper's protocol: top-1 only, the judge alone, invalid replies accepted.")

        steps = tqdm(self.dataset.steps(run_log, self.cache), "auditing", source.length, unit="frame", leave=False)
        for step, first_ruling in self._with_first_rulings(iter(steps), auditor):
            for sample in step.odometry:
                gate.add_odometry(sample)
            for candidate in step.candidates:
                row = run_log.add_candidate(candidate)
                if gate.has_closed(candidate.query.ref):
                    ruling = Ruling(Outcome.SKIPPED, reasoning=SIBLING_FORWARDED)
                elif candidate is step.candidates[0] and first_ruling:
                    ruling = first_ruling
                else:
                    (ruling,) = auditor.audit_whole([candidate], self.cache)
                if self.paper_protocol and ruling.invalid_reply:
                    ruling = Ruling(
                        Outcome.ACCEPT, reasoning=f"accepted by the paper's rule, though {ruling.reasoning}"
                    )
                verdict = verdict_of(candidate, ruling, auditor.judge.name)
                run_log.add_verdict(verdict)
                gate.add_candidate(candidate)
                gate.add_decision(verdict)
                for event in gate.step(wait=False):
                    run_log.add_event(event)
                if self.truth and candidate.rank <= 1:
                    row.baselines = self._baseline_scores(candidate, step, run_log)
        for event in gate.flush():
            run_log.add_event(event)
        source.require_a_usable_frame()
        return run_log

    def _with_first_rulings(self, steps: Iterator[Step], auditor: Auditor) -> Iterator[tuple[Step, Ruling | None]]:
        """A query's first candidate is audited whatever the gate does, so several can go to the judge at once."""
        size, threads = auditor.judge.batch_size, auditor.judge.concurrency
        with ThreadPoolExecutor(threads) as pool:
            while block := list(itertools.islice(steps, size * threads)):
                firsts = [step.candidates[0] for step in block if step.candidates]
                batches = [firsts[start : start + size] for start in range(0, len(firsts), size)]
                audit = pool.map if threads > 1 else map
                rulings = itertools.chain.from_iterable(
                    audit(lambda batch: auditor.audit_whole(batch, self.cache), batches)
                )
                yield from ((step, next(rulings) if step.candidates else None) for step in block)

    def _baseline_scores(self, candidate: Candidate, step: Step, run_log: RunLog) -> dict[str, float]:
        assert self.truth is not None
        scores: dict[str, float] = {}
        if step.ranking:
            poses = [self.truth.poses.get(run_log.name(ref)) for _, ref in step.ranking]
            positions = [None if pose is None else pose[:3, 3] for pose in poses]
            scores = self.baselines.of_ranking([distance for distance, _ in step.ranking], positions)
        return scores | self.baselines.of_pair(candidate.query.image, candidate.reference.image)
