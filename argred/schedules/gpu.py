"""The GPU schedule: a team of work-items for each part of a row, and a tree in local memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

import numpy as np
import pymbolic.primitives as p

from argred.codegen import Address
from argred.ir.expressions import Expr, all_of, choose, less, maximum, minimum, substitute
from argred.ordering import Candidate
from argred.schedules.arithmetic import ceil_div, clamp, is_known, log2_ceil, product, quotient, shift_left, shift_right
from argred.schedules.operand import Axis, Tile
from argred.schedules.problem import Problem
from argred.schedules.stages import Destination, Grid, Let, NestShape, Schedule, Task
from argred.schedules.teams import Team, work_items
from argred.schedules.tracker import Tracker, tracker_for, widened
from argred.schedules.writer import ROLLED, Bindings, Writer, items

LOAD_BYTES = 16  # the widest load that a work-item can make
_LINE_BYTES = 128
PIECE = 1 << 30  # the longest range that 32-bit offsets cover, with room to overshoot


class Role(NamedTuple):
    """What one work-item does: it is in *team*, which has one *part* of each of its rows."""

    team: Team
    part: Expr
    worker: Expr  # its number among the *workers* of all parts of a row
    workers: Expr
    jobs: Expr  # the rows, or the tiles of rows, that all teams share out


class RowWalk(NamedTuple):
    """How the workers of one row cover it. Each segment is cut into *pieces* that 32-bit offsets can span."""

    abreast: Expr  # the workers that go through one segment side by side
    segments_at_once: Expr
    length: Expr
    pieces: Expr
    piece_length: Expr
    steps: Expr  # of the hot loop, in each piece


class GpuSchedule(Schedule):
    """Each work-group holds one or more teams, which take turns on the rows."""

    @property
    def group_bits(self) -> int:
        return self.tuning.group_size.bit_length() - 1

    def team_bits(self, typical: NestShape, let: Let) -> Expr:
        """The base-2 logarithm of the number of work-items in a team."""
        tuning, size = self.tuning, self.tuning.group_size
        row_bytes = let("row_bytes", product(typical.candidates, self.element_bytes))
        by_work = let("by_work", quotient(row_bytes, tuning.worker_bytes))
        by_steps = let("by_steps", minimum(quotient(row_bytes, _LINE_BYTES), tuning.min_team))
        has_rows = less(self.wave * size // tuning.max_team, typical.rows)
        workers = let("wanted_workers", clamp(by_work, by_steps, choose(has_rows, tuning.max_team, size)))
        bits = let("wanted_bits", log2_ceil(workers, size))
        if self.strided:  # neighbouring work-items have to take neighbouring rows
            most = let("most_bits", self.group_bits - log2_ceil(typical.inner, min(tuning.tile_rows, size)))
            bits = let("team_bits", minimum(bits, most))
        return bits

    def jobs(self, shape: NestShape) -> NestShape:
        """*shape* with a job in the place of each row. A job is what a team takes at once, which here is one row."""
        return shape

    def count_parts(self, shape: NestShape, typical: NestShape, groups: Expr, let: Let) -> Expr:
        shape, bits = self.jobs(shape), self.team_bits(self.jobs(typical), let)
        tiles = let("tiles", _count_tiles(shape.rows, self.group_bits - bits))
        row_bytes = let("row_bytes", product(shape.candidates, self.element_bytes))
        worth = shift_right(quotient(row_bytes, self.tuning.worker_bytes), bits)
        parts = minimum(let("to_fill", quotient(groups, maximum(tiles, 1))), let("worth", worth))
        tile_bytes = product(minimum(shape.rows, shift_left(1, self.group_bits - bits)), row_bytes)
        return choose(less(self.tuning.split_bytes, tile_bytes), parts, 1)

    @contextmanager
    def each_row(self, w: Writer, rows: Expr, groups: Expr) -> Iterator[Expr]:
        size = self.tuning.group_size
        with work_items(w, groups, size) as (group, item):
            worker = w.size("worker", group * size + item)
            with w.interleaved("row", w.size("rows", rows), worker, groups * size) as row:
                yield row

    def reduce_parts(self, w: Writer, task: Task, typical: NestShape, grid: Grid, partials: Candidate | None) -> None:
        with work_items(w, grid.groups, self.tuning.group_size) as (group, item):
            shape, typical = self.measure(w, task, typical)
            parts = w.small("parts", self.parts(shape, typical, grid, w.size))
            team = Team.join(
                w, self.tuning.group_size, item, self.team_bits(self.jobs(typical), w.size), rows_first=self.strided
            )
            rows, workers = w.size("rows", self.jobs(shape).rows), w.small("workers", shift_left(parts, team.bits))
            # Rows are cut into parts only if there is a group for each part of each tile.
            part_groups = w.small("part_groups", choose(less(1, parts), _count_tiles(rows, team.row_bits), grid.groups))
            is_whole = is_known(parts) and parts == 1
            part = 0 if is_whole else w.small("part", quotient(group, maximum(part_groups, 1), 32))
            worker = w.small("worker", shift_left(part, team.bits) + team.worker)
            jobs = _each_row(w, team, rows, group - product(part, part_groups), part_groups, less(part, parts))
            self.run_jobs(w, Destination(task, partials, parts), shape, Role(team, part, worker, workers, rows), jobs)

    def run_jobs(
        self, w: Writer, destination: Destination, shape: NestShape, role: Role, jobs: AbstractContextManager[Expr]
    ) -> None:
        task, problem = destination.task, destination.task.problem
        walk = self._plan_walk(w, problem, {}, role.workers) if problem.is_uniform else None
        with jobs as row:
            best = problem.start(w)
            with w.when(less(row, role.jobs), "has_row"), task.enter_row(w, row) as at:
                self._walk(w, problem, at, best, walk or self._plan_walk(w, problem, at, role.workers), role.worker)
            role.team.combine(w, problem, best)
            with w.when(all_of(less(row, role.jobs), less(role.team.worker, 1)), "is_leader"):
                destination.deliver(w, row, role.part, best)

    def merge_parts(self, w: Writer, task: Task, typical: NestShape, grid: Grid, partials: Candidate) -> None:
        problem = task.problem
        with work_items(w, grid.merge_groups, self.tuning.group_size) as (group, item):
            shape, typical = self.measure(w, task, typical)
            parts = w.small("parts", self.parts(shape, typical, grid, w.size))
            bits = log2_ceil(w.size("pairs", quotient(parts, 2)), self.tuning.group_size)
            team = Team.join(w, self.tuning.group_size, item, bits, rows_first=False)
            rows, workers = w.size("rows", shape.rows), w.small("workers", shift_left(1, team.bits))
            with _each_row(w, team, rows, group, grid.merge_groups, less(1, parts)) as row:
                best = problem.start(w)
                with (
                    w.when(less(row, rows), "has_row"),
                    w.loop("turn", ceil_div(parts, workers, 32), "unr_hint.4") as turn,
                ):
                    part = w.small("part", minimum(team.worker + product(turn, workers), parts - 1))
                    problem.keep_better(w, best, items(partials, row * parts + part))
                team.combine(w, problem, best)
                with w.when(all_of(less(row, rows), less(team.worker, 1)), "is_leader"):
                    task.finish_row(w, w.point(task.rows, row, {}), best)

    def _wide_streams(self, problem: Problem) -> list[p.Subscript]:
        """The reads that can take a vector at a time."""
        if problem.sums:
            return []
        return [s for s in problem.hoistable if problem.is_contiguous(s, problem.along.iname)]

    def _width(self, problem: Problem) -> int:
        sizes = [problem.element_dtype(stream).itemsize for stream in self._wide_streams(problem)]
        return min(self.tuning.lanes, LOAD_BYTES // max(sizes)) if sizes else 1

    def _plan_walk(self, w: Writer, problem: Problem, at: Bindings, workers: Expr) -> RowWalk:
        chunk = self._width(problem) * self.tuning.unroll
        length = w.size("length", substitute(problem.along.length, at))
        abreast = at_once = workers
        if problem.segments:
            abreast = w.small("abreast", clamp(w.size("chunks", ceil_div(length, chunk)), 1, workers))
            at_once = w.small("segments_at_once", quotient(workers, abreast, 32))
        pieces = w.size("pieces", ceil_div(length, PIECE))
        piece_length = w.small("piece_length", ceil_div(length, maximum(pieces, 1)))
        steps = ceil_div(quotient(piece_length, self._width(problem), 32), abreast * self.tuning.unroll, 32)
        return RowWalk(abreast, at_once, length, pieces, piece_length, w.size("steps", steps))

    def _walk(self, w: Writer, problem: Problem, at: Bindings, best: Candidate, walk: RowWalk, worker: Expr) -> None:
        """Reduce one worker's share of a row."""
        with _each_segment(w, problem, at, walk, worker) as (at, rank), w.loop("piece", walk.pieces, ROLLED) as piece:
            first = w.size("first", product(piece, walk.piece_length))
            count = w.small("count", minimum(walk.piece_length, walk.length - first))
            head, body = count, 0
            if problem.by_position is not None:
                width = self._width(problem)
                head = self._unaligned_head(w, problem, problem.at_offset(w, at, first), count) if width > 1 else 0
                vectors = w.small("vectors", quotient(count - head, width, 32))
                with w.when(less(rank, vectors), "has_vectors"):
                    self._read_vectors(w, problem, at, best, walk, rank, w.size("start", first + head), vectors)
                if width == 1:
                    return
                body = w.small("body", vectors * width)
            with w.interleaved("edge", w.small("edges", count - body), rank, walk.abreast, 32) as edge:
                problem.consider(w, best, at, first + w.small("offset", edge + choose(less(edge, head), 0, body)))

    def _unaligned_head(self, w: Writer, problem: Problem, at: Bindings, count: Expr) -> Expr:
        """How many elements come before the first aligned vector: all, if the arrays disagree on that."""
        address, width = w.function(Address("argred_address")), self._width(problem)
        heads = []
        for stream in self._wide_streams(problem):
            place = w.let("address", address(substitute(stream, at)), np.int32)
            element = shift_right(place, problem.element_dtype(stream).itemsize.bit_length() - 1)
            heads.append(w.small("to_align", p.BitwiseAnd((width - element, width - 1))))
        agree = all_of(*(p.Comparison(head, "==", heads[0]) for head in heads[1:]))
        return w.small("head", choose(agree, minimum(heads[0], count), count))

    def _read_vectors(
        self,
        w: Writer,
        problem: Problem,
        at: Bindings,
        best: Candidate,
        walk: RowWalk,
        rank: Expr,
        start: Expr,
        n: Expr,
    ) -> None:
        """Emit the hot loop over *n* vectors. A worker that runs past the end harmlessly reads the last again."""
        width, unroll = self._width(problem), self.tuning.unroll
        origin = w.size("origin", substitute(problem.along.start, at) + start)
        cursor, stride, last = (
            w.let(*pair, np.int32) for pair in [("cursor", rank), ("stride", walk.abreast), ("last", n - 1)]
        )
        tracker = tracker_for(w, problem, widened(problem.dtypes.value), (), 1)

        def read(count: int, offset: Callable[[Expr], Expr]) -> tuple[Expr, Expr | None]:
            axis = Axis(problem.along.iname, count, lambda u: origin + offset(u), width, aligned=True)
            return Tile(w, problem, at, [axis]).evaluate(tracker.dtype, np.int32, as_vectors=False)

        tracker.reset((), cursor * width)
        offsets = w.temporary("offsets", np.int32, (unroll,))
        with w.loop("step", walk.steps, ROLLED):
            with w.loop("u", unroll, "unr_hint") as u:
                w.assign(offsets[u], minimum(cursor, last) * width)
                w.assign(cursor, cursor + stride)
            values, flags = read(unroll, lambda u: offsets[u])
            with w.loop("u", unroll, "unr_hint") as u:
                if width == 1:
                    tracker.update((), values, flags, (u,), offsets[u])
                else:
                    tracker.update_with_best(values, flags, u, width, offsets[u])

        def accept(tracker: Tracker, best: Candidate) -> None:
            if width > 1:  # the ticket names a vector. Find the element in it
                vector = w.let("best_vector", maximum(tracker.tickets, 0), np.int32)
                values, flags = read(1, lambda _: vector)
                tracker.search(values, flags, width, vector)
            tracker.problem.accept(w, best, at, start + tracker.tickets, tracker.values, tracker.holds(tracker.tickets))

        for end, own in zip(tracker.ends, problem.shares(best), strict=True):
            accept(end, own)


