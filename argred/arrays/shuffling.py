"""Centres in the blocked layout that the search reads."""

from __future__ import annotations

import os
from math import lcm
from typing import Any, NamedTuple

import loopy as lp
import numpy as np
from loopy import MOST_RECENT_LANGUAGE_VERSION
from pyopencl.array import Array

from argred.arrays.centers_file import read_blocks, write_blocks
from argred.arrays.chunks import has_masked, pieces, readable, slices
from argred.arrays.kernels import strided_arguments
from argred.arrays.places import HostPlace, Place, place_of
from argred.compat.targets import with_extended_target
from argred.dtypes import check_value_dtype
from argred.errors import ArgumentError
from argred.runtime.memory import download
from argred.runtime.pacing import launch_work
from argred.runtime.streaming import done_with, drop_pages
from argred.schedules.blocking import block_size, lane_tag

_SHUFFLE_WORK = 8  # for a coordinate


class Shuffle(NamedTuple):
    """Copies centres from blocks of one size to blocks of another. Size 1 is a plain matrix."""

    source_dtype: np.dtype
    source_block: int
    dtype: np.dtype
    block: int
    tag: str | None

    def make(self, target: Any) -> lp.TranslationUnit:
        old, new = self.source_block, self.block
        source, shape = (
            ("j, k", "m, d") if old == 1 else (f"j // {old}, k, j % {old}", f"(m + {old - 1}) // {old}, d, {old}")
        )
        knl = lp.make_kernel(
            [f"{{[b]: 0 <= b and {new}*b < m}}", "{[k]: 0 <= k < d}", f"{{[lane]: 0 <= lane < {new}}}"],
            f"""
            for b, k, lane
                <> j = {new}*b + lane if {new}*b + lane < m else m - 1
                blocks[b, k, lane] = source[{source}]
            end
            """,
            [
                *strided_arguments("source", self.source_dtype, shape),
                lp.GlobalArg("blocks", self.dtype, shape=f"(m + {new - 1}) // {new}, d, {new}"),
                lp.ValueArg("m,d", np.int64),
            ],
            name="preshuffle", target=target, index_dtype=np.int64, lang_version=MOST_RECENT_LANGUAGE_VERSION,
        )  # fmt: skip
        return with_extended_target(lp.tag_inames(knl, {"lane": self.tag}))


def block_for(place: Place) -> int:
    return 16 if place.machine is None else block_size(place.machine)


