"""Arithmetic on sizes. It folds plain integers, so one formula serves the host and the kernel."""

from __future__ import annotations

from collections.abc import Mapping
from math import prod

import pymbolic
import pymbolic.primitives as p
from loopy import TypeCast

from argred.ir.expressions import Expr, cast, choose, dependencies, less, maximum, minimum


def is_known(*sizes: Expr) -> bool:
    return all(type(size) is int for size in sizes)


def evaluate(size: Expr, values: Mapping[str, int]) -> Expr:
    """*size* as a number if *values* has all that it needs, else unchanged."""
    return int(pymbolic.evaluate(size, values)) if dependencies(size) <= values.keys() else size


def as_python(size: Expr) -> str:
    """*size* as a Python expression, which runs a hundred times as fast as :func:`evaluate`."""
    if isinstance(size, TypeCast):
        return as_python(size.child)
    if isinstance(size, p.If):
        return f"({as_python(size.then)} if {as_python(size.condition)} else {as_python(size.else_)})"
    if isinstance(size, p.Comparison):
        return f"({as_python(size.left)} {size.operator} {as_python(size.right)})"
    if isinstance(size, p.FloorDiv):  # the kernel may ask for it under a condition that excludes 0
        return f"({as_python(size.numerator)} // ({as_python(size.denominator)} or 1))"
    if type(size) in _OPERATORS:
        parts = (size.shiftee, size.shift) if isinstance(size, p.LeftShift | p.RightShift) else size.children
        return f"({_OPERATORS[type(size)].join(map(as_python, parts))})"
    return size.name if isinstance(size, p.Variable) else str(int(size))


_OPERATORS = {p.Sum: "+", p.Product: "*", p.LeftShift: "<<", p.RightShift: ">>", p.LogicalAnd: " and "}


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


def shift_left(x: Expr, bits: Expr) -> Expr:
    return product(x, 1 << bits) if is_known(bits) else p.LeftShift(x, bits)


def shift_right(x: Expr, bits: Expr) -> Expr:
    return x if is_known(bits) and bits == 0 else x >> bits
