"""Arrays that are read in slices: h5py's, Zarr's, and those of xarray over Dask or over a file."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from argred.errors import DtypeError
from argred.inputs.casts import exactly
from argred.inputs.views import Shape


class StoredArray:
    """Host data that is not in memory. Its library reads it most cheaply in whole chunks of the shape *grain*."""

    base = None  # no mapped file lies behind it

    def __init__(self, caller: str, x: Any, grain: Shape | None, read: Callable[[Any], Any]) -> None:
        self.caller, self.read = caller, read
        self.shape: Shape = tuple(map(int, x.shape))
        self.dtype, self.grain = np.dtype(x.dtype), grain or (1,) * len(self.shape)
        self.ndim, self.size, self.itemsize = len(self.shape), prod(self.shape), self.dtype.itemsize

    def __getitem__(self, box: Any) -> np.ndarray:
        """Read a box, or some rows."""
        array = np.asanyarray(self.read(box))
        if np.ma.is_masked(array):
            problem = "has a mask, and the first has none"
        elif (values := exactly(np.asarray(array), self.dtype)) is None:
            problem = f"has dtype {array.dtype}, whose values the first chunk's {self.dtype} does not hold"
        else:
            return values
        raise DtypeError(f"{self.caller}: a chunk {problem}. Pass the Dask array itself, which is x.data.")

    def whole(self) -> np.ndarray:
        """All of it as it arrives, which may be with a mask or in another dtype than was declared."""
        return np.asanyarray(self.read((slice(None),) * self.ndim))

    def as_it_arrives(self) -> HostArray:
        """This array with the dtype of its first chunk, since Dask only declares one. With a mask, all of it."""
        first = np.asanyarray(self.read((slice(1),) * self.ndim))
        self.dtype, self.itemsize = first.dtype, first.itemsize
        return self.whole() if isinstance(first, np.ma.MaskedArray) else self

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self[(slice(None),) * len(self.shape)], dtype)


#: An array whose results are NumPy arrays.
HostArray = np.ndarray | StoredArray


def part_of(x: HostArray, shape: Shape, box: tuple[slice, ...]) -> np.ndarray:
    """A box of *x* when that is broadcast to *shape*. It may reach past the end."""
    if x.shape == shape:
        return x[box]
    if isinstance(x, np.ndarray):
        return np.broadcast_to(x, shape)[box]
    own = tuple(part if n > 1 else slice(None) for part, n in zip(box[len(box) - len(x.shape) :], x.shape, strict=True))
    return np.broadcast_to(x[own], [len(range(n)[part]) for n, part in zip(shape, box, strict=True)])
