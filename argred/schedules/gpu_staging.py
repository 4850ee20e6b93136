"""The GPU's schedule for short rows that no few aligned loads cover. They pass through local memory."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import loopy as lp
import numpy as np
import pymbolic.primitives as p

from argred.codegen import StagedLoad, StagingCopy
from argred.ir.expressions import (
    Expr,
    all_of,
    choose,
    is_true,
    less,
    maximum,
    minimum,
    negate,
    nodes,
    substitute,
)
from argred.schedules.arithmetic import ceil_div, product, quotient
from argred.schedules.gpu import LOAD_BYTES
from argred.schedules.gpu_lanes import Bests, Winner, accept
from argred.schedules.gpu_rows import WholeRows
from argred.schedules.gpu_tiles import WARP, RowRun, divided, inverse, is_multiple, vector_reads
from argred.schedules.margins import pitch
from argred.schedules.operand import Axis, Tile
from argred.schedules.stages import Let, NestShape, Task
from argred.schedules.writer import ROLLED, Bindings, Writer


def staged_reads(task: Task) -> list[p.Subscript]:
    """The reads that run along a row, and are not the same for all rows."""
    problem, reads = task.problem, vector_reads(task.problem, task.problem.along.iname)
    return [read for read in reads if any(pitch(problem, read, row.iname) != 0 for row in task.rows)]


class _Stage(NamedTuple):
    """The copies of the reads in local memory. A row has so many *grains*, and is followed by 0 or 1 more."""

    copies: Mapping[p.Subscript, Expr]
    grains: Expr
    padding: Expr


class _TileOfCopies(Tile):
    """A tile along one row. *place* gives the first element of a slot in the *copies*."""

    def __init__(self, *args: Any, copies: Mapping[p.Subscript, Expr], place: Callable[[Expr], Expr]) -> None:
        super().__init__(*args)
        self.copies, self.place, self.lane_tag = copies, place, "unr"

    def _load(self, expr: Expr, at: Bindings) -> Expr:
        (axis,) = self.axes
        super()._load(tuple(read for read in nodes(expr, p.Subscript) if read not in self.copies), at)
        for read, copy in self.copies.items():
            stored = self.problem.element_dtype(read)
            target = self.stored[read] = self._declare(f"{read.aggregate.name}_tile", stored, self.axes)
            name = f"argred_staged_{stored.name}x{axis.width}"
            load = StagedLoad(name, width=axis.width, aligned=True, of=stored.name)
            with self._each(self.axes, "vec") as point:
                self.w.assign(target.at(point), self.w.function(load)(copy[self.place(point.slots[axis])]))
        return expr


@dataclass(frozen=True, kw_only=True)
class StagedRows(WholeRows):
    """For rows without gaps. The group copies them into local memory in whole lines, as if they were one long row.

    A work-item then reads its row from there, *grain* elements at a time and *unroll* grains in a step. An odd number
    of grains lies between two rows, so neighbours read from different banks. If the grain is less than a vector, that
    holds by itself. Else a row with an even number gets one more.
    """

    grain: int
    unroll: int

    @property
    def capacity(self) -> int:
        """The elements that a group loads at once."""
        return self.tuning.group_size * self.loads * self.width

    @property
    def spare_vectors(self) -> int:
        return self.capacity // self.width // 4 if self.grain == self.width else 0

    @property
    def padded_capacity(self) -> int:
        return self.capacity + self.spare_vectors * self.width

    def local_bytes(self, task: Task) -> int:
        return self.padded_capacity * sum(task.problem.element_dtype(read).itemsize for read in staged_reads(task))

    def _tile_rows(self, length: Expr, let: Let) -> Expr:
        """As many as fit, but for a few that would need a warp of their own. They end with a vector."""
        together = self.width // self.grain
        counted = maximum(length, self.grain * self.unroll)  # of shorter rows, too many would fit for a small division
        rows = let("fitting", product(quotient(self.capacity // together, counted), together))
        if self.spare_vectors:
            rows = let("fitting", choose(is_multiple(length, 2 * self.width), minimum(rows, self.spare_vectors), rows))
        even = let("even", product(quotient(rows, WARP), WARP))
        return let("most_rows", choose(all_of(less(0, even), less(rows, even + WARP // 2)), even, maximum(rows, 1)))

    def count_tiles(self, shape: NestShape, let: Let) -> Expr:
        return ceil_div(shape.rows, self._tile_rows(shape.length, let))

    def reduce_tile(self, w: Writer, task: Task, shape: NestShape, tile: Expr, worker: Expr) -> None:
        rows, longest = self._tile_rows(shape.length, w.size), self.capacity * self.grain // self.width
        run, stage = RowRun.of(w, task, shape, product(tile, rows), rows), self._declare(w, task, shape.length)
        fits = all_of(self.is_regular, is_true(self.is_regular) or less(shape.length, longest + 1))
        with w.when(fits, "is_regular"):
            self._fill(w, run, stage, worker)
        w.local_barrier()
        with w.when(fits, "is_regular"), self.each_of(w, "r", run.number, worker) as r:
            at = run.at(w, r)
            task.finish_row(w, at, accept(w, task.problem, at, self._scan(w, task, at, stage, r)))
        if not is_true(fits):
            with w.when(negate(fits), "is_irregular"):
                self.reduce_plainly(w, run, shape.length, worker)
        w.local_barrier()

    def _declare(self, w: Writer, task: Task, length: Expr) -> _Stage:
        def copy_of(read: p.Subscript) -> Expr:
            name, bits = f"{read.aggregate.name}_staged", np.dtype(f"u{task.problem.element_dtype(read).itemsize}")
            space = lp.AddressSpace.LOCAL
            return w.temporary(name, bits, (self.padded_capacity,), address_space=space, alignment=LOAD_BYTES)

        grains = w.small("grains", quotient(length, self.grain))
        padding = w.small("padding", choose(is_multiple(grains, 2), 1, 0)) if self.spare_vectors else 0
        return _Stage({read: copy_of(read) for read in staged_reads(task)}, grains, padding)

    def _fill(self, w: Writer, run: RowRun, stage: _Stage, worker: Expr) -> None:
        along, size, at = run.task.problem.along, self.tuning.group_size, run.at(w, 0)
        count = w.small("elements", run.number * stage.grains * self.grain)
        by_grains = w.small("by_grains", product(stage.padding, inverse(w, maximum(stage.grains, 1))))

        def copy(first: Expr, width: int) -> None:
            """A work-item past the end loads the last vector again, and stores it where no row lies."""
            last = w.small("last", quotient(count, width, 32) - 1)
            with w.loop("u", self.loads, "unr_hint") as u:
                wanted = w.small("wanted", first + u * size)
                source, gaps = w.small("source", minimum(wanted, last) * width), 0
                if self.spare_vectors:
                    gaps = divided(w, "gaps", quotient(source, self.grain, 32), by_grains)
                place = w.small("place", wanted * width + product(gaps, self.grain))
                for read, array in stage.copies.items():
                    name = f"argred_stage_{run.task.problem.element_dtype(read).name}x{width}"
                    move = w.function(StagingCopy(name, width=width))
                    element = substitute(read, {**at, along.iname: along.start + source})
                    w.emit(lp.CallInstruction, (array[place],), move(element), name="stage")

        is_whole = self.is_quick(w, run.task, along.iname, is_multiple(count, self.width))
        with w.when(is_whole, "has_vectors"):
            copy(worker, self.width)
        if not is_true(is_whole):
            with w.when(negate(is_whole), "has_elements"), w.loop("batch", self.width, ROLLED) as batch:
                copy(w.small("first", worker + batch * self.loads * size), 1)

    def _scan(self, w: Writer, task: Task, at: Bindings, stage: _Stage, r: Expr) -> list[Winner]:
        """Reduce row *r* of the tile. The last step ends with the row, so it may overlap."""
        problem, grain, bests = task.problem, self.grain, Bests(w, task.problem, ())
        start = w.small("row_start", r * (stage.grains + stage.padding))
        cursor, last = w.let("cursor", 0, np.int32), w.small("last", stage.grains - self.unroll)
        bests.reset(())
        with w.loop("step", w.small("steps", ceil_div(stage.grains, self.unroll, 32)), ROLLED):
            first = w.small("first", minimum(cursor, last))
            w.assign(cursor, cursor + self.unroll)
            axis = Axis(problem.along.iname, self.unroll, lambda u: problem.along.start + (first + u) * grain, grain)
            place = w.small("place", (start + first) * grain)
            tile = _TileOfCopies(w, problem, at, [axis], copies=stage.copies, place=lambda u: place + u * grain)
            values, flags = tile.evaluate(bests.dtype, np.int32, as_vectors=False)
            with w.loop("u", self.unroll, "unr_hint") as u, w.lanes(grain, "unr_hint") as lane:
                bests.offer((), values, flags, (u, *lane), first * grain + w.small("offset", u * grain + sum(lane)))
        return bests.winners(())
