"""Choose the schedule for a typed kernel, and apply or describe it.

One arg-reduction alone gets the tuned schedules of ``single.py``, as the array functions do. Any other kernel gets
the general schedule, unless it holds what that cannot read, or a grid of the user's.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import loopy as lp

from argred.compat.callees import kernels_of
from argred.compat.names import HardwareConcurrentTag
from argred.ir.independence import wait_for_bounds
from argred.passes.repairs import keep_empty_rows
from argred.schedules.general import PlannedKernel
from argred.schedules.general.describing import describe_program
from argred.schedules.general.reading import UnreadableError
from argred.schedules.preparation import prepare
from argred.schedules.report import NestSchedule
from argred.schedules.single import (
    GridArguments,
    describe_nests,
    fill_lanes,
    has_lanes,
    hinted_work,
    is_single,
    spread_nests,
)
from argred.schedules.table import Machine
from argred.sites import site_ids

_FEW_INSTRUCTIONS = 8  # with more, an operand that holds all its temporaries' definitions could grow huge
_OWN_GRID = (
    "the kernel has a hardware axis, a barrier, local memory, an atomic or C text of its own, so its grid stays. "
    "Leave those out to have it scheduled"
)


class _Choice(NamedTuple):
    """A *program*, or else a kernel to schedule nest by nest, perhaps because of an *obstacle*."""

    kernel: lp.LoopKernel
    program: PlannedKernel | None = None
    obstacle: str | None = None


def _choose(t_unit: lp.TranslationUnit, name: str, machine: Machine, sizes: Mapping[str, int] | None) -> _Choice | None:
    """*None* if the user's grid stays."""
    kernel, callables = t_unit[name], t_unit.callables_table
    if any(map(has_own_grid, kernels_of(t_unit))):
        return None
    if sizes is None:
        return _Choice(prepare(kernel, callables))
    if len(site_ids(kernel)) == 1 and len(kernel.instructions) <= _FEW_INSTRUCTIONS:
        fused = prepare(kernel, callables)
        if is_single(fused, callables, machine, sizes):
            return _Choice(fused)
    try:
        return _Choice(kernel, PlannedKernel.of(wait_for_bounds(keep_empty_rows(kernel)), callables, machine, sizes))
    except UnreadableError as error:
        return _Choice(prepare(kernel, callables), obstacle=str(error))


def apply_schedule(
    t_unit: lp.TranslationUnit, name: str, machine: Machine, sizes: Mapping[str, int] | None
) -> tuple[lp.TranslationUnit, list[GridArguments]]:
    """Schedule the kernel *name*, which is typed and in the step form.

    If *sizes* is *None*, the grids become arguments, which the returned objects compute.
    """
    return _apply(_choose(t_unit, name, machine, sizes), t_unit, name, machine, sizes)


def describe_kernel(
    t_unit: lp.TranslationUnit, name: str, machine: Machine, sizes: Mapping[str, int], applying: bool
) -> tuple[lp.TranslationUnit, list[NestSchedule]]:
    """The unit, scheduled if *applying*, and what :func:`apply_schedule` does with each nest of the kernel *name*."""
    choice = _choose(t_unit, name, machine, sizes)
    if choice is None:
        nests = [as_it_stands(t_unit, name, machine, sizes, _OWN_GRID)]
    elif choice.program is None:
        nests = describe_nests(choice.kernel, t_unit.callables_table, machine, sizes, choice.obstacle)
    else:
        nests = describe_program(choice.program.tree, choice.program.stages, choice.program.planner)
    return _apply(choice, t_unit, name, machine, sizes)[0] if applying else t_unit, nests


def _apply(
    choice: _Choice | None, t_unit: lp.TranslationUnit, name: str, machine: Machine, sizes: Mapping[str, int] | None
) -> tuple[lp.TranslationUnit, list[GridArguments]]:
    kernel, callables = t_unit[name], t_unit.callables_table
    grids: list[GridArguments] = []
    serial = site_ids(kernel)
    if choice is not None and choice.program is not None:
        (kernel, callables), serial = choice.program.write(callables), []
    elif choice is not None:
        kernel, callables, grids, serial = spread_nests(choice.kernel, callables, machine, sizes)
    if machine.kind == "cpu":
        kernel, callables = fill_lanes(kernel, callables, machine, serial)
    # loopy announces that vector loops need its older scheduler.
    kernel = kernel.copy(silenced_warnings=frozenset([*kernel.silenced_warnings, "v1_scheduler_fallback"]))
    return t_unit.copy(callables_table=callables).with_kernel(kernel), grids


def as_it_stands(
    t_unit: lp.TranslationUnit, name: str, machine: Machine, sizes: Mapping[str, int], reason: str
) -> NestSchedule:
    """Describe a kernel whose loops are not spread anew, as one nest."""
    kernel = t_unit[name]
    ids, is_spread = tuple(str(insn.id) for insn in kernel.instructions), any(map(_has_axes, kernels_of(t_unit)))
    is_vectorized = is_spread if machine.kind == "gpu" else has_lanes(kernel, ids, t_unit.callables_table)
    work = 0 if is_spread else hinted_work(kernel, kernel.instructions, sizes)
    return NestSchedule(ids, is_spread, is_vectorized, None if is_spread and is_vectorized else reason, "", work)


def _has_axes(kernel: lp.LoopKernel) -> bool:
    return any(iname.tags_of_type(HardwareConcurrentTag) for iname in kernel.inames.values())


def has_own_grid(kernel: lp.LoopKernel) -> bool:
    """Has the user said how work-items share the kernel, or used what spreading would break?"""
    if _has_axes(kernel):
        return True
    if any(tv.address_space == lp.AddressSpace.LOCAL or tv.base_storage for tv in kernel.temporary_variables.values()):
        return True
    plain = lp.MultiAssignmentBase | lp.NoOpInstruction
    return any(not isinstance(i, plain) or i.groups or getattr(i, "atomicity", ()) for i in kernel.instructions)
