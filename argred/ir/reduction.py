"""The step form: a loopy reduction whose combine step is a callable kernel."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

import loopy as lp
import numpy as np
import pymbolic.primitives as p
from constantdict import constantdict
from loopy import to_loopy_type

from argred.compat.names import (
    ArrayArgDescriptor,
    MakeTupleCallable,
    ReductionOperation,
    ResolvedFunction,
    SubArrayRef,
    SumReductionOperation,
    ValueArgDescriptor,
    add_callable_to_table,
)
from argred.compat.targets import is_extended
from argred.dtypes import check_value_dtype
from argred.errors import ArgredError, instruction_error
from argred.ir.builder import Builder, empty_kernel
from argred.ir.expressions import Expr, truth
from argred.ordering import Candidate, Comparator

StepKind = Literal["step", "next", "beats"]


@dataclass(frozen=True, repr=False)
class ArgReduction(ReductionOperation):
    """Reduces ``(*keys, *indices, found)``. *origin* is the instruction that errors name."""

    comparator: Comparator
    n_indices: int
    origin: str

    def __str__(self) -> str:
        return f"argred_{self.comparator}"

    @property
    def arg_count(self) -> int:
        return self.comparator.n_keys + self.n_indices + 1

    def names(self, prefix: str) -> Candidate:
        return field_names(self.comparator.n_keys, self.n_indices, prefix)

    def result_dtypes(self, *dtypes: Any) -> Any:
        fields = Candidate.of(dtypes, self.comparator.n_keys)
        for key in fields.keys:
            if key is not None and not (self.comparator.less and key.numpy_dtype in (np.complex64, np.complex128)):
                check_value_dtype(key.numpy_dtype, f"instruction '{self.origin}'")
        for index in fields.indices:
            if index is not None and index.numpy_dtype.kind not in "iu":
                raise instruction_error(
                    self.origin,
                    f"the index of {self.comparator.function} has type {index.numpy_dtype}",
                    f"Write an integer expression after the value, as in {self.comparator.function}(i, a[i], i)",
                )
        return (*dtypes[:-1], to_loopy_type(np.bool_))

    def numpy_dtypes(self, dtypes: Iterable[Any]) -> Candidate:
        """The types of the result's fields, given loopy's types of the operand's."""
        less = self.comparator.less
        if less is not None and less.callee is None:
            raise instruction_error(
                self.origin,
                f"the ordering '{less.name}' is unknown",
                "Bind a comparison to it with argred.register_callable_kernel, or name it in orders=",
            )
        return Candidate.of([dtype.numpy_dtype for dtype in self.result_dtypes(*dtypes)], self.comparator.n_keys)

    def neutral_element(self, *dtypes: Any, callables_table: Any, target: Any) -> Any:
        dtypes = self.result_dtypes(*dtypes)
        make_tuple, _ = MakeTupleCallable(name="make_tuple").with_types(dict(enumerate(dtypes)), callables_table)
        name, callables_table = add_callable_to_table(callables_table, "make_tuple", make_tuple)
        return ResolvedFunction(name)(*self.comparator.nothing(self.numpy_dtypes(dtypes)).fields), callables_table

    def __call__(self, dtypes: Any, operand1: Any, operand2: Any, callables_table: Any, target: Any) -> Any:
        if not is_extended(target):  # it would not run the repairs
            problem = "the unit's target was replaced after it was rewritten"
            raise instruction_error(self.origin, problem, "Pass the unit to argred.rewrite once more")
        step, callables_table = add_step(callables_table, self.comparator, self.numpy_dtypes(dtypes), target)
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


class CountingSum(SumReductionOperation):
    """A sum in which true counts as 1. loopy's own would have the type bool."""

    def __str__(self) -> str:
        return "sum"

    def result_dtypes(self, *dtypes: Any) -> Any:
        return (to_loopy_type(np.int32),) if dtypes == (to_loopy_type(np.bool_),) else dtypes


def parse_reduction(name: str) -> UnrewrittenReduction | None:
    return UnrewrittenReduction(name) if name in ("nanargmin", "nanargmax") else None


class Step:
    """A base of the callables that :func:`add_step` makes."""


def is_step(name: object) -> bool:
    return re.match(r"argred_(nan)?arg(min|max)(_last)?_step_", str(name)) is not None


def add_step(
    callables: Any, comparator: Comparator, dtypes: Candidate, target: Any, kind: StepKind = "step"
) -> tuple[Expr, Any]:
    """Put the step for these types into a table of callables. Returns its function and the table.

    The kind "next" is a step whose new candidate has the larger index. "beats" only says whether the second
    of two real candidates wins.
    """
    step = _make_step(comparator, dtypes, target, target.index_dtype, kind)
    name = step.name
    while not isinstance(callables.get(name, step), Step):  # the user's
        name += "_"
    return ResolvedFunction(name), callables if name in callables else callables.set(name, step.with_name(name))


