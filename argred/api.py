"""The public array functions: dispatch on the kind of input."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from importlib import import_module
from typing import Any, Protocol

import numpy as np
import pyopencl as cl
from pyopencl.array import Array

from argred.arrays.device import reduce_on_device
from argred.arrays.elements import as_array, elements_of, is_dask
from argred.arrays.host import reduce_on_host
from argred.arrays.nearest import check_search, search
from argred.arrays.places import place_of
from argred.arrays.request import make_request
from argred.arrays.running import running_best
from argred.arrays.segments import best_of_segments
from argred.arrays.shuffling import Preshuffled, array_behind, check_centers, preshuffle_in
from argred.arrays.topk import top_k
from argred.errors import ArgumentError
from argred.orders import Order

Axis = int | tuple[int, ...] | None

_DOC = """The index of the {which} element of *a*, along *axis* or in all of it. {nan}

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
    :arg queue: by default, that of a device array. Host data goes to the device that ``PYOPENCL_CTX``
        names, else to a CPU.
    :arg allocator: for results on the device. By default, that of *a*.
    :arg wait_for: events to wait for, besides those of the arrays.
    :raises ValueError: for host data with no candidate in some slice. A device array gets -1 there.
    """


class ArgFunction(Protocol):
    def __call__(
        self, a: Any, axis: Axis = None, out: Any = None, *, keepdims: bool = False, where: Any = None,
        ties: str = "first", return_value: bool = False, order: Order | None = None,
        queue: cl.CommandQueue | None = None, allocator: Any = None, wait_for: Iterable[cl.Event] | None = None,
    ) -> Any: ...  # fmt: skip


def _checked_events(queue: Any, wait_for: Iterable[Any] | None) -> list[cl.Event]:
    if queue is not None and not isinstance(queue, cl.CommandQueue):
        raise TypeError(f"queue must be a pyopencl.CommandQueue, not a {type(queue).__name__}.")
    events = list(wait_for or ())
    if events and not all(isinstance(event, cl.Event) for event in events):
        raise TypeError("wait_for must be a list of pyopencl.Event.")
    return events


def _on_dask(function: str, **unwanted: Any) -> Any:
    """The module for Dask arrays, which can be imported only where Dask is installed."""
    for name, value in unwanted.items():
        if value is not None:
            raise ArgumentError(
                f"{function}: {name} cannot go with a Dask array, whose chunks run later and elsewhere."
            )
    return import_module("argred.distributed.dask")


def _at_hand(function: str, x: Any) -> Any:
    """A further argument as an array. From a Dask array, NumPy's conversion would drop masks and cast chunks."""
    if type(x) is np.ndarray or isinstance(x, Array):
        return x
    return _on_dask(function).computed(function, x) if is_dask(x) and type(x) is not tuple else as_array(x)


def _paired(values: Sequence[Any], index: Any) -> Any:
    """The indices, with the values in front if there are any."""
    return (values[0] if len(values) == 1 else tuple(values), index) if values else index


def _arg_function(name: str) -> ArgFunction:
    def function(
        a: Any, axis: Axis = None, out: Any = None, *, keepdims: bool = False, where: Any = None,
        ties: str = "first", return_value: bool = False, order: Order | None = None,
        queue: cl.CommandQueue | None = None, allocator: Any = None, wait_for: Iterable[cl.Event] | None = None,
    ) -> Any:  # fmt: skip
        events = _checked_events(queue, wait_for)
        where, return_value = None if where is True else where, bool(return_value)
        if is_dask(a):
            lazy = _on_dask(name, out=out, queue=queue, allocator=allocator, wait_for=events or None)
            return _paired(*lazy.reduce(name, a, axis, keepdims, where, ties, return_value, order))
        ranking, operands, shape = elements_of(name, a, ties, order)
        request = make_request(ranking, shape, axis, keepdims)
        where = where if where is None else _at_hand(name, where)
        if isinstance(operands[0], Array):
            return _paired(*reduce_on_device(request, operands, where, out, return_value, queue, allocator, events))
        return _paired(*reduce_on_host(request, operands, where, out, return_value, queue, events))

    function.__name__ = function.__qualname__ = name
    function.__doc__ = _DOC.format(
        which="largest" if name.endswith("max") else "smallest",
        nan="NaN is no candidate." if name.startswith("nan") else "NaN wins.",
    )
    return function


argmin = _arg_function("argmin")
argmax = _arg_function("argmax")
nanargmin = _arg_function("nanargmin")
nanargmax = _arg_function("nanargmax")


