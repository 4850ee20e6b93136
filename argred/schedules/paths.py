"""Which of the CPU's schedules suits a shape. A kernel that holds only that one is quick to build."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import loopy as lp
import numpy as np
from pytools.tag import Tag, tag_dataclass

from argred.dtypes import element_type
from argred.ir.expressions import Expr, dependencies
from argred.schedules.arithmetic import bits_for, evaluate, is_known
from argred.schedules.batches import MOST_COLUMNS, Batches
from argred.schedules.columns import Columns, lanes_for_columns
from argred.schedules.cpu import Across, Along, CpuSchedule
from argred.schedules.margins import common_pitch, loads_vectors, may_run_on, pitch, reads_along
from argred.schedules.numbering import field_widths, is_in_order
from argred.schedules.registers import Registers
from argred.schedules.short_rows import (
    TILE_ROWS,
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
from argred.schedules.tracker import at_least_short, count_tickets

_MANY = 1 << 20  # stands for a number of rows for which there is no hint
_SMALL_BATCH = 160  # elements, which take as long to gather as the lanes of a few columns take to fold
_FEW_ROWS, _SMALL_MATRIX = 32, 1024  # of a matrix, and its elements. Beyond both, it repays a tile of its own
_NARROW_ROWS, _NARROW_BYTES = 128, 128  # or not yet, if a row has too few vectors to share the work of a step
_LEAST_BATCH = 32  # matrices
# The paths for short rows cut none into parts. So rows with several segments must be so many, and have so few
# candidates unless each core gets a tile of them.
_LEAST_WINDOWS, _SMALL_WINDOW = 512, 256
_UNCACHED_BYTES = 48 << 20
_WORTH_A_KERNEL = 1 << 15  # rows
_SCHEDULES: dict[str, type[CpuSchedule]] = {
    "along": Along, "across": Across, "columns": Columns,
    "short": ShortRows, "transposed": TransposedRows, "interleaved": InterleavedRows,
    "pieces": WholePieces, "longer": LongerRows, "batches": Batches,
}  # fmt: skip


@tag_dataclass
class Path(Tag):
    """Names the schedule for a kernel's reduction on a CPU."""

    name: str
    is_swapped: bool = False  # the lanes go along the last but one of the rows' loops
    is_wide: bool = False  # narrow elements get more lanes than the table says, to fill a register
    is_streamed: bool = False  # the results bypass the caches
    lanes: int = 0  # of a load that covers just one row of a matrix

    @property
    def is_whole(self) -> bool:
        """Does a lane reduce a whole row, so that results can be stored as vectors?"""
        return issubclass(_SCHEDULES[self.name], ShortRows)


class Arrangement(NamedTuple):
    """What the choice needs to know of the arrays, besides the sizes."""

    is_strided: bool  # do neighbours in memory belong to different rows?
    is_unit: bool  # does one load give several such neighbours?
    runs_on: bool  # and may it go on into the next row, or if strided, to the next offset?
    pitch: int = 0  # the elements from one row to the next, if all arrays agree. If strided, any but 0 will do
    batch: int = 0  # the length of the last but one of the rows' loops, if all arrays move with that
    loops: int = 1  # of the reduction, or 0 if they meet the candidates out of order


def registers_of(machine: Machine, tuning: Tuning, target: type[lp.TargetBase]) -> Registers:
    is_c = issubclass(target, lp.CTarget)
    floats = max(machine.native_lanes, 4)  # OpenCL may report 1, and then splits vectors by itself
    return Registers(4 * floats, tuning.lanes * (4 if is_c else 1), is_c)


def choose_path(
    tuning: Tuning, registers: Registers, dtype: np.dtype, shape: NestShape, layout: Arrangement, units: int
) -> Path:
    """The path for keys of *dtype*, a *shape* of plain numbers, and a CPU with *units* cores."""
    lane = element_type(dtype).lane
    if layout.is_strided and (lanes := _lanes_for_batch(registers, lane, shape, layout)):
        path = Path("batches", lanes=lanes)
    elif shape.segments != 1:
        path = _for_segments(tuning, registers, lane, shape, layout, units)
    else:
        path = (_for_columns if layout.is_strided else _for_rows)(tuning, registers, lane, shape, layout)
    if registers.is_c and path.is_whole and not path.is_swapped and _outgrows_caches(shape, dtype):
        return replace(path, is_streamed=True)
    return path


