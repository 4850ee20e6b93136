"""``group_argmin`` and ``group_argmax``."""

from __future__ import annotations

from functools import partial
from importlib import import_module
from typing import Any, Protocol, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from argred.api.calls import on_dask, paired, run
from argred.api.signatures import A, Events, Indices, No, NotOnHost, Result, WithGaps, Yes, typed_as
from argred.backends import Allocator, Queue
from argred.errors import DtypeError
from argred.inputs.description import (
    DASK,
    DEVICE,
    HOST,
    ArrayKind,
    Elements,
    check_pairing,
    describe,
    in_memory,
    in_slices,
    kind_of,
    on_host,
)
from argred.inputs.libraries import is_a
from argred.inputs.stores import StoredArray
from argred.operations import BestOfGroups
from argred.operations.groups import as_n_groups, check_ids, checked_chunk, count_groups, unmasked_ids
from argred.operations.repeats import call_key, repeated
from argred.orders import Order
from argred.runtime.devices import backend_for


# fmt: off
class GroupFunction(Protocol):
    @overload
    def __call__(self, a: A, ids: Elements, n_groups: int, *, return_value: No = ...,
                 **options: Unpack[WithGaps]) -> A: ...
    @overload
    def __call__(self, a: A, ids: Elements, n_groups: int, *, return_value: Yes,
                 **options: Unpack[WithGaps]) -> tuple[A, A]: ...
    @overload
    def __call__(self, a: ArrayLike, ids: Elements, n_groups: int | None = ..., *, return_value: No = ...,
                 **options: Unpack[WithGaps]) -> Indices: ...
    @overload
    def __call__(self, a: ArrayLike, ids: Elements, n_groups: int | None = ..., *, return_value: Yes,
                 **options: Unpack[WithGaps]) -> tuple[np.ndarray, Indices]: ...
    @overload
    def __call__(self, a: ArrayLike, ids: Elements, n_groups: int | None = ..., *, return_value: bool = ...,
                 **options: Unpack[WithGaps]) -> Result: ...
    @overload
    def __call__(self, a: NotOnHost, ids: Elements, n_groups: int | None = ..., *, return_value: bool = ...,
                 **options: Unpack[WithGaps]) -> Result: ...
# fmt: on


def _as_ids(name: str, ids: Any, kind: ArrayKind) -> Any:
    """*ids* as an array that can go with data of this *kind*."""
    dtype: Any = getattr(ids, "dtype", None)
    if is_a(dtype, "pandas", "CategoricalDtype") and dtype.categories.dtype.kind not in "iu":
        raise DtypeError(f"{name}: ids is a categorical whose categories are no integers. Pass its codes.")
    if kind is DASK and kind_of(ids) is DASK:
        return import_module("argred.inputs.dask").as_dask(name, ids)
    ids = in_slices(name, ids) if kind is HOST else in_memory(name, ids)
    is_ready = isinstance(ids, StoredArray) or (kind is DEVICE and kind_of(ids) is DEVICE)
    return ids if is_ready else unmasked_ids(on_host(ids))


def _grouped(
    name: str, a: Any, ids: Any, n_groups: Any, return_value: Any, ties: str, order: Any, skipna: Any, allow_empty: Any,
    *placement: Any,
) -> Any:  # fmt: skip
    call = None
    if ids is not None and type(n_groups) is int and all(x is None for x in placement):
        call = call_key(a, ids, None, ties, order, name, n_groups, not return_value, not skipna, not allow_empty)
        if results := repeated(call, a, ids):
            return paired(results)
    inputs = describe(name, a, order)
    n_groups = as_n_groups(name, n_groups, inputs.kind)
    check_pairing(name, a, order, "ids", ids, strict=True)
    ids = _as_ids(name, ids, inputs.kind)
    check_ids(name, ids, inputs.shape)
    if n_groups is None or (kind_of(ids) is HOST and inputs.kind is not HOST):
        n_groups = count_groups(name, ids, n_groups, backend_for(ids, *placement) if inputs.kind is HOST else None)
    gaps = {"skipna": skipna, "allow_empty": allow_empty}
    operation = BestOfGroups.checked(name, inputs, n_groups, return_value, ties, order, **gaps)
    if inputs.kind is not DASK:
        return run(operation, inputs._replace(arrays=[*inputs.arrays, ids]), a, *placement, None, call)
    if kind_of(ids) is DASK:
        ids = ids.map_blocks(partial(checked_chunk, name, n_groups), meta=np.empty(0, ids.dtype))
    ids = import_module("argred.inputs.dask").as_dask(name, ids)
    return paired(on_dask(name, *placement).spread(operation, inputs, a, [ids]))


@typed_as(GroupFunction)
def group_argmin(
    a: Elements, ids: Elements, n_groups: int | None = None, *, return_value: bool = False, ties: str = "first",
    order: Order | None = None, skipna: bool = False, allow_empty: bool = False,
    queue: Queue | None = None, allocator: Allocator | None = None, wait_for: Events = None,
) -> Result:  # fmt: skip
    """For each ``g`` in ``range(n_groups)``, the index into the vector *a* of the smallest element whose id is ``g``.

    An empty group gives -1. With *skipna* NaN is no candidate, and with *allow_empty* a group that has elements but no
    candidate gives -1 too. The other arguments are those of :func:`argmin`.

    :arg ids: an integer for each element, in any order. A negative or masked id leaves its element out.
    :arg n_groups: by default, one more than the largest id. Device and Dask arrays need it.
    :raises ValueError: if an id on the host is *n_groups* or more. On the device, such an id leaves its element out.
    """
    return _grouped(
        "group_argmin", a, ids, n_groups, return_value, ties, order, skipna, allow_empty, queue, allocator, wait_for
    )


@typed_as(GroupFunction)
def group_argmax(
    a: Elements, ids: Elements, n_groups: int | None = None, *, return_value: bool = False, ties: str = "first",
    order: Order | None = None, skipna: bool = False, allow_empty: bool = False,
    queue: Queue | None = None, allocator: Allocator | None = None, wait_for: Events = None,
) -> Result:  # fmt: skip
    """Like :func:`group_argmin`, for the largest."""
    return _grouped(
        "group_argmax", a, ids, n_groups, return_value, ties, order, skipna, allow_empty, queue, allocator, wait_for
    )