def _count_tiles(rows: Expr, row_bits: Expr) -> Expr:
    return shift_right(rows + (shift_left(1, row_bits) - 1), row_bits)


@contextmanager
def _each_row(w: Writer, team: Team, rows: Expr, group: Expr, groups: Expr, is_busy: Expr) -> Iterator[Expr]:
    """The groups take turns on the tiles of rows. The body may hold barriers, so it also runs for rows past the end."""
    tiles = w.size("tiles", _count_tiles(rows, team.row_bits))
    turns = w.size("turns", ceil_div(tiles, maximum(groups, 1)))
    first = w.small("first_row", shift_left(w.small("first_tile", group), team.row_bits) + team.slot)
    stride = w.size("rows_per_turn", shift_left(groups, team.row_bits))
    with w.loop("turn", choose(all_of(is_busy, less(group, tiles)), turns, 0), ROLLED) as turn:
        yield w.size("row", first + product(turn, stride))
        team.meet(w)


@contextmanager
def _each_segment(
    w: Writer, problem: Problem, at: Bindings, walk: RowWalk, worker: Expr
) -> Iterator[tuple[Bindings, Expr]]:
    """A loop over this worker's segments. It also yields the worker's rank among those that go abreast."""
    if not problem.segments:
        yield at, worker
        return
    first, stride = w.small("first_segment", quotient(worker, walk.abreast, 32)), walk.segments_at_once
    rank = w.small("rank", worker - first * walk.abreast)
    segments = w.size("segments", substitute(problem.n_segments, at))
    with w.when(less(first, stride), "is_needed"), w.interleaved("segment", segments, first, stride) as segment:
        yield w.point(problem.segments, segment, at), rank
