"""The GPU's schedule for strided rows, which lie in memory as the columns of a matrix. A load serves several."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import loopy as lp
import numpy as np

from argred.ir.expressions import Expr, all_of, choose, is_true, less, maximum, minimum, negate
from argred.ordering import Candidate
from argred.schedules.arithmetic import ceil_div, clamp, is_known, log2_ceil, product, quotient, shift_right
from argred.schedules.gpu import LOAD_BYTES, PIECE
from argred.schedules.gpu_lanes import TICKET_BITS, Bests, Winner, accept, is_held, is_packed
from argred.schedules.gpu_tiles import MOST_GROUPS, RowRun, TiledSchedule, divided, equal, inverse
from argred.schedules.operand import Axis, Tile
from argred.schedules.problem import Problem
from argred.schedules.stages import MAX_PARTIALS, Destination, Grid, Let, NestShape, Task
from argred.schedules.tracker import compete, widened
from argred.schedules.writer import ROLLED, Bindings, Writer

_BANK_BITS = 5
_MOST_SLOTS = 4
_LINE_VECTORS = 8  # of the widest kind fill a line


class _Cells(NamedTuple):
    """A tile has *depth* layers of *columns* cells. Each cell is a lane of a work-item, and walks down its column."""

    columns: Expr
    depth: Expr


class _CellBoard(NamedTuple):
    """Each cell's best value and its offset, in local memory, for one *end* of the problem."""

    end: Problem
    values: Expr
    offsets: Expr

    def at(self, cell: Expr) -> tuple[Expr, Expr]:
        place = cell + (cell >> _BANK_BITS)  # the lanes of neighbouring work-items would else share their banks
        return self.values[place], self.offsets[place]


class _Walk(NamedTuple):
    """A cell reads each *stride*-th of the first *length* candidates. Those of the tile's top layer start at *top*."""

    run: RowRun
    cells: _Cells
    by_columns: Expr  # the inverse of their number
    top: Expr
    stride: Expr
    length: Expr
    boards: list[_CellBoard]


