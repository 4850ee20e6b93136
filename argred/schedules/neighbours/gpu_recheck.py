"""The kernels after a scan: the exact form for all that it leaves in doubt, and a merge.

No point can fail here, so no exact sweep is needed. Data that defeats the filter only gives the check more to do.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pymbolic.primitives as p

from argred.ir.expressions import Expr, all_of, choose, less, maximum, minimum, negate
from argred.schedules.arithmetic import ceil_div, log2_ceil, power_up_to, product, quotient, shift_left
from argred.schedules.neighbours.forms import HUGE, INFINITY, Exact, Filter, is_finite
from argred.schedules.neighbours.gpu_base import FAR, Answer, ExactSum, GpuKernel, GpuWriter, fmin
from argred.schedules.neighbours.gpu_check import Entry, PointTeam, as_entry, exact_rank, key_of_origin, store_entry
from argred.schedules.neighbours.gpu_scan import if_needed
from argred.schedules.neighbours.gpu_tiles import GroupShape
from argred.schedules.neighbours.lists import Ranking
from argred.schedules.table import Machine
from argred.schedules.teams import Team, work_items
from argred.schedules.writer import ROLLED

_FLOAT32 = np.dtype(np.float32)
_STAGED_BYTES = 64  # that a work-item loads at once
_FOLDED, _COMPARED = 8, 4  # the highs that it folds at once, and the entries that it compares
_FIRST = 30  # the centres in a first round, beyond those that fill the pool
_ITEM_BYTES, _ENTRY_BYTES = _STAGED_BYTES + 48, 18  # of local memory, for a work-item and for each of the capacity
RANKERS = 32  # share the work for one entry of a list


def recheck_size(machine: Machine, capacity: int) -> int:
    """The largest group that the device allows for a :class:`Recheck`."""
    fitting = (machine.local_bytes - _ENTRY_BYTES * capacity) // _ITEM_BYTES
    return power_up_to(min(capacity // 4, machine.max_group_size, fitting))


@dataclass(frozen=True)
class Recheck(GpuKernel):
    """A group takes a point, and ``n_shared`` of its classes. It adds the best ``k`` of those to the point's list.

    The ``needed`` least of the highs give a *ceiling* on the keys that count. A class that may have a key below it
    gets the exact form: for its leader, or if its bound leaves doubt too, for all its centres. A share has up to
    *capacity* classes, and neither ``k`` nor the group's size is above a quarter of that. A group with more than
    ``most_doubtful`` centres to check gives up, and leaves all points to a second scan.
    """

    shape: GroupShape
    listed: Filter
    answer: Answer
    capacity: int
    is_second: bool

    def write(self, w: GpuWriter) -> None:
        with (
            work_items(w, w.scalar("groups"), self.group_size) as (group, item),
            if_needed(w, is_second=self.is_second),
        ):
            n, group = w.scalar("n"), w.small("job", group)
            turn = w.small("turn", quotient(group, n, 32))  # the points meet the same centres at the same time
            team = PointTeam(w, Team.whole_group(w, self.group_size, item), group - turn * n, n)
            _RecheckedShare(w, self, team).check(w.small("first_class", turn * w.scalar("n_shared")))


def _staged_key(w: GpuWriter, team: PointTeam, form: Exact, j: Expr, count: Expr) -> Expr:
    """The key of the centre *j*, for the first *count* work-items of the group.

    On their own they would wait for memory again and again. So all of the group brings their rows into local memory,
    in stages that are wider for fewer rows. One stage is on its way while the last is added up.
    """
    size, item, loads = team.team.group_size, team.worker, _STAGED_BYTES // w.cs.dtype.itemsize
    starts, xs = w.local("starts", np.int64, size), w.local("staged_point", form.dtype, size)
    cs, fetched = w.local("staged", w.cs.dtype, size * (loads + 1)), w.temporary("fetched", w.cs.dtype, (loads,))
    bits = w.small("bits", (size * loads).bit_length() - 1 - log2_ceil(w.small("rows", maximum(count, loads)), size))
    width, x = w.small("width", shift_left(1, bits)), w.temporary("x", w.xs.dtype)
    column, dimensions = w.small("column", p.BitwiseAnd((item, width - 1))), w.small("dimensions", w.d)

    def row_of(load: Expr) -> Expr:
        return w.small("staged_row", (w.small("load", load) * size + item) >> bits)

    def fetch(stage: Expr) -> None:
        k = w.small("k", minimum(stage * width + column, dimensions - 1))
        w.assign(x, w.point_at(team.number, k))
        with w.unrolled("load", loads) as load:
            w.assign(fetched[load], w.cs.at(0, 0).aggregate[starts[row_of(load)] + product(k, w.cs.step)])

    w.assign(starts[item], w.cs.start(w.size("center", j)))
    w.local_barrier()
    total = ExactSum(w, form)
    fetch(0)
    with w.loop("stage", (dimensions + width - 1) >> bits, ROLLED) as stage:
        stage = w.small("stage", stage)
        w.assign(xs[item], x)
        with w.unrolled("load", loads) as load:
            w.assign(cs[load * size + item + row_of(load)], fetched[load])
        w.local_barrier()
        left = w.small("left", dimensions - stage * width)
        with w.when(less(width, left), "has_more"):
            fetch(stage + 1)
        first = w.small("first", item * (width + 1))
        with w.loop("k", choose(less(item, count), minimum(left, width), 0), "unr_hint.16") as k:
            total.add(xs[k], cs[first + k])
        w.local_barrier()
    return total.key()


class _RecheckedShare:
    """The doubtful leaders are listed from the front of an array, and whole classes from its back.

    Keys that may count wait in a *pool*, which is cut down to the best ``k`` when it holds twice as many.
    """

    def __init__(self, w: GpuWriter, kernel: Recheck, team: PointTeam) -> None:
        self.w, self.team, self.row, self.capacity, self.size = w, team, team.number, kernel.capacity, kernel.group_size
        self.shape, self.listed, self.answer = kernel.shape, kernel.listed, kernel.answer
        self.dtype, self.parts = kernel.answer.exact.dtype, w.scalar("most_parts")
        self.norm = w.let("norm", w.array("norms", _FLOAT32)[self.row], self.dtype)
        self.error, self.doubtful = w.error(self.listed, self.dtype), w.local("doubtful", np.int32, self.capacity)
        self.n_leaders, self.n_classes, self.n_pooled = (
            w.local(name, np.int32, 1)[0] for name in ("n_leaders", "n_classes", "n_pooled")
        )
        self.pool, self.best = (
            (w.local(f"{name}_keys", self.dtype, size), w.local(f"{name}_centers", np.int32, size))
            for name, size in [("pooled", 3 * self.capacity // 4), ("best", self.capacity // 4)]
        )

    def check(self, first: Expr) -> None:
        w, team, shape = self.w, self.team, self.shape
        high = self._needed_high()
        self.shift, most = key_of_origin(w, team, self.listed, self.row, self.dtype)
        ceiling = w.let("ceiling", self.listed.ceiling(high, self.norm, self.error) + most, self.dtype)
        is_bounded = all_of(self.listed.is_tame(self.norm), less(high, HUGE), is_finite(ceiling))
        self.ceiling = w.let("ceiling", p.If(is_bounded, ceiling, INFINITY), self.dtype)
        self._list_doubtful(first)
        w.local_barrier()
        leaders = w.small("leaders", self.n_leaders)
        members = w.small("members", ceil_div(w.scalar("m"), self.parts * shape.length) * shape.columns)
        total = w.size("total", leaders + w.size("classes", self.n_classes) * members)
        gives_up = w.let("gives_up", less(w.scalar("most_doubtful"), total), np.bool_)
        with w.when(all_of(gives_up, less(team.worker, 1)), "gives_up"):
            w.reserve(w.temporary("seat", np.int32), w.array("given_up", np.int32)[0], 1)
        # Of several rounds the first is short. All its keys may enter the pool, and ranking those is slow.
        spare = maximum(self.size - 2 * w.scalar("k") - _FIRST, 0)
        unused = w.small("unused", choose(less(self.size, total), spare, 0))
        rounds = w.small("n_rounds", ceil_div(choose(gives_up, 0, total + unused), self.size))
        worst = w.let("worst", INFINITY, self.dtype), w.let("worst_center", -1, np.int64)
        with w.loop("round", rounds, ROLLED) as round_:
            start = w.size("start", maximum(round_ * self.size - unused, 0))
            count = w.small("count", minimum((round_ + 1) * self.size - unused, total) - start)
            place = w.size("place", start + minimum(team.worker, count - 1))
            j = self._center(place, leaders, members)
            key = _staged_key(w, team, self.answer.exact, minimum(j, w.scalar("m") - 1), count)
            with w.when(all_of(less(team.worker, count), less(j, w.scalar("m"))), "is_center"):
                self._offer(as_entry(w, self.answer, self.row, key, j), worst)
            w.local_barrier()
            self._cut_down(choose(less(round_ + 1, rounds), 2, 1) * w.scalar("k"), worst)
        with team.each(w.small("pooled", self.n_pooled)) as place:
            w.reserve(seat := w.temporary("seat", np.int32), w.array("counts", np.int32)[self.row], 1)
            at = w.size("at", self.row * w.scalar("room") + seat)
            lists = w.array("keys", self.dtype)[at], w.array("winners", np.int32)[at]
            w.assign_all(lists, [array[place] for array in self.pool])

    def _needed_high(self) -> Expr:
        """A score that ``needed`` of the highs are not above. They are folded into ``bins`` to be ranked."""
        w, team, bins = self.w, self.team, self.w.scalar("bins", np.int32)
        count = w.small("count", self.parts * w.scalar("n_highs", np.int32))
        least, cut = w.local("least", _FLOAT32, self.capacity // 2), w.local("cut", _FLOAT32, 1)[0]
        with w.when(less(team.worker, 1), "is_first"):
            w.assign_all((self.n_leaders, self.n_classes, self.n_pooled, cut), (0, 0, 0, FAR))
        folds = w.small("folds", maximum(quotient(self.size, bins, 32), 1))
        wide = w.small("wide", folds * bins)
        with team.each(wide) as place:
            low = w.let("low", FAR, _FLOAT32)
            with (
                w.loop("fold", ceil_div(maximum(count - place, 0), wide * _FOLDED, 32), ROLLED) as fold,
                w.unrolled("step", _FOLDED) as step,
            ):
                at = w.small("at", place + w.small("fold", fold * _FOLDED + step) * wide)
                high = w.array("highs", _FLOAT32)[self.row * count + choose(less(at, count), at, place)]
                w.assign(low, fmin(low, high))
            w.assign(least[place], low)
        w.local_barrier()
        with team.each(bins) as place, w.loop("fold", folds - 1, "unr_hint.4") as fold:
            w.assign(least[place], fmin(least[place], least[place + w.small("other", fold + 1) * bins]))
        w.local_barrier()
        with team.each(bins) as place:
            rank = team.rank(least, place, bins)
            with w.when(p.Comparison(rank, "==", w.scalar("needed") - 1), "is_cut"):
                w.assign(cut, least[place])
        w.local_barrier()
        return w.let("high", cut, self.dtype)

    def _rules_out(self, score: Expr) -> Expr:
        w, score = self.w, self.w.let("score", score, self.dtype)
        lower = self.listed.lower(score, self.norm, self.error) + self.shift
        is_behind = w.rules_out(self.answer.order, score, lower, self.ceiling, self.dtype)
        return w.let("is_out", all_of(less(self.ceiling, INFINITY), is_behind), np.bool_)

    def _list_doubtful(self, first: Expr) -> None:
        w, count, turns = self.w, self.parts * self.shape.across, self.capacity // self.size
        stop = w.small("stop", minimum(first + w.scalar("n_shared"), count))
        scores = w.temporary("leading", _FLOAT32, (turns,))
        with w.unrolled("turn", turns) as turn:
            number = w.small("number", minimum(first + turn * self.size + self.team.worker, stop - 1))
            w.assign(scores[turn], w.array("scores", _FLOAT32)[self.row * count + number])
        with w.unrolled("turn", turns) as turn:
            number = w.small("number", first + turn * self.size + self.team.worker)
            with w.when(all_of(less(number, stop), negate(self._rules_out(scores[turn]))), "is_doubtful"):
                entry, seat = w.size("entry", self.row * count + number), w.temporary("seat", np.int32)
                leader = w.let("leader", w.array("indices", np.int32)[entry], np.int32)
                is_alone = self._rules_out(w.array("bounds", _FLOAT32)[entry])
                with w.when(is_alone, "is_alone"):
                    w.reserve(seat, self.n_leaders, 1)
                    w.assign(self.doubtful[seat], leader)
                with w.when(negate(is_alone), "is_whole"):
                    w.reserve(seat, self.n_classes, 1)
                    w.assign(self.doubtful[self.capacity - 1 - seat], number)

    def _center(self, place: Expr, leaders: Expr, members: Expr) -> Expr:
        """The one at a *place* among all that are doubtful. It may be past the last.

        The classes take turns, so neighbours in a group read neighbours in memory. Those that win ties come first.
        """
        w, shape = self.w, self.shape
        rest, classes = w.size("rest", maximum(place - leaders, 0)), w.small("classes", maximum(self.n_classes, 1))
        turn = w.small("turn", quotient(rest, classes))
        whole = w.small("whole", rest - w.size("wide", turn) * classes)
        number = w.small("number", self.doubtful[choose(less(place, leaders), place, self.capacity - 1 - whole)])
        member = w.small("member", members - 1 - turn if self.answer.order.last_tie else turn)
        part = quotient(number, shape.across, 32)
        tile = w.size("tile", quotient(member, shape.columns, 32))
        column = shape.column(number - part * shape.across, w.small("c", member - tile * shape.columns))
        j = (tile * self.parts + part) * shape.length + column
        return w.size("center", choose(less(place, leaders), number, j))

    def _offer(self, entry: Entry, worst: Entry) -> None:
        w, (exact, order) = self.w, self.answer[:2]
        is_above = order.better(self.ceiling, entry[0], self.dtype, True, False)
        with w.when(all_of(negate(is_above), Ranking(exact, order).outranks(entry, worst)), "enters"):
            w.reserve(seat := w.temporary("seat", np.int32), self.n_pooled, 1)
            w.assign_all([array[seat] for array in self.pool], entry)

    def _cut_down(self, most: Expr, worst: Entry) -> None:
        w, team, k = self.w, self.team, self.w.scalar("k")
        count = w.small("pooled", self.n_pooled)
        count = w.small("pooled", choose(less(most, count), count, 0))

        def entry_at(place: Expr) -> Entry:
            return w.let("key", self.pool[0][place], self.dtype), w.let("center", self.pool[1][place], np.int64)

        with team.each(count) as place:
            rank = exact_rank(w, self.answer, entry_at, place, count)
            with w.when(less(rank, k), "stays"):
                w.assign_all([array[rank] for array in self.best], entry_at(place))
        w.local_barrier()
        with team.each(minimum(count, k)) as place:
            w.assign_all([array[place] for array in self.pool], [array[place] for array in self.best])
        with w.when(less(0, count), "is_cut"):
            w.assign_all(worst, [array[k - 1] for array in self.best])
            with w.when(less(team.worker, 1), "is_first"):
                w.assign(self.n_pooled, k)
        w.local_barrier()


@dataclass(frozen=True)
class MergeLists(GpuKernel):
    """Stores the best ``k`` in the points' lists, which are ``room`` apart. A team finds the rank of one entry."""

    answer: Answer

    def write(self, w: GpuWriter) -> None:
        n, k, dtype, size = w.scalar("n"), w.scalar("k"), self.answer.exact.dtype, min(RANKERS, self.group_size)
        ranks, teams = w.local("ranks", np.int32, self.group_size), self.group_size // size
        with work_items(w, w.scalar("groups"), self.group_size) as (group, item):
            team = Team.join(w, self.group_size, item, size.bit_length() - 1, rows_first=False)
            own = w.small("own", quotient(group, n, 32))
            groups = w.small("per_point", quotient(w.scalar("groups"), n, 32))
            row = w.size("row", group - own * n)
            count, first = w.small("count", w.array("counts", np.int32)[row]), w.size("first", row * w.scalar("room"))

            def entry_at(place: Expr) -> Entry:
                at = w.size("at", first + maximum(minimum(place, count - 1), 0))
                key, j = w.let("key", w.array("keys", dtype)[at], dtype), w.array("winners", np.int32)[at]
                return key, w.let("center", choose(less(place, count), j, -1), np.int32)

            turns = ceil_div(maximum(ceil_div(maximum(count, k), teams, 32) - own, 0), groups, 32)
            with w.loop("turn", turns, ROLLED) as turn:
                place = w.small("place", (own + turn * groups) * teams + team.slot)
                entry, rank = entry_at(place), w.let("rank", 0, np.int32)
                with w.loop("chunk", ceil_div(count, size * _COMPARED, 32), ROLLED) as chunk:
                    with w.unrolled("step", _COMPARED) as step:
                        other = w.small("other", (chunk * _COMPARED + step) * size + team.worker)
                        is_ahead = Ranking(*self.answer[:2]).outranks(entry_at(other), entry)
                        w.assign(rank, rank + choose(all_of(p.Comparison(other, "!=", place), is_ahead), 1, 0))
                    w.leave_if(negate(less(rank, k)))
                w.assign(ranks[team.item], rank)
                w.local_barrier()
                with w.when(less(team.worker, 1), "is_first"):
                    with w.unrolled("other", size - 1) as other:
                        w.assign(rank, rank + ranks[team.item + 1 + other])
                    w.assign(rank, choose(less(place, count), rank, place))
                    with w.when(less(rank, k), "is_result"):
                        store_entry(w, self.answer, row, rank, entry)
                w.local_barrier()
