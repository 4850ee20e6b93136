"""Which of the CPU's schedules suits a shape. A kernel that holds only that one is quick to build."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import loopy as lp
import numpy as np
from pytools.tag import Tag, tag_dataclass

from argred.dtypes import element_type
from argred.schedules.arithmetic import evaluate, is_known
from argred.schedules.columns import Columns, lanes_for_columns
from argred.schedules.cpu import Across, Along, CpuSchedule
from argred.schedules.margins import common_pitch, loads_vectors, may_run_on, pitch, reads_along
from argred.schedules.registers import Registers
from argred.schedules.short_rows import (
    BatchedRows,
    InterleavedRows,
    ShortRows,
    TransposedRows,
    longest_row,
    piece_length,
    rows_at_once,
)
from argred.schedules.stages import NestShape, Task
from argred.schedules.table import Machine, Tuning

_MANY = 1 << 20  # stands for a number of rows for which there is no hint
_SHORT = 4  # rows are transposed up to so many times the length at which they are worth gathering
_SMALL_BATCH = 160  # elements, which take as long to gather as the lanes of a few columns take to fold
_CLOSE = 4  # the greatest pitch that is worth a kernel of its own
_SCHEDULES: dict[str, type[CpuSchedule]] = {
    "along": Along, "across": Across, "columns": Columns,
    "short": ShortRows, "batched": BatchedRows, "transposed": TransposedRows, "interleaved": InterleavedRows,
}  # fmt: skip


@tag_dataclass
class Path(Tag):
    """Names the schedule for a kernel's reduction on a CPU."""

    name: str


class Arrangement(NamedTuple):
    """What the choice needs to know of the arrays, besides the sizes."""

    is_strided: bool  # do neighbours in memory belong to different rows?
    is_unit: bool  # does one load give several such neighbours?
    runs_on: bool  # and may it go on into the next row, or if strided, to the next offset?
    pitch: int = 0  # the elements from one row to the next, if the kernel can know that, and all arrays agree


def registers_of(machine: Machine, tuning: Tuning, target: type[lp.TargetBase]) -> Registers:
    return Registers(4 * machine.native_lanes, tuning.lanes * (4 if issubclass(target, lp.CTarget) else 1))


def choose_path(tuning: Tuning, registers: Registers, dtype: np.dtype, shape: NestShape, layout: Arrangement) -> Path:
    """The path for keys of *dtype*, and a *shape* of plain numbers."""
    lane, fills_lanes, is_one_run = element_type(dtype).lane, shape.inner >= tuning.lanes, shape.segments == 1
    is_short = is_one_run and shape.length <= min(_SHORT * tuning.short_row, longest_row(lane))
    is_small_batch = shape.outer >= tuning.lanes and shape.inner * shape.length <= _SMALL_BATCH
    if is_short and is_small_batch and not fills_lanes:
        return Path("batched")
    if layout.is_strided:
        if fills_lanes and is_short and shape.length <= 2 * tuning.short_row:
            return Path("short")
        if is_one_run and layout.runs_on and shape.inner <= lanes_for_columns(registers, dtype)[1]:
            return Path("columns")
        return Path("across" if fills_lanes else "along")
    width = rows_at_once(registers, lane)
    piece = piece_length(lane, width)
    has_pieces = layout.is_unit and (layout.runs_on or shape.length >= piece)
    # Rows that are too few and too short for any vector need no kernel of their own.
    if is_short and has_pieces and (shape.inner >= width or (shape.rows > 1 and shape.length < tuning.lanes)):
        is_interleaved = shape.inner >= width and 1 < shape.length <= layout.pitch <= min(_CLOSE, piece - 1)
        return Path("interleaved" if is_interleaved else "transposed")
    if fills_lanes and shape.length < tuning.short_row:
        return Path("short" if is_short else "across")
    return Path("along")


def cpu_schedule(task: Task, machine: Machine, tuning: Tuning, sizes: Mapping[str, int]) -> CpuSchedule:
    """The schedule that the kernel names or that the hints call for. Without those, one that decides when it runs."""
    problem, registers = task.problem, registers_of(machine, tuning, type(task.problem.kernel.target))
    path = next(iter(problem.kernel.tags_of_type(Path)), None) or _hinted_path(task, tuning, registers, sizes)
    kind = _SCHEDULES[path.name] if path and task.rows_share_loops else CpuSchedule
    if kind is Columns:
        tuning = replace(tuning, tile_rows=lanes_for_columns(registers, problem.dtypes.value)[1])
    if kind is BatchedRows:  # a step past the row's end would gather the last one again
        tuning = replace(tuning, unroll=1)
    return kind(tuning, machine.units, registers=registers, has_long_rows=True)


def _hinted_path(task: Task, tuning: Tuning, registers: Registers, sizes: Mapping[str, int]) -> Path | None:
    problem, shape = task.problem, NestShape(*(evaluate(size, sizes) for size in task.shape))
    if not task.rows_share_loops or problem.segments or problem.sums:
        return None
    lanes, other = (problem.along.iname, task.rows[-1].iname)[:: -1 if task.is_strided else 1]
    if not is_known(shape.inner if task.is_strided else shape.length):
        return None
    runs_on = may_run_on(problem, task.rows, lanes)
    common = common_pitch(problem, lanes, other) if runs_on else None
    if task.is_strided:
        runs_on = common is not None
    elif runs_on:
        runs_on = all(pitch(problem, read, other) != 0 for read in reads_along(problem, lanes))
    shape = NestShape(*(size if is_known(size) else _MANY for size in shape))
    layout = Arrangement(task.is_strided, loads_vectors(problem, lanes), runs_on, common if type(common) is int else 0)
    path = choose_path(tuning, registers, problem.dtypes.value, shape, layout)
    return None if path.name == "across" else path  # a call may bring too few rows for that
