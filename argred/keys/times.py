"""Keys over dates and durations, as keys over the int64 that count their units."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pymbolic.primitives as p
from pymbolic.mapper import IdentityMapper

from argred.dtypes import element_type
from argred.errors import DtypeError
from argred.ir.expressions import Expr
from argred.keys.parser import placeholder
from argred.ordering import is_nat

_NAN, _ZERO = p.NaN(np.float32), np.float32(0)
_WHAT_A_TIME_TAKES = "a date or a duration takes +, -, abs, min, max, comparisons, if, * by a number, and / by its like"


@dataclass(frozen=True)
class _Time:
    """A part of a key that is a date or a duration. It is *count* times the unit of *dtype*, unless it *is_nat*."""

    count: Expr
    dtype: np.dtype
    is_nat: Expr

    def in_unit(self, dtype: np.dtype) -> Expr:
        own, wanted = (np.dtype(f"m{t.str[2:]}") for t in (self.dtype, dtype))
        if own == wanted or np.datetime_data(own)[0] == "generic":
            return self.count
        if not np.can_cast(own, wanted):  # months and years differ in length
            raise DtypeError(f"{self.dtype} has no fixed number of the units of {dtype}. Convert it with astype")
        return p.Product((int(np.ones((), own).astype(wanted).view(np.int64)), self.count))


def without_times(keys: Sequence[Expr], dtypes: Sequence[np.dtype]) -> tuple[Expr, ...]:
    """Keys that rank as *keys* do for operands of these types. A time becomes two: NaN if it is NaT, and its count."""
    result: list[Expr] = []
    for key in map(_Counting(dtypes), keys):
        is_time = isinstance(key, _Time)
        result += [p.If(key.is_nat, _NAN, _ZERO), p.If(key.is_nat, 0, key.count)] if is_time else [key]
    return tuple(result)


def _together(values: Sequence[Expr | _Time]) -> tuple[tuple[Expr, ...], np.dtype, Expr]:
    """The counts in the unit that NumPy would take, that unit, and whether any is NaT. A number counts that unit."""
    times = [value for value in values if isinstance(value, _Time)]
    dtype = reduce(np.promote_types, [np.dtype(f"M{time.dtype.str[2:]}") for time in times])
    counts = tuple(value.in_unit(dtype) if isinstance(value, _Time) else value for value in values)
    return counts, dtype, p.LogicalOr(tuple(time.is_nat for time in times)) if times[1:] else times[0].is_nat


def _has_time(values: Sequence[Expr | _Time]) -> bool:
    return any(isinstance(value, _Time) for value in values)


class _Counting(IdentityMapper):
    """Calling it maps a node to a :class:`_Time` or to a number. :meth:`rec` insists on a number."""

    def __init__(self, dtypes: Sequence[np.dtype]) -> None:
        self.dtypes = {placeholder(k): dtype for k, dtype in enumerate(dtypes)}

    def rec(self, node: Expr) -> Expr:
        if isinstance(value := self(node), _Time):
            raise DtypeError(_WHAT_A_TIME_TAKES)
        return value

    def map_variable(self, node: p.Variable) -> Expr | _Time:
        is_time = node in self.dtypes and element_type(self.dtypes[node]).is_time
        return _Time(node, self.dtypes[node], is_nat(node)) if is_time else node

    def map_sum(self, node: p.Sum | p.Product | p.Min | p.Max) -> Expr | _Time:
        children = tuple(map(self, node.children))
        if not _has_time(children):
            return type(node)(children)
        if isinstance(node, p.Product) and sum(isinstance(child, _Time) for child in children) > 1:
            raise DtypeError(_WHAT_A_TIME_TAKES)
        counts, *rest = _together(children)
        return _Time(type(node)(counts), *rest)

    def map_product(self, node: Expr) -> Expr | _Time:
        return self.map_sum(node)

    def map_min(self, node: Expr) -> Expr | _Time:
        return self.map_sum(node)

    def map_max(self, node: Expr) -> Expr | _Time:
        return self.map_sum(node)

    def map_call(self, node: p.Call) -> Expr | _Time:
        if node.function.name != "abs":
            return super().map_call(node)
        value = self(node.parameters[0])
        if isinstance(value, _Time):
            return _Time(node.function(value.count), value.dtype, value.is_nat)
        return node.function(value)

    def map_quotient(self, node: p.Quotient) -> Expr:
        sides = self(node.numerator), self(node.denominator)
        if not _has_time(sides):
            return p.Quotient(*sides)
        if not all(isinstance(side, _Time) for side in sides):
            raise DtypeError(_WHAT_A_TIME_TAKES)
        counts, _, either_is_nat = _together(sides)
        return p.If(either_is_nat, _NAN, p.Quotient(*counts))

    def map_comparison(self, node: p.Comparison) -> Expr:
        sides = self(node.left), self(node.right)
        if not _has_time(sides):
            return p.Comparison(sides[0], node.operator, sides[1])
        (left, right), _, either_is_nat = _together(sides)
        counts_agree = p.Comparison(left, node.operator, right)
        if node.operator == "!=":
            return p.LogicalOr((either_is_nat, counts_agree))
        return p.LogicalAnd((p.LogicalNot(either_is_nat), counts_agree))

    def map_if(self, node: p.If) -> Expr | _Time:
        condition, branches = self.rec(node.condition), (self(node.then), self(node.else_))
        if not _has_time(branches):
            return p.If(condition, *branches)
        counts, dtype, _ = _together(branches)
        nats = (branch.is_nat if isinstance(branch, _Time) else 0 for branch in branches)
        return _Time(p.If(condition, *counts), dtype, p.If(condition, *nats))
