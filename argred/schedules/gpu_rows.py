"""The GPU's schedules for short contiguous rows. A work-item reduces whole rows, and its neighbour the next ones."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass

import loopy as lp
import numpy as np

from argred.dtypes import element_type
from argred.ir.expressions import Expr, all_of, choose, is_true, less, maximum, minimum, negate
from argred.schedules.arithmetic import ceil_div, clamp, is_known, product, quotient
from argred.schedules.gpu_tiles import MOST_GROUPS, WARP, RowRun, TiledSchedule, accept, divided, inverse, is_multiple
from argred.schedules.operand import Axis, Tile
from argred.schedules.problem import Problem
from argred.schedules.stages import Grid, Let, NestShape, Task
from argred.schedules.tracker import Tracker, tracker_for, widened
from argred.schedules.writer import ROLLED, Bindings, Writer, item

_BYTES_UNDER_WAY = 64  # for each work-item, which hides the latency of memory
_MOST_SLOTS = 8


@dataclass(frozen=True, kw_only=True)
class _WholeRows(TiledSchedule):
    """No row is shared, so there is one stage."""

    @abstractmethod
    def count_tiles(self, shape: NestShape, let: Let) -> Expr:
        """Into how many tiles the rows are cut."""

    @abstractmethod
    def reduce_tile(self, w: Writer, task: Task, shape: NestShape, tile: Expr, worker: Expr) -> None:
        """Emit what one work-item does for the tile with this number."""

    def grid(self, shape: NestShape) -> Grid:
        if not is_known(*shape):
            return Grid(self.max_groups, 0, 0)
        return Grid(clamp(self.count_tiles(shape, lambda _, value: value), 1, MOST_GROUPS), 0, 0)

    def emit(self, w: Writer, task: Task, typical: NestShape, grid: Grid) -> None:
        with self.work_items(w, grid.groups) as (group, worker):
            shape, _ = self.measure(w, task, typical)
            with self.each_job(w, self.count_tiles(shape, w.size), group, grid.groups) as tile:
                self.reduce_tile(w, task, shape, tile, worker)

    def reduce_plainly(self, w: Writer, run: RowRun, length: Expr, worker: Expr) -> None:
        """Element by element, for rows of any length and place."""
        problem = run.task.problem
        with self.each_of(w, "r", run.number, worker) as r:
            at, best = run.at(w, r), problem.start(w)
            with w.loop("offset", length, "unr_hint.4") as offset:
                problem.keep_better(w, best, problem.evaluate(w, problem.at_offset(w, at, offset)))
            run.task.finish_row(w, at, best)


@dataclass(frozen=True, kw_only=True)
class RowsInRegisters(_WholeRows):
    """For rows of exactly *loads* vectors. A work-item loads several rows before it compares anything.

    Its rows lie a group's size apart, so that each store of a warp fills whole lines. Each load uses only a part of the
    lines that it touches, and the next loads find the rest in the cache.
    """

    @property
    def slots(self) -> int:
        return min(ceil_div(_BYTES_UNDER_WAY, self.loads * self.width * self.element_bytes), _MOST_SLOTS)

    def _count_full_tiles(self, shape: NestShape, let: Let) -> Expr:
        return let("full_tiles", quotient(shape.rows, self.slots * self.tuning.group_size))

    def count_tiles(self, shape: NestShape, let: Let) -> Expr:
        """Behind the full tiles come some with one row for each work-item."""
        spared = product(self._count_full_tiles(shape, let), self.slots - 1)
        return ceil_div(shape.rows, self.tuning.group_size) - spared

    def reduce_tile(self, w: Writer, task: Task, shape: NestShape, tile: Expr, worker: Expr) -> None:
        size, full = self.tuning.group_size, self._count_full_tiles(shape, w.size)
        is_full = w.let("is_full", less(tile, full), np.bool_)
        is_quick = self.is_quick(w, task, task.problem.along.iname, all_of(is_full, self.is_regular))
        with w.when(is_quick, "is_quick"):
            self._reduce_slots(
                w, RowRun.of(w, task, shape, product(tile, size * self.slots), size * self.slots), worker
            )
        with w.when(negate(is_quick), "is_plain"):
            first = (tile + product(minimum(tile, full), self.slots - 1)) * size
            run = RowRun.of(w, task, shape, first, w.small("wanted", choose(is_full, size * self.slots, size)))
            self.reduce_plainly(w, run, shape.length, worker)

    def _reduce_slots(self, w: Writer, run: RowRun, worker: Expr) -> None:
        problem, size = run.task.problem, self.tuning.group_size
        tracker = tracker_for(w, problem, widened(problem.dtypes.value), (self.slots,), 1)
        with w.loop("slot", self.slots, "unr_hint") as slot:
            self._reduce_row(w, tracker, slot, run.at(w, worker + slot * size))
        with w.loop("slot", self.slots, "unr_hint") as slot:
            at = run.at(w, worker + slot * size)
            winners = [(end, end.values[slot], end.tickets[slot]) for end in tracker.ends]
            run.task.finish_row(w, at, accept(w, problem, at, winners, True))

    def _reduce_row(self, w: Writer, tracker: Tracker, slot: Expr, at: Bindings) -> None:
        problem, width = tracker.problem, self.width
        axis = Axis(problem.along.iname, self.loads, lambda u: problem.along.start + u * width, width, aligned=True)
        values, flags = Tile(w, problem, at, [axis]).evaluate(tracker.dtype, np.int32, as_vectors=False)
        tracker.reset((slot,))
        if not problem.may_skip:  # NVIDIA's compiler turns a comparison with infinity into a min that rewrites a NaN
            for end in tracker.ends:
                w.assign(end.values[slot], values[0, 0] if width > 1 else values[0])
        with w.loop("u", self.loads, "unr_hint") as u, w.lanes(width, "unr_hint") as lane:
            tracker.update((slot,), values, flags, (u, *lane), u * width + sum(lane))


@dataclass(frozen=True, kw_only=True)
class StagedRows(_WholeRows):
    """For rows without gaps. The group evaluates the operand into local memory, as if they were one long row.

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

    def local_bytes(self, task: Task) -> int:
        element = element_type(task.problem.dtypes.value).lane.itemsize + (not is_true(task.problem.site.operand.found))
        return element * (self.capacity + self.spare_vectors * self.width)

    def _tile_rows(self, length: Expr, let: Let) -> Expr:
        """As many as fit, in whole warps if possible. They end with a vector."""
        together = self.width // self.grain
        rows = let("fitting", product(quotient(self.capacity // together, maximum(length, 1)), together))
        if self.spare_vectors:
            rows = let("fitting", choose(is_multiple(length, 2 * self.width), minimum(rows, self.spare_vectors), rows))
        return let("most_rows", choose(less(rows, WARP), maximum(rows, 1), product(quotient(rows, WARP), WARP)))

    def count_tiles(self, shape: NestShape, let: Let) -> Expr:
        return ceil_div(shape.rows, self._tile_rows(shape.length, let))

    def reduce_tile(self, w: Writer, task: Task, shape: NestShape, tile: Expr, worker: Expr) -> None:
        problem, length, size = task.problem, shape.length, self.capacity + self.spare_vectors * self.width
        rows = self._tile_rows(length, w.size)
        run = RowRun.of(w, task, shape, product(tile, rows), rows)
        options = {"address_space": lp.AddressSpace.LOCAL, "alignment": 16}
        staged = [w.temporary("staged", element_type(problem.dtypes.value).lane, (size,), **options)]
        if not is_true(problem.site.operand.found):
            staged.append(w.temporary("staged_flag", np.int8, (size,), **options))
        fits = all_of(
            self.is_regular, is_true(self.is_regular) or less(length, self.capacity * self.grain // self.width + 1)
        )
        grains = w.small("grains", quotient(length, self.grain))
        padding = w.small("padding", choose(is_multiple(grains, 2), 1, 0)) if self.spare_vectors else 0
        with w.when(fits, "is_regular"):
            self._stage(w, run, staged, grains, padding, worker)
        w.local_barrier()
        with w.when(fits, "is_regular"), self.each_of(w, "r", run.number, worker) as r:
            tracker = self._scan(w, problem, staged, w.small("row_start", r * (grains + padding)), grains)
            at, winners = run.at(w, r), [(end, end.values, end.tickets) for end in tracker.ends]
            run.task.finish_row(w, at, accept(w, problem, at, winners, True))
        if not is_true(fits):
            with w.when(negate(fits), "is_irregular"):
                self.reduce_plainly(w, run, length, worker)
        w.local_barrier()

    def _stage(self, w: Writer, run: RowRun, staged: list[Expr], grains: Expr, padding: Expr, worker: Expr) -> None:
        problem, size, at = run.task.problem, self.tuning.group_size, run.at(w, 0)
        count = w.small("elements", run.number * grains * self.grain)
        by_grains = w.small("by_grains", product(padding, inverse(w, maximum(grains, 1))))

        def copy(first: Expr, width: int) -> None:
            """Those past the end repeat the last load, and store it where no row lies."""
            last, sources = (
                w.small("last", quotient(count, width, 32) - 1),
                w.temporary("source", np.int32, (self.loads,)),
            )
            with w.loop("u", self.loads, "unr_hint") as u:
                w.assign(sources[u], minimum(w.small("wanted", first + u * size), last) * width)
            axis = Axis(
                problem.along.iname, self.loads, lambda u: problem.along.start + sources[u], width, aligned=True
            )
            lane_dtype = element_type(problem.dtypes.value).lane
            loaded = Tile(w, problem, at, [axis]).evaluate(lane_dtype, np.int8, as_vectors=False)
            with w.loop("u", self.loads, "unr_hint") as u:
                gaps = divided(w, "gaps", quotient(sources[u], self.grain, 32), by_grains) if self.spare_vectors else 0
                place = w.small("place", first + u * size + product(gaps, self.grain // width))
                with w.lanes(width, "unr_hint") as lane:
                    for array, values in zip(staged, loaded, strict=False):
                        w.assign(array[place * width + sum(lane)], item(values, u, *lane))

        is_whole = self.is_quick(w, run.task, problem.along.iname, is_multiple(count, self.width))
        with w.when(is_whole, "has_vectors"):
            copy(worker, self.width)
        if not is_true(is_whole):
            with w.when(negate(is_whole), "has_elements"), w.loop("batch", self.width, ROLLED) as batch:
                copy(w.small("first", worker + batch * self.loads * size), 1)

    def _scan(self, w: Writer, problem: Problem, staged: list[Expr], start: Expr, grains: Expr) -> Tracker:
        """Reduce the row at the grain *start*. The last step ends with the row, and may repeat some elements."""
        tracker = tracker_for(w, problem, widened(problem.dtypes.value), (), 1)
        tracker.reset(())
        cursor, last = w.let("cursor", 0, np.int32), w.small("last", grains - self.unroll)
        with w.loop("step", w.small("steps", ceil_div(grains, self.unroll, 32)), ROLLED):
            first = w.small("first", minimum(cursor, last))
            w.assign(cursor, cursor + self.unroll)
            with w.loop("element", self.unroll * self.grain, "unr_hint") as element:
                offset = w.small("element", element)
                value, *flag = (
                    w.let("offered", array[(start + first) * self.grain + offset], dtype)
                    for array, dtype in zip(staged, (tracker.dtype, np.int32), strict=False)
                )
                tracker.update((), value, next(iter(flag), None), (), first * self.grain + offset)
        return tracker
