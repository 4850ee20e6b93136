"""Run kernels on the arrays of one kind, NumPy's or PyOpenCL's, through one interface."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np
import pyopencl as cl
from pyopencl.array import Array

from argred.arrays.layout import index_steps
from argred.errors import ArgumentError, DtypeError
from argred.runtime.devices import vetted
from argred.runtime.lifetimes import release_done, submit
from argred.runtime.memory import LINE_BYTES, download, host_runner, span, underlying
from argred.runtime.programs import Recipe, Sizes, machine_of, prepared_call
from argred.runtime.queues import state_of
from argred.schedules.table import Machine

_QUEUED = cl.command_execution_status.QUEUED


def _unmasked(array: Any) -> Any:
    if np.ma.is_masked(array):
        raise ArgumentError("this array has masked elements, and a kernel would take them for data. Fill it first.")
    return array


def upload(queue: cl.CommandQueue, array: np.ndarray) -> Array:
    """A buffer that is filled at its creation does not wait for the queue."""
    array = np.array(_unmasked(array), array.dtype.name, order="C", copy=None)
    flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
    return Array(
        queue, array.shape, array.dtype, data=cl.Buffer(queue.context, flags, hostbuf=array) if array.size else None
    )


def events_of(arrays: Sequence[Array], queue: cl.CommandQueue) -> list[cl.Event]:
    """What a kernel on *queue* has to wait for. Some drivers start nothing on another queue before that is flushed."""
    events = []
    for array in arrays:
        if array.events:
            events += array.events
            is_elsewhere = array.queue is not queue and array.queue is not None
            if is_elsewhere and any(event.command_execution_status == _QUEUED for event in array.events):
                array.queue.flush()
    return events


def allocate(context: cl.Context, n_bytes: int, allocator: Any) -> Any:
    if not n_bytes:
        return None
    return allocator(n_bytes) if allocator else cl.Buffer(context, cl.mem_flags.READ_WRITE, n_bytes)


def wrap(
    queue: cl.CommandQueue,
    data: Any,
    shape: tuple[int, ...],
    dtype: np.dtype,
    allocator: Any,
    events: Sequence[Any] = (),
) -> Array:
    """*data* as an array in C order. The checks of PyOpenCL's own constructor take longer than a launch."""
    strides, size = _dense(shape, dtype.itemsize)
    return Array(
        None, shape, dtype, allocator=allocator, data=data, events=list(events), strides=strides,
        _fast=True, _size=size, _queue=queue, _context=state_of(queue).context,
    )  # fmt: skip


@lru_cache(maxsize=1024)
def _dense(shape: tuple[int, ...], itemsize: int) -> tuple[tuple[int, ...], int]:
    return tuple(step * itemsize for step in index_steps(shape, range(len(shape)))), prod(shape)


def queue_of(array: Array, queue: cl.CommandQueue | None) -> cl.CommandQueue:
    if queue is None and array.queue is None:
        raise ArgumentError("this array has no queue. Pass queue=, or attach one with its with_queue method.")
    return queue or array.queue


def check_addressable(array: Any, queue: cl.CommandQueue) -> None:
    """*array* has the attributes of a device array."""
    if array.context != state_of(queue).context:
        raise ArgumentError("the queue and the arrays must belong to one context.")
    if not array.dtype.isnative:
        raise DtypeError(f"a device cannot read dtype {array.dtype.str}. Swap the bytes before the upload.")
    if any(step % array.dtype.itemsize for step in (array.offset, *array.strides)):
        raise ArgumentError(
            f"a device array with offset {array.offset} and strides {array.strides} is not aligned for {array.dtype}."
        )


