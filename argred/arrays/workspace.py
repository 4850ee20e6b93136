"""Plan several kernels on the same arrays, with scratch memory between them, and run the plan.

Planning takes longer than the launches, so a plan is made once for each layout of the arrays.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl
from pyopencl.tools import ImmediateAllocator, MemoryPool

from argred.arrays.layout import Strides, index_steps
from argred.arrays.places import DevicePlace, HostPlace, Place, addressing, allocate
from argred.errors import ArgumentError
from argred.runtime.lifetimes import hold
from argred.runtime.memory import underlying
from argred.runtime.programs import Call, Recipe, c_function_for, is_in_order, machine_of
from argred.schedules.table import Machine

SCRATCH_BYTES = 1 << 26  # what one array of a batch of rows may take
_POOL_BYTES = 4 * SCRATCH_BYTES


class View(NamedTuple):
    """An array in the buffer with the number *memory*, or in none. *strides* and *start* count elements."""

    memory: int | None
    dtype: np.dtype
    shape: tuple[int, ...]
    strides: Strides
    start: int = 0

    def broadcast(self, shape: tuple[int, ...]) -> View:
        strides = (stride * (length > 1) for stride, length in zip(self.strides, self.shape, strict=True))
        return self._replace(shape=shape, strides=(*[0] * (len(shape) - len(self.shape)), *strides))

    def part(self, axis: int, first: int, count: int) -> View:
        shape = (*self.shape[:axis], min(count, self.shape[axis] - first), *self.shape[axis + 1 :])
        return self._replace(shape=shape, start=self.start + first * self.strides[axis])


class Workspace:
    """A plan. Its buffers are those of the caller's arrays, then scratch. Each kernel waits for the one before it."""

    def __init__(self, queue: cl.CommandQueue | None, n_arrays: int) -> None:
        self.queue, self.n_arrays = queue, n_arrays
        self.machine = Machine.serial() if queue is None else machine_of(queue)
        self.scratch_bytes: list[int] = []
        self.steps: list[tuple[Any, list[int | None]]] = []
        self._in_use = 0
        self._pauses: set[int] = set()
        self._unawaited = 0.0

    def scratch(self, shape: tuple[int, ...], dtype: Any) -> View:
        dtype, number = np.dtype(dtype), self._in_use
        self.scratch_bytes += [1] * (number == len(self.scratch_bytes))
        self.scratch_bytes[number] = max(self.scratch_bytes[number], prod(shape) * dtype.itemsize)
        _check_size(self.queue, self.scratch_bytes[number])
        self._in_use += 1
        return View(self.n_arrays + number, dtype, shape, index_steps(shape, range(len(shape))))

    def recycle(self) -> None:
        """All scratch memory so far may be used again."""
        self._in_use = 0

    def pace(self, share: float) -> None:
        """The next kernel does this share of the work that a call on host data may enqueue before it waits."""
        self._unawaited += share
        if self._unawaited > 1:
            self._pauses.add(len(self.steps))
            self._unawaited = share

    def run(self, recipe: Recipe, sizes: Mapping[str, int], arrays: Mapping[str, View]) -> None:
        """The start and the strides of an array go by its name, unless *sizes* has them."""
        scalars = dict(pair for name, view in arrays.items() for pair in addressing(name, view.strides, 1, view.start))
        self.launch(recipe, {**scalars, **sizes}, arrays)

    def launch(self, recipe: Recipe, scalars: Mapping[str, int], arrays: Mapping[str, View]) -> None:
        def call_c(memory: Sequence[Any], wait_for: Sequence[Any]) -> None:
            c_function_for(recipe)({**scalars, **dict(zip(arrays, memory, strict=True))})

        call = call_c if self.queue is None else Call(recipe, self.queue, tuple(scalars.items()), tuple(arrays))
        self.steps.append((call, [view.memory for view in arrays.values()]))

    def execute(self, memory: Sequence[Any], events: list[Any], *, is_paced: bool = False) -> None:
        """*events* is what to wait for, and always ends up as the last kernel that was enqueued."""
        for step, (call, numbers) in enumerate(self.steps):
            if is_paced and events and step in self._pauses:
                events[0].wait()
            events[:] = [call([None if k is None else memory[k] for k in numbers], events)]


#: Takes a workspace, a view of each array, and any further arguments.
Planner = Callable[..., None]


