"""Callable kernels that survive loopy's transforms, and the ways into loopy's tables of callables.

Where loopy infers types or shapes, it hands each callable a *context*, which holds the unit's table as it stands.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar

import loopy as lp
import pymbolic.primitives as p
from constantdict import constantdict
from loopy.kernel.creation import apply_single_writer_dependency_heuristic
from loopy.kernel.function_interface import ArrayArgDescriptor, ValueArgDescriptor, get_kw_pos_association
from loopy.library.function import get_loopy_callables
from loopy.preprocess import _preprocess_single_kernel, filter_reachable_callables
from loopy.symbolic import ResolvedFunction
from loopy.translation_unit import make_clbl_inf_ctx, rename_resolved_functions_in_a_single_kernel, resolve_callables
from pytools import UniqueNameGenerator

from argred.compat.targets import is_extended
from argred.errors import instruction_error

_LOOPYS_FIELDS = {field.name for kind in (lp.ScalarCallable, lp.CallableKernel) for field in fields(kind)}


class WithFields:
    """The first base of a callable that has dataclass fields of its own. Its constructor takes them by keyword.

    loopy's callables are frozen dataclasses with constructors that are written out, so a subclass gets none.
    """

    def __init__(self, *args: Any, **values: Any) -> None:
        for field in fields(self):  # type: ignore[arg-type]  # its subclasses are dataclasses
            if field.name not in _LOOPYS_FIELDS:
                object.__setattr__(self, field.name, values.pop(field.name, field.default))
        super().__init__(*args, **values)


@dataclass(frozen=True, init=False)
class Callee(WithFields, lp.ScalarCallable):
    """A callable kernel that loopy's transforms leave alone.

    loopy applies a transform to every ``CallableKernel`` of a unit, and fails in those that lack the
    iname or the argument. So a callee poses as a scalar function, and turns into a
    ``CallableKernel`` in the last step of preprocessing, when loopy describes its arguments.
    """

    kernel: lp.LoopKernel
    helpers: constantdict[Any, Any]  # the callables that *kernel* may call
    fingerprint: str = ""  # tells a user's kernel from others that were registered under its name
    #: Only an outlined callee has this. It gets the typed kernel and its callables, and gives the kernel to preprocess.
    once_typed: Callable[[lp.LoopKernel, Any], lp.LoopKernel] | None = None
    becomes: ClassVar[Any] = lp.CallableKernel

    def _unit(self, target: Any) -> lp.TranslationUnit:
        """The kernel and its helpers as a unit of their own, for the caller's *target*."""
        # An outlined callee has its caller's index type already. In a merged unit, that may not be the target's.
        inherits = is_extended(target) and not self.once_typed
        settings = {"target": target, "index_dtype": target.index_dtype if inherits else self.kernel.index_dtype}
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
        return replace(self, kernel=self.kernel.copy(args=args))._typed(target_in(clbl_inf_ctx)), clbl_inf_ctx

    def _typed(self, target: Any) -> Callee:
        unit = filter_reachable_callables(lp.infer_unknown_types(self._unit(target), expect_completion=True))
        kernel = unit[self.kernel.name]
        _, names = get_kw_pos_association(kernel)
        dtypes = constantdict({position: kernel.arg_dict[name].dtype for position, name in names.items()})
        return replace(self, kernel=kernel, helpers=unit.callables_table.delete(kernel.name), arg_id_to_dtype=dtypes)

    def with_added_arg(self, arg_dtype: Any, arg_descr: Any) -> Any:
        extended, name = lp.CallableKernel(self.kernel, self.arg_id_to_dtype).with_added_arg(arg_dtype, arg_descr)
        dtypes = None if self.arg_id_to_dtype is None else extended.arg_id_to_dtype
        return replace(self, kernel=extended.subkernel, arg_id_to_dtype=dtypes), name

    def with_descrs(self, arg_id_to_descr: Any, clbl_inf_ctx: Any) -> Any:
        check_bindings(clbl_inf_ctx.callables)
        unit = resolve_callables(self._unit(target_in(clbl_inf_ctx)))
        # The inliner and pytato ask for the shapes earlier. The reductions then stay, so that a schedule can find them.
        is_due = any(kernel.state >= lp.KernelState.PREPROCESSED for kernel in _kernels_in(clbl_inf_ctx.callables))
        if self.arg_id_to_dtype is not None and is_due:
            unit = self._preprocessed(unit)
        kernel, clbl_inf_ctx = adopt(unit, self.kernel.name, clbl_inf_ctx)
        return self.becomes(kernel, self.arg_id_to_dtype).with_descrs(arg_id_to_descr, clbl_inf_ctx)

    def _preprocessed(self, unit: lp.TranslationUnit) -> lp.TranslationUnit:
        """Run the steps of loopy's preprocessing that the caller has been through."""
        if self.once_typed:
            unit = unit.with_kernel(self.once_typed(unit[self.kernel.name], unit.callables_table))
        else:
            unit = apply_single_writer_dependency_heuristic(lp.expand_subst(unit))
        if any(insn.reduction_inames() for kernel in kernels_of(unit) for insn in kernel.instructions):
            unit = lp.realize_reduction(unit, unknown_types_ok=False)
        return lp.for_each_kernel(_preprocess_single_kernel)(unit, is_entrypoint=False)


