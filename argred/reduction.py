"""The step form: a loopy reduction whose combine step is a callable kernel."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import loopy as lp
import numpy as np
import pymbolic.primitives as p
from constantdict import constantdict
from loopy.kernel.function_interface import ArrayArgDescriptor, ValueArgDescriptor
from loopy.library.function import MakeTupleCallable
from loopy.library.reduction import ReductionOperation
from loopy.symbolic import ResolvedFunction, SubArrayRef
from loopy.translation_unit import add_callable_to_table
from loopy.types import to_loopy_type

from argred.builder import Builder, empty_kernel
from argred.errors import ArgredError, instruction_error
from argred.expressions import Expr
from argred.ordering import Candidate, Ordering, check_value_dtype


@dataclass(frozen=True, repr=False)
class ArgReduction(ReductionOperation):
    """Reduces ``(value, *indices, found)``. *origin* is the instruction that errors name."""

    ordering: Ordering
    n_indices: int
    origin: str

    def __str__(self) -> str:
        return f"argred_{self.ordering}"

    @property
    def arg_count(self) -> int:
        return self.n_indices + 2

    def result_dtypes(self, *dtypes: Any) -> Any:
        value, *indices, _ = dtypes
        if value is not None:
            check_value_dtype(value.numpy_dtype, f"instruction '{self.origin}'")
        for index in indices:
            if index is not None and index.numpy_dtype.kind not in "iu":
                raise instruction_error(
                    self.origin,
                    f"the index of {self.ordering.function} has type {index.numpy_dtype}",
                    f"Write an integer expression after the value, as in {self.ordering.function}(i, a[i], i)",
                )
        return (value, *indices, to_loopy_type(np.bool_))

    def neutral_element(self, *dtypes: Any, callables_table: Any, target: Any) -> Any:
        dtypes = self.result_dtypes(*dtypes)
        make_tuple, _ = MakeTupleCallable(name="make_tuple").with_types(dict(enumerate(dtypes)), callables_table)
        name, callables_table = add_callable_to_table(callables_table, "make_tuple", make_tuple)
        nothing = self.ordering.nothing([dtype.numpy_dtype for dtype in dtypes])
        return ResolvedFunction(name)(*nothing.fields), callables_table

    def __call__(self, dtypes: Any, operand1: Any, operand2: Any, callables_table: Any, target: Any) -> Any:
        if not hasattr(target, "base"):  # see finishing.py
            problem = "the unit's target was replaced after it was rewritten"
            raise instruction_error(self.origin, problem, "Pass the unit to argred.rewrite once more")
        numpy_dtypes = tuple(dtype.numpy_dtype for dtype in self.result_dtypes(*dtypes))
        step, callables_table = add_step(callables_table, self.ordering, numpy_dtypes, target)
        return step(*operand1, *operand2), callables_table


@dataclass(frozen=True, repr=False)
class UnrewrittenReduction(ReductionOperation):
    """What loopy's parser makes of ``nanargmin`` and ``nanargmax``."""

    function: str

    def __str__(self) -> str:
        return self.function

    @property
    def arg_count(self) -> int:
        return 2

    def result_dtypes(self, *dtypes: Any) -> Any:
        return dtypes

    def neutral_element(self, *args: Any, **kwargs: Any) -> Any:
        raise ArgredError(
            f"{self.function} needs argred. Use argred.make_kernel, or pass the kernel to argred.rewrite."
        )

    __call__ = neutral_element


def parse_reduction(name: str) -> UnrewrittenReduction | None:
    return UnrewrittenReduction(name) if name in ("nanargmin", "nanargmax") else None


def is_step(name: object) -> bool:
    return re.match(r"argred_(nan)?arg(min|max)(_last)?_step_", str(name)) is not None


def add_step(callables: Any, ordering: Ordering, dtypes: tuple[np.dtype, ...], target: Any) -> tuple[Expr, Any]:
    """Put the step for these types into a table of callables. Returns its function and the table."""
    step = _make_step(ordering, dtypes, target, target.index_dtype)
    return ResolvedFunction(step.name), callables if step.name in callables else callables.set(step.name, step)


def by_address(scalar: Expr) -> SubArrayRef:
    if isinstance(scalar, SubArrayRef):
        return scalar
    return SubArrayRef((), scalar if isinstance(scalar, p.Subscript) else p.Subscript(scalar, ()))


def field_names(n_indices: int, prefix: str = "") -> list[str]:
    indices = ["index"] if n_indices == 1 else [f"index{k}" for k in range(n_indices)]
    return [prefix + name for name in ("value", *indices, "found")]


def declare(b: Builder, prefix: str, dtypes: Sequence[Any], shape: tuple[Expr, ...] = (), **options: Any) -> Candidate:
    names = field_names(len(dtypes) - 2, f"{prefix}_")
    return Candidate.of([b.temporary(n, dtype, shape, **options) for n, dtype in zip(names, dtypes, strict=True)])


def keep_winner(
    b: Builder, ordering: Ordering, dtype: np.dtype, out: Candidate, best: Candidate, new: Candidate, *, ascending: bool
) -> None:
    """Emit ``out = new if new wins else best``."""
    wins = b.let("wins", ordering.replaces(new, best, dtype, ascending=ascending), np.bool_)
    for target, yes, no in zip(out.fields[:-1], new.fields, best.fields, strict=False):
        b.assign(target, p.If(wins, yes, no))
    b.assign(out.found, p.LogicalOr((wins, best.found)))


class _Step(lp.CallableKernel):
    """It is made for its types. loopy would copy it for each call, and then mix up the copies' names."""

    def with_types(self, arg_id_to_dtype: Any, clbl_inf_ctx: Any) -> Any:
        return self, clbl_inf_ctx

    with_descrs = with_types


@lru_cache(maxsize=256)
def _make_step(ordering: Ordering, dtypes: tuple[np.dtype, ...], target: Any, index_dtype: Any) -> lp.CallableKernel:
    best, new, out = (field_names(len(dtypes) - 2, prefix) for prefix in ("best_", "new_", "out_"))
    args: list[Any] = [lp.ValueArg(name, dtype) for name, dtype in zip(best + new, 2 * dtypes, strict=True)]
    args += [
        lp.ArrayArg(name, dtype, shape=(), address_space=lp.AddressSpace.PRIVATE, is_input=False, is_output=True)
        for name, dtype in zip(out, dtypes, strict=True)
    ]
    name = "_".join([f"argred_{ordering}_step", *(dtype.name for dtype in dtypes[:-1])])
    b = Builder(empty_kernel(name, args, target=target, index_dtype=index_dtype, state=lp.KernelState.CALLS_RESOLVED))
    candidates = (Candidate.of([p.Variable(name) for name in names]) for names in (out, best, new))
    keep_winner(b, ordering, dtypes[0], *candidates, ascending=False)
    arg_ids = [*range(2 * len(dtypes)), *range(-1, -1 - len(dtypes), -1)]
    descr = ArrayArgDescriptor((), lp.AddressSpace.PRIVATE, ())
    return _Step(
        b.finish(),
        constantdict({key: arg.dtype for key, arg in zip(arg_ids, args, strict=True)}),
        constantdict({key: descr if key < 0 else ValueArgDescriptor() for key in arg_ids}),
    )
