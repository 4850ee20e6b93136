"""What a type checker sees of the array functions: a result is of the same kind as the input."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, Literal, Protocol, TypedDict, TypeVar, Unpack, cast, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from argred.backends import Allocator, DeviceArray, Event, Queue
from argred.inputs.description import Elements, LazyArray
from argred.orders import Order

Axis = int | tuple[int, ...] | None
Events = Iterable[Event] | None
Array = np.ndarray | np.generic | DeviceArray | LazyArray
#: The values, which are a tuple under an order with several operands, and the indices.
Pair = tuple[Array | tuple[Array, ...], Array]
Result = Array | Pair

#: The last overload of each takes these. If it took host arrays too, mypy would call their results ``Any``.
NotOnHost = DeviceArray | LazyArray | tuple[Any, ...]
Indices = NDArray[np.intp]
A = TypeVar("A", bound=DeviceArray | LazyArray)
F = TypeVar("F")
Yes = Literal[True]
No = Literal[False]


def typed_as(signature: Callable[..., F]) -> Callable[[Callable[..., Any]], F]:
    """A decorator that gives a function these overloads, and leaves it as it is."""
    return lambda function: cast(F, function)


class Options(TypedDict, total=False):
    ties: str
    queue: Queue | None
    allocator: Allocator | None
    wait_for: Events


class Ordered(Options, total=False):
    order: Order | None


class _Masked(Ordered, total=False):
    where: Elements | None
    allow_empty: bool


class WithGaps(Ordered, total=False):
    skipna: bool
    allow_empty: bool


class _Ranked(WithGaps, total=False):
    largest: bool


# fmt: off
class ArgFunction(Protocol):
    @overload
    def __call__(self, a: A, axis: Axis = ..., out: A | None = ..., *, keepdims: bool = ..., return_value: No = ...,
                 **options: Unpack[_Masked]) -> A: ...
    @overload
    def __call__(self, a: A, axis: Axis = ..., out: A | None = ..., *, keepdims: bool = ..., return_value: Yes,
                 **options: Unpack[_Masked]) -> tuple[A, A]: ...
    @overload
    def __call__(self, a: ArrayLike, axis: None = ..., out: None = ..., *, keepdims: No = ..., return_value: No = ...,
                 **options: Unpack[_Masked]) -> np.intp: ...
    @overload
    def __call__(self, a: ArrayLike, axis: None = ..., out: None = ..., *, keepdims: No = ..., return_value: Yes,
                 **options: Unpack[_Masked]) -> tuple[np.generic, np.intp]: ...
    @overload
    def __call__(self, a: ArrayLike, axis: Axis = ..., out: np.ndarray | None = ..., *, keepdims: bool = ...,
                 return_value: No = ..., **options: Unpack[_Masked]) -> Indices: ...
    @overload
    def __call__(self, a: ArrayLike, axis: Axis = ..., out: np.ndarray | None = ..., *, keepdims: bool = ...,
                 return_value: Yes, **options: Unpack[_Masked]) -> tuple[np.ndarray, Indices]: ...
    @overload
    def __call__(self, a: ArrayLike, axis: Axis = ..., out: Array | None = ..., *, keepdims: bool = ...,
                 return_value: bool = ..., **options: Unpack[_Masked]) -> Result: ...
    @overload
    def __call__(self, a: NotOnHost, axis: Axis = ..., out: Array | None = ..., *, keepdims: bool = ...,
                 return_value: bool = ..., **options: Unpack[_Masked]) -> Result: ...


class TopKFunction(Protocol):
    @overload
    def __call__(self, a: A, k: int, axis: Axis = ..., **options: Unpack[_Ranked]) -> tuple[A, A]: ...
    @overload
    def __call__(self, a: ArrayLike, k: int, axis: Axis = ...,
                 **options: Unpack[_Ranked]) -> tuple[np.ndarray, Indices]: ...
    @overload
    def __call__(self, a: NotOnHost, k: int, axis: Axis = ..., **options: Unpack[_Ranked]) -> Pair: ...


class ScanFunction(Protocol):
    @overload
    def __call__(self, a: A, axis: Axis = ..., **options: Unpack[WithGaps]) -> tuple[A, A]: ...
    @overload
    def __call__(self, a: ArrayLike, axis: Axis = ..., **options: Unpack[WithGaps]) -> tuple[np.ndarray, Indices]: ...
    @overload
    def __call__(self, a: NotOnHost, axis: Axis = ..., **options: Unpack[WithGaps]) -> Pair: ...


class SegmentFunction(Protocol):
    @overload
    def __call__(self, a: A, offsets: Elements, *, return_value: No = ..., **options: Unpack[WithGaps]) -> A: ...
    @overload
    def __call__(self, a: A, offsets: Elements, *, return_value: Yes, **options: Unpack[WithGaps]) -> tuple[A, A]: ...
    @overload
    def __call__(self, a: ArrayLike, offsets: Elements, *, return_value: No = ...,
                 **options: Unpack[WithGaps]) -> Indices: ...
    @overload
    def __call__(self, a: ArrayLike, offsets: Elements, *, return_value: Yes,
                 **options: Unpack[WithGaps]) -> tuple[np.ndarray, Indices]: ...
    @overload
    def __call__(self, a: ArrayLike, offsets: Elements, *, return_value: bool = ...,
                 **options: Unpack[WithGaps]) -> Result: ...
    @overload
    def __call__(self, a: NotOnHost, offsets: Elements, *, return_value: bool = ...,
                 **options: Unpack[WithGaps]) -> Result: ...


# fmt: on