class StepCallable:
    """The base of the callables that :func:`step_callable` makes."""


class FinishedStep(StepCallable, lp.CallableKernel):
    """A step that has its types and shapes. loopy would copy it for each call, and then mix up the copies' names."""

    def with_types(self, arg_id_to_dtype: Any, clbl_inf_ctx: Any) -> Any:
        return self, clbl_inf_ctx

    with_descrs = with_types  # type: ignore[assignment]  # a parameter has another name


class _TypedStep(StepCallable, lp.CallableKernel):
    """A step that keeps its types. loopy would copy it for a call that passes 1 for a flag, and mix up the names."""

    def with_types(self, arg_id_to_dtype: Any, clbl_inf_ctx: Any) -> Any:
        return super().with_types({}, clbl_inf_ctx)


class _StepCallee(StepCallable, Callee):
    """A step that calls a user's kernel, which it carries along until preprocessing."""

    becomes = _TypedStep


def step_callable(kernel: lp.LoopKernel, helper: Callee | None = None) -> Any:
    """The callable for a kernel of typed scalars that loopy adds in the middle of preprocessing.

    The kernel calls nothing but *helper*.
    """
    if helper:
        step = _StepCallee(kernel.name, kernel=kernel, helpers=constantdict({helper.name: helper}))
        return step._typed(kernel.target)
    _, names = get_kw_pos_association(kernel)
    result = ArrayArgDescriptor((), lp.AddressSpace.PRIVATE, ())
    return FinishedStep(
        kernel,
        constantdict({position: kernel.arg_dict[name].dtype for position, name in names.items()}),
        constantdict({position: result if position < 0 else ValueArgDescriptor() for position in names}),
    )