def shuffled(
    place: Place, source: Any, shape: tuple[int, int], dtype: np.dtype, block: int, *, is_progress: bool = False
) -> Any:
    """The centres in *source*, a matrix or an array of blocks, as new blocks in *place*."""
    (m, d), old = map(int, shape), 1 if len(source.shape) == 2 else source.shape[2]
    size, parts = max(dtype.itemsize, source.dtype.itemsize), [slice(0, m)]
    if isinstance(place, HostPlace):
        source = download(source) if isinstance(source, Array) else np.asarray(source)
        most = min(place.max_bytes / (2 * size), launch_work(place.machine) / _SHUFFLE_WORK)
        parts = slices(m, most / d, lcm(old, block))
    n_bytes = -(-parts[0].stop // block) * block * d * size
    if place.queue is not None and n_bytes > place.queue.device.max_mem_alloc_size:
        raise ArgumentError(f"the centres take {n_bytes:,} bytes, more than the device's largest buffer. Split them.")
    blocks, tag = place.empty((-(-m // block), d, block), dtype), lane_tag(place.machine) if place.machine else None
    for part in parts:
        count = part.stop - part.start
        given, target = (source, blocks) if count == m else (blocks_of(source, part), blocks_of(blocks, part))
        chunk = readable(given, place.max_bytes) if isinstance(place, HostPlace) else place.take(given)
        place.run(
            Shuffle(chunk.dtype, old, dtype, block, tag), {"m": count, "d": d}, {"source": chunk}, {"blocks": target}
        )
        if is_progress:
            done_with([given], count * d)
        elif isinstance(given, np.ndarray):
            drop_pages([given])
    return blocks


def blocks_of(array: np.ndarray, centers: slice) -> np.ndarray:
    """The part of a matrix or of an array of blocks that holds these centres. The first of them starts a block."""
    block = 1 if array.ndim == 2 else array.shape[2]
    return array[centers.start // block : -(-centers.stop // block)]


def check_matrix(function: str, name: str, array: Any) -> None:
    if isinstance(array, np.ma.MaskedArray) and has_masked(array):
        raise ArgumentError(f"{function}: {name} has masked elements, which have no distance. Fill or drop them.")
    if len(array.shape) != 2:
        raise ArgumentError(f"{function}: {name} has shape {array.shape}. Give a matrix with a row for each.")
    if not isinstance(array, Preshuffled):
        check_value_dtype(array.dtype, f"{function}: {name}")
        _check_exact(function, name, array)


def _check_exact(function: str, name: str, array: Any) -> None:
    if array.dtype.kind in "iu" and array.dtype.itemsize == 8 and isinstance(array, np.ndarray) and array.size:
        array = np.asarray(array)
        if any(max(int(array[box].max()), -int(array[box].min())) > 2**53 for box in pieces(array)):
            raise ArgumentError(f"{function}: {name} has integers beyond 2**53, which float64 cannot hold exactly.")


def check_centers(function: str, centers: Any) -> None:
    check_matrix(function, "centers", centers)
    if centers.shape[0] == 0:
        raise ArgumentError(f"{function}: there are no centres.")
    if centers.shape[1] == 0:
        raise ArgumentError(f"{function}: the centres have no dimensions.")


class Layout(NamedTuple):
    """``blocks[b, k, lane]`` is dimension ``k`` of centre ``b * block + lane``, or of the last one past the end."""

    block: int


class Preshuffled:
    """Centres that :func:`nearest` reads as they are. :func:`preshuffle` and :meth:`load` make these."""

    def __init__(self, blocks: Any, shape: tuple[int, int]) -> None:
        held = tuple(blocks.shape)
        if len(shape) != 2 or len(held) != 3 or not held[2] or held[:2] != (-(-shape[0] // held[2]), shape[1]):
            raise ArgumentError(f"blocks of shape {held} do not hold centres of shape {shape}. Use preshuffle.")
        if np.ma.is_masked(blocks):
            raise ArgumentError("the blocks have masked elements, which have no distance. Fill them.")
        self._blocks, self._shape = blocks, shape
        self._converted: Any = None

    @property
    def shape(self) -> tuple[int, int]:
        """That of the original: centres by dimensions."""
        return self._shape

    @property
    def dtype(self) -> np.dtype:
        """That of the original."""
        return np.dtype(self._blocks.dtype)

    @property
    def layout(self) -> Layout:
        """Its ``block`` is the number of centres in a block."""
        return Layout(self._blocks.shape[2])

    def __repr__(self) -> str:
        return f"Preshuffled(shape={self.shape}, dtype={self.dtype}, layout={self.layout})"

    def unshuffle(self) -> Any:
        """The original centres, bit for bit, as an array of their kind."""
        place = place_of([self._blocks], None, None, ())
        return _copy_bits(place, self._blocks, self.shape, 1).reshape(self.shape)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file that :meth:`load` reads, for any device."""
        blocks = download(self._blocks) if isinstance(self._blocks, Array) else self._blocks
        write_blocks(path, blocks, self.shape)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Preshuffled:
        """Read a file from :meth:`save`. It never unpickles."""
        return cls(*read_blocks(path))


def _copy_bits(place: Place, source: Any, shape: tuple[int, int], block: int, *, is_progress: bool = False) -> Any:
    """Through integers, which no device rounds or quietens."""
    source = np.asarray(source) if isinstance(place, HostPlace) else place.take(source)
    bits = np.dtype(f"u{source.dtype.itemsize}")
    given = _view(source, bits.newbyteorder(source.dtype.byteorder))
    return _view(shuffled(place, given, shape, bits, block, is_progress=is_progress), np.dtype(source.dtype.name))


def _view(array: Any, dtype: np.dtype) -> Any:
    if isinstance(array, np.ndarray):
        return array.view(dtype)
    memory = {"data": array.base_data, "offset": array.offset, "strides": array.strides, "events": array.events}
    return Array(array.queue or array.context, array.shape, dtype, allocator=array.allocator, **memory)


def preshuffle_in(place: Place, centers: Any) -> Preshuffled:
    shape = (int(centers.shape[0]), int(centers.shape[1]))
    blocks = _copy_bits(place, array_behind(centers), shape, block_for(place), is_progress=isinstance(place, HostPlace))
    return Preshuffled(blocks, shape)


def array_behind(centers: Any) -> Any:
    return centers._blocks if isinstance(centers, Preshuffled) else centers


def blocks_in(place: Place, centers: Any, dtype: np.dtype) -> Any:
    """The blocks that a search in *place* reads. Preshuffled centres keep their last conversion."""
    block = block_for(place)
    if not isinstance(centers, Preshuffled):
        return shuffled(place, centers, centers.shape, dtype, block)
    for blocks in (centers._blocks, centers._converted):
        if place.holds(blocks) and blocks.dtype == dtype and blocks.shape[2] == block:
            return blocks
    source = centers._blocks
    _check_exact("nearest", "centers", source)  # a file may hold what preshuffle would have refused
    if isinstance(source, Array) and not place.holds(source):
        source = download(source)
    centers._converted = blocks = shuffled(place, source, centers.shape, dtype, block)
    return blocks
