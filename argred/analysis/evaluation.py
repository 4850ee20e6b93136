"""Evaluate an expression for each thread, and report each read of memory on the way."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import fields
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import pymbolic.primitives as p
from loopy import LinearSubscript
from pymbolic.mapper import Mapper

from argred.analysis import values as v
from argred.analysis.slicing import SlicedKernel
from argred.analysis.values import Threads, Value
from argred.codegen import Address, Opaque, VectorLoad
from argred.ir.expressions import Expr


class ArrayRef(NamedTuple):
    """The array that a name stands for. In a callee, that may be a part of the caller's array."""

    root: Any  # the declaration of the whole array
    key: Hashable
    start: Value  # in elements


class Scope(NamedTuple):
    """What the names in one call of a kernel or a callee stand for."""

    code: SlicedKernel
    scalars: dict[str, Value]  # the inames, and the scalar arguments that matter
    arrays: dict[str, ArrayRef]  # those that the caller has passed
    calls: tuple[str, ...] = ()  # the ids of the instructions that led here
    is_endless: bool = False  # inside a loop whose length depends on data?


class Evaluator(Mapper, ABC):
    """Maps an expression and the threads that run it to a :class:`Value`. A subclass supplies the variables."""

    scope: Scope
    value = Mapper.__call__

    def __init__(self, n_threads: int) -> None:
        self.everyone = np.ones(n_threads, bool)
        self.unknown = Value(np.zeros(n_threads, np.int64), ~self.everyone)
        self._constants: dict[tuple[type, Any], Value] = {}

    @abstractmethod
    def read(self, expr: Expr, threads: Threads, width: int = 1) -> Value:
        """Read a variable, or *width* elements of an array at once."""

    @abstractmethod
    def byte_address(self, expr: Expr, threads: Threads) -> Value: ...

    def constant(self, number: Any) -> Value:
        if (key := (type(number), number)) not in self._constants:
            is_integer = isinstance(number, int | np.integer | np.bool_)
            fits = -(2**63) <= int(number) < 2**63 if is_integer else isinstance(number, float | np.floating)
            base = np.full(len(self.everyone), number if fits else 0, np.int64 if is_integer else np.float64)
            self._constants[key] = Value(base, self.everyone) if fits else self.unknown
        return self._constants[key]

    def touch(self, expr: Expr, threads: Threads) -> Value:
        """Report the reads of an expression, but leave its value unknown."""
        for part in self.scope.code.reads_in(expr):
            if isinstance(part, p.If):
                test = self.truth(part.condition, threads)
                self.touch(part.then, threads.where(test))
                self.touch(part.else_, threads.where(_negated(test)))
            elif isinstance(part, p.LogicalAnd | p.LogicalOr):
                self.touch(part.children[-1], self._short_circuit(type(part)(part.children[:-1]), threads)[1])
            elif isinstance(part, p.Subscript | LinearSubscript) and part.aggregate.name not in self.scope.code.memory:
                self.touch(part.index, threads)
            else:
                self.value(part, threads)
        return self.unknown

    def truth(self, expr: Expr, threads: Threads) -> Value:
        """Evaluate *expr* as a condition, to 0 or 1."""
        value = self.value(expr, threads)
        return v.compare("!=", value, self.constant(0), threads.possible) if value.slopes else _negated(_negated(value))

    def converted(self, value: Value, dtype: np.dtype, mask: np.ndarray) -> Value:
        """Convert *value* to *dtype*. Signed types of 32 bits and more are taken not to overflow."""
        if dtype.kind == "b":
            return v.compare("!=", value, self.constant(0), mask)
        if dtype.kind not in "iu":
            return v.pointwise(lambda x: x.astype(dtype), [value], mask) if dtype.kind == "f" else self.unknown
        if value.is_float:
            value = v.pointwise(lambda x: x.astype(np.int64), [value], mask)
        if dtype.itemsize == 8 or dtype == np.int32:
            return value
        low = int(np.iinfo(dtype).min)
        return v.divide(value.shifted(-low), self.constant(1 << 8 * dtype.itemsize), mask)[1].shifted(low)

    def map_foreign(self, number: Any, threads: Threads) -> Value:
        return self.constant(number)

    def map_variable(self, expr: Expr, threads: Threads) -> Value:
        return self.read(expr, threads)

    def map_if(self, expr: p.If, threads: Threads) -> Value:
        test = self.truth(expr.condition, threads)
        sides = [(expr.then, threads.where(test)), (expr.else_, threads.where(_negated(test)))]
        yes, no = (self.value(side, part) if part.possible.any() else self.unknown for side, part in sides)
        return _chosen(test, yes, no)

    def map_logical_and(self, expr: Expr, threads: Threads) -> Value:
        return self._short_circuit(expr, threads)[0]

    def map_logical_not(self, expr: p.LogicalNot, threads: Threads) -> Value:
        return _negated(self.truth(expr.child, threads))

    def map_call(self, expr: p.Call, threads: Threads) -> Value:
        function = self.scope.code.callable_of(expr)
        if isinstance(function, VectorLoad):
            return self.read(expr.parameters[0], threads, function.width)
        if isinstance(function, Address):
            return self.byte_address(expr.parameters[0], threads)
        if isinstance(function, Opaque):
            return self.value(expr.parameters[0], threads)
        return self._apply(getattr(function, "name", None), expr.parameters, threads)

    def map_sum(self, expr: Expr, threads: Threads) -> Value:
        return self._apply(type(expr), expr.children, threads)

    def map_quotient(self, expr: Expr, threads: Threads) -> Value:
        """Apply an operator whose two fields are its operands."""
        return self._apply(type(expr), [getattr(expr, field.name) for field in fields(expr)], threads)

    def map_comparison(self, expr: p.Comparison, threads: Threads) -> Value:
        return self._apply(expr.operator, (expr.left, expr.right), threads)

    def map_bitwise_not(self, expr: p.BitwiseNot, threads: Threads) -> Value:
        return self.value(expr.child, threads).scaled(-1).shifted(-1)

    def map_type_cast(self, expr: Expr, threads: Threads) -> Value:
        return self.converted(self.value(expr.child, threads), expr.type.numpy_dtype, threads.possible)

    def map_common_subexpression(self, expr: Expr, threads: Threads) -> Value:
        return self.value(expr.child, threads)

    map_subscript = map_linear_subscript = map_variable
    map_product = map_min = map_max = map_bitwise_and = map_bitwise_or = map_bitwise_xor = map_sum
    map_floor_div = map_remainder = map_power = map_left_shift = map_right_shift = map_quotient
    map_logical_or, map_typed_cse = map_logical_and, map_common_subexpression
    map_algebraic_leaf = map_nan = handle_unsupported_expression = touch

    def _short_circuit(self, expr: Expr, threads: Threads) -> tuple[Value, Threads]:
        """The value of ``and`` or ``or``, and the threads that would go on to one more operand."""
        is_and, decided, known = isinstance(expr, p.LogicalAnd), ~self.everyone, self.everyone
        for child in expr.children:
            if not threads.possible.any():
                break
            test = self.truth(child, threads)
            goes_on = test if is_and else _negated(test)
            decided, known = decided | (threads.possible & test.known & (goes_on.base == 0)), known & test.known
            threads = threads.where(goes_on)
        return Value((decided != is_and).astype(np.int64), decided | known), threads

    def _apply(self, operation: object, operands: Sequence[Expr], threads: Threads) -> Value:
        values, mask = [self.value(operand, threads) for operand in operands], threads.possible
        if not all(value.known[mask].any() for value in values):
            return self.unknown
        if operation in _PIECEWISE_LINEAR:
            return reduce(lambda a, b: _PIECEWISE_LINEAR[operation](a, b, mask), values)
        if function := _NONLINEAR.get(operation):
            return v.pointwise(function if function.nin == 1 else lambda *xs: reduce(function, xs), values, mask)
        return _extreme(">", values[0], values[0].scaled(-1), mask) if operation == "abs" else self.unknown


