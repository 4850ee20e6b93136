"""``cummin`` and ``cummax``: the best element so far, at each place of a row."""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import prod
from typing import Any, Self

import numpy as np

from argred.inputs.description import Inputs
from argred.inputs.host import Box, shape_of
from argred.inputs.views import Shape, View, dense_strides
from argred.operations.base import shifted
from argred.operations.kernels import key_dtypes
from argred.operations.rows import RowBatch, RowOperation, result_arguments
from argred.runtime.chunking import Arrays, ChunkLimits, Host
from argred.runtime.plans import Planner
from argred.schedules.family.scans import Scan

_SCAN_WORK = 16  # for an element. Most of it is the first touch of the results' pages


@dataclass(frozen=True)
class RunningBest(RowOperation):
    """``cummin`` or ``cummax``. A row has a result for each of its elements."""

    @classmethod
    def checked(cls, name: str, inputs: Inputs, axis: Any, ties: str, order: Any) -> Self:
        return cls.over(name, name.replace("cum", "arg"), inputs, axis, ties, order, True)

    @property
    def count(self) -> int:
        return self.length

    def plan_rows(self, planner: Planner, rows: RowBatch, index: View, value: View | None) -> None:
        n_rows, inner = prod(rows.row_shape), abs(index.strides[-1])  # the results are most of the traffic
        config = rows.config(planner.machine, "cummin", "strided" if inner > 1 else "contiguous")
        kernel, work = Scan(rows.source, config, inner > 1), _SCAN_WORK * rows.length
        plan = kernel.plan(n_rows, inner, rows.length, rows.units(planner.machine, work))
        sizes, arrays = result_arguments(index, value)
        is_split = plan["parts"] > 1
        arrays["part_bests"] = planner.scratch((n_rows * plan["parts"],), np.int64) if is_split else index.untouched()
        for storing in (0, 1) if is_split else (1,):
            rows.call_in_waves(planner, kernel, {**plan, **sizes, "storing": storing}, arrays, work)

    def limits(self, host: Host) -> ChunkLimits:
        size = max([dtype.itemsize for dtype in self.spec.dtypes])
        # An element takes its place in the file, two copies, and its results once more.
        return ChunkLimits(min(host.max_bytes / max(size, 8) / 2, host.budget / (4 * size + 8)))

    def tile(self, host: Host, arrays: Arrays) -> Shape | None:
        """A box holds a run of consecutive places of each of its rows."""
        if (tile := super().tile(host, arrays)) is None:
            return None
        lengths, places = list(tile), prod(tile[k] for k in self.axes)
        for k in reversed(self.axes):
            lengths[k], places = min(self.shape[k], places), max(places // self.shape[k], 1)
        return tuple(lengths)

    def advance(self, host: Host, parts: Arrays, box: Box, carried: Any, results: Arrays) -> None:
        """After a row's first box, the best element so far stands in front, at the place just before the box."""
        chunk, axis = replace(self, shape=shape_of(box)), self.result_axis
        first = sum(part.start * step for part, step in zip(box, dense_strides(self.shape, self.axes), strict=True))
        start = max(first - 1, 0)
        targets = [x[self.with_row_as(box, slice(start, first + chunk.length))] for x in results]
        joined = range(axis, axis + len(self.axes))
        parts = [np.moveaxis(x, self.axes, joined).reshape(chunk.result_shape) for x in chunk.readable(host, parts)]
        if first:
            index, *best = (x.take([0], axis) for x in targets)
            best += [((index < 0) == mask.hides).astype(mask.dtype) for mask in self.spec.masks]
            parts = [np.concatenate(pair, axis) for pair in zip(best, parts, strict=True)]
        host.run(replace(self, shape=parts[0].shape, axes=(axis,)), parts, targets)
        if first:
            np.copyto(shifted(targets[0], start), index, where=targets[0] == start)

    @classmethod
    def example(cls, name: str, inputs: Inputs, axis: int | None, k: int) -> Self:
        return cls.checked(name, inputs, -1 if axis is None else axis, "first", None)

    @property
    def tuning_key(self) -> tuple[str, str, str]:
        return "cummin", key_dtypes(self.spec)[0].name, "strided" if self.is_strided else "contiguous"

    def planted(self, rng: np.random.Generator) -> tuple[Arrays, np.ndarray]:
        data, places = self.with_winners(rng, min(self.length, 2))
        winner, positions = places.take([0], self.result_axis), np.indices(self.result_shape, sparse=True)
        return [data], np.where(positions[self.result_axis] < winner, 0, winner)
