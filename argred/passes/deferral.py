"""Outlining waits until the user's transforms are done.

loopy's transforms cannot see into a callee, and most of them fail on the slices that a call passes. So
``rewrite`` only sets a reduction's loops aside, and loopy's preprocessing cuts the callee out. Until then, and
wherever a transform has made a callee impossible, the reduction is a correct one in the step form.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, fields, replace
from typing import Any

import loopy as lp
import numpy as np
import pymbolic.primitives as p
from constantdict import constantdict
from loopy import to_loopy_type
from pytools import UniqueNameGenerator

from argred.compat.kernel import RewrittenKernel
from argred.compat.names import (
    CallablesInferenceContext,
    ResolvedFunction,
    apply_single_writer_dependency_heuristic,
    filter_reachable_callables,
)
from argred.compat.targets import with_extended_target
from argred.ir.expressions import Expr, nodes, transform
from argred.ir.sites import Site, is_site
from argred.mappers import expressions_of
from argred.passes.isolation import isolate, restore_bounds
from argred.passes.outlining import can_outline, innermost_first, outline_reductions
from argred.passes.repairs import finish


def set_aside(t_unit: lp.TranslationUnit, name: str, ids: Collection[str]) -> lp.TranslationUnit:
    """Reserve a callee for each of the reductions *ids* in the kernel *name* that allows one.

    Before::

        v[i], ix[i], found = reduce(argred_argmin, j, a[i, j], j, 1)

    After::

        v[i], ix[i], found = reduce(argred_argmin, j_5c1e80, a[i, j_5c1e80], j_5c1e80, argred_argmin(1))
    """
    kernel, table = t_unit[name], dict(t_unit.callables_table)
    chosen = [i for i in innermost_first(kernel, ids) if can_outline(Site(kernel, kernel.id_to_insn[i]), table)]
    # Some transforms fail on a resolved call, and loopy resolves a kernel's calls only once.
    call = p.Variable if kernel.state < lp.KernelState.CALLS_RESOLVED else ResolvedFunction
    for insn_id in chosen:
        site = Site(kernel, kernel.id_to_insn[insn_id])
        taken = {*kernel.all_variable_names(), *(str(n) for n, c in table.items() if not isinstance(c, Reservation))}
        function = UniqueNameGenerator(taken)(f"argred_{site.comparator}")
        table[function] = Reservation(function)
        *operands, found = site.insn.expression.expr
        marked = replace(site.insn.expression, expr=(*operands, call(function)(found)))
        kernel = kernel.copy(
            instructions=[i.copy(expression=marked) if i is site.insn else i for i in kernel.instructions]
        )
    kernel = isolate(kernel, chosen)
    return with_outliners(t_unit.copy(callables_table=constantdict(table)).with_kernel(kernel))


class Reservation(lp.ScalarCallable):
    """Holds a callee's name in the table. A reduction that waits for that callee passes its flag through this.

    It does not depend on the reduction, so ``merge`` and ``fuse_kernels`` may take any two of one name for the same.
    """

    def __init__(self, name: str, **fields: Any) -> None:
        flag = to_loopy_type(np.bool_)
        super().__init__(name, **fields | {"arg_id_to_dtype": constantdict({0: flag, -1: flag})})

    def is_type_specialized(self) -> bool:
        return False

    def with_types(self, arg_id_to_dtype: Any, clbl_inf_ctx: Any) -> Any:
        return self, _Restoring.of(clbl_inf_ctx)


class _Context(CallablesInferenceContext):
    """A callable that takes part in one of loopy's inference passes may hand back a context that ends the pass."""

    @classmethod
    def of(cls, context: CallablesInferenceContext) -> CallablesInferenceContext:
        return cls(**{field.name: getattr(context, field.name) for field in fields(context)})


class _Restoring(_Context):
    """``fuse_kernels`` builds its result from loopy's own classes. The next inference of types gives it ours back."""

    def finish_program(self, t_unit: lp.TranslationUnit) -> lp.TranslationUnit:
        return with_outliners(with_extended_target(super().finish_program(t_unit), repair=finish))


class _Tidying(_Context):
    """A function that has moved into a callee would stay in the table without types, and fail in code generation."""

    def finish_program(self, t_unit: lp.TranslationUnit) -> lp.TranslationUnit:
        return filter_reachable_callables(super().finish_program(t_unit))


