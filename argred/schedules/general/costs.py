"""A rough model of time, which says along which loops neighbouring lanes or work-items should go."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from math import prod
from typing import NamedTuple

import pymbolic.primitives as p

from argred.dtypes import element_type
from argred.ir.expressions import Expr, dependencies, nodes
from argred.schedules.arithmetic import ceil_div, evaluate, is_known
from argred.schedules.general.dependence import dependence, reads_in
from argred.schedules.general.folds import Choosing, has_lanes
from argred.schedules.general.packing import worth_packing
from argred.schedules.general.scopes import dependents
from argred.schedules.general.tree import Fold, Loop, Node, Variables, When, index_of, loops_in, name_of, uses, walk
from argred.schedules.report import SEVERAL_KEYS


@dataclass(frozen=True)
class Prices:
    """What things cost on one kind of device, in vector instructions."""

    gather: int  # a vector whose elements lie apart
    combine: int  # the lanes of an accumulator, after their loop
    choose: int  # the same for an arg-reduction
    in_square: int  # a vector's share of loading and transposing a square
    launch: int  # the most work that one worker does sooner than another launch would
    registers: int  # the accumulators of 4 bytes that a tile may hold
    unrolled: int  # the instructions in one step of a tile
    cached: int  # the results for each row of a tile that a worker's cache holds


_WIDE_CPU = Prices(24, combine=30, choose=30, in_square=6, launch=300_000, registers=24, unrolled=256, cached=4096)
_NARROW_CPU = replace(_WIDE_CPU, gather=12, combine=25, choose=125, in_square=4, registers=9)
_GPU = Prices(32, combine=80, choose=80, in_square=0, launch=1500, registers=32, unrolled=320, cached=0)
NARROW = 8  # lanes. A CPU without longer vectors, such as one with AVX2 or NEON, has room for only 16 of these.
WARP = 32
SMALL_TEAM = 8  # the work-items whose neighbouring loads fill a sector of memory
SHORTEST_SQUARE = 5  # fewer columns are quicker one by one
SHORT_ROW = 1024  # bytes
_SHORT_FOR_WARP = 512  # a shorter loop may be better off with a small team
_PAST_END = 4  # a load that the end of its loop cuts short


class Estimate(NamedTuple):
    """The time of some nodes, if the loops *wide* among them are spread over the lanes."""

    time: int
    wide: frozenset[str] = frozenset()


class _Lanes(NamedTuple):
    """The loop along the lanes, the names that differ from lane to lane, and the reads that come from a copy."""

    loop: Loop
    moving: frozenset[str]
    packed: Mapping[Expr, object]
    inner: Loop | None = None  # an innermost loop that is long enough to go in squares
    is_cut: bool = False  # by the end of the loop, so that no whole vector can be loaded


@lru_cache(maxsize=1024)
def operations_in(node: Node) -> int:
    """The instructions of a statement or a test, without its loads."""
    ops = nodes(node.inputs, p.Sum | p.Product | p.Quotient | p.Power | p.Call | p.If | p.Comparison)
    is_selection = isinstance(node, Fold) and isinstance(node.operation, Choosing)
    return 1 + len(ops) + (1 + len(node.outputs)) * is_selection


def work(body: Sequence[Node], *, guesses: bool = True) -> int:
    """The operations that *body* makes in all. Without *guesses*, a loop of unknown length counts once."""

    def repeats(node: Node) -> int:
        return node.typical if isinstance(node, Loop) and (guesses or not node.is_guess) else 1

    return sum(repeats(node) * work(node.children, guesses=guesses) or operations_in(node) for node in body)


def has_long_loops(body: Sequence[Node]) -> bool:
    return not all(loop.is_tiny for loop in loops_in(body))


@lru_cache(maxsize=512)
def moving_with(loop: Loop) -> frozenset[str]:
    return dependents(loop.body, frozenset([loop.iname]))


@lru_cache(maxsize=512)
def ragged_in(loop: Loop) -> Loop | None:
    """An inner loop whose range changes with *loop*. Iterations that go through one together need the same range."""
    moving = moving_with(loop)
    return next((inner for inner in loops_in(loop.body) if inner.operands & moving), None)


def refuses_lanes(loop: Loop, variables: Variables) -> str | None:
    """Why a CPU's vectors cannot go along this loop, which is spreadable."""
    if ragged := ragged_in(loop):
        inner, outer = (variables.source_of(each.iname) for each in (ragged, loop))
        return f"the range of '{inner}' changes with '{outer}'. Give all the same range, and mask the rest"
    if not all(has_lanes(node.operation) for node, _ in walk(loop.body) if isinstance(node, Fold)):
        return SEVERAL_KEYS
    for name in sorted(uses(loop.body)):
        is_data = variables.is_array(name) or variables.is_scalar(name) or name in variables.sizes
        if is_data and not element_type(variables.dtype(name)).extremes:
            return f"a vector cannot hold '{name}', which is {variables.dtype(name)}. Keep its parts in real arrays"
    return None


