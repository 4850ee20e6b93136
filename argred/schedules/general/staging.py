"""Cut a tree into launches, each with enough parallel loops around it to keep the device busy."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
import pymbolic.primitives as p

from argred.compat import domains
from argred.compat.targets import has_host_code
from argred.ir.expressions import Expr, dependencies, substitute, transform, truth
from argred.schedules.arithmetic import evaluate, is_known
from argred.schedules.general import splitting
from argred.schedules.general.costs import has_long_loops, work
from argred.schedules.general.dependence import dependence
from argred.schedules.general.planning import LaunchPlanner
from argred.schedules.general.plans import LaunchPlan
from argred.schedules.general.rewrites import part_around
from argred.schedules.general.scopes import exposed
from argred.schedules.general.splitting import array_over, counted, offsets
from argred.schedules.general.tree import (
    Assign,
    Body,
    Loop,
    Node,
    Variables,
    When,
    exchanged,
    loops_in,
    mapped,
    name_of,
    renamed,
    signed,
    uses,
    writes,
)

Rows = tuple[Loop, ...]
_TILED_PART = 32  # the fewest iterations that pay for a copy of a tile's rows
_UPDATE = 2  # a GPU's update of a copy takes as long as clearing and merging so many elements
_FEW_SCALARS = 8
_HEAVY = 4096  # operations, beside which storing a result costs nothing
_UNKNOWN_LENGTH = 64  # stands for an axis of an accumulator for which there is no hint


@dataclass(frozen=True)
class HostLoop:
    """A sequential loop around launches. Only its range counts, which is affine in the sizes but for being empty."""

    loop: Loop
    stages: tuple[Stage, ...]


@dataclass(frozen=True)
class _Draft:
    """A launch whose temporaries have no place yet."""

    rows: Rows
    body: Body


Stage = Any  # a HostLoop, or a launch: first a _Draft, and then a LaunchPlan


def launches_in(stages: Sequence[Stage], around: Rows = ()) -> Iterator[tuple[Any, Rows]]:
    """Each launch, with the host's loops around it."""
    for stage in stages:
        if isinstance(stage, HostLoop):
            yield from launches_in(stage.stages, (*around, stage.loop))
        else:
            yield stage, around


def stage_tree(body: Body, planner: LaunchPlanner) -> list[Stage]:
    """The plans for *body*, and the host's loops around them."""
    stager = _Stager(planner)
    stages = stager.arrange(body, ())
    return _each_launch(stages, _Passing(stages, stager).finish)


def host_can_count(loop: Loop, around: Collection[str], variables: Variables) -> bool:
    """Can loopy's host code run this loop, inside its loops *around*?"""
    if not has_host_code(variables.kernel.target):
        return False
    is_known_there = loop.operands <= variables.sizes.union(around)
    return is_known_there and all(domains.interval("@", e) is not None for e in (loop.start, signed(loop.length)))


def _each_launch(stages: Sequence[Stage], change: Callable[[Any], Any]) -> list[Stage]:
    """The stages with ``change(launch)`` for each launch, and without those for which that is *None*."""
    new = (
        HostLoop(s.loop, tuple(_each_launch(s.stages, change))) if isinstance(s, HostLoop) else change(s)
        for s in stages
    )
    return [stage for stage in new if stage is not None]


