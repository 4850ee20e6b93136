"""The array functions on Dask arrays. Each chunk gives its winners with their global indices, and a tree merges them.

What an array declares serves to refuse a mistake early, and to declare the result. Every task goes by what arrives.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple
from uuid import uuid4

import dask.array as da
import numpy as np
from pyopencl.array import Array

from argred.arrays.chunks import Box, Shape
from argred.arrays.elements import (
    Elements,
    as_array,
    checked_ranking,
    common_shape,
    elements_of,
    given_operands,
    with_scalars_typed,
)
from argred.arrays.host import check_found, merge_results, reduce_part
from argred.arrays.kernels import ReductionSpec
from argred.arrays.lines import check_k, check_unmasked, joined
from argred.arrays.nearest import check_search, distance_dtype, search
from argred.arrays.places import HostPlace
from argred.arrays.request import Request, make_request
from argred.arrays.shuffling import Preshuffled
from argred.arrays.topk import in_whole, merge_top, unchecked_top_k
from argred.distributed.blocks import (
    Chunks,
    Graph,
    Key,
    as_dask,
    cells,
    common_chunks,
    computed,
    exactly,
    in_one_dtype,
    mixed_dtypes,
    shape_of,
)
from argred.errors import ArgumentError
from argred.ordering import check_ties
from argred.orders import Order
from argred.runtime.memory import download, host_runner

__all__ = ["computed", "nearest", "reduce", "topk"]


class _Found(NamedTuple):
    """A partial result. *None* stands for that of an empty chunk, whose dtype must not count."""

    indices: np.ndarray
    values: list[np.ndarray]  # of each operand, and 0 where there is no candidate
    hidden: np.ndarray | None = None  # where there is none, if a mask had a part in it


class _Call(NamedTuple):
    """All that a task knows of the call, besides its chunks."""

    caller: str
    function: str
    ties: str
    order: Order | None
    floats: tuple[float | None, ...]  # the operands that are Python's floats, whose dtype follows the others'

    def elements(self, box: Box, chunks: Sequence[np.ndarray]) -> Elements:
        operands = tuple(x if number is None else number for number, x in zip(self.floats, chunks, strict=False))
        given = operands if len(operands) > 1 else operands[0]
        return elements_of(self.function, given, self.ties, self.order, self.caller)._replace(shape=shape_of(box))

    def merging(self, parts: Sequence[_Found]) -> tuple[ReductionSpec, list[Sequence[np.ndarray]]]:
        """The ranking of these partial results, and for each operand their values in its dtype."""
        fields: list[Sequence[np.ndarray]] = list(zip(*(part.values for part in parts), strict=True))
        for field in fields if self.order else ():
            if len({x.dtype for x in field}) > 1:
                raise mixed_dtypes(self.caller, [x.dtype for x in field], "an Order may rank each of those differently")
        fields = [in_one_dtype(self.caller, field) for field in fields]
        return ReductionSpec(self.function, self.ties, tuple(field[0].dtype for field in fields), self.order), fields


def _declared(caller: str, function: str, a: Any, ties: str, order: Any) -> tuple[_Call, Elements]:
    check_ties(ties)
    given = given_operands(caller, a, order)
    operands = [as_dask(caller, x) for x in with_scalars_typed(given)]
    ranking = checked_ranking(function, ties, tuple(x.dtype for x in operands), order, caller)
    call = _Call(caller, function, ties, order, tuple(x if type(x) is float else None for x in given))
    return call, Elements(ranking, operands, common_shape(caller, operands))


def _merged(
    graph: Graph, shape: Shape, axes: tuple[int, ...], work: Callable[..., Any], merge: Callable[..., Any]
) -> tuple[list[tuple[int, ...]], list[Key]]:
    """Run *work* on each block, and *merge* along *axes*. Returns the other axes' chunks, and a key for each block."""
    chunks, rows = common_chunks(graph.arrays, shape), defaultdict(list)
    readers = [graph.reader(x, chunks) for x in graph.arrays]
    for block, box in cells(chunks):
        row = tuple(number for k, number in enumerate(block) if k not in axes)
        rows[row].append(graph.add((partial(work, box), *(read(block) for read in readers))))
    return [sizes for k, sizes in enumerate(chunks) if k not in axes], [graph.tree(merge, k) for k in rows.values()]


