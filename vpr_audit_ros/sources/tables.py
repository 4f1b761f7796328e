"""Reading text tables as people save them."""

import contextlib
import csv
import io
import itertools
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from pathlib import Path

from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.storage.text_files import read_text

_END = "#end"
"""A last line of our own. A quote that is never closed swallows it."""
_NUMBER = re.compile(r"[-+]?([\d.,]*\d[\d.,]*(e[-+]?\d+)?|nan$|inf$)", re.IGNORECASE)
Rows = list[tuple[int, list[str]]]
"""Line numbers and cells."""


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]
    rows: Rows

    def has(self, names: Collection[str]) -> bool:
        return any(name in names for name in self.header)

    def select(self, columns: Sequence[Collection[str]]) -> Rows:
        """Each column goes by any of its names. One that is missing gives empty cells."""
        places = []
        for names in columns:
            found = [place for place, name in enumerate(self.header) if name in names]
            if found and self.header.count(self.header[found[0]]) > 1:
                raise AuditError(f"{self.path} has two columns named '{self.header[found[0]]}'")
            places.append(found[0] if found else len(self.header))
        rows = [(line, [[*row, ""][place] for place in places]) for line, row in self.rows]
        if broken := next((line for line, cells in rows if any("\n" in cell for cell in cells)), None):
            raise AuditError(f"{self.path}, line {broken}: a quote is not closed")
        return [(line, cells) for line, cells in rows if any(cells)]


def column_name(text: str) -> str:
    """Without its unit, in lower case, and with underscores between its words."""
    return re.sub(r"\s+", "_", re.sub(r"[\[(].*?[\])]", "", text).strip(" \t\n\xa0\"'#%").lower())


def read_table(path: Path, needed: Sequence[Collection[str]]) -> Table | None:
    """None unless some line is a header with one of each needed column's names. Lines above it are ignored."""
    lines = io.StringIO(f"{read_text(path)}\n{_END}")
    for number, line in enumerate(itertools.islice(lines, 21), 1):
        for delimiter in ",;\t|":
            header = list(map(column_name, line.split(delimiter)))
            if all(set(names) & set(header) for names in needed):
                return Table(path, header, _read_rows(path, lines, delimiter, number, len(header)))
    return None


def _read_rows(path: Path, lines: io.StringIO, delimiter: str, header_line: int, width: int) -> Rows:
    reader, rows, line = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), Rows(), header_line + 1
    with contextlib.suppress(csv.Error):
        for row in reader:
            cells = [cell.strip() for cell in row]
            if cells == [_END]:
                return rows
            if cells and cells[-1].endswith(f"\n{_END}"):
                break
            if any(cells) and not cells[0].startswith("#"):
                if any(cells[width:]):  # a decimal comma shifts the cells after it
                    raise AuditError(f"{path}, line {line}: {len(cells)} cells, where the header has {width}")
                rows.append((line, [*cells, *[""] * width][:width]))
            line = header_line + reader.line_num + 1
    raise AuditError(f"{path}, line {line}: a quote is not closed")


def to_number(text: str, path: Path, line: int) -> Decimal:
    """Decimal, as a float cannot hold a stamp to the nanosecond."""
    try:
        if (number := Decimal(text)).is_finite():
            return number
    except InvalidOperation:
        pass
    raise AuditError(f"{path}, line {line}: '{text}' is not a number (use a decimal point, and no thousands separator)")


def read_cells(path: Path) -> tuple[list[str], Rows]:
    """The lines above the first that holds mostly numbers, and the rows from there on, all of one length."""
    above, rows = [], Rows()
    for number, line in enumerate(read_text(path).splitlines(), 1):
        cells = split_cells(line.partition("#")[0])
        if cells and (rows or 2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) >= len(cells)):
            rows.append((number, cells))
            if len(cells) != len(rows[0][1]):
                raise AuditError(
                    f"{path}, line {number}: {len(cells)} cells, where the first row has {len(rows[0][1])}"
                )
        elif not rows:
            above.append(line)
    if rows and above:  # a first row with a bad cell must not pass for a title
        last = re.split(r"[\s,;]+", above[-1].strip())
        if above[-1].lstrip()[:1] != "#" and 2 * sum(bool(_NUMBER.match(cell)) for cell in last) >= len(rows[0][1]):
            raise AuditError(f"{path}, line {len(above)}: this is neither a header nor a whole row")
    return above, rows


def split_cells(line: str) -> list[str]:
    """A comma between digits is a decimal one, and so an error later, in a line that has other separators."""
    line = line.strip()
    cells = re.split(r",?\s+,?|;" if re.search(r"[\s;]", line) else ",", line)
    return list(filter(None, (cell.strip("\"'[],") for cell in cells)))


def read_numbers(path: Path) -> list[list[float]]:
    return [[float(to_number(cell, path, line)) for cell in cells] for line, cells in read_cells(path)[1]]
