"""What top-k, the scans and the segments share: arrays as rows along one axis, and results with the same rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from math import ceil, prod
from operator import index
from typing import Any, NamedTuple

import numpy as np
from pyopencl.array import Array

from argred.arrays.chunks import extent, flattened, readable
from argred.arrays.elements import Elements, key_dtypes
from argred.arrays.kernels import Mask, ReductionSpec, Rows, Take
from argred.arrays.layout import merge_rows, numbered
from argred.arrays.places import HostPlace, Place
from argred.arrays.workspace import View, Workspace, run_plan
from argred.errors import ArgumentError
from argred.ordering import Comparator
from argred.runtime.pacing import launch_work
from argred.runtime.streaming import done_with
from argred.schedules.family.base import KernelConfig, RowSource
from argred.schedules.table import Machine


class Lines(NamedTuple):
    """A source, and its arguments. The first axes of the arrays in *by_row* are the rows'."""

    source: RowSource
    keys: tuple[np.dtype, ...]
    row_names: tuple[str, ...]
    length: int
    by_row: Mapping[str, View]
    shared: Mapping[str, View]
    sizes: Mapping[str, int]

    @classmethod
    def of(cls, ranking: ReductionSpec, operands: Sequence[View]) -> Lines:
        """The last axis of the operands is the one along the rows. Those beyond the ranking's are masks."""
        *rows, length = operands[0].shape
        masks = (Mask(np.dtype(np.int8), hides=True),) * (len(operands) - len(ranking.dtypes))
        source = Rows(ranking, len(rows), tuple(view.strides[-1] == 1 or length == 1 for view in operands), masks)
        arrays = dict(zip(numbered("a", len(operands)), operands, strict=True))
        names = tuple(f"n{k}" for k in range(len(rows)))
        return cls(source, key_dtypes(ranking), names, length, arrays, {}, {"length": length})

    @property
    def row_shape(self) -> tuple[int, ...]:
        return next(iter(self.by_row.values())).shape[: len(self.row_names)]

    def style(self, machine: Machine, operation: str, shape: str = "contiguous", copies: int = 1) -> KernelConfig:
        largest = max(self.length, prod(self.row_shape), *self.sizes.values())
        return KernelConfig.of(machine, machine.tuning(operation, self.keys[0], shape), self.keys, largest, copies)

    def run(self, space: Workspace, kernel: Any, sizes: Mapping[str, int], arrays: Mapping[str, View]) -> None:
        rows = dict(zip(self.row_names, self.row_shape, strict=True))
        space.run(kernel, {**self.sizes, **rows, **sizes}, {**self.by_row, **self.shared, **arrays})

    def load(self, machine: Machine, work: float) -> float:
        """In how many launches *work* for each row would just fit. Each further key and operand costs as much again."""
        return prod(self.row_shape) * work * (len(self.keys) + len(self.by_row) - 1) / launch_work(machine)

    def units(self, machine: Machine, work: float) -> int:
        """The cores to plan for. A CPU takes much *work* in several waves, as if it had cores for all of them."""
        return machine.units * (ceil(self.load(machine, work)) if machine.kind == "cpu" else 1)

    def run_in_waves(
        self, space: Workspace, kernel: Any, sizes: Mapping[str, int], arrays: Mapping[str, View], work: float
    ) -> None:
        """The groups of *kernel*, which does *work* for each row, in launches that are short enough."""
        groups, units, load = sizes["groups"], space.machine.units, self.load(space.machine, work)
        step = max(int(groups / load) // units, 1) * units if load > 1 and space.machine.kind == "cpu" else groups
        for first in range(0, groups, step):
            count = min(step, groups - first)
            space.pace(load * count / groups)
            self.run(space, kernel, {**sizes, "first_group": first, "wave_groups": count}, arrays)

    def batches(self, results: Sequence[View], most: int) -> Iterator[tuple[Lines, list[View]]]:
        """These lines and their results, at most *most* rows at a time."""
        shape = self.row_shape
        if prod(shape) <= max(most, 1):
            yield self, list(results)
            return
        axis = next(k for k, length in enumerate(shape) if length > 1)
        step = max(most // prod(shape[axis + 1 :]), 1)
        for first in range(0, shape[axis], step):
            part = self._replace(by_row={name: view.part(axis, first, step) for name, view in self.by_row.items()})
            yield from part.batches([view.part(axis, first, step) for view in results], most)


def result_arrays(index: View, value: View | None) -> tuple[dict[str, int], dict[str, View]]:
    """The arguments through which a kernel stores its results."""
    return {"wants_value": int(value is not None)}, {"index": index, "value": value or index._replace(memory=None)}


def check_k(function: str, k: Any, length: int, meaning: str) -> int:
    if isinstance(k, bool | np.bool_) or not hasattr(k, "__index__"):
        raise TypeError(f"{function}: k must be an integer, not {k!r}.")
    if not 0 <= index(k) <= length:
        raise ArgumentError(f"{function}: k is {k}, and must be from 0 to {meaning}, which is {length}.")
    return index(k)


def take(space: Workspace, ranking: ReductionSpec, operand: View, positions: View, value: View) -> None:
    plain = Comparator.named(ranking.function, ranking.ties)
    filler = np.False_ if ranking.order else plain.worst(operand.dtype)
    sizes = {f"n{k}": length for k, length in enumerate(positions.shape[:-1])}
    sizes |= {"length": positions.shape[-1], "source_length": operand.shape[-1]}
    space.run(Take(operand.dtype, len(sizes) - 2, filler), sizes, {"a": operand, "index": positions, "value": value})


#: Plans to fill the indices of some rows, and their values if it is given those.
Pick = Callable[[Workspace, Lines, View, View | None], None]


def picked(
    place: Place, elements: Elements, axis: int, count: int, pick: Pick, results: list[Any] | None = None
) -> list[Any]:
    """The indices and then the values of *count* elements from each row along *axis*. They go to dense *results*."""
    ranking, operands, shape = elements
    if results is None:
        results = empty_results(place, ranking.dtypes, (*shape[:axis], count, *shape[axis + 1 :]))
    if results[0].size:
        is_on_host = isinstance(place, HostPlace)
        inputs = [readable(np.asarray(x), place.max_bytes) if is_on_host else place.take(x) for x in operands]
        run_plan(place, inputs, results, plan_picking, ranking, shape, axis, pick)
    return results


def empty_results(place: Place, dtypes: Sequence[np.dtype], shape: tuple[int, ...]) -> list[Any]:
    shape = tuple(map(int, shape))
    return [place.empty(shape, dtype) for dtype in (np.intp, *dtypes)]


def pick_at_once(
    place: Place, elements: Elements, axes: tuple[int, ...], count: int, pick: Pick, function: str
) -> list[Any]:
    """As :func:`picked`, along several axes and for a whole input."""
    flat, axis = _along_one_axis(function, elements, axes)
    results = picked(place, flat, axis, count, pick)
    if isinstance(place, HostPlace):
        done_with(elements.operands, prod(elements.shape))
    return results


def fits(place: HostPlace, elements: Elements, max_size: float) -> bool:
    """Can this host data go through as one chunk, if that may have *max_size* elements?"""
    size = prod(elements.shape)
    return size <= 1 or (size <= max_size and max(map(extent, elements.operands)) <= place.max_bytes)


def check_unmasked(function: str, is_masked: bool, index: np.ndarray) -> None:
    if is_masked and index.size and index.min() < 0:
        raise ArgumentError(f"{function}: too many elements are masked, so a result has no candidate.")


def plan_picking(
    space: Workspace, views: list[View], ranking: ReductionSpec, shape: Any, axis: int, pick: Pick
) -> None:
    count = len(views) - 1 - len(ranking.dtypes)
    views = _as_rows([*(view.broadcast(tuple(map(int, shape))) for view in views[:count]), *views[count:]], axis)
    inputs, (index, *values) = views[:count], views[count:]
    pick(space, Lines.of(ranking, inputs), index, None if ranking.order else values[0])
    for operand, value in zip(inputs, values, strict=False) if ranking.order else ():
        take(space, ranking, operand, index, value)


def _as_rows(views: Sequence[View], axis: int) -> list[View]:
    """With *axis* last, and the others merged as far as all views allow."""

    def others(sizes: tuple[int, ...]) -> tuple[int, ...]:
        return sizes[:axis] + sizes[axis + 1 :]

    rows, strides = merge_rows(others(views[0].shape), [others(view.strides) for view in views])
    return [
        view._replace(shape=(*rows, view.shape[axis]), strides=(*steps, view.strides[axis]))
        for view, steps in zip(views, strides, strict=True)
    ]


def joined(shape: Sequence[int], axes: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, ...], int]:
    """Several axes become one, which stands where the first of them did and counts through them in C order.

    Returns the order of all axes in which these are neighbours, the shape that results, and the new axis.
    """
    first, others = min(axes, default=len(shape)), [k for k in range(len(shape)) if k not in axes]
    lengths = [int(shape[k]) for k in others]
    lengths.insert(first, int(prod(shape[k] for k in axes)))
    return (*others[:first], *axes, *others[first:]), tuple(lengths), first


def _along_one_axis(function: str, elements: Elements, axes: tuple[int, ...]) -> tuple[Elements, int]:
    if len(axes) == 1:
        return elements, axes[0]
    shape = tuple(map(int, elements.shape))
    order, new_shape, axis = joined(shape, axes)
    operands = []
    for x in elements.operands:
        if x.shape == () and shape:
            operands.append(x)
        elif isinstance(x, Array):
            if x.shape != shape or not x.transpose(order).flags.c_contiguous:
                raise ArgumentError(f"{function}: on a device, several axes must be neighbours in an array in C order.")
            operands.append(x.transpose(order).reshape(new_shape))
        else:
            operands.append(flattened(np.broadcast_to(x, shape).transpose(order), slice(axis, axis + len(axes))))
    return Elements(elements.ranking, operands, new_shape), axis
