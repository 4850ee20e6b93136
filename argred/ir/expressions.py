"""Small tools for pymbolic expressions. The constructors fold constants."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pymbolic.primitives as p
from loopy import Reduction, TypeCast, to_loopy_type

from argred.compat.names import UncachedIdentityMapper, UncachedWalkMapper
from argred.compat.names import get_dependencies as _get_dependencies

#: An expression or a number. pymbolic's own union forbids arithmetic on half of its members.
Expr = Any


def choose(condition: Expr, yes: Expr, no: Expr) -> Expr:
    """``yes if condition else no``, as plain logic where an outcome is ``True`` or ``False``."""
    if isinstance(condition, bool | np.bool_):
        return yes if condition else no
    if no is False:
        return all_of(condition, yes)
    if yes is False:
        return all_of(negate(condition), no)
    if yes is True:
        return p.LogicalOr((condition, no))
    if no is True:
        return p.LogicalOr((negate(condition), yes))
    return p.If(condition, yes, no)


def negate(condition: Expr) -> Expr:
    return condition.child if isinstance(condition, p.LogicalNot) else p.LogicalNot(condition)


def all_of(*conditions: Expr) -> Expr:
    """The conjunction, evaluated from left to right."""
    parts: list[Expr] = []
    for condition in conditions:
        if not isinstance(condition, bool | np.bool_):
            parts.extend(condition.children if isinstance(condition, p.LogicalAnd) else [condition])
        elif not condition:
            return False
    return p.LogicalAnd(tuple(parts)) if len(parts) > 1 else parts[0] if parts else True


def is_true(expr: Expr) -> bool:
    return isinstance(expr, bool | np.bool_) and bool(expr)


def is_condition(expr: Expr) -> bool:
    """Is this 0 or 1 by its form?"""
    return isinstance(expr, p.Comparison | p.LogicalAnd | p.LogicalOr | p.LogicalNot)


def truth(expr: Expr) -> Expr:
    """*expr* as a condition. loopy's own cast to bool goes through ``char`` and turns 256 into 0."""
    if is_condition(expr):
        return expr
    return np.bool_(expr) if p.is_constant(expr) else p.Comparison(expr, "!=", 0)


def less(a: Expr, b: Expr) -> Expr:
    return a < b if isinstance(a, int) and isinstance(b, int) else p.Comparison(a, "<", b)


def minimum(a: Expr, b: Expr) -> Expr:
    # OpenCL's min() is ambiguous for an int and a long.
    return choose(less(a, b), a, b)


def maximum(a: Expr, b: Expr) -> Expr:
    return choose(less(a, b), b, a)


def cast(expr: Expr, dtype: Any) -> Expr:
    return TypeCast(np.dtype(dtype), expr)


class _NotAffine:
    """loopy's conversion to isl fails on a cast. It falls back on this method, and then calls the node not affine."""

    mapper_method = "map_literal"


@p.expr_dataclass(init=False)
class Converted(TypeCast, _NotAffine):
    """The value that a variable of this type would hold after ``variable = child``.

    loopy drops a cast to the type that it infers, although C widens the sum of two bytes to an ``int``. It also
    lets the surrounding expression decide the type of a constant, and whether ``/`` divides integers.
    """

    mapper_method = "map_type_cast"

    def __init__(self, dtype: Any, child: Expr) -> None:
        object.__setattr__(self, "_type_name", to_loopy_type(dtype).numpy_dtype.name)
        object.__setattr__(self, "child", child)


def dependencies(expr: Expr) -> frozenset[str]:
    return frozenset(_get_dependencies(expr))


def transform(expr: Expr, replace: Callable[[Expr], Expr | None]) -> Expr:
    """Rebuild *expr* from the top down. A node for which *replace* gives a result is final."""
    return _Transformer(replace)(expr)


def substitute(expr: Expr, bindings: Mapping[str, Expr]) -> Expr:
    """Replace variables, array names and reduction inames."""
    return transform(expr, lambda e: bindings.get(e.name) if isinstance(e, p.Variable) else None)


def nodes(expr: Expr, kind: Any) -> list[Any]:
    """The sub-expressions of the given class, outermost first."""
    collector = _Collector(kind)
    collector(expr)
    return collector.found


def reduction_inames(expr: Expr) -> frozenset[str]:
    return frozenset(name for reduction in nodes(expr, Reduction) for name in reduction.inames)


class _Transformer(UncachedIdentityMapper):
    # Uncached: a cache takes 0, 0.0 and False for the same constant.
    def __init__(self, replace: Callable[[Expr], Expr | None]) -> None:
        super().__init__()
        self.replace = replace

    def __call__(self, expr: Expr) -> Expr:
        result = self.replace(expr)
        return super().__call__(expr) if result is None else result

    rec = __call__


class _Collector(UncachedWalkMapper):
    def __init__(self, kind: Any) -> None:
        super().__init__()
        self.kind = kind
        self.found: list[Any] = []

    def visit(self, expr: Expr) -> bool:
        if isinstance(expr, self.kind):
            self.found.append(expr)
        return True
