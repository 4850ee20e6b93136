"""Building, searching and replacing expressions, alone or in instructions. The constructors fold constants."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from math import prod
from typing import Any

import numpy as np
import pymbolic.primitives as p
from loopy import LoopKernel, Reduction

from argred.compat.expressions import Cast
from argred.compat.expressions import Converted as Converted
from argred.compat.expressions import Expr as Expr
from argred.compat.expressions import expressions_of as expressions_of
from argred.compat.expressions import nodes as nodes
from argred.compat.expressions import substitute as substitute
from argred.compat.expressions import transform as transform
from argred.compat.names import flatten, get_dependencies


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


def conjuncts(condition: Expr) -> tuple[Expr, ...]:
    return condition.children if isinstance(condition, p.LogicalAnd) else (condition,)


def is_integer_formula(expr: Expr) -> bool:
    """Is this made of names and whole numbers by ``+``, ``*``, ``//`` and ``%`` alone? A tuple is if its items are."""
    if isinstance(expr, p.Sum | p.Product | tuple):
        return all(map(is_integer_formula, expr if isinstance(expr, tuple) else expr.children))
    if isinstance(expr, p.FloorDiv | p.Remainder):
        return is_integer_formula((expr.numerator, expr.denominator))
    return type(expr) is p.Variable or isinstance(expr, int | np.signedinteger)


def is_true(expr: Expr) -> bool:
    """Is this the constant true?"""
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
    return Cast(np.dtype(dtype), expr)


def dependencies(expr: Expr) -> frozenset[str]:
    """The names of the variables and arrays that *expr* reads."""
    return frozenset(get_dependencies(expr))


def reduction_inames(expr: Expr) -> frozenset[str]:
    return frozenset(name for reduction in nodes(expr, Reduction) for name in reduction.inames)


def slope(expr: Expr, iname: str) -> Expr | None:
    """How much *expr* grows with each step of *iname*, or *None* if it is not linear in it."""
    if iname not in dependencies(expr):
        return 0
    if isinstance(expr, p.Variable):
        return 1
    if isinstance(expr, p.Sum):
        terms: list[Expr] = [slope(term, iname) for term in expr.children]
        return None if any(term is None for term in terms) else flatten(sum(terms))
    if isinstance(expr, p.Product):
        moving, *others = sorted(expr.children, key=lambda factor: iname not in dependencies(factor))
        result = slope(moving, iname)
        if result is not None and iname not in dependencies(tuple(others)):
            return flatten(prod(others, start=result))
    return None


def transform_instructions(kernel: LoopKernel, replace: Callable[[Expr], Expr | None]) -> LoopKernel:
    """*kernel* with :func:`transform` applied to every expression of its instructions."""
    instructions = [i.with_transformed_expressions(lambda e: transform(e, replace)) for i in kernel.instructions]
    return kernel.copy(instructions=instructions)


def with_renamed(insn: Any, names: Mapping[str, str]) -> Any:
    """*insn* with new names for variables and loops."""
    variables = {old: p.Variable(new) for old, new in names.items()}
    insn = insn.with_transformed_expressions(lambda e: substitute(e, variables))
    return insn.copy(within_inames=frozenset(names.get(name, name) for name in insn.within_inames))