def _outgrows_caches(shape: NestShape, dtype: np.dtype) -> bool:
    """Are the indices a real share of the traffic, and out of the caches by the end anyway?"""
    return shape.rows > _MANY and shape.rows * (shape.candidates * dtype.itemsize + 8) >= _UNCACHED_BYTES


def _has_tickets(lane: np.dtype, shape: NestShape, layout: Arrangement) -> bool:
    """Can a ticket beside such lanes name each candidate of a row?"""
    if not layout.loops:
        return False
    *outer, inner = field_widths(layout.loops, lane)
    return shape.length <= 1 << inner and shape.segments <= 1 << min(outer, default=0)


def _lanes_for_row(registers: Registers, lane: np.dtype, shape: NestShape) -> int:
    """The lanes of the least vector that holds one row of a matrix."""
    return max(1 << bits_for(shape.inner), piece_length(lane, registers.most_lanes))


def _lanes_for_batch(registers: Registers, lane: np.dtype, shape: NestShape, layout: Arrangement) -> int:
    """The lanes for a row of each of many small matrices, or 0 if these are not such."""
    lanes = min(_lanes_for_row(registers, lane, shape), registers.lanes(lane))
    is_small = shape.length <= _FEW_ROWS or shape.candidates * shape.inner <= _SMALL_MATRIX
    is_small |= shape.length <= _NARROW_ROWS and shape.inner >= 16 and shape.inner * lane.itemsize <= _NARROW_BYTES
    is_small &= shape.inner <= MOST_COLUMNS and (shape.segments == 1 or shape.candidates <= _SMALL_WINDOW)
    can_load = layout.is_unit and (layout.runs_on or lanes <= shape.inner)
    return lanes if is_small and can_load and layout.batch >= _LEAST_BATCH and _has_tickets(lane, shape, layout) else 0


def _for_segments(
    tuning: Tuning, registers: Registers, lane: np.dtype, shape: NestShape, layout: Arrangement, units: int
) -> Path:
    for_all_cores = 0 if shape.candidates <= _SMALL_WINDOW else units * max(tuning.tile_rows, TILE_ROWS)
    is_quicker = layout.is_strided or lane.itemsize < 4 or shape.length < tuning.short_row  # than to go along each
    is_quicker &= shape.rows >= max(_LEAST_WINDOWS, for_all_cores)
    if is_quicker and _has_tickets(at_least_short(lane), shape, layout):
        path = (_for_columns if layout.is_strided else _for_rows)(tuning, registers, lane, shape, layout)
        if path.is_whole and _has_tickets(lane, shape, layout):
            return path
        if issubclass(_SCHEDULES[path.name], TransposedRows):
            return replace(path, name="longer")
    is_across = shape.inner >= tuning.lanes and (layout.is_strided or shape.length < tuning.short_row)
    return Path("across" if is_across else "along")


def _for_columns(tuning: Tuning, registers: Registers, lane: np.dtype, shape: NestShape, layout: Arrangement) -> Path:
    if _is_small_batch(tuning, lane, shape):
        return Path("short", is_swapped=True)
    whole = _lanes_across(tuning, registers, lane)
    is_wide = layout.is_unit and tuning.lanes < whole <= shape.inner
    if shape.inner >= tuning.lanes and shape.length <= min(2 * tuning.short_row, count_tickets(lane)):
        return Path("short", is_wide=is_wide)
    if layout.runs_on and not layout.pitch and shape.inner <= tuning.lanes:
        return Path("columns", lanes=_lanes_for_row(registers, lane, shape))
    if layout.runs_on and layout.pitch and shape.inner <= lanes_for_columns(registers, lane):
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
    is_small = shape.inner * shape.candidates <= _SMALL_BATCH and shape.length <= count_tickets(lane)
    return is_small and shape.inner < tuning.lanes <= shape.outer


