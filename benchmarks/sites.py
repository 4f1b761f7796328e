"""The public image sets as drives, harder drives made from them, and how a drive is run and scored."""

import csv
import itertools
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from vpr_audit_ros import LoopCloser
from vpr_audit_ros.evaluation.datasets import Recording, TwoFolders
from vpr_audit_ros.evaluation.run_log import RunLog
from vpr_audit_ros.images.codec import Picture, encode_jpeg, keyframe_picture
from vpr_audit_ros.sources.base import Inputs
from vpr_audit_ros.sources.layouts.base import image_files
from vpr_audit_ros.sources.opening import open_source

TRUE, UNJUDGED, FALSE = 1, 0, -1
TRAVERSES = ("corridor", "gardens-point")
SITES = (
    *("rtabmap-samples", "new-college", *TRAVERSES, "msls-london", "tower-floors", "house-laps", "courthouse"),
    *("dark-lab", "drone-village", "seabed-wreck", "stairwell", "camvid-streets", "twin-objects", "sped-thumbs"),
    "webcams-day-night",
)
_STRETCH_GAP = 4
"""So many frames with no revisit end a run of revisits."""
_SHORTEST_RUN = 5
_STRETCH_LENGTH = 10
"""A run is cut into as many pieces of at least this length as it holds."""

Ends = tuple[int, int]
"""A query and a reference, by their numbers in a drive's `files`."""


