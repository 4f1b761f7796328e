"""Bringing a map of format 1 or 2 to format 3.

In those formats retrieval joined places, and moved the depth chain, by its own belief and even where the gate then
blocked the pair. So two twins can be stored as one place. Only what the stored closures support is kept.
"""

import sqlite3

from vpr_audit_ros.maps.closures import ClosureTable
from vpr_audit_ros.maps.places import Places


def keep_what_closures_support(db: sqlite3.Connection) -> None:
    """Within the caller's transaction."""
    believed = dict(db.execute("SELECT row, place FROM keyframes ORDER BY row"))
    db.execute("INSERT INTO looks SELECT row, place FROM keyframes WHERE place != row")
    db.execute("UPDATE keyframes SET place = row")
    places = Places(db, len(believed) + 1)
    for row, place in believed.items():
        if place != row:
            places.note_fits(row, [place])
            places.note_sure_proposal(row)
    closed_on = {}
    for closure in list(ClosureTable(db)):
        places.join(closure)
        query, reference = places.row_of(closure.query), places.row_of(closure.reference)
        if reference is not None and query is None:  # it was dropped as a copy
            db.execute("INSERT OR IGNORE INTO stand_ins VALUES (?, ?)", (reference, closure.query.run))
        elif reference is not None and query is not None and believed[query] == believed[reference]:
            closed_on[query] = reference
    _cut_depth_chains(db, believed, closed_on)


def _cut_depth_chains(db: sqlite3.Connection, believed: dict[int, int], closed_on: dict[int, int]) -> None:
    """Start a new chain at each keyframe that may have been moved onto another without a closure. No pose changes."""
    old = dict(db.execute("SELECT row, origin FROM spots ORDER BY row"))
    new: dict[int, int] = {}
    for row, origin in old.items():
        follows = closed_on.get(row, -1) if believed[row] != row else row - 1
        new[row] = new[follows] if follows in new and old[follows] == origin else row
    db.executemany("UPDATE spots SET origin = ? WHERE row = ?", [(origin, row) for row, origin in new.items()])
