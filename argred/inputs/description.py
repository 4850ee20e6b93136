"""The array arguments of a call, of whatever kind, as one description."""

from __future__ import annotations

import sys
from enum import Enum
from importlib import import_module
from math import isnan
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from argred.backends import DeviceArray, download
from argred.dtypes import element_type
from argred.errors import ArgumentError, DtypeError
from argred.inputs.budget import budget_for
from argred.inputs.columns import as_numpy, categories_of, ranks_as_its_values
from argred.inputs.host import has_masked
from argred.inputs.labels import check_alignment
from argred.inputs.libraries import is_a, is_xarray, refuse_sparse, stored_array
from argred.inputs.lists import with_inner_masks
from argred.inputs.stores import HostArray
from argred.inputs.tensors import adopted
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


_MASKS = {(size, hides): Mask(np.dtype(f"i{size}"), hides) for size in (1, 2, 4, 8) for hides in (False, True)}


class Inputs(NamedTuple):
    """The operands of a call and their masks. Results are of the same *kind* as the first operand."""

    kind: ArrayKind
    arrays: list[Any]  # the operands, and then one for each of *masks*. None of them is a masked array
    shape: Shape  # to which they all broadcast
    dtypes: tuple[np.dtype, ...]  # of the operands
    masks: tuple[Mask, ...] = ()
    labels: tuple[np.ndarray | None, ...] = ()  # of each operand that is the codes of an ordered categorical

    @property
    def unsized(self) -> list[int]:
        """The axes of Dask arrays whose lengths are unknown, counted from the end. *shape* has 2 for each."""
        return [k for x in self.arrays for k in range(-x.ndim, 0) if isnan(x.shape[k])] if self.kind is DASK else []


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
    if type(x) is np.ndarray or isinstance(x := adopted(x), DeviceArray):
        return x
    if type(x) is not tuple and kind_of(x) is DASK:
        return import_module("argred.inputs.dask").computed(caller, x)
    return np.asanyarray(_as_dense(caller, x))


def in_slices(caller: str, x: Any) -> Any:
    """Like :func:`in_memory`, but a large array that its library can read in slices stays where it is."""
    if isinstance(x, np.ndarray | list) or (stored := stored_array(caller, x)) is None:
        return in_memory(caller, x)
    is_small = 8 * stored.size * stored.itemsize <= budget_for([stored])
    if is_small:
        return stored.whole()
    return stored.as_it_arrives() if is_xarray(x) and x.chunks else stored


def _as_dense(caller: str, x: Any) -> Any:
    refuse_sparse(caller, x)
    return with_inner_masks(as_numpy(caller, x))


def refuse_dask(caller: str, a: Any) -> None:
    if kind_of(a) is DASK:
        raise DtypeError(f"{caller} takes no Dask array. Compute it first, or call this on each block.")


def on_host(x: Any) -> np.ndarray:
    if type(x) is np.ndarray:
        return x
    return download(x) if isinstance(x := adopted(x), DeviceArray) else np.asanyarray(x)


def _operands_of(caller: str, a: Any, order: Order | None) -> list[Any]:
    """The arrays or scalars that *order* ranks."""
    if order is None:
        return [a]
    if not isinstance(order, Order):
        raise TypeError(f"order must be an argred.Order, as in Order('abs(x)'), not a {type(order).__name__}.")
    count = operand_count(order)
    if count > 1 and not (isinstance(a, tuple) and len(a) == count):
        raise ArgumentError(f"{caller}: the order has {count} operands, so pass a tuple of {count} arrays or scalars.")
    return list(map(adopted, a if count > 1 else [a]))


def _with_typed_numbers(operands: list[Any]) -> list[Any]:
    """As in NumPy, a Python number takes its type from the arrays."""
    dtypes = [x.dtype for x in operands if hasattr(x, "dtype")]
    if {dtype.name for dtype in dtypes if dtype.kind in "iu"} == {"uint64"}:
        operands = [np.uint64(x) if type(x) is int and 0 <= x < 2**64 else x for x in operands]
    floats = [key for dtype in dtypes if (key := element_type(dtype).key).kind in "fc"]
    real = np.finfo(np.result_type(np.float32, *floats)).dtype if floats else np.dtype(float)
    return [real.type(x) if type(x) is float else x for x in operands]


def describe(caller: str, a: Any, order: Order | None = None, where: Any = None) -> Inputs:
    """Describe the argument *a*, which *order* ranks, with its own masks and with *where*.

    Dask arrays stay as they are, and are described by what they declare.
    """
    x = a if order is not None or type(a) is np.ndarray else _unwrapped(caller, a)
    if order is None and (type(x) is np.ndarray or isinstance(x, DeviceArray)):  # the usual call
        inputs = Inputs(HOST if type(x) is np.ndarray else DEVICE, [x], x.shape, (x.dtype,))
    else:
        inputs = _describe_operands(caller, x, order)
    if where is None:
        return inputs
    if type(where) is np.ndarray and inputs.kind is HOST:
        _check_where(caller, where.dtype, where.shape, inputs.shape)
        return _with_mask(inputs, where, hides=False)
    check_pairing(caller, a, order, "where", where)
    where = _converted(caller, where, inputs.kind)
    _check_where(caller, where.dtype, _shapes(caller, [*inputs.arrays, where], inputs.kind)[-1], inputs.shape)
    if inputs.kind is HOST and isinstance(where, DeviceArray):
        where = download(where)
    elif inputs.kind is DEVICE and isinstance(where, HostArray):  # one byte for each element is enough to upload
        where = np.ma.filled(on_host(where), False).astype(bool)
    inputs = _with_mask(inputs, where, hides=False)
    return _with_mask(inputs, where.mask, hides=True) if has_masked(where) else inputs


