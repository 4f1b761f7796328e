"""Keyframes and their features on disk. A row number is a keyframe's position along the mapped route."""

import dataclasses
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from cachetools import LRUCache

from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.images.codec import Picture
from vpr_audit_ros.retrieval.closure_table import ClosureTable
from vpr_audit_ros.retrieval.shortlist import Findings
from vpr_audit_ros.storage.database import open_database
from vpr_audit_ros.types import PATCHES, Camera, Features, Keyframe, KeyframeRef

if TYPE_CHECKING:  # a replay's log keeps a store, and needs no model for that
    from vpr_audit_ros.retrieval.view import View

_SCHEMA = """
CREATE TABLE IF NOT EXISTS keyframes (
    row INTEGER PRIMARY KEY, run TEXT, id INTEGER, stamp INTEGER, place INTEGER, digest TEXT, descriptor BLOB);
CREATE TABLE IF NOT EXISTS images (row INTEGER PRIMARY KEY, frame_id TEXT, geometry TEXT, image BLOB, depth BLOB);
CREATE TABLE IF NOT EXISTS patches (row INTEGER PRIMARY KEY, patches BLOB);
CREATE TABLE IF NOT EXISTS views (row INTEGER PRIMARY KEY, position REAL, contrast BLOB);
CREATE INDEX IF NOT EXISTS by_stamp ON keyframes (stamp);
CREATE INDEX IF NOT EXISTS by_place ON keyframes (place);
CREATE TABLE IF NOT EXISTS findings (row INTEGER PRIMARY KEY, findings TEXT);
CREATE TABLE IF NOT EXISTS spots (row INTEGER PRIMARY KEY, origin INTEGER, pose BLOB);
CREATE TABLE IF NOT EXISTS passed_frames (stamp INTEGER, row INTEGER, PRIMARY KEY (stamp, row)) WITHOUT ROWID;
"""


_LARGE_TABLES = "images", "patches"


class Entry(NamedTuple):
    row: int
    ref: KeyframeRef
    place: int
    digest: str


class ChainPose(NamedTuple):
    """Where a chain of registrations puts a keyframe's camera, in that of the row `origin`."""

    origin: int
    pose: np.ndarray


