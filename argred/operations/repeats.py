"""Know a call on one NumPy array, CUDA tensor or CuPy array by its bare arguments, and repeat it unchecked."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from argred.backends.base import Backend
from argred.backends.cuda.backend import CudaBackend
from argred.backends.cuda.libraries import layout_of
from argred.backends.cuda.replays import CudaReplay, cuda_replays
from argred.operations.base import Operation
from argred.orders import Order
from argred.runtime.devices import native_backend
from argred.runtime.replays import cuda_replay_for, replay_for

Call = tuple[Hashable, ...]


def call_key(a: Any, axis: Any, ties: Any, order: Any, *others: Hashable) -> Call | None:
    """Equal for calls that do the same. *None* for arguments of other types, since the wrong ``True`` equals 1."""
    is_plain = axis is None or type(axis) is int or (type(axis) is tuple and all(type(k) is int for k in axis))
    if is_plain and type(ties) is str and (order is None or type(order) is Order):
        if type(a) is np.ndarray:
            return a.dtype, a.shape, a.strides, axis, ties, order, others
        if (layout := layout_of(a)) is not None:
            return layout, axis, ties, order, others
    return None


def remember(call: Call, backend: Backend, operation: Operation, a: Any) -> None:
    """Note that *call* has passed its checks, and stands for *operation*."""
    if type(a) is not np.ndarray:
        assert isinstance(backend, CudaBackend)
        cuda_replays.keep(call, cuda_replay_for(backend))
    elif replay := replay_for(backend, operation, [a]):
        backend.state.plans.keep(call, (operation, replay))


def repeated(call: Call | None, a: Any) -> list[Any] | None:
    """The results of a known *call* on *a*, unless that has to take the long way."""
    if type(a) is not np.ndarray:
        on_gpu: CudaReplay | None = cuda_replays.get(call)
        return on_gpu.run(a) if on_gpu else None
    if (backend := native_backend()) is not None and (known := backend.state.plans.get(call)) is not None:
        operation, replay = known
        if results := replay.run((a,)):
            return operation.delivered(results)
    return None
