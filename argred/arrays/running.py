"""The running best along an axis."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from argred.arrays.chunks import boxes, flattened, gathered, readable, shrunk
from argred.arrays.elements import Elements
from argred.arrays.host import merge_results
from argred.arrays.lines import Lines, check_unmasked, empty_results, fits, joined, pick_at_once, picked, result_arrays
from argred.arrays.places import HostPlace, Place
from argred.arrays.request import make_request
from argred.arrays.workspace import View, Workspace
from argred.runtime.streaming import budget_for, done_with
from argred.schedules.family.scans import Scan

_SCAN_WORK = 16  # for an element. Most of it is the first touch of the results' pages


def running_best(place: Place, elements: Elements, axis: Any) -> tuple[list[Any], Any]:
    function = f"cum{elements.ranking.function[-3:]}"
    axes, elements = make_request(elements.ranking, elements.shape, axis, False).axes, elements.with_masks_apart()
    if isinstance(place, HostPlace):
        size = max(dtype.itemsize for dtype in elements.ranking.dtypes)
        # An element takes its place in the file, a copy, and at worst its results twice.
        max_size = min(place.max_bytes / max(size, 8), budget_for(elements.operands) / (3 * size + 8))
        if not fits(place, elements, max_size):
            index, *values = _in_chunks(place, elements, axes, max_size, function)
            return values, index
    index, *values = pick_at_once(place, elements, axes, prod(elements.shape[k] for k in axes), scan, function)
    check_unmasked(function, elements.is_masked, index)
    return values, index


def _in_chunks(
    place: HostPlace, elements: Elements, axes: tuple[int, ...], max_size: float, function: str
) -> list[np.ndarray]:
    """The indices and the values. A chunk goes on from the results just before it."""
    ranking, operands, _ = elements
    order, result_shape, axis = joined(elements.shape, axes)
    views = [np.broadcast_to(x, elements.shape).transpose(order) for x in operands]
    shape, along = views[0].shape, slice(axis, axis + len(axes))
    results = empty_results(place, ranking.dtypes, result_shape)
    guides = views if len(axes) == 1 else [results[0].reshape(shape)]  # several axes must come in C order
    for box in boxes(shape, shrunk(guides, shape, range(len(shape)), place.max_bytes, max_size)):
        parts = [view[box] for view in views]
        first = int(np.ravel_multi_index([part.start for part in box[along]], shape[along])) if axes else 0
        before, after, length = box[:axis], box[along.stop :], prod(parts[0].shape[along])
        targets = [result[(*before, slice(first, first + length), *after)] for result in results]
        lengths = targets[0].shape
        chunk = [flattened(gathered(x) if first else readable(x, place.max_bytes), along) for x in parts]
        dense = [x if x.flags.c_contiguous else place.empty(lengths, x.dtype) for x in targets]
        if first:  # the best so far competes for the chunk's first place
            heads = [x[(*[slice(None)] * axis, slice(1))] for x in chunk]
            carried = [result[(*before, slice(first - 1, first), *after)] for result in results]
            pairs = empty_results(place, ranking.dtypes, (2, *heads[0].shape))
            for pair, old, new in zip(pairs, carried, (first, *heads), strict=False):
                pair[0], pair[1] = old, new
            for mask in heads[len(ranking.dtypes) :]:
                pairs[0][1][mask], mask[...] = -1, False
            merge_results(place.runner, ranking, pairs)
            for head, pair in zip(heads, pairs[1:], strict=False):
                head[...] = pair[0]
        index, *_ = picked(place, Elements(ranking, chunk, lengths), axis, length, scan, dense)
        check_unmasked(function, elements.is_masked, index)
        if first:
            index += first
            np.copyto(index, pairs[0][0], where=index == first)
        for target, source in zip(targets, dense, strict=False):
            if target is not source:
                target[...] = source
        done_with(parts, index.size)
    return results


def scan(space: Workspace, lines: Lines, index: View, value: View | None) -> None:
    rows, inner = prod(lines.row_shape), abs(index.strides[-1])  # the results are most of the traffic
    strided = inner > 1
    kernel = Scan(lines.source, lines.style(space.machine, "cummin", "strided" if strided else "contiguous"), strided)
    work = _SCAN_WORK * lines.length
    plan = kernel.plan(rows, inner, lines.length, lines.units(space.machine, work))
    sizes, arrays = result_arrays(index, value)
    is_split = plan["parts"] > 1
    arrays["part_bests"] = space.scratch((rows * plan["parts"],), np.int64) if is_split else index._replace(memory=None)
    for storing in (0, 1) if is_split else (1,):
        lines.run_in_waves(space, kernel, {**plan, **sizes, "storing": storing}, arrays, work)
