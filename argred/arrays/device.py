"""The arg functions on PyOpenCL arrays. Nothing here waits for the device."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl
from pyopencl.array import Array

from argred.arrays.kernels import Mask, Reduce
from argred.arrays.layout import Strides, arrange, buffer_names, index_steps
from argred.arrays.places import allocate, check_addressable, events_of, queue_of, upload, wrap
from argred.arrays.request import Request
from argred.errors import ArgumentError
from argred.runtime.devices import vetted
from argred.runtime.lifetimes import release_done, submit
from argred.runtime.programs import Call

_INTP = np.dtype(np.intp)
_MANY_RESULTS = 1 << 19  # for fewer, it does not pay to look for memory to reuse before the launch


class _View(NamedTuple):
    """All of a device array but its memory."""

    dtype: np.dtype
    shape: tuple[int, ...]
    strides: Strides
    offset: int
    context: cl.Context

    def in_elements(self) -> Strides:
        return tuple(int(s) // self.dtype.itemsize * (n > 1) for s, n in zip(self.strides, self.shape, strict=True))


def reduce_on_device(
    request: Request, operands: Sequence[Any], where: Any, out: Any, return_value: bool, queue: Any, allocator: Any,
    wait_for: Sequence[Any],
) -> tuple[list[Array], Array]:  # fmt: skip
    """The first operand is on the device."""
    a, inputs = operands[0], list(operands)
    queue = queue_of(a, queue)
    plans = vetted(queue).plans
    if len(inputs) > 1:
        inputs = [x if isinstance(x, Array) else upload(queue, x) for x in inputs]
    if where is not None:
        inputs.append(_device_mask(request, where, queue))
    given = inputs
    if out is not None:
        request.check_out(out, Array)
        if any(_overlap(out, array) for array in inputs):
            raise ArgumentError("out shares memory with the input. Pass another array.")
        given = [*inputs, out]
    key: Any = (
        request,
        return_value,
        len(inputs),
        *[(x.dtype, x.shape, x.strides, x.offset, x.context) for x in given],
    )
    call = plans.get(key) or plans.keep(key, _plan(queue, *key))

    # All that can wait comes after the launch: wrapping the results takes as long as that.
    allocator, shape, size = allocator or a.allocator, request.result_shape, prod(request.result_shape)
    if size > _MANY_RESULTS:
        release_done()
    index = allocate(a.context, size * _INTP.itemsize, allocator) if out is None else out.base_data
    dtypes, events = request.ranking.dtypes, []
    values = (
        [allocate(a.context, size * t.itemsize, allocator) for t in dtypes] if return_value else [None] * len(dtypes)
    )
    if call is not None:
        wait_for = [*wait_for, *events_of(given, queue)]
        events.append(call(queue, [*[array.base_data for array in inputs], index, *values], wait_for))
        submit(queue, events[0], (given, index, values, wait_for))
    if out is None:
        out = wrap(queue, index, shape, _INTP, allocator, events)
    elif events:
        out.events[:] = events  # the new one follows those that were there, and add_event might wait for them
    if not return_value:
        return [], out
    return [wrap(queue, value, shape, t, allocator, events) for value, t in zip(values, dtypes, strict=True)], out


def _plan(queue: cl.CommandQueue, request: Request, wants_value: bool, n_inputs: int, *given: Any) -> Call | None:
    """What two calls on arrays of the same layout have in common. An empty result needs no call."""
    views, shape, n_operands = [_View(*view) for view in given], request.result_shape, len(request.ranking.dtypes)
    for view in views:
        check_addressable(view, queue)
    inputs = [(0,) * (len(request.shape) - len(v.shape)) + v.in_elements() for v in views[:n_inputs]]
    dense, out, call = index_steps(shape, range(len(shape))), views[n_inputs:], None
    if prod(shape):
        outputs = (request.spread(out[0].in_elements() if out else dense), request.spread(dense))
        layout = arrange(request.shape, request.axes, (*inputs, *outputs), request.steps)
        masks = tuple(Mask(np.dtype(f"i{view.dtype.itemsize}"), hides=False) for view in views[n_operands:n_inputs])
        recipe = Reduce(request.ranking, masks, out[0].dtype if out else _INTP, layout.form)
        offsets = [*(view.offset // view.dtype.itemsize for view in views), 0, 0][: n_inputs + 2]
        scalars = layout.scalars(offsets, 0, wants_value=wants_value)
        operands, flags = [view.dtype for view in views[:n_operands]], [mask.dtype for mask in masks]
        dtypes = (*operands, *flags, recipe.index_dtype, *request.ranking.dtypes)
        call = Call(recipe, queue, scalars, tuple(zip(buffer_names(n_inputs, n_operands), dtypes, strict=True)))
    return call


def _device_mask(request: Request, where: Any, queue: cl.CommandQueue) -> Array:
    mask = where if isinstance(where, Array) else np.asarray(np.ma.filled(where, False))
    request.check_mask(mask)
    return mask if isinstance(mask, Array) else upload(queue, mask.astype(np.bool_))


def _overlap(a: Array, b: Array) -> bool:
    if not a.size or not b.size or a.base_data is not b.base_data:
        return False

    def extent(x: Array) -> tuple[int, int]:
        reach = [stride * (length - 1) for stride, length in zip(x.strides, x.shape, strict=True)]
        return x.offset + sum(r for r in reach if r < 0), x.offset + sum(r for r in reach if r > 0) + x.dtype.itemsize

    return max(extent(a)[0], extent(b)[0]) < min(extent(a)[1], extent(b)[1])