@dataclass(frozen=True, eq=False)
class Model:
    """Estimates times on a device whose vectors, or warps, have *width* lanes."""

    kind: str
    width: int
    variables: Variables
    sizes: Mapping[str, int]

    @property
    def is_narrow(self) -> bool:
        return self.width <= NARROW

    @property
    def prices(self) -> Prices:
        return _GPU if self.kind == "gpu" else _NARROW_CPU if self.is_narrow else _WIDE_CPU

    def takes_lanes(self, loop: Loop) -> bool:
        return self.width > 1 and (self.kind == "gpu" or refuses_lanes(loop, self.variables) is None)

    def along(self, loop: Loop, facts: Sequence[Expr], *, may_pack: bool = True) -> int:
        """The time of *loop* with its iterations in the lanes."""
        packed = worth_packing(loop, facts, self.variables) if may_pack else {}
        copying = sum(prod(axis.typical for axis in axes) for axes in packed.values()) * self.prices.gather
        lanes, (steps, rest) = _Lanes(loop, moving_with(loop), packed), divmod(loop.typical, self.width)
        last = copying + self._in_lanes(loop.body, lanes._replace(is_cut=self.kind == "cpu")) if rest else 0
        return steps * (copying + self._in_lanes(loop.body, lanes)) + last

    def best(self, body: Sequence[Node], facts: Sequence[Expr]) -> Estimate:
        """The least time of *body* in one worker, or in one team."""
        time, wide = 0, frozenset[str]()
        for node in body:
            if not node.children:
                time += operations_in(node) + len(reads_in(node, self.variables))
                continue
            inner = self.best(node.children, [*facts, *getattr(node, "facts", ())])
            if isinstance(node, Loop):
                inner, shared = inner._replace(time=node.typical * (inner.time + 1)), dependence(node, self.variables)
                if shared.is_spreadable and self.takes_lanes(node):
                    combining = self._combining(shared.folds)
                    spread = self.along(node, facts, may_pack=self.kind == "cpu") + combining
                    if self.kind == "gpu" and node.typical < _SHORT_FOR_WARP:  # several teams share a warp
                        steps = ceil_div(node.typical, SMALL_TEAM)
                        alone = self.along(replace(node, typical=steps * WARP), facts, may_pack=False) + combining
                        spread = min(spread, alone * SMALL_TEAM // WARP)
                    inner = min(inner, Estimate(spread, frozenset([node.iname])), key=lambda option: option.time)
            time, wide = time + inner.time, wide | inner.wide
        return Estimate(time, wide)

    def _combining(self, folds: Sequence[Fold]) -> int:
        """The time after a spread loop. A GPU's team waits at a barrier even if it has nothing to combine."""
        prices = self.prices
        time = sum(prices.choose if isinstance(step.operation, Choosing) else prices.combine for step in folds)
        return time or prices.combine * (self.kind == "gpu")

    def _in_lanes(self, body: Sequence[Node], lanes: _Lanes) -> int:
        time = 0
        for node in body:
            if isinstance(node, Loop):
                is_shifted = not lanes.moving.isdisjoint(dependencies(node.start))
                inner = lanes._replace(moving=lanes.moving | {node.iname}) if is_shifted else lanes
                has_squares = (
                    self.kind == "cpu"
                    and node.typical >= SHORTEST_SQUARE
                    and not node.is_tiny
                    and not has_long_loops(node.body)
                )
                inner = inner._replace(inner=node if has_squares else None)
                time += node.typical * (self._in_lanes(node.body, inner) + 1)
                continue
            places = (*reads_in(node, self.variables), *node.outputs)
            time += operations_in(node) + sum(self._access(place, lanes) for place in places if index_of(place))
            time += self._in_lanes(node.body, lanes) if isinstance(node, When) else 0
        return time

    def _access(self, place: Expr, lanes: _Lanes) -> int:
        moving = dependencies(index_of(place)) & lanes.moving
        if not moving or place in lanes.packed:
            return 1
        is_direct = moving == {lanes.loop.iname} and name_of(place) not in lanes.loop.inner_own
        step = self.variables.stride(place, lanes.loop.iname) if is_direct else None
        can_pass_end = is_direct and self.variables.can_pass_end(place, lanes.loop.writes)
        if step is not None and is_known(step) and step == 1:
            return 1 if not lanes.is_cut else _PAST_END if can_pass_end else self.prices.gather
        if is_direct and lanes.inner and self.variables.crosses(place, lanes.loop, lanes.inner):
            squares, rest = divmod(lanes.inner.typical, self.width)
            # Each long row is a stream of its own, and a core cannot follow one for every lane.
            apart = evaluate((step or 0) * self.variables.dtype(name_of(place)).itemsize, self.sizes)
            square = self.prices.in_square * self.width * (2 if is_known(apart) and apart > SHORT_ROW else 1)
            last = square if rest >= SHORTEST_SQUARE and can_pass_end else self.prices.gather * rest
            return (squares * square + last) // lanes.inner.typical
        # A warp pays for the lines that it touches, and a CPU for each element.
        step = evaluate(step, self.sizes) if step is not None and self.kind == "gpu" else None
        return min(abs(step), self.prices.gather) if step is not None and is_known(step) else self.prices.gather
