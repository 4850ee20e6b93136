"""The arg functions on PyOpenCL arrays. Nothing here waits for the device."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl
from pyopencl.array import Array

from argred.arrays.kernels import Mask, Reduce
from argred.arrays.layout import Layout, Strides, arrange, index_steps, operand_names
from argred.arrays.request import Request
from argred.errors import ArgumentError, DtypeError
from argred.runtime.programs import program_for

_INTP = np.dtype(np.intp)


class _View(NamedTuple):
    dtype: np.dtype
    shape: tuple[int, ...]
    strides: Strides  # in bytes

    def in_elements(self) -> Strides:
        if not self.dtype.isnative:
            raise DtypeError(f"a device cannot read dtype {self.dtype.str}. Swap the bytes before the upload.")
        if any(stride % self.dtype.itemsize for stride in self.strides):
            raise ArgumentError(f"the strides {self.strides} of a device array are not aligned for {self.dtype}.")
        return tuple(int(s) // self.dtype.itemsize * (n > 1) for s, n in zip(self.strides, self.shape, strict=True))


def reduce_on_device(
    request: Request,
    a: Array,
    where: Any,
    out: Any,
    return_value: bool,
    queue: Any,
    allocator: Any,
    wait_for: Sequence[Any],
) -> tuple[Array | None, Array]:
    queue = queue or a.queue
    if queue is None:
        raise ArgumentError("this array has no queue. Pass queue=, or attach one with its with_queue method.")
    inputs = [a] if where is None else [a, _device_mask(request, where, queue)]
    if out is not None:
        request.check_out(out, Array)
        if any(_overlap(out, array) for array in inputs):
            raise ArgumentError("out shares memory with the input. Pass another array.")
    given = inputs if out is None else [*inputs, out]
    context = queue.context
    for array in given:
        if array.context != context:
            raise ArgumentError("the queue and the arrays must belong to one context.")
        if array.offset % array.dtype.itemsize:
            raise ArgumentError(f"the offset {array.offset} of a device array is not aligned for {array.dtype}.")
        wait_for = [*wait_for, *array.events]
    recipe, layout, names, dense = _plan(request, len(inputs), *[(x.dtype, x.shape, x.strides) for x in given])

    allocator = allocator or a.allocator
    index = _empty(queue, request.result_shape, _INTP, dense, allocator) if out is None else out
    value = _empty(queue, request.result_shape, request.dtype, dense, allocator) if return_value else None
    if index.size:
        arguments: dict[str, Any] = {"first": 0, "wants_value": return_value, "value": None, "value_start": 0}
        for (name, start_name), array, start in zip(names, [*inputs, index, value], layout.starts, strict=True):
            if array is not None:
                arguments[name] = array.base_data
                arguments[start_name] = array.offset // array.dtype.itemsize + start
        event = program_for(recipe, queue)(queue, layout.sizes, arguments, wait_for)
        index.events[:] = [event]  # it follows those that were there; add_event might wait for them
        if value is not None:
            value.events.append(event)
    return value, index


@lru_cache(maxsize=1024)
def _plan(request: Request, n_inputs: int, *given: Any) -> tuple[Reduce, Layout, list[tuple[str, str]], Strides]:
    views = [_View(*view) for view in given]
    inputs = [(0,) * (len(request.shape) - len(v.shape)) + v.in_elements() for v in views[:n_inputs]]
    dense = index_steps(request.result_shape, range(len(request.result_shape)))
    out = views[n_inputs:]
    outputs = (request.spread(out[0].in_elements() if out else dense), request.spread(dense))
    layout = arrange(request.shape, request.axes, (*inputs, *outputs), request.steps)
    masks = tuple(Mask(np.dtype(f"i{view.dtype.itemsize}"), hides=False) for view in views[1:n_inputs])
    recipe = Reduce(request.function, request.ties, request.dtype, masks, out[0].dtype if out else _INTP, layout.form)
    return recipe, layout, [(name, f"{name}_start") for name in operand_names(n_inputs)], dense


def _empty(queue: cl.CommandQueue, shape: tuple[int, ...], dtype: np.dtype, steps: Strides, allocator: Any) -> Array:
    strides = tuple(step * dtype.itemsize for step in steps)
    return Array(
        None,
        shape,
        dtype,
        strides=strides,
        allocator=allocator,
        _fast=True,
        _size=prod(shape),
        _queue=queue,
        _context=queue.context,
    )


def _device_mask(request: Request, where: Any, queue: cl.CommandQueue) -> Array:
    mask = where if isinstance(where, Array) else np.asarray(where)
    request.check_mask(mask)
    if isinstance(mask, Array):
        return mask
    # A buffer that is filled at its creation does not wait for the queue.
    mask = np.array(mask, np.bool_, order="C")
    flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
    return Array(
        queue, mask.shape, mask.dtype, data=cl.Buffer(queue.context, flags, hostbuf=mask) if mask.size else None
    )


def _overlap(a: Array, b: Array) -> bool:
    if not a.size or not b.size or a.base_data is not b.base_data:
        return False

    def extent(x: Array) -> tuple[int, int]:
        reach = [stride * (length - 1) for stride, length in zip(x.strides, x.shape, strict=True)]
        return x.offset + sum(r for r in reach if r < 0), x.offset + sum(r for r in reach if r > 0) + x.dtype.itemsize

    return max(extent(a)[0], extent(b)[0]) < min(extent(a)[1], extent(b)[1])
