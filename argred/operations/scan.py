"""``cummin`` and ``cummax``: the best element so far, at each place of a row."""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import prod
from typing import Any, Self

import numpy as np

from argred.inputs.description import Inputs, Mask
from argred.inputs.host import Box, copy_into, shape_of
from argred.inputs.views import Shape, View, dense_strides
from argred.operations.base import shifted
from argred.operations.kernels import key_dtypes
from argred.operations.reduce import plan_reduce
from argred.operations.rows import RowBatch, RowOperation, result_arguments
from argred.runtime.chunking import Arrays, ChunkLimits, Host
from argred.runtime.plans import Planner
from argred.schedules.family.abreast import ScanAbreast
from argred.schedules.family.scans import Scan

_SCAN_WORK = 16  # for an element. Most of it is the first touch of the results' pages
_READ_WORK = 4  # for an element of a plain reduction
_WORTH_A_KERNEL = 1 << 21  # elements


@dataclass(frozen=True)
class RunningBest(RowOperation):
    """``cummin`` or ``cummax``. A row has a result for each of its elements."""

    @classmethod
    def checked(cls, name: str, inputs: Inputs, axis: Any, ties: str, order: Any, **gaps: Any) -> Self:
        return cls.over(name, name.replace("cum", "arg"), inputs, axis, ties, order, True, **gaps)

    def check_found(self, index: np.ndarray) -> None:
        if self.checks_found and index.size:  # what is lacking comes first
            super().check_found(np.moveaxis(index, self.result_axis, 0)[0, ...])

    @property
    def count(self) -> int:
        return self.length

    def plan_rows(self, planner: Planner, rows: RowBatch, index: View, value: View | None) -> None:
        n_rows, inner = prod(rows.row_shape), abs(index.strides[-1])  # the results are most of the traffic
        config = rows.config(planner.machine, "cummin", "strided" if inner > 1 else "contiguous")
        work, (sizes, arrays) = _SCAN_WORK * rows.length, result_arguments(index, value)
        units = rows.units(planner.machine, work)
        kernel: Scan | ScanAbreast
        if abreast := rows.abreast(planner.machine, config.tuning.lanes, [index, value]):
            kernel = ScanAbreast(abreast.source, config)
            plan = kernel.plan(rows.row_shape, rows.length, units)
        else:
            kernel = Scan(rows.source, config, inner > 1)
            plan = kernel.plan(n_rows, inner, rows.length, units)
        is_split = plan["parts"] > 1
        arrays["part_bests"] = planner.scratch((n_rows * plan["parts"],), np.int64) if is_split else index.untouched()
        sizes = {**plan, **sizes, "origin_step": 0}
        if is_split and not config.is_gpu and (abreast or n_rows * rows.length >= _WORTH_A_KERNEL):
            sizes["origin_step"] = plan["part_length"]
            self._plan_part_bests(planner, rows, arrays["part_bests"], plan["parts"], plan["part_length"])
        elif is_split:
            rows.call_in_waves(planner, kernel, {**sizes, "storing": 0}, arrays, work)
        rows.call_in_waves(planner, kernel, {**sizes, "storing": 1}, arrays, work)

    def _plan_part_bests(self, planner: Planner, rows: RowBatch, listed: View, parts: int, length: int) -> None:
        """Find the best in each part but the last by a plain reduction, which reads in vectors."""
        machine, work = planner.machine, _READ_WORK * length
        listed = View.dense(listed.buffer, listed.dtype, (*rows.row_shape, parts))
        for batch, (own,) in rows.split([listed], int(prod(rows.row_shape) / rows.load(machine, work))):
            axis, load = len(batch.row_shape), batch.load(machine, work)
            shape, step = (*batch.row_shape, parts - 1, length), max(int(1 / load), 1)
            views = [
                x._replace(shape=shape, strides=(*x.strides[:-1], length * x.strides[-1], x.strides[-1]))
                for x in batch.by_row.values()
            ]
            views.append(own._replace(shape=shape, strides=(*own.strides, 0)))
            for first in range(0, parts - 1, step):
                *inputs, result = (view.part(axis, first, step) for view in views)
                plan_reduce(planner, self.spec, inputs, [axis + 1], [result], load=load * result.shape[axis])

    def limits(self, host: Host) -> ChunkLimits:
        size = max([dtype.itemsize for dtype in self.spec.dtypes])
        # An element takes its place in the file, a copy, and at worst its results twice.
        return ChunkLimits(min(host.max_bytes / max(size, 8) / 2, host.budget / (3 * size + 8)))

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
        targets = [x[self.with_row_as(box, slice(max(first - 1, 0), first + chunk.length))] for x in results]
        if not first:
            host.run(chunk, chunk.readable(host, parts), targets)
            return
        head, rest = ((*[slice(None)] * axis, place) for place in (slice(1), slice(1, None)))
        index, *best = (x[head].copy() for x in targets)
        spec, is_lacking = self.spec, index < 0
        if not spec.masks and is_lacking.any():  # some rows have had only NaN so far
            spec = spec._replace(masks=(Mask(np.dtype(np.int8), hides=True),))
            parts = [*parts, np.broadcast_to(np.int8(0), chunk.shape)]
        best += [is_lacking == mask.hides for mask in spec.masks]
        inputs = [np.empty(targets[0].shape, dtype) for dtype in spec.input_dtypes]
        for longer, part, element in zip(inputs, parts, best, strict=True):
            moved = np.moveaxis(part, self.axes, range(axis, axis + len(self.axes)))
            copy_into(longer[rest].reshape(moved.shape), moved)  # splitting an axis never copies
            longer[head] = element
        host.run(replace(self, spec=spec, shape=targets[0].shape, axes=(axis,)), inputs, targets)
        shifted(targets[0], first - 1, may_be_missing=bool(spec.masks))
        np.copyto(targets[0], index, where=targets[0] == first - 1)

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