def by_address(scalar: Expr) -> SubArrayRef:
    if isinstance(scalar, SubArrayRef):
        return scalar
    return SubArrayRef((), scalar if isinstance(scalar, p.Subscript) else p.Subscript(scalar, ()))


def field_names(n_keys: int, n_indices: int, prefix: str = "") -> Candidate:
    def numbered(name: str, count: int) -> tuple[str, ...]:
        return tuple(f"{prefix}{name}{k if count > 1 else ''}" for k in range(count))

    return Candidate(numbered("value", n_keys), numbered("index", n_indices), f"{prefix}found")


def declare(b: Builder, prefix: str, dtypes: Candidate, shape: tuple[Expr, ...] = (), **options: Any) -> Candidate:
    names = field_names(len(dtypes.keys), len(dtypes.indices), f"{prefix}_")
    return names.map(lambda name, dtype: b.temporary(name, dtype, shape, **options), dtypes)


@dataclass(frozen=True)
class _Judge:
    b: Builder
    comparator: Comparator

    def name(self, score: Expr) -> Expr:
        return self.b.let("score", score, np.int32)

    def flag(self, condition: Expr) -> Expr:
        return self.b.let("displaces", condition, np.bool_)

    def ask(self, condition: Expr, a: Sequence[Expr], b: Sequence[Expr]) -> Expr:
        assert self.comparator.less is not None
        verdict, answer = self.b.let("is_less", 0, np.int32), self.b.temporary("answer", None)
        with self.b.when(self.b.let("can_ask", condition, np.bool_), "asks"):
            call = ResolvedFunction(self.comparator.less.callee.name)(*a, *b)
            self.b.emit(lp.CallInstruction, (by_address(answer),), call, name="ask")
            self.b.assign(verdict, p.If(truth(answer), 1, 0))
        return verdict


def keep_winner(
    b: Builder,
    comparator: Comparator,
    dtypes: Candidate,
    out: Candidate,
    best: Candidate,
    new: Candidate,
    *,
    ascending: bool,
    eager: bool = False,
) -> None:
    """Emit ``out = new if new wins else best``."""
    condition = comparator.replaces(new, best, dtypes, _Judge(b, comparator), ascending=ascending, eager=eager)
    wins = b.let("wins", condition, np.bool_)
    for target, yes, no in zip(out.fields[:-1], new.fields, best.fields, strict=False):
        b.assign(target, p.If(wins, yes, no))
    b.assign(out.found, p.LogicalOr((wins, best.found)))


class _Step(Step, lp.CallableKernel):
    """It is made for its types. loopy would copy it for each call, and then mix up the copies' names."""

    def with_types(self, arg_id_to_dtype: Any, clbl_inf_ctx: Any) -> Any:
        return self, clbl_inf_ctx

    with_descrs = with_types


@lru_cache(maxsize=256)
def _make_step(comparator: Comparator, dtypes: Candidate, target: Any, index_dtype: Any, kind: StepKind) -> Any:
    verdict = kind == "beats"
    best, new, out = (
        field_names(comparator.n_keys, len(dtypes.indices), prefix).map(p.Variable)
        for prefix in ("best_", "new_", "out_")
    )
    passed = slice(-1 if verdict else None)
    inputs = [pair for one in (best, new) for pair in zip(one.fields[passed], dtypes.fields, strict=False)]
    outputs = (
        [(p.Variable("new_wins"), np.dtype(np.int32))] if verdict else list(zip(out.fields, dtypes.fields, strict=True))
    )
    args: list[Any] = [lp.ValueArg(variable.name, dtype) for variable, dtype in inputs]
    args += [
        lp.ArrayArg(v.name, dtype, shape=(), address_space=lp.AddressSpace.PRIVATE, is_input=False, is_output=True)
        for v, dtype in outputs
    ]
    words = [f"argred_{comparator}_{kind}", *(dtype.name for dtype in dtypes.fields[:-1])]
    if not comparator.is_plain:
        words += ["by", f"{comparator.n_keys}_keys", *([comparator.less.callee.name] if comparator.less else [])]
    state = lp.KernelState.INITIAL if comparator.less else lp.KernelState.CALLS_RESOLVED
    b = Builder(empty_kernel("_".join(words), args, target=target, index_dtype=index_dtype, state=state))
    if verdict:
        b.assign(outputs[0][0], comparator.verdict(new, best, dtypes, _Judge(b, comparator)))
    else:
        keep_winner(b, comparator, dtypes, out, best, new, ascending=kind == "next", eager=kind == "next")
    if comparator.less:
        return comparator.less.callee.called_from(b.finish())
    arg_ids = [*range(len(inputs)), *range(-1, -1 - len(outputs), -1)]
    descr = ArrayArgDescriptor((), lp.AddressSpace.PRIVATE, ())
    return _Step(
        b.finish(),
        constantdict({key: arg.dtype for key, arg in zip(arg_ids, args, strict=True)}),
        constantdict({key: descr if key < 0 else ValueArgDescriptor() for key in arg_ids}),
    )
