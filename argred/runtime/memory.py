"""Run a kernel on host memory: in place on a CPU, and through C where there is no OpenCL."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from math import inf
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.lib.array_utils import byte_bounds

from argred.runtime.devices import default_queue, warn_of_fallback
from argred.runtime.programs import Recipe, Sizes, c_function_for, prepared_call
from argred.runtime.streaming import budget_for

_UPLOAD_BYTES = 1 << 28


def span(view: np.ndarray) -> int:
    """The bytes from the lowest element of a view to the end of its highest."""
    return view.itemsize + sum(abs(s) * (n - 1) for s, n in zip(view.strides, view.shape, strict=True))


def underlying(view: np.ndarray) -> tuple[np.ndarray, int]:
    """The memory that a view spans, and the place of its first element in that, in elements."""
    if view.flags.c_contiguous:
        return view, 0
    low, high = byte_bounds(view)
    interface = {"data": (low, not view.flags.writeable), "shape": (high - low,), "typestr": "|u1", "version": 3}
    memory = np.asarray(SimpleNamespace(__array_interface__=interface, owner=view))
    return memory, (view.__array_interface__["data"][0] - low) // view.itemsize


@dataclass(frozen=True)
class HostRunner:
    queue: cl.CommandQueue | None
    in_place: bool  # does the device read the host's own memory?
    max_bytes: float  # of one array

    def run(self, recipe: Recipe, sizes: Sizes, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> None:
        """Run a kernel on contiguous arrays, and wait for it. An array that it does not touch may be *None*."""
        queue, flags = self.queue, cl.mem_flags
        if queue is None:
            c_function_for(recipe)({**dict(sizes), **inputs, **outputs})
            return
        call = prepared_call(recipe, queue, sizes, (*inputs, *outputs))
        buffers = {
            name: None if array is None else cl.Buffer(queue.context, access | flags.USE_HOST_PTR, hostbuf=array)
            for arrays, access in ((inputs, flags.READ_ONLY), (outputs, flags.READ_WRITE))
            for name, array in arrays.items()
        }
        event = call(list(buffers.values()), ())
        try:
            for name, array in outputs.items():
                if array is not None:
                    cl.enqueue_copy(queue, array, buffers[name], wait_for=[event])
        finally:  # after Ctrl-C too: the arrays must outlive the kernel
            event.wait()


def host_runner(queue: cl.CommandQueue | None, wait_for: Sequence[Any], arrays: Sequence[Any] = ()) -> HostRunner:
    """*arrays* are the inputs, whose chunks must keep to the memory budget."""
    if wait_for:
        cl.wait_for_events(wait_for)
    queue = queue or default_queue()
    if queue is None:
        warn_of_fallback()
    runner, budget = (
        HostRunner(None, in_place=True, max_bytes=inf) if queue is None else _runner_on(queue),
        budget_for(arrays),
    )
    return runner if budget >= runner.max_bytes else replace(runner, max_bytes=budget)


@lru_cache(maxsize=32)
def _runner_on(queue: cl.CommandQueue) -> HostRunner:
    in_place, limit = queue.device.type & cl.device_type.CPU != 0, queue.device.max_mem_alloc_size
    return HostRunner(queue, in_place, limit if in_place else min(limit, _UPLOAD_BYTES))
