"""Which of the GPU's schedules suits a shape, and what that one then takes for granted."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import gcd
from typing import NamedTuple

import pymbolic.primitives as p
from pytools.tag import Tag, tag_dataclass

from argred.ir.expressions import Expr, all_of, choose, dependencies, less, transform
from argred.schedules.arithmetic import bits_for, ceil_div, clamp, evaluate, is_known, power_up_to, product
from argred.schedules.extremes import with_both_ends
from argred.schedules.gpu import PIECE, GpuSchedule
from argred.schedules.gpu_clusters import ClusterTeams
from argred.schedules.gpu_columns import VectorColumns
from argred.schedules.gpu_loads import LOAD_BYTES, WORD_BYTES, own_streams
from argred.schedules.gpu_rows import RowsInRegisters
from argred.schedules.gpu_staging import GatheredRows, StagedMatrices, StagedRows, staged_reads
from argred.schedules.gpu_teams import RowTeams, wide_streams
from argred.schedules.gpu_tiles import WARP, equal, is_multiple, vector_reads
from argred.schedules.gpu_uneven import FoldedColumns, ShiftedColumns
from argred.schedules.margins import may_run_on, pitch, reads_along
from argred.schedules.problem import Problem
from argred.schedules.stages import Task
from argred.schedules.table import Machine, Tuning
from argred.schedules.teams import with_room_for_teams

_WORTH_A_KERNEL = 1 << 20  # bytes. A launch for fewer takes longer than its work, under any schedule
_MANY = 1 << 20  # stands for a number of rows for which there is no hint
_LARGEST_GROUP = 256  # with more, a tile would outgrow the small divisions
_STAGED_GROUP, _STAGED_LOADS, _INDEX_BYTES = 128, 8, 8
_NARROW_BYTES = 64  # of a matrix's row, below which a warp has to take several of them
_SHIFTED_BYTES, _SHIFTED_ROWS = 8, 24  # of a vector, and the fewest rows for which to round them up to whole ones
_GATHERED = 32  # the longest row that is worth a copy element by element
_MOST_LOADS = 8  # of a team's step, if they are short
_LONG = 64  # candidates, beside which a few that are read twice do not count
_BUNDLED = 20  # the shortest staged row that is worth a search in two passes
_SCHEDULES = {
    "registers": RowsInRegisters, "staged": StagedRows, "gathered": GatheredRows, "matrices": StagedMatrices,
    "columns": VectorColumns, "folded": FoldedColumns, "shifted": ShiftedColumns,
}  # fmt: skip


class Strides(NamedTuple):
    """What the choice needs to know of the loops and the arrays. The reduction's loop comes last, behind the rows'."""

    is_strided: bool  # do neighbours in memory belong to different rows?
    lengths: Sequence[Expr]
    pitches: Sequence[Sequence[Expr]]  # for each array that can be read in vectors, its step in each loop
    sizes: Sequence[int]  # and the bytes of its elements
    runs_on: bool  # may their vectors go on into the next row, or if strided, to the next offset?
    starts: Sequence[int] = ()  # their first elements, if it is known where those lie
    is_light: bool = False  # is it known that the operand takes next to no arithmetic?

    @property
    def widest(self) -> int:
        return max(self.sizes, default=4)

    @property
    def moving(self) -> list[tuple[Sequence[Expr], int]]:
        """The pitches and the size of each array that does not have the same row for all."""
        return [(own, size) for own, size in zip(self.pitches, self.sizes, strict=True) if set(own[:-1]) != {0}]

    def each_step(self, holds: Callable[[Expr], Expr], but: Sequence[int]) -> Expr:
        """The condition that one *holds* for the steps of all loops, *but* for some."""
        loops = [k for k in range(-len(self.lengths), 0) if k not in but]
        steps = ((self.lengths[k], own[k]) for own in self.pitches for k in loops)
        return all_of(*(choose(holds(step), True, equal(length, 1)) for length, step in steps))

    def each_step_is_multiple(self, width: int, but: Sequence[int]) -> Expr:
        return self.each_step(lambda step: is_multiple(step, width), but)

    def is_flat(self) -> Expr:
        """The condition that none of the :attr:`moving` arrays has a gap between its rows."""
        steps = (step for own, _ in self.moving for step in enumerate(own[:-1]))
        return all_of(*(equal(step, product(*self.lengths[k + 1 :])) for k, step in steps))


@tag_dataclass
class GpuPath(Tag):
    """Names a schedule with its constants. As a kernel's tag, it promises that :meth:`suits` holds for every call."""

    name: str
    width: int
    loads: int
    grain: int = 1
    unroll: int = 1
    group_size: int = 0  # for which it was found to suit. The teams suit any
    is_long: bool = False
    cluster: int = 1  # the groups for each row. Several need a kernel whose grid is worked out for each call

    def suits(self, strides: Strides, typical: Strides) -> Expr:
        """The condition under which the schedule's quick code is right. It is planned for the *typical* sizes."""
        *_, inner, length = strides.lengths
        if self.name == "teams":
            return True
        if self.name == "registers":
            return all_of(equal(length, self.width * self.loads), strides.each_step_is_multiple(self.width, [-1]))
        if self.name in ("staged", "gathered"):
            fills_a_step = less(self.grain * self.unroll - 1, length)
            return all_of(self.name == "gathered" or strides.is_flat(), is_multiple(length, self.grain), fills_a_step)
        if self.name == "matrices":
            pitches = [product(*strides.lengths[k + 1 :]) for k in range(len(strides.lengths) - 2)] + [1, inner]
            is_dense = all_of(*(equal(*pair) for own in strides.pitches for pair in zip(own, pitches, strict=True)))
            return all_of(is_dense, is_multiple(product(inner, length), self.grain), less(self.unroll - 1, length))
        if self.name == "columns":
            return all_of(is_multiple(inner, self.width), strides.each_step_is_multiple(self.width, [-2]))
        if self.name == "shifted":  # only the array's last vectors may run past its end
            return strides.each_step(partial(less, self.width + WORD_BYTES), [-2])
        is_dense = all_of(equal(inner, typical.lengths[-2]), *(equal(own[-1], inner) for own in strides.pitches))
        return all_of(is_dense, strides.each_step_is_multiple(self.width, [-2, -1]))


