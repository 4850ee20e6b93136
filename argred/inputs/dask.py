"""Dask arrays, whose chunks are read as they really arrive.

Dask never checks a declared dtype, shape or ``_meta``. Its own ways to broadcast, join and reshape chunks go by
those, or by the first chunk, and so cast values and drop masks. Nothing here uses them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise, product
from math import isnan
from typing import Any

import dask
import dask.array as da
import numpy as np

from argred.backends import DeviceArray, download
from argred.errors import ArgumentError, DtypeError
from argred.inputs.casts import in_common_dtype, zero_filled
from argred.inputs.host import Box, has_masked
from argred.inputs.lists import with_inner_masks
from argred.inputs.views import Shape, dense_strides

#: The lengths of the chunks along each axis. An unknown one is NaN, and so is all that is computed from it.
Chunks = tuple[tuple[Any, ...], ...]


def as_dask(caller: str, x: Any, *, may_be_unsized: bool = False) -> Any:
    """*x* as a Dask array. The sizes of its chunks are known, unless it *may_be_unsized*."""
    if getattr(da, "array_expr_enabled", bool)():
        raise ArgumentError(
            f"{caller}: Dask's array.query-planning is on, and its arrays take no graph from outside. "
            "Turn that setting off before dask.array is imported."
        )
    x = da.asanyarray(with_inner_masks(x))
    if not may_be_unsized and isnan(sum(x.shape)):
        raise ArgumentError(
            f"{caller}: the sizes of the chunks are unknown. Call the array's compute_chunk_sizes first."
        )
    return x


def stand_in_shapes(caller: str, arrays: Sequence[Any]) -> list[Shape]:
    """The shapes of arrays that go together, with 2 for an unknown length. There, their chunks have to pair up."""
    for k in {k for x in arrays for k in range(-x.ndim, 0) if isnan(x.shape[k])}:
        along = [x for x in arrays if x.ndim >= -k and x.shape[k] != 1]
        if len({x.numblocks[k] if isnan(x.shape[k]) else 0 for x in along}) > 1:
            raise ArgumentError(
                f"{caller}: the sizes of some chunks are unknown, and the other arrays are not cut in the same way. "
                "Call compute_chunk_sizes first."
            )
    return [tuple(2 if isnan(n) else n for n in x.shape) for x in arrays]


def _is_as_declared(declared: Sequence[Any], real: Shape) -> bool:
    """Is the *real* shape one that was *declared*?"""
    return len(declared) == len(real) and all(isnan(n) or n == m for n, m in zip(declared, real, strict=True))


def arrived(caller: str, declared: Shape, part: Box | None, chunk: Any) -> np.ndarray:
    """A chunk as a NumPy array with its own dtype and mask, or a part of that."""
    problem = f"{caller}: a chunk is a {type(chunk).__name__}, which NumPy does not take as an array. Convert it first."
    try:
        array = download(chunk) if isinstance(chunk, DeviceArray) else np.asanyarray(chunk)
    except (TypeError, ValueError, RuntimeError) as error:
        raise DtypeError(problem) from error
    if array.dtype == object and not isinstance(chunk, np.ndarray):
        raise DtypeError(problem)
    if not _is_as_declared(declared, array.shape):
        raise ArgumentError(
            f"{caller}: a chunk has the shape {array.shape}, where its Dask array declares {declared}. "
            "Correct the chunks in the call that made the array."
        )
    return array if part is None else array[part]


def in_one_dtype(caller: str, arrays: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
    """Chunks, converted to one dtype that holds all of their values."""
    if (cast := in_common_dtype(arrays)) is None:
        raise mixed_dtypes(caller, [x.dtype for x in arrays], "none of them holds all of the values")
    return cast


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


def assembled(caller: str, chunks: Chunks, blocks: Sequence[Any]) -> np.ndarray:
    """One array from all of its blocks, which come in C order."""
    arrays = [arrived(caller, shape, None, block) for shape, block in zip(product(*chunks), blocks, strict=True)]
    if isnan(sum(map(sum, chunks))):  # the first block in each layer tells its size
        steps = dense_strides(list(map(len, chunks)))
        sizes = ([arrays[i * steps[k]].shape[k] for i in range(len(along))] for k, along in enumerate(chunks))
        return assembled(caller, tuple(map(tuple, sizes)), arrays)
    boxes = [box for _, box in cells(chunks)]
    filled = [(box, x) for box, x in zip(boxes, arrays, strict=True) if x.size]
    shape = tuple(map(sum, chunks))
    if len(filled) <= 1:
        return filled[0][1] if filled else np.empty(shape, arrays[0].dtype)
    data = in_one_dtype(caller, [zero_filled(x) for _, x in filled])
    whole = np.empty(shape, data[0].dtype)
    mask = np.zeros(shape, bool) if any(map(has_masked, arrays)) else None
    for (box, x), values in zip(filled, data, strict=True):
        whole[box] = values
        if mask is not None:
            mask[box] = np.ma.getmask(x)
    return whole if mask is None else np.ma.MaskedArray(whole, mask)


def computed(caller: str, x: Any) -> np.ndarray:
    """A Dask array in memory, with the values and the masks of its chunks."""
    x = as_dask(caller, x, may_be_unsized=True)
    whole = assembled(caller, x.chunks, dask.compute(*x.to_delayed().flat))
    return whole if whole.size else whole.astype(x.dtype)
