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

from argred.compat import domains
from argred.dtypes import element_type
from argred.ir.expressions import Expr, all_of, choose, less, maximum, minimum, nodes
from argred.ir.ranges import plain_range
from argred.schedules.arithmetic import (
    ceil_div,
    clamp,
    evaluate,
    is_known,
    log2_ceil,
    product,
    quotient,
    shift_left,
    shift_right,
)
from argred.schedules.cpu import CpuSchedule, Share, each_block
from argred.schedules.gpu import LINE_BYTES, PIECE, Role, TeamSchedule, count_tiles
from argred.schedules.gpu_loads import LOAD_BYTES
from argred.schedules.operand import Axis, StagedTile, Tile
from argred.schedules.problem import Problem
from argred.schedules.stages import Destination, Let, NestShape, RowTile, Schedule, Task
from argred.schedules.table import Machine, Tuning, class_of_terms
from argred.schedules.teams import candidate_bytes, with_room_for_teams
from argred.schedules.tracker import Tracker, widened
from argred.schedules.writer import ROLLED, Bindings, Writer, items
from argred.sites import declare

MANY_ROWS = 128  # enough to fill the tile of a whole group


def _row_axis(rows: RowTile, size: int) -> Axis:
    """The axis of a tile's rows. A short last tile repeats its last row."""
    return Axis(rows.iname, size, lambda r: rows.first + minimum(r, rows.count - 1))


class CpuPairs(CpuSchedule):
    """A core takes a few rows at a time, and fills its lanes with neighbouring candidates."""

    def goes_across(self, shape: NestShape, typical: NestShape) -> Expr:
        return True

    def share_of(self, w: Writer, problem: Problem, at: Bindings, part: Expr, parts: Expr) -> Share:
        """The candidates of one part, counted in vectors, because the blocked arrays hold only whole ones."""
        vectors = w.size("vectors", ceil_div(problem.along.length, self.tuning.lanes))
        return Share(0, 1, *w.block_of("vector", vectors, part, parts))

    def reduce_tile(self, w: Writer, task: Task, rows: RowTile, share: Share) -> None:
        problem, width, unroll, size = task.problem, self.tuning.lanes, self.tuning.unroll, self.tuning.tile_rows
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


