"""Add a row to a table, and keep every other byte of the file."""

from __future__ import annotations

import csv
import io
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from argred.errors import ArgredError
from argred.files.tables import MAX_BYTES, Record, Sheet, clean, parse_sheet, read_sheet
from argred.files.text import Text, excerpt
from argred.files.writing import replacing
from argred.schedules.table import KEYS, PARAMETERS, REQUIRED, VERSION, Row

_FORMULA = ("=", "+", "-", "@")


def store_row(path: Path, cells: Mapping[str, object] | None) -> None:
    """The new row goes last, and takes the place of the last one with the same keys.

    With *None*, only make sure that the file is a table.
    """
    path = Path(os.path.realpath(path))
    try:
        if path.exists() and not path.is_file():
            raise ArgredError(f"{path} is not a regular file.")
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_name(f".{path.name}.lock")):
            sheet = read_sheet(path, REQUIRED) if path.exists() else parse_sheet(path, Text(), REQUIRED)
            if cells is not None:
                new = {name: str(value).strip() for name, value in {"version": VERSION, **cells}.items()}
                data = _checked_bytes(path, replace(sheet.text, content=_with_row(sheet, new)), new)
                with replacing(path) as file:
                    file.write(data)
    except OSError as error:
        raise ArgredError(f"cannot write {path}: {error.strerror}.") from error


def _with_row(sheet: Sheet, new: dict[str, str]) -> str:
    lines = list(sheet.lines)
    first = sheet.header_record.last_line - 1 if sheet.header_record else 0
    ending = next(filter(None, map(_ending, lines[first:] + lines)), "\n")
    if lines and not _ending(lines[-1]):
        lines[-1] += ending
    if sheet.header_record is None:
        header = list(dict.fromkeys([*REQUIRED, *PARAMETERS, *new]))
        lines.append(_as_csv(header, sheet.delimiter) + ending)
    else:
        n_columns = len(sheet.header_record.verbatim)
        header = sheet.header + [""] * (n_columns - len(sheet.header))
        if missing := [name for name in new if name not in header]:
            # New columns go beyond every cell, so that a stray one does not fall under them.
            header += [""] * (max((len(row.cells) for row in sheet.rows), default=0) - n_columns) + missing
            added = _as_csv(["", *header[n_columns:]], sheet.delimiter)
            lines[first] = lines[first].rstrip("\r\n") + added + _ending(lines[first])
    values = {name: "'" * cell.startswith("'") + cell for name, cell in new.items()}  # reading takes one off
    if old := _row_with_keys(sheet, {name: clean(cell) for name, cell in values.items()}):
        values = {**dict(zip(sheet.header, old.verbatim, strict=False)), **values}  # with its note
        del lines[old.line - 1 : old.last_line]
    return "".join(lines) + _as_csv((name and values.get(name, "") for name in header), sheet.delimiter) + ending


def _row_with_keys(sheet: Sheet, cells: dict[str, str]) -> Record | None:
    for record in reversed(sheet.rows):
        try:
            old, new = Row.parse(sheet.cells(record)), Row.parse(cells)
        except ValueError:  # the user's to mend, or a later release's
            continue
        if not record.has_open_quote and all(getattr(old, key) == getattr(new, key) for key in KEYS):
            return record
    return None


def _checked_bytes(path: Path, text: Text, new: dict[str, str]) -> bytes:
    """The file's new content, provided that it can be read again and then ends with the *new* row."""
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
        sheet = parse_sheet(path, Text.decode(data), REQUIRED)
    except ArgredError as error:
        raise ArgredError(f"with another row, {error}") from error
    found = dict(zip(sheet.header, sheet.rows[-1].cells, strict=False)) if sheet.rows else {}
    if any(found.get(name, "") != clean(f"'{cell}") for name, cell in new.items()):
        raise ArgredError(f"a row at the end of {path} would be misread. Close any open quote, and save it as UTF-8.")
    return data


def _ending(line: str) -> str:
    return line[len(line.rstrip("\r\n")) :]


def _as_csv(cells: Iterable[str], delimiter: str) -> str:
    """A cell that a spreadsheet would run gets the apostrophe that marks it as text."""
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerow("'" * cell.lstrip().startswith(_FORMULA) + cell for cell in cells)
    return text.getvalue().removesuffix("\r\n")
