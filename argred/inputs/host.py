"""NumPy arrays: the memory behind them, cutting them into boxes, and copying those that a kernel cannot read."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from math import inf, prod
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from argred.backends.base import LINE_BYTES
from argred.inputs.budget import budget_for, drop_pages, map_behind
from argred.inputs.views import Shape

#: A rectangular part of an array.
Box = tuple[slice, ...]

PIECE_BYTES = 1 << 22  # what NumPy copies or checks at a time


def aligned_empty(shape: Shape, dtype: np.dtype) -> np.ndarray:
    """A new array that starts at the start of a line."""
    memory = np.empty(prod(shape) * dtype.itemsize + LINE_BYTES, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % LINE_BYTES)


def memory_behind(view: np.ndarray, *, from_line_start: bool = False) -> tuple[np.ndarray, int]:
    """The contiguous memory that *view* spans, and the offset of its first element in that, in bytes.

    The start of a line lies in the same page, so it is readable.
    """
    if view.flags.c_contiguous and not from_line_start:
        return view, 0
    low, high = byte_bounds(view)
    if from_line_start and not low % view.itemsize:
        low -= low % LINE_BYTES
    interface = {"data": (low, not view.flags.writeable), "shape": ((high - low) // view.itemsize,), "version": 3}
    memory = SimpleNamespace(__array_interface__={**interface, "typestr": view.dtype.str}, keeps_alive=view)
    return np.asarray(memory), view.ctypes.data - low


def span(view: np.ndarray) -> int:
    """The bytes from the lowest element of a view to the end of its highest."""
    low, high = byte_bounds(view)
    return high - low


def footprint(view: np.ndarray) -> int:
    """The memory that it takes to read *view*. Wide gaps count only in a file, where they come in with the pages."""
    if view.flags.forc:
        return view.nbytes
    reach = span(view)
    return view.nbytes if reach > 4 * view.nbytes and map_behind(view) is None else reach


def is_addressable(view: np.ndarray) -> bool:
    """Can a kernel read *view* where it lies?"""
    flags = view.flags
    return flags.aligned and view.dtype.isnative and (flags.forc or not any(s % view.itemsize for s in view.strides))


def shrunk(views: Sequence[np.ndarray], tile: Shape, axes: Iterable[int], max_bytes: float, max_size: float) -> Shape:
    """*tile*, cut along *axes* until it has *max_size* elements at most, and takes *max_bytes* of each view at most."""
    lengths, axes = list(tile), list(axes)
    while long_axes := [k for k in axes if lengths[k] > 1]:
        widest = max((view[tuple(map(slice, lengths))] for view in views), key=footprint)
        by_bytes, by_size = footprint(widest) / max_bytes, prod(lengths) / max_size
        if max(by_bytes, by_size) <= 1:
            break
        # A cut across the longest stride keeps each part together. A broadcast axis takes work but no bytes.
        axis = max(long_axes, key=lambda k: abs(widest.strides[k]) or (inf if by_size > by_bytes else 0))
        lengths[axis] = even_step(views[0].shape[axis], lengths[axis] / max(by_bytes, by_size))
    return tuple(lengths)


def even_step(length: int, most: float, multiple: int = 1) -> int:
    """The size of even parts of *length*. It is a *multiple*, and *most* at most unless that is below one multiple."""
    units = -(-length // multiple)
    count = -(-units // max(int(most) // multiple, 1))
    return -(-units // count) * multiple


def boxes(shape: Shape, tile: Shape, inner: Sequence[int] = ()) -> Iterator[Box]:
    """The boxes of the shape *tile* that cover *shape*. They come in C order, but with the axes *inner* innermost."""
    order = sorted(range(len(shape)), key=inner.__contains__)
    cuts = ([slice(first, min(first + tile[k], shape[k])) for first in range(0, shape[k], tile[k])] for k in order)
    return (tuple(box[order.index(k)] for k in range(len(shape))) for box in product(*cuts))


def shape_of(box: Box) -> Shape:
    return tuple(part.stop - part.start for part in box)


def pieces(*views: np.ndarray) -> Iterator[Any]:
    """Subscripts that take NumPy through views of one shape, without a large temporary or many pages of a file."""
    shape, max_bytes = views[0].shape, min(budget_for(views) / 2, PIECE_BYTES)
    is_small = views[0].size <= max_bytes and max(map(footprint, views)) <= max_bytes
    for box in [...] if is_small else boxes(shape, shrunk(views, shape, range(len(shape)), max_bytes, max_bytes)):
        yield box
        drop_pages(view[box] for view in views)


def has_masked(array: Any) -> bool:
    """Does a NumPy mask hide any element of *array*?"""
    if not isinstance(array, np.ma.MaskedArray):
        return False
    mask: Any = array.mask
    return mask is not np.ma.nomask and mask.dtype == bool and any(mask[box].any() for box in pieces(mask))


def copy_into(target: np.ndarray, view: np.ndarray) -> np.ndarray:
    """Fill *target* and return it. That is done in pieces, between which Ctrl-C gets through."""
    for box in [...] if view.nbytes <= PIECE_BYTES and map_behind(view) is None else pieces(view):
        target[box] = view[box]
    return target


def dense_copy(view: np.ndarray, order: Any = "C") -> np.ndarray:
    """A copy in the host's byte order."""
    return copy_into(np.empty_like(view, view.dtype.newbyteorder("="), order), view)
