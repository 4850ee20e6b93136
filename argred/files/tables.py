"""Read a CSV table as a spreadsheet or an editor saves it: with any usual encoding and delimiter, and stray quotes."""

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


class CsvRow(NamedTuple):
    """One row of a CSV file. It spans several lines if a quoted cell does."""

    line: int  # the number of its first line, counted from 1
    last_line: int
    verbatim: list[str]  # the cells as written, without their quotes
    cells: list[str]  # the same without stray white space and apostrophes, up to the last that is not empty
    has_open_quote: bool  # then the rest of the line is not among the cells


@dataclass(frozen=True)
class CsvTable:
    """A parsed CSV file, with its text so that it can be written back. An empty file has no header and no rows."""

    text: Text
    lines: list[str]  # with their endings
    delimiter: str
    header_row: CsvRow | None
    header: list[str]  # the names of the columns, in lower case and with underscores
    rows: list[CsvRow]

    def cells(self, row: CsvRow) -> dict[str, str]:
        """The cells of a row that are not empty, by column."""
        cells = {name: cell for name, cell in zip_longest(self.header[: len(row.cells)], row.cells) if cell}
        if not all(cells):
            raise ValueError("a cell stands under no column")
        return cells


def read_csv(path: Path, required: Mapping[str, str]) -> CsvTable:
    """Read the table in a file. Its header is the first row that names all *required* columns.

    *required* maps each column to a pattern that its cells usually match, or to ``""``. The patterns tell a row from a
    line inside a quoted note.
    """
    return parse_csv(path, read_text(path, MAX_BYTES), required)


def parse_csv(path: Path, text: Text, required: Mapping[str, str]) -> CsvTable:
    """Parse *text* as :func:`read_csv` would. *path* only names the file in messages."""
    lines = io.StringIO(text.content, newline="").readlines()
    if len(lines) > MAX_LINES:
        raise ArgredError(f"{path} has more than the limit of {MAX_LINES:,} lines.{nul_hint(text)}")
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_LINE_LENGTH:
            raise ArgredError(f"{path}, line {number} is longer than the limit of {MAX_LINE_LENGTH:,} characters.")
    if not text.content.strip():
        return CsvTable(text, lines, ",", None, [], [])
    problem = f"{path} has no header line with the columns {', '.join(required)}.{nul_hint(text)}"
    # Only the delimiters of lines that may be the header are tried, so a file of other data is refused at once.
    first_column = next(iter(required))
    candidates = "".join(line for line in lines if first_column in clean_cell(line).lower())
    for delimiter in filter(candidates.__contains__, ",;\t|"):
        remaining = _split_rows(lines, delimiter, required)
        try:
            for row in remaining:
                if len(row.cells) >= len(required) and required.keys() <= set(map(_column_name, set(row.cells))):
                    header = _column_names(path, row)
                    rows = [later for later in remaining if not _repeats_header(later, header, required)]
                    return CsvTable(text, lines, delimiter, row, header, rows)
                if row.has_open_quote and all(name in lines[row.line - 1].lower() for name in required):
                    problem = f"{path}, line {row.line}: {OPEN_QUOTE}."
        except csv.Error as error:
            problem = f"{path}, {error}."
    raise ArgredError(problem)


def _column_names(path: Path, row: CsvRow) -> list[str]:
    if row.has_open_quote:
        raise ArgredError(f"{path}, line {row.line}: {OPEN_QUOTE}.")
    if len(row.cells) > MAX_COLUMNS:
        raise ArgredError(f"{path}, line {row.line} has more than the limit of {MAX_COLUMNS:,} columns.")
    header = [_column_name(cell) for cell in row.cells]
    if twice := [name for name, count in Counter(header).items() if name and count > 1]:
        raise ArgredError(f"{path}, line {row.line}: the column '{excerpt(twice[0])}' stands twice.")
    return header


def _repeats_header(row: CsvRow, header: list[str], required: Mapping[str, str]) -> bool:
    """Is *row* the header again, as in two files joined? It may lack columns that were added to the first later."""
    is_start = len(row.cells) <= len(header) and all(map(str.__eq__, map(_column_name, row.cells), header))
    return is_start and required.keys() <= set(header[: len(row.cells)])


