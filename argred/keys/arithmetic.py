"""Lower a key to C's arithmetic, for operands of known types, so that it behaves like NumPy's int64 and uint64.

Every integer carries the range that its value is proven to lie in, and is computed in the fewest bits that hold
the range. A key without integer operands comes out as loopy would read it.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import partial, reduce
from typing import Any

import numpy as np
import pymbolic.primitives as p
from pymbolic.mapper import Mapper, WalkMapper

from argred.compat.names import ResolvedFunction
from argred.errors import ArgumentError, DtypeError
from argred.ir.expressions import Converted, Expr
from argred.keys.functions import FunctionTable
from argred.keys.parser import placeholder

_BOOL, _INT64, _UINT64, _FLOAT64 = map(np.dtype, (np.bool_, np.int64, np.uint64, np.float64))
_BY_SIZE = tuple(map(np.dtype, ("i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8")))

_MAX_LOWERED_DEPTH = 128  # loopy's mappers recurse, and Python's stack must hold them

Span = tuple[int, int]  # the lowest and the highest value


class _Kind(IntEnum):
    """The kind of type that NumPy would give a value. Where two kinds meet, the later one in this list decides."""

    TRUTH = 0
    WEAK = 1  # an integer that comes from no integer operand, such as a constant
    INT64 = 2
    UINT64 = 3
    FLOAT = 4  # or complex


@dataclass(frozen=True)
class _Lowered:
    """A lowered part of a key. The value of an integer is proven to lie in *span*."""

    expr: Expr
    dtype: np.dtype  # of the expression. An int64 that may have wrapped around is held as a uint64
    kind: _Kind
    span: Span = (0, 0)

    @property
    def is_constant(self) -> bool:
        return self.kind != _Kind.FLOAT and self.span[0] == self.span[1]

    def to(self, dtype: np.dtype) -> Expr:
        """The expression, converted to *dtype*."""
        if self.is_constant:
            return _literal(self.span[0], dtype)
        if self.dtype == _UINT64 and self.kind < _Kind.UINT64 and dtype.kind == "f":
            return Converted(dtype, Converted(_INT64, self.expr))
        return self.expr if self.dtype == dtype else Converted(dtype, self.expr)


def lower_key(key: Expr, dtypes: Sequence[np.dtype], functions: FunctionTable) -> tuple[Expr, np.dtype]:
    """Lower *key* for operands of the types *dtypes*. Return the new expression and the type of its value."""
    value = _Lowering(dtypes, functions)(key)
    dtype = {_Kind.TRUTH: _BOOL, _Kind.FLOAT: value.dtype}.get(value.kind) or _holding([value.span], _BY_SIZE)
    _DepthCheck().rec(value.expr, 1)
    return value.to(dtype), dtype


class _DepthCheck(WalkMapper):
    def rec(self, expr: Expr, depth: int) -> None:
        if depth > _MAX_LOWERED_DEPTH:
            raise ArgumentError("with the conversions between its types, this key is nested too deeply. Simplify it.")
        if isinstance(expr, Converted):
            self.rec(expr.child, depth + 1)
        elif not isinstance(expr, ResolvedFunction):
            self(expr, depth + 1)


def _limits(dtype: np.dtype) -> Span:
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)


def _holding(spans: Sequence[Span], dtypes: Sequence[np.dtype] = _BY_SIZE[4::2]) -> np.dtype:
    """The first of *dtypes* that holds all *spans*, else uint64, in which arithmetic wraps around as NumPy's does."""
    low, high = _hull(spans)
    return next((t for t in dtypes if _limits(t)[0] <= low and high <= _limits(t)[1]), _UINT64)


def _hull(spans: Sequence[Span]) -> Span:
    return min(low for low, _ in spans), max(high for _, high in spans)


def _corners(function: Callable[[int, int], int], a: Span, b: Span) -> Span:
    """The span of a function that has its extremes at the ends of its arguments' spans."""
    return _hull([(function(x, y),) * 2 for x in a for y in b])


