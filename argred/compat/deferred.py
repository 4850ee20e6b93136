"""Callables that run a pass later, from inside loopy's type inference. loopy has no hook for that.

Each pass is handed in as a function of a module, so that the unit pickles and has a key in loopy's caches.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import loopy as lp
import numpy as np
import pymbolic.primitives as p
from constantdict import constantdict
from loopy.preprocess import filter_reachable_callables
from loopy.translation_unit import CallablesInferenceContext
from pytools import UniqueNameGenerator

from argred.compat.callees import WithFields, adopt
from argred.compat.expressions import expressions_of, nodes
from argred.compat.kernel import RewrittenKernel
from argred.compat.targets import source_fingerprint

UnitPass = Callable[[lp.TranslationUnit], lp.TranslationUnit]


@dataclass(frozen=True, kw_only=True)
class _ContextWithEpilogue(CallablesInferenceContext):
    """A context that runs *epilogue* on the unit when inference ends. A callable, which sees no unit, returns it."""

    epilogue: UnitPass

    @classmethod
    def of(cls, context: CallablesInferenceContext, epilogue: UnitPass) -> CallablesInferenceContext:
        return cls(**{f.name: getattr(context, f.name) for f in fields(CallablesInferenceContext)}, epilogue=epilogue)

    def finish_program(self, t_unit: lp.TranslationUnit) -> lp.TranslationUnit:
        return self.epilogue(super().finish_program(t_unit))


@dataclass(frozen=True, init=False)
class Reservation(WithFields, lp.ScalarCallable):
    """Holds a callee's name in the table. A reduction that waits for that callee passes its flag through this.

    It does not depend on the reduction, so ``merge`` and ``fuse_kernels`` may take any two of one name for the same.
    ``fuse_kernels`` builds its result from loopy's own classes, so each inference of types ends with *restore*.
    """

    restore: UnitPass | None = None

    def __init__(self, name: str, **values: Any) -> None:
        flag = lp.to_loopy_type(np.bool_)
        super().__init__(name, **values | {"arg_id_to_dtype": constantdict({0: flag, -1: flag})})

    def is_type_specialized(self) -> bool:
        return False

    def with_types(self, arg_id_to_dtype: Any, clbl_inf_ctx: Any) -> Any:
        return self, _ContextWithEpilogue.of(clbl_inf_ctx, self.restore) if self.restore else clbl_inf_ctx

    def update_persistent_hash(self, key_hash: Any, key_builder: Any) -> None:
        # A fused unit may have lost the extended target, which else keeps versions of argred apart in loopy's caches.
        key_builder.rec(key_hash, (source_fingerprint(), *(getattr(self, field.name) for field in fields(self))))


@dataclass(frozen=True, init=False)
class AwaitingPreprocessing(WithFields, lp.CallableKernel):
    """A kernel that calls the reservations *reserved*, and goes through *outline* once the user's transforms are done.

    Preprocessing starts by dropping the callables that no kernel admits to calling, and then infers types. So if
    the reservations are gone when types are inferred, the transforms are done. If not, a user has asked for types.

    ``outline(kernel, callables, reserved, fresh_name)`` gives the new kernel, and adds its callees to *callables*.
    """

    reserved: frozenset[str]
    outline: Callable[..., lp.LoopKernel]

    def get_called_callables(self, callables_table: Any, recursive: bool = True) -> Any:
        table = {**callables_table, **{name: Reservation(name) for name in self.reserved}}
        return super().get_called_callables(constantdict(table), recursive) - self.reserved

    def is_type_specialized(self) -> bool:
        return False

    def with_types(self, arg_id_to_dtype: Any, clbl_inf_ctx: Any) -> Any:
        table = dict(clbl_inf_ctx.callables)
        if all(isinstance(table.get(name), Reservation) for name in self.reserved):
            return super().with_types(arg_id_to_dtype, clbl_inf_ctx)
        clbl = self.outlined(table, clbl_inf_ctx.clbl_name_gen)
        # A function that has moved into a callee would stay in the table without types, and fail in code generation.
        context = _ContextWithEpilogue.of(clbl_inf_ctx.copy(callables=table), filter_reachable_callables)
        return clbl.with_types(arg_id_to_dtype, context)

    def with_descrs(self, arg_id_to_descr: Any, clbl_inf_ctx: Any) -> Any:
        # inline_callable_kernel comes this way, and looks for the callee under its reserved name.
        table = dict(clbl_inf_ctx.callables)
        free = {name for name in self.reserved if isinstance(table.get(name), Reservation)}

        def fresh_name(name: str) -> str:
            name = name if name in free else clbl_inf_ctx.clbl_name_gen(name)
            free.discard(name)
            return name

        return self.outlined(table, fresh_name).with_descrs(arg_id_to_descr, clbl_inf_ctx.copy(callables=table))

    def outlined(self, callables: dict[Any, Any], fresh_name: Callable[[str], str]) -> lp.CallableKernel:
        """The kernel as a plain callable. Its callees go into *callables*."""
        kernel = self.outline(self.subkernel, callables, self.reserved, fresh_name)
        return lp.CallableKernel(kernel, self.arg_id_to_dtype, self.arg_id_to_descr)


def await_preprocessing(
    t_unit: lp.TranslationUnit, guard: Callable[..., lp.LoopKernel], outline: Callable[..., lp.LoopKernel]
) -> lp.TranslationUnit:
    """Make each kernel that calls a reservation a :class:`RewrittenKernel` in an :class:`AwaitingPreprocessing`."""
    table = dict(t_unit.callables_table)
    reserved = frozenset(name for name, clbl in table.items() if isinstance(clbl, Reservation))
    for name, clbl in table.items():
        if reserved and isinstance(clbl, lp.CallableKernel):
            calls = nodes(expressions_of(*clbl.subkernel.instructions), p.Call)
            if used := reserved.intersection(call.function.name for call in calls):
                kernel, types = RewrittenKernel.of(clbl.subkernel, guard), (clbl.arg_id_to_dtype, clbl.arg_id_to_descr)
                table[name] = AwaitingPreprocessing(kernel, *types, reserved=used, outline=outline)
    return t_unit.copy(callables_table=constantdict(table))


def outline_now(t_unit: lp.TranslationUnit) -> lp.TranslationUnit:
    """Cut out the callees that a unit from ``rewrite`` has reserved, without waiting for loopy's preprocessing."""
    table = {name: clbl for name, clbl in t_unit.callables_table.items() if not isinstance(clbl, Reservation)}
    for name, clbl in t_unit.callables_table.items():
        if isinstance(clbl, AwaitingPreprocessing):
            table[name] = clbl.outlined(table, UniqueNameGenerator(set(map(str, table))))
    return t_unit.copy(callables_table=constantdict(table))


