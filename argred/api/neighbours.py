"""``nearest`` and ``preshuffle``."""

from __future__ import annotations

from functools import partial
from typing import Any, Protocol, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from argred.api.calls import on_dask, paired
from argred.api.signatures import (
    A,
    Events,
    Indices,
    No,
    NotOnHost,
    Options,
    Result,
    Yes,
    typed_as,
)
from argred.backends import Allocator, Queue
from argred.inputs.description import DASK, Elements, in_memory, in_slices, kind_of
from argred.inputs.labels import check_alignment
from argred.operations import Nearest
from argred.operations.centers import Preshuffled, array_behind, array_in_use, check_centers, preshuffled
from argred.operations.repeats import call_key, remember, repeated
from argred.runtime.devices import backend_for


class _Measured(Options, total=False):
    metric: str
    exclude_self: bool
    skipna: bool
    allow_empty: bool


# fmt: off
class NearestFunction(Protocol):
    @overload
    def __call__(self, points: A, centers: Elements | Preshuffled, k: int = ..., *, return_value: No = ...,
                 **options: Unpack[_Measured]) -> A: ...
    @overload
    def __call__(self, points: A, centers: Elements | Preshuffled, k: int = ..., *, return_value: Yes,
                 **options: Unpack[_Measured]) -> tuple[A, A]: ...
    @overload
    def __call__(self, points: ArrayLike, centers: Elements | Preshuffled, k: int = ..., *, return_value: No = ...,
                 **options: Unpack[_Measured]) -> Indices: ...
    @overload
    def __call__(self, points: ArrayLike, centers: Elements | Preshuffled, k: int = ..., *, return_value: Yes,
                 **options: Unpack[_Measured]) -> tuple[np.ndarray, Indices]: ...
    @overload
    def __call__(self, points: ArrayLike, centers: Elements | Preshuffled, k: int = ..., *, return_value: bool = ...,
                 **options: Unpack[_Measured]) -> Result: ...
    @overload
    def __call__(self, points: NotOnHost, centers: Elements | Preshuffled, k: int = ..., *, return_value: bool = ...,
                 **options: Unpack[_Measured]) -> Result: ...
# fmt: on


@typed_as(NearestFunction)
def nearest(
    points: Elements, centers: Elements | Preshuffled, k: int = 1, *, metric: str = "sqeuclidean",
    exclude_self: bool = False, return_value: bool = False, ties: str = "first",
    skipna: bool = False, allow_empty: bool = False,
    queue: Queue | None = None, allocator: Allocator | None = None, wait_for: Events = None,
) -> Result:  # fmt: skip
    """For each row of *points*, the index of the nearest row of *centers*.

    :arg points: a matrix on the host or on a device. The result is of the same kind. For one vector, it loses
        its first axis.
    :arg centers: a matrix with as many columns, or the result of :func:`preshuffle`.
    :arg k: how many centres to give for each point, nearest first. The result has the shape ``(n,)`` for 1, else
        ``(n, k)``.
    :arg metric: ``"sqeuclidean"``, ``"euclidean"``, ``"manhattan"``, ``"cosine"``, or ``"dot"``, of which
        the largest wins.
    :arg exclude_self: take ``points[i]`` and ``centers[i]`` for the same point, and leave that pair out.
    :arg return_value: return ``(distances, indices)``.
    :arg skipna: leave out the pairs whose value is NaN, such as the cosine of a zero vector. Otherwise they win.

    The other arguments are those of :func:`argmin`.
    """
    call, second = None, _library_array(centers)
    if second is not None and queue is allocator is wait_for is None and type(k) is int and type(metric) is str:
        shape = tuple(centers.shape) if isinstance(centers, Preshuffled) else None
        flags = not exclude_self, not return_value, not skipna, not allow_empty
        call = call_key(points, second, None, ties, None, "nearest", shape, k, metric, flags)
        if results := repeated(call, points, second):
            return paired(results)
    check = partial(
        Nearest.checked, k=k, metric=metric, ties=ties, return_value=return_value,
        exclude_self=exclude_self, skipna=skipna, allow_empty=allow_empty,
    )  # fmt: skip
    check_alignment("nearest", {"points": points, "centers": centers}, n_axes=1)
    if kind_of(points) is DASK:
        lazy = on_dask("nearest", queue, allocator, wait_for)
        return paired(lazy.nearest(points, centers, check))
    centers = centers if isinstance(centers, Preshuffled) else in_slices("nearest", centers)
    arrays = [in_slices("nearest", points), centers]
    search, backend = check(*arrays), backend_for(arrays[0], queue, allocator, wait_for)
    results = search.run(backend, arrays)
    if call is not None:
        remember(call, backend, search, points)
    return paired(results)


def _library_array(centers: Any) -> Any:
    """The centres, or if they are preshuffled their blocks, as an array of the user's library."""
    if not isinstance(centers, Preshuffled):
        return centers
    blocks = array_in_use(centers)
    return getattr(blocks, "owner", blocks)


def preshuffle(
    centers: Elements | Preshuffled, *,
    queue: Queue | None = None, allocator: Allocator | None = None, wait_for: Events = None,
) -> Preshuffled:  # fmt: skip
    """A copy of *centers* in blocks, which some searches of :func:`nearest` read faster (:doc:`nearest`)."""
    given = centers if isinstance(centers, Preshuffled) else in_memory("preshuffle", centers)
    check_centers("preshuffle", given)
    return preshuffled(backend_for(array_behind(given), queue, allocator, wait_for), given)
