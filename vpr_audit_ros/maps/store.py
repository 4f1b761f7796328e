"""Keyframes and their features on disk. A row number is a keyframe's position along the mapped route."""

import dataclasses
import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache

from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.images.codec import Picture
from vpr_audit_ros.maps.closures import CLOSURES_SCHEMA, ClosureTable
from vpr_audit_ros.maps.findings import Findings
from vpr_audit_ros.maps.places import Places
from vpr_audit_ros.maps.upgrade import keep_what_closures_support
from vpr_audit_ros.storage.database import Database, open_database
from vpr_audit_ros.types import PATCHES, Camera, Closure, Features, Keyframe, KeyframeRef

FORMAT = 3
_SCHEMA = """
CREATE TABLE IF NOT EXISTS keyframes (
    row INTEGER PRIMARY KEY, run TEXT, id INTEGER, stamp INTEGER, place INTEGER, digest TEXT, descriptor BLOB);
CREATE TABLE IF NOT EXISTS images (row INTEGER PRIMARY KEY, frame_id TEXT, geometry TEXT, image BLOB, depth BLOB);
CREATE TABLE IF NOT EXISTS patches (row INTEGER PRIMARY KEY, patches BLOB);
CREATE TABLE IF NOT EXISTS views (row INTEGER PRIMARY KEY, position REAL, contrast BLOB);
CREATE INDEX IF NOT EXISTS by_stamp ON keyframes (stamp);
CREATE INDEX IF NOT EXISTS by_place ON keyframes (place);
CREATE INDEX IF NOT EXISTS by_id ON keyframes (run, id);
CREATE TABLE IF NOT EXISTS stand_ins (row INTEGER, run TEXT, PRIMARY KEY (row, run)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS looks (row INTEGER PRIMARY KEY, first INTEGER);
CREATE TABLE IF NOT EXISTS findings (row INTEGER PRIMARY KEY, findings TEXT);
CREATE TABLE IF NOT EXISTS spots (row INTEGER PRIMARY KEY, origin INTEGER, pose BLOB);
CREATE TABLE IF NOT EXISTS passed_frames (stamp INTEGER, row INTEGER, PRIMARY KEY (stamp, row)) WITHOUT ROWID;
"""
"""`spots` holds the depth chain. `stand_ins` says for which runs' dropped copies a keyframe is the original."""
_SMALL_TABLES = "keyframes", "views", "looks", "findings", "spots", "passed_frames", "stand_ins"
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
        made_with = {"format version": str(FORMAT)} | ({} if describer is None else {"describer": describer})
        older = {"format version": ("1", "2"), "describer": ("none",)}  # format 1 described nothing for matches
        schema = _SCHEMA + CLOSURES_SCHEMA
        self._db = open_database(file, schema, made_with, older, read_only, _LARGE_TABLES, _migrate)
        self._patches: LRUCache[int, np.ndarray] = LRUCache(128)  # one query's short list is much like the last
        self.describer, self.made_with = describer, self._db.found_with
        self.closures, self.places = ClosureTable(self._db), Places(self._db)
        self.next_row = self._db.execute("SELECT coalesce(max(row) + 1, 0) FROM keyframes").fetchone()[0]

    def __len__(self) -> int:
        return self._db.execute("SELECT count(*) FROM keyframes").fetchone()[0]

    def close(self) -> None:
        self._db.close()

    def remove(self, rows: Iterable[int], originals: Mapping[int, int], forgotten_runs: Collection[str] = ()) -> None:
        """All or nothing. The other rows keep their numbers.

        `originals` has the keyframe that stands in for each row that is a copy. `forgotten_runs` lose their closures.
        """
        listed = json.dumps(list(rows))
        with self._db:
            for source in ("keyframes", "stand_ins"):  # an original also takes over what its copy stood in for
                query = f"INSERT OR IGNORE INTO stand_ins SELECT ?2, run FROM {source} WHERE row = ?1"
                self._db.executemany(query, originals.items())
            for table in (*_SMALL_TABLES, *_LARGE_TABLES):
                self._db.execute(f"DELETE FROM {table} WHERE row IN (SELECT value FROM json_each(?))", (listed,))
            self._db.executemany("DELETE FROM stand_ins WHERE run = ?", [(run,) for run in forgotten_runs])
            self.closures.forget(forgotten_runs)

    def put_look(self, row: int, earlier: int) -> None:
        """Note that a keyframe looks like an earlier one. Whether that is its place or a twin is left open."""
        query = "REPLACE INTO looks VALUES (?1, coalesce((SELECT first FROM looks WHERE row = ?2), ?2))"
        with self._db:
            self._db.execute(query, (row, earlier))

    def stand_ins(self) -> list[tuple[int, str]]:
        """Each row that is the original of a dropped copy, with that copy's run."""
        return self._db.execute("SELECT row, run FROM stand_ins").fetchall()

    def add_closure(self, closure: Closure) -> list[int]:
        """The rows that it shows to be revisits. A known one changes nothing, as a restarted node hears all again."""
        with self._db:
            return self.places.join(closure) if self.closures.add(closure) else []

    def compact(self) -> None:
        self._db.execute("VACUUM")

    def entries(self) -> list[Entry]:
        found = self._db.execute("SELECT row, run, id, stamp, place, digest FROM keyframes ORDER BY row")
        return [Entry(row, KeyframeRef(run, id, stamp), place, digest) for row, run, id, stamp, place, digest in found]

    def existing(self, rows: Iterable[int]) -> list[int]:
        """In the order given."""
        query = "SELECT row FROM json_each(?) JOIN keyframes ON row = value ORDER BY key"
        return [row for (row,) in self._db.execute(query, (json.dumps(list(rows)),))]

    def dead_ends(self, rows: np.ndarray) -> np.ndarray:
        """For each: whether the keyframe after it has been dropped."""
        found = self._db.execute(
            "SELECT row IS NULL AND value + 1 < ? FROM json_each(?) "
            "LEFT JOIN keyframes ON row = value + 1 ORDER BY key",
            (self.next_row, json.dumps(rows.tolist())),
        )
        return np.array(found.fetchall(), bool).ravel()

    def add(
        self,
        keyframe: Keyframe,
        features: Features | None = None,
        position: float = 0,
        contrast: np.ndarray | None = None,
    ) -> int:
        """It is a place of its own until a closure says otherwise. `position` and `contrast` are those of its View."""
        row, ref = self.next_row, keyframe.ref
        geometry = {
            "camera": keyframe.camera and dataclasses.astuple(keyframe.camera)[:5],  # the rest is for stereo matching
            "base_T_camera": None if keyframe.base_T_camera is None else keyframe.base_T_camera.tolist(),
        }
        with self._db:
            self._db.execute(
                "INSERT INTO keyframes VALUES (?, ?, ?, ?, ?, ?, NULL)",
                (row, ref.run, ref.id, ref.stamp, row, keyframe.image.digest),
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
            if features is not None:
                self._put_view(row, features, position, contrast)
        self.next_row += 1
        return row

    def pass_frame(self, stamp: int) -> None:
        """Note only the stamp of a frame that showed what the latest keyframe does."""
        with self._db:
            self._db.execute("REPLACE INTO passed_frames VALUES (?, ?)", (stamp, self.next_row - 1))

    def put_findings(self, row: int, findings: Findings) -> None:
        with self._db:
            self._db.execute("REPLACE INTO findings VALUES (?, ?)", (row, findings.to_json()))

    def findings(self, row: int) -> Findings | None:
        found = self._one("findings", "findings", row)
        if found is None:
            return None
        findings = Findings.from_json(found[0])
        return findings.only(self.existing(findings.rows.tolist()))

    def put_chain_pose(self, row: int, at: ChainPose) -> None:
        with self._db:
            self._db.execute("REPLACE INTO spots VALUES (?, ?, ?)", (row, at.origin, at.pose.astype("<f8").tobytes()))

    def move_chain(self, first_row: int, origin: int, correction: np.ndarray) -> None:
        """Carry a keyframe, and the later ones of its chain, rigidly into the chain of `origin`."""
        query = "SELECT row, pose FROM spots WHERE row >= ?1 AND origin = (SELECT origin FROM spots WHERE row = ?1)"
        moved = [
            (origin, (correction @ np.frombuffer(pose, "<f8").reshape(4, 4)).astype("<f8").tobytes(), row)
            for row, pose in self._db.execute(query, (first_row,))
        ]
        with self._db:
            self._db.executemany("UPDATE spots SET origin = ?, pose = ? WHERE row = ?", moved)

    def chain_pose(self, row: int) -> ChainPose | None:
        found = self._one("origin, pose", "spots", row)
        return None if found is None else ChainPose(found[0], np.frombuffer(found[1], "<f8").reshape(4, 4))

    def rows_to_upgrade(self, with_patches: bool) -> list[int]:
        """Those that are still as format 1 left them: with no view, and perhaps with no descriptor."""
        done = "views" if with_patches else "keyframes WHERE descriptor IS NOT NULL"
        query = f"SELECT row FROM keyframes WHERE row > (SELECT coalesce(max(row), -1) FROM {done}) ORDER BY row"
        return [row for (row,) in self._db.execute(query)]

    def upgrade(self, row: int, features: Features, position: float, contrast: np.ndarray | None) -> None:
        with self._db:
            self._put_view(row, features, position, contrast)

    def _put_view(self, row: int, features: Features, position: float, contrast: np.ndarray | None) -> None:
        descriptor = features.descriptor.astype("<f2").tobytes()
        self._db.execute("UPDATE keyframes SET descriptor = coalesce(descriptor, ?) WHERE row = ?", (descriptor, row))
        if features.patches is not None and contrast is not None:
            self._db.execute("INSERT INTO views VALUES (?, ?, ?)", (row, position, contrast.astype("<f2").tobytes()))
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

    def refs(self, rows: np.ndarray) -> list[KeyframeRef]:
        query = "SELECT run, keyframes.id, stamp FROM json_each(?) JOIN keyframes ON row = value ORDER BY key"
        return [KeyframeRef(*each) for each in self._db.execute(query, (json.dumps(rows.tolist()),))]

    def latest(self) -> KeyframeRef | None:
        return self.ref(self.next_row - 1) if self.next_row else None

    def digests(self, rows: np.ndarray) -> list[str]:
        return self._column("digest", rows)

    def last_position(self) -> float:
        return self._db.execute("SELECT coalesce((SELECT position FROM views ORDER BY row DESC), 0)").fetchone()[0]

    def survey(self, rows: np.ndarray, run: str, after_id: int, after_position: float) -> tuple[np.ndarray, ...]:
        """Each row's place, look and position, and whether it is of `run` and from either point on."""
        found = self._db.execute(
            "SELECT place, coalesce(first, row), coalesce(position, row), "
            "run = ? AND (keyframes.id >= ? OR coalesce(position > ?, 0)) "
            "FROM json_each(?) JOIN keyframes ON row = value LEFT JOIN views USING (row) LEFT JOIN looks USING (row) "
            "ORDER BY key",
            (run, after_id, after_position, json.dumps(rows.tolist())),
        )
        places, looks, positions, recent = np.array(found.fetchall(), float).reshape(-1, 4).T
        return places.astype(int), looks.astype(int), positions, recent.astype(bool)

    def has_patches(self, row: int) -> bool:
        return self._one("1", "views", row) is not None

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


def _migrate(db: Database) -> None:
    if int(db.found_with.get("format version", FORMAT)) < FORMAT:
        keep_what_closures_support(db)
