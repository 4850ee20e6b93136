"""Read a key: loopy's syntax, with Python's precedences."""

from __future__ import annotations

import contextlib
import io
import re
import textwrap
from collections.abc import Sequence
from typing import Any

import loopy as lp
import numpy as np
import pymbolic.parser as grammar
import pymbolic.primitives as p

from argred.compat.names import LoopyParser
from argred.errors import ArgumentError
from argred.ir.expressions import Expr

MAX_CHARACTERS = 4096
MAX_DEPTH = 100
MAX_SIZE = 1024  # operands, numbers and operations

_TOO_DEEP = f"is nested too deeply. The limit is {MAX_DEPTH} levels"
_ARITIES = {"atan2": 2, "clamp": 3, "copysign": 2, "dot": 2, "fmax": 2, "fmin": 2, "if": 3, "pow": 2}
_EXTREMES = {"max": p.Max, "maximum": p.Max, "min": p.Min, "minimum": p.Min}
_BITWISE = (p.BitwiseAnd, p.BitwiseOr, p.BitwiseXor)
_CHAINS = (p.Sum, p.Product, p.LogicalAnd, p.LogicalOr, *_BITWISE)
_PARTS = {
    **dict.fromkeys((p.Quotient, p.FloorDiv, p.Remainder), ("numerator", "denominator")),
    **dict.fromkeys((p.LeftShift, p.RightShift), ("shiftee", "shift")),
    **dict.fromkeys((p.LogicalNot, p.BitwiseNot), ("child",)),
    p.Power: ("base", "exponent"),
    p.If: ("condition", "then", "else_"),
    p.Comparison: ("left", "right"),
}


class _MistakeError(Exception):
    """Its text continues the sentence "the key ..."."""


def placeholder(position: int) -> p.Variable:
    """Stands for an operand in a key. No function has such a name, whatever the user calls the operand."""
    return p.Variable(f"@{position}")


def parts_of(node: Expr) -> tuple[Expr, ...]:
    """What an operator or a function is applied to."""
    if type(node) in _PARTS:
        return tuple(getattr(node, name) for name in _PARTS[type(node)])
    return tuple(node.parameters if isinstance(node, p.Call) else getattr(node, "children", ()))


def with_parts(node: Expr, parts: Sequence[Expr]) -> Expr:
    if isinstance(node, p.Comparison):
        return p.Comparison(parts[0], node.operator, parts[1])
    if isinstance(node, p.Call):
        return p.Call(node.function, tuple(parts))
    return type(node)(*parts) if type(node) in _PARTS else type(node)(tuple(parts))


def parse_key(text: Any, operands: Sequence[str]) -> Expr:
    """The key in *text*, with a :func:`placeholder` for each of the *operands*."""
    if not isinstance(text, str):
        raise ArgumentError(f"a key is an expression in a string, such as 'abs(x)', not a {type(text).__name__}.")
    shown = repr(text if len(text) <= 80 else f"{text[:77]}...")
    if len(text) > MAX_CHARACTERS:
        raise ArgumentError(f"the key {shown} has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}.")
    try:
        try:
            with contextlib.redirect_stdout(io.StringIO()), np.errstate(over="ignore"):
                parsed = _Parser()(text)
        except _MistakeError:
            raise
        except RecursionError:
            raise _MistakeError(_TOO_DEEP) from None
        except Exception as error:  # the parser raises many kinds
            reason = str(error).replace("unexpected end of input at end of input", "it ends too early")
            reason = textwrap.shorten(reason, 160) or "an operator stands where it cannot"
            raise _MistakeError(f"is no expression: {reason}") from error
        checker = _Checker(operands)
        key = checker.checked(parsed, depth=1, copies=1)
        if not checker.has_operand:
            raise _MistakeError("uses no operand")
    except _MistakeError as mistake:
        raise ArgumentError(f"the key {shown} {mistake}.") from mistake.__cause__
    return key


