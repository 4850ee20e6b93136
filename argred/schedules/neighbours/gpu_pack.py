"""Copy rows to float16, in the order in which tensor cores take them.

A row is scaled by a power of two, so that its length is from ``2**14`` up to ``2**15``. Nothing overflows then, and a
coordinate that underflows is off by ``2**-28`` of the length at most.

A *step* is 16 coordinates. The copy is an array of uint32 with the axes tile, step, sixteen rows, work-item of a warp,
and four words. The work-item ``4g + t`` has the quad ``t`` of the rows ``g`` and ``g + 8``.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pymbolic.primitives as p

from argred.ir.expressions import Converted, Expr, less, minimum
from argred.ordering import Comparator
from argred.schedules.arithmetic import ceil_div, quotient, shift_left
from argred.schedules.neighbours.forms import TINY, Filter, Squares
from argred.schedules.neighbours.gpu_base import QUAD, GpuKernel, GpuWriter, Matrix
from argred.schedules.neighbours.intrinsics import Narrow, QuadStore, Widen
from argred.schedules.teams import work_items
from argred.schedules.writer import ROLLED

WARP, SIXTEEN, STEP = 32, 16, 16
STEP_WORDS = STEP // 2  # of one row
WORD = np.dtype(np.uint32)
_EXPONENT, _ONE, _LENGTH = np.uint32(0xFF << 23), 127 << 23, 14 << 23
AT_ONCE = 4  # the steps that a work-item loads before it needs the first


def dimension_of(step: Expr, quad: Expr, joined_bits: Expr) -> Expr:
    """Where a *quad* of a *step* starts. ``2**joined_bits`` steps interleave, so that a load meets whole lines."""
    within = p.BitwiseAnd((step, shift_left(1, joined_bits) - 1))
    return (step - within) * STEP + (shift_left(quad, joined_bits) + within) * QUAD


def scale_of(w: GpuWriter, norm: Expr) -> Expr:
    """By what the copy of a row with this *norm* has to be multiplied."""
    halved = (w.bits(w.let("floored", norm + TINY, np.float32)) + np.uint32(_ONE - 2 * _LENGTH)) >> 1
    return w.let("scale", w.number(p.BitwiseAnd((halved, _EXPONENT))), np.float32)


def center_numbers(w: GpuWriter, form: Filter, order: Comparator, j: Expr, norm: Expr, error: Expr) -> list[Expr]:
    """What turns a sum of products into the total of the *form*, with the centre's factor. And the final offset."""
    factor, offset = w.center_numbers(form, order, minimum(j, w.scalar("m") - 1), norm, error)
    sign = np.float32(-1 if isinstance(form, Squares) else 1)
    return [factor if form.metric == "cosine" else sign, w.final_offset(form, offset, j, norm)]


def moved(w: GpuWriter, stored: Expr, origin: Expr) -> Expr:
    """A coordinate in float32, less that of any *origin*."""
    return Converted(np.float32, stored if origin is None else Converted(w.origin_dtype, stored) - origin)


def numbers_in(w: GpuWriter, word: Expr, dtype: np.dtype) -> list[Expr]:
    """The floats of this *dtype* that a *word* holds, as float32."""
    bits = [word] if dtype.itemsize == WORD.itemsize else [word << 16, p.BitwiseAnd((word, np.uint32(0xFFFF0000)))]
    if dtype.name == "float16":
        w.call(Widen("argred_widen"), bits := [w.temporary("bits", WORD) for _ in bits], word)
    return list(map(w.number, bits))


