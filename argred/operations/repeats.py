"""Know a call by its bare arguments, and repeat it unchecked. It has one NumPy array, or up to two on a device."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from argred.backends import OpenCLArray
from argred.backends.base import Backend, DeviceBackend
from argred.backends.cuda.backend import CudaBackend
from argred.backends.cuda.libraries import layout_of
from argred.backends.cuda.replays import CudaReplay, cuda_replays
from argred.backends.opencl.backend import OpenCLBackend
from argred.backends.opencl.queues import state_of
from argred.operations.base import Operation
from argred.orders import Order
from argred.runtime.devices import native_backend
from argred.runtime.execution import run_plan
from argred.runtime.replays import cuda_replay_for, replay_for

Call = tuple[Hashable, ...]


def call_key(a: Any, second: Any, axis: Any, ties: Any, order: Any, *others: Hashable) -> Call | None:
    """Equal for calls that do the same. *None* for arguments of other types, since the wrong ``True`` equals 1.

    *second* is the call's further array, such as a mask, or *None*.
    """
    is_plain = axis is None or type(axis) is int or (type(axis) is tuple and all(type(k) is int for k in axis))
    if is_plain and type(ties) is str and (order is None or type(order) is Order):
        if type(a) is np.ndarray:
            return (a.dtype, a.shape, a.strides, axis, ties, order, others) if second is None else None
        if (layouts := _layouts(a, second)) is not None:
            return layouts, axis, ties, order, others
    return None


def _layouts(a: Any, second: Any = None) -> tuple[Hashable, ...] | None:
    """All that a plan depends on, for device arrays of one library that share their queue or stream."""
    if type(a) is OpenCLArray:
        first = a.dtype, a.shape, a.strides, a.offset
        if second is None:
            return None if a.queue is None else (first,)
        is_beside = type(second) is OpenCLArray and a.queue is not None and second.queue is a.queue
        return (first, (second.dtype, second.shape, second.strides, second.offset)) if is_beside else None
    if (layout := layout_of(a)) is None:
        return None
    if second is None:
        return (layout,)
    return (layout, other) if type(second) is type(a) and (other := layout_of(second)) else None


def remember(call: Call, backend: Backend, operation: Operation, a: Any) -> None:
    """Note that *call* has passed its checks, and stands for *operation*."""
    if type(a) is np.ndarray:
        if replay := replay_for(backend, operation, [a]):
            backend.state.plans.keep(call, (operation, replay))
        return
    assert isinstance(backend, DeviceBackend)
    if _layouts(*(getattr(x, "owner", x) for x in backend.last_inputs[:2])) != call[0] or backend.last_inputs[2:]:
        return  # the plan has read a converted copy
    if isinstance(backend, CudaBackend):
        cuda_replays.keep(call, cuda_replay_for(backend))
    elif backend.state.is_tested:
        backend.state.plans.keep(call, backend.last_plan)


def repeated(call: Call | None, a: Any, second: Any = None) -> list[Any] | None:
    """The results of a known *call* on these arrays, unless that has to take the long way."""
    if type(a) is np.ndarray:
        if (backend := native_backend()) is not None and (known := backend.state.plans.get(call)) is not None:
            operation, replay = known
            if results := replay.run((a,)):
                return operation.delivered(results)
        return None
    if call is None:
        return None
    if type(a) is not OpenCLArray or (queue := a.queue) is None:
        on_gpu: CudaReplay | None = cuda_replays.get(call)
        return None if on_gpu is None else on_gpu(a) if second is None else on_gpu(a, second)
    if (plan := state_of(queue).plans.get(call)) is None:
        return None
    on_queue = OpenCLBackend(queue, a.allocator)
    return run_plan(on_queue, plan, on_queue.use((a,) if second is None else (a, second))[1])
