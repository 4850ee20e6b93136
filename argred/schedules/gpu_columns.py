"""The GPU's schedule for strided rows, which lie in memory as the columns of a matrix. A load serves several."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import loopy as lp
import numpy as np

from argred.ir.expressions import Expr, all_of, cast, choose, is_true, less, maximum, minimum, negate
from argred.ordering import Candidate
from argred.schedules.arithmetic import ceil_div, clamp, is_known, log2_ceil, product, quotient, shift_right
from argred.schedules.gpu import LINE_BYTES, PIECE
from argred.schedules.gpu_lanes import SHORT_TICKET_BITS, Bests, Winner, accept, is_held, ticket_bits
from argred.schedules.gpu_loads import LOAD_BYTES, fetched
from argred.schedules.gpu_tiles import RowRun, TiledSchedule, divided, equal, inverse
from argred.schedules.operand import Axis
from argred.schedules.problem import Problem
from argred.schedules.stages import Destination, Grid, Let, NestShape, Task
from argred.schedules.tracker import Index, compete, widened
from argred.schedules.writer import ROLLED, Bindings, Writer

_BANK_BITS = 5
_MOST_SLOTS = 4
_LINE_VECTORS = 8  # of the widest kind fill a line


class Cells(NamedTuple):
    """A tile has *depth* layers of *columns* cells. Each cell is a lane of a work-item, and walks down its column.

    Neighbouring work-items go through a *band* of columns in all layers, and then through the next.
    """

    columns: Expr
    depth: Expr
    band: Expr


class _CellBoard(NamedTuple):
    """Each cell's best value and its offset, in local memory, for one *end* of the problem."""

    end: Problem
    values: Expr
    offsets: Expr

    def at(self, cell: Expr) -> tuple[Expr, Expr]:
        place = cell + (cell >> _BANK_BITS)  # the lanes of neighbouring work-items would else share their banks
        return self.values[place], self.offsets[place]


class ColumnWalk(NamedTuple):
    """A cell reads each *stride*-th of the first *length* candidates. Those of the tile's top layer start at *top*."""

    run: RowRun
    cells: Cells
    inner: Expr  # the true length of the innermost of the rows' loops
    top: Expr
    stride: Expr
    length: Expr
    steps: Expr
    boards: list[_CellBoard]


