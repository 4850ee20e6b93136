"""Cut host arrays into chunks that keep to a bound on memory, whatever their strides."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from math import inf, prod
from typing import Any

import numpy as np

from argred.arrays.layout import merge_rows
from argred.runtime.memory import span
from argred.runtime.streaming import budget_for, drop_pages, map_behind

Shape = tuple[int, ...]
Box = tuple[slice, ...]

_PIECE_BYTES = 1 << 22  # what NumPy copies or checks at a time


def extent(view: np.ndarray) -> int:
    """The memory that it takes to read *view*. Wide gaps count only in a file, where they come in with the pages."""
    if view.flags.forc:
        return view.nbytes
    reach = span(view)
    return view.nbytes if reach > 4 * view.nbytes and map_behind(view) is None else reach


def is_plain(view: np.ndarray) -> bool:
    """Can a kernel read *view* where it lies?"""
    return view.dtype.isnative and view.flags.aligned and not any(step % view.itemsize for step in view.strides)


def is_dense(view: np.ndarray) -> bool:
    """Is it plain, and without gaps? This is quicker to tell."""
    flags = view.flags
    return flags.forc and flags.aligned and view.dtype.isnative


def outermost(view: np.ndarray, axes: Iterable[int], *, repeats_first: bool) -> int:
    """The axis to cut: with the longest stride, each chunk stays together. A broadcast axis takes work but no bytes."""
    return max(axes, key=lambda k: abs(view.strides[k]) or (inf if repeats_first else 0))


def shrunk(views: Sequence[np.ndarray], tile: Shape, axes: Iterable[int], max_bytes: float, max_size: float) -> Shape:
    """*tile*, cut along *axes* until it has *max_size* elements at most, and takes *max_bytes* of each view at most."""
    lengths, axes = list(tile), list(axes)
    while long_axes := [k for k in axes if lengths[k] > 1]:
        widest = max((view[tuple(map(slice, lengths))] for view in views), key=extent)
        by_bytes, by_size = extent(widest) / max_bytes, prod(lengths) / max_size
        if max(by_bytes, by_size) <= 1:
            break
        axis = outermost(widest, long_axes, repeats_first=by_size > by_bytes)
        lengths[axis] = max(int(lengths[axis] / max(by_bytes, by_size)), 1)
    return tuple(lengths)


def even_step(length: int, most: float, multiple: int = 1) -> int:
    """The size of even parts of *length*. It is a *multiple*, and *most* at most unless that is below one multiple."""
    units = -(-length // multiple)
    count = -(-units // max(int(most) // multiple, 1))
    return -(-units // count) * multiple


def slices(length: int, most: float, multiple: int = 1) -> list[slice]:
    """Those parts."""
    if length <= most:
        return [slice(0, length)]
    step = even_step(length, most, multiple)
    return [slice(first, min(first + step, length)) for first in range(0, length, step)]


def boxes(shape: Shape, tile: Shape) -> Iterator[Box]:
    """Parts that cover *shape* in C order. None is larger than *tile*."""
    return product(*map(slices, shape, tile))


def pieces(*views: np.ndarray) -> Iterator[Any]:
    """Subscripts that take NumPy through views of one shape, without a large temporary or many pages of a file."""
    shape, max_bytes = views[0].shape, min(budget_for(views) / 2, _PIECE_BYTES)
    is_small = views[0].size <= max_bytes and max(map(extent, views)) <= max_bytes
    for box in [...] if is_small else boxes(shape, shrunk(views, shape, range(len(shape)), max_bytes, max_bytes)):
        yield box
        drop_pages(view[box] for view in views)


def has_masked(array: Any) -> bool:
    mask: Any = np.ma.getmask(array)
    return mask is not np.ma.nomask and any(mask[box].any() for box in pieces(mask))


def gathered(view: np.ndarray, order: Any = "C") -> np.ndarray:
    """A dense copy in the host's byte order. It is made in pieces, between which Ctrl-C gets through."""
    copy = np.empty_like(view, view.dtype.newbyteorder("="), order)
    if view.nbytes <= _PIECE_BYTES and map_behind(view) is None:
        copy[...] = view
    else:
        for box in pieces(view):
            copy[box] = view[box]
    return copy


def readable(view: np.ndarray, max_bytes: float, order: Any = "C") -> np.ndarray:
    """*view* if a kernel can read it and its gaps stay within *max_bytes*, else a copy of its distinct elements."""
    if is_dense(view) or (is_plain(view) and span(view) <= max(max_bytes, view.nbytes)):
        return view
    if 0 not in view.strides:
        return gathered(view, order)
    distinct = view[tuple(slice(None if step else 1) for step in view.strides)]
    return np.broadcast_to(gathered(distinct, order), view.shape)


def flattened(view: np.ndarray, axes: slice) -> np.ndarray:
    """With these neighbouring axes as one. That takes a copy unless their strides are those of one."""
    lengths = view.shape[axes]
    if len(lengths) > 1 and not view.flags.c_contiguous and len(merge_rows(lengths, [view.strides[axes]])[0]) > 1:
        view = gathered(view)
    return view.reshape(*view.shape[: axes.start], prod(lengths), *view.shape[axes.stop :])
