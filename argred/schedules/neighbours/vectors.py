"""Loading, transposing and folding a CPU's vectors. At the width 1, most of this gives scalars."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pymbolic.primitives as p

from argred.codegen import BitCount, Prefetch, VectorLoad
from argred.compat.c_vectors import WideAccess
from argred.dtypes import element_type
from argred.ir.expressions import Expr, maximum
from argred.schedules.arithmetic import quotient
from argred.schedules.standalone import StandaloneWriter
from argred.schedules.tracker import same_width_integer
from argred.schedules.writer import LANEWISE, ROLLED, item

_WIDE = frozenset([WideAccess()])


class Operand(NamedTuple):
    """The points or the centres, as they lie in memory."""

    dtype: np.dtype
    unit: bool  # are the coordinates of a row neighbours?
    block: int = 1  # the rows in a block of preshuffled centres


class VectorWriter(StandaloneWriter):
    """For a kernel whose rows have ``d`` coordinates."""

    @property
    def d(self) -> Expr:
        return self.scalar("d")

    def load(self, name: str, first: Expr, dtype: np.dtype, width: int) -> Expr:
        """A vector of the elements from *first* on in an argument, whose dtype is *dtype*."""
        vector = self.vectors(name, element_type(dtype).lane, (), width)
        load = self.function(VectorLoad(f"argred_load_{dtype.name}x{width}", width=width))
        with self.lanes(width, LANEWISE) as (lane,):
            self.assign(vector[lane], load(first.aggregate[first.index + lane]), tags=_WIDE)
        return vector

    def computed(self, name: str, dtype: Any, width: int, value: Callable[[Expr], Expr]) -> Expr:
        """A vector with this value in each lane."""
        vector = self.vectors(name, dtype, (), width)
        with self.lanes(width, LANEWISE) as lane:
            self.assign(item(vector, *lane), value(lane[0] if lane else 0))
        return vector

    def store(self, array: Expr, first: Expr, vector: Expr, width: int) -> None:
        with self.lanes(width, LANEWISE) as (lane,):
            self.assign(array[first + lane], vector[lane], tags=_WIDE)

    def coordinates(self, operand: Operand, at: Callable[[Expr], Expr], k: Expr, dtype: np.dtype, width: int) -> Expr:
        """The coordinates of a row from *k* on, as a vector of *dtype*. *at* names one of them."""
        if width == 1 or not operand.unit:
            return self.computed("coordinates", dtype, width, lambda lane: at(k + lane))
        stored = self.load("stored", at(k), operand.dtype, width)
        is_ready = element_type(operand.dtype).lane == dtype
        return stored if is_ready else self.computed("coordinates", dtype, width, lambda lane: stored[lane])

    def each_column(
        self, operand: Operand, at: Callable[[Expr, Expr], Expr], dtype: np.dtype, width: int,
        take: Callable[[Expr, Expr], None],
    ) -> None:  # fmt: skip
        """Transpose *width* rows, whose elements *at* names. *take* gets each dimension and its vector.

        A CPU does not foresee reads that take turns among so many rows, so this asks for the next ones.
        """
        starts, array = self.temporary("starts", np.int64, (width,)), at(0, 0).aggregate
        with self.loop("seat", width, ROLLED) as seat:
            self.assign(starts[seat], at(seat, 0).index)
        done, step = 0, 1 if operand.unit else self.size("step", at(0, 1).index - at(0, 0).index)
        if operand.unit:
            squares = self.size("squares", quotient(self.d, width))
            behind = self.size("behind", starts[width - 1] + self.d)
            with self.loop("square", squares, ROLLED) as square:
                rows, first = self.vectors("rows", dtype, (width,), width), self.size("first", square * width)
                with self.loop("seat", width, "unr_hint") as seat:
                    later = array[behind + (first + seat) * width]
                    self.let("hint", self.function(Prefetch("argred_prefetch"))(later), np.uint32)
                    row = self.coordinates(operand, lambda k: array[starts[seat] + k], first, dtype, width)
                    with self.lanes(width) as (lane,):
                        self.assign(rows[seat, lane], row[lane])
                rows = self.transposed(rows, dtype, width)
                with self.loop("seat", width, "unr_hint") as seat:
                    take(first + seat, self.computed("column", dtype, width, lambda lane: rows[seat, lane]))
            done = self.size("done", squares * width)
        with self.loop("k", self.d - done, ROLLED) as k:
            k = self.size("k", done + k)
            column = self.vectors("column", dtype, (), width)
            with self.lanes(width, LANEWISE) as (lane,):
                self.assign(column[lane], array[starts[lane] + k * step], tags=_WIDE)
            take(k, column)

    def transposed(self, rows: Expr, dtype: np.dtype, width: int) -> Expr:
        """The columns of a square of vectors."""
        for _ in range(width.bit_length() - 1):
            rows = self._unzipped(rows, dtype, width)
        return rows

    def _unzipped(self, rows: Expr, dtype: np.dtype, width: int) -> Expr:
        """The even elements of a square of vectors, and then the odd ones."""
        unzipped, half = self.vectors("unzipped", dtype, (width,), width), width // 2
        with self.loop("pair", half, "unr_hint") as pair, self.lanes(width, LANEWISE) as (lane,):
            for odd in (0, 1):
                self.assign(unzipped[pair + odd * half, lane], rows[2 * pair + lane // half, (2 * lane + odd) % width])
        return unzipped

    def sums_of_rows(self, rows: Expr, dtype: np.dtype, width: int) -> Expr:
        """A vector with the sum of each of *width* vectors of integers."""
        count = width
        while count := count // 2:
            more, rows = rows, self.vectors("added", dtype, (count,), width)
            with self.loop("pair", count, "unr_hint") as pair, self.lanes(width, LANEWISE) as (lane,):
                even, odd = (more[2 * pair + lane // (width // 2), (2 * lane + k) % width] for k in (0, 1))
                self.assign(rows[pair, lane], even + odd)
        return self.computed("row_sums", dtype, width, lambda lane: rows[0, lane])

    def folded(self, vector: Expr, dtype: Any, width: int, combine: Callable[[Expr, Expr], Expr]) -> Expr:
        """Combine all lanes, by halves."""
        while width := width // 2:
            wider, vector = vector, self.vectors("folded", dtype, (), width)
            with self.lanes(width, LANEWISE) as lane:
                self.assign(item(vector, *lane), combine(wider[width + sum(lane)], wider[sum(lane)]))
        return vector

    def in_all_lanes(self, test: Callable[[Expr], Expr], vector: Expr, dtype: np.dtype, width: int) -> Expr:
        """The condition that each element of a *vector* of *dtype* passes the *test*."""
        bits = same_width_integer(dtype)
        fails = self.computed("fails", bits, width, lambda lane: p.If(test(vector[lane]), 0, -1))
        return p.Comparison(self.or_of_lanes(fails, bits, width), "==", 0)

    def lane_mask(self, flag: Callable[[Expr], Expr], dtype: np.dtype, width: int) -> Expr:
        """A uint64 with a bit for each lane whose *flag*, an integer of *dtype*, is -1."""
        powers = self.computed("powers", dtype, width, lambda lane: p.LeftShift(1, lane))
        bits = self.computed("bits", dtype, width, lambda lane: p.BitwiseAnd((flag(lane), powers[lane])))
        return self.let("lane_mask", self.or_of_lanes(bits, dtype, width), np.uint64)

    def bit_length(self, number: Expr) -> Expr:
        """That of a *number* below 2**32, or 0 if it is negative."""
        bits = self.let("smeared", maximum(number, 0), np.uint64)
        with self.loop("doubling", 5, "unr_hint") as doubling:
            self.assign(bits, p.BitwiseOr((bits, bits >> self.small("shift", p.LeftShift(1, doubling)))))
        return self.size("bit_length", self.function(BitCount("argred_bit_count"))(bits))

    @contextmanager
    def each_bit(self, mask: Expr) -> Iterator[Expr]:
        """A loop over the places of the bits that are set in the uint64 *mask*, which it clears."""
        count = self.function(BitCount("argred_bit_count"))
        with self.loop("bit", self.size("n_bits", count(mask)), ROLLED):
            lower = self.let("lower", mask + ~np.uint64(0), np.uint64)  # less one
            place = self.size("place", count(p.BitwiseAnd((lower, p.BitwiseNot(mask)))))
            self.assign(mask, p.BitwiseAnd((mask, lower)))
            yield place