@dataclass(frozen=True, kw_only=True)
class VectorColumns(TiledSchedule):
    """Each lane of a work-item keeps the best of one column. The winners then change hands in local memory.

    So neighbouring work-items load neighbouring vectors, and yet store the results of neighbouring rows.
    """

    @property
    def slots(self) -> int:
        """The vectors of a work-item, which has several if they are short."""
        fitting = min(LOAD_BYTES // self.element_bytes, self.tuning.lanes) // self.width
        return 1 << clamp(fitting, 1, _MOST_SLOTS).bit_length() - 1

    @property
    def n_cells(self) -> int:
        return self.tuning.group_size * self.slots * self.width

    @property
    def board_size(self) -> int:
        return self.n_cells + (self.n_cells >> _BANK_BITS)

    def local_bytes(self, task: Task) -> int:
        return len(task.ends) * (widened(task.problem.dtypes.value).itemsize + 4) * self.board_size

    def lay_out(self, typical: NestShape, let: Let) -> _Cells:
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
        return _Cells(columns, let("depth", minimum(quotient(cells, columns), by_steps)))

    def vector_length(self, length: Expr) -> Expr:
        """How many of a row's candidates the cells read. The work-item that finishes the row reads any others."""
        return length if is_true(self.is_regular) else minimum(length, PIECE)

    def count_parts(self, shape: NestShape, typical: NestShape, groups: Expr, let: Let) -> Expr:
        columns, depth = self.lay_out(typical, let)
        tiles = let("tiles", maximum(ceil_div(shape.rows, columns), 1))
        steps = let("steps", quotient(self.vector_length(shape.length), depth))
        worth = let("worth", quotient(steps, ceil_div(self.tuning.worker_bytes, LOAD_BYTES)))
        is_large = less(self.tuning.split_bytes, product(columns, shape.length, self.element_bytes))
        return choose(is_large, minimum(let("to_fill", quotient(groups, tiles)), worth), 1)

    def grid(self, shape: NestShape) -> Grid:
        if not is_known(*shape):
            return super().grid(shape)
        tiles = ceil_div(shape.rows, self.lay_out(shape, lambda _, value: value).columns)
        parts = self.parts(shape, shape, Grid(self.wave, 0, MAX_PARTIALS), lambda _, value: value)
        if parts == 1:
            return Grid(clamp(tiles, 1, MOST_GROUPS), 0, 0)
        return Grid(tiles * parts, self.merge_groups(shape.rows, parts), shape.rows * parts)

    def reduce_parts(self, w: Writer, task: Task, typical: NestShape, grid: Grid, partials: Candidate | None) -> None:
        with self.work_items(w, grid.groups) as (group, item):
            shape, typical = self.measure(w, task, typical)
            parts = w.small("parts", self.parts(shape, typical, grid, w.size))
            columns, depth = cells = _Cells(*map(w.small, _Cells._fields, self.lay_out(typical, w.size)))
            tiles, stride = w.size("tiles", ceil_div(shape.rows, columns)), w.small("stride", parts * depth)
            length = self.vector_length(shape.length)
            if is_packed(task.problem):  # each step needs a ticket
                length = minimum(length, product(w.size("stride", stride), 1 << TICKET_BITS - 1))
            has_rest, length = length is not shape.length, w.small("length", length)
            with self.each_job(w, product(tiles, parts), group, grid.groups) as job:
                part = 0 if partials is None else w.small("part", choose(less(1, parts), quotient(job, tiles, 32), 0))
                run = RowRun.of(w, task, shape, (job - product(part, tiles)) * columns, columns)
                top = w.small("top", part * depth)
                walk = _Walk(run, cells, inverse(w, columns), top, stride, length, self._boards(w, task))
                self._walk_cells(w, walk, item)
                w.local_barrier()
                self._merge_layers(w, walk, item)
                rest = w.size("rest", shape.length - length) if has_rest else 0
                self._deliver(w, Destination(task, partials, parts), part, walk, rest, item)
                w.local_barrier()

    def _boards(self, w: Writer, task: Task) -> list[_CellBoard]:
        def declare(name: str, dtype: Any) -> Expr:
            return w.temporary(name, dtype, (self.board_size,), address_space=lp.AddressSpace.LOCAL)

        dtype, ends = widened(task.problem.dtypes.value), (end.problem for end in task.ends)
        return [_CellBoard(end, declare("cell_value", dtype), declare("cell_offset", np.int32)) for end in ends]

    def _walk_cells(self, w: Writer, walk: _Walk, item: Expr) -> None:
        task, size = walk.run.task, self.tuning.group_size
        is_regular = all_of(self.is_regular, is_true(self.is_regular) or less(walk.stride, walk.length + 1))
        is_quick = self.is_quick(w, task, task.rows[-1].iname, is_regular)
        with w.when(is_quick, "has_vectors"):
            self._walk_down(w, walk, item, self.slots, self.width)
        if not is_true(is_quick):
            with w.when(negate(is_quick), "has_elements"), w.loop("batch", self.slots * self.width, ROLLED) as batch:
                self._walk_down(w, walk, w.small("first", item + batch * size), 1, 1)

    def last_column(self, walk: _Walk, width: int) -> Expr:
        """Where the last vector of a layer starts."""
        return walk.run.number - width

    def layer_of_lane(self, w: Writer, walk: _Walk, cell: Expr, first_layer: Expr) -> Expr:
        return first_layer

    def _walk_down(self, w: Writer, walk: _Walk, item: Expr, slots: int, width: int) -> None:
        """The hot loop. A ticket counts strides. The last stride ends with the rows, so it may overlap."""
        task, problem, row = walk.run.task, walk.run.task.problem, walk.run.task.rows[-1].iname
        # A work-item stays in one layer, where its vectors lie equally far apart.
        layer = divided(w, "layer", item * (slots * width), walk.by_columns)
        apart = w.small("apart", quotient(walk.cells.columns, slots, 32))
        bests, column = Bests(w, problem, (slots, width)), w.small("column", item * width - layer * apart)
        places = {span.iname: w.temporary(span.iname, w.index_dtype, (slots,)) for span in task.rows}
        last = w.small("last", maximum(walk.length - walk.stride, 0))

        def offset(ticket: Expr, layer: Expr) -> Expr:
            place = w.small("offset", minimum(w.small("strides", ticket * walk.stride), last) + walk.top + layer)
            is_within = width > 1 or is_true(self.is_regular)  # else the rows may be shorter than one stride
            return place if is_within else w.small("offset", minimum(place, walk.length - 1))

        with w.when(less(layer, walk.cells.depth), "has_cells"):
            with w.loop("slot", slots, "unr_hint") as slot:  # a vector past the tile's end repeats the last
                wanted = w.small("wanted", column + slot * apart)
                at = walk.run.at(w, w.small("r", minimum(wanted, self.last_column(walk, width))))
                w.assign_all((array[slot] for array in places.values()), map(at.get, places))
                with w.loop("lane", width, "unr_hint") as lane:
                    bests.reset((slot, lane))
            cursor = w.let("cursor", 0, np.int32)
            with w.loop("step", w.small("steps", ceil_div(walk.length, walk.stride * self.loads, 32)), ROLLED):
                with w.loop("slot", slots, "unr_hint") as slot:
                    at, along = {name: array[slot] for name, array in places.items()}, problem.along
                    down = Axis(along.iname, self.loads, lambda u: along.start + offset(cursor + u, layer))
                    tile = Tile(w, problem, at, [down, Axis(row, 1, lambda _: at[row], width, aligned=True)])
                    values, flags = tile.evaluate(bests.dtype, np.int32, as_vectors=False)
                    with w.loop("u", self.loads, "unr_hint") as u, w.lanes(width, "unr_hint") as lane:
                        bests.offer((slot, sum(lane)), values, flags, (u, 0, *lane), cursor + u)
                w.assign(cursor, cursor + self.loads)
            with w.loop("slot", slots, "unr_hint") as slot, w.loop("lane", width, "unr_hint") as lane:
                cell = w.small("cell", layer * walk.cells.columns + column + slot * apart + lane)
                own = self.layer_of_lane(w, walk, cell, layer)
                for board, (end, value, ticket) in zip(walk.boards, bests.winners((slot, lane)), strict=True):
                    w.assign_all(board.at(cell), (value, choose(is_held(end, ticket), offset(ticket, own), -1)))

    def _merge_layers(self, w: Writer, walk: _Walk, item: Expr) -> None:
        """Lay the lower half of the layers over the upper, until the top one has the winners."""
        (columns, depth), dtype = walk.cells, widened(walk.run.task.problem.dtypes.value)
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

    def _deliver(self, w: Writer, destination: Destination, part: Expr, walk: _Walk, rest: Expr, item: Expr) -> None:
        """Pass the top layer's winners on, after the *rest* of the candidates.

        Short rows spend much of their time here, so the usual case has a loop of its own.
        """
        task, run = destination.task, walk.run

        def best_of(r: Expr, at: Bindings) -> Candidate:
            winners = [Winner(board.end, *board.at(r)) for board in walk.boards]
            return accept(w, task.problem, at, winners, is_true(self.is_regular) or less(0, walk.length))

        is_usual = all_of(run.is_straight, less(destination.parts, 2), equal(rest, 0))
        with w.when(is_usual, "is_usual"), self.each_of(w, "r", run.number, item) as r:
            at = run.at(w, r, is_straight=True)
            task.finish_row(w, at, best_of(r, at))
        if is_true(is_usual):
            return
        with w.when(is_usual is False or negate(is_usual), "is_other"), self.each_of(w, "r", run.number, item) as r:
            at = run.at(w, r)
            best = best_of(r, at)
            if not is_true(equal(rest, 0)):
                with w.loop("extra", rest, ROLLED) as extra:
                    task.problem.consider(w, best, at, walk.length + extra)
            destination.deliver(w, run.first + r, part, best, at)


@dataclass(frozen=True, kw_only=True)
class FoldedColumns(VectorColumns):
    """For a narrow matrix without gaps. A vector runs on into the next layer, so any number of columns will do.

    A tile is one matrix wide, and has so many layers that it ends with a vector.
    """

    @property
    def slots(self) -> int:
        return 1

    def lay_out(self, typical: NestShape, let: Let) -> _Cells:
        columns = let("columns", maximum(typical.inner, 1))
        return _Cells(columns, let("depth", product(quotient(self.tuning.group_size, columns), self.width)))

    def vector_length(self, length: Expr) -> Expr:
        return product(quotient(super().vector_length(length), self.width), self.width)

    def last_column(self, walk: _Walk, width: int) -> Expr:
        return walk.run.number - 1

    def layer_of_lane(self, w: Writer, walk: _Walk, cell: Expr, first_layer: Expr) -> Expr:
        return divided(w, "layer", cell, walk.by_columns)
