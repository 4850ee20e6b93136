"""An array as a kernel addresses it, whatever its kind."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from argred.backends.base import Geometry
from argred.errors import ArgumentError, DtypeError

Shape = tuple[int, ...]
Strides = tuple[int, ...]


class View(NamedTuple):
    """An array in the buffer with the number *buffer*. *strides* and *start* count elements."""

    buffer: int | None  # None for an argument that the kernel will not touch
    dtype: np.dtype
    shape: Shape
    strides: Strides
    start: int = 0

    @classmethod
    def of(cls, buffer: int, geometry: Geometry) -> View:
        dtype, shape, strides, offset = geometry
        if not dtype.isnative:
            raise DtypeError(f"a device cannot read dtype {dtype.str}. Swap the bytes before the upload.")
        used = [step for step, length in zip(strides, shape, strict=True) if length > 1 and 0 not in shape]
        if any(step % dtype.itemsize for step in (offset, *used)):
            raise ArgumentError(
                f"a device array with offset {offset} and strides {strides} is not aligned for {dtype}."
            )
        start, *steps = (int(step) // dtype.itemsize for step in (offset, *strides))
        return cls(buffer, dtype, tuple(map(int, shape)), tuple(steps), start)

    @classmethod
    def dense(cls, buffer: int | None, dtype: np.dtype, shape: Shape) -> View:
        return cls(buffer, dtype, shape, dense_strides(shape))

    def untouched(self) -> View:
        """A stand-in for this argument. All of its elements fall on one, so even a masked-off store finds memory."""
        return View(None, self.dtype, self.shape, (0,) * len(self.strides))

    def broadcast(self, shape: Shape) -> View:
        strides = (stride * (length > 1) for stride, length in zip(self.strides, self.shape, strict=True))
        return self._replace(shape=shape, strides=(*[0] * (len(shape) - len(self.shape)), *strides))

    def part(self, axis: int, first: int, count: int) -> View:
        shape = (*self.shape[:axis], min(count, self.shape[axis] - first), *self.shape[axis + 1 :])
        return self._replace(shape=shape, start=self.start + first * self.strides[axis])


def dense_strides(shape: Sequence[int], axes: Sequence[int] | None = None, unit: int = 1) -> Strides:
    """The strides that count through *axes*, by default all, in C order. The other axes get 0."""
    strides = [0] * len(shape)
    for axis in reversed(range(len(shape)) if axes is None else axes):
        strides[axis], unit = unit, unit * shape[axis]
    return tuple(strides)


def extent_of(start: int, shape: Iterable[int], strides: Iterable[int]) -> tuple[int, int]:
    """The first element that a strided array addresses in its buffer, and the one after the last."""
    low = high = start
    for length, stride in zip(shape, strides, strict=True):
        if length <= 0:
            return 0, 0
        low, high = low + min(stride, 0) * (length - 1), high + max(stride, 0) * (length - 1)
    return low, high + 1


class Dimension(NamedTuple):
    """An axis that several arrays share, with the stride of each."""

    length: int
    strides: Strides


def merge_dimensions(dimensions: Iterable[Dimension]) -> list[Dimension]:
    """Drop the axes of length 1, and join neighbours that every array steps through as if they were one."""
    result: list[Dimension] = []
    for length, strides in dimensions:
        if length != 1:
            if result and result[-1].strides == tuple(length * stride for stride in strides):
                length *= result.pop().length
            result.append(Dimension(length, strides))
    return result
