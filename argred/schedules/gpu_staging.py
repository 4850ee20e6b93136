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
from argred.ir.ranges import Range
from argred.schedules.arithmetic import ceil_div, clamp, product, quotient
from argred.schedules.gpu_lanes import Bests, Winner, accept
from argred.schedules.gpu_loads import LOAD_BYTES
from argred.schedules.gpu_rows import WholeRows
from argred.schedules.gpu_tiles import WARP, RowRun, divided, inverse, is_multiple, vector_reads
from argred.schedules.margins import pitch
from argred.schedules.operand import Axis, Tile
from argred.schedules.stages import Let, NestShape, Task
from argred.schedules.writer import ROLLED, Bindings, Writer

_BUNDLE = 4  # the fewest elements for which one ticket saves work


def _inmost(task: Task) -> Range:
    """The loop that goes through memory by ones."""
    return task.rows[-1] if task.is_strided else task.problem.along


def staged_reads(task: Task) -> list[p.Subscript]:
    """The reads that run through memory, and are not the same for all rows."""
    problem, reads = task.problem, vector_reads(task.problem, _inmost(task).iname)
    return [read for read in reads if any(pitch(problem, read, row.iname) != 0 for row in task.rows)]


class _Stage(NamedTuple):
    """The copies of the reads in local memory. A run has so many *grains*, and is followed by 0 or 1 more."""

    copies: Mapping[p.Subscript, Expr]
    length: Expr  # of a row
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
    is_long: bool  # are the rows worth a search in two passes?

    @property
    def at_once(self) -> int:
        """The elements of a row that one load from local memory takes."""
        return self.grain

    @property
    def gains_by_registers(self) -> bool:
        return type(self) is StagedRows and (self.grain == self.width or self.element_bytes == 1)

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

    def rows_in_run(self, shape: NestShape) -> Expr:
        """How many rows share a run in memory, which a tile has to hold whole."""
        return 1

    def _tile_rows(self, shape: NestShape, let: Let) -> Expr:
        """As many as fit and end with a vector. Whole warps of them start and end with a line."""
        together, abreast = self.width // self.grain, self.rows_in_run(shape)
        # Of shorter rows, too many would fit for a small division.
        length = product(maximum(shape.length, self.at_once * self.unroll), abreast)
        runs = let("fitting", product(quotient(self.capacity // together, length), together))
        if self.spare_vectors:
            is_padded = is_multiple(product(shape.length, abreast), 2 * self.width)
            runs = let("fitting", choose(is_padded, minimum(runs, self.spare_vectors), runs))
        if abreast != 1:
            return let("most_rows", product(maximum(runs, 1), abreast))
        return let("most_rows", choose(less(runs, WARP), maximum(runs, 1), product(quotient(runs, WARP), WARP)))

    def count_tiles(self, shape: NestShape, let: Let) -> Expr:
        return ceil_div(shape.rows, self._tile_rows(shape, let))

    def reduce_tile(self, w: Writer, task: Task, shape: NestShape, tile: Expr, worker: Expr) -> None:
        rows, longest = self._tile_rows(shape, w.size), self.capacity * self.grain // self.width
        run, length = (
            RowRun.of(w, task, shape, product(tile, rows), rows),
            product(shape.length, self.rows_in_run(shape)),
        )
        stage = self._declare(w, task, shape.length, length)
        fits = all_of(self.is_regular, is_true(self.is_regular) or less(length, longest + 1))
        with w.when(fits, "is_regular"):
            self._fill(w, run, stage, worker)
        w.local_barrier()
        with w.when(fits, "is_regular"), self.each_of(w, "r", run.number, worker) as r:
            at = run.at(w, r)
            task.finish_row(w, at, accept(w, task.problem, at, self._scan(w, run, at, stage, r)))
        if not is_true(fits):
            with w.when(negate(fits), "is_irregular"):
                self.reduce_plainly(w, run, shape.length, worker)
        w.local_barrier()

    def _declare(self, w: Writer, task: Task, length: Expr, run_length: Expr) -> _Stage:
        def copy_of(read: p.Subscript) -> Expr:
            name, bits = f"{read.aggregate.name}_staged", np.dtype(f"u{task.problem.element_dtype(read).itemsize}")
            space = lp.AddressSpace.LOCAL
            return w.temporary(name, bits, (self.padded_capacity,), address_space=space, alignment=LOAD_BYTES)

        grains = w.small("grains", quotient(run_length, self.grain))
        padding = w.small("padding", choose(is_multiple(grains, 2), 1, 0)) if self.spare_vectors else 0
        return _Stage({read: copy_of(read) for read in staged_reads(task)}, w.small("length", length), grains, padding)

    def _fill(self, w: Writer, run: RowRun, stage: _Stage, worker: Expr) -> None:
        along, size = _inmost(run.task), self.tuning.group_size
        count = w.small("elements", run.number * stage.length)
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
                at = self.point_of(w, run, stage, source)
                for read, array in stage.copies.items():
                    name = f"argred_stage_{run.task.problem.element_dtype(read).name}x{width}"
                    move = w.function(StagingCopy(name, width=width))
                    w.emit(lp.CallInstruction, (array[place],), move(substitute(read, at)), name="stage")

        is_whole = self.is_quick(w, run.task, along.iname, self.has_whole_vectors(w, run.task, count))
        with w.when(is_whole, "has_vectors"):
            copy(worker, self.width)
        if not is_true(is_whole):
            with w.when(negate(is_whole), "has_elements"), w.loop("batch", self.width, ROLLED) as batch:
                copy(w.small("first", worker + batch * self.loads * size), 1)

    def point_of(self, w: Writer, run: RowRun, stage: _Stage, element: Expr) -> Bindings:
        """The inames for the *element* with this number in the tile."""
        along, inmost = run.task.problem.along, _inmost(run.task)
        return {**run.at(w, 0), along.iname: along.start, inmost.iname: inmost.start + element}

    def has_whole_vectors(self, w: Writer, task: Task, count: Expr) -> Expr:
        """The condition that *count* elements can be copied as vectors, if the first is aligned."""
        return is_multiple(count, self.width)

    def place_of_row(self, w: Writer, run: RowRun, stage: _Stage, r: Expr) -> tuple[Expr, Expr]:
        """Where row *r* of the tile starts in local memory, and how far apart its loads lie, both in loads."""
        return w.small("row_start", r * (stage.grains + stage.padding)), 1

    def _scan(self, w: Writer, run: RowRun, at: Bindings, stage: _Stage, r: Expr) -> list[Winner]:
        """Reduce row *r* of the tile. The last step ends with the row, so it may overlap."""
        problem, grain, bests = run.task.problem, self.at_once, Bests(w, run.task.problem, ())
        start, apart = self.place_of_row(w, run, stage, r)

        def read(first: Expr, count: int) -> tuple[Expr, Expr | None]:
            axis = Axis(problem.along.iname, count, lambda u: problem.along.start + (first + u) * grain, grain)
            place, step = w.small("place", (start + product(first, apart)) * grain), product(apart, grain)
            tile = _TileOfCopies(w, problem, at, [axis], copies=stage.copies, place=lambda u: place + u * step)
            return tile.evaluate(bests.dtype, np.int32, as_vectors=False)

        def elements(values: Expr, first: int, count: int) -> list[Expr]:
            return [
                values[first + u, k] if grain > 1 else values[first + u] for u in range(count) for k in range(grain)
            ]

        bundle = 1 if grain >= _BUNDLE else self.unroll  # the grains that may share a ticket
        is_bundled = self.is_long and bests.takes_bundles and bundle * grain >= _BUNDLE
        grains = w.small("grains", quotient(stage.length, grain, 32))
        cursor, last = w.let("cursor", 0, np.int32), w.small("last", grains - self.unroll)
        bests.reset(())
        with w.loop("step", w.small("steps", ceil_div(grains, self.unroll, 32)), ROLLED):
            first = w.small("first", minimum(cursor, last))
            w.assign(cursor, cursor + self.unroll)
            values, flags = read(first, self.unroll)
            if is_bundled:
                for u in range(0, self.unroll, bundle):
                    bests.offer_bundle(elements(values, u, bundle), first + u)
            else:
                with w.loop("u", self.unroll, "unr_hint") as u, w.lanes(grain, "unr_hint") as lane:
                    bests.offer((), values, flags, (u, *lane), first * grain + w.small("offset", u * grain + sum(lane)))
        if is_bundled:
            bests.open_bundles(lambda first: (elements(read(first, bundle)[0], 0, bundle), first * grain))
        return bests.winners(())


@dataclass(frozen=True, kw_only=True)
class GatheredRows(StagedRows):
    """For rows with gaps, which the copy leaves out. It takes single elements unless each row is of aligned vectors."""

    def point_of(self, w: Writer, run: RowRun, stage: _Stage, element: Expr) -> Bindings:
        along, length = run.task.problem.along, w.small("length", maximum(stage.length, 1))
        r = divided(w, "r", element, inverse(w, length))
        return {**run.at(w, r), along.iname: along.start + w.small("offset", element - r * length)}

    def has_whole_vectors(self, w: Writer, task: Task, count: Expr) -> Expr:
        steps = (pitch(task.problem, read, row.iname) for read in staged_reads(task) for row in task.rows)
        return self.grain == self.width and all_of(*(is_multiple(step, self.width) for step in steps))


@dataclass(frozen=True, kw_only=True)
class StagedMatrices(StagedRows):
    """For a batch of small matrices without gaps. Each is a run, and a work-item reads down one of its columns."""

    @property
    def at_once(self) -> int:
        return 1

    def rows_in_run(self, shape: NestShape) -> Expr:
        return clamp(shape.inner, 1, self.capacity + 1)  # more do not fit either

    def place_of_row(self, w: Writer, run: RowRun, stage: _Stage, r: Expr) -> tuple[Expr, Expr]:
        columns = w.small("columns", maximum(run.inner, 1))
        matrix = divided(w, "matrix", r, inverse(w, columns))
        return w.small("row_start", r + matrix * ((stage.grains + stage.padding) * self.grain - columns)), columns
