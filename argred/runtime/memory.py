"""Run a kernel on host memory: in place on a CPU, and through C where there is no OpenCL."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.lib.array_utils import byte_bounds
from pyopencl.array import Array

from argred.errors import ArgumentError
from argred.runtime.devices import default_queue, queue_with_doubles, vetted, warn_of_fallback
from argred.runtime.programs import NoDoublesError, Recipe, Sizes, prepared_call
from argred.runtime.queues import state_of
from argred.runtime.signatures import dtype_of
from argred.runtime.streaming import budget_for

_UPLOAD_BYTES = 1 << 28
LINE_BYTES = 128  # host memory that starts at a multiple of this suits every driver and every vector load
WORTH_SHARING = 1 << 22  # bytes
_INPUT, _OUTPUT = (cl.mem_flags.USE_HOST_PTR | access for access in (cl.mem_flags.READ_ONLY, cl.mem_flags.READ_WRITE))


def span(view: np.ndarray) -> int:
    """The bytes from the lowest element of a view to the end of its highest."""
    return view.itemsize + sum(abs(s) * (n - 1) for s, n in zip(view.strides, view.shape, strict=True))


def underlying(view: np.ndarray) -> tuple[np.ndarray, int]:
    """The memory that a view spans, and the place of its first element in that, in elements."""
    if view.flags.c_contiguous:
        return view, 0
    low, high = byte_bounds(view)
    memory = _memory_at(low, (high - low) // view.itemsize, view)
    return memory, (view.__array_interface__["data"][0] - low) // view.itemsize


def _memory_at(address: int, count: int, owner: np.ndarray) -> np.ndarray:
    """So many elements of *owner*'s dtype. They keep it alive."""
    interface = {"data": (address, not owner.flags.writeable), "shape": (count,), "typestr": owner.dtype.str}
    return np.asarray(SimpleNamespace(__array_interface__={**interface, "version": 3}, owner=owner))


def download(array: Array) -> np.ndarray:
    """``array.get()``, which after a fork would hang."""
    if array.queue is None:
        raise ArgumentError("this array has no queue. Attach one with its with_queue method.")
    state_of(array.queue)
    result: np.ndarray = array.get()
    return result


@dataclass(slots=True)
class HostRunner:
    queue: cl.CommandQueue | None
    in_place: bool  # does the device read the host's own memory?
    max_bytes: float  # of one array

    def from_line_start(self, memory: np.ndarray) -> tuple[np.ndarray, int]:
        """An input from the start of its line, and the number of elements that this puts in front.

        Intel's CPU runtime copies memory that starts elsewhere. The line lies in the same page, so it is readable.
        """
        if self.queue is None or not self.in_place:
            return memory, 0
        address = memory.ctypes.data
        extra, rest = divmod(address % LINE_BYTES, memory.itemsize)
        if rest or not extra or memory.nbytes + LINE_BYTES > self.queue.device.max_mem_alloc_size:
            return memory, 0
        return _memory_at(address - address % LINE_BYTES, memory.size + extra, memory), extra

    def with_doubles(self) -> HostRunner:
        """Where a kernel goes that needs float64, if this device has none."""
        return _runner_on(queue_with_doubles(), self.max_bytes)

    def run(self, recipe: Recipe, sizes: Sizes, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> None:
        """Run a kernel on contiguous arrays, and wait for it. An array that it does not touch may be *None*."""
        arrays = {**inputs, **outputs}
        given = tuple([(name, dtype_of(name, array, is_output=name in outputs)) for name, array in arrays.items()])
        try:
            call = prepared_call(recipe, self.queue, sizes, given)
        except NoDoublesError:
            self.with_doubles().run(recipe, sizes, inputs, outputs)
            return
        for name, array in inputs.items():
            if array is not None and array.nbytes >= WORTH_SHARING and not call.signature.lacks_offset(name):
                arrays[name], extra = self.from_line_start(array)
                sizes = tuple((key, value + extra * (key == f"{name}_start")) for key, value in sizes)
                call = prepared_call(recipe, self.queue, sizes, given)
        self.execute(lambda buffers, events: events.append(call(self.queue, buffers, ())), arrays.values(), len(inputs))

    def execute(self, launch: Callable[[list[Any], list[Any]], None], memory: Iterable[Any], n_inputs: int) -> None:
        """Run kernels on *memory*, which has the inputs and then the outputs, and wait for them.

        *launch* takes a buffer for each array, and a list in which it leaves the event of its last kernel.
        """
        queue, arrays = self.queue, list(memory)
        if queue is None:
            launch(arrays, [])
            return
        context = queue.context
        events: list[Any] = []
        buffers = [
            None if array is None else cl.Buffer(context, _INPUT if k < n_inputs else _OUTPUT, 0, array)
            for k, array in enumerate(arrays)
        ]
        try:
            launch(buffers, events)
            for k in range(n_inputs, len(arrays)):
                if arrays[k] is not None:
                    cl.enqueue_copy(queue, arrays[k], buffers[k], wait_for=events)
        finally:  # after Ctrl-C too: the arrays must outlive the kernels
            for event in events:
                event.wait()


def host_runner(queue: cl.CommandQueue | None, wait_for: Sequence[Any], arrays: Sequence[Any] = ()) -> HostRunner:
    """*arrays* are the inputs, whose chunks must keep to the memory budget."""
    queue = queue or default_queue()
    if queue is None:
        warn_of_fallback()
    runner = _runner_on(queue, budget_for(arrays))
    if wait_for:
        cl.wait_for_events(wait_for)
    return runner


def _runner_on(queue: cl.CommandQueue | None, budget: float) -> HostRunner:
    if queue is None:
        return HostRunner(None, True, budget)
    state = vetted(queue)
    limit = state.max_bytes if state.shares_memory else min(state.max_bytes, _UPLOAD_BYTES)
    return HostRunner(queue, state.shares_memory, min(limit, budget))
