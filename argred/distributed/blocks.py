"""Read the chunks of Dask arrays as they really arrive, and build tasks on them.

Dask never checks a declared dtype, shape or ``_meta``. Its own ways to broadcast, join and reshape chunks go by
those, or by the first chunk, and so cast values and drop masks. Nothing here uses them.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import accumulate, pairwise, product
from math import prod
from operator import or_
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from pyopencl.array import Array

from argred.arrays.chunks import Box, Shape, has_masked
from argred.arrays.elements import with_inner_masks
from argred.errors import ArgumentError, DtypeError
from argred.runtime.memory import download

Chunks = tuple[tuple[int, ...], ...]
Key = Any


def as_dask(caller: str, x: Any) -> Any:
    if getattr(da, "array_expr_enabled", bool)():
        raise ArgumentError(
            f"{caller}: Dask's array.query-planning is on, and its arrays take no graph from outside. "
            "Turn that setting off before dask.array is imported."
        )
    x = da.asanyarray(with_inner_masks(x))
    if any(length != length for length in x.shape):
        raise ArgumentError(
            f"{caller}: the sizes of the chunks are unknown. Call the array's compute_chunk_sizes first."
        )
    return x


def arrived(caller: str, declared: Shape, part: Box | None, chunk: Any) -> np.ndarray:
    """A chunk as a NumPy array with its own dtype and mask, or a part of that."""
    problem = f"{caller}: a chunk is a {type(chunk).__name__}, which NumPy does not take as an array. Convert it first."
    try:
        array = download(chunk) if isinstance(chunk, Array) else np.asanyarray(chunk)
    except (TypeError, ValueError, RuntimeError) as error:
        raise DtypeError(problem) from error
    if array.dtype == object and not isinstance(chunk, np.ndarray):
        raise DtypeError(problem)
    if array.shape != declared:
        raise ArgumentError(
            f"{caller}: a chunk has the shape {array.shape}, where its Dask array declares {declared}. "
            "Correct the chunks in the call that made the array."
        )
    return array if part is None else array[part]


def exactly(values: np.ndarray, dtype: np.dtype) -> np.ndarray | None:
    """*values* in another dtype, or *None* if that would change one of them."""
    if values.dtype == dtype:
        return values
    if (
        values.dtype.kind not in "biufc"
        or dtype.kind not in "biufc"
        or (values.dtype.kind == "c") > (dtype.kind == "c")
    ):
        return None
    with np.errstate(all="ignore"):
        cast = values.astype(dtype)
        is_same = (cast == values) | ((cast != cast) & (values != values))
        for whole, other in [(values, cast), (cast, values)]:
            if whole.dtype.kind in "iu" and other.dtype.kind in "fc":  # NumPy has compared those as rounded floats
                is_same &= (other.real.astype(whole.dtype) == whole) & (other.real != np.iinfo(whole.dtype).max + 1.0)
    return cast if is_same.all() else None


def in_one_dtype(caller: str, arrays: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
    """In a dtype that holds all of their values."""
    dtypes = list(dict.fromkeys(x.dtype for x in arrays))
    if len(dtypes) <= 1:
        return arrays
    for dtype in (np.result_type(*dtypes), *dtypes) if all(t.kind in "biufc" for t in dtypes) else ():
        cast = [y for x in arrays if (y := exactly(x, dtype)) is not None]
        if len(cast) == len(arrays):
            return cast
    raise mixed_dtypes(caller, dtypes, "none of them holds all of the values")


def mixed_dtypes(caller: str, dtypes: Sequence[np.dtype], problem: str) -> DtypeError:
    names = ", ".join(sorted({dtype.name for dtype in dtypes}))
    return DtypeError(
        f"{caller}: the chunks of one array have the dtypes {names}, and {problem}. "
        "Give them one, as in x.map_blocks(lambda b: b.astype(float), dtype=float)."
    )


def cells(chunks: Chunks) -> Iterator[tuple[tuple[int, ...], Box]]:
    """The number and the place of each block, in C order."""
    places = [[slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))] for sizes in chunks]
    return zip(product(*(range(len(sizes)) for sizes in chunks)), product(*places), strict=True)


def shape_of(box: Box) -> Shape:
    return tuple(part.stop - part.start for part in box)


def assembled(caller: str, chunks: Chunks, blocks: Sequence[Any]) -> np.ndarray:
    """One array from all of its blocks, which come in C order."""
    boxes = [box for _, box in cells(chunks)]
    arrays = [arrived(caller, shape_of(box), None, block) for box, block in zip(boxes, blocks, strict=True)]
    filled = [(box, x) for box, x in zip(boxes, arrays, strict=True) if x.size]
    shape = tuple(map(sum, chunks))
    if len(filled) <= 1:
        return filled[0][1] if filled else np.empty(shape, arrays[0].dtype)
    data = in_one_dtype(caller, [np.ma.filled(x, 0) for _, x in filled])
    whole = np.empty(shape, data[0].dtype)
    mask = np.zeros(shape, bool) if any(map(has_masked, arrays)) else None
    for (box, x), values in zip(filled, data, strict=True):
        whole[box] = values
        if mask is not None:
            mask[box] = np.ma.getmask(x)
    return whole if mask is None else np.ma.MaskedArray(whole, mask)


def common_chunks(arrays: Sequence[Any], shape: Shape) -> Chunks:
    """Blocks of *shape* that each lie within one chunk of every array. Empty chunks stay."""
    result = []
    for axis in range(-len(shape), 0):
        whole = [x.chunks[axis] for x in arrays if x.ndim >= -axis and x.shape[axis] == shape[axis]]
        ends = sorted(reduce(or_, (Counter(accumulate(sizes)) for sizes in whole)).elements())
        result.append(tuple(high - low for low, high in pairwise([0, *ends])))
    return tuple(result)


class _Source(NamedTuple):
    """Where a block of the common chunks lies in an array, along one axis."""

    number: int
    length: int
    part: slice


def _sources(own: tuple[int, ...], common: tuple[int, ...]) -> list[_Source]:
    if sum(own) != sum(common):  # the axis is broadcast
        return [_Source(own.index(1), 1, slice(0, 1))] * len(common)
    ends, number, found = list(accumulate(own)), -1, []
    for low, high in pairwise(accumulate(common, initial=0)):
        is_next = low == high and ends[number + 1 : number + 2] == [high]  # each empty chunk is read too
        number = number + 1 if is_next else max(bisect_left(ends, high), number)
        start = ends[number] - own[number]
        found.append(_Source(number, own[number], slice(low - start, high - start)))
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
        by_axis = list(map(_sources, x.chunks, chunks[skipped:]))

        def task(block: tuple[int, ...]) -> Any:
            sources = [along[k] for along, k in zip(by_axis, block[skipped:], strict=True)]
            key, declared = (x.name, *(s.number for s in sources)), tuple(s.length for s in sources)
            if shape_of(part := tuple(s.part for s in sources)) == declared:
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


def computed(caller: str, x: Any) -> np.ndarray:
    """A Dask array in memory, with the values and the masks of its chunks."""
    x = as_dask(caller, x)
    whole = assembled(caller, x.chunks, dask.compute(*x.to_delayed().flat))
    return whole if prod(x.shape) else whole.astype(x.dtype)
