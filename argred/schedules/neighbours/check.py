"""The kernel before any sweep, and that after a CPU's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import loopy as lp
import numpy as np
import pymbolic.primitives as p

from argred.codegen import Reserve
from argred.ir.expressions import Converted, Expr, all_of, choose, less, maximum, minimum, negate
from argred.ordering import Comparator
from argred.schedules.arithmetic import ceil_div, quotient
from argred.schedules.neighbours.base import CHAINS, SearchKernel, SearchWriter
from argred.schedules.neighbours.forms import (
    HIGH,
    INFINITY,
    LOW,
    SMALL_ERROR,
    Exact,
    Filter,
    Form,
    absolute,
    exceeds,
    is_finite,
    is_number,
    sqrt,
)
from argred.schedules.neighbours.lists import Heap, Ranking, Staircase, index_dtype
from argred.schedules.teams import work_items
from argred.schedules.writer import LANEWISE, ROLLED, item

MOST_RUN = 256  # the points that a core checks at a time
#: The lengths of lists of flagged points. A GPU has two, and a CPU one for each of its filters.
COUNTS = "new_count", "last_count", "third_count", "fourth_count"
_SAMPLE = 9
_MIXED = np.float32(64)  # the ratio of rows' sizes from which they are of different scales


@dataclass(frozen=True)
class Prepare(SearchKernel):
    """Empties the lists of flagged points, and sets the first ``wanted`` coordinates of the origin.

    Any origin gives the same result. This one is a median of medians of a few rows, so an outlier does not move it.
    On a CPU it is zero for rows of mixed scales, since any other would blur the short ones.
    """

    amid_centers: bool
    is_on_cpu: bool = field(default=False, kw_only=True)

    def write(self, w: SearchWriter) -> None:
        with work_items(w, w.scalar("groups"), self.group_size) as (_, worker):
            self.prepare(w, worker)

    def prepare(self, w: SearchWriter, worker: Expr) -> None:
        at, rows = (w.center_at, w.scalar("m")) if self.amid_centers else (w.point_at, w.scalar("n"))
        with w.when(less(worker, 1), "is_first"):
            for name in COUNTS[: None if self.is_on_cpu else 2]:
                w.assign(w.array(name, np.int32)[0], 0)

        def sampled(s: Expr, k: Expr) -> Expr:
            value = w.let("value", at(w.size("row", quotient(s * rows, _SAMPLE)), k), w.origin_dtype)
            return p.If(is_finite(value), value, 0)

        is_mixed = self.is_on_cpu and not self.amid_centers and _has_mixed_scales(w, sampled)
        with w.interleaved("k", w.scalar("wanted"), worker, self.group_size) as k:
            values = w.temporary("sample", w.origin_dtype, (_SAMPLE,))
            with w.loop("s", _SAMPLE, ROLLED if self.group_size == 1 else "unr_hint") as s:
                w.assign(values[s], sampled(s, k))
            medians = [_median(w, *(values[first + s] for s in (0, 3, 6))) for first in range(3)]
            w.assign(w.origin_at(k), choose(is_mixed, 0, _median(w, *medians)))


def _has_mixed_scales(w: SearchWriter, sampled: Callable[[Expr, Expr], Expr]) -> Expr:
    """The condition that two rows of the sample are far shorter than two others. Rows of zeros do not count."""
    sizes, dwarfs = w.temporary("sizes", w.origin_dtype, (_SAMPLE,)), w.let("dwarfs", 0, np.int32)
    with w.loop("s", _SAMPLE, ROLLED) as s:
        w.assign(sizes[s], 0)
        with w.loop("k", w.scalar("wanted"), ROLLED) as k:
            w.assign(sizes[s], maximum(w.let("size", absolute(sampled(s, k)), w.origin_dtype), sizes[s]))
    with w.loop("s", _SAMPLE, ROLLED) as s:
        giants = sum(choose(less(sizes[s] * _MIXED, sizes[other]), 1, 0) for other in range(_SAMPLE))
        w.assign(dwarfs, dwarfs + choose(all_of(less(0, sizes[s]), less(1, giants)), 1, 0))
    return less(1, dwarfs)


def _median(w: SearchWriter, a: Expr, b: Expr, c: Expr) -> Expr:
    low, high = (w.let("end", end(a, b), w.origin_dtype) for end in (minimum, maximum))
    return w.let("median", maximum(low, w.let("upper", minimum(high, c), w.origin_dtype)), w.origin_dtype)


@dataclass(frozen=True)
class Check(SearchKernel):
    """Stores the best ``k`` of what a sweep in the form *listed* has left, and flags the points that may have better.

    The centre ``i + own_offset`` is no candidate for the point ``i``.
    """

    listed: Form
    exact: Exact
    order: Comparator
    wants_one: bool
    wants_root: bool
    value_dtype: np.dtype
    is_sorted: bool  # do the listed centres come in order, or almost?
    is_best_first: bool = False  # unlike the lists of a sweep

    def write(self, w: SearchWriter) -> None:
        with work_items(w, w.scalar("groups"), self.group_size) as (group, worker):
            count, run, workers = w.count_points(), w.scalar("run"), w.scalar("groups") * self.group_size
            runs, own = w.size("runs", ceil_div(count, run)), w.size("worker", group * self.group_size + worker)
            with w.interleaved("piece", runs, own, workers) as piece:
                self._check_run(w, w.size("first", piece * run), count)

    def _check_run(self, w: SearchWriter, first: Expr, count: Expr) -> None:
        (_, parts), error, is_last = w.cut(count), w.error(self.listed, self.exact.dtype), self.listed == self.exact
        doubtful = w.temporary("doubtful", np.int32, (MOST_RUN,))
        doubts = w.let("doubts", 0, np.int32)
        turns = minimum(count - first, w.scalar("run"))
        if isinstance(self.listed, Filter):
            w.assign(doubts, choose(w.has_failed_trial(), turns, 0))
            with w.loop("turn", doubts, ROLLED) as turn:
                w.assign(doubtful[turn], w.row_of(first + turn))
            turns = turns - doubts
        with w.loop("turn", turns, ROLLED) as turn:
            number = w.size("number", first + turn)
            point = _Point(w, self, number, count, parts)
            with w.when(point.needs_keys(error), "needs_keys"):
                is_proven = (
                    point.check_filtered(self.listed, error) if isinstance(self.listed, Filter) else point.merge()
                )
                point.store()
                if not is_last:
                    w.assign_all((doubtful[doubts], doubts), (point.row, doubts + choose(is_proven, 0, 1)))
        if not is_last:
            flag_points(w, doubts, lambda turn: doubtful[turn])

    def report(self, w: SearchWriter, row: Expr, place: Expr, key: Expr, index: Expr) -> None:
        """Store the result that has this *place* for the point *row*."""
        w.assign(w.element("index", np.int64, row, place), index)
        if w.is_watched and self.exact.metric != "cosine":
            self._watch(w, row, key, index)
        value = sqrt(key) if self.wants_root else key
        if self.exact.metric == "dot":  # and no -0.0
            value = p.If(p.Comparison(key, "==", 0), 0, -key)
        with w.when(w.flag("wants_value"), "wants_value"):
            w.assign(w.element("value", self.value_dtype, row, place), Converted(self.value_dtype, value))

    def _watch(self, w: SearchWriter, row: Expr, key: Expr, j: Expr) -> None:
        """Raise the alarm for a key near an end of the range. A point may well equal a centre.

        A place may be empty because dot products have overflowed to NaN, which ``skipna`` has left out.
        """
        is_dot = self.exact.metric == "dot"
        is_safe = all_of(exceeds(absolute(key), LOW), less(absolute(key), HIGH))
        with w.when(all_of(is_dot or less(-1, j), negate(is_safe)), "is_at_an_end"):
            w.alarm_if(is_dot or all_of(is_number(key), w.rows_differ(row, j)))


def flag_points(w: SearchWriter, count: Expr, row: Callable[[Expr], Expr]) -> None:
    """Leave so many points to the next sweep. *count* is an int32, and *row* gives each by its number."""
    with w.when(less(0, count), "has_doubts"):
        place, total = w.temporary("place", np.int32), w.array("new_count", np.int32)[0]
        w.emit(lp.CallInstruction, (place, total), w.function(Reserve("argred_reserve"))(count), name="reserve")
        with w.loop("turn", count, ROLLED) as turn:
            w.assign(w.array("new_flags", np.int32)[place + turn], row(turn))


class _Point:
    """The check of the point that has this *number* among the *count* of the sweep."""

    def __init__(self, w: SearchWriter, check: Check, number: Expr, count: Expr, parts: Expr) -> None:
        self.w, self.check, self.count, self.parts = w, check, count, parts
        self.number, self.row = number, w.row_of(number)
        self.form, self.own = check.exact, w.size("own", self.row + w.scalar("own_offset"))
        ranking, dtypes = Ranking(check.exact, check.order), {"keys": check.exact.dtype, "winners": np.dtype(np.int64)}
        if check.wants_one:
            keys, winners = (w.temporary(name, dtype, (1,)) for name, dtype in dtypes.items())
            self.best = Heap(w, ranking, keys, winners, 0, 1)
        else:
            keys, winners = (w.array(name, dtype) for name, dtype in dtypes.items())
            heap = w, ranking, keys, winners, w.size("first_key", number * w.scalar("k")), w.scalar("k")
            self.best = Staircase(*heap, w.let("empty", w.scalar("k"), np.int64)) if check.is_sorted else Heap(*heap)
        self.best.clear()

    def _listed(self, part: Expr, place: Expr) -> tuple[Expr, Expr]:
        w = self.w
        entry = w.size("entry", (part * self.count + self.number) * w.scalar("pitch") + place)
        score = w.let("score", w.array("scores", self.check.listed.dtype)[entry], self.form.dtype)
        return score, w.size("center", w.array("indices", index_dtype(self.check.listed))[entry])

    def _is_candidate(self, j: Expr) -> Expr:
        return all_of(less(-1, j), p.Comparison(j, "!=", self.own))

    def _key(self, j: Expr, weight: Expr = 0) -> Expr:
        w, form, is_cosine = self.w, self.form, self.form.metric == "cosine"
        total, *norm = w.exact_sums(form, self.row, j, with_norm=is_cosine)
        key = w.let("key", form.score(total, weight, form.factor(*norm or [0]), 0), form.dtype)
        return w.let("key", form.in_range(key), form.dtype) if is_cosine else key

    def needs_keys(self, error: Expr) -> Expr:
        """The condition for the exact form. A lone index is stored without it, if bounds put its centre ahead."""
        w, listed, dtype = self.w, self.check.listed, self.form.dtype
        if not (self.check.wants_one and isinstance(listed, Filter)) or self.form.metric == "dot":
            return True
        is_clear, is_lone = w.let("is_clear", False, np.bool_), less(self.parts * w.scalar("kept"), 2)
        with w.when(all_of(is_lone, negate(w.flag("wants_value")), less(error, SMALL_ERROR)), "wants_index_alone"):
            score, j = self._listed(0, 0)
            norm, bound = (w.let("number", w.array(x, listed.dtype)[self.number], dtype) for x in ("norms", "bounds"))
            upper = w.let("upper", listed.upper(score, norm, error), dtype)
            lower = w.let("lower", listed.lower(bound, norm, error), dtype)
            is_ahead = self.check.order.of_numbers.better(upper, lower, dtype, True, False)
            w.assign(is_clear, all_of(self._is_candidate(j), listed.is_tame(norm), is_finite(score), is_ahead))
            w.assign(w.element("index", np.int64, self.row, 0), j)
        return negate(is_clear)

    def merge(self) -> Expr:
        """Take the scores for keys. Those need no proof."""
        w, kept = self.w, self.w.scalar("kept")
        with w.loop("place", kept, ROLLED) as place, w.loop("part", self.parts, ROLLED) as part:
            score, j = self._listed(part, place if self.check.is_best_first else kept - 1 - place)
            with w.when(self._is_candidate(j), "is_listed"):
                self.best.offer(score, j)
        return True

    def _key_of_origin(self, listed: Filter) -> Expr:
        """The least that the origin adds to the key of a dot product."""
        w, dtype = self.w, self.form.dtype
        error = w.let("error", listed.rounding._replace(coordinate=0, filter=0, extra=0).bound(w.d, dtype), dtype)

        def add(totals: Sequence[Expr], k: Expr, width: int) -> None:
            x = w.coordinates(self.check.points, partial(w.point_at, self.row), k, dtype, width)
            origin = w.coordinates(w.origin, w.origin_at, k, dtype, width)
            with w.lanes(width, LANEWISE) as lane:
                (total, size), term = (item(t, *lane) for t in totals), item(x, *lane) * item(origin, *lane)
                w.assign_all((total, size), (total + term, size + absolute(term)))

        total, size = w.sums(2, dtype, CHAINS, add)
        return w.let("shift", -total - error * size, dtype)

    def check_filtered(self, listed: Filter, error: Expr) -> Expr:
        """Work out the keys that may count. Returns the condition that no unlisted centre can be among the best."""
        w, form, kept, (worst, worst_index) = self.w, self.form, self.w.scalar("kept"), self.best.worst
        norm = w.let("norm", w.array("norms", listed.dtype)[self.number], form.dtype)
        weight = w.let("weight", w.exact_length(form, self.row, None), form.dtype)
        shift = self._key_of_origin(listed) if form.metric == "dot" else 0

        def is_ruled_out(score: Expr) -> Expr:
            lower = w.let("lower", listed.lower(score, norm, error) + shift, form.dtype)
            is_behind = self.check.order.better(worst, lower, form.dtype, True, False)
            return all_of(less(-1, worst_index), less(-INFINITY, score), is_behind)

        # A heap has its best entries at the end.
        with w.loop("place", kept, ROLLED) as place, w.loop("part", self.parts, ROLLED) as part:
            score, j = self._listed(part, kept - 1 - place)
            with w.when(all_of(self._is_candidate(j), negate(is_ruled_out(score))), "may_count"):
                self.best.offer(self._key(j, weight), j)
        bound = w.let("bound", INFINITY, form.dtype)
        with w.loop("part", self.parts, ROLLED) as part:
            own = w.let("part_bound", w.array("bounds", listed.dtype)[part * self.count + self.number], form.dtype)
            w.assign(bound, minimum(own, bound))
        is_complete = p.LogicalOr((p.Comparison(bound, "==", INFINITY), is_ruled_out(bound)))
        is_proven = all_of(listed.is_tame(norm), is_complete, self._fits_full_sweep(is_ruled_out))
        return w.let("is_proven", is_proven, np.bool_)

    def _fits_full_sweep(self, is_ruled_out: Callable[[Expr], Expr]) -> Expr:
        """A trial has more parts, and so more lists. It must need no more than the ``full_kept`` entries of a sweep."""
        w, spare = self.w, self.w.let("spare", self.w.scalar("full_kept"), np.int64)
        parts = choose(less(0, w.scalar("trial")), self.parts, 0)
        with w.loop("part", parts, ROLLED) as part, w.loop("place", w.scalar("kept"), ROLLED) as place:
            score, j = self._listed(part, place)
            w.assign(spare, spare - choose(all_of(less(-1, j), negate(is_ruled_out(score))), 1, 0))
        return less(-1, spare)

    def store(self) -> None:
        w = self.w
        with w.loop("taken", self.best.size, ROLLED) as taken:
            place = w.size("place", self.best.size - 1 - taken)
            self.check.report(w, self.row, place, *self.best.take_worst(place))
