"""The tiles on tensor cores. A warp loads its factors straight into the registers in which those take them.

The points have been packed (``gpu_pack.py``). For many points the centres have too. For a few, to read the centres
takes longer than to multiply them, so they are read as they are.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pymbolic.primitives as p

from argred.ir.expressions import Expr, choose, less, minimum
from argred.schedules.arithmetic import clamp, quotient
from argred.schedules.neighbours.forms import Filter
from argred.schedules.neighbours.gpu_base import QUAD, GpuKernel, GpuWriter
from argred.schedules.neighbours.gpu_pack import (
    SIXTEEN,
    STEP,
    STEP_WORDS,
    WARP,
    WORD,
    center_numbers,
    dimension_of,
    moved,
    numbers_in,
    scale_of,
)
from argred.schedules.neighbours.gpu_tiles import GroupShape, Tiles
from argred.schedules.neighbours.intrinsics import CacheHint, MultiplyHalves, MultiplySingles, Narrow, Widen, WordLoad
from argred.schedules.teams import work_items
from argred.schedules.writer import ROLLED

_HALF_PLACE = np.uint32(1 << 12)  # of TF32. Tensor cores cut off the lower bits, so adding this rounds
_STAGES_AHEAD = 3
_FLOAT32 = np.dtype(np.float32)


def _low_bits(number: Expr, count: int) -> Expr:
    return p.BitwiseAnd((number, count - 1))


def _add_halves(w: GpuWriter, sums: Sequence[Expr], xs: Sequence[Expr], cs: Sequence[Expr]) -> None:
    w.call(MultiplyHalves("argred_multiply_halves"), sums, *sums, *xs, *cs)


def _widened(w: GpuWriter, words: Sequence[Expr]) -> Expr:
    """The factors for two multiplications in TF32, from the four *words* of a step of packed points."""
    xs = w.temporary("widened", WORD, (2, QUAD))
    for k, word in enumerate(words):
        w.call(Widen("argred_widen"), [xs[k // 2, k % 2], xs[k // 2, k % 2 + 2]], word)
    return xs


def _add_singles(w: GpuWriter, sums: Sequence[Expr], xs: Expr, half: Expr, center: Callable[[Expr], Expr]) -> None:
    """Add the terms of one *half* of each quad."""
    cs = [w.let("rounded", w.bits(center(2 * half + k)) + _HALF_PLACE, WORD) for k in (0, 1)]
    w.call(MultiplySingles("argred_multiply_singles"), sums, *sums, *(xs[half, k] for k in range(QUAD)), *cs)


class _WarpTiles(Tiles):
    """A warp has ``8 * rows`` neighbouring points, and ``4 * columns`` neighbouring places of a tile."""

    form: Filter

    def _take_seat(self) -> tuple[Expr, Expr]:
        w, shape, warps_across = self.w, self.shape, self.shape.across // 4
        self.lane, warp = w.small("lane", _low_bits(self.item, WARP)), w.small("warp", self.item >> 5)
        down, across = quotient(warp, warps_across, 32), _low_bits(warp, warps_across)
        self.first_point = w.small("first_row", down * (8 * shape.rows) if shape.lines > 8 else 0)
        self.first_column = w.small("first_column", across * (4 * shape.columns))
        self.quad = w.small("quad", _low_bits(self.lane, 4))
        first = self.job.first * w.scalar("steps") + self.first_point
        self.points_start = w.size("points_start", first * STEP_WORDS + QUAD * self.lane)
        self.scales, self.weights = (w.temporary(name, _FLOAT32, (shape.rows,)) for name in ("scales", "weights"))
        line = w.small("line", self.first_point + (self.lane >> 2))
        with w.unrolled("r", shape.rows) as r:
            number = self.job.first + minimum(line + 8 * r, self.job.points - 1)
            w.assign(self.weights[r], w.array("norms", _FLOAT32)[number])
        with w.unrolled("r", shape.rows) as r:
            w.assign(self.scales[r], scale_of(w, self.weights[r]))
            w.assign(self.weights[r], self.form.weight(self.weights[r]))
        return line, w.small("seat", 4 * across + self.quad)

    def point(self, r: Expr) -> Expr:
        return self.line + 8 * r

    def column(self, c: Expr) -> Expr:
        return self.first_column + 8 * (c >> 1) + 2 * self.quad + _low_bits(c, 2)

    def _sums(self, pair: Expr, eight: Expr) -> list[Expr]:
        return [self.scores[2 * pair + r, 2 * eight + c] for r in (0, 1) for c in (0, 1)]

    def _clear(self) -> None:
        with self.each_pair() as (r, c):
            self.w.assign(self.scores[r, c], 0)

    def _score(self, factor_at: Callable[[Expr], Expr], offset_at: Callable[[Expr], Expr]) -> None:
        def score(r: Expr, c: Expr, offset: Expr) -> Expr:
            total = p.Product((self.scores[r, c], factor_at(c), self.scales[r]))
            return self.form.score(total, self.weights[r], 1, offset)

        self._finish(score, offset_at)


class PackedTiles(_WarpTiles):
    """Of each part's tiles, it does the ``slab_tiles`` from ``first_tile`` on. The warps never wait for each other.

    A stage is two steps, of which one is on its way while the other is multiplied.
    """

    @contextmanager
    def each_tile(self, count: Expr, error: Expr) -> Iterator[Expr]:
        w, shape, job, steps = self.w, self.shape, self.job, self.w.scalar("steps")
        self.xs = w.temporary("xs", WORD, (shape.quads, shape.rows // 2, QUAD))
        self.cs = w.temporary("cs", WORD, (shape.quads, shape.columns // 4, QUAD))
        count = w.small("n_tiles", clamp(count - w.scalar("first_tile"), 0, w.scalar("slab_tiles")))
        stages = w.small("n_stages", quotient(steps, shape.quads))

        def starts_of(t: Expr) -> list[Expr]:
            first = (job.part * w.scalar("slab_tiles") + t) * shape.length * steps + self.first_column
            return [self.points_start, first * STEP_WORDS + QUAD * self.lane]

        starts = [w.let("start", start, np.int64) for start in starts_of(0)]
        self._fetch(0, starts)
        with w.loop("t", count, ROLLED) as t:
            self._clear()
            coming = [w.size("coming", start) for start in starts_of(minimum(t + 1, count - 1))]
            with w.loop("stage", stages, ROLLED) as stage:
                self._hint(starts[1])
                self._fetch(1, starts)
                self._multiply(0)
                for start, rows, other in zip(starts, (shape.points, shape.length), coming, strict=True):
                    w.assign(start, choose(less(stage + 1, stages), start + shape.quads * rows * STEP_WORDS, other))
                self._fetch(0, starts)
                self._multiply(1)
            self._score_packed(w.size("first", (job.part * w.scalar("slab_tiles") + t) * shape.length))
            yield w.size("tile", w.scalar("first_tile") + t)

    def _hint(self, start: Expr) -> None:
        """Together the work-items ask for a later stage of centres, which may have left the cache."""
        w, shape = self.w, self.shape
        words = shape.quads * shape.length * STEP_WORDS
        first = start - self.first_column * STEP_WORDS - QUAD * self.lane + _STAGES_AHEAD * words
        last = w.scalar("packed_rows") * w.scalar("steps") * STEP_WORDS - 1
        at = w.size("at", minimum(first + self.item * (words // shape.group_size), last))
        w.call(CacheHint("argred_hint_words"), (), w.array("packed_centers", WORD)[at], name="hint")

    def _fetch(self, step: Expr, starts: Sequence[Expr]) -> None:
        w, shape = self.w, self.shape
        sides = [("packed_points", self.xs, shape.points, shape.rows // 2)]
        sides += [("packed_centers", self.cs, shape.length, shape.columns // 4)]
        for start, (name, words, rows, sixteens) in zip(starts, sides, strict=True):
            with w.unrolled("sixteen", sixteens) as sixteen:
                first = w.array(name, WORD)[start + (step * rows + sixteen * SIXTEEN) * STEP_WORDS]
                stored = w.four(first, WORD)
                with w.unrolled("k", QUAD) as k:
                    w.assign(words[step, sixteen, k], stored[k])

    def _multiply(self, step: Expr) -> None:
        w = self.w
        with w.unrolled("eight", self.shape.columns // 2) as eight, w.unrolled("pair", self.shape.rows // 2) as pair:
            cs = [self.cs[step, eight >> 1, 2 * _low_bits(eight, 2) + k] for k in (0, 1)]
            _add_halves(w, self._sums(pair, eight), [self.xs[step, pair, k] for k in range(QUAD)], cs)

    def _score_packed(self, first: Expr) -> None:
        w, numbers = self.w, self.w.temporary("own_numbers", _FLOAT32, (2 * self.shape.columns,))
        with w.unrolled("eight", self.shape.columns // 2) as eight:
            stored = w.four(w.array("numbers", _FLOAT32)[2 * (first + self.column(2 * eight))], _FLOAT32)
            with w.unrolled("k", QUAD) as k:
                w.assign(numbers[QUAD * eight + k], stored[k])
        self._score(lambda c: numbers[2 * c], lambda c: numbers[2 * c + 1])


class _Inflow:
    """A stage of centres on its way into one work-item's registers: a quad for each step and each *eight* of columns.

    Floats of 16 bits wait as they are, or the work-item would have to wait for them. Those of two steps may come at
    once.
    """

    def __init__(self, w: GpuWriter, shape: GroupShape) -> None:
        self.w, self.steps, self.eights, rows = w, shape.quads, shape.columns // 2, w.cs.rows
        is_narrow = rows.operand.dtype.name in ("float16", "bfloat16")
        self.is_raw = is_narrow and rows.is_aligned and rows.has_vectors
        self.together = 1 + (self.is_raw and rows.in_eights and shape.joined_bits > 0)
        self.starts = w.temporary("starts", np.int64, (self.eights,))
        size = self.steps, self.eights, QUAD >> self.is_raw
        self.fetched = w.temporary("fetched", WORD if self.is_raw else w.cs.dtype, size)

    def aim(self, center_at: Callable[[Expr], Expr]) -> None:
        w = self.w
        with w.unrolled("eight", self.eights) as eight:
            j = w.size("center", minimum(center_at(eight), w.scalar("m") - 1))
            w.assign(self.starts[eight], w.cs.start(j))

    def inside(self, step: Expr, k: Expr) -> Expr:
        """Where the quad from *k* on is read. So is the origin, or a tame centre might not stay finite."""
        last = self.w.small("last", self.w.d - QUAD * (self.together - _low_bits(step, self.together)))
        return self.w.small("inside", minimum(k, last)) if self.w.cs.rows.is_whole else k

    def fetch(self, dimension: Callable[[Expr], Expr]) -> None:
        w, centers, together = self.w, self.w.cs, self.together
        with w.unrolled("turn", self.steps // together) as turn, w.unrolled("load", self.eights) as load:
            step = turn * together
            k = self.inside(step, dimension(step))
            if self.is_raw:
                words = [self.fetched[step + later, load, word] for later in range(together) for word in (0, 1)]
                element = centers.at(0, 0).aggregate[self.starts[load] + k]
                w.call(WordLoad("argred_load_words", width=QUAD * together), words, element)
                return
            stored = w.quad(centers, self.starts[load], k)
            with w.unrolled("lane", QUAD) as lane:
                w.assign(self.fetched[step, load, lane], stored[lane])

    def take(self, step: Expr) -> Callable[[Expr, Expr], Expr]:
        """What names a coordinate of this *step*, by its eight and its lane."""
        w, loaded = self.w, self.w.temporary("loaded", self.w.cs.dtype, (self.eights, QUAD))
        with w.unrolled("load", self.eights) as load, w.unrolled("word", QUAD >> self.is_raw) as word:
            fetched = self.fetched[step, load, word]
            if self.is_raw:
                numbers = numbers_in(w, fetched, w.cs.rows.operand.dtype)
                w.assign_all([loaded[load, 2 * word + high] for high in (0, 1)], numbers)
            else:
                w.assign(loaded[load, word], fetched)
        return lambda eight, lane: loaded[eight, lane]


class StreamedTiles(_WarpTiles):
    """All warps have the same points. A line reads ``columns / 2`` centres, and adds up their norms on the way."""

    def _place(self, eight: Expr, line: Expr) -> Expr:
        """That of the centre which a *line* reads for this *eight* of columns."""
        return self.first_column + 8 * eight + line

    @contextmanager
    def each_tile(self, count: Expr, error: Expr) -> Iterator[Expr]:
        """A compiler would scatter the loads among the sums, and wait for each. So they come at the end of a turn."""
        w, shape, steps, eights = self.w, self.shape, self.shape.quads, self.shape.columns // 2
        self.stream, self.norms = _Inflow(w, shape), w.temporary("squares", _FLOAT32, (eights,))
        self.words = w.temporary("words", WORD, (steps, shape.rows // 2, QUAD))
        self.origin = w.temporary("own_origin", w.origin_dtype, (steps, QUAD))
        stages = w.small("n_stages", quotient(w.scalar("steps"), steps))
        with w.loop("t", count, ROLLED) as t:
            self.stream.aim(lambda eight: self.center_at(t, self._place(eight, self.lane >> 2)))
            self._fetch(0)
            self._hint(t, 0, stages)
            self._clear()
            with w.unrolled("eight", eights) as eight:
                w.assign(self.norms[eight], 0)
            with w.loop("stage", stages, ROLLED) as stage:
                stage = w.small("stage", stage)
                with w.unrolled("step", steps) as step:
                    self._multiply(stage, step)
                w.leave_if(less(stages, stage + 2))
                self._fetch(stage + 1)
                self._hint(t, stage + 1, stages)
            self._score_streamed(t, error)
            yield t

    def _hint(self, tile: Expr, stage: Expr, stages: Expr) -> None:
        """Ask the cache for the stage after this one. Each work-item of a line takes one of the line's centres."""
        w, shape, has_next = self.w, self.shape, less(stage + 1, stages)
        if shape.looks_ahead:
            place = self._place(_low_bits(self.quad, shape.columns // 2), self.lane >> 2)
            j = w.small("center", minimum(self.center_at(choose(has_next, tile, tile + 1), place), w.scalar("m") - 1))
            k = w.small("k", choose(has_next, (stage + 1) * (shape.quads * STEP), 0))
            w.call(CacheHint(f"argred_hint_{w.cs.rows.operand.dtype.name}"), (), w.cs.at(j, k), name="hint")

    def _dimension(self, stage: Expr, step: Expr) -> Expr:
        first = stage * (self.shape.quads * STEP)
        return self.w.small("k", first + dimension_of(step, self.quad, self.shape.joined_bits))

    def _fetch(self, stage: Expr) -> None:
        w, shape = self.w, self.shape
        self.stream.fetch(lambda step: self._dimension(stage, step))
        with w.unrolled("step", shape.quads) as step:
            if self.form.moves_centers:
                origin = w.quad(w.origins, 0, self.stream.inside(step, self._dimension(stage, step)))
                with w.unrolled("lane", QUAD) as lane:
                    w.assign(self.origin[step, lane], origin[lane])
            with w.unrolled("pair", shape.rows // 2) as pair:
                rows = (stage * shape.quads + step) * shape.points + pair * SIXTEEN
                words = w.four(w.array("packed_points", WORD)[self.points_start + rows * STEP_WORDS], WORD)
                with w.unrolled("word", QUAD) as word:
                    w.assign(self.words[step, pair, word], words[word])

    def _multiply(self, stage: Expr, step: Expr) -> None:
        """Past the end of a row the points have zeros, so only the norms need care."""
        w, shape, k, stored = self.w, self.shape, self._dimension(stage, step), self.stream.take(step)
        values = w.temporary("values", _FLOAT32, (shape.columns // 2, QUAD))
        with w.unrolled("eight", shape.columns // 2) as eight:
            norm = w.let("norm", self.norms[eight], _FLOAT32)
            with w.unrolled("lane", QUAD) as lane:
                origin = self.origin[step, lane] if self.form.moves_centers else None
                w.assign(value := values[eight, lane], moved(w, stored(eight, lane), origin))
                is_inside = w.cs.rows.is_whole or less(k + lane, w.d)
                w.add_squares(norm, w.let("value", choose(is_inside, value, 0), _FLOAT32), 1)
            w.assign(self.norms[eight], p.If(less(k, w.small("dimensions", w.d)), norm, self.norms[eight]))
        with w.unrolled("pair", shape.rows // 2) as pair:
            xs = _widened(w, [self.words[step, pair, word] for word in range(QUAD)])
            with w.unrolled("side", 2) as half, w.unrolled("eight", shape.columns // 2) as eight:
                _add_singles(w, self._sums(pair, eight), xs, half, lambda lane: values[eight, lane])

    def _score_streamed(self, tile: Expr, error: Expr) -> None:
        """Between the barriers, the norms are whole."""
        w, shape, form = self.w, self.shape, self.form
        sums = w.local("sums", _FLOAT32, QUAD, shape.length + 8)
        factors, offsets = (w.local(name, _FLOAT32, shape.length) for name in ("factors", "offsets"))
        with w.unrolled("eight", shape.columns // 2) as eight:
            w.assign(sums[self.quad, self._place(eight, self.lane >> 2)], self.norms[eight])
        w.local_barrier()
        with w.interleaved("column", shape.length, self.item, shape.group_size, 32) as column:
            j = w.size("center", self.center_at(tile, column))
            norm = w.let("norm", sum(sums[quad, column] for quad in range(QUAD)), _FLOAT32)
            factor, offset = center_numbers(w, form, self.order, j, norm, error)
            w.assign_all((factors[column], offsets[column]), (factor, offset))
        w.local_barrier()
        is_cosine = form.metric == "cosine"  # else the factor is a sign
        self._score(lambda c: factors[self.column(c)] if is_cosine else factor, lambda c: offsets[self.column(c)])


@dataclass(frozen=True)
class Products(GpuKernel):
    """One warp multiplies 16 points by 8 centres, in float16 and in TF32. ``d`` is a multiple of a step."""

    def write(self, w: GpuWriter) -> None:
        with work_items(w, w.scalar("groups"), WARP) as (_, item):
            line, quad = w.small("line", item >> 2), w.small("quad", _low_bits(item, 4))
            sums = [[w.let("total", 0, _FLOAT32) for _ in range(QUAD)] for _ in range(2)]
            with w.loop("step", quotient(w.d, STEP), ROLLED) as step:
                k = w.size("k", step * STEP + quad * QUAD)
                rows = [
                    w.quad(matrix, matrix.start(row), k)
                    for matrix, row in [(w.xs, line), (w.xs, line + 8), (w.cs, line)]
                ]
                words = [w.temporary("word", WORD) for _ in range(6)]
                for word, (r, lane) in zip(words, [(0, 0), (1, 0), (0, 2), (1, 2), (2, 0), (2, 2)], strict=True):
                    w.call(Narrow("argred_narrow"), [word], rows[r][lane], rows[r][lane + 1])
                _add_halves(w, sums[0], words[:4], words[4:])
                xs = _widened(w, words[:4])
                with w.unrolled("side", 2) as half:
                    _add_singles(w, sums[1], xs, half, lambda lane: rows[2][lane])
            for kind, k in np.ndindex(2, QUAD):
                place = kind, line + 8 * (k // 2), 2 * quad + k % 2
                w.assign(w.element("products", _FLOAT32, *place), sums[kind][k])
