"""Read CSV files that may have been through a spreadsheet or an editor."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from argred.errors import ArgredError
from argred.files.text import Text, excerpt, nul_hint, read_text

MAX_BYTES = 4 << 20
MAX_LINES = 100_000
MAX_LINE_LENGTH = 1 << 17  # the csv module's limit for a cell
MAX_COLUMNS = 1000
MAX_PROBLEMS = 5
OPEN_QUOTE = "a quote is opened and not closed in this row. Close it, or take it out"


class Record(NamedTuple):
    """A row of a file. It takes several lines if a quoted cell does."""

    line: int  # the number of the first
    last_line: int
    verbatim: list[str]  # the cells, less their quotes
    cells: list[str]  # the same without stray white space and apostrophes, up to the last that is not empty
    has_open_quote: bool  # then the rest of the line is not among the cells


@dataclass(frozen=True)
class Sheet:
    """An empty file has no header and no rows."""

    text: Text
    lines: list[str]  # with their endings
    delimiter: str
    header_record: Record | None
    header: list[str]
    rows: list[Record]

    def cells(self, row: Record) -> dict[str, str]:
        """The cells of a row that are not empty, by column."""
        cells = {name: cell for name, cell in zip_longest(self.header[: len(row.cells)], row.cells) if cell}
        if not all(cells):
            raise ValueError("a cell stands under no column")
        return cells


def read_sheet(path: Path, required: Mapping[str, str]) -> Sheet:
    """The header is the first row that names all *required* columns, under any of the usual delimiters.

    With each comes a pattern for its usual cells, if it has such, by which a row is told from a line of a note.
    """
    return parse_sheet(path, read_text(path, MAX_BYTES), required)


def parse_sheet(path: Path, text: Text, required: Mapping[str, str]) -> Sheet:
    lines = io.StringIO(text.content, newline="").readlines()
    if len(lines) > MAX_LINES:
        raise ArgredError(f"{path} has more than the limit of {MAX_LINES:,} lines.{nul_hint(text)}")
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_LINE_LENGTH:
            raise ArgredError(f"{path}, line {number} is longer than the limit of {MAX_LINE_LENGTH:,} characters.")
    if not text.content.strip():
        return Sheet(text, lines, ",", None, [], [])
    problem = f"{path} has no header line with the columns {', '.join(required)}.{nul_hint(text)}"
    # Only the delimiters of lines that may be the header are tried, so a file of other data is refused at once.
    first_column = next(iter(required))
    candidates = "".join(line for line in lines if first_column in clean(line).lower())
    for delimiter in filter(candidates.__contains__, ",;\t|"):
        records = _records(lines, delimiter, required)
        try:
            for record in records:
                if len(record.cells) >= len(required) and required.keys() <= set(map(_name, set(record.cells))):
                    header = _header(path, record)
                    rows = [row for row in records if not _repeats(row, header, required)]
                    return Sheet(text, lines, delimiter, record, header, rows)
                if record.has_open_quote and all(name in lines[record.line - 1].lower() for name in required):
                    problem = f"{path}, line {record.line}: {OPEN_QUOTE}."
        except csv.Error as error:
            problem = f"{path}, {error}."
    raise ArgredError(problem)


def _header(path: Path, record: Record) -> list[str]:
    if record.has_open_quote:
        raise ArgredError(f"{path}, line {record.line}: {OPEN_QUOTE}.")
    if len(record.cells) > MAX_COLUMNS:
        raise ArgredError(f"{path}, line {record.line} has more than the limit of {MAX_COLUMNS:,} columns.")
    header = [_name(cell) for cell in record.cells]
    if twice := [name for name, count in Counter(header).items() if name and count > 1]:
        raise ArgredError(f"{path}, line {record.line}: the column '{excerpt(twice[0])}' stands twice.")
    return header


def _repeats(row: Record, header: list[str], required: Mapping[str, str]) -> bool:
    """Is it the header again, as in two files joined? A save adds columns only to the first."""
    is_start = len(row.cells) <= len(header) and all(map(str.__eq__, map(_name, row.cells), header))
    return is_start and required.keys() <= set(header[: len(row.cells)])


def _records(lines: list[str], delimiter: str, required: Mapping[str, str]) -> Iterator[Record]:
    """Those that are not empty. One with an open quote ends with its line."""
    patterns = [re.compile(f"^(?:{name}|{usual})$", re.I | re.M) for name, usual in required.items() if usual]

    def is_row(line: str) -> bool:
        """Are the usual cells there, in any order? Of four, one may have a typo."""
        if line.count(delimiter) < len(required) - 1:
            return False
        cells = "\n".join(map(clean, filter(None, line.replace('"', "").split(delimiter))))
        places = [{match.start() for match in pattern.finditer(cells)} for pattern in patterns]
        return min(sum(map(bool, places)), len(set().union(*places))) >= 0.75 * len(patterns)

    first = 0
    try:
        ends = _ends(lines, delimiter, is_row)
        while first < len(lines):
            is_open, end = ends[first] is None, ends[first] or first + 1
            verbatim = next(csv.reader(lines[first:end], delimiter=delimiter, skipinitialspace=True))
            cells = [cell and clean(cell) for cell in verbatim[: len(verbatim) - is_open]]
            while cells and not cells[-1]:
                cells.pop()
            if cells or is_open:
                yield Record(first + 1, end, verbatim, cells, is_open)
            first = end
    except csv.Error as error:
        raise csv.Error(f"line {first + 1}: {error}") from error


def _ends(lines: list[str], delimiter: str, is_row: Callable[[str], bool]) -> list[int | None]:
    """For each line, the last line of a record that starts there, or *None* if that has an open quote.

    To CSV, two stray quotes enclose one long cell. So a quote also counts as open if its record would hold two rows.
    Going backwards, one pass tells this for all lines.
    """

    def ends_in_quote(line: str) -> bool:
        reader = csv.reader([line, ""], delimiter=delimiter, skipinitialspace=True)
        next(reader)
        return reader.line_num > 1

    ends: list[int | None] = []
    closing, n_rows = None, 0  # the next line that would close a quote, and the rows from here to there
    for number, line in reversed(list(enumerate(lines, 1))):
        if closing and (n_rows := n_rows + is_row(line)) > 1:
            closing = None
        ends.append(closing if '"' in line and ends_in_quote(line) else number)
        if '"' in line and not ends_in_quote(f'"{line}'):
            closing, n_rows = number, int(is_row(line))
    return ends[::-1]


def clean(cell: str) -> str:
    """A leading apostrophe is a spreadsheet's mark for text."""
    return " ".join(cell.replace("\ufeff", "").replace("\u200b", "").split()).removeprefix("'")


def _name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.lower())


def first_few(problems: Sequence[str], prefix: str = "") -> list[str]:
    """Enough to start mending, and then their number."""
    if len(problems) <= MAX_PROBLEMS:
        return list(problems)
    return [*problems[:MAX_PROBLEMS], f"{prefix}{len(problems):,} faults in all."]


def whole_number(column: str, cell: str) -> int:
    """Digits, perhaps grouped in threes or followed by a zero fraction."""
    if re.fullmatch(r"[+-]?[1-9]\d{0,2}[.,]000", cell):
        raise ValueError(f"{column} is '{cell}', which may be either of two numbers. Write it with digits alone")
    match = re.fullmatch(r"([+-]?[0-9]{1,18}|[1-9][0-9]{0,2}([,.' ])[0-9]{3}(?:\2[0-9]{3}){0,4})(?:[.,]0+)?", cell)
    if match is None:
        raise ValueError(f"{column} is '{excerpt(cell)}', which is no whole number")
    return int(re.sub(r"[,.' ]", "", match[1]))