def with_outliners(t_unit: lp.TranslationUnit) -> lp.TranslationUnit:
    """Make sure that each kernel which calls a reservation will cut its callees out."""
    table = dict(t_unit.callables_table)
    reserved = {name for name, clbl in table.items() if isinstance(clbl, Reservation)}
    for name, clbl in table.items():
        if reserved and isinstance(clbl, lp.CallableKernel):
            calls = nodes(tuple(e for insn in clbl.subkernel.instructions for e in expressions_of(insn)), p.Call)
            if used := frozenset(reserved).intersection(call.function.name for call in calls):
                kernel = RewrittenKernel.of(clbl.subkernel)
                table[name] = _Outliner(kernel, clbl.arg_id_to_dtype, clbl.arg_id_to_descr, reserved=used)
    return t_unit.copy(callables_table=constantdict(table))


def outline_now(t_unit: lp.TranslationUnit) -> lp.TranslationUnit:
    """Cut out every callee that is reserved."""
    waiting = with_outliners(t_unit).callables_table
    table = {name: clbl for name, clbl in waiting.items() if not isinstance(clbl, Reservation)}
    for name, clbl in waiting.items():
        if isinstance(clbl, _Outliner):
            outlined, table = clbl.outlined(table, UniqueNameGenerator(set(map(str, table))))
            table[name] = outlined
    return t_unit.copy(callables_table=constantdict(table))


@dataclass(frozen=True, init=False)
class _Outliner(lp.CallableKernel):
    """A kernel that calls the reservations *reserved*.

    Preprocessing starts by dropping the callables that no kernel admits to calling, and then infers types. So if
    the reservations are gone when types are inferred, the transforms are done. If not, a user has asked for types.
    """

    reserved: frozenset[str]

    def __init__(self, subkernel: lp.LoopKernel, *args: Any, reserved: frozenset[str], **fields: Any) -> None:
        super().__init__(subkernel, *args, **fields)
        object.__setattr__(self, "reserved", reserved)

    def get_called_callables(self, callables_table: Any, recursive: bool = True) -> Any:
        table = {**callables_table, **{name: Reservation(name) for name in self.reserved}}
        return super().get_called_callables(constantdict(table), recursive) - self.reserved

    def is_type_specialized(self) -> bool:
        return False

    def with_types(self, arg_id_to_dtype: Any, clbl_inf_ctx: Any) -> Any:
        if all(isinstance(clbl_inf_ctx.callables.get(name), Reservation) for name in self.reserved):
            return super().with_types(arg_id_to_dtype, clbl_inf_ctx)
        clbl, table = self.outlined(clbl_inf_ctx.callables, clbl_inf_ctx.clbl_name_gen)
        return clbl.with_types(arg_id_to_dtype, _Tidying.of(clbl_inf_ctx.copy(callables=table)))

    def with_descrs(self, arg_id_to_descr: Any, clbl_inf_ctx: Any) -> Any:
        """``inline_callable_kernel`` comes this way, and looks for the callee under its reserved name."""
        free = {name for name in self.reserved if isinstance(clbl_inf_ctx.callables.get(name), Reservation)}

        def fresh_name(name: str) -> str:
            name = name if name in free else clbl_inf_ctx.clbl_name_gen(name)
            free.discard(name)
            return name

        clbl, table = self.outlined(clbl_inf_ctx.callables, fresh_name)
        return clbl.with_descrs(arg_id_to_descr, clbl_inf_ctx.copy(callables=table))

    def outlined(self, callables: Any, fresh_name: Any) -> tuple[lp.CallableKernel, dict[Any, Any]]:
        """The kernel as a plain callable, and *callables* with its callees."""

        def unmarked(node: Expr) -> Expr | None:
            is_mark = isinstance(node, p.Call) and node.function.name in self.reserved
            return transform(node.parameters[0], unmarked) if is_mark else None

        kernel = restore_bounds(apply_single_writer_dependency_heuristic(lp.expand_subst(self.subkernel)))
        ids = [i.id for i in kernel.instructions if is_site(i) and unmarked(i.expression.expr[-1]) is not None]
        instructions = [i.with_transformed_expressions(lambda e: transform(e, unmarked)) for i in kernel.instructions]
        kernel, table = kernel.copy(instructions=instructions), dict(callables)
        if kernel.state < lp.KernelState.PREPROCESSED:
            kernel, table = outline_reductions(kernel, table, ids, fresh_name)
        return lp.CallableKernel(kernel, self.arg_id_to_dtype, self.arg_id_to_descr), table