def _literal(number: int, dtype: np.dtype) -> Expr:
    if dtype.kind in "fb":
        return dtype.type(number)
    if dtype.kind == "i" and dtype.itemsize >= 4 and abs(number) <= _limits(dtype)[1]:
        return dtype.type(number)
    return Converted(dtype, np.uint64(number % 2**64))  # loopy would negate a bare one, to type a comparison


def _integer(expr: Expr, dtype: np.dtype, kind: _Kind, span: Span) -> _Lowered:
    """An integer whose exact value lies in *span*. If that exceeds 64 bits, it wraps around and may be anything."""
    whole = _limits(_UINT64 if kind == _Kind.UINT64 else _INT64)
    if span[0] == span[1]:
        span = ((span[0] - whole[0]) % 2**64 + whole[0],) * 2
    return _Lowered(expr, dtype, kind, span if _hull([span, whole]) == whole else whole)


def _truth(expr: Expr) -> _Lowered:
    return _Lowered(expr, _BOOL, _Kind.TRUTH, (0, 1))


def _kind_of(values: Sequence[_Lowered]) -> _Kind:
    kinds = {value.kind for value in values}
    return _Kind.FLOAT if {_Kind.INT64, _Kind.UINT64} <= kinds else max(kinds)


def _common_type(values: Sequence[_Lowered], *spans: Span) -> tuple[_Kind, np.dtype]:
    """The kind of the result of an operation on these integers, and a type that holds both them and *spans*."""
    kind = max(_Kind.WEAK, *(value.kind for value in values))
    return kind, _UINT64 if kind == _Kind.UINT64 else _holding([*(value.span for value in values), *spans])


def _chained(kind: Any, a: Expr, b: Expr) -> Expr:
    """Join *a* and *b* with an operator such as ``p.Sum``, without nesting where *a* already is one."""
    return kind((*a.children, b) if type(a) is kind else (a, b))


