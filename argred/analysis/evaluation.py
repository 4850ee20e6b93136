"""The value of an expression for each thread. Each read of memory on the way is reported."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import reduce
from typing import Any

import numpy as np
import pymbolic.primitives as p
from loopy import LinearSubscript, TypeCast

from argred.analysis import values as v
from argred.analysis.program import Function
from argred.analysis.values import Lanes, Value
from argred.codegen import Address, VectorLoad
from argred.compat.names import TypedCSE
from argred.ir.expressions import Expr

_POINTWISE: dict[Any, Any] = {
    p.BitwiseOr: np.bitwise_or, p.BitwiseXor: np.bitwise_xor, p.Quotient: np.true_divide, p.Power: np.power,
    "sqrt": np.sqrt, "floor": np.floor, "ceil": np.ceil, "fabs": np.fabs, "fmin": np.fmin, "fmax": np.fmax,
}  # fmt: skip


class Evaluator(ABC):
    function: Function

    def __init__(self, n_threads: int) -> None:
        self.everyone = np.ones(n_threads, bool)
        self.unknown = Value(np.zeros(n_threads, np.int64), ~self.everyone)
        self._constants: dict[tuple[type, Any], Value] = {}

    @abstractmethod
    def read(self, expr: Expr, lanes: Lanes, width: int = 1) -> Value:
        """A variable or an element. *width* elements are read at once."""

    @abstractmethod
    def byte_address(self, expr: Expr, lanes: Lanes) -> Value: ...

    def constant(self, number: Any) -> Value:
        if (key := (type(number), number)) not in self._constants:
            is_integer = isinstance(number, int | np.integer | np.bool_)
            fits = -(2**63) <= int(number) < 2**63 if is_integer else isinstance(number, float | np.floating)
            dtype = np.int64 if is_integer else np.float64
            self._constants[key] = (
                Value(np.full(len(self.everyone), number, dtype), self.everyone) if fits else self.unknown
            )
        return self._constants[key]

    def touch(self, expr: Expr, lanes: Lanes) -> None:
        """Report the reads of an expression whose value does not matter."""
        if not self.function.reaches_memory(expr):
            return
        if isinstance(expr, p.If):
            test = self.truth(expr.condition, lanes)
            self.touch(expr.then, lanes.where(test))
            self.touch(expr.else_, lanes.where(_negated(test)))
        elif isinstance(expr, p.LogicalAnd | p.LogicalOr):
            _, lanes = self._chain(type(expr)(expr.children[:-1]), lanes)
            self.touch(expr.children[-1], lanes)
        elif isinstance(expr, p.Variable | p.Subscript | LinearSubscript):
            if isinstance(expr, p.Variable) or expr.aggregate.name in self.function.memory:
                self.read(expr, lanes)
            else:
                self.touch(expr.index, lanes)
        elif isinstance(expr, p.Call) and isinstance(self.function.scalar_callable(expr), VectorLoad | Address):
            self.value(expr, lanes)
        else:
            for child in _children(expr):
                self.touch(child, lanes)

    def truth(self, expr: Expr, lanes: Lanes) -> Value:
        """0 or 1."""
        value = self.value(expr, lanes)
        return v.compare("!=", value, self.constant(0), lanes.possible) if value.slopes else _negated(_negated(value))

    def value(self, expr: Expr, lanes: Lanes) -> Value:
        if isinstance(expr, p.Variable | p.Subscript | LinearSubscript):
            return self.read(expr, lanes)
        if not isinstance(expr, p.ExpressionNode):
            return self.constant(expr)
        if isinstance(expr, p.If):
            test = self.truth(expr.condition, lanes)
            sides = [(expr.then, lanes.where(test)), (expr.else_, lanes.where(_negated(test)))]
            yes, no = (self.value(e, part) if part.possible.any() else self.unknown for e, part in sides)
            chosen = v.select(test.base != 0, yes, no)
            return Value(chosen.base, chosen.known & test.known, chosen.slopes)
        if isinstance(expr, p.LogicalAnd | p.LogicalOr):
            return self._chain(expr, lanes)[0]
        if isinstance(expr, p.LogicalNot):
            return _negated(self.truth(expr.child, lanes))
        if isinstance(expr, p.Call):
            callable_ = self.function.scalar_callable(expr)
            if isinstance(callable_, VectorLoad):
                return self.read(expr.parameters[0], lanes, callable_.width)
            if isinstance(callable_, Address):
                return self.byte_address(expr.parameters[0], lanes)
        return self._apply(expr, [self.value(child, lanes) for child in _children(expr)], lanes.possible)

    def _chain(self, expr: Expr, lanes: Lanes) -> tuple[Value, Lanes]:
        """The value of ``and`` or ``or``, and the threads that would go on to one more operand."""
        is_and, decided, known = isinstance(expr, p.LogicalAnd), ~self.everyone, self.everyone
        for child in expr.children:
            if not lanes.possible.any():
                break
            test = self.truth(child, lanes)
            goes_on = test if is_and else _negated(test)
            decided, known = decided | (lanes.possible & test.known & (goes_on.base == 0)), known & test.known
            lanes = lanes.where(goes_on)
        return Value((decided != is_and).astype(np.int64), decided | known), lanes

    def _apply(self, expr: Expr, operands: list[Value], lanes: np.ndarray) -> Value:
        kind: Any = type(expr)
        if isinstance(expr, p.Call):
            kind = getattr(self.function.scalar_callable(expr), "name", None)
        if not all(operand.known[lanes].any() for operand in operands):
            return self.unknown
        if kind in (p.Sum, p.Product):
            return reduce(lambda a, b: (v.add if kind is p.Sum else v.multiply)(a, b, lanes), operands)
        if kind is p.Comparison:
            return v.compare(expr.operator, operands[0], operands[1], lanes)
        if kind in (p.FloorDiv, p.Remainder):
            return v.divide(operands[0], operands[1], lanes)[kind is p.Remainder]
        if kind in (p.LeftShift, p.RightShift):
            power = v.pointwise(lambda bits: 1 << bits.clip(0, 62), operands[1:], lanes)
            return (
                v.multiply(operands[0], power, lanes) if kind is p.LeftShift else v.divide(operands[0], power, lanes)[0]
            )
        if kind is p.BitwiseAnd:
            return reduce(lambda a, b: _bitwise_and(a, b, lanes), operands)
        if kind is p.BitwiseNot:
            return operands[0].scaled(-1).shifted(-1)
        if kind in (p.Min, p.Max, "min", "max", "abs"):
            operands = [*operands, operands[0].scaled(-1)] if kind == "abs" else operands
            return reduce(lambda a, b: _extreme("<" if kind in (p.Min, "min") else ">", a, b, lanes), operands)
        if isinstance(expr, TypeCast):
            return self.converted(operands[0], expr.type.numpy_dtype, lanes)
        if isinstance(expr, p.CommonSubexpression | TypedCSE):
            return operands[0]
        if kind is p.Power and not operands[0].is_float:
            operands[1] = Value(abs(operands[1].base), operands[1].known & (operands[1].base >= 0), operands[1].slopes)
        if kind in _POINTWISE:
            function = _POINTWISE[kind]
            return v.pointwise(lambda *xs: reduce(function, xs) if xs[1:] else function(*xs), operands, lanes)
        return self.unknown

    def converted(self, value: Value, dtype: np.dtype, lanes: np.ndarray) -> Value:
        """Signed types of 32 bits and more are taken not to overflow."""
        if dtype.kind == "b":
            return v.compare("!=", value, self.constant(0), lanes)
        if dtype.kind not in "iu":
            return v.pointwise(lambda x: x.astype(dtype), [value], lanes) if dtype.kind == "f" else self.unknown
        if value.is_float:
            value = v.pointwise(lambda x: x.astype(np.int64), [value], lanes)
        if dtype.itemsize == 8 or dtype == np.int32:
            return value
        low = int(np.iinfo(dtype).min)
        return v.divide(value.shifted(-low), self.constant(1 << 8 * dtype.itemsize), lanes)[1].shifted(low)


def _children(expr: Expr) -> tuple[Expr, ...]:
    if isinstance(expr, tuple):
        return expr
    if hasattr(expr, "children") or isinstance(expr, p.Call):
        return tuple(expr.parameters if isinstance(expr, p.Call) else expr.children)
    names = ("left", "right", "numerator", "denominator", "base", "exponent", "shiftee", "shift", "child", "aggregate")
    return tuple(getattr(expr, name) for name in names if hasattr(expr, name))


def _negated(test: Value) -> Value:
    return Value((test.base == 0).astype(np.int64), test.known)


def _extreme(operator: str, a: Value, b: Value, lanes: np.ndarray) -> Value:
    test = v.compare(operator, a, b, lanes)
    chosen = v.select(test.base != 0, a, b)
    return Value(chosen.base, test.known, chosen.slopes)


def _bitwise_and(a: Value, b: Value, lanes: np.ndarray) -> Value:
    """With a mask of low bits, it is a remainder."""
    for value, mask in ((a, b), (b, a)):
        bits = mask.base[lanes & mask.known]
        if not mask.moving(lanes) and (bits >= 0).all() and not (bits & (bits + 1)).any():
            return v.divide(value, mask.shifted(1), lanes)[1]
    return v.pointwise(np.bitwise_and, (a, b), lanes)
