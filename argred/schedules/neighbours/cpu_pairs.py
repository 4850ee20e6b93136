"""The CPU's sweep in 16-bit integers, of which one instruction multiplies twice as many as of floats.

Each vector is scaled to one length and rounded. Two coordinates, one from each half of the vector, share a word::

    pairs[j, k] = round(c[j, k] / unit[j]), round(c[j, k + d - half] / unit[j])
    total[j, v][lane] += pairs[j, k] . panels[panel, k, v][lane], over k < half, exactly
    the product = total * unit[j] * unit[point]
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import log
from typing import Any

import loopy as lp
import numpy as np
import pymbolic.primitives as p
from constantdict import constantdict

from argred.ir.expressions import Converted, Expr, choose, less, maximum, minimum
from argred.schedules.arithmetic import ceil_div
from argred.schedules.neighbours.base import SearchWriter, SweepJob
from argred.schedules.neighbours.cpu import GRAIN, MOST_BLOCK, CpuSweep, JobSweep
from argred.schedules.neighbours.forms import HUGE, TINY, Rounding, sqrt
from argred.schedules.neighbours.keepers import MOST_BATCH
from argred.schedules.writer import LANEWISE, ROLLED

_FLOAT32, _INT32 = np.dtype(np.float32), np.dtype(np.int32)
_LENGTH = np.float32(32000)  # of a scaled vector. So a coordinate fits 16 bits, and every partial sum 32
_STEP = 0.52 / float(_LENGTH)  # the most by which rounding moves a coordinate, over the length of its vector
_BIAS = 1 << 15  # makes the coordinates positive, which a conversion then rounds down


def in_pairs(rounding: Rounding, dimensions: int) -> Rounding:
    """Both vectors move by up to ``sqrt(d)`` steps. A tangent bounds that root, and is shared by similar numbers."""
    root = 2 ** round(log(dimensions, 4))
    return rounding._replace(filter=rounding.filter + _STEP / root / 4, extra=rounding.extra + _STEP * root)


def words_for(rows: Expr, dimensions: Expr) -> Expr:
    """A group's share of the array ``pairs``, in whole lines. A vector may be stored behind its last row."""
    return (ceil_div(rows * ceil_div(dimensions, 2), GRAIN) + 1) * GRAIN


@dataclass(frozen=True)
class PairedSweep(CpuSweep):
    """For a filter in float32 that multiplies, on a C target."""

    def job_sweep(self, w: SearchWriter, group: Expr, job: SweepJob) -> JobSweep:
        return _PairedJob(w, self, group, job)


class _AddProducts(lp.ScalarCallable):
    """``t[0] = add(t[0], a[0], b[0])``, as a call instruction, stands for all lanes of these vectors of int32.

    To each it adds the product of the lower halves of its words in *a* and *b*, and that of their upper halves.
    """

    def with_types(self, arg_id_to_dtype: Any, clbl_inf_ctx: Any) -> Any:
        dtypes = constantdict(dict.fromkeys(range(-1, 3), lp.to_loopy_type(_INT32)))
        return self.copy(arg_id_to_dtype=dtypes), clbl_inf_ctx

    def emit_call_insn(self, insn: Any, target: Any, expression_to_code_mapper: Any) -> Any:
        return p.Variable(self.name)(*map(expression_to_code_mapper.whole_vector, insn.expression.parameters)), False

    def generate_preambles(self, target: Any) -> Iterator[tuple[str, str]]:
        head = f"#define {self.name}(t, a, b)"
        quick = '__asm__("vpdpwssd %2, %1, %0" : "+v"(t) : "v"(a), "v"(b))'
        lower = "(((({}) & 65535) ^ 32768) - 32768)".format
        plain = f"(t) += ((a) >> 16) * ((b) >> 16) + {lower('a')} * {lower('b')}"
        in_two = '(t) += ({ __typeof__(t) p; __asm__("vpmaddwd %2, %1, %0" : "=v"(p) : "v"(a), "v"(b)); p; })'
        lines: tuple[str, ...] = "#if defined(__AVX512VNNI__) && defined(__AVX512VL__)", f"{head} {quick}"
        lines += f"#elif defined({'__AVX512BW__' if target.register_bytes > 32 else '__AVX2__'})", f"{head} {in_two}"
        yield f"20_{self.name}", "\n".join([*lines, "#else", f"{head} {plain}", "#endif"])


