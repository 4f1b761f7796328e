"""Reading text tables as people save them."""

import csv
import io
import re
from collections.abc import Collection, Sequence
from decimal import Decimal, InvalidOperation
from pathlib import Path

from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.files import read_text


def read_columns(
    path: Path, columns: Sequence[Collection[str]], optional: int = 0
) -> list[tuple[int, list[str]]] | None:
    """Line numbers and cells under a header that has one of each column's names, or None if there is no such header.

    The last `optional` columns may be missing. The header gives the delimiter, and lines above it are ignored.
    """
    lines = io.StringIO(read_text(path))
    for header_line, line in enumerate(lines, 1):
        for delimiter in ",;\t|":
            names = [name.strip(" \t\n\xa0\"'#").lower().replace(" ", "_") for name in line.split(delimiter)]
            places = [next((i for i, name in enumerate(names) if name in known), None) for known in columns]
            if None in places[: len(places) - optional]:
                continue
            reader, rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), []
            for row in reader:
                cells = [row[place].strip() if place is not None and place < len(row) else "" for place in places]
                if any(cells) and not row[0].startswith("#"):
                    rows.append((header_line + reader.line_num, cells))
            return rows
        if header_line > 20:
            break
    return None


def to_number(text: str, path: Path, line: int) -> Decimal:
    """Decimal, as a float cannot hold a stamp to the nanosecond."""
    try:
        if (number := Decimal(text)).is_finite():
            return number
    except InvalidOperation:
        pass
    raise AuditError(f"{path}, line {line}: '{text}' is not a number (use a decimal point, and no thousands separator)")


def read_numbers(path: Path) -> list[list[Decimal]]:
    """Rows of numbers, all of one length. Comments are ignored, as is a header."""
    rows: list[list[Decimal]] = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        # A comma between digits is a decimal one, and so an error, in a line that has other separators.
        line = line.partition("#")[0].strip()
        cells = [cell for cell in re.split(r",?\s+|;" if re.search(r"[\s;]", line) else ",", line) if cell]
        if cells and (rows or not cells[0][0].isalpha()):
            rows.append([to_number(cell, path, number) for cell in cells])
            if len(rows[-1]) != len(rows[0]):
                raise AuditError(f"{path}, line {number}: {len(cells)} numbers, where the first row has {len(rows[0])}")
    return rows
