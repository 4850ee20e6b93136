"""The CUDA back end: one call on the stream and with the allocator of its first input's library."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import accumulate
from math import prod
from typing import Any, NamedTuple, Self

import numpy as np

from argred.backends.base import LINE_BYTES, MIXED_KINDS, BackendState, Code, DeviceBackend, Geometry, Launch, Processor
from argred.backends.cuda.arrays import VECTOR_BYTES, CudaArray
from argred.backends.cuda.compiler import cubin_of
from argred.backends.cuda.driver import Gpu, checked, open_gpu
from argred.backends.cuda.launches import CudaFunction, CudaLaunch, run_all
from argred.backends.cuda.libraries import cuda_array
from argred.errors import ArgumentError, DtypeError

BYTE = np.dtype(np.uint8)
_SCALAR_BYTES = 16  # so much goes to the device inside commands, which a graph can capture

_keeper = ThreadPoolExecutor(1, "argred-cuda")  # its thread starts with its first task


class Memory(NamedTuple):
    """A buffer of *size* bytes, which lasts as long as *owner* does."""

    address: int
    size: int
    owner: Any


class _Upload(CudaArray):
    """A copy of host data, made on the stream of the call that reads it."""

    stream = 0


class _OnOwnStream(CudaArray):
    """Stands for a stream of argred's own. The list *owner* collects the memory that is taken in its order."""

    stream = 0

    def new(self, shape: tuple[int, ...], dtype: np.dtype) -> tuple[Any, int]:
        with open_gpu(self.ordinal) as cu:
            self.owner.append(int(checked(cu.cuMemAllocAsync(max(prod(shape) * dtype.itemsize, 1), self.stream))))
        return None, self.owner[-1]


