"""What top-k, the scans and the segments share: inputs as rows along one axis, for the kernels of the family."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil, prod
from typing import NamedTuple

import numpy as np

from argred.inputs.host import dense_copy
from argred.inputs.views import Dimension, View, dense_strides, merge_dimensions
from argred.operations.base import Operation
from argred.operations.kernels import ReductionSpec, RowReduction, Take, fits_lanes, key_dtypes, plan_copy
from argred.runtime.chunking import Arrays, Host, launch_work
from argred.runtime.plans import Planner
from argred.runtime.programs import Recipe
from argred.schedules.family.base import KernelConfig, RowSource
from argred.schedules.table import Machine


class RowBatch(NamedTuple):
    """Some rows, and the arguments through which the kernels that start from *source* read them."""

    source: RowSource
    keys: tuple[np.dtype, ...]
    row_names: tuple[str, ...]  # of the sizes that count the rows
    length: int
    by_row: Mapping[str, View]  # the arrays whose first axes are those of the rows
    shared: Mapping[str, View]
    sizes: Mapping[str, int]

    @classmethod
    def of(cls, spec: ReductionSpec, inputs: Sequence[View]) -> RowBatch:
        """The last axis of the *inputs* is the one along the rows."""
        *rows, length = inputs[0].shape
        source = RowReduction(spec.without_unit(), len(rows), tuple(x.strides[-1] == 1 or length == 1 for x in inputs))
        names = tuple(f"n{k}" for k in range(len(rows)))
        return cls(source, key_dtypes(spec), names, length, spec.named(inputs), {}, {"length": length})

    @property
    def row_shape(self) -> tuple[int, ...]:
        return next(iter(self.by_row.values())).shape[: len(self.row_names)]

    def abreast(self, machine: Machine, width: int, results: Sequence[View | None] = ()) -> RowBatch | None:
        """These rows for a kernel that takes *width* of them with one load, and with one store into the *results*."""
        source, views = self.source, [*self.by_row.values(), *filter(None, results)]
        if (
            machine.kind != "cpu"
            or not isinstance(source, RowReduction)
            or max(self.length, *self.row_shape) >= 1 << 30
        ):
            return None
        is_unit = all(view.strides[-2] == 1 for view in views)
        suits = 1 < width <= self.row_shape[-1] and is_unit and not any(source.unit) and fits_lanes(source)
        return self._replace(source=replace(source, is_abreast=True)) if suits else None

    def with_last_axis(self, axis: int, results: Sequence[View]) -> tuple[RowBatch, list[View]]:
        """These rows and their *results*, with one of the rows' axes in the place of the last."""

        def swapped(view: View) -> View:
            order = [*range(len(view.shape))]
            order[axis], order[-2] = order[-2], order[axis]
            shape, strides = (tuple(sizes[k] for k in order) for sizes in (view.shape, view.strides))
            return view._replace(shape=shape, strides=strides)

        return self._replace(by_row={name: swapped(x) for name, x in self.by_row.items()}), [*map(swapped, results)]

    def config(self, machine: Machine, operation: str, shape: str = "contiguous", copies: int = 1) -> KernelConfig:
        largest = max(self.length, prod(self.row_shape), *self.sizes.values())
        return KernelConfig.of(machine, machine.tuning(operation, self.keys[0], shape), self.keys, largest, copies)

    def call(
        self, planner: Planner, kernel: Recipe, sizes: Mapping[str, int], arrays: Mapping[str, View], load: float = 0
    ) -> None:
        rows = dict(zip(self.row_names, self.row_shape, strict=True))
        planner.call(kernel, {**self.sizes, **rows, **sizes}, {**self.by_row, **self.shared, **arrays}, load)

    def load(self, machine: Machine, work: float) -> float:
        """In how many launches *work* for each row would just fit. Each further key and input costs as much again."""
        return prod(self.row_shape) * work * (len(self.keys) + len(self.by_row) - 1) / launch_work(machine)

    def units(self, machine: Machine, work: float) -> int:
        """The cores to plan for. A CPU takes much *work* in several waves, as if it had cores for all of them."""
        return machine.units * (ceil(self.load(machine, work)) if machine.kind == "cpu" else 1)

    def call_in_waves(
        self, planner: Planner, kernel: Recipe, sizes: Mapping[str, int], arrays: Mapping[str, View], work: float
    ) -> None:
        """Run the groups of *kernel*, which does *work* for each row, in launches that are short enough."""
        groups, units, load = sizes["groups"], planner.machine.units, self.load(planner.machine, work)
        step = max(int(groups / load) // units, 1) * units if load > 1 and planner.machine.kind == "cpu" else groups
        for first in range(0, groups, step):
            count = min(step, groups - first)
            wave = {**sizes, "first_group": first, "wave_groups": count}
            self.call(planner, kernel, wave, arrays, load * count / groups)

    def split(self, results: Sequence[View], most: int) -> Iterator[tuple[RowBatch, list[View]]]:
        """These rows and their results, at most *most* rows at a time."""
        shape = self.row_shape
        if prod(shape) <= max(most, 1):
            yield self, list(results)
            return
        axis = next(k for k, length in enumerate(shape) if length > 1)
        step = max(most // prod(shape[axis + 1 :]), 1)
        for first in range(0, shape[axis], step):
            part = self._replace(by_row={name: view.part(axis, first, step) for name, view in self.by_row.items()})
            yield from part.split([view.part(axis, first, step) for view in results], most)


def result_arguments(index: View, value: View | None) -> tuple[dict[str, int], dict[str, View]]:
    """The scalars and the arrays through which a kernel of the family stores its results."""
    return {"wants_value": int(value is not None)}, {"index": index, "value": value or index.untouched()}


def take_values(planner: Planner, spec: ReductionSpec, inputs: list[View], index: View, values: list[View]) -> None:
    """Fill *values* with the elements of each operand that *index* names."""
    for operand, value in zip(inputs, values, strict=False):
        Take(operand.dtype, len(index.shape) - 1, spec.filler(operand.dtype)).plan(planner, [operand, index], [value])


@dataclass(frozen=True)
class RowOperation(Operation):
    """An operation whose kernels take each row along one axis, and give several results for it."""

    @abstractmethod
    def plan_rows(self, planner: Planner, rows: RowBatch, index: View, value: View | None) -> None:
        """Fill *index*, and *value* if there is one. Their last axis is that along the rows."""

    def _along_row(self, arrays: Sequence[View | np.ndarray]) -> list[Dimension]:
        return merge_dimensions(Dimension(self.shape[k], tuple(x.strides[k] for x in arrays)) for k in self.axes)

    def _joined(self, planner: Planner, view: View) -> View:
        """A copy of *view* in which the axes along a row step through memory as one."""
        kept = [k for k, step in enumerate(view.strides) if k not in self.axes and step]
        shape = tuple(n if k in (*kept, *self.axes) else 1 for k, n in enumerate(self.shape))
        copy = planner.scratch(shape, view.dtype, f"{self.name}: a copy with these axes side by side")
        copy = copy._replace(strides=dense_strides(shape, [*kept, *self.axes]))
        plan_copy(planner, view._replace(shape=shape), copy)
        return copy.broadcast(self.shape)

    def plan(self, planner: Planner, inputs: list[View], results: list[View]) -> None:
        inputs, axis = [view.broadcast(self.shape) for view in inputs], self.result_axis
        inputs = [self._joined(planner, view) if len(self._along_row([view])) > 1 else view for view in inputs]
        (along,) = self._along_row(inputs) or [Dimension(1, (0,) * len(inputs))]
        views = [
            view._replace(shape=self.with_row_as(self.shape, self.length), strides=self.with_row_as(view.strides, step))
            for view, step in zip(inputs, along.strides, strict=True)
        ] + results
        outer = (Dimension(n, tuple(v.strides[k] for v in views)) for k, n in enumerate(views[0].shape) if k != axis)
        lengths, strides = zip(*merge_dimensions(outer) or [Dimension(1, (0,) * len(views))], strict=True)
        views = [
            view._replace(shape=(*lengths, view.shape[axis]), strides=(*steps, view.strides[axis]))
            for view, steps in zip(views, zip(*strides, strict=True), strict=True)
        ]
        inputs, (index, *values) = views[: len(inputs)], views[len(inputs) :]
        self.plan_rows(
            planner, RowBatch.of(self.spec, inputs), index, values[0] if values and not self.spec.order else None
        )
        if self.spec.order:  # the kernels know only the keys
            take_values(planner, self.spec, inputs, index, values)

    def reads_in_place(self, arrays: Arrays) -> bool:
        return len(self._along_row([np.broadcast_to(x, self.shape) for x in arrays])) <= 1

    def readable(self, host: Host, arrays: Arrays) -> Arrays:
        """Also copies an input whose axes along a row do not step through memory as one."""
        if len(self.axes) <= 1:
            return super().readable(host, arrays)
        joined = range(self.result_axis, self.result_axis + len(self.axes))

        def readable(x: np.ndarray) -> np.ndarray:
            convert = dense_copy if len(self._along_row([x])) > 1 else host.readable
            return np.moveaxis(convert(np.moveaxis(x, self.axes, joined)), joined, self.axes)

        return [readable(np.broadcast_to(x, self.shape)) for x in arrays]
