"""The public image sets as drives to score, and harder drives made from them."""

import csv
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from vpr_audit_ros.images.codec import Picture, encode_jpeg, keyframe_picture
from vpr_audit_ros.sources.layouts.base import image_files

TRUE, UNJUDGED, FALSE = 1, 0, -1
TRAVERSES = ("corridor", "gardens-point")
SITES = ("rtabmap-samples", "new-college", *TRAVERSES, "msls-london", "webcams-day-night", "tower-floors")


@dataclass(frozen=True, eq=False)
class Drive:
    name: str
    site: str
    images: list[Picture]
    labels: np.ndarray
    """A row a query and a column a reference, by their numbers in `images`."""
    references: Sequence[int]
    queries: Sequence[int]
    one_drive: bool = False
    """The references and then the queries pass as one run. Else the queries stay out of the map."""

    @property
    def revisits(self) -> int:
        return int((self.labels[np.ix_(self.queries, self.references or self.queries)] == TRUE).any(1).sum())


def files_of(folder: Path) -> tuple[list[Path], list[Path]]:
    if (folder / "images").is_dir():
        return [], image_files(folder / "images")
    return image_files(folder / "reference"), image_files(folder / "query")


def open_site(data: Path, site: str) -> Drive:
    folder = data / site
    references, queries = files_of(folder)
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
    images = [keyframe_picture(Picture.read(file)) for file in files]
    one_drive = site not in ("webcams-day-night", "tower-floors")
    return Drive(site, site, images, labels, range(count), range(count, len(files)), one_drive)


def unmapped(drive: Drive, data: Path) -> Iterator[Drive]:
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
        floors = [file.name[:3] for file in itertools.chain(*files_of(data / drive.site))]
        for floor, queries in itertools.groupby(drive.queries, floors.__getitem__):
            others = [each for each in drive.references if floors[each] != floor]
            yield replace(drive, name="tower-floors, each floor unmapped", references=others, queries=list(queries))


def driven_otherwise(drive: Drive) -> Iterator[Drive]:
    rng, queries = np.random.default_rng(0), list(drive.queries)
    if not drive.references:
        return
    drive = replace(drive, one_drive=False)

    def named(how: str, **changes: object) -> Drive:
        return replace(drive, name=f"{drive.site}, {how}", **changes)  # type: ignore[arg-type]

    yield named("shuffled", queries=rng.permutation(queries).tolist())
    if drive.site in TRAVERSES:
        pieces = [queries[start : start + 12] for start in range(0, len(queries), 12)]
        yield named("at twice the pace", queries=queries[::2])
        yield named("at half the pace", references=drive.references[::2])
        yield named("backwards", queries=queries[::-1])
        yield named("with stops", queries=[each for each in queries for _ in range(1 if each % 10 else 8)])
        yield named("with a break every 12", queries=[each for n in rng.permutation(len(pieces)) for each in pieces[n]])
        yield named("against a map of 12", references=drive.references[48:60])


def with_deck(drive: Drive) -> Drive:
    """Simulated: the lower half of every image is the robot's own."""
    rng = np.random.default_rng(0)
    deck = np.full((240, 640, 3), 90, np.uint8)
    for _ in range(60):
        corner, colour = rng.integers((640, 240)), rng.integers(255, size=3).tolist()
        cv2.rectangle(
            deck, corner.tolist(), (corner + rng.integers(8, 70, 2)).tolist(), colour, int(rng.choice([-1, 3]))
        )
    images = [
        encode_jpeg(np.vstack([cv2.resize(image.rgb(), (640, 240)), (deck * rng.uniform(0.8, 1)).astype(np.uint8)]))
        for image in drive.images
    ]
    return replace(drive, name=f"{drive.site}, behind a deck", images=images)


def without_revisits(folder: Path) -> Drive:
    images = [keyframe_picture(Picture.read(file)) for file in image_files(folder)]
    return Drive(folder.name, "", images, np.full((len(images),) * 2, FALSE), [], range(len(images)), one_drive=True)


def _rows(file: Path) -> Iterable[list[str]]:
    return list(csv.reader(file.read_text().splitlines()))[1:]
