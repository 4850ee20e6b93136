"""Reduce any strided view to one of a few forms, so that a new size needs no new kernel."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, lru_cache
from math import inf
from typing import NamedTuple

from argred.runtime.programs import Sizes

Strides = tuple[int, ...]


class Form(NamedTuple):
    """What a kernel is compiled for. Its dimensions are the rows, then the reduced ones."""

    rows: int
    reduced: int
    nearest: int  # the dimension with the smallest step in memory
    unit: tuple[bool, ...]  # for each input, whether that step is one element
    backwards: bool  # the nearest dimension is reduced, and its indices fall as the addresses rise


class Layout(NamedTuple):
    form: Form
    sizes: Sizes
    starts: tuple[int, ...]  # for each operand, where the kernel starts, in elements from the view's first

    def scalars(self, offsets: Sequence[int], first: int, *, wants_value: bool) -> Sizes:
        """The kernel's scalar arguments. *offsets* are those of the views' first elements in their buffers."""
        places = zip(_addressed(len(self.form.unit)), offsets, self.starts, strict=True)
        starts = ((f"{name}_start", offset + start) for name, offset, start in places)
        return (*self.sizes, *starts, ("first", first), ("wants_value", int(wants_value)))


class _Dimension(NamedTuple):
    length: int
    strides: Strides  # for each operand. The last is the step of the resulting index


def numbered(name: str, count: int) -> list[str]:
    return [f"{name}{k or ''}" for k in range(count)]


@cache
def _addressed(n_inputs: int) -> tuple[str, ...]:
    """The inputs are the operands and then the masks. All arrays of values share the strides of the first."""
    return (*numbered("a", n_inputs), "index", "value")


@cache
def buffer_names(n_inputs: int, n_values: int) -> tuple[str, ...]:
    return (*numbered("a", n_inputs), "index", *numbered("value", n_values))


def index_steps(shape: Sequence[int], axes: Sequence[int]) -> Strides:
    """How far the result counts for a step along each axis: through *axes* in C order."""
    steps, step = [0] * len(shape), 1
    for axis in reversed(axes):
        steps[axis], step = step, step * shape[axis]
    return tuple(steps)


@lru_cache(maxsize=1024)
def arrange(shape: tuple[int, ...], axes: tuple[int, ...], strides: tuple[Strides, ...], steps: Strides) -> Layout:
    """*strides* has those of the inputs and then of the two outputs, in elements, for every axis."""
    n_inputs = len(strides) - 2
    dimensions = {k: _Dimension(n, (*(s[k] for s in strides), steps[k])) for k, n in enumerate(shape) if n != 1}
    reduced = _merged([d for k, d in dimensions.items() if k in axes])
    rows = _merged(sorted((d for k, d in dimensions.items() if k not in axes), key=_distance, reverse=True))
    filler = _Dimension(1, (1,) * (len(strides) + 1))
    if not reduced or 0 in shape:
        reduced = [filler._replace(length=int(0 not in shape))]
        in_rows = False
    else:
        in_rows = bool(rows) and _distance(rows[-1]) < min(map(_distance, reduced))
    rows = [filler] * (1 + in_rows - len(rows)) + rows
    everything = [*rows, *reduced]
    nearest = len(rows) - 1 if in_rows else len(rows) + reduced.index(min(reversed(reduced), key=_distance))

    starts = (0,) * len(strides)
    length, near = everything[nearest]
    turn = near[0] < 0
    if turn:
        starts = tuple(stride * (length - 1) for stride in near[:-1])
        everything[nearest] = _Dimension(length, (*(-stride for stride in near[:-1]), near[-1]))
    unit = tuple(stride == 1 for stride in everything[nearest].strides[:n_inputs])
    sizes = [(f"n{k}", d.length) for k, d in enumerate(everything)]
    for position, name in enumerate([*_addressed(n_inputs), "count"]):
        sizes += [(f"{name}_stride{k}", d.strides[position]) for k, d in enumerate(everything)]
    return Layout(Form(len(rows), len(reduced), nearest, unit, turn and not in_rows), tuple(sizes), starts)


def _distance(dimension: _Dimension) -> float:
    return abs(dimension.strides[0]) or inf


def merge_rows(shape: Sequence[int], strides: Sequence[Strides]) -> tuple[tuple[int, ...], list[Strides]]:
    """The same elements in C order with as few axes as can be, but one at least: the shape, and each view's strides."""
    merged = _merged([_Dimension(n, tuple(s[k] for s in strides)) for k, n in enumerate(shape) if n != 1])
    merged = merged or [_Dimension(1, (0,) * len(strides))]
    return tuple(d.length for d in merged), list(zip(*(d.strides for d in merged), strict=True))


def _merged(dimensions: list[_Dimension]) -> list[_Dimension]:
    """Join neighbours that every operand steps through as if they were one."""
    result: list[_Dimension] = []
    for length, strides in dimensions:
        if result and result[-1].strides == tuple(length * stride for stride in strides):
            length *= result.pop().length
        result.append(_Dimension(length, strides))
    return result
