"""The array functions on Dask arrays. Each chunk gives its winners with their global indices, and a tree merges them.

A partial result is a record array, with the field "index" and a field for the values of each operand.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from math import prod
from operator import getitem
from typing import Any

import dask
import dask.array as da
import numpy as np

from argred.arrays.elements import Elements, checked_ranking, common_shape, given_operands, with_scalars_typed
from argred.arrays.host import check_found, merge_results, reduce_part
from argred.arrays.kernels import Ranking
from argred.arrays.layout import buffer_names
from argred.arrays.lines import check_k, check_unmasked
from argred.arrays.nearest import check_search, distance_dtype, search
from argred.arrays.places import HostPlace
from argred.arrays.request import Request, make_request
from argred.arrays.shuffling import Preshuffled
from argred.arrays.topk import in_index_order, merge_top, top_k
from argred.errors import ArgumentError
from argred.ordering import check_ties
from argred.runtime.memory import host_runner


def _elements(function: str, a: Any, ties: str, order: Any, caller: str) -> Elements:
    check_ties(ties)
    operands = [_as_dask(caller, x) for x in with_scalars_typed(given_operands(caller, a, order))]
    ranking = checked_ranking(function, ties, tuple(x.dtype for x in operands), order, caller)
    shape = common_shape(caller, operands)
    if any(_is_masked(x) and x.shape != shape for x in operands):
        raise ArgumentError(
            f"{caller}: Dask drops the mask of an operand that it broadcasts. Give it the shape {shape}."
        )
    return Elements(ranking, operands, shape)


def _as_dask(caller: str, x: Any) -> Any:
    x = da.asanyarray(x)
    if any(length != length for length in x.shape):
        raise ArgumentError(
            f"{caller}: the sizes of the chunks are unknown. Call the array's compute_chunk_sizes first."
        )
    return x


def _is_masked(x: Any) -> bool:
    return isinstance(x._meta, np.ma.MaskedArray)


def _record(dtypes: Sequence[np.dtype]) -> np.dtype:
    return np.dtype(list(zip(buffer_names(0, len(dtypes)), (np.intp, *dtypes), strict=True)))


def _packed(fields: Sequence[np.ndarray]) -> np.ndarray:
    result = np.empty(fields[0].shape, _record([field.dtype for field in fields[1:]]))
    for name, field in zip(result.dtype.names or (), fields, strict=True):
        result[name] = field
    return result


def _unpacked(records: np.ndarray) -> list[np.ndarray]:
    return [records[name].copy() for name in records.dtype.names or ()]


def _typed(dtype: np.dtype, ndim: int) -> dict[str, Any]:
    """With these, Dask does not try a function out."""
    return {"dtype": dtype, "meta": np.empty((0,) * ndim, dtype)}


def _fields(records: Any, n_values: int) -> tuple[list[Any], Any]:
    index, *values = (
        records.map_blocks(getitem, name, **_typed(records.dtype[name], records.ndim))
        for name in buffer_names(0, n_values)
    )
    return values, index


def _tree(records: Any, merge: Any, axes: tuple[int, ...], **options: Any) -> Any:
    """Dask joins neighbouring partial results along the axes, in order, and hands them to *merge*."""
    typed = _typed(records.dtype, records.ndim)
    return da.reduction(records, _unchanged, merge, axis=axes, keepdims=True, concatenate=True, **typed, **options)


def _unchanged(records: np.ndarray, **_: Any) -> np.ndarray:
    return records


def reduce(
    function: str, a: Any, axis: Any, keepdims: bool, where: Any, ties: str, return_value: bool, order: Any
) -> tuple[list[Any], Any]:
    ranking, arrays, shape = _elements(function, a, ties, order, function)
    request, is_masked = make_request(ranking, shape, axis, keepdims=True), any(map(_is_masked, arrays))
    if request.n_candidates == 0:
        raise ArgumentError(f"attempt to get {function} of an empty sequence: the shape is {shape}.")
    if where is not None:
        where = _as_dask(function, where)
        request.check_mask(where)
        arrays.append(da.ma.filled(where, False) if _is_masked(where) else where)
    arrays = da.broadcast_arrays(*arrays)
    chunks = [(1,) * len(sizes) if k in request.axes else sizes for k, sizes in enumerate(arrays[0].chunks)]
    typed = _typed(_record(ranking.dtypes), len(shape))
    records = da.map_blocks(partial(_reduce_chunk, request), *arrays, chunks=tuple(chunks), **typed)
    if request.axes:
        records = _tree(records, partial(_merge, request), request.axes)
    records = records.map_blocks(partial(_checked, function, is_masked or where is not None), **typed)
    values, index = _fields(records, len(ranking.dtypes) * return_value)
    index, *values = (x if keepdims else x.squeeze(request.axes) for x in (index, *values))
    return values, index


def _reduce_chunk(request: Request, *chunks: Any, block_info: Any = None) -> np.ndarray:
    count, corner = len(request.ranking.dtypes), (low for low, _ in block_info[0]["array-location"])
    first = sum(low * step for low, step in zip(corner, request.steps, strict=True))
    arrays = list(map(np.asanyarray, chunks))
    where = arrays[count] if len(arrays) > count else None
    return _packed(reduce_part(request._replace(shape=arrays[0].shape), arrays[:count], where, first))


def _merge(request: Request, records: np.ndarray, **_: Any) -> np.ndarray:
    axes = request.axes
    shape = tuple(1 if k in axes else length for k, length in enumerate(records.shape))
    if not prod(shape):
        return np.empty(shape, records.dtype)
    fields = _unpacked(np.moveaxis(records, axes, range(len(axes))).reshape(-1, prod(shape)))
    merge_results(host_runner(None, ()), request.ranking, fields)
    return _packed([field[0].reshape(shape) for field in fields])


def _checked(function: str, is_masked: bool, records: np.ndarray) -> np.ndarray:
    check_found(function, is_masked, records["index"])
    return records


def topk(function: str, a: Any, k: Any, axis: Any, ties: str, order: Any) -> tuple[list[Any], Any]:
    ranking, arrays, shape = _elements(function, a, ties, order, "topk")
    axes, n_operands = make_request(ranking, shape, axis, keepdims=False).axes, len(arrays)
    masks = [da.ma.getmaskarray(x) for x in arrays if _is_masked(x)]
    arrays = da.broadcast_arrays(*(da.ma.getdata(x) if _is_masked(x) else x for x in arrays), *masks)
    ranking, axis = ranking.with_masks(len(masks)), min(axes, default=len(shape))
    if len(axes) != 1:
        others = [j for j in range(len(shape)) if j not in axes]
        lengths = [shape[j] for j in others]
        lengths.insert(axis, prod(shape[j] for j in axes))
        arrays = [x.transpose(*others[:axis], *axes, *others[axis:]).reshape(lengths) for x in arrays]
    k = check_k("topk", k, arrays[0].shape[axis], "the length of the axis")
    chunks = [tuple(min(n, k) for n in sizes) if j == axis else sizes for j, sizes in enumerate(arrays[0].chunks)]
    typed = _typed(_record(ranking.dtypes), len(chunks))
    records = da.map_blocks(partial(_top_of_chunk, ranking, k, axis), *arrays, chunks=tuple(chunks), **typed)
    records = _tree(records, partial(_merge_top, ranking, k), (axis,), output_size=k)
    return _fields(records.map_blocks(partial(_best_first, ranking, n_operands, axis), **typed), n_operands)


def _top_of_chunk(ranking: Ranking, k: int, axis: int, *chunks: Any, block_info: Any = None) -> np.ndarray:
    elements = Elements(ranking, list(map(np.asarray, chunks)), chunks[0].shape)
    values, index = top_k(HostPlace(None, (), elements.operands), elements, min(k, elements.shape[axis]), axis)
    return in_index_order(ranking, axis, _packed([index + block_info[0]["array-location"][axis][0], *values]))


def _merge_top(ranking: Ranking, k: int, records: np.ndarray, axis: tuple[int], **_: Any) -> np.ndarray:
    merged = merge_top(HostPlace(None, ()), ranking, _unpacked(records), k, axis[0])
    return in_index_order(ranking, axis[0], _packed(merged))


def _best_first(ranking: Ranking, n_operands: int, axis: int, records: np.ndarray) -> np.ndarray:
    check_unmasked("topk", _unpacked(records)[1 + n_operands :])
    return in_index_order(ranking, axis, records)


def nearest(points: Any, centers: Any, k: Any, metric: str, ties: str, return_value: bool) -> tuple[list[Any], Any]:
    points = _as_dask("nearest", points)
    if isinstance(centers, da.Array):
        centers = _as_dask("nearest", centers)
    elif isinstance(centers, Preshuffled):
        centers = centers.unshuffle()
    centers = (
        centers.get()
        if hasattr(centers, "queue")
        else centers
        if isinstance(centers, da.Array)
        else np.asanyarray(centers)
    )
    k = check_search(points, centers, k, metric, ties)
    points = points.rechunk({1: -1})
    typed = _typed(_record([distance_dtype(points.dtype, centers.dtype)]), 2)
    work = partial(_search_chunk, k, metric, ties)
    records = da.map_blocks(work, points, dask.delayed(centers), chunks=(points.chunks[0], (k,)), **typed)
    return _fields(records[:, 0] if k == 1 else records, int(return_value))


def _search_chunk(k: int, metric: str, ties: str, points: Any, centers: Any) -> np.ndarray:
    check_search(points, centers, k, metric, ties)
    value, index = search(HostPlace(None, (), [points]), points, centers, k, metric, ties, True)
    return _packed([index, value]).reshape(len(points), k)
