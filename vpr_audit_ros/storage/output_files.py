"""Writing files that are either whole or absent, and that are safe to open in a spreadsheet."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TextIO

from vpr_audit_ros.errors import AuditError

POSE_COLUMNS = ("x", "y", "z", "qx", "qy", "qz", "qw")
CLOSURE_COLUMNS = ("query", "reference", *POSE_COLUMNS)


def pose_cells(numbers: Sequence[float] | None) -> list[str]:
    return [f"{number:.9f}" for number in numbers] if numbers else [""] * len(POSE_COLUMNS)


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise AuditError(f"cannot make the output folder {folder}: {error.strerror}") from None


def as_text(cell: str) -> str:
    """A spreadsheet would run these as formulas."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


@contextlib.contextmanager
def whole_file(path: Path) -> Iterator[TextIO]:
    """The old file stays until the new one is complete."""
    draft = path.with_name(f".{path.name}.part")
    try:
        with draft.open("w", encoding="utf-8", errors="replace", newline="") as file:
            yield file
        draft.replace(path)
    except OSError as error:
        raise AuditError(f"cannot write {path}: {error.strerror}") from None
    finally:
        draft.unlink(missing_ok=True)
