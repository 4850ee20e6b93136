"""Plan several kernels on the same arrays, with scratch memory between them, and run the plan.

Planning takes longer than the launches, so a plan is made once for each layout of the arrays.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from argred.arrays.layout import Strides, index_steps
from argred.arrays.places import DevicePlace, Place, addressing, allocate, events_of
from argred.errors import ArgumentError
from argred.runtime.lifetimes import submit
from argred.runtime.memory import WORTH_SHARING, HostRunner, underlying
from argred.runtime.programs import Call, NoDoublesError, Recipe, SerialCall, machine_of
from argred.runtime.queues import Memo, pooled, state_of
from argred.runtime.signatures import dtype_of, extent_of
from argred.schedules.table import Machine

SCRATCH_BYTES = 1 << 26  # what one array of a batch of rows may take
_POOL_BYTES = 4 * SCRATCH_BYTES  # a plan that needs more gets plain buffers, which are freed after it

_serial_plans = Memo(256)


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
    """Takes down a plan. Its buffers are those of the caller's arrays, then scratch."""

    def __init__(self, queue: cl.CommandQueue | None, n_arrays: int) -> None:
        self.queue, self.n_arrays = queue, n_arrays
        self.machine = Machine.serial() if queue is None else machine_of(queue)
        self.scratch_bytes: list[int] = []
        self.steps: list[tuple[Any, list[int | None]]] = []
        self.fixed: set[int | None] = set()
        self._in_use = 0
        self.pauses: set[int] = set()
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
            self.pauses.add(len(self.steps))
            self._unawaited = share

    def run(self, recipe: Recipe, sizes: Mapping[str, int], arrays: Mapping[str, View]) -> None:
        """The start and the strides of an array go by its name, unless *sizes* has them."""
        scalars = dict(pair for name, view in arrays.items() for pair in addressing(name, view.strides, 1, view.start))
        self.launch(recipe, {**scalars, **sizes}, arrays)

    def launch(self, recipe: Recipe, scalars: Mapping[str, int], arrays: Mapping[str, View]) -> None:
        sizes = tuple(scalars.items())
        given = tuple((name, None if view.memory is None else view.dtype) for name, view in arrays.items())
        extents = {name: extent_of(v.start, zip(v.shape, v.strides, strict=True)) for name, v in arrays.items()}
        call = (
            SerialCall(recipe, sizes, given, extents)
            if self.queue is None
            else Call(recipe, self.queue, sizes, given, extents)
        )
        self.fixed.update(view.memory for name, view in arrays.items() if call.signature.lacks_offset(name))
        self.steps.append((call, [view.memory for view in arrays.values()]))


class _Plan(NamedTuple):
    """What a workspace took down. Each kernel waits for the one before it."""

    steps: list[tuple[Any, list[int | None]]]
    scratch_bytes: list[int]
    pauses: set[int]  # the steps before which a call on host data waits, and so sees Ctrl-C
    fixed: set[int | None]  # the buffers that some kernel reads from their start

    def execute(self, queue: Any, memory: Sequence[Any], events: list[Any], *, is_paced: bool = False) -> None:
        """*events* is what to wait for, and always ends up as the last kernel that was enqueued."""
        for step, (call, numbers) in enumerate(self.steps):
            if is_paced and step in self.pauses and queue is not None and events:
                cl.wait_for_events(events)
            events[:] = [call(queue, [None if k is None else memory[k] for k in numbers], events)]


#: Takes a workspace, a view of each array, and any further arguments.
Planner = Callable[..., None]


def _plan(planner: Planner, arguments: tuple[Hashable, ...], queue: Any, *layouts: Any) -> _Plan:
    plans, key = _serial_plans if queue is None else state_of(queue).plans, (planner, arguments, layouts)
    plan: _Plan = plans.get(key) or plans.keep(key, _new_plan(planner, arguments, queue, layouts))
    return plan


def _new_plan(planner: Planner, arguments: tuple[Hashable, ...], queue: Any, layouts: Sequence[Any]) -> _Plan:
    space = Workspace(queue, len(layouts))
    views = [
        View(
            k, dtype, tuple(map(int, shape)), tuple(int(s) // dtype.itemsize for s in strides), offset // dtype.itemsize
        )
        for k, (dtype, shape, strides, offset) in enumerate(layouts)
    ]
    planner(space, views, *arguments)
    return _Plan(space.steps, space.scratch_bytes, space.pauses, space.fixed)


def run_plan(
    place: Place, inputs: Sequence[Any], outputs: Sequence[Any], planner: Planner, *arguments: Hashable
) -> None:
    """The arrays are in *place*, and none is empty. The outputs are new and dense."""
    if isinstance(place, DevicePlace):
        _on_device(place, inputs, outputs, planner, arguments)
    else:
        _on_host(place.runner, inputs, outputs, planner, arguments)


def _on_device(place: DevicePlace, inputs: Sequence[Any], outputs: Sequence[Any], *job: Any) -> None:
    arrays, queue = [*inputs, *outputs], place.queue
    plan = _plan(*job, queue, *[(x.dtype, x.shape, x.strides, x.offset) for x in arrays])
    waited = [*place.wait_for, *events_of(inputs, queue)]
    events, (scratch, borrowed) = list(waited), _scratch_for(queue, plan.scratch_bytes, place.allocator)
    try:
        plan.execute(queue, [*(x.base_data for x in arrays), *scratch], events)
    finally:
        for event in events[-1:]:
            submit(queue, event, (arrays, borrowed, waited))
    for array in outputs:
        array.events[:] = events


def _on_host(runner: HostRunner, inputs: Sequence[Any], outputs: Sequence[Any], *job: Any) -> None:
    queue, memory, layouts = runner.queue, [], []
    for position, array in enumerate([*inputs, *outputs]):
        block, start = underlying(array)
        memory.append(block)
        dtype = dtype_of("an array", block, is_output=position >= len(inputs))
        layouts.append((dtype, array.shape, array.strides, start * array.itemsize))
    _check_size(queue, max(block.nbytes for block in memory))
    try:
        plan = _plan(*job, queue, *layouts)
    except NoDoublesError:
        _on_host(runner.with_doubles(), inputs, outputs, *job)
    else:
        for position, array in enumerate(inputs):
            if memory[position].nbytes >= WORTH_SHARING and position not in plan.fixed:
                memory[position], extra = runner.from_line_start(memory[position])
                layouts[position] = (*layouts[position][:3], layouts[position][3] + extra * array.itemsize)
                plan = _plan(*job, queue, *layouts)
        scratch, _borrowed = _scratch_for(queue, plan.scratch_bytes, None)
        runner.execute(
            lambda buffers, events: plan.execute(queue, [*buffers, *scratch], events, is_paced=True),
            memory,
            len(inputs),
        )


def _check_size(queue: cl.CommandQueue | None, n_bytes: int) -> None:
    if queue is not None and n_bytes > queue.device.max_mem_alloc_size:
        raise ArgumentError(f"one row needs {n_bytes:,} bytes, more than the largest buffer of {queue.device.name}.")


def _scratch_for(queue: cl.CommandQueue | None, sizes: list[int], allocator: Any) -> tuple[list[Any], Any]:
    """The scratch buffers, and what has to be kept until the kernels are done."""
    if queue is None or not sizes:
        return [np.empty(n_bytes, np.uint8) for n_bytes in sizes], None
    if allocator is not None or sum(sizes) > _POOL_BYTES or not state_of(queue).in_order:
        buffers = [allocate(queue.context, n_bytes, allocator) for n_bytes in sizes]
        return buffers, buffers
    return pooled(queue, sizes)