class BoundCall(lp.CallInstruction):
    """A call to the registered callee that has this *fingerprint*."""

    fields = lp.CallInstruction.fields | {"fingerprint"}

    def __init__(self, *args: Any, fingerprint: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fingerprint = fingerprint

    def with_transformed_expressions(self, f: Any, assignee_f: Any = None) -> Any:
        """Follow ``rename_callable``, with which ``fuse_kernels`` keeps callees apart. It skips resolved calls."""
        insn = super().with_transformed_expressions(f, assignee_f)
        unresolved = p.Variable(self.expression.function.name)
        function = getattr(f(unresolved()), "function", None)
        if type(function) is not p.Variable or function == unresolved:
            return insn
        return insn.copy(expression=ResolvedFunction(function)(*insn.expression.parameters))


def check_bindings(callables: Mapping[Any, Any]) -> None:
    """Refuse a call that has lost its callee. Of three with one name, ``fuse_kernels`` gives two the same new one."""
    for insn in (i for kernel in _kernels_in(callables) for i in kernel.instructions if isinstance(i, BoundCall)):
        callee = callables.get(insn.expression.function.name)
        if isinstance(callee, Callee) and callee.fingerprint != insn.fingerprint:
            problem = f"another unit's callee with the name '{callee.name}' has taken the place of the one it calls"
            raise instruction_error(insn.id, problem, "Register the callees under different names")


def kernels_of(t_unit: lp.TranslationUnit) -> list[lp.LoopKernel]:
    """The kernels that loopy sees in a unit. Those inside a :class:`Callee` are not among them."""
    return _kernels_in(t_unit.callables_table)


def _kernels_in(callables: Mapping[Any, Any]) -> list[lp.LoopKernel]:
    return [clbl.subkernel for clbl in callables.values() if isinstance(clbl, lp.CallableKernel)]


def built_in_functions(target: Any) -> set[str]:
    """The names that a kernel for *target* can call without registering anything."""
    return {*target.get_device_ast_builder().known_callables, *get_loopy_callables()}


def target_in(context: Any) -> Any:
    """The target of the unit under inference. The user may have changed it since a callable was made."""
    targets = [kernel.target for kernel in _kernels_in(context.callables)]
    return max(targets, key=is_extended)  # in a merged unit only some may be extended


def callables_in(context: Any) -> Iterator[Any]:
    """The callables of the unit under inference, with those that its callees carry."""

    def walk(table: Mapping[Any, Any]) -> Iterator[Any]:
        for clbl in table.values():
            yield clbl
            yield from walk(clbl.helpers) if isinstance(clbl, Callee) else ()

    return walk(context.callables)


def adopt(unit: lp.TranslationUnit, name: str, context: Any) -> tuple[lp.LoopKernel, Any]:
    """The kernel *name* of *unit*, and *context* with all that this kernel calls, under new names."""
    table = unit.callables_table
    # A step's name says all that it does, so another entrypoint's will do.
    shared = {old for old in table if {type(table[old]), type(context.callables.get(old))} == {FinishedStep}}
    renames = {old: context.clbl_name_gen(str(old)) for old in sorted(table.keys() - shared - {name}, key=str)}
    unit = _with_calls_renamed(unit, renames)
    adopted = {new: unit.callables_table[old] for old, new in renames.items()}
    return unit[name], context.copy(callables={**context.callables, **adopted})


def _with_calls_renamed(t_unit: lp.TranslationUnit, renames: Mapping[Any, str]) -> lp.TranslationUnit:
    return lp.for_each_kernel(rename_resolved_functions_in_a_single_kernel)(t_unit, renames) if renames else t_unit


def with_kernel_from(t_unit: lp.TranslationUnit, other: lp.TranslationUnit, name: str) -> lp.TranslationUnit:
    """*t_unit* with the kernel *name* of *other* and all that it calls. ``merge`` would refuse their shared names."""
    kernel, context = adopt(other, name, make_clbl_inf_ctx(t_unit.callables_table, t_unit.entrypoints))
    return t_unit.copy(callables_table=constantdict(context.callables)).with_kernel(kernel)


def named_by_types(t_unit: lp.TranslationUnit) -> lp.TranslationUnit:
    """File a function such as ``abs`` under its types. ``merge`` refuses two units with two things of one name."""
    table, renames = {}, {}
    clbl: Any
    fresh_name = UniqueNameGenerator(set(map(str, t_unit.callables_table)))
    for name, clbl in t_unit.callables_table.items():
        if isinstance(name, str) and not isinstance(clbl, lp.CallableKernel | Callee) and clbl.is_type_specialized():
            dtypes = (dtype.numpy_dtype.name for _, dtype in sorted(clbl.arg_id_to_dtype.items(), key=str))
            renames[name] = fresh_name("_".join([str(clbl.name), *dtypes, "function"]))
        table[renames.get(name, name)] = clbl
    return _with_calls_renamed(t_unit.copy(callables_table=constantdict(table)), renames)
