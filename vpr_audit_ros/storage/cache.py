"""Remembering results on disk, so that long offline runs resume. The live nodes remember nothing."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import diskcache

T = TypeVar("T")
_STORAGE = {"eviction_policy": "none", "disk_min_file_size": 2**20}  # its files are written a line at a time


class Cache:
    def __init__(self, folder: Path | None = None) -> None:
        self._disk = None if folder is None else diskcache.Cache(folder, **_STORAGE)

    def get(self, key: tuple) -> Any:
        return None if self._disk is None else self._disk.get(self._hash(key))

    def put(self, key: tuple, value: Any) -> None:
        if self._disk is not None:
            self._disk.set(self._hash(key), value)

    def __call__(self, key: tuple, compute: Callable[[], T]) -> T:
        """The key must hold everything that the result depends on."""
        value = self.get(key)
        if value is None:
            value = compute()
            self.put(key, value)
        return value

    @staticmethod
    def _hash(key: tuple) -> str:
        return hashlib.sha256(f"{code_version(Path(__file__).parents[1])}{key!r}".encode()).hexdigest()


@cache
def code_version(root: Path) -> str:
    """Results also depend on the code. All of it counts, by content alone, so that no moved file can go unnoticed."""
    digests = sorted(hashlib.sha256(path.read_bytes()).digest() for path in root.rglob("*.py"))
    return hashlib.sha256(b"".join(digests)).hexdigest()
