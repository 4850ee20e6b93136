"""The best k of many short rows on a CPU, with a row in each lane.

Each lane keeps its best so far in order. A new element moves down all lanes' lists at once, without a branch, and
pushes on the entries that it beats. That is more work than a tree does, but no branch is ever mispredicted.
"""

from __future__ import annotations

from dataclasses import dataclass
from math import log

import numpy as np
import pymbolic.primitives as p

from argred.dtypes import element_type
from argred.ir.expressions import Converted, Expr, all_of, choose, less, maximum, minimum, negate, truth
from argred.ordering import Candidate
from argred.schedules.arithmetic import ceil_div, clamp, product, quotient
from argred.schedules.family.base import RowKernel, RowWriter
from argred.schedules.margins import prefetch
from argred.schedules.operand import Axis, CpuTile
from argred.schedules.tracker import same_width_integer, widened
from argred.schedules.writer import LANEWISE, ROLLED, Bindings

_MAX_K = 256  # the lists stay in the first cache
#: Cycles: to load and test one element of each lane, to pass one entry of the lists, and to enter a tree of the best.
_LOAD, _ENTRY, _TREE = 10, 3, 250
_AHEAD = 32  # elements of a row
_WIDE_STEP = 4  # a step of 16 lanes takes so many times those cycles, as measured on Zen 5


@dataclass(frozen=True)
class Insert(RowKernel):
    """Stores the best k of each row, best first. The last of the rows' axes has *width* rows at least."""

    width: int
    is_abreast: bool = False  # one load gives an element of each of them

    def work(self, length: int, k: int) -> float:
        """The most cycles for one row, which it takes if each element beats all before it."""
        return length * (_LOAD + _ENTRY * k) / self.width

    def suits(self, rows: int, length: int, k: int, units: int) -> bool:
        """Is this quicker than a tree for *rows* in any order, and not much slower for sorted ones?"""
        busy = min(length, k * self.width)  # until there, some lane takes almost every element
        usual = (
            length * (_ENTRY if self.is_abreast else _LOAD) + _ENTRY * k * busy * (1 + log(length / busy))
        ) / self.width
        usual *= _WIDE_STEP if self.width > 8 else 1
        read = length * (_LOAD if self.is_abreast else 0.5)  # a tree would take each element from a line of its own
        tree, sorted_tree = (read + _TREE * n * (1 + log(length / n)) for n in (k, min(length, 1024)))
        idle = max(units * self.width / rows, 1) if rows * length > 1 << 16 else 1
        return k <= _MAX_K and length < 1 << 30 and idle * usual < tree and self.work(length, k) < 2 * sorted_tree

    def plan(self, row_shape: tuple[int, ...], length: int, k: int, units: int) -> dict[str, int]:
        """The scalar arguments, for a CPU with *units* cores."""
        tuning, tiles = self.config.tuning, product(*row_shape[:-1], ceil_div(row_shape[-1], self.width))
        worth = int(tiles * self.width * self.work(length, k)) * 4 // tuning.group_bytes
        groups = clamp(worth, 1, min(tiles, units * tuning.groups_per_unit))
        return {"kept": k, "groups": groups, "opaque_zero": 0}

    def write(self, w: RowWriter) -> None:
        *outer, inner = w.ranges
        per_outer = ceil_div(inner.length, self.width)
        tiles = product(*(span.length for span in outer), per_outer)
        with w.grid_in_waves() as (group, _), w.my_block("tile", tiles, group, w.scalar("groups")) as tile:
            number = w.size("outer", quotient(tile, per_outer)) if outer else 0
            at, own = w.point(outer, number, {}), w.position("own", (tile - product(number, per_outer)) * self.width)
            first = w.position("first_row", minimum(own, inner.length - self.width))  # a last tile moves back
            lists = _Lists(w, self.width)
            with w.loop("e", w.length, ROLLED) as e:
                if self.is_abreast:
                    ahead = {w.problem.along.iname: w.size("ahead", e + _AHEAD), inner.iname: first}
                    prefetch(w, w.problem, at | ahead, inner.iname, self.width)
                along = Axis(w.problem.along.iname, 1, lambda _: e)
                elements = CpuTile(w, w.problem, at, [along, Axis(inner.iname, 1, lambda _: first, self.width)])
                lists.offer(*elements.evaluate(lists.dtype, lists.position_dtype, as_vectors=True), e)
            lists.store(at, first, own)


