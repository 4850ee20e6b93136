"""Decide how one launch uses the device: its lanes, its register tiles, its teams and its grid."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from math import prod
from operator import or_

import numpy as np

from argred.ir.expressions import Expr, dependencies
from argred.schedules.arithmetic import bits_for, ceil_div, clamp, evaluate, is_known
from argred.schedules.general.costs import WARP, Estimate, Model, has_long_loops, operations_in, ragged_in, work
from argred.schedules.general.dependence import accesses, dependence
from argred.schedules.general.packing import is_filling, packed, worth_packing
from argred.schedules.general.scopes import dependents
from argred.schedules.general.splitting import MAX_KEPT
from argred.schedules.general.strips import in_strips, is_descent
from argred.schedules.general.tree import (
    Body,
    Fold,
    Loop,
    Node,
    Variables,
    loops_in,
    loops_of,
    reads,
    walk,
    with_body,
    writes,
)
from argred.schedules.table import Machine

_MAX_SLOTS = 4  # along one loop of a tile
_STREAM_SLOTS = 8  # along a CPU's rows, where the loop inside them only streams through memory
_STRIP_SLOTS = 2
_GROUP_SIZE, _UNIT_ITEMS = 256, 2048  # work-items in a GPU's group, and in one of its compute units
_STREAM = 1 << 19  # the elements that no core's cache holds
_FAR = 1 << 22  # the elements that come from memory each time
_CACHE = 1 << 24  # the bytes that a GPU's last cache is sure to keep
_LOCAL_BYTES = 44 << 10  # for one group. NVIDIA's compiler takes a few of its 48 KiB for itself
_LONG = 4096  # a loop that is worth cutting into parts


@dataclass(frozen=True)
class LaunchPlan:
    """One launch. Its workers share out the iterations of the parallel loops *rows*, and run *body* for each.

    A CPU's lanes, or a GPU's neighbouring work-items, go along the loops *wide*. If that is a row, it is the last.
    A worker takes as many vectors or iterations of a loop at once as *slots* says. On a GPU, a worker is a team of
    *team* work-items, which share the loops *shared* and exchange up to *exchanged_slots* results at once.
    On a CPU, the loops *streams* ask for their memory ahead.
    """

    rows: tuple[Loop, ...]
    body: Body
    time: int
    wide: frozenset[str]
    width: int
    slots: Mapping[str, int] = field(default_factory=dict)
    streams: frozenset[str] = frozenset()
    shared: frozenset[str] = frozenset()
    team: int = 1
    exchanged_slots: int = 1
    group_size: int = 1
    groups: int = 1

    @property
    def has_wide_rows(self) -> bool:
        return bool(self.rows) and self.rows[-1].iname in self.wide

    def lanes_of(self, loop: Loop) -> int:
        return self.width if loop.iname in self.wide else 1

    def slots_of(self, loop: Loop) -> int:
        return self.slots.get(loop.iname, 1)

    def steps_of(self, loop: Loop) -> int:
        return ceil_div(loop.typical, self.slots_of(loop) * self.lanes_of(loop))

    @property
    def jobs(self) -> int:
        """The tiles of rows that there usually are."""
        return prod(map(self.steps_of, self.rows))

    def updates_in_place(self, variables: Variables) -> bool:
        return any(map(variables.is_array, reads(self.body) & writes(self.body) - self.own))

    @property
    def own(self) -> frozenset[str]:
        return frozenset().union(*(loop.own for loop in (*self.rows, *loops_in(self.body))))


class LaunchPlanner:
    """Plans the launches of one kernel."""

    def __init__(self, machine: Machine, variables: Variables, sizes: Mapping[str, int], lanes: int) -> None:
        self.machine, self.variables, self.is_gpu = machine, variables, machine.kind == "gpu"
        self.model = Model(machine.kind, WARP if self.is_gpu else lanes, variables, sizes)
        self.prices = self.model.prices

    @property
    def enough(self) -> int:
        """The cores' jobs, or the work-items, that keep the device busy."""
        return self.machine.units * (_GROUP_SIZE if self.is_gpu else 3)

    def is_starved(self, plan: LaunchPlan) -> bool:
        """Has this launch too few workers, and work enough to pay for more launches?"""
        workers = plan.jobs * plan.team
        each = plan.time / (max(workers // WARP, 1) if self.is_gpu else 1)
        return workers < self.enough and each > self.prices.launch

    def count_parts(self, plan: LaunchPlan) -> int:
        """Into how many parts to cut the one loop of a launch that is starved."""
        if not self.is_gpu:
            return int(clamp(plan.time * 4 // self.prices.launch, 2, ceil_div(8 * self.machine.units, plan.jobs)))
        items = plan.jobs * min(plan.team, _GROUP_SIZE)
        worth = plan.time * 16 // (self.prices.launch * max(items // WARP, 1))
        return int(clamp(worth, 2, ceil_div(self.machine.units * _UNIT_ITEMS, items)))

    def plan(self, rows: Sequence[Loop], body: Body) -> LaunchPlan:
        facts = [fact for row in rows for fact in row.facts]
        plan = self._with_copies(self._with_lanes(tuple(rows), body, facts), facts)
        plan = self._in_strips(plan) or self._with_slots(plan)
        if not self.is_gpu:
            most = min(plan.jobs, 16 * self.machine.units, self._most_workers(plan))
            return replace(plan, groups=int(clamp(plan.time * 8 // self.prices.launch, 1, most)))
        plan = self._with_teams(plan)
        groups = ceil_div(min(plan.jobs, self._most_workers(plan)), plan.group_size // plan.team)
        return replace(plan, groups=min(groups, self.machine.units * 4 * _UNIT_ITEMS // plan.group_size))

    def _most_workers(self, plan: LaunchPlan) -> int:
        """How many workers can have arrays of their own."""
        shapes = (self.variables[name].shape for name in plan.own)
        lengths = ([evaluate(length, self.model.sizes) for length in shape] for shape in shapes if shape)
        tile = prod(plan.slots_of(row) * plan.lanes_of(row) for row in plan.rows)
        return max(
            MAX_KEPT // max(tile * sum(prod(filter(is_known, shape)) for shape in lengths), 1), self.machine.units
        )

    def _with_lanes(self, rows: tuple[Loop, ...], body: Body, facts: Sequence[Expr]) -> LaunchPlan:
        """Put the lanes where they cost least: along a row, or along loops inside."""
        count, inside = prod(row.typical for row in rows), self.model.best(body, facts)
        options = [(inside._replace(time=count * inside.time), rows)]
        for row in reversed(rows):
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
        if self.is_gpu or not plan.has_wide_rows or plan.rows[-1].typical < _MAX_SLOTS * plan.width * 4:
            return None
        row, hot = with_body(plan.rows[-1], plan.body), max(plan.body, key=lambda node: work([node]))
        if not (isinstance(hot, Loop) and is_descent(hot)) or self._jumps(hot, row):
            return None
        names = {loop.iname for loop in (*plan.rows, hot) if not loop.is_independent}
        streams = [use.place for use in accesses(hot.body, self.variables) if names <= dependencies(use.index)]
        if not any(_footprint(place, [*plan.rows, hot]) >= _FAR for place in streams):
            return None
        if (result := in_strips(row, self.variables)) is None:
            return None
        strips, across = result
        rows = (*(replace(outer, own=frozenset()) for outer in plan.rows[:-1]), strips)
        if any(map(self.variables.is_array, plan.own - row.inner_own)):
            return None
        slots = {loop.iname: _STRIP_SLOTS for loop in across if has_long_loops(loop.body)}
        return replace(plan, rows=rows, body=strips.body, wide=frozenset(loop.iname for loop in across), slots=slots)

    def _with_slots(self, plan: LaunchPlan) -> LaunchPlan:
        """Give each hot loop a tile in registers: the hottest first, as the others may share its outer loops."""
        rows = [with_body(row, plan.body) for row in plan.rows]
        paths = [
            [*rows, *loops_of(path), loop]
            for loop, path in walk(plan.body)
            if isinstance(loop, Loop) and not loop.is_tiny and not has_long_loops(loop.body) and not is_filling(loop)
        ]
        heat = [(prod(loop.typical for loop in path) * work(path[-1].body), path) for path in paths or [rows] if path]
        for amount, path in sorted(heat, key=lambda pair: -pair[0]):
            if amount * 64 >= max(other for other, _ in heat):
                plan = self._tile(plan, path)
        return plan

    def _tile(self, plan: LaunchPlan, path: Sequence[Loop]) -> LaunchPlan:
        """Double the slots of the loops around a hot one in turn, while the registers last."""
        hot, row_names = path[-1], {row.iname for row in plan.rows}
        fields = {t: size for n, _ in walk(hot.body) if isinstance(n, Fold) for t, size in _register_counts(n)}
        steps = sum(operations_in(n) * prod(t.typical for t in loops_of(around)) for n, around in walk(hot.body))
        room = min(self.prices.registers // max(sum(fields.values()), 1), self.prices.unrolled // max(steps, 1))
        loads = {a.place for a in accesses(hot.body, self.variables) if hot.iname in dependencies(a.index)}
        limits: dict[Loop, int] = {}
        for loop in sorted(path, key=lambda loop: loop.iname not in plan.wide):
            is_free = loop.iname in row_names or dependence(loop, self.variables).is_spreadable
            if loop.iname in plan.slots or not is_free or ragged_in(loop):
                continue
            moving = dependents(loop.body, frozenset([loop.iname]))
            is_reused = any(moving.isdisjoint(dependencies(load)) for load in loads)
            if is_reused or (loop.iname in plan.wide and not self.is_gpu):  # a core overlaps several vectors' chains
                limits[loop] = _MAX_SLOTS
            if loop.iname in plan.wide and not (is_reused or loop is hot or self.is_gpu):
                limits[loop] = _STREAM_SLOTS
            if is_reused and self.is_gpu and loop.iname not in row_names and loop is not hot:
                limits[loop] = 2 * _MAX_SLOTS  # this costs no work-items
            if loop.iname in plan.wide and not self.is_gpu and self._jumps(hot, loop):
                limits[loop] = 1  # each lane is a stream through memory already
        if self.is_gpu and hot.iname in plan.wide:
            limits.setdefault(hot, _MAX_SLOTS)
        slots = {**dict.fromkeys((loop.iname for loop in path), 1), **plan.slots}
        can_cut = any(
            o.typical >= _LONG and dependence(o, self.variables).is_spreadable for o in path[len(plan.rows) :][:1]
        )
        while limits:
            loop = min(limits, key=lambda loop: slots[loop.iname])
            lanes = self.model.width if loop.iname in plan.wide else 1
            wider = {**slots, loop.iname: min(2 * slots[loop.iname], limits[loop], ceil_div(loop.typical, lanes))}
            fits = prod(wider[other.iname] for other in path) <= room
            leaves_jobs = loop.iname not in row_names or can_cut or self._fills(replace(plan, slots=wider), path)
            if wider != slots and fits and leaves_jobs:
                slots = wider
            else:
                del limits[loop]
        is_stream = not self.is_gpu and any(_footprint(load, path) >= _STREAM for load in loads)
        return replace(plan, slots=slots, streams=plan.streams | {hot.iname} if is_stream else plan.streams)

    def _jumps(self, hot: Loop, wide: Loop) -> bool:
        """Does *hot* touch memory in which the neighbours along *wide* lie far apart?"""
        own = wide.inner_own
        moving = [use for use in accesses(hot.body, self.variables) if wide.iname in dependencies(use.index)]
        return any(
            type(self.variables.stride(use.place, wide.iname)) is not int for use in moving if use.name not in own
        )

    def _fills(self, plan: LaunchPlan, path: Sequence[Loop]) -> bool:
        inner = (loop for loop in path[len(plan.rows) :] if dependence(loop, self.variables).is_spreadable)
        helpers = min(next((plan.steps_of(loop) // 4 for loop in inner), 1), WARP) if self.is_gpu else 1
        return plan.jobs * max(helpers, 1) >= self.enough

    def _with_teams(self, plan: LaunchPlan) -> LaunchPlan:
        """Give each job as many work-items as it takes to fill a GPU, and as its loops can occupy."""
        folded, passed = self._exchanged_bytes(plan)
        local_bytes = min(self.machine.local_bytes, _LOCAL_BYTES)
        max_group = 1 << (int(clamp(local_bytes // (folded + passed), 1, self.machine.max_group_size)).bit_length() - 1)
        group = min(_GROUP_SIZE, max_group)
        if plan.has_wide_rows:
            loops = list(self._outermost_spreadable(plan.body))
            is_tiled = any(count > 1 for count in plan.slots.values())
            wanted = self.machine.units * (_UNIT_ITEMS // 2 if is_tiled else _UNIT_ITEMS) // plan.jobs
        else:
            loops = [loop for loop in loops_in(plan.body) if loop.iname in plan.wide]
            is_tiled = any(count > 1 for name, count in plan.slots.items() if name not in plan.wide)
            wanted = max(self.machine.units * (_UNIT_ITEMS // 2 if is_tiled else _UNIT_ITEMS) // plan.jobs, WARP)
        if not loops:  # small groups give each compute unit some of a few jobs
            return replace(plan, group_size=min(group, max(1 << bits_for(plan.jobs // self.machine.units), WARP)))
        steps = plan.steps_of(max(loops, key=lambda loop: work([loop])))
        if plan.has_wide_rows:  # neighbouring work-items keep to neighbouring rows
            abreast = min(8, 1 << bits_for(plan.steps_of(plan.rows[-1])))
            most = min(steps // 2, min(2 * group, max_group) // abreast)
        else:
            # Rows that are read twice have to stay in the cache, so only a few may be under way at a time.
            for_cache = self.machine.units * _UNIT_ITEMS * self._reread_bytes(loops) // _CACHE
            is_large = plan.jobs < self.machine.units or for_cache > group
            wanted, most = max(wanted, for_cache), min(max(steps, 4), max_group if is_large else group, 2 * group)
        team = 1 << (int(clamp(wanted, 1, most)).bit_length() - 1)
        shared = frozenset(loop.iname for loop in loops)
        group = max(group, min(team * abreast, max_group)) if plan.has_wide_rows else group
        if team > 1 and not self._teams_keep_step(plan, shared):
            team = 1 if plan.has_wide_rows else max(team, min(WARP, group))
            group = group if plan.has_wide_rows else team
        group = max(team, min(group, team << bits_for(plan.jobs)))
        plan = replace(plan, exchanged_slots=(local_bytes // group - passed) // folded)
        return replace(plan, team=team, group_size=group, shared=shared if team > 1 else frozenset())

    def _exchanged_bytes(self, plan: LaunchPlan) -> tuple[int, int]:
        """The local memory that a work-item needs for the results of folds, and at most for other values."""
        steps = (node for node, _ in walk(plan.body) if isinstance(node, Fold))
        fields = reduce(or_, (Counter(step.operation.dtypes) for step in steps), Counter[np.dtype]())
        others = {self.variables.dtype(name) for name in writes(plan.body)} - fields.keys()
        return max(sum(dtype.itemsize for dtype in fields.elements()), 1), sum(dtype.itemsize for dtype in others)

    def _reread_bytes(self, loops: Sequence[Loop]) -> int:
        """The most that a job reads in one of the *loops*, of an array that a later one reads too."""
        arrays = [frozenset(filter(self.variables.is_array, loop.reads)) for loop in loops]
        pairs = (
            (loop, name) for k, loop in enumerate(loops) for later in arrays[k + 1 :] for name in arrays[k] & later
        )
        return max((loop.typical * self.variables.dtype(name).itemsize for loop, name in pairs), default=0)

    def _outermost_spreadable(self, body: Body) -> Iterator[Loop]:
        for node in body:
            if isinstance(node, Loop) and not node.is_tiny and dependence(node, self.variables).is_spreadable:
                yield node
            else:
                yield from self._outermost_spreadable(node.children)

    def _teams_keep_step(self, plan: LaunchPlan, shared: frozenset[str]) -> bool:
        """Can several teams be in one group? All must reach the same barriers, also one that computes nothing."""
        idle = writes(plan.body) if plan.updates_in_place(self.variables) else frozenset()
        moving = dependents(plan.body, frozenset(row.iname for row in plan.rows)) | idle
        around = (path for node, path in walk(plan.body) if isinstance(node, Loop) and node.iname in shared)
        return all(moving.isdisjoint(outer.operands) for path in around for outer in path)


def _register_counts(step: Fold) -> Iterator[tuple[Expr, int]]:
    return zip(step.targets, (ceil_div(dtype.itemsize, 4) for dtype in step.operation.dtypes), strict=True)


def _footprint(load: Expr, path: Sequence[Loop]) -> int:
    """How many elements *load* reads in the loops *path*. A loop that starts a part counts too."""
    return prod(loop.typical for loop in path if loop.is_independent or loop.iname in dependencies(load))