def _unwrapped(caller: str, a: Any) -> Any:
    """*a* as a NumPy array or a device array, if that is quickly done. Else *a* itself."""
    if type(a) is list:
        return np.asanyarray(with_inner_masks(as_numpy(caller, a)))
    return a.to_numpy() if is_a(a, "pandas", "Series") and isinstance(a.dtype, np.dtype) else adopted(a)


def check_pairing(caller: str, a: Any, order: Order | None, role: str, other: Any, *, strict: bool = False) -> None:
    """Object if the names or labels of the argument *other* do not line up with those of *a*."""
    if type(other) is not np.ndarray:
        for operand in _operands_of(caller, a, order):
            check_alignment(caller, {"the array": operand, role: other}, strict=strict)


def _converted(caller: str, x: Any, kind: ArrayKind) -> Any:
    if kind is DASK:
        return import_module("argred.inputs.dask").as_dask(caller, _as_dense(caller, x), may_be_unsized=True)
    return in_slices(caller, x)


def _shapes(caller: str, arrays: list[Any], kind: ArrayKind) -> list[Shape]:
    if kind is DASK:
        return list(import_module("argred.inputs.dask").stand_in_shapes(caller, arrays))
    return [tuple(x.shape) for x in arrays]


def _ranked(caller: str, x: Any, *, as_values: bool) -> tuple[Any, np.ndarray | None]:
    """What ranks as *x* does, and its labels if that is codes. *as_values* prefers the labels, if they rank so too."""
    if isinstance(x, np.ndarray | list):
        return x, None
    categories = categories_of(caller, x)
    if categories is None or (as_values and ranks_as_its_values(categories)):
        return as_numpy(caller, x), None
    return categories


def _describe_operands(caller: str, a: Any, order: Order | None) -> Inputs:
    kind, given = kind_of(a), _operands_of(caller, a, order)
    if given[1:]:
        check_alignment(caller, {f"operand {k}": x for k, x in enumerate(given, 1)})
    ranked, labels = zip(*(_ranked(caller, x, as_values=order is not None) for x in given), strict=True)
    operands = [_converted(caller, x, kind) for x in (_with_typed_numbers(list(ranked)) if order else ranked)]
    kind, shapes = kind_of(operands[0]), _shapes(caller, operands, kind)
    try:
        shape = np.broadcast_shapes(*shapes) if shapes[1:] else shapes[0]
    except ValueError as error:
        raise ArgumentError(f"{caller}: operands of the shapes {shapes} do not broadcast.") from error
    if kind is HOST and DEVICE in map(kind_of, operands):
        raise ArgumentError(f"{caller}: a later operand is on a device, and the first is not. Upload that too.")
    has_labels = any(x is not None for x in labels)
    if has_labels and kind is not HOST:
        raise DtypeError(f"{caller}: an ordered categorical cannot go with {kind.value} arrays. Pass its codes.")
    as_ndarray = HostArray if kind is DEVICE else np.ndarray
    arrays = [np.asarray(x) if isinstance(x, as_ndarray) else x for x in operands]
    inputs = Inputs(kind, arrays, shape, tuple([x.dtype for x in arrays]), (), labels * has_labels)
    for operand in filter(has_masked, operands):
        if kind is DEVICE:
            raise ArgumentError(f"{caller}: a masked array cannot go with device arrays. Fill it first.")
        inputs = _with_mask(inputs, operand.mask, hides=True)
    return inputs


def _with_mask(inputs: Inputs, array: Any, *, hides: bool) -> Inputs:
    """Only whether an element is 0 counts, so a mask is read as signed integers, whatever its type and byte order."""
    kind, arrays, shape, dtypes, masks, labels = inputs
    mask = _MASKS[array.dtype.itemsize, hides]
    array = np.asarray(array).view(mask.dtype) if isinstance(array, np.ndarray) else array
    return Inputs(kind, [*arrays, array], shape, dtypes, (*masks, mask), labels)


def _check_where(caller: str, dtype: np.dtype, own: Shape, shape: Shape) -> None:
    if dtype.kind not in "biu":
        raise DtypeError(f"{caller}: where has dtype {dtype}. Use bool.")
    if own == shape:
        return
    extra = len(shape) - len(own)
    if extra < 0 or any(n not in (1, m) for n, m in zip(own, shape[extra:], strict=True)):
        raise ArgumentError(f"where has shape {own}, which cannot be broadcast to {shape}.")
