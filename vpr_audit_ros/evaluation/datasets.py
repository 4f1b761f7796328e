"""Each kind of offline input, as the candidates that it gives, a query at a time."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np
from tqdm import tqdm

from vpr_audit_ros.api import LoopCloser
from vpr_audit_ros.bringup.topics import IMAGE_TYPES
from vpr_audit_ros.errors import AuditError, ImageError
from vpr_audit_ros.evaluation.baselines import NEAREST
from vpr_audit_ros.evaluation.described_files import described_files
from vpr_audit_ros.evaluation.earlier_runs import EarlierRuns
from vpr_audit_ros.evaluation.match_files import Frames, load_matches, read_matches
from vpr_audit_ros.evaluation.run_log import RunLog
from vpr_audit_ros.evaluation.truth import Truth
from vpr_audit_ros.retrieval.look_ahead import with_upcoming
from vpr_audit_ros.retrieval.matches import as_proposed
from vpr_audit_ros.retrieval.retriever import Query, Retriever
from vpr_audit_ros.retrieval.search import Ranking
from vpr_audit_ros.retrieval.stage import Retrieved
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.sources.bag_source import BagSource, find_topic, odometry_in, topics_of
from vpr_audit_ros.sources.bags import Bag, bag_files
from vpr_audit_ros.sources.base import Inputs, MatchSchedule, Source
from vpr_audit_ros.sources.from_ros import read_candidate, read_stamp
from vpr_audit_ros.sources.layouts.base import image_files
from vpr_audit_ros.sources.opening import open_source
from vpr_audit_ros.types import (
    SECOND,
    Candidate,
    Features,
    Frame,
    Keyframe,
    KeyframeRef,
    Match,
    OdometrySample,
    Sighting,
)

CANDIDATE_TYPE = "vpr_audit_ros/msg/Candidate"
_SEARCH_BLOCK = 512
_FRAMES_AHEAD = 13
"""Two keyframe intervals of a 30 Hz camera."""


@dataclass
class Step:
    candidates: list[Candidate] = field(default_factory=list)
    odometry: list[OdometrySample] = field(default_factory=list)
    ranking: Ranking = field(default_factory=list)
    """The nearest references by descriptor alone, with their distances, for the baselines."""
    sightings: Sequence[Sighting] = ()


class Dataset:
    source: Source
    queries: list[str]
    references: list[str]
    bag: Bag | None = None
    truth: Truth | None = None
    """Labels that come with the input."""
    earlier = EarlierRuns()
    """Of the stored map, if one is used."""
    recognizer = "builtin"
    """Or "candidates", if the input brings its own pairs, or "matches" once it has been given some."""

    def fit(self, settings: Settings) -> Settings:
        return settings.changed(recognizer=self.recognizer)

    def use_matches(self, where: str, settings: Settings) -> None:
        """`where` is a CSV file, or a bag's topic. If it is empty, the bag must have just one."""
        raise AuditError("--matches needs a bag of images, an image folder, or --queries with --references")

    def steps(self, run_log: RunLog, closer: LoopCloser) -> Iterator[Step]:
        """One for each of the source's frames, and perhaps one more for the matches that no frame reached."""
        raise NotImplementedError


def open_recording(path: Path, inputs: Inputs, settings: Settings) -> Dataset:
    """A bag's recorded candidates are used if they are asked for, or if it has no images."""
    if not path.exists() or not bag_files(path):
        return Recording(open_source(path, inputs, settings), settings.map_path)
    bag = Bag(path)
    recorded = topics_of(bag, [CANDIDATE_TYPE])
    asked = settings.recognizer == "candidates" or f"/{inputs.topic.lstrip('/')}" in recorded
    has_images = any(kind in IMAGE_TYPES and not topic.endswith("audit_image") for topic, kind in bag.types.items())
    if asked or (recorded and not has_images):
        return RecordedCandidates(bag, inputs, settings)
    return Recording(BagSource(bag, inputs, settings), settings.map_path)


class Recording(Dataset):
    """One bag or folder, as a robot would see it: each frame against the earlier ones."""

    def __init__(self, source: Source, map_path: str = "") -> None:
        self.source, self.earlier = source, EarlierRuns(map_path)
        self.queries = self.references = source.names()
        self.bag = source.bag if isinstance(source, BagSource) else None
        self.frames: Frames | None = None

    def use_matches(self, where: str, settings: Settings) -> None:
        self.recognizer, self.frames = "matches", load_matches(self.source, where, settings)

    def steps(self, run_log: RunLog, closer: LoopCloser) -> Iterator[Step]:
        run_log.frames_at, schedule = self.frames, MatchSchedule(self.source.matches)
        candidate = closer.retrieval.matches.candidate
        names: WeakKeyDictionary[Frame, str] = WeakKeyDictionary()
        odometry: list[OdometrySample] = []
        for upcoming in with_upcoming(self.source.replay(), _FRAMES_AHEAD):
            samples, name, latest = upcoming[0]
            closer.retrieval.expect(frame for _, _, frame in upcoming)
            names[latest], odometry = name, odometry + samples
            for frame in closer.retrieval.selector.in_order(latest):
                try:
                    found = closer.retrieval.process(frame)
                except ImageError as error:
                    self.source.skip(names[frame], error)
                    found = Retrieved()
                if found.keyframe:
                    run_log.add_keyframe(found.keyframe, names[frame])
                proposed = [*found.candidates, *map(candidate, schedule.due(frame.stamp))]
                yield Step(proposed, odometry, found.ranking(NEAREST), found.sightings)
                odometry = []
        if late := schedule.due():
            yield Step(list(map(candidate, late)))


