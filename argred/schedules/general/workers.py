"""What one worker does for a tile of rows: the loops, branches and reductions of a plan's body."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from math import prod
from typing import Any

import loopy as lp
import numpy as np
import pymbolic.primitives as p

from argred.callables import add_step
from argred.compat.c_vectors import MayRound
from argred.compat.names import flatten
from argred.dtypes import element_type
from argred.ir.calls import by_address
from argred.ir.expressions import Converted, Expr, all_of, conjuncts, dependencies, is_true, less, minimum, truth
from argred.schedules.arithmetic import ceil_div, is_known, product, quotient
from argred.schedules.general.costs import has_long_loops
from argred.schedules.general.dependence import cannot_fault, dependence
from argred.schedules.general.folds import Accumulation, Choosing, FoldOperation
from argred.schedules.general.places import Axes, Held, TileAxis
from argred.schedules.general.plans import LaunchPlan
from argred.schedules.general.scopes import dependents, is_rounded_sum
from argred.schedules.general.transfers import Transfers
from argred.schedules.general.tree import (
    Assign,
    Fold,
    Loop,
    Node,
    Variables,
    When,
    index_of,
    loops_in,
    name_of,
    uses,
    writes,
)
from argred.schedules.writer import ROLLED, Bindings, Writer

_PRIVATE_ELEMENTS = 32  # a longer array of a row's own goes into global memory


class Worker:
    """Writes a launch. A subclass shares out the rows, and spreads the loops that have lanes or a team.

    The variables *exact*, and their copies, must get the very values that the serial kernel gives them.
    """

    ends_slot_by_slot = False  # or is what remains after the whole steps of a loop one more step?

    def __init__(self, w: Writer, variables: Variables, plan: LaunchPlan, at: Bindings, exact: frozenset[str]) -> None:
        self.w, self.variables, self.plan, self.exact = w, variables, plan, exact
        self.tile = Transfers(w, variables, at=dict(at), rows_ahead=plan.rows_ahead, written=writes(plan.body))
        self.mask: Expr = True
        tiled = (loop for loop in (*plan.rows, *loops_in(plan.body)) if plan.slots_of(loop) * plan.lanes_of(loop) > 1)
        self.moving = {loop.iname: dependents(plan.body, frozenset([loop.iname])) for loop in tiled}

    def write(self) -> None:
        raise NotImplementedError

    def spread(self, loop: Loop) -> None:
        """Write a loop whose iterations go to lanes or to a team."""
        raise NotImplementedError

    def is_spread(self, loop: Loop) -> bool:
        raise NotImplementedError

    def scratch_layout(self) -> dict[str, Any]:
        """The options of :meth:`Lockstep.hold` that pick this worker's part of an array in global memory."""
        raise NotImplementedError

    def stream_along(self, loop: Loop) -> Loop | None:
        """The loop ahead of which the reads in the body of *loop* ask for their memory, if any."""
        return None

    def begin_step(self, loop: Loop) -> None:
        """Write what comes before the body of *loop*."""

    def serial_tag(self, loop: Loop) -> Any:
        return "unr_hint" if loop.is_tiny else None

    @cached_property
    def tile_counts(self) -> list[Expr]:
        """How many tiles cover each of the rows' loops."""
        lengths = (self.w.size(f"{row.iname}_length", self.tile.bind(row.length)) for row in self.plan.rows)
        pairs = zip(self.plan.rows, lengths, strict=True)
        return [self.w.size(f"{row.iname}_tiles", ceil_div(n, self._tile_size(row))) for row, n in pairs]

    def _tile_size(self, loop: Loop) -> int:
        return self.plan.slots_of(loop) * self.plan.lanes_of(loop)

    def busy_groups(self, jobs_per_group: int) -> Expr:
        """An expression of the arguments that no group with a job reaches."""
        rows = self.plan.rows
        if not all(row.operands <= self.variables.sizes for row in rows):
            return self.plan.groups
        jobs = product(*((row.length + (self._tile_size(row) - 1)) // self._tile_size(row) for row in rows))
        return minimum(jobs // jobs_per_group + 1, self.plan.groups)

    def run_job(self, job: Expr, *, interleaved: bool) -> None:
        """Run the tile of rows with this number. Its slots are neighbours, or else *interleaved* with other tiles'."""
        w, tile, rows = self.w, self.tile, self.plan.rows
        numbers: list[Expr] = []
        for k, count in reversed(list(enumerate(self.tile_counts))):
            outer = w.size("outer", quotient(job, count)) if k else 0
            numbers.insert(0, job - product(outer, count))
            job = outer
        for row, number, count in zip(rows, numbers, self.tile_counts, strict=True):
            size, width = self._tile_size(row), self.plan.lanes_of(row)
            offset = w.let(f"{row.iname}_offset", number if interleaved else product(number, size))
            first = w.let(row.iname, tile.bind(row.start) + offset)
            tile.at[row.iname] = first
            if size > 1:
                is_even = is_known(row.length) and row.length % size == 0
                left = None if is_even else w.let(f"{row.iname}_left", tile.bind(row.length) - offset)
                step = w.let(f"{row.iname}_step", count) if interleaved else width
                tile.open(TileAxis(row.iname, self.plan.slots_of(row), width, first, step, left))
        with tile.block(*(fact for row in rows for fact in row.facts)):
            inner = frozenset().union(*(loop.own for loop in loops_in(self.plan.body)))
            scalars = filter(self.variables.is_scalar, uses(self.plan.body) - inner)
            self.declare(frozenset(scalars).union(*(row.own for row in rows)), self.plan.body)
            self.run(self.plan.body)

    def _axes_for(self, name: str) -> Axes:
        return frozenset(axis for axis in self.tile.axes if name in self.moving[axis])

    def declare(self, names: Iterable[str], body: Sequence[Node]) -> None:
        """Give storage to the temporaries *names*, which live as long as *body* runs."""
        for name in sorted(uses(body).intersection(names)):
            shape, options = self.variables[name].shape, {}
            is_shared = any(self.is_spread(loop) and name in uses([loop]) for loop in loops_in(body))
            if shape and (is_shared or not is_known(*shape) or prod(shape) > _PRIVATE_ELEMENTS):
                options = {"address_space": lp.AddressSpace.GLOBAL, **self.scratch_layout()}
            dtype = element_type(self.variables.dtype(name)).key
            self.tile.held[name] = self.tile.hold(name, dtype, self._axes_for(name), shape, **options)

    def run(self, body: Sequence[Node]) -> None:
        for node in body:
            self.run_node(node)

    def run_node(self, node: Node) -> None:
        if isinstance(node, Assign):
            self.tile.assign(node.target, node.value, self.mask, self._tags(node))
        elif isinstance(node, Fold):
            self.fold(node)
        elif isinstance(node, When):
            self._branch(node)
        elif isinstance(node, Loop) and self.is_spread(node):
            self.spread(node)
        elif isinstance(node, Loop):
            self.iterate(node)

    def _tags(self, node: Node) -> list[Any]:
        is_free = self.exact.isdisjoint(map(self.variables.source_of, node.writes))
        return [MayRound()] if is_free or is_rounded_sum(node) else []

    def _branch(self, branch: When) -> None:
        tile, outer = self.tile, self.mask
        if is_true(outer) and not tile.axes_of(branch.condition):
            tile.close()
            with self.w.when(tile.bind(branch.condition), "is_taken"), tile.block():
                self.run(branch.body)
            return
        if not (branch.is_guard and cannot_fault(branch.body, tile.facts, self.variables)):
            self.mask = tile.let("mask", all_of(outer, truth(branch.condition)), np.bool_)
        self.run(branch.body)
        self.mask = outer

    def iterate(self, loop: Loop, worker: Expr = 0, workers: int = 1) -> None:
        """Write the iterations of *loop* that fall to one of so many *workers*."""
        w, tile, slots, width = self.w, self.tile, self.plan.slots_of(loop), self.plan.lanes_of(loop)
        tile.close()
        first = w.let(f"{loop.iname}_first", self._size(loop.start) + worker)
        mine = w.let(f"{loop.iname}_count", self.length_of(loop) - worker)
        step = width * workers
        stride, reach = slots * step, (slots - 1) * step + width

        def body(offset: Expr, slots: int, *, is_whole: bool) -> None:
            value = flatten(first + offset)
            tile.at[loop.iname] = value if isinstance(value, p.Variable) else w.let(loop.iname, value)
            if slots * width > 1:
                left = None if is_whole else w.let(f"{loop.iname}_left", mine - offset)
                tile.open(TileAxis(loop.iname, slots, width, tile.at[loop.iname], step, left))
            with tile.block(*loop.facts, stream=self.stream_along(loop)):
                self.declare(loop.own, loop.body)
                self.begin_step(loop)
                self.run(loop.body)
            tile.axes.pop(loop.iname, None)

        is_even = reach == 1 or (is_known(loop.length) and loop.length % stride == 0)
        # A loop with long ones inside is written once. Only an innermost one gains from having a last step apart.
        has_last = not is_even and not has_long_loops(loop.body)
        covered = reach if is_even or has_last else 1
        wide = mine if is_known(mine) or stride == 1 else w.size("ahead", mine)
        steps = mine if stride == 1 else w.let(f"{loop.iname}_steps", quotient(wide + (stride - covered), stride))
        tag = loop.tag if is_known(steps) and loop.tag else self.serial_tag(loop)
        with w.loop(loop.iname if stride == 1 else f"{loop.iname}_step", steps, tag) as number:
            body(product(number, stride), slots, is_whole=is_even or has_last)
        done = product(steps, stride)
        if has_last and slots > 1 and self.ends_slot_by_slot:
            with w.loop(f"{loop.iname}_rest", quotient(wide - done + (step - 1), step), ROLLED) as number:
                body(done + product(number, step), 1, is_whole=False)
        elif has_last:
            with w.when(less(done, mine), "has_rest"):
                body(done, slots, is_whole=False)

    def length_of(self, loop: Loop) -> Expr:
        return self._size(loop.length)

    def _size(self, expr: Expr) -> Expr:
        return expr if is_known(expr) else self.tile.bind(expr)

    @contextmanager
    def own_accumulators(self, loop: Loop) -> Iterator[Sequence[Fold]]:
        """Let the block fold into new accumulators, with a copy for each lane and slot of *loop* if it has lanes.

        It yields their steps.
        """
        tile, steps, width = self.tile, dependence(loop, self.variables).folds, self.plan.lanes_of(loop)
        real = {name: tile.held[name] for step in steps for name in step.writes}
        tile.close()
        with self.along(loop) if width > 1 else tile.block():
            for name in sorted(real):
                axes = self._axes_for(name) | ({loop.iname} if width > 1 else set())
                held = tile.hold(f"{name}_{'lanes' if width > 1 else 'mine'}", real[name].dtype, axes)
                tile.held[name] = replace(held, scope=held.scope - {loop.iname})
            for step in steps:
                for target, value in zip(step.targets, step.neutral, strict=True):
                    tile.assign(target, value, self.mask if dependencies(value) else True)
        yield steps
        tile.held.update(real)

    @contextmanager
    def along(self, loop: Loop) -> Iterator[None]:
        """Open the axis of *loop* outside of the loop, to handle variables that have it."""
        self.tile.axes[loop.iname] = TileAxis(
            loop.iname, self.plan.slots_of(loop), self.plan.lanes_of(loop), 0, 0, None
        )
        with self.tile.block():
            yield
        del self.tile.axes[loop.iname]

    def fold(self, step: Fold) -> None:
        tile, operation, target = self.tile, step.operation, step.targets[0]
        tags, terms = self._tags(step), step.terms
        if isinstance(operation, Choosing) or operation.repeats_term:
            pairs = zip(terms, operation.dtypes, strict=True)
            terms = tuple(
                t if self._is_ready(t, dtype) else tile.let("term", t, dtype, self.mask, tags) for t, dtype in pairs
            )
        if index_of(target) or name_of(target) not in tile.held:  # each iteration has an element of its own
            assert isinstance(operation, Accumulation)
            tile.assign(target, operation.combine(target, terms[0]), self.mask, tags)
            return
        # Each place along these axes is a step of its own. A lane that has its own accumulator may see a term twice.
        held = tile.held[name_of(target)]
        passed = [axis for name, axis in tile.axes.items() if name not in held.scope]
        unreal = (a for a in passed if a.left is not None and not (a.iname in held.axes and operation.is_idempotent))
        mask = all_of(self.mask, *(axis.flag for axis in unreal))
        axes = frozenset(axis.iname for axis in passed) | tile.axes_of((step.targets, terms, mask))
        if isinstance(operation, Accumulation):
            value = operation.combine(target, terms[0])
            value = value if is_true(self.mask) else p.If(self.mask, Converted(held.dtype, value), target)
            value, real = tile.prepare(value), all_of(*(part for part in conjuncts(mask) if part is not self.mask))
            tile.put(target, value if is_true(real) else p.If(real, Converted(held.dtype, value), target), axes, tags)
        elif tile.wide_among(axes) or (operation.is_full and step.direction):
            wins = tile.temporary("wins", np.bool_, axes)
            tile.put(wins, all_of(mask, operation.wins(terms, step.targets, step.direction)))
            for field, term in zip(step.targets, terms, strict=True):
                is_flag = field is step.targets[-1] and not operation.is_full
                tile.put(field, p.LogicalOr((wins, field)) if is_flag else p.If(wins, term, field), axes)
        else:
            place = tile.each_slot(axes)
            with self.w.when(tile.bind(mask, place), "is_candidate"):
                self.merge(operation, tile.bind(step.targets, place), tile.bind(terms, place), step.direction)

    def _is_ready(self, term: Expr, dtype: np.dtype) -> bool:
        held = self.tile.held.get(term.name) if isinstance(term, p.Variable) else None
        return isinstance(term, np.bool_) or (held is not None and held.dtype == dtype)

    def merge(
        self, operation: FoldOperation, totals: Sequence[Expr], terms: Sequence[Expr], direction: int = 0
    ) -> None:
        """One step on scalars of the kernel. That of an arg-reduction is a call."""
        w = self.w
        if isinstance(operation, Accumulation):
            w.assign(totals[0], operation.combine(totals[0], terms[0]))
            return
        if operation.is_full:
            totals, terms = (*totals, w.let("found", True, np.bool_)), (*terms, 1)
        terms = [int(term) if isinstance(term, np.bool_) else term for term in terms]  # loopy's bounds check wants that
        kind: Any = "next" if direction > 0 else "step"
        function, w.callables = add_step(w.callables, operation.comparator, operation.types, w.kernel.target, kind)
        w.emit(lp.CallInstruction, tuple(map(by_address, totals)), function(*totals, *terms), name="keep")

    def result_of(self, step: Fold, axes: Axes) -> tuple[Fold, list[Held]]:
        """New variables for what a spread loop has added up, and the step that takes them into the real accumulator."""
        pairs = zip(step.targets, step.operation.dtypes, strict=True)
        names = [self.tile.temporary(f"{name_of(target)}_all", dtype, axes) for target, dtype in pairs]
        return step.of_partial(names), [self.tile.held[name.name] for name in names]