class KeyframeStore:
    def __init__(self, map_path: str = "", describer: str | None = "none", read_only: bool = False) -> None:
        """With None for `describer`, any will do. What is added to a read-only map lasts only until close()."""
        file = Path(map_path, "keyframes.sqlite") if map_path else None
        if file and (read_only or describer is None) and not file.is_file():
            raise AuditError(f"there is no map in {map_path}: it has no {file.name}")
        made_with = {"format version": "2"} | ({} if describer is None else {"describer": describer})
        older = {"format version": "1", "describer": "none"}  # that format described nothing for another recognizer
        self._db = open_database(file, _SCHEMA, made_with, older, read_only, _LARGE_TABLES)
        self._patches: LRUCache[int, np.ndarray] = LRUCache(128)  # one query's short list is much like the last
        self.made_with, self.closures = self._db.found_with, ClosureTable(self._db)
        self.next_row = self._db.execute("SELECT coalesce(max(row) + 1, 0) FROM keyframes").fetchone()[0]

    def __len__(self) -> int:
        return self._db.execute("SELECT count(*) FROM keyframes").fetchone()[0]

    def close(self) -> None:
        self._db.close()

    def remove(self, rows: Iterable[int], forgotten_runs: Iterable[str] = ()) -> None:
        """All or nothing. The other rows keep their numbers. `forgotten_runs` lose their closures too."""
        listed = json.dumps(list(rows))
        with self._db:
            for table in ("keyframes", "views", "findings", "spots", "passed_frames", *_LARGE_TABLES):
                self._db.execute(f"DELETE FROM {table} WHERE row IN (SELECT value FROM json_each(?))", (listed,))
            self.closures.forget(forgotten_runs)

    def compact(self) -> None:
        self._db.execute("VACUUM")

    def entries(self) -> list[Entry]:
        found = self._db.execute("SELECT row, run, id, stamp, place, digest FROM keyframes ORDER BY row")
        return [Entry(row, KeyframeRef(run, id, stamp), place, digest) for row, run, id, stamp, place, digest in found]

    def existing(self, rows: Iterable[int]) -> list[int]:
        """In the order given."""
        query = "SELECT row FROM json_each(?) JOIN keyframes ON row = value ORDER BY key"
        return [row for (row,) in self._db.execute(query, (json.dumps(list(rows)),))]

    def visits(self, row: int, before: int) -> int:
        """How many keyframes show its place."""
        query = "SELECT count(*) FROM keyframes WHERE place = (SELECT place FROM keyframes WHERE row = ?) AND row < ?"
        return self._db.execute(query, (row, before)).fetchone()[0]

    def dead_ends(self, rows: np.ndarray) -> np.ndarray:
        """For each: whether the keyframe after it has been dropped."""
        found = self._db.execute(
            "SELECT row IS NULL AND value + 1 < ? FROM json_each(?) "
            "LEFT JOIN keyframes ON row = value + 1 ORDER BY key",
            (self.next_row, json.dumps(rows.tolist())),
        )
        return np.array(found.fetchall(), bool).ravel()

    def add(
        self, keyframe: Keyframe, features: Features | None = None, view: "View | None" = None, place: int | None = None
    ) -> int:
        """`place` is the row at which this place was first seen, if that is an earlier one."""
        row, ref = self.next_row, keyframe.ref
        geometry = {
            "camera": keyframe.camera and dataclasses.astuple(keyframe.camera)[:5],  # the rest is for stereo matching
            "base_T_camera": None if keyframe.base_T_camera is None else keyframe.base_T_camera.tolist(),
        }
        with self._db:
            self._db.execute(
                "INSERT INTO keyframes VALUES (?, ?, ?, ?, ?, ?, NULL)",
                (row, ref.run, ref.id, ref.stamp, row if place is None else place, keyframe.image.digest),
            )
            self._db.execute(
                "INSERT INTO images VALUES (?, ?, ?, ?, ?)",
                (
                    row,
                    keyframe.frame_id,
                    json.dumps(geometry),
                    keyframe.image.data,
                    keyframe.depth and keyframe.depth.data,
                ),
            )
            if features is not None and view is not None:
                self._put_view(row, features, view)
        self.next_row += 1
        return row

    def pass_frame(self, stamp: int) -> None:
        """Note only the stamp of a frame that showed what the latest keyframe does."""
        with self._db:
            self._db.execute("REPLACE INTO passed_frames VALUES (?, ?)", (stamp, self.next_row - 1))

    def put_findings(self, row: int, findings: Findings) -> None:
        lists = [np.asarray(part).tolist() for part in findings._replace(ignored=np.packbits(findings.ignored))]
        with self._db:
            self._db.execute("REPLACE INTO findings VALUES (?, ?)", (row, json.dumps(lists, separators=(",", ":"))))

    def findings(self, row: int) -> Findings | None:
        found = self._one("findings", "findings", row)
        if found is None:
            return None
        bits, position, rows, odds, lengths = json.loads(found[0])
        ignored = np.unpackbits(np.array(bits, np.uint8)).astype(bool)
        kept = np.isin(rows, self.existing(rows))
        return Findings(
            ignored, position, np.array(rows, int)[kept], np.array(odds)[kept], np.array(lengths, int)[kept]
        )

    def put_spot(self, row: int, spot: ChainPose) -> None:
        with self._db:
            self._db.execute(
                "REPLACE INTO spots VALUES (?, ?, ?)", (row, spot.origin, spot.pose.astype("<f8").tobytes())
            )

    def spot(self, row: int) -> ChainPose | None:
        found = self._one("origin, pose", "spots", row)
        return None if found is None else ChainPose(found[0], np.frombuffer(found[1], "<f8").reshape(4, 4))

    def rows_to_upgrade(self, with_patches: bool) -> list[int]:
        """Those that are still as format 1 left them: with no view, and perhaps with no descriptor."""
        done = "views" if with_patches else "keyframes WHERE descriptor IS NOT NULL"
        query = f"SELECT row FROM keyframes WHERE row > (SELECT coalesce(max(row), -1) FROM {done}) ORDER BY row"
        return [row for (row,) in self._db.execute(query)]

    def upgrade(self, row: int, features: Features, view: "View") -> None:
        with self._db:
            self._put_view(row, features, view)

    def _put_view(self, row: int, features: Features, view: "View") -> None:
        descriptor = features.descriptor.astype("<f2").tobytes()
        self._db.execute("UPDATE keyframes SET descriptor = coalesce(descriptor, ?) WHERE row = ?", (descriptor, row))
        if features.patches is not None:
            contrast = view.contrast.astype("<f2").tobytes()
            self._db.execute("INSERT INTO views VALUES (?, ?, ?)", (row, view.position, contrast))
            self._db.execute("REPLACE INTO patches VALUES (?, ?)", (row, features.patches.tobytes()))

    def keyframe(self, row: int) -> Keyframe:
        frame_id, text, image, depth = self._one("frame_id, geometry, image, depth", "images", row)
        geometry, camera = json.loads(text), None
        if geometry["camera"]:
            width, height, matrix, distortion, model = geometry["camera"]
            camera = Camera(width, height, tuple(matrix), tuple(distortion), model)
        mounting = None if geometry["base_T_camera"] is None else np.array(geometry["base_T_camera"])
        return Keyframe(
            self.ref(row), Picture(image, "jpeg"), frame_id, depth and Picture(depth, "png"), camera, mounting
        )

    def ref(self, row: int) -> KeyframeRef:
        return KeyframeRef(*self._one("run, id, stamp", "keyframes", row))

    def latest(self) -> KeyframeRef | None:
        return self.ref(self.next_row - 1) if self.next_row else None

    def digests(self, rows: np.ndarray) -> list[str]:
        return self._column("digest", rows)

    def last_position(self) -> float:
        return self._db.execute("SELECT coalesce((SELECT position FROM views ORDER BY row DESC), 0)").fetchone()[0]

    def survey(self, rows: np.ndarray, run: str, after_id: int, after_position: float) -> tuple[np.ndarray, ...]:
        """Each row's place, its position, and whether it is of `run` and from either point on."""
        found = self._db.execute(
            "SELECT place, coalesce(position, row), run = ? AND (keyframes.id >= ? OR coalesce(position > ?, 0)) "
            "FROM json_each(?) JOIN keyframes ON row = value LEFT JOIN views USING (row) ORDER BY key",
            (run, after_id, after_position, json.dumps(rows.tolist())),
        )
        places, positions, recent = np.array(found.fetchall(), float).reshape(-1, 3).T
        return places.astype(int), positions, recent.astype(bool)

    def patches(self, row: int) -> np.ndarray:
        if row not in self._patches:
            self._patches[row] = np.frombuffer(self._one("patches", "patches", row)[0], np.int8).reshape(PATCHES, -1)
        return self._patches[row]

    def descriptors_of(self, rows: np.ndarray) -> np.ndarray:
        return np.array([np.frombuffer(blob, "<f2") for blob in self._column("descriptor", rows)], np.float32)

    def descriptors(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """All of them with their rows, a block at a time."""
        return self._blocks("SELECT descriptor, row FROM keyframes ORDER BY row")

    def contrasts(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return self._blocks("SELECT contrast, row FROM views ORDER BY row")

    def _blocks(self, query: str) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        cursor = self._db.execute(query)
        while block := cursor.fetchmany(4096):
            yield np.stack([np.frombuffer(blob, "<f2") for blob, _ in block]), np.array([row for _, row in block])

    def has(self, keyframe: Keyframe) -> bool:
        query = "SELECT 1 FROM keyframes WHERE stamp = ? AND digest = ?"
        return bool(self._db.execute(query, (keyframe.ref.stamp, keyframe.image.digest)).fetchone())

    def find_stamp(self, stamp: int, tolerance: int, run: str) -> int | None:
        """The keyframe for the nearest frame: of this run if it has one, and else of an earlier run."""
        found = self._db.execute(
            "SELECT row FROM (SELECT row, stamp AS taken FROM keyframes WHERE stamp BETWEEN :first AND :last "
            "UNION ALL SELECT row, stamp FROM passed_frames WHERE stamp BETWEEN :first AND :last) "
            "JOIN keyframes USING (row) ORDER BY run != :run, abs(taken - :stamp), row DESC LIMIT 1",
            {"first": stamp - tolerance, "last": min(stamp + tolerance, 2**63 - 1), "stamp": stamp, "run": run},
        ).fetchone()
        return found and found[0]

    def _column(self, name: str, rows: np.ndarray) -> list:
        query = f"SELECT {name} FROM json_each(?) JOIN keyframes ON row = value ORDER BY key"
        return [value for (value,) in self._db.execute(query, (json.dumps(rows.tolist()),))]

    def _one(self, columns: str, table: str, row: int) -> tuple:
        found = self._db.execute(f"SELECT {columns} FROM {table} WHERE row = ?", (int(row),)).fetchone()
        is_in_place = found is None and self._db.is_copy and table in _LARGE_TABLES
        return self._one(columns, f"stored.{table}", row) if is_in_place else found
