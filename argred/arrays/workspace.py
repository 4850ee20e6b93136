"""Run several kernels in a row on the same arrays, with scratch memory between them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl
from pyopencl.tools import ImmediateAllocator, MemoryPool

from argred.arrays.layout import Strides, index_steps
from argred.arrays.places import DevicePlace, Place, addressing, allocate
from argred.errors import ArgumentError
from argred.runtime.lifetimes import hold
from argred.runtime.memory import underlying
from argred.runtime.programs import Recipe, c_function_for, is_in_order, machine_of, prepared_call
from argred.schedules.table import Machine

SCRATCH_BYTES = 1 << 26  # what one batch of rows may need
_POOL_BYTES = 4 * SCRATCH_BYTES


class View(NamedTuple):
    """An array in a buffer, or without OpenCL in NumPy's memory. *strides* and *start* count elements."""

    memory: Any
    dtype: np.dtype
    shape: tuple[int, ...]
    strides: Strides
    start: int = 0

    @classmethod
    def of(cls, array: Any, memory: Any, start: int) -> View:
        size = array.dtype.itemsize
        return cls(
            memory, array.dtype, tuple(map(int, array.shape)), tuple(int(s) // size for s in array.strides), start
        )

    def broadcast(self, shape: tuple[int, ...]) -> View:
        strides = (stride * (length > 1) for stride, length in zip(self.strides, self.shape, strict=True))
        return self._replace(shape=shape, strides=(*[0] * (len(shape) - len(self.shape)), *strides))

    def part(self, axis: int, first: int, count: int) -> View:
        shape = (*self.shape[:axis], min(count, self.shape[axis] - first), *self.shape[axis + 1 :])
        return self._replace(shape=shape, start=self.start + first * self.strides[axis])


class Workspace:
    """Each kernel waits for the one before it."""

    def __init__(self, queue: cl.CommandQueue | None, allocator: Any, events: Sequence[Any]) -> None:
        self.queue, self.allocator, self.events = queue, allocator, list(events)
        self.machine = _serial_machine() if queue is None else machine_of(queue)
        self.borrowed: list[Any] = []  # memory that has to outlive the last kernel
        self._spare: list[Any] = []

    def scratch(self, shape: tuple[int, ...], dtype: Any) -> View:
        dtype, queue = np.dtype(dtype), self.queue
        n_bytes = max(prod(shape), 1) * dtype.itemsize
        if queue is None:
            memory = np.empty(n_bytes, np.uint8)
        elif n_bytes > queue.device.max_mem_alloc_size:
            raise ArgumentError(f"this needs a buffer of {n_bytes:,} bytes, more than the device's largest.")
        elif self.allocator is None and n_bytes <= SCRATCH_BYTES and is_in_order(queue):
            memory = _pool_of(queue).allocate(n_bytes)
        else:
            fitting = next((k for k, spare in enumerate(self._spare) if spare[0] >= n_bytes), None)
            if fitting is None:
                self.borrowed.append((n_bytes, allocate(queue.context, n_bytes, self.allocator)))
            memory = self.borrowed[-1][1] if fitting is None else self._spare.pop(fitting)[1]
        return View(memory, dtype, shape, index_steps(shape, range(len(shape))))

    def recycle(self) -> None:
        """All scratch memory so far may be used again."""
        self._spare = sorted(self.borrowed, key=lambda spare: spare[0])

    def run(self, recipe: Recipe, sizes: Mapping[str, int], arrays: Mapping[str, View]) -> None:
        """The start and the strides of an array go by its name, unless *sizes* has them."""
        scalars = [pair for name, view in arrays.items() for pair in addressing(name, view.strides, 1, view.start)]
        scalars += sizes.items()
        memory = [view.memory for view in arrays.values()]
        if self.queue is None:
            c_function_for(recipe)({**dict(scalars), **dict(zip(arrays, memory, strict=True))})
        else:
            self.events = [prepared_call(recipe, self.queue, tuple(scalars), tuple(arrays))(memory, self.events)]


_serial_machine = lru_cache(maxsize=1)(Machine.serial)


@lru_cache(maxsize=32)
def _new_pool(queue: cl.CommandQueue) -> MemoryPool:
    return MemoryPool(ImmediateAllocator(queue))


def _pool_of(queue: cl.CommandQueue) -> MemoryPool:
    """Only this in-order queue uses the pool, so a buffer may come back while a kernel still needs it."""
    pool = _new_pool(queue)
    if pool.managed_bytes - pool.active_bytes > _POOL_BYTES:
        hold(queue, cl.enqueue_marker(queue), pool)
        _new_pool.cache_clear()
        pool = _new_pool(queue)
    return pool


@contextmanager
def workspace(place: Place, inputs: Sequence[Any], outputs: Sequence[Any]) -> Iterator[tuple[Workspace, list[View]]]:
    """A workspace in *place*, and views of its arrays, none of which is empty. Host outputs are dense."""
    arrays, queue = [*inputs, *outputs], place.queue
    if isinstance(place, DevicePlace):
        space = Workspace(queue, place.allocator, [*place.wait_for, *(e for array in inputs for e in array.events)])
        try:
            yield space, [View.of(x, x.base_data, x.offset // x.dtype.itemsize) for x in arrays]
        finally:
            for event in space.events[-1:]:
                hold(queue, event, (arrays, space.borrowed))
        for array in outputs:
            array.events[:] = space.events
        return
    space, views = Workspace(queue, None, ()), [View.of(array, *underlying(array)) for array in arrays]
    if queue is None:
        yield space, views
        return
    for k, view in enumerate(views):
        if view.memory.nbytes > queue.device.max_mem_alloc_size:
            raise ArgumentError(
                f"one row takes {view.memory.nbytes:,} bytes, more than the largest buffer of {queue.device.name}."
            )
        access = cl.mem_flags.READ_ONLY if k < len(inputs) else cl.mem_flags.READ_WRITE
        views[k] = view._replace(
            memory=cl.Buffer(queue.context, access | cl.mem_flags.USE_HOST_PTR, hostbuf=view.memory)
        )
    try:
        yield space, views
        for array, view in zip(outputs, views[len(inputs) :], strict=True):
            cl.enqueue_copy(queue, array, view.memory, wait_for=space.events)
    finally:  # after Ctrl-C too: the arrays must outlive the kernels
        for event in space.events:
            event.wait()