class _Lowering(Mapper):
    """Maps each node of a key to a :class:`_Lowered`."""

    def __init__(self, dtypes: Sequence[np.dtype], functions: FunctionTable) -> None:
        kinds = {dtype.kind for dtype in dtypes}
        self.functions, self.has_integers = functions, bool(kinds & {"i", "u"}) or kinds == {"b"}
        self.operands = {placeholder(k): self.typed(placeholder(k), dtype) for k, dtype in enumerate(dtypes)}

    def typed(self, expr: Expr, dtype: np.dtype | None = None) -> _Lowered:
        """Wrap an expression of which nothing is known but its type."""
        dtype = self.functions.type_of(expr) if dtype is None else dtype
        if dtype.kind in "iu":
            return _Lowered(expr, dtype, _Kind.UINT64 if dtype == _UINT64 else _Kind.INT64, _limits(dtype))
        return _truth(expr) if dtype == _BOOL else _Lowered(expr, dtype, _Kind.FLOAT)

    def map_constant(self, number: Any) -> _Lowered:
        if not isinstance(number, int):
            return self.typed(number)
        span = (number, number)
        return _Lowered(number, _holding([span]), _Kind.UINT64 if number >= 2**63 else _Kind.WEAK, span)

    def map_nan(self, node: p.NaN) -> _Lowered:
        return self.typed(node)

    def map_variable(self, node: p.Variable) -> _Lowered:
        return self.operands[node]

    def map_sum(self, node: p.Sum) -> _Lowered:
        return reduce(self.add, node.children[1:], self(node.children[0]))

    def map_product(self, node: p.Product) -> _Lowered:
        return reduce(self.multiply, map(self, node.children))

    def map_power(self, node: p.Power) -> _Lowered:
        return self.power(self(node.base), self(node.exponent))

    def map_bitwise_and(self, node: Expr) -> _Lowered:
        return reduce(partial(self.bitwise, type(node)), map(self, node.children))

    def map_min(self, node: p.Min | p.Max) -> _Lowered:
        return reduce(partial(self.extreme, max if isinstance(node, p.Max) else min), map(self, node.children))

    def map_comparison(self, node: p.Comparison) -> _Lowered:
        return self.compare(self(node.left), node.operator, self(node.right))

    def map_logical_and(self, node: Expr) -> _Lowered:
        return _truth(type(node)(tuple(map(self.condition, map(self, node.children)))))

    def map_logical_not(self, node: p.LogicalNot) -> _Lowered:
        return _truth(p.LogicalNot(self.condition(self(node.child))))

    def floats(self, *values: _Lowered, at_least: type = np.float32) -> list[Expr]:
        """Convert the operands of an operation on floats. A plain number stays as it is, so as to widen no float."""
        typed = [value for value in values if not (self.has_integers and type(value.expr) is float)]
        beside = [value.dtype for value in typed if value.dtype.kind in "fc"]
        dtype = _FLOAT64 if self.has_integers else np.finfo(np.result_type(at_least, *beside)).dtype

        def as_float(value: _Lowered) -> Expr:
            if type(value.expr) is float and not beside:
                return dtype.type(value.expr)
            if beside and value.is_constant and value.kind <= _Kind.WEAK and abs(value.span[0]) < 2**63:
                return value.span[0]
            return value.expr if value.kind == _Kind.FLOAT else value.to(dtype)

        return list(map(as_float, values))

    def check_whole(self, symbol: str, *values: _Lowered) -> None:
        if dtypes := [value.dtype for value in values if value.kind == _Kind.FLOAT]:
            cure = {"%": " Write x - y*floor(x/y).", "//": " Write floor(x/y)."}.get(symbol, "")
            raise DtypeError(f"{symbol} takes integers, and is given {dtypes[0]}.{cure}")

    def check_real(self, what: str, *values: _Lowered) -> None:
        if any(value.dtype.kind not in "biuf" for value in values):
            raise DtypeError(f"{what} takes real numbers. Of a complex one, take abs, real or imag.")

    def condition(self, value: _Lowered) -> Expr:
        if value.is_constant:
            return np.bool_(value.span[0])
        return value.expr if value.dtype == _BOOL else self.compare(value, "!=", self(0)).expr

    def add(self, a: _Lowered, term: Expr) -> _Lowered:
        """Add a term. ``a - b`` comes as ``a + (-1)*b``, where ``-b`` alone would wrap around for a uint64."""
        is_minus = isinstance(term, p.Product) and len(term.children) == 2 and repr(term.children[0]) == "-1"
        b = self(term.children[1] if is_minus else term)
        if _kind_of([a, b]) == _Kind.FLOAT:
            x, y = self.floats(a, b)
            return self.typed(_chained(p.Sum, x, p.Product((-1, y)) if is_minus else y))
        addend = (-b.span[1], -b.span[0]) if is_minus else b.span
        span = _corners(operator.add, a.span, addend)
        kind, dtype = _common_type([a, b], addend, span)
        y = p.Product((_literal(-1, dtype), b.to(dtype))) if is_minus else b.to(dtype)
        return _integer(_chained(p.Sum, a.to(dtype), y), dtype, kind, span)

    def multiply(self, a: _Lowered, b: _Lowered) -> _Lowered:
        if _kind_of([a, b]) == _Kind.FLOAT:
            return self.typed(_chained(p.Product, *self.floats(a, b)))
        span = _corners(operator.mul, a.span, b.span)
        kind, dtype = _common_type([a, b], span)
        return _integer(_chained(p.Product, a.to(dtype), b.to(dtype)), dtype, kind, span)

    def map_quotient(self, node: p.Quotient) -> _Lowered:
        a, b = self(node.numerator), self(node.denominator)
        at_least = np.float32 if _Kind.FLOAT in (a.kind, b.kind) else np.float64
        return self.typed(p.Quotient(*self.floats(a, b, at_least=at_least)))

    def intrinsic(self, name: str, kind: _Kind, dtype: np.dtype, span: Span, *values: _Lowered) -> _Lowered:
        return _integer(self.functions.intrinsic(name, dtype, [value.to(dtype) for value in values]), dtype, kind, span)

    def map_floor_div(self, node: p.FloorDiv | p.Remainder) -> _Lowered:
        """Lower ``//`` or ``%``. A divisor of 0 gives 0, as in NumPy."""
        a, b = self(node.numerator), self(node.denominator)
        name, symbol = ("remainder", "%") if isinstance(node, p.Remainder) else ("floor_divide", "//")
        self.check_whole(symbol, a, b)
        if _Kind.UINT64 in (a.kind, b.kind) and min(a.span[0], b.span[0]) < 0:
            raise DtypeError(f"{symbol} cannot join a uint64 with an integer that may be negative.")
        if symbol == "%":
            span = (min(b.span[0] + 1, 0), max(b.span[1] - 1, 0))
        elif b.span[0] > 0:
            span = _corners(operator.floordiv, a.span, b.span)
        else:
            span = _hull([a.span, (0, 0), *[(-a.span[1], -a.span[0])] * (b.span[0] < 0)])
        kind, dtype = _common_type([a, b], span)
        return self.intrinsic(name, kind, dtype if kind == _Kind.UINT64 or dtype.kind == "i" else _INT64, span, a, b)

    def power(self, a: _Lowered, b: _Lowered) -> _Lowered:
        if _kind_of([a, b]) == _Kind.FLOAT or (b.is_constant and b.span[0] < 0):
            base, exponent = self.floats(a, b)
            return self.typed(p.Power(base, b.span[0] if b.is_constant and abs(b.span[0]) < 2**31 else exponent))
        if b.is_constant and b.span[0] == 2:
            square = self.multiply(a, a)
            is_exact = square.dtype != _UINT64 and not square.is_constant
            return replace(square, span=(0, square.span[1])) if is_exact else square
        most = max(*map(abs, a.span), 1) ** min(max(b.span[1], 0), 65)
        span = (a.span[0] ** b.span[0],) * 2 if a.is_constant and b.is_constant and b.span[0] < 65 else (-most, most)
        result = p.Power(a.to(_UINT64), b.to(_UINT64))
        if b.span[0] < 0:  # the fraction is dropped
            is_fraction = (self.compare(b, "<", self(0)), self.compare(self.absolute(a), ">", self(1)))
            result = p.If(p.LogicalAnd(tuple(test.expr for test in is_fraction)), _literal(0, _UINT64), result)
        return _integer(result, _UINT64, _common_type([a, b])[0], span)

    def map_left_shift(self, node: p.LeftShift | p.RightShift) -> _Lowered:
        """Lower ``<<`` or ``>>``. A count below 0 or above 63 shifts all bits out, as in NumPy."""
        a, b, is_left = self(node.shiftee), self(node.shift), isinstance(node, p.LeftShift)
        self.check_whole("<<" if is_left else ">>", a, b)
        kind, is_plain = _common_type([a] if a.kind > _Kind.WEAK else [a, b])[0], _hull([b.span, (0, 63)]) == (0, 63)
        if is_left:
            span = _corners(operator.lshift, a.span, b.span) if is_plain else (-(2**64), 2**64)
            return self.intrinsic("left_shift", kind, _UINT64, span, a, b)
        span = _corners(operator.rshift, a.span, b.span) if is_plain else _hull([a.span, (-(a.span[0] < 0), 0)])
        return self.intrinsic("right_shift", kind, _UINT64 if a.kind == _Kind.UINT64 else _INT64, span, a, b)

    def bitwise(self, node: Any, a: _Lowered, b: _Lowered) -> _Lowered:
        self.check_whole("&, | or ^", a, b)
        ones = (1 << max((end if end >= 0 else ~end).bit_length() for end in (*a.span, *b.span))) - 1
        span = (~ones if min(a.span[0], b.span[0]) < 0 else 0, ones)
        if node is p.BitwiseAnd and (masks := [value.span[1] for value in (a, b) if value.span[0] >= 0]):
            span = (0, min(masks))
        kind, dtype = _common_type([a, b], span)
        expr = _chained(node, a.to(dtype), b.to(dtype))
        return _integer(expr, dtype, _Kind.TRUTH if _kind_of([a, b]) == _Kind.TRUTH else kind, span)

    def map_bitwise_not(self, node: p.BitwiseNot) -> _Lowered:
        a = self(node.child)
        self.check_whole("~", a)
        if a.kind == _Kind.TRUTH:
            return _truth(p.LogicalNot(self.condition(a)))
        kind, dtype = _common_type([a])
        return _integer(p.BitwiseNot(a.to(dtype)), dtype, kind, (~a.span[1], ~a.span[0]))

    def extreme(self, pick: Callable[[int, int], int], a: _Lowered, b: _Lowered) -> _Lowered:
        """The smaller or the larger value, as *pick* says. A NaN comes through, as in ``numpy.maximum``."""
        name = "maximum" if pick is max else "minimum"
        self.check_real(name[:3], a, b)
        if _kind_of([a, b]) == _Kind.FLOAT:
            both = self.floats(a, b)
            dtype = np.result_type(np.float32, self.functions.type_of(p.Sum(tuple(both))))
            return self.typed(self.functions.intrinsic(name, dtype, both), dtype)
        a, b = _as_unsigned(a, b)
        return self.intrinsic(name, *_common_type([a, b]), _corners(pick, a.span, b.span), a, b)

    def absolute(self, a: _Lowered) -> _Lowered:
        if a.span[0] >= 0:
            return a
        span = (max(-a.span[1], 0), max(-a.span[0], a.span[1]))
        kind, dtype = _common_type([a], span)
        return self.intrinsic("absolute", kind, dtype if dtype.kind == "i" else _INT64, span, a)

    def compare(self, a: _Lowered, symbol: str, b: _Lowered) -> _Lowered:
        self.check_real(symbol, a, b)
        if _Kind.FLOAT in (a.kind, b.kind):
            left, right = self.floats(a, b)
        elif _Kind.UINT64 in (a.kind, b.kind) and min(a.span[0], b.span[0]) < 0:
            signed, unsigned = (a, b) if b.kind == _Kind.UINT64 else (b, a)
            sign = self.functions.intrinsic("compare_with_unsigned", _INT64, [signed.to(_INT64), unsigned.to(_INT64)])
            left, right = (sign, 0) if signed is a else (0, sign)
        else:
            left, right = (value.to(_common_type([a, b])[1]) for value in (a, b))
        return _truth(p.Comparison(left, symbol, right))

    def map_if(self, node: p.If) -> _Lowered:
        test, a, b = self(node.condition), self(node.then), self(node.else_)
        if _kind_of([a, b]) == _Kind.FLOAT:
            return self.typed(p.If(self.condition(test), *self.floats(a, b)))
        a, b = _as_unsigned(a, b)
        dtype, span = _common_type([a, b])[1], _hull([a.span, b.span])
        return _integer(p.If(self.condition(test), a.to(dtype), b.to(dtype)), dtype, _kind_of([a, b]), span)

    def map_call(self, node: p.Call) -> _Lowered:
        name, values = node.function.name, list(map(self, node.parameters))
        first = values[0]
        if name in ("real", "conj", "imag") and first.dtype.kind != "c":
            return self(0) if name == "imag" else first
        if _Kind.FLOAT not in [value.kind for value in values]:
            if name in ("floor", "ceil", "isnan"):
                return _Lowered(0, _BOOL, _Kind.TRUTH) if name == "isnan" else first
            if name == "abs":
                return self.absolute(first)
            if name in ("fmin", "fmax"):
                return self.extreme(max if name == "fmax" else min, *values)
            if name == "pow":
                return self.power(*values)
            if name == "clamp":
                return self.extreme(min, self.extreme(max, first, values[1]), values[2])
        result = self.functions.call(name, self.floats(*values))
        return _truth(p.Comparison(result, "!=", 0)) if name == "isnan" else self.typed(result)

    map_bitwise_or = map_bitwise_xor = map_bitwise_and
    map_max, map_logical_or, map_remainder, map_right_shift = map_min, map_logical_and, map_floor_div, map_left_shift


def _as_unsigned(*values: _Lowered) -> list[_Lowered]:
    """Convert all *values* to uint64 if their result is one. A negative constant then wraps around."""
    is_unsigned = _kind_of(values) == _Kind.UINT64
    return [_integer(v.to(_UINT64), _UINT64, _Kind.UINT64, v.span) if is_unsigned else v for v in values]