def _results(
    graph: Graph, chunks: Chunks, keys: Sequence[Key], dtypes: Sequence[np.dtype], finish: Callable[..., np.ndarray]
) -> tuple[list[Any], Any]:
    """Arrays of values and of indices. *finish* checks a partial result, and lays one of its arrays out."""
    shapes = [shape_of(box) for _, box in cells(chunks)]
    first = next((key for key, shape in zip(keys, shapes, strict=True) if prod(shape)), keys[0])
    real = [graph.add((partial(_result_dtype, k, dtype), first)) for k, dtype in enumerate(dtypes)]

    def array(label: str, operand: int | None, declared: Any, *more: Key) -> Any:
        block = partial(_result_block, graph.caller, finish, operand)
        return graph.array(
            label,
            chunks,
            declared,
            [(partial(block, shape), key, *more) for shape, key in zip(shapes, keys, strict=True)],
        )

    return [array(f"values{k}", k, dtype, real[k]) for k, dtype in enumerate(dtypes)], array("index", None, np.intp)


def _result_dtype(operand: int, declared: np.dtype, first: _Found | None) -> np.dtype:
    """Dask casts every block to the dtype of the first when it joins them, so that one decides for all."""
    if first is None:
        return declared
    values = first.values[operand]
    return declared if np.can_cast(values.dtype, declared) and exactly(values, declared) is not None else values.dtype


def _result_block(
    caller: str, finish: Callable[..., np.ndarray], operand: int | None, shape: Shape, found: _Found | None,
    dtype: Any = np.intp,
) -> np.ndarray:  # fmt: skip
    if found is None:
        return np.empty(shape, dtype)
    array = finish(found, found.indices if operand is None else found.values[operand]).reshape(shape)
    if (result := exactly(array, np.dtype(dtype))) is None:
        raise mixed_dtypes(caller, [array.dtype, dtype], f"{dtype} does not hold all of the values")
    return result


def reduce(
    function: str, a: Any, axis: Any, keepdims: bool, where: Any, ties: str, return_value: bool, order: Any
) -> tuple[list[Any], Any]:
    call, (ranking, arrays, shape) = _declared(function, function, a, ties, order)
    request = make_request(ranking, shape, axis, keepdims=True)
    if request.n_candidates == 0:
        raise ArgumentError(f"attempt to get {function} of an empty sequence: the shape is {shape}.")
    if where is not None:
        arrays.append(as_dask(function, where))
        request.check_mask(arrays[-1])
    graph = Graph(function, arrays, call, request.axes, bool(keepdims), return_value)
    chunks, keys = _merged(graph, shape, request.axes, partial(_reduce_chunk, call, request), partial(_merge, call))
    for k in request.axes if keepdims else ():
        chunks.insert(k, (1,))
    return _results(graph, tuple(chunks), keys, ranking.dtypes * return_value, partial(_if_found, function))


def _reduce_chunk(call: _Call, request: Request, box: Box, *chunks: np.ndarray) -> _Found | None:
    if not prod(shape_of(box)):
        return None
    ranking, operands, shape = call.elements(box, chunks)
    first = sum(part.start * step for part, step in zip(box, request.steps, strict=True))
    where = chunks[-1] if len(chunks) > len(operands) else None
    index, *values = reduce_part(request._replace(ranking=ranking, shape=shape), operands, where, first)
    is_masked, is_missing = where is not None or any(map(np.ma.isMaskedArray, operands)), index < 0
    for value in values:
        value[is_missing] = 0
    return _Found(index, values, is_missing if is_masked else None)


def _merge(call: _Call, given: list[_Found | None]) -> _Found | None:
    parts = [part for part in given if part is not None]
    if not parts:
        return None
    is_masked = any(part.hidden is not None for part in parts)
    parts = [part for part in parts if part.indices.max() >= 0] or parts[:1]
    ranking, fields = call.merging(parts)
    stacks = [np.stack(field) for field in ([part.indices for part in parts], *fields)]
    if len(parts) > 1:
        merge_results(host_runner(None, ()), ranking, stacks)
    index, *values = (stack[0, ...].copy() for stack in stacks)
    return _Found(index, values, index < 0 if is_masked else None)