def topk(
    a: Any, k: int, axis: Axis = -1, *, largest: bool = True, ties: str = "first", order: Order | None = None,
    queue: cl.CommandQueue | None = None, allocator: Any = None, wait_for: Iterable[cl.Event] | None = None,
) -> Any:  # fmt: skip
    """``(values, indices)`` of the *k* largest or smallest elements along *axis*, best first.

    NaN ranks first either way. *k* is anything from 0 to the axis's length. The other arguments are those of
    :func:`argmin`.
    """
    events, function = _checked_events(queue, wait_for), "argmax" if largest else "argmin"
    if is_dask(a):
        lazy = _on_dask("topk", queue=queue, allocator=allocator, wait_for=events or None)
        return _paired(*lazy.topk(function, a, k, axis, ties, order))
    elements = elements_of(function, a, ties, order, "topk")
    return _paired(*top_k(place_of(elements.operands, queue, allocator, events), elements, k, axis))


def _running(name: str, a: Any, axis: Axis, ties: str, order: Any, queue: Any, allocator: Any, wait_for: Any) -> Any:
    events, elements = _checked_events(queue, wait_for), elements_of(f"arg{name[-3:]}", a, ties, order, name)
    return _paired(*running_best(place_of(elements.operands, queue, allocator, events), elements, axis))


def cummin(
    a: Any, axis: Axis = -1, *, ties: str = "first", order: Order | None = None,
    queue: cl.CommandQueue | None = None, allocator: Any = None, wait_for: Iterable[cl.Event] | None = None,
) -> Any:  # fmt: skip
    """``(values, indices)`` of the smallest element so far, at each place along *axis*.

    A NaN wins from its place on. The other arguments are those of :func:`argmin`.
    """
    return _running("cummin", a, axis, ties, order, queue, allocator, wait_for)


def cummax(
    a: Any, axis: Axis = -1, *, ties: str = "first", order: Order | None = None,
    queue: cl.CommandQueue | None = None, allocator: Any = None, wait_for: Iterable[cl.Event] | None = None,
) -> Any:  # fmt: skip
    """Like :func:`cummin`, for the largest."""
    return _running("cummax", a, axis, ties, order, queue, allocator, wait_for)


def _segmented(
    name: str,
    a: Any,
    offsets: Any,
    return_value: bool,
    ties: str,
    order: Any,
    queue: Any,
    allocator: Any,
    wait_for: Any,
) -> Any:
    events, elements = _checked_events(queue, wait_for), elements_of(name, a, ties, order, f"segment_{name}")
    offsets = _at_hand(f"segment_{name}", offsets)
    place = place_of([*elements.operands, offsets], queue, allocator, events)
    return _paired(*best_of_segments(place, elements, offsets, bool(return_value)))


def segment_argmin(
    a: Any, offsets: Any, *, return_value: bool = False, ties: str = "first", order: Order | None = None,
    queue: cl.CommandQueue | None = None, allocator: Any = None, wait_for: Iterable[cl.Event] | None = None,
) -> Any:  # fmt: skip
    """For each ``s``, the index into the vector *a* of the smallest of ``a[offsets[s]:offsets[s + 1]]``.

    An empty segment gives -1. The other arguments are those of :func:`argmin`.

    :raises ValueError: if offsets on the host decrease, or lie outside of *a*. If such offsets are on the device,
        every segment gives -1.
    """
    return _segmented("argmin", a, offsets, return_value, ties, order, queue, allocator, wait_for)


def segment_argmax(
    a: Any, offsets: Any, *, return_value: bool = False, ties: str = "first", order: Order | None = None,
    queue: cl.CommandQueue | None = None, allocator: Any = None, wait_for: Iterable[cl.Event] | None = None,
) -> Any:  # fmt: skip
    """Like :func:`segment_argmin`, for the largest."""
    return _segmented("argmax", a, offsets, return_value, ties, order, queue, allocator, wait_for)


def nearest(
    points: Any, centers: Any, k: int = 1, *, metric: str = "sqeuclidean", return_value: bool = False,
    ties: str = "first", queue: cl.CommandQueue | None = None, allocator: Any = None,
    wait_for: Iterable[cl.Event] | None = None,
) -> Any:  # fmt: skip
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
    events = _checked_events(queue, wait_for)
    if is_dask(points):
        lazy = _on_dask("nearest", queue=queue, allocator=allocator, wait_for=events or None)
        return _paired(*lazy.nearest(points, centers, k, metric, ties, bool(return_value)))
    points = as_array(points)
    centers = centers if isinstance(centers, Preshuffled) else _at_hand("nearest", centers)
    k, place = check_search(points, centers, k, metric, ties), place_of([points, centers], queue, allocator, events)
    value, index = search(place, points, centers, k, metric, ties, bool(return_value))
    return (value, index) if return_value else index


def preshuffle(
    centers: Any, *, queue: cl.CommandQueue | None = None, allocator: Any = None,
    wait_for: Iterable[cl.Event] | None = None,
) -> Preshuffled:  # fmt: skip
    """A copy of *centers* in the layout that :func:`nearest` reads, which saves that step in each call."""
    events = _checked_events(queue, wait_for)
    centers = centers if isinstance(centers, Preshuffled) else _at_hand("preshuffle", centers)
    check_centers("preshuffle", centers)
    return preshuffle_in(place_of([array_behind(centers)], queue, allocator, events), centers)
