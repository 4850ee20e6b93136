"""Orderings that the user defines."""

from __future__ import annotations

import reprlib
from collections.abc import Sequence
from copy import copy

import loopy as lp
import numpy as np

from argred.errors import ArgumentError, DtypeError
from argred.keys.parser import parse_key, placeholder
from argred.keys.times import without_times
from argred.mappers import KeyFormulas
from argred.passes.creation import as_comparison

MAX_KEYS = MAX_OPERANDS = 64


class Order:
    """A way to rank elements, for ``order=`` in the array functions and ``orders=`` in :func:`make_kernel`.

    An element consists of one or more *operands*. Give either *key* or *less*.

    :arg key: an expression such as ``"abs(x - 3)"``, or a list of them, of which a later one decides between
        elements that are equal in the earlier ones.
    :arg operands: the names that *key* uses, separated by commas.
    :arg less: a loopy kernel that takes the operands of one element and then those of another, all as scalars,
        and gives one scalar that is true if the first element is the smaller.
    """

    def __init__(
        self,
        key: str | Sequence[str] | None = None,
        *,
        operands: str = "x",
        less: lp.TranslationUnit | lp.LoopKernel | None = None,
    ) -> None:
        if (key is None) == (less is None):
            raise ArgumentError("an Order needs a key, as in Order('abs(x)'), or a kernel as less=, and not both.")
        if less is not None:
            comparison = as_comparison(less)
            self._keys = KeyFormulas(comparison.arity, tuple(map(placeholder, range(comparison.arity))), comparison)
            self._text = f"Order(less=<kernel {comparison.fingerprint}>)"
            return
        names = tuple(name.strip() for name in operands.split(",")) if isinstance(operands, str) else ()
        if not names or len(set(names)) < len(names) or not all(name.isidentifier() for name in names):
            raise ArgumentError(f"operands is {reprlib.repr(operands)}. Give distinct names, as in 'day, price'.")
        keys = list(key) if isinstance(key, list | tuple) else [key]
        if not keys:
            raise ArgumentError("the list of keys is empty.")
        if len(keys) > MAX_KEYS or len(names) > MAX_OPERANDS:
            raise ArgumentError(
                f"this Order has {len(keys):,} keys and {len(names):,} operands. "
                f"The limits are {MAX_KEYS} and {MAX_OPERANDS}."
            )
        self._keys = KeyFormulas(len(names), tuple(parse_key(text, names) for text in keys), None)
        self._text = f"Order({keys if len(keys) > 1 else keys[0]!r}, operands={', '.join(names)!r})"

    def __repr__(self) -> str:
        return self._text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Order) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)


def for_times(order: Order, dtypes: Sequence[np.dtype]) -> Order:
    """*order* for operands of these types, in a kernel that has an int64 for each date and duration."""
    if order._keys.less:
        raise DtypeError("a comparison takes no dates and durations. Give a key, or view them as int64")
    result = copy(order)
    result._keys = KeyFormulas(len(dtypes), without_times(order._keys.formulas, dtypes), None)
    result._text = f"{order} of {', '.join(map(str, dtypes))}"
    return result


def operand_count(order: Order | None) -> int:
    return 1 if order is None else order._keys.n_operands


def key_count(order: Order | None) -> int:
    return 1 if order is None else len(order._keys.formulas)


def has_comparison(order: Order) -> bool:
    """Does a kernel of the user's compare the elements?"""
    return order._keys.less is not None
