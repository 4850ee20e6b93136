"""Reading and replacing the expressions of instructions."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import loopy as lp
import pymbolic.primitives as p

from argred.ir.builder import Instruction
from argred.ir.expressions import Expr, substitute, transform


def expressions_of(*instructions: Instruction) -> tuple[Expr, ...]:
    """The predicates, the targets and the right sides of these instructions."""
    found: list[Expr] = []
    for insn in instructions:
        found += insn.predicates
        found += (*insn.assignees, insn.expression) if isinstance(insn, lp.MultiAssignmentBase) else ()
    return tuple(found)


def transform_instructions(kernel: lp.LoopKernel, replace: Callable[[Expr], Expr | None]) -> lp.LoopKernel:
    """*kernel* with :func:`~argred.ir.expressions.transform` applied to every expression of its instructions."""
    instructions = [i.with_transformed_expressions(lambda e: transform(e, replace)) for i in kernel.instructions]
    return kernel.copy(instructions=instructions)


def with_renamed(insn: Instruction, names: Mapping[str, str]) -> Instruction:
    """*insn* with new names for variables and loops."""
    variables = {old: p.Variable(new) for old, new in names.items()}
    insn = insn.with_transformed_expressions(lambda e: substitute(e, variables))
    return insn.copy(within_inames=frozenset(names.get(name, name) for name in insn.within_inames))
