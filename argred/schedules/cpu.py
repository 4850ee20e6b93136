"""The CPU schedule: one work-item for each group, and SIMD lanes inside it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from argred.dtypes import element_type
from argred.ir.expressions import Expr, all_of, choose, is_true, less, maximum, minimum, negate, substitute
from argred.ordering import Candidate
from argred.schedules.arithmetic import ceil_div, is_known, product, quotient
from argred.schedules.operand import Axis, CpuTile
from argred.schedules.problem import Problem
from argred.schedules.stages import Destination, Grid, Let, NestShape, RowTile, Schedule, Task
from argred.schedules.tracker import Tracker
from argred.schedules.writer import LANEWISE, Bindings, Writer, items

_MAX_STEPS = 1 << 24  # in a block, so that an offset in it has 32 bits


class Share(NamedTuple):
    """The candidates in one part of a row: a run of segments, and *count* offsets from *first* on in each."""

    first_segment: Expr
    segments: Expr
    first: Expr
    count: Expr


class CpuSchedule(Schedule):
    """Each core takes consecutive rows, or a part of them, and fills its lanes along a row or across several."""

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
        with w.hardware("group", grid.groups, "g.0") as group:
            shape, typical = self.measure(w, task, typical)
            problem, parts = task.problem, self.parts(shape, typical, grid, w.size)
            destination = Destination(task, partials, parts)
            across = self.goes_across(shape, typical)
            # The groups form a rectangle: one of its axes shares out the parts, and the other the rows.
            part_groups = w.size("part_groups", minimum(parts, grid.groups))
            row_groups = w.size("row_groups", quotient(grid.groups, part_groups))
            is_flat = is_known(part_groups) and part_groups == 1
            part_group = 0 if is_flat else w.size("part_group", quotient(group, row_groups))
            row_group = w.size("row_group", group - product(part_group, row_groups))
            with w.my_block("part", parts, part_group, part_groups) as part:
                share = self.share_of(w, problem, {}, part, parts) if problem.is_uniform else None
                if across is not False and share is not None:
                    tiles = self.count_tiles(shape, True)
                    with w.when(across, "across"), w.my_block("tile", tiles, row_group, row_groups) as tile:
                        rows, first = destination.open_tile(w, shape, tile, self.tuning.tile_rows)
                        self.reduce_tile(w, problem, rows, share)
                        destination.deliver_tile(w, rows, first, part)
                if across is not True:
                    is_along = across is False or negate(across)
                    with w.when(is_along, "along"), w.my_block("row", shape.rows, row_group, row_groups) as row:
                        best = problem.start(w)
                        with task.enter_row(w, row) as at:
                            self.along(w, problem, at, best, share or self.share_of(w, problem, at, part, parts))
                        destination.deliver(w, row, part, best, {span.iname: at[span.iname] for span in task.rows})

    def merge_parts(self, w: Writer, task: Task, typical: NestShape, grid: Grid, partials: Candidate) -> None:
        with w.hardware("group", grid.merge_groups, "g.0") as group:
            shape, typical = self.measure(w, task, typical)
            parts = self.parts(shape, typical, grid, w.size)
            rows = w.size("rows", choose(less(1, parts), shape.rows, 0))
            with w.my_block("row", rows, group, grid.merge_groups) as row:
                best = task.problem.start(w)
                with w.loop("part", parts) as part:
                    task.problem.keep_better(w, best, items(partials, row * parts + part))
                task.finish_row(w, w.point(task.rows, row, {}), best)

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

    def along(self, w: Writer, problem: Problem, at: Bindings, best: Candidate, share: Share) -> None:
        """Reduce a part of one row, whose neighbouring elements fill the lanes."""
        width, unroll = self.tuning.lanes, self.tuning.unroll
        with _each_segment(w, problem, at, share) as at:
            has_vectors = problem.by_position is not None and less(width - 1, share.count)
            if has_vectors is not True:
                with w.loop("offset", choose(has_vectors, 0, share.count)) as offset:
                    problem.consider(w, best, at, share.first + offset)
            if has_vectors is False:
                return
            tracker = Tracker(w, problem, element_type(problem.dtypes.value).lane, (), width)
            # Keeping tickets costs most for bytes and beside the test for NaN. A first look at the values
            # alone rules out most blocks, and leaves the others in the cache.
            is_screened = is_true(problem.site.operand.found) and (tracker.dtype.itemsize == 1 or problem.may_skip)
            blocks = each_block(w, share, tracker, unroll, width, 256 if is_screened else _MAX_STEPS)
            with w.when(has_vectors, "has_vectors"), blocks as (first, count):
                # A short last vector is moved back over the one before it: seeing an element twice does no harm.
                start = w.size("start", minimum(first, share.first + share.count - width))
                last = w.size("last", first + count - width - start)
                origin = w.size("origin", substitute(problem.along.start, at) + start)

                def read(step: Expr) -> tuple[Expr, Expr | None]:
                    def place(u: Expr) -> Expr:
                        return origin + minimum((step * unroll + u) * width, last)

                    tile = CpuTile(w, problem, at, [Axis(problem.along.iname, unroll, place, width)])
                    return tile.evaluate(tracker.dtype, tracker.ticket_dtype, as_vectors=True)

                steps = w.size("steps", ceil_div(count, width * unroll))
                with w.when(not is_screened or tracker.may_win(best, steps, unroll, read), "may_win"):
                    tracker.reset(())
                    with w.loop("step", steps) as step:
                        values, flags = read(step)
                        with w.loop("u", unroll, "unr_hint") as u:
                            tracker.update((), values, flags, (u,), step * unroll + u)
                    value, offset = tracker.fold((), last)
                    problem.accept(w, best, at, start + offset, value, tracker.holds(offset))

    def reduce_tile(self, w: Writer, problem: Problem, rows: RowTile, share: Share) -> None:
        """Reduce a part of a tile of rows, with one row in each lane."""
        width, unroll, size = self.tuning.lanes, self.tuning.unroll, self.tuning.tile_rows
        n_vectors = w.size("vectors", ceil_div(rows.count, width)) if size > width else 1
        with _each_segment(w, problem, rows.at, share) as at:
            tracker = Tracker(w, problem, element_type(problem.dtypes.value).lane, (size // width,), width)
            with each_block(w, share, tracker, unroll, 1) as (first, count):
                with w.loop("v", n_vectors) as v:
                    tracker.reset((v,))
                with w.loop("step", ceil_div(count, unroll)) as step, w.loop("v", n_vectors) as v:
                    row = w.size("row", rows.first + minimum(v * width, rows.count - width))

                    def ticket(u: Expr) -> Expr:
                        return minimum(step * unroll + u, count - 1)

                    steps = Axis(problem.along.iname, unroll, lambda u: problem.along.start + first + ticket(u))
                    tile = CpuTile(w, problem, at, [steps, Axis(rows.iname, 1, lambda _: row, width)])
                    values, flags = tile.evaluate(tracker.dtype, tracker.ticket_dtype, as_vectors=True)
                    with w.loop("u", unroll, "unr_hint") as u:
                        tracker.update((v,), values, flags, (u, 0), ticket(u))
                values, tickets = _unpack(w, tracker, n_vectors, size)
                with rows.each(w, at) as (r, here, best):
                    # The last vector may have been moved back.
                    moved = choose(less(r, (n_vectors - 1) * width), 0, n_vectors * width - rows.count)
                    lane = w.size("lane", r + moved)
                    problem.accept(w, best, here, first + tickets[lane], values[lane], tracker.holds(tickets[lane]))


def _unpack(w: Writer, tracker: Tracker, n_vectors: Expr, size: int) -> tuple[Expr, Expr]:
    """Copy the lanes into plain arrays, which a variable can index."""
    values = w.temporary("row_value", tracker.dtype, (size,))
    tickets = w.temporary("row_ticket", tracker.ticket_dtype, (size,))
    with w.loop("v", n_vectors) as v:
        for target, source in ((values, tracker.values), (tickets, tracker.tickets)):
            with w.lanes(tracker.width, LANEWISE) as (lane,):
                w.assign(target[v * tracker.width + lane], source[v, lane])
    return values, tickets


@contextmanager
def _each_segment(w: Writer, problem: Problem, at: Bindings, share: Share) -> Iterator[Bindings]:
    with w.loop("segment", share.segments) as segment:
        yield w.point(problem.segments, share.first_segment + segment, at)


@contextmanager
def each_block(
    w: Writer, share: Share, tracker: Tracker, unroll: int, stride: int, most: int = _MAX_STEPS
) -> Iterator[tuple[Expr, Expr]]:
    """Cut the offsets into blocks that are short enough for their tickets to fit into a lane."""
    size = min(np.iinfo(tracker.ticket_dtype).max + 1, most) // unroll * unroll * stride
    with w.loop("block", ceil_div(share.count, size)) as block:
        yield w.size("first", share.first + block * size), w.size("count", minimum(size, share.count - block * size))