@dataclass(frozen=True, kw_only=True)
class VectorColumns(TiledSchedule):
    """Each lane of a work-item keeps the best of one column. The winners then change hands in local memory.

    So neighbouring work-items load neighbouring vectors, and yet store the results of neighbouring rows.
    """

    is_aligned: ClassVar[bool] = True

    @property
    def slots(self) -> int:
        """The vectors of a work-item, which has several if they are short."""
        fitting = min(LOAD_BYTES // self.element_bytes, self.tuning.lanes) // self.width
        return 1 << clamp(fitting, 1, _MOST_SLOTS).bit_length() - 1

    @property
    def has_one_stride(self) -> bool:
        """Is it known that the cells read at least so many candidates?"""
        return is_true(self.is_regular) and self.is_aligned

    @property
    def n_cells(self) -> int:
        return self.tuning.group_size * self.slots * self.width

    @property
    def board_size(self) -> int:
        return self.n_cells + (self.n_cells >> _BANK_BITS)

    def local_bytes(self, task: Task) -> int:
        return len(task.ends) * (widened(task.problem.dtypes.value).itemsize + 4) * self.board_size

    def lay_out(self, typical: NestShape, let: Let) -> Cells:
        """Few layers leave little to merge, and many make small tiles, of which there are enough to fill the device."""
        tuning, cells, rows = self.tuning, self.n_cells, let("rows", maximum(typical.rows, 1))
        lanes = self.slots * self.width
        by_work = let("by_work", quotient(product(typical.length, lanes, self.element_bytes), tuning.worker_bytes))
        by_steps = let("by_steps", maximum(quotient(typical.length, self.loads), 1))
        to_fill, to_even_out = (let("to_fill", quotient(n * cells, rows)) for n in (self.wave, self.max_groups))
        layers = let("layers", clamp(minimum(by_work, to_even_out), 1, by_steps))
        layers = let("layers", minimum(maximum(layers, to_fill), by_steps))
        # Wide tiles suit the memory. A small array needs narrow ones to spread, since it is not worth many parts.
        line, wide = (min(vectors * lanes, cells) for vectors in (_LINE_VECTORS, max(tuning.tile_rows, _LINE_VECTORS)))
        is_small = less(product(rows, typical.length, self.element_bytes), self.wave * tuning.split_bytes)
        widest = let("widest", clamp(let("to_layer", quotient(cells, layers)), choose(is_small, line, wide), cells))
        tiles = let("tiles", ceil_div(rows, widest))
        even = let("even", product(ceil_div(let("share", ceil_div(rows, tiles)), line), line))
        columns = let("columns", minimum(even, product(ceil_div(rows, lanes), lanes)))
        return self._in_bands(typical, columns, layers, by_steps, let)

    def _in_bands(self, typical: NestShape, columns: Expr, layers: Expr, by_steps: Expr, let: Let) -> Cells:
        """Side by side, several narrow matrices would have a warp load a few bytes from each. So each is a band."""
        cells, rows = self.n_cells, let("rows", maximum(typical.rows, 1))
        band = let("band", product(ceil_div(maximum(typical.inner, 1), self.width), self.width))
        band_bytes, bands = product(band, self.element_bytes), product(band, self.slots)
        is_batch = all_of(less(typical.inner, rows), less(band_bytes, LINE_BYTES), less(2 * bands, cells + 1))
        layers = let("layers", clamp(minimum(ceil_div(LINE_BYTES, band_bytes), by_steps), layers, cells))
        matrices = let("matrices", clamp(quotient(cells, product(layers, bands)), 1, ceil_div(rows, bands)))
        columns = let("columns", choose(is_batch, product(matrices, bands), columns))
        depth = let("depth", minimum(quotient(cells, columns), by_steps))
        return Cells(columns, depth, choose(is_batch, band, quotient(columns, self.slots)))

    def padded(self, shape: NestShape) -> NestShape:
        """*shape* with the rows that the tiles share out, of which some may only fill a vector up."""
        return shape

    def vector_length(self, length: Expr) -> Expr:
        """How many of a row's candidates the cells read. The work-item that finishes the row reads any others."""
        return length if is_true(self.is_regular) else minimum(length, PIECE)

    def count_parts(self, shape: NestShape, typical: NestShape, groups: Expr, let: Let) -> Expr:
        columns, depth, _ = self.lay_out(self.padded(typical), let)
        tiles = ceil_div(self.padded(shape).rows, columns)
        steps = let("steps", quotient(self.vector_length(shape.length), depth))
        by_steps, by_work = (quotient(steps, n) for n in (self.loads, ceil_div(self.tuning.worker_bytes, LOAD_BYTES)))
        is_large = less(self.tuning.split_bytes, product(columns, shape.length, self.element_bytes))
        parts = choose(is_large, self.fill_or_even_out(shape.rows, tiles, by_steps, by_work, groups, let), 1)
        if self.element_bytes == 2:  # a small GPU could run out of tickets within its memory
            parts = maximum(
                let("parts_to_fill", parts), let("by_tickets", shift_right(steps, SHORT_TICKET_BITS - 1) + 1)
            )
        return parts

    def grid(self, shape: NestShape) -> Grid:
        if not is_known(*shape):
            return super().grid(shape)
        tiles = ceil_div(self.padded(shape).rows, self.lay_out(self.padded(shape), lambda _, value: value).columns)
        return self.grid_of_tiles(shape, tiles, tiles)

    def reduce_parts(self, w: Writer, task: Task, typical: NestShape, grid: Grid, partials: Candidate | None) -> None:
        with self.work_items(w, grid.groups) as (group, item):
            shape, typical = self.measure(w, task, typical)
            parts = w.small("parts", self.parts(shape, typical, grid, w.size))
            cells = Cells(*map(w.small, Cells._fields, self.lay_out(self.padded(typical), w.size)))
            (columns, depth, _), padded = cells, NestShape(*map(w.size, NestShape._fields, self.padded(shape)))
            tiles, stride = w.size("tiles", ceil_div(padded.rows, columns)), w.small("stride", parts * depth)
            length = self.vector_length(shape.length)
            if bits := ticket_bits(task.problem):  # each step needs a ticket
                length = minimum(length, product(w.size("stride", stride), 1 << bits - 1))
            is_all, length = length is shape.length, w.small("length", length)
            steps = w.small("steps", ceil_div(length, stride * self.loads, 32))
            with self.each_job(w, product(tiles, parts), group, grid.groups) as job:
                part = 0 if partials is None else w.small("part", choose(less(1, parts), quotient(job, tiles, 32), 0))
                run = RowRun.of(w, task, padded, (job - product(part, tiles)) * columns, columns)
                top, own = w.small("top", part * depth), self.length_of_tile(w, run, padded, length)
                own_steps = steps if own is length else choose(less(0, own), steps, 0)
                walk = ColumnWalk(run, cells, shape.inner, top, stride, own, own_steps, self._boards(w, task))
                self._walk_cells(w, walk, item)
                w.local_barrier()
                self._merge_layers(w, walk, item)
                rest = 0 if is_all and own is length else w.size("rest", shape.length - own)
                self._deliver(w, Destination(task, partials, parts), part, walk, rest, item)
                w.local_barrier()

    def length_of_tile(self, w: Writer, run: RowRun, padded: NestShape, length: Expr) -> Expr:
        """The :meth:`vector_length` for the rows of *run*."""
        return length

    def _boards(self, w: Writer, task: Task) -> list[_CellBoard]:
        def declare(name: str, dtype: Any) -> Expr:
            return w.temporary(name, dtype, (self.board_size,), address_space=lp.AddressSpace.LOCAL)

        dtype, ends = widened(task.problem.dtypes.value), (end.problem for end in task.ends)
        return [_CellBoard(end, declare("cell_value", dtype), declare("cell_offset", np.int32)) for end in ends]

    def _walk_cells(self, w: Writer, walk: ColumnWalk, item: Expr) -> None:
        size = self.tuning.group_size
        is_quick = self.has_vectors(w, walk)
        with w.when(is_quick, "has_vectors"):
            self._walk_down(w, walk, item, self.slots, self.width)
        if not is_true(is_quick):
            with w.when(negate(is_quick), "has_elements"), w.loop("batch", self.slots * self.width, ROLLED) as batch:
                self._walk_down(w, walk, w.small("first", item + batch * size), 1, 1)

    def has_vectors(self, w: Writer, walk: ColumnWalk) -> Expr:
        is_regular = all_of(self.is_regular, self.has_one_stride or less(walk.stride, walk.length + 1))
        return self.is_quick(w, walk.run.task, walk.run.task.rows[-1].iname, is_regular)

    def row_to_read(self, w: Writer, walk: ColumnWalk, column: Expr, width: int) -> Bindings:
        """A vector past the tile's end repeats the last."""
        return walk.run.at(w, w.small("r", minimum(column, walk.run.number - width)))

    @contextmanager
    def each_result(
        self, w: Writer, walk: ColumnWalk, item: Expr, *, is_straight: bool
    ) -> Iterator[tuple[Expr, Bindings]]:
        """The work-items share out the top layer's cells. Each comes with its row's inames."""
        with self.each_of(w, "r", walk.run.number, item) as r:
            yield r, walk.run.at(w, r, is_straight=is_straight)

    def number_of_row(self, walk: ColumnWalk, r: Expr, at: Bindings) -> Expr:
        return walk.run.first + r

    def layer_of_lane(self, w: Writer, walk: ColumnWalk, cell: Expr, first_layer: Expr) -> Expr:
        return first_layer

    def _walk_down(self, w: Writer, walk: ColumnWalk, item: Expr, slots: int, width: int) -> None:
        """The hot loop. A ticket counts strides. The last stride ends with the rows, so it may overlap."""
        task, problem, row = walk.run.task, walk.run.task.problem, walk.run.task.rows[-1].iname
        # A work-item stays in one layer, where its vectors lie equally far apart.
        columns, depth, band = walk.cells
        line = divided(w, "line", item * width, inverse(w, band))
        bands = divided(w, "bands", line, inverse(w, depth))
        layer, column = w.small("layer", line - bands * depth), w.small("column", item * width + (bands - line) * band)
        bests, apart = Bests(w, problem, (slots, width)), w.small("apart", quotient(columns, slots, 32))
        places = {span.iname: w.temporary(span.iname, w.index_dtype, (slots,)) for span in task.rows}
        last = w.small("last", maximum(walk.length - walk.stride, 0))

        def offset(ticket: Expr, layer: Expr) -> Expr:
            place = w.small("offset", minimum(w.small("strides", ticket * walk.stride), last) + walk.top + layer)
            is_within = width > 1 or self.has_one_stride
            return place if is_within else w.small("offset", minimum(place, walk.length - 1))

        def candidate(ticket: Expr) -> Expr:  # a product with an unsigned number takes fewer instructions
            return problem.along.start + cast(cast(offset(ticket, layer), np.uint32), w.index_dtype)

        def across(at: Bindings) -> Axis:
            return Axis(row, 1, lambda _: at[row], width, aligned=self.is_aligned)

        def each_element(first: Expr, count: int) -> Iterator[tuple[Index, Expr, Expr | None, Index, Expr]]:
            """The arguments of :meth:`Bests.offer`, within loops over so many strides from the ticket *first* on."""
            down = Axis(problem.along.iname, count, lambda u: candidate(first + u))
            rows = [{name: array[slot] for name, array in places.items()} for slot in range(slots)]
            for slot, tile in enumerate(fetched(w, problem, [(at, [down, across(at)]) for at in rows])):
                values, flags = tile.evaluate(bests.dtype, np.int32, as_vectors=False)
                with w.loop("u", count, "unr_hint") as u, w.lanes(width, "unr_hint") as lane:
                    yield (slot, sum(lane)), values, flags, (u, 0, *lane), first + u

        with w.when(less(column, apart), "has_cells"):
            with w.loop("slot", slots, "unr_hint") as slot:
                at = self.row_to_read(w, walk, w.small("wanted", column + slot * apart), width)
                w.assign_all((array[slot] for array in places.values()), map(at.get, places))
                with w.loop("lane", width, "unr_hint") as lane:
                    bests.reset((slot, lane))
            cursor = w.let("cursor", 0, np.int32)
            with w.loop("step", walk.steps, ROLLED):
                if bests.may_pass_nan and width > 1:
                    total = w.let("total", 0, bests.dtype)
                    for lane_slot, values, _, source, ticket in each_element(cursor, self.loads):
                        bests.offer_number(lane_slot, values, source, ticket, total)
                    with w.when(bests.is_nan(total), "has_nan"), w.loop("again", self.loads, ROLLED) as again:
                        for lane_slot, values, _, source, ticket in each_element(cursor + w.small("again", again), 1):
                            bests.offer_nan(lane_slot, values, source, ticket)
                else:
                    for element in each_element(cursor, self.loads):
                        bests.offer(*element)
                w.assign(cursor, cursor + self.loads)
            with w.loop("slot", slots, "unr_hint") as slot, w.loop("lane", width, "unr_hint") as lane:
                cell = w.small("cell", layer * columns + column + slot * apart + lane)
                own = self.layer_of_lane(w, walk, cell, layer)
                for board, (end, value, ticket) in zip(walk.boards, bests.winners((slot, lane)), strict=True):
                    w.assign_all(board.at(cell), (value, choose(is_held(end, ticket), offset(ticket, own), -1)))

    def _merge_layers(self, w: Writer, walk: ColumnWalk, item: Expr) -> None:
        """Lay the lower half of the layers over the upper, until the top one has the winners."""
        (columns, depth, _), dtype = walk.cells, widened(walk.run.task.problem.dtypes.value)
        if is_known(depth) and depth == 1:
            return

        def read(board: _CellBoard, cell: Expr) -> tuple[Expr, Expr]:
            value, offset = board.at(cell)
            return w.let("held", value, dtype), w.let("held_offset", offset, np.int32)

        left = w.let("layers_left", depth, np.int32)
        with w.loop("level", w.small("levels", log2_ceil(depth, self.n_cells)), ROLLED):
            moved = w.small("moved", shift_right(left, 1))
            w.assign(left, left - moved)
            with self.each_of(w, "cell", moved * columns, item) as cell:
                partner = w.small("partner", cell + left * columns)
                for board in walk.boards:
                    upper, lower, order = read(board, cell), read(board, partner), board.end.by_position
                    assert order is not None
                    compete(w, order, dtype, upper, lower, upper, 1, board.end.may_skip)
                    w.assign_all(board.at(cell), upper)
            w.local_barrier()

    def _deliver(
        self, w: Writer, destination: Destination, part: Expr, walk: ColumnWalk, rest: Expr, item: Expr
    ) -> None:
        """Pass the top layer's winners on, after the *rest* of the candidates.

        Short rows spend much of their time here, so the usual case has a loop of its own.
        """
        task, run = destination.task, walk.run

        def best_of(r: Expr, at: Bindings) -> Candidate:
            winners = [Winner(board.end, *board.at(r)) for board in walk.boards]
            return accept(w, task.problem, at, winners, self.has_one_stride or less(0, walk.length))

        is_usual = all_of(run.is_straight, less(destination.parts, 2), equal(rest, 0))
        with w.when(is_usual, "is_usual"), self.each_result(w, walk, item, is_straight=True) as (r, at):
            task.finish_row(w, at, best_of(r, at))
        if is_true(is_usual):
            return
        is_other = is_usual is False or negate(is_usual)
        with w.when(is_other, "is_other"), self.each_result(w, walk, item, is_straight=False) as (r, at):
            best = best_of(r, at)
            if not is_true(equal(rest, 0)):
                with w.loop("extra", rest, ROLLED) as extra:
                    task.problem.consider(w, best, at, walk.length + extra)
            destination.deliver(w, self.number_of_row(walk, r, at), part, best, at)
