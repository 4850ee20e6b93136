"""Orderings that the user defines."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Callable, Sequence
from typing import Any

import loopy as lp
import pymbolic.primitives as p
from loopy.symbolic import Reduction, parse

from argred.errors import ArgumentError
from argred.expressions import Expr, dependencies, nodes
from argred.mappers import Rule
from argred.registration import as_comparison


class Order:
    """A way to rank elements, for ``order=`` in the array functions and ``orders=`` in :func:`make_kernel`.

    An element consists of one or more *operands*. Give either *key* or *less*.

    :arg key: an expression in loopy's syntax, or a list of them, of which a later one decides between
        elements that are equal in the earlier ones.
    :arg operands: the names that *key* uses, separated by commas.
    :arg less: a loopy kernel that takes the operands of one element and then those of another, all as scalars,
        and gives one scalar that is true if the first element is the smaller.
    """

    def __init__(self, key: str | Sequence[str] | None = None, *, operands: str = "x", less: Any = None) -> None:
        if (key is None) == (less is None):
            raise ArgumentError("an Order needs a key, as in Order('abs(x)'), or a kernel as less=, and not both.")
        if less is not None:
            comparison = as_comparison(less)
            names = tuple(f"x{k}" for k in range(comparison.arity))
            self._rule = Rule(names, tuple(map(p.Variable, names)), comparison)
            self._text = f"Order(less=<kernel {comparison.fingerprint}>)"
            return
        names = tuple(name.strip() for name in operands.split(",")) if isinstance(operands, str) else ()
        if not names or len(set(names)) < len(names) or not all(name.isidentifier() for name in names):
            raise ArgumentError(f"operands is {operands!r}. Give distinct names, as in 'day, price'.")
        keys = list(key) if isinstance(key, list | tuple) else [key]
        if not keys:
            raise ArgumentError("the list of keys is empty.")
        self._rule = Rule(names, tuple(_parse_key(text, names) for text in keys), None)
        self._text = f"Order({keys if len(keys) > 1 else keys[0]!r}, operands={', '.join(names)!r})"

    def __repr__(self) -> str:
        return self._text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Order) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)


def operand_count(order: Order | None) -> int:
    return 1 if order is None else len(order._rule.operands)


def key_count(order: Order | None) -> int:
    return 1 if order is None else len(order._rule.formulas)


def masked_last(order: Order | None, *, largest: bool) -> Order:
    """*order* with one more operand, a mask. Where that is true, an element ranks behind all others."""
    return _extended(order, lambda mask: [p.If(p.Comparison(mask, "!=", 0), int(not largest), int(largest))])


def with_passenger(order: Order | None) -> Order:
    """*order* with one more operand, which it ignores."""
    return _extended(order, lambda _: [])


def _extended(order: Order | None, first_keys: Callable[[Expr], list[Expr]]) -> Order:
    rule = (order or Order("x"))._rule
    name, result = f"@{len(rule.operands)}", object.__new__(Order)
    keys = first_keys(p.Variable(name))
    result._rule = Rule((*rule.operands, name), (*keys, *rule.formulas), rule.less)
    result._text = f"{order} after {list(map(str, keys))}"
    return result


def _parse_key(text: Any, names: tuple[str, ...]) -> Expr:
    if not isinstance(text, str):
        raise ArgumentError(f"a key is an expression in a string, such as 'abs(x)', not a {type(text).__name__}.")
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            key = parse(text)
    except Exception as error:  # the parser raises many kinds
        raise ArgumentError(f"the key {text!r} is no expression: {error}") from error
    if isinstance(key, tuple | list) or nodes(key, Reduction | p.Subscript | p.Lookup):
        raise ArgumentError(
            f"the key {text!r} must be one number, computed from scalars. For several keys, pass a list of strings."
        )
    if unknown := sorted(dependencies(key) - set(names)):
        raise ArgumentError(
            f"the key {text!r} uses '{unknown[0]}'. Name it in operands, which is '{', '.join(names)}'."
        )
    if not dependencies(key):
        raise ArgumentError(f"the key {text!r} uses no operand.")
    known = lp.PyOpenCLTarget().get_device_ast_builder().known_callables
    if unknown := sorted({call.function.name for call in nodes(key, p.Call)} - set(known)):
        raise ArgumentError(f"the key {text!r} calls '{unknown[0]}', which loopy does not know.")
    return key
