"""Which of the GPU's schedules suits a shape, and what that one then takes for granted."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from math import gcd
from typing import NamedTuple

import pymbolic.primitives as p
from pytools.tag import Tag, tag_dataclass

from argred.ir.expressions import Expr, all_of, choose, dependencies, less, transform
from argred.schedules.arithmetic import bits_for, ceil_div, clamp, evaluate, is_known, product
from argred.schedules.extremes import with_both_ends
from argred.schedules.gpu import LOAD_BYTES, PIECE, GpuSchedule
from argred.schedules.gpu_columns import FoldedColumns, VectorColumns
from argred.schedules.gpu_rows import RowsInRegisters
from argred.schedules.gpu_staging import StagedRows, staged_reads
from argred.schedules.gpu_tiles import WARP, equal, is_multiple, vector_reads
from argred.schedules.margins import may_run_on, pitch, reads_along
from argred.schedules.stages import Task
from argred.schedules.table import Machine, Tuning

_WORTH_A_KERNEL = 1 << 20  # bytes. A launch for fewer takes longer than its work, under any schedule
_MANY = 1 << 20  # stands for a number of rows for which there is no hint
_LARGEST_GROUP = 256  # with more, a tile would outgrow the small divisions
_STAGED_LOADS, _INDEX_BYTES = 8, 8
_SECTOR_BYTES = 32  # the least that a load fetches
_LONG = 64  # candidates, beside which a few that are read twice do not count
_SCHEDULES = {"registers": RowsInRegisters, "staged": StagedRows, "columns": VectorColumns, "folded": FoldedColumns}


class Strides(NamedTuple):
    """What the choice needs to know of the loops and the arrays. The reduction's loop comes last, behind the rows'."""

    is_strided: bool  # do neighbours in memory belong to different rows?
    lengths: Sequence[Expr]
    pitches: Sequence[Sequence[Expr]]  # for each array that can be read in vectors, its step in each loop
    sizes: Sequence[int]  # and the bytes of its elements
    runs_on: bool  # may their vectors go on into the next row, or if strided, to the next offset?
    starts: Sequence[int] = ()  # their first elements, if it is known where those lie

    @property
    def widest(self) -> int:
        return max(self.sizes, default=4)

    @property
    def moving(self) -> list[tuple[Sequence[Expr], int]]:
        """The pitches and the size of each array that does not have the same row for all."""
        return [(own, size) for own, size in zip(self.pitches, self.sizes, strict=True) if set(own[:-1]) != {0}]

    def each_step_is_multiple(self, width: int, but: Sequence[int]) -> Expr:
        """The condition that all loops, *but* for some, go in whole vectors."""
        loops = [k for k in range(-len(self.lengths), 0) if k not in but]
        steps = ((self.lengths[k], own[k]) for own in self.pitches for k in loops)
        return all_of(*(choose(is_multiple(step, width), True, equal(length, 1)) for length, step in steps))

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

    def suits(self, strides: Strides, typical: Strides) -> Expr:
        """The condition under which the schedule's quick code is right. It is planned for the *typical* sizes."""
        *_, inner, length = strides.lengths
        if self.name == "teams":
            return True
        if self.name == "registers":
            return all_of(equal(length, self.width * self.loads), strides.each_step_is_multiple(self.width, [-1]))
        if self.name == "staged":
            fills_a_step = less(self.grain * self.unroll - 1, length)
            return all_of(strides.is_flat(), is_multiple(length, self.grain), fills_a_step)
        if self.name == "columns":
            return all_of(is_multiple(inner, self.width), strides.each_step_is_multiple(self.width, [-2]))
        is_dense = all_of(equal(inner, typical.lengths[-2]), *(equal(own[-1], inner) for own in strides.pitches))
        return all_of(is_dense, strides.each_step_is_multiple(self.width, [-2, -1]))


def choose_gpu_path(tuning: Tuning, units: int, strides: Strides) -> GpuPath | None:
    """The first that suits *strides* of plain numbers. *None* stands for the teams of ``gpu.py`` as they are."""
    if not tuning.short_row:
        return None
    if _are_few_and_long(tuning, units, strides):
        return GpuPath("teams", 1, 2 * tuning.terms)
    if product(*strides.lengths) * strides.widest < _WORTH_A_KERNEL:
        return None
    paths = _for_columns(tuning, strides) if strides.is_strided else _for_rows(tuning, strides)
    size = _group_size(tuning, is_strided=strides.is_strided)
    return next((replace(path, group_size=size) for path in paths if path.suits(strides, strides)), None)