@lru_cache(maxsize=256)
def _plan(planner: Planner, arguments: tuple[Hashable, ...], queue: Any, *layouts: Any) -> Workspace:
    space = Workspace(queue, len(layouts))
    views = [
        View(
            k, dtype, tuple(map(int, shape)), tuple(int(s) // dtype.itemsize for s in strides), offset // dtype.itemsize
        )
        for k, (dtype, shape, strides, offset) in enumerate(layouts)
    ]
    planner(space, views, *arguments)
    return space


def run_plan(
    place: Place, inputs: Sequence[Any], outputs: Sequence[Any], planner: Planner, *arguments: Hashable
) -> None:
    """The arrays are in *place*, and none is empty. The outputs are new and dense."""
    if isinstance(place, DevicePlace):
        _on_device(place, inputs, outputs, planner, arguments)
    else:
        _on_host(place, inputs, outputs, planner, arguments)


def _on_device(place: DevicePlace, inputs: Sequence[Any], outputs: Sequence[Any], *job: Any) -> None:
    arrays, queue = [*inputs, *outputs], place.queue
    space = _plan(*job, queue, *[(x.dtype, x.shape, x.strides, x.offset) for x in arrays])
    waited = [*place.wait_for, *(event for array in inputs for event in array.events)]
    events, (scratch, borrowed) = list(waited), _scratch_for(space, place.allocator)
    try:
        space.execute([*(x.base_data for x in arrays), *scratch], events)
    finally:
        for event in events[-1:]:
            hold(queue, event, (arrays, borrowed, waited))
    for array in outputs:
        array.events[:] = events


def _on_host(place: HostPlace, inputs: Sequence[Any], outputs: Sequence[Any], *job: Any) -> None:
    arrays, queue, flags = [*inputs, *outputs], place.queue, cl.mem_flags
    memory, starts = zip(*map(underlying, arrays), strict=True)
    _check_size(queue, max(block.nbytes for block in memory))
    layouts = [(x.dtype, x.shape, x.strides, start * x.itemsize) for x, start in zip(arrays, starts, strict=True)]
    space = _plan(*job, queue, *layouts)
    if queue is None:
        space.execute([*memory, *(np.empty(n_bytes, np.uint8) for n_bytes in space.scratch_bytes)], [])
        return
    accesses = [flags.READ_ONLY] * len(inputs) + [flags.READ_WRITE] * len(outputs)
    buffers = [
        cl.Buffer(queue.context, a | flags.USE_HOST_PTR, hostbuf=m) for a, m in zip(accesses, memory, strict=True)
    ]
    events: list[Any] = []
    scratch, _ = _scratch_for(space, None)
    try:
        space.execute([*buffers, *scratch], events, is_paced=True)
        for array, buffer in zip(outputs, buffers[len(inputs) :], strict=True):
            cl.enqueue_copy(queue, array, buffer, wait_for=events)
    finally:  # after Ctrl-C too: the arrays must outlive the kernels
        for event in events:
            event.wait()


def _check_size(queue: cl.CommandQueue | None, n_bytes: int) -> None:
    if queue is not None and n_bytes > queue.device.max_mem_alloc_size:
        raise ArgumentError(f"one row needs {n_bytes:,} bytes, more than the largest buffer of {queue.device.name}.")


def _scratch_for(space: Workspace, allocator: Any) -> tuple[list[Any], list[Any]]:
    """The scratch buffers, and those of them that have to be kept until the kernels are done.

    Only one in-order queue uses each of our own pools, so a buffer may go back there while a kernel still needs it.
    """
    queue, sizes = space.queue, space.scratch_bytes
    assert queue is not None
    if allocator is not None or not sizes or sum(sizes) > _POOL_BYTES or not is_in_order(queue):
        buffers = [allocate(queue.context, n_bytes, allocator) for n_bytes in sizes]
        return buffers, buffers
    pool, spent = _pool_of(queue), []
    if pool.managed_bytes > 2 * _POOL_BYTES:  # start afresh
        _pool_of.cache_clear()
        pool, spent = _pool_of(queue), [pool]
    return [pool.allocate(n_bytes) for n_bytes in sizes], spent


@lru_cache(maxsize=32)
def _pool_of(queue: cl.CommandQueue) -> MemoryPool:
    return MemoryPool(ImmediateAllocator(queue))
