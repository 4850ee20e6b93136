"""What the GPU's schedules for short rows and for columns share: a group takes a tile of consecutive rows."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pymbolic.primitives as p

from argred.codegen import Address
from argred.ir.expressions import Expr, all_of, cast, choose, less, maximum, minimum, substitute
from argred.schedules.arithmetic import ceil_div, is_known, product, quotient
from argred.schedules.gpu import GpuSchedule
from argred.schedules.problem import Problem
from argred.schedules.stages import NestShape, Task
from argred.schedules.teams import work_items
from argred.schedules.writer import ROLLED, Bindings, Writer

WARP = 32
_INVERSE_BITS = 30


def equal(a: Expr, b: Expr) -> Expr:
    return bool(a == b) if is_known(a, b) or a == b else p.Comparison(a, "==", b)


def is_multiple(size: Expr, power_of_two: int) -> Expr:
    if is_known(size) or power_of_two == 1:
        return power_of_two == 1 or size % power_of_two == 0
    return equal(p.BitwiseAnd((size, power_of_two - 1)), 0)


def inverse(w: Writer, divisor: Expr) -> Expr:
    """What :func:`divided` takes in the place of a positive *divisor*."""
    return w.small("inverse", quotient(1 << _INVERSE_BITS, divisor, 32) + 1)


def divided(w: Writer, name: str, number: Expr, by_inverse: Expr) -> Expr:
    """A quotient for the price of a product. It is exact if the number and the divisor are below ``2**15``."""
    number, by_inverse = (cast(cast(factor, np.uint32), np.uint64) for factor in (number, by_inverse))
    return w.small(name, (number * by_inverse) >> _INVERSE_BITS)


class RowRun(NamedTuple):
    """A *number* of rows from *first* on. They may run on from the innermost of the rows' loops into the others."""

    task: Task
    first: Expr
    number: Expr
    inner: Expr
    outer: Expr  # the place of the first row in the outer loops
    low: Expr  # and in the innermost
    lead: Expr  # with this added, a row's number in the run tells by a small division how often that loop has ended
    by_inverse: Expr

    @classmethod
    def of(cls, w: Writer, task: Task, shape: NestShape, first: Expr, size: Expr) -> RowRun:
        """*size* rows from the one with the number *first* on, or as many as are left."""
        first = w.size("first_row", first)
        count = w.small("tile_rows", minimum(size, w.size("rows", shape.rows) - first))
        if len(task.rows) == 1:
            return cls(task, first, count, shape.inner, 0, first, 0, 0)
        outer = w.size("outer", quotient(first, shape.inner))
        low, lap = w.size("low", first - outer * shape.inner), w.small("lap", minimum(shape.inner, size))
        lead = w.small("lead", lap - minimum(shape.inner - low, lap))
        return cls(task, first, count, shape.inner, outer, low, lead, inverse(w, lap))

    @property
    def is_straight(self) -> Expr:
        """The condition that it stays within one run of the innermost loop."""
        return len(self.task.rows) == 1 or less(self.low + self.number, self.inner + 1)

    def at(self, w: Writer, r: Expr, *, is_straight: bool = False) -> Bindings:
        """The inames of row *r* of the run."""
        *others, last = self.task.rows
        laps = divided(w, "laps", r + self.lead, self.by_inverse) if others and not is_straight else 0
        at = w.point(others, self.outer + laps, {})
        return {**at, last.iname: w.let(last.iname, last.start + self.low + r - product(laps, self.inner))}


@dataclass(frozen=True, kw_only=True)
class TiledSchedule(GpuSchedule):
    """A schedule that loads *width* elements at once, and has *loads* such loads under way for a vector or a row.

    Its quick code needs aligned arrays, and sizes and strides for which *is_regular* holds. Other code does the rest.
    """

    width: int
    loads: int
    is_regular: Expr = True

    def local_bytes(self, task: Task) -> int:
        """The local memory that a group needs."""
        return 0

    @contextmanager
    def work_items(self, w: Writer, groups: Expr) -> Iterator[tuple[Expr, Expr]]:
        """The numbers of a group and of a work-item in it. The body sets its own barriers."""
        with work_items(w, groups, self.tuning.group_size) as (group, item), w.without_barriers():
            yield group, w.small("item", item)

    @contextmanager
    def each_job(self, w: Writer, jobs: Expr, group: Expr, groups: Expr) -> Iterator[Expr]:
        """The groups take turns on the jobs, without a division in the kernel."""
        jobs = w.size("jobs", jobs)
        turns = w.size("turns", ceil_div(jobs, maximum(groups, 1)))
        in_last_turn = w.size("in_last_turn", jobs - product(turns - 1, groups))
        with w.loop("turn", turns - choose(less(group, in_last_turn), 0, 1), ROLLED) as turn:
            yield w.size("job", group + product(turn, groups))

    @contextmanager
    def each_of(self, w: Writer, name: str, count: Expr, item: Expr) -> Iterator[Expr]:
        """The work-items of a group share out ``range(count)``."""
        size = self.tuning.group_size
        cursor = w.let(name, item, np.int32)
        with w.loop(f"{name}_turn", quotient(count - item + (size - 1), size, 32), ROLLED):
            yield cursor
            w.assign(cursor, cursor + size)

    def is_quick(self, w: Writer, task: Task, iname: str, condition: Expr) -> Expr:
        """*condition*, and that the vectors along *iname* are aligned at the nest's first point."""
        problem, reads = task.problem, vector_reads(task.problem, iname)
        if self.width == 1 or not reads:
            return condition
        address, tests = w.function(Address("argred_address")), []
        origin = {span.iname: span.start for span in (*task.rows, problem.along)}
        for read in reads:
            place = w.let("address", address(substitute(read, origin)), np.int32)
            tests.append(is_multiple(place, self.width * problem.element_dtype(read).itemsize))
        return w.let("is_quick", all_of(condition, *tests), np.bool_)


def vector_reads(problem: Problem, iname: str) -> list[p.Subscript]:
    """The reads that a tile with lanes along *iname* makes as vectors."""
    return [read for read in problem.hoistable if problem.is_contiguous(read, iname)]
