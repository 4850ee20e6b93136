"""Turn the text of a key into an expression, and check it against what a key may hold."""

from __future__ import annotations

import contextlib
import io
import re
import textwrap
from collections.abc import Sequence
from typing import Any

import loopy as lp
import numpy as np
import pymbolic.primitives as p
from pymbolic.mapper import IdentityMapper

from argred.compat.key_parser import BadKeyError, KeyParser
from argred.errors import ArgumentError
from argred.ir.expressions import Expr

MAX_CHARACTERS = 4096
MAX_DEPTH = 100
MAX_SIZE = 1024  # operands, numbers and operations

_TOO_DEEP = f"is nested too deeply. The limit is {MAX_DEPTH} levels"
_ARITIES = {"atan2": 2, "clamp": 3, "copysign": 2, "dot": 2, "fmax": 2, "fmin": 2, "if": 3, "pow": 2}
_EXTREMES = {"max": p.Max, "maximum": p.Max, "min": p.Min, "minimum": p.Min}
_CHAINS = (p.Sum, p.Product, p.LogicalAnd, p.LogicalOr, p.BitwiseAnd, p.BitwiseOr, p.BitwiseXor)
_OPERATORS = (
    *_CHAINS, p.Quotient, p.FloorDiv, p.Remainder, p.Power, p.LeftShift, p.RightShift, p.LogicalNot, p.BitwiseNot,
    p.Comparison, p.If,
)  # fmt: skip


def placeholder(position: int) -> p.Variable:
    """The variable that stands for an operand in a key. Unlike the user's name, it cannot clash with a function's."""
    return p.Variable(f"@{position}")


def parse_key(text: Any, operands: Sequence[str]) -> Expr:
    """Parse the key in *text* into an expression, with a :func:`placeholder` for each of the *operands*."""
    if not isinstance(text, str):
        raise ArgumentError(f"a key is an expression in a string, such as 'abs(x)', not a {type(text).__name__}.")
    shown = repr(text if len(text) <= 80 else f"{text[:77]}...")
    if len(text) > MAX_CHARACTERS:
        raise ArgumentError(f"the key {shown} has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}.")
    try:
        try:
            with contextlib.redirect_stdout(io.StringIO()), np.errstate(over="ignore"):
                parsed = KeyParser(MAX_DEPTH)(text)
        except BadKeyError:
            raise
        except RecursionError:
            raise BadKeyError(_TOO_DEEP) from None
        except Exception as error:  # the parser raises many kinds
            reason = str(error).replace("unexpected end of input at end of input", "it ends too early")
            reason = textwrap.shorten(reason, 160) or "an operator stands where it cannot"
            raise BadKeyError(f"is no expression: {reason}") from error
        checker = _KeyChecker(operands)
        key = checker.rec(parsed, depth=1, copies=1)
        if not checker.has_operand:
            raise BadKeyError("uses no operand")
    except BadKeyError as mistake:
        raise ArgumentError(f"the key {shown} {mistake}.") from mistake.__cause__
    return key


class _KeyChecker(IdentityMapper):
    """Refuses whatever a key may not hold, and puts placeholders in the place of the operands."""

    def __init__(self, operands: Sequence[str]) -> None:
        self.operands, self.has_operand, self.size = list(operands), False, 0

    def map_call(self, call: p.Call, depth: int, copies: int) -> Expr:
        """Check the arguments only, since the function's name is no operand."""
        return p.Call(call.function, tuple([self.rec(argument, depth, copies) for argument in call.parameters]))

    def rec(self, node: Expr, depth: int, copies: int) -> Expr:
        """Check a node at this *depth*, which the generated source repeats *copies* times."""
        if depth > MAX_DEPTH:
            raise BadKeyError(_TOO_DEEP)
        self.size += copies
        if self.size > MAX_SIZE:
            raise BadKeyError(f"is too large. The limit is {MAX_SIZE:,} terms, and those under ** count twice")
        if isinstance(node, int | float | complex | np.number):
            if isinstance(node, int) and not -(2**63) <= node < 2**64:
                raise BadKeyError("holds an integer of more than 64 bits. Write it as a float")
            return int(node) if isinstance(node, bool) else node
        if type(node) is p.Variable:
            if node.name not in self.operands:
                names = textwrap.shorten(", ".join(self.operands), 160)
                raise BadKeyError(f"uses '{node.name[:80]}'. Name it in operands, which is '{names}'")
            self.has_operand = True
            return placeholder(self.operands.index(node.name))
        if type(node) is p.Call and type(node.function) is p.Variable:
            node = _checked_call(node.function.name, node.parameters)
        elif type(node) not in _OPERATORS:
            raise BadKeyError("must be one number, computed from scalars. For several keys, pass a list of strings")
        while isinstance(node, _CHAINS) and type(node.children[0]) is type(node):  # a long sum is not a deep one
            node = type(node)((*node.children[0].children, *node.children[1:]))
        is_power = isinstance(node, p.Power) or (isinstance(node, p.Call) and node.function.name == "pow")
        return self(node, depth + 1, copies * (1 + is_power))


def _checked_call(name: str, arguments: tuple[Expr, ...]) -> Expr:
    """Check a call's name and the number of its arguments, and return the node that stands for it."""
    if name in _EXTREMES:
        if not 2 <= len(arguments) <= MAX_DEPTH:
            raise BadKeyError(f"gives {name} {len(arguments)} argument(s), and it takes from 2 to {MAX_DEPTH}")
        return _EXTREMES[name](arguments)
    if name not in ("if", "cse", *lp.PyOpenCLTarget().get_device_ast_builder().known_callables):
        raise BadKeyError(f"calls '{name[:80]}', which loopy does not know as a function of scalars")
    vector = re.fullmatch(r"make_[a-z]+(\d+)", name)
    if len(arguments) != (arity := int(vector[1]) if vector else _ARITIES.get(name, 1)):
        raise BadKeyError(f"gives {name} {len(arguments)} argument(s), and it takes {arity}")
    if name in ("if", "cse"):
        return p.If(*arguments) if name == "if" else p.Sum(arguments)
    return p.Call(p.Variable(name), arguments)
