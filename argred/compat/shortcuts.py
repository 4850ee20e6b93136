"""A short way from a scheduled kernel to its source, for a caller that has a cache of its own.

loopy hashes and pickles the unit for three caches, rebuilds every statement in a dozen passes, and searches for an
order. But a schedule writes its statements in their order and with their types, so most of that changes nothing.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import cgen
import loopy as lp
import pymbolic.primitives as p
from constantdict import constantdict
from loopy.codegen import TranslationUnitCodeGenerationResult, generate_code_for_a_single_kernel
from loopy.kernel.data import HardwareConcurrentTag
from loopy.preprocess import filter_reachable_callables, infer_arg_descr
from loopy.schedule import (
    EnterLoop,
    LeaveLoop,
    MinRecursionLimitForScheduling,
    RunInstruction,
    convert_barrier_instructions_to_barriers,
)
from loopy.schedule.device_mapping import map_schedule_onto_host_or_device
from loopy.translation_unit import resolve_callables

from argred.compat.callees import Callee, FinishedStep
from argred.compat.expressions import expressions_of, nodes
from argred.compat.scheduled import ScheduledKernel

_preprocess_uncached = lp.preprocess_program.__wrapped__


def preprocess(t_unit: lp.TranslationUnit) -> lp.TranslationUnit:
    """:func:`loopy.preprocess_program`. A scheduled kernel mostly needs no more than types for its functions."""
    kernel, table = t_unit.default_entrypoint, dict(t_unit.callables_table)
    if (calling := _statements_with_functions(kernel, table)) is None:
        return _preprocess_uncached(t_unit)
    steps = {name: clbl for name, clbl in table.items() if isinstance(clbl, FinishedStep)}
    table = {kernel.name: table[kernel.name]}
    if calling:
        part = resolve_callables(t_unit.with_kernel(kernel.copy(instructions=calling)))
        part = filter_reachable_callables(infer_arg_descr(lp.infer_unknown_types(part)))
        table, typed = dict(part.callables_table), part[kernel.name].id_to_insn
        kernel = kernel.copy(instructions=[typed.get(insn.id, insn) for insn in kernel.instructions])
    called = {insn.expression.function.name for insn in kernel.instructions if isinstance(insn, lp.CallInstruction)}
    for name in sorted(called & steps.keys()):
        table[name] = steps[name].copy(subkernel=steps[name].subkernel.copy(state=lp.KernelState.PREPROCESSED))
    kernel = kernel.target.preprocess(kernel).copy(state=lp.KernelState.PREPROCESSED)
    return t_unit.copy(callables_table=constantdict(table)).with_kernel(kernel)


def _statements_with_functions(kernel: lp.LoopKernel, callables: Mapping[Any, Any]) -> list[Any] | None:
    """The statements that call a scalar function, or *None* if preprocessing has more to do than to bind those."""
    variables: list[Any] = [*kernel.args, *kernel.temporary_variables.values()]
    if not isinstance(kernel, ScheduledKernel) or kernel.substitutions:
        return None
    if any(v.dtype is None or getattr(v, "address_space", None) is lp.auto for v in variables):
        return None
    calling = []
    for insn in kernel.instructions:
        found = nodes(expressions_of(insn), p.Call | lp.Reduction)
        if not insn.depends_on_is_final or any(isinstance(node, lp.Reduction) for node in found):
            return None
        called = [callables.get(call.function.name) for call in found]
        if len(called) == 1 and isinstance(called[0], FinishedStep):
            continue
        if any(isinstance(clbl, lp.CallableKernel | Callee) for clbl in called):
            return None
        calling += [insn] if called else []
    return calling


def linearize(t_unit: lp.TranslationUnit) -> lp.TranslationUnit:
    """:func:`loopy.linearize` without its checks. Statements that stand in a valid order keep it."""
    table = t_unit.callables_table
    for name, clbl in t_unit.callables_table.items():
        if isinstance(clbl, lp.CallableKernel):
            table = table.set(name, clbl.copy(subkernel=_linearized(clbl.subkernel, t_unit.callables_table)))
    return t_unit.copy(callables_table=table)


def _linearized(kernel: lp.LoopKernel, callables: Any) -> lp.LoopKernel:
    if (items := None if _may_need_barriers(kernel) else _in_written_order(kernel)) is None:
        with MinRecursionLimitForScheduling(kernel):
            return next(lp.generate_loop_schedules(kernel, callables))
    items = convert_barrier_instructions_to_barriers(kernel, items)
    return map_schedule_onto_host_or_device(kernel.copy(linearization=items, state=lp.KernelState.LINEARIZED))


def _may_need_barriers(kernel: lp.LoopKernel) -> bool:
    return any(tv.address_space == lp.AddressSpace.LOCAL for tv in kernel.temporary_variables.values())


def _in_written_order(kernel: lp.LoopKernel) -> list[Any] | None:
    """The linearisation with the statements as they stand, or *None* if that is invalid or leaves a nesting open."""
    axes = {name for name, iname in kernel.inames.items() if iname.tags_of_type(HardwareConcurrentTag)}
    items: list[Any] = []
    loops: list[str] = []  # that are open, from the outermost
    entered, done = set[str](), set[str | None]()
    for insn in kernel.instructions:
        inames = insn.within_inames - axes
        while not inames.issuperset(loops):
            items.append(LeaveLoop(iname=loops.pop()))
        new = list(_from_outermost(kernel, set(inames.difference(loops))))
        if len(loops) + len(new) < len(inames) or not entered.isdisjoint(new) or not insn.depends_on <= done:
            return None
        items += [*(EnterLoop(iname=name) for name in new), RunInstruction(insn_id=insn.id)]
        loops += new
        entered.update(new)
        done.add(insn.id)
    return [*items, *(LeaveLoop(iname=name) for name in reversed(loops))]


def _from_outermost(kernel: lp.LoopKernel, inames: set[str]) -> Iterator[str]:
    """Loops that start at one statement, for as long as the priorities say which is the outermost."""
    while inames:
        outermost = inames.difference(b for a in inames for b in inames if (a, b) in kernel.loop_priority)
        if len(outermost) != 1:
            return
        yield from outermost
        inames -= outermost


def generate_code(t_unit: lp.TranslationUnit) -> Any:
    """:func:`loopy.generate_code_v2` for a linearised unit with one entrypoint, with only the target's own checks."""
    table, target, main = t_unit.callables_table, t_unit.target, t_unit.default_entrypoint
    target.pre_codegen_entrypoint_check(main, table)
    declarations, programs, preambles = [], [], []
    for name in sorted(name for name, clbl in table.items() if isinstance(clbl, lp.CallableKernel)):
        kernel: Any = t_unit[name]
        kernel = kernel if kernel.name == name else kernel.copy(name=name)
        target.pre_codegen_callable_check(kernel, table)
        code: Any = generate_code_for_a_single_kernel(kernel, table, target, kernel is main)
        declarations += [] if kernel is main else [code.device_programs[0].ast.fdecl]
        programs += code.device_programs
        preambles += code.device_preambles
    preambles += [preamble for clbl in table.values() for preamble in clbl.generate_preambles(target)]
    programs[0] = programs[0].copy(ast=cgen.Collection([*declarations, programs[0].ast]))
    return TranslationUnitCodeGenerationResult({}, programs, device_preambles=preambles)
