"""Arithmetic on sizes. It folds plain integers, so one formula serves the host and the kernel."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from math import prod
from operator import itemgetter

import pymbolic
import pymbolic.primitives as p
from loopy import TypeCast

from argred.ir.expressions import Expr, cast, choose, dependencies, less, maximum, minimum, transform


def is_known(*sizes: Expr) -> bool:
    return all(type(size) is int for size in sizes)


def evaluate(size: Expr, values: Mapping[str, int]) -> Expr:
    """*size* as a number if *values* has all that it needs, else unchanged."""
    return int(pymbolic.evaluate(size, values)) if dependencies(size) <= values.keys() else size


class Formulas:
    """Integer expressions, compiled for the host. They run a hundred times as fast as :func:`evaluate`, and pickle."""

    def __init__(self, *exprs: Expr) -> None:
        names = sorted(dependencies(exprs))
        self._function = pymbolic.compile(transform(exprs, _on_host), names)
        self._pick = itemgetter(*names) if len(names) > 1 else partial(_pick, names)  # of one, it makes no tuple

    def __call__(self, values: Mapping[str, int]) -> tuple[int, ...]:
        return self._function(*self._pick(values))


def _pick(names: list[str], values: Mapping[str, int]) -> list[int]:
    return [values[name] for name in names]


def _on_host(expr: Expr) -> Expr | None:
    if isinstance(expr, TypeCast):  # Python's integers do not overflow
        return transform(expr.child, _on_host)
    if isinstance(expr, p.FloorDiv):  # the kernel may ask for it under a condition that excludes 0
        numerator, denominator = transform((expr.numerator, expr.denominator), _on_host)
        return p.FloorDiv(numerator, p.LogicalOr((denominator, 1)))
    return int(expr) if p.is_constant(expr) else None


def product(*factors: Expr) -> Expr:
    constant = prod(factor for factor in factors if is_known(factor))
    rest = [factor for factor in factors if not is_known(factor)]
    if not rest or constant == 0:
        return constant
    rest += [constant] * (constant != 1)
    return p.Product(tuple(rest)) if len(rest) > 1 else rest[0]


def quotient(a: Expr, b: Expr, bits: int = 64) -> Expr:
    """``a // b`` for ``a >= 0`` and ``b > 0``. The casts spare loopy's test of the signs."""
    if is_known(a, b):
        return a // b
    if is_known(b) and b == 1:
        return a
    return cast(p.FloorDiv(cast(a, f"uint{bits}"), cast(b, f"uint{bits}")), f"int{bits}")


def ceil_div(a: Expr, b: Expr, bits: int = 64) -> Expr:
    return a if is_known(b) and b == 1 else quotient(a + (b - 1), b, bits)


def clamp(x: Expr, low: Expr, high: Expr) -> Expr:
    """*x* within the limits. *low* wins if they cross."""
    return maximum(minimum(x, high), low)


def log2_ceil(x: Expr, limit: int) -> Expr:
    """The smallest ``k`` with ``2**k >= min(x, limit)``."""
    return sum(choose(less(1 << k, x), 1, 0) for k in range((limit - 1).bit_length()))


def bits_for(count: int) -> int:
    """The smallest ``k`` with ``2**k >= count``."""
    return max(count - 1, 0).bit_length()


def power_up_to(count: int) -> int:
    """The greatest power of two that is at most *count*, and at least 1."""
    return 1 << max(int(count), 1).bit_length() - 1


def shift_left(x: Expr, bits: Expr) -> Expr:
    if is_known(bits):
        return product(x, 1 << bits)
    return 0 if is_known(x) and x == 0 else p.LeftShift(x, bits)


def shift_right(x: Expr, bits: Expr) -> Expr:
    return x if is_known(bits) and bits == 0 else x >> bits
