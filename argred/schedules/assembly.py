"""Give a typed kernel its schedule, nest by nest."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import loopy as lp
import numpy as np

from argred.compat.callees import kernels_of
from argred.compat.names import HardwareConcurrentTag, IlpBaseTag, VectorizeTag
from argred.ir.accesses import remove_inames
from argred.ir.builder import Fragment, inames_used_by
from argred.ir.expressions import Expr, dependencies, substitute
from argred.schedules.arithmetic import Formulas, ceil_div, evaluate, is_known, product
from argred.schedules.blocking import read_through_blocks, wants_blocks
from argred.schedules.cpu import CpuSchedule
from argred.schedules.gpu import GpuSchedule
from argred.schedules.nests import Nest, find_nests
from argred.schedules.pairs import pairs_schedule
from argred.schedules.preparation import prepare
from argred.schedules.problem import Problem
from argred.schedules.stages import Grid, NestShape, Schedule, Task
from argred.schedules.table import Machine
from argred.schedules.writer import Writer
from argred.sites import ReductionSite, site_ids

_RAGGED_LENGTH = 1024  # stands for a length that differs from row to row
_UNKNOWN_TERMS = 64  # stands for the length of a sum for which there is no hint


class GridArguments:
    """Computes a nest's grid and the sizes that follow from it, for a kernel that takes those as arguments."""

    def __init__(self, schedule: Schedule, shape: NestShape, grid: Grid, formulas: Mapping[str, Expr]) -> None:
        self._schedule, self._shape, self._grid = schedule, Formulas(*shape), [size.name for size in grid]
        # A formula may read earlier ones, so they run in rounds. Few rounds are quicker than many.
        rounds: defaultdict[int, dict[str, Expr]] = defaultdict(dict)
        depth: dict[str, int] = {}
        for name, formula in formulas.items():
            depth[name] = 1 + max((depth.get(read, 0) for read in dependencies(formula)), default=0)
            rounds[depth[name]][name] = formula
        self._rounds = [(list(batch), Formulas(*batch.values())) for batch in rounds.values()]

    def add_to(self, values: dict[str, int]) -> None:
        """Add the arguments to *values*, which has the sizes of the problem."""
        values.update(zip(self._grid, self._schedule.grid(NestShape(*self._shape(values))), strict=True))
        for names, formulas in self._rounds:
            values.update(zip(names, formulas(values), strict=True))


def apply_schedule(
    t_unit: lp.TranslationUnit, name: str, machine: Machine, sizes: Mapping[str, int] | None
) -> tuple[lp.TranslationUnit, list[GridArguments]]:
    """Schedule the kernel *name*, which is typed and in the step form.

    If *sizes* is *None*, the grids become arguments, which the returned objects compute.
    """
    kernel, callables = t_unit[name], t_unit.callables_table
    grids: list[GridArguments] = []
    serial = site_ids(kernel)
    if not any(map(has_own_grid, kernels_of(t_unit))):
        kernel, callables, grids, serial = _spread(prepare(kernel, callables), callables, machine, sizes)
    if machine.kind == "cpu":
        kernel, callables = _fill_lanes(kernel, callables, machine, serial)
    # loopy announces that vector loops need its older scheduler.
    kernel = kernel.copy(silenced_warnings=frozenset([*kernel.silenced_warnings, "v1_scheduler_fallback"]))
    return t_unit.copy(callables_table=callables).with_kernel(kernel), grids


def has_own_grid(kernel: lp.LoopKernel) -> bool:
    """Has the user said how work-items share the kernel, or used what spreading would break?"""
    if any(iname.tags_of_type(HardwareConcurrentTag) for iname in kernel.inames.values()):
        return True
    if any(tv.address_space == lp.AddressSpace.LOCAL or tv.base_storage for tv in kernel.temporary_variables.values()):
        return True
    plain = lp.MultiAssignmentBase | lp.NoOpInstruction
    return any(not isinstance(i, plain) or i.groups or getattr(i, "atomicity", ()) for i in kernel.instructions)


def _plain_schedule(machine: Machine, dtype: Any, shape: str = "contiguous") -> Schedule:
    kind = CpuSchedule if machine.kind == "cpu" else GpuSchedule
    return kind(machine.tuning("argmin", np.dtype(dtype), shape), machine.units)


def _pick_schedule(task: Task, machine: Machine, sizes: Mapping[str, int]) -> Schedule:
    problem = task.problem
    n_terms = evaluate(problem.n_terms, sizes)
    n_terms = n_terms if is_known(n_terms) else _UNKNOWN_TERMS
    if problem.blocked_streams:
        return pairs_schedule(task, machine, sizes, n_terms).for_task(task, n_terms)
    dtype = problem.element_dtype(problem.streams[0]) if problem.streams else problem.dtypes.value
    return _plain_schedule(machine, dtype, "strided" if task.is_strided else "contiguous").for_task(task, n_terms)


