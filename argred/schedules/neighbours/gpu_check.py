"""The kernels between and after a GPU's sweeps. A team takes a point, and finds an entry's rank by counting."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pymbolic.primitives as p

from argred.ir.expressions import Converted, Expr, all_of, choose, less, maximum, minimum, negate
from argred.schedules.arithmetic import ceil_div, log2_ceil, quotient, shift_left
from argred.schedules.neighbours.forms import INFINITY, Filter, absolute, is_number
from argred.schedules.neighbours.gpu_base import FAR, LIMIT, Answer, GpuKernel, GpuWriter, fmax, fmin
from argred.schedules.neighbours.lists import Ranking
from argred.schedules.teams import Team, work_items
from argred.schedules.writer import ROLLED

_CHUNK = 8  # entries that are read at once
_SUMMERS = 16  # of a team add up the shares of the others
_BINS, _LEAST_BINS = 3, 16  # for each entry that is wanted
Entry = tuple[Expr, Expr]  # a key, and an index or -1


class PointTeam:
    """The team of the point with this *number*. Past the last point, it only keeps its group company."""

    def __init__(self, w: GpuWriter, team: Team, number: Expr, count: Expr) -> None:
        self.w, self.team, self.worker = w, team, team.worker
        self.is_real, self.number = less(number, count), w.size("number", minimum(number, count - 1))
        self.size = w.small("team_size", shift_left(1, team.bits))

    def seat(self, place: Expr) -> Expr:
        """Where the team keeps an entry in local memory."""
        return shift_left(place, self.team.row_bits) + self.team.slot

    @contextmanager
    def each(self, stop: Expr, start: Expr = 0) -> Iterator[Expr]:
        """A loop over this worker's share of the entries."""
        w = self.w
        with w.loop("turn", (maximum(stop - start - self.worker, 0) + self.size - 1) >> self.team.bits, ROLLED) as turn:
            yield w.small("place", start + self.worker + shift_left(w.small("turn", turn), self.team.bits))

    def rank(self, scores: Expr, place: Expr, count: Expr) -> Expr:
        """That of one of so many *scores* in local memory. Of equal ones, the earlier is ahead."""
        w = self.w
        own, rank = w.let("own", scores[self.seat(place)], np.float32), w.let("rank", 0, np.int32)
        with w.loop("other", count, f"unr_hint.{_CHUNK}") as other:
            other = w.small("other", other)
            score = w.let("score", scores[self.seat(other)], np.float32)
            is_ahead = p.If(less(other, place), p.Comparison(score, "<=", own), less(score, own))
            w.assign(rank, rank + choose(is_ahead, 1, 0))
        return rank


@contextmanager
def _each_point(w: GpuWriter, size: int, count: Expr, wanted: Expr) -> Iterator[PointTeam]:
    """Teams have the *wanted* size at least, or are the whole group. Fewer points get larger ones."""
    spare = quotient(w.scalar("workers"), maximum(count, 1))
    bits = log2_ceil(w.size("wanted", maximum(wanted, spare)), size)
    with work_items(w, w.scalar("groups"), size) as (group, item):
        team = Team.join(w, size, item, bits, rows_first=True)
        with w.each_turn("teams", (count + shift_left(1, team.row_bits) - 1) >> team.row_bits, group) as teams:
            yield PointTeam(w, team, w.size("number", shift_left(teams, team.row_bits) + team.slot), count)
            w.local_barrier()


