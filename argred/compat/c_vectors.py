"""Write an unrolled loop over the lanes as one vector operation.

loopy's own ``vec`` loops know no conversions, calls, halves of a vector or lane numbers. Here the kernel keeps its
scalar statements, and the vector operation spells out the conversions that C makes in those, so the bits are the same.
"""

from __future__ import annotations

from typing import Any

import loopy as lp
import numpy as np
import pymbolic
import pymbolic.primitives as p
from loopy.expression import dtype_to_type_context
from loopy.kernel.array import VectorArrayDimTag
from loopy.symbolic import get_dependencies
from pytools import memoize_on_first_arg
from pytools.tag import Tag, tag_dataclass

from argred.compat.c_dialects import Dialect, Lane, OpenCLDialect, Vector, combined, mask_type, math_name, require
from argred.compat.c_expressions import Macro, held_as, in_parentheses, is_negation, negated, operands, spelling_of
from argred.compat.c_registers import RegisterDialect
from argred.compat.expressions import Converted, Expr, nodes, substitute, transform

_INT = np.dtype(np.int32)
_LITERAL_TYPES: dict[str, np.dtype] = {"i": _INT, "b": _INT, "f": np.dtype("f"), "d": np.dtype("d")}  # by context
_CONDITION = p.Comparison | p.LogicalAnd | p.LogicalOr | p.LogicalNot
_BITWISE = p.BitwiseAnd | p.BitwiseOr | p.BitwiseXor
#: The functions that give the same bits in a vector, and those that may round in another way there.
_EXACT = frozenset(["fabs", "abs", "sqrt", "fmin", "fmax", "min", "max", "floor", "ceil", "copysign", "argred_fma"])
_ROUNDED = frozenset("exp log log10 sin cos tan asin acos atan atan2 sinh cosh tanh erf erfc pow".split())  # noqa: SIM905


@tag_dataclass
class WideAccess(Tag):
    """Marks a statement whose lanes may all read memory at once, also under a condition that differs between them."""


@tag_dataclass
class Streamed(Tag):
    """Marks a store of a vector that nothing reads soon. In C it bypasses the caches, which saves reading its line."""


@tag_dataclass
class MayRound(Tag):
    """Marks a statement that may call the vector form of a function such as ``exp``, whose last bit can differ."""


def holds_vectors(array: Any) -> bool:
    return bool(getattr(array, "dim_tags", None)) and isinstance(array.dim_tags[-1], VectorArrayDimTag)


@memoize_on_first_arg
def _fixed_vectors(kernel: lp.LoopKernel) -> dict[Any, Expr]:
    """The code for each vector with constant subscripts. Most statements name several, and loopy is slow to map one."""
    return {}


