"""Choose the tiles in registers: how many vectors or iterations of each loop a worker takes at once."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple

from argred.ir.expressions import Expr, dependencies
from argred.schedules.arithmetic import ceil_div
from argred.schedules.general.costs import (
    SMALL_TEAM,
    WARP,
    Model,
    has_long_loops,
    moving_with,
    operations_in,
    ragged_in,
    work,
)
from argred.schedules.general.dependence import accesses, dependence
from argred.schedules.general.folds import Choosing
from argred.schedules.general.packing import is_filling
from argred.schedules.general.plans import FAR, STREAM, LaunchPlan, footprint
from argred.schedules.general.tree import Fold, Loop, loops_of, name_of, walk, with_body

_SLOTS = 4  # along one loop of a tile
_MORE_SLOTS = 8  # where they cost no workers, or the loop inside only streams through memory
_LOADS = 16  # with so many places, a tile has enough under way without several steps of its hot loop
_STREAMS = 4  # with more at once, a core reads memory more slowly
_LONG = 4096  # a loop that is worth cutting into parts
_SHORTEST_CUT = 256  # the same in a launch that is heavy
_FEW_TERMS = 64  # the operands of a tile along one loop then stay in the first cache
_COOL = 64  # a loop with so many times less work than the hottest gets no tile


_FIRST, _IN_TURN, _LAST = range(3)


class _Claim(NamedTuple):
    """The *most* slots that are of use to a loop. Claims of one *rank* take turns."""

    most: int
    rank: int = _IN_TURN
    spares_memory: bool = False


@dataclass(frozen=True)
class Tiler:
    """Tiles the launches on a device that *enough* workers keep busy."""

    model: Model
    enough: int

    def with_slots(self, plan: LaunchPlan) -> LaunchPlan:
        """Give each hot loop a tile: the hottest first, as the others may share its outer loops."""
        rows = [with_body(row, plan.body) for row in plan.rows]
        paths = [
            [*rows, *loops_of(path), loop]
            for loop, path in walk(plan.body)
            if isinstance(loop, Loop) and not loop.is_tiny and not has_long_loops(loop.body) and not is_filling(loop)
        ]
        heat = [(prod(loop.typical for loop in path) * work(path[-1].body), path) for path in paths or [rows] if path]
        for amount, path in sorted(heat, key=lambda pair: -pair[0]):
            if amount * _COOL >= max(other for other, _ in heat):
                plan = self._tile(plan, path)
        return plan

    def _tile(self, plan: LaunchPlan, path: Sequence[Loop]) -> LaunchPlan:
        """Double the slots of the loops *path*, of which the last is hot, while the registers last."""
        hot = path[-1]
        loads = {use.place for use in accesses(hot.body, self.model.variables) if hot.iname in dependencies(use.index)}
        names = {loop.iname for loop in path if not loop.is_independent and not loop.is_tiny}
        once, is_cpu = [load for load in loads if names <= dependencies(load)], self.model.kind == "cpu"
        claims = dict(self._claims(plan, path, loads, is_read_once=bool(once)))
        slots = {**dict.fromkeys((loop.iname for loop in path), 1), **plan.slots}
        # Each slot of the loops around is then a stream from memory. Those of the outermost loop are the longest.
        has_streams = is_cpu and hot.iname in plan.wide and any(footprint(load, path) >= FAR for load in once)

        if has_streams and self.model.is_narrow and plan.rows and claims.keys() == {hot} and hot.typical >= _LONG:
            row = path[len(plan.rows) - 1]
            if row.iname not in plan.slots and not ragged_in(row):  # one stream alone stays below memory's speed
                claims[row] = _Claim(2)

        def turn(loop: Loop) -> tuple[int, ...]:
            claim = claims[loop]
            return (path.index(loop),) if has_streams else (claim.rank, slots[loop.iname], not claim.spares_memory)

        while claims:
            loop = min(claims, key=turn)
            wider = {**slots, loop.iname: min(2 * slots[loop.iname], claims[loop].most, self._steps(plan, loop))}
            around = prod(wider[other.iname] for other in path[:-1])
            fits = wider != slots and self._fits(path, wider) and not (has_streams and around > _STREAMS)
            fits = fits and (claims[loop].rank < _LAST or around * wider[hot.iname] <= _LOADS)
            if fits and loop in path[: len(plan.rows)]:
                fits = self._leaves_workers(replace(plan, slots=wider), path, is_read_once=bool(once))
            if fits:
                slots = wider
            else:
                del claims[loop]
        for loop in (loop for loop in path if loop.iname not in plan.slots):  # 5 steps make 2 tiles, so 3 slots will do
            steps = self._steps(plan, loop)
            slots[loop.iname] = ceil_div(steps, ceil_div(steps, slots[loop.iname]))
        is_stream = is_cpu and any(footprint(load, path) >= STREAM for load in loads)
        return replace(plan, slots=slots, streams=plan.streams | {hot.iname} if is_stream else plan.streams)

    def _steps(self, plan: LaunchPlan, loop: Loop) -> int:
        lanes = SMALL_TEAM if self.model.kind == "gpu" and not plan.has_wide_rows else self.model.width
        return ceil_div(loop.typical, lanes if loop.iname in plan.wide else 1)

    def _fits(self, path: Sequence[Loop], slots: Mapping[str, int]) -> bool:
        """Do the accumulators of this tile fit into the registers, and does the code stay short?"""
        hot, prices = path[-1], self.model.prices
        steps = [node for node, _ in walk(hot.body) if isinstance(node, Fold)]
        fields = {pair for step in steps for pair in zip(step.targets, step.operation.dtypes, strict=True)}
        registers = sum(
            ceil_div(dtype.itemsize, 4)
            * prod(slots[loop.iname] for loop in path if loop is hot or name_of(target) in moving_with(loop))
            for target, dtype in fields
        )
        places = prod(slots[loop.iname] for loop in path)
        code = sum(operations_in(n) * prod(loop.typical for loop in loops_of(path)) for n, path in walk(hot.body))
        # A selection waits for its comparison anyway, so a plain row of them loses little if some are spilled.
        may_spill = self.model.is_narrow and _selects(hot) and any(slots[loop.iname] == places for loop in path)
        return max(registers, places) <= prices.registers * (1 + may_spill) and code * places <= prices.unrolled

    def _claims(
        self, plan: LaunchPlan, path: Sequence[Loop], loads: set[Expr], *, is_read_once: bool
    ) -> Iterator[tuple[Loop, _Claim]]:
        hot, rows = path[-1], path[: len(plan.rows)]
        for loop in sorted(path, key=lambda loop: loop.iname not in plan.wide):
            is_free = loop in rows or dependence(loop, self.model.variables).is_spreadable
            if loop.iname in plan.slots or not is_free or ragged_in(loop):
                continue
            shared = [footprint(load, path) for load in loads if moving_with(loop).isdisjoint(dependencies(load))]
            spares_memory = max(shared, default=0) >= STREAM
            rank = _LAST if loop is hot else _IN_TURN
            if self.model.kind == "gpu":
                if shared:
                    yield loop, _Claim(_SLOTS if loop in (hot, *rows) else _MORE_SLOTS, spares_memory=spares_memory)
                elif loop is hot and (loop.iname in plan.wide or is_read_once):  # loads that overlap
                    yield loop, _Claim(_SLOTS, rank)
            elif loop.iname not in plan.wide:
                if shared:
                    yield loop, _Claim(_SLOTS, rank, spares_memory)
            elif not self.jumps(hot, loop):  # else each lane is a stream through memory already
                most = _SLOTS if shared or loop is hot else _MORE_SLOTS
                if self.model.is_narrow and loop is not hot:
                    # A tile along one loop loads straight into its instructions. Any other needs spare registers.
                    most, rank = 2 * most, rank if _selects(hot) or hot.typical > _FEW_TERMS else _FIRST
                yield loop, _Claim(most, rank, spares_memory)

    def jumps(self, hot: Loop, wide: Loop) -> bool:
        """Does *hot* touch memory in which the neighbours along *wide* lie far apart?"""
        variables = self.model.variables
        moving = [use for use in accesses(hot.body, variables) if wide.iname in dependencies(use.index)]
        far = (use for use in moving if use.name not in wide.inner_own)
        return any(type(variables.stride(use.place, wide.iname)) is not int for use in far)

    def _leaves_workers(self, plan: LaunchPlan, path: Sequence[Loop], *, is_read_once: bool) -> bool:
        """Are there enough tiles of rows, with what a team or a cut into parts can add?"""
        inner = [loop for loop in path[len(plan.rows) :] if dependence(loop, self.model.variables).is_spreadable]
        is_gpu, is_outermost = self.model.kind == "gpu", bool(inner) and inner[0] is path[len(plan.rows)]
        if is_outermost and plan.may_be_cut and inner[0].typical >= _LONG:
            return True
        if is_outermost and is_gpu and plan.is_heavy and (not plan.may_be_cut or inner[0].typical >= _SHORTEST_CUT):
            return True
        # Where each element serves once, a tile of rows is not worth the larger teams.
        shared = [loop for loop in inner if loop.iname in plan.wide and not is_read_once] or inner
        team = min(plan.steps_of(shared[0]) // 4, WARP) if is_gpu and inner else 1
        return plan.jobs * max(team, 1) >= self.enough


def _selects(loop: Loop) -> bool:
    return any(isinstance(node, Fold) and isinstance(node.operation, Choosing) for node, _ in walk(loop.body))
