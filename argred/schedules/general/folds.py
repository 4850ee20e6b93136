"""The operations of reductions, and how to recognise one that the user has written as an update."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pymbolic.primitives as p

from argred.dtypes import element_type
from argred.ir.expressions import Expr, dependencies, negate, truth
from argred.ordering import Candidate, Comparator

Kind = Literal["sum", "product", "min", "max", "any", "all"]
KINDS = ("sum", "product", "min", "max", "any", "all")
_BY_FORM: dict[type, Kind] = {p.Sum: "sum", p.Product: "product", p.LogicalOr: "any", p.LogicalAnd: "all"}
_BY_FUNCTION: dict[str, Kind] = {"min": "min", "fmin": "min", "max": "max", "fmax": "max"}


@dataclass(frozen=True)
class Accumulation:
    """A reduction of single numbers.

    A minimum or a maximum passes over NaN. If the accumulator itself may be NaN, it calls the user's *function*.
    """

    kind: Kind
    dtype: np.dtype
    function: Expr | None = None

    @property
    def dtypes(self) -> tuple[np.dtype, ...]:
        return (self.dtype,)

    @property
    def is_idempotent(self) -> bool:
        """May a term come twice?"""
        return self.kind not in ("sum", "product")

    @property
    def _comparator(self) -> Comparator:
        return Comparator(largest=self.kind == "max", skip_nan=True, last_tie=False)

    @property
    def neutral(self) -> Expr:
        if self.kind in ("min", "max"):
            worst = self._comparator.worst(self.dtype)
            return worst if self.function is None else p.Sum((worst, -worst))  # NaN
        return self.dtype.type(self.kind in ("product", "all"))

    @property
    def repeats_term(self) -> bool:
        """Does :meth:`combine` name the term twice?"""
        return self.kind in ("min", "max") and self.function is None

    def combine(self, total: Expr, term: Expr) -> Expr:
        if self.function is not None:
            return self.function(total, term)
        if self.repeats_term:
            return self._comparator.better(term, total, self.dtype, term, total)
        if self.kind in ("any", "all"):
            return (p.LogicalOr if self.kind == "any" else p.LogicalAnd)((truth(total), truth(term)))
        return (p.Sum if self.kind == "sum" else p.Product)((total, term))


@dataclass(frozen=True)
class Choosing:
    """An arg-reduction. With *is_full*, every element is a candidate, and the fields lack the flag ``found``."""

    comparator: Comparator
    types: Candidate
    is_full: bool = False
    is_idempotent = True

    @property
    def dtypes(self) -> tuple[np.dtype, ...]:
        return self.types.fields[: -1 if self.is_full else None]

    def candidate(self, fields: Sequence[Expr]) -> Candidate:
        values = iter([*fields, True])
        return self.types.map(lambda _: next(values))

    def wins(self, new: Sequence[Expr], best: Sequence[Expr], direction: int) -> Expr:
        """The condition for *new* to take the place of *best*. Only a plain comparator needs no statements for it."""
        comparator = replace(self.comparator, last_tie=self.comparator.last_tie != (direction < 0))
        unused: Any = None
        return comparator.replaces(
            self.candidate(new), self.candidate(best), self.types, unused, ascending=bool(direction)
        )


FoldOperation = Accumulation | Choosing


def has_lanes(operation: FoldOperation) -> bool:
    """Can vectors do this?"""
    return isinstance(operation, Accumulation) or operation.comparator.is_plain


def as_update(
    target: Expr, value: Expr, dtype: np.dtype, type_of: Callable[[Expr], np.dtype], name_of: Callable[[Expr], str]
) -> tuple[Accumulation, Expr] | None:
    """The operation and the term, if ``target = value`` is a step of a reduction.

    *name_of* gives the name that the user wrote for a function.
    """
    found = _split(target, value, name_of)
    if found is None or element_type(dtype).key != dtype or not element_type(dtype).extremes:
        return None
    kind, term, function = found
    if (target.aggregate if isinstance(target, p.Subscript) else target).name in dependencies(term):
        return None
    if kind in ("sum", "product"):  # an integer that is rounded in each step is no sum
        is_sound = dtype.kind != "b" and type_of(term).kind in ("biuf" if dtype.kind == "f" else "biu")
        is_sound = is_sound and (dtype.kind == "f" or type_of(value).kind != "f")
    elif kind in ("any", "all"):  # a loop that never runs would leave any other number as it is
        is_sound = dtype.kind == "b"
    else:
        is_sound = dtype.kind != "b" and type_of(value if function else term) == dtype
    return (Accumulation(kind, dtype, function if dtype.kind == "f" else None), term) if is_sound else None


def as_flagging(target: Expr, value: Expr, dtype: np.dtype) -> tuple[Accumulation, Expr] | None:
    """:func:`as_update` for a *target* that is 0 or 1, and that *value* may set or clear."""
    found: tuple[Kind, Expr] | None = None
    if isinstance(value, p.If) and value.else_ == target and p.is_constant(value.then) and value.then in (0, 1):
        found = ("any", truth(value.condition)) if value.then else ("all", negate(truth(value.condition)))
    elif isinstance(value, p.LogicalOr | p.LogicalAnd) and (parts := _split(target, value, str)):
        found = parts[0], truth(parts[1])
    if found is None or dtype.kind not in "biu" or not dependencies(target).isdisjoint(dependencies(found[1])):
        return None
    return Accumulation(found[0], dtype), found[1]


def _split(target: Expr, value: Expr, name_of: Callable[[Expr], str]) -> tuple[Kind, Expr, Expr | None] | None:
    if type(value) in _BY_FORM:
        parts = _flattened(value)
        if sum(part == target for part in parts) != 1 or len(parts) < 2:
            return None
        rest = tuple(part for part in parts if part != target)
        return _BY_FORM[type(value)], type(value)(rest) if len(rest) > 1 else rest[0], None
    if isinstance(value, p.Call) and len(value.parameters) == 2 and target in value.parameters:
        kind = _BY_FUNCTION.get(name_of(value.function))
        return kind and (kind, value.parameters[value.parameters[0] == target], value.function)
    test = value.condition if isinstance(value, p.If) and value.else_ == target else None
    if not isinstance(test, p.Comparison) or test.operator in ("==", "!="):
        return None
    if (test.left, test.right) not in [(value.then, target), (target, value.then)]:
        return None
    return "min" if ("<" in test.operator) == (test.right == target) else "max", value.then, None


def _flattened(expr: Expr) -> list[Expr]:
    return [part for child in expr.children for part in (_flattened(child) if type(child) is type(expr) else [child])]
