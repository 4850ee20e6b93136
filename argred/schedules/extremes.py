"""The least and the greatest element of each row from one read, under the schedules for one reduction.

A kernel for the least is tagged :class:`BothEnds`. Wherever its schedule holds one candidate, it then holds a pair.
Only the innermost loops differ: they offer each load to both ends, or go over a piece twice while the cache has it.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
from pytools.tag import Tag, tag_dataclass

from argred.dtypes import element_type
from argred.ir.builder import Fragment
from argred.ir.expressions import Expr, all_of, choose, maximum, minimum, negate, with_renamed
from argred.ordering import Candidate, Comparator
from argred.schedules.arithmetic import ceil_div, quotient
from argred.schedules.columns import Columns
from argred.schedules.cpu import CpuSchedule, Share, each_block, each_segment
from argred.schedules.problem import Problem
from argred.schedules.screening import Race, Screen
from argred.schedules.short_rows import ShortRows
from argred.schedules.stages import Rows, RowTile, Schedule, Task
from argred.schedules.tracker import Index, Tracker, at_least_short
from argred.schedules.twins import Twins, halves, recast
from argred.schedules.writer import ROLLED, Bindings, Writer
from argred.sites import ReductionSite

_PIECE_BYTES = 1 << 17  # that stay in a core's cache


@tag_dataclass
class BothEnds(Tag):
    """Marks a kernel that also stores the greatest. *renames* pairs each array of results with the one for that."""

    renames: tuple[tuple[str, str], ...]

    def adapt(self, schedule: Schedule, task: Task) -> tuple[Schedule, Task]:
        """The schedule and the task for both ends, given those for the least."""
        least = task.problem
        greatest = replace(least, site=_MirroredSite(least.site.kernel, least.site.insn))
        both = recast(task, _PairTask, problem=Twins.from_ends(least, greatest), renames=self.renames)
        return recast(schedule, _for_pairs(type(schedule))), both


class _MirroredSite(ReductionSite):
    """A site for the least, read as one for the greatest."""

    @property
    def comparator(self) -> Comparator:
        return replace(self.rules.comparator, largest=True)


@dataclass(frozen=True, eq=False)
class _EndTask(Task):
    """The task for one end, which stores into the second array of each of *renames*."""

    renames: tuple[tuple[str, str], ...] = ()

    @cached_property
    def with_result(self) -> Fragment:
        fragment = super().with_result
        return replace(fragment, instructions=tuple(with_renamed(i, dict(self.renames)) for i in fragment.instructions))


class _PairTask(_EndTask):
    """The task for both ends."""

    @cached_property
    def ends(self) -> list[Task]:
        assert isinstance(self.problem, Twins)
        own = zip(self.problem.ends, ((), self.renames), strict=True)
        return [recast(self, _EndTask, problem=end, renames=renames) for end, renames in own]

    def finish_row(self, w: Writer, at: Bindings, best: Candidate) -> None:
        for end, own in zip(self.ends, halves(best), strict=True):
            end.finish_row(w, at, own)


class _PairTracker(Tracker):
    """Tracks the least, and hands all that it is offered to a tracker for the greatest too."""

    def __init__(self, w: Writer, problem: Problem, dtype: np.dtype, shape: tuple[int, ...], width: int) -> None:
        assert isinstance(problem, Twins)
        self.w, self.problem, self.dtype, self.shape, self.width = w, problem, dtype, shape, width
        self.ends = [Tracker(w, end, dtype, shape, width) for end in problem.ends]
        self.ticket_dtype = self.ends[0].ticket_dtype

    def stand_in(self) -> Tracker:
        return self

    def reset(self, slot: Index, first_ticket: Expr = 0) -> None:
        for end in self.ends:
            end.reset(slot, first_ticket)

    def update(self, *arguments: Any) -> None:
        for end in self.ends:
            end.update(*arguments)

    def plain_arrays(self, size: int) -> tuple[Expr, Expr]:
        least, greatest = (end.plain_arrays(size) for end in self.ends)
        return least, greatest

    def copy_out(self, slot: Index, arrays: tuple[Expr, Expr], first: Expr) -> None:
        for end, own in zip(self.ends, arrays, strict=True):
            end.copy_out(slot, own, first)


class _PairScreen(Screen):
    """Screens each block for both ends before it reads the next."""

    def __init__(self, w: Writer, problem: Problem, *where: Any) -> None:
        assert isinstance(problem, Twins)
        self.w, self.ends = w, [_EndScreen(w, end, *where) for end in problem.ends]

    def reduce(self, best: Candidate, race: Race | None) -> None:
        w, size = self.w, self.ends[0].block_size
        blocks = w.size("blocks", ceil_div(self.ends[0].count, size))
        with (
            w.loop("block", blocks, ROLLED) as block,
            w.when(negate(all_of(*(e.is_over for e in self.ends))), "goes_on"),
        ):
            for end in self.ends:
                end.offer(block)
        for end, own in zip(self.ends, halves(best), strict=True):
            end.finish(own, blocks)


class _EndScreen(Screen):
    """The steps of :meth:`Screen.reduce`, one by one."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.top, self.winner = self.w.let("top", self.worst, self.dtype), self.w.let("winner", 0, np.int64)
        self.is_over = self.w.let("is_over", False, np.bool_)

    def offer(self, block: Expr) -> None:
        w, top, block = self.w, self.top, self.w.size("block", block)
        peak = self._peak(w.size("start", block * self.block_size))
        leads = w.let("leads", self.order.better(peak, top, self.dtype, True, False), np.bool_)
        w.assign_all((top, self.winner), (choose(leads, peak, top), choose(leads, block, self.winner)))
        w.assign(self.is_over, self.order.is_unbeatable(top, self.problem.dtypes.value))

    def finish(self, best: Candidate, blocks: Expr) -> None:
        w, suspects = self.w, 1
        if self.problem.may_skip:  # a block without a candidate has the worst value too
            worst = w.let("worst", self.worst, self.dtype)
            suspects = choose(self.order.better(self.top, worst, self.dtype, True, False), 1, blocks)
        with w.loop("suspect", suspects, ROLLED) as suspect:
            offset = self._find(self.top, w.size("start", (self.winner + suspect) * self.block_size))
            self.problem.consider(w, best, self.at, self.first + self._turned(offset, self.count - 1))


