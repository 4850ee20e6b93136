"""Decide how one launch uses the device: first its lanes, then its copies, its tiles, its teams and its grid."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from math import prod

import numpy as np

from argred.ir.expressions import Expr, dependencies
from argred.schedules.arithmetic import ceil_div, clamp, evaluate, is_known
from argred.schedules.general.costs import NARROW, SHORT_ROW, WARP, Estimate, Model, has_long_loops, work
from argred.schedules.general.dependence import accesses
from argred.schedules.general.packing import packed, worth_packing
from argred.schedules.general.plans import FAR, STREAM, LaunchPlan, footprint
from argred.schedules.general.splitting import MAX_KEPT
from argred.schedules.general.strips import NARROWEST, in_strips, is_descent
from argred.schedules.general.teams import GROUP_SIZE, UNIT_ITEMS, with_teams
from argred.schedules.general.tiling import Tiler
from argred.schedules.general.tree import Body, Loop, Node, Variables, loops_in, loops_of, with_body
from argred.schedules.table import Machine

_PART_FILL = 2
_STRIP_SLOTS = 2
_CACHED = 1 << 20  # elements in all groups' own arrays. More would come from new pages in each call


class LaunchPlanner:
    """Plans the launches of one kernel."""

    def __init__(self, machine: Machine, variables: Variables, sizes: Mapping[str, int]) -> None:
        self.machine, self.variables, self.is_gpu = machine, variables, machine.kind == "gpu"
        lanes = machine.tuning("argmin", np.dtype(np.float32), "contiguous").lanes
        lanes = min(lanes, max(machine.native_lanes, NARROW))
        self.model = Model(machine.kind, WARP if self.is_gpu else lanes, variables, sizes)
        self.prices, self.tiler = self.model.prices, Tiler(self.model, self.enough)

    @property
    def enough(self) -> int:
        """The cores' jobs, or the work-items, that keep the device busy."""
        return self.machine.units * (GROUP_SIZE if self.is_gpu else 3)

    def is_starved(self, plan: LaunchPlan) -> bool:
        """Has this launch too few workers, and work enough to pay for more launches?"""
        workers = plan.jobs * plan.team
        each = plan.time / (max(workers // WARP, 1) if self.is_gpu else 1)
        return workers < self.enough and each > self.prices.launch

    def count_parts(self, plan: LaunchPlan) -> int:
        """Into how many parts to cut the one loop of a launch that is starved."""
        if not self.is_gpu:
            return int(clamp(plan.time * 4 // self.prices.launch, 2, ceil_div(8 * self.machine.units, plan.jobs)))
        if plan.has_wide_rows and plan.is_tiled and plan.is_deep:  # each part makes its own copy of the rows
            return max(ceil_div(_PART_FILL * self.enough, plan.jobs * plan.team), 2)
        items = plan.jobs * min(plan.team, GROUP_SIZE)
        worth = plan.time * 16 // (self.prices.launch * max(items // WARP, 1))
        return int(clamp(worth, 2, ceil_div(self.machine.units * UNIT_ITEMS, items)))

    def plan(self, rows: Sequence[Loop], body: Body, *, is_final: bool = False) -> LaunchPlan:
        """The plan for *body* in the parallel loops *rows*. Unless it *is_final*, it may count on a cut into parts."""
        facts = [fact for row in rows for fact in row.facts]
        plan = self._with_copies(self._with_lanes(tuple(rows), body, facts), facts)
        plan = replace(plan, may_be_cut=not is_final)
        plan = self._in_strips(plan) or self._within_budget(self.tiler.with_slots(plan))
        if not self.is_gpu:
            cached = self._most_rows(plan.rows, plan.body, _CACHED) // plan.rows_in_tile
            units = self.machine.units
            most = min(plan.jobs, clamp(cached, 2 * units, 16 * units), self._most_workers(plan))
            return replace(
                plan,
                rows_ahead=dict(self._rows_ahead(plan)),
                groups=int(clamp(plan.time * 8 // self.prices.launch, 1, most)),
            )
        plan = with_teams(plan, self.machine, self.variables)
        groups = ceil_div(min(plan.jobs, self._most_workers(plan)), plan.group_size // plan.team)
        return replace(plan, groups=min(groups, self.machine.units * 4 * UNIT_ITEMS // plan.group_size))

    def _rows_ahead(self, plan: LaunchPlan) -> Iterator[tuple[str, int]]:
        """The large arrays whose short rows go into a CPU's lanes. Its own prefetcher loses track among those."""
        for use in accesses(plan.body, self.variables):
            path = [*plan.rows, *loops_of(use.path)]
            wide = next((loop for loop in path if loop.iname in plan.wide), None)
            if wide is None or use.name in plan.own or footprint(use.place, path) < STREAM:
                continue
            step = self.variables.stride(use.place, wide.iname)
            size = evaluate((step or 0) * self.variables.dtype(use.name).itemsize, self.model.sizes)
            if step != 1 and is_known(size) and 0 < size <= SHORT_ROW:
                yield use.name, max(SHORT_ROW * 4 // size, plan.slots_of(wide) * plan.width)

    def _most_rows(self, rows: Sequence[Loop], body: Body, elements: int = MAX_KEPT) -> int:
        """How many rows can have arrays of their own at one time, with so many *elements* in all."""
        shapes = (self.variables[name].shape for loop in (*rows, *loops_in(body)) for name in loop.own)
        lengths = ([evaluate(length, self.model.sizes) for length in shape] for shape in shapes if shape)
        return elements // max(sum(prod(filter(is_known, shape)) for shape in lengths), 1)

    def _most_workers(self, plan: LaunchPlan) -> int:
        return max(self._most_rows(plan.rows, plan.body) // plan.rows_in_tile, self.machine.units)

    def _within_budget(self, plan: LaunchPlan) -> LaunchPlan:
        """Halve a tile of rows until each compute unit has room for one."""
        while plan.is_tiled and plan.rows_in_tile * self.machine.units > self._most_rows(plan.rows, plan.body):
            widest = max(plan.rows, key=plan.slots_of)
            plan = replace(plan, slots={**plan.slots, widest.iname: plan.slots_of(widest) // 2})
        return plan

    def _with_lanes(self, rows: tuple[Loop, ...], body: Body, facts: Sequence[Expr]) -> LaunchPlan:
        """Put the lanes where they cost least: along a row, or along loops inside."""
        count, inside = prod(row.typical for row in rows), self.model.best(body, facts)
        options = [(inside._replace(time=count * inside.time), rows)]
        has_room = self.is_gpu or self._most_rows(rows, body) >= self.model.width * self.machine.units
        for row in reversed(rows if has_room else ()):
            whole = replace(row, body=body, own=frozenset().union(*(other.own for other in rows)))
            if self.model.takes_lanes(whole):
                time = self.model.along(whole, facts) * count // row.typical
                options.append((Estimate(time, frozenset([row.iname])), (*(r for r in rows if r is not row), row)))
        (time, wide), rows = min(options, key=lambda option: option[0].time)
        return LaunchPlan(rows, body, time, wide, 1 if self.is_gpu else self.model.width)

    def _with_copies(self, plan: LaunchPlan, facts: Sequence[Expr]) -> LaunchPlan:
        def pack(loop: Loop, facts: Sequence[Expr]) -> Loop:
            return packed(loop, worth_packing(loop, facts, self.variables), self.variables)

        def visit(body: Body, facts: Sequence[Expr]) -> Iterator[Node]:
            for node in body:
                if isinstance(node, Loop) and node.iname in plan.wide:
                    yield pack(node, facts)
                else:
                    inner = visit(node.children, [*facts, *getattr(node, "facts", ())])
                    yield with_body(node, list(inner)) if node.children else node

        if plan.has_wide_rows:
            row = pack(with_body(plan.rows[-1], plan.body), facts)
            return replace(plan, rows=(*plan.rows[:-1], row), body=row.body)
        return plan if self.is_gpu else replace(plan, body=tuple(visit(plan.body, facts)))

    def _in_strips(self, plan: LaunchPlan) -> LaunchPlan | None:
        """The plan for a CPU whose lanes go down the columns of an array that they read once, from memory."""
        if self.is_gpu or not plan.has_wide_rows or plan.rows[-1].typical < NARROWEST:
            return None
        row, hot = with_body(plan.rows[-1], plan.body), max(plan.body, key=lambda node: work([node]))
        if not (isinstance(hot, Loop) and is_descent(hot)) or self.tiler.jumps(hot, row):
            return None
        names = {loop.iname for loop in (*plan.rows, hot) if not loop.is_independent}
        streams = [use.place for use in accesses(hot.body, self.variables) if names <= dependencies(use.index)]
        if not any(footprint(place, [*plan.rows, hot]) >= FAR for place in streams):
            return None
        wanted = ceil_div(self.enough, prod(outer.typical for outer in plan.rows[:-1]))
        if (result := in_strips(row, wanted, self.variables)) is None:
            return None
        strips, across = result
        rows = (*(replace(outer, own=frozenset()) for outer in plan.rows[:-1]), strips)
        if any(map(self.variables.is_array, plan.own - row.inner_own)):
            return None
        slots = {loop.iname: _STRIP_SLOTS for loop in across if has_long_loops(loop.body)}
        plan = replace(plan, streams=frozenset([hot.iname]))
        return replace(plan, rows=rows, body=strips.body, wide=frozenset(loop.iname for loop in across), slots=slots)
