"""The public array functions: dispatch on the kind of input."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np
import pyopencl as cl
from pyopencl.array import Array

from argred.arrays.device import reduce_on_device
from argred.arrays.host import reduce_on_host
from argred.arrays.request import make_request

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


def _arg_function(name: str) -> ArgFunction:
    def function(
        a: Any, axis: Axis = None, out: Any = None, *, keepdims: bool = False, where: Any = None,
        ties: str = "first", return_value: bool = False, queue: cl.CommandQueue | None = None,
        allocator: Any = None, wait_for: Iterable[cl.Event] | None = None,
    ) -> Any:  # fmt: skip
        if queue is not None and not isinstance(queue, cl.CommandQueue):
            raise TypeError(f"queue must be a pyopencl.CommandQueue, not a {type(queue).__name__}.")
        events = list(wait_for or ())
        if events and not all(isinstance(event, cl.Event) for event in events):
            raise TypeError("wait_for must be a list of pyopencl.Event.")
        where, return_value = None if where is True else where, bool(return_value)
        a = a if isinstance(a, Array) else np.asanyarray(a)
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
