"""The GPU's schedule for strided rows, which lie in memory as the columns of a matrix. A load serves several."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import loopy as lp
import numpy as np

from argred.ir.expressions import Expr, all_of, choose, is_true, less, maximum, minimum, negate
from argred.ordering import Candidate
from argred.schedules.arithmetic import ceil_div, clamp, is_known, log2_ceil, product, quotient, shift_right
from argred.schedules.gpu import LOAD_BYTES, PIECE
from argred.schedules.gpu_tiles import MOST_GROUPS, RowRun, TiledSchedule, accept, divided, equal, inverse
from argred.schedules.operand import Axis, Tile
from argred.schedules.stages import MAX_PARTIALS, Destination, Grid, Let, NestShape, Task
from argred.schedules.tracker import Tracker, compete, tracker_for, widened
from argred.schedules.writer import ROLLED, Bindings, Writer

_BANK_BITS = 5
_MOST_SLOTS = 4
_LINE_VECTORS = 8  # of the widest kind fill a line


class _Cells(NamedTuple):
    """A tile has *depth* layers of *columns* cells. Each cell is a lane of a work-item, and walks down its column."""

    columns: Expr
    depth: Expr


class _Walk(NamedTuple):
    """A cell reads each *stride*-th of the first *length* candidates. Those of the tile's top layer start at *top*."""

    cells: _Cells
    by_columns: Expr  # the inverse of their number
    top: Expr
    stride: Expr
    length: Expr


class _Winners(NamedTuple):
    """Each cell's best value and its offset, in local memory, for one end of the problem."""

    tracker: Tracker
    values: Expr
    offsets: Expr

    def at(self, cell: Expr) -> tuple[Expr, Expr]:
        place = cell + (cell >> _BANK_BITS)  # the lanes of neighbouring work-items would else share their banks
        return self.values[place], self.offsets[place]

    def read(self, w: Writer, cell: Expr) -> tuple[Expr, Expr]:
        value, offset = self.at(cell)
        return w.let("held", value, self.tracker.dtype), w.let("held_offset", offset, np.int32)


