"""Mixins for the two steps by which loopy writes an expression: the mapper to C's semantics, and the printer."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from itertools import groupby
from math import prod
from typing import Any, NamedTuple

import loopy as lp
import numpy as np
import pymbolic.primitives as p
from loopy.expression import dtype_to_type_context
from loopy.symbolic import Literal, get_start_subscript_from_sar
from loopy.target.c import CExpression
from loopy.type_inference import TypeReader
from loopy.types import NumpyType
from pymbolic.mapper.stringifier import PREC_NONE, PREC_PRODUCT, PREC_SUM, PREC_UNARY

from argred.compat.domains import namedisl
from argred.compat.expressions import Cast, Converted, Expr, nodes, transform

Mixin: Any = object  # stands for the class of loopy's that comes behind a mixin

_SUFFIXES = {"int32": "", "int64": "L", "uint32": "U", "uint64": "UL"}
_ON_BITS = p.LeftShift | p.RightShift | p.BitwiseAnd | p.BitwiseOr | p.BitwiseXor | p.BitwiseNot


class Spelling(NamedTuple):
    """How one language reads, writes and names an element in global memory, where loopy's way will not do.

    In the templates, ``{element}`` is the element and ``{address}`` a pointer to it. What is *None* is left to loopy.
    """

    load: str
    store: str | None = None  # of ``{value}``
    name: str | None = None
    header: str | None = None
    lanes: str = ""  # in C, a register of the ``{type}`` with ``{width}`` lanes, read at ``{address}``
    definitions: str = ""  # of what that needs
    functions: str = ""  # that *load* and *store* call


_SPELLINGS: dict[str, Mapping[str, Spelling]] = {}
_HELD_AS: dict[str, Any] = {}


def declare_type(stored: str, held: np.dtype, spellings: Mapping[str, Spelling]) -> None:
    """Teach the extended targets a type that is *stored* in global memory, and *held* everywhere else.

    It goes by its name, since NumPy knows bfloat16 only once the user has imported a package for it.
    """
    _SPELLINGS[stored] = spellings
    _HELD_AS[stored] = lp.to_loopy_type(held)


@cache
def _name_of(dtype: Any) -> str:
    return dtype.numpy_dtype.name if type(dtype) is NumpyType and dtype.numpy_dtype.isnative else ""


def held_as(dtype: Any) -> Any:
    """The loopy type that a kernel's variables have in the place of *dtype*."""
    return _HELD_AS.get(_name_of(dtype), dtype)


def language_of(target: Any) -> str:
    return "opencl" if isinstance(target, lp.OpenCLTarget) else "cuda" if isinstance(target, lp.CudaTarget) else "c"


def spelling_of(variable: Any, target: Any) -> Spelling | None:
    """The spelling for an argument or a temporary, if it needs one."""
    if getattr(variable, "address_space", None) != lp.AddressSpace.GLOBAL:
        return None
    spelling = _SPELLINGS.get(_name_of(variable.dtype), {}).get(language_of(target))
    # A temporary that loopy stores holds nothing that loopy cannot read.
    return None if spelling and not spelling.store and isinstance(variable, lp.TemporaryVariable) else spelling


class Macro(lp.ScalarCallable):
    """A function whose calls are written as an expression. That may call *functions*, which the unit's table lacks."""

    functions: Any
    applied_to: Any  # the subclass's method that gives the expression for some arguments

    def state_inside(self, codegen_state: Any) -> Any:
        return codegen_state.copy(callables_table={**codegen_state.callables_table, **self.functions})

    def emit_call(self, expression_to_code_mapper: Any, expression: Any, target: Any) -> Any:
        state = self.state_inside(expression_to_code_mapper.codegen_state)
        return state.expression_to_code_mapper.rec(self.applied_to(expression.parameters), None)


def negated(code: Expr) -> Expr:
    """``-code``. The printer makes a subtraction of it, but not where a compiler could fuse that with a product."""
    return p.Product((-1, code)) if isinstance(code, p.Variable | p.Subscript | p.Lookup | Literal) else _MINUS(code)


def is_negation(expr: Expr) -> bool:
    """Is this ``-1 * x``?"""
    return isinstance(expr, p.Product) and _has_minus(expr) and expr.children[0] == -1 and len(expr.children) == 2


