"""What these kernels share: their arguments, the cutting of a sweep into jobs, and sums along one pair."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import loopy as lp
import numpy as np
import pymbolic.primitives as p
from constantdict import constantdict

from argred.codegen import LeaveIf, Post
from argred.compat.targets import with_extended_target
from argred.dtypes import element_type
from argred.ir.builder import empty_kernel
from argred.ir.expressions import Converted, Expr, all_of, choose, less, maximum, minimum, negate
from argred.ordering import Comparator
from argred.schedules.arithmetic import ceil_div, clamp, quotient
from argred.schedules.neighbours.forms import INFINITY, Exact, Filter, Form, is_number
from argred.schedules.neighbours.vectors import Operand, VectorWriter
from argred.schedules.writer import LANEWISE, ROLLED, item

#: On a CPU, an exact sum of many terms is so many interleaved ones, added up in order, and then the terms left over.
CHAINS = 8
_LEAST_BATCH = 64  # points, which fill panels of any width
LEAST_APART = 4  # a trial is of one point in so many at most


@dataclass(frozen=True)
class SearchKernel(ABC):
    """A recipe for one of these kernels. Its arrays ``points`` and ``centers`` are ``n`` and ``m`` by ``d``."""

    points: Operand
    centers: Operand
    group_size: int  # 1 on a CPU

    suits_any_cores = True

    @abstractmethod
    def write(self, w: SearchWriter) -> None:
        """Emit the body."""

    def make(self, target: Any) -> lp.TranslationUnit:
        w = SearchWriter(self, target)
        self.write(w)
        return with_extended_target(w.to_unit(f"nearest_{type(self).__name__.lower()}"))


class SweepJob(NamedTuple):
    """A run of the *count* points of a sweep, and a part of the centres. Their lists start at the number *slot*."""

    first_point: Expr
    points: Expr
    first_center: Expr
    centers: Expr
    slot: Expr


def count_parts(batches: Expr, jobs: Expr, most: Expr) -> Expr:
    """Into how many parts the centres are cut, if there are to be about so many *jobs*."""
    return clamp(quotient(jobs, maximum(batches, 1)), 1, most)


class SearchWriter(VectorWriter):
    """Writes the kernel of a *recipe*."""

    def __init__(self, recipe: SearchKernel, target: Any) -> None:
        super().__init__(
            empty_kernel("search", [], target=target, index_dtype=lp.to_loopy_type(np.int64)), constantdict()
        )
        self.recipe, self._apart = recipe, 1

    # Coordinates

    def point_at(self, i: Expr, k: Expr) -> Expr:
        return self.element("points", self.recipe.points.dtype, i, k, unit=self.recipe.points.unit)

    def center_at(self, j: Expr, k: Expr) -> Expr:
        dtype, unit, block = self.recipe.centers
        if block == 1:
            return self.element("centers", dtype, j, k, unit=unit)
        lane = p.BitwiseAnd((j, block - 1))
        return self.array("centers", dtype)[self.scalar("centers_start") + (j - lane) * self.d + k * block + lane]

    def moved(self, coordinate: Expr, k: Expr, dtype: np.dtype, *, has_origin: bool) -> Expr:
        """A coordinate as a sweep takes it. An origin is subtracted before any bits are lost."""
        moved = Converted(self.origin_dtype, coordinate) - self.origin_at(k) if has_origin else coordinate
        return Converted(dtype, moved)

    def origin_at(self, k: Expr) -> Expr:
        return self.array("origin", self.origin_dtype)[k]

    @property
    def origin(self) -> Operand:
        return Operand(self.origin_dtype, True)

    @property
    def origin_dtype(self) -> np.dtype:
        return holding_dtype(self.recipe.points.dtype, self.recipe.centers.dtype)

    def leave_if(self, condition: Expr) -> None:
        leaves = self.let("leaves", choose(condition, 1, 0), np.int32)
        self.emit(lp.CallInstruction, (), self.function(LeaveIf("argred_leave_if"))(leaves), name="leave")

    # Jobs

    def count_points(self) -> Expr:
        """The number of points to do: all, or if ``only_flagged`` is set those that a check has flagged.

        On a CPU, a launch whose ``trial`` is not 0 takes only so many of them, evenly apart, or none if they are few.
        """
        flagged = self.array("flag_count", np.int32)[0]
        count = self.size("count", choose(self.flag("only_flagged"), Converted(np.int64, flagged), self.scalar("n")))
        if self.recipe.group_size > 1:
            return count
        trial = self.scalar("trial")
        apart = self.size("most_apart", choose(less(0, trial), quotient(count, maximum(trial, 1)), 1))
        self._apart = self.size("apart", p.BitwiseOr((apart - 1, 1)))  # odd, in case two kinds of points take turns
        return self.size("count", choose(less(0, trial), choose(less(apart, LEAST_APART), 0, trial), count))

    def has_failed_trial(self) -> Expr:
        """The condition that a filter is to leave out all points, since its trial has flagged too many."""
        if self.recipe.group_size > 1:
            return False
        return all_of(less(self.scalar("trial"), 1), less(self.scalar("most_failures"), self.failures))

    @property
    def failures(self) -> Expr:
        return self.array("failures", np.int32)[0]

    def row_of(self, number: Expr) -> Expr:
        """The row of the point with this *number* among those."""
        number = number * self._apart
        flagged = Converted(np.int64, self.array("flags", np.int32)[number])
        return self.size("row", choose(self.flag("only_flagged"), flagged, number))

    def _batch(self, count: Expr) -> Expr:
        """The points of a job. On a CPU, a few flagged ones come in smaller batches, so that every core gets some."""
        most = self.scalar("batch")
        if self.recipe.group_size > 1:
            return most
        even = (
            ceil_div(maximum(count, 1) * self.scalar("most_parts"), self.scalar("jobs") * _LEAST_BATCH) * _LEAST_BATCH
        )
        return self.size("own_batch", choose(self.flag("only_flagged"), minimum(even, most), most))

    def cut(self, count: Expr) -> tuple[Expr, Expr]:
        """The numbers of batches of points, and of parts of the centres. Only a kernel knows a flagged *count*."""
        batches = self.size("batches", ceil_div(count, self._batch(count)))
        return batches, self.size("parts", count_parts(batches, self.scalar("jobs"), self.scalar("most_parts")))

    @contextmanager
    def each_job(self, group: Expr, count: Expr, grain: int) -> Iterator[SweepJob]:
        """The jobs of one group. A part starts at a multiple of *grain*, and may be empty."""
        (batches, parts), m, batch = self.cut(count), self.scalar("m"), self._batch(count)
        groups, share = self.scalar("groups"), self.size("share", ceil_div(m, parts * grain) * grain)
        with self.loop("turn", ceil_div(maximum(batches * parts - group, 0), groups), ROLLED) as turn:
            job = self.size("job", group + turn * groups)
            part = self.size("part", quotient(job, batches))
            point = self.size("first_point", (job - part * batches) * batch)
            center, slot = self.size("first_center", part * share), self.size("slot", part * count + point)
            points = self.size("n_points", minimum(count - point, batch))
            yield SweepJob(point, points, center, self.size("n_centers", clamp(m - center, 0, share)), slot)

    # The ends of float64's range, for rescaling.py

    @property
    def is_watched(self) -> bool:
        """Must this kernel raise an alarm near them? On a GPU, every result is looked at again."""
        return self.recipe.group_size == 1 and np.float64 in (self.recipe.points.dtype, self.recipe.centers.dtype)

    def alarm_if(self, condition: Expr, which: int = 0) -> None:
        with self.when(condition, "is_alarming"):
            post = self.function(Post("argred_post"))
            self.emit(lp.CallInstruction, (self.array("alarms", np.int32)[which],), post(1), name="alarm")

    def watch_norms(self, form: Form, norms: Expr, width: int = 1) -> None:
        """A sum of products can go wrong unseen, but only for a vector that is not tame."""
        if self.is_watched and form.metric in ("dot", "cosine"):
            are_tame = self.in_all_lanes(form.is_tame, norms, form.dtype, width) if width > 1 else form.is_tame(norms)
            self.alarm_if(negate(are_tame))

    def rows_differ(self, i: Expr, j: Expr) -> Expr:
        """The condition that the point *i* is not where the centre *j* is."""
        count = self.let("differences", 0, np.int64)
        with self.loop("k", self.d) as k:
            x, c = (Converted(np.float64, e) for e in (self.point_at(i, k), self.center_at(j, k)))
            self.assign(count, count + choose(p.Comparison(x, "!=", c), 1, 0))
        return less(0, count)

    # Sums

    def sums(
        self, count: int, dtype: np.dtype, width: int, add: Callable[[Sequence[Expr], Expr, int], None],
        *, in_order: bool = False,
    ) -> list[Expr]:  # fmt: skip
        """So many sums over the dimensions. ``add(totals, k, width)`` adds the terms from *k* on to vectors."""
        totals, done = [self.let("total", 0, dtype) for _ in range(count)], 0
        if width > 1:
            steps = self.chained_steps() if in_order else self.size("steps", quotient(self.d, width))
            with self.when(less(0, steps), "has_vectors"):
                vectors = [self.computed("totals", dtype, width, lambda _: 0) for _ in totals]
                with self.loop("step", steps, ROLLED) as step:
                    add(vectors, step * width, width)
                for total, vector in zip(totals, vectors, strict=True):
                    in_turn = p.Sum(tuple(vector[lane] for lane in range(width)))
                    self.assign(total, in_turn if in_order else self.folded(vector, dtype, width, operator.add))
            done = self.size("done", steps * width)
        with self.loop("k", self.d - done, ROLLED if width > 1 else "unr_hint.4") as k:
            add(totals, done + k, 1)
        return totals

    def chained_steps(self) -> Expr:
        """The terms in each of the :data:`CHAINS` of an exact sum. With 0, all are left over."""
        return self.scalar("chain_length")

    def add_terms(self, form: Form, total: Expr, x: Expr, c: Expr, width: int) -> None:
        with self.lanes(width, "vec" if form.multiplies else LANEWISE) as lane:
            self.assign(item(total, *lane), form.added(*(item(vector, *lane) for vector in (total, x, c))))

    def add_squares(self, total: Expr, x: Expr, width: int) -> None:
        with self.lanes(width) as lane:
            self.assign(item(total, *lane), item(total, *lane) + item(x, *lane) * item(x, *lane))

    def exact_sums(self, form: Exact, i: Expr, j: Expr, *, with_norm: bool) -> list[Expr]:
        """The sum for the point *i* and the centre *j* if both are given, and perhaps the norm of the last given."""

        def add(totals: Sequence[Expr], k: Expr, width: int) -> None:
            rows = [(self.recipe.points, self.point_at, i), (self.recipe.centers, self.center_at, j)]
            vectors = [
                self.coordinates(operand, partial(at, row), k, form.dtype, width)
                for operand, at, row in rows
                if row is not None
            ]
            if is_pair:
                self.add_terms(form, totals[0], vectors[0], vectors[1], width)
            if with_norm:
                self.add_squares(totals[-1], vectors[-1], width)

        is_pair, width = i is not None and j is not None, CHAINS if self.recipe.group_size == 1 else 1
        return self.sums(is_pair + with_norm, form.dtype, width, add, in_order=True)

    def exact_length(self, form: Exact, i: Expr, j: Expr) -> Expr:
        """What the exact form needs of the point *i* or the centre *j* alone."""
        return form.weight(*self.exact_sums(form, i, j, with_norm=True)) if form.metric == "cosine" else 0

    def error(self, form: Form, dtype: np.dtype) -> Expr:
        return self.let("error", form.rounding.bound(self.d, dtype), dtype) if isinstance(form, Filter) else 0

    def center_numbers(self, form: Form, order: Comparator, j: Expr, norm: Expr, error: Expr) -> tuple[Expr, Expr]:
        """The factor and the offset of the centre *j*, whose norm is given."""
        self.watch_norms(form, norm)
        factor = self.let("factor", form.factor(norm), form.dtype)
        offset = self.let("offset", form.offset(norm, error), form.dtype)
        if isinstance(form, Filter):
            with self.when(negate(form.is_tame(norm)), "is_wild"):
                is_candidate = self.let("is_candidate", not order.skip_nan or is_number(norm), np.bool_)
                if order.skip_nan and form.metric == "cosine":  # its squares may have underflowed
                    has_length = self.let("has_length", False, np.bool_)
                    with self.loop("k", self.d, ROLLED) as k:
                        self.assign(has_length, p.LogicalOr((has_length, p.Comparison(self.center_at(j, k), "!=", 0))))
                    self.assign(is_candidate, all_of(is_candidate, has_length))
                self.assign_all((factor, offset), (0, p.If(is_candidate, -INFINITY, INFINITY)))
            if self.recipe.group_size == 1:
                is_spare = all_of(self.flag("has_spares"), less(0, self.array("is_spare", np.int8)[j]))
                self.assign(offset, p.If(is_spare, INFINITY, offset))
        return factor, offset


def holding_dtype(*dtypes: np.dtype) -> np.dtype:
    """float32 if that holds all values of these dtypes, else float64."""
    return np.result_type(np.float32, *(element_type(dtype).key for dtype in dtypes))
