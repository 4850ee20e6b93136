"""The GPU's schedule for the shortest contiguous rows. A work-item reduces whole rows."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from argred.compat.cuda_code import AnyRegisters
from argred.ir.expressions import Expr, all_of, choose, less, minimum, negate
from argred.ordering import Candidate
from argred.schedules.arithmetic import ceil_div, clamp, is_known, product, quotient
from argred.schedules.extremes import BothEnds
from argred.schedules.gpu import MOST_GROUPS
from argred.schedules.gpu_lanes import Bests, accept
from argred.schedules.gpu_tiles import RowRun, TiledSchedule
from argred.schedules.operand import Axis, Tile
from argred.schedules.stages import Grid, Let, NestShape, Task
from argred.schedules.writer import Writer

_BYTES_UNDER_WAY = 64  # for each work-item, which hides the latency of memory
_MOST_SLOTS = 8


@dataclass(frozen=True, kw_only=True)
class WholeRows(TiledSchedule):
    """No row is shared, so there is one stage."""

    @abstractmethod
    def count_tiles(self, shape: NestShape, let: Let) -> Expr:
        """Into how many tiles the rows are cut."""

    @abstractmethod
    def reduce_tile(self, w: Writer, task: Task, shape: NestShape, tile: Expr, worker: Expr) -> None:
        """Emit what one work-item does for the tile with this number."""

    @property
    def gains_by_registers(self) -> bool:
        """Is a plain search quicker with all the registers that CUDA's compiler can use? Most are not."""
        return False

    def count_parts(self, shape: NestShape, typical: NestShape, groups: Expr, let: Let) -> Expr:
        return 1

    def grid(self, shape: NestShape) -> Grid:
        if not is_known(*shape):
            return Grid(self.max_groups, 0, 0)
        return Grid(clamp(self.count_tiles(shape, lambda _, value: value), 1, MOST_GROUPS), 0, 0)

    def reduce_parts(self, w: Writer, task: Task, typical: NestShape, grid: Grid, partials: Candidate | None) -> None:
        start = len(w.instructions)
        with self.work_items(w, grid.groups) as (group, worker):
            shape, _ = self.measure(w, task, typical)
            with self.each_job(w, self.count_tiles(shape, w.size), group, grid.groups) as tile:
                self.reduce_tile(w, task, shape, tile, worker)
        if self.gains_by_registers and len(task.problem.hoistable) == 1 and not w.kernel.tags_of_type(BothEnds):
            w.instructions[start:] = [insn.tagged(AnyRegisters()) for insn in w.instructions[start:]]

    def emit(self, w: Writer, task: Task, typical: NestShape, grid: Grid) -> None:
        self.reduce_parts(w, task, typical, grid, None)

    def reduce_plainly(self, w: Writer, run: RowRun, length: Expr, worker: Expr) -> None:
        """Element by element, for rows of any length and place."""
        problem = run.task.problem
        with self.each_of(w, "r", run.number, worker) as r:
            at, best = run.at(w, r), problem.start(w)
            with w.loop("offset", length, "unr_hint.4") as offset:
                problem.keep_better(w, best, problem.evaluate(w, problem.at_offset(w, at, offset)))
            run.task.finish_row(w, at, best)


@dataclass(frozen=True, kw_only=True)
class RowsInRegisters(WholeRows):
    """For rows of exactly *loads* vectors. A work-item loads several rows before it compares anything.

    Its rows lie a group's size apart, so that each store of a warp fills whole lines. Each load uses only a part of the
    lines that it touches, and the next loads find the rest in the cache.
    """

    @property
    def slots(self) -> int:
        return min(ceil_div(_BYTES_UNDER_WAY, self.loads * self.width * self.element_bytes), _MOST_SLOTS)

    @property
    def gains_by_registers(self) -> bool:
        return self.width == self.element_bytes == 1  # each byte that is under way takes a register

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
        bests, width = Bests(w, problem, (self.slots,)), self.width
        axis = Axis(problem.along.iname, self.loads, lambda u: problem.along.start + u * width, width, aligned=True)
        with w.loop("slot", self.slots, "unr_hint") as slot:
            tile = Tile(w, problem, run.at(w, worker + slot * size), [axis])
            values, flags = tile.evaluate(bests.dtype, np.int32, as_vectors=False)
            bests.reset((slot,), values[0, 0] if width > 1 else values[0])
            with w.loop("u", self.loads, "unr_hint") as u, w.lanes(width, "unr_hint") as lane:
                bests.offer((slot,), values, flags, (u, *lane), u * width + sum(lane))
        with w.loop("slot", self.slots, "unr_hint") as slot:
            at = run.at(w, worker + slot * size)
            run.task.finish_row(w, at, accept(w, problem, at, bests.winners((slot,))))
