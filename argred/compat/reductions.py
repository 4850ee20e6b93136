"""argred's reduction operations, and the instruction that holds one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import loopy as lp
import numpy as np
import pymbolic.primitives as p
from loopy.library.function import MakeTupleCallable
from loopy.library.reduction import (
    ArgExtOp,
    ArgMaxReductionOperation,
    ArgMinReductionOperation,
    ReductionOperation,
    SumReductionOperation,
)
from loopy.symbolic import ResolvedFunction
from loopy.translation_unit import add_callable_to_table

from argred.compat.expressions import Expr
from argred.errors import ArgredError

#: ``combine(rules, dtypes, old, new, callables, target)`` gives a reduction's call and the new table of callables.
Combine = Callable[..., tuple[Expr, Any]]


@dataclass(frozen=True, repr=False)
class StepReduction(ReductionOperation):
    """A reduction of tuples, which loopy realises as a loop around a call.

    *rules* has the number of fields (``n_fields``), their types (``result_dtypes``) and their first values
    (``neutral_element``). *combine* is a function of a module, so that it pickles.
    """

    rules: Any
    combine: Combine

    def __str__(self) -> str:
        return str(self.rules)

    @property
    def arg_count(self) -> int:
        return self.rules.n_fields

    def result_dtypes(self, *dtypes: Any) -> Any:
        return self.rules.result_dtypes(dtypes)

    def neutral_element(self, *dtypes: Any, callables_table: Any, target: Any) -> Any:
        dtypes = self.result_dtypes(*dtypes)
        make_tuple, _ = MakeTupleCallable(name="make_tuple").with_types(dict(enumerate(dtypes)), callables_table)
        name, callables_table = add_callable_to_table(callables_table, "make_tuple", make_tuple)
        return ResolvedFunction(name)(*self.rules.neutral_element(dtypes)), callables_table

    def __call__(self, dtypes: Any, operand1: Any, operand2: Any, callables_table: Any, target: Any) -> Any:
        return self.combine(self.rules, dtypes, operand1, operand2, callables_table, target)


@dataclass(frozen=True, repr=False)
class UnrewrittenReduction(ReductionOperation):
    """What loopy's parser makes of ``nanargmin`` and ``nanargmax``. It would otherwise take them for functions."""

    function: str
    arg_count = 2

    def __str__(self) -> str:
        return self.function

    def result_dtypes(self, *dtypes: Any) -> Any:
        return dtypes

    def neutral_element(self, *args: Any, **kwargs: Any) -> Any:
        raise ArgredError(
            f"{self.function} needs argred. Use argred.make_kernel, or pass the kernel to argred.rewrite."
        )

    __call__ = neutral_element


#: The operations that loopy's parser makes of the four arg functions.
ParsedArgOperation = ArgMinReductionOperation | ArgMaxReductionOperation | UnrewrittenReduction


def parse_reduction(name: str) -> UnrewrittenReduction | None:
    """The hook for :func:`loopy.register_reduction_parser`."""
    return UnrewrittenReduction(name) if name in ("nanargmin", "nanargmax") else None


def has_realized_arg_reductions(t_unit: lp.TranslationUnit) -> bool:
    """Has loopy turned an ``argmin`` or an ``argmax`` of this unit into its own loop?"""
    return any(isinstance(key, ArgExtOp) for key in t_unit.callables_table)


class CountingSum(SumReductionOperation):
    """A sum in which true counts as 1. loopy's own would have the type bool."""

    def __str__(self) -> str:
        return "sum"

    def result_dtypes(self, *dtypes: Any) -> Any:
        return (lp.to_loopy_type(np.int32),) if dtypes == (lp.to_loopy_type(np.bool_),) else dtypes


@p.expr_dataclass(init=False)
class _Uncalled(lp.Reduction):
    mapper_method = "map_reduction"
    function = None


class SiteInstruction(lp.CallInstruction):
    """Assigns the results of a tuple reduction.

    loopy's inliner and its ``l.auto`` tag ask each ``CallInstruction`` for the function that it calls, and fail on a
    reduction. This one's reduction answers *None*.
    """

    def __init__(self, assignees: Any, expression: Expr, *args: Any, **kwargs: Any) -> None:
        if type(expression) is lp.Reduction:
            expression = _Uncalled(
                expression.operation, expression.inames, expression.expr, expression.allow_simultaneous
            )
        super().__init__(assignees, expression, *args, **kwargs)
