"""The schedules for a distance between every row and every candidate.

A worker holds a tile of rows by candidates in registers, so that it reads each of them once for
the whole tile. The candidates come from blocked arrays. A lane past their end holds a copy of
the last one, and so stands for it.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import numpy as np
import pymbolic.primitives as p

from argred.dtypes import element_type
from argred.ir import domains
from argred.ir.expressions import Expr, all_of, less, minimum, nodes
from argred.schedules.arithmetic import ceil_div, evaluate, is_known
from argred.schedules.blocking import plain_span
from argred.schedules.cpu import CpuSchedule, Share, each_block
from argred.schedules.gpu import LOAD_BYTES, PIECE, GpuSchedule, Post
from argred.schedules.operand import Axis, StagedTile, Tile
from argred.schedules.problem import Problem
from argred.schedules.stages import Let, Results, RowTile, Schedule, Shape, Task
from argred.schedules.table import Machine, class_of_terms
from argred.schedules.tracker import Tracker, widened
from argred.schedules.writer import ROLLED, Writer, items
from argred.sites import declare

MANY_ROWS = 128  # enough to fill the tile of a whole group


def _row_axis(rows: RowTile, size: int) -> Axis:
    """A short last tile repeats its last row."""
    return Axis(rows.iname, size, lambda r: rows.first + minimum(r, rows.count - 1))


class CpuPairs(CpuSchedule):
    def goes_across(self, shape: Shape, typical: Shape) -> Expr:
        return True

    def share_of(self, w: Writer, problem: Problem, part: Expr, parts: Expr) -> Share:
        """In whole vectors."""
        vectors = w.size("vectors", ceil_div(problem.along.length, self.tuning.lanes))
        return Share(0, 1, *w.block_of("vector", vectors, part, parts))

    def reduce_tile(self, w: Writer, problem: Problem, rows: RowTile, share: Share) -> None:
        width, unroll, size = self.tuning.lanes, self.tuning.unroll, self.tuning.tile_rows
        tracker = Tracker(w, problem, element_type(problem.dtypes.value).lane, (size,), width)
        with each_block(w, share, tracker, unroll, 1) as (first, count):
            with w.loop("r", size, "unr_hint") as r:
                tracker.reset((r,))
            with w.loop("step", ceil_div(count, unroll), ROLLED) as step:

                def ticket(u: Expr) -> Expr:
                    return minimum(step * unroll + u, count - 1) if unroll > 1 else step

                candidates = Axis(problem.along.iname, unroll, lambda u: (first + ticket(u)) * width, width)
                tile = Tile(w, problem, rows.at, [_row_axis(rows, size), candidates], self.tuning.terms)
                values, flags = tile.evaluate(tracker.dtype, tracker.ticket_dtype, as_vectors=True)
                with w.loop("r", size, "unr_hint") as r, w.loop("u", unroll, "unr_hint") as u:
                    tracker.update((r,), values, flags, (r, u), ticket(u))
            with rows.each(w, rows.at) as (r, at, best):
                value, offset = tracker.fold((r,), (count - 1) * width)
                place = minimum(w.size("place", first * width + offset), problem.along.length - 1)
                problem.accept(w, best, at, place, value, tracker.holds(offset))


class GpuPairs(GpuSchedule):
    def jobs(self, shape: Shape) -> Shape:
        return shape._replace(inner=ceil_div(shape.inner, self.tuning.tile_rows))

    def works_on(self, job: Expr, post: Post) -> Expr:
        return less(job, post.jobs)

    def tile(self, post: Post, *arguments: Any) -> Tile:
        return Tile(*arguments)

    def run_jobs(
        self, w: Writer, results: Results, shape: Shape, post: Post, jobs: AbstractContextManager[Expr]
    ) -> None:
        problem, size = results.task.problem, self.tuning.tile_rows
        pieces = w.size("pieces", ceil_div(shape.length, PIECE))
        with jobs as job:
            rows, first = results.open_tile(w, shape, w.size("tile", minimum(job, post.jobs - 1)), size)
            with w.when(self.works_on(job, post), "has_rows"), w.loop("piece", pieces, ROLLED) as piece:
                start = w.size("start", piece * PIECE)
                self._reduce_piece(
                    w, problem, rows, post, start, w.small("count", minimum(shape.length - start, PIECE))
                )
            with w.loop("r", size, ROLLED) as r:  # all of the group must reach its barriers
                best = declare(w, "best", problem.dtypes)
                w.assign_all(best.fields, items(rows.bests, r).fields)
                post.team.combine(w, problem, best)
                with w.when(all_of(less(job, post.jobs), less(r, rows.count), less(post.team.worker, 1)), "is_leader"):
                    results.deliver(
                        w, first + r, post.part, best, {**rows.at, rows.iname: w.let(rows.iname, rows.first + r)}
                    )
                post.team.meet(w)

    def _reduce_piece(self, w: Writer, problem: Problem, rows: RowTile, post: Post, start: Expr, count: Expr) -> None:
        size, unroll = self.tuning.tile_rows, self.tuning.unroll
        widest = max(problem.element_dtype(stream).itemsize for stream in problem.blocked_streams)
        width = min(self.tuning.lanes, LOAD_BYTES // widest)
        vectors = w.small("vectors", ceil_div(count, width, 32))
        cursor, last = w.let("cursor", post.worker, np.int32), w.let("last", vectors - 1, np.int32)
        tracker = Tracker(w, problem, widened(problem.dtypes.value), (size,), 1)
        with w.loop("r", size, "unr_hint") as r:
            tracker.reset((r,), minimum(cursor, last) * width)
        offsets = w.temporary("offsets", np.int32, (unroll,))
        with w.loop("step", ceil_div(vectors, post.workers * unroll, 32), ROLLED):
            with w.loop("u", unroll, "unr_hint") as u:
                w.assign(offsets[u], minimum(cursor, last) * width)
                w.assign(cursor, cursor + post.workers)
            candidates = Axis(problem.along.iname, unroll, lambda u: start + offsets[u], width, aligned=True)
            tile = self.tile(post, w, problem, rows.at, [_row_axis(rows, size), candidates], self.tuning.terms)
            values, flags = tile.evaluate(tracker.dtype, np.int32, as_vectors=False)
            with (
                w.loop("r", size, "unr_hint") as r,
                w.loop("u", unroll, "unr_hint") as u,
                w.lanes(width, "unr_hint") as lane,
            ):
                tracker.update((r,), values, flags, (r, u, *lane), offsets[u] + sum(lane))
        # An array that a variable indexes cannot stay in registers, so the loop over rows gets a copy.
        values, tickets = w.temporary("row_value", tracker.dtype, (size,)), w.temporary("row_ticket", np.int32, (size,))
        with w.loop("r", size, "unr_hint") as r:
            w.assign_all((values[r], tickets[r]), (tracker.values[r], tracker.tickets[r]))
        with rows.each(w, rows.at, ROLLED) as (r, at, best):
            place = start + minimum(tickets[r], count - 1)
            problem.accept(w, best, at, place, values[r], tracker.holds(tickets[r]))


class StagedGpuPairs(GpuPairs):
    """For long sums over many rows, where the latency of the cache would stall a work-item on its own."""

    def team_bits(self, typical: Shape, let: Let) -> Expr:
        return self.group_bits // 2

    def works_on(self, job: Expr, post: Post) -> Expr:
        return True  # a team past the end still fetches for the others

    def tile(self, post: Post, *arguments: Any) -> Tile:
        return StagedTile(*arguments, side=1 << post.team.bits, seats=(post.team.slot, post.team.worker))


def pairs_schedule(task: Task, machine: Machine, sizes: Mapping[str, int], n_terms: int) -> Schedule:
    problem, shape = task.problem, class_of_terms(n_terms)
    tuning = machine.tuning("nearest", problem.dtypes.value, shape)
    if machine.kind == "cpu":
        return CpuPairs(tuning, machine.units)
    if shape != "many_terms":
        return GpuPairs(tuning, machine.units)
    square = 1 << (tuning.group_size.bit_length() - 1) // 2 * 2
    reads = sum(len(set(nodes(node.expr, p.Subscript))) for node in problem.sums)
    local_bytes = square * (
        reads * max(LOAD_BYTES * tuning.unroll, problem.dtypes.value.itemsize * tuning.tile_rows) + 48
    )
    if local_bytes <= machine.local_bytes and not _has_few_rows(task, sizes):
        return StagedGpuPairs(replace(tuning, group_size=square), machine.units)
    return GpuPairs(machine.tuning("nearest", problem.dtypes.value, "some_terms"), machine.units)


def _has_few_rows(task: Task, sizes: Mapping[str, int]) -> bool:
    """By the hints, or by the kernel's assumptions."""
    rows, span = evaluate(task.shape.inner, sizes), plain_span(task.problem, task.rows[-1].iname)
    if is_known(rows) or span is None:
        return is_known(rows) and rows < MANY_ROWS
    return bool(domains.is_within(domains.iterations(task.problem.kernel, [span.iname]), span.length, MANY_ROWS))
