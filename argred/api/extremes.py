"""``argminmax``."""

from __future__ import annotations

from typing import Protocol, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from argred.api.calls import paired, results_of, with_labels
from argred.api.signatures import A, Axis, Events, Indices, No, NotOnHost, Result, WithGaps, Yes, typed_as
from argred.backends import Allocator, Queue
from argred.inputs.description import DASK, Elements, describe
from argred.operations.extremes import Extremes, halves
from argred.operations.repeats import call_key, repeated
from argred.orders import Order


class _Filters(WithGaps, total=False):
    where: Elements | None


# fmt: off
class ExtremesFunction(Protocol):
    @overload
    def __call__(self, a: A, axis: Axis = ..., *, keepdims: bool = ..., return_value: No = ...,
                 **options: Unpack[_Filters]) -> tuple[A, A]: ...
    @overload
    def __call__(self, a: A, axis: Axis = ..., *, keepdims: bool = ..., return_value: Yes,
                 **options: Unpack[_Filters]) -> tuple[tuple[A, A], tuple[A, A]]: ...
    @overload
    def __call__(self, a: ArrayLike, axis: None = ..., *, keepdims: No = ..., return_value: No = ...,
                 **options: Unpack[_Filters]) -> tuple[np.intp, np.intp]: ...
    @overload
    def __call__(self, a: ArrayLike, axis: None = ..., *, keepdims: No = ..., return_value: Yes,
                 **options: Unpack[_Filters]) -> tuple[tuple[np.generic, np.intp], tuple[np.generic, np.intp]]: ...
    @overload
    def __call__(self, a: ArrayLike, axis: Axis = ..., *, keepdims: bool = ..., return_value: No = ...,
                 **options: Unpack[_Filters]) -> tuple[Indices, Indices]: ...
    @overload
    def __call__(self, a: ArrayLike, axis: Axis = ..., *, keepdims: bool = ..., return_value: Yes,
                 **options: Unpack[_Filters]) -> tuple[tuple[np.ndarray, Indices], tuple[np.ndarray, Indices]]: ...
    @overload
    def __call__(self, a: ArrayLike, axis: Axis = ..., *, keepdims: bool = ..., return_value: bool = ...,
                 **options: Unpack[_Filters]) -> tuple[Result, Result]: ...
    @overload
    def __call__(self, a: NotOnHost, axis: Axis = ..., *, keepdims: bool = ..., return_value: bool = ...,
                 **options: Unpack[_Filters]) -> tuple[Result, Result]: ...
# fmt: on


@typed_as(ExtremesFunction)
def argminmax(
    a: Elements, axis: Axis = None, *, keepdims: bool = False, where: Elements | None = None,
    ties: str = "first", return_value: bool = False, order: Order | None = None,
    skipna: bool = False, allow_empty: bool = False,
    queue: Queue | None = None, allocator: Allocator | None = None, wait_for: Events = None,
) -> tuple[Result, Result]:  # fmt: skip
    """``(argmin(a, axis), argmax(a, axis))``, from one read of *a*.

    NaN wins at both ends, and with *skipna* is no candidate. With *return_value*, each of the two is
    ``(values, indices)``. The other arguments are those of :func:`argmin`.
    """
    call = None
    if queue is None and allocator is None and wait_for is None:
        flags = not keepdims, not return_value, not skipna, not allow_empty
        call = call_key(a, where, axis, ties, order, "argminmax", flags)
        if results := repeated(call, a, where):
            lows, highs = halves(results)
            return paired(lows), paired(highs)
    inputs = describe("argminmax", a, order, None if where is True else where)
    operation = Extremes.of(inputs, axis, keepdims, return_value, ties, order, skipna=skipna, allow_empty=allow_empty)
    if inputs.kind is DASK:  # the two graphs share the tasks that load the chunks
        lows, highs = (results_of(end, inputs, a, queue, allocator, wait_for) for end in operation.ends)
    else:
        lows, highs = halves(results_of(operation, inputs, a, queue, allocator, wait_for, None, call))
    least, greatest = operation.ends
    return paired(with_labels(least, inputs, lows)), paired(with_labels(greatest, inputs, highs))
