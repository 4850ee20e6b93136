"""Schedule a kernel nest by nest, with the tuned schedules for a nest of one arg-reduction.

Any other nest gets one worker for each row.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from math import prod
from typing import Any

import loopy as lp
import numpy as np

from argred.compat.names import IlpBaseTag, VectorizeTag
from argred.ir.accesses import remove_inames
from argred.ir.builder import Fragment, Instruction, inames_used_by
from argred.ir.expressions import Expr, dependencies, slope, substitute
from argred.ir.ranges import bounding_box
from argred.schedules.arithmetic import Formulas, ceil_div, evaluate, is_known, product
from argred.schedules.blocking import read_through_blocks, wants_blocks
from argred.schedules.cpu import CpuSchedule
from argred.schedules.extremes import with_both_ends
from argred.schedules.gpu_paths import gpu_schedule
from argred.schedules.gpu_teams import RowTeams
from argred.schedules.nests import Nest, find_nests
from argred.schedules.pairs import pairs_schedule
from argred.schedules.paths import cpu_schedule
from argred.schedules.problem import Problem
from argred.schedules.report import NO_ROWS, SEVERAL_KEYS, SMALL, NestSchedule
from argred.schedules.stages import Grid, NestShape, Schedule, Task
from argred.schedules.table import Machine
from argred.schedules.writer import Writer
from argred.sites import ReductionSite, site_ids

_RAGGED_LENGTH = 1024  # stands for a length that differs from row to row
_MANY, _MANY_TERMS = 512, 48  # rows and candidates, and terms of a distance
_OPERATIONS = 4  # of a typical statement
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

    def for_units(self, units: int) -> GridArguments:
        """The same for a device with so many compute units."""
        other = copy(self)
        other._schedule = replace(self._schedule, units=units)
        return other

    def add_to(self, values: dict[str, int]) -> None:
        """Add the arguments to *values*, which has the sizes of the problem."""
        values.update(zip(self._grid, self._schedule.grid(NestShape(*self._shape(values))), strict=True))
        for names, formulas in self._rounds:
            values.update(zip(names, formulas(values), strict=True))


def is_single(kernel: lp.LoopKernel, callables: Any, machine: Machine, sizes: Mapping[str, int]) -> bool:
    """Is this one arg-reduction of a kind that these schedules are tuned for, with no other loop beside it?"""
    nests = [nest for nest in find_nests(kernel) if any(map(inames_used_by, nest.instructions(kernel)))]
    task = Task.of(kernel, nests[0], callables) if len(nests) == len(site_ids(kernel)) == 1 else None
    if task is None:
        return False
    problem, rows = task.problem, task.nest.row_inames
    if any(inames_used_by(insn) - rows for insn in task.nest.instructions(kernel) if insn.id != problem.site.insn.id):
        return False
    if problem.sums:
        return wants_blocks(task, sizes) and _pays_for_blocks(task, machine, sizes)
    # With two sides, as in a[i, k] + b[k, j], each element serves many rows.
    own = [s for s in problem.streams if rows <= dependencies(s) and not _slides(s, rows, problem.along.iname)]
    is_one_sided = not problem.streams or bool(own)
    return is_one_sided and (problem.by_position is not None or not problem.site.comparator.is_plain)


def _pays_for_blocks(task: Task, machine: Machine, sizes: Mapping[str, int]) -> bool:
    """Is a copy of the candidates in blocks quicker than the general schedule? That has to know the rows' number."""
    if not is_known(rows := evaluate(task.shape.rows, sizes)):
        return True
    length = evaluate(task.shape.length, sizes)
    is_large = rows >= _MANY and (not is_known(length) or length >= _MANY) and _count_terms(task, sizes) >= _MANY_TERMS
    return machine.kind == "gpu" and is_large


def _slides(read: Expr, rows: frozenset[str], iname: str) -> bool:
    """Is this a window such as ``a[i + k]``, of which neighbouring rows share most?"""
    return any(slope(index, iname) == 1 and slope(index, row) == 1 for index in read.index_tuple for row in rows)


def describe_nests(
    kernel: lp.LoopKernel, callables: Any, machine: Machine, sizes: Mapping[str, int], obstacle: str | None
) -> list[NestSchedule]:
    """What :func:`spread_nests` does. *obstacle* is why the general schedule cannot take the kernel."""
    described = []
    for nest in find_nests(kernel):
        task, instructions = Task.of(kernel, nest, callables), nest.instructions(kernel)
        if not any(map(inames_used_by, instructions)):
            continue
        is_spread, how = bool(nest.rows.ranges), ""
        if task is not None:
            schedule = _pick_schedule(task, machine, sizes)
            grid = schedule.grid(_typical_shape(task, sizes))
            is_spread = machine.kind == "gpu" or grid.groups > 1
            how = "tiles of rows by candidates" if wants_blocks(task, sizes) else "the schedule for one reduction"
        is_vectorized = is_spread if machine.kind == "gpu" else has_lanes(kernel, nest.ids, callables)
        reasons = [] if is_spread else [SMALL if task else obstacle or NO_ROWS]
        reasons += [] if is_vectorized or machine.kind == "gpu" else [obstacle or SEVERAL_KEYS]
        work = 0 if is_spread or task else hinted_work(kernel, instructions, sizes)
        reason = "; and ".join(dict.fromkeys(reasons)) or None
        described.append(NestSchedule(nest.ids, is_spread, is_vectorized, reason, how, work))
    return described


