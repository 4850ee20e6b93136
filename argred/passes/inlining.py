"""Put callees back into their callers. loopy's inliner drops predicates and leaks assumptions."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import loopy as lp
import pymbolic.primitives as p
from constantdict import constantdict
from pytools import UniqueNameGenerator
from pytools.graph import compute_topological_order, contains_cycle

from argred.callables import as_kernel_call
from argred.compat import domains
from argred.compat.callees import Callee, StepCallable, check_bindings, kernels_of
from argred.compat.deferred import outline_now
from argred.compat.names import (
    MakeTupleCallable,
    ResolvedFunction,
    SubArrayRef,
    apply_single_writer_dependency_heuristic,
    filter_reachable_callables,
    get_kw_pos_association,
    resolve_callables,
)
from argred.errors import ArgredError, instruction_error
from argred.ir.builder import Builder, Fragment, Instruction
from argred.ir.calls import fit_for_inlining, has_hardware_axes, is_plain, with_settings_of
from argred.ir.expressions import Expr, dependencies, substitute, transform, transform_instructions
from argred.keys.calls import with_keys_written_out
from argred.passes.creation import rewrite
from argred.passes.repairs import check_parts_are_together, has_branching_domains, keep_empty_rows
from argred.passes.tidying import tidy, with_ids


def inline_callees(t_unit: lp.TranslationUnit) -> lp.TranslationUnit:
    """The same computation as plain loops, with no callee of argred's.

    :func:`loopy.get_op_map` and :func:`loopy.get_mem_access_map` count right only on such a unit.
    The types of the inputs must be known.
    """
    t_unit = lp.infer_unknown_types(to_step_form(rewrite(t_unit)))
    for kernel in kernels_of(t_unit):
        unknown = [arg.name for arg in kernel.args if arg.dtype is None and arg.is_input]
        if unknown:
            raise ArgredError(f"inline_callees needs the type of {', '.join(unknown)}. Give it with loopy.add_dtypes.")
    t_unit = lp.realize_reduction(with_keys_written_out(lp.expand_subst(t_unit)), unknown_types_ok=False)
    t_unit = _inline_all(t_unit, lambda clbl: isinstance(clbl, Callee | StepCallable | MakeTupleCallable))
    return lp.for_each_kernel(keep_empty_rows)(t_unit)


def to_step_form(t_unit: lp.TranslationUnit) -> lp.TranslationUnit:
    """A unit from ``rewrite`` with all its sites in the step form, and its registered callees inlined."""
    check_bindings(t_unit.callables_table)
    for kernel in kernels_of(t_unit):
        check_parts_are_together(kernel)
    # By way of a callee, each reduction gets domains and temporaries of its own.
    return _inline_all(outline_now(t_unit), lambda clbl: isinstance(clbl, Callee))


def to_plain_instructions(t_unit: lp.TranslationUnit) -> lp.TranslationUnit:
    """Like :func:`to_step_form`, but the kernels from ``loopy.merge`` are inlined too: no schedule can see into a call.

    Before::

        []: ix[i] = row_min([k]: a[i, k])

    After::

        ix[i] = argmin(j, a[i, j], j)

    A callee stays where it says itself how it is to run, or where its arrays are no plain views of the caller's.
    """
    if contains_cycle(_call_graph(t_unit)):
        raise ArgredError("the kernels of this unit call each other in a circle. Write the recursion as a loop.")
    t_unit = to_step_form(t_unit)
    if not t_unit.entrypoints:
        return t_unit
    kernels = {kernel.name: kernel for kernel in kernels_of(t_unit)}
    for name in reversed(compute_topological_order(_call_graph(t_unit))):
        for insn_id, callee in _kernel_calls(kernels[name], kernels).items():
            # A call to a step is part of a schedule, or of a reduction that loopy has realised.
            is_step = isinstance(t_unit.callables_table[callee], StepCallable)
            if not is_step and not _kernel_calls(kernels[callee], kernels):
                kernels[name] = _inline_merged(kernels[name], insn_id, kernels[callee])
    table = dict(t_unit.callables_table)
    for name in t_unit.entrypoints:
        kernel = kernels[name]
        table[name] = table[name].copy(subkernel=kernel if has_hardware_axes(kernel) else tidy(_written_out(kernel)))
    return filter_reachable_callables(t_unit.copy(callables_table=constantdict(table)))


def _call_graph(t_unit: lp.TranslationUnit) -> dict[str, set[str]]:
    names = {kernel.name for kernel in kernels_of(t_unit)}
    return {kernel.name: set(_kernel_calls(kernel, names).values()) for kernel in kernels_of(t_unit)}


def _kernel_calls(kernel: lp.LoopKernel, names: Collection[str]) -> dict[str, str]:
    """For each instruction that calls one of the kernels *names*, which one."""
    calls = (i for i in kernel.instructions if isinstance(i, lp.CallInstruction) and isinstance(i.expression, p.Call))
    return {str(i.id): i.expression.function.name for i in calls if i.expression.function.name in names}


def _written_out(kernel: lp.LoopKernel) -> lp.LoopKernel:
    """*kernel* with its rules expanded, and with the dependencies that loopy adds on a variable's only writer."""
    return apply_single_writer_dependency_heuristic(lp.expand_subst(kernel), warn_if_used=False)


