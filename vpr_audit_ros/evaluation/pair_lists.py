"""A list of labelled pairs as a data set, in which the list's other images are each pair's context."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from natsort import natsorted, ns
from tqdm import tqdm

from vpr_audit_ros.api import LoopCloser
from vpr_audit_ros.errors import AuditError, ImageError
from vpr_audit_ros.evaluation.datasets import Dataset, Step
from vpr_audit_ros.evaluation.described_files import described_files, read_picture
from vpr_audit_ros.evaluation.run_log import RunLog
from vpr_audit_ros.evaluation.truth import PairTruth
from vpr_audit_ros.gate.rule import belief
from vpr_audit_ros.retrieval.retriever import Retriever
from vpr_audit_ros.retrieval.stage import sighting_of
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.sources.base import Source
from vpr_audit_ros.storage.text_files import read_text
from vpr_audit_ros.types import SECOND, Candidate, Keyframe, KeyframeRef, Sighting

_LEAST_QUERIES = 30
"""With fewer, the list is no drive, and its pairs stay lone."""
_LEAST_BELIEF = 0.8
"""The true reference may be missing from the list, so the route alone does not vouch for the nearest one there."""


@dataclass(frozen=True)
class _Placed:
    row: int
    sighting: Sighting
    on_route: bool


class LabelledPairs(Dataset):
    """Lines of `path0 path1 0|1`. Each is a query of its own."""

    def __init__(self, file: Path, image_root: Path | None) -> None:
        self.queries, self.references, true_pairs = [], [], []
        for number, line in enumerate(read_text(file).replace("\\", "/").splitlines(), 1):
            try:
                words = shlex.split(line, comments=True) if '"' in line or line.startswith("#") else line.split()
            except ValueError:
                raise AuditError(f"{file}, line {number}: a quote is not closed") from None
            if words and (len(words) != 3 or words[2] not in ("0", "1")):
                raise AuditError(
                    f"{file}, line {number}: expected 'path0 path1 0|1', with quotes round a path that has spaces"
                )
            if words:
                query, reference = (str((image_root or file.parent) / word) for word in words[:2])
                self.queries.append(query)
                self.references.append(reference)
                true_pairs += [(query, reference)] if words[2] == "1" else []
        if not self.queries:
            raise AuditError(f"{file} lists no pairs")
        if missing := next((name for name in self.queries + self.references if not Path(name).is_file()), None):
            raise AuditError(f"{missing}, listed in {file}, does not exist; see --image-root")
        self.source, self.truth = Source(file, len(self.queries)), PairTruth(true_pairs)

    def fit(self, settings: Settings) -> Settings:
        """They are there to measure the judge, so it is asked about every one."""
        has_context = settings.rerank and len(set(self.queries)) >= _LEAST_QUERIES
        return settings.changed(recognizer="matches" if has_context else "candidates", skip_hopeless=False)

    def steps(self, run_log: RunLog, closer: LoopCloser) -> Iterator[Step]:
        run_log.is_pair_list = True
        placed = self._drive(closer.retrieval.retriever) if closer.settings.recognizer == "matches" else {}
        sightings = [each.sighting for each in placed.values()]
        for index, names in enumerate(zip(self.queries, self.references, strict=True)):
            refs = [KeyframeRef(role, index, (index + 1) * SECOND) for role in ("query", "reference")]
            try:
                ends = [Keyframe(ref, read_picture(name)) for ref, name in zip(refs, names, strict=True)]
            except ImageError as error:
                self.source.skip(" and ".join(names), error)
                yield Step()
                continue
            step = Step([Candidate(str(index), ends[0], ends[1])])
            if all(name in placed for name in names):
                query, reference = (placed[name] for name in names)
                later = max(query.row, reference.row)
                step.candidates = [_in_context(step.candidates[0], query, reference, closer)]
                step.sightings = sightings[later : later + 1 + int(closer.settings.hold_time)]
            run_log.add_keyframe(step.candidates[0].query.ref, names[0])
            run_log.names[step.candidates[0].reference.ref] = names[1]
            yield step

    def _drive(self, retriever: Retriever) -> dict[str, _Placed]:
        """The references and then the queries, in the natural order of their paths. The labels play no part."""
        placed: dict[str, _Placed] = {}
        for run, names in (("reference", set(self.references) - set(self.queries)), ("query", set(self.queries))):
            ordered = natsorted(sorted(names), alg=ns.IGNORECASE)
            described = described_files(retriever.describer, ordered)
            for name, found in zip(tqdm(ordered, f"{run} images", unit="image", leave=False), described, strict=True):
                if isinstance(found, ImageError):  # its pairs will say so
                    continue
                ref = KeyframeRef(run, len(placed), (len(placed) + 1) * SECOND)
                own = retriever.process(Keyframe(ref, found[0]), found[1])
                placed[name] = _Placed(len(placed), sighting_of(ref, own), bool(own) and own[0].on_route)
        return placed


def _in_context(lone: Candidate, query: _Placed, reference: _Placed, closer: LoopCloser) -> Candidate:
    evidence = closer.retrieval.retriever.measure(query.row, reference.row, has_gaps=True)
    if not query.on_route:  # then the map alone must make the pair stand out, and often its own geometry says more
        by_itself = closer.auditor.measure(lone).evidence
        evidence = max(filter(None, (evidence, by_itself)), key=lambda each: each.log_odds, default=None)
    may_wait = query.on_route and evidence is not None and belief(evidence.log_odds) >= _LEAST_BELIEF
    # A nanosecond a line keeps two lines of one image apart, as a query gets only one closure.
    ends = [
        replace(end, ref=replace(at.sighting.keyframe, stamp=at.sighting.keyframe.stamp + lone.query.ref.id))
        for end, at in ((lone.query, query), (lone.reference, reference))
    ]
    return replace(lone, query=ends[0], reference=ends[1], on_route=may_wait, evidence=evidence)