def _negated(test: Value) -> Value:
    return Value((test.base == 0).astype(np.int64), test.known)


def _chosen(test: Value, yes: Value, no: Value) -> Value:
    """``yes if test else no``, which is unknown where *test* is."""
    chosen = v.select(test.base != 0, yes, no)
    return Value(chosen.base, chosen.known & test.known, chosen.slopes)


def _extreme(symbol: str, a: Value, b: Value, mask: np.ndarray) -> Value:
    return _chosen(v.compare(symbol, a, b, mask), a, b)


def _bitwise_and(a: Value, b: Value, mask: np.ndarray) -> Value:
    """Where one operand keeps only low bits, this is a remainder, which is linear over its period."""
    for value, keep in ((a, b), (b, a)):
        bits = keep.base[mask & keep.known]
        if not keep.moving(mask) and (bits >= 0).all() and not (bits & (bits + 1)).any():
            return v.divide(value, keep.shifted(1), mask)[1]
    return v.pointwise(np.bitwise_and, (a, b), mask)


def _power(a: Value, b: Value, mask: np.ndarray) -> Value:
    exponent = b if a.is_float else Value(abs(b.base), b.known & (b.base >= 0), b.slopes)
    return v.pointwise(np.power, (a, exponent), mask)


def _two_to_the(bits: Value, mask: np.ndarray) -> Value:
    return v.pointwise(lambda n: 1 << n.clip(0, 62), [bits], mask)


#: The operations, by the class of a node, the symbol of a comparison or the name of a function.
_PIECEWISE_LINEAR: dict[object, Callable[[Value, Value, np.ndarray], Value]] = {
    p.Sum: v.add,
    p.Product: v.multiply,
    p.Power: _power,
    p.BitwiseAnd: _bitwise_and,
    p.FloorDiv: lambda a, b, mask: v.divide(a, b, mask)[0],
    p.Remainder: lambda a, b, mask: v.divide(a, b, mask)[1],
    p.LeftShift: lambda a, b, mask: v.multiply(a, _two_to_the(b, mask), mask),
    p.RightShift: lambda a, b, mask: v.divide(a, _two_to_the(b, mask), mask)[0],
    **{symbol: partial(v.compare, symbol) for symbol in p.Comparison.operator_to_name},
    **dict.fromkeys((p.Min, "min"), partial(_extreme, "<")),
    **dict.fromkeys((p.Max, "max"), partial(_extreme, ">")),
}
_NONLINEAR: dict[object, np.ufunc] = {
    p.BitwiseOr: np.bitwise_or, p.BitwiseXor: np.bitwise_xor, p.Quotient: np.true_divide,
    "sqrt": np.sqrt, "floor": np.floor, "ceil": np.ceil, "fabs": np.fabs, "fmin": np.fmin, "fmax": np.fmax,
}  # fmt: skip