def _inline_merged(kernel: lp.LoopKernel, insn_id: str, callee: lp.LoopKernel) -> lp.LoopKernel:
    """*kernel* with *callee* in the place of the call *insn_id*, or as it is if the call has to stay."""
    if not is_plain(callee) or callee.index_dtype.itemsize > kernel.index_dtype.itemsize:
        return kernel
    caller, callee = _written_out(kernel), _written_out(callee)
    fitted = fit_for_inlining(caller, caller.id_to_insn[insn_id], callee)
    if fitted is None:
        return kernel
    caller, callee = fitted
    callee = with_ids(callee, {str(insn.id): f"{insn_id}_{insn.id}" for insn in callee.instructions})
    return with_settings_of(inline_call(caller, caller.id_to_insn[insn_id], callee), callee)


def _inline_all(t_unit: lp.TranslationUnit, wanted: Callable[[Any], bool]) -> lp.TranslationUnit:
    """Inline the calls to the *wanted* callables, and then those that the inlining has brought in."""
    table: dict[Any, Any] = dict(t_unit.callables_table)
    fresh_name = UniqueNameGenerator(set(map(str, table)))
    pending = [str(name) for name, clbl in table.items() if isinstance(clbl, lp.CallableKernel) and not wanted(clbl)]
    while pending:
        name = pending.pop()
        kernel = table[name].subkernel
        for call in kernel.instructions:
            is_call = isinstance(call, lp.CallInstruction) and isinstance(call.expression, p.Call)
            if not is_call or not wanted(clbl := table.get(call.expression.function.name)):
                continue
            insn = as_kernel_call(kernel.id_to_insn[call.id])
            if isinstance(clbl, Callee):
                helpers = {old: fresh_name(str(old)) for old in clbl.helpers}
                table.update({new: _calling(clbl.helpers[old], helpers).with_name(new) for old, new in helpers.items()})
                callee = _calling(lp.CallableKernel(clbl.kernel), helpers).subkernel
                kernel = inline_call(kernel, insn, lp.expand_subst(callee))
            elif isinstance(clbl, lp.CallableKernel):
                kernel = inline_call(kernel, insn, clbl.subkernel)
            else:
                b = Builder(kernel, replacing=insn)
                b.assign_all(insn.assignees, insn.expression.parameters)
                kernel = b.finish()
        if kernel is not table[name].subkernel:
            table[name] = table[name].copy(subkernel=kernel.copy(state=lp.KernelState.INITIAL))
            pending.append(name)
    t_unit = t_unit.copy(callables_table=constantdict(table))
    return filter_reachable_callables(resolve_callables(t_unit)) if t_unit.entrypoints else t_unit


def _calling(clbl: Any, names: dict[Any, str]) -> Any:
    """*clbl*, with the functions that it calls renamed."""

    def rename(node: Expr) -> Expr | None:
        if isinstance(node, p.Call) and node.function.name in names:
            return ResolvedFunction(names[node.function.name])(*transform(node.parameters, rename))
        return None

    if not isinstance(clbl, lp.CallableKernel):
        return clbl
    return clbl.copy(subkernel=transform_instructions(clbl.subkernel, rename))


