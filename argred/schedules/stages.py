"""What the CPU and the GPU schedule share: rows, parts of rows, and the stage that merges the parts."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import loopy as lp
import pymbolic.primitives as p

from argred.compat.names import find_recursive_dependencies
from argred.ir.builder import Fragment, Instruction
from argred.ir.expressions import Expr, all_of, dependencies, less, maximum, minimum, substitute
from argred.ir.independence import read_by, written_by
from argred.ir.ranges import Range
from argred.ordering import Candidate
from argred.schedules.arithmetic import ceil_div, clamp, is_known, product, quotient
from argred.schedules.nests import Nest
from argred.schedules.problem import Problem
from argred.schedules.table import Tuning
from argred.schedules.writer import Bindings, Writer, items
from argred.sites import ReductionSite, declare, is_site

#: The most partial results. It bounds the scratch memory at a few megabytes.
MAX_PARTIALS = 1 << 18

#: Gives a size a name in the kernel. On the host, it returns the size as it is.
Let = Callable[[str, Expr], Expr]


class NestShape(NamedTuple):
    """The sizes of a nest: it has ``outer * inner`` rows, each of ``segments * length`` candidates."""

    outer: Expr
    inner: Expr
    segments: Expr
    length: Expr

    @property
    def rows(self) -> Expr:
        return product(self.outer, self.inner)

    @property
    def candidates(self) -> Expr:
        return product(self.segments, self.length)


class Grid(NamedTuple):
    """The number of work-groups in each stage, and of partial results. If that is 0, there is only one stage."""

    groups: Expr
    merge_groups: Expr
    capacity: Expr


@dataclass(frozen=True, eq=False)
class Task:
    """A nest whose rows each hold one reduction, which several workers can share."""

    nest: Nest
    problem: Problem
    prologue: tuple[Instruction, ...]
    is_swapped: bool = False  # the last two of the rows' loops change places

    @classmethod
    def of(cls, kernel: lp.LoopKernel, nest: Nest, callables: Any) -> Task | None:
        instructions = nest.instructions(kernel)
        sites = [ReductionSite(kernel, insn) for insn in instructions if is_site(insn)]
        feeders = {insn.id for site in sites for insn in site.feeders}
        sites = [site for site in sites if site.insn.id not in feeders]
        if len(sites) != 1 or sites[0].insn.within_inames != nest.row_inames:
            return None
        (site,) = sites
        needed = find_recursive_dependencies(kernel, frozenset([site.insn.id, *feeders]))
        prologue = tuple(insn for insn in instructions if insn.id in needed - feeders - {site.insn.id})
        reads = set().union(*(read_by(kernel, insn) for insn in (*prologue, *site.feeders, site.insn)))
        # Every worker runs the prologue, and one may finish the row while others still read.
        if not written_by(prologue) | (reads & written_by(instructions)) <= nest.private:
            return None
        problem = Problem.of(site, callables)
        return None if problem is None else cls(nest, problem, prologue)

    @cached_property
    def rows(self) -> tuple[Range, ...]:
        """The row loops. The one along which memory is contiguous comes last."""
        rows = sorted(self.nest.rows.ranges, key=lambda span: self.problem.nearness(span.iname))
        return (*rows[:-2], *rows[:-3:-1]) if self.is_swapped else tuple(rows)

    @property
    def ends(self) -> list[Task]:
        """A task for each end of the problem."""
        return [self]

    @property
    def is_strided(self) -> bool:
        """Do neighbours in memory belong to different rows?"""
        if not self.rows:
            return False
        problem, row = self.problem, self.rows[-1].iname
        return problem.nearness(row, row) > problem.nearness(problem.along.iname, row)

    @property
    def rows_share_loops(self) -> bool:
        """Can neighbouring rows be reduced side by side, in one loop?"""
        problem, insn = self.problem, self.problem.site.insn
        is_plain = not insn.predicates and self.nest.private.isdisjoint(dependencies(insn.expression))
        has_rows = bool(self.rows) and self.nest.rows.contains is True
        return has_rows and is_plain and problem.is_uniform and problem.by_position is not None

    @property
    def shape(self) -> NestShape:
        lengths = [1, *(span.length for span in self.rows)]
        return NestShape(product(*lengths[:-1]), lengths[-1], self.problem.n_segments, self.problem.along.length)

    def _fragment(self, instructions: list[Instruction]) -> Fragment:
        own = self.nest.private & written_by(instructions)
        return Fragment.cut(self.problem.kernel, instructions, self.nest.row_inames, own)

    @contextmanager
    def enter_row(self, w: Writer, row: Expr) -> Iterator[Bindings]:
        """Run what the reduction needs. The body runs where the reduction would."""
        at = w.point(self.rows, row, {})
        with w.when(substitute(self.nest.rows.contains, at), "is_row"):
            at = w.paste(self._fragment(list(self.prologue)), at)
            with w.when(substitute(all_of(*sorted(self.problem.site.insn.predicates, key=str)), at)):
                yield at

    def finish_row(self, w: Writer, at: Bindings, best: Candidate) -> None:
        """Run the whole nest, with *best* in the place of the reduction."""
        with w.when(substitute(self.nest.rows.contains, at), "is_row"):
            w.paste(self.with_result, {**at, **dict(zip(self.problem.placeholders, best.fields, strict=True))})

    @cached_property
    def with_result(self) -> Fragment:
        """One row of the nest, with the problem's placeholders in the place of the reduction."""
        site = self.problem.site
        gone = {site.insn.id, *(insn.id for insn in site.feeders)}
        stores = [
            lp.Assignment(
                target, p.Variable(name), id=f"{site.insn.id}_{name}", within_inames=site.insn.within_inames,
                predicates=site.insn.predicates, depends_on=frozenset(insn.id for insn in self.prologue),
            )
            for target, name in zip(site.insn.assignees, self.problem.placeholders, strict=True)
        ]  # fmt: skip
        rest = [
            insn.copy(depends_on=insn.depends_on | {store.id for store in stores}) if insn.depends_on & gone else insn
            for insn in self.nest.instructions(site.kernel)
            if insn.id not in gone
        ]
        return self._fragment([*stores, *rest])


