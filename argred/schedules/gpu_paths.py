"""Which of the GPU's schedules suits a shape, and what that one then takes for granted."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from math import gcd
from typing import NamedTuple

import numpy as np
import pymbolic.primitives as p
from pytools.tag import Tag, tag_dataclass

from argred.dtypes import element_type
from argred.ir.expressions import Expr, all_of, choose, dependencies, less, transform
from argred.schedules.arithmetic import bits_for, ceil_div, evaluate, is_known, product
from argred.schedules.extremes import with_both_ends
from argred.schedules.gpu import LOAD_BYTES, PIECE, GpuSchedule
from argred.schedules.gpu_columns import FoldedColumns, VectorColumns
from argred.schedules.gpu_rows import RowsInRegisters, StagedRows
from argred.schedules.gpu_tiles import WARP, equal, is_multiple, vector_reads
from argred.schedules.margins import may_run_on, pitch, reads_along
from argred.schedules.stages import Task
from argred.schedules.table import Machine, Tuning

_WORTH_A_KERNEL = 1 << 20  # bytes. A launch for fewer takes longer than its work, under any schedule
_MANY = 1 << 20  # stands for a number of rows for which there is no hint
_LARGEST_GROUP = 256  # with more, a tile would outgrow the small divisions
_STAGED_LOADS = 8
_LONG = 64  # candidates, beside which a few that are read twice do not count
_SCHEDULES = {"registers": RowsInRegisters, "staged": StagedRows, "columns": VectorColumns, "folded": FoldedColumns}


class Strides(NamedTuple):
    """What the choice needs to know of the loops and the arrays. The reduction's loop comes last, behind the rows'."""

    is_strided: bool  # do neighbours in memory belong to different rows?
    lengths: Sequence[Expr]
    pitches: Sequence[Sequence[Expr]]  # for each array that can be read in vectors, its step in each loop
    runs_on: bool  # does the operand read only those, and is it the same formula at every point?
    widest: int  # the bytes of the widest element among them
    starts: Sequence[int] = ()  # their first elements, if it is known where those lie

    def each_step_is_multiple(self, width: int, but: Sequence[int]) -> Expr:
        """The condition that all loops, *but* for some, go in whole vectors."""
        loops = [k for k in range(-len(self.lengths), 0) if k not in but]
        steps = ((self.lengths[k], own[k]) for own in self.pitches for k in loops)
        return all_of(*(choose(is_multiple(step, width), True, equal(length, 1)) for length, step in steps))

    def is_flat(self) -> Expr:
        """The condition that no array has a gap between its rows."""
        steps = ((k, own[k]) for own in self.pitches for k in range(len(self.lengths) - 1))
        return all_of(*(equal(step, product(*self.lengths[k + 1 :])) for k, step in steps))


@tag_dataclass
class GpuPath(Tag):
    """Names a schedule with its constants. As a kernel's tag, it promises that :meth:`suits` holds for every call."""

    name: str
    width: int
    loads: int
    grain: int = 1
    unroll: int = 1

    def suits(self, layout: Strides, typical: Strides) -> Expr:
        """The condition under which the schedule's quick code is right. It is planned for the *typical* sizes."""
        *_, inner, length = layout.lengths
        if self.name == "registers":
            return all_of(equal(length, self.width * self.loads), layout.each_step_is_multiple(self.width, [-1]))
        if self.name == "staged":
            return all_of(layout.is_flat(), is_multiple(length, self.grain), less(self.grain * self.unroll - 1, length))
        if self.name == "columns":
            return all_of(is_multiple(inner, self.width), layout.each_step_is_multiple(self.width, [-2]))
        is_dense = all_of(equal(inner, typical.lengths[-2]), *(equal(own[-1], inner) for own in layout.pitches))
        return all_of(is_dense, layout.each_step_is_multiple(self.width, [-2, -1]))


def choose_gpu_path(tuning: Tuning, key: np.dtype, layout: Strides) -> GpuPath | None:
    """The first that suits a *layout* of plain numbers. *None* stands for the teams of ``gpu.py``."""
    if product(*layout.lengths) * layout.widest < _WORTH_A_KERNEL or not tuning.short_row:
        return None
    paths = _for_columns(tuning, layout) if layout.is_strided else _for_rows(tuning, element_type(key).lane, layout)
    return next((path for path in paths if path.suits(layout, layout)), None)