@lru_cache(maxsize=1024)
def addressing(name: str, strides: tuple[int, ...], itemsize: int, start: int) -> Sizes:
    return (f"{name}_start", start), *((f"{name}_stride{k}", int(step) // itemsize) for k, step in enumerate(strides))


def _starts_dense(array: Array) -> bool:
    return not array.offset and tuple(array.strides) == _dense(array.shape, array.dtype.itemsize)[0]


class HostPlace:
    def __init__(self, queue: cl.CommandQueue | None, wait_for: Sequence[Any], arrays: Sequence[Any] = ()) -> None:
        self.runner = host_runner(queue, wait_for, arrays)
        self.queue, self.max_bytes = self.runner.queue, self.runner.max_bytes
        self.machine: Machine | None = self.queue and machine_of(self.queue)

    def holds(self, array: Any) -> bool:
        """Is *array* here, and laid out like one from :meth:`empty`?"""
        return isinstance(array, np.ndarray) and array.flags.c_contiguous and not array.ctypes.data % LINE_BYTES

    def take(self, array: Any) -> Any:
        """*array* in a form that a kernel can address here."""
        array = download(array) if isinstance(array, Array) else np.asarray(_unmasked(array))
        is_plain = array.dtype.isnative and array.flags.aligned and not any(s % array.itemsize for s in array.strides)
        return (
            array
            if is_plain and span(array) <= max(self.max_bytes, array.nbytes)
            else array.astype(array.dtype.name, order="C")
        )

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Any:
        n_bytes = prod(shape) * np.dtype(dtype).itemsize
        memory = np.empty(n_bytes + LINE_BYTES, np.uint8)  # kernels read vectors from the start of a line
        return np.ndarray(shape, dtype, memory, -memory.ctypes.data % LINE_BYTES)

    def run(
        self, recipe: Recipe, sizes: Mapping[str, int], inputs: Mapping[str, Any], outputs: Mapping[str, Any]
    ) -> None:
        scalars, memory = list(sizes.items()), {}
        for name, array in {**inputs, **outputs}.items():
            memory[name], start = underlying(array)
            scalars += addressing(name, array.strides, array.itemsize, start)
        written = {name: memory.pop(name) for name in outputs}
        self.runner.run(recipe, tuple(scalars), memory, written)


class DevicePlace:
    max_bytes = float("inf")

    def __init__(self, queue: cl.CommandQueue, allocator: Any, wait_for: Sequence[Any]) -> None:
        self.queue, self.allocator, self.wait_for = queue, allocator, wait_for
        self.context = vetted(queue).context
        release_done()
        self.machine: Machine | None = machine_of(queue)

    def holds(self, array: Any) -> bool:
        return isinstance(array, Array) and array.context == self.context and _starts_dense(array)

    def take(self, array: Any) -> Any:
        if not isinstance(array, Array):
            return upload(self.queue, array)
        check_addressable(array, self.queue)
        return array

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Any:
        allocator, dtype = self.allocator, np.dtype(dtype)
        return wrap(
            self.queue, allocate(self.context, prod(shape) * dtype.itemsize, allocator), shape, dtype, allocator
        )

    def run(
        self, recipe: Recipe, sizes: Mapping[str, int], inputs: Mapping[str, Any], outputs: Mapping[str, Any]
    ) -> None:
        arrays, scalars = {**inputs, **outputs}, list(sizes.items())
        for name, array in arrays.items():
            scalars += addressing(name, array.strides, array.dtype.itemsize, array.offset // array.dtype.itemsize)
        call = prepared_call(recipe, self.queue, tuple(scalars), tuple([(n, x.dtype) for n, x in arrays.items()]))
        events = [*self.wait_for, *events_of(list(inputs.values()), self.queue)]
        event = call(self.queue, [array.base_data for array in arrays.values()], events)
        submit(self.queue, event, (arrays, events))
        for array in outputs.values():
            array.events.append(event)


Place = HostPlace | DevicePlace


def place_of(arrays: Sequence[Any], queue: cl.CommandQueue | None, allocator: Any, wait_for: Sequence[Any]) -> Place:
    """That of the first of the inputs *arrays*."""
    if isinstance(array := arrays[0], Array):
        return DevicePlace(queue_of(array, queue), allocator or array.allocator, wait_for)
    return HostPlace(queue, wait_for, arrays)
