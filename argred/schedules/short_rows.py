"""The CPU schedules for many short rows. A lane holds a whole row, so its winner goes straight into the results."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from argred.compat.expressions import declared_dtype
from argred.dtypes import element_type
from argred.ir.expressions import Expr, all_of, choose, less, maximum, minimum, substitute
from argred.ordering import Candidate
from argred.schedules.arithmetic import ceil_div, product, quotient
from argred.schedules.couple_trackers import tracker_for
from argred.schedules.cpu import CpuSchedule
from argred.schedules.margins import AHEAD_BYTES, common_pitch, count_with_room, may_run_on, prefetch_block, room
from argred.schedules.numbering import Numbering
from argred.schedules.operand import Axis, Tile
from argred.schedules.problem import Problem
from argred.schedules.registers import Registers
from argred.schedules.stages import Grid, Let, NestShape, Rows, Task, rows_of_tile
from argred.schedules.stores import Winner, finish_rows
from argred.schedules.tracker import Tracker, at_least_short, count_tickets
from argred.schedules.writer import LANEWISE, ROLLED, Bindings, Writer

_Vectors = tuple[Expr, Expr | None]  # arrays of values, and of flags if there is a mask

TILE_ROWS = 256
_PIECE_BYTES = 16  # x86 shuffles cheaply only within such a piece of a register


def piece_length(dtype: np.dtype, width: int) -> int:
    """The elements that are loaded from a row at once."""
    return min(_PIECE_BYTES // dtype.itemsize, width)


def rows_at_once(registers: Registers, dtype: np.dtype) -> int:
    """The lanes for rows that are transposed. Wide elements get two registers, to hide the latency of an update."""
    return min(registers.lanes(dtype, 2 if dtype.itemsize >= 4 else 1), 32)


@dataclass(frozen=True)
class ShortRows(CpuSchedule):
    """Fills the lanes with neighbouring rows as they are: by one load if they are neighbours in memory too.

    If it *is_swapped*, the innermost loop over rows is too short for a vector, and the lanes go along the next. If it
    *is_streamed*, the results bypass the caches.
    """

    is_swapped: bool = False
    is_streamed: bool = False

    def looks_ahead(self, problem: Problem) -> bool:
        return self.strided and not (self.is_swapped or problem.segments)

    def count_parts(self, shape: NestShape, typical: NestShape, groups: Expr, let: Let) -> Expr:
        return 1

    def grid(self, shape: NestShape) -> Grid:
        return Grid(super().grid(shape).groups, 0, 0)

    def width(self, dtype: np.dtype) -> int:
        return self.tuning.lanes

    @property
    def tile_rows(self) -> int:
        return TILE_ROWS if self.is_swapped else max(self.tuning.tile_rows, TILE_ROWS)

    def emit(self, w: Writer, task: Task, typical: NestShape, grid: Grid) -> None:
        task = replace(task, is_swapped=True) if self.is_swapped else task
        problem, size = task.problem, self.tile_rows
        dtype = element_type(problem.dtypes.value).lane
        numbering = Numbering(problem, self.tracked(dtype))
        with w.hardware("group", grid.groups, "g.0") as group:
            shape, _ = self.measure(w, task, typical)
            with w.my_block("tile", product(shape.outer, ceil_div(shape.inner, size)), group, grid.groups) as tile:
                rows, _ = rows_of_tile(w, task, shape, self._tile_at(w, shape, tile), size)
                fits = numbering.fits(w)
                usable = self.count_usable(w, task, rows, shape.length)
                usable = w.size("in_lanes", choose(all_of(fits, less(self.width(dtype) - 1, usable)), usable, 0))
                with w.when(less(0, usable), "has_vectors"):
                    self._finish(w, task, rows._replace(count=usable), shape.length)
                with w.loop("r", rows.count - usable, ROLLED) as r:
                    row = w.let(rows.iname, rows.first + usable + r)
                    self.one_by_one(w, task, numbering, rows.at | {rows.iname: row})

    def one_by_one(self, w: Writer, task: Task, numbering: Numbering, at: Bindings) -> None:
        """Reduce and finish a row that no vector can take."""
        problem = task.problem
        best, length = problem.start(w), w.size("length", problem.along.length)
        with numbering.each_segment(w, at) as (here, _), w.loop("offset", length, ROLLED) as offset:
            problem.consider(w, best, here, offset)
        task.finish_row(w, at, best)

    def _tile_at(self, w: Writer, shape: NestShape, turn: Expr) -> Expr:
        """Tiles that share cache lines follow each other."""
        if not self.is_swapped:
            return turn
        block = w.size("block", quotient(turn, shape.outer))
        return w.size("tile", (turn - block * shape.outer) * ceil_div(shape.inner, self.tile_rows) + block)

    def tracked(self, dtype: np.dtype) -> np.dtype:
        """The type in which a row's best value is kept."""
        return dtype

    def count_usable(self, w: Writer, task: Task, rows: Rows, length: Expr) -> Expr:
        """How many of the first rows :meth:`find_winners` can read."""
        return rows.count

    def find_winners(self, w: Writer, task: Task, rows: Rows, length: Expr) -> tuple[Tracker, Expr, Expr]:
        """A tracker, and plain arrays with its value and its ticket for each row."""
        dtype, width = element_type(task.problem.dtypes.value).lane, self.tuning.lanes
        tracker = tracker_for(w, task.problem, dtype, (self.tile_rows // width,), width)
        return tracker, *self.track_rows(w, tracker, rows, 0, length, Numbering(task.problem, dtype))

    def _finish(self, w: Writer, task: Task, rows: Rows, length: Expr) -> None:
        tracker, *arrays = self.find_winners(w, task, rows, length)
        for end, found in zip(task.ends, tracker.by_end(*arrays), strict=True):
            winner, width = winners(w, end, *found), min(tracker.width, 16)
            finish_rows(w, end, rows, width, self.registers, winner, is_streamed=self.is_streamed)


def winners(w: Writer, task: Task, tracker: Tracker, values: Expr, tickets: Expr) -> Winner:
    """The formulas for a row's best candidate, given plain arrays with the best value and its ticket for each."""
    problem, operand = task.problem, task.problem.site.operand
    blanks = problem.site.comparator.nothing(problem.dtypes).fields[1:-1]

    def winner(at: Bindings, r: Expr) -> Candidate:
        found, at = tracker.holds(tickets[r]), at | Numbering(problem, tracker.dtype).place(w, tickets[r])
        results = substitute((*operand.indices, *operand.payloads), at)
        chosen = (choose(found, result, blank) for result, blank in zip(results, blanks, strict=True))
        return Candidate.of((values[r], *chosen, np.True_ if found is True else found), 1, len(operand.payloads))

    return winner


@dataclass(frozen=True)
class TransposedRows(ShortRows):
    """Loads a piece of each row, and transposes those. A piece runs on into the next row if it is the longer."""

    takes_all = False  # of each piece. Else it skips what lies in the next row or in the next piece

    def width(self, dtype: np.dtype) -> int:
        return rows_at_once(self.registers, dtype)

    @property
    def tile_rows(self) -> int:
        return TILE_ROWS

    def span(self, task: Task) -> int:
        """The elements that are read of a row at once."""
        dtype = element_type(task.problem.dtypes.value).lane
        return piece_length(dtype, self.width(dtype))

    def count_usable(self, w: Writer, task: Task, rows: Rows, length: Expr) -> Expr:
        problem, along, span = task.problem, task.problem.along, self.span(task)
        if self.takes_all or not may_run_on(problem, task.rows, along.iname):
            return choose(less(length, span), 0, rows.count)

        def room_at(r: Expr) -> Expr:
            at = {**rows.at, rows.iname: rows.first + r, along.iname: along.start}
            return room(w, problem, task.rows, along.iname, at)

        return count_with_room(w, rows.count, span, room_at)

    def find_winners(self, w: Writer, task: Task, rows: Rows, length: Expr) -> tuple[Tracker, Expr, Expr]:
        problem, dtype = task.problem, element_type(task.problem.dtypes.value).lane
        width, span, along = self.width(dtype), self.span(task), problem.along.iname
        tracker = tracker_for(w, problem, self.tracked(dtype), (), width)
        narrow = tracker.stand_in()
        results, tickets = tracker.plain_arrays(self.tile_rows), w.vectors("tickets", narrow.ticket_dtype, (), width)
        pieces, lead = w.size("pieces", self.count_pieces(task, length)), AHEAD_BYTES // problem.element_bytes
        lap = count_tickets(dtype) // span
        block_bytes = 0 if pieces == 1 else w.size("block_bytes", length * width * problem.element_bytes)
        unused = w.small("unused", pieces * span - length)  # of the first piece, so that the last ends with the row

        def start_of(step: Expr) -> Expr:
            return 0 if pieces == 1 else maximum(step * span - unused, 0)

        with w.loop("v", ceil_div(rows.count, width), ROLLED) as v:
            r = w.size("r", minimum(v * width, rows.count - width))
            tracker.reset(())
            with (
                Numbering(problem, tracker.dtype).each_segment(w, rows.at) as (at, base),
                tracker.in_laps(narrow, pieces, lap, lambda first, own: base + start_of(first) + own) as (first, step),
            ):
                offset = w.small("offset", start_of(first + step))
                # The next rows are asked for in the order of memory, in which they are not read.
                ahead = {rows.iname: rows.first + r + width, along: (first + step) * span * width + lead}
                prefetch_block(w, problem, at | ahead, along, span * width, block_bytes)
                values, flags = self.columns(w, task, narrow, Rows(at, rows.iname, rows.first + r, width), offset)
                used = w.small("used", choose(less(0, first + step), span, span - unused))
                ticket = base + offset if narrow is tracker else offset - start_of(first)
                ticket = w.let("ticket", ticket, narrow.ticket_dtype)
                with w.lanes(width) as (lane,):
                    w.assign(tickets[lane], ticket)
                with w.loop("c", span, "unr_hint") as c, w.when(self.takes_all or less(c, used), "is_new"):
                    narrow.update((), values, flags, (c,), c, tickets)
            tracker.copy_out((), results, r)
        return tracker, *results

    def count_pieces(self, task: Task, length: Expr) -> Expr:
        return ceil_div(length, self.span(task))

    def columns(self, w: Writer, task: Task, tracker: Tracker, rows: Rows, offset: Expr) -> _Vectors:
        """Arrays of the values and the flags, in which vector ``c`` has the element ``offset + c`` of each row."""
        side = self.span(task)
        values, flags = _pieces(w, tracker, rows, side, side, lambda k: (k, offset))
        return _transposed(w, values, side, tracker.width), flags and _transposed(w, flags, side, tracker.width)


@dataclass(frozen=True)
class WholePieces(TransposedRows):
    """For rows of wide elements that fill a piece. To see a few of them twice is quicker than to branch."""

    takes_all = True


@dataclass(frozen=True)
class LongerRows(TransposedRows):
    """For rows of more bytes than a byte can count."""

    def tracked(self, dtype: np.dtype) -> np.dtype:
        return at_least_short(dtype)


@dataclass(frozen=True)
class InterleavedRows(TransposedRows):
    """For rows that lie a constant few elements apart, such as pixels. One piece then holds several."""

    def span(self, task: Task) -> int:
        return int(common_pitch(task.problem, task.problem.along.iname, task.rows[-1].iname) or 0)

    def count_usable(self, w: Writer, task: Task, rows: Rows, length: Expr) -> Expr:
        return choose(less(self.span(task), length), 0, super().count_usable(w, task, rows, length))

    def count_pieces(self, task: Task, length: Expr) -> Expr:
        return 1

    def columns(self, w: Writer, task: Task, tracker: Tracker, rows: Rows, offset: Expr) -> _Vectors:
        pitch, width, side = self.span(task), tracker.width, piece_length(tracker.dtype, tracker.width)
        if self.registers.permutes(tracker.dtype):
            side = min(self.registers.lanes(tracker.dtype), width)

        def apart(vectors: Expr) -> Expr:
            columns = w.vectors("columns", _dtype_of(w, vectors), (pitch,), width)
            with w.lanes(width, LANEWISE) as (lane,):
                for c in range(pitch):
                    place = lane % side * pitch + c
                    w.assign(columns[c, lane], vectors[place // side, lane // side * side + place % side])
            return columns

        values, flags = _pieces(w, tracker, rows, pitch, side, lambda k: (0, k * side))
        return apart(values), flags and apart(flags)


def _dtype_of(w: Writer, vectors: Expr) -> np.dtype:
    return declared_dtype(w.temporaries[vectors.name])


def _pieces(
    w: Writer, tracker: Tracker, rows: Rows, count: int, side: int, place: Callable[[Expr], tuple[Expr, Expr]]
) -> _Vectors:
    """*count* vectors that are put together from pieces of *side* elements, each for as many rows.

    In vector ``k``, a piece starts at the row among those, and the offset in it, that ``place(k)`` gives.
    """
    along = tracker.problem.along

    def axes(k: Expr) -> list[Axis]:
        row, offset = place(k)
        across = Axis(rows.iname, tracker.width // side, lambda slot: rows.first + slot * side + row)
        return [across, Axis(along.iname, 1, lambda _: along.start + offset, side)]

    return joined_pieces(w, tracker, rows.at, count, axes)


def joined_pieces(
    w: Writer, tracker: Tracker, at: Bindings, count: int, axes: Callable[[Expr], list[Axis]]
) -> _Vectors:
    """*count* vectors. Number ``k`` has the tile ``axes(k)``, whose first axis counts pieces of the second's lanes."""
    dtypes = (tracker.dtype, tracker.ticket_dtype)
    joined = [w.vectors("joined", dtype, (count,), tracker.width) for dtype in dtypes]
    with w.loop("k", count, "unr_hint") as k:
        tile = Tile(w, tracker.problem, at, axes(k))
        (values, flags), side = tile.evaluate(*dtypes, as_vectors=True), tile.axes[-1].width
        with w.lanes(tracker.width, LANEWISE) as (lane,):
            for vectors, pieces in zip(joined, filter(None, (values, flags)), strict=False):
                w.assign(vectors[k, lane], pieces[lane // side, 0, lane % side])
    return joined[0], flags and joined[1]


def _transposed(w: Writer, vectors: Expr, side: int, width: int) -> Expr:
    """*side* vectors hold squares next to each other. Transpose each, by interleaving its halves again and again."""
    half, dtype = side // 2, _dtype_of(w, vectors)
    for _ in range(half.bit_length()):
        before, vectors = vectors, w.vectors("mixed", dtype, (side,), width)
        pair = w.vectors("pair", dtype, (2,), width)
        with w.loop("k", half, "unr_hint") as k:
            with w.lanes(width) as (lane,):
                w.assign_all((pair[0, lane], pair[1, lane]), (before[k, lane], before[half + k, lane]))
            with w.lanes(width, LANEWISE) as (lane,):
                for high in (0, 1):
                    source = lane // side * side + high * half + lane % side // 2
                    w.assign(vectors[2 * k + high, lane], pair[lane % 2, source])
    return vectors
