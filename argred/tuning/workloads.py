"""What the tuner measures: the shapes, and data whose right answers are known because they are planted."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl

from argred.arrays.device import reduce_on_device
from argred.arrays.kernels import ReductionSpec
from argred.arrays.nearest import FIXED_DIMENSIONS, search
from argred.arrays.places import DevicePlace, upload
from argred.arrays.request import make_request
from argred.dtypes import NAMES
from argred.errors import ArgredError
from argred.files.tables import OPEN_QUOTE, first_few, read_csv, whole_number
from argred.files.text import excerpt
from argred.ordering import FUNCTIONS
from argred.schedules.table import class_of_terms

Run = Callable[[cl.CommandQueue], Any]
_MAX_AXES = 32
_REQUIRED = {"operation": "|".join([*FUNCTIONS, "nearest"]), "dtype": "|".join(NAMES), "shape": r"\d.*"}


@dataclass(frozen=True)
class Workload:
    """*shape* is an array's, or for ``nearest`` the numbers of points, centres and dimensions."""

    function: str
    dtype: str
    shape: tuple[int, ...]
    axis: int | None = None

    @classmethod
    def parse(cls, cells: dict[str, str]) -> Workload:
        function, dtype, shape, axis = (cells.get(name, "").lower() for name in ("operation", "dtype", "shape", "axis"))
        if function not in (*FUNCTIONS, "nearest"):
            raise ValueError(f"operation is '{excerpt(function)}', and must be one of {', '.join(FUNCTIONS)}, nearest")
        if dtype not in (known := NAMES[-2:] if function == "nearest" else NAMES):
            raise ValueError(f"dtype is '{excerpt(dtype)}', and must be one of {', '.join(known)}")
        if len(parts := re.split("[x\u00d7]", shape)) > _MAX_AXES:
            raise ValueError(f"shape has more than the limit of {_MAX_AXES} sizes")
        sizes, shape = tuple(whole_number("a size in shape", size.strip()) for size in parts), excerpt(shape)
        if min(sizes) < 1 or (function == "nearest" and len(sizes) != 3):
            raise ValueError(f"shape is '{shape}'. Write positive sizes as in 512x4096, and three for nearest")
        number = None if axis in ("", "none") else whole_number("axis", axis.replace("\u2212", "-"))
        if number is not None and (function == "nearest" or not -len(sizes) <= number < len(sizes)):
            raise ValueError(f"axis is {number}, which {function} of the shape {shape} does not have")
        return cls(function, dtype, sizes, None if number is None else number % len(sizes))

    def __str__(self) -> str:
        axis = "" if self.axis is None else f" axis {self.axis}"
        return f"{self.function} {self.dtype} {'x'.join(map(str, self.shape))}{axis}"

    @property
    def _three_axes(self) -> tuple[int, int, int]:
        if self.axis is None:
            return 1, prod(self.shape), 1
        return prod(self.shape[: self.axis]), self.shape[self.axis], prod(self.shape[self.axis + 1 :])

    @property
    def key(self) -> tuple[str, str, str]:
        """The operation, dtype and shape class of the table's row that this runs under."""
        if self.function == "nearest":
            return "nearest", self.dtype, class_of_terms(min(self.shape[2], FIXED_DIMENSIONS + 1))
        return "argmin", self.dtype, "strided" if min(self._three_axes[1:]) > 1 else "contiguous"

    @property
    def n_bytes(self) -> int:
        """Of the largest array."""
        size = np.dtype(self.dtype).itemsize
        if self.function == "nearest":
            return (max(self.shape[:2]) + 32) * max(self.shape[2] * size, 8)
        outer, length, inner = self._three_axes
        return outer * inner * max(length * size, 8)

    def ragged(self) -> Workload:
        """A small one of the same class, whose sizes fill no vector and no tile."""
        if self.function == "nearest":
            return Workload(self.function, self.dtype, (37, 1001, self.shape[2]))
        return Workload(self.function, self.dtype, (37, 1001, 1 if self.key[2] == "contiguous" else 19), 1)

    def prepare(self, queue: cl.CommandQueue, allocator: Any) -> tuple[Run, np.ndarray]:
        """A function that runs this on a queue of the same context, and the right result."""
        rng = np.random.default_rng(0)
        if self.function == "nearest":
            n, m, d = self.shape
            distinct = rng.random((-(-m // 2), d)).astype(self.dtype)
            distinct[:, 0] = np.arange(len(distinct))
            chosen = rng.integers(0, len(distinct), n)  # each point is a centre, most of which stand twice
            points, centers = upload(queue, distinct[chosen]), upload(queue, np.tile(distinct, (2, 1))[:m])
            return lambda q: search(DevicePlace(q, allocator, ()), points, centers, 1, "sqeuclidean", "first", False)[
                1
            ], chosen
        outer, length, inner = self._three_axes
        best = self.function.endswith("max")
        data = np.full((outer, length, inner), not best, self.dtype)
        winners = np.sort(rng.integers(0, length, (outer, 2, inner)), axis=1)
        np.put_along_axis(data, winners, best, axis=1)
        a = upload(queue, data)
        request = make_request(ReductionSpec(self.function, "first", (a.dtype,)), a.shape, 1, False)
        return lambda q: reduce_on_device(request, [a], None, None, False, q, allocator, ())[1], winners[:, 0]


def default_workloads(kind: str) -> list[Workload]:
    n, points = (2**25, 2**14) if kind == "cpu" else (2**27, 2**18)
    arrays = [((n,), None), ((n >> 12, 4096), 1), ((n >> 4, 16), 1), ((n >> 13, 8192), 0), ((n >> 4, 16), 0)]
    return [
        *(Workload("argmin", "float32", *array) for array in arrays),
        *(Workload("nearest", "float32", (points, 1024, d)) for d in (3, 16, 128)),
    ]


def read_workloads(path: Path) -> list[Workload]:
    table = read_csv(path, _REQUIRED)
    if unknown := [name for name in table.header if name not in (*_REQUIRED, "axis", "note", "")]:
        raise ArgredError(
            f"{path}: the column '{excerpt(unknown[0])}' is unknown. Use operation, dtype, shape, axis and note."
        )
    workloads, problems = [], []
    for row in table.rows:
        try:
            if row.has_open_quote:
                raise ValueError(OPEN_QUOTE)
            workloads.append(Workload.parse(table.cells(row)))
        except ValueError as error:
            problems.append(f"line {row.line}: {error}.")
    if problems or not workloads:
        raise ArgredError(
            f"{path}, {' '.join(first_few(problems, 'It has '))}" if problems else f"{path} lists no shape."
        )
    return list(dict.fromkeys(workloads))