def team_size(size: int, count: int, wanted: int, workers: int) -> int:
    """What :func:`_each_point` arrives at."""
    return 1 << log2_ceil(max(wanted, workers // count), size)


def exact_rank(w: GpuWriter, answer: Answer, entry_at: Callable[[Expr], Entry], place: Expr, count: Expr) -> Expr:
    """The rank of one of so many entries, or some number from ``k`` on. Empty ones come last."""
    own, rank, outranks = entry_at(place), w.let("rank", 0, np.int64), Ranking(answer.exact, answer.order).outranks
    with w.loop("chunk", ceil_div(count, _CHUNK), ROLLED) as chunk:
        with w.unrolled("step", _CHUNK) as step:
            other = w.size("other", chunk * _CHUNK + step)
            entry = entry_at(w.size("inside", minimum(other, count - 1)))
            is_ahead = p.If(all_of(less(own[1], 0), less(entry[1], 0)), less(other, place), outranks(entry, own))
            w.assign(rank, rank + choose(all_of(less(other, count), p.Comparison(other, "!=", place), is_ahead), 1, 0))
        w.leave_if(negate(less(rank, w.scalar("k"))))
    return rank


def as_entry(w: GpuWriter, answer: Answer, row: Expr, key: Expr, index: Expr, is_there: Expr = True) -> Entry:
    """An entry, which is empty if its centre is no candidate for the point in this *row*."""
    key, index = w.let("key", key, answer.exact.dtype), w.let("center", index, np.int64)
    is_other = p.Comparison(index, "!=", row + w.scalar("own_offset"))
    w.assign(index, choose(all_of(is_there, is_other, answer.order.admits(key, answer.exact.dtype)), index, -1))
    return key, index


def store_entry(w: GpuWriter, answer: Answer, row: Expr, rank: Expr, entry: Entry) -> None:
    key = w.let("key", p.If(less(entry[1], 0), INFINITY, entry[0]), answer.exact.dtype)
    w.store_index(row, rank, entry[1])
    w.store_value(answer, row, rank, key)


def key_of_origin(w: GpuWriter, team: PointTeam, listed: Filter, row: Expr, dtype: np.dtype) -> tuple[Expr, Expr]:
    """The least and the most that the origin adds to a key. Only a dot product has such a term."""
    if listed.metric != "dot":
        return 0, 0
    error = w.let("error", listed.rounding._replace(coordinate=0, filter=0, extra=0).bound(w.d, dtype), dtype)
    shares, sums = w.local("shares", dtype, 2, team.team.group_size), [w.let("share", 0, dtype) for _ in range(2)]
    with team.each(w.d) as k:
        term = w.let("term", w.let("x", w.point_at(row, k), dtype) * w.let("o", w.origin_at(k), dtype), dtype)
        w.assign_all(sums, (sums[0] - term, sums[1] + absolute(term)))
    summers = w.small("summers", minimum(team.size, _SUMMERS))
    for count, first, step in [(quotient(team.size, summers, 32), team.worker, summers), (summers, 0, 1)]:
        w.assign_all([shares[side, team.seat(team.worker)] for side in (0, 1)], sums)
        w.local_barrier()
        w.assign_all(sums, (0, 0))
        with w.loop("other", choose(less(first, summers), count, 0), "unr_hint.4") as other:
            seat = team.seat(w.small("other", first + other * step))
            w.assign_all(sums, [sums[side] + shares[side, seat] for side in (0, 1)])
        w.local_barrier()
    return w.let("shift", sums[0] - error * sums[1], dtype), w.let("shift", sums[0] + error * sums[1], dtype)


@dataclass(frozen=True)
class Thresholds(GpuKernel):
    """Sets each point's threshold so that the ``needed`` best of a sample are below it, and prove it. Empties its list.

    The leaders' scores and bounds are those of different centres. They are folded into ``bins``, of which a group holds
    *capacity*. No result depends on a threshold: a bad one leaves its point to the next sweep.
    """

    form: Filter
    capacity: int

    def write(self, w: GpuWriter) -> None:
        count, dtype, bins = w.count_points(), self.form.dtype, w.scalar("bins", np.int32)
        entries = w.small("entries", w.cut(count)[1] * w.scalar("classes"))
        least, used = w.local("least", dtype, self.capacity), w.small("used", minimum(bins, 2 * entries))
        values = w.small("n_values", choose(less(entries, 4 * bins), 2 * entries, entries))  # or the leaders will do
        with _each_point(w, self.group_size, count, ceil_div(used, self.capacity // self.group_size)) as team:
            with team.each(used) as place:
                low = w.let("low", FAR, dtype)
                with w.loop("fold", ceil_div(values - place, bins, 32), "unr_hint.16") as fold:
                    at = w.small("at", place + fold * bins)
                    entry = w.size("entry", team.number * entries + choose(less(at, entries), at, at - entries))
                    listed = p.If(less(at, entries), w.array("scores", dtype)[entry], w.array("bounds", dtype)[entry])
                    score = w.let("score", listed, dtype)
                    w.assign(low, fmin(low, p.If(less(-LIMIT, score), score, FAR)))
                w.assign(least[team.seat(place)], low)
            w.local_barrier()
            with team.each(used) as place:
                is_last = p.Comparison(team.rank(least, place, used), "==", w.scalar("needed") - 1)
                with w.when(all_of(team.is_real, is_last), "is_last"):
                    norm = w.let("norm", w.array("norms", dtype)[team.number], dtype)
                    reach = self.form.reach(least[team.seat(place)], norm, w.error(self.form, dtype))
                    reach = w.let("reach", reach, dtype)
                    w.assign(w.array("thresholds", dtype)[team.number], p.If(less(reach, LIMIT), reach, LIMIT))
                    w.assign(w.array("counts", np.int32)[team.number], 0)


def _scan_leaders(w: GpuWriter, first: Expr, count: Expr) -> list[Expr]:
    """The best of so many leaders' scores, the least of their bounds, the second best score, and the best's place."""
    best, bound, second = (w.let(name, FAR, np.float32) for name in ("best", "bound", "second"))
    winner = w.let("winner", 0, np.int32)
    with w.loop("place", count, "unr_hint.4") as place:
        score = w.let("score", w.array("scores", np.float32)[first + place], np.float32)
        w.assign(winner, p.If(less(score, best), Converted(np.int32, place), winner))
        w.assign_all((second, best), (fmin(second, fmax(best, score)), fmin(best, score)))
        w.assign(bound, fmin(bound, w.array("bounds", np.float32)[first + place]))
    return [best, bound, second, winner]


@dataclass(frozen=True)
class Settle(GpuKernel):
    """Stores each point's best leader if the bounds alone put it ahead of all centres. Other points stay ``open``."""

    listed: Filter
    answer: Answer

    def write(self, w: GpuWriter) -> None:
        form, dtype, room = self.listed, self.answer.exact.dtype, w.scalar("room")
        with (
            work_items(w, w.scalar("groups"), self.group_size) as (group, item),
            w.interleaved(
                "row", w.scalar("n"), group * self.group_size + item, w.scalar("groups") * self.group_size
            ) as row,
        ):
            best, bound, second, winner = _scan_leaders(w, row * room, room)
            norm, error = w.let("norm", w.array("norms", np.float32)[row], dtype), w.error(form, dtype)
            upper = w.let("upper", form.upper(w.let("wide", best, dtype), norm, error), dtype)
            rival = w.let("rival", fmin(second, bound), dtype)
            is_ahead = w.rules_out(self.answer.order, rival, form.lower(rival, norm, error), upper, dtype)
            is_clear = w.let(
                "is_clear", all_of(form.is_tame(norm), less(-LIMIT, best), less(best, LIMIT), is_ahead), np.bool_
            )
            with w.when(is_clear, "is_clear"):
                w.store_index(row, 0, w.array("indices", np.int32)[row * room + winner])
            with w.when(negate(is_clear), "is_open"):
                w.reserve(place := w.temporary("place", np.int32), w.array("open_count", np.int32)[0], 1)
                w.assign(w.array("open", np.int32)[place], row)


@dataclass(frozen=True)
class TeamCheck(GpuKernel):
    """Stores the best ``k`` of what a filter has listed, and flags the points that may have better.

    The lists are the leaders of the classes, or else what was collected. A group holds *capacity* entries. With
    ``only_open``, it takes the points that :class:`Settle` has left.
    """

    listed: Filter
    answer: Answer
    has_leaders: bool
    capacity: int

    def write(self, w: GpuWriter) -> None:
        count = w.count_points()
        room = w.small("room", w.cut(count)[1] * w.scalar("classes") if self.has_leaders else w.scalar("room"))
        if self.has_leaders:
            count = w.size(
                "count", choose(w.flag("only_open"), Converted(np.int64, w.array("open_count", np.int32)[0]), count)
            )
        with _each_point(w, self.group_size, count, ceil_div(room, self.capacity // self.group_size)) as team:
            if self.has_leaders:
                listed = Converted(np.int64, w.array("open", np.int32)[team.number])
                team.number = w.size("number", choose(w.flag("only_open"), listed, team.number))
            _CheckedPoint(w, self, team, room).check()


class _CheckedPoint:
    """The entries whose keys are worked out are *chosen*, and wait in local memory in any order."""

    def __init__(self, w: GpuWriter, check: TeamCheck, team: PointTeam, room: Expr) -> None:
        self.w, self.team, self.room, self.has_leaders = w, team, room, check.has_leaders
        self.listed, self.answer, self.dtype = check.listed, check.answer, check.answer.exact.dtype
        self.row, self.first = w.row_of(team.number), w.size("first_entry", team.number * room)
        self.norm = w.let("norm", w.array("norms", np.float32)[team.number], self.dtype)
        found = room if check.has_leaders else w.small("found", w.array("counts", np.int32)[team.number])
        self.is_sound = w.let("is_sound", all_of(self.listed.is_tame(self.norm), less(found, room + 1)), np.bool_)
        self.count = w.small("n_entries", choose(all_of(team.is_real, self.is_sound), found, 0))
        self.capacity, teams, slot = check.capacity, check.group_size, team.team.slot
        self.centers, self.ranks = (w.local(name, np.int32, self.capacity) for name in ("chosen", "ranks"))
        self.keys = w.local("keys", self.dtype, self.capacity)
        self.n_chosen, self.worst = (
            w.local("n_chosen", np.int32, teams)[slot],
            w.local("worst", self.dtype, teams)[slot],
        )
        self.error = w.error(self.listed, self.dtype)
        self.shift = key_of_origin(w, team, self.listed, self.row, self.dtype)[0]

    def check(self) -> None:
        """The entries up to a *cut* come first. The ``k``-th of their keys tells which others may count."""
        w, team, k = self.w, self.team, self.w.scalar("k")
        with w.when(less(team.worker, 1), "is_first"):
            w.assign_all((self.n_chosen, self.worst), (0, INFINITY))
        cut, bound = _scan_leaders(w, self.first, self.room)[:2] if self.has_leaders else self._cut_collected()
        done, stop, ranked = (w.let(name, 0, np.int32) for name in ("done", "stop", "ranked"))

        def entry_at(place: Expr) -> Entry:
            seat = w.small("seat", team.seat(w.small("place", place)))
            return as_entry(w, self.answer, self.row, self.keys[seat], self.centers[seat], less(place, stop))

        w.local_barrier()
        with w.loop("round", 2, ROLLED) as round_:
            self._choose(cut, less(0, round_))
            w.local_barrier()
            w.assign_all((done, stop), (stop, self.n_chosen))
            with team.each(stop, done) as place:
                j = w.size("center", maximum(self.centers[team.seat(place)], 0))
                w.hint_row(w.cs, j)
                w.assign(self.keys[team.seat(place)], w.exact_key(self.answer.exact, self.row, j))
            w.local_barrier()
            w.assign(ranked, choose(team.is_real, maximum(stop, k), 0))
            with team.each(choose(p.LogicalOr((less(round_, 1), less(done, stop))), ranked, 0)) as place:
                w.assign(self.ranks[team.seat(place)], rank := exact_rank(w, self.answer, entry_at, place, ranked))
                with w.when(p.Comparison(rank, "==", k - 1), "is_last"):
                    key, j = entry_at(place)
                    w.assign(self.worst, p.If(all_of(less(-1, j), is_number(key)), key, INFINITY))
            w.local_barrier()
        with team.each(ranked) as place:
            rank = w.size("rank", self.ranks[team.seat(place)])
            with w.when(less(rank, k), "is_result"):
                store_entry(w, self.answer, self.row, rank, entry := entry_at(place))
                with (
                    w.when(less(k, rank + 2), "is_last"),
                    w.when(negate(self._is_proven(bound, *entry)), "is_doubtful"),
                ):
                    w.flag_point(self.row)

    def _score(self, place: Expr) -> Expr:
        return self.w.let("score", self.w.array("scores", np.float32)[self.first + place], np.float32)

    def _center(self, place: Expr, score: Expr) -> Expr:
        j = self.w.let("center", self.w.array("indices", np.int32)[self.first + place], np.int32)
        return self.w.let("center", p.If(all_of(less(score, LIMIT), less(j, self.w.scalar("m"))), j, -1), np.int32)

    def _cut_collected(self) -> tuple[Expr, Expr]:
        """A score that the ``needed`` entries and a few more are not above, and one that no unlisted centre is below.

        To rank all entries would take the square of their number, so they are folded into bins first.
        """
        w, team, needed = self.w, self.team, self.w.scalar("needed")
        wanted = w.small("wanted", minimum(needed + (needed >> 2) + 1, self.count))
        bins = w.small("bins", minimum(maximum(_BINS * wanted, _LEAST_BINS), self.count))
        least = w.local("least", np.float32, self.capacity)
        with team.each(bins) as place:
            low = w.let("low", FAR, np.float32)
            with w.loop("fold", ceil_div(self.count - place, bins, 32), f"unr_hint.{_CHUNK}") as fold:
                w.assign(low, fmin(low, self._score(place + fold * bins)))
            w.assign(least[team.seat(place)], low)
        w.local_barrier()
        with team.each(bins) as place, w.when(p.Comparison(team.rank(least, place, bins), "==", wanted - 1), "is_cut"):
            w.assign(self.ranks[team.seat(0)], place)
        w.local_barrier()
        cut = w.let("cut", FAR, np.float32)
        with w.when(less(0, bins), "has_entries"):
            w.assign(cut, least[team.seat(self.ranks[team.seat(0)])])
        return cut, w.let("bound", w.array("thresholds", np.float32)[team.number], np.float32)

    def _choose(self, cut: Expr, is_later: Expr) -> None:
        w, worst = self.w, self.w.let("worst", self.worst, self.dtype)
        with self.team.each(self.count) as place:
            score = self._score(place)
            is_chosen = p.If(
                less(cut, score), all_of(is_later, negate(self._rules_out(score, worst))), negate(is_later)
            )
            with w.when(is_chosen, "is_chosen"):
                w.reserve(seat := w.temporary("seat", np.int32), self.n_chosen, 1)
                w.assign(self.centers[self.team.seat(seat)], self._center(place, score))

    def _rules_out(self, score: Expr, key: Expr) -> Expr:
        w, score = self.w, self.w.let("score", score, self.dtype)
        lower = self.listed.lower(score, self.norm, self.error) + self.shift
        return w.rules_out(self.answer.order, score, lower, key, self.dtype)

    def _is_proven(self, bound: Expr, key: Expr, index: Expr) -> Expr:
        """The condition that no unlisted centre can be ahead of this last result."""
        is_behind = all_of(less(-1, index), self._rules_out(bound, key))
        return all_of(self.is_sound, p.LogicalOr((negate(less(bound, LIMIT)), is_behind)))


@dataclass(frozen=True)
class MergeHeaps(GpuKernel):
    """Stores the best ``k`` in the heaps of the exact sweep. Each work-item takes an entry."""

    answer: Answer

    def write(self, w: GpuWriter) -> None:
        count, dtype = w.count_points(), self.answer.exact.dtype
        entries, workers = w.size("entries", w.cut(count)[1] * w.scalar("kept")), w.scalar("groups") * self.group_size
        with (
            work_items(w, w.scalar("groups"), self.group_size) as (group, item),
            w.interleaved("entry", count * entries, group * self.group_size + item, workers) as entry,
        ):
            number = w.size("number", quotient(entry, entries))
            row, first = w.row_of(number), w.size("first", number * entries)

            def entry_at(place: Expr) -> Entry:
                listed = w.array("scores", dtype)[first + place], w.array("indices", np.int64)[first + place]
                return as_entry(w, self.answer, row, *listed)

            rank = exact_rank(w, self.answer, entry_at, place := w.size("place", entry - first), entries)
            with w.when(less(rank, w.scalar("k")), "is_result"):
                store_entry(w, self.answer, row, rank, entry_at(place))


@dataclass(frozen=True)
class CountTwins(GpuKernel):
    """Marks each centre that ``needed`` equal ones are ahead of, so that a later filter can leave it out.

    It compares all pairs, and so does nothing unless ``least_flagged`` points are left.
    """

    last_tie: bool

    def write(self, w: GpuWriter) -> None:
        m, needed, workers = w.scalar("m"), w.scalar("needed"), w.scalar("groups") * self.group_size
        with (
            work_items(w, w.scalar("groups"), self.group_size) as (group, item),
            w.interleaved("j", m, group * self.group_size + item, workers) as j,
        ):
            twins, ahead = w.let("twins", 0, np.int64), m - 1 - j if self.last_tie else j
            with w.loop("other", choose(less(w.count_points(), w.scalar("least_flagged")), 0, ahead), ROLLED) as other:
                i, equal = m - 1 - other if self.last_tie else other, w.let("equal", 0, np.int64)
                with w.loop("k", w.d, ROLLED) as k:
                    own, theirs = (w.let("coordinate", w.center_at(row, k), w.cs.dtype) for row in (j, i))
                    w.leave_if(p.Comparison(own, "!=", theirs))
                    w.assign(equal, k + 1)
                w.assign(twins, twins + choose(less(equal, w.d), 0, 1))
                w.leave_if(negate(less(twins, needed)))
            w.assign(w.array("is_spare", np.int8)[j], choose(less(twins, needed), 0, 1))
