"""A launch on a CPU: each core takes a run of the tiles of rows, and the lanes of its vectors go along one loop."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pymbolic.primitives as p

from argred.compat.c_vectors import WideAccess
from argred.ir.expressions import Converted, Expr, all_of, dependencies, is_true, negate, substitute, truth
from argred.schedules.arithmetic import ceil_div, product, quotient
from argred.schedules.general.costs import SHORTEST_SQUARE, has_long_loops, work
from argred.schedules.general.dependence import accesses
from argred.schedules.general.folds import Accumulation, FoldOperation
from argred.schedules.general.packing import is_filling
from argred.schedules.general.places import Held, Place, TileAxis, lane_type
from argred.schedules.general.scopes import dependents
from argred.schedules.general.transposing import copy_square, in_squares
from argred.schedules.general.tree import Assign, Fold, Loop, loops_in, name_of, with_body
from argred.schedules.general.workers import Worker
from argred.schedules.writer import LANEWISE, ROLLED

_MANY_SLOTS = 4
_REUSED = 512  # operations for each element of a copy


class CpuWorker(Worker):
    ends_slot_by_slot = True

    def write(self) -> None:
        w, groups = self.w, self.plan.groups
        loops = (*(with_body(row, self.plan.body) for row in self.plan.rows), *loops_in(self.plan.body))
        self.wide_loops = {loop.iname: loop for loop in loops if loop.iname in self.plan.wide}
        self.done: set[str] = set()  # the loops that are being written in squares
        with (
            w.hardware("group", groups, "g.0") as self.group,
            w.my_block("job", product(*self.tile_counts), self.group, groups) as job,
        ):
            self.run_job(job, interleaved=False)

    def iterate(self, loop: Loop, worker: Expr = 0, workers: int = 1) -> None:
        wide = self.tile.wide_among(self.tile.axes)
        if wide is None or is_true(wide.is_whole) or wide.slots < _MANY_SLOTS or not self._loads_runs(loop, wide):
            self._iterate(loop, wide)
            return
        # A compiler would test for a whole vector at each load.
        self.tile.close()
        with self.w.when(wide.is_whole, "is_whole"), self.tile.block():
            self.tile.axes[wide.iname] = replace(wide, fills_vector=True)
            self._iterate(loop, self.tile.axes[wide.iname])
        self.tile.axes[wide.iname] = wide
        with self.w.when(negate(wide.is_whole), "is_cut"), self.tile.block():
            self._iterate(loop, wide)

    def _loads_runs(self, loop: Loop, wide: TileAxis) -> bool:
        """Is this an innermost loop that loads neighbouring elements of the kernel's arrays into the lanes?"""
        if loop.is_tiny or has_long_loops(loop.body) or is_filling(loop):
            return False
        far = (use.place for use in accesses(loop.body, self.variables) if use.name not in self.tile.held)
        steps = [self.variables.stride(place, wide.iname) for place in far if wide.iname in dependencies(place)]
        return bool(steps) and all(type(step) is int and step == 1 for step in steps)

    def _iterate(self, loop: Loop, wide: TileAxis | None) -> None:
        if wide is None or not is_true(self.mask) or loop.iname in self.done or self.plan.slots_of(loop) > 1:
            super().iterate(loop)
            return
        self.done.add(loop.iname)
        around = self.wide_loops[wide.iname]
        if not is_filling(loop):
            runs = in_squares(loop, around, wide.width, self.tile.facts, self.variables)
            self.done.update([runs.iname])
            for axis in self.tile.axes:
                self.moving[axis] |= dependents(runs.body, self.moving[axis])
            super().iterate(runs)
        elif isinstance(copy := loop.body[0], Assign) and self._gains_from_squares(copy, around, loop):
            self._copy_in_squares(loop, copy, wide)
        else:
            with self.tile.rolled():
                super().iterate(loop)
        self.done.remove(loop.iname)

    def _gains_from_squares(self, copy: Assign, wide: Loop, loop: Loop) -> bool:
        """Squares take long to compile, so a copy whose elements serve many times over goes without."""
        ends = [end for end in (copy.target, copy.value) if isinstance(end, p.Subscript)]
        far = [end for end in ends if name_of(end) not in self.tile.held]
        if len(ends) != 2 or len(far) != 1 or loop.typical < SHORTEST_SQUARE or loop.is_tiny:
            return False
        is_packing = loop in loops_in(wide.body)
        is_slight = is_packing and work(wide.body) > _REUSED * loop.typical
        return not is_slight and self.variables.crosses(far[0], wide, loop)

    def _copy_in_squares(self, loop: Loop, copy: Assign, wide: TileAxis) -> None:
        """Write a copy between memory and the lanes: whole squares, and then the rest."""
        w, tile, width = self.w, self.tile, wide.width
        tile.close()
        length = w.let(f"{loop.iname}_length", tile.bind(loop.length))
        done = product(quotient(length, width, 32), width)
        may_pass = name_of(copy.target) in tile.held and self.variables.can_pass_end(copy.value, tile.written)
        # Only if the rows lie evenly apart is the first or the last of them nearest to the buffer's end.
        may_pass = may_pass and self.variables.stride(copy.value, wide.iname) is not None
        if may_pass:
            done = p.If(self._has_last_square(loop, copy.value, wide, length - done), length, done)
        squared = tile.temporary(f"{loop.iname}_done", w.index_dtype, frozenset())
        w.assign(tile.bind(squared), done)
        with w.loop(f"{loop.iname}_square", ceil_div(tile.bind(squared), width, 32), ROLLED) as square:
            first = w.let(loop.iname, tile.bind(loop.start) + square * width, w.index_dtype)
            left = w.let(f"{loop.iname}_left", length - square * width) if may_pass else None
            copy_square(tile, copy, loop.iname, first, wide, left)
        with tile.rolled():
            super().iterate(replace(loop, start=loop.start + squared, length=loop.length - squared))

    def _has_last_square(self, loop: Loop, read: Expr, wide: TileAxis, rest: Expr) -> Expr:
        """Is the *rest* of a copy worth a square, and does that end inside the buffer for every row of the tile?"""
        w, tile = self.w, self.tile
        room = substitute(self.variables.has_room(read, wide.width), {loop.iname: loop.start + loop.length - 1})
        fits = w.let("has_room", p.Comparison(rest, ">=", SHORTEST_SQUARE), np.bool_)
        place = tile.each_slot(tile.axes_of(room))
        ends = (tile.bind(room, place._replace(lane=lane)) for lane in (0, wide.width - 1))
        w.assign(fits, all_of(fits, *ends))
        tile.close()
        return fits

    def is_spread(self, loop: Loop) -> bool:
        return loop.iname in self.plan.wide

    def scratch_layout(self) -> dict[str, Any]:
        return {"before": ((self.group,), (self.busy_groups(1),))}

    def stream_along(self, loop: Loop) -> Loop | None:
        if loop.is_tiny:
            return self.tile.stream
        return loop if loop.iname in self.plan.streams else None

    def serial_tag(self, loop: Loop) -> Any:
        is_tiled = bool(self.tile.axes) or self.is_spread(loop)
        return super().serial_tag(loop) or (ROLLED if is_tiled else None)

    def spread(self, loop: Loop) -> None:
        with self.own_accumulators(loop) as steps:
            self.iterate(loop)
            results = [self._combine_lanes(loop, step) for step in steps]
        self.run(results)

    def _combine_lanes(self, loop: Loop, step: Fold) -> Fold:
        """Fold the slots of an accumulator into the first, and then its halves into each other."""
        w, tile, operation, width = self.w, self.tile, step.operation, self.plan.width
        fields = [tile.held[name_of(target)] for target in step.targets]
        outer = frozenset(axis for held in fields for axis in held.axes) - {loop.iname}
        (last, results), place, slots = self.result_of(step, outer), tile.each_slot(outer), self.plan.slots_of(loop)

        def vectors(slot: Expr) -> list[Expr]:
            here = Place({**place.slots, loop.iname: slot} if slots > 1 else place.slots)
            return [held.at(here) for held in fields]

        if slots > 1:
            with w.loop("slot", slots - 1, "unr_hint") as slot:
                self._compete(operation, fields, vectors(0), vectors(0), vectors(slot + 1), width)
        wider = vectors(0)
        while (width := width // 2) > 1:
            halves = [w.vectors("folded", lane_type(held.dtype), (), width)[0] for held in fields]
            self._compete(operation, fields, halves, wider, [_lane(vector, width) for vector in wider], width)
            wider = halves
        totals = [held.at(place) for held in results]
        w.assign_all(totals, _read(fields, wider, 0))
        self.merge(operation, totals, _read(fields, wider, 1))
        return last

    def _compete(
        self,
        operation: FoldOperation,
        fields: Sequence[Held],
        out: list[Expr],
        a: list[Expr],
        b: list[Expr],
        width: int,
    ) -> None:
        """``out = operation(a, b)`` in *width* lanes."""
        w, tags = self.w, frozenset([WideAccess()])
        if not isinstance(operation, Accumulation):
            wins = w.vectors("wins", np.int32, (), width)
            with w.loop("lane", width, LANEWISE) as lane:
                condition = operation.wins(_read(fields, b, lane), _read(fields, a, lane), 0)
                w.assign(wins[lane], p.If(condition, 1, 0), tags=tags)
        for held, target, old, new in zip(fields, out, a, b, strict=True):
            with w.loop("lane", width, LANEWISE) as lane:
                if isinstance(operation, Accumulation):
                    value = operation.combine(*_read([held, held], [old, new], lane))
                    value = p.If(truth(value), 1, 0) if held.dtype.kind == "b" else value
                else:
                    value = p.If(truth(wins[lane]), _lane(new, lane), _lane(old, lane))
                w.assign(_lane(target, lane), value, tags=tags)


def _lane(first: Expr, lane: Expr) -> Expr:
    *slots, start = first.index_tuple
    return first.aggregate[(*slots, start + lane)]


def _read(fields: Sequence[Held], vectors: Sequence[Expr], lane: Expr) -> list[Expr]:
    elements = zip(fields, (_lane(vector, lane) for vector in vectors), strict=True)
    return [Converted(held.dtype, element) if held.dtype.kind == "b" else element for held, element in elements]
