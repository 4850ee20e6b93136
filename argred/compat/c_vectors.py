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
from pytools.tag import Tag, tag_dataclass

from argred.compat.c_expressions import Macro, held_as, in_parentheses, is_negation, negated, operands, spelling_of
from argred.compat.expressions import Converted, Expr, nodes, substitute

_INT = np.dtype(np.int32)
_LITERAL_TYPES: dict[str, np.dtype] = {"i": _INT, "b": _INT, "f": np.dtype("f"), "d": np.dtype("d")}  # by context
_CONDITION = p.Comparison | p.LogicalAnd | p.LogicalOr | p.LogicalNot
#: The functions that give the same bits in a vector, and those that may round in another way there.
_EXACT = frozenset(["fabs", "abs", "sqrt", "fmin", "fmax", "min", "max", "floor", "ceil", "copysign"])
_ROUNDED = frozenset("exp log log10 sin cos tan asin acos atan atan2 sinh cosh tanh erf erfc pow".split())  # noqa: SIM905
# PoCL's vstore writes a quarter of a vector at a time, and its vload hides from the compiler that it reads one.
_PACKED = "struct __attribute__((packed)) { type lanes; }"
UNALIGNED = f"#define ARGRED_VECTOR(space, type, place) (((space {_PACKED} *) (place))->lanes)"


@tag_dataclass
class WideAccess(Tag):
    """Marks a statement whose lanes may all read memory at once, also under a condition that differs between them."""


@tag_dataclass
class MayRound(Tag):
    """Marks a statement that may call the vector form of a function such as ``exp``, whose last bit can differ."""


def _require(condition: object) -> None:
    if not condition:
        raise UnvectorizableError


