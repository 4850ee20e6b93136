"""Write an unrolled loop over the lanes as one OpenCL vector operation.

loopy's own ``vec`` loops know no conversions, calls, halves of a vector or lane numbers. Here the kernel keeps its
scalar statements, and the vector operation spells out the conversions that C makes in those, so the bits are the same.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import cgen
import loopy as lp
import numpy as np
import pymbolic
import pymbolic.primitives as p
from loopy.codegen import UnvectorizableError
from loopy.expression import dtype_to_type_context
from loopy.kernel.array import VectorArrayDimTag
from loopy.symbolic import get_dependencies

from argred.compat.c_expressions import Macro, held_as, in_parentheses, is_negation, negated, operands, spelling_of
from argred.compat.expressions import Converted, Expr

_INT = np.dtype(np.int32)
_LITERAL_TYPES: dict[str, np.dtype] = {"i": _INT, "b": _INT, "f": np.dtype("f"), "d": np.dtype("d")}  # by context


def _require(condition: object) -> None:
    if not condition:
        raise UnvectorizableError


class _Vector(NamedTuple):
    """An OpenCL expression, the type of its lanes, and the integers that it is made of, if that is all."""

    code: Expr
    dtype: np.dtype
    numbers: tuple[int, ...] = ()


class Vectorizer:
    def __init__(self, codegen_state: Any, insn: lp.Assignment, lane: str) -> None:
        self.state, self.kernel, self.insn, self.lane = codegen_state, codegen_state.kernel, insn, lane
        self.scalar = codegen_state.expression_to_code_mapper
        self.width = self.kernel.get_constant_iname_length(lane)

    def statement(self) -> Any:
        insn, target, printed = self.insn, self.insn.assignee, self.scalar.printed
        _require(isinstance(target, p.Subscript) and not insn.predicates and self.width in (2, 4, 8, 16))
        for other in map(self.kernel.id_to_insn.get, self.kernel.iname_to_insns()[self.lane] - {insn.id}):
            for writer, reader in ((insn, other), (other, insn)):
                _require(reader.read_dependency_names().isdisjoint(writer.assignee_var_names()))
        dtype = self.scalar.infer_type(target)
        _require(not spelling_of(self.kernel.get_var_descriptor(target.aggregate.name), self.kernel.target))
        value = self.convert(self.needed(insn.expression, self.context(dtype), dtype), self.lane_type(dtype)).code
        if (lanes := self.swizzle(target)) is not None:
            return cgen.Assign(printed(lanes), printed(value))
        return cgen.ExpressionStatement(printed(p.Variable(f"vstore{self.width}")(value, 0, self.run(target))))

    def context(self, dtype: Any) -> Any:
        return dtype_to_type_context(self.kernel.target, held_as(dtype))

    def lane_type(self, dtype: Any) -> np.dtype:
        held = held_as(dtype).numpy_dtype
        _require(held.kind in "biuf")
        return np.dtype(np.int8 if held.kind == "b" else held)

    def name(self, dtype: np.dtype) -> str:
        target = self.kernel.target
        return str(target.dtype_to_typename(target.vector_dtype(lp.to_loopy_type(dtype), self.width)))

    def literal(self, dtype: np.dtype, *lanes: Expr) -> _Vector:
        # A later conversion may start from the numbers only if this type holds them: (uchar) -1 is 255.
        is_exact = all(type(number) is int and int(np.array(number).astype(dtype)) == number for number in lanes)
        return _Vector(p.Variable(f"({self.name(dtype)}) ")(*lanes), dtype, lanes if is_exact else ())

    def convert(self, vector: _Vector, dtype: np.dtype) -> _Vector:
        if vector.dtype == dtype:
            return vector
        if vector.numbers:
            return self.literal(dtype, *vector.numbers)
        return _Vector(p.Variable(f"convert_{self.name(dtype)}")(vector.code), dtype)

    def swizzle(self, expr: Expr) -> Expr | None:
        """The lanes that *expr* picks from an array of vectors. *None* for any other array."""
        *outer, last = expr.index_tuple
        array = self.kernel.get_var_descriptor(expr.aggregate.name)
        _require(self.lane not in get_dependencies(tuple(outer)))
        if not array.dim_tags or not isinstance(array.dim_tags[-1], VectorArrayDimTag):
            return None
        _require(get_dependencies(last) == {self.lane})
        whole, lanes = self.scalar.element(expr).aggregate, list(range(array.shape[-1]))
        picked = [pymbolic.evaluate(last, {self.lane: k}) for k in range(self.width)]
        halves = {
            "lo": lanes[: len(lanes) // 2],
            "hi": lanes[len(lanes) // 2 :],
            "even": lanes[::2],
            "odd": lanes[1::2],
        }
        _require(picked == lanes or picked in halves.values())
        return next((whole.attr(name) for name, half in halves.items() if half == picked), whole)

    def run(self, expr: Expr) -> Expr:
        """The address of the consecutive elements that *expr* picks from a plain array."""
        last = expr.index_tuple[-1]
        terms = last.children if isinstance(last, p.Sum) else [last]
        _require([term for term in terms if self.lane in get_dependencies(term)] == [p.Variable(self.lane)])
        tags = self.kernel.get_var_descriptor(expr.aggregate.name).dim_tags
        _require(not tags or tags[-1].stride == 1)
        return self.scalar.address(expr)

    def read(self, expr: Expr, context: Any) -> _Vector:
        dtype = self.lane_type(self.scalar.infer_type(expr))
        if isinstance(expr, p.Subscript):  # a load from memory stays as the schedule has written it
            array = self.kernel.temporary_variables.get(expr.aggregate.name)
            _require(array and array.address_space == lp.AddressSpace.PRIVATE)
            _require(expr == self.insn.assignee or expr.aggregate != self.insn.assignee.aggregate)
        if self.lane not in get_dependencies(expr):
            return self.literal(dtype, self.scalar.rec(expr, context))
        lanes = self.swizzle(expr)
        return _Vector(p.Variable(f"vload{self.width}")(0, self.run(expr)) if lanes is None else lanes, dtype)

    def needed(self, expr: Expr, context: Any, dtype: Any) -> _Vector:
        """*expr* where loopy needs *dtype*. It casts only if it infers another type."""
        vector = self.vector(expr, context)
        if self.scalar.infer_type(expr) == dtype:
            return vector
        _require(dtype.numpy_dtype.kind != "b")
        return self.convert(vector, self.lane_type(dtype))

    def balanced(self, a: _Vector, b: _Vector, least: np.dtype = _INT) -> tuple[Expr, Expr, np.dtype]:
        """Both operands in the type of C's usual arithmetic conversions, and that type."""
        dtype = max(a.dtype, b.dtype, least, key=lambda t: (t.kind == "f", t.itemsize, t.kind == "u"))
        return self.convert(a, dtype).code, self.convert(b, dtype).code, dtype

    def mask(self, expr: Expr) -> _Vector:
        """A condition, as -1 or 0 in each lane."""
        if isinstance(expr, Converted) and expr.type.numpy_dtype.kind == "b":
            return self.mask(expr.child if isinstance(expr.child, p.Comparison) else p.Comparison(expr.child, "!=", 0))
        _require(isinstance(expr, p.Comparison))
        context = dtype_to_type_context(self.kernel.target, self.scalar.infer_type(expr.left - expr.right))
        a, b = self.vector(expr.left, context), self.vector(expr.right, context)
        left, right, dtype = self.balanced(a, b, a.dtype if a.dtype == b.dtype else _INT)
        return _Vector(p.Comparison(left, expr.operator, right), np.dtype(f"i{dtype.itemsize}"))

    def vector(self, expr: Expr, context: Any) -> _Vector:
        """The value of *expr* in all lanes. *context* is loopy's letter for the type of plain numbers."""
        if isinstance(expr, np.bool_):  # true would fill a vector with -1
            return self.literal(_INT, int(expr))
        if type(expr) in (int, float) or (isinstance(expr, p.Variable) and expr.name == self.lane):
            numbers = range(self.width) if isinstance(expr, p.Variable) else [expr]
            _require(context in _LITERAL_TYPES and abs(numbers[0]) < 2**31)
            return self.literal(_LITERAL_TYPES[context], *(self.scalar.rec(number, context) for number in numbers))
        if isinstance(expr, p.Variable | p.Subscript | np.floating):
            return self.read(expr, context)
        if isinstance(expr, p.Comparison) or (isinstance(expr, Converted) and expr.type.numpy_dtype.kind == "b"):
            code, dtype, _ = self.mask(expr)
            return self.convert(_Vector(negated(code), dtype), _INT if dtype.itemsize > 4 else dtype)
        if isinstance(expr, Converted):
            value = self.convert(self.vector(expr.child, self.context(expr.type)), self.lane_type(expr.type))
            return _Vector(in_parentheses(value.code), value.dtype) if type(value.code) in (p.Sum, p.Product) else value
        if isinstance(expr, p.If):
            a, b = (self.needed(e, context, self.scalar.infer_type(expr)) for e in (expr.then, expr.else_))
            yes, no, dtype = self.balanced(a, b, a.dtype if a.dtype == b.dtype else _INT)
            condition = self.convert(self.mask(expr.condition), np.dtype(f"i{dtype.itemsize}"))
            return _Vector(p.If(condition.code, yes, no), dtype)
        if isinstance(expr, p.Call):
            return self.call(self.state.callables_table[expr.function.name], expr.parameters)
        is_square = isinstance(expr, p.Power) and expr.exponent == 2
        return self.arithmetic(expr.base * expr.base if is_square else expr, context)

    def call(self, function: Any, arguments: tuple[Expr, ...]) -> _Vector:
        if isinstance(function, Macro):
            inside = Vectorizer(function.state_inside(self.state), self.insn, self.lane)
            return inside.vector(function.applied_to(arguments), None)
        _require(function.name_in_target == "fabs")  # the other functions may round otherwise in a vector
        dtype = function.arg_id_to_dtype[0]
        operand = self.needed(arguments[0], self.context(dtype), dtype)
        return _Vector(p.Variable("fabs")(operand.code), operand.dtype)

    def arithmetic(self, expr: Expr, context: Any) -> _Vector:
        _require(isinstance(expr, p.Sum | p.Product))
        if is_negation(expr):
            operand = self.vector(expr.children[1], context)
            if context == "i" or self.scalar.infer_type(expr.children[1]).numpy_dtype.kind == "f":
                code, _, dtype = self.balanced(operand, operand)
                return _Vector(negated(code), dtype)
        # loopy prints a + (b + c) without the parentheses, so C adds a and b first, in their type.
        children = operands(expr)
        result, *rest = (self.vector(child, context) for child in children)
        for child, operand in zip(children[1:], rest, strict=True):
            left, right, dtype = self.balanced(result, operand)
            # The same holds for a * b**2 and a * -b, which a conversion of the second factor would regroup.
            _require(operand.dtype == dtype or type(expr) not in (type(child), type(operand.code)))
            result = _Vector(type(expr)((left, right)), dtype)
        return result