class TwoFolders(Dataset):
    """Each query against all references, and against no other query."""

    def __init__(self, queries: Path, references: Path) -> None:
        self.queries, self.references = (list(map(str, image_files(folder))) for folder in (queries, references))
        self.source = Source(queries, len(self.queries))

    def use_matches(self, where: str, settings: Settings) -> None:
        stamps = ({name: n * SECOND for n, name in enumerate(names, 1)} for names in (self.queries, self.references))
        queries, references = (Frames(each, tolerance=0) for each in stamps)
        self.recognizer, self.source.matches = "matches", read_matches(where, queries, references, False)

    def steps(self, run_log: RunLog, closer: LoopCloser) -> Iterator[Step]:
        retriever, skipped = closer.retrieval.retriever, Source(Path(self.references[0]).parent, len(self.references))
        references = self._describe(retriever, "reference", self.references, skipped)
        for keyframe, features in filter(
            None, tqdm(references, "references", skipped.length, unit="image", leave=False)
        ):
            retriever.add(keyframe, features)
            run_log.names[keyframe.ref] = self.references[keyframe.ref.id]
        skipped.require_a_usable_frame()
        if skipped.unusable:
            run_log.notes.append(
                f"{skipped.unusable} references could not be used. The first is {skipped.first_problem}."
            )
        matches = defaultdict(list)
        for match in MatchSchedule(self.source.matches).due():
            matches[match.query_stamp].append(match)
        # Searching for many queries at once pays only in a large map.
        size = min(_SEARCH_BLOCK, 1 + len(self.references) // 100)
        queries = self._describe(retriever, "query", self.queries, self.source)
        while block := list(itertools.islice(queries, size)):
            usable = [described for described in block if described]
            yield from (Step() for _ in range(len(block) - len(usable)))
            found: Iterable[np.ndarray] = (
                retriever.search.nearest([features.descriptor for _, features in usable]) if usable else []
            )
            for (keyframe, features), nearest in zip(usable, found, strict=True):
                run_log.add_keyframe(keyframe.ref, self.queries[keyframe.ref.id])
                query = retriever.locate(keyframe, features, nearest, keep=False)
                if self.source.matches is None:
                    yield Step(retriever.propose(query), ranking=retriever.ranking(query, nearest[:NEAREST]))
                else:
                    theirs = list(self._candidates(retriever, query, matches[keyframe.ref.stamp]))
                    yield Step(theirs, sightings=[retriever.sight(query)])

    @staticmethod
    def _candidates(retriever: Retriever, query: Query, matches: list[Match]) -> Iterator[Candidate]:
        for rank, match in enumerate(matches, 1):
            if (row := retriever.store.find_stamp(match.reference_stamp, 0, "reference")) is not None:
                yield replace(as_proposed(retriever.weigh(query, row), match), rank=rank)

    @staticmethod
    def _describe(
        retriever: Retriever, run: str, names: list[str], source: Source
    ) -> Iterator[tuple[Keyframe, Features] | None]:
        for index, found in enumerate(described_files(retriever.describer, names)):
            if isinstance(found, ImageError):
                source.skip(names[index], found)
                yield None
            else:
                yield Keyframe(KeyframeRef(run, index, (index + 1) * SECOND), found[0]), found[1]


class RecordedCandidates(Dataset):
    """A bag of `candidates`, to audit again."""

    recognizer = "candidates"

    def __init__(self, bag: Bag, inputs: Inputs, settings: Settings) -> None:
        topics = topics_of(bag, [CANDIDATE_TYPE])
        self.bag = bag
        self._topic = find_topic(
            bag, inputs.topic or (topics[0] if len(topics) == 1 else "candidates"), [CANDIDATE_TYPE], "candidates"
        )
        self.source = Source(bag.path, bag.counts[self._topic], damage=bag.damage)
        self.source.odometry = odometry_in(bag, inputs, settings)
        ends = (
            end
            for _, _, message in bag.messages([self._topic])
            if message
            for end in (message.reference, message.query)
        )
        self.queries = self.references = list(dict.fromkeys(str(read_stamp(end.header.stamp)) for end in ends))

    def steps(self, run_log: RunLog, closer: LoopCloser) -> Iterator[Step]:
        assert self.bag is not None
        odometry = self.source.odometry
        for _, time, message in self.bag.messages([self._topic]):
            if message is None:
                self.source.skip(str(time), "the message is damaged")
                continue
            candidate = read_candidate(message)
            for ref in (candidate.reference.ref, candidate.query.ref):
                if ref not in run_log.names:
                    run_log.add_keyframe(ref, str(ref.stamp))
            yield Step([candidate], odometry)
            odometry = []
        run_log.keyframes.sort(key=lambda ref: ref.stamp)
