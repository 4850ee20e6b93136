"""The numbers that tune a schedule: argred's table, and the user's on top of it."""

from __future__ import annotations

import os
import warnings
from dataclasses import dataclass, field, fields, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import loopy as lp
import numpy as np
import platformdirs

from argred.backends import Device
from argred.backends.base import Processor
from argred.backends.opencl.devices import processor_of
from argred.dtypes import NAMES
from argred.errors import ArgredError
from argred.files.tables import OPEN_QUOTE, first_few, read_csv, whole_number
from argred.files.text import excerpt

VERSION = 1
KEYS = ("kind", "device", "operation", "dtype", "shape")
SHAPE_CLASSES = {
    "argmin": ("contiguous", "strided"),
    "nearest": ("few_terms", "some_terms", "many_terms"),
    "cummin": ("contiguous", "strided"),
    "segment_argmin": ("contiguous",),
    "topk": ("contiguous",),
    "group_argmin": ("contiguous",),
    "rolling_argmin": ("contiguous", "strided"),
}
#: The columns that every table has, and the words that tell a row from other text.
REQUIRED = {
    "version": "",
    "kind": "cpu|gpu|any",
    "device": "",
    "operation": "|".join([*SHAPE_CLASSES, "any"]),
    "dtype": "|".join([*NAMES, "any"]),
    "shape": "|".join([*sum(SHAPE_CLASSES.values(), ()), "any"]),
}
_BUILT_IN = Path(__file__).with_name("table.csv")


def _between(low: int, high: int, *, power_of_two: bool = False) -> Any:
    return field(metadata={"low": low, "high": high, "power_of_two": power_of_two})


@dataclass(frozen=True)
class Tuning:
    """The parameters of one schedule. docs/tuning.rst says what each of them does."""

    group_size: int = _between(1, 1024, power_of_two=True)
    groups_per_unit: int = _between(1, 256)
    wave_per_unit: int = _between(1, 256)
    group_bytes: int = _between(1, 2**30)
    worker_bytes: int = _between(1, 2**30)
    split_bytes: int = _between(0, 2**30)
    lanes: int = _between(2, 16, power_of_two=True)
    unroll: int = _between(1, 32)
    terms: int = _between(1, 16)
    tile_rows: int = _between(1, 4096)
    min_team: int = _between(1, 1024, power_of_two=True)
    max_team: int = _between(1, 1024, power_of_two=True)
    short_row: int = _between(0, 2**30)
    tensor_cores: int = _between(0, 1)


PARAMETERS = {parameter.name: parameter.metadata for parameter in fields(Tuning)}
#: Those that the tuner saves. Its rows come last, so a switch in them would overrule the user's.
TUNED = tuple(name for name in PARAMETERS if name != "tensor_cores")


def class_of_terms(n_terms: int) -> str:
    return SHAPE_CLASSES["nearest"][(n_terms > 4) + (n_terms > 16)]


@dataclass(frozen=True)
class Row:
    """A row of a tuning table: some parameters, for the cases that its keys match. "any" matches everything."""

    kind: str
    device: str  # parts of the platform's and the device's name, with | between alternatives
    operation: str
    dtype: str
    shape: str
    values: tuple[tuple[str, int], ...]

    @classmethod
    def parse(cls, cells: dict[str, str]) -> Row:
        if (version := whole_number("version", cells.get("version", ""))) != VERSION:
            raise ValueError(f"its version is {version}, and this release of argred reads {VERSION}")
        keys = {name: cells.get(name, "").lower() for name in KEYS}
        shapes = SHAPE_CLASSES.get(keys["operation"], tuple(dict.fromkeys(sum(SHAPE_CLASSES.values(), ()))))
        for name, known in [
            ("kind", ("cpu", "gpu")),
            ("operation", SHAPE_CLASSES),
            ("dtype", NAMES),
            ("shape", shapes),
        ]:
            if keys[name] not in (*known, "any"):
                cell = excerpt(cells.get(name, ""))
                raise ValueError(f"{name} is '{cell}', and must be one of {', '.join(known)}, any")
        if not all(part.strip() for part in keys["device"].split("|")):
            raise ValueError("device is empty. Write a part of its name, or any")
        values = tuple((name, whole_number(name, cells[name])) for name in PARAMETERS if name in cells)
        for name, value in values:
            low, high, power_of_two = PARAMETERS[name].values()
            if not low <= value <= high or (power_of_two and value.bit_count() != 1):
                raise ValueError(
                    f"{name} is {value}, and must be {'a power of two ' * power_of_two}from {low} to {high}"
                )
        return cls(**keys, values=values)

    def is_for(self, kind: str, name: str) -> bool:
        named = self.device == "any" or any(part.strip() in name.lower() for part in self.device.split("|"))
        return named and self.kind in (kind, "any")


