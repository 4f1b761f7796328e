"""The closures that the gate forwarded, as the map keeps them."""

import math
import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import astuple

import numpy as np

from vpr_audit_ros.geometry.poses import numbers_of, proposed_pose
from vpr_audit_ros.types import Closure, KeyframeRef

CLOSURES_SCHEMA = """
CREATE TABLE IF NOT EXISTS closures (
    query_run TEXT, query_id INTEGER, query_stamp INTEGER,
    reference_run TEXT, reference_id INTEGER, reference_stamp INTEGER,
    id TEXT, confidence REAL, pose BLOB, UNIQUE (query_run, query_id, query_stamp));
"""


class ClosureTable:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def __iter__(self) -> Iterator[Closure]:
        for *ends, name, confidence, blob in self._db.execute("SELECT * FROM closures ORDER BY rowid"):
            pose = blob and proposed_pose(*np.split(np.frombuffer(blob, "<f8"), [7]))  # type: ignore[arg-type]
            query, reference = KeyframeRef(*ends[:3]), KeyframeRef(*ends[3:])
            yield Closure(name, query, reference, math.nan if confidence is None else confidence, pose)

    def add(self, closure: Closure) -> bool:
        """Within the caller's transaction. False if its query has a closure already."""
        pose = closure.pose and np.append(numbers_of(closure.pose), closure.pose.covariance).astype("<f8").tobytes()
        values = *astuple(closure.query), *astuple(closure.reference), closure.candidate_id, closure.confidence, pose
        return (
            self._db.execute("INSERT OR IGNORE INTO closures VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", values).rowcount > 0
        )

    def forget(self, runs: Iterable[str]) -> None:
        """Within the caller's transaction."""
        query = "DELETE FROM closures WHERE ? IN (query_run, reference_run)"
        self._db.executemany(query, [(run,) for run in runs])