def add_products(w: SearchWriter, total: Expr, a: Expr, b: Expr) -> None:
    """Each of the three is the first lane of a vector of int32."""
    w.emit(lp.CallInstruction, (total,), w.function(_AddProducts("argred_add_products"))(total, a, b), name="add")


def paired(w: SearchWriter, low: Callable[[Expr], Expr], high: Callable[[Expr], Expr], width: int) -> Expr:
    """A vector of words, each with two floats that are rounded to 16-bit integers."""

    def rounded(half: Callable[[Expr], Expr]) -> Expr:
        return w.computed(
            "rounded", _INT32, width, lambda lane: Converted(_INT32, half(lane) + np.float32(_BIAS + 0.5))
        )

    lows, highs = rounded(low), rounded(high)
    return w.computed("words", _INT32, width, lambda k: (highs[k] - _BIAS) * 65536 + p.BitwiseXor((lows[k], _BIAS)))


class _PairedJob(JobSweep):
    """Its group has as many rows of the array ``pairs`` as of ``space``, and they are half as long."""

    terms_in_step = 2

    def __init__(self, w: SearchWriter, recipe: CpuSweep, group: Expr, job: SweepJob) -> None:
        super().__init__(w, recipe, group, job)
        self.pairs, self.half = w.array("pairs", _INT32), w.size("half", ceil_div(w.d, 2))
        self.upper = w.size("upper", w.d - self.half)  # for an odd number, both halves have the middle coordinate
        self.paired_panels = w.size("paired_panels", group * words_for(w.scalar("batch") + self.block, w.d))
        self.paired = w.size("paired", self.paired_panels + w.scalar("batch") * self.half)
        self.point_units = w.temporary("point_units", _FLOAT32, (MOST_BATCH,))
        self.center_units = w.temporary("center_units", _FLOAT32, (MOST_BLOCK,))

    def _scale(self, norm: Expr, unit: Expr) -> Expr:
        """Sets the *unit* of a vector, and returns its inverse. Both are 0 for one that is too long, or NaN."""
        w = self.w
        length, is_tame = w.let("length", sqrt(maximum(norm, TINY)), _FLOAT32), less(norm, HUGE)
        w.assign(unit, p.If(is_tame, length * (1 / _LENGTH), 0))
        return w.let("scale", p.If(is_tame, _LENGTH / length, 0), _FLOAT32)

    def _pair(self, target: Expr, sources: tuple[Expr, Expr], scales: tuple[Expr, Expr], width: int) -> None:
        """Fill *width* words from *target* on. Each half has a place in ``space`` and a vector of *scales*."""
        w = self.w
        low, high = (w.load("x", self.space[w.size("source", source)], _FLOAT32, width) for source in sources)
        words = paired(w, lambda k: low[k] * scales[0][k], lambda k: high[k] * scales[1][k], width)
        w.store(self.pairs, w.size("target", target), words, width)

    def pack(self, panels: Expr) -> None:
        super().pack(panels)
        w, job, size, width = self.w, self.job, self.shape.panel, self.width
        scales = w.temporary("scales", _FLOAT32, (width,))
        with w.loop("panel", panels, ROLLED) as panel, w.loop("v", self.shape.vectors, ROLLED) as v:
            first = w.size("first", panel * size + v * width)
            with w.loop("seat", width, ROLLED) as seat:
                norm = w.array("norms", _FLOAT32)[job.slot + minimum(first + seat, job.points - 1)]
                w.assign(scales[seat], self._scale(w.let("norm", norm, _FLOAT32), self.point_units[first + seat]))
            scale = w.computed("scale", _FLOAT32, width, lambda lane: scales[lane])
            start = w.size("start", self.panels + panel * w.d * size + v * width)
            with w.loop("k", self.half, ROLLED) as k:
                once = w.let("once", choose(less(k + self.upper, self.half), 0, 1), _FLOAT32)
                upper_scale = w.computed("upper_scale", _FLOAT32, width, lambda lane: scale[lane] * once)
                target = self.paired_panels + (panel * self.half + k) * size + v * width
                self._pair(target, (start + k * size, start + (k + self.upper) * size), (scale, upper_scale), width)

    def place(self, row: Expr) -> Expr:
        """Floats are needed only until they are rounded, so all rows or runs pass through one place."""
        return self.staged + (p.BitwiseAnd((row, GRAIN - 1)) if self.is_blocked else 0)

    def stage_row(self, row: Expr, j: Expr) -> Expr:
        w, width, norm = self.w, self.width, super().stage_row(row, j)
        one = self._scale(norm, self.center_units[row])
        scale = w.computed("scale", _FLOAT32, width, lambda _: one)
        with w.loop("step", ceil_div(self.half, width), ROLLED) as step:
            k = w.size("k", minimum(step * width, maximum(self.half - width, 0)))  # a short row runs into the next
            sources = self.staged + k, self.staged + k + self.upper
            self._pair(self.paired + row * self.half + k, sources, (scale, scale), width)
        return norm

    def stage_run(self, row: Expr, j: Expr) -> None:
        super().stage_run(row, j)
        w, scales = self.w, self.w.temporary("scales", _FLOAT32, (GRAIN,))
        with w.loop("seat", GRAIN, ROLLED) as seat:
            w.assign(scales[seat], self._scale(self.factors[row + seat], self.center_units[row + seat]))
        scale = w.computed("scale", _FLOAT32, GRAIN, lambda lane: scales[lane])
        with w.loop("k", self.half, ROLLED) as k:
            sources = self.staged + k * GRAIN, self.staged + (k + self.upper) * GRAIN
            self._pair(self.paired + row * self.half + k * GRAIN, sources, (scale, scale), GRAIN)

    def totals(self, point: Expr, row: Callable[[Expr], Expr], start: Callable[[Expr], Expr]) -> Expr:
        w, width, sums = self.w, self.width, self._sums(point, row)
        totals = self.filled(start)
        with self.shape.each_vector(w) as (r, v):
            first, unit = w.size("first", point + v * width), self.center_units[w.size("row", row(r))]
            steps = w.computed("steps", _FLOAT32, width, lambda lane: Converted(_FLOAT32, sums[r, v, lane]))
            x = w.computed("x", _FLOAT32, width, lambda lane: steps[lane] * self.point_units[first + lane])
            one = w.let("c", unit, _FLOAT32)
            c = w.computed("cs", _FLOAT32, width, lambda _: one)
            with w.lanes(width, LANEWISE) as (lane,):
                w.assign(totals[r, v, lane], self.form.added(totals[r, v, lane], x[lane], c[lane]))
        return totals

    def _sums(self, point: Expr, row: Callable[[Expr], Expr]) -> Expr:
        w, shape, width, step = self.w, self.shape, self.width, GRAIN if self.is_blocked else 1
        starts = w.temporary("starts", np.int64, (shape.rows,))
        panel = w.size("panel", self.paired_panels + point * self.half)
        with w.loop("r", shape.rows, "unr_hint") as r:
            own = w.size("row", row(r))
            lane = p.BitwiseAnd((own, GRAIN - 1)) if self.is_blocked else 0
            w.assign(starts[r], self.paired + (own - lane) * self.half + lane)
        sums = w.vectors("sums", _INT32, (shape.rows, shape.vectors), width)
        with shape.each_vector(w) as (r, v), w.lanes(width) as (lane,):
            w.assign(sums[r, v, lane], 0)
        with w.loop("k", self.half, ROLLED) as k:
            self.prefetch(k)
            xs = w.vectors("xs", _INT32, (shape.vectors,), width)
            with w.loop("v", shape.vectors, "unr_hint") as v:
                x = w.load("x", self.pairs[panel + k * shape.panel + v * width], _INT32, width)
                with w.lanes(width) as (lane,):
                    w.assign(xs[v, lane], x[lane])
            with w.loop("r", shape.rows, "unr_hint") as r:
                one = w.let("c", self.pairs[starts[r] + k * step], _INT32)
                c = w.computed("cs", _INT32, width, lambda _: one)
                with w.loop("v", shape.vectors, "unr_hint") as v:
                    add_products(w, sums[r, v, 0], xs[v, 0], c[0])
        return sums