@dataclass(frozen=True)
class Machine(Processor):
    """A processor, with the rows of the tuning tables that apply to it."""

    rows: tuple[Row, ...]

    @classmethod
    def of(cls, device: Processor | Device) -> Machine:
        processor = device if isinstance(device, Processor) else processor_of(device)
        rows = (*_rows_in(_BUILT_IN), *_rows_in(user_table()))
        return cls(**vars(processor), rows=tuple(row for row in rows if row.is_for(processor.kind, processor.name)))

    @classmethod
    def typical_gpu(cls, name: str) -> Machine:
        """The limits of an H200 under OpenCL, with the table's rows for *name*."""
        return cls.of(Processor("gpu", name, 132, 1024, 48 << 10, lp.PyOpenCLTarget))

    def tuning(self, operation: str, dtype: np.dtype, shape: str) -> Tuning:
        """Each parameter from the last row that matches and gives it, within the device's limits."""
        values: dict[str, int] = {}
        for row in self.rows:
            if row.operation in ("any", operation) and row.dtype in ("any", dtype.name) and row.shape in ("any", shape):
                values.update(row.values)
        tuning = Tuning(**values)
        tile_rows = tuning.tile_rows
        if operation == "nearest":  # the tile lives in registers
            tile_rows = min(tile_rows, 16, max(64 // tuning.unroll, 1))
        elif self.kind == "cpu":  # whole vectors
            tile_rows += -tile_rows % tuning.lanes
        group_size = min(tuning.group_size, 1 << (self.max_group_size.bit_length() - 1))
        return replace(tuning, group_size=group_size, tile_rows=tile_rows)


def user_table() -> Path:
    return Path(os.environ.get("ARGRED_TUNING") or platformdirs.user_config_path("argred") / "tuning.csv")


def read_table(path: Path) -> tuple[list[Row], list[str]]:
    """The good rows of a file, and what is wrong with the others."""
    table, rows = read_csv(path, REQUIRED), []
    unknown = [name for name in table.header if name and name not in (*REQUIRED, *PARAMETERS, "note")]
    problems = [f"{path}: the column '{excerpt(name)}' is unknown." for name in unknown]
    for row in table.rows:
        problem = None
        try:
            rows.append(Row.parse(table.cells(row)))
        except ValueError as error:
            problem = error
        if problem or row.has_open_quote:
            problems.append(f"{path}, line {row.line}: {OPEN_QUOTE if row.has_open_quote else problem}.")
    return rows, first_few(problems, f"{path} has ")


def _rows_in(path: Path) -> list[Row]:
    try:
        status = path.stat()
    except OSError:
        return []
    return _read_once(path, status.st_mtime_ns, status.st_size)


@lru_cache(maxsize=8)
def _read_once(path: Path, *stamp: int) -> list[Row]:
    """A table only decides speed, so a fault in it is a warning."""
    try:
        rows, problems = read_table(path)
    except ArgredError as error:
        rows, problems = [], [str(error)]
    for problem in problems:
        warnings.warn(f"{problem} argred ignores that part of the table.", RuntimeWarning, stacklevel=1)
    return rows
