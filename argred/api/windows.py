"""``rolling_argmin`` and ``rolling_argmax``."""

from __future__ import annotations

from importlib import import_module
from typing import Any, Protocol, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from argred.api.calls import on_dask, paired, run
from argred.api.signatures import A, Events, Indices, No, NotOnHost, Result, WithGaps, Yes, typed_as
from argred.backends import Allocator, Queue
from argred.inputs.description import DASK, Elements, describe
from argred.operations import BestOfWindows
from argred.operations.repeats import call_key, repeated
from argred.orders import Order


# fmt: off
class RollingFunction(Protocol):
    @overload
    def __call__(self, a: A, window: int, axis: int = ..., *, return_value: No = ...,
                 **options: Unpack[WithGaps]) -> A: ...
    @overload
    def __call__(self, a: A, window: int, axis: int = ..., *, return_value: Yes,
                 **options: Unpack[WithGaps]) -> tuple[A, A]: ...
    @overload
    def __call__(self, a: ArrayLike, window: int, axis: int = ..., *, return_value: No = ...,
                 **options: Unpack[WithGaps]) -> Indices: ...
    @overload
    def __call__(self, a: ArrayLike, window: int, axis: int = ..., *, return_value: Yes,
                 **options: Unpack[WithGaps]) -> tuple[np.ndarray, Indices]: ...
    @overload
    def __call__(self, a: ArrayLike, window: int, axis: int = ..., *, return_value: bool = ...,
                 **options: Unpack[WithGaps]) -> Result: ...
    @overload
    def __call__(self, a: NotOnHost, window: int, axis: int = ..., *, return_value: bool = ...,
                 **options: Unpack[WithGaps]) -> Result: ...
# fmt: on


def _rolling(
    name: str, a: Any, window: Any, axis: Any, return_value: Any, ties: str, order: Any, skipna: Any, allow_empty: Any,
    queue: Any, allocator: Any, wait_for: Any,
) -> Any:  # fmt: skip
    call = None
    if queue is None and allocator is None and wait_for is None and type(window) is int:
        call = call_key(a, None, axis, ties, order, name, window, not return_value, not skipna, not allow_empty)
        if results := repeated(call, a):
            return paired(results)
    inputs, gaps = describe(name, a, order), {"skipna": skipna, "allow_empty": allow_empty}
    operation = BestOfWindows.checked(name, inputs, window, axis, return_value, ties, order, **gaps)
    if inputs.kind is DASK:
        on_dask(name, queue, allocator, wait_for)
        return paired(import_module("argred.distributed.windows").slide(operation, inputs, a))
    return run(operation, inputs, a, queue, allocator, wait_for, None, call)


@typed_as(RollingFunction)
def rolling_argmin(
    a: Elements, window: int, axis: int = -1, *, return_value: bool = False, ties: str = "first",
    order: Order | None = None, skipna: bool = False, allow_empty: bool = False,
    queue: Queue | None = None, allocator: Allocator | None = None, wait_for: Events = None,
) -> Result:  # fmt: skip
    """For each ``i``, the index along *axis* of the smallest of the elements ``i`` to ``i + window - 1``.

    An axis of length ``n`` gives ``n - window + 1`` indices, which count from the start of the axis. NaN wins, and with
    *skipna* is no candidate. With *allow_empty*, a window without a candidate gives -1. The other arguments are those
    of :func:`argmin`.

    :raises ValueError: unless *window* is from 1 to ``n``.
    """
    return _rolling(
        "rolling_argmin", a, window, axis, return_value, ties, order, skipna, allow_empty, queue, allocator, wait_for
    )


@typed_as(RollingFunction)
def rolling_argmax(
    a: Elements, window: int, axis: int = -1, *, return_value: bool = False, ties: str = "first",
    order: Order | None = None, skipna: bool = False, allow_empty: bool = False,
    queue: Queue | None = None, allocator: Allocator | None = None, wait_for: Events = None,
) -> Result:  # fmt: skip
    """Like :func:`rolling_argmin`, for the largest."""
    return _rolling(
        "rolling_argmax", a, window, axis, return_value, ties, order, skipna, allow_empty, queue, allocator, wait_for
    )