def _holds_vectors(array: Any) -> bool:
    return bool(array.dim_tags) and isinstance(array.dim_tags[-1], VectorArrayDimTag)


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
        self.is_wide = WideAccess() in insn.tags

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
        if self.is_wide:
            return cgen.Assign(printed(self.in_memory(target, self.run(target))), printed(value))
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
        if not _holds_vectors(array):
            return None
        _require(not self.varies(tuple(outer)) and get_dependencies(last) == {self.lane})
        whole, lanes = self.scalar.element(expr).aggregate, list(range(array.shape[-1]))
        picked = [
            k if isinstance(last, p.Variable) else pymbolic.evaluate(last, {self.lane: k}) for k in range(self.width)
        ]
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
        moving = [axis for axis, index in enumerate(expr.index_tuple) if self.varies(index)]
        _require(len(moving) == 1)
        index, tags = expr.index_tuple[moving[0]], self.kernel.get_var_descriptor(expr.aggregate.name).dim_tags
        terms = index.children if isinstance(index, p.Sum) else [index]
        _require([term for term in terms if self.varies(term)] == [p.Variable(self.lane)])
        _require(not tags or tags[moving[0]].stride == 1)
        return self.scalar.address(expr)

    def in_memory(self, first: Expr, address: Expr) -> Expr:
        """The vector that starts at the element *first*, which need not be aligned."""
        array = self.kernel.get_var_descriptor(first.aggregate.name)
        space = "__global" if array.address_space == lp.AddressSpace.GLOBAL else "__private"
        return p.Variable("ARGRED_VECTOR")(
            p.Variable(space), p.Variable(self.name(self.lane_type(array.dtype))), address
        )

    def varies(self, expr: Expr) -> bool:
        return self.lane in get_dependencies(expr)

    def one_by_one(self, expr: Expr, context: Any) -> _Vector:
        """A vector that is put together from each lane's scalar."""
        dtype = self.lane_type(self.scalar.infer_type(expr))
        # C would compute in a wider type. And a lane in which a divisor is 0 may be one that a condition rules out.
        _require(self.is_wide and (dtype.itemsize >= 4 or isinstance(expr, p.Call | p.Subscript)))
        _require(not any(get_dependencies(e.denominator) for e in nodes(expr, p.FloorDiv | p.Remainder)))
        lanes = [substitute(expr, {self.lane: k}) for k in range(self.width)] if self.varies(expr) else [expr]
        return self.literal(dtype, *(self.scalar.rec(lane, context) for lane in lanes))

    def read(self, expr: Expr, context: Any) -> _Vector:
        dtype = self.lane_type(self.scalar.infer_type(expr))
        if isinstance(expr, p.Subscript) and not self.is_wide:  # a load stays as the schedule has written it
            array = self.kernel.temporary_variables.get(expr.aggregate.name)
            _require(array and array.address_space == lp.AddressSpace.PRIVATE)
            _require(expr == self.insn.assignee or expr.aggregate != self.insn.assignee.aggregate)
        if self.lane not in get_dependencies(expr):
            return self.literal(dtype, self.scalar.rec(expr, context))
        lanes = self.swizzle(expr)
        if lanes is None and self.is_wide:
            return self.one_by_one(expr, context)
        return _Vector(p.Variable(f"vload{self.width}")(0, self.run(expr)) if lanes is None else lanes, dtype)

    def needed(self, expr: Expr, context: Any, dtype: Any) -> _Vector:
        """*expr* where loopy needs *dtype*. It casts only if it infers another type."""
        vector = self.vector(expr, context)
        if self.scalar.infer_type(expr) == dtype:
            return vector
        _require(dtype.numpy_dtype.kind != "b" or isinstance(expr, bool | np.bool_))
        return self.convert(vector, self.lane_type(dtype))

    def balanced(self, a: _Vector, b: _Vector, least: np.dtype = _INT) -> tuple[Expr, Expr, np.dtype]:
        """Both operands in the type of C's usual arithmetic conversions, and that type."""
        dtype = max(a.dtype, b.dtype, least, key=lambda t: (t.kind == "f", t.itemsize, t.kind == "u"))
        return self.convert(a, dtype).code, self.convert(b, dtype).code, dtype

    def mask(self, expr: Expr) -> _Vector:
        """A condition, as -1 or 0 in each lane."""
        if isinstance(expr, Converted) and expr.type.numpy_dtype.kind == "b":
            return self.mask(expr.child)
        if self.is_wide and not self.varies(expr):  # its parts may guard each other
            return self.literal(_INT, p.If(self.scalar.rec(expr, "i"), -1, 0))
        if isinstance(expr, p.LogicalNot):
            code, dtype, _ = self.mask(expr.child)
            return _Vector(p.BitwiseNot(in_parentheses(code)), dtype)
        if isinstance(expr, p.LogicalAnd | p.LogicalOr):
            first, *rest = map(self.mask, expr.children)
            parts = tuple(in_parentheses(self.convert(part, first.dtype).code) for part in (first, *rest))
            return _Vector((p.BitwiseAnd if isinstance(expr, p.LogicalAnd) else p.BitwiseOr)(parts), first.dtype)
        if isinstance(expr, p.If) and all(isinstance(part, _CONDITION) for part in (expr.then, expr.else_)):
            yes, no = self.mask(expr.then), self.mask(expr.else_)
            return _Vector(
                p.If(self.test(expr.condition, yes.dtype), yes.code, self.convert(no, yes.dtype).code), yes.dtype
            )
        if not isinstance(expr, p.Comparison):
            return self.mask(p.Comparison(expr, "!=", 0))
        context = dtype_to_type_context(self.kernel.target, self.scalar.infer_type(expr.left - expr.right))
        a, b = self.vector(expr.left, context), self.vector(expr.right, context)
        left, right, dtype = self.balanced(a, b, a.dtype if a.dtype == b.dtype else _INT)
        return _Vector(p.Comparison(left, expr.operator, right), np.dtype(f"i{dtype.itemsize}"))

    def test(self, condition: Expr, dtype: np.dtype) -> Expr:
        """A condition that chooses between vectors of *dtype*. If all lanes agree, only one of those is evaluated."""
        if self.is_wide and not self.varies(condition):
            return self.scalar.rec(condition, "i")
        return self.convert(self.mask(condition), np.dtype(f"i{dtype.itemsize}")).code

    def vector(self, expr: Expr, context: Any) -> _Vector:
        """The value of *expr* in all lanes. *context* is loopy's letter for the type of plain numbers."""
        if isinstance(expr, bool | np.bool_):  # true would fill a vector with -1
            return self.literal(_INT, int(expr))
        if type(expr) in (int, float) or (isinstance(expr, p.Variable) and expr.name == self.lane):
            numbers = range(self.width) if isinstance(expr, p.Variable) else [expr]
            _require(context in _LITERAL_TYPES and abs(numbers[0]) < 2**31)
            return self.literal(_LITERAL_TYPES[context], *(self.scalar.rec(number, context) for number in numbers))
        if isinstance(expr, p.Variable | p.Subscript | np.floating) or (self.is_wide and isinstance(expr, np.integer)):
            return self.read(expr, context)
        if isinstance(expr, _CONDITION) or (isinstance(expr, Converted) and expr.type.numpy_dtype.kind == "b"):
            code, dtype, _ = self.mask(expr)
            return self.convert(_Vector(negated(code), dtype), _INT if dtype.itemsize > 4 else dtype)
        if isinstance(expr, Converted):
            value = self.convert(self.vector(expr.child, self.context(expr.type)), self.lane_type(expr.type))
            return _Vector(in_parentheses(value.code), value.dtype) if type(value.code) in (p.Sum, p.Product) else value
        if isinstance(expr, p.If):
            a, b = (self.needed(e, context, self.scalar.infer_type(expr)) for e in (expr.then, expr.else_))
            yes, no, dtype = self.balanced(a, b, a.dtype if a.dtype == b.dtype else _INT)
            return _Vector(p.If(self.test(expr.condition, dtype), yes, no), dtype)
        if isinstance(expr, p.Call):
            return self.call(expr, context)
        if isinstance(expr, p.Quotient):
            above, below = (self.vector(e, context) for e in (expr.numerator, expr.denominator))
            left, right, dtype = self.balanced(above, below)
            _require(
                any(self.lane_type(self.scalar.infer_type(e)).kind == "f" for e in (expr.numerator, expr.denominator))
            )
            return _Vector(p.Quotient(left, right), dtype)
        if isinstance(expr, p.Power) and expr.exponent == 2:
            return self.arithmetic(expr.base * expr.base, context)
        if isinstance(expr, p.FloorDiv | p.Remainder | p.Power | p.LeftShift | p.RightShift | p.Min | p.Max):
            return self.one_by_one(expr, context)
        if isinstance(expr, p.BitwiseAnd | p.BitwiseOr | p.BitwiseXor):
            result, *rest = (self.vector(child, context) for child in expr.children)
            for operand in rest:
                left, right, dtype = self.balanced(result, operand)
                result = _Vector(in_parentheses(type(expr)((in_parentheses(left), in_parentheses(right)))), dtype)
            return result
        return self.arithmetic(expr, context)

    def call(self, expr: Expr, context: Any) -> _Vector:
        function, arguments = self.state.callables_table[expr.function.name], expr.parameters
        if isinstance(function, Macro):
            inside = Vectorizer(function.state_inside(self.state), self.insn, self.lane)
            return inside.vector(function.applied_to(arguments), None)
        if self.is_wide and getattr(function, "width", None) == self.width:  # an intrinsic that loads a vector
            (first,), dtype = arguments, self.lane_type(function.arg_id_to_dtype[-1])
            is_plain = function.arg_id_to_dtype[0].numpy_dtype == dtype
            code = self.in_memory(first, self.scalar.address(first)) if is_plain else self.scalar.rec(expr, context)
            return _Vector(code, dtype)
        name, dtypes = getattr(function, "name_in_target", None), function.arg_id_to_dtype
        is_known = name in _EXACT or (name in _ROUNDED and MayRound() in self.insn.tags)
        # C widens the difference of two bytes before it calls the function.
        if not is_known or self.lane_type(dtypes[0]).itemsize < 4:
            return self.one_by_one(expr, context)
        given = (self.needed(e, self.context(dtypes[k]), dtypes[k]) for k, e in enumerate(arguments))
        codes = (self.convert(vector, self.lane_type(dtypes[k])).code for k, vector in enumerate(given))
        return _Vector(p.Variable(name)(*codes), self.lane_type(dtypes[-1]))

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
