"""Check that a kernel gets the memory it was generated for. Every launch passes through here.

A kernel takes bare pointers, so with another dtype or a shorter buffer it would read and write out of bounds.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import loopy as lp
import numpy as np

from argred.errors import ArgumentError, DtypeError
from argred.schedules.arithmetic import Formulas

#: The first element that is addressed in a buffer, and the one after the last.
Extent = tuple[int, int]
#: The name and the dtype of each array that a launch is given. One that the kernel will not touch may have *None*.
Given = tuple[tuple[str, np.dtype | None], ...]


def extent_of(start: int, axes: Iterable[tuple[int, int]]) -> Extent:
    """*axes* has a length and a stride for each axis."""
    low = high = start
    for length, stride in axes:
        if length <= 0:
            return 0, 0
        low, high = low + min(stride, 0) * (length - 1), high + max(stride, 0) * (length - 1)
    return low, high + 1


class _Parameter(NamedTuple):
    dtype: np.dtype
    #: The offset, then each axis's length and stride. It is *None* where the kernel declares no shape.
    layout: Formulas | None


class Signature(NamedTuple):
    """The arguments of a kernel."""

    name: str
    arrays: Mapping[str, _Parameter]
    scalars: Mapping[str, np.dtype]

    @classmethod
    def of(cls, kernel: lp.LoopKernel) -> Signature:
        scalars = {arg.name: arg.dtype.numpy_dtype for arg in kernel.args if isinstance(arg, lp.ValueArg)}
        arrays = {a.name: _Parameter(a.dtype.numpy_dtype, _layout(a)) for a in kernel.args if a.name not in scalars}
        return cls(kernel.name, arrays, scalars)

    def least_bytes(self, values: dict[str, int], given: Given, extents: Mapping[str, Extent]) -> list[tuple[int, int]]:
        """For each array that the kernel touches, its place in *given* and the size that its buffer needs.

        *values* has the scalar arguments. *extents* stands in where the kernel declares no shape.
        """
        sizes = []
        for position, (name, dtype) in enumerate(given):
            if name not in self.arrays or (name.startswith("value") and values.get("wants_value") == 0):
                continue
            wanted, layout = self.arrays[name]
            if dtype is None and layout is None:  # the planner knows that this launch has no use for it
                continue
            if dtype is not None and dtype != wanted and (dtype.kind, wanted.itemsize) != ("b", 1):
                raise DtypeError(f"'{name}' has dtype {dtype}, but the kernel {self.name} is for {wanted}.")
            low, high = extents[name] if layout is None else _extent(*layout(values))
            if low < 0:
                raise ArgumentError(f"'{name}' reaches before the start of its buffer. Check its offset and strides.")
            if values.get(f"{name}_start") and self.lacks_offset(name):
                raise ArgumentError(f"the kernel {self.name} needs '{name}' at the start of its buffer.")
            if high:
                sizes.append((position, high * wanted.itemsize))
        return sizes

    def lacks_offset(self, name: str) -> bool:
        """Does the kernel read this array from the start of its buffer?"""
        return name in self.arrays and f"{name}_start" not in self.scalars

    def too_short(self, name: str, n_bytes: int, least: int) -> ArgumentError:
        return ArgumentError(
            f"'{name}' has a buffer of {n_bytes:,} bytes, but the kernel {self.name} reaches {least:,}. An array's "
            "shape, strides and offset must stay within its buffer, and an allocator must give what it is asked for."
        )


def _layout(arg: Any) -> Formulas | None:
    if arg.shape is None:
        return None
    return Formulas(arg.offset, *(x for n, tag in zip(arg.shape, arg.dim_tags, strict=True) for x in (n, tag.stride)))


def _extent(start: int, *axes: int) -> Extent:
    return extent_of(start, zip(axes[::2], axes[1::2], strict=True))


def dtype_of(name: str, memory: np.ndarray | None, *, is_output: bool = False) -> np.dtype | None:
    """That of host memory, if a kernel can take it as one block of such elements."""
    if memory is None:
        return None
    flags = memory.flags
    if not (flags.c_contiguous and flags.aligned and (flags.writeable or not is_output)):
        raise ArgumentError(f"a kernel needs '{name}' contiguous and aligned{', and writable' * is_output}.")
    return memory.dtype
