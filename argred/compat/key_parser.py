"""loopy's parser of expressions, with Python's precedences. It builds on private names of pymbolic's parser."""

from __future__ import annotations

from typing import Any

import pymbolic.parser as grammar
import pymbolic.primitives as p
from loopy.symbolic import LoopyParser

_BITWISE = (p.BitwiseAnd, p.BitwiseOr, p.BitwiseXor)


class BadKeyError(Exception):
    """A mistake in a key. The message continues the sentence "the key ..."."""


class KeyParser(LoopyParser):
    """Parses one key. It raises ``RecursionError`` for more than *max_depth* levels of parentheses.

    loopy reads ``3*x // 4`` as ``3*(x // 4)`` and ``not x < 1`` as ``(not x) < 1``.
    """

    def __init__(self, max_depth: int) -> None:
        self.levels_left = max_depth
        self.enclosed: list[Any] = []  # what stood in parentheses, and other expressions without an infix operator

    def parse_prefix(self, pstate: Any) -> Any:
        if pstate.is_next(grammar._not):
            pstate.advance()
            return p.LogicalNot(self.parse_expression(pstate, grammar._PREC_LOGICAL_AND))
        if pstate.is_next(grammar._minus):
            pstate.advance()
            return _negative(self.parse_expression(pstate, grammar._PREC_UNARY))
        if not self.levels_left:
            raise RecursionError
        self.levels_left -= 1
        self.enclosed.append(super().parse_prefix(pstate))
        self.levels_left += 1
        return self.enclosed[-1]

    def parse_postfix(self, pstate: Any, min_precedence: int, left_exp: Any) -> tuple[Any, bool]:
        def right(precedence: int) -> Any:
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

    def _unambiguous(self, node: Any) -> Any:
        """Return *node*, unless C and Python would read it differently."""

        def is_bare_comparison(part: Any) -> bool:
            return isinstance(part, p.Comparison) and not any(part is other for other in self.enclosed)

        if isinstance(node, p.Comparison) and is_bare_comparison(node.left):
            raise BadKeyError("chains two comparisons. Join them with 'and', as in '1 < x and x < 3'")
        if isinstance(node, _BITWISE) and any(map(is_bare_comparison, node.children)) and not _is_truth(node):
            raise BadKeyError("mixes a comparison with &, | or ^. Set parentheses, as in '(x & 1) == 0'")
        return node


def _is_truth(expr: Any) -> bool:
    return all(map(_is_truth, expr.children)) if isinstance(expr, _BITWISE) else isinstance(expr, p.Comparison)


def _negative(expr: Any) -> Any:
    return -expr if p.is_constant(expr) else p.Product((-1, expr))
