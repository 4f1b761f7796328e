"""Opening the SQLite files under map_path."""

import contextlib
import fcntl
import logging
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path

from vpr_audit_ros.errors import AuditError

log = logging.getLogger(__name__)

_WAL_FLAG_AT, _WAL = 18, b"\2"


class Database(sqlite3.Connection):
    is_copy = False
    """Whether this is a temporary copy of a file, which is attached as `stored` and is never written."""
    found_with: dict[str, str]
    """What had made the file before it was opened."""

    def close(self) -> None:
        """Leaves one whole file, which can then be read from a read-only disk too."""
        with contextlib.suppress(sqlite3.Error):  # on a full disk, the log stays beside it and nothing is lost
            self.rollback()
            self.execute("PRAGMA main.journal_mode = DELETE")
        super().close()


def is_writable(folder: Path) -> bool:
    """Root may write anywhere, but a map whose write permission was removed is meant to stay as it is."""
    paths = [folder, *folder.glob("*.sqlite")] if folder.is_dir() else []
    return all(os.access(path, os.W_OK) and path.stat().st_mode & 0o222 for path in paths)


def open_database(
    file: Path | None,
    schema: str,
    made_with: dict[str, str],
    upgrades: Mapping[str, Collection[str]] | None = None,
    read_only: bool = False,
    left_in_place: Collection[str] = (),
    migrate: Callable[[Database], None] = lambda _: None,
) -> Database:
    """Open or create a file that records what made it. With no file, a temporary one that no crash leaves behind.

    `upgrades` holds the older values that the caller can bring up to date. `migrate` runs in the transaction that
    records the new ones. A read-only file gives a temporary copy, in which the tables of `left_in_place` start empty.
    """
    try:
        if file is not None and not read_only and not is_writable(file.parent):
            log.warning("the map in %s cannot be written, so it is only localized in", file.parent)
            read_only = True
        if file is not None and not read_only:
            file.parent.mkdir(parents=True, exist_ok=True)
        target = file.absolute().as_uri() if file and not read_only else ""
        db = sqlite3.connect(target, check_same_thread=False, timeout=3, factory=Database, uri=True)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(db.close)  # or a refused file would stay locked
            # One writer for the file's lifetime: two robots in one map would corrupt its order.
            db.executescript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
            if file is not None and read_only and file.exists():
                _copy_into(db, file, left_in_place)
            _check_maker(db, file, made_with, upgrades or {})
            db.executescript(schema)
            with db:
                migrate(db)
                db.executemany("REPLACE INTO made_with VALUES (?, ?)", made_with.items())
            on_failure.pop_all()
    except (OSError, sqlite3.Error) as error:
        is_taken = isinstance(error, BlockingIOError) or "locked" in str(error)
        why = "it is in use; each running robot needs its own map_path, unless all only read it" if is_taken else error
        raise AuditError(f"cannot open {file or 'a temporary file'}: {why}") from None
    return db


def _copy_into(db: Database, file: Path, left_in_place: Collection[str]) -> None:
    with _settled(file) as settled:
        # Its lock is kept from the first read on, so that no writer can change it under us.
        db.execute("ATTACH ? AS stored", (f"{settled.absolute().as_uri()}?mode=ro",))
        with db:
            for name, sql in db.execute("SELECT name, sql FROM stored.sqlite_master WHERE type = 'table'").fetchall():
                db.execute(sql)
                if name not in left_in_place:
                    db.execute(f'INSERT INTO main."{name}" SELECT * FROM stored."{name}"')
    db.is_copy = True


@contextlib.contextmanager
def _settled(file: Path) -> Iterator[Path]:
    """After a crash, or from the first release, part of a file is in its log. Reading that in would change both."""
    with file.open("rb") as opened:
        fcntl.lockf(opened, fcntl.LOCK_SH | fcntl.LOCK_NB)
        logs = [each for each in (Path(f"{file}-wal"), Path(f"{file}-journal")) if each.exists()]
        is_settled = not logs and opened.read(_WAL_FLAG_AT + 1)[_WAL_FLAG_AT:] != _WAL
        if not is_settled:
            with tempfile.TemporaryDirectory(prefix="vpr_audit_map_") as scratch:
                for each in (*logs, file):
                    shutil.copyfile(each, Path(scratch, each.name))
                sqlite3.connect(Path(scratch, file.name), factory=Database).close()
                yield Path(scratch, file.name)  # it stays readable while it is open
    if is_settled:  # only now, as closing any handle of a file ends the process's locks on it
        yield file


def _check_maker(
    db: Database, file: Path | None, made_with: dict[str, str], upgrades: Mapping[str, Collection[str]]
) -> None:
    with db:
        db.execute("CREATE TABLE IF NOT EXISTS made_with (name TEXT PRIMARY KEY, value TEXT)")
        db.found_with = stored = dict(db.execute("SELECT name, value FROM made_with"))
        for name, value in made_with.items():
            if stored.get(name, value) not in (value, *upgrades.get(name, ())):
                raise AuditError(
                    f"{file} was made with {name} '{stored[name]}', and this is '{value}'. It is unchanged: "
                    "open it with the settings and release that made it, or set map_path to a new folder."
                )