def has_lanes(kernel: lp.LoopKernel, ids: Sequence[str], callables: Any) -> bool:
    """Do a CPU's lanes take all arg-reductions among these instructions, of which there is at least one?"""
    problems = [_problem_for_lanes(kernel, insn_id, callables) for insn_id in site_ids(kernel) if insn_id in ids]
    return bool(problems) and None not in problems


def hinted_work(kernel: lp.LoopKernel, instructions: Sequence[Instruction], sizes: Mapping[str, int]) -> int:
    """Roughly how many operations the instructions make. A loop without a hint counts once."""

    def length(iname: str) -> int:
        box = bounding_box(kernel, [iname])
        size = evaluate(box.ranges[0].length, sizes) if box else 1
        return size if is_known(size) else 1

    return sum(_OPERATIONS * prod(map(length, inames_used_by(insn))) for insn in instructions)


def _typical_shape(task: Task, sizes: Mapping[str, int]) -> NestShape:
    typical = NestShape(*(evaluate(size, sizes) for size in task.shape))
    return typical if task.problem.is_uniform else typical._replace(segments=1, length=_RAGGED_LENGTH)


def _plain_schedule(machine: Machine, dtype: Any) -> Schedule:
    kind = CpuSchedule if machine.kind == "cpu" else RowTeams
    return kind(machine.tuning("argmin", np.dtype(dtype), "contiguous"), machine.units)


def _count_terms(task: Task, sizes: Mapping[str, int]) -> int:
    n_terms = evaluate(task.problem.n_terms, sizes)
    return n_terms if is_known(n_terms) else _UNKNOWN_TERMS


def _pick_schedule(task: Task, machine: Machine, sizes: Mapping[str, int]) -> Schedule:
    problem, n_terms = task.problem, _count_terms(task, sizes)
    if problem.blocked_streams:
        return pairs_schedule(task, machine, sizes, n_terms).for_task(task, n_terms)
    dtype = problem.element_dtype(problem.streams[0]) if problem.streams else problem.dtypes.value
    tuning = machine.tuning("argmin", dtype, "strided" if task.is_strided else "contiguous")
    choose = cpu_schedule if machine.kind == "cpu" else gpu_schedule
    return choose(task, machine, tuning, sizes).for_task(task, n_terms)


def spread_nests(
    kernel: lp.LoopKernel, callables: Any, machine: Machine, sizes: Mapping[str, int] | None
) -> tuple[lp.LoopKernel, Any, list[GridArguments], list[str]]:
    """The kernel and callables, the grids if *sizes* is *None*, and the ids that have one worker for each row."""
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
        typical = _typical_shape(task, sizes or {})
        grid = schedule.grid(typical)
        if sizes is None:
            earlier = set(w.arguments)
            grid = Grid(*(w.argument(name, kernel.index_dtype.numpy_dtype, None) for name in Grid._fields))
        schedule.emit(w, with_both_ends(task), typical, grid)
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
        if all(insn.predicates for insn in nest.instructions(w.kernel)):
            w.let("started", 0, np.int32)  # loopy would have the host test what all statements of a launch share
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


def _problem_for_lanes(kernel: lp.LoopKernel, insn_id: str, callables: Any) -> Problem | None:
    site = ReductionSite.of(kernel, insn_id)
    if any(kernel.iname_tags_of_type(name, (IlpBaseTag, VectorizeTag)) for name in site.insn.within_inames):
        return None
    problem = Problem.of(site, callables)
    return None if problem is None or problem.by_position is None else problem


def fill_lanes(
    kernel: lp.LoopKernel, callables: Any, machine: Machine, ids: Sequence[str]
) -> tuple[lp.LoopKernel, Any]:
    """Use SIMD lanes in those of the reductions *ids* that stay with one work-item."""
    for insn_id in [insn_id for insn_id in site_ids(kernel) if insn_id in ids]:
        if (problem := _problem_for_lanes(kernel, insn_id, callables)) is None:
            continue
        site = problem.site
        schedule = CpuSchedule(machine.tuning("argmin", problem.dtypes.value, "contiguous"), machine.units)
        w = Writer(kernel, callables, replacing=site.insn.copy(tags=frozenset()))
        w.assign_all(site.insn.assignees, schedule.whole_row(w, problem).fields)
        kernel, callables = w.finish(), w.callables
        unused = site.inner_inames.difference(*map(inames_used_by, kernel.instructions))
        options = kernel.options.copy(enforce_array_accesses_within_bounds="no_check")
        kernel = remove_inames(kernel, unused).copy(options=options)
    return kernel, callables
