"""The OpenCL back end: build and launch on one queue, with PyOpenCL's arrays or with host memory."""

from __future__ import annotations

import re
import threading
import warnings
from collections.abc import Sequence
from math import prod
from typing import Any, Self

import loopy as lp
import numpy as np
import pyopencl as cl
from pyopencl.array import Array

from argred.backends.base import MIXED_KINDS, Buffer, Code, DeviceBackend, Geometry, Launch, NoDoublesError, Processor
from argred.backends.locks import unlocked_in_child
from argred.backends.opencl.devices import processor_of
from argred.backends.opencl.lifetimes import hold, release_done
from argred.backends.opencl.queues import CALL_BYTES, QueueState, kept_scratch, state_of
from argred.compat.launching import unchecked_array
from argred.compat.targets import warn_of_build_options, warn_of_subnormals
from argred.errors import ArgumentError

_FLAGS, _QUEUED, _COMPLETE = cl.mem_flags, cl.command_execution_status.QUEUED, cl.command_execution_status.COMPLETE
_SHARED = {False: _FLAGS.USE_HOST_PTR | _FLAGS.READ_ONLY, True: _FLAGS.USE_HOST_PTR | _FLAGS.READ_WRITE}
_DOUBLE = re.compile(r"\bc?double(?:\d*|_t)\b")
_SMALL_BYTES = 1 << 23  # scratch up to this size, which is any reduction's partial results, spares the user's allocator
_WORTH_REUSING = 1 << 22  # for a smaller result, it does not pay to look for memory that has come free

_launching = unlocked_in_child(threading.Lock())  # a kernel's arguments are not thread-safe


class _BuiltFunction:
    """An OpenCL kernel, and the buffer that stands in for the arrays that a launch does not touch."""

    def __init__(self, kernel: cl.Kernel, untouched: cl.Buffer) -> None:
        self.kernel, self.untouched = kernel, untouched
        self.arguments: object = None  # the scalars that the kernel holds now