def _has_minus(expr: Expr) -> bool:
    """Is this a negative integer, or a product that starts with one?"""
    first = expr.children[0] if isinstance(expr, p.Product) and len(expr.children) > 1 else expr
    return type(first) is int and first < 0


def operands(expr: Expr) -> list[Expr]:
    """The operands of a sum or a product, with those of the like ones in it, which get no parentheses in print."""
    found = []
    for child in expr.children:
        found += operands(child) if type(child) is type(expr) and not is_negation(child) else [child]
    return found


def _is_number(expr: Expr, number: int) -> bool:
    return type(expr) is int and expr == number


_MINUS, in_parentheses = p.Variable("-"), p.Variable("")


class _QuickKeys(Mixin):
    """pymbolic builds and hashes a frozen dictionary for each node that it visits, which takes a third of the time."""

    def get_cache_key(self, expr: Expr, *args: Any, **options: Any) -> Any:
        return type(expr), expr, args, *options.items()


class QuickTypeReader(_QuickKeys, TypeReader):
    """Finds the type of an expression in a kernel whose variables have theirs."""


class ExpressionFixes(_QuickKeys):
    """Mixed into a target's mapper from loopy's expressions to those of C."""

    kernel: Any

    def element(self, expr: Expr) -> Expr:
        """The array element itself, without its spelling."""
        parent: Any = super()
        return self._subscript(expr, None) if isinstance(expr, p.Subscript) else parent.map_variable(expr, None)

    def _subscript(self, expr: Expr, type_context: Any) -> Expr:
        """loopy's main branch fails to simplify an index with an operation on bits, but leaves a cast alone."""
        if namedisl and nodes(expr.index, _ON_BITS):
            index = transform(expr.index, lambda e: Cast(self.infer_type(e), e) if isinstance(e, _ON_BITS) else None)
            expr = p.Subscript(expr.aggregate, index)
        return super().map_subscript(expr, type_context)

    def whole_vector(self, expr: Expr) -> Expr:
        """The vector of which *expr* is a lane."""
        return self.element(expr).aggregate

    def address(self, expr: Expr, element: Expr = None) -> Expr:
        element = self.element(expr) if element is None else element
        if isinstance(element, p.Variable) and self._variable(expr).address_space == lp.AddressSpace.GLOBAL:
            return element
        return p.Variable("&")(element)

    def fill_in(self, template: str, expr: Expr, **fields: Expr) -> Expr:
        """The text of *template* for the array element *expr*."""
        element = self.element(expr)
        fields |= {"element": element, "address": self.address(expr, element)}
        return Literal(template.format(**{name: self.printed(code) for name, code in fields.items()}))

    def printed(self, code: Expr) -> Any:
        return CExpression(self.codegen_state.ast_builder.get_c_expression_to_code_mapper(), code)

    def _variable(self, expr: Expr) -> Any:
        name = getattr(expr.aggregate if isinstance(expr, p.Subscript) else expr, "name", None)
        return self.kernel.arg_dict.get(name) or self.kernel.temporary_variables.get(name)

    def __call__(self, expr: Expr, prec: Any = None, type_context: Any = None, needed_dtype: Any = None) -> Any:
        # loopy maps the left side of an assignment as it does any other expression.
        is_spelled = type_context is None and spelling_of(self._variable(expr), self.kernel.target)
        if is_spelled and any(expr in getattr(insn, "assignees", ()) for insn in self.kernel.instructions):
            return self.printed(self.element(expr))
        return super().__call__(expr, prec, type_context, needed_dtype)

    def map_subscript(self, expr: Expr, type_context: Any) -> Expr:
        spelling = spelling_of(self._variable(expr), self.kernel.target)
        return self.fill_in(spelling.load, expr) if spelling else self._subscript(expr, type_context)

    def map_variable(self, expr: Expr, type_context: Any) -> Expr:
        spelling = spelling_of(self._variable(expr), self.kernel.target)
        return self.fill_in(spelling.load, expr) if spelling else super().map_variable(expr, type_context)

    def map_sub_array_ref(self, expr: Expr, type_context: Any) -> Expr:
        return self.address(get_start_subscript_from_sar(expr, self.kernel) if expr.swept_inames else expr.subscript)

    def map_sum(self, expr: Expr, type_context: Any) -> Expr:
        return self._folded(expr, super().map_sum(expr, type_context), 0, sum)

    def map_product(self, expr: Expr, type_context: Any) -> Expr:
        # For loopy's -1.0f * b, a CPU would take up a multiplier.
        if is_negation(expr) and held_as(self.infer_type(expr.children[1])).numpy_dtype.kind == "f":
            return negated(self.rec(expr.children[1], type_context))
        code = self._folded(expr, super().map_product(expr, type_context), 1, prod)
        if not (isinstance(code, p.Product) and _has_minus(code)):
            return code
        # In a wider sum, a - b differs from a + -1 * b where that product wraps around. One of sizes never does.
        if not nodes(expr, p.Subscript | p.Call) and self._is_index(*expr.children, *nodes(expr, p.Variable)):
            return code
        return p.Product((Literal(str(code.children[0])), *code.children[1:]))

    def _folded(self, expr: Expr, code: Expr, neutral: int, combine: Any) -> Expr:
        """A sum or a product of integers, with neighbouring numbers joined and without the *neutral* one."""
        if type(code) is not type(expr):
            return code
        given = operands(code)
        parts: list[Expr] = []
        for are_numbers, run in groupby(given, lambda part: type(part) is int and abs(part) < 2**31):
            parts += [number for number in [combine(run)] if number != neutral] if are_numbers else run
        is_zero = neutral == 1 and any(_is_number(part, 0) for part in parts)
        if (len(parts) == len(given) and not is_zero) or not self._is_index(*expr.children):
            return code
        if is_zero:
            return self.wrap_in_typecast(lp.to_loopy_type(np.int32), self.infer_type(expr), 0)
        return type(code)(tuple(parts)) if len(parts) > 1 else parts[0] if parts else neutral

    def _is_index(self, *exprs: Expr) -> bool:
        """Are these of the types that have no signed zero, that C does not widen, and that must not overflow?"""
        return all(self.infer_type(expr).numpy_dtype in (np.int32, np.int64) for expr in exprs)

    def wrap_in_typecast(self, actual_type: Any, needed_type: Any, code: Expr) -> Expr:
        """A number is written in the type that is needed, and not cast to it."""
        name = needed_type.numpy_dtype.name if actual_type != needed_type else None
        if type(code) is int and name in _SUFFIXES and np.iinfo(name).min <= code and abs(code) <= np.iinfo(name).max:
            return Literal(f"{code}{_SUFFIXES[name]}") if _SUFFIXES[name] else code
        if type(code) is int and name == "bool" and code in (0, 1) and not self.codegen_state.vectorization_info:
            return Literal("true" if code else "false")  # in a vector, true would be -1
        ending = {"float32": ".0f", "float64": ".0"}.get(name or "")
        if ending and isinstance(code, Literal) and code.s.endswith(ending):
            return code
        return super().wrap_in_typecast(actual_type, needed_type, code)

    def map_type_cast(self, expr: Expr, type_context: Any) -> Expr:
        if not isinstance(expr, Converted):
            return super().map_type_cast(expr, type_context)
        given, wanted = self.infer_type(expr.child), self.infer_type(expr)
        if wanted.numpy_dtype.kind == "b":  # loopy's own cast goes through char, and turns 256 into 0
            is_condition = isinstance(expr.child, p.Comparison | p.LogicalAnd | p.LogicalOr | p.LogicalNot)
            return in_parentheses(self.rec(expr.child if is_condition else p.Comparison(expr.child, "!=", 0), "b"))
        context = dtype_to_type_context(self.kernel.target, held_as(wanted))
        if given != wanted:
            return self.rec(expr.child, context, wanted)
        code = self.rec(expr.child, context)
        if type(code) is int and wanted.numpy_dtype == np.int32:
            return code
        if wanted.numpy_dtype.kind not in "iuf":
            return in_parentheses(code)
        return p.Variable(f"({self.kernel.target.dtype_to_typename(wanted)}) ")(code)

    def map_bitwise_not(self, expr: Expr, type_context: Any) -> Expr:
        """In C, ``~`` makes both false and true into true."""
        if self.infer_type(expr.child).numpy_dtype.kind == "b":
            return p.LogicalNot(self.rec(expr.child, type_context))
        return super().map_bitwise_not(expr, type_context)

    def map_comparison(self, expr: Expr, type_context: Any) -> Expr:
        # isl writes i < n as i <= -1 + n, and n > 0 as -1 + n >= 0.
        if expr.operator == "<=" and (limit := self._one_above(expr.right, expr.left)):
            expr = p.Comparison(expr.left, "<", limit)
        elif expr.operator == ">=" and (limit := self._one_above(expr.left, expr.right)):
            expr = p.Comparison(limit, ">", expr.right)
        # loopy asks for the type of left - right, in which a NumPy constant has become a plain integer.
        if isinstance(expr.left, np.uint64):
            expr = p.Comparison(Converted(np.uint64, expr.left), expr.operator, expr.right)
        code = super().map_comparison(expr, type_context)
        # loopy sets parentheses by Python's precedences, and C would read x & 1 == 0 as x & (1 == 0).
        loose = p.Comparison | p.BitwiseAnd | p.BitwiseOr | p.BitwiseXor
        left, right = (in_parentheses(e) if isinstance(e, loose) else e for e in (code.left, code.right))
        return p.Comparison(left, code.operator, right)

    def _one_above(self, expr: Expr, other: Expr) -> p.Variable | None:
        """``n``, if *expr* is ``-1 + n``, and both that and *other* are plain indices."""
        first, size, *rest = expr.children if isinstance(expr, p.Sum) and len(expr.children) > 1 else (None, None)
        is_plain = _is_number(first, -1) and not rest and isinstance(size, p.Variable)
        return size if is_plain and isinstance(other, p.Variable | int) and self._is_index(size, other) else None

    def _shift(self, expr: Expr, type_context: Any) -> Expr:
        """Compilers warn of a sum in a shift without parentheses, and loopy writes none."""
        sides = (self.rec(operand, type_context) for operand in (expr.shiftee, expr.shift))
        return type(expr)(*(in_parentheses(e) if isinstance(e, p.Sum) else e for e in sides))

    map_left_shift = map_right_shift = _shift

    def map_constant(self, expr: Expr, type_context: Any) -> Expr:
        """loopy has no literal for a type that is only stored, nor for a float outside of any context."""
        if isinstance(expr, np.generic):
            expr = held_as(lp.to_loopy_type(expr.dtype)).numpy_dtype.type(expr)
        elif type_context is None and type(expr) is float:
            expr = np.float32(expr)
        return super().map_constant(expr, type_context)


