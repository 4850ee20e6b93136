"""The nearest centre in a few dimensions, found on the grid of grid.py and proven there, in one kernel.

::

    for panel of points, which are in the lanes
        for tile of centres
            top = the least of the tile's scores, which takes one operation for each
            keep the best top with its tile, and the second best
        reach = the score beyond which a centre is surely farther than the best
        for point, with the centres in the lanes
            score its best tile again, and count what is within reach
            unless that is one centre, and no other tile has any: the exact form for all that are within reach
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pymbolic.primitives as p

from argred.codegen import BitCount
from argred.ir.expressions import Converted, Expr, all_of, choose, less, maximum, minimum
from argred.schedules.arithmetic import ceil_div, quotient
from argred.schedules.neighbours.base import SearchKernel, SearchWriter
from argred.schedules.neighbours.check import Check, flag_points
from argred.schedules.neighbours.cpu_pairs import add_products
from argred.schedules.neighbours.forms import sqrt
from argred.schedules.neighbours.grid import MOST_DIMENSIONS, NO_SCORE, RADIUS, GridRows
from argred.schedules.neighbours.keepers import TileShape
from argred.schedules.neighbours.lists import Heap, Ranking
from argred.schedules.writer import LANEWISE, ROLLED

#: The most by which a coordinate moves to the grid, in steps: 0.5, under 0.01 for float32's roundings, and a spare.
MOST_MOVE = 0.52

_FLOAT32, _INT32 = np.dtype(np.float32), np.dtype(np.int32)
_COUNTED = 256  # above any sum of the numbers of lanes
_STRETCH = 31  # tiles, which have a bit each in an int32


@dataclass(frozen=True)
class GridSearch(SearchKernel):
    """A group takes ``run`` points, and stores their results as the *check* does. It flags those that it leaves.

    The points of a panel that the grid does not settle share ``allowance`` keys in the exact form.
    """

    check: Check
    shape: TileShape
    most_move: float

    def write(self, w: SearchWriter) -> None:
        with w.hardware("group", w.scalar("groups"), "g.0") as group:
            first, size = w.size("first", group * w.scalar("run")), self.shape.panel
            count, panel = w.size("count", minimum(w.scalar("n") - first, w.scalar("run"))), _Panel(w, self)
            left = w.let("left", count, np.int32)
            with w.loop("panel", choose(less(0, panel.tiles), ceil_div(count, size), 0), ROLLED) as number:
                points = w.size("n_points", minimum(left, size))
                misses = panel.search(w.size("start", first + number * size), points)
                w.assign(left, left - points)
                w.leave_if(less(size // 2, misses))  # a finer filter will do better
            flag_points(w, left, lambda turn: first + count - left + turn)


class _Panel:
    """The search for one panel after the other. Its arrays have an entry for each *seat*."""

    def __init__(self, w: SearchWriter, recipe: GridSearch) -> None:
        self.w, self.recipe, self.shape, self.width = w, recipe, recipe.shape, recipe.shape.width
        self.grid, size = GridRows(w, self.width), recipe.shape.panel
        self.tiles = w.size("tiles", ceil_div(Converted(np.int64, self.grid.count), self.width))
        self.words = w.temporary("words", _INT32, (MOST_DIMENSIONS // 2 * size,))
        #: Half of each point's norm, or -1 if it is off the grid. The position of the winner is -1 if it is in doubt.
        self.halves, self.best, self.second, self.tickets, self.reaches, self.positions = (
            w.temporary(name, _INT32, (size,))
            for name in ("halves", "best", "second", "tickets", "reaches", "positions")
        )
        self.scale = w.let("scale", self.grid.scale, _FLOAT32)
        self.slack = w.let("slack", np.float32(4 * recipe.most_move) * sqrt(Converted(_FLOAT32, w.d)), _FLOAT32)

    def search(self, start: Expr, points: Expr) -> Expr:
        """Returns the number of points for which the grid was too coarse."""
        w = self.w
        with w.loop("v", self.shape.vectors, ROLLED) as v:
            self._snap(start, points, w.size("first", v * self.width))
        with w.loop("tile", self.tiles, ROLLED) as tile:
            self._offer(tile, self._tops(tile))
        with w.loop("v", self.shape.vectors, ROLLED) as v:
            self._prove(w.size("first", v * self.width))
        return self._report(start, points)

    def _vector(self, value: Callable[[Expr], Expr], name: str = "held") -> Expr:
        return self.w.computed(name, _INT32, self.width, value)

    def _held(self, array: Expr, first: Expr) -> Expr:
        return self._vector(lambda lane: array[first + lane])

    def _all(self, number: Expr) -> Expr:
        one = self.w.let("one", number, _INT32)
        return self._vector(lambda _: one, "all")

    def _snap(self, start: Expr, points: Expr, first: Expr) -> None:
        """The lanes past the end repeat the last point. One that is off the grid is taken for the origin."""
        w, width, scale = self.w, self.width, self.scale
        norms = self.grid.read(
            self.recipe.points, lambda seat, k: w.point_at(start + minimum(first + seat, points - 1), k)
        )
        lengths = w.computed("lengths", _FLOAT32, width, lambda lane: norms[lane] * scale * scale)

        def if_inside(value: Expr, other: Expr, lane: Expr) -> Expr:
            return p.If(less(lengths[lane], RADIUS * RADIUS), value, other)

        halves = self.grid.snap(lambda x, lane: if_inside(x * scale, 0, lane), self.words, first, self.shape.panel)
        w.store(self.halves, first, self._vector(lambda lane: if_inside(halves[lane], -1, lane)), width)
        for array, blank in ((self.best, NO_SCORE), (self.second, NO_SCORE), (self.tickets, 0)):
            w.store(array, first, self._all(blank), width)

    def _tops(self, tile: Expr) -> Expr:
        """The least score of the tile for each point."""
        w, shape, width, grid = self.w, self.shape, self.width, self.grid
        tops, start = w.vectors("tops", _INT32, (shape.vectors,), width), grid.start_of(tile)
        with w.loop("v", shape.vectors, "unr_hint") as v, w.lanes(width) as (lane,):
            w.assign(tops[v, lane], NO_SCORE)
        with w.loop("step", width // shape.rows, ROLLED) as step:
            first = w.size("first", start + step * shape.rows)
            sums = w.vectors("sums", _INT32, (shape.rows, shape.vectors), width)
            with shape.each_vector(w) as (r, v):
                half = self._all(grid.words[first + grid.pairs * width + r])
                with w.lanes(width) as (lane,):
                    w.assign(sums[r, v, lane], half[lane])
            with grid.each_pair() as pair:
                xs = w.vectors("xs", _INT32, (shape.vectors,), width)
                with w.loop("v", shape.vectors, "unr_hint") as v:
                    x = self._held(self.words, w.size("source", pair * shape.panel + v * width))
                    with w.lanes(width) as (lane,):
                        w.assign(xs[v, lane], x[lane])
                with w.loop("r", shape.rows, "unr_hint") as r:
                    c = self._all(grid.words[first + pair * width + r])
                    with w.loop("v", shape.vectors, "unr_hint") as v:
                        add_products(w, sums[r, v, 0], xs[v, 0], c[0])
            with shape.each_vector(w) as (r, v), w.lanes(width, LANEWISE) as (lane,):
                w.assign(tops[v, lane], minimum(sums[r, v, lane], tops[v, lane]))
        return tops

    def _offer(self, tile: Expr, tops: Expr) -> None:
        w, width, ticket = self.w, self.width, self._all(tile)
        with w.loop("v", self.shape.vectors, ROLLED) as v:  # or gcc would take the sums' registers for these arrays
            first, arrays = w.size("first", v * width), (self.second, self.tickets, self.best)
            second, tickets, best = (self._held(array, first) for array in arrays)
            news = [
                self._vector(lambda k: minimum(maximum(tops[v, k], best[k]), second[k])),
                self._vector(lambda k: p.If(less(tops[v, k], best[k]), ticket[k], tickets[k])),
                self._vector(lambda k: minimum(tops[v, k], best[k])),
            ]
            for array, new in zip(arrays, news, strict=True):
                w.store(array, first, new, width)

    def _scores(self, seat: Expr, tile: Expr) -> Expr:
        """Those of one point, with a centre in each lane."""
        w, grid, width, start = self.w, self.grid, self.width, self.grid.start_of(tile)
        scores = w.load("scores", grid.words[start + grid.pairs * width], _INT32, width)
        with grid.each_pair() as pair:
            x = self._all(self.words[pair * self.shape.panel + seat])
            add_products(w, scores[0], x[0], w.load("c", grid.words[start + pair * width], _INT32, width)[0])
        return scores

    def _reach(self, best: Expr, halves: Expr) -> Expr:
        """A point and a centre each move by a quarter of the slack at most. So a centre that is farther than the best
        by the whole slack is farther in truth. Half of a squared distance is a score plus *halves*, or up to 1 more."""
        w, slack = self.w, self.slack
        square = w.computed("square", _FLOAT32, self.width, lambda k: Converted(_FLOAT32, best[k] + halves[k] + 1) * 2)
        gap = w.computed("gap", _FLOAT32, self.width, lambda k: (sqrt(square[k]) + slack * np.float32(0.5)) * slack)
        return self._vector(lambda k: best[k] + Converted(_INT32, gap[k]) + 2, "reach")

    def _prove(self, first: Expr) -> None:
        """Find the winners of a vector of points in their tiles."""
        w, width = self.w, self.width
        best, second, tickets, halves = (
            self._held(x, first) for x in (self.best, self.second, self.tickets, self.halves)
        )
        reach, marks = self._reach(best, halves), w.vectors("marks", _INT32, (width,), width)
        w.store(self.reaches, first, reach, width)
        own_marks = self._vector(lambda lane: lane + _COUNTED)
        with w.loop("seat", width, ROLLED) as seat:
            scores, limit = (
                self._scores(first + seat, self.tickets[first + seat]),
                self._all(self.reaches[first + seat]),
            )
            with w.lanes(width, LANEWISE) as (lane,):
                w.assign(marks[seat, lane], p.If(less(limit[lane], scores[lane]), 0, own_marks[lane]))
        sums = w.sums_of_rows(marks, _INT32, width)

        def position(k: Expr) -> Expr:
            is_alone = all_of(less(sums[k], 2 * _COUNTED), less(reach[k], second[k]), less(-1, halves[k]))
            return p.If(is_alone, tickets[k] * width + sums[k] - _COUNTED, -1)

        w.store(self.positions, first, self._vector(position), width)

    def _key(self, row: Expr, j: Expr) -> Expr:
        return self.w.exact_sums(self.recipe.check.exact, row, j, with_norm=False)[0]

    def _report(self, start: Expr, points: Expr) -> Expr:
        w, doubtful = self.w, self.w.temporary("doubtful", _INT32, (self.shape.panel,))
        doubts, index = w.let("doubts", 0, np.int32), lambda seat: w.element("index", np.int64, start + seat, 0)
        with w.loop("seat", points, ROLLED) as seat:
            position = w.size("position", self.positions[seat])
            w.assign(index(seat), self.grid.numbers[maximum(position, 0)])
            w.assign_all((doubtful[doubts], doubts), (seat, doubts + choose(less(position, 0), 1, 0)))
        with w.loop("seat", choose(w.flag("wants_value"), points, 0), ROLLED) as seat:
            row, j = w.size("row", start + seat), w.size("j", index(seat))
            self.recipe.check.report(w, row, 0, self._key(row, j), j)
        left, ties = w.let("left", 0, np.int32), w.let("ties", 0, np.int32)
        most_keys = w.let("most_keys", quotient(w.scalar("allowance"), maximum(doubts, 1)), np.int64)
        with w.loop("doubt", doubts, ROLLED) as doubt:
            seat, is_left = w.size("seat", doubtful[doubt]), w.let("is_left", 1, np.int32)
            with w.when(all_of(less(-1, self.halves[seat]), less(0, most_keys)), "is_on_grid"):
                is_settled, is_tie = self._settle(seat, w.size("row", start + seat), most_keys)
                w.assign_all((is_left, most_keys), (choose(is_settled, 0, 1), choose(is_settled, most_keys, 0)))
                w.assign(ties, ties + choose(is_settled, is_tie, 0))
            w.assign_all((doubtful[left], left), (seat, left + is_left))
        flag_points(w, left, lambda turn: start + doubtful[turn])
        return doubts - ties

    def _settle(self, seat: Expr, row: Expr, most_keys: Expr) -> tuple[Expr, Expr]:
        """Rank all centres within reach by the exact form, if they are few enough. Returns that condition, and 1 if two
        of them have tied, which would defeat any filter."""
        w, width, check = self.w, self.width, self.recipe.check
        entry = w.temporary("best_key", check.exact.dtype, (1,)), w.temporary("winner", np.int64, (1,))
        best, limit = Heap(w, Ranking(check.exact, check.order), *entry, 0, 1), self._all(self.reaches[seat])
        credit, is_tie = w.let("credit", most_keys, np.int64), w.let("is_tie", 0, np.int32)
        best.clear()
        with w.loop("stretch", ceil_div(self.tiles, _STRETCH), ROLLED) as stretch:
            first, hits = w.size("first", stretch * _STRETCH), self._vector(lambda _: 0, "hits")
            count = w.size("count", minimum(self.tiles - first, _STRETCH))
            with w.loop("tile", count, ROLLED) as tile:
                scores = self._scores(seat, first + count - 1 - tile)
                with w.lanes(width, LANEWISE) as (lane,):
                    w.assign(hits[lane], hits[lane] + hits[lane] + p.If(less(limit[lane], scores[lane]), 0, 1))
            by_lane, is_hit = (
                w.temporary("by_lane", _INT32, (width,)),
                self._vector(lambda k: p.If(less(0, hits[k]), -1, 0)),
            )
            w.store(by_lane, 0, hits, width)
            with w.each_bit(w.lane_mask(lambda k: is_hit[k], _INT32, width)) as lane:
                tiles = w.let("own_tiles", by_lane[lane], np.uint64)
                w.assign(credit, credit - Converted(np.int64, w.function(BitCount("argred_bit_count"))(tiles)))
                w.leave_if(less(credit, 0))
                with w.each_bit(tiles) as tile:
                    j = w.size("j", self.grid.numbers[(first + tile) * width + lane])
                    key = self._key(row, j)
                    w.assign(is_tie, p.BitwiseOr((is_tie, choose(p.Comparison(key, "==", best.worst[0]), 1, 0))))
                    best.offer(key, j)
            w.leave_if(less(credit, 0))
        check.report(w, row, 0, *best.worst)
        return less(-1, credit), is_tie
