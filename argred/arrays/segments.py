"""The best of each segment of a vector."""

from __future__ import annotations

from typing import Any

import numpy as np
from pyopencl.array import Array

from argred.arrays.elements import Elements
from argred.arrays.kernels import Ranking
from argred.arrays.lines import Lines, check_unmasked, take
from argred.arrays.places import HostPlace, Place
from argred.arrays.workspace import View, Workspace, run_plan
from argred.errors import ArgumentError, DtypeError
from argred.runtime.memory import download
from argred.schedules.family.segments import Segments


def best_of_segments(place: Place, elements: Elements, offsets: Any, return_value: bool) -> tuple[list[Any], Any]:
    function, n_operands = f"segment_{elements.ranking.function}", len(elements.operands)
    if len(elements.shape) != 1:
        raise ArgumentError(f"{function}: the data has shape {elements.shape}. Give a vector.")
    length, is_on_host = int(elements.shape[0]), isinstance(place, HostPlace)
    if isinstance(offsets, Array) and is_on_host:
        offsets = download(offsets)
    _check_form(function, offsets)
    if not isinstance(offsets, Array) and not is_on_host:
        _check_values(function, offsets, length)
    ranking, operands, _ = elements.with_masks_last()
    n_segments = int(offsets.shape[0]) - 1
    index = place.empty((n_segments,), np.intp)
    wanted = range(0 if return_value else n_operands, len(operands))
    values = [place.empty((n_segments,), ranking.dtypes[k]) for k in wanted]
    if n_segments:
        if not length:  # kernels need some memory, although they use none of its contents
            operands = [np.zeros(1, dtype) for dtype in ranking.dtypes]
        inputs = [place.take(x) for x in (*operands, offsets)]
        run_plan(place, inputs, [index, *values], plan_segments, ranking, length, wanted)
    # Wrong offsets give -1 everywhere, so right ones seldom need the slower look on the host.
    if is_on_host and not (n_segments and max(index[0], index[n_segments // 2], index[-1]) >= 0):
        _check_values(function, offsets, length)
    n_values = n_operands if return_value else 0
    check_unmasked(function, values[n_values:])
    return values[:n_values], index


def plan_segments(space: Workspace, views: list[View], ranking: Ranking, length: int, wanted: range) -> None:
    """*wanted* numbers the operands whose values are picked."""
    inputs = [_one_row(view.broadcast((max(length, 1),))) for view in views[: len(ranking.dtypes)]]
    offsets, index, *values = views[len(inputs) :]
    lines = Lines.of(ranking, inputs)
    lines = lines._replace(sizes={**lines.sizes, "n_offsets": offsets.shape[0]})
    kernel = Segments(lines.source, lines.style(space.machine, "segment_argmin"), offsets.dtype)
    plan = kernel.plan(length, offsets.shape[0], space.machine.units)
    lines.run(
        space, kernel, plan, {"offsets": offsets, "index": index, "notes": space.scratch((plan["n_notes"],), np.int64)}
    )
    for k, value in zip(wanted, values, strict=True):
        take(space, ranking, inputs[k], _one_row(index), _one_row(value))


def _one_row(view: View) -> View:
    return view._replace(shape=(1, *view.shape), strides=(0, *view.strides))


def _check_form(function: str, offsets: Any) -> None:
    if len(offsets.shape) != 1 or not offsets.shape[0]:
        raise ArgumentError(
            f"{function}: offsets has shape {offsets.shape}. Give a vector with one entry more than there are segments."
        )
    if offsets.dtype.kind not in "iu":
        raise DtypeError(f"{function}: offsets has dtype {offsets.dtype}. Use an integer type.")
    if np.ma.is_masked(offsets):
        raise ArgumentError(f"{function}: offsets has masked entries.")


def _check_values(function: str, offsets: np.ndarray, length: int) -> None:
    if (falls := np.flatnonzero(offsets[1:] < offsets[:-1])).size:
        k = falls[0]
        raise ArgumentError(f"{function}: offsets decrease from {offsets[k]} to {offsets[k + 1]}, at entry {k + 1}.")
    if offsets[0] < 0 or offsets[-1] > length:
        raise ArgumentError(
            f"{function}: offsets run from {offsets[0]} to {offsets[-1]}, but the data has {length} elements."
        )