class _Stager:
    def __init__(self, planner: LaunchPlanner) -> None:
        self.planner, self.variables = planner, planner.variables
        #: For each temporary, the rows that have a copy of their own.
        self.homes: dict[str, Rows] = {}
        self.settled: set[str] = set()  # loops that are as short as cutting makes them
        self.halved: set[str] = set()
        #: For each of the host's loops, the temporaries that live at least as long as one of its steps.
        self.on_host: dict[str, frozenset[str]] = {}

    def arrange(self, body: Body, rows: Rows) -> list[Stage]:
        """The launches that run *body* in the parallel loops *rows*.

        This ends, because a cut leaves only loops that are parallel, innermost, settled or halved.
        """
        while len(body) == 1 and isinstance(row := body[0], Loop) and self._suits_rows(row, rows):
            rows, body = (*rows, row), row.body
            self.homes.update(dict.fromkeys(row.own, rows))
        # What passes from one launch to the next needs an array with an element for each row.
        if not (all(map(self._is_sized, rows)) and self.planner.is_starved(self.planner.plan(rows, body))):
            return [_Draft(rows, body)]
        stages: list[Stage] = []
        small: list[Node] = []
        waiting = deque(body)
        while waiting:
            node = waiting.popleft()
            plan = self.planner.plan(rows, (node,)) if node.children else None
            if plan is None or not (self.planner.is_starved(plan) or getattr(node, "is_independent", False)):
                small.append(node)
            elif isinstance(node, Loop) and not rows and self._holds_scatter(node):
                waiting.extendleft(reversed(self._with_array_copies(exchanged(node)) or [node]))
            elif launches := self._launches_of(node, rows):
                later, first = part_around([node], small[::-1])
                if (repeating := self._each_repeating(first[::-1], node, launches)) is not None:
                    stages += repeating
                else:
                    stores = [other for other in small if any(map(self.variables.is_array, other.writes))]
                    later, first = part_around([node, *stores], small[::-1])
                    stages += [_Draft(rows, tuple(first[::-1])), *launches]
                    small = later[::-1]
            elif pieces := self._cut(node, rows, plan):
                waiting.extendleft(reversed(pieces))
            else:
                small.append(node)
        return stages + [_Draft(rows, tuple(small))] * bool(small)

    def _each_repeating(self, setting: Sequence[Node], node: Node, launches: list[Stage]) -> list[Stage] | None:
        """The *launches* of *node*, if each can set for itself the few scalars that would else take a launch."""
        if not setting:
            return launches
        names = writes(setting)
        is_cheap = len(setting) <= _FEW_SCALARS and all(isinstance(statement, Assign) for statement in setting)
        if not (is_cheap and all(map(self.variables.is_scalar, names)) and node.writes.isdisjoint(uses(setting))):
            return None
        if names & exposed(setting, self.variables) or not all(isinstance(stage, _Draft) for stage in launches):
            return None
        if any(names & row.operands for draft in launches for row in draft.rows):
            return None
        new = {name: self.variables.like(p.Variable(name), "again") for name in sorted(names)}
        return [_Draft(renamed(d.rows, new), renamed((*setting, *d.body), new)) for d in launches]  # type: ignore[arg-type]

    def _holds_scatter(self, loop: Loop) -> bool:
        """Is this a few rows around a long loop that updates arrays? Copies of those can only serve all rows."""
        inner = loop.body[0]
        if len(loop.body) > 1 or not isinstance(inner, Loop) or loop.own or inner.tag or not self._is_sized(inner):
            return False
        shared, is_few = dependence(inner, self.variables), loop.typical < min(self.planner.enough // 3, inner.typical)
        is_open = is_few and bool(shared.scatters) and not shared.carried and inner.iname not in self.settled
        return is_open and self._is_parallel(loop, ())

    def _is_sized(self, loop: Loop) -> bool:
        return loop.operands <= self.variables.sizes

    def _is_parallel(self, loop: Loop, rows: Rows) -> bool:
        """Are the iterations independent, and the same for all rows?"""
        is_ragged = any(self.homes.get(name) for name in loop.operands) or loop.operands & {r.iname for r in rows}
        return not is_ragged and dependence(loop, self.variables).is_parallel

    def _suits_rows(self, loop: Loop, rows: Rows) -> bool:
        if not rows and self._holds_scatter(loop):
            return False
        # A core would divide to find its place for every few vectors.
        has_enough = prod(row.typical for row in rows) >= 8 * self.planner.enough
        stays_inside = not self.planner.is_gpu and has_enough and not has_long_loops(loop.body)
        return not stays_inside and self._is_parallel(loop, rows)

    def _launches_of(self, node: Node, rows: Rows) -> list[Stage] | None:
        """The launches of a loop that is parallel, or whose steps are long enough for the host to count them."""
        if not isinstance(node, Loop):
            return None
        if self._is_parallel(node, rows):
            self.homes.update(dict.fromkeys(node.own, (*rows, node)))
            return self.arrange(node.body, (*rows, node))
        if dependence(node, self.variables).is_spreadable or not host_can_count(node, self.on_host, self.variables):
            return None
        homes = dict(self.homes)
        self.homes.update(dict.fromkeys(node.own, rows))
        self.on_host[node.iname] = frozenset(self.homes)
        stages = self.arrange(node.body, rows)
        gains = any(len(draft.rows) > len(rows) for draft, _ in launches_in(stages))
        is_long = self.planner.is_starved(self.planner.plan(rows, node.body))
        if gains and is_long:
            return [HostLoop(node, tuple(stages))]
        self.homes = homes
        del self.on_host[node.iname]
        return None

    def _cut(self, node: Node, rows: Rows, plan: LaunchPlan) -> list[Node] | None:
        """Other nodes that do the same, and of which some are parallel loops."""
        if isinstance(node, When):
            return self._without_branch(node, rows)
        if not isinstance(node, Loop) or node.iname in self.settled or node.tag is not None:
            return None
        shared, count = dependence(node, self.variables), self.planner.count_parts(plan)
        if not shared.is_spreadable:
            may_halve = self._is_sized(node) and node.iname not in self.halved
            pieces = splitting.into_halves(node, rows, self.variables) if may_halve else None
            self.halved.update(loop.iname for loop in (node, *(pieces or ())) if isinstance(loop, Loop))
            pieces = pieces or (None if shared.carried or rows else self._with_array_copies(node))
        elif self._is_sized(node) and has_long_loops(node.body) and self._keeps_each(node, plan, count):
            pieces = splitting.into_iterations(node, rows, self.variables)
        else:
            count = min(count, node.typical)
            pieces = splitting.into_parts(
                node, counted(node, "part", count, count, self.variables), rows, self.variables
            )
            self.settled.update(loop.iname for loop in (node, *pieces[1:]) if isinstance(loop, Loop))
        for piece in pieces or ():  # new accumulators that stand beside a loop belong to the rows
            self.homes.update({name: rows for name in piece.writes if name not in self.homes and not piece.children})
        return pieces

    def _keeps_each(self, loop: Loop, plan: LaunchPlan, parts: int) -> bool:
        """Should each iteration be a row? If they are few, the loops inside them have to be shared as well."""
        if self.planner.is_gpu:
            has_tiles = plan.has_wide_rows and plan.is_tiled and plan.is_deep and loop.typical >= _TILED_PART * parts
            return loop.typical < 4 * self.planner.enough and not has_tiles
        return loop.typical < parts or (not plan.rows and work(loop.body) >= _HEAVY)

    def _with_array_copies(self, loop: Loop) -> list[Node] | None:
        self.settled.add(loop.iname)
        shapes = [self.variables[name_of(step.targets[0])].shape for step in dependence(loop, self.variables).scatters]
        for shape in shapes:
            if not shape or not isinstance(shape, tuple) or None in shape or dependencies(shape) - self.variables.sizes:
                return None
        hinted = [[evaluate(length, self.planner.model.sizes) for length in shape] for shape in shapes]
        lengths = [[max(n, 1) if is_known(n) else _UNKNOWN_LENGTH for n in shape] for shape in hinted]
        size = sum(map(prod, lengths))
        # Each copy has to be cleared and merged. A GPU does that in parallel, but waits for each update of a part.
        worth = work([loop]) * _UPDATE // size if self.planner.is_gpu else work([loop]) // (4 * size)
        count = min(self.planner.enough, splitting.MAX_COPIED // size, worth, loop.typical)
        return (
            splitting.with_array_copies(loop, count, lengths, self.variables, interleaved=self.planner.is_gpu)
            if count > 1
            else None
        )

    def _without_branch(self, branch: When, rows: Rows) -> list[Node] | None:
        """The nodes of *branch*, each under its condition. A loop then has no iterations where that is false."""
        flag = self.variables.add("is_taken", np.bool_)
        guarded = [
            replace(node, length=p.If(flag, node.length, 0), is_exact=False)
            if isinstance(node, Loop)
            else When(flag, (node,))
            for node in branch.body
        ]
        self.homes[flag.name] = rows
        return (
            [Assign(flag, truth(branch.condition)), *guarded] if any(isinstance(n, Loop) for n in branch.body) else None
        )


class _Passing:
    """Puts the temporaries that pass from one launch to another into arrays, with an element for each row."""

    def __init__(self, stages: Sequence[Stage], stager: _Stager) -> None:
        homes, planner, variables = stager.homes, stager.planner, stager.variables
        self.homes, self.planner = homes, planner
        drafts = list(launches_in(stages))
        needed = (exposed(d.body, variables).union(*(row.operands for row in d.rows)) for d, _ in drafts)
        self.kept: dict[str, Expr] = {}
        for name in sorted(filter(variables.is_scalar, set().union(*needed))):
            rows = homes.get(name, ())
            self.kept[name] = array_over(p.Variable(name), "kept", rows, variables)[offsets(rows) or (0,)]
        users = Counter(name for draft, _ in drafts for name in uses(draft.body))
        self.widened: dict[str, Expr] = {}
        self.rows_last: set[str] = set()  # the arrays of which lanes read neighbouring rows' elements
        for draft, around in drafts:
            for name in sorted(filter(variables.is_array, uses(draft.body) & homes.keys() - self.widened.keys())):
                outlasts = any(name in stager.on_host[loop.iname] for loop in around)
                if users[name] > 1 or outlasts or homes[name] != draft.rows or not draft.rows:
                    busiest = max((d for d, _ in drafts if name in uses(d.body)), key=lambda d: work(d.body))
                    plan = planner.plan(busiest.rows, busiest.body, is_final=True)
                    if plan.wide.intersection(row.iname for row in homes[name]):
                        self.rows_last.add(name)
                    shape = self._ordered(name, [row.length for row in homes[name]], variables[name].shape)
                    self.widened[name] = variables.like(p.Variable(name), "kept", shape)

    def finish(self, draft: _Draft) -> LaunchPlan | None:
        """The plan for a launch, unless it only sets scalars that no other one reads."""
        variables, used = self.planner.variables, uses(draft.body)
        if all(variables.is_scalar(name) and name not in self.kept for name in writes(draft.body)):
            return None
        passed = sorted(used & self.kept.keys())
        stores = [Assign(self.kept[name], p.Variable(name)) for name in passed if name in writes(draft.body)]
        unset = exposed([*draft.body, *stores], variables)
        loads = [Assign(p.Variable(name), self.kept[name]) for name in passed if name in unset]
        body = (*loads, *mapped(draft.body, lambda expr: transform(expr, self._widen)), *stores)
        rows = []
        for row in draft.rows:
            start, length = substitute(row.inputs, self.kept)
            rows.append(replace(row, start=start, length=length, body=(), own=row.own & used - self.widened.keys()))
        inames = [loop.iname for loop in (*rows, *loops_in(body))]
        assert len(set(inames)) == len(inames), "two loops of one name would share their part of the plan"
        return self.planner.plan(rows, body, is_final=True)

    def _widen(self, node: Expr) -> Expr | None:
        if not (isinstance(node, p.Subscript) and name_of(node) in self.widened):
            return None
        index = transform(node.index_tuple, self._widen)
        return self.widened[name_of(node)][self._ordered(name_of(node), offsets(self.homes[name_of(node)]), index)]

    def _ordered(self, name: str, rows: Sequence[Expr], own: Sequence[Expr]) -> tuple[Expr, ...]:
        return (*own, *rows) if name in self.rows_last else (*rows, *own)
