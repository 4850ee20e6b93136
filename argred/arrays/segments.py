"""The best of each segment of a vector."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np
from pyopencl.array import Array

from argred.arrays.chunks import extent, has_masked, pieces, readable, shrunk, slices
from argred.arrays.elements import Elements
from argred.arrays.host import reduce_part
from argred.arrays.kernels import ReductionSpec
from argred.arrays.lines import Lines, check_unmasked, empty_results, fits, take
from argred.arrays.places import HostPlace, Place
from argred.arrays.request import make_request
from argred.arrays.workspace import View, Workspace, run_plan
from argred.errors import ArgumentError, DtypeError
from argred.runtime.memory import download
from argred.runtime.pacing import launch_work
from argred.runtime.streaming import done_with, drop_pages
from argred.schedules.family.segments import Segments

_SEGMENT_BYTES = 32  # for the copies of its offset
_SEGMENT_WORK = 16  # besides that for its elements, which is half of their bytes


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
    elements, n_segments = elements.with_masks_apart(), int(offsets.shape[0]) - 1
    n_values = n_operands if return_value else 0
    results = empty_results(place, elements.ranking.dtypes[:n_values], (n_segments,))
    if not isinstance(place, HostPlace):
        _run(place, elements, offsets, results)
        return results[1:], results[0]
    max_size, max_segments = _bounds(elements.ranking, place.max_bytes, launch_work(place.machine))
    offsets = np.asarray(offsets)
    if fits(place, elements, max_size) and n_segments <= max_segments and extent(offsets) <= place.max_bytes:
        index = _run(place, elements, offsets, results)
        # Wrong offsets give -1 everywhere, so right ones seldom need the slower look on the host.
        if not (n_segments and (index[0] >= 0 or index[n_segments // 2] >= 0 or index[-1] >= 0)):
            _check_values(function, offsets, length)
        done_with([*elements.operands, offsets], length)
    else:
        _check_values(function, offsets, length)
        for part in slices(n_segments, max_segments):
            bounds = offsets[part.start : part.stop + 1]
            _in_chunks(place, elements, bounds, [x[part] for x in results], max_size)
            drop_pages([bounds])
        done_with((), length - int(offsets[-1]) + int(offsets[0]))  # what lies in no segment
    if elements.is_masked:
        check_unmasked(function, True, results[0][offsets[:-1] < offsets[1:]])
    return results[1:], results[0]


@lru_cache(maxsize=256)
def _bounds(ranking: ReductionSpec, max_bytes: float, work: float) -> tuple[float, float]:
    """The most elements and the most segments of a chunk of host data."""
    size = sum(dtype.itemsize for dtype in ranking.dtypes)
    max_size = min(max_bytes / 2, work / 4 if ranking.order else 2 * work) / size
    return max_size, min(max_bytes / _SEGMENT_BYTES, work / _SEGMENT_WORK)


def _run(place: Place, elements: Elements, offsets: Any, results: list[Any]) -> Any:
    """Fill *results*, and return the indices."""
    ranking, operands, (length,) = elements
    if results[0].size:
        if not length:  # kernels need some memory, although they use none of its contents
            operands = [np.zeros(1, dtype) for dtype in ranking.dtypes]
        inputs = list(map(place.take, (*operands, offsets)))
        run_plan(place, inputs, results, plan_segments, ranking, int(length), len(operands))
    return results[0]


def _in_chunks(
    place: HostPlace, elements: Elements, offsets: np.ndarray, results: list[np.ndarray], max_size: float
) -> None:
    """A chunk holds whole segments. One that is too long for that is a plain reduction, which cuts its own chunks."""
    ranking, views = elements.ranking, [np.broadcast_to(x, elements.shape) for x in elements.operands]
    offsets = readable(offsets, place.max_bytes).astype(np.int64, copy=False)
    (most,), first = shrunk(views, elements.shape, [0], place.max_bytes, max_size), 0
    while first < len(results[0]):
        low = int(offsets[first])
        stop = max(int(np.searchsorted(offsets, low + most, "right")) - 1, first + 1)
        parts, targets = [view[low : offsets[stop]] for view in views], [result[first:stop] for result in results]
        if len(parts[0]) > most:
            count = len(ranking.dtypes)
            masked = [np.ma.array(x, mask=mask) for x, mask in zip(parts[:count], parts[count:], strict=False)]
            operands = [*masked, *parts[len(masked) : count]]
            found = reduce_part(make_request(ranking, parts[0].shape, 0, True), operands, None, low, place.runner)
            for target, source in zip(targets, found, strict=False):
                target[...] = source
        else:
            chunk = Elements(ranking, [readable(x, place.max_bytes) for x in parts], parts[0].shape)
            index = _run(place, chunk, offsets[first : stop + 1] - low, targets)
            index += low
            if index.min() < low:
                index[index < low] = -1
            done_with(parts, len(parts[0]))
        first = stop


def plan_segments(space: Workspace, views: list[View], ranking: ReductionSpec, length: int, n_inputs: int) -> None:
    inputs = [_one_row(view.broadcast((max(length, 1),))) for view in views[:n_inputs]]
    offsets, index, *values = views[len(inputs) :]
    lines = Lines.of(ranking, inputs)
    lines = lines._replace(sizes={**lines.sizes, "n_offsets": offsets.shape[0]})
    kernel = Segments(lines.source, lines.style(space.machine, "segment_argmin"), offsets.dtype)
    plan = kernel.plan(length, offsets.shape[0], space.machine.units)
    lines.run(
        space,
        kernel,
        plan,
        {"offsets": offsets, "index": index, "scratch": space.scratch((plan["scratch_length"],), np.int64)},
    )
    for operand, value in zip(inputs, values, strict=False):
        take(space, ranking, operand, _one_row(index), _one_row(value))


def _one_row(view: View) -> View:
    return view._replace(shape=(1, *view.shape), strides=(0, *view.strides))


def _check_form(function: str, offsets: Any) -> None:
    if len(offsets.shape) != 1 or not offsets.shape[0]:
        raise ArgumentError(
            f"{function}: offsets has shape {offsets.shape}. Give a vector with one entry more than there are segments."
        )
    if offsets.dtype.kind not in "iu":
        raise DtypeError(f"{function}: offsets has dtype {offsets.dtype}. Use an integer type.")
    if isinstance(offsets, np.ma.MaskedArray) and has_masked(offsets):
        raise ArgumentError(f"{function}: offsets has masked entries.")


def _check_values(function: str, offsets: np.ndarray, length: int) -> None:
    earlier, later = offsets[:-1], offsets[1:]
    for box in pieces(earlier, later):
        if (falls := later[box] < earlier[box]).any():
            k = int(np.flatnonzero(falls)[0]) + (0 if box is ... else box[0].start)
            raise ArgumentError(f"{function}: offsets decrease from {earlier[k]} to {later[k]}, at entry {k + 1}.")
    if offsets[0] < 0 or offsets[-1] > length:
        raise ArgumentError(
            f"{function}: offsets run from {offsets[0]} to {offsets[-1]}, but the data has {length} elements."
        )