class Rows(NamedTuple):
    """A tile of *count* neighbouring rows, from the value *first* of *iname* on."""

    at: Bindings
    iname: str
    first: Expr
    count: Expr


def rows_of_tile(w: Writer, task: Task, shape: NestShape, tile: Expr, size: int) -> tuple[Rows, Expr]:
    """The tile with this number, and the number of its first row."""
    ranges = task.rows
    per_outer = w.size("tiles_per_outer", maximum(ceil_div(shape.inner, size), 1))
    outer = w.size("outer", quotient(tile, per_outer)) if len(ranges) > 1 else 0
    low = w.size("low", (tile - product(outer, per_outer)) * size)
    first = w.size("first_row", ranges[-1].start + low)
    count = w.size("tile_rows", minimum(size, shape.inner - low))
    return Rows(w.point(ranges[:-1], outer, {}), ranges[-1].iname, first, count), product(outer, shape.inner) + low


class RowTile(NamedTuple):
    """:class:`Rows` with each one's best candidate."""

    at: Bindings
    iname: str
    first: Expr
    count: Expr
    bests: Candidate

    @contextmanager
    def each(self, w: Writer, at: Bindings, tag: str | None = None) -> Iterator[tuple[Expr, Bindings, Candidate]]:
        with w.loop("r", self.count, tag) as r:
            yield r, {**at, self.iname: w.let(self.iname, self.first + r)}, items(self.bests, r)


@dataclass(frozen=True)
class Destination:
    """Where the best candidate of a part goes: into *partials*, or into the user's outputs if a row has one part.

    Given the number of *rows*, the candidates of a part lie together, so that cores do not write to the same lines.
    Else those of a row do.
    """

    task: Task
    partials: Candidate | None
    parts: Expr
    rows: Expr | None = None

    def deliver(self, w: Writer, row: Expr, part: Expr, best: Candidate, at: Bindings | None = None) -> None:
        if self.partials is not None:
            with w.when(less(1, self.parts), "is_partial"):
                self._keep_partial(w, self.partials, row, part, best)
        with w.when(less(self.parts, 2), "is_whole"):
            self.task.finish_row(w, at or w.point(self.task.rows, row, {}), best)

    def deliver_tile(self, w: Writer, rows: RowTile, first: Expr, part: Expr) -> None:
        """Like :meth:`deliver` for each row, but with the tests outside of the loop.

        Inside, LLVM would turn them into masked stores. With AVX-512, one that stores nothing takes some 100 ns if
        its address is in a page that was never written, as those of unused partial results are.
        """
        if self.partials is not None:
            with w.when(less(1, self.parts), "is_partial"), w.loop("r", rows.count) as r:
                self._keep_partial(w, self.partials, first + r, part, items(rows.bests, r))
        with w.when(less(self.parts, 2), "is_whole"), rows.each(w, rows.at) as (_, at, best):
            self.task.finish_row(w, at, best)

    def _keep_partial(self, w: Writer, partials: Candidate, row: Expr, part: Expr, best: Candidate) -> None:
        slot = row * self.parts + part if self.rows is None else part * self.rows + row
        w.assign_all(items(partials, w.size("slot", slot)).fields, best.fields)

    def open_tile(self, w: Writer, shape: NestShape, tile: Expr, size: int) -> tuple[RowTile, Expr]:
        """The tile with this number, with no candidates yet, and the number of its first row."""
        problem, (plain, number) = self.task.problem, rows_of_tile(w, self.task, shape, tile, size)
        rows = RowTile(*plain, problem.start(w, (size,)))
        with w.loop("r", size if size <= 16 else rows.count) as r:
            problem.clear(w, items(rows.bests, r))
        return rows, number


