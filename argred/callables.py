"""Building and registering callees."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import loopy as lp
import pymbolic.primitives as p
from constantdict import constantdict
from pytools import UniqueNameGenerator

from argred.compat.names import (
    ResolvedFunction,
    _preprocess_single_kernel,
    apply_single_writer_dependency_heuristic,
    filter_reachable_callables,
    get_kw_pos_association,
    rename_resolved_functions_in_a_single_kernel,
    resolve_callables,
)
from argred.compat.targets import is_extended
from argred.errors import instruction_error
from argred.ir.reduction import Step
from argred.ir.sites import Site, expand_to_loop, site_ids


@dataclass(frozen=True, init=False)
class Callee(lp.ScalarCallable):
    """A callable kernel that loopy's transforms leave alone.

    loopy applies a transform to every ``CallableKernel`` of a unit, and fails in those that lack the
    iname or the argument. So a callee poses as a scalar function, and turns into a
    ``CallableKernel`` in the last step of preprocessing, when loopy describes its arguments.

    *kernel* may call the callables in *helpers*. *outlined* marks a kernel that is one reduction.
    *fingerprint* tells a user's kernel from others that were registered under its name.
    """

    arg_id_to_dtype: Any
    kernel: lp.LoopKernel
    helpers: Any
    outlined: bool
    fingerprint: str
    becomes: ClassVar[Any] = lp.CallableKernel

    def __init__(
        self,
        name: str,
        kernel: lp.LoopKernel,
        helpers: Mapping[Any, Any],
        outlined: bool = False,
        fingerprint: str = "",
        arg_id_to_dtype: Any = None,
        arg_id_to_descr: Any = None,
        name_in_target: str | None = None,
    ) -> None:
        super().__init__(name, arg_id_to_dtype, arg_id_to_descr, name_in_target)
        object.__setattr__(self, "kernel", kernel)
        object.__setattr__(self, "helpers", constantdict(helpers))
        object.__setattr__(self, "outlined", outlined)
        object.__setattr__(self, "fingerprint", fingerprint)

    def unit(self, target: Any) -> lp.TranslationUnit:
        # An outlined callee has its caller's index type already. In a merged unit, that may not be the target's.
        own = self.kernel.index_dtype
        settings = {"target": target, "index_dtype": own if self.outlined else getattr(target, "index_dtype", own)}
        table = {**self.helpers, self.kernel.name: lp.CallableKernel(self.kernel)}
        for name, clbl in table.items():
            if isinstance(clbl, lp.CallableKernel):
                table[name] = clbl.copy(subkernel=clbl.subkernel.copy(**settings))
            elif isinstance(clbl, Callee):
                table[name] = replace(clbl, kernel=clbl.kernel.copy(**settings))
        return lp.TranslationUnit(constantdict(table), target, frozenset([self.kernel.name]))

    def with_types(self, arg_id_to_dtype: Any, clbl_inf_ctx: Any) -> Any:
        check_bindings(clbl_inf_ctx.callables)
        positions, names = get_kw_pos_association(self.kernel)
        inputs = [position for position in names if position >= 0]
        if self.arg_id_to_dtype is not None or any(arg_id_to_dtype.get(position) is None for position in inputs):
            return self, clbl_inf_ctx
        args = [
            arg.copy(dtype=arg_id_to_dtype[positions[arg.name]]) if arg.is_input and arg.dtype is None else arg
            for arg in self.kernel.args
        ]
        return replace(self, kernel=self.kernel.copy(args=args))._typed(_target_of(clbl_inf_ctx)), clbl_inf_ctx

    def _typed(self, target: Any) -> Callee:
        unit = filter_reachable_callables(lp.infer_unknown_types(self.unit(target), expect_completion=True))
        kernel = unit[self.kernel.name]
        _, names = get_kw_pos_association(kernel)
        dtypes = constantdict({position: kernel.arg_dict[name].dtype for position, name in names.items()})
        return replace(self, kernel=kernel, helpers=unit.callables_table.delete(kernel.name), arg_id_to_dtype=dtypes)

    def called_from(self, kernel: lp.LoopKernel) -> Callee:
        """A callee of *kernel*, whose inputs have their types, and which calls this one."""
        return _FixedCallee(kernel.name, kernel, {self.name: self})._typed(kernel.target)

    def with_added_arg(self, arg_dtype: Any, arg_descr: Any) -> Any:
        extended, name = lp.CallableKernel(self.kernel, self.arg_id_to_dtype).with_added_arg(arg_dtype, arg_descr)
        dtypes = None if self.arg_id_to_dtype is None else extended.arg_id_to_dtype
        return replace(self, kernel=extended.subkernel, arg_id_to_dtype=dtypes), name

    def with_descrs(self, arg_id_to_descr: Any, clbl_inf_ctx: Any) -> Any:
        check_bindings(clbl_inf_ctx.callables)
        unit = resolve_callables(self.unit(_target_of(clbl_inf_ctx)))
        if self.arg_id_to_dtype is not None:
            unit = self._catch_up(unit)
        kernel, clbl_inf_ctx = adopt(unit, self.kernel.name, clbl_inf_ctx)
        return self.becomes(kernel, self.arg_id_to_dtype).with_descrs(arg_id_to_descr, clbl_inf_ctx)

    def _catch_up(self, unit: lp.TranslationUnit) -> lp.TranslationUnit:
        """Run the steps of preprocessing that the caller has been through."""
        if self.outlined:
            kernel = unit[self.kernel.name]
            site = Site(kernel, kernel.id_to_insn[site_ids(kernel)[-1]])
            unit = unit.with_kernel(expand_to_loop(site, unit.callables_table))
        else:
            unit = apply_single_writer_dependency_heuristic(lp.expand_subst(unit))
        if any(insn.reduction_inames() for kernel in kernels_of(unit) for insn in kernel.instructions):
            unit = lp.realize_reduction(unit, unknown_types_ok=False)
        for kernel in kernels_of(unit):
            unit = unit.with_kernel(_preprocess_single_kernel(kernel, is_entrypoint=False))
        return unit


class _FixedKernel(Step, lp.CallableKernel):
    """It keeps its types. loopy would copy it for a call that passes 1 for a flag, and mix up the copies' names."""

    def with_types(self, arg_id_to_dtype: Any, clbl_inf_ctx: Any) -> Any:
        return super().with_types({}, clbl_inf_ctx)


