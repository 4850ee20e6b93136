"""What the GPU's schedules share: the parts of rows, their merge, and teams that take turns on the rows."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

import numpy as np

from argred.ir.expressions import Expr, all_of, cast, choose, less, maximum, minimum
from argred.ordering import Candidate
from argred.schedules.arithmetic import ceil_div, clamp, is_known, log2_ceil, product, quotient, shift_left, shift_right
from argred.schedules.stages import MAX_PARTIALS, Destination, Grid, Let, NestShape, Schedule, Task
from argred.schedules.teams import Team, work_items
from argred.schedules.writer import ROLLED, Writer, items

LINE_BYTES = 128
#: Up to this, each tile has a group of its own. The hardware deals those out more evenly than a loop can.
MOST_GROUPS = 1 << 21
PIECE = 1 << 30  # the longest range that 32-bit offsets cover, with room to overshoot


class Role(NamedTuple):
    """What one work-item does: it is in *team*, which has one *part* of each of its rows."""

    team: Team
    part: Expr
    worker: Expr  # its number among the *workers* of all parts of a row
    workers: Expr
    jobs: Expr  # the rows, or the tiles of rows, that all teams share out


class GpuSchedule(Schedule):
    """Work-groups take tiles of rows, or parts of those. Teams merge the parts."""

    @property
    def group_bits(self) -> int:
        return self.tuning.group_size.bit_length() - 1

    def parts(self, shape: NestShape, typical: NestShape, grid: Grid, let: Let) -> Expr:
        """There may be more parts than groups run at once."""
        if is_known(grid.capacity) and grid.capacity == 0:
            return 1
        wanted = let("wanted_parts", self.count_parts(shape, typical, grid.groups, let))
        room = let("room", quotient(grid.capacity, maximum(let("rows", shape.rows), 1)))
        return let("parts", maximum(minimum(wanted, room), 1))

    def fill_or_even_out(self, rows: Expr, tiles: Expr, by_steps: Expr, by_work: Expr, groups: Expr, let: Let) -> Expr:
        """The parts of each of the *tiles*: enough for one full wave, or more if they then leave fewer units idle.

        With *by_steps* parts a work-item has one step to go, and with *by_work* as many as are worth its start.
        """
        tiles, room = let("tiles", maximum(tiles, 1)), quotient(MAX_PARTIALS, let("rows", maximum(rows, 1)))
        to_fill = let("to_fill", minimum(quotient(minimum(groups, self.wave), tiles), by_steps))
        to_even_out = let("to_even_out", minimum(quotient(groups, tiles), let("most_parts", minimum(by_work, room))))
        is_full = less(4 * self.wave, product(5, to_fill, tiles))
        waves = let("waves", ceil_div(product(to_even_out, tiles), self.wave))
        return choose(is_full, to_fill, choose(less(product(to_fill, waves), to_even_out), to_even_out, to_fill))

    def grid_of_tiles(self, shape: NestShape, tiles: int, groups: int) -> Grid:
        """For a known shape: a group for each part of each tile, or so many *groups* if the rows stay whole."""
        parts = self.parts(shape, shape, Grid(self.max_groups, 0, MAX_PARTIALS), lambda _, value: value)
        if parts == 1:
            return Grid(clamp(groups, 1, MOST_GROUPS), 0, 0)
        return Grid(tiles * parts, self.merge_groups(shape.rows, parts), shape.rows * parts)

    @contextmanager
    def each_row(self, w: Writer, rows: Expr, groups: Expr) -> Iterator[Expr]:
        size = self.tuning.group_size
        with work_items(w, groups, size) as (group, item):
            worker = w.size("worker", group * size + item)
            with w.interleaved("row", w.size("rows", rows), worker, groups * size) as row:
                yield row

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


class TeamSchedule(GpuSchedule):
    """Each work-group holds one or more teams, which take turns on the rows."""

    @abstractmethod
    def team_bits(self, typical: NestShape, let: Let) -> Expr:
        """The base-2 logarithm of the number of work-items in a team."""

    @abstractmethod
    def run_jobs(
        self, w: Writer, destination: Destination, shape: NestShape, role: Role, jobs: AbstractContextManager[Expr]
    ) -> None:
        """Emit the loop *jobs*, and in it what a team does."""

    def jobs(self, shape: NestShape) -> NestShape:
        """*shape* with a job in the place of each row. A job is what a team takes at once, which here is one row."""
        return shape

    def reduce_parts(self, w: Writer, task: Task, typical: NestShape, grid: Grid, partials: Candidate | None) -> None:
        with work_items(w, grid.groups, self.tuning.group_size) as (group, item):
            shape, typical = self.measure(w, task, typical)
            parts = w.small("parts", self.parts(shape, typical, grid, w.size))
            team = Team.join(
                w, self.tuning.group_size, item, self.team_bits(self.jobs(typical), w.size), rows_first=self.strided
            )
            rows, workers = w.size("rows", self.jobs(shape).rows), w.small("workers", shift_left(parts, team.bits))
            # Rows are cut into parts only if there is a group for each part of each tile.
            part_groups = w.small("part_groups", choose(less(1, parts), count_tiles(rows, team.row_bits), grid.groups))
            # The parts of a row interleave, so neighbouring groups take them, which run at the same time.
            tile = w.small("tile", quotient(group, parts, 32))
            part = 0 if is_known(parts) and parts == 1 else w.small("part", group - tile * parts)
            worker = w.small("worker", shift_left(part, team.bits) + team.worker)
            jobs = _each_row(w, team, rows, tile, part_groups, True)
            self.run_jobs(w, Destination(task, partials, parts), shape, Role(team, part, worker, workers, rows), jobs)


def count_tiles(rows: Expr, row_bits: Expr) -> Expr:
    return shift_right(rows + (shift_left(1, row_bits) - 1), row_bits)


@contextmanager
def _each_row(w: Writer, team: Team, rows: Expr, group: Expr, groups: Expr, is_busy: Expr) -> Iterator[Expr]:
    """The groups take turns on the tiles of rows. The body may hold barriers, so it also runs for rows past the end."""
    tiles = w.size("tiles", count_tiles(rows, team.row_bits))
    turns = w.size("turns", ceil_div(tiles, maximum(groups, 1)))
    first = w.small("first_row", shift_left(w.small("first_tile", group), team.row_bits) + team.slot)
    stride = w.size("rows_per_turn", shift_left(groups, team.row_bits))
    with w.loop("turn", choose(all_of(is_busy, less(group, tiles)), turns, 0), ROLLED) as turn:
        yield w.size("row", first + product(cast(turn, np.int64), stride))
        team.meet(w)
