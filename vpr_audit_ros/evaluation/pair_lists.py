"""A list of labelled pairs as a data set, in which the list's other images are each pair's context."""

import shlex
from collections.abc import Iterator, Sequence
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
from vpr_audit_ros.retrieval.retriever import Retriever
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.sources.base import Source
from vpr_audit_ros.storage.text_files import read_text
from vpr_audit_ros.types import SECOND, Candidate, Evidence, Keyframe, KeyframeRef, Sighting

_LEAST_QUERIES = 30
"""With fewer, the list is no drive, and its pairs stay lone."""


@dataclass(frozen=True)
class _Weighed:
    """A line of the list in its context, without the images."""

    query: KeyframeRef
    reference: KeyframeRef
    on_route: bool
    evidence: Evidence | None
    sightings: Sequence[Sighting]
    """Those that may confirm it."""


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
        weighed = self._weigh_all(closer) if closer.settings.recognizer == "matches" else {}
        for index, names in enumerate(zip(self.queries, self.references, strict=True)):
            refs = [KeyframeRef(role, index, (index + 1) * SECOND) for role in ("query", "reference")]
            try:
                ends = [Keyframe(ref, read_picture(name)) for ref, name in zip(refs, names, strict=True)]
            except ImageError as error:
                self.source.skip(" and ".join(names), error)
                yield Step()
                continue
            step = Step([Candidate(str(index), ends[0], ends[1])])
            if found := weighed.get(names):
                # A nanosecond a line keeps two lines of one image apart, as a query gets only one closure.
                stamped = (replace(ref, stamp=ref.stamp + index) for ref in (found.query, found.reference))
                query, reference = (replace(end, ref=ref) for end, ref in zip(ends, stamped, strict=True))
                pair = Candidate(str(index), query, reference, on_route=found.on_route, evidence=found.evidence)
                step = Step([pair], sightings=found.sightings)
            run_log.add_keyframe(step.candidates[0].query.ref, names[0])
            run_log.names[step.candidates[0].reference.ref] = names[1]
            yield step

    def _weigh_all(self, closer: LoopCloser) -> dict[tuple[str, str], _Weighed]:
        """Before any closure can change the map, so that the order of the lines does not matter."""
        retriever, weighed = closer.retrieval.retriever, {}
        rows, sightings = self._drive(retriever)
        for query, reference in zip(self.queries, self.references, strict=True):
            if query in rows and reference in rows:
                pair, later = retriever.weigh_stored(rows[query], rows[reference]), max(rows[query], rows[reference])
                ahead = sightings[later : later + 1 + int(closer.settings.hold_time)]
                ends = pair.query.ref, pair.reference.ref
                weighed[query, reference] = _Weighed(*ends, pair.on_route, pair.evidence, ahead)
        return weighed

    def _drive(self, retriever: Retriever) -> tuple[dict[str, int], list[Sighting]]:
        """The references and then the queries, in the natural order of their paths. The labels play no part."""
        rows: dict[str, int] = {}
        sightings = []
        for run, names in (("reference", set(self.references) - set(self.queries)), ("query", set(self.queries))):
            ordered = natsorted(sorted(names), alg=ns.IGNORECASE)
            described = described_files(retriever.describer, ordered)
            for name, found in zip(tqdm(ordered, f"{run} images", unit="image", leave=False), described, strict=True):
                if not isinstance(found, ImageError):  # else its pairs will say so
                    rows[name] = row = len(rows)
                    keyframe = Keyframe(KeyframeRef(run, row, (row + 1) * SECOND), found[0])
                    sightings.append(retriever.sight(retriever.locate(keyframe, found[1])))
        return rows, sightings
