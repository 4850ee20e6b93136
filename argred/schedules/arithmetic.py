"""Arithmetic on sizes. It folds plain integers, so one formula serves the host and the kernel."""

from __future__ import annotations

from collections.abc import Mapping
from math import prod

import numpy as np
import pymbolic
import pymbolic.primitives as p

from argred.expressions import Expr, cast, choose, dependencies, less, maximum, minimum


def is_known(*sizes: Expr) -> bool:
    return all(type(size) is int for size in sizes)


def evaluate(size: Expr, values: Mapping[str, int]) -> Expr:
    """*size* as a number if *values* has all that it needs, else unchanged."""
    return int(pymbolic.evaluate(size, values)) if dependencies(size) <= values.keys() else size


def product(*factors: Expr) -> Expr:
    constant = prod(factor for factor in factors if is_known(factor))
    rest = [factor for factor in factors if not is_known(factor)]
    if not rest or constant == 0:
        return constant
    rest += [constant] * (constant != 1)
    return p.Product(tuple(rest)) if len(rest) > 1 else rest[0]


def quotient(a: Expr, b: Expr) -> Expr:
    """``a // b`` for ``a >= 0`` and ``b > 0``. The casts spare loopy's test of the signs."""
    if is_known(a, b):
        return a // b
    if is_known(b) and b == 1:
        return a
    return cast(p.FloorDiv(cast(a, np.uint64), cast(b, np.uint64)), np.int64)


def ceil_div(a: Expr, b: Expr) -> Expr:
    return a if is_known(b) and b == 1 else quotient(a + (b - 1), b)


def clamp(x: Expr, low: Expr, high: Expr) -> Expr:
    """*x* within the limits. *low* wins if they cross."""
    return maximum(minimum(x, high), low)


def log2_ceil(x: Expr, limit: int) -> Expr:
    """The smallest ``k`` with ``2**k >= min(x, limit)``."""
    return sum(choose(less(1 << k, x), 1, 0) for k in range((limit - 1).bit_length()))


def shift_left(x: Expr, bits: Expr) -> Expr:
    return product(x, 1 << bits) if is_known(bits) else p.LeftShift(cast(x, np.int64), bits)


def shift_right(x: Expr, bits: Expr) -> Expr:
    return x if is_known(bits) and bits == 0 else x >> bits
