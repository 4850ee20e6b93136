"""A launch on a GPU: a team of work-items for each tile of rows.

The members of a team share its spread loops. Each computes the scalars between those for itself, and only the first
stores into memory there. Barriers stand wherever one member may touch what another has written or still reads.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import reduce
from itertools import groupby
from math import prod
from typing import Any, NamedTuple

import loopy as lp
import numpy as np
import pymbolic.primitives as p

from argred.codegen import Opaque, OpaqueCount
from argred.compat.names import flatten
from argred.ir.expressions import Converted, Expr, all_of, is_true, less, minimum, nodes
from argred.schedules.arithmetic import bits_for, ceil_div, product
from argred.schedules.general.costs import has_long_loops
from argred.schedules.general.places import Place
from argred.schedules.general.tree import Fold, Loop, Node, loops_in, name_of, signed, uses, writes
from argred.schedules.general.workers import Worker
from argred.schedules.teams import Team, work_items
from argred.schedules.writer import ROLLED

_RADIX = 8  # the results that a member folds in one round


class _Touch(NamedTuple):
    """A use of an array in memory."""

    name: str
    is_write: bool
    by_leader: bool

    def clashes_with(self, other: _Touch) -> bool:
        return (
            self.name == other.name and (self.is_write or other.is_write) and not (self.by_leader and other.by_leader)
        )


class GpuWorker(Worker):
    is_together = False  # does the whole team run the statements that are being written?
    is_working: Expr = True  # a team that is not only meets the others at the barriers

    def write(self) -> None:
        w, plan = self.w, self.plan
        teams = plan.group_size // plan.team
        self.pool: dict[tuple[np.dtype, int], Expr] = {}
        self.touched: set[_Touch] = set()  # since the last barrier
        with work_items(w, plan.groups, plan.group_size) as (self.group, item):
            self.team = Team.join(w, plan.group_size, item, bits_for(plan.team), rows_first=plan.has_wide_rows)
            jobs = w.size("jobs", product(*self.tile_counts))
            first = w.size("first_job", product(self.group, teams))
            if plan.team == 1:
                with w.interleaved("job", jobs, w.size("my_job", first + item), plan.groups * teams) as job:
                    self.run_job(job, interleaved=True)
                return
            self.is_together = True
            # The count is the same for the whole group, and 0 for a group without a job.
            with w.loop("turn", ceil_div(jobs - minimum(first, jobs), plan.groups * teams), ROLLED) as turn:
                job = first + product(turn, plan.groups * teams)
                if teams > 1:
                    job = w.size("my_job", job + self.team.slot)
                    # A spare team repeats the last job without its stores, unless it would race with those.
                    has_job = w.let("has_job", less(job, jobs), np.bool_)
                    in_place = plan.updates_in_place(self.variables)
                    self.is_working, self.tile.may_store = (has_job, True) if in_place else (True, has_job)
                    job = minimum(job, jobs - 1)
                self.run_job(w.size("job", job), interleaved=True)
                self._meet()

    def is_spread(self, loop: Loop) -> bool:
        return loop.iname in self.plan.shared

    def scratch_layout(self) -> dict[str, Any]:
        plan = self.plan
        teams = plan.group_size // plan.team
        groups = self.busy_groups(teams)
        if not self.is_together:
            return {"before": ((self.group,), (groups,)), "after": ((self.team.item,), (plan.group_size,))}
        if plan.has_wide_rows:
            return {"before": ((self.group,), (groups,)), "after": ((self.team.slot,), (teams,))}
        return {"before": ((self.group, self.team.slot), (groups, teams))}

    def serial_tag(self, loop: Loop) -> Any:
        if self.is_together or has_long_loops(loop.body):
            return super().serial_tag(loop) or ROLLED
        slots = self.plan.slots_of(loop) * np.prod([axis.slots for axis in self.tile.axes.values()], dtype=int)
        return super().serial_tag(loop) or f"unr_hint.{max(8 // int(slots), 1 if self.is_spread(loop) else 2)}"

    def length_of(self, loop: Loop) -> Expr:
        length, w = super().length_of(loop), self.w
        is_plain = loop.operands <= self.variables.sizes and not nodes(signed(loop.length), p.If | p.Min | p.Max)
        if is_plain or w.index_dtype != np.int32:
            return length
        name = "argred_length" if isinstance(w.kernel.target, lp.CudaTarget) else "argred_count"
        return w.function(OpaqueCount(name))(Converted(w.index_dtype, length))

    def begin_step(self, loop: Loop) -> None:
        """Start all loads of an innermost step at once. NVIDIA's compiler would wait for each in turn."""
        if self.tile.axes and is_true(self.mask) and not has_long_loops(loop.body):
            self.tile.load_ahead(loop.body, loop.writes)

    def _meet(self) -> None:
        """Wait for the group. As :meth:`Team.meet` says, this has to end the body of what holds barriers."""
        self.tile.close()
        memory = "global" if self.touched else "local"
        self.w.emit(lp.BarrierInstruction, synchronization_kind="local", mem_kind=memory, name="meet")
        self.touched = set()

    def _touch(self, nodes: Sequence[Node], *, by_leader: bool = False) -> None:
        """Wait for the others, if *nodes* could get in the way of what they did since the last barrier."""
        changing = {name for name in writes(self.plan.body) - _own_inside(nodes) if self._is_in_memory(name)}
        new = {_Touch(name, name in writes(nodes), by_leader) for name in uses(nodes) & changing}
        if any(a.clashes_with(b) for a in new for b in self.touched):
            self._meet()
        self.touched |= new

    def _is_in_memory(self, name: str) -> bool:
        held = self.tile.held.get(name)
        return self.variables.is_array(name) and (held is None or bool(held.before))

    @contextmanager
    def _apart(self) -> Iterator[None]:
        self.is_together = False
        yield
        self.is_together = True

    @contextmanager
    def _only_if(self, condition: Expr, name: str) -> Iterator[None]:
        self.tile.close()
        with self.w.when(self._opaque(condition), name), self.tile.block():
            yield

    def _opaque(self, condition: Expr) -> Expr:
        if is_true(condition) or not isinstance(self.w.kernel.target, lp.OpenCLTarget):
            return condition
        return self.w.function(Opaque("argred_opaque"))(p.If(condition, 1, 0))

    def run(self, body: Sequence[Node]) -> None:
        if not self.is_together:
            super().run(body)
            return
        for role, members in groupby(body, self._role):
            nodes = list(members)
            if role in ("leader", "each"):
                self._run_alone(nodes, by_leader=role == "leader")
                continue
            for node in nodes:
                if role == "around" and self.touched:  # it may run no barrier at all
                    self._meet()
                self.run_node(node)
        if body is not self.plan.body:
            self._meet()

    def _role(self, node: Node) -> str:
        """Is this a spread loop, or *around* one? If neither, does *each* member run it, or only the *leader*?"""
        if isinstance(node, Loop) and self.is_spread(node):
            return "spread"
        if any(map(self.is_spread, loops_in([node]))):
            return "around"
        return "leader" if any(map(self._is_in_memory, node.writes - _own_inside([node]))) else "each"

    def _run_alone(self, nodes: Sequence[Node], *, by_leader: bool) -> None:
        self._touch(nodes, by_leader=by_leader)
        runs = all_of(self.is_working, not by_leader or less(self.team.worker, 1))
        with self._apart(), self._only_if(runs, "is_leader" if by_leader else "is_working"):
            self.run(nodes)
        for name in sorted(writes(nodes) - _own_inside(nodes) if by_leader else ()):
            if not self._is_in_memory(name):
                self._broadcast(name)

    def _broadcast(self, name: str) -> None:
        """Give all members the first one's value of a private variable."""
        w, held = self.w, self.tile.held[name]
        (shared,), place = self._shared([held.dtype]), self.tile.each_slot(frozenset(held.axes))
        with ExitStack() as loops:
            value = held.at(place, [loops.enter_context(w.loop("element", n)) for n in self.variables[name].shape])
            w.assign(shared[self.team.item], value)
            w.local_barrier()
            w.assign(value, shared[self._member(0)])
            w.local_barrier()

    def _member(self, number: Expr) -> Expr:
        """The work-item that is this member of the team."""
        return self.team.item + product(number - self.team.worker, self.team.spacing)

    def _shared(self, dtypes: Sequence[np.dtype], slots: int = 1) -> list[Expr]:
        """For each of the types, an array in local memory with so many *slots* for each work-item.

        All reductions use the same ones in turn.
        """
        w, length = self.w, slots * self.plan.group_size
        keys = [(dtype, list(dtypes[:k]).count(dtype)) for k, dtype in enumerate(dtypes)]
        for key in keys:
            if key not in self.pool:
                self.pool[key] = w.temporary("shared", key[0], (length,), address_space=lp.AddressSpace.LOCAL)
            array: Any = w.temporaries[self.pool[key].name]
            w.temporaries[array.name] = array.copy(shape=max(array.shape, (length,)))
        return [self.pool[key] for key in keys]

    def spread(self, loop: Loop) -> None:
        self._touch([loop])
        with self._apart():
            with self.own_accumulators(loop) as steps:
                with self._only_if(self.is_working, "is_working"):
                    self.iterate(loop, self.team.worker, self.plan.team)
                results = [self._combine_across_team(step) for step in steps]
            with self._only_if(self.is_working if results else True, "is_working"):
                self.run(results)

    def _combine_across_team(self, step: Fold) -> Fold:
        """Give every member what all have added up. Ever fewer of them fold a few results each."""
        w, tile, team = self.w, self.tile, self.team
        fields = [tile.held[name_of(target)] for target in step.targets]
        axes = frozenset(axis for held in fields for axis in held.axes)
        last, results = self.result_of(step, axes)
        # If local memory has room for all slots, they go through each round together. Else each has its own rounds.
        batch = [axis for axis in tile.axes.values() if axis.iname in axes and axis.slots > 1]
        batch = batch if prod(axis.slots for axis in batch) <= self.plan.exchanged_slots else []
        shared = self._shared(step.operation.dtypes, prod(axis.slots for axis in batch))
        outside = frozenset() if batch else axes

        def exchanged(place: Place, item: Expr) -> list[Expr]:
            slot = reduce(lambda outer, axis: outer * axis.slots + place.slots[axis.iname], batch, 0)
            return [array[flatten(slot * self.plan.group_size + item)] for array in shared]

        def fold(first: Expr, count: int, distance: int) -> tuple[list[Expr], Place]:
            place = tile.each_slot(axes)
            totals = [held.at(place) for held in results]
            w.assign_all(totals, exchanged(place, first))
            if count > 1:
                with w.loop("other", count - 1, "unr_hint") as other:
                    partner = first + product(other + 1, distance, team.spacing)
                    self.merge(step.operation, totals, exchanged(place, partner))
            return totals, place

        def meet() -> None:
            tile.each_slot(outside)
            w.local_barrier()

        place, count = tile.each_slot(axes), self.plan.team
        w.assign_all(exchanged(place, team.item), [held.at(place) for held in fields])
        meet()
        while count > _RADIX // 2:
            count //= _RADIX
            with w.when(self._opaque(less(team.worker, count)), "folds"), w.without_barriers():
                totals, place = fold(team.item, _RADIX, count)
                w.assign_all(exchanged(place, team.item), totals)
                tile.each_slot(outside)
            meet()
        fold(w.small("member", self._member(0)), count, 1)
        meet()
        tile.close()
        return last


def _own_inside(nodes: Sequence[Node]) -> frozenset[str]:
    return frozenset().union(*(loop.own for loop in loops_in(nodes)))
