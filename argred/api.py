"""The public array functions: dispatch on the kind of input."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np
import pyopencl as cl
from pyopencl.array import Array

from argred.arrays.device import reduce_on_device
from argred.arrays.host import reduce_on_host
from argred.arrays.nearest import check_search, search
from argred.arrays.places import place_of
from argred.arrays.request import make_request
from argred.arrays.shuffling import Preshuffled, array_behind, check_centers, preshuffle_in

Axis = int | tuple[int, ...] | None

_DOC = """The index of the {which} element of *a*, along *axis* or in all of it. {nan}

    :arg a: a :class:`pyopencl.array.Array`, or anything that NumPy takes as an array. The result is of
        the same kind. That for a device array comes at once, with its event attached.
    :arg axis: an axis, or a tuple of axes through which the index counts in C order.
    :arg out: an integer array that receives the indices.
    :arg keepdims: keep the reduced axes, with length 1.
    :arg where: a mask, broadcast to the shape of *a*. Only elements where it is true are candidates.
    :arg ties: among equal values, the ``"first"`` or the ``"last"`` wins.
    :arg return_value: return ``(values, indices)``.
    :arg queue: by default, that of a device array. Host data goes to the device that ``PYOPENCL_CTX``
        names, else to a CPU.
    :arg allocator: for results on the device. By default, that of *a*.
    :arg wait_for: events to wait for, besides those of the arrays.
    :raises ValueError: for host data with no candidate in some slice. A device array gets -1 there.
    """


class ArgFunction(Protocol):
    def __call__(
        self, a: Any, axis: Axis = None, out: Any = None, *, keepdims: bool = False, where: Any = None,
        ties: str = "first", return_value: bool = False, queue: cl.CommandQueue | None = None,
        allocator: Any = None, wait_for: Iterable[cl.Event] | None = None,
    ) -> Any: ...  # fmt: skip


def _checked_events(queue: Any, wait_for: Iterable[Any] | None) -> list[cl.Event]:
    if queue is not None and not isinstance(queue, cl.CommandQueue):
        raise TypeError(f"queue must be a pyopencl.CommandQueue, not a {type(queue).__name__}.")
    events = list(wait_for or ())
    if events and not all(isinstance(event, cl.Event) for event in events):
        raise TypeError("wait_for must be a list of pyopencl.Event.")
    return events


def _as_array(a: Any) -> Any:
    return a if isinstance(a, Array) else np.asanyarray(a)


def _arg_function(name: str) -> ArgFunction:
    def function(
        a: Any, axis: Axis = None, out: Any = None, *, keepdims: bool = False, where: Any = None,
        ties: str = "first", return_value: bool = False, queue: cl.CommandQueue | None = None,
        allocator: Any = None, wait_for: Iterable[cl.Event] | None = None,
    ) -> Any:  # fmt: skip
        events = _checked_events(queue, wait_for)
        where, return_value = None if where is True else where, bool(return_value)
        a = _as_array(a)
        request = make_request(name, a, axis, keepdims, ties)
        if isinstance(a, Array):
            value, index = reduce_on_device(request, a, where, out, return_value, queue, allocator, events)
        else:
            value, index = reduce_on_host(request, a, where, out, return_value, queue, events)
        return (value, index) if return_value else index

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


def nearest(
    points: Any, centers: Any, k: int = 1, *, metric: str = "sqeuclidean", return_value: bool = False,
    ties: str = "first", queue: cl.CommandQueue | None = None, allocator: Any = None,
    wait_for: Iterable[cl.Event] | None = None,
) -> Any:  # fmt: skip
    """For each row of *points*, the index of the nearest row of *centers*.

    :arg points: a matrix on the host or on a device. The result is of the same kind.
    :arg centers: a matrix with as many columns, or the result of :func:`preshuffle`.
    :arg k: the number of centres for each point. It must be 1.
    :arg metric: ``"sqeuclidean"``, ``"euclidean"``, ``"manhattan"``, ``"cosine"``, or ``"dot"``, of which
        the largest wins.
    :arg return_value: return ``(distances, indices)``.

    The other arguments are those of :func:`argmin`.
    """
    events, points = _checked_events(queue, wait_for), _as_array(points)
    centers = centers if isinstance(centers, Preshuffled) else _as_array(centers)
    check_search(points, centers, k, metric, ties)
    value, index = search(place_of(points, queue, allocator, events), points, centers, metric, ties, bool(return_value))
    return (value, index) if return_value else index


def preshuffle(
    centers: Any, *, queue: cl.CommandQueue | None = None, allocator: Any = None,
    wait_for: Iterable[cl.Event] | None = None,
) -> Preshuffled:  # fmt: skip
    """A copy of *centers* in the layout that :func:`nearest` reads, which saves that step in each call."""
    events = _checked_events(queue, wait_for)
    centers = centers if isinstance(centers, Preshuffled) else _as_array(centers)
    check_centers("preshuffle", centers)
    return preshuffle_in(place_of(array_behind(centers), queue, allocator, events), centers)
