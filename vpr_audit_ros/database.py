"""Opening the SQLite files under map_path."""

import contextlib
import sqlite3
from pathlib import Path

from vpr_audit_ros.errors import AuditError


def open_database(
    file: Path | None, schema: str, made_with: dict[str, str], upgrades: dict[str, str] | None = None
) -> sqlite3.Connection:
    """Open or create a file that records what made it. With no file, a temporary one that no crash leaves behind.

    `upgrades` holds the older values that the caller can bring up to date.
    """
    try:
        if file is not None:
            file.parent.mkdir(parents=True, exist_ok=True)
        db = sqlite3.connect(file or "", check_same_thread=False, timeout=3)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(db.close)  # or a refused file would stay locked
            _prepare(db, file, schema, made_with, upgrades or {})
            on_failure.pop_all()
    except (OSError, sqlite3.Error) as error:
        hint = "; each running robot needs its own map_path" if "locked" in str(error) else ""
        raise AuditError(f"cannot open {file or 'a temporary file'}: {error}{hint}") from None
    return db


def _prepare(
    db: sqlite3.Connection, file: Path | None, schema: str, made_with: dict[str, str], upgrades: dict[str, str]
) -> None:
    # One writer for the file's lifetime: two robots in one map would corrupt its order.
    db.executescript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
    with db:
        db.execute("CREATE TABLE IF NOT EXISTS made_with (name TEXT PRIMARY KEY, value TEXT)")
        stored = dict(db.execute("SELECT name, value FROM made_with"))
        for name, value in made_with.items():
            if stored.get(name, value) not in (value, upgrades.get(name)):
                raise AuditError(
                    f"{file} was made with {name} '{stored[name]}', and this is '{value}'. It is unchanged: "
                    "open it with the settings and release that made it, or set map_path to a new folder."
                )
        db.executemany("REPLACE INTO made_with VALUES (?, ?)", made_with.items())
    db.executescript(schema)
