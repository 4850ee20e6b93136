"""The CPU schedule for a few long rows that are interleaved in memory, as the columns of a narrow matrix are.

One load covers several offsets of all rows. With 3 rows and 8 lanes, those hold::

    a[j, 0]  a[j, 1]  a[j, 2]  a[j+1, 0]  a[j+1, 1]  a[j+1, 2]  and two that are ignored

The lanes of one row meet only at the end of a block, so the number of rows needs no kernel of its own.
Where the operand tells the offsets apart, as under a mask for whole rows, a vector is joined from a load for each.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from argred.dtypes import element_type
from argred.ir.expressions import Expr, all_of, choose, less, maximum, minimum
from argred.schedules.arithmetic import ceil_div, quotient
from argred.schedules.couple_trackers import tracker_for
from argred.schedules.cpu import CpuSchedule, Share
from argred.schedules.margins import AHEAD_BYTES, least_pitch, prefetch, room
from argred.schedules.operand import Axis, Tile
from argred.schedules.registers import Registers
from argred.schedules.short_rows import joined_pieces
from argred.schedules.stages import NestShape, RowTile, Task
from argred.schedules.tracker import Tracker, at_least_short, compete, count_tickets
from argred.schedules.writer import LANEWISE, ROLLED, Bindings, Writer


def lanes_for_columns(registers: Registers, dtype: np.dtype) -> int:
    """The lanes for keys of *dtype*."""
    return min(max(registers.lanes(at_least_short(element_type(dtype).lane), 4), 16), registers.most_lanes)


@dataclass(frozen=True)
class Columns(CpuSchedule):
    """Its tile has as many rows as one load has lanes. A vector is joined from so many *pieces*, or is one load."""

    pieces: int = 0

    def goes_across(self, shape: NestShape, typical: NestShape) -> Expr:
        return True

    def reduce_tile(self, w: Writer, task: Task, rows: RowTile, share: Share) -> None:
        problem, along = task.problem, task.problem.along
        dtype, side = element_type(problem.dtypes.value).lane, self.tuning.tile_rows
        width, pitch = side * (self.pieces or 1), w.size("pitch", least_pitch(problem, rows.iname, along.iname))
        forward = w.size("forward", maximum(pitch, 1))
        depth = self.pieces or self._count_offsets(w, task, share, forward)  # in one vector
        loaded = share.first + share.count - (1 if self.pieces else depth)  # the offset of the last load
        end = {**rows.at, rows.iname: rows.first, along.iname: along.start + loaded}
        lacking = w.size("lacking", side - 1 - room(w, problem, task.rows, rows.iname, end))
        usable = w.let("usable", share.count, np.int64)
        with w.when(less(0, lacking), "is_near_the_end"):
            w.assign(usable, usable - ceil_div(lacking, forward))
        w.assign(usable, choose(all_of(less(0, pitch), less(depth - 1, usable)), usable, 0))

        lead = w.size("lead", quotient(AHEAD_BYTES // problem.element_bytes, minimum(forward, width)))
        tracker = tracker_for(w, problem, at_least_short(dtype), (), width)
        narrow = tracker.stand_in()
        size = count_tickets(tracker.dtype)
        with w.loop("block", ceil_div(usable, size), ROLLED) as block:
            # A short last vector is moved back over the one before it: seeing an element twice does no harm.
            skipped = w.size("skipped", minimum(w.size("block_start", block) * size, usable - depth))
            first = w.size("first", share.first + skipped)
            last, stride = w.small("last", minimum(usable - skipped, size) - depth), w.small("stride", depth)

            def offset_of(first_step: Expr, step: Expr) -> Expr:
                return minimum((first_step + step) * stride, last)

            steps = w.size("steps", ceil_div(last, depth) + 1)
            tracker.reset(())
            with tracker.in_laps(narrow, steps, count_tickets(dtype), offset_of) as (first_step, step):
                offset = w.size("offset", offset_of(first_step, step))
                ahead = {along.iname: along.start + first + offset + lead, rows.iname: rows.first}
                prefetch(w, problem, rows.at | ahead, rows.iname, width)
                axes = [
                    Axis(along.iname, width // side, lambda piece: along.start + first + offset + piece),
                    Axis(rows.iname, 1, lambda _: rows.first, side),
                ]
                _offer(w, narrow, rows.at, axes, offset if narrow is tracker else step)
            tracker.settle(())
            for one, bests in zip(tracker.ends, problem.shares(rows.bests), strict=True):
                values, tickets = _fold_rows(w, one, depth, side if self.pieces else forward)
                with rows._replace(bests=bests).each(w, rows.at, ROLLED) as (r, at, best):
                    one.problem.accept(w, best, at, first + tickets[r], values[r], tracker.holds(tickets[r]))
        with w.loop("offset", share.count - usable, ROLLED) as offset, rows.each(w, rows.at, ROLLED) as (_, at, best):
            problem.consider(w, best, at, share.first + usable + offset)

    def _count_offsets(self, w: Writer, task: Task, share: Share, pitch: Expr) -> Expr:
        width = self.tuning.tile_rows
        fit = w.size("fit", quotient(width - w.size("widest", minimum(task.shape.inner, width)), pitch) + 1)
        return w.size("depth", maximum(minimum(fit, share.count), 1))


def _offer(w: Writer, tracker: Tracker, at: Bindings, axes: list[Axis], ticket: Expr) -> None:
    """Offer the tile with these *axes* as one vector. The first counts its pieces."""
    if axes[0].count > 1:
        tracker.update((), *joined_pieces(w, tracker, at, 1, lambda _: axes), (0,), ticket)
    else:
        tile = Tile(w, tracker.problem, at, axes)
        tracker.update((), *tile.evaluate(tracker.dtype, tracker.ticket_dtype, as_vectors=True), (0, 0), ticket)


def _fold_rows(w: Writer, tracker: Tracker, depth: Expr, pitch: Expr) -> tuple[Expr, Expr]:
    """Plain arrays that start with each row's best value and its offset. A shift by any number goes through memory."""
    width, arrays = tracker.width, tracker.plain_arrays(2 * tracker.width)
    own, dtypes = (tracker.values, tracker.tickets), (tracker.dtype, tracker.ticket_dtype)
    for first in (0, width):
        tracker.copy_out((), arrays, first)
    left = w.let("left", depth, np.int64)
    with w.loop("round", (width - 1).bit_length(), ROLLED), w.when(less(1, left), "folds"):
        half = w.size("pairs", left >> 1)
        shift, later = w.size("shift", half * pitch), w.let("later", half, tracker.ticket_dtype)
        high, out = ([w.vectors(name, dtype, (), width) for dtype in dtypes] for name in ("high", "folded"))
        with w.lanes(width, LANEWISE) as (lane,):
            w.assign_all([vector[lane] for vector in high], [array[shift + lane] for array in arrays])
        with w.lanes(width, LANEWISE) as (lane,):
            w.assign(high[1][lane], choose(tracker.holds(high[1][lane]), high[1][lane] + later, high[1][lane]))
        compete(w, tracker.comparator, tracker.dtype, own, high, out, width, tracker.problem.may_skip)
        with w.lanes(width) as (lane,):
            w.assign_all([vector[lane] for vector in own], [vector[lane] for vector in out])
        tracker.copy_out((), arrays, 0)
        w.assign(left, left - half)
    return arrays
