"""Sliding windows on Dask arrays. A task gets the elements of the windows that start in one chunk."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import accumulate, pairwise
from math import prod
from typing import Any

import dask.array as da
import numpy as np

from argred.backends.c.threads import as_task
from argred.distributed.dask import as_arrived, python_floats
from argred.distributed.graphs import Graph, common_chunks
from argred.inputs.casts import exactly
from argred.inputs.dask import assembled, cells, mixed_dtypes
from argred.inputs.description import Inputs
from argred.inputs.host import Box, shape_of
from argred.operations.base import shifted
from argred.operations.windows import BestOfWindows
from argred.runtime.devices import backend_for


def slide(operation: BestOfWindows, inputs: Inputs, given: Any) -> list[da.Array]:
    """The results on the Dask arrays *inputs*, which describe the user's argument *given*."""
    (axis,), floats, reach = operation.axes, python_floats(inputs, given), operation.window - 1
    graph, chunks = Graph(operation.name, inputs.arrays, operation, floats), common_chunks(inputs.arrays, inputs.shape)
    edges = set(accumulate(chunks[axis], initial=0))
    starts = sorted({min(edge, operation.count) for edge in edges})
    # The chunks are cut where a task's elements end, so that only those travel.
    cuts = sorted(edges | {start + reach for start in starts[1:]})
    pieces = operation.with_row_as(chunks, _lengths(cuts))
    readers = [cache(graph.reader(x, pieces)) for x in inputs.arrays]

    def elements(x: Any, read: Any, block: tuple[int, ...], box: Box) -> Any:
        """A task that gives the part of *x* that the windows in *box* cover."""
        skipped, low = len(box) - x.ndim, bisect_left(cuts, box[axis].start)
        is_along = axis >= skipped and x.shape[axis - skipped] > 1
        high = bisect_left(cuts, box[axis].stop + reach) if is_along else low + 1
        own = operation.with_row_as([(n,) for n in shape_of(box)], pieces[axis][low:high])[skipped:]
        own = tuple((1,) if n == 1 else sizes for n, sizes in zip(x.shape, own, strict=True))
        return partial(assembled, operation.name, own), [
            read(operation.with_row_as(block, k)) for k in range(low, high)
        ]

    chunks, keys = operation.with_row_as(chunks, _lengths(starts)), []
    for block, box in cells(chunks):
        parts = [elements(x, read, block, box) for x, read in zip(inputs.arrays, readers, strict=True)]
        keys.append(graph.add((partial(_of_block, operation, floats, box), *parts)))
    return [
        graph.array(f"values{k - 1}" if k else "index", chunks, dtype, [(partial(_pick, k), key) for key in keys])
        for k, (_, dtype) in enumerate(operation.results)
    ]


def _lengths(edges: Sequence[int]) -> tuple[int, ...]:
    return tuple(high - low for low, high in pairwise(edges))


def _of_block(
    declared: BestOfWindows, floats: Sequence[float | None], box: Box, *parts: np.ndarray
) -> list[np.ndarray]:
    if not prod(shape_of(box)):
        return [np.empty(shape_of(box), dtype) for _, dtype in declared.results]
    operation, inputs = as_arrived(declared, floats, parts)
    with as_task():
        index, *values = replace(operation, shape=inputs.shape).run(backend_for(), inputs.arrays)
    results = [shifted(index, box[declared.axes[0]].start)]
    for found, dtype in zip(values, declared.spec.dtypes, strict=False):
        if found.dtype != dtype:
            found[index < 0] = 0
            if (converted := exactly(found, dtype)) is None:
                raise mixed_dtypes(declared.name, [found.dtype, dtype], f"{dtype} does not hold all of the values")
            found = converted
            found[index < 0] = declared.blank(dtype)
        results.append(found)
    return results


def _pick(number: int, results: list[np.ndarray]) -> np.ndarray:
    return results[number]
