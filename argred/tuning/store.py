"""Add a row to a table, and keep everything else that is in the file."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from filelock import FileLock

from argred.errors import ArgredError
from argred.files import replacing
from argred.schedules.sheets import Sheet, as_csv, read_sheet
from argred.schedules.table import KEYS, PARAMETERS, VERSION, Row


def store_row(path: Path, cells: Mapping[str, object] | None) -> None:
    """The new row goes last, and takes the place of any with the same keys.

    With *None*, only make sure that this would work.
    """
    path = path.resolve()
    try:
        if path.exists() and not path.is_file():
            raise ArgredError(f"{path} is not a regular file.")
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_name(f".{path.name}.lock")):
            sheet = read_sheet(path, ("version", *KEYS)) if path.exists() else Sheet([], [], [])
            if cells is not None:
                text = as_csv(
                    _with_row(sheet, {name: str(value) for name, value in {"version": VERSION, **cells}.items()})
                )
                with replacing(path) as file:
                    file.write(text.encode())
    except OSError as error:
        raise ArgredError(f"cannot write {path}: {error.strerror}.") from error


def _with_row(sheet: Sheet, new: dict[str, str]) -> list[list[str]]:
    def is_replaced(cells: list[str]) -> bool:
        try:
            old, row = Row.parse(sheet.cells(cells)), Row.parse(new)
        except ValueError:  # the user's to mend, or a later release's
            return False
        return all(getattr(old, key) == getattr(row, key) for key in KEYS)

    # New columns go beyond every cell, so that a stray one does not fall under them.
    header = sheet.header + [""] * (max((len(cells) for _, cells in sheet.rows), default=0) - len(sheet.header))
    header += [name for name in ("version", *KEYS, *PARAMETERS) if name not in header]
    kept = []
    for _, cells in sheet.rows:
        if is_replaced(cells):
            new = {**sheet.cells(cells), **new}  # with its note
        else:
            kept.append(cells + [""] * (len(header) - len(cells)))
    return [*sheet.titles, header, *kept, [new.get(name, "") for name in header]]