@dataclass(frozen=True)
class Schedule(ABC):
    """A way to run a task on a device with so many compute *units*, in two stages.

    The first cuts the rows into parts if there are too few to fill the device. The second merges the parts' results.
    Its methods take the true *shape*, and a *typical* one, in which the hints stand for the sizes that have one.
    """

    tuning: Tuning
    units: int
    element_bytes: int = 4
    strided: bool = False
    side_by_side: bool = False

    @abstractmethod
    def count_parts(self, shape: NestShape, typical: NestShape, groups: Expr, let: Let) -> Expr:
        """Into how many parts a row is best cut."""

    @abstractmethod
    def each_row(self, w: Writer, rows: Expr, groups: Expr) -> AbstractContextManager[Expr]:
        """A loop over the rows, with one worker for each."""

    @abstractmethod
    def reduce_parts(self, w: Writer, task: Task, typical: NestShape, grid: Grid, partials: Candidate | None) -> None:
        """Emit the first stage."""

    @abstractmethod
    def merge_parts(self, w: Writer, task: Task, typical: NestShape, grid: Grid, partials: Candidate) -> None:
        """Emit the second stage."""

    def for_task(self, task: Task, n_terms: int) -> Schedule:
        size = task.problem.element_bytes * max(n_terms, 1)
        return replace(self, element_bytes=size, strided=task.is_strided, side_by_side=task.rows_share_loops)

    @property
    def max_groups(self) -> int:
        return self.units * self.tuning.groups_per_unit

    @property
    def wave(self) -> int:
        """The work-groups that the device runs at the same time."""
        return min(self.units * self.tuning.wave_per_unit, self.max_groups)

    def grid(self, shape: NestShape) -> Grid:
        """The grid for a shape. Where sizes are unknown, one that suits any."""
        if not is_known(*shape):
            few_rows = not is_known(shape.rows) or shape.rows < self.max_groups * self.tuning.tile_rows
            capacity = min(self.max_groups * shape.rows, MAX_PARTIALS) if is_known(shape.rows) else MAX_PARTIALS
            return Grid(self.max_groups, self.units, capacity * few_rows)
        groups = clamp(
            shape.rows * (shape.candidates * self.element_bytes + 8) // self.tuning.group_bytes, 1, self.max_groups
        )
        parts = self.parts(shape, shape, Grid(groups, 0, MAX_PARTIALS), lambda _, value: value)
        if parts == 1:
            return Grid(groups, 0, 0)
        return Grid(min(groups, self.wave), self.merge_groups(shape.rows, parts), shape.rows * parts)

    def merge_groups(self, rows: int, parts: int) -> Expr:
        return min(rows, ceil_div(rows * parts, 512), self.max_groups)

    def parts(self, shape: NestShape, typical: NestShape, grid: Grid, let: Let) -> Expr:
        if is_known(grid.capacity) and grid.capacity == 0:
            return 1
        wanted = let("wanted_parts", self.count_parts(shape, typical, minimum(grid.groups, self.wave), let))
        room = let("room", quotient(grid.capacity, maximum(let("rows", shape.rows), 1)))
        return let("parts", maximum(minimum(wanted, room), 1))

    def measure(self, w: Writer, task: Task, typical: NestShape) -> tuple[NestShape, NestShape]:
        """The true shape, and the one to decide by. A length that varies by row counts as its typical one."""
        true = task.shape if task.problem.is_uniform else NestShape(*task.shape[:2], *typical[2:])
        shape = NestShape(*map(w.size, NestShape._fields, true))
        return shape, NestShape(*(hint if is_known(hint) else size for hint, size in zip(typical, shape, strict=True)))

    def emit(self, w: Writer, task: Task, typical: NestShape, grid: Grid) -> None:
        if is_known(grid.capacity) and grid.capacity == 0:
            self.reduce_parts(w, task, typical, grid, None)
            return
        partials = declare(w, "partial", task.problem.dtypes, (grid.capacity,), address_space=lp.AddressSpace.GLOBAL)
        self.reduce_parts(w, task, typical, grid, partials)
        w.global_barrier()
        self.merge_parts(w, task, typical, grid, partials)