class Vectorizer:
    """Writes the statement *insn* for all values of the iname *lane*, or raises ``UnvectorizableError``."""

    def __init__(self, codegen_state: Any, insn: lp.Assignment, lane: str, width: int) -> None:
        self.state, self.kernel, self.insn, self.lane = codegen_state, codegen_state.kernel, insn, lane
        self.scalar, self.width = codegen_state.expression_to_code_mapper, width
        is_c = codegen_state.target.register_bytes
        self.dialect: Dialect = (RegisterDialect if is_c else OpenCLDialect)(codegen_state, width)
        # gcc fills a vector lane by lane through memory, so C takes whole vectors wherever that is the same.
        self.is_wide = WideAccess() in insn.tags or bool(is_c and self._reads_are_free())

    def _other_reads_of_target(self) -> list[Expr]:
        target = self.insn.assignee
        reads = nodes(self.insn.expression, p.Subscript)
        return [read for read in reads if read.aggregate == getattr(target, "aggregate", None) and read != target]

    def _reads_are_free(self) -> bool:
        """Does no condition guard a read of memory, and no lane read what another one writes?"""
        guarded = nodes(tuple(nodes(self.insn.expression, p.If | p.LogicalAnd | p.LogicalOr)), p.Subscript)
        arrays = (self.kernel.get_var_descriptor(read.aggregate.name) for read in guarded)
        return all(map(holds_vectors, arrays)) and not self._other_reads_of_target()

    def statement(self) -> Any:
        insn, target = self.insn, self.insn.assignee
        require(isinstance(target, p.Subscript) and not insn.predicates and self.width in self.dialect.widths)
        dtype = self.scalar.infer_type(target)
        require(not spelling_of(self.kernel.get_var_descriptor(target.aggregate.name), self.kernel.target))
        value = self.stored_as(insn.expression, dtype)
        if (lanes := self.lanes_of(target)) is None:
            if Streamed() in insn.tags and isinstance(self.dialect, RegisterDialect):
                return self.dialect.stream(self.run(target), value)
            return self.dialect.store(self.run(target), value, is_wide=self.is_wide)
        require(len({lane.whole for lane in lanes}) == 1 and len(set(lanes)) == self.width)
        return self.dialect.put(lanes, value, is_read=bool(self._other_reads_of_target()))

    def context(self, dtype: Any) -> Any:
        return dtype_to_type_context(self.kernel.target, held_as(dtype))

    def _is_float(self, expr: Expr) -> bool:
        return bool(held_as(self.scalar.infer_type(expr)).numpy_dtype.kind == "f")

    def lane_type(self, dtype: Any) -> np.dtype:
        held = held_as(dtype).numpy_dtype
        require(held.kind in "biuf")
        return np.dtype(np.int8 if held.kind == "b" else held)

    def convert(self, vector: Vector, dtype: np.dtype) -> Vector:
        if vector.dtype == dtype:
            return vector
        return self.dialect.literal(dtype, *vector.numbers) if vector.numbers else self.dialect.convert(vector, dtype)

    def at_lane(self, expr: Expr, number: int) -> Expr:
        """*expr* in one lane, with each part worked out that is then a number."""
        known = {name: k for name, k in self.state.var_subst_map.items() if type(k) is int} | {self.lane: number}

        def folded(node: Expr) -> Expr | None:
            names = isinstance(node, p.ExpressionNode) and get_dependencies(node)
            is_known = names and names <= known.keys() and not nodes(node, p.Call | lp.TypeCast)
            return int(pymbolic.evaluate(node, known)) if is_known else None

        return transform(expr, folded)

    def lanes_of(self, expr: Expr) -> list[Lane] | None:
        """The lanes that *expr* picks from an array of vectors. *None* for any other array."""
        *outer, last = expr.index_tuple
        array = self.kernel.get_var_descriptor(expr.aggregate.name)
        if not holds_vectors(array):
            return None
        width, every = array.shape[-1], range(self.width)
        numbers = list(every) if last == p.Variable(self.lane) else [self.at_lane(last, k) for k in every]
        require(all(type(number) is int and 0 <= number < width for number in numbers))
        moves = self.varies(tuple(outer))
        rows = [tuple(self.at_lane(e, k) for e in outer) if moves else tuple(outer) for k in every]
        wholes = {row: self._whole_vector(expr.aggregate, row) for row in dict.fromkeys(rows)}
        return [Lane(wholes[row], width, number) for row, number in zip(rows, numbers, strict=True)]

    def _whole_vector(self, array: Expr, row: tuple[Expr, ...]) -> Expr:
        if not all(type(index) is int for index in row):
            return self.scalar.whole_vector(array[(*row, 0)])
        known = _fixed_vectors(self.kernel)
        if (array, row) not in known:
            known[array, row] = self.scalar.whole_vector(array[(*row, 0)])
        return known[array, row]

    def is_run(self, expr: Expr) -> bool:
        """Does *expr* pick consecutive elements from a plain array?"""
        moving = [axis for axis, index in enumerate(expr.index_tuple) if self.varies(index)]
        if len(moving) != 1:
            return False
        index, tags = expr.index_tuple[moving[0]], self.kernel.get_var_descriptor(expr.aggregate.name).dim_tags
        terms = index.children if isinstance(index, p.Sum) else [index]
        is_unit = not tags or tags[moving[0]].stride == 1
        return is_unit and [term for term in terms if self.varies(term)] == [p.Variable(self.lane)]

    def run(self, expr: Expr) -> Expr:
        """The first of the consecutive elements that *expr* picks."""
        require(self.is_run(expr))
        return expr  # the state has 0 for the lane

    def varies(self, expr: Expr) -> bool:
        return self.lane in get_dependencies(expr)

    def one_by_one(self, expr: Expr, context: Any) -> Vector:
        """A vector that is put together from each lane's scalar."""
        dtype = self.lane_type(self.scalar.infer_type(expr))
        # C would compute in a wider type. And a lane in which a divisor is 0 may be one that a condition rules out.
        require(self.is_wide and (dtype.itemsize >= 4 or isinstance(expr, p.Call | p.Subscript)))
        require(not any(get_dependencies(e.denominator) for e in nodes(expr, p.FloorDiv | p.Remainder)))
        lanes = [substitute(expr, {self.lane: k}) for k in range(self.width)] if self.varies(expr) else [expr]
        return self.dialect.literal(dtype, *(self.scalar.rec(lane, context) for lane in lanes))

    def read(self, expr: Expr, context: Any) -> Vector:
        dtype = self.lane_type(self.scalar.infer_type(expr))
        if isinstance(expr, p.Subscript) and not self.is_wide:  # a load stays as the schedule has written it
            array = self.kernel.temporary_variables.get(expr.aggregate.name)
            require(array and array.address_space == lp.AddressSpace.PRIVATE)
            require(expr == self.insn.assignee or expr.aggregate != self.insn.assignee.aggregate)
        if not self.varies(expr):
            return self.dialect.literal(dtype, self.scalar.rec(expr, context))
        if (lanes := self.lanes_of(expr)) is not None:
            return self.dialect.pick(lanes, dtype)
        if self.is_wide and (self.dialect.narrows or not self.is_run(expr)):
            return self.one_by_one(expr, context)
        return self.dialect.load(self.run(expr), dtype)

    def stored_as(self, expr: Expr, dtype: Any) -> Vector:
        """*expr* as an assignment to a variable of *dtype* would store it."""
        lane = self.lane_type(dtype)
        if self._is_narrow(dtype):
            return self.wrapped(expr, lane)
        is_flag = isinstance(expr, p.If) and all(type(e) is int and abs(e) < 2 for e in (expr.then, expr.else_))
        if is_flag and lane.kind == "i" and lane.itemsize == 8 and not self.dialect.narrows:  # not by way of int32
            return self.chosen(expr, self.dialect.literal(lane, expr.then), self.dialect.literal(lane, expr.else_))
        return self.convert(self.needed(expr, self.context(dtype), dtype), lane)

    def _is_narrow(self, dtype: Any) -> bool:
        return not self.dialect.narrows and dtype.numpy_dtype.kind in "iu" and dtype.itemsize < 4

    def wrapped(self, expr: Expr, dtype: np.dtype) -> Vector:
        """The low bits of *expr*, for which sums, products and choices of integers need no wider lanes."""
        inferred = self.scalar.infer_type(expr).numpy_dtype
        if inferred.kind in "iu" and inferred.itemsize >= dtype.itemsize and self.varies(expr):
            if isinstance(expr, p.If):
                return self.chosen(expr, self.wrapped(expr.then, dtype), self.wrapped(expr.else_, dtype))
            if isinstance(expr, p.Sum | p.Product | _BITWISE):
                unsigned = np.dtype(f"u{dtype.itemsize}")  # whose overflow is defined
                parts = [combined(in_parentheses, self.wrapped(child, unsigned)) for child in expr.children]
                return self.convert(combined(lambda *codes: in_parentheses(type(expr)(codes)), *parts), dtype)
        return self.convert(self.vector(expr, "i"), dtype)

    def needed(self, expr: Expr, context: Any, dtype: Any) -> Vector:
        """*expr* where loopy needs *dtype*. It casts only if it infers another type."""
        vector = self.vector(expr, context)
        if self.scalar.infer_type(expr) == dtype:
            return vector
        require(dtype.numpy_dtype.kind != "b" or isinstance(expr, bool | np.bool_))
        return self.convert(vector, self.lane_type(dtype))

    def balanced(self, a: Vector, b: Vector, least: np.dtype = _INT) -> tuple[Vector, Vector]:
        """Both operands in the type of C's usual arithmetic conversions."""
        dtype = max(a.dtype, b.dtype, least, key=lambda t: (t.kind == "f", t.itemsize, t.kind == "u"))
        return self.convert(a, dtype), self.convert(b, dtype)

    def alike(self, a: Vector, b: Vector) -> tuple[Vector, Vector]:
        """Both in one type, to compare them or to choose between them. That may be the narrow type of one."""
        for own, other in ((a, b), (b, a)):
            is_narrow = not self.dialect.narrows and own.dtype.itemsize < 4 and not own.numbers
            if is_narrow and other.numbers and other._replace(dtype=own.dtype).numbers:
                return self.convert(a, own.dtype), self.convert(b, own.dtype)
        return self.balanced(a, b, a.dtype if a.dtype == b.dtype else _INT)

    def compared(self, expr: Expr) -> tuple[Vector, Vector]:
        context = dtype_to_type_context(self.kernel.target, self.scalar.infer_type(expr.left - expr.right))
        return self.alike(self.vector(expr.left, context), self.vector(expr.right, context))

    def mask(self, expr: Expr) -> Vector:
        """A condition, as -1 or 0 in each lane."""
        if isinstance(expr, Converted) and expr.type.numpy_dtype.kind == "b":
            return self.mask(expr.child)
        if self.is_wide and not self.varies(expr):  # its parts may guard each other
            return self.dialect.literal(_INT, p.If(self.scalar.rec(expr, "i"), -1, 0))
        if isinstance(expr, p.LogicalNot):
            return combined(lambda code: p.BitwiseNot(in_parentheses(code)), self.mask(expr.child))
        if isinstance(expr, p.LogicalAnd | p.LogicalOr):
            masks, kind = (
                list(map(self.mask, expr.children)),
                p.BitwiseAnd if type(expr) is p.LogicalAnd else p.BitwiseOr,
            )
            dtype = next((m.dtype for m in masks if self.dialect.narrows or not m.scalars), _INT)
            masks = [self.convert(mask, dtype) for mask in masks]
            return combined(lambda *codes: kind(tuple(map(in_parentheses, codes))), *masks)
        if isinstance(expr, p.If) and all(isinstance(part, _CONDITION) for part in (expr.then, expr.else_)):
            yes = self.mask(expr.then)
            return self.chosen(expr, yes, self.convert(self.mask(expr.else_), yes.dtype))
        if not isinstance(expr, p.Comparison):
            return self.mask(p.Comparison(expr, "!=", 0))
        left, right = self.compared(expr)
        return self.dialect.compare(left, expr.operator, right)

    def chosen(self, expr: Expr, yes: Vector, no: Vector) -> Vector:
        """Choose by the condition of *expr*. If all lanes agree, only one of the two is evaluated."""
        test = expr.condition
        if self.is_wide and not self.varies(test):
            condition = self.scalar.rec(test, "i")
            return combined(lambda a, b: p.If(condition, a, b), yes, no)
        if isinstance(test, p.Comparison) and not self.dialect.narrows:
            sides, mirrored = (expr.then, expr.else_), test.operator.translate(str.maketrans("<>", "><"))
            for pair, operator in (((test.left, test.right), test.operator), ((test.right, test.left), mirrored)):
                if pair == sides and self.compared(test)[0].dtype == yes.dtype:
                    return self.dialect.extreme(yes, operator, no)
        return self.dialect.select(self.convert(self.mask(test), mask_type(yes.dtype)), yes, no)

    def vector(self, expr: Expr, context: Any) -> Vector:
        """The value of *expr* in all lanes. *context* is loopy's letter for the type of plain numbers."""
        if isinstance(expr, bool | np.bool_):  # true would fill a vector with -1
            return self.dialect.literal(_INT, int(expr))
        if type(expr) in (int, float) or (isinstance(expr, p.Variable) and expr.name == self.lane):
            numbers = range(self.width) if isinstance(expr, p.Variable) else [expr]
            require(context in _LITERAL_TYPES and abs(numbers[0]) < 2**31)
            return self.dialect.literal(_LITERAL_TYPES[context], *(self.scalar.rec(k, context) for k in numbers))
        if isinstance(expr, p.Variable | p.Subscript | np.floating) or (self.is_wide and isinstance(expr, np.integer)):
            return self.read(expr, context)
        if isinstance(expr, _CONDITION) or (isinstance(expr, Converted) and expr.type.numpy_dtype.kind == "b"):
            ones = combined(negated, self.mask(expr))
            return self.convert(ones, _INT if ones.dtype.itemsize > 4 else ones.dtype)
        if isinstance(expr, Converted):
            if self._is_narrow(expr.type):
                return self.wrapped(expr.child, self.lane_type(expr.type))
            value = self.convert(self.vector(expr.child, self.context(expr.type)), self.lane_type(expr.type))
            return combined(in_parentheses, value) if type(value.parts[0]) in (p.Sum, p.Product) else value
        if isinstance(expr, p.If):
            a, b = (self.needed(e, context, self.scalar.infer_type(expr)) for e in (expr.then, expr.else_))
            return self.chosen(expr, *self.alike(a, b))
        if isinstance(expr, p.Call):
            return self.call(expr, context)
        if isinstance(expr, p.Quotient):
            above, below = self.balanced(self.vector(expr.numerator, context), self.vector(expr.denominator, context))
            require(any(map(self._is_float, (expr.numerator, expr.denominator))))
            return combined(p.Quotient, above, below)
        if isinstance(expr, p.Power) and expr.exponent == 2:
            return self.arithmetic(expr.base * expr.base, context)
        if isinstance(expr, p.LeftShift | p.RightShift) and type(expr.shift) is int and self.varies(expr):
            return self.shifted(expr)
        if isinstance(expr, p.FloorDiv | p.Remainder | p.Power | p.LeftShift | p.RightShift | p.Min | p.Max):
            return self.one_by_one(expr, context)
        if isinstance(expr, _BITWISE):
            result, *rest = (self.vector(child, context) for child in expr.children)
            for operand in rest:
                sides = (combined(in_parentheses, side) for side in self.balanced(result, operand))
                result = combined(lambda *codes: in_parentheses(type(expr)(codes)), *sides)
            return result
        return self.arithmetic(expr, context)

    def shifted(self, expr: Expr) -> Vector:
        value = self.vector(expr.shiftee, "i")
        if isinstance(expr, p.LeftShift) or expr.shift >= 8 * value.dtype.itemsize:
            value, _ = self.balanced(value, value)
        require(value.dtype.kind in "iu" and 0 <= expr.shift < 8 * value.dtype.itemsize)
        return combined(lambda code: in_parentheses(type(expr)(in_parentheses(code), expr.shift)), value)

    def call(self, expr: Expr, context: Any) -> Vector:
        function, arguments = self.state.callables_table[expr.function.name], expr.parameters
        if isinstance(function, Macro):
            inside = Vectorizer(function.state_inside(self.state), self.insn, self.lane, self.width)
            return inside.vector(function.applied_to(arguments), None)
        dtypes = function.arg_id_to_dtype
        if self.is_wide and getattr(function, "width", None) == self.width:  # an intrinsic that loads a vector
            return self.dialect.load(arguments[0], self.lane_type(dtypes[-1]), expr)
        name = math_name(function)
        is_known = name in _EXACT or (name in _ROUNDED and MayRound() in self.insn.tags)
        # C widens the difference of two bytes before it calls the function.
        if not is_known or self.lane_type(dtypes[0]).itemsize < 4:
            return self.one_by_one(expr, context)
        given = (self.needed(e, self.context(dtypes[k]), dtypes[k]) for k, e in enumerate(arguments))
        vectors = [self.convert(vector, self.lane_type(dtypes[k])) for k, vector in enumerate(given)]
        return self.dialect.call(function, vectors, self.lane_type(dtypes[-1]))

    def arithmetic(self, expr: Expr, context: Any) -> Vector:
        require(isinstance(expr, p.Sum | p.Product))
        if is_negation(expr):
            operand = self.vector(expr.children[1], context)
            if context == "i" or self._is_float(expr.children[1]):
                is_call = not self.dialect.narrows and isinstance(operand.parts[0], p.Call)  # C fuses nothing
                minus = (lambda code: p.Product((-1, code))) if is_call else negated
                return combined(minus, self.balanced(operand, operand)[0])
        # loopy prints a + (b + c) without the parentheses, so C adds a and b first, in their type.
        children = operands(expr)
        result, *rest = (self.vector(child, context) for child in children)
        for child, operand in zip(children[1:], rest, strict=True):
            left, right = self.balanced(result, operand)
            # The same holds for a * b**2 and a * -b, which a conversion of the second factor would regroup.
            require(operand.dtype == left.dtype or type(expr) not in (type(child), type(operand.parts[0])))
            result = combined(lambda *codes: type(expr)(codes), left, right)
        return result