@dataclass(frozen=True, kw_only=True)
class VectorColumns(TiledSchedule):
    """Each lane of a work-item keeps the best of one column. The winners then change hands in local memory.

    So neighbouring work-items load neighbouring vectors, and yet store the results of neighbouring rows.
    """

    @property
    def slots(self) -> int:
        """The vectors of a work-item, which has several if they are short."""
        return clamp(min(LOAD_BYTES // self.element_bytes, self.tuning.lanes) // self.width, 1, _MOST_SLOTS)

    @property
    def n_cells(self) -> int:
        return self.tuning.group_size * self.slots * self.width

    def local_bytes(self, task: Task) -> int:
        cell = len(task.ends) * (widened(task.problem.dtypes.value).itemsize + 4)
        return cell * (self.n_cells + (self.n_cells >> _BANK_BITS))

    def lay_out(self, typical: NestShape, let: Let) -> _Cells:
        """Few layers leave little to merge, and many make small tiles, of which there are enough to fill the device."""
        tuning, cells, rows = self.tuning, self.n_cells, let("rows", maximum(typical.rows, 1))
        item_bytes = self.slots * self.width * self.element_bytes
        by_work = let("by_work", quotient(product(typical.length, item_bytes), tuning.worker_bytes))
        by_steps = let("by_steps", maximum(quotient(typical.length, self.loads), 1))
        to_fill, to_even_out = (let("to_fill", quotient(n * cells, rows)) for n in (self.wave, self.max_groups))
        layers = let("layers", clamp(minimum(by_work, to_even_out), 1, by_steps))
        layers = let("layers", minimum(maximum(layers, to_fill), by_steps))
        widest = let("widest", clamp(quotient(cells, layers), min(tuning.tile_rows * self.width, cells), cells))
        tiles, line = let("tiles", ceil_div(rows, widest)), min(_LINE_VECTORS * self.width, cells)
        even = let("even", product(ceil_div(let("share", ceil_div(rows, tiles)), line), line))
        columns = let("columns", minimum(even, product(ceil_div(rows, self.width), self.width)))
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
            cells = _Cells(*map(w.small, _Cells._fields, self.lay_out(typical, w.size)))
            tiles, length = w.size("tiles", ceil_div(shape.rows, cells.columns)), self.vector_length(shape.length)
            with self.each_job(w, product(tiles, parts), group, grid.groups) as job:
                part = 0 if partials is None else w.small("part", choose(less(1, parts), quotient(job, tiles, 32), 0))
                run = RowRun.of(w, task, shape, (job - product(part, tiles)) * cells.columns, cells.columns)
                top, stride = (
                    w.small(*pair) for pair in [("top", part * cells.depth), ("stride", parts * cells.depth)]
                )
                walk = _Walk(cells, inverse(w, cells.columns), top, stride, w.small("length", length))
                shared = self._walk_cells(w, run, walk, item)
                w.local_barrier()
                self._merge_layers(w, shared, cells, item)
                self._deliver(w, Destination(task, partials, parts), part, run, walk, shared, item)
                w.local_barrier()

    def _deliver(
        self,
        w: Writer,
        destination: Destination,
        part: Expr,
        run: RowRun,
        walk: _Walk,
        shared: list[_Winners],
        item: Expr,
    ) -> None:
        """Pass the top layer's winners on. Short rows spend much time here, so the usual case has its own loop."""
        task, length = destination.task, destination.task.problem.along.length
        has_rest = self.vector_length(length) is not length

        def best_of(r: Expr, at: Bindings) -> Candidate:
            own = [(winners.tracker, *winners.at(r)) for winners in shared]
            return accept(w, task.problem, at, own, is_true(self.is_regular) or less(0, walk.length))

        is_usual = all_of(run.is_straight, less(destination.parts, 2), not has_rest or equal(walk.length, length))
        with w.when(is_usual, "is_usual"), self.each_of(w, "r", run.number, item) as r:
            at = run.at(w, r, is_straight=True)
            task.finish_row(w, at, best_of(r, at))
        if is_true(is_usual):
            return
        with w.when(is_usual is False or negate(is_usual), "is_other"), self.each_of(w, "r", run.number, item) as r:
            at = run.at(w, r)
            best = best_of(r, at)
            if has_rest:
                with w.loop("rest", length - walk.length, ROLLED) as rest:
                    task.problem.consider(w, best, at, walk.length + rest)
            destination.deliver(w, run.first + r, part, best, at)

    def _walk_cells(self, w: Writer, run: RowRun, walk: _Walk, item: Expr) -> list[_Winners]:
        problem, size = run.task.problem, self.tuning.group_size
        tracker = tracker_for(w, problem, widened(problem.dtypes.value), (self.slots, self.width), 1)
        shape, local = (self.n_cells + (self.n_cells >> _BANK_BITS),), {"address_space": lp.AddressSpace.LOCAL}
        shared = [
            _Winners(
                end,
                w.temporary("cell_value", end.dtype, shape, **local),
                w.temporary("cell_offset", np.int32, shape, **local),
            )
            for end in tracker.ends
        ]
        is_regular = all_of(self.is_regular, is_true(self.is_regular) or less(walk.stride, walk.length + 1))
        is_quick = self.is_quick(w, run.task, run.task.rows[-1].iname, is_regular)
        with w.when(is_quick, "has_vectors"):
            self._walk_down(w, run, walk, tracker, shared, item, self.slots, self.width)
        if not is_true(is_quick):
            with w.when(negate(is_quick), "has_elements"), w.loop("batch", self.slots * self.width, ROLLED) as batch:
                self._walk_down(w, run, walk, tracker, shared, w.small("first", item + batch * size), 1, 1)
        return shared

    def locate(self, w: Writer, run: RowRun, walk: _Walk, cell: Expr, width: int) -> tuple[Expr, Expr]:
        """The layer and the column of a vector's first cell. One that the tile lacks repeats another's work."""
        layer = divided(w, "layer", cell, walk.by_columns)
        column = w.small("column", minimum(cell - layer * walk.cells.columns, run.number - width))
        return w.small("layer", minimum(layer, walk.cells.depth - 1)), column

    def layer_of_lane(self, w: Writer, walk: _Walk, cell: Expr, first_layer: Expr) -> Expr:
        return first_layer

    def _walk_down(
        self,
        w: Writer,
        run: RowRun,
        walk: _Walk,
        tracker: Tracker,
        shared: list[_Winners],
        first: Expr,
        slots: int,
        width: int,
    ) -> None:
        """The hot loop. A step's place is its ticket. The last step ends with the rows, so it may overlap."""
        problem, along, row = run.task.problem, run.task.problem.along, run.task.rows[-1].iname
        is_exact = width > 1 or is_true(self.is_regular)  # else the rows may be shorter than one step
        layers = w.temporary("layers", np.int32, (slots,))
        places = {span.iname: w.temporary(span.iname, w.index_dtype, (slots,)) for span in run.task.rows}

        def cell_of(slot: Expr) -> Expr:
            return w.small("cell", (first + slot * self.tuning.group_size) * width)

        def offset(ticket: Expr, layer: Expr) -> Expr:
            return ticket + walk.top + layer if is_exact else minimum(ticket + walk.top + layer, walk.length - 1)

        with w.loop("slot", slots, "unr_hint") as slot:
            layer, column = self.locate(w, run, walk, cell_of(slot), width)
            at = run.at(w, column)
            w.assign_all((layers[slot], *(array[slot] for array in places.values())), (layer, *map(at.get, places)))
            with w.loop("lane", width, "unr_hint") as lane:
                tracker.reset((slot, lane))
        cursor, last = w.let("cursor", 0, np.int32), w.small("last", maximum(walk.length - walk.stride, 0))
        tickets = w.temporary("tickets", np.int32, (self.loads,))
        with w.loop("step", w.small("steps", ceil_div(walk.length, walk.stride * self.loads, 32)), ROLLED):
            with w.loop("u", self.loads, "unr_hint") as u:
                w.assign(tickets[u], minimum(cursor, last))
                w.assign(cursor, cursor + walk.stride)
            with w.loop("slot", slots, "unr_hint") as slot:
                at = {name: array[slot] for name, array in places.items()}
                down = Axis(along.iname, self.loads, lambda u: along.start + offset(tickets[u], layers[slot]))
                across = Axis(row, 1, lambda _: at[row], width, aligned=True)
                values, flags = Tile(w, problem, at, [down, across]).evaluate(tracker.dtype, np.int32, as_vectors=False)
                with w.loop("u", self.loads, "unr_hint") as u, w.lanes(width, "unr_hint") as lane:
                    tracker.update((slot, sum(lane)), values, flags, (u, 0, *lane), tickets[u])
        with w.loop("slot", slots, "unr_hint") as slot, w.loop("lane", width, "unr_hint") as lane:
            cell = w.small("cell", cell_of(slot) + lane)
            layer = self.layer_of_lane(w, walk, cell, layers[slot])
            for winners in shared:
                end = winners.tracker
                ticket = end.tickets[slot, lane]
                w.assign_all(
                    winners.at(cell), (end.values[slot, lane], choose(end.holds(ticket), offset(ticket, layer), -1))
                )

    def _merge_layers(self, w: Writer, shared: list[_Winners], cells: _Cells, item: Expr) -> None:
        """Lay the lower half of the layers over the upper, until the top one has the winners."""
        if is_known(cells.depth) and cells.depth == 1:
            return
        left = w.let("layers_left", cells.depth, np.int32)
        with w.loop("level", w.small("levels", log2_ceil(cells.depth, self.n_cells)), ROLLED):
            moved = w.small("moved", shift_right(left, 1))
            w.assign(left, left - moved)
            with self.each_of(w, "cell", moved * cells.columns, item) as cell:
                partner = w.small("partner", cell + left * cells.columns)
                for winners in shared:
                    end, upper, lower = winners.tracker, winners.read(w, cell), winners.read(w, partner)
                    compete(w, end.comparator, end.dtype, upper, lower, upper, 1, end.problem.may_skip)
                    w.assign_all(winners.at(cell), upper)
            w.local_barrier()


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

    def locate(self, w: Writer, run: RowRun, walk: _Walk, cell: Expr, width: int) -> tuple[Expr, Expr]:
        if width == 1:
            return super().locate(w, run, walk, cell, width)
        cell = w.small("cell", minimum(cell, w.small("last_cell", product(*walk.cells) - width)))
        layer = divided(w, "layer", cell, walk.by_columns)
        return layer, w.small("column", cell - layer * walk.cells.columns)

    def layer_of_lane(self, w: Writer, walk: _Walk, cell: Expr, first_layer: Expr) -> Expr:
        return divided(w, "layer", cell, walk.by_columns)