class Subtractions(Mixin):
    """Mixed into the printer, which would write ``a - b - 1`` as ``a + -1 * b + -1``."""

    _last: tuple[Expr, int, str] = (None, 0, "")

    def __call__(self, expr: Expr, prec: int = PREC_NONE) -> str:
        # Each expression of a statement has a printer to itself, and is printed for each search for dead code.
        if expr is not self._last[0] or prec != self._last[1]:
            self._last = expr, prec, super().__call__(expr, prec)
        return self._last[2]

    def map_product(self, expr: Expr, enclosing_prec: int) -> str:
        if not is_negation(expr) or _has_minus(expr.children[1]):
            return str(super().map_product(expr, enclosing_prec))
        operand = self.rec(expr.children[1], PREC_UNARY)
        return str(self.parenthesize_if_needed(f"-{' ' * (operand[0] == '-')}{operand}", enclosing_prec, PREC_UNARY))

    def map_sum(self, expr: Expr, enclosing_prec: int) -> str:
        first, *rest = operands(expr)
        if rest and type(first) is int and first < 0:
            first, rest[0] = rest[0], first
        text = self.rec(first, PREC_SUM)
        for term in rest:
            if _has_minus(term):
                number, *factors = term.children if isinstance(term, p.Product) else [term]
                factors = factors if factors and number == -1 else [-number, *factors]
                text += f" - {super().map_product(p.Product(tuple(factors)), PREC_PRODUCT)}"
            else:
                text += f" + {self.rec(term, PREC_SUM)}"
        return str(self.parenthesize_if_needed(text, enclosing_prec, PREC_SUM))
