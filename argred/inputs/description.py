"""The array arguments of a call, of whatever kind, as one description."""

from __future__ import annotations

import sys
from enum import Enum
from importlib import import_module
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from argred.backends import DeviceArray, download
from argred.errors import ArgumentError, DtypeError
from argred.inputs.host import has_masked
from argred.inputs.lists import with_inner_masks
from argred.inputs.views import Shape
from argred.orders import Order, operand_count


class LazyArray(Protocol):
    """A Dask array, which can be named without importing Dask."""

    def __dask_graph__(self) -> Any: ...

    def compute(self) -> Any: ...


#: What an array function takes: an array of any kind, or the tuple of an order's operands.
Elements = ArrayLike | DeviceArray | LazyArray | tuple[Any, ...]


class ArrayKind(Enum):
    """Where an array lies."""

    HOST = "host"
    DEVICE = "device"
    DASK = "dask"


HOST, DEVICE, DASK = ArrayKind.HOST, ArrayKind.DEVICE, ArrayKind.DASK


class Mask(NamedTuple):
    """The one form of a mask: an array of integers, which keeps some elements from being candidates."""

    dtype: np.dtype
    hides: bool  # is an element left out where the mask is not 0, as in numpy.ma? Else where it is 0


class Inputs(NamedTuple):
    """The operands of a call and their masks. Results are of the same *kind* as the first operand."""

    kind: ArrayKind
    arrays: list[Any]  # the operands, and then one for each of *masks*. None of them is a masked array
    shape: Shape  # to which they all broadcast
    dtypes: tuple[np.dtype, ...]  # of the operands
    masks: tuple[Mask, ...] = ()


def kind_of(a: Any) -> ArrayKind:
    """The kind of an array, or of a tuple of operands. One Dask array makes the whole tuple lazy."""
    if type(a) is np.ndarray:
        return HOST
    if isinstance(a, DeviceArray):
        return DEVICE
    if type(a) is tuple:
        return DASK if DASK in map(kind_of, a) else HOST
    return DASK if isinstance(a, getattr(sys.modules.get("dask.array"), "Array", ())) else HOST


def in_memory(caller: str, x: Any) -> Any:
    """*x* as a device array, or as a NumPy array that keeps its mask. A Dask array is computed."""
    kind = kind_of(x)
    if kind is DASK and type(x) is not tuple:
        return import_module("argred.inputs.dask").computed(caller, x)
    return x if kind is DEVICE else np.asanyarray(with_inner_masks(x))


def refuse_dask(caller: str, a: Any) -> None:
    if kind_of(a) is DASK:
        raise DtypeError(f"{caller} takes no Dask array. Compute it first, or call this on each block.")


def on_host(x: Any) -> np.ndarray:
    return download(x) if isinstance(x, DeviceArray) else np.asanyarray(x)


def operands_of(caller: str, a: Any, order: Order | None) -> list[Any]:
    """The arrays or scalars that *order* ranks. As in NumPy, a Python number takes its type from the arrays."""
    if order is None:
        return [a]
    if not isinstance(order, Order):
        raise TypeError(f"order must be an argred.Order, as in Order('abs(x)'), not a {type(order).__name__}.")
    count = operand_count(order)
    if count > 1 and not (isinstance(a, tuple) and len(a) == count):
        raise ArgumentError(f"{caller}: the order has {count} operands, so pass a tuple of {count} arrays or scalars.")
    operands = list(a) if count > 1 else [a]
    dtypes = [x.dtype for x in operands if hasattr(x, "dtype")]
    if {dtype.name for dtype in dtypes if dtype.kind in "iu"} == {"uint64"}:
        operands = [np.uint64(x) if type(x) is int and 0 <= x < 2**64 else x for x in operands]
    floats = [dtype for dtype in dtypes if dtype.kind in "fc"]
    real = np.finfo(np.result_type(np.float32, *floats)).dtype if floats else np.dtype(float)
    return [real.type(x) if type(x) is float else x for x in operands]


def describe(caller: str, a: Any, order: Order | None = None, where: Any = None) -> Inputs:
    """Describe the argument *a*, which *order* ranks, with its own masks and with *where*.

    Dask arrays stay as they are, and are described by what they declare.
    """
    kind = kind_of(a)
    if order is None and where is None and (kind is DEVICE or type(a) is np.ndarray):  # the usual call
        return Inputs(kind, [a], a.shape, (a.dtype,))
    convert = import_module("argred.inputs.dask").as_dask if kind is DASK else in_memory
    operands = [convert(caller, x) for x in operands_of(caller, a, order)]
    kind, shapes = kind_of(operands[0]), [tuple(x.shape) for x in operands]
    try:
        shape = np.broadcast_shapes(*shapes) if shapes[1:] else shapes[0]
    except ValueError as error:
        raise ArgumentError(f"{caller}: operands of the shapes {shapes} do not broadcast.") from error
    if kind is HOST and DEVICE in map(kind_of, operands):
        raise ArgumentError(f"{caller}: a later operand is on a device, and the first is not. Upload that too.")
    masks = [(x.mask, True) for x in operands if has_masked(x)]
    if masks and kind is DEVICE:
        raise ArgumentError(f"{caller}: a masked array cannot go with device arrays. Fill it first.")
    if where is not None:
        where = convert(caller, where)
        where = _checked_where(caller, on_host(where) if kind is HOST else where, shape)
        masks += [(where, False), *([(where.mask, True)] if has_masked(where) else [])]
    forms = tuple(Mask(np.dtype(f"i{x.dtype.itemsize}"), hides) for x, hides in masks)
    arrays = [_plain(x) for x in operands] + [_plain(x, m.dtype) for (x, _), m in zip(masks, forms, strict=True)]
    return Inputs(kind, arrays, shape, tuple(x.dtype for x in operands), forms)


def _plain(x: Any, dtype: np.dtype | None = None) -> Any:
    """A NumPy array without its subclass and its mask, and with its bytes taken as *dtype*. Other arrays stay."""
    if not isinstance(x, np.ndarray):
        return x
    return np.asarray(x) if dtype is None else np.asarray(x).view(dtype)


def _checked_where(caller: str, where: Any, shape: Shape) -> Any:
    if where.dtype.kind not in "biu":
        raise DtypeError(f"{caller}: where has dtype {where.dtype}. Use bool.")
    extra = len(shape) - len(where.shape)
    if extra < 0 or any(n not in (1, full) for n, full in zip(where.shape, shape[extra:], strict=True)):
        raise ArgumentError(f"where has shape {where.shape}, which cannot be broadcast to {shape}.")
    return where
