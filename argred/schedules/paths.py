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
    InterleavedRows,
    LongerRows,
    ShortRows,
    TransposedRows,
    WholePieces,
    piece_length,
    rows_at_once,
)
from argred.schedules.stages import NestShape, Task
from argred.schedules.table import Machine, Tuning
from argred.schedules.tracker import count_tickets

_MANY = 1 << 20  # stands for a number of rows for which there is no hint
_SMALL_BATCH = 160  # elements, which take as long to gather as the lanes of a few columns take to fold
_UNCACHED_BYTES = 48 << 20
_WORTH_A_KERNEL = 1 << 15  # rows
_SCHEDULES: dict[str, type[CpuSchedule]] = {
    "along": Along, "across": Across, "columns": Columns,
    "short": ShortRows, "transposed": TransposedRows, "interleaved": InterleavedRows,
    "pieces": WholePieces, "longer": LongerRows,
}  # fmt: skip


@tag_dataclass
class Path(Tag):
    """Names the schedule for a kernel's reduction on a CPU."""

    name: str
    is_swapped: bool = False  # the lanes go along the last but one of the rows' loops
    is_wide: bool = False  # narrow elements get more lanes than the table says, to fill a register
    is_streamed: bool = False  # the results bypass the caches

    @property
    def is_whole(self) -> bool:
        """Does a lane reduce a whole row, so that results can be stored as vectors?"""
        return issubclass(_SCHEDULES[self.name], ShortRows)


class Arrangement(NamedTuple):
    """What the choice needs to know of the arrays, besides the sizes."""

    is_strided: bool  # do neighbours in memory belong to different rows?
    is_unit: bool  # does one load give several such neighbours?
    runs_on: bool  # and may it go on into the next row, or if strided, to the next offset?
    pitch: int = 0  # the elements from one row to the next, if the kernel can know that, and all arrays agree


def registers_of(machine: Machine, tuning: Tuning, target: type[lp.TargetBase]) -> Registers:
    is_c = issubclass(target, lp.CTarget)
    return Registers(4 * machine.native_lanes, tuning.lanes * (4 if is_c else 1), is_c)


def choose_path(tuning: Tuning, registers: Registers, dtype: np.dtype, shape: NestShape, layout: Arrangement) -> Path:
    """The path for keys of *dtype*, and a *shape* of plain numbers."""
    if shape.segments != 1:
        is_across = shape.inner >= tuning.lanes and (layout.is_strided or shape.length < tuning.short_row)
        return Path("across" if is_across else "along")
    choose = _for_columns if layout.is_strided else _for_rows
    path = choose(tuning, registers, element_type(dtype).lane, shape, layout)
    if registers.is_c and path.is_whole and not path.is_swapped and _outgrows_caches(shape, dtype):
        return replace(path, is_streamed=True)
    return path


def _outgrows_caches(shape: NestShape, dtype: np.dtype) -> bool:
    """Are the indices a real share of the traffic, and out of the caches by the end anyway?"""
    return shape.rows > _MANY and shape.rows * (shape.length * dtype.itemsize + 8) >= _UNCACHED_BYTES


def _for_columns(tuning: Tuning, registers: Registers, lane: np.dtype, shape: NestShape, layout: Arrangement) -> Path:
    if _is_small_batch(tuning, lane, shape):
        return Path("short", is_swapped=True)
    whole = _lanes_across(tuning, registers, lane)
    is_wide = layout.is_unit and tuning.lanes < whole <= shape.inner // 4
    if shape.inner >= tuning.lanes and shape.length <= min(2 * tuning.short_row, count_tickets(lane)):
        return Path("short", is_wide=is_wide)
    if layout.runs_on and shape.inner <= lanes_for_columns(registers, lane):
        return Path("columns")
    return Path("across", is_wide=is_wide) if shape.inner >= tuning.lanes else Path("along")


def _for_rows(tuning: Tuning, registers: Registers, lane: np.dtype, shape: NestShape, layout: Arrangement) -> Path:
    width = rows_at_once(registers, lane)
    is_short = shape.length <= tuning.short_row * min(8, 16 // lane.itemsize)
    if is_short and layout.is_unit and (layout.runs_on or shape.length >= piece_length(lane, width)):
        if shape.inner >= width and 1 < shape.length <= layout.pitch <= _closest(registers, shape):
            return Path("interleaved")
        # Rows that are too few and too short for any vector need no kernel of their own.
        if max(shape.inner, shape.outer) >= width or (shape.rows > 1 and shape.length < tuning.lanes):
            name = "transposed" if shape.length <= count_tickets(lane) else "longer"
            name = "pieces" if lane.itemsize >= 4 and shape.length >= piece_length(lane, width) else name
            return Path(name, is_swapped=shape.inner < width <= shape.outer)
    if _is_small_batch(tuning, lane, shape):
        return Path("short", is_swapped=True)
    if shape.inner >= tuning.lanes and shape.length < tuning.short_row:
        return Path("short" if shape.length <= count_tickets(lane) else "across")
    return Path("along")


def _closest(registers: Registers, shape: NestShape) -> int:
    """The greatest pitch that is worth a kernel of its own. Its shuffles grow with the square of that."""
    if not registers.is_c or shape.rows < _WORTH_A_KERNEL:
        return 4
    return 10 if registers.n_bytes >= 64 else 6


def _is_small_batch(tuning: Tuning, lane: np.dtype, shape: NestShape) -> bool:
    is_small = shape.inner * shape.length <= _SMALL_BATCH and shape.length <= count_tickets(lane)
    return is_small and shape.inner < tuning.lanes <= shape.outer


def _lanes_across(tuning: Tuning, registers: Registers, lane: np.dtype) -> int:
    return max(tuning.lanes, registers.lanes(lane))


def cpu_schedule(task: Task, machine: Machine, tuning: Tuning, sizes: Mapping[str, int]) -> CpuSchedule:
    """The schedule that the kernel names or that the hints call for. Without those, one that decides when it runs."""
    problem, registers = task.problem, registers_of(machine, tuning, type(task.problem.kernel.target))
    path = next(iter(problem.kernel.tags_of_type(Path)), None) or _hinted_path(task, tuning, registers, sizes)
    if path is None or not task.rows_share_loops:
        return CpuSchedule(tuning, machine.units, registers=registers, has_long_rows=True)
    lane = element_type(problem.dtypes.value).lane
    options = {"is_swapped": path.is_swapped, "is_streamed": path.is_streamed} if path.is_whole else {}
    if path.name == "columns":
        tuning = replace(tuning, tile_rows=lanes_for_columns(registers, lane))
    if path.is_swapped:  # a step past the row's end would gather the last one again
        tuning = replace(tuning, unroll=1)
    if path.is_wide:
        lanes = _lanes_across(tuning, registers, lane)
        tuning = replace(tuning, lanes=lanes, tile_rows=tuning.tile_rows * lanes // tuning.lanes)
    return _SCHEDULES[path.name](tuning, machine.units, registers=registers, has_long_rows=True, **options)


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