def _widths(tuning: Tuning, layout: Strides) -> list[int]:
    """The numbers of elements that a load can take, from the greatest down."""
    most = gcd(min(tuning.lanes, LOAD_BYTES // layout.widest), *layout.starts) if layout.pitches else 1
    return [most >> k for k in range(most.bit_length())]


def _for_rows(tuning: Tuning, lane: np.dtype, layout: Strides) -> Iterator[GpuPath]:
    length = layout.lengths[-1]
    if length * layout.widest > tuning.short_row:
        return
    for width in _widths(tuning, layout):
        if length <= width * tuning.terms:
            yield GpuPath("registers", width, length // width)
    width = min(tuning.lanes, LOAD_BYTES // max(layout.widest, lane.itemsize))
    grain = gcd(length, width)
    if layout.runs_on and length * WARP <= _group_size(tuning, is_strided=False) * _STAGED_LOADS * width:
        yield GpuPath("staged", width, _STAGED_LOADS, grain, _step_for(length // grain, min(8, max(16 // grain, 2))))


def _step_for(count: int, most: int) -> int:
    """How many of *count* things to take at once, from over half of *most* on, so that the last step repeats few."""
    return min(range(most, most // 2, -1), key=lambda step: -count % step) if count > most else count


def _for_columns(tuning: Tuning, layout: Strides) -> Iterator[GpuPath]:
    *outer, inner, length = layout.lengths
    rows, size, widths = product(*outer, inner), _group_size(tuning, is_strided=True), _widths(tuning, layout)
    abreast = min(1 << bits_for(rows), tuning.tile_rows)
    would_idle = 8 * rows < 7 * abreast * ceil_div(rows, abreast)  # of the teams, more than an eighth
    if length > PIECE or not (length <= tuning.short_row or would_idle):
        return
    if layout.runs_on and inner % widths[0] and inner <= size and size // inner * widths[0] * tuning.terms <= length:
        yield GpuPath("folded", widths[0], tuning.terms)
    for width in widths:
        yield GpuPath("columns", width, _step_for(length, tuning.terms) if length < _LONG else tuning.terms)


def _group_size(tuning: Tuning, *, is_strided: bool) -> int:
    wanted = _LARGEST_GROUP if is_strided else 1 << bits_for(max(tuning.tile_rows, WARP))
    return min(wanted, tuning.group_size, _LARGEST_GROUP)


def gpu_schedule(task: Task, machine: Machine, tuning: Tuning, sizes: Mapping[str, int]) -> GpuSchedule:
    """The schedule that the kernel names or that the hints call for."""
    problem, teams = task.problem, GpuSchedule(tuning, machine.units)
    layout = _layout_of(task) if task.rows_share_loops and not problem.segments and not problem.sums else None
    if layout is None:
        return teams
    path = next(iter(problem.kernel.tags_of_type(GpuPath)), None)
    is_regular: Expr = True
    if path is None and (typical := _hinted(layout, sizes)):
        path = choose_gpu_path(tuning, problem.dtypes.value, typical)
        is_regular = path and all_of(path.suits(layout, typical), less(0, layout.lengths[-1]))
    if path is None or (path.name in ("staged", "folded") and not layout.runs_on):
        return teams
    options = {"grain": path.grain, "unroll": path.unroll} if path.name == "staged" else {}
    schedule = _SCHEDULES[path.name](
        replace(tuning, group_size=_group_size(tuning, is_strided=layout.is_strided)), machine.units,
        width=path.width, loads=path.loads, is_regular=is_regular, **options,
    ).for_task(task, 1)  # fmt: skip
    return schedule if schedule.local_bytes(with_both_ends(task)) <= machine.local_bytes else teams


def _layout_of(task: Task) -> Strides | None:
    problem, loops = task.problem, (*task.rows, task.problem.along)
    lanes = loops[-2 if task.is_strided else -1].iname
    reads = vector_reads(problem, lanes)
    pitches = [[pitch(problem, read, span.iname) for span in loops] for read in reads]
    if any(step is None for own in pitches for step in own):
        return None
    operand, moving = problem.site.operand, reads_along(problem, lanes)
    rest = transform(
        (operand.value, operand.found), lambda e: 0 if isinstance(e, p.Subscript) and e in moving else None
    )
    is_one_formula = dependencies(rest).isdisjoint(span.iname for span in loops)
    widest = max((problem.element_dtype(read).itemsize for read in reads), default=problem.dtypes.value.itemsize)
    runs_on = is_one_formula and may_run_on(problem, task.rows, lanes)
    return Strides(task.is_strided, [span.length for span in loops], pitches, runs_on, widest)


def _hinted(layout: Strides, sizes: Mapping[str, int]) -> Strides | None:
    """*layout* in plain numbers, if the hints give enough. Short rows without a number count as many."""
    *rows, length = (evaluate(length, sizes) for length in layout.lengths)
    if not layout.is_strided and not is_known(rows[0]):
        rows[0] = _MANY
    pitches = [[evaluate(step, sizes) for step in own] for own in layout.pitches]
    is_complete = is_known(*rows, length, *(step for own in pitches for step in own))
    return layout._replace(lengths=[*rows, length], pitches=pitches) if is_complete else None