def lacks_types(kernel: lp.LoopKernel) -> bool:
    """Is there an input without a type? The parameter of a domain needs none: it gets the index type."""
    return any(arg.dtype is None and arg.is_input and arg.name not in kernel.all_params() for arg in kernel.args)


@dataclass(frozen=True, init=False)
class AwaitingTypes(WithFields, lp.CallableKernel):
    """An entrypoint that goes through *then* as soon as its inputs have types, which may be at its first call.

    ``then(t_unit, name, *arguments)`` gives a pair, of which the first is the new unit.
    """

    then: Callable[..., tuple[lp.TranslationUnit, Any]]
    arguments: tuple[Any, ...]

    def with_types(self, arg_id_to_dtype: Any, clbl_inf_ctx: Any) -> Any:
        kernel = self.subkernel
        if lacks_types(kernel):
            inferred, context = super().with_types(arg_id_to_dtype, clbl_inf_ctx)
            if lacks_types(inferred.subkernel):
                return inferred, context
            # An array that is read after it is written counts as an input, and gets its type from the writer.
            kernel = kernel.copy(args=inferred.subkernel.args)
        table = constantdict({**clbl_inf_ctx.callables, kernel.name: lp.CallableKernel(kernel)})
        unit = lp.TranslationUnit(table, kernel.target, frozenset([kernel.name]))
        unit, _ = self.then(unit, kernel.name, *self.arguments)
        kernel, clbl_inf_ctx = adopt(unit, kernel.name, clbl_inf_ctx)
        return lp.CallableKernel(kernel).with_types(arg_id_to_dtype, clbl_inf_ctx)
