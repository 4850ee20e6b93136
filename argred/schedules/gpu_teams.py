"""The GPU's schedule for any rows: a team of work-items for each part of a row, and a tree in local memory."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pymbolic.primitives as p

from argred.codegen import Address
from argred.ir.expressions import Expr, all_of, choose, dependencies, less, maximum, minimum, negate, substitute
from argred.ordering import Candidate
from argred.schedules.arithmetic import ceil_div, clamp, is_known, log2_ceil, product, quotient, shift_left, shift_right
from argred.schedules.couple_trackers import tracker_for
from argred.schedules.gpu import LINE_BYTES, PIECE, Role, TeamSchedule, count_tiles
from argred.schedules.gpu_loads import fetched
from argred.schedules.gpu_tiles import equal, is_multiple
from argred.schedules.margins import pitch
from argred.schedules.operand import Axis
from argred.schedules.problem import Problem
from argred.schedules.stages import Destination, Grid, Let, NestShape
from argred.schedules.tracker import widened
from argred.schedules.writer import ROLLED, Bindings, Writer

_WAVES = 6  # for unknown sizes
_SECTOR_BYTES = 32  # the least that a load fetches


class RowWalk(NamedTuple):
    """How the workers of one row cover it. Each segment is cut into *pieces* that 32-bit offsets can span."""

    abreast: Expr  # the workers that go through one segment side by side
    segments_at_once: Expr
    length: Expr
    pieces: Expr
    piece_length: Expr
    steps: Expr  # of the hot loop, in each piece


class _WorkersPiece(NamedTuple):
    """So many elements, or vectors, of the segment *at*, from the offset *first* on. This worker has a *rank* there."""

    at: Bindings
    walk: RowWalk
    rank: Expr
    first: Expr
    count: Expr


@dataclass(frozen=True, kw_only=True)
class RowTeams(TeamSchedule):
    """In a step, a worker has *loads* vectors under way, each of *width* elements."""

    width: int = 1
    loads: int = 1

    @property
    def step_bytes(self) -> int:
        return self.width * self.loads * self.element_bytes

    def team_bits(self, typical: NestShape, let: Let) -> Expr:
        """A small team has little to combine. A large one makes small tiles, of which there are enough for all."""
        tuning, size, rows = self.tuning, self.tuning.group_size, let("rows", maximum(typical.rows, 1))
        row_bytes = let("row_bytes", product(typical.candidates, self.element_bytes))
        by_lines = let("by_lines", minimum(quotient(row_bytes, LINE_BYTES), tuning.min_team))
        most = let("most_workers", maximum(quotient(self.max_groups * size, rows), tuning.max_team))
        by_work = let("by_work", clamp(quotient(row_bytes, tuning.worker_bytes), by_lines, most))
        to_fill = let("to_fill", minimum(quotient(self.wave * size // 2, rows), ceil_div(row_bytes, self.step_bytes)))
        bits = let("wanted_bits", log2_ceil(let("wanted_workers", maximum(by_work, to_fill)), size))
        if not self.strided:
            return bits
        # Neighbouring work-items have to take neighbouring rows, if few in a small array.
        is_small = less(product(rows, row_bytes), self.units * tuning.group_bytes)
        abreast = let(
            "abreast", minimum(typical.inner, choose(is_small, ceil_div(_SECTOR_BYTES, self.element_bytes), size))
        )
        most_bits = let("most_bits", self.group_bits - log2_ceil(abreast, min(tuning.tile_rows, size)))
        return let("team_bits", minimum(bits, most_bits))

    def count_parts(self, shape: NestShape, typical: NestShape, groups: Expr, let: Let) -> Expr:
        bits, row_bytes = self.team_bits(typical, let), let("row_bytes", product(shape.candidates, self.element_bytes))
        share, tiles = (
            let("worker_bytes", shift_right(row_bytes, bits)),
            count_tiles(shape.rows, self.group_bits - bits),
        )
        by_steps, by_work = (quotient(share, least) for least in (self.step_bytes, self.tuning.worker_bytes))
        tile_bytes = product(minimum(shape.rows, shift_left(1, self.group_bits - bits)), row_bytes)
        parts = self.fill_or_even_out(shape.rows, tiles, by_steps, by_work, groups, let)
        return choose(less(self.tuning.split_bytes, tile_bytes), parts, 1)

    def grid(self, shape: NestShape) -> Grid:
        if not is_known(*shape):
            grid = super().grid(shape)  # each of its groups works out the sizes, also if it then has nothing to do
            return grid._replace(groups=min(grid.groups, _WAVES * self.wave))
        tiles = count_tiles(shape.rows, self.group_bits - self.team_bits(shape, lambda _, value: value))
        worth = shape.rows * (shape.candidates * self.element_bytes + 8) // self.tuning.group_bytes
        return self.grid_of_tiles(shape, tiles, clamp(worth, min(tiles, self.max_groups), tiles))

    def run_jobs(
        self, w: Writer, destination: Destination, shape: NestShape, role: Role, jobs: AbstractContextManager[Expr]
    ) -> None:
        task, problem = destination.task, destination.task.problem
        walk = self.plan_walk(w, problem, {}, role.workers) if problem.is_uniform else None
        with jobs as row:
            best = problem.start(w)
            with w.when(less(row, role.jobs), "has_row"), task.enter_row(w, row) as at:
                self.walk(w, problem, at, best, walk or self.plan_walk(w, problem, at, role.workers), role.worker)
            role.team.combine(w, problem, best)
            with w.when(all_of(less(row, role.jobs), less(role.team.worker, 1)), "is_leader"):
                destination.deliver(w, row, role.part, best)

    def plan_walk(self, w: Writer, problem: Problem, at: Bindings, workers: Expr) -> RowWalk:
        chunk = self.width * self.loads
        length = w.size("length", substitute(problem.along.length, at))
        abreast = at_once = workers
        if problem.segments:
            abreast = w.small("abreast", clamp(w.size("chunks", ceil_div(length, chunk)), 1, workers))
            at_once = w.small("segments_at_once", quotient(workers, abreast, 32))
        pieces = w.size("pieces", ceil_div(length, PIECE))
        piece_length = w.small("piece_length", ceil_div(length, maximum(pieces, 1)))
        steps = ceil_div(quotient(piece_length, self.width, 32), abreast * self.loads, 32)
        return RowWalk(abreast, at_once, length, pieces, piece_length, w.size("steps", steps))

    def walk(self, w: Writer, problem: Problem, at: Bindings, best: Candidate, walk: RowWalk, worker: Expr) -> None:
        """Reduce one worker's share of a row."""
        with _each_segment(w, problem, at, walk, worker) as (at, rank), w.loop("piece", walk.pieces, ROLLED) as piece:
            first = w.size("first", product(piece, walk.piece_length))
            count = w.small("count", minimum(walk.piece_length, walk.length - first))
            head, body = count, 0
            if problem.by_position is not None:
                head, body = self._read_body(w, problem, _WorkersPiece(at, walk, rank, first, count), best)
                if self.width == 1:
                    return
            with w.interleaved("edge", w.small("edges", count - body), rank, walk.abreast, 32) as edge:
                problem.consider(w, best, at, first + w.small("offset", edge + choose(less(edge, head), 0, body)))

    def _read_body(self, w: Writer, problem: Problem, piece: _WorkersPiece, best: Candidate) -> tuple[Expr, Expr]:
        """Read the aligned vectors of a *piece*. The results are the numbers of elements before them and in them.

        The first of the arrays that move most says where they lie. Unless all others agree, those are read singly.
        """
        head, agree, others = 0, True, []
        if self.width > 1:
            lead, *others = streams = sorted(wide_streams(problem), key=lambda read: -len(dependencies(read.index)))
            at = problem.at_offset(w, piece.at, piece.first)
            heads = [self._unaligned_head(w, problem, read, at) for read in streams]
            head = w.small("head", minimum(heads[0], piece.count))
            agree = all_of(*(equal(own, heads[0]) for own in heads[1:]), self._keep_in_step(problem, lead, others))
        vectors = w.small("vectors", quotient(piece.count - head, self.width, 32))
        body = piece._replace(first=w.size("start", piece.first + head), count=vectors)
        for condition, singly in [(agree, ()), *[(negate(agree), others)] * bool(others)]:
            with w.when(all_of(condition, less(piece.rank, vectors)), "has_vectors"):
                self._read_vectors(w, problem, body, best, singly)
        return head, w.small("body", vectors * self.width)

    def _unaligned_head(self, w: Writer, problem: Problem, read: p.Subscript, at: Bindings) -> Expr:
        """How many elements come before the first aligned vector."""
        place = w.let("address", w.function(Address("argred_address"))(substitute(read, at)), np.int32)
        element = shift_right(place, problem.element_dtype(read).itemsize.bit_length() - 1)
        return w.small("to_align", p.BitwiseAnd((self.width - element, self.width - 1)))

    def _keep_in_step(self, problem: Problem, lead: p.Subscript, others: Sequence[p.Subscript]) -> Expr:
        """The condition that reads which agree in one row do so in all. Else a warp would run both kinds of loop."""
        inames = sorted(problem.site.insn.within_inames)
        steps = [(pitch(problem, lead, name), pitch(problem, read, name)) for read in others for name in inames]
        return all_of(*(is_multiple(a - b, self.width) for a, b in steps if a is not None and b is not None))

    def _read_vectors(
        self, w: Writer, problem: Problem, body: _WorkersPiece, best: Candidate, singly: Collection[Expr]
    ) -> None:
        """Emit the hot loop over the *body*'s vectors. A worker that runs past the end harmlessly reads the last again.

        A ticket names a vector. The best stays in registers, since it has left the caches when its element is sought.
        """
        width, (at, walk, rank, start, count) = self.width, body
        origin = w.size("origin", substitute(problem.along.start, at) + start)
        cursor, stride, last = (
            w.let(*pair, np.int32) for pair in [("cursor", rank), ("stride", walk.abreast), ("last", count - 1)]
        )
        tracker = tracker_for(w, problem, widened(problem.dtypes.value), (), 1)
        tracker.reset((), cursor * width)
        offsets, place = w.temporary("offsets", np.int32, (self.loads,)), w.temporary("place", w.index_dtype, (1,))
        axis = Axis(problem.along.iname, self.loads, lambda u: origin + offsets[u], width, aligned=True)
        with w.loop("step", walk.steps, ROLLED):
            with w.loop("u", self.loads, "unr_hint") as u:
                w.assign(offsets[u], minimum(cursor, last) * width)
                w.assign(cursor, cursor + stride)
            tile: Any = fetched(w, problem, [(at, [axis])], singly)[0]
            values, flags = tile.evaluate(tracker.dtype, np.int32, as_vectors=False)
            with w.loop("u", self.loads, "unr_hint") as u:
                if width == 1:
                    tracker.update((), values, flags, (u,), offsets[u])
                else:
                    tracker.update_with_best(values, flags, u, width, offsets[u])
            kept = [
                width > 1 and tile.kept(lambda u, end=end: equal(offsets[u], end.tickets), place)
                for end in tracker.ends
            ]
        for end, vector, own in zip(tracker.ends, kept, problem.shares(best), strict=True):
            if vector:
                with w.when(end.holds(end.tickets), "has_vector"):
                    first = w.let("best_vector", end.tickets, np.int32)
                    w.assign(place[0], origin + first)
                    values, flags = vector.evaluate(end.dtype, np.int32, as_vectors=False)
                    end.search(values, flags, width, first)
            end.problem.accept(w, own, at, start + end.tickets, end.values, end.holds(end.tickets))


def wide_streams(problem: Problem) -> list[p.Subscript]:
    """The reads that can take a vector at a time."""
    return [] if problem.sums else [s for s in problem.hoistable if problem.is_contiguous(s, problem.along.iname)]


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
