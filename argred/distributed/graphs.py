"""Build Dask graphs whose tasks read the chunks of several arrays."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import accumulate, pairwise
from math import isnan, nan
from operator import or_
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph

from argred.inputs.dask import Chunks, arrived, assembled, cells
from argred.inputs.views import Shape

Key = Any


def common_chunks(arrays: Sequence[Any], shape: Shape) -> Chunks:
    """Blocks of *shape* that each lie within one chunk of every array. Empty chunks stay."""
    result = []
    for axis in range(-len(shape), 0):
        if unsized := [x.numblocks[axis] for x in arrays if x.ndim >= -axis and isnan(x.shape[axis])]:
            result.append((nan,) * unsized[0])
            continue
        whole = [x.chunks[axis] for x in arrays if x.ndim >= -axis and x.shape[axis] == shape[axis]]
        ends = sorted(reduce(or_, (Counter(accumulate(sizes)) for sizes in whole)).elements())
        result.append(tuple(high - low for low, high in pairwise([0, *ends])))
    return tuple(result)


class _PlaceInChunk(NamedTuple):
    """Where a block of the common chunks lies in an array, along one axis."""

    number: int
    length: Any  # NaN if it is unknown
    part: slice


def _places(own: tuple[int, ...], common: tuple[int, ...]) -> list[_PlaceInChunk]:
    if isnan(sum(own)):
        return [_PlaceInChunk(number, nan, slice(None)) for number in range(len(own))]
    if sum(own) != sum(common):  # the axis is broadcast
        return [_PlaceInChunk(own.index(1), 1, slice(0, 1))] * len(common)
    ends, number, found = list(accumulate(own)), -1, []
    for low, high in pairwise(accumulate(common, initial=0)):
        is_next = low == high and ends[number + 1 : number + 2] == [high]  # each empty chunk is read too
        number = number + 1 if is_next else max(bisect_left(ends, high), number)
        start = ends[number] - own[number]
        found.append(_PlaceInChunk(number, own[number], slice(low - start, high - start)))
    return found


class Graph:
    """Tasks on the chunks of some *arrays*. Together with them, the *arguments* of the call tell it from any other."""

    def __init__(self, caller: str, arrays: Sequence[Any], *arguments: Any) -> None:
        self.caller, self.arrays = caller, arrays
        width = dask.config.get("split_every", None)
        self.width = max(width, 2) if isinstance(width, int) else 16
        token = tokenize([(x.name, x.chunks, x.dtype) for x in arrays], self.width, repr(arguments))
        self.name = f"{caller}-{token}"
        self.tasks: dict[Key, Any] = {}

    def add(self, task: Any) -> Key:
        """*task* is data, or a function and the keys of its arguments."""
        key = (self.name, len(self.tasks))
        self.tasks[key] = task
        return key

    def reader(self, x: Any, chunks: Chunks) -> Callable[[tuple[int, ...]], Any]:
        """A function from the number of a block of *chunks* to a task that gives the part of *x* there."""
        skipped = len(chunks) - x.ndim
        by_axis = list(map(_places, x.chunks, chunks[skipped:]))

        def task(block: tuple[int, ...]) -> Any:
            places = [along[k] for along, k in zip(by_axis, block[skipped:], strict=True)]
            key, declared = (x.name, *(s.number for s in places)), tuple(s.length for s in places)
            part = tuple(s.part for s in places)
            if all(s.part in (slice(None), slice(0, s.length)) for s in places):
                return partial(arrived, self.caller, declared, None), key
            return self.add((partial(arrived, self.caller, declared, part), key))  # so that only the part travels

        return task

    def whole(self, x: Any, rows: int | None = None) -> Any:
        """A task that gives all of *x*, or one block of its rows."""
        chunks = x.chunks if rows is None else ((x.chunks[0][rows],), *x.chunks[1:])
        blocks = (block if rows is None else (rows, *block[1:]) for block, _ in cells(chunks))
        return partial(assembled, self.caller, chunks), [(x.name, *block) for block in blocks]

    def tree(self, merge: Callable[[list[Any]], Any], keys: list[Key]) -> Key:
        """*merge* gets neighbours, in order."""
        width = self.width
        while len(keys) > 1:
            keys = [self.add((merge, keys[first : first + width])) for first in range(0, len(keys), width)]
        return keys[0]

    def array(self, label: str, chunks: Chunks, dtype: Any, tasks: Sequence[Any]) -> Any:
        """*tasks* give its blocks, in C order. Add all other tasks first."""
        name, earlier = f"{label}-{self.name}", HighLevelGraph.from_collections(self.name, self.tasks, self.arrays)
        layer = {(name, *block): task for (block, _), task in zip(cells(chunks), tasks, strict=True)}
        graph = HighLevelGraph({**earlier.layers, name: layer}, {**earlier.dependencies, name: {self.name}})
        return da.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), dtype))
