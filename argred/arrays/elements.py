"""What an array function ranks: one array, or the operands of a user's ordering."""

from __future__ import annotations

import sys
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

import loopy as lp
import numpy as np
from pyopencl.array import Array

from argred.arrays.chunks import has_masked
from argred.arrays.kernels import ReductionSpec, Rows
from argred.dtypes import check_value_dtype
from argred.errors import ArgumentError, DtypeError
from argred.ordering import check_ties
from argred.orders import Order, operand_count
from argred.runtime.programs import building
from argred.schedules.family.base import typed_problem

_LISTS = (list, tuple)
_MAX_AXES = 64  # NumPy's limit


class Elements(NamedTuple):
    ranking: ReductionSpec
    operands: list[Any]  # if one is on a device, the first is
    shape: tuple[int, ...]  # to which they broadcast

    def with_masks_apart(self) -> Elements:
        """Without NumPy's masks. Each follows the operands as an array of its own, which is true where it hides."""
        if not any(isinstance(a, np.ma.MaskedArray) for a in self.operands):
            return self
        masks = [np.ma.getmask(a) for a in self.operands if has_masked(a)]
        operands = [a if isinstance(a, Array) else np.asarray(a) for a in (*self.operands, *masks)]
        return Elements(self.ranking, operands, self.shape)

    @property
    def is_masked(self) -> bool:
        """Do masks follow the operands?"""
        return len(self.operands) > len(self.ranking.dtypes)


def as_array(a: Any) -> Any:
    return a if isinstance(a, Array) else np.asanyarray(with_inner_masks(a))


def with_inner_masks(a: Any) -> Any:
    """A list that holds masked elements as one masked array, and anything else as it is. NumPy would drop the masks."""
    if not (isinstance(a, _LISTS) and _holds_masked(a)):
        return a
    nothing = np.ma.masked_all((), bool)  # NumPy's constant is a float64, and would make integers inexact
    return np.ma.stack([nothing if item is np.ma.masked else with_inner_masks(item) for item in a])


def _holds_masked(outer: list[Any] | tuple[Any, ...]) -> bool:
    lists, found = [outer], False
    for _ in range(_MAX_AXES):
        kinds = set(map(type, chain.from_iterable(lists)))
        if any(issubclass(kind, np.ma.MaskedArray) for kind in kinds):
            found = found or any(map(np.ma.is_masked, chain.from_iterable(lists)))
        if not any(issubclass(kind, _LISTS) for kind in kinds):
            return found
        lists = list({id(item): item for item in chain.from_iterable(lists) if isinstance(item, _LISTS)}.values())
    raise ArgumentError(f"the list is nested more than {_MAX_AXES} deep, or holds itself.")


def is_dask(a: Any) -> bool:
    """Is *a* a Dask array, or a tuple of operands that holds one?"""
    if type(a) is tuple:
        return any(map(is_dask, a))
    return type(a) is not Array and isinstance(a, getattr(sys.modules.get("dask.array"), "Array", ()))


def elements_of(function: str, a: Any, ties: str, order: Order | None, caller: str = "") -> Elements:
    check_ties(ties)
    if is_dask(a):
        raise DtypeError(f"{caller or function} takes no Dask array. Compute it first, or call this on each block.")
    if order is None:
        a = as_array(a)
        return Elements(checked_ranking(function, ties, (a.dtype,), None, caller or function), [a], a.shape)
    caller = caller or function
    operands = given_operands(caller, a, order)
    operands = [as_array(x) for x in with_scalars_typed(operands)]
    if any(isinstance(x, Array) for x in operands):
        if not isinstance(operands[0], Array):
            raise ArgumentError(f"{caller}: a later operand is on a device, and the first is not. Upload that too.")
        if any(map(np.ma.is_masked, operands)):
            raise ArgumentError(f"{caller}: a masked array cannot go with device arrays. Fill it first.")
    ranking = checked_ranking(function, ties, tuple(x.dtype for x in operands), order, caller)
    return Elements(ranking, operands, common_shape(caller, operands))


def given_operands(caller: str, a: Any, order: Order | None) -> list[Any]:
    if order is not None and not isinstance(order, Order):
        raise TypeError(f"order must be an argred.Order, as in Order('abs(x)'), not a {type(order).__name__}.")
    count = operand_count(order)
    if count > 1 and not (isinstance(a, tuple) and len(a) == count):
        raise ArgumentError(f"{caller}: the order has {count} operands, so pass a tuple of {count} arrays or scalars.")
    return list(a) if count > 1 else [a]


def with_scalars_typed(operands: list[Any]) -> list[Any]:
    """As in NumPy, a Python number does not widen the arithmetic of the arrays beside it."""
    if {x.dtype.name for x in operands if hasattr(x, "dtype") and x.dtype.kind in "iu"} == {"uint64"}:
        operands = [np.uint64(x) if type(x) is int and 0 <= x < 2**64 else x for x in operands]
    floats = [x.dtype for x in operands if hasattr(x, "dtype") and x.dtype.kind in "fc"]
    dtype = np.finfo(np.result_type(np.float32, *floats)).dtype if floats else np.dtype(float)
    return [dtype.type(x) if type(x) is float else x for x in operands]


def common_shape(caller: str, operands: list[Any]) -> tuple[int, ...]:
    shapes = [tuple(x.shape) for x in operands]
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError as error:
        raise ArgumentError(f"{caller}: operands of the shapes {shapes} do not broadcast.") from error


@lru_cache(maxsize=1024)
def checked_ranking(function: str, ties: str, dtypes: tuple[np.dtype, ...], order: Any, caller: str) -> ReductionSpec:
    for dtype in dtypes:
        if order is None or dtype.name not in ("complex64", "complex128"):
            check_value_dtype(dtype, caller)
    ranking = ReductionSpec(function, ties, tuple(np.dtype(dtype.name) for dtype in dtypes), order)
    try:
        key_dtypes(ranking)
    except (lp.LoopyError, TypeError, NotImplementedError) as error:
        names = ", ".join(dtype.name for dtype in dtypes)
        raise DtypeError(f"{caller}: {order} cannot rank elements of dtype {names} ({error})") from error
    return ranking


@lru_cache(maxsize=1024)
def key_dtypes(ranking: ReductionSpec) -> tuple[np.dtype, ...]:
    """The types in which kernels hold the keys."""
    if ranking.order is None:
        return (np.dtype(np.float32) if ranking.dtypes[0] == np.float16 else ranking.dtypes[0],)
    with building:
        return typed_problem(Rows(ranking, 1, (True,) * len(ranking.dtypes)), lp.PyOpenCLTarget())[1].dtypes.keys