class CudaBackend(DeviceBackend):
    """One call whose first input is *like*.

    Its memory is taken and freed in the order of its stream, so nothing has to be kept for the launches.
    """

    def __init__(self, like: CudaArray, state: BackendState | None = None) -> None:
        self.like, self.gpu, self.stream = like, open_gpu(like.ordinal), like.results_stream
        self.state = state or self.gpu.state
        self._held: list[Any] = []  # until the launches are in the stream
        self._kept: list[CudaArray] = []  # until they are done
        self._other_streams: set[int] = set()

    @classmethod
    def on(cls, ordinal: int) -> Self:
        """A back end on a device's default stream, whose arrays belong to no library."""
        return cls(CudaArray(None, ordinal, 0, BYTE, (0,)))

    def sibling(self) -> Self:
        state = BackendState(self.gpu, self.state.builds, shares_memory=False, max_bytes=self.state.max_bytes)
        return type(self)(self.like, state)

    @contextmanager
    def apart(self) -> Iterator[CudaBackend]:
        like = _OnOwnStream([], self.gpu.ordinal, 0, BYTE, (0,))
        with self.gpu.beside_capture() as cu:
            like.stream = int(checked(cu.cuStreamCreate(int(cu.CUstream_flags.CU_STREAM_NON_BLOCKING))))
            try:
                yield CudaBackend(like).sibling()
            finally:
                for address in like.owner:
                    cu.cuMemFreeAsync(address, like.stream)
                cu.cuStreamSynchronize(like.stream)
                cu.cuStreamDestroy(like.stream)

    def processor(self) -> Processor:
        return self.gpu.processor

    def build(self, code: Code) -> list[CudaFunction]:
        cubin = cubin_of(code.text, self.gpu.architecture)
        return [
            CudaFunction(self.gpu.function(cubin, function.name), tuple(map(code.scalars.get, function.arguments)))
            for function in code.functions
        ]

    def prepare(self, launch: Launch) -> CudaLaunch:
        sizes = launch.groups, 1, 1, launch.group_size, 1, 1
        return CudaLaunch(self.gpu, launch.function, sizes, launch.arguments, launch.buffers)

    def allocate(self, n_bytes: int) -> Memory:
        owner, address = self.like.new((n_bytes,), BYTE)
        self._held.append(owner)
        return Memory(address, n_bytes, owner)

    def allocate_result(self, n_bytes: int, geometry: Geometry) -> Memory:
        owner, address = self.like.new(geometry[1], geometry[0])
        return Memory(address, n_bytes, owner)

    def scratch(self, sizes: Sequence[int]) -> list[Memory]:
        *starts, total = scratch_starts(sizes)
        address, _, owner = self.allocate(total)
        return [Memory(address + start, size, owner) for start, size in zip(starts, sizes, strict=True)]

    def share(self, memory: np.ndarray, *, is_written: bool) -> Memory:
        return self._copy_of(memory)

    def upload(self, array: np.ndarray) -> CudaArray:
        # The driver would read pinned memory only when the stream gets there, after its owner may have reused it.
        address, _, owner = self._copy_of(array.copy())
        copy = _Upload(owner, self.gpu.ordinal, address, array.dtype, array.shape)
        copy.stream = self.stream
        return copy

    def _copy_of(self, array: np.ndarray) -> Memory:
        if array.nbytes > _SCALAR_BYTES and self.gpu.is_capturing(self.stream):
            raise ArgumentError("a CUDA graph cannot capture an array on the host. Move it to the GPU beforehand.")
        memory = self.allocate(array.nbytes + -array.nbytes % 4)
        with self.gpu as cu:
            if array.nbytes > _SCALAR_BYTES:  # this returns once the driver has its own copy
                checked(cu.cuMemcpyHtoDAsync(memory.address, array.ctypes.data, array.nbytes, self.stream))
            else:
                for k, word in enumerate(memoryview(array.tobytes().ljust(memory.size, b"\0")).cast("I")):
                    checked(cu.cuMemsetD32Async(memory.address + 4 * k, word, 1, self.stream))
        return memory

    def holds(self, array: Any) -> bool:
        is_here = isinstance(array, CudaArray) and array.ordinal == self.gpu.ordinal
        return is_here and not array.address % VECTOR_BYTES and array.is_dense()

    def admit(self, given: Any) -> CudaArray:
        """The description of an array of this call. Later launches wait until it is ready."""
        if (array := cuda_array(given)) is None:
            raise ArgumentError(MIXED_KINDS)
        if array.ordinal != self.gpu.ordinal:
            raise ArgumentError(
                f"the arrays are on two devices, cuda:{self.gpu.ordinal} and cuda:{array.ordinal}. Move them to one."
            )
        if array.dtype.kind == "c":
            raise DtypeError(f"CUDA has no arithmetic on {array.dtype}. Pass the views real and imag as two operands.")
        if array is not self.like or not array.frees_in_order:
            self._held.append(array)
            if (stream := array.stream) != self.stream and stream not in self._other_streams:
                if self.gpu.is_capturing(stream) != self.gpu.is_capturing(self.stream):
                    raise ArgumentError(
                        "a CUDA graph cannot capture this call, because one of its streams is outside the capture. "
                        "Pass only arrays of the library that captures, as from torch.from_dlpack(x)."
                    )
                self.gpu.order(stream, self.stream)
                self._other_streams.add(stream)
            if not array.frees_in_order:
                self._kept.append(array)
        return array

    def use(self, arrays: Sequence[Any]) -> tuple[list[Geometry], list[Memory]]:
        geometries, buffers = [], []
        for array in map(self.admit, arrays):
            low, high = array.bounds()
            low -= low % VECTOR_BYTES
            geometries.append((array.dtype, array.shape, array.strides, array.address - low))
            buffers.append(Memory(low, high - low, array))
        return geometries, buffers

    def launch(self, launches: Sequence[CudaLaunch], buffers: Sequence[Memory]) -> None:
        run_all(self.gpu, launches, [buffer.address for buffer in buffers], self.stream)

    def fetch(self, memory: np.ndarray, buffer: Memory) -> None:
        with self.gpu as cu:
            checked(cu.cuMemcpyDtoHAsync(memory.ctypes.data, buffer.address, memory.nbytes, self.stream))
        self.wait()

    def wait(self) -> None:
        with self.gpu as cu:
            checked(cu.cuStreamSynchronize(self.stream))

    def is_done(self) -> bool:
        with self.gpu as cu:
            return bool(cu.cuStreamQuery(self.stream)[0] != cu.CUresult.CUDA_ERROR_NOT_READY)

    def submit(self, buffers: Sequence[Memory], written: Sequence[Any]) -> None:
        for stream in self._other_streams:  # or their owners could overwrite or free what the launches still use
            self.gpu.order(self.stream, stream)
        if self._kept and not self.gpu.is_capturing(self.stream):
            _keeper.submit(_keep_until, self.gpu, self.gpu.event_after(self.stream), self._kept)
        for array in (self.like, *self._held) if written else ():
            if isinstance(array, CudaArray) and any(array.owner is x for x in written):
                array.note_written(array.owner)
        self._held, self._kept, self._other_streams = [], [], set()

    def wrap(self, buffer: Memory, geometry: Geometry) -> Any:
        return buffer.owner

    def lasting(self, result: Any) -> CudaArray | None:
        if self.gpu.is_capturing(self.stream):  # it is filled only when the graph runs
            return None
        self.wait()  # a later call may be on any stream
        return cuda_array(result)


def scratch_starts(sizes: Sequence[int]) -> list[int]:
    """Where buffers of these sizes start in one block, and where that ends."""
    return list(accumulate((size + -size % LINE_BYTES for size in sizes), initial=0))


def _keep_until(gpu: Gpu, event: Any, arrays: list[CudaArray]) -> None:
    with gpu.beside_capture() as cu:
        cu.cuEventSynchronize(event)
        cu.cuEventDestroy(event)