@dataclass(frozen=True, eq=False)
class Drive:
    name: str
    site: str
    files: list[Path]
    labels: np.ndarray
    """A row a query and a column a reference, by their numbers in `files`."""
    references: Sequence[int]
    queries: Sequence[int]
    one_drive: bool = True
    """The references and then the queries pass as one run. Else they are two folders, and no query joins the map."""

    @cached_property
    def images(self) -> list[Picture]:
        return [keyframe_picture(Picture.read(file)) for file in self.files]

    @property
    def revisits(self) -> np.ndarray:
        """The turns, among the queries, of those that have a true reference."""
        return np.flatnonzero((self.labels[np.ix_(self.queries, self.references or self.queries)] == TRUE).any(1))

    @property
    def stretches(self) -> list[np.ndarray]:
        """The revisits in pieces of 10 to 19. A SLAM system needs a closure on each."""
        runs = np.split(self.revisits, np.flatnonzero(np.diff(self.revisits) >= _STRETCH_GAP) + 1)
        long_runs = (run for run in runs if len(run) >= _SHORTEST_RUN)
        return [piece for run in long_runs for piece in np.array_split(run, max(len(run) // _STRETCH_LENGTH, 1))]


def run_drive(drive: Drive, **settings: Any) -> list[Ends]:
    """The closures of a LoopCloser that is fed as `eval` feeds it. A query is given by its turn among the queries."""
    order = [*drive.references, *drive.queries]
    settings.setdefault("judge", "geometric")
    with tempfile.TemporaryDirectory() as scratch, LoopCloser(**settings) as closer:
        maps, rest = Path(scratch, "references"), Path(scratch, "queries")
        for turn, number in enumerate(order):
            folder = maps if turn < len(drive.references) and not drive.one_drive else rest
            folder.mkdir(exist_ok=True)
            (folder / f"{turn}{drive.files[number].suffix}").symlink_to(drive.files[number].absolute())
        dataset = Recording(open_source(rest, Inputs(), closer.settings)) if drive.one_drive else TwoFolders(rest, maps)
        log = RunLog(closer.settings, drive.name, len(order))
        closures = [
            each for step in dataset.steps(log, closer) for each in closer.audit(step.candidates, step.sightings)
        ]
    turns = ([int(Path(log.name(end)).stem) for end in (each.query, each.reference)] for each in closures)
    first_query = len(drive.references)
    return [
        (query - first_query, order[reference])
        for query, reference in turns
        if not first_query or reference < first_query <= query
    ]


def score(drive: Drive, closures: list[Ends]) -> Counter:
    labels = {turn: drive.labels[drive.queries[turn], reference] for turn, reference in closures}
    closed = [turn for turn, label in labels.items() if label == TRUE]
    return Counter(
        queries=len(drive.queries),
        revisits=len(drive.revisits),
        stretches=len(drive.stretches),
        revisits_closed=len(closed),
        stretches_closed=sum(bool(np.isin(stretch, closed).any()) for stretch in drive.stretches),
        false=sum(label == FALSE for label in labels.values()),
    )


def open_site(data: Path, site: str) -> Drive:
    folder = data / site
    if (folder / "images").is_dir():
        references, queries = [], image_files(folder / "images")
    else:
        references, queries = image_files(folder / "reference"), image_files(folder / "query")
    files, count = references + queries, len(references)
    numbers = {file.relative_to(folder).as_posix(): number for number, file in enumerate(files)}
    labels = np.full((len(files), len(files)), FALSE)
    if site in TRAVERSES:
        along = np.arange(len(files)) % count
        labels[np.abs(along[:, None] - along) <= 5] = UNJUDGED
    if site == "msls-london":  # by consumer GPS
        spots = {row[0]: complex(float(row[1]), float(row[2])) for row in _rows(folder / "poses.csv")}
        where = np.array([spots[name] for name in numbers])
        labels[np.abs(where[:, None] - where) <= 50] = UNJUDGED
    for name, label in (("ignore.csv", UNJUDGED), ("ground_truth.csv", TRUE)):
        for query, reference in _rows(folder / name) if (folder / name).exists() else []:
            labels[numbers[query], numbers[reference]] = label
    if references:  # within a traverse, only pairs that are known to be far apart are scored
        for part in (slice(count), slice(count, None)):
            known = labels[part, part] if site in (*TRAVERSES, "msls-london") else UNJUDGED
            labels[part, part] = np.minimum(known, UNJUDGED)
    return Drive(site, site, files, labels, range(count), range(count, len(files)), site != "webcams-day-night")


def unmapped(drive: Drive) -> Iterator[Drive]:
    """Queries against a map of the same site that lacks their place. Every closure is false."""

    def without_their_place(name: str, queries: Sequence[int], references: Sequence[int]) -> Drive:
        far = [each for each in references if (drive.labels[queries, each] == FALSE).all()]
        return replace(drive, name=name, references=far, queries=queries, one_drive=False)

    if drive.site in (*TRAVERSES, "msls-london"):
        for half in np.array_split(drive.queries, 2):
            yield without_their_place(f"{drive.site}, against its other half", half.tolist(), drive.references)
        for traverse in (drive.references, drive.queries):
            for half, other in itertools.permutations(np.array_split(traverse, 2)):
                yield without_their_place(f"{drive.site}, against its other half", half.tolist(), other.tolist())
    if drive.site == "tower-floors":
        floors = [file.name[:3] for file in drive.files]
        for floor, queries in itertools.groupby(drive.queries, floors.__getitem__):
            others = [each for each in drive.references if floors[each] != floor]
            name = "tower-floors, each floor unmapped"
            yield replace(drive, name=name, references=others, queries=list(queries), one_drive=False)


def driven_otherwise(drive: Drive) -> Iterator[Drive]:
    if drive.site not in TRAVERSES:
        return
    rng, queries = np.random.default_rng(0), list(drive.queries)

    def named(how: str, **changes: Any) -> Drive:
        return replace(drive, name=f"{drive.site}, {how}", one_drive=False, **changes)

    pieces = [queries[start : start + 12] for start in range(0, len(queries), 12)]
    yield named("shuffled", queries=rng.permutation(queries).tolist())
    yield named("at twice the pace", queries=queries[::2])
    yield named("at half the pace", references=drive.references[::2])
    yield named("backwards", queries=queries[::-1])
    yield named("with stops", queries=[each for each in queries for _ in range(1 if each % 10 else 8)])
    yield named("with a break every 12", queries=[each for n in rng.permutation(len(pieces)) for each in pieces[n]])
    yield named("against a map of 12", references=drive.references[48:60])


def with_deck(drive: Drive, folder: Path) -> Drive:
    """Simulated: the lower half of every image is the robot's own. The images are written into `folder`."""
    rng = np.random.default_rng(0)
    deck = np.full((240, 640, 3), 90, np.uint8)
    for _ in range(60):
        corner, colour = rng.integers((640, 240)), rng.integers(255, size=3).tolist()
        cv2.rectangle(
            deck, corner.tolist(), (corner + rng.integers(8, 70, 2)).tolist(), colour, int(rng.choice([-1, 3]))
        )
    files = [folder / f"{number}.jpg" for number in range(len(drive.files))]
    for file, original in zip(files, drive.files, strict=True):
        view = cv2.resize(Picture.read(original).rgb(), (640, 240))
        file.write_bytes(encode_jpeg(np.vstack([view, (deck * rng.uniform(0.8, 1)).astype(np.uint8)])).data)
    return replace(drive, name=f"{drive.site}, behind a deck", files=files)


def without_revisits(folder: Path) -> Drive:
    files = image_files(folder)
    return Drive(folder.name, "", files, np.full((len(files),) * 2, FALSE), [], range(len(files)))


def _rows(file: Path) -> Iterable[list[str]]:
    return list(csv.reader(file.read_text().splitlines()))[1:]
