"""Centres in the blocked layout that the search reads."""

from __future__ import annotations

import os
from typing import Any, NamedTuple

import loopy as lp
import numpy as np
from loopy.version import MOST_RECENT_LANGUAGE_VERSION
from pyopencl.array import Array

from argred.arrays.centers_file import read_blocks, write_blocks
from argred.arrays.kernels import strided_arguments
from argred.arrays.places import Place, place_of
from argred.errors import ArgumentError
from argred.ordering import check_value_dtype
from argred.runtime.memory import download
from argred.schedules.blocking import block_size, lane_tag
from argred.targets import with_extended_target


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


def shuffled(place: Place, source: Any, shape: tuple[int, int], dtype: np.dtype, block: int) -> Any:
    """The centres in *source*, a matrix or an array of blocks, as new blocks in *place*."""
    (m, d), source = shape, place.take(source)
    n_bytes = -(-m // block) * block * d * dtype.itemsize
    if place.queue is not None and max(n_bytes, source.nbytes) > place.queue.device.max_mem_alloc_size:
        raise ArgumentError(f"the centres take {n_bytes:,} bytes, more than the device's largest buffer. Split them.")
    blocks = place.empty((-(-m // block), d, block), dtype)
    source_block = 1 if len(source.shape) == 2 else source.shape[2]
    recipe = Shuffle(source.dtype, source_block, dtype, block, lane_tag(place.machine) if place.machine else None)
    place.run(recipe, {"m": m, "d": d}, {"source": source}, {"blocks": blocks})
    return blocks


def check_matrix(function: str, name: str, array: Any) -> None:
    if isinstance(array, np.ma.MaskedArray) and np.ma.is_masked(array):
        raise ArgumentError(f"{function}: {name} has masked elements, which have no distance. Fill or drop them.")
    if len(array.shape) != 2:
        raise ArgumentError(f"{function}: {name} has shape {array.shape}. Give a matrix with a row for each.")
    if isinstance(array, Preshuffled):
        return
    check_value_dtype(array.dtype, f"{function}: {name}")
    is_wide = array.dtype.kind in "iu" and array.dtype.itemsize == 8 and isinstance(array, np.ndarray) and array.size
    if is_wide and max(int(array.max()), -int(array.min())) > 2**53:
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


def _copy_bits(place: Place, source: Any, shape: tuple[int, int], block: int) -> Any:
    """Through integers, which no device rounds or quietens."""
    source = place.take(source)
    bits = np.dtype(f"u{source.dtype.itemsize}")
    return _view(shuffled(place, _view(source, bits), shape, bits, block), source.dtype)


def _view(array: Any, dtype: np.dtype) -> Any:
    if isinstance(array, np.ndarray):
        return array.view(dtype)
    memory = {"data": array.base_data, "offset": array.offset, "strides": array.strides, "events": array.events}
    return Array(array.queue or array.context, array.shape, dtype, allocator=array.allocator, **memory)


def preshuffle_in(place: Place, centers: Any) -> Preshuffled:
    shape = (int(centers.shape[0]), int(centers.shape[1]))
    return Preshuffled(_copy_bits(place, array_behind(centers), shape, block_for(place)), shape)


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
    if isinstance(source, Array) and not place.holds(source):
        source = download(source)
    centers._converted = blocks = shuffled(place, source, centers.shape, dtype, block)
    return blocks