def _spread(
    kernel: lp.LoopKernel, callables: Any, machine: Machine, sizes: Mapping[str, int] | None
) -> tuple[lp.LoopKernel, Any, list[GridArguments], list[str]]:
    nests = find_nests(kernel)
    tasks = [task for nest in nests if (task := Task.of(kernel, nest, callables)) and wants_blocks(task, sizes or {})]
    for task in tasks:
        kernel = read_through_blocks(kernel, task.problem, machine)
    nests = find_nests(kernel) if tasks else nests
    kernel = _place_temporaries(kernel, nests)
    w = Writer(kernel, callables)
    grids, serial = [], []
    for nest in nests:
        if nest is not nests[0]:
            w.global_barrier()
        task = Task.of(kernel, nest, callables)
        if task is None:
            first = len(w.instructions)
            _spread_rows(w, nest, _plain_schedule(machine, np.float32), sizes or {})
            serial += [insn.id for insn in w.instructions[first:]]
            continue
        schedule = _pick_schedule(task, machine, sizes or {})
        typical = NestShape(*(evaluate(size, sizes or {}) for size in task.shape))
        if not task.problem.is_uniform:
            typical = typical._replace(segments=1, length=_RAGGED_LENGTH)
        grid = schedule.grid(typical)
        if sizes is None:
            earlier = set(w.arguments)
            grid = Grid(*(w.argument(name, kernel.index_dtype.numpy_dtype, None) for name in Grid._fields))
        schedule.emit(w, task, typical, grid)
        if sizes is None:
            formulas = {n: e for n, (_, e) in w.arguments.items() if n not in earlier and e is not None}
            grids.append(GridArguments(schedule, typical, grid, formulas))
    return w.replace_body(frozenset().union(*(nest.private for nest in nests))), w.callables, grids, serial


def _place_temporaries(kernel: lp.LoopKernel, nests: Sequence[Nest]) -> lp.LoopKernel:
    """Put the temporaries that pass from one nest or one row to another into global memory."""
    private = frozenset().union(*(nest.private for nest in nests))
    placed = {
        name: tv.copy(address_space=lp.AddressSpace.PRIVATE if name in private else lp.AddressSpace.GLOBAL)
        for name, tv in kernel.temporary_variables.items()
        if name in kernel.get_written_variables()
    }
    return kernel.copy(temporary_variables={**kernel.temporary_variables, **placed})


def _spread_rows(w: Writer, nest: Nest, schedule: Schedule, sizes: Mapping[str, int]) -> None:
    body = Fragment.cut(w.kernel, nest.instructions(w.kernel), nest.row_inames, nest.private)
    if not nest.rows.ranges:
        w.paste(body, {})
        return
    rows = product(*(span.length for span in nest.rows.ranges))
    typical, groups = evaluate(rows, sizes), schedule.max_groups
    if is_known(typical):
        groups = min(max(ceil_div(typical, schedule.tuning.group_size), 1), groups)
    with schedule.each_row(w, rows, groups) as row:
        at = w.point(nest.rows.ranges, row, {})
        with w.when(substitute(nest.rows.contains, at), "is_row"):
            w.paste(body, at)


def _fill_lanes(
    kernel: lp.LoopKernel, callables: Any, machine: Machine, ids: Sequence[str]
) -> tuple[lp.LoopKernel, Any]:
    """Use SIMD lanes in those of the reductions *ids* that stay with one work-item."""
    for insn_id in [insn_id for insn_id in site_ids(kernel) if insn_id in ids]:
        problem = Problem.of(ReductionSite.of(kernel, insn_id), callables)
        if problem is None or problem.by_position is None:
            continue
        site = problem.site
        if any(kernel.iname_tags_of_type(name, (IlpBaseTag, VectorizeTag)) for name in site.insn.within_inames):
            continue
        schedule = CpuSchedule(machine.tuning("argmin", problem.dtypes.value, "contiguous"), machine.units)
        w = Writer(kernel, callables, replacing=site.insn.copy(tags=frozenset()))
        w.assign_all(site.insn.assignees, schedule.whole_row(w, problem).fields)
        kernel, callables = w.finish(), w.callables
        unused = site.inner_inames.difference(*map(inames_used_by, kernel.instructions))
        options = kernel.options.copy(enforce_array_accesses_within_bounds="no_check")
        kernel = remove_inames(kernel, unused).copy(options=options)
    return kernel, callables
