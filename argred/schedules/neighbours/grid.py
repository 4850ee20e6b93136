"""One grid of 16-bit integers for all points and centres, on which squared distances are exact integers.

The array ``grid`` has the centres in *tiles*, each of which fills the lanes. A tile has a vector for each pair of
coordinates, which are negated, and then one with half of each norm. So a sum of products gives a centre's *score*::

    score = |c|^2 // 2 - xc
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np
import pymbolic.primitives as p

from argred.ir.expressions import Converted, Expr, all_of, choose, less, maximum, minimum
from argred.schedules.arithmetic import ceil_div, quotient
from argred.schedules.neighbours.base import SearchWriter, holding_dtype
from argred.schedules.neighbours.check import Prepare
from argred.schedules.neighbours.cpu_pairs import add_products, paired
from argred.schedules.neighbours.forms import HUGE, INFINITY, TINY, sqrt
from argred.schedules.neighbours.vectors import Operand
from argred.schedules.writer import LANEWISE, ROLLED

MOST_DIMENSIONS = 64
RADIUS = np.float32(32700)  # in steps. Within it a coordinate fits 16 bits, and every partial score 32
NO_SCORE = 2**31 - 1  # that of the places behind the last centre

_FLOAT32, _INT32 = np.dtype(np.float32), np.dtype(np.int32)
_SAMPLES = 4  # vectors of points
#: The grid holds so many times the usual norm, and more over the root of ``d``: in few dimensions, norms vary more.
_ROOM, _MORE_ROOM = np.float32(1.5), np.float32(8)
_DECAY, _FINENESS = np.float32(-0.9737), np.float32(128)  # of a centre's hash


class GridRows:
    """Reads and writes vectors of *width* rows on the grid."""

    def __init__(self, w: SearchWriter, width: int) -> None:
        self.w, self.width, self.pairs = w, width, w.size("n_pairs", ceil_div(w.d, 2))
        self.words, self.numbers = w.array("grid", _INT32), w.array("center_numbers", _INT32)
        #: The steps in a length of 1, and the number of centres. That is 0 if the grid cannot hold them.
        self.scale, self.count = w.array("grid_scale", _FLOAT32)[0], w.array("grid_count", _INT32)[0]
        self.columns = w.temporary("columns", _FLOAT32, ((MOST_DIMENSIONS + 1) * width,))

    def each_pair(self) -> AbstractContextManager[Expr]:
        return self.w.loop("pair", self.pairs, ROLLED)

    def start_of(self, tile: Expr) -> Expr:
        return self.w.size("tile_start", tile * (self.pairs + 1) * self.width)

    def place_of(self, position: Expr) -> Expr:
        """Where the first word of a centre is."""
        lane = p.BitwiseAnd((position, self.width - 1))
        return self.w.size("place", (position - lane) * (self.pairs + 1) + lane)

    def read(self, operand: Operand, at: Callable[[Expr, Expr], Expr]) -> Expr:
        """Take the rows whose coordinates *at* names, less the origin. Returns their norms."""
        w, width = self.w, self.width
        norms = w.computed("norms", _FLOAT32, width, lambda _: 0)
        w.store(self.columns, w.d * width, norms, width)  # the partner of an odd coordinate

        def put(k: Expr, column: Expr) -> None:
            origin, wide = w.let("at", w.origin_at(k), w.origin_dtype), w.origin_dtype
            x = w.computed("moved", _FLOAT32, width, lambda lane: Converted(wide, column[lane]) - origin)
            w.store(self.columns, w.size("target", k * width), x, width)
            w.add_squares(norms, x, width)

        w.each_column(operand, at, holding_dtype(operand.dtype), width, put)
        return norms

    def column(self, k: Expr) -> Expr:
        first = self.w.size("source", k * self.width)
        return self.w.computed("column", _FLOAT32, self.width, lambda lane: self.columns[first + lane])

    def snap(self, scaled: Callable[[Expr, Expr], Expr], array: Expr, first: Expr, pitch: int) -> Expr:
        """Round the rows that were read, and store their words. Returns half of their norms, rounded down.

        ``scaled(coordinate, lane)`` gives a coordinate in steps.
        """
        w, width = self.w, self.width
        norms = w.computed("norms", _INT32, width, lambda _: 0)
        with self.each_pair() as pair:
            low, high = self.column(2 * pair), self.column(2 * pair + 1)
            words = paired(w, lambda lane: scaled(low[lane], lane), lambda lane: scaled(high[lane], lane), width)
            w.store(array, w.size("target", first + pair * pitch), words, width)
            add_products(w, norms[0], words[0], words[0])
        return w.computed("halves", _INT32, width, lambda lane: p.RightShift(norms[lane], 1))


@dataclass(frozen=True)
class LayGrid(Prepare):
    """Also chooses the grid's scale, and puts the centres on it. Of equal ones it keeps that which wins their tie.

    ``center_numbers`` then says which centre each place has. ``holders`` is a table of ``table_size`` places.
    """

    width: int
    last_tie: bool

    def prepare(self, w: SearchWriter, worker: Expr) -> None:
        super().prepare(w, worker)
        grid = GridRows(w, self.width)
        room = w.let("room", _ROOM + _MORE_ROOM / sqrt(Converted(_FLOAT32, w.d)), _FLOAT32)
        norm = w.let("norm", maximum(self._usual_norm(w, grid) * room, self._largest_norm(w, grid)), _FLOAT32)
        w.assign(grid.count, 0)
        with w.when(all_of(less(TINY, norm), less(norm, HUGE)), "is_tame"):
            w.assign(grid.scale, (RADIUS - 1) / sqrt(norm))
            self._snap_centers(w, grid)
            self._drop_twins(w, grid)

    def _largest(self, w: SearchWriter, norms: Expr) -> Expr:
        """NaN counts as infinite."""
        numbers = w.computed("numbers", _FLOAT32, self.width, lambda lane: minimum(norms[lane], INFINITY))
        return w.folded(numbers, _FLOAT32, self.width, maximum)

    def _usual_norm(self, w: SearchWriter, grid: GridRows) -> Expr:
        """The least of the largest norms in a few samples, which outliers seldom reach."""
        least, apart = (
            w.let("least", INFINITY, _FLOAT32),
            w.size("apart", quotient(w.scalar("n"), _SAMPLES * self.width)),
        )
        with w.loop("sample", _SAMPLES, ROLLED) as sample:
            norms = grid.read(self.points, lambda seat, k: w.point_at((seat * _SAMPLES + sample) * apart, k))
            w.assign(least, minimum(self._largest(w, norms), least))
        return w.let("usual", p.If(less(least, HUGE), least, 0), _FLOAT32)

    def _read_tile(self, w: SearchWriter, grid: GridRows, tile: Expr) -> Expr:
        last = w.scalar("m") - 1
        return grid.read(self.centers, lambda seat, k: w.center_at(minimum(tile * self.width + seat, last), k))

    def _largest_norm(self, w: SearchWriter, grid: GridRows) -> Expr:
        largest = w.let("largest", 0, _FLOAT32)
        with w.loop("tile", ceil_div(w.scalar("m"), self.width), ROLLED) as tile:
            w.assign(largest, maximum(self._largest(w, self._read_tile(w, grid, tile)), largest))
        return largest

    def _snap_centers(self, w: SearchWriter, grid: GridRows) -> None:
        """Leaves a hash of each in ``center_numbers``."""
        width, scale = self.width, w.let("scale", -grid.scale, _FLOAT32)
        with w.loop("tile", ceil_div(w.scalar("m"), width), ROLLED) as tile:
            self._read_tile(w, grid, tile)
            start = grid.start_of(tile)
            halves = grid.snap(lambda c, _: c * scale, grid.words, start, width)
            w.store(grid.words, w.size("target", start + grid.pairs * width), halves, width)
            mixed = w.computed("mixed", _FLOAT32, width, lambda _: 0)
            with w.loop("k", w.d, ROLLED) as k:
                column = grid.column(k)
                with w.lanes(width, LANEWISE) as (lane,):
                    w.assign(mixed[lane], mixed[lane] * _DECAY + column[lane] * scale)
            hashes = w.computed("hashes", _INT32, width, lambda lane: Converted(_INT32, mixed[lane] * _FINENESS))
            w.store(grid.numbers, w.size("target", tile * width), hashes, width)

    def _drop_twins(self, w: SearchWriter, grid: GridRows) -> None:
        """Move the others up, and fill the last tile. Two centres that share a place in the table may hide a twin."""
        holders, size, words = w.array("holders", _INT32), w.scalar("table_size"), grid.words
        count, halves = w.let("count", 0, np.int64), w.size("halves", grid.pairs * self.width)
        with w.loop("slot", size) as slot:
            w.assign(holders[slot], 0)
        with w.loop("j", w.scalar("m"), ROLLED) as j:
            slot, own = w.size("slot", p.BitwiseAnd((grid.numbers[j], size - 1))), grid.place_of(j)
            holder, is_new = w.size("holder", holders[slot]), w.let("is_new", 1, np.int32)
            is_alike = p.Comparison(words[grid.place_of(holder) + halves], "==", words[own + halves])
            with w.when(all_of(less(0, j), is_alike), "is_alike"):
                other = w.size("other", grid.numbers[holder])
                w.assign(is_new, 0)
                with w.loop("k", w.d) as k:
                    differs = p.Comparison(w.center_at(j, k), "!=", w.center_at(other, k))
                    w.assign(is_new, p.BitwiseOr((is_new, choose(differs, 1, 0))))
                if self.last_tie:
                    w.assign(grid.numbers[holder], choose(less(0, is_new), other, j))
            with w.when(less(0, is_new), "is_new"):
                target = grid.place_of(count)
                with w.loop("word", choose(less(count, j), grid.pairs + 1, 0), ROLLED) as word:
                    w.assign(words[target + word * self.width], words[own + word * self.width])
                w.assign_all((holders[slot], grid.numbers[count], count), (count, j, count + 1))
        with w.loop("spare", p.BitwiseAnd((-count, self.width - 1)), ROLLED) as spare:
            place = grid.place_of(count + spare)
            with grid.each_pair() as pair:
                w.assign(words[place + pair * self.width], 0)
            w.assign_all((words[place + halves], grid.numbers[count + spare]), (NO_SCORE, 0))
        w.assign(grid.count, count)
