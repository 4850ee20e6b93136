"""An array in a GPU's memory, whichever library it belongs to, and the results that belong to none."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from math import prod
from operator import attrgetter
from typing import Any

import numpy as np

from argred.backends.cuda.driver import LEGACY_STREAM, Gpu, checked, nvidia, open_gpu
from argred.errors import ArgumentError

DLPACK_CUDA = 2
VECTOR_BYTES = 16  # a buffer starts at a multiple of the widest load, wherever its array starts


class CudaArray:
    """Describes the array *owner*, whose first element is at *address*. The strides count bytes.

    A subclass stands for a library: it knows the current stream, and makes arrays with that library's allocator.
    This class has the default stream and the driver's own pool.
    """

    __slots__ = ("address", "dtype", "ordinal", "owner", "shape", "strides")

    #: Does its library reuse freed memory only behind the work in :attr:`stream`? If not, argred has to keep it.
    frees_in_order = True
    is_writable = True
    address_of: Any = attrgetter("address")  # of an owner

    def __init__(
        self, owner: Any, ordinal: int, address: int, dtype: np.dtype, shape: tuple[int, ...],
        strides: tuple[int, ...] | None = None,
    ) -> None:  # fmt: skip
        self.owner, self.ordinal, self.address, self.dtype, self.shape = owner, ordinal, address, dtype, shape
        self.strides = c_strides(shape, dtype.itemsize) if strides is None else strides

    @staticmethod
    def stream_on(ordinal: int) -> int:
        """The library's current stream on a device."""
        return LEGACY_STREAM

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def stream(self) -> int:
        """The stream whose work has to come before argred reads or writes the array."""
        return self.stream_on(self.ordinal)

    @property
    def results_stream(self) -> int:
        """The stream of a call whose first input this is."""
        return self.stream

    def new(self, shape: tuple[int, ...], dtype: np.dtype) -> tuple[Any, int]:
        """A dense array of the owner's kind for :attr:`results_stream`, and its address."""
        memory = _PoolMemory(open_gpu(self.ordinal), prod(shape) * dtype.itemsize)
        return CudaResult(memory, self.ordinal, memory.address, dtype, shape), memory.address

    def maker(self, arrays: Sequence[tuple[tuple[int, ...], np.dtype]]) -> Callable[[Any], list[Any]]:
        """A function that makes *arrays* as :meth:`new` does, beside any array that is like the owner."""
        kind, ordinal = type(self), self.ordinal

        def make(owner: Any) -> list[Any]:
            like = object.__new__(kind)
            like.owner, like.ordinal = owner, ordinal
            return [like.new(shape, dtype)[0] for shape, dtype in arrays]

        return make

    def strided(self, flat: Any, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
        """A view of a vector from :meth:`new`."""
        return CudaResult(flat.owner, flat.ordinal, flat.address, flat.dtype, shape, strides)

    @staticmethod
    def note_written(owner: Any) -> None:
        """Tell the owner's library that a kernel changes the array."""

    def bounds(self) -> tuple[int, int]:
        """The address of its lowest byte, and that behind its highest."""
        low = high = self.address
        for length, stride in zip(self.shape, self.strides, strict=True):
            if not length:
                return self.address, self.address
            if stride < 0:
                low += stride * (length - 1)
            else:
                high += stride * (length - 1)
        return low, high + self.dtype.itemsize

    def overlaps(self, other: CudaArray) -> bool:
        lows, highs = zip(self.bounds(), other.bounds(), strict=True)
        return max(lows) < min(highs)

    def is_dense(self) -> bool:
        dense = c_strides(self.shape, self.dtype.itemsize)
        return all(n < 2 or a == b for n, a, b in zip(self.shape, self.strides, dense, strict=True))

    def get(self) -> np.ndarray:
        """Wait for the array, and return a copy on the host."""
        low, high = self.bounds()
        if low == high:
            return np.empty(self.shape, self.dtype)
        memory, stream = np.empty(high - low, np.uint8), self.stream
        with open_gpu(self.ordinal) as cu:
            checked(cu.cuMemcpyDtoHAsync(memory.ctypes.data, low, memory.size, stream))
            checked(cu.cuStreamSynchronize(stream))
        return np.ndarray(self.shape, self.dtype, memory, self.address - low, self.strides)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        raise TypeError("this array is on a GPU. Its method get copies it to the host.")


class CudaResult(CudaArray):
    """A result for an input that is neither PyTorch's nor CuPy's. Pass it to a library's ``from_dlpack``."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"CudaResult(shape={self.shape}, dtype={self.dtype.name}, device={self.ordinal})"

    def reshape(self, *shape: Any) -> CudaResult:
        if not self.is_dense():
            raise ArgumentError("only a result in C order can be reshaped.")
        lengths = np.broadcast_to(False, self.shape).reshape(*shape).shape
        return CudaResult(self.owner, self.ordinal, self.address, self.dtype, lengths)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        strides = None if self.is_dense() else self.strides
        layout = {"shape": self.shape, "strides": strides, "typestr": self.dtype.str}
        return {**layout, "data": (self.address, False), "stream": LEGACY_STREAM, "version": 3}

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CUDA, self.ordinal

    def __dlpack__(self, *, stream: int | None = None, dl_device: Any = None, **options: Any) -> Any:
        if dl_device not in (None, self.__dlpack_device__()):  # cuda-core would refuse the result's own device too
            raise BufferError(f"this result is on cuda:{self.ordinal}, and can be exported only there.")
        gpu = open_gpu(self.ordinal)
        if stream not in (None, -1):
            gpu.order(LEGACY_STREAM, stream or LEGACY_STREAM)
        with gpu:
            view = nvidia("core.utils").StridedMemoryView.from_cuda_array_interface(self, stream_ptr=-1)
        if self.dtype.kind == "V":  # that interface has no name for bfloat16
            view = view.view(dtype=np.dtype(self.dtype.name))
        return view.__dlpack__(**options)


class _PoolMemory:
    """Memory from the driver's pool, which is taken and given back in the order of the default stream."""

    def __init__(self, gpu: Gpu, n_bytes: int) -> None:
        with gpu as cu:
            self.address = int(checked(cu.cuMemAllocAsync(max(n_bytes, 1), LEGACY_STREAM)))
        weakref.finalize(self, _give_back, gpu, self.address).atexit = False


def _give_back(gpu: Gpu, address: int) -> None:
    with gpu.beside_capture() as cu:
        cu.cuMemFreeAsync(address, LEGACY_STREAM)


def c_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    return tuple([itemsize * prod(shape[axis + 1 :]) for axis in range(len(shape))])
