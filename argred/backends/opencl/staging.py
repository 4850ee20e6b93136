"""Consecutive device stages of a pipeline: the upload, the kernels and the download of one batch after another."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import loopy as lp
import numpy as np
import pyopencl as cl
from pyopencl.array import Array
from pyopencl.tools import ImmediateAllocator, MemoryPool

from argred.backends.locks import building
from argred.backends.opencl.forks import refuse_after_fork
from argred.errors import ArgredError, ArgumentError

Values = dict[str, Any]


class _BufferSet:
    """The memory for one batch. It is used again once that batch has left the device."""

    def __init__(self, queue: cl.CommandQueue) -> None:
        self.queue, self.pool = queue, MemoryPool(ImmediateAllocator(queue))
        self.is_pinned = not queue.device.type & cl.device_type.CPU
        self.pinned: dict[Any, np.ndarray] = {}
        self.in_use: list[Any] = []  # with the events of copies, which wait when they are dropped

    def on_host(self, key: Any, like: Any, order: Any) -> np.ndarray:
        """An array in pinned memory with the shape and the type of *like*. Each *key* has memory of its own."""
        if key not in self.pinned or self.pinned[key].nbytes < like.nbytes:
            self._unpin(key)
            access = cl.map_flags.READ | cl.map_flags.WRITE
            mapping: Any = cl.enqueue_map_buffer  # its annotations fit neither its arguments nor its result
            buffer = cl.Buffer(self.queue.context, cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR, like.nbytes)
            self.pinned[key], _ = mapping(self.queue, buffer, access, 0, (like.nbytes,), np.uint8)
        return self.pinned[key][: like.nbytes].view(like.dtype).reshape(like.shape, order=order)

    def _unpin(self, key: Any) -> None:
        if key in self.pinned:
            mapping: Any = self.pinned.pop(key).base
            mapping.release(self.queue).wait()

    def clear(self) -> None:
        """Wait for the batch, and take its memory back. PyOpenCL's arrays are in cycles, and would keep it for long."""
        for event in self.in_use:
            if isinstance(event, cl.Event):
                event.wait()
        arrays: list[Any] = [x for x in self.in_use if isinstance(x, Array) and x.size]
        for memory in {id(x.base_data): x.base_data for x in arrays}.values():
            memory.release()
        self.in_use.clear()

    def close(self) -> None:
        self.clear()
        for key in list(self.pinned):
            self._unpin(key)
        self.pool.stop_holding()


class DeviceStages:
    """Runs the kernels *units*, which go by their stages' numbers. Only the stages *fetched* send outputs back."""

    def __init__(
        self, units: Mapping[int, lp.TranslationUnit], fetched: Sequence[int], queue: cl.CommandQueue, depth: int
    ) -> None:
        refuse_after_fork()
        self.kernels = {number: unit.default_entrypoint for number, unit in units.items()}
        self.executors = {
            n: lp.set_options(unit, return_dict=True).executor(queue.context) for n, unit in units.items()
        }
        self.fetched, self.queue = fetched, queue
        self.up, self.down = (cl.CommandQueue(queue.context, queue.device) for _ in range(2))
        self.sets = [_BufferSet(self.up) for _ in range(depth)]

    def start(self, batch: int, values: Values) -> dict[int, Values]:
        """Enqueue all work for a batch, whose buffer set must be free. Returns where its outputs will arrive."""
        buffers, arriving = self.sets[batch % len(self.sets)], {}
        on_device: Values = {}
        events: list[cl.Event] = []
        for number, kernel in self.kernels.items():
            arguments = {}
            for arg in kernel.args:
                if isinstance(arg, lp.ValueArg) and arg.name in on_device:
                    cl.wait_for_events(events)  # a scalar argument has to pass through the host
                    arguments[arg.name] = on_device[arg.name].get(self.down).item()
                    continue
                if not arg.is_input or (isinstance(arg, lp.ValueArg) and arg.name not in values):
                    continue  # loopy finds the sizes, and names a scalar that it lacks
                if arg.name not in on_device and arg.name not in values:
                    known = ", ".join(sorted({*values, *on_device}))
                    raise ArgredError(
                        f"stage {number} needs '{arg.name}'. The batch and the earlier stages give: {known}."
                        + " If the kernel only writes and rereads it, declare it with is_input=False."
                        * bool(arg.is_output)
                    )
                if arg.name not in on_device and np.ma.is_masked(values[arg.name]):
                    raise ArgumentError(
                        f"stage {number}: '{arg.name}' has masked elements, and a kernel would take them for data. "
                        "Fill it, and pass its mask as another array."
                    )
                if isinstance(arg, lp.ValueArg):
                    arguments[arg.name] = values[arg.name][()]
                    continue
                if arg.name not in on_device:
                    on_device[arg.name] = self._upload(buffers, arg, values[arg.name], events)
                arguments[arg.name] = on_device[arg.name]
            self.up.flush()
            with building:
                event, outputs = self.executors[number](
                    self.queue, allocator=buffers.pool, wait_for=events, **arguments
                )
            events = [event]
            buffers.in_use += [event, *outputs.values()]
            on_device |= outputs
            self.queue.flush()
            if number in self.fetched:
                arriving[number] = {k: self._download(buffers, (number, k), x, events) for k, x in outputs.items()}
        self.down.flush()
        return arriving

    def _upload(self, buffers: _BufferSet, arg: Any, array: np.ndarray, events: list[cl.Event]) -> Array:
        levels = [getattr(tag, "layout_nesting_level", None) for tag in arg.dim_tags or ()]
        order: Any = "F" if len(levels) > 1 and levels[0] == 0 else "C"
        result: Any = Array(self.queue, array.shape, array.dtype.newbyteorder("="), order=order, allocator=buffers.pool)
        if array.size:
            if buffers.is_pinned:
                source = buffers.on_host(arg.name, result, order)
                source[...] = array
            else:
                source = np.asarray(array, result.dtype, order=order)
            events.append(cl.enqueue_copy(self.up, result.base_data, source, is_blocking=False))
        buffers.in_use += [result, *events]
        return result

    def _download(self, buffers: _BufferSet, key: Any, array: Any, events: list[cl.Event]) -> np.ndarray:
        """Start to copy an output to the host. The next stage may overwrite it, so the copy joins *events*."""
        order: Any = "C" if array.flags.c_contiguous else "F"
        if not array.flags.forc:
            raise ArgredError(f"stage {key[0]}: the output '{key[1]}' has gaps between its elements. Make it dense.")
        is_pinned = buffers.is_pinned and array.size
        target = buffers.on_host(key, array, order) if is_pinned else np.empty(array.shape, array.dtype, order)
        if array.size:
            events.append(cl.enqueue_copy(self.down, target, array.base_data, wait_for=events[:1], is_blocking=False))
            buffers.in_use.append(events[-1])
        return target

    def collect(self, batch: int, arriving: dict[int, Values]) -> dict[int, Values]:
        """Wait for a batch, and return the outputs of each fetched stage. Its buffer set is then free."""
        buffers = self.sets[batch % len(self.sets)]
        buffers.clear()
        if not buffers.is_pinned:
            return arriving
        return {number: {name: x.copy("K") for name, x in arrays.items()} for number, arrays in arriving.items()}

    def close(self) -> None:
        for buffers in self.sets:
            buffers.close()
