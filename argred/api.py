"""The public array functions. Each describes its inputs, checks an operation, and runs it where the inputs lie."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np

from argred.backends import Allocator, Queue
from argred.errors import ArgumentError
from argred.inputs.description import DASK, Elements, Inputs, describe, in_memory, kind_of, refuse_dask
from argred.operations import BestOfRows, BestOfSegments, Nearest, Operation, RunningBest, TopK
from argred.operations.centers import Preshuffled, array_behind, check_centers, preshuffled
from argred.operations.repeats import Call, call_key, remember, repeated
from argred.operations.signatures import (
    ArgFunction,
    Array,
    Axis,
    Events,
    NearestFunction,
    Pair,
    Result,
    ScanFunction,
    SegmentFunction,
    TopKFunction,
    typed_as,
)
from argred.orders import Order
from argred.runtime.devices import backend_for


def _on_dask(name: str, queue: Any, allocator: Any, wait_for: Any, out: Any = None) -> Any:
    """The module for Dask arrays, which can be imported only where Dask is installed."""
    unwanted = {"out": out, "queue": queue, "allocator": allocator, "wait_for": list(wait_for or ()) or None}
    for argument, value in unwanted.items():
        if value is not None:
            raise ArgumentError(f"{name}: {argument} cannot go with a Dask array, whose chunks run elsewhere.")
    return import_module("argred.distributed.dask")


def _paired(results: Sequence[Any]) -> Any:
    """The indices, with the values in front if there are any."""
    if len(results) == 1:
        return results[0]
    return results[1] if len(results) == 2 else tuple(results[1:]), results[0]


def _run(
    operation: Operation, inputs: Inputs, a: Any, queue: Any, allocator: Any, wait_for: Any, out: Any = None,
    call: Call | None = None,
) -> Any:  # fmt: skip
    if inputs.kind is DASK:
        return _paired(_on_dask(operation.name, queue, allocator, wait_for, out).spread(operation, inputs, a))
    backend = backend_for(inputs.arrays[0], queue, allocator, wait_for)
    results = operation.run(backend, inputs.arrays, () if out is None else [out])
    if call is not None:
        remember(call, backend, operation, a)
    return _paired(results)


def _arg(
    name: str, a: Any, axis: Any, out: Any, keepdims: Any, where: Any, ties: str, return_value: Any, order: Any,
    queue: Any, allocator: Any, wait_for: Any,
) -> Any:  # fmt: skip
    call = None
    if out is None and where is None and queue is None and wait_for is None and type(a) is np.ndarray:
        call = call_key(a, axis, ties, order, name, not keepdims, not return_value)
        if results := repeated(call, a):
            return _paired(results)
    inputs = describe(name, a, order, None if where is True else where)
    operation = BestOfRows.checked(name, inputs, axis, out, keepdims, ties, return_value, order)
    return _run(operation, inputs, a, queue, allocator, wait_for, out, call)


def _running(name: str, a: Any, axis: Any, ties: str, order: Any, queue: Any, allocator: Any, wait_for: Any) -> Any:
    call = None
    if queue is None and wait_for is None and type(a) is np.ndarray:
        call = call_key(a, axis, ties, order, name)
        if results := repeated(call, a):
            return _paired(results)
    refuse_dask(name, a)
    inputs = describe(name, a, order)
    return _run(RunningBest.checked(name, inputs, axis, ties, order), inputs, a, queue, allocator, wait_for, None, call)


def _segmented(name: str, a: Any, offsets: Any, return_value: Any, ties: str, order: Any, *placement: Any) -> Any:
    refuse_dask(name, a)
    inputs, offsets = describe(name, a, order), in_memory(name, offsets)
    operation = BestOfSegments.checked(name, inputs, offsets, return_value, ties, order)
    return _run(operation, inputs._replace(arrays=[*inputs.arrays, offsets]), a, *placement)


@typed_as(ArgFunction)
def argmin(
    a: Elements, axis: Axis = None, out: Array | None = None, *, keepdims: bool = False, where: Elements | None = None,
    ties: str = "first", return_value: bool = False, order: Order | None = None,
    queue: Queue | None = None, allocator: Allocator | None = None, wait_for: Events = None,
) -> Result:  # fmt: skip
    """The index of the smallest element of *a*, along *axis* or in all of it. NaN wins.

    :arg a: a :class:`pyopencl.array.Array`, a Dask array, or anything that NumPy takes as an array. The result
        is of the same kind. That for a device array comes at once, with its event attached.
    :arg axis: an axis, or a tuple of axes through which the index counts in C order.
    :arg out: an integer array that receives the indices.
    :arg keepdims: keep the reduced axes, with length 1.
    :arg where: a mask, broadcast to the shape of *a*. Only elements where it is true are candidates.
    :arg ties: among equal values, the ``"first"`` or the ``"last"`` wins.
    :arg return_value: return ``(values, indices)``.
    :arg order: an :class:`Order` that ranks the elements. If it has several operands, *a* is a tuple of arrays or
        scalars that broadcast against each other, and the values come as a tuple too.
    :arg queue: by default, that of a device array. Host data without one runs as native C, unless
        ``PYOPENCL_CTX`` names a device.
    :arg allocator: for results on the device. By default, that of *a*.
    :arg wait_for: events to wait for, besides those of the arrays.
    :raises ValueError: for host data with no candidate in some slice. A device array gets -1 there.
    """
    return _arg("argmin", a, axis, out, keepdims, where, ties, return_value, order, queue, allocator, wait_for)


@typed_as(ArgFunction)
def argmax(
    a: Elements, axis: Axis = None, out: Array | None = None, *, keepdims: bool = False, where: Elements | None = None,
    ties: str = "first", return_value: bool = False, order: Order | None = None,
    queue: Queue | None = None, allocator: Allocator | None = None, wait_for: Events = None,
) -> Result:  # fmt: skip
    """Like :func:`argmin`, for the largest element. NaN wins."""
    return _arg("argmax", a, axis, out, keepdims, where, ties, return_value, order, queue, allocator, wait_for)


@typed_as(ArgFunction)
def nanargmin(
    a: Elements, axis: Axis = None, out: Array | None = None, *, keepdims: bool = False, where: Elements | None = None,
    ties: str = "first", return_value: bool = False, order: Order | None = None,
    queue: Queue | None = None, allocator: Allocator | None = None, wait_for: Events = None,
) -> Result:  # fmt: skip
    """Like :func:`argmin`, but NaN is no candidate."""
    return _arg("nanargmin", a, axis, out, keepdims, where, ties, return_value, order, queue, allocator, wait_for)


@typed_as(ArgFunction)
def nanargmax(
    a: Elements, axis: Axis = None, out: Array | None = None, *, keepdims: bool = False, where: Elements | None = None,
    ties: str = "first", return_value: bool = False, order: Order | None = None,
    queue: Queue | None = None, allocator: Allocator | None = None, wait_for: Events = None,
) -> Result:  # fmt: skip
    """Like :func:`argmax`, but NaN is no candidate."""
    return _arg("nanargmax", a, axis, out, keepdims, where, ties, return_value, order, queue, allocator, wait_for)


@typed_as(TopKFunction)
def topk(
    a: Elements, k: int, axis: Axis = -1, *, largest: bool = True, ties: str = "first", order: Order | None = None,
    queue: Queue | None = None, allocator: Allocator | None = None, wait_for: Events = None,
) -> Pair:  # fmt: skip
    """``(values, indices)`` of the *k* largest or smallest elements along *axis*, best first.

    NaN ranks first either way. *k* is anything from 0 to the axis's length. The other arguments are those of
    :func:`argmin`.
    """
    call = None
    if queue is None and wait_for is None and type(a) is np.ndarray and type(k) is int:
        call = call_key(a, axis, ties, order, "topk", k, not largest)
        if results := repeated(call, a):
            return _paired(results)
    inputs = describe("topk", a, order)
    return _run(TopK.checked(inputs, k, axis, largest, ties, order), inputs, a, queue, allocator, wait_for, None, call)


@typed_as(ScanFunction)
def cummin(
    a: Elements, axis: Axis = -1, *, ties: str = "first", order: Order | None = None,
    queue: Queue | None = None, allocator: Allocator | None = None, wait_for: Events = None,
) -> Pair:  # fmt: skip
    """``(values, indices)`` of the smallest element so far, at each place along *axis*.

    A NaN wins from its place on. The other arguments are those of :func:`argmin`.
    """
    return _running("cummin", a, axis, ties, order, queue, allocator, wait_for)


@typed_as(ScanFunction)
def cummax(
    a: Elements, axis: Axis = -1, *, ties: str = "first", order: Order | None = None,
    queue: Queue | None = None, allocator: Allocator | None = None, wait_for: Events = None,
) -> Pair:  # fmt: skip
    """Like :func:`cummin`, for the largest."""
    return _running("cummax", a, axis, ties, order, queue, allocator, wait_for)


@typed_as(SegmentFunction)
def segment_argmin(
    a: Elements, offsets: Elements, *, return_value: bool = False, ties: str = "first", order: Order | None = None,
    queue: Queue | None = None, allocator: Allocator | None = None, wait_for: Events = None,
) -> Result:  # fmt: skip
    """For each ``s``, the index into the vector *a* of the smallest of ``a[offsets[s]:offsets[s + 1]]``.

    An empty segment gives -1. The other arguments are those of :func:`argmin`.

    :raises ValueError: if offsets on the host decrease, or lie outside of *a*. If such offsets are on the device,
        every segment gives -1.
    """
    return _segmented("segment_argmin", a, offsets, return_value, ties, order, queue, allocator, wait_for)


@typed_as(SegmentFunction)
def segment_argmax(
    a: Elements, offsets: Elements, *, return_value: bool = False, ties: str = "first", order: Order | None = None,
    queue: Queue | None = None, allocator: Allocator | None = None, wait_for: Events = None,
) -> Result:  # fmt: skip
    """Like :func:`segment_argmin`, for the largest."""
    return _segmented("segment_argmax", a, offsets, return_value, ties, order, queue, allocator, wait_for)


@typed_as(NearestFunction)
def nearest(
    points: Elements, centers: Elements | Preshuffled, k: int = 1, *, metric: str = "sqeuclidean",
    return_value: bool = False, ties: str = "first",
    queue: Queue | None = None, allocator: Allocator | None = None, wait_for: Events = None,
) -> Result:  # fmt: skip
    """For each row of *points*, the index of the nearest row of *centers*.

    :arg points: a matrix on the host or on a device. The result is of the same kind.
    :arg centers: a matrix with as many columns, or the result of :func:`preshuffle`.
    :arg k: how many centres to give for each point, nearest first. The result has the shape ``(n,)`` for 1, else
        ``(n, k)``.
    :arg metric: ``"sqeuclidean"``, ``"euclidean"``, ``"manhattan"``, ``"cosine"``, or ``"dot"``, of which
        the largest wins.
    :arg return_value: return ``(distances, indices)``.

    The other arguments are those of :func:`argmin`.
    """
    if kind_of(points) is DASK:
        lazy = _on_dask("nearest", queue, allocator, wait_for)
        return _paired(lazy.nearest(points, centers, k, metric, ties, return_value))
    arrays = [in_memory("nearest", points), _centers("nearest", centers)]
    operation = Nearest.checked(arrays[0], arrays[1], k, metric, ties, return_value)
    return _paired(operation.run(backend_for(arrays[0], queue, allocator, wait_for), arrays))


def preshuffle(
    centers: Elements | Preshuffled, *,
    queue: Queue | None = None, allocator: Allocator | None = None, wait_for: Events = None,
) -> Preshuffled:  # fmt: skip
    """A copy of *centers* in the layout that :func:`nearest` reads, which saves that step in each call."""
    given = _centers("preshuffle", centers)
    check_centers("preshuffle", given)
    return preshuffled(backend_for(array_behind(given), queue, allocator, wait_for), given)


def _centers(name: str, centers: Any) -> Any:
    return centers if isinstance(centers, Preshuffled) else in_memory(name, centers)
