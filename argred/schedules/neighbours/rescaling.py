"""The last search, for float64 points whose keys may have overflowed or underflowed in the exact form.

A sum that leaves the range is done again, scaled by a power of two. Its *major* key is then the float64 nearest to the
true one. Where that is infinite or subnormal, the *minor* key is the true one times 2**-1200 or 2**1200, and else 0.

The array ``alarms`` has three counts. A CPU's kernels raise the first for any sum or norm near an end of the range,
and without it these kernels do nothing. A survey of the centres raises the others.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pymbolic.primitives as p

from argred.ir.expressions import Converted, Expr, all_of, choose, less, negate
from argred.ordering import Comparator
from argred.schedules.neighbours.base import CHAINS, SearchKernel, SearchWriter
from argred.schedules.neighbours.forms import HIGH, INFINITY, LOW, Exact, absolute, exceeds, is_finite, is_number, sqrt
from argred.schedules.neighbours.lists import Heap, Ranking
from argred.schedules.teams import work_items
from argred.schedules.writer import ROLLED, item

ALARMS = _ANY, _HAS_VAST, _HAS_MINUTE = range(3)
_FLOAT64 = np.dtype(np.float64)
_UP, _DOWN, _NORMAL = np.float64(2.0**600), np.float64(2.0**-600), np.finfo(np.float64).tiny
_MINUTE, _VAST = np.float64(2.0**-450), np.float64(2.0**450)  # coordinates between these are safe in any product
_ONE, _BAND = np.float64(1), 1 << 56


def root(major: Expr, minor: Expr) -> Expr:
    """The square root of a key."""
    return p.If(p.Comparison(minor, "==", 0), sqrt(major), sqrt(minor) * p.If(less(major, 1), _DOWN, _UP))


def _has_alarm(w: SearchWriter, which: int) -> Expr:
    return less(0, w.array("alarms", np.int32)[which]) if which != _ANY or w.is_watched else True


def _is_not(value: Expr, other: Expr) -> Expr:
    return p.Comparison(value, "!=", other)


def _extremes(w: SearchWriter, form: Exact, at: Callable[[Expr], Expr]) -> tuple[Expr, Expr]:
    """The conditions that a row is too large, and too small. A cosine depends on its largest coordinate alone."""
    vast, safe, minute = counts = [w.let("seen", 0, np.int64) for _ in range(3)]
    with w.loop("axis", w.d) as k:
        size = w.let("size", absolute(w.let("coordinate", at(k), _FLOAT64)), _FLOAT64)
        for count, (low, high) in zip(counts, [(_VAST, INFINITY), (_MINUTE, INFINITY), (0, 2 * _MINUTE)], strict=True):
            w.assign(count, count + choose(exceeds(size, low), 1, 0) * choose(less(size, high), 1, 0))
    return less(0, vast), all_of(less(0, minute), form.metric == "dot" or less(safe, 1))


@dataclass(frozen=True)
class ClearAlarms(SearchKernel):
    """Runs ahead of the search."""

    def write(self, w: SearchWriter) -> None:
        with work_items(w, w.scalar("groups"), 1), w.loop("alarm", len(ALARMS)) as which:
            w.assign(w.array("alarms", np.int32)[which], 0)


@dataclass(frozen=True)
class Survey(SearchKernel):
    """Looks for extreme centres. In a sum of products, one of them may have lost for the wrong reason."""

    form: Exact

    def write(self, w: SearchWriter) -> None:
        with work_items(w, w.scalar("groups"), self.group_size) as (group, worker):
            own, m = w.size("worker", group * self.group_size + worker), choose(_has_alarm(w, _ANY), w.scalar("m"), 0)
            with w.my_block("row", m, own, w.scalar("groups") * self.group_size) as j:
                is_vast, is_minute = _extremes(w, self.form, partial(w.center_at, j))
                w.alarm_if(is_vast, _HAS_VAST)
                w.alarm_if(is_minute, _HAS_MINUTE)


class _Bands(Ranking):
    """An entry has the minor key if that counts, and in the high bits of its index the kind of the major one."""

    def outranks(self, a: tuple[Expr, Expr], b: tuple[Expr, Expr]) -> Expr:
        bands = [p.RightShift(index, _BAND.bit_length() - 1) for _, index in (a, b)]
        are_apart = all_of(less(-1, a[1]), less(-1, b[1]), _is_not(*bands))
        return choose(are_apart, less(*bands), super().outranks(a, b))


@dataclass(frozen=True)
class Rescale(SearchKernel):
    """Replaces the results of each point that needs it. A worker has ``k`` entries of ``keys`` and ``winners``."""

    form: Exact
    order: Comparator
    wants_root: bool
    wants_minor: bool  # is the array ``minor`` to be filled too, for all points? Parts of the centres compete by it

    def write(self, w: SearchWriter) -> None:
        with work_items(w, w.scalar("groups"), self.group_size) as (group, worker):
            own = w.size("worker", group * self.group_size + worker)
            with w.interleaved("i", w.scalar("n"), own, w.scalar("groups") * self.group_size) as i:
                point = _WidePoint(w, self, i)
                if self.wants_minor:
                    with w.loop("place", w.scalar("k"), ROLLED) as place:
                        major = w.let("major", point.result("value", place), _FLOAT64)
                        w.assign(point.result("minor", place), point.minor_of(major, major, _ONE))
                with w.when(_has_alarm(w, _ANY), "has_alarm"), w.when(point.is_doubtful(), "is_doubtful"):
                    point.search(w.size("first_key", own * w.scalar("k")))


class _WidePoint:
    """The point *i*."""

    def __init__(self, w: SearchWriter, recipe: Rescale, i: Expr) -> None:
        self.w, self.recipe, self.i, self.form, self.metric = w, recipe, i, recipe.form, recipe.form.metric
        self.width = CHAINS if recipe.group_size == 1 else 1

    def result(self, name: str, place: Expr) -> Expr:
        return self.w.element(name, np.int64 if name == "index" else _FLOAT64, self.i, place)

    def _number(self, name: str, value: Expr) -> Expr:
        """A product that has a name is rounded on its own."""
        return self.w.let(name, value, _FLOAT64)

    def is_doubtful(self) -> Expr:
        """May the results be wrong? A distance that overflows or underflows matters only if it is among them."""
        w, form, is_doubtful = self.w, self.form, self.w.let("is_doubtful", False, np.bool_)
        if form.multiplies:
            is_vast, is_minute = _extremes(w, form, partial(w.point_at, self.i))
            may_underflow = w.let("may_underflow", p.LogicalOr((is_minute, _has_alarm(w, _HAS_MINUTE))), np.bool_)
            w.assign(is_doubtful, p.LogicalOr((is_vast, _has_alarm(w, _HAS_VAST))))
            if form.metric == "cosine":
                return p.LogicalOr((is_doubtful, may_underflow))
        with w.loop("place", choose(may_underflow, w.scalar("k"), 0) if form.multiplies else w.scalar("k")) as place:
            j = w.size("j", self.result("index", place))
            with w.when(less(-1, j), "is_listed"):
                (total,) = w.exact_sums(form, self.i, j, with_norm=False)
                with (
                    w.when(p.LogicalOr((less(absolute(total), LOW), exceeds(total, HIGH))), "is_at_an_end"),
                    w.when(form.multiplies or self._distance_matters(j, total), "matters"),
                ):
                    w.assign(is_doubtful, True)
        return is_doubtful

    def _distance_matters(self, j: Expr, total: Expr) -> Expr:
        """A point may well equal a centre, and one that holds an infinity has no finite distance."""
        w, is_bounded = self.w, self.w.let("is_bounded", True, np.bool_)
        with w.loop("k", w.d, ROLLED) as k:
            w.assign(is_bounded, all_of(is_bounded, is_finite(self._number("x", w.point_at(self.i, k)))))
        return choose(exceeds(total, HIGH), is_bounded, self.metric == "euclidean" and w.rows_differ(self.i, j))

    def search(self, first: Expr) -> None:
        w, order = self.w, self.recipe.order
        keys, winners = w.array("keys", _FLOAT64), w.array("winners", np.int64)
        best = Heap(w, _Bands(self.form, order), keys, winners, first, w.scalar("k"))
        best.clear()
        own, key_of = w.size("own", self.i + w.scalar("own_offset")), self._key
        if self.metric == "cosine":
            key_of = partial(self._cosine, *self._length())
        with w.loop("j", w.scalar("m"), ROLLED) as j:
            major, minor = key_of(j)
            # The bands are NaN, then from -inf to inf. In the odd ones the minor key counts.
            ends = [exceeds(major, end) for end in (-INFINITY, -_NORMAL)]
            ends += [negate(less(major, end)) for end in (_NORMAL, INFINITY)]
            band = w.size("band", choose(is_number(major), 1 + sum(choose(end, 1, 0) for end in ends), 0))
            with w.when(all_of(_is_not(j, own), order.admits(major, _FLOAT64)), "is_candidate"):
                score = self._number("score", p.If(less(0, p.BitwiseAnd((band, 1))), minor, major))
                best.offer(score, w.size("banded", band * np.int64(_BAND) + j))
        with w.loop("taken", best.size, ROLLED) as taken:
            place = w.size("place", best.size - 1 - taken)
            self._store(place, *best.take_worst(place))

    def _store(self, place: Expr, score: Expr, banded: Expr) -> None:
        w, band = self.w, self.w.size("band", p.RightShift(banded, _BAND.bit_length() - 1))
        w.assign(self.result("index", place), choose(less(banded, 0), -1, banded - band * np.int64(_BAND)))
        is_minor = less(0, p.BitwiseAnd((band, 1)))  # also for an empty entry, whose score is infinite
        back = self._number("back", p.If(is_minor, p.If(p.Comparison(band, "==", 3), _DOWN, _UP), _ONE))
        major = self._number("major", self._number("halfway", score * back) * back)
        minor = self._number("minor_key", p.If(is_minor, score, 0))
        if self.metric == "dot":  # and no -0.0
            w.assign_all((major, minor), [p.If(p.Comparison(key, "==", 0), 0, -key) for key in (major, minor)])
        with w.when(w.flag("wants_value"), "wants_value"):
            w.assign(self.result("value", place), root(major, minor) if self.recipe.wants_root else major)
        if self.recipe.wants_minor:
            w.assign(self.result("minor", place), minor)

    def minor_of(self, major: Expr, total: Expr, scale: Expr) -> Expr:
        """The minor key, where the true one is *total* over the square of *scale*."""
        raised = self._number("raised", self._number("halfway", major * _UP) * _UP)
        tiny = p.If(less(absolute(major), _NORMAL), p.If(less(1, scale), total, raised), 0)
        return self._number("minor_key", p.If(p.Comparison(absolute(major), "==", INFINITY), total, tiny))

    def _sums(self, j: Expr, count: int, add: Callable[..., None]) -> list[Expr]:
        """Sums in the order of the exact form. ``add(totals, x, c, width)`` adds terms to vectors."""
        w, recipe = self.w, self.recipe

        def add_lanes(totals: Sequence[Expr], k: Expr, width: int) -> None:
            x = w.coordinates(recipe.points, partial(w.point_at, self.i), k, _FLOAT64, width)
            c = x if j is None else w.coordinates(recipe.centers, partial(w.center_at, j), k, _FLOAT64, width)
            add(totals, x, c, width)

        return w.sums(count, _FLOAT64, self.width, add_lanes, in_order=True)

    def _scaled(self, vector: Expr, width: int, *scales: Expr) -> Expr:
        for scale in scales:
            vector = self.w.computed("scaled", _FLOAT64, width, partial(_times, vector, width, scale))
        return vector

    def _key(self, j: Expr) -> tuple[Expr, Expr]:
        """The major and the minor key of a distance or a dot product."""
        w, form = self.w, self.form
        (total,), scale = w.exact_sums(form, self.i, j, with_norm=False), self._number("scale", _ONE)
        down = self._number("down", p.If(is_finite(total), _ONE, _DOWN))
        up = self._number("up", _ONE if form.metric == "manhattan" else p.If(less(absolute(total), LOW), _UP, _ONE))

        def add(totals: Sequence[Expr], x: Expr, c: Expr, width: int) -> None:
            if form.multiplies:  # no factor that matters must leave the range, nor an infinity meet a new zero
                big, small = (w.computed("factor", _FLOAT64, width, partial(_larger, x, c, width, k)) for k in (0, 1))
                x, c = self._scaled(big, width, down, down), self._scaled(small, width, up, up)
            elif form.metric == "manhattan":
                x, c = (self._scaled(vector, width, down, down) for vector in (x, c))
            else:
                x, c = (self._scaled(vector, width, down) for vector in (x, c))
                gap = w.computed("gap", _FLOAT64, width, lambda lane: _lane(x, width, lane) - _lane(c, width, lane))
                w.add_squares(totals[0], self._scaled(gap, width, up), width)
                return
            w.add_terms(form, totals[0], x, c, width)

        with w.when(_is_not(down, up), "is_out_of_range"):
            (again,) = self._sums(j, 1, add)
            with w.when(p.LogicalOr((less(down, 1), is_finite(again))), "is_better"):  # large terms may cancel to 0
                w.assign_all((total, scale), (again, down * up))
        w.assign(total, form.score(total, 0, 0, 0))
        back = self._number("back", 1 / scale)
        major = self._number("major", self._number("halfway", total * back) * back)
        return major, self.minor_of(major, total, scale)

    def _scale_for(self, norm: Expr) -> Expr:
        return p.If(less(norm, _MINUTE * _MINUTE), _UP, p.If(exceeds(norm, _VAST * _VAST), _DOWN, _ONE))

    def _length(self) -> tuple[Expr, Expr]:
        """A scale for the point, and its length then."""
        w = self.w
        scale = self._number("own_scale", self._scale_for(*w.exact_sums(self.form, self.i, None, with_norm=True)))
        (norm,) = self._sums(None, 1, lambda sums, x, _, n: w.add_squares(sums[0], self._scaled(x, n, scale), n))
        return scale, self._number("weight", sqrt(norm))

    def _cosine(self, own_scale: Expr, weight: Expr, j: Expr) -> tuple[Expr, Expr]:
        """A cosine does not change with the scale of either vector."""
        w, form = self.w, self.form
        scale = self._number("scale", self._scale_for(*w.exact_sums(form, None, j, with_norm=True)))

        def add(totals: Sequence[Expr], x: Expr, c: Expr, width: int) -> None:
            x, c = self._scaled(x, width, own_scale), self._scaled(c, width, scale)
            w.add_terms(form, totals[0], x, c, width)
            w.add_squares(totals[1], c, width)

        total, norm = self._sums(j, 2, add)
        key = self._number("key", form.in_range(self._number("key", form.score(total, weight, form.factor(norm), 0))))
        return key, Converted(_FLOAT64, 0)


def _lane(vector: Expr, width: int, lane: Expr) -> Expr:
    return item(vector, *[lane] * (width > 1))


def _times(vector: Expr, width: int, scale: Expr, lane: Expr) -> Expr:
    return _lane(vector, width, lane) * scale


def _larger(x: Expr, c: Expr, width: int, place: int, lane: Expr) -> Expr:
    """Of two coordinates, the one with this *place* by falling size."""
    pair = _lane(x, width, lane), _lane(c, width, lane)
    return p.If(less(absolute(pair[0]), absolute(pair[1])), pair[1 - place], pair[place])