def _are_few_and_long(tuning: Tuning, units: int, strides: Strides) -> bool:
    """Has each row a compute unit to itself? One group then waits for each of its steps, so those have to be large."""
    *rows, length = strides.lengths
    step_bytes = 2 * tuning.terms * tuning.group_size * LOAD_BYTES
    is_one_part = 2 * step_bytes <= length * sum(strides.sizes) <= tuning.split_bytes
    return not strides.is_strided and is_one_part and product(*rows) <= units


def _widths(tuning: Tuning, strides: Strides) -> list[int]:
    """The numbers of elements that a load can take, from the greatest down."""
    most = gcd(min(tuning.lanes, LOAD_BYTES // strides.widest), *strides.starts) if strides.pitches else 1
    return [most >> k for k in range(most.bit_length())]


def _for_rows(tuning: Tuning, strides: Strides) -> Iterator[GpuPath]:
    length, row_bytes = strides.lengths[-1], strides.lengths[-1] * strides.widest
    if row_bytes > tuning.short_row:
        return
    for width in _widths(tuning, strides):
        # Each load of a row touches all of the warp's lines. There is more time for that while indices are written.
        if length // width * row_bytes <= tuning.terms * (row_bytes + _INDEX_BYTES):
            yield GpuPath("registers", width, length // width)
    if strides.runs_on:
        width = min(tuning.lanes, LOAD_BYTES // strides.widest)
        n_arrays = max(sum(size for _, size in strides.moving) // strides.widest, 1)
        grain, loads = gcd(length, width), max(_STAGED_LOADS // n_arrays, 2)
        if length * WARP <= _group_size(tuning, is_strided=False) * loads * width:
            yield GpuPath("staged", width, loads, grain, _step_for(length // grain, clamp(16 // grain, 2, 8)))


def _step_for(count: int, most: int) -> int:
    """How many of *count* things to take at once, from over half of *most* on, so that the last step repeats few."""
    return min(range(most, most // 2, -1), key=lambda step: -count % step) if count > most else count


def _for_columns(tuning: Tuning, strides: Strides) -> Iterator[GpuPath]:
    *outer, inner, length = strides.lengths
    rows, size, widths = product(*outer, inner), _group_size(tuning, is_strided=True), _widths(tuning, strides)
    abreast = min(1 << bits_for(rows), tuning.tile_rows)
    would_idle = 8 * rows < 7 * abreast * ceil_div(rows, abreast)  # of the teams, more than an eighth
    if length > PIECE or not (length <= tuning.short_row or would_idle):
        return
    # Side by side, several narrow matrices would have a warp load a few bytes from each.
    wants_folding = inner % widths[0] or (rows > inner and inner * strides.widest <= _SECTOR_BYTES)
    if strides.runs_on and wants_folding and inner <= size and size // inner * widths[0] * tuning.terms <= length:
        yield GpuPath("folded", widths[0], tuning.terms)
    for width in widths:
        most = tuning.terms * (2 if width == tuning.lanes and width * strides.widest < LOAD_BYTES else 1)
        yield GpuPath("columns", width, _step_for(length, most) if length < _LONG else most)


def _group_size(tuning: Tuning, *, is_strided: bool) -> int:
    wanted = _LARGEST_GROUP if is_strided else 1 << bits_for(max(tuning.tile_rows, WARP))
    return min(wanted, tuning.group_size, _LARGEST_GROUP)


def gpu_schedule(task: Task, machine: Machine, tuning: Tuning, sizes: Mapping[str, int]) -> GpuSchedule:
    """The schedule that the kernel names or that the hints call for."""
    # A team takes one contiguous row at a time. The table's number is for the paths.
    teams = GpuSchedule(tuning if task.is_strided else replace(tuning, tile_rows=1), machine.units)
    problem = task.problem
    strides = _strides_of(task) if task.rows_share_loops and not problem.segments and not problem.sums else None
    if strides is None:
        return teams
    path = next(iter(problem.kernel.tags_of_type(GpuPath)), None)
    is_regular: Expr = True
    if path is None and (typical := _hinted(strides, sizes)):
        path = choose_gpu_path(tuning, machine.units, typical)
        is_regular = path and all_of(path.suits(strides, typical), less(0, strides.lengths[-1]))
    if path is None or (path.name in ("staged", "folded") and not strides.runs_on):
        return teams
    if path.name == "teams":
        return GpuSchedule(replace(tuning, unroll=path.loads), machine.units)
    options = {"grain": path.grain, "unroll": path.unroll} if path.name == "staged" else {}
    schedule = _SCHEDULES[path.name](
        replace(tuning, group_size=path.group_size), machine.units,
        width=path.width, loads=path.loads, is_regular=is_regular, **options,
    ).for_task(task, 1)  # fmt: skip
    # A driver may take a few bytes for itself.
    return schedule if schedule.local_bytes(with_both_ends(task)) < machine.local_bytes else teams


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
