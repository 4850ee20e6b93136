"""``rolling_argmin`` and ``rolling_argmax``: the best element of each window that slides along a row."""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import prod
from typing import Any, Self, cast

import numpy as np

from argred.errors import ArgumentError
from argred.inputs.description import Inputs
from argred.inputs.host import Box
from argred.inputs.views import View, dense_strides
from argred.operations.base import INDEX, as_k, shifted
from argred.operations.kernels import RowReduction, fits_lanes, key_dtypes
from argred.operations.reduce import plan_reduce
from argred.operations.rows import RowBatch, RowOperation, result_arguments
from argred.runtime.chunking import Arrays, ChunkLimits, Host
from argred.runtime.plans import Planner
from argred.schedules.arithmetic import ceil_div
from argred.schedules.family.abreast import WindowsAbreast
from argred.schedules.family.base import KernelConfig
from argred.schedules.family.windows import DoubledWindows, Middles, ShortWindows, Windows
from argred.schedules.family.windows_gpu import TeamWindows

_WINDOW_WORK = 8  # for an element
_FAN, _GPU_FAN = 16, 4  # how many times as long a run of blocks gets in one launch
_LOOKUPS = 2  # the most runs that a work-item of a GPU looks up


@dataclass(frozen=True)
class BestOfWindows(RowOperation):
    """``rolling_argmin`` or ``rolling_argmax``. A row has a result for each place at which a window fits."""

    window: int

    @classmethod
    def checked(
        cls, name: str, inputs: Inputs, window: Any, axis: Any, return_value: Any, ties: str, order: Any, **gaps: Any
    ) -> Self:
        function, window = name.removeprefix("rolling_"), as_k(name, window, "window")
        self = cls.over(name, function, inputs, axis, ties, order, bool(return_value), window, **gaps)
        if len(self.axes) != 1:
            raise ArgumentError(f"{name}: a window slides along one axis. Got axis={axis} for the shape {self.shape}.")
        if not 1 <= window <= self.length:
            raise ArgumentError(
                f"{name}: window is {window}, and must be from 1 to the length of the axis, which is {self.length}."
            )
        return self

    @property
    def lack(self) -> str:
        return f"{self.name}: a window has only {self.spec.left_out} elements, and so no candidate"

    @property
    def count(self) -> int:
        return self.length - self.window + 1

    def plan_rows(self, planner: Planner, rows: RowBatch, index: View, value: View | None) -> None:
        n_rows, inner, units = prod(rows.row_shape), abs(index.strides[-1]), planner.machine.units
        config = rows.config(planner.machine, "rolling_argmin", "strided" if inner > 1 else "contiguous", copies=3)
        if config.is_gpu:
            self._plan_teams(planner, rows, config, index, value)
            return
        sizes, arrays = result_arguments(index, value)
        if abreast := rows.abreast(planner.machine, config.tuning.lanes, [index, value]):
            in_lanes = WindowsAbreast(abreast.source, config)
            if self.window <= in_lanes.longest_window:
                plan = in_lanes.plan(rows.row_shape, self.count, self.window, units)
                rows.call_in_waves(planner, in_lanes, sizes | plan, arrays, 0)
                return
        short: DoubledWindows | ShortWindows = DoubledWindows(rows.source, config, inner > 1)
        if not fits_lanes(cast(RowReduction, rows.source)):
            short = ShortWindows(rows.source, config, inner > 1)
        if self.window <= short.longest_window(inner):
            rows.call(planner, short, sizes | short.plan(n_rows, self.count, self.window, units), arrays)
            return
        kernel = Windows(rows.source, config, inner > 1)
        block = self.window // ceil_div(self.window, kernel.longest_block)
        arrays["middles"] = View(None, INDEX, (0, 0), (0, 0))
        if block < self.window:
            whole, middles = self.window // block - 1, Middles(rows.source, config, inner > 1)
            arrays["middles"] = self._plan_runs(planner, rows, middles, block, whole, whole, self.window % block)
        rows.call(planner, kernel, sizes | kernel.plan(n_rows, self.count, self.window, block, units), arrays)

    def _plan_teams(
        self, planner: Planner, rows: RowBatch, config: KernelConfig, index: View, value: View | None
    ) -> None:
        n_rows, inner = prod(rows.row_shape), max(abs(view.strides[-1]) for view in (index, value or index))
        shape = rows.keys, inner, self.count, self.window, n_rows
        kernel, bits = TeamWindows.suiting(rows.source, config, *shape, planner.machine)
        (sizes, arrays), block = result_arguments(index, value), kernel.chunk << bits
        whole = kernel.listed_blocks(self.window, bits)
        run = max(ceil_div(whole, _LOOKUPS << bits), 1)
        arrays["listed"] = View(None, INDEX, (0, 0), (0, 0))
        if whole:
            middles = Middles(rows.source, config, inner > 1)
            arrays["listed"] = self._plan_runs(planner, rows, middles, block, whole, run, None)
        sizes |= {"run": whole, "shorter": run, "steps": ceil_div(whole, run), "origin_step": block * (run == 1)}
        rows.call(planner, kernel, sizes | kernel.plan(n_rows, self.count, self.window, bits), arrays)

    def _plan_runs(
        self, planner: Planner, rows: RowBatch, kernel: Middles, block: int, whole: int, longest: int, rest: int | None
    ) -> View:
        """The position of the best in each run of *longest* blocks, within the middles of *whole* blocks.

        The *rest* elements behind a run belong to it. With *None*, a single block's position counts from its start.
        """
        n_rows, jobs = prod(rows.row_shape), ceil_div(self.count, block)

        def new_list(run: int) -> View:
            """It has an entry for each run of so many blocks."""
            shape = (n_rows, jobs + whole - run)
            view = planner.scratch(shape, INDEX)
            return view._replace(strides=(1, n_rows)) if kernel.strided else view

        listed, run, origin_step = new_list(1), 1, block
        shape = (*rows.row_shape, listed.shape[1], block)
        blocks = [
            View(x.buffer, x.dtype, shape, (*x.strides[:-1], block * step, step), x.start + block * step)
            for x in rows.by_row.values()
            for step in x.strides[-1:]
        ]
        strides = (*dense_strides(rows.row_shape, unit=listed.strides[0]), listed.strides[1], 0)
        plan_reduce(planner, self.spec, blocks, [len(shape) - 1], [listed._replace(strides=strides)])
        while run < longest or (origin_step and rest is not None):
            shorter, run = run, min(run * (_GPU_FAN if kernel.config.is_gpu else _FAN), longest)
            wider, behind = new_list(run), rest if rest and run == longest else 0
            sizes = {"run": run, "shorter": shorter, "block": block, "origin_step": origin_step, "rest": behind}
            grid = kernel.plan(n_rows, wider.shape[1], planner.machine.units)
            rows.call(planner, kernel, sizes | grid, {"listed": listed, "wider": wider})
            listed, origin_step = wider, 0
        return listed

    def limits(self, host: Host) -> ChunkLimits:
        """A chunk reaches a window past its box, which at worst doubles it."""
        size = max([dtype.itemsize for dtype in self.spec.dtypes])
        fits = min(host.max_bytes / max(size, 8) / 2, host.budget / (3 * size + 8)) / 2
        most = min(fits, host.work / _WINDOW_WORK / (4 if self.spec.order else 1))
        return ChunkLimits(most, least_length=min(4 * self.window, max(int(most), self.window)))

    def cut(self, arrays: Arrays, box: Box) -> Arrays:
        """The elements of the windows that start in *box*."""
        (axis,) = self.axes
        return super().cut(arrays, self.with_row_as(box, slice(box[axis].start, box[axis].stop + self.window - 1)))

    def advance(self, host: Host, parts: Arrays, box: Box, carried: Any, results: Arrays) -> None:
        if (first := box[self.axes[0]].start) < self.count:
            chunk, targets = replace(self, shape=parts[0].shape), [x[box] for x in results]
            host.run(chunk, chunk.readable(host, parts), targets)
            shifted(targets[0], first, may_be_missing=bool(self.spec.masks) or self.spec.skips_nan)

    @classmethod
    def example(cls, name: str, inputs: Inputs, axis: int | None, k: int) -> Self:
        """Windows of *k* elements."""
        return cls.checked(name, inputs, k, -1 if axis is None else axis, False, "first", None)

    @property
    def tuning_key(self) -> tuple[str, str, str]:
        return "rolling_argmin", key_dtypes(self.spec)[0].name, "strided" if self.is_strided else "contiguous"

    def planted(self, rng: np.random.Generator) -> tuple[Arrays, np.ndarray]:
        """The winners lie a window apart, so each window holds one."""
        axis, largest = self.result_axis, self.spec.function.endswith("max")
        phases = rng.integers(0, self.window, self.with_row_as(self.shape, 1))
        places, starts = (np.indices(shape, sparse=True)[axis] for shape in (self.shape, self.result_shape))
        data = (places % self.window == phases) == largest
        return [data.astype(self.spec.dtypes[0])], starts + (phases - starts) % self.window

    def ragged(self) -> Self:
        return replace(super().ragged(), window=min(self.window, 613))