class _PairsOnCpu(CpuSchedule):
    """What any of the CPU's schedules does in another way for a pair."""

    screen = _PairScreen

    def _open_race(self, *arguments: Any) -> tuple[Expr, Expr]:
        return None, False

    def along(
        self, w: Writer, problem: Problem, at: Bindings, best: Candidate, share: Share, race: Race | None = None
    ) -> None:
        if self.screens(problem) or problem.by_position is None:
            super().along(w, problem, at, best, share)
            return
        with _each_piece(w, share, _PIECE_BYTES // problem.element_bytes) as piece:
            for end, own in problem.each_end(best):
                super().along(w, end, at, own, piece)

    def reduce_tile(self, w: Writer, task: Task, rows: RowTile, share: Share) -> None:
        problem, width = task.problem, self.tuning.lanes
        dtype = at_least_short(element_type(problem.dtypes.value).lane)
        with each_segment(w, problem, rows.at, share) as at:
            tracker = _PairTracker(w, problem, dtype, (self.tuning.tile_rows // width,), width)
            with each_block(w, share, tracker, self.tuning.unroll, 1) as (first, count):
                arrays = self.track_rows(w, tracker, Rows(at, rows.iname, rows.first, rows.count), first, count)
                with rows.each(w, at) as (r, here, best):
                    place = w.size("place", maximum(width - rows.count, 0) + r)
                    for (end, own), (values, tickets) in zip(problem.each_end(best), arrays, strict=True):
                        end.accept(w, own, here, first + tickets[place], values[place], tracker.holds(tickets[place]))


class _PairsOfColumns(Columns):
    def reduce_tile(self, w: Writer, task: Task, rows: RowTile, share: Share) -> None:
        assert isinstance(task, _PairTask)
        size = w.size("piece_length", quotient(_PIECE_BYTES // task.problem.element_bytes, rows.count))
        with _each_piece(w, share, size) as piece:
            for end, bests in zip(task.ends, halves(rows.bests), strict=True):
                super().reduce_tile(w, end, rows._replace(bests=bests), piece)


class _PairsOfShortRows(ShortRows):
    def _finish(self, w: Writer, task: Task, rows: Rows, length: Expr) -> None:
        assert isinstance(task, _PairTask)
        for end in task.ends:
            super()._finish(w, end, rows, length)


@cache
def _for_pairs(kind: type[Schedule]) -> Any:
    """The schedule *kind* with the inner loops for a pair."""
    if not issubclass(kind, CpuSchedule):
        return kind
    ways = (_PairsOfShortRows, _PairsOfColumns, _PairsOnCpu)
    way = next(way for way in ways if issubclass(kind, way.__bases__))
    return way if kind in way.__bases__ else type(kind.__name__, (way, kind), {})


@contextmanager
def _each_piece(w: Writer, share: Share, size: Expr) -> Iterator[Share]:
    with w.loop("segment", share.segments, ROLLED) as segment, w.loop("piece", ceil_div(share.count, size)) as piece:
        skipped = w.size("skipped", w.size("piece", piece) * size)
        first, count = w.size("first", share.first + skipped), w.size("count", minimum(size, share.count - skipped))
        yield Share(share.first_segment + segment, 1, first, count)