class _Parser(LoopyParser):
    """loopy reads ``3*x // 4`` as ``3*(x // 4)``, ``x**2 / 2`` as ``x**(2/2)`` and ``not x < 1`` as ``(not x) < 1``."""

    def __init__(self) -> None:
        self.depth = 0  # of parentheses
        self.whole: list[Expr] = []  # what stood in parentheses, and other expressions without an infix operator

    def parse_prefix(self, pstate: Any) -> Expr:
        if pstate.is_next(grammar._not):
            pstate.advance()
            return p.LogicalNot(self.parse_expression(pstate, grammar._PREC_LOGICAL_AND))
        if pstate.is_next(grammar._minus):
            pstate.advance()
            return _negative(self.parse_expression(pstate, grammar._PREC_UNARY))
        self.depth += 1
        _check_depth(self.depth)
        self.whole.append(super().parse_prefix(pstate))
        self.depth -= 1
        return self.whole[-1]

    def parse_postfix(self, pstate: Any, min_precedence: int, left_exp: Expr) -> tuple[Expr, bool]:
        def right(precedence: int) -> Expr:
            pstate.advance()
            return self.parse_expression(pstate, precedence)

        tag = pstate.next_tag()
        if tag is grammar._minus and min_precedence < grammar._PREC_PLUS:
            return p.Sum((left_exp, _negative(right(grammar._PREC_PLUS)))), True
        if tag is grammar._times and min_precedence < grammar._PREC_TIMES:
            return p.Product((left_exp, right(grammar._PREC_TIMES))), True
        if tag is grammar._bitwisexor and min_precedence <= grammar._PREC_BITWISE_OR:
            return self._unambiguous(p.BitwiseXor((left_exp, right(grammar._PREC_BITWISE_XOR + 1)))), True
        if tag is grammar._if and min_precedence < grammar._PREC_IF:
            condition = right(grammar._PREC_IF)
            pstate.expect(grammar._else)
            return p.If(condition, left_exp, right(grammar._PREC_COMMA)), True
        result, has_moved = super().parse_postfix(pstate, min_precedence, left_exp)
        return self._unambiguous(result) if has_moved else result, has_moved

    def _unambiguous(self, node: Expr) -> Expr:
        parts = parts_of(node)
        bare = [isinstance(e, p.Comparison) and not any(e is other for other in self.whole) for e in parts]
        if isinstance(node, p.Comparison) and bare[0]:
            raise _MistakeError("chains two comparisons. Join them with 'and', as in '1 < x and x < 3'")
        if isinstance(node, _BITWISE) and any(bare) and not all(map(_is_truth, parts)):
            raise _MistakeError("mixes a comparison with &, | or ^. Set parentheses, as in '(x & 1) == 0'")
        return node


def _is_truth(expr: Expr) -> bool:
    return all(map(_is_truth, expr.children)) if isinstance(expr, _BITWISE) else isinstance(expr, p.Comparison)


def _negative(expr: Expr) -> Expr:
    return -expr if p.is_constant(expr) else p.Product((-1, expr))


def _check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise _MistakeError(_TOO_DEEP)


class _Checker:
    def __init__(self, operands: Sequence[str]) -> None:
        self.operands, self.has_operand, self.size = list(operands), False, 0

    def checked(self, node: Expr, depth: int, copies: int) -> Expr:
        """*copies* says how often the generated source repeats this node."""
        _check_depth(depth)
        self.size += copies
        if self.size > MAX_SIZE:
            raise _MistakeError(f"is too large. The limit is {MAX_SIZE:,} terms, and those under ** count twice")
        if isinstance(node, int | float | complex | np.number):
            if isinstance(node, int) and not -(2**63) <= node < 2**64:
                raise _MistakeError("holds an integer of more than 64 bits. Write it as a float")
            return int(node) if isinstance(node, bool) else node
        if type(node) is p.Variable:
            if node.name not in self.operands:
                names = textwrap.shorten(", ".join(self.operands), 160)
                raise _MistakeError(f"uses '{node.name[:80]}'. Name it in operands, which is '{names}'")
            self.has_operand = True
            return placeholder(self.operands.index(node.name))
        if type(node) is p.Call and type(node.function) is p.Variable:
            node = _checked_call(node.function.name, node.parameters)
        elif type(node) not in (*_PARTS, *_CHAINS):
            raise _MistakeError("must be one number, computed from scalars. For several keys, pass a list of strings")
        parts = parts_of(node)
        while isinstance(node, _CHAINS) and type(parts[0]) is type(node):  # a long sum is not a deep one
            parts = (*parts[0].children, *parts[1:])
        is_power = isinstance(node, p.Power) or (isinstance(node, p.Call) and node.function.name == "pow")
        return with_parts(node, [self.checked(part, depth + 1, copies * (1 + is_power)) for part in parts])


def _checked_call(name: str, arguments: tuple[Expr, ...]) -> Expr:
    if name in _EXTREMES:
        if not 2 <= len(arguments) <= MAX_DEPTH:
            raise _MistakeError(f"gives {name} {len(arguments)} argument(s), and it takes from 2 to {MAX_DEPTH}")
        return _EXTREMES[name](arguments)
    if name not in ("if", "cse", *lp.PyOpenCLTarget().get_device_ast_builder().known_callables):
        raise _MistakeError(f"calls '{name[:80]}', which loopy does not know as a function of scalars")
    vector = re.fullmatch(r"make_[a-z]+(\d+)", name)
    if len(arguments) != (arity := int(vector[1]) if vector else _ARITIES.get(name, 1)):
        raise _MistakeError(f"gives {name} {len(arguments)} argument(s), and it takes {arity}")
    if name in ("if", "cse"):
        return p.If(*arguments) if name == "if" else p.Sum(arguments)
    return p.Call(p.Variable(name), arguments)