def _lanes_across(tuning: Tuning, registers: Registers, lane: np.dtype) -> int:
    return max(tuning.lanes, registers.lanes(lane))


def cpu_schedule(task: Task, machine: Machine, tuning: Tuning, sizes: Mapping[str, int]) -> CpuSchedule:
    """The schedule that the kernel names or that the hints call for. Without those, one that decides when it runs."""
    problem, registers = task.problem, registers_of(machine, tuning, type(task.problem.kernel.target))
    path = next(iter(problem.kernel.tags_of_type(Path)), None)
    path = path or _hinted_path(task, tuning, registers, machine.units, sizes)
    if path is None or not task.rows_share_loops:
        return CpuSchedule(tuning, machine.units, registers=registers, has_long_rows=True)
    lane = element_type(problem.dtypes.value).lane
    options: dict[str, Any] = {"is_swapped": path.is_swapped, "is_streamed": path.is_streamed} if path.is_whole else {}
    if path.name == "columns":
        tuning = replace(tuning, tile_rows=path.lanes or lanes_for_columns(registers, lane))
        options = {"pieces": path.lanes and max(min(registers.lanes(lane, 2) // path.lanes, 8), 1)}
    if path.is_swapped or (path.is_whole and problem.segments):  # a step past the end would read the last one again
        tuning = replace(tuning, unroll=1)
    if path.name == "batches":
        tuning = replace(tuning, lanes=path.lanes)
    if path.is_wide:
        lanes = _lanes_across(tuning, registers, lane)
        tuning = replace(tuning, lanes=lanes, tile_rows=tuning.tile_rows * lanes // tuning.lanes)
    return _SCHEDULES[path.name](tuning, machine.units, registers=registers, has_long_rows=True, **options)


def _hinted_path(task: Task, tuning: Tuning, registers: Registers, units: int, sizes: Mapping[str, int]) -> Path | None:
    if not task.rows_share_loops:
        return None
    problem, shape = task.problem, NestShape(*(_hinted_size(size, sizes) for size in task.shape))
    if problem.sums or not (is_in_order(problem) and is_known(shape.segments)):
        return None
    lanes, other = (problem.along.iname, task.rows[-1].iname)[:: -1 if task.is_strided else 1]
    if not is_known(shape.inner if task.is_strided else shape.length):
        return None
    runs_on = may_run_on(problem, task.rows, lanes)
    common = common_pitch(problem, lanes, other) if runs_on else None
    step = common if type(common) is int else int(task.is_strided and common is not None)
    if runs_on:
        runs_on = all(pitch(problem, read, other) != 0 for read in reads_along(problem, lanes))
    knows_rows, shape = is_known(shape.rows), NestShape(*(size if is_known(size) else _MANY for size in shape))
    layout = Arrangement(
        task.is_strided, loads_vectors(problem, lanes), runs_on, step,
        _hinted_batch(task, sizes), len(problem.segments) + 1,
    )  # fmt: skip
    path = choose_path(tuning, registers, problem.dtypes.value, shape, layout, units)
    if problem.segments and not (path.is_whole and (knows_rows or shape.candidates <= _SMALL_WINDOW)):
        return None
    path = replace(path, is_streamed=path.is_streamed and knows_rows)
    return None if path.name == "across" else path  # a call may bring too few rows for that


def _hinted_size(size: Expr, sizes: Mapping[str, int]) -> Expr:
    """*size* as a number, if it is the same for large values of what has no hint, as ``k if n > 0 else 0`` is."""
    one, other = (evaluate(size, {**dict.fromkeys(dependencies(size), n), **sizes}) for n in (_MANY, 2 * _MANY + 1))
    return one if one == other else size


def _hinted_batch(task: Task, sizes: Mapping[str, int]) -> int:
    if len(task.rows) < 2:
        return 0
    (*_, batch, across), problem = task.rows, task.problem
    moves = all(pitch(problem, read, batch.iname) != 0 for read in reads_along(problem, across.iname))
    length = _hinted_size(batch.length, sizes)
    return (length if is_known(length) else _MANY) * moves
