"""Top-k, the scans and the segments."""

from __future__ import annotations

from typing import Any

from argred.api.calls import paired, run
from argred.api.signatures import (
    Axis,
    Events,
    Pair,
    Result,
    ScanFunction,
    SegmentFunction,
    TopKFunction,
    typed_as,
)
from argred.backends import Allocator, Queue
from argred.inputs.description import Elements, describe, in_memory, refuse_dask
from argred.operations import BestOfSegments, RunningBest, TopK
from argred.operations.repeats import call_key, repeated
from argred.orders import Order


def _running(
    name: str, a: Any, axis: Any, ties: str, order: Any, skipna: Any, allow_empty: Any,
    queue: Any, allocator: Any, wait_for: Any,
) -> Any:  # fmt: skip
    call = None
    if queue is None and allocator is None and wait_for is None:
        call = call_key(a, None, axis, ties, order, name, not skipna, not allow_empty)
        if results := repeated(call, a):
            return paired(results)
    refuse_dask(name, a)
    inputs = describe(name, a, order)
    operation = RunningBest.checked(name, inputs, axis, ties, order, skipna=skipna, allow_empty=allow_empty)
    return run(operation, inputs, a, queue, allocator, wait_for, None, call)


def _segmented(
    name: str, a: Any, offsets: Any, return_value: Any, ties: str, order: Any, skipna: Any, allow_empty: Any,
    queue: Any, allocator: Any, wait_for: Any,
) -> Any:  # fmt: skip
    call = None
    if offsets is not None and queue is None and allocator is None and wait_for is None:
        call = call_key(a, offsets, None, ties, order, name, not return_value, not skipna, not allow_empty)
        if results := repeated(call, a, offsets):
            return paired(results)
    refuse_dask(name, a)
    inputs, offsets = describe(name, a, order), in_memory(name, offsets)
    gaps = {"skipna": skipna, "allow_empty": allow_empty}
    operation = BestOfSegments.checked(name, inputs, offsets, return_value, ties, order, **gaps)
    return run(operation, inputs._replace(arrays=[*inputs.arrays, offsets]), a, queue, allocator, wait_for, None, call)


@typed_as(TopKFunction)
def topk(
    a: Elements, k: int, axis: Axis = -1, *, largest: bool = True, ties: str = "first", order: Order | None = None,
    skipna: bool = False, allow_empty: bool = False,
    queue: Queue | None = None, allocator: Allocator | None = None, wait_for: Events = None,
) -> Pair:  # fmt: skip
    """``(values, indices)`` of the *k* largest or smallest elements along *axis*, best first.

    NaN ranks first either way, and with *skipna* is no candidate. *k* is anything from 0 to the axis's length. With
    *allow_empty*, a row with fewer candidates ends in -1. The other arguments are those of :func:`argmin`.
    """
    call = None
    if queue is None and allocator is None and wait_for is None and type(k) is int:
        call = call_key(a, None, axis, ties, order, "topk", k, not largest, not skipna, not allow_empty)
        if results := repeated(call, a):
            return paired(results)
    inputs = describe("topk", a, order)
    operation = TopK.checked(inputs, k, axis, largest, ties, order, skipna=skipna, allow_empty=allow_empty)
    return run(operation, inputs, a, queue, allocator, wait_for, None, call)


@typed_as(ScanFunction)
def cummin(
    a: Elements, axis: Axis = -1, *, ties: str = "first", order: Order | None = None,
    skipna: bool = False, allow_empty: bool = False,
    queue: Queue | None = None, allocator: Allocator | None = None, wait_for: Events = None,
) -> Pair:  # fmt: skip
    """``(values, indices)`` of the smallest element so far, at each place along *axis*.

    A NaN wins from its place on, and with *skipna* is no candidate. With *allow_empty*, the places before a row's first
    candidate get -1. The other arguments are those of :func:`argmin`.
    """
    return _running("cummin", a, axis, ties, order, skipna, allow_empty, queue, allocator, wait_for)


@typed_as(ScanFunction)
def cummax(
    a: Elements, axis: Axis = -1, *, ties: str = "first", order: Order | None = None,
    skipna: bool = False, allow_empty: bool = False,
    queue: Queue | None = None, allocator: Allocator | None = None, wait_for: Events = None,
) -> Pair:  # fmt: skip
    """Like :func:`cummin`, for the largest."""
    return _running("cummax", a, axis, ties, order, skipna, allow_empty, queue, allocator, wait_for)


@typed_as(SegmentFunction)
def segment_argmin(
    a: Elements, offsets: Elements, *, return_value: bool = False, ties: str = "first", order: Order | None = None,
    skipna: bool = False, allow_empty: bool = False,
    queue: Queue | None = None, allocator: Allocator | None = None, wait_for: Events = None,
) -> Result:  # fmt: skip
    """For each ``s``, the index into the vector *a* of the smallest of ``a[offsets[s]:offsets[s + 1]]``.

    An empty segment gives -1. With *skipna* NaN is no candidate, and with *allow_empty* a segment that has elements
    but no candidate gives -1 too. The other arguments are those of :func:`argmin`.

    :raises ValueError: if offsets on the host decrease, or lie outside of *a*. If such offsets are on the device,
        every segment gives -1.
    """
    return _segmented(
        "segment_argmin", a, offsets, return_value, ties, order, skipna, allow_empty, queue, allocator, wait_for
    )


@typed_as(SegmentFunction)
def segment_argmax(
    a: Elements, offsets: Elements, *, return_value: bool = False, ties: str = "first", order: Order | None = None,
    skipna: bool = False, allow_empty: bool = False,
    queue: Queue | None = None, allocator: Allocator | None = None, wait_for: Events = None,
) -> Result:  # fmt: skip
    """Like :func:`segment_argmin`, for the largest."""
    return _segmented(
        "segment_argmax", a, offsets, return_value, ties, order, skipna, allow_empty, queue, allocator, wait_for
    )
