"""Check the arguments of an array function that do not depend on where the data is."""

from __future__ import annotations

from functools import lru_cache
from math import prod
from operator import index
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from argred.arrays.kernels import ReductionSpec
from argred.arrays.layout import Strides, index_steps
from argred.errors import ArgumentError, DtypeError


class OutError(ArgumentError, TypeError):
    """An ``out`` of the wrong kind or dtype. NumPy raises ``TypeError`` for some of these."""


class Request(NamedTuple):
    ranking: ReductionSpec
    shape: tuple[int, ...]
    axes: tuple[int, ...]  # ascending
    steps: Strides
    result_shape: tuple[int, ...]

    @property
    def function(self) -> str:
        return self.ranking.function

    @property
    def n_candidates(self) -> int:
        return prod(self.shape[axis] for axis in self.axes)

    def spread(self, strides: Strides) -> Strides:
        """The strides of a result, with one for each axis of the input."""
        if len(strides) == len(self.shape):
            return tuple(0 if axis in self.axes else stride for axis, stride in enumerate(strides))
        remaining = iter(strides)
        return tuple(0 if axis in self.axes else next(remaining) for axis in range(len(self.shape)))

    def check_out(self, out: Any, kind: type) -> None:
        if not isinstance(out, kind):
            raise OutError(
                f"out must be a {kind.__module__}.{kind.__name__}, like the input, not a {type(out).__name__}."
            )
        shape, dtype, strides = (getattr(out, name) for name in ("shape", "dtype", "strides"))
        if shape != self.result_shape:
            raise ArgumentError(f"out has shape {shape}, but the result of {self.function} has {self.result_shape}.")
        if dtype.kind not in "iu" or not np.can_cast(dtype, np.intp) or np.iinfo(dtype).max < self.n_candidates - 1:
            raise OutError(f"out has dtype {dtype}, which cannot hold these indices. Use numpy.intp.")
        if 0 not in shape and any(stride == 0 and length > 1 for stride, length in zip(strides, shape, strict=True)):
            raise ArgumentError("out is a broadcast view, whose elements share memory.")

    def check_mask(self, mask: Any) -> None:
        if mask.dtype.kind not in "biu":
            raise DtypeError(f"{self.function}: where has dtype {mask.dtype}. Use bool.")
        extra = len(self.shape) - len(mask.shape)
        if extra < 0 or any(n not in (1, full) for n, full in zip(mask.shape, self.shape[extra:], strict=True)):
            raise ArgumentError(f"where has shape {mask.shape}, which cannot be broadcast to {self.shape}.")


def make_request(ranking: ReductionSpec, shape: tuple[int, ...], axis: Any, keepdims: bool) -> Request:
    if axis is not None and type(axis) is not int:
        several = isinstance(axis, tuple | list)
        if any(isinstance(k, bool | np.bool_) for k in (axis if several else [axis])):
            raise TypeError(f"axis must be an integer or a tuple of integers, not {axis!r}.")
        axis = tuple(map(index, axis)) if several else index(axis)
    return _make_request(ranking, shape, axis, bool(keepdims))


@lru_cache(maxsize=1024)
def _make_request(ranking: ReductionSpec, shape: tuple[int, ...], axis: Any, keepdims: bool) -> Request:
    shape = tuple(map(int, shape))
    if axis is None or (not shape and axis in (0, -1)):  # NumPy gives a 0-d array one axis here
        axes = tuple(range(len(shape)))
    else:
        axes = tuple(sorted(normalize_axis_tuple(axis, len(shape))))
    result_shape = tuple(1 if k in axes else n for k, n in enumerate(shape) if keepdims or k not in axes)
    return Request(ranking, shape, axes, index_steps(shape, axes), result_shape)
