"""The four arg functions."""

from __future__ import annotations

from typing import Any

from argred.api.calls import paired, run
from argred.api.signatures import (
    ArgFunction,
    Array,
    Axis,
    Events,
    Result,
    typed_as,
)
from argred.backends import Allocator, Queue
from argred.inputs.description import Elements, describe
from argred.operations import BestOfRows
from argred.operations.repeats import call_key, repeated
from argred.orders import Order


def _arg(
    name: str, a: Any, axis: Any, out: Any, keepdims: Any, where: Any, ties: str, return_value: Any, order: Any,
    allow_empty: Any, queue: Any, allocator: Any, wait_for: Any,
) -> Any:  # fmt: skip
    call = None
    if out is None and queue is None and allocator is None and wait_for is None:
        call = call_key(a, where, axis, ties, order, name, not keepdims, not return_value, not allow_empty)
        if results := repeated(call, a, where):
            return paired(results)
    inputs = describe(name, a, order, None if where is True else where)
    operation = BestOfRows.checked(name, inputs, axis, out, keepdims, ties, return_value, order, allow_empty)
    return run(operation, inputs, a, queue, allocator, wait_for, out, call)


@typed_as(ArgFunction)
def argmin(
    a: Elements, axis: Axis = None, out: Array | None = None, *, keepdims: bool = False, where: Elements | None = None,
    ties: str = "first", return_value: bool = False, order: Order | None = None, allow_empty: bool = False,
    queue: Queue | None = None, allocator: Allocator | None = None, wait_for: Events = None,
) -> Result:  # fmt: skip
    """The index of the smallest element of *a*, along *axis* or in all of it. NaN wins.

    :arg a: a :class:`pyopencl.array.Array`, a CUDA array, a Dask array, or anything that NumPy takes as an array.
        The result is of the same kind. That for a device array comes at once, with its event or on its stream.
    :arg axis: an axis, or a tuple of axes through which the index counts in C order.
    :arg out: an integer array that receives the indices.
    :arg keepdims: keep the reduced axes, with length 1.
    :arg where: a mask, broadcast to the shape of *a*. Only elements where it is true are candidates.
    :arg ties: among equal values, the ``"first"`` or the ``"last"`` wins.
    :arg return_value: return ``(values, indices)``.
    :arg order: an :class:`Order` that ranks the elements. If it has several operands, *a* is a tuple of arrays or
        scalars that broadcast against each other, and the values come as a tuple too.
    :arg allow_empty: a slice without a candidate gets -1, as on a device, and raises nothing.
    :arg queue: by default, that of a device array. Host data without one runs as native C, unless
        ``PYOPENCL_CTX`` names a device.
    :arg allocator: for results on the device. By default, that of *a*.
    :arg wait_for: events to wait for, besides those of the arrays.
    :raises ValueError: for host or Dask data with no candidate in some slice, unless *allow_empty* is set.
    """
    return _arg(
        "argmin", a, axis, out, keepdims, where, ties, return_value, order, allow_empty, queue, allocator, wait_for
    )


@typed_as(ArgFunction)
def argmax(
    a: Elements, axis: Axis = None, out: Array | None = None, *, keepdims: bool = False, where: Elements | None = None,
    ties: str = "first", return_value: bool = False, order: Order | None = None, allow_empty: bool = False,
    queue: Queue | None = None, allocator: Allocator | None = None, wait_for: Events = None,
) -> Result:  # fmt: skip
    """Like :func:`argmin`, for the largest element. NaN wins."""
    return _arg(
        "argmax", a, axis, out, keepdims, where, ties, return_value, order, allow_empty, queue, allocator, wait_for
    )


@typed_as(ArgFunction)
def nanargmin(
    a: Elements, axis: Axis = None, out: Array | None = None, *, keepdims: bool = False, where: Elements | None = None,
    ties: str = "first", return_value: bool = False, order: Order | None = None, allow_empty: bool = False,
    queue: Queue | None = None, allocator: Allocator | None = None, wait_for: Events = None,
) -> Result:  # fmt: skip
    """Like :func:`argmin`, but NaN is no candidate."""
    return _arg(
        "nanargmin", a, axis, out, keepdims, where, ties, return_value, order, allow_empty, queue, allocator, wait_for
    )


@typed_as(ArgFunction)
def nanargmax(
    a: Elements, axis: Axis = None, out: Array | None = None, *, keepdims: bool = False, where: Elements | None = None,
    ties: str = "first", return_value: bool = False, order: Order | None = None, allow_empty: bool = False,
    queue: Queue | None = None, allocator: Allocator | None = None, wait_for: Events = None,
) -> Result:  # fmt: skip
    """Like :func:`argmax`, but NaN is no candidate."""
    return _arg(
        "nanargmax", a, axis, out, keepdims, where, ties, return_value, order, allow_empty, queue, allocator, wait_for
    )
