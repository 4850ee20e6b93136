"""Add a product to an accumulator in one rounding, in C. OpenCL's compilers do that by themselves.

A C compiler is told not to: it would also fuse an operand that has to keep its serial value, and it might fuse a sum
for one candidate and not for its twin.
"""

from __future__ import annotations

from typing import Any

import loopy as lp
import numpy as np
import pymbolic.primitives as p
from constantdict import constantdict
from loopy.kernel.function_interface import ValueArgDescriptor
from loopy.symbolic import ResolvedFunction

from argred.compat.c_expressions import is_negation, operands
from argred.compat.c_registers import define
from argred.compat.expressions import Converted, Expr, nodes, transform

_NAMES = {np.dtype(np.float32): "fmaf", np.dtype(np.float64): "fma"}
_IS_QUICK = "#if defined(__FMA__) || defined(__ARM_FEATURE_FMA)"


def with_fused_sums(codegen_state: Any, insn: lp.Assignment) -> tuple[Any, lp.Assignment]:
    """The state and the statement with a call in the place of each ``target + a*b``, if the target is a temporary."""
    target, variable = insn.assignee, codegen_state.kernel.temporary_variables.get(insn.assignee_name)
    name = variable and _NAMES.get(variable.dtype.numpy_dtype)
    if not name or not any(_factors(node, target) for node in nodes(insn.expression, p.Sum)):
        return codegen_state, insn
    type_of, function = codegen_state.expression_to_code_mapper.infer_type, f"argred_{name}"

    def fused(node: Expr) -> Expr | None:
        factors = _factors(node, target)
        if not factors or any(type_of(factor) != variable.dtype for factor in factors):
            return None
        return p.Call(ResolvedFunction(function), (*(Converted(variable.dtype, e) for e in factors), target))

    head = f"#define {function}(a, b, c)"
    lines = _IS_QUICK, f"{head} __builtin_{name}(a, b, c)", "#else", f"{head} ((a) * (b) + (c))", "#endif"
    define(codegen_state, f"10_{function}", *lines)
    dtypes = constantdict(dict.fromkeys(range(-1, 3), variable.dtype))
    scalars = constantdict(dict.fromkeys(dtypes, ValueArgDescriptor()))
    table = {**codegen_state.callables_table, function: lp.ScalarCallable(function, dtypes, scalars, function)}
    return codegen_state.copy(callables_table=table), insn.copy(expression=transform(insn.expression, fused))


def _factors(expr: Expr, target: Expr) -> tuple[Expr, Expr] | None:
    """``a`` and ``b``, if *expr* is the sum of *target* and ``a*b``."""
    if not isinstance(expr, p.Sum) or len(expr.children) != 2 or target not in expr.children:
        return None
    term = expr.children[expr.children[0] == target]
    if isinstance(term, p.Power) and term.exponent == 2:
        return term.base, term.base
    if not isinstance(term, p.Product) or is_negation(term) or len(factors := operands(term)) < 2:
        return None
    return p.Product(tuple(factors[:-1])) if factors[2:] else factors[0], factors[-1]