class OpenCLBackend(DeviceBackend):
    """One call on *queue*. Its results come from *allocator*, and its first launch waits for the events *wait_for*."""

    state: QueueState
    wants_whole_lines = True  # Intel's CPU runtime does

    def __init__(self, queue: cl.CommandQueue, allocator: Any = None, wait_for: Sequence[cl.Event] = ()) -> None:
        self.queue, self.allocator, self.state = queue, allocator, state_of(queue)
        self._pending = list(wait_for)  # what the next launch waits for
        self._last: list[cl.Event] = []
        self._held: list[Any] = [self._pending]  # dropping the event of a copy would wait for it

    @classmethod
    def on(cls, device: cl.Device) -> Self:
        """A back end in a new context."""
        context = cl.Context([device])
        return cls(cl.CommandQueue(context, device))

    def sibling(self) -> Self:
        return type(self)(cl.CommandQueue(self.state.context, self.state.device))

    @property
    def has_doubles(self) -> bool:
        return bool(self.state.device.double_fp_config)

    def processor(self) -> Processor:
        return processor_of(self.state.device)

    def build(self, code: Code) -> list[_BuiltFunction]:
        context, device = self.state.context, self.state.device
        if not self.has_doubles and _DOUBLE.search(code.text):
            raise NoDoublesError(f"{device.name} cannot compute with dtype float64. Use float32, or another device.")
        warn_of_build_options("argred", lp.PyOpenCLTarget())
        warn_of_subnormals(device, code.arrays.values())
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)  # some drivers fill the log of a clean build
            warnings.filterwarnings("ignore", "Overwriting existing generated code")  # from PyOpenCL 2025.1's own
            program = cl.Program(context, code.text).build(["-w"], [device])  # or NVIDIA's prints a count of warnings
            kernels = [cl.Kernel(program, function.name) for function in code.functions]
            for kernel, function in zip(kernels, code.functions, strict=True):  # or a scalar takes 30 microseconds
                kernel.set_scalar_arg_dtypes([code.scalars.get(name) for name in function.arguments])
        # With AVX-512, a masked-off store to a null pointer takes some 100 ns.
        untouched = cl.Buffer(context, _FLAGS.READ_WRITE | _FLAGS.COPY_HOST_PTR, hostbuf=bytes(256))
        return [_BuiltFunction(kernel, untouched) for kernel in kernels]

    def allocate(self, n_bytes: int) -> Buffer:
        if n_bytes > _WORTH_REUSING:
            release_done()
        if not (self.allocator and n_bytes):
            return cl.Buffer(self.state.context, _FLAGS.READ_WRITE, n_bytes) if n_bytes else None
        buffer = self.allocator(n_bytes)
        if (size := getattr(buffer, "size", 0)) < n_bytes:
            raise ArgumentError(f"an allocator must give what it is asked for: {n_bytes:,} bytes, and not {size:,}.")
        return buffer

    def scratch(self, sizes: Sequence[int]) -> list[Buffer]:
        is_kept = self.state.in_order and sum(sizes) <= (_SMALL_BYTES if self.allocator else CALL_BYTES)
        self._held.append(buffers := kept_scratch(self.state, sizes) if is_kept else list(map(self.allocate, sizes)))
        return buffers

    def share(self, memory: np.ndarray, *, is_written: bool) -> Buffer:
        return cl.Buffer(self.state.context, _SHARED[is_written], 0, memory) if memory.size else None

    def upload(self, array: np.ndarray) -> Array:
        flags = _FLAGS.READ_WRITE | _FLAGS.COPY_HOST_PTR  # a buffer that is filled at its creation waits for no queue
        data = cl.Buffer(self.state.context, flags, hostbuf=array) if array.size else None
        return Array(self.queue, array.shape, array.dtype, data=data)

    def holds(self, array: Any) -> bool:
        is_here = isinstance(array, Array) and array.context == self.state.context
        return is_here and not array.offset and array.flags.c_contiguous

    def use(self, arrays: Sequence[Array]) -> tuple[list[Geometry], list[Buffer]]:
        geometries, buffers = [], []
        for array in arrays:
            if not isinstance(array, Array):
                raise ArgumentError(MIXED_KINDS)
            is_elsewhere = array.queue is not self.queue
            if is_elsewhere and array.context != self.state.context:
                raise ArgumentError("the queue and the arrays must belong to one context.")
            if array.events:
                self._pending += array.events
                if is_elsewhere and array.queue and any(e.command_execution_status == _QUEUED for e in array.events):
                    array.queue.flush()  # some drivers start nothing before that
            geometries.append((array.dtype, array.shape, array.strides, array.offset))
            buffers.append(array.base_data)
        self._held.append(arrays)
        return geometries, buffers

    def launch(self, launches: Sequence[Launch], buffers: Sequence[Buffer]) -> None:
        with _launching:
            for function, groups, size, arguments, places, _ in launches:
                kernel = function.kernel
                if function.arguments is not arguments:
                    function.arguments = None
                    kernel.set_args(*[function.untouched if value is None else value for value in arguments])
                    function.arguments = arguments
                for position, number in places:
                    kernel.set_arg(position, buffers[number])
                event = cl.enqueue_nd_range_kernel(self.queue, kernel, (groups * size,), (size,), None, self._pending)
                self._last, self._pending = [event], [] if self.state.in_order else [event]

    def fetch(self, memory: np.ndarray, buffer: Buffer) -> None:
        cl.enqueue_copy(self.queue, memory, buffer, wait_for=self._last)
        self._held.clear()  # the launches are done, and the next chunk needs room for its own scratch

    def wait(self) -> None:
        if self._last:
            cl.wait_for_events(self._last)

    def is_done(self) -> bool:
        self.queue.flush()
        return all(event.command_execution_status <= _COMPLETE for event in self._last)

    def submit(self, buffers: Sequence[Buffer], written: Sequence[Array]) -> None:
        for event in self._last:
            hold(self.state, event, (buffers, self._held))
            if self.state.needs_flush:  # or another queue that waits for the event would wait forever
                self.queue.flush()
            for array in written:
                array.events[:] = [event]  # it follows those that were there, and add_event might wait for them
        self._held = [self._pending]

    def wrap(self, buffer: Buffer, geometry: Geometry) -> Array:
        dtype, shape, strides, _ = geometry
        return unchecked_array(
            self.queue, self.state.context, shape, dtype, strides, prod(shape), buffer, self.allocator, self._last[:]
        )