class _Lists:
    """For each lane, its best k values so far, and their positions. Where a candidate is lacking, that is -1."""

    def __init__(self, w: RowWriter, width: int) -> None:
        assert w.problem.by_position is not None
        self.w, self.width, self.comparator, self.k = w, width, w.problem.by_position, w.scalar("kept", np.int32)
        self.dtype = widened(element_type(w.problem.dtypes.value).lane)
        self.position_dtype = same_width_integer(self.dtype)
        self.entries = self._pair("kept", (_MAX_K,))

    def _pair(self, name: str, shape: tuple[int, ...] = ()) -> list[Expr]:
        w, dtypes = self.w, {"value": self.dtype, "position": self.position_dtype}
        return [w.vectors(f"{name}_{field}", dtype, shape, self.width) for field, dtype in dtypes.items()]

    def _copy(
        self, targets: list[Expr], place: tuple[Expr, ...], sources: list[Expr], origin: tuple[Expr, ...]
    ) -> None:
        with self.w.lanes(self.width) as lane:
            self.w.assign_all([x[place + lane] for x in targets], [x[origin + lane] for x in sources])

    def _decide(self, wins: Expr, new: list[Expr], old: list[Expr]) -> None:
        """Set *wins* to -1 in the lanes where *new* goes in front of *old*, and to 0 in the others."""
        with self.w.lanes(self.width, LANEWISE) as lane:
            (value, position), (other, other_position) = ([x[lane] for x in pair] for pair in (new, old))
            test = self.comparator.displaces(value, other, self.dtype, True, False)
            if self.w.may_skip:
                test = all_of(negate(less(position, 0)), p.LogicalOr((less(other_position, 0), test)))
            self.w.assign(wins[lane], p.If(test, -1, 0))

    def offer(self, values: Expr, flags: Expr | None, position: Expr) -> None:
        """Let ``values[0, 0]`` enter the lists. Their positions must rise from 0 by ones."""
        w, k, width = self.w, self.k, self.width
        new, old, carried = self._pair("new"), self._pair("old"), self._pair("carried")
        wins = w.vectors("wins", self.position_dtype, (), width)
        position = w.let("position", position, self.position_dtype)
        with w.lanes(width, LANEWISE) as (lane,):
            value = values[0, 0, lane]
            is_in = all_of(flags is None or truth(flags[0, 0, lane]), self.comparator.admits(value, self.dtype))
            w.assign_all([x[lane] for x in new], (value, choose(is_in, position, -1)))
        may_enter = w.let("may_enter", True, np.bool_)
        with w.when(less(k * width, position), "is_late"):  # earlier, the test would mostly pass
            self._copy(old, (), self.entries, (k - 1,))
            self._decide(wins, new, old)
            w.assign(may_enter, p.Comparison(w.or_of_lanes(wins, self.position_dtype, width), "!=", 0))
        with w.when(may_enter, "enters"):
            # What is carried down is the new element until it has found its place, and then the entry before.
            self._copy(carried, (), new, ())
            with w.loop("place", minimum(position, k), ROLLED) as place:
                self._copy(old, (), self.entries, (place,))
                self._decide(wins, new, old)
                # LLVM would see that an entry may stay, and make masked stores, which take AMD's CPUs long.
                target = w.small("target", place + w.scalar("opaque_zero", np.int32))
                with w.lanes(width) as lane:
                    moves = less(wins[lane], 0)
                    for entry, before, own in zip(self.entries, carried, old, strict=True):
                        w.assign(entry[(target, *lane)], p.If(moves, before[lane], own[lane]))
                        w.assign(before[lane], p.If(moves, own[lane], before[lane]))
            with w.when(less(position, k), "grows"):
                self._copy(self.entries, (position,), carried, ())

    def store(self, at: Bindings, first: Expr, own: Expr) -> None:
        """Store the lists of the rows from *own* on. The first lane has the row *first*."""
        w, width, iname = self.w, self.width, self.w.ranges[-1].iname
        dtypes = self.dtype, self.position_dtype
        values, positions = plain = [w.temporary("result", dtype, (_MAX_K * width,)) for dtype in dtypes]
        with w.loop("place", self.k) as place, w.lanes(width, LANEWISE) as (lane,):
            w.assign_all([x[place * width + lane] for x in plain], [x[place, lane] for x in self.entries])
        with w.loop("r", maximum(first + width - own, 0), ROLLED) as r, w.loop("place", self.k, ROLLED) as place:
            entry = w.small("entry", place * width + own - first + r)
            value = Converted(w.problem.dtypes.value, values[entry])
            w.store({**at, iname: own + r}, place, Candidate((value,), (positions[entry],), True))
