"""Add a row to a tuning table on disk, and keep every other byte of the file."""

from __future__ import annotations

import csv
import io
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from argred.errors import ArgredError
from argred.files.access import regular_file, replacing
from argred.files.tables import MAX_BYTES, CsvRow, CsvTable, clean_cell, parse_csv, read_csv
from argred.files.text import Text, excerpt
from argred.schedules.table import KEYS, REQUIRED, TUNED, VERSION, Row

_FORMULA_STARTS = ("=", "+", "-", "@")


def store_row(path: Path, cells: Mapping[str, object] | None) -> None:
    """Append a row to the table at *path*, and remove the last earlier row with the same keys.

    If *cells* is *None*, only check that the file is a table or does not exist yet.
    """
    path = Path(os.path.realpath(path))
    with regular_file(path, "write"):
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_name(f".{path.name}.lock")):
            table = read_csv(path, REQUIRED) if path.exists() else parse_csv(path, Text(), REQUIRED)
            if cells is not None:
                new = {name: str(value).strip() for name, value in {"version": VERSION, **cells}.items()}
                data = _checked_bytes(path, replace(table.text, content=_text_with_row(table, new)), new)
                with replacing(path) as file:
                    file.write(data)


def _text_with_row(table: CsvTable, new: dict[str, str]) -> str:
    """The text of *table* with the *new* row at its end, and with a header that names all its columns."""
    lines = list(table.lines)
    header_at = table.header_row.last_line - 1 if table.header_row else 0
    ending = next(filter(None, map(_line_ending, lines[header_at:] + lines)), "\n")
    if lines and not _line_ending(lines[-1]):
        lines[-1] += ending
    if table.header_row is None:
        header = list(dict.fromkeys([*REQUIRED, *TUNED, *new]))
        lines.append(_as_csv(header, table.delimiter) + ending)
    else:
        n_columns = len(table.header_row.verbatim)
        header = table.header + [""] * (n_columns - len(table.header))
        if missing := [name for name in new if name not in header]:
            # New columns go beyond every cell, so that a stray one does not fall under them.
            header += [""] * (max((len(row.cells) for row in table.rows), default=0) - n_columns) + missing
            added = _as_csv(["", *header[n_columns:]], table.delimiter)
            lines[header_at] = lines[header_at].rstrip("\r\n") + added + _line_ending(lines[header_at])
    values = {name: "'" * cell.startswith("'") + cell for name, cell in new.items()}  # reading takes one off
    if old := _last_row_with_same_keys(table, {name: clean_cell(cell) for name, cell in values.items()}):
        values = {**dict(zip(table.header, old.verbatim, strict=False)), **values}  # keeps the old row's note
        del lines[old.line - 1 : old.last_line]
    return "".join(lines) + _as_csv((name and values.get(name, "") for name in header), table.delimiter) + ending


def _last_row_with_same_keys(table: CsvTable, cells: dict[str, str]) -> CsvRow | None:
    for row in reversed(table.rows):
        try:
            old, new = Row.parse(table.cells(row)), Row.parse(cells)
        except ValueError:  # a faulty row is the user's to mend, and one from a later release has to stay
            continue
        if not row.has_open_quote and all(getattr(old, key) == getattr(new, key) for key in KEYS):
            return row
    return None


def _checked_bytes(path: Path, text: Text, new: dict[str, str]) -> bytes:
    """Encode *text*, and check that the bytes read back as a table that ends with the *new* row."""
    try:
        data = text.encode()
    except UnicodeEncodeError as error:
        raise ArgredError(
            f"{path} is in the encoding {text.encoding}, which cannot hold the new row's "
            f"'{excerpt(error.object[error.start : error.end])}'. Save the file as UTF-8, or write to another."
        ) from error
    if len(data) > MAX_BYTES:
        raise ArgredError(f"with another row, {path} would be larger than the limit of {MAX_BYTES:,} bytes.")
    try:
        table = parse_csv(path, Text.decode(data), REQUIRED)
    except ArgredError as error:
        raise ArgredError(f"with another row, {error}") from error
    found = dict(zip(table.header, table.rows[-1].cells, strict=False)) if table.rows else {}
    if any(found.get(name, "") != clean_cell(f"'{cell}") for name, cell in new.items()):
        raise ArgredError(f"a row at the end of {path} would be misread. Close any open quote, and save it as UTF-8.")
    return data


def _line_ending(line: str) -> str:
    return line[len(line.rstrip("\r\n")) :]


def _as_csv(cells: Iterable[str], delimiter: str) -> str:
    """Join *cells* into a line of CSV. One that a spreadsheet would run as a formula is marked as text."""
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerow(
        "'" * cell.lstrip().startswith(_FORMULA_STARTS) + cell for cell in cells
    )
    return text.getvalue().removesuffix("\r\n")
