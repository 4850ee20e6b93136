"""The calls that the tuner measures and that ``argred explain`` analyses, and the file that lists them."""

from __future__ import annotations

import re
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import loopy as lp

from argred.analysis import analyze
from argred.analysis.report import Report
from argred.dtypes import NAMES, dtype_named
from argred.errors import ArgredError
from argred.files.tables import OPEN_QUOTE, first_few, read_csv, whole_number
from argred.files.text import excerpt
from argred.inputs.description import HOST, Inputs
from argred.inputs.views import View
from argred.operations import OPERATIONS
from argred.operations.base import Operation
from argred.runtime.plans import KernelCall, take_down
from argred.runtime.programs import linearized
from argred.schedules.table import Machine

_MAX_AXES = 32
_REQUIRED = {"operation": "|".join(OPERATIONS), "dtype": "|".join(NAMES), "shape": r"\d.*"}


@dataclass(frozen=True)
class Workload:
    """A call on dense arrays, as ``argred tune`` and ``argred explain`` take it.

    For ``nearest``, *shape* has the numbers of points, centres and dimensions. *k* is also a window, or the number
    of segments or of groups.
    """

    function: str
    dtype: str
    shape: tuple[int, ...]
    axis: int | None = None
    k: int = 1

    @classmethod
    def parse(cls, cells: dict[str, str]) -> Workload:
        function, dtype, shape, axis = (cells.get(name, "").lower() for name in ("operation", "dtype", "shape", "axis"))
        if function not in OPERATIONS:
            names = ", ".join(
                name for name in OPERATIONS if name.replace("max", "min") not in OPERATIONS.keys() - {name}
            )
            raise ValueError(f"operation is '{excerpt(function)}', and must be one of {names}, or one with max for min")
        if dtype not in (known := ("float32", "float64") if function == "nearest" else NAMES):
            raise ValueError(f"dtype is '{excerpt(dtype)}', and must be one of {', '.join(known)}")
        if len(parts := re.split("[x\u00d7]", shape)) > _MAX_AXES:
            raise ValueError(f"shape has more than the limit of {_MAX_AXES} sizes")
        sizes, shape = tuple(whole_number("a size in shape", size.strip()) for size in parts), excerpt(shape)
        if min(sizes) < 1 or (function == "nearest" and len(sizes) != 3):
            raise ValueError(f"shape is '{shape}'. Write positive sizes as in 512x4096, and three for nearest")
        number = None if axis in ("", "none") else whole_number("axis", axis.replace("\u2212", "-"))
        if number is not None and (function == "nearest" or not -len(sizes) <= number < len(sizes)):
            raise ValueError(f"axis is {number}, which {function} of the shape {shape} does not have")
        if (k := whole_number("k", cells.get("k") or "1")) < 1:
            raise ValueError(f"k is {k}, and must be positive")
        workload = cls(function, dtype, sizes, None if number is None else number % len(sizes), k)
        workload.operation()
        return workload

    def __str__(self) -> str:
        axis = "" if self.axis is None else f" axis {self.axis}"
        return f"{self.function} {self.dtype} {'x'.join(map(str, self.shape))}{axis}"

    def operation(self) -> Operation:
        inputs = Inputs(HOST, [], self.shape, (dtype_named(self.dtype),))
        return OPERATIONS[self.function].example(self.function, inputs, self.axis, self.k)

    def largest_bytes(self, machine: Machine) -> int:
        """The size of its largest input or result."""
        operation = self.operation()
        arrays = (*operation.example_inputs(machine, dtype_named(self.dtype)), *operation.results)
        return max(prod(shape) * dtype.itemsize for shape, dtype in arrays)

    def kernel_calls(self, machine: Machine) -> list[KernelCall]:
        """The plan that it would get on *machine*. This needs no device."""
        operation = self.operation()
        specs = operation.example_inputs(machine, dtype_named(self.dtype))
        return take_down(operation, machine, [View.dense(k, t, shape) for k, (shape, t) in enumerate(specs)], []).calls

    def kernels(self, machine: Machine) -> list[tuple[lp.TranslationUnit, dict[str, int]]]:
        """Each kernel of that plan, with its scalar arguments."""
        found = []
        for call in self.kernel_calls(machine):
            (t_unit, grids), values = linearized(call.recipe, machine), call.scalars
            for grid in grids:
                grid.add_to(values)
            names = (arg.name for arg in t_unit.default_entrypoint.args if isinstance(arg, lp.ValueArg))
            found.append((t_unit, {name: values[name] for name in names}))
        return found

    def reports(self, machine: Machine, **options: Any) -> list[Report]:
        """The analysis of each of those kernels. *options* are those of :func:`analyze`."""
        return [analyze(*kernel, **options) for kernel in self.kernels(machine)]


def waste(reports: list[Report]) -> float:
    """The known global transactions, over those that would do."""
    known: list[Any] = [a for r in reports for a in r.accesses if a.space == "global" and a.ideal is not None]
    return float(sum(a.count for a in known) / max(sum(a.ideal for a in known), 1))


def default_workloads(kind: str) -> list[Workload]:
    n, points = (2**25, 2**14) if kind == "cpu" else (2**27, 2**18)
    arrays = [((n,), None), ((n >> 12, 4096), 1), ((n >> 4, 16), 1), ((n >> 13, 8192), 0), ((n >> 4, 16), 0)]
    if kind == "gpu":  # each has a schedule of its own
        arrays += [((n >> 2, 3), 1), ((n >> 5, 33), 1), ((n >> 4, 17), 0), ((n >> 22, 21, 1 << 18), 1)]
    return [
        *(Workload("argmin", "float32", *array) for array in arrays),
        *(Workload("nearest", "float32", (points, 1024, d)) for d in (3, 16, 128)),
        *(Workload("topk", "float32", (n >> bits, 1 << bits), 1, k) for bits, k in [(17, 8), (17, 256), (9, 8)]),
        *(Workload("cummin", "float32", (n >> 14, 4096), axis) for axis in (1, 0)),
        *(Workload("segment_argmin", "float32", (n,), None, n >> bits) for bits in (5, 12)),
        *(Workload("group_argmin", "float32", (n >> 2,), None, groups) for groups in (10, 10**4, 10**6)),
        *(Workload("rolling_argmin", "float32", (n >> 2,), None, window) for window in (24, 10**4)),
        Workload("rolling_argmin", "float32", (n >> 12, 1024), 0, 300),
    ]


def read_workloads(path: Path) -> list[Workload]:
    table = read_csv(path, _REQUIRED)
    if unknown := [name for name in table.header if name not in (*_REQUIRED, "axis", "k", "note", "")]:
        raise ArgredError(
            f"{path}: the column '{excerpt(unknown[0])}' is unknown. Use operation, dtype, shape, axis, k and note."
        )
    workloads, problems = [], []
    for row in table.rows:
        try:
            if row.has_open_quote:
                raise ValueError(OPEN_QUOTE)
            workloads.append(Workload.parse(table.cells(row)))
        except ValueError as error:
            problems.append(f"line {row.line}: {str(error).removesuffix('.')}.")
    if problems or not workloads:
        raise ArgredError(
            f"{path}, {' '.join(first_few(problems, 'It has '))}" if problems else f"{path} lists no shape."
        )
    return list(dict.fromkeys(workloads))