class _FixedCallee(Step, Callee):
    becomes = _FixedKernel


class BoundCall(lp.CallInstruction):
    """A call to the registered callee that has this *fingerprint*."""

    fields = lp.CallInstruction.fields | {"fingerprint"}

    def __init__(self, *args: Any, fingerprint: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fingerprint = fingerprint

    def with_transformed_expressions(self, f: Any, assignee_f: Any = None) -> Any:
        """Follow ``rename_callable``, with which ``fuse_kernels`` keeps callees apart. It skips resolved calls."""
        insn, unresolved = (
            super().with_transformed_expressions(f, assignee_f),
            p.Variable(self.expression.function.name),
        )
        function = getattr(f(unresolved()), "function", None)
        if type(function) is not p.Variable or function == unresolved:
            return insn
        return insn.copy(expression=ResolvedFunction(function)(*insn.expression.parameters))


def check_bindings(callables: Mapping[Any, Any]) -> None:
    """Of three callees with one name, ``fuse_kernels`` gives two the same new one, and keeps the last."""
    kernels = [clbl.subkernel for clbl in callables.values() if isinstance(clbl, lp.CallableKernel)]
    for insn in (insn for kernel in kernels for insn in kernel.instructions if isinstance(insn, BoundCall)):
        callee = callables.get(insn.expression.function.name)
        if isinstance(callee, Callee) and callee.fingerprint != insn.fingerprint:
            problem = f"another unit's callee with the name '{callee.name}' has taken the place of the one it calls"
            raise instruction_error(insn.id, problem, "Register the callees under different names")


def kernels_of(t_unit: lp.TranslationUnit) -> list[lp.LoopKernel]:
    return [clbl.subkernel for clbl in t_unit.callables_table.values() if isinstance(clbl, lp.CallableKernel)]


def adopt(unit: lp.TranslationUnit, name: str, clbl_inf_ctx: Any) -> tuple[lp.LoopKernel, Any]:
    """Carry what the kernel *name* calls from a unit of its own into one of loopy's inference passes."""
    renames = {
        old: clbl_inf_ctx.clbl_name_gen(str(old)) for old in sorted(unit.callables_table, key=str) if old != name
    }
    table = dict(clbl_inf_ctx.callables)
    for old, new in renames.items():
        clbl = unit.callables_table[old]
        if isinstance(clbl, lp.CallableKernel):
            clbl = clbl.copy(subkernel=rename_resolved_functions_in_a_single_kernel(clbl.subkernel, renames))
        table[new] = clbl
    kernel = rename_resolved_functions_in_a_single_kernel(unit[name], renames) if renames else unit[name]
    return kernel, clbl_inf_ctx.copy(callables=table)


def named_by_types(t_unit: lp.TranslationUnit) -> lp.TranslationUnit:
    """File a function such as ``abs`` under its types. ``merge`` refuses two units with two things of one name."""
    table, renames = {}, {}
    fresh_name = UniqueNameGenerator(set(map(str, t_unit.callables_table)))
    for name, clbl in t_unit.callables_table.items():
        if isinstance(name, str) and not isinstance(clbl, lp.CallableKernel | Callee) and clbl.is_type_specialized():
            dtypes = (dtype.numpy_dtype.name for _, dtype in sorted(clbl.arg_id_to_dtype.items(), key=str))
            renames[name] = fresh_name("_".join([str(clbl.name), *dtypes, "function"]))
        table[renames.get(name, name)] = clbl
    t_unit = t_unit.copy(callables_table=constantdict(table))
    for kernel in kernels_of(t_unit) if renames else ():
        t_unit = t_unit.with_kernel(rename_resolved_functions_in_a_single_kernel(kernel, renames))
    return t_unit


def _target_of(clbl_inf_ctx: Any) -> Any:
    """The caller's target, which the user may have changed since the callee was made."""
    targets = [c.subkernel.target for c in clbl_inf_ctx.callables.values() if isinstance(c, lp.CallableKernel)]
    return max(targets, key=is_extended)  # in a merged unit only some may be extended