def inline_call(kernel: lp.LoopKernel, insn: Instruction, callee: lp.LoopKernel) -> lp.LoopKernel:
    """*kernel* with the body of *callee* in the place of the call *insn*."""
    b = Builder(kernel, replacing=insn)
    passed = insn.arg_id_to_arg()
    positions, _ = get_kw_pos_association(callee)
    bindings: dict[str, Expr] = {}
    views: dict[str, SubArrayRef] = {}
    indices = kernel.all_inames() | kernel.all_params()
    for arg in callee.args:
        value = passed[positions[arg.name]]
        if isinstance(value, SubArrayRef):
            bindings[arg.name] = p.Variable(b.fresh_name(f"{arg.name}_view"))
            views[bindings[arg.name].name] = value
        elif (
            arg.name in callee.all_params()
            or (isinstance(value, p.Variable) and value.name not in insn.assignee_var_names())
            or (dependencies(value) <= indices and arg.dtype in (None, kernel.index_dtype))
        ):
            bindings[arg.name] = value
        else:
            bindings[arg.name] = b.temporary(arg.name, arg.dtype)
            b.assign(bindings[arg.name], value)

    body = Fragment.cut(callee, callee.instructions, (), callee.temporary_variables)
    first = len(b.instructions)
    names = b.paste(replace(body, domains=()), bindings)
    b.instructions[first:] = [
        new.with_transformed_expressions(lambda e: _through_views(e, views, kernel)) for new in b.instructions[first:]
    ]
    own = {name: names[name].name for name in (*body.inames, *callee.temporary_variables)}
    loops = [_bind_sizes(domains.rename(d, own), bindings, insn) for d in body.domains]
    inlined = b.finish()
    # As children of all loops around the call, they make no branch in loopy's domain tree, unless those
    # are no children of each other. Then they have to come first.
    children = [domains.with_parameters(domain, insn.within_inames) for domain in loops]
    inames, others = {**inlined.inames, **b.inames}, inlined.domains
    inlined = inlined.copy(domains=[*others, *children], inames=inames)
    if has_branching_domains(inlined):
        inlined = inlined.copy(domains=[*loops, *others], inames=inames)
    return lp.remove_unused_inames(inlined, insn.sub_array_ref_inames())


def _bind_sizes(domain: domains.Domain, bindings: dict[str, Expr], insn: Instruction) -> domains.Domain:
    sizes = [name for name in domains.parameters_of(domain) if name in bindings]
    domain = domains.rename(domain, {name: f"@{name}" for name in sizes})
    for name in sizes:
        domain = domains.bind(domain, f"@{name}", bindings[name])
        if domain is None:
            raise instruction_error(insn.id, f"the size {bindings[name]} is not affine", "Assign it to a temporary")
    return domain


def _through_views(expr: Expr, views: dict[str, SubArrayRef], kernel: lp.LoopKernel) -> Expr:
    """*expr* with each element of a callee's array as that of the caller's, whose slice is in *views*."""

    def element(name: str, index: tuple[Expr, ...]) -> Expr:
        view = views[name]
        starts = {v.name: domains.first_value(kernel, v.name) for v in view.swept_inames}
        places = {iname: i + start if start else i for (iname, start), i in zip(starts.items(), index, strict=True)}
        subscript = substitute(view.subscript, places)
        return subscript if kernel.get_var_descriptor(subscript.aggregate.name).shape != () else subscript.aggregate

    def replace_node(node: Expr) -> Expr | None:
        if isinstance(node, SubArrayRef):
            inner = transform(node.subscript, replace_node)
            return SubArrayRef(node.swept_inames, inner if isinstance(inner, p.Subscript) else p.Subscript(inner, ()))
        if isinstance(node, p.Subscript) and node.aggregate.name in views:
            return element(node.aggregate.name, transform(node.index_tuple, replace_node))
        return element(node.name, ()) if isinstance(node, p.Variable) and node.name in views else None

    return transform(expr, replace_node)
