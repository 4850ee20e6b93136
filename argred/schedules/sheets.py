"""Read and write CSV files that may have been through a spreadsheet or an editor."""

from __future__ import annotations

import codecs
import csv
import io
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from argred.errors import ArgredError

_FORMULA = ("=", "+", "-", "@")


@dataclass(frozen=True)
class Sheet:
    titles: list[list[str]]  # the lines above the header
    header: list[str]
    rows: list[tuple[int, list[str]]]  # each with its line in the file

    def cells(self, row: Sequence[str]) -> dict[str, str]:
        """The cells of a row that are not empty, by column."""
        if any(cell and not name for name, cell in zip([*self.header, *[""] * len(row)], row, strict=False)):
            raise ValueError("a cell stands under no column")
        return {name: cell for name, cell in zip(self.header, row, strict=False) if cell}


def read_sheet(path: Path, required: Collection[str]) -> Sheet:
    """The header is the first line that names all *required* columns, under any of the usual delimiters."""
    try:
        text = _decode(path.read_bytes())
    except OSError as error:
        raise ArgredError(f"cannot read {path}: {error.strerror}.") from error
    if not text.strip():
        return Sheet([], [], [])
    problem = f"{path} has no header line with the columns {', '.join(required)}."
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        try:
            lines = [(reader.line_num, [_clean(cell) for cell in cells]) for cells in reader]
        except csv.Error as error:
            problem = f"{path}, line {reader.line_num}: {error}."
            continue
        lines = [(number, cells) for number, cells in lines if any(cells)]
        for position, (number, cells) in enumerate(lines):
            header = [re.sub(r"[\s-]+", "_", cell.lower()) for cell in cells]
            if set(required) <= set(header):
                if twice := [name for name in header if name and header.count(name) > 1]:
                    raise ArgredError(f"{path}, line {number}: the column '{twice[0]}' stands twice.")
                titles = [title for _, title in lines[:position] if not title[0].lower().startswith("sep=")]
                return Sheet(titles, header, [line for line in lines[position + 1 :] if line[1] != cells])
    raise ArgredError(problem)


def _decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace")
    try:
        return data.decode("utf-8-sig").rstrip("\x1a")
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")


def _clean(cell: str) -> str:
    return " ".join(cell.replace("\ufeff", "").replace("\u200b", "").split()).removeprefix("'")


def as_csv(lines: Iterable[Sequence[str]]) -> str:
    """A cell that a spreadsheet would run gets the apostrophe that marks it as text."""
    text = io.StringIO()
    for line in lines:
        cells = [cell.strip() for cell in line]
        csv.writer(text, lineterminator="\n").writerow("'" * cell.startswith(_FORMULA) + cell for cell in cells)
    return text.getvalue()


def whole_number(column: str, cell: str) -> int:
    """Digits, perhaps grouped in threes or followed by a zero fraction."""
    if re.fullmatch(r"[+-]?[1-9]\d{0,2}[.,]000", cell):
        raise ValueError(f"{column} is '{cell}', which may be either of two numbers. Write it with digits alone")
    match = re.fullmatch(r"([+-]?[0-9]{1,18}|[1-9][0-9]{0,2}([,.' ])[0-9]{3}(?:\2[0-9]{3}){0,4})(?:[.,]0+)?", cell)
    if match is None:
        raise ValueError(f"{column} is '{cell}', which is no whole number")
    return int(re.sub(r"[,.' ]", "", match[1]))
