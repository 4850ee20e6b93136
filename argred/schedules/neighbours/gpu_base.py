"""What the GPU's kernels share: reading rows four coordinates at a time, the best two scores, and the results."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import ceil
from typing import Any, NamedTuple

import loopy as lp
import numpy as np
import pymbolic.primitives as p

from argred.codegen import FloatBits, Reserve
from argred.compat.c_pointers import EarlyLoad
from argred.compat.targets import with_extended_target
from argred.dtypes import element_type
from argred.ir.expressions import Converted, Expr, all_of, choose, less, maximum, minimum
from argred.ordering import Comparator
from argred.schedules.arithmetic import ceil_div, is_known, product, shift_left
from argred.schedules.neighbours.base import SearchWriter, holding_dtype
from argred.schedules.neighbours.forms import INFINITY, Exact, Form, is_finite, sqrt
from argred.schedules.neighbours.intrinsics import CacheHint, FloatOfBits, QuadLoad
from argred.schedules.neighbours.vectors import Operand
from argred.schedules.writer import ROLLED

QUAD = 4
UNROLLED = "unr_hint"
#: The score of a centre that is no candidate. Its negative is that of one that has to be checked. All others are nearer
#: to 0 than LIMIT. Unlike infinity, these stay numbers when their last bits are changed.
FAR, LIMIT = np.float32(2.0**126), np.float32(2.0**125)
#: A centre with such a norm is farther from a tame point than this score says, and any tame centre scores less.
_DISTANT_NORM, _DISTANT_SCORE = np.float32(2.0**126), np.float32(6 * 2.0**120)
_NUDGE, _NORMAL = np.float32(2.0**-110), np.float32(2.0**-125)
_RUN = 4  # the quads that the exact form loads at once
_HINT_BYTES = 64
_ERROR_STEP = 2.0**-26
_MIXER = np.uint32(2_654_435_761)

fmin, fmax = p.Variable("fmin"), p.Variable("fmax")


class QuadLayout(NamedTuple):
    """The points or the centres, and how four neighbouring coordinates are read."""

    operand: Operand
    is_whole: bool  # is the number of dimensions a multiple of four?
    is_aligned: bool  # does each four start at a multiple of its size?
    in_eights: bool = False  # does each eight too?

    @property
    def has_vectors(self) -> bool:
        dtype = self.operand.dtype
        return self.is_whole and self.operand.unit and dtype.kind != "b" and dtype.itemsize <= 4


class Answer(NamedTuple):
    """What decides the results, and how their values are reported."""

    exact: Exact
    order: Comparator
    wants_root: bool
    value_dtype: np.dtype


@dataclass(frozen=True)
class GpuKernel:
    """A recipe for one of these kernels. Its arrays ``points`` and ``centers`` are ``n`` and ``m`` by ``d``."""

    xs: QuadLayout
    cs: QuadLayout
    group_size: int

    @property
    def points(self) -> Operand:
        return self.xs.operand

    @property
    def centers(self) -> Operand:
        return self.cs.operand

    @abstractmethod
    def write(self, w: GpuWriter) -> None:
        """Emit the body."""

    def make(self, target: Any) -> lp.TranslationUnit:
        w = GpuWriter(self, target)
        self.write(w)
        return with_extended_target(w.to_unit(f"nearest_{type(self).__name__.lower()}"))


class Matrix(NamedTuple):
    """An argument whose rows are read. *at* names an element, and *step* leads from one coordinate to the next."""

    rows: QuadLayout
    at: Callable[[Expr, Expr], Expr]
    step: Expr

    @property
    def dtype(self) -> np.dtype:
        return holding_dtype(self.rows.operand.dtype)

    def start(self, row: Expr) -> Expr:
        return self.at(row, 0).index


class GpuWriter(SearchWriter):
    """Writes the kernel of a *recipe*."""

    def __init__(self, recipe: Any, target: Any) -> None:
        super().__init__(recipe, target)
        self.fresh_name.add_names(("k", "room", "index", "value", "norms", "scores"))  # arguments come later
        self.xs = Matrix(recipe.xs, self.point_at, self._step("points", recipe.points))
        self.cs = Matrix(recipe.cs, self.center_at, self._step("centers", recipe.centers))
        is_aligned = recipe.xs.is_aligned or recipe.cs.is_aligned
        origin = QuadLayout(self.origin, recipe.xs.is_whole, is_aligned and self.origin_dtype.itemsize == 4)
        self.origins = Matrix(origin, lambda _, k: self.origin_at(k), 1)

    @property
    def d(self) -> Expr:
        return getattr(self.recipe, "dimensions", None) or super().d

    def _step(self, name: str, operand: Operand) -> Expr:
        return operand.block if operand.unit or operand.block > 1 else self.scalar(f"{name}_stride1")

    def local(self, name: str, dtype: Any, *shape: int, width: int = 1) -> Expr:
        return self.shared(self.vectors(name, dtype, shape, width, address_space=lp.AddressSpace.LOCAL))

    def unrolled(self, name: str, count: int) -> Any:
        return self.loop(name, count, UNROLLED)

    def cut(self, count: Expr) -> tuple[Expr, Expr]:
        batches, parts = super().cut(count)
        return batches, self.size("parts", maximum(parts, self.scalar("least_parts")))

    @contextmanager
    def each_turn(self, name: str, total: Expr, group: Expr) -> Iterator[Expr]:
        """A loop over a group's share of ``range(total)``. It may hold barriers."""
        groups = self.scalar("groups")
        with self.loop("turn", ceil_div(maximum(total - group, 0), groups), ROLLED) as turn:
            yield self.size(name, group + turn * groups)

    def center_in_runs(self, place: Expr, part: Expr, parts: Expr) -> Expr:
        """The centre at a *place* of a *part*, if the parts take turns in runs of ``2**run_bits`` centres.

        For a sample, only one of ``2**skip_bits`` runs is taken.
        """
        run_bits, skip_bits = (self.scalar(name, np.int32) for name in ("run_bits", "skip_bits"))
        place = self.small("place", place)
        run = self.small("run", (place >> run_bits) * parts + part)
        mixed = Converted(np.int32, (Converted(np.uint32, run) * _MIXER) >> 16)  # or periodic data would alias
        chosen = shift_left(run, skip_bits) + p.BitwiseAnd((mixed, shift_left(1, skip_bits) - 1))
        return self.small("center", shift_left(chosen - (place >> run_bits), run_bits) + place)

    # Coordinates

    def call(self, intrinsic: lp.ScalarCallable, results: Sequence[Expr], *arguments: Expr, **options: Any) -> None:
        self.emit(
            lp.CallInstruction, tuple(results), self.function(intrinsic)(*arguments), **{"name": "call"} | options
        )

    def four(self, first: Expr, dtype: np.dtype, *, is_aligned: bool = True, is_early: bool = False) -> Expr:
        """The four elements from *first* on, in an argument of this *dtype*."""
        load = QuadLoad(f"argred_load_{'aligned_' * is_aligned}{dtype.name}x4", width=QUAD, aligned=is_aligned)
        stored = self.temporary("stored", element_type(dtype).lane, (QUAD,))
        self.call(load, [stored[k] for k in range(QUAD)], first, tags=frozenset([EarlyLoad()] * is_early))
        return stored

    def quad(self, matrix: Matrix, start: Expr, k: Expr, *, is_early: bool = False) -> Expr:
        """The four coordinates from *k* on, of the row at *start*. Past its end, some of them come again."""
        rows, array, tags = matrix.rows, matrix.at(0, 0).aggregate, frozenset([EarlyLoad()] * is_early)
        first = self.size("first", start + product(minimum(k, self.d - QUAD), matrix.step)) if rows.is_whole else 0
        if rows.has_vectors:
            return self.four(array[first], rows.operand.dtype, is_aligned=rows.is_aligned, is_early=is_early)
        vector = self.temporary("stored", matrix.dtype, (QUAD,))
        with self.lanes(QUAD, "unr") as (lane,):
            offset = product(lane if rows.is_whole else minimum(k + lane, self.d - 1), matrix.step)
            self.assign(vector[lane], array[(first if rows.is_whole else start) + offset], tags=tags)
        return vector

    def hint_row(self, matrix: Matrix, row: Expr) -> None:
        """Ask the cache for a row past its first run, or the exact form would wait for memory once for each."""
        operand, start = matrix.rows.operand, self.size("start", matrix.start(row))
        hint = CacheHint(f"argred_hint_{operand.dtype.name}")
        apart = _HINT_BYTES // operand.dtype.itemsize if operand.unit else 1
        with self.loop("line", ceil_div(maximum(self.d - _RUN * QUAD, 0), apart), "unr_hint.4") as line:
            at = self.size("at", start + product(_RUN * QUAD + line * apart, matrix.step))
            self.call(hint, (), matrix.at(0, 0).aggregate[at], name="hint")

    def exact_key(self, form: Exact, row: Expr, j: Expr) -> Expr:
        """The key of one pair. Its terms are added one after the other, as in the exact sweep."""
        total = ExactSum(self, form)
        starts = [(self.xs, self.size("start", self.xs.start(row))), (self.cs, self.size("start", self.cs.start(j)))]
        if self.xs.rows.is_whole:
            size = min(_RUN, self.d // QUAD) if is_known(self.d) else _RUN
            fetched = [self.temporary("fetched", matrix.dtype, (size, QUAD)) for matrix, _ in starts]

            def fetch(quad: Expr, run: Expr) -> None:
                for (matrix, start), into in zip(starts, fetched, strict=True):
                    stored = self.quad(matrix, start, (run * size + quad) * QUAD)
                    with self.unrolled("lane", QUAD) as lane:
                        self.assign(into[quad, lane], stored[lane])

            # A compiler would put off loads until just before their use, but not into the next turn of a loop.
            with self.unrolled("quad", size) as quad:
                fetch(quad, 0)
            with self.loop("run", ceil_div(self.d, size * QUAD), ROLLED) as run, self.unrolled("quad", size) as quad:
                is_inside = self.let("is_inside", less((run * size + quad) * QUAD, self.d), np.bool_)
                with self.unrolled("lane", QUAD) as lane:
                    total.add(*(p.If(is_inside, vector[quad, lane], 0) for vector in fetched))
                fetch(quad, run + 1)
        else:
            with self.loop("k", self.d, "unr_hint.8") as k:
                total.add(*(matrix.at(0, 0).aggregate[start + product(k, matrix.step)] for matrix, start in starts))
        return total.key()

    # Scores

    def error(self, form: Form, dtype: np.dtype) -> Expr:
        steps = Converted(dtype, self.scalar("error_steps", np.int32))
        return self.let("error", steps * dtype.type(_ERROR_STEP), dtype)

    def bits(self, number: Expr) -> Expr:
        return self.function(FloatBits("argred_float_bits"))(number)

    def number(self, bits: Expr) -> Expr:
        return self.function(FloatOfBits("argred_float_of_bits"))(bits)

    def final_offset(self, form: Form, offset: Expr, j: Expr, norm: Expr) -> Expr:
        """Infinite for a centre past the last, or a spare one, and NaN for a distant one.

        Else it is moved within the bounds' margin, so that a score is seldom 0, which could not carry a place.
        """
        is_spare = all_of(self.flag("has_spares"), less(0, self.array("is_spare", np.int8)[j]))
        offset = choose(form.metric == "euclidean" and less(_DISTANT_NORM, norm), p.NaN(np.float32), offset + _NUDGE)
        return p.If(p.LogicalOr((less(self.scalar("m") - 1, j), is_spare)), INFINITY, offset)

    def settled(self, score: Expr, offset: Expr) -> Expr:
        """*score*, or what stands for it if the final *offset* is not finite."""
        return p.If(is_finite(offset), score, p.If(less(offset, 0), -FAR, p.If(less(0, offset), FAR, _DISTANT_SCORE)))

    # Results

    def rules_out(self, order: Comparator, score: Expr, lower: Expr, key: Expr, dtype: np.dtype) -> Expr:
        """The condition that a centre with this *score* or more is behind the *key*. *lower* is the score's bound."""
        return all_of(less(-LIMIT, score), order.better(key, self.let("lower", lower, dtype), dtype, True, False))

    def store_index(self, row: Expr, place: Expr, index: Expr) -> None:
        self.assign(self.element("index", np.int64, row, place), index)

    def store_value(self, answer: Answer, row: Expr, place: Expr, key: Expr) -> None:
        value = sqrt(key) if answer.wants_root else key
        if answer.exact.metric == "dot":  # and no -0.0
            value = p.If(p.Comparison(key, "==", 0), 0, -key)
        with self.when(self.flag("wants_value"), "wants_value"):
            self.assign(self.element("value", answer.value_dtype, row, place), Converted(answer.value_dtype, value))

    def reserve(self, place: Expr, count: Expr, amount: Expr) -> None:
        """Add *amount* to a *count* that all groups share. *place* gets what was there."""
        self.emit(lp.CallInstruction, (place, count), self.function(Reserve("argred_reserve"))(amount), name="reserve")

    def flag_point(self, row: Expr) -> None:
        """Leave this point to the next sweep."""
        self.reserve(place := self.temporary("place", np.int32), self.array("new_count", np.int32)[0], 1)
        self.assign(self.array("new_flags", np.int32)[place], row)


class ExactSum:
    """The exact form of one pair, to which the terms are added in order."""

    def __init__(self, w: GpuWriter, form: Exact) -> None:
        self.w, self.form = w, form
        self.total, *self.norms = (w.let("total", 0, form.dtype) for _ in range(3 if form.metric == "cosine" else 1))

    def add(self, *stored: Expr) -> None:
        x, c = (self.w.let("coordinate", coordinate, self.form.dtype) for coordinate in stored)
        self.w.assign(self.total, self.form.added(self.total, x, c))
        for norm, coordinate in zip(self.norms, (x, c), strict=False):
            self.w.add_squares(norm, coordinate, 1)

    def key(self) -> Expr:
        w, form = self.w, self.form
        weight, factor = map(form.weight, self.norms or (0, 0))
        key = w.let("key", form.score(self.total, weight, factor, 0), form.dtype)
        return w.let("key", form.in_range(key), form.dtype) if self.norms else key


def with_places(error: float, places: int) -> float:
    """The bound for scores whose last bits tell which of so many places they are from. That is a power of two."""
    return error + places * 2.0**-22


def error_argument(error: float) -> dict[str, int]:
    """A bound as the kernels take it, so that one kernel serves filters that differ only in their rounding."""
    return {"error_steps": ceil(error / _ERROR_STEP)}


class BestTwo:
    """For each of some *points*, the two least scores so far. They come in steps, of so many *places* each.

    A score carries its place in its last bits, so no index has to be moved along with it.
    """

    def __init__(self, w: GpuWriter, points: int, places: int) -> None:
        self.w, self.places = w, places
        self.best, self.second = (w.temporary(name, np.float32, (points,)) for name in ("best", "second"))
        # An instruction takes only one constant, so a known mask would need a second for each score.
        mask = choose(less(0, w.scalar("m")), np.uint32(2**32 - places), np.uint32(0))
        self.upper_bits = w.let("upper_bits", mask, np.uint32)
        self.tickets = w.temporary("tickets", np.int32, (points,))
        with w.unrolled("r", points) as r:
            w.assign_all((self.best[r], self.second[r], self.tickets[r]), (FAR, FAR, 0))

    def offer(self, r: Expr, score_at: Callable[[Expr], Expr], step: Expr) -> None:
        w, best, second = self.w, self.best[r], self.second[r]
        before = w.let("before", best, np.float32)
        with w.unrolled("place", self.places) as place:
            bits = p.BitwiseOr((p.BitwiseAnd((w.bits(score_at(place)), self.upper_bits)), Converted(np.uint32, place)))
            marked = w.let("marked", w.number(bits), np.float32)
            w.assign_all((second, best), (fmin(second, fmax(best, marked)), fmin(best, marked)))
        w.assign(self.tickets[r], p.If(less(best, before), Converted(np.int32, step), self.tickets[r]))

    def result(self, r: Expr) -> Sequence[Expr]:
        """The least score, its step and its place, and a score that no other is below."""
        w, best = self.w, self.best[r]
        place = w.small("place", Converted(np.int32, p.BitwiseAnd((w.bits(best), np.uint32(self.places - 1)))))
        is_flushed = less(p.Variable("abs")(best), _NORMAL)  # a device without subnormals may have lost the place
        return best, self.tickets[r], place, w.let("bound", p.If(is_flushed, best, self.second[r]), np.float32)