class GpuPairs(TeamSchedule):
    """A team's job is a tile of a few rows, whose candidates its workers share out."""

    def jobs(self, shape: NestShape) -> NestShape:
        return shape._replace(inner=ceil_div(shape.inner, self.tuning.tile_rows))

    def team_bits(self, typical: NestShape, let: Let) -> Expr:
        tuning, size = self.tuning, self.tuning.group_size
        row_bytes = let("row_bytes", product(typical.candidates, self.element_bytes))
        by_work = let("by_work", quotient(row_bytes, tuning.worker_bytes))
        by_steps = let("by_steps", minimum(quotient(row_bytes, LINE_BYTES), tuning.min_team))
        has_rows = less(self.wave * size // tuning.max_team, typical.rows)
        workers = let("wanted_workers", clamp(by_work, by_steps, choose(has_rows, tuning.max_team, size)))
        bits = let("wanted_bits", log2_ceil(workers, size))
        if self.strided:  # neighbouring work-items have to take neighbouring rows
            most = let("most_bits", self.group_bits - log2_ceil(typical.inner, min(tuning.tile_rows, size)))
            bits = let("team_bits", minimum(bits, most))
        return bits

    def count_parts(self, shape: NestShape, typical: NestShape, groups: Expr, let: Let) -> Expr:
        shape, bits = self.jobs(shape), self.team_bits(self.jobs(typical), let)
        tiles = let("tiles", count_tiles(shape.rows, self.group_bits - bits))
        row_bytes = let("row_bytes", product(shape.candidates, self.element_bytes))
        worth = shift_right(quotient(row_bytes, self.tuning.worker_bytes), bits)
        parts = minimum(let("to_fill", quotient(minimum(groups, self.wave), maximum(tiles, 1))), let("worth", worth))
        tile_bytes = product(minimum(shape.rows, shift_left(1, self.group_bits - bits)), row_bytes)
        return choose(less(self.tuning.split_bytes, tile_bytes), parts, 1)

    def works_on(self, job: Expr, role: Role) -> Expr:
        return less(job, role.jobs)

    def tile(self, role: Role, *arguments: Any) -> Tile:
        return Tile(*arguments)

    def run_jobs(
        self, w: Writer, destination: Destination, shape: NestShape, role: Role, jobs: AbstractContextManager[Expr]
    ) -> None:
        problem, size = destination.task.problem, self.tuning.tile_rows
        pieces = w.size("pieces", ceil_div(shape.length, PIECE))
        with jobs as job:
            rows, first = destination.open_tile(w, shape, w.size("tile", minimum(job, role.jobs - 1)), size)
            with w.when(self.works_on(job, role), "has_rows"), w.loop("piece", pieces, ROLLED) as piece:
                start = w.size("start", piece * PIECE)
                self._reduce_piece(
                    w, problem, rows, role, start, w.small("count", minimum(shape.length - start, PIECE))
                )
            with w.loop("r", size, ROLLED) as r:  # all of the group must reach its barriers
                best = declare(w, "best", problem.dtypes)
                w.assign_all(best.fields, items(rows.bests, r).fields)
                role.team.combine(w, problem, best)
                with w.when(all_of(less(job, role.jobs), less(r, rows.count), less(role.team.worker, 1)), "is_leader"):
                    destination.deliver(
                        w, first + r, role.part, best, {**rows.at, rows.iname: w.let(rows.iname, rows.first + r)}
                    )
                role.team.meet(w)

    def _reduce_piece(self, w: Writer, problem: Problem, rows: RowTile, role: Role, start: Expr, count: Expr) -> None:
        size, unroll = self.tuning.tile_rows, self.tuning.unroll
        widest = max(problem.element_dtype(stream).itemsize for stream in problem.blocked_streams)
        width = min(self.tuning.lanes, LOAD_BYTES // widest)
        vectors = w.small("vectors", ceil_div(count, width, 32))
        cursor, last = w.let("cursor", role.worker, np.int32), w.let("last", vectors - 1, np.int32)
        tracker = Tracker(w, problem, widened(problem.dtypes.value), (size,), 1)
        with w.loop("r", size, "unr_hint") as r:
            tracker.reset((r,), minimum(cursor, last) * width)
        offsets = w.temporary("offsets", np.int32, (unroll,))
        with w.loop("step", ceil_div(vectors, role.workers * unroll, 32), ROLLED):
            with w.loop("u", unroll, "unr_hint") as u:
                w.assign(offsets[u], minimum(cursor, last) * width)
                w.assign(cursor, cursor + role.workers)
            candidates = Axis(problem.along.iname, unroll, lambda u: start + offsets[u], width, aligned=True)
            tile = self.tile(role, w, problem, rows.at, [_row_axis(rows, size), candidates], self.tuning.terms)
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
    """Reads the terms through local memory. With long sums, the cache's latency would stall a lone work-item."""

    def team_bits(self, typical: NestShape, let: Let) -> Expr:
        return self.group_bits // 2

    def works_on(self, job: Expr, role: Role) -> Expr:
        return True  # a team past the end still fetches for the others

    def tile(self, role: Role, *arguments: Any) -> Tile:
        return StagedTile(*arguments, side=1 << role.team.bits, seats=(role.team.slot, role.team.worker))


def pairs_schedule(task: Task, machine: Machine, sizes: Mapping[str, int], n_terms: int) -> Schedule:
    """Pick the schedule for a distance whose sum has about *n_terms* terms."""
    problem, shape = task.problem, class_of_terms(n_terms)
    tuning = machine.tuning("nearest", problem.dtypes.value, shape)
    if machine.kind == "cpu":
        return CpuPairs(tuning, machine.units)
    if shape == "many_terms":
        square = 1 << (tuning.group_size.bit_length() - 1) // 2 * 2
        reads = [read for node in problem.sums for read in set(nodes(node.expr, p.Subscript))]
        staged = sum(_staged_bytes(problem.element_dtype(read), tuning) for read in reads)
        local_bytes = square * (staged + candidate_bytes(problem))
        if local_bytes < machine.local_bytes and not _has_few_rows(task, sizes):
            return StagedGpuPairs(replace(tuning, group_size=square), machine.units)
        tuning = machine.tuning("nearest", problem.dtypes.value, "some_terms")
    return GpuPairs(with_room_for_teams(tuning, problem, machine), machine.units)


def _staged_bytes(dtype: np.dtype, tuning: Tuning) -> int:
    """The most that a work-item puts into local memory for one array, be that the rows' or the candidates'."""
    return max(LOAD_BYTES // dtype.itemsize * tuning.unroll, tuning.tile_rows) * element_type(dtype).lane.itemsize


def _has_few_rows(task: Task, sizes: Mapping[str, int]) -> bool:
    """Do the hints, or else the kernel's assumptions, say that the rows cannot fill a group's tile?"""
    rows, span = evaluate(task.shape.inner, sizes), plain_range(task.problem.kernel, task.rows[-1].iname)
    if is_known(rows) or span is None:
        return is_known(rows) and rows < MANY_ROWS
    return bool(domains.is_within(domains.iterations(task.problem.kernel, [span.iname]), span.length, MANY_ROWS))