def choose_gpu_path(tuning: Tuning, units: int, strides: Strides, max_cluster: int = 1) -> GpuPath | None:
    """The first that suits *strides* of plain numbers. *None* stands for the teams as they are."""
    if not tuning.short_row:
        return None
    if (cluster := _cluster_for(tuning, units, strides, max_cluster)) > 1:
        return GpuPath("teams", 1, tuning.terms, cluster=cluster)
    if _are_few_and_long(tuning, units, strides):
        return GpuPath("teams", 1, 2 * tuning.terms)
    if product(*strides.lengths) * strides.widest < _WORTH_A_KERNEL:
        return None
    paths = _for_columns(tuning, strides) if strides.is_strided else _for_rows(tuning, strides)
    return next((path for path in paths if path.suits(strides, strides)), None)


def _cluster_for(tuning: Tuning, units: int, strides: Strides, most: int) -> int:
    """How many groups share each row, if the rows leave compute units idle and are too short for a second launch."""
    *rows, length = strides.lengths
    size = power_up_to(min(units // max(product(*rows), 1), most))
    suits = 2 * _step_bytes(tuning) < length * sum(strides.sizes) <= size * tuning.split_bytes
    return size if suits and not strides.is_strided else 1


def _step_bytes(tuning: Tuning) -> int:
    """What a whole group reads in one step."""
    return tuning.terms * tuning.group_size * LOAD_BYTES


def _are_few_and_long(tuning: Tuning, units: int, strides: Strides) -> bool:
    """Can each row have a compute unit to itself, or equally many? One large group does best there."""
    *rows, length = strides.lengths
    is_long = length * sum(strides.sizes) >= _step_bytes(tuning)
    count = max(product(*rows), 1)
    is_even = length * sum(strides.sizes) <= tuning.split_bytes or 5 * (units % count) < units
    return not strides.is_strided and is_long and count <= units and is_even


def _widths(tuning: Tuning, strides: Strides) -> list[int]:
    """The numbers of elements that a load can take, from the greatest down."""
    most = gcd(min(tuning.lanes, LOAD_BYTES // strides.widest), *strides.starts) if strides.pitches else 1
    return [most >> k for k in range(most.bit_length())]


def _for_rows(tuning: Tuning, strides: Strides) -> Iterator[GpuPath]:
    length, row_bytes, size = strides.lengths[-1], strides.lengths[-1] * strides.widest, _small_group(tuning)
    if row_bytes > tuning.short_row:
        return
    for width in (widths := _widths(tuning, strides)):
        # Each load of a row touches all of the warp's lines. There is more time for that while indices are written.
        if length // width * row_bytes <= tuning.terms * (row_bytes + _INDEX_BYTES):
            yield GpuPath("registers", width, length // width, group_size=size)
    for path in _staged(strides, "staged", length, tuning.lanes, size):
        yield path
        has_vectors = path.grain == path.width == widths[0] and strides.each_step_is_multiple(path.width, [-1])
        if has_vectors or length <= _GATHERED:
            yield replace(path, name="gathered")


def _staged(strides: Strides, name: str, run: int, lanes: int, size: int) -> Iterator[GpuPath]:
    """A path through local memory, if that holds enough rows for a warp, in whole runs of so many elements."""
    length, width = strides.lengths[-1], min(lanes, LOAD_BYTES // strides.widest)
    n_arrays = max(sum(size for _, size in strides.moving) // strides.widest, 1)
    grain, loads = gcd(run, width), max(_STAGED_LOADS // n_arrays, 2)
    at_once, fewest = 1 if strides.is_strided else grain, WARP // 2 if strides.is_light else WARP
    if strides.runs_on and max(length * fewest, run * width // grain) <= size * loads * width:
        yield GpuPath(
            name,
            width,
            loads,
            grain,
            _step_for(length // at_once, clamp(16 // at_once, 2, 8)),
            size,
            length >= _BUNDLED,
        )


def _step_for(count: int, most: int) -> int:
    """How many of *count* things to take at once, from over half of *most* on, so that the last step repeats few."""
    return min(range(most, most // 2, -1), key=lambda step: -count % step) if count > most else count


def _for_columns(tuning: Tuning, strides: Strides) -> Iterator[GpuPath]:
    *outer, inner, length = strides.lengths
    size, widths = min(tuning.group_size, _LARGEST_GROUP), _widths(tuning, strides)
    if length > min(tuning.short_row, PIECE):
        return

    def columns(name: str, width: int) -> GpuPath:
        most = tuning.terms * (2 if width == tuning.lanes and width * strides.widest < LOAD_BYTES else 1)
        return GpuPath(name, width, _step_for(length, most) if length < _LONG else most, group_size=size)

    is_uneven = inner % widths[0] != 0
    if product(*outer) > 1 and inner * strides.widest < _NARROW_BYTES and (is_uneven or length < _LONG):
        yield from _staged(strides, "matrices", inner * length, LOAD_BYTES, min(size, _STAGED_GROUP))
    if strides.runs_on and is_uneven and inner <= size and size // inner * widths[0] * tuning.terms <= length:
        yield GpuPath("folded", widths[0], tuning.terms, group_size=size)
    shifted = min(_SHIFTED_BYTES // strides.widest, tuning.lanes)
    may_shift = strides.runs_on and strides.widest < WORD_BYTES <= shifted * min(strides.sizes)
    for width in widths:
        if may_shift and inner >= _SHIFTED_ROWS and width < shifted // strides.widest:
            yield columns("shifted", shifted)
        yield columns("columns", width)


def _small_group(tuning: Tuning) -> int:
    return min(1 << bits_for(max(tuning.tile_rows, WARP)), tuning.group_size, _LARGEST_GROUP)


def gpu_schedule(task: Task, machine: Machine, tuning: Tuning, sizes: Mapping[str, int]) -> GpuSchedule:
    """The schedule that the kernel names or that the hints call for."""
    tuning = with_room_for_teams(tuning, with_both_ends(task).problem, machine)
    problem, teams = task.problem, _teams(task, machine.units, tuning, sizes)
    strides = _strides_of(task) if task.rows_share_loops and not problem.segments and not problem.sums else None
    if strides is None:
        return teams
    path = next(iter(problem.kernel.tags_of_type(GpuPath)), None)
    is_regular: Expr = True
    if path is None and (typical := _hinted(strides, sizes)):
        path = choose_gpu_path(tuning, machine.units, typical)
        is_regular = path and all_of(path.suits(strides, typical), less(0, strides.lengths[-1]))
    if path is None or (path.name not in ("teams", "registers", "columns") and not strides.runs_on):
        return teams
    if path.cluster > 1:
        loads = _loads_of_step(problem, teams.width, path.loads)
        return ClusterTeams(tuning, machine.units, width=teams.width, loads=loads, size=path.cluster)
    if path.name == "teams":  # with twice the loads, half as many groups find registers
        tuning = replace(tuning, wave_per_unit=ceil_div(tuning.wave_per_unit, 2), tile_rows=1)
        return replace(teams, tuning=tuning, loads=_loads_of_step(problem, teams.width, path.loads))
    kind = _SCHEDULES[path.name]
    options = (
        {"grain": path.grain, "unroll": path.unroll, "is_long": path.is_long} if issubclass(kind, StagedRows) else {}
    )
    schedule = kind(
        replace(tuning, group_size=path.group_size), machine.units,
        width=path.width, loads=path.loads, is_regular=is_regular, **options,
    ).for_task(task, 1)  # fmt: skip
    # A driver may take a few bytes for itself.
    return schedule if schedule.local_bytes(with_both_ends(task)) < machine.local_bytes else teams


def _teams(task: Task, units: int, tuning: Tuning, sizes: Mapping[str, int]) -> RowTeams:
    """The teams for any number of rows. Along contiguous ones, small groups wait less at their barriers."""
    problem, length = task.problem, evaluate(task.problem.along.length, sizes)
    vectors = [problem.element_dtype(stream).itemsize for stream in wide_streams(problem)]
    width = min(tuning.lanes, LOAD_BYTES // max(vectors)) if vectors else 1
    if task.is_strided:
        return RowTeams(tuning, units, width=width, loads=ceil_div(tuning.unroll, width))
    may_be_short = not problem.is_uniform or (is_known(length) and length < _LONG)
    loads = min(tuning.unroll, 2) if may_be_short or problem.sums else _loads_of_step(problem, width, tuning.unroll)
    factor = tuning.group_size // _small_group(tuning)
    quarters = 2 if len(problem.streams) > 1 else 3  # of the work-items find registers, since small groups get more
    small = replace(
        tuning, group_size=_small_group(tuning), tile_rows=1, split_bytes=tuning.split_bytes // factor,
        groups_per_unit=tuning.groups_per_unit * ceil_div(factor, 2),
        wave_per_unit=ceil_div(quarters * tuning.wave_per_unit * factor, 4),
    )  # fmt: skip
    return RowTeams(small, units, width=width, loads=loads)


def _loads_of_step(problem: Problem, width: int, full_loads: int) -> int:
    """How many vectors of each array have about the bytes of so many *full_loads*."""
    n_bytes = width * sum(problem.element_dtype(read).itemsize for read in own_streams(problem))
    wanted = full_loads * LOAD_BYTES // n_bytes if n_bytes else 1
    return clamp(wanted, min(full_loads, 2), max(full_loads, _MOST_LOADS))


def _strides_of(task: Task) -> Strides | None:
    problem, loops = task.problem, (*task.rows, task.problem.along)
    lanes = loops[-2 if task.is_strided else -1].iname
    reads = vector_reads(problem, lanes)
    pitches = [[pitch(problem, read, span.iname) for span in loops] for read in reads]
    if any(step is None for own in pitches for step in own):
        return None
    sizes = [problem.element_dtype(read).itemsize for read in reads]
    runs_on = _may_fold(task) if task.is_strided else bool(staged_reads(task))
    return Strides(task.is_strided, [span.length for span in loops], pitches, sizes, runs_on)


def _may_fold(task: Task) -> bool:
    """Does the operand read only vectors across the rows, and is it the same formula at every point?"""
    problem, across = task.problem, task.rows[-1].iname
    operand, moving = (problem.site.operand.value, problem.site.operand.found), reads_along(problem, across)
    rest = transform(operand, lambda e: 0 if isinstance(e, p.Subscript) and e in moving else None)
    return dependencies(rest).isdisjoint((across, problem.along.iname)) and may_run_on(problem, task.rows, across)


def _hinted(strides: Strides, sizes: Mapping[str, int]) -> Strides | None:
    """*strides* in plain numbers, if the hints give enough. Short rows without a number count as many."""
    *rows, length = (evaluate(length, sizes) for length in strides.lengths)
    if not strides.is_strided and not is_known(rows[0]):
        rows[0] = _MANY
    pitches = [[evaluate(step, sizes) for step in own] for own in strides.pitches]
    is_complete = is_known(*rows, length, *(step for own in pitches for step in own))
    return strides._replace(lengths=[*rows, length], pitches=pitches) if is_complete else None