@dataclass(frozen=True)
class _Pack(GpuKernel):
    """Fills ``packed_rows`` rows of ``steps`` steps, in tiles of ``tile_rows``. A group's warps share sixteen rows."""

    form: Filter

    @contextmanager
    def _each_sixteen(self, w: GpuWriter) -> Iterator[_Sixteen]:
        with (
            work_items(w, w.scalar("groups"), self.group_size) as (group, item),
            w.each_turn("sixteen", quotient(w.scalar("packed_rows"), SIXTEEN), group) as sixteen,
        ):
            yield _Sixteen(w, self.group_size // WARP, w.small("item", item), sixteen * SIXTEEN)
            w.local_barrier()


@dataclass(frozen=True)
class PackPoints(_Pack):
    """Also leaves their ``norms``."""

    def write(self, w: GpuWriter) -> None:
        with self._each_sixteen(w) as rows:
            rows.read(w.xs, lambda seat: minimum(rows.first + seat, w.scalar("n") - 1), moves=self.form.moves_points)
            rows.store(w.array("packed_points", WORD), [(0, 0), (1, 0), (0, 2), (1, 2)])
            with w.when(less(rows.item, minimum(w.scalar("n") - rows.first, SIXTEEN)), "has_row"):
                w.assign(w.array("norms", np.float32)[rows.first + rows.item], rows.norm(rows.item))


@dataclass(frozen=True)
class PackCenters(_Pack):
    """Takes each part's ``slab_tiles`` from ``first_tile`` on. Each centre's ``numbers`` are its factor and offset."""

    order: Comparator

    def write(self, w: GpuWriter) -> None:
        with self._each_sixteen(w) as rows:
            part = w.small("part", quotient(rows.tile, w.scalar("slab_tiles"), 32))
            turn = w.small("turn", rows.tile - part * w.scalar("slab_tiles"))
            first = w.small("first_place", (w.scalar("first_tile") + turn) * w.scalar("tile_rows") + rows.place)

            def center_at(seat: Expr) -> Expr:
                return w.center_in_runs(first + seat, part, w.scalar("least_parts"))

            rows.read(w.cs, lambda seat: minimum(center_at(seat), w.scalar("m") - 1), moves=self.form.moves_centers)
            rows.store(w.array("packed_centers", WORD), [(0, 0), (0, 2), (1, 0), (1, 2)])
            with w.when(less(rows.item, SIXTEEN), "has_row"):
                j, norm = w.size("center", center_at(rows.item)), rows.norm(rows.item)
                factor, offset = center_numbers(w, self.form, self.order, j, norm, w.error(self.form, self.form.dtype))
                numbers = [w.array("numbers", np.float32)[2 * (rows.first + rows.item) + k] for k in (0, 1)]
                w.assign_all(numbers, (factor * scale_of(w, norm), offset))


class _Sixteen:
    """So many *warps* take turns at the steps of the packed rows from *first* on. Long rows are read twice."""

    def __init__(self, w: GpuWriter, warps: int, item: Expr, first: Expr) -> None:
        self.w, self.warps, self.item, self.first = w, warps, item, w.size("first", first)
        self.tile = w.small("tile", quotient(self.first, w.scalar("tile_rows"), 32))
        self.place = w.small("place", self.first - self.tile * w.scalar("tile_rows"))
        self.line, self.seat = w.small("line", p.BitwiseAnd((item >> 2, 7))), w.small("seat", p.BitwiseAnd((item, 3)))
        self.starts = w.temporary("starts", np.int64, (2,))
        self.stages = w.small("n_stages", ceil_div(w.scalar("steps"), warps * AT_ONCE))
        self.values = w.temporary("values", np.float32, (AT_ONCE, 2, QUAD))
        self.sums = w.local("sums", np.float32, warps, SIXTEEN, QUAD)

    def read(self, matrix: Matrix, row_at: Callable[[Expr], Expr], *, moves: bool) -> None:
        """Add up the norms."""
        w, self.matrix, self.moves = self.w, matrix, moves
        norms = w.temporary("squares", np.float32, (2,))
        with w.unrolled("r", 2) as r:
            w.assign_all((self.starts[r], norms[r]), (matrix.start(w.size("row", row_at(self.line + 8 * r))), 0))
        with w.loop("stage", self.stages, ROLLED) as stage:
            self._load(self.stages - 1 - stage)
            with w.unrolled("own", AT_ONCE) as own, w.unrolled("r", 2) as r, w.unrolled("lane", QUAD) as lane:
                w.add_squares(norms[r], self.values[own, r, lane], 1)
        with w.unrolled("r", 2) as r:
            w.assign(self.sums[self.item >> 5, self.line + 8 * r, self.seat], norms[r])
        w.local_barrier()

    def norm(self, seat: Expr) -> Expr:
        w, norm = self.w, self.w.let("norm", 0, np.float32)
        with w.unrolled("warp", self.warps) as warp:
            w.assign(norm, norm + sum(self.sums[warp, seat, k] for k in range(QUAD)))
        return norm

    def store(self, packed: Expr, order: Sequence[tuple[int, int]]) -> None:
        """*order* has the row and the first lane of each word."""
        w, steps, rows = self.w, self.w.scalar("steps"), self.w.scalar("tile_rows")
        factors, words = w.temporary("factors", np.float32, (2,)), w.temporary("words", WORD, (QUAD,))
        with w.unrolled("r", 2) as r:  # the reciprocal, exactly
            scale = scale_of(w, self.norm(self.line + 8 * r))
            w.assign(factors[r], w.number(np.uint32(2 * _ONE + 1) + p.BitwiseNot(w.bits(scale))))
        first = (self.tile * steps * rows + self.place) * STEP_WORDS + QUAD * p.BitwiseAnd((self.item, WARP - 1))
        first = w.size("first_word", first)
        with w.loop("stage", self.stages, ROLLED) as stage:
            with w.when(less(0, stage), "is_gone"):
                self._load(stage)
            with w.unrolled("own", AT_ONCE) as own, w.when(less(step := self._step(stage, own), steps), "is_step"):
                for k, (r, lane) in enumerate(order):
                    pair = (self.values[own, r, lane + high] * factors[r] for high in (0, 1))
                    w.call(Narrow("argred_narrow"), [words[k]], *pair)
                at = w.size("at", first + step * rows * STEP_WORDS)
                w.call(QuadStore("argred_store_words"), [packed[at]], *(words[k] for k in range(QUAD)))

    def _step(self, stage: Expr, own: Expr) -> Expr:
        return self.w.small("step", (stage * AT_ONCE + own) * self.warps + (self.item >> 5))

    def _dimension(self, stage: Expr, own: Expr) -> Expr:
        return self.w.small(
            "k", dimension_of(self._step(stage, own), self.seat, self.w.scalar("joined_bits", np.int32))
        )

    def _load(self, stage: Expr) -> None:
        """Fill the values. Zeros fill up, and change no sum."""
        w, matrix, values = self.w, self.matrix, self.values
        fetched = w.temporary("fetched", matrix.dtype, (AT_ONCE, 2, QUAD))
        with w.unrolled("own", AT_ONCE) as own, w.unrolled("r", 2) as r:
            stored = w.quad(matrix, self.starts[r], self._dimension(stage, own))
            with w.unrolled("lane", QUAD) as lane:
                w.assign(fetched[own, r, lane], stored[lane])
        with w.unrolled("own", AT_ONCE) as own:
            k = self._dimension(stage, own)
            origin = w.quad(w.origins, 0, k) if self.moves else None
            with w.unrolled("r", 2) as r, w.unrolled("lane", QUAD) as lane:
                value = moved(w, fetched[own, r, lane], None if origin is None else origin[lane])
                is_inside = less(k if matrix.rows.is_whole else k + lane, w.d)
                w.assign(values[own, r, lane], p.If(is_inside, w.let("value", value, np.float32), 0))