def _split_rows(lines: list[str], delimiter: str, required: Mapping[str, str]) -> Iterator[CsvRow]:
    """Split *lines* into rows, and skip the empty ones. A row with an open quote ends with its first line."""
    patterns = [re.compile(f"^(?:{name}|{usual})$", re.I | re.M) for name, usual in required.items() if usual]

    def looks_like_row(line: str) -> bool:
        """Does *line* hold the usual cells, in any order? One in four may have a typo."""
        if line.count(delimiter) < len(required) - 1:
            return False
        cells = "\n".join(map(clean_cell, filter(None, line.replace('"', "").split(delimiter))))
        places = [{match.start() for match in pattern.finditer(cells)} for pattern in patterns]
        return min(sum(map(bool, places)), len(set().union(*places))) >= 0.75 * len(patterns)

    first = 0
    try:
        ends = _row_ends(lines, delimiter, looks_like_row)
        while first < len(lines):
            is_open, end = ends[first] is None, ends[first] or first + 1
            verbatim = next(csv.reader(lines[first:end], delimiter=delimiter, skipinitialspace=True))
            cells = [cell and clean_cell(cell) for cell in verbatim[: len(verbatim) - is_open]]
            while cells and not cells[-1]:
                cells.pop()
            if cells or is_open:
                yield CsvRow(first + 1, end, verbatim, cells, is_open)
            first = end
    except csv.Error as error:
        raise csv.Error(f"line {first + 1}: {error}") from error


def _row_ends(lines: list[str], delimiter: str, looks_like_row: Callable[[str], bool]) -> list[int | None]:
    """For each line, the last line of a row that starts there, or *None* if that has an open quote.

    To CSV, two stray quotes enclose one long cell. So a quote also counts as open if its row would hold two rows.
    Going backwards, one pass tells this for all lines.
    """

    def ends_in_quote(line: str) -> bool:
        reader = csv.reader([line, ""], delimiter=delimiter, skipinitialspace=True)
        next(reader)
        return reader.line_num > 1

    ends: list[int | None] = []
    closing, n_rows = None, 0  # the next line that would close a quote, and the rows from here to there
    for number, line in reversed(list(enumerate(lines, 1))):
        if closing and (n_rows := n_rows + looks_like_row(line)) > 1:
            closing = None
        ends.append(closing if '"' in line and ends_in_quote(line) else number)
        if '"' in line and not ends_in_quote(f'"{line}'):
            closing, n_rows = number, int(looks_like_row(line))
    return ends[::-1]


def clean_cell(cell: str) -> str:
    """Strip stray white space from a cell, and the leading apostrophe with which a spreadsheet marks text."""
    return " ".join(cell.replace("\ufeff", "").replace("\u200b", "").split()).removeprefix("'")


def _column_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.lower())


def first_few(problems: Sequence[str], prefix: str = "") -> list[str]:
    """The first few *problems*, followed by a sentence that counts them all if some were left out."""
    if len(problems) <= MAX_PROBLEMS:
        return list(problems)
    return [*problems[:MAX_PROBLEMS], f"{prefix}{len(problems):,} faults in all."]


def whole_number(column: str, cell: str) -> int:
    """Parse a cell as an integer. Its digits may be grouped in threes, or followed by a fraction of zero."""
    if re.fullmatch(r"[+-]?[1-9]\d{0,2}[.,]000", cell):
        raise ValueError(f"{column} is '{cell}', which may be either of two numbers. Write it with digits alone")
    match = re.fullmatch(r"([+-]?[0-9]{1,18}|[1-9][0-9]{0,2}([,.' ])[0-9]{3}(?:\2[0-9]{3}){0,4})(?:[.,]0+)?", cell)
    if match is None:
        raise ValueError(f"{column} is '{excerpt(cell)}', which is no whole number")
    return int(re.sub(r"[,.' ]", "", match[1]))
