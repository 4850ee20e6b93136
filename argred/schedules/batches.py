"""The CPU schedule for a batch of small matrices that are reduced downwards.

A vector holds one row of a matrix, and runs on past its end. With 3 columns and 4 lanes::

    a[b, j, 0]  a[b, j, 1]  a[b, j, 2]  and one that is ignored

Each matrix copies its winners over the ignored lanes of the one before, so a tile's results end up in one run.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from argred.dtypes import element_type
from argred.ir.expressions import Expr, all_of, choose, less, maximum, minimum, negate
from argred.schedules.arithmetic import ceil_div, product, quotient
from argred.schedules.couple_trackers import tracker_for
from argred.schedules.margins import AHEAD_BYTES, count_with_room, may_run_on, prefetch_block, room
from argred.schedules.numbering import Numbering
from argred.schedules.operand import Axis, Tile
from argred.schedules.short_rows import ShortRows, winners
from argred.schedules.stages import Grid, NestShape, Rows, Task
from argred.schedules.stores import Winner, finish_row, finish_rows, is_one_run
from argred.schedules.tracker import Tracker
from argred.schedules.writer import ROLLED, Bindings, Writer

_TILE_RESULTS = 2048
_TILE_STEP = 8  # matrices, so that each tile's indices start on a cache line if the first do
_MATRICES = 4  # that take turns, to hide the latency of an update
_STORED = 16  # results at once
MOST_COLUMNS = _TILE_RESULTS // _TILE_STEP


@dataclass(frozen=True)
class Batches(ShortRows):
    """The last loop over the rows counts the columns, and the one before it the matrices."""

    def emit(self, w: Writer, task: Task, typical: NestShape, grid: Grid) -> None:
        *outer, batch, across = task.rows
        with w.hardware("group", grid.groups, "g.0") as group:
            columns, total = w.size("columns", across.length), w.size("matrices", batch.length)
            most = w.size("most_steps", quotient(MOST_COLUMNS, maximum(columns, 1)))
            n_outer = w.size("n_outer", product(*(span.length for span in outer)))
            share = w.size("steps_to_share", ceil_div(product(n_outer, total), grid.groups * _TILE_STEP))
            size = w.size("tile_size", maximum(minimum(most, share), 1) * _TILE_STEP)
            per_outer = w.size("tiles_per_outer", ceil_div(total, size))
            with w.my_block("tile", product(n_outer, per_outer), group, grid.groups) as tile:
                number = w.size("outer", quotient(tile, per_outer)) if outer else 0
                low = w.size("low", (tile - product(number, per_outer)) * size)
                first, count = w.size("first", batch.start + low), w.size("count", minimum(size, total - low))
                self._reduce(w, task, Rows(w.point(outer, number, {}), batch.iname, first, count), columns)

    def _reduce(self, w: Writer, task: Task, matrices: Rows, columns: Expr) -> None:
        numbering = Numbering(task.problem, element_type(task.problem.dtypes.value).lane)
        usable = w.size("usable", self._count_usable(w, task, matrices, columns))
        is_enough = all_of(less(_MATRICES - 1, usable), less(_STORED - 1, usable * columns))
        fits = all_of(numbering.fits(w), less(columns, MOST_COLUMNS + 1), is_enough)
        usable = w.size("in_lanes", choose(fits, usable, 0))
        with w.when(less(0, usable), "has_vectors"):
            tracker = tracker_for(w, task.problem, numbering.dtype, (_MATRICES,), self.tuning.lanes)
            arrays = _find_winners(w, task, tracker, matrices._replace(count=usable), columns)
            for end, found in zip(task.ends, tracker.by_end(*arrays), strict=True):
                self._store(w, end, matrices._replace(count=usable), columns, winners(w, end, *found))
        others = matrices._replace(first=matrices.first + usable, count=matrices.count - usable)
        with _each_column(w, task, others, columns) as (at, _):
            self.one_by_one(w, task, numbering, at)

    def _count_usable(self, w: Writer, task: Task, matrices: Rows, columns: Expr) -> Expr:
        """How many of the first matrices can be read by vectors."""
        problem, across, width = task.problem, task.rows[-1], self.tuning.lanes

        def room_at(b: Expr) -> Expr:
            at = {**matrices.at, matrices.iname: matrices.first + b, across.iname: across.start}
            return room(w, problem, task.rows, across.iname, at)

        runs_on = may_run_on(problem, task.rows, across.iname)
        with_room = count_with_room(w, matrices.count, width, room_at) if runs_on else 0
        return choose(less(columns, width), with_room, matrices.count)

    def _store(self, w: Writer, task: Task, matrices: Rows, columns: Expr, winner: Winner) -> None:
        across, is_run = task.rows[-1], is_one_run(task, matrices.at, columns)
        if is_run is not False:
            with w.when(is_run, "is_one_run"):
                at = {**matrices.at, matrices.iname: matrices.first}
                rows = Rows(at, across.iname, across.start, w.size("results", matrices.count * columns))
                finish_rows(w, task, rows, _STORED, self.registers, winner, is_streamed=self.is_streamed)
        has_gaps = is_run is False or negate(is_run)
        with w.when(has_gaps, "has_gaps"), _each_column(w, task, matrices, columns) as (at, r):
            finish_row(w, task, at, winner, r)


def _find_winners(w: Writer, task: Task, tracker: Tracker, matrices: Rows, columns: Expr) -> tuple[Expr, Expr]:
    """Plain arrays with the best value and its ticket for each column of each matrix."""
    problem, across, width = task.problem, task.rows[-1], tracker.width
    along, numbering = problem.along, Numbering(problem, tracker.dtype)
    arrays, length = tracker.plain_arrays(_TILE_RESULTS + width), w.size("length", along.length)
    matrix_bytes = w.size("matrix_bytes", product(columns, task.shape.candidates, problem.element_bytes))
    lead = w.size("lead", maximum(quotient(AHEAD_BYTES, maximum(matrix_bytes, 1)), _MATRICES))
    last_column = w.size("last_column", maximum(columns - width, 0))
    with (
        w.loop("turn", ceil_div(matrices.count, _MATRICES), ROLLED) as turn,
        w.loop("v", w.size("vectors", ceil_div(columns, width)), ROLLED) as v,
    ):
        # The last turn and the last vector are moved back over the ones before them.
        b = w.size("b", minimum(turn * _MATRICES, matrices.count - _MATRICES))
        first, column = w.size("first", matrices.first + b), w.size("column", minimum(v * width, last_column))
        with w.loop("slot", _MATRICES, "unr_hint") as slot:
            tracker.reset((slot,))
        with numbering.each_segment(w, matrices.at) as (at, first_ticket), w.loop("step", length, ROLLED) as step:
            # The matrices ahead are asked for in the order of memory, in which they are not read.
            ahead = {matrices.iname: first + lead, along.iname: along.start + step * _MATRICES}
            ahead[across.iname] = across.start + column * _MATRICES
            prefetch_block(w, problem, at | ahead, across.iname, _MATRICES * width, _MATRICES * matrix_bytes)
            axes = [
                Axis(matrices.iname, _MATRICES, lambda slot: first + slot),
                Axis(across.iname, 1, lambda _: across.start + column, width),
            ]
            tile = Tile(w, problem, problem.at_offset(w, at, step), axes)
            values, flags = tile.evaluate(tracker.dtype, tracker.ticket_dtype, as_vectors=True)
            with w.loop("slot", _MATRICES, "unr_hint") as slot:
                tracker.update((slot,), values, flags, (slot, 0), first_ticket + step)
        with w.loop("slot", _MATRICES, "unr_hint") as slot:
            tracker.copy_out((slot,), arrays, w.size("r", (b + slot) * columns + column))
    return arrays


@contextmanager
def _each_column(w: Writer, task: Task, matrices: Rows, columns: Expr) -> Iterator[tuple[Bindings, Expr]]:
    """Loops over the columns of all *matrices*. They also yield the number of each."""
    across = task.rows[-1]
    with w.loop("b", matrices.count, ROLLED) as b, w.loop("c", columns, ROLLED) as c:
        here = {matrices.iname: matrices.first + b, across.iname: across.start + c}
        yield matrices.at | {name: w.let(name, value) for name, value in here.items()}, w.size("r", b * columns + c)
