"""The CPU schedule: one work-item for each group, and SIMD lanes inside it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import NamedTuple

import loopy as lp
import numpy as np
import pymbolic.primitives as p

from argred.dtypes import element_type
from argred.ir.expressions import Expr, all_of, choose, less, maximum, minimum, negate, nodes, substitute
from argred.ordering import Candidate
from argred.schedules.arithmetic import ceil_div, clamp, is_known, product, quotient
from argred.schedules.couple_trackers import tracker_for
from argred.schedules.couples import Couple
from argred.schedules.lookahead import Lookahead
from argred.schedules.margins import loads_vectors, runs_along
from argred.schedules.numbering import Numbering
from argred.schedules.operand import Axis, CpuTile
from argred.schedules.problem import Problem
from argred.schedules.registers import Registers
from argred.schedules.screening import Race, screen_for
from argred.schedules.stages import Destination, Grid, Let, NestShape, Rows, RowTile, Schedule, Task
from argred.schedules.tracker import Tracker, at_least_short, count_tickets
from argred.schedules.writer import ROLLED, Bindings, Writer, items

_CHAINS = 4  # the registers that take turns as the minimum so far, to hide its latency
#: The least row whose parts tell each other when to stop, which takes a launch more. In C that is a plain call.
_RACE_BYTES, _RACE_BYTES_IN_C = 1 << 24, 1 << 20
_RACE_ROWS = 64  # more rows have few parts each
_MERGED_ROWS = 256  # at once
_MAX_STEPS = 1 << 24  # in a block, so that an offset in it has 32 bits


class Share(NamedTuple):
    """The candidates in one part of a row: a run of segments, and *count* offsets from *first* on in each."""

    first_segment: Expr
    segments: Expr
    first: Expr
    count: Expr


@dataclass(frozen=True)
class CpuSchedule(Schedule):
    """Each core takes consecutive rows, or a part of them, and fills its lanes along a row or across several."""

    registers: Registers = field(default_factory=Registers)
    has_long_rows: bool = False

    def looks_ahead(self, problem: Problem) -> bool:
        """Does :meth:`track_rows` ask for the offsets ahead?"""
        return True

    def goes_across(self, shape: NestShape, typical: NestShape) -> Expr:
        """Do the lanes hold neighbouring rows, and not neighbours in one row?"""
        if not self.side_by_side:
            return False
        suits = self.strided or less(typical.length, self.tuning.short_row)
        fills_lanes = [less(self.tuning.lanes - 1, size.inner) for size in (typical, shape)]
        return all_of(suits, *dict.fromkeys(fills_lanes))

    def count_tiles(self, shape: NestShape, across: Expr) -> Expr:
        return product(shape.outer, choose(across, ceil_div(shape.inner, self.tuning.tile_rows), shape.inner))

    def count_parts(self, shape: NestShape, typical: NestShape, groups: Expr, let: Let) -> Expr:
        across = self.goes_across(shape, typical)
        tiles = let("tiles", self.count_tiles(shape, across))
        to_fill = let("to_fill", quotient(groups, maximum(tiles, 1)))
        if not self.strided:
            return to_fill
        # Rows that share cache lines take turns on a part, so it has to stay in the cache.
        spanned = product(shape.candidates, shape.inner, self.element_bytes)
        to_cache = let("to_cache", ceil_div(spanned, self.tuning.worker_bytes))
        return choose(across, to_fill, maximum(to_fill, to_cache))

    @contextmanager
    def each_row(self, w: Writer, rows: Expr, groups: Expr) -> Iterator[Expr]:
        with w.hardware("group", groups, "g.0") as group, w.my_block("row", rows, group, groups) as row:
            yield row

    def reduce_parts(self, w: Writer, task: Task, typical: NestShape, grid: Grid, partials: Candidate | None) -> None:
        flags, has_race = self._open_race(w, task, typical, grid) if partials else (None, False)
        with w.hardware("group", grid.groups, "g.0") as group:
            shape, typical = self.measure(w, task, typical)
            problem, parts = task.problem, self.parts(shape, typical, grid, w.size)
            destination = Destination(task, partials, parts, shape.rows)
            across = self.goes_across(shape, typical)
            # The groups form a rectangle: one of its axes shares out the parts, and the other the rows.
            part_groups = w.size("part_groups", minimum(parts, grid.groups))
            row_groups = w.size("row_groups", quotient(grid.groups, part_groups))
            is_flat = is_known(part_groups) and part_groups == 1
            part_group = 0 if is_flat else w.size("part_group", quotient(group, row_groups))
            row_group = w.size("row_group", group - product(part_group, row_groups))
            with w.my_block("part", parts, part_group, part_groups) as turn:
                is_turned = flags and problem.by_position and problem.by_position.last_tie
                part = w.size("part", parts - 1 - turn) if is_turned else turn
                share = self.share_of(w, problem, {}, part, parts) if problem.is_uniform else None
                if across is not False and share is not None:
                    tiles = self.count_tiles(shape, True)
                    with w.when(across, "across"), w.my_block("tile", tiles, row_group, row_groups) as tile:
                        rows, first = destination.open_tile(w, shape, tile, self.tuning.tile_rows)
                        self.reduce_tile(w, task, rows, share)
                        destination.deliver_tile(w, rows, first, part)
                if across is not True:
                    is_along = across is False or negate(across)
                    with w.when(is_along, "along"), w.my_block("row", shape.rows, row_group, row_groups) as row:
                        best = problem.start(w)
                        with task.enter_row(w, row) as at:
                            race = flags and Race(has_race, flags[row], turn)
                            self.along(w, problem, at, best, share or self.share_of(w, problem, at, part, parts), race)
                        destination.deliver(w, row, part, best, {span.iname: at[span.iname] for span in task.rows})

    def _open_race(self, w: Writer, task: Task, typical: NestShape, grid: Grid) -> tuple[Expr, Expr]:
        """If the rows are worth it, a stage that resets a :class:`Race`'s flag for each. Also, whether it is on."""
        problem = task.problem
        is_decided_by_host = bool(w.arguments)  # which then skips the launch
        if not (self.has_long_rows and self.screens(problem) and problem.is_uniform and not problem.segments):
            return None, False
        if isinstance(problem, Couple):  # it would have to be settled at both ends
            return None, False
        is_c = isinstance(w.kernel.target, lp.CTarget)
        is_long = less((_RACE_BYTES_IN_C if is_c else _RACE_BYTES) // self.element_bytes - 1, typical.length)
        if not (is_decided_by_host or (is_c and is_long is True)):
            return None, False
        flags = w.temporary("settled_by", np.int32, (_RACE_ROWS,), address_space=lp.AddressSpace.GLOBAL)
        is_on = all_of(is_long, less(task.shape.rows, _RACE_ROWS + 1), less(0, grid.capacity))
        groups = w.size("races", choose(is_on, 1, 0)) if is_decided_by_host else 1
        with w.hardware("group", groups, "g.0"), w.loop("row", _RACE_ROWS) as row:
            w.assign(flags[row], np.int32(np.iinfo(np.int32).max))
        w.global_barrier()
        return flags, less(0, groups) if is_decided_by_host else is_on

    def merge_parts(self, w: Writer, task: Task, typical: NestShape, grid: Grid, partials: Candidate) -> None:
        with w.hardware("group", grid.merge_groups, "g.0") as group:
            shape, typical = self.measure(w, task, typical)
            parts = self.parts(shape, typical, grid, w.size)
            rows = w.size("rows", choose(less(1, parts), shape.rows, 0))
            low, own = w.block_of("row", rows, group, grid.merge_groups)
            with w.loop("tile", ceil_div(own, _MERGED_ROWS), ROLLED) as tile:
                first = w.size("first", low + tile * _MERGED_ROWS)
                count = w.size("count", minimum(low + own - first, _MERGED_ROWS))
                bests = task.problem.start(w, (_MERGED_ROWS,))
                with w.loop("r", count, ROLLED) as r:
                    task.problem.clear(w, items(bests, r))
                with w.loop("part", parts, ROLLED) as part, w.loop("r", count, ROLLED) as r:
                    task.problem.keep_better(
                        w, items(bests, r), items(partials, w.size("slot", part * rows + first + r))
                    )
                with w.loop("r", count, ROLLED) as r:
                    task.finish_row(w, w.point(task.rows, first + r, {}), items(bests, r))

    def share_of(self, w: Writer, problem: Problem, at: Bindings, part: Expr, parts: Expr) -> Share:
        """The candidates of one part. A row is cut between its segments first, and then within them."""
        length = w.size("length", substitute(problem.along.length, at))
        if not problem.segments:
            return Share(0, 1, *w.block_of("offset", length, part, parts))
        segments = w.size("segments", substitute(problem.n_segments, at))
        cuts = w.size("cuts", maximum(quotient(parts, maximum(segments, 1)), 1))  # of each segment
        run, runs = w.size("run", quotient(part, cuts)), w.size("runs", quotient(parts, cuts))
        return Share(
            *w.block_of("segment", segments, run, runs), *w.block_of("offset", length, part - run * cuts, cuts)
        )

    def whole_row(self, w: Writer, problem: Problem) -> Candidate:
        """Reduce a whole row in the current work-item, for a nest whose loops are not spread."""
        best = problem.start(w)
        self.along(w, problem, {}, best, self.share_of(w, problem, {}, 0, 1))
        return best

    def along(
        self, w: Writer, problem: Problem, at: Bindings, best: Candidate, share: Share, race: Race | None = None
    ) -> None:
        """Reduce a part of one row, whose neighbouring elements fill the lanes."""
        dtype, is_screened = element_type(problem.dtypes.value).lane, self.screens(problem)
        width = self.registers.lanes(dtype, _CHAINS) if is_screened and _is_one_run(problem) else self.tuning.lanes
        with _each_segment(w, problem, at, share) as at:
            has_vectors = problem.by_position is not None and less(width - 1, share.count)
            if has_vectors is not True:
                with w.loop("offset", choose(has_vectors, 0, share.count)) as offset:
                    problem.consider(w, best, at, share.first + offset)
            if has_vectors is False:
                return
            with w.when(has_vectors, "has_vectors"):
                if is_screened:
                    unroll = clamp(_CHAINS * self.registers.n_bytes // (width * dtype.itemsize), 1, _CHAINS)
                    unroll *= self.tuning.unroll
                    screen_for(w, problem, at, share.first, share.count, width, unroll).reduce(best, race)
                else:
                    self._track_along(w, tracker_for(w, problem, dtype, (), width), at, best, share)

    def screens(self, problem: Problem) -> bool:
        """Is it quicker to evaluate some of the operand twice than to keep tickets for all of it?"""
        if problem.by_position is None or problem.sums:
            return False
        if problem.dtypes.value.itemsize == 1 or problem.may_skip:  # where tickets cost most
            return True
        operand = problem.site.operand
        is_light = loads_vectors(problem, problem.along.iname) and not nodes((operand.value, operand.found), p.Call)
        return self.has_long_rows and problem.is_uniform and is_light

    def _track_along(self, w: Writer, tracker: Tracker, at: Bindings, best: Candidate, share: Share) -> None:
        problem, width, unroll = tracker.problem, tracker.width, self.tuning.unroll
        with each_block(w, share, tracker, unroll, width) as (first, count):
            # A short last vector is moved back over the one before it: seeing an element twice does no harm.
            start = w.size("start", minimum(first, share.first + share.count - width))
            last = w.size("last", first + count - width - start)
            origin = w.size("origin", substitute(problem.along.start, at) + start)
            steps = w.size("steps", ceil_div(count, width * unroll))
            tracker.reset(())
            with w.loop("step", steps) as step:
                axis = Axis(
                    problem.along.iname, unroll, lambda u: origin + minimum((step * unroll + u) * width, last), width
                )
                tile = CpuTile(w, problem, at, [axis])
                values, flags = tile.evaluate(tracker.dtype, tracker.ticket_dtype, as_vectors=True)
                with w.loop("u", unroll, "unr_hint") as u:
                    tracker.update((), values, flags, (u,), step * unroll + u)
            tracker.settle(())
            for end, own in zip(tracker.ends, problem.shares(best), strict=True):
                value, offset = end.fold((), last)
                end.problem.accept(w, own, at, start + offset, value, tracker.holds(offset))

    def reduce_tile(self, w: Writer, task: Task, rows: RowTile, share: Share) -> None:
        """Reduce a part of a tile of rows, with one row in each lane."""
        problem = task.problem
        with _each_segment(w, problem, rows.at, share) as at:
            dtype, width = at_least_short(element_type(problem.dtypes.value).lane), self.tuning.lanes
            tracker = tracker_for(w, problem, dtype, (self.tuning.tile_rows // width,), width)
            with each_block(w, share, tracker, self.tuning.unroll, 1) as (first, count):
                arrays = self.track_rows(w, tracker, Rows(at, rows.iname, rows.first, rows.count), first, count)
                others = w.size("others", maximum(tracker.width - rows.count, 0))
                with rows.each(w, at) as (r, here, best):
                    for (end, values, tickets), own in zip(tracker.by_end(*arrays), problem.shares(best), strict=True):
                        ticket = tickets[others + r]
                        end.problem.accept(w, own, here, first + ticket, values[others + r], tracker.holds(ticket))

    def track_rows(
        self, w: Writer, tracker: Tracker, rows: Rows, first: Expr, count: Expr, numbering: Numbering | None = None
    ) -> tuple[Expr, Expr]:
        """Arrays of each row's best value among *count* offsets from *first* on, and of its place among those.

        With a *numbering*, that goes for all segments. The last vector is moved back. If it is the only one, the arrays
        start with the rows that it covers too.
        """
        problem, width, unroll, (most,) = tracker.problem, tracker.width, self.tuning.unroll, tracker.shape
        n_vectors = w.size("vectors", ceil_div(rows.count, width)) if most > 1 else 1
        narrow, along = tracker.stand_in(), problem.along
        looks_ahead = self.looks_ahead(problem) and runs_along(problem, rows.iname)
        ahead = Lookahead(w, problem, rows, count, width, unroll, most * width) if looks_ahead else None
        steps, lap = w.size("steps", ceil_div(count, unroll)), count_tickets(narrow.dtype) // unroll
        with tracker.each_slot(n_vectors) as slot:
            tracker.reset(slot)
        with (
            numbering.each_segment(w, rows.at) if numbering else nullcontext((rows.at, 0)) as (at, base),
            tracker.in_laps(narrow, steps, lap, lambda done, own: done * unroll + own, n_vectors) as (first_step, step),
        ):
            skipped = product(first_step, unroll)
            ask = ahead and ahead.for_step(at, first, skipped + step * unroll)

            def ticket(u: Expr) -> Expr:
                return minimum(step * unroll + u, count - skipped - 1)

            with w.loop("v", n_vectors) as v:
                row = w.size("row", rows.first + minimum(v * width, rows.count - width))
                if ask:
                    ask(v)
                offsets = Axis(along.iname, unroll, lambda u: along.start + first + skipped + ticket(u))
                tile = CpuTile(w, problem, at, [offsets, Axis(rows.iname, 1, lambda _: row, width)])
                values, flags = tile.evaluate(narrow.dtype, narrow.ticket_dtype, as_vectors=True)
                with w.loop("u", unroll, "unr_hint") as u:
                    narrow.update((v,), values, flags, (u, 0), base + ticket(u))
        arrays = tracker.plain_arrays(most * width)
        with w.loop("v", n_vectors) as v:
            tracker.copy_out((v,), arrays, w.size("r", clamp(v * width, 0, rows.count - width)))
        return arrays


class Along(CpuSchedule):
    """The lanes always hold neighbours in one row."""

    def goes_across(self, shape: NestShape, typical: NestShape) -> Expr:
        return False


class Across(CpuSchedule):
    """The lanes always hold neighbouring rows. It is right only if those fill a vector."""

    def goes_across(self, shape: NestShape, typical: NestShape) -> Expr:
        return True


def _is_one_run(problem: Problem) -> bool:
    """Are all rows equally long, and read by loads of whole vectors from end to end?"""
    return problem.is_uniform and not problem.segments and loads_vectors(problem, problem.along.iname)


@contextmanager
def _each_segment(w: Writer, problem: Problem, at: Bindings, share: Share) -> Iterator[Bindings]:
    with w.loop("segment", share.segments) as segment:
        yield w.point(problem.segments, share.first_segment + segment, at)


@contextmanager
def each_block(w: Writer, share: Share, tracker: Tracker, unroll: int, stride: int) -> Iterator[tuple[Expr, Expr]]:
    """Cut the offsets into blocks that are short enough for their tickets to fit into a lane."""
    size = min(np.iinfo(tracker.ticket_dtype).max + 1, _MAX_STEPS) // unroll * unroll * stride
    with w.loop("block", ceil_div(share.count, size)) as block:
        yield w.size("first", share.first + block * size), w.size("count", minimum(size, share.count - block * size))
