"""The centres of ``nearest``, and the blocks in which its kernels read them. Blocks of one are plain rows."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from math import lcm, prod
from typing import Any, NamedTuple

import loopy as lp
import numpy as np

from argred.backends import DeviceArray
from argred.backends.base import LINE_BYTES, Backend, DeviceBackend
from argred.dtypes import BFLOAT16, check_value_dtype
from argred.errors import ArgumentError
from argred.inputs.description import on_host
from argred.inputs.host import Box, even_step, has_masked, pieces, shape_of
from argred.inputs.tensors import adopted
from argred.inputs.views import Shape, View
from argred.operations.centers_file import read_blocks, write_blocks
from argred.operations.kernels import plain_kernel, strided_arguments
from argred.runtime.chunking import Arrays, Host
from argred.runtime.devices import backend_for
from argred.runtime.execution import run_on_device
from argred.runtime.plans import ArraySpec, Planner, check_fits
from argred.runtime.programs import machine_of
from argred.schedules.blocking import block_size, lane_tag
from argred.schedules.table import Machine

_SHUFFLE_WORK = 8  # for a coordinate


@dataclass(frozen=True)
class _ShuffleKernel:
    """The recipe behind :class:`Shuffle`. *tag* is that of the loop that fills a block."""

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
        knl = plain_kernel(
            "preshuffle",
            target,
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
        )
        return lp.tag_inames(knl, {"lane": self.tag}) if self.tag else knl


@dataclass(frozen=True)
class Shuffle:
    """Copies centres from a matrix, or from blocks of any size, to blocks of so many as *block* says."""

    shape: Shape  # of one axis: the number of centres
    dimensions: int
    dtype: np.dtype
    block: int

    axes = ()

    @property
    def results(self) -> list[ArraySpec]:
        return [((-(-self.shape[0] // self.block), self.dimensions, self.block), self.dtype)]

    def plan(self, planner: Planner, inputs: list[View], results: list[View]) -> None:
        (source,), (blocks,) = inputs, results
        check_fits("the centres", prod(blocks.shape) * self.dtype.itemsize, planner.max_bytes)
        if source.dtype == self.dtype:  # as integers, which no device rounds or quietens
            source, blocks = (view._replace(dtype=np.dtype(f"u{self.dtype.itemsize}")) for view in (source, blocks))
        tag = lane_tag(planner.machine)
        kernel = _ShuffleKernel(source.dtype, _block_of(source), blocks.dtype, self.block, tag)
        planner.call(kernel, {"m": self.shape[0], "d": self.dimensions}, {"source": source, "blocks": blocks})

    def run(self, backend: Backend, source: Any, *, to_device: bool, progress: int = 0) -> Any:
        if to_device:
            return run_on_device(backend, self, [source])[0]
        arrays = [np.asarray(on_host(source))]
        return Host(backend, arrays).run_in_chunks(self, arrays, (), progress)[0]

    def tile(self, host: Host, arrays: Arrays) -> Shape | None:
        size = max(self.dtype.itemsize, arrays[0].itemsize)
        most = min(host.max_bytes / (2 * size), host.work / _SHUFFLE_WORK) / self.dimensions
        return (
            None if self.shape[0] <= most else (even_step(self.shape[0], most, lcm(_block_of(arrays[0]), self.block)),)
        )

    def cut(self, arrays: Arrays, box: Box) -> Arrays:
        return [centers_in(arrays[0], box[0])]

    def readable(self, host: Host, arrays: Arrays) -> Arrays:
        return [host.readable(arrays[0])]

    def advance(self, host: Host, parts: Arrays, box: Box, carried: Any, results: Arrays) -> None:
        host.run(replace(self, shape=shape_of(box)), self.readable(host, parts), self.cut(results, box))


def _block_of(array: Any) -> int:
    """The number of centres in a block of *array*. A plain matrix has blocks of one."""
    return 1 if len(array.shape) == 2 else int(array.shape[2])


def centers_in(array: np.ndarray, centers: slice) -> np.ndarray:
    """The part of a matrix or of an array of blocks that holds these centres. The first of them starts a block."""
    return array[centers.start // _block_of(array) : -(-centers.stop // _block_of(array))]


def flaw_of(array: np.ndarray, j: int, *, needs_length: bool) -> str | None:
    """Why the centre *j* of a matrix or of an array of blocks has no distances, if that is so."""
    center = array[j] if array.ndim == 2 else array[j // array.shape[2], :, j % array.shape[2]]
    if center.dtype.name == BFLOAT16.name:
        center = (np.array(center).view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    if (center != center).any():
        return "holds a NaN"
    if needs_length and not center.any():
        return "is a zero vector"
    return "holds an infinity" if needs_length and np.isinf(center).any() else None


def check_matrix(function: str, name: str, array: Any, *, or_vector: bool = False) -> None:
    if has_masked(array):
        raise ArgumentError(f"{function}: {name} has masked elements, which have no distance. Fill or drop them.")
    if len(array.shape) not in (2, 2 - or_vector):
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

    def __init__(self, blocks: np.ndarray | DeviceArray, shape: tuple[int, int]) -> None:
        blocks = adopted(blocks)
        held = tuple(blocks.shape)
        if len(shape) != 2 or len(held) != 3 or not held[2] or held[:2] != (-(-shape[0] // held[2]), shape[1]):
            raise ArgumentError(f"blocks of shape {held} do not hold centres of shape {shape}. Use preshuffle.")
        if np.ma.is_masked(blocks):
            raise ArgumentError("the blocks have masked elements, which have no distance. Fill them.")
        self._blocks, self._shape, self._layout = blocks, shape, Layout(held[2])
        self._converted: Any = None
        self._is_checked = False

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of the original matrix: centres by dimensions."""
        return self._shape

    @property
    def dtype(self) -> np.dtype:
        """The dtype of the original matrix."""
        return np.dtype(self._blocks.dtype)

    @property
    def layout(self) -> Layout:
        """How the centres are laid out in a file. Its ``block`` is the number of centres in a block."""
        return self._layout

    def __repr__(self) -> str:
        return f"Preshuffled(shape={self.shape}, dtype={self.dtype}, layout={self.layout})"

    def unshuffle(self) -> np.ndarray | DeviceArray:
        """The original centres, bit for bit, as an array of their kind."""
        backend, to_device = backend_for(self._blocks), isinstance(self._blocks, DeviceArray)
        return shuffle_for(self, self.dtype, 1).run(backend, self._blocks, to_device=to_device).reshape(self.shape)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file that :meth:`load` reads, for any device."""
        blocks, block = self._blocks, self.layout.block
        if _block_of(blocks) != block:
            blocks = shuffle_for(self, self.dtype, block).run(backend_for(blocks), blocks, to_device=False)
        write_blocks(path, on_host(blocks), self.shape)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Preshuffled:
        """Read a file from :meth:`save`. It never unpickles."""
        return cls(*read_blocks(path))


def shuffle_for(centers: Any, dtype: np.dtype, block: int) -> Shuffle:
    m, d = map(int, centers.shape)
    return Shuffle((m,), d, dtype.newbyteorder("="), block)


def array_behind(centers: Any) -> Any:
    return centers._blocks if isinstance(centers, Preshuffled) else centers


def array_in_use(centers: Preshuffled) -> Any:
    """The blocks, or if those are on the host, their last conversion for a device."""
    is_moved = isinstance(centers._converted, DeviceArray) and not isinstance(centers._blocks, DeviceArray)
    return centers._converted if is_moved else centers._blocks


def _held_block(machine: Machine, *, is_plain: bool = False) -> int:
    """On a GPU only the plain search gains from blocks. The others are quicker on rows."""
    return block_size(machine) if is_plain or machine.kind == "cpu" else 1


def preshuffled(backend: Backend, centers: Any) -> Preshuffled:
    """A copy of *centers*, of their own kind, in the blocks that suit the back end."""
    machine, source = machine_of(backend), array_behind(centers)
    job = shuffle_for(centers, centers.dtype, _held_block(machine))
    shape = (job.shape[0], job.dimensions)
    copy = Preshuffled(job.run(backend, source, to_device=isinstance(source, DeviceArray), progress=prod(shape)), shape)
    copy._layout = Layout(block_size(machine))
    return copy


def blocks_for(backend: Backend, centers: Preshuffled, *, on_device: bool, is_plain: bool) -> Any:
    """The blocks that a search on *backend* reads. The centres keep their last conversion."""
    block = _held_block(machine_of(backend), is_plain=is_plain)

    def is_in_place(x: Any) -> bool:
        if on_device and isinstance(backend, DeviceBackend):
            return backend.holds(x)
        return isinstance(x, np.ndarray) and x.flags.c_contiguous and not x.ctypes.data % LINE_BYTES

    if not centers._is_checked:  # a file may hold what preshuffle would have refused
        _check_exact("nearest", "centers", centers._blocks)
        centers._is_checked = True
    for blocks in (centers._blocks, centers._converted):
        if is_in_place(blocks) and blocks.shape[2] == block:
            return blocks
    source = centers._blocks
    source = source if is_in_place(source) else on_host(source)
    converted = shuffle_for(centers, centers.dtype, block).run(backend, source, to_device=on_device)
    centers._converted = backend.lasting(converted) if on_device and isinstance(backend, DeviceBackend) else converted
    return converted if centers._converted is None else centers._converted