def _if_found(function: str, found: _Found, array: np.ndarray) -> np.ndarray:
    check_found(function, found.hidden is not None, found.indices)
    return array


def topk(function: str, a: Any, k: Any, axis: Any, ties: str, order: Any) -> tuple[list[Any], Any]:
    call, (ranking, arrays, shape) = _declared("topk", function, a, ties, order)
    axes = make_request(ranking, shape, axis, keepdims=False).axes
    _, lengths, axis = joined(shape, axes)
    k = check_k("topk", k, lengths[axis], "the length of the axis")
    graph, work = Graph("topk", arrays, call, axes, k), partial(_top_of_chunk, call, k, shape, axes)
    chunks, keys = _merged(graph, shape, axes, work, partial(_merge_top, call, k))
    chunks.insert(axis, (k,))
    return _results(graph, tuple(chunks), keys, ranking.dtypes, partial(_if_unmasked, axis))


def _top_of_chunk(
    call: _Call, k: int, whole: Shape, axes: tuple[int, ...], box: Box, *chunks: np.ndarray
) -> _Found | None:
    """The best come along the last axis. Where candidates are lacking, the last indices are -1."""
    if not k * prod(shape_of(box)):
        return None
    elements, along = call.elements(box, chunks).with_masks_apart(), tuple(box[j] for j in axes)
    values, index = unchecked_top_k(
        HostPlace(None, (), elements.operands), elements, min(k, prod(shape_of(along))), axes
    )
    index, *values = (np.moveaxis(x, min(axes, default=-1), -1) for x in (index, *values))
    for value in values if elements.is_masked else ():
        value[index < 0] = 0
    return _Found(in_whole(index, along, tuple(whole[j] for j in axes)), values)


def _merge_top(call: _Call, k: int, given: list[_Found | None]) -> _Found | None:
    parts = [part for part in given if part is not None]
    if len(parts) <= 1:
        return parts[0] if parts else None
    ranking, fields = call.merging(parts)
    lists = [[part.indices, *values] for part, *values in zip(parts, *fields, strict=True)]
    index, *values = merge_top(HostPlace(None, ()), ranking, lists, k)
    return _Found(index, values)


def _if_unmasked(axis: int, found: _Found, array: np.ndarray) -> np.ndarray:
    check_unmasked("topk", True, found.indices)
    return np.moveaxis(array, -1, axis)


def nearest(points: Any, centers: Any, k: Any, metric: str, ties: str, return_value: bool) -> tuple[list[Any], Any]:
    points, is_lazy = as_dask("nearest", points), isinstance(centers, da.Array)
    centers = centers.unshuffle() if isinstance(centers, Preshuffled) else centers
    if is_lazy:
        centers = as_dask("nearest", centers)
    else:
        centers = download(centers) if isinstance(centers, Array) else as_array(centers)
    k = check_search(points, centers, k, metric, ties)
    # Centres in memory are not hashed, which would take as long as a search for some points.
    graph = Graph("nearest", [points, *[centers] * is_lazy], k, metric, ties, return_value, is_lazy or uuid4())
    shared, work = graph.add(graph.whole(centers) if is_lazy else centers), partial(_search_chunk, k, metric, ties)
    keys = [graph.add((work, graph.whole(points, rows), shared)) for rows in range(points.numblocks[0])]
    chunks = (points.chunks[0],) if k == 1 else (points.chunks[0], (k,))
    return _results(graph, chunks, keys, [distance_dtype(points.dtype, centers.dtype)] * return_value, _as_it_is)


def _search_chunk(k: int, metric: str, ties: str, points: np.ndarray, centers: np.ndarray) -> _Found | None:
    if not k * len(points):
        return None
    check_search(points, centers, k, metric, ties)
    value, index = search(HostPlace(None, (), [points, centers]), points, centers, k, metric, ties, True)
    return _Found(index, [value])


def _as_it_is(_: _Found, array: np.ndarray) -> np.ndarray:
    return array
