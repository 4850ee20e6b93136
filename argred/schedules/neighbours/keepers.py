"""How the sweep on a CPU keeps the best centres, for a vector of points at a time."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np
import pymbolic.primitives as p

from argred.ir.expressions import Expr, all_of, choose, less, maximum, minimum, negate
from argred.ordering import Comparator
from argred.schedules.arithmetic import quotient
from argred.schedules.neighbours.base import SearchWriter, SweepJob
from argred.schedules.neighbours.forms import INFINITY
from argred.schedules.neighbours.lists import Heap, Ranking
from argred.schedules.tracker import same_width_integer
from argred.schedules.writer import LANEWISE, ROLLED

MOST_BATCH = 1024  # points


class TileShape(NamedTuple):
    """*rows* centres by *vectors* of *width* points. Those points are a *panel*."""

    rows: int
    vectors: int
    width: int

    @property
    def panel(self) -> int:
        return self.width * self.vectors

    @contextmanager
    def each_vector(self, w: SearchWriter) -> Iterator[tuple[Expr, Expr]]:
        with w.loop("r", self.rows, "unr_hint") as r, w.loop("v", self.vectors, "unr_hint") as v:
            yield r, v


class ScoredTile(NamedTuple):
    """The *scores* of the panel from *point* on. So many of its *rows* are new centres, which *center* numbers."""

    scores: Expr
    point: Expr
    center: Callable[[Expr], Expr]
    rows: Expr
    is_finite: Expr  # the condition that an exact sweep knows this of all scores


class Keeper(ABC):
    """The lists of a job's points. For each, *scores* and *tickets* have the entry that a new one must beat."""

    def __init__(self, w: SearchWriter, ranking: Ranking, shape: TileShape, group: Expr, job: SweepJob) -> None:
        self.w, self.ranking, self.shape, self.group, self.job = w, ranking, shape, group, job
        self.dtype, self.width = ranking.form.dtype, shape.width
        self.ticket_dtype = same_width_integer(self.dtype)
        self.scores = w.temporary("to_beat", self.dtype, (MOST_BATCH,))
        self.tickets = w.temporary("tickets", self.ticket_dtype, (MOST_BATCH,))

    @abstractmethod
    def open(self, seats: Expr) -> None:
        """Empty the lists. There are so many *seats* in the panels."""

    @abstractmethod
    def offer(self, tile: ScoredTile) -> None: ...

    @abstractmethod
    def close(self) -> None:
        """Leave the lists for the check."""

    @contextmanager
    def _each_vector(self) -> Iterator[Expr]:
        """Yields the first point of each vector that has any."""
        with self.w.loop("vector", quotient(self.job.points + (self.width - 1), self.width), ROLLED) as vector:
            yield self.w.size("first", vector * self.width)

    def _vector(self, array: Expr, dtype: np.dtype, first: Expr) -> Expr:
        return self.w.computed("held", dtype, self.width, lambda lane: array[first + lane])


class Leaders(Keeper):
    """Lists of one, kept in the lanes without a branch. A filter's bound is the score of the runner-up."""

    def open(self, seats: Expr) -> None:
        w = self.w
        self.seconds = w.temporary("seconds", self.dtype, (MOST_BATCH,))
        with w.loop("seat", seats, ROLLED) as seat:
            w.assign_all((self.scores[seat], self.seconds[seat], self.tickets[seat]), (INFINITY, INFINITY, -1))

    def offer(self, tile: ScoredTile) -> None:
        w, ranking, numbers, rows = self.w, self.ranking, self.ranking.order.of_numbers, self.shape.rows
        with w.when(ranking.is_filter or tile.is_finite, "is_finite"):
            self._update(tile, lambda score, best, _: numbers.better(score, best, self.dtype, True, False), rows)
        if not ranking.is_filter:
            with w.when(negate(tile.is_finite), "is_any"):
                self._update(tile, ranking.leads, rows)

    def _update(self, tile: ScoredTile, leads: Callable[[Expr, Expr, Expr], Expr], rows: int) -> None:
        w, ranking, width, scores = self.w, self.ranking, self.width, tile.scores
        arrays = [(self.scores, self.dtype), (self.tickets, self.ticket_dtype), (self.seconds, self.dtype)]
        with w.loop("v", self.shape.vectors, "unr_hint") as v:
            first = w.size("first", tile.point + v * width)
            best, tickets, second = held = [self._vector(array, dtype, first) for array, dtype in arrays]
            with w.loop("r", rows, "unr_hint") as r:

                def chosen(new: Expr, old: Expr, lane: Expr) -> Expr:
                    return p.If(leads(scores[r, v, lane], best[lane], tickets[lane]), new, old[lane])

                ticket = w.let("ticket", tile.center(r), self.ticket_dtype)
                if ranking.is_filter:
                    with w.lanes(width, LANEWISE) as (lane,):
                        w.assign(second[lane], ranking.runner_up(scores[r, v, lane], best[lane], second[lane]))
                new = w.computed("new", self.ticket_dtype, width, partial(chosen, ticket, tickets))
                with w.lanes(width, LANEWISE) as (lane,):
                    w.assign(best[lane], chosen(scores[r, v, lane], best, lane))
                with w.lanes(width) as (lane,):
                    w.assign(tickets[lane], new[lane])
            for (array, _), vector in zip(arrays[: 2 + ranking.is_filter], held, strict=False):
                w.store(array, first, vector, width)

    def close(self) -> None:
        w = self.w
        with w.loop("point", self.job.points, ROLLED) as point:
            slot = w.size("slot", self.job.slot + point)
            w.assign_all(Heap.of_sweep(w, self.ranking, slot).worst, (self.scores[point], self.tickets[point]))
            if self.ranking.is_filter:
                w.assign(w.array("bounds", self.dtype)[slot], self.seconds[point])


class CrossedLeaders(Leaders):
    """The same for a filter in few dimensions, where a ticket and a runner-up for each score would take most time.

    Only the best score of a tile competes for the lead, and each row of the tiles keeps its own best. The winner is in
    the best tile and the best row, and every other centre is in another tile or in another row.
    """

    def open(self, seats: Expr) -> None:
        w = self.w
        super().open(seats)
        self.by_row = w.temporary("by_row", self.dtype, (self.shape.rows * MOST_BATCH,))
        with w.loop("place", self.shape.rows * seats) as place:
            w.assign(self.by_row[place], INFINITY)

    def _row_at(self, first: Expr, r: Expr) -> Expr:
        return self.w.size("row_place", first * self.shape.rows + r * self.width)

    def offer(self, tile: ScoredTile) -> None:
        w, shape, width = self.w, self.shape, self.width
        tops = w.vectors("tops", self.dtype, (1, shape.vectors), width)
        with w.loop("v", shape.vectors, "unr_hint") as v:
            with w.lanes(width, LANEWISE) as (lane,):
                w.assign(tops[0, v, lane], tile.scores[0, v, lane])
            with w.loop("r", shape.rows - 1, "unr_hint") as r, w.lanes(width, LANEWISE) as (lane,):
                w.assign(tops[0, v, lane], minimum(tile.scores[r + 1, v, lane], tops[0, v, lane]))
        with shape.each_vector(w) as (r, v):
            place = self._row_at(tile.point + v * width, r)
            best = self._vector(self.by_row, self.dtype, place)
            with w.lanes(width, LANEWISE) as (lane,):
                w.assign(best[lane], minimum(tile.scores[r, v, lane], best[lane]))
            w.store(self.by_row, place, best, width)
        self._update(tile._replace(scores=tops), self.ranking.leads, 1)

    def close(self) -> None:
        """Where two rows tie, the ticket may name a worse centre. The bound then proves nothing."""
        w, width, bits = self.w, self.width, self.ticket_dtype
        last = w.let("last", self.job.first_center + self.job.centers - 1, bits)
        with self._each_vector() as first:
            best = w.computed("least", self.dtype, width, lambda _: INFINITY)
            row = w.computed("best_row", bits, width, lambda _: 0)
            second, tickets = self._vector(self.seconds, self.dtype, first), self._vector(self.tickets, bits, first)
            with w.loop("r", self.shape.rows, ROLLED) as r:
                own, number = self._vector(self.by_row, self.dtype, self._row_at(first, r)), w.let("number", r, bits)
                with w.lanes(width, LANEWISE) as (lane,):
                    w.assign(second[lane], self.ranking.runner_up(own[lane], best[lane], second[lane]))
                with w.lanes(width, LANEWISE) as (lane,):
                    w.assign(row[lane], p.If(self.ranking.leads(own[lane], best[lane], None), number, row[lane]))
                with w.lanes(width, LANEWISE) as (lane,):
                    w.assign(best[lane], minimum(own[lane], best[lane]))
            w.store(self.seconds, first, second, width)
            found = w.computed("found", bits, width, lambda lane: minimum(tickets[lane] + row[lane], last))
            w.store(self.tickets, first, found, width)
        super().close()


class Queues(Keeper):
    """Longer lists. What beats a list's worst entry waits in a queue, until one of a vector's queues is full.

    Then a bitonic network sorts all those queues at once, and merges them into their lists. A point has a lane of the
    arrays ``lane_scores`` and ``lane_tickets``, with its ``kept`` entries, worst first, and ``queue`` more places.
    """

    def open(self, seats: Expr) -> None:
        w = self.w
        self.kept, self.depth = w.scalar("kept"), w.size("depth", w.scalar("kept") + w.scalar("queue"))
        self.fields = [(w.array("lane_scores", self.dtype), self.dtype)]
        self.fields += [(w.array("lane_tickets", self.ticket_dtype), self.ticket_dtype)]
        self.waiting = w.temporary("waiting", self.ticket_dtype, (MOST_BATCH,))
        with w.loop("seat", seats, ROLLED) as seat:
            is_taken = less(seat, self.job.points)
            blank = p.If(is_taken, INFINITY, -INFINITY), choose(is_taken, -1, 0), 0
            w.assign_all((self.scores[seat], self.tickets[seat], self.waiting[seat]), blank)
        with self._each_vector() as first:
            start, blanks = self._start(first), self._to_beat(first)
            with w.loop("place", self.kept, ROLLED) as place:
                self._store(start, place, blanks)

    def _start(self, seat: Expr) -> Expr:
        """Where the entries of a point start. They are a vector apart."""
        lane = p.BitwiseAnd((seat, self.width - 1))
        return self.w.size("start", (self.group * self.w.scalar("batch") + seat - lane) * self.depth + lane)

    def _to_beat(self, first: Expr) -> list[Expr]:
        return [self._vector(self.scores, self.dtype, first), self._vector(self.tickets, self.ticket_dtype, first)]

    def _load(self, start: Expr, place: Expr) -> list[Expr]:
        at = self.w.size("source", start + place * self.width)
        return [self.w.load("entries", array[at], dtype, self.width) for array, dtype in self.fields]

    def _store(self, start: Expr, place: Expr, entries: list[Expr]) -> None:
        at = self.w.size("target", start + place * self.width)
        for (array, _), vector in zip(self.fields, entries, strict=True):
            self.w.store(array, at, vector, self.width)

    def offer(self, tile: ScoredTile) -> None:
        w, shape, width, bits = self.w, self.shape, self.width, self.ticket_dtype
        ahead = w.let("ahead", tile.center(0), bits)  # no listed centre lies between two of a tile
        hits, either = w.vectors("hits", bits, (shape.vectors,), width), w.computed("either", bits, width, lambda _: 0)
        tops = self._tops(tile)
        with w.loop("v", shape.vectors, "unr_hint") as v:
            worst, tickets = self._to_beat(w.size("first", tile.point + v * width))
            with w.lanes(width, LANEWISE) as (lane,):
                enters = self.ranking.outranks((tops[v, lane], ahead), (worst[lane], tickets[lane]))
                w.assign(hits[v, lane], p.If(enters, -1, 0))
            with w.lanes(width, LANEWISE) as (lane,):
                w.assign(either[lane], p.BitwiseOr((either[lane], hits[v, lane])))
        with w.when(p.Comparison(w.or_of_lanes(either, bits, width), "!=", 0), "has_hits"):
            plain = w.temporary("tile", self.dtype, (shape.rows * shape.panel,))
            with shape.each_vector(w) as (r, v), w.lanes(width, LANEWISE) as (lane,):
                w.assign(plain[r * shape.panel + v * width + lane], tile.scores[r, v, lane])
            mask, full = w.let("mask", 0, np.uint64), w.let("full", 0, np.uint64)
            with w.loop("v", shape.vectors, "unr_hint") as v:
                own = w.lane_mask(lambda lane: hits[v, lane], bits, width)
                w.assign(mask, p.BitwiseOr((mask, own << w.small("shift", v * width))))
            with w.each_bit(mask) as seat, w.when(less(tile.point + seat, self.job.points), "is_taken"):
                count = self._enqueue(tile, w.size("own", tile.point + seat), lambda r: plain[r * shape.panel + seat])
                is_full = w.let("is_full", choose(less(w.scalar("queue"), count + shape.rows), 1, 0), np.uint64)
                w.assign(full, p.BitwiseOr((full, is_full << w.small("shift", quotient(seat, width)))))
            with w.each_bit(full) as v:
                self._flush(w.size("first", tile.point + v * width))

    def _tops(self, tile: ScoredTile) -> Expr:
        """The best score of a tile for each point."""
        w, shape, scores = self.w, self.shape, tile.scores
        tops = w.vectors("tops", self.dtype, (shape.vectors,), self.width)

        def take_best(order: Comparator) -> None:
            with shape.each_vector(w) as (r, v), w.lanes(self.width, LANEWISE) as (lane,):
                new, old = scores[r, v, lane], tops[v, lane]
                w.assign(old, order.better(new, old, self.dtype, new, old))

        with w.loop("v", shape.vectors, "unr_hint") as v, w.lanes(self.width, LANEWISE) as (lane,):
            w.assign(tops[v, lane], INFINITY)
        take_best(self.ranking.order.of_numbers)
        if not self.ranking.is_filter and not self.ranking.order.skip_nan:
            with w.when(negate(tile.is_finite), "is_any"):
                take_best(self.ranking.order)
        return tops

    def _enqueue(self, tile: ScoredTile, point: Expr, score_of: Callable[[Expr], Expr]) -> Expr:
        """Returns the new length of the queue. A branch for each row would be mispredicted."""
        w, bits = self.w, self.ticket_dtype
        worst = w.let("worst", self.scores[point], self.dtype), w.let("worst_ticket", self.tickets[point], bits)
        start, count = self._start(point) + self.kept * self.width, w.let("n_waiting", self.waiting[point], np.int64)
        with w.loop("r", self.shape.rows, "unr_hint") as r:
            entry = w.let("score", score_of(r), self.dtype), w.let("ticket", tile.center(r), bits)
            at = w.size("end", start + count * self.width)
            w.assign_all([array[at] for array, _ in self.fields], entry)
            enters = all_of(self.ranking.is_filter or less(r, tile.rows), self.ranking.outranks(entry, worst))
            w.assign(count, count + w.let("enters", choose(enters, 1, 0), np.int64))
        w.assign(self.waiting[point], count)
        return count

    def _flush(self, first: Expr) -> None:
        """Empty the queues of the vector of points from *first* on."""
        w, width, bits, kept = self.w, self.width, self.ticket_dtype, self.kept
        start, counts = self._start(first), self._vector(self.waiting, bits, first)
        queue = w.size("queue_start", start + kept * width)
        used = w.size("used", w.folded(counts, bits, width, maximum))
        with w.loop("place", used, ROLLED) as place:
            held, here = self._load(queue, place), w.let("here", place, bits)
            self._store(queue, place, self._chosen(lambda lane: less(here, counts[lane]), held, (INFINITY, -1)))
        with w.loop("level", w.bit_length(used - 1), ROLLED) as level, w.loop("step", level + 1, ROLLED) as step:
            span = w.size("span", p.LeftShift(1, w.small("shift", level - step)))
            flips = w.size("flips", choose(less(0, step), span, 2 * span - 1))
            self._exchange(queue, used, span, flips, best_first=True)
        with w.loop("place", minimum(used, kept), ROLLED) as place:  # the list then worsens, and improves again
            new, old = self._load(queue, place), self._load(start, place)
            self._store(start, place, self._chosen(self._outranks(new, old), new, old))
        levels = w.size("n_levels", choose(less(0, used), w.bit_length(kept - 1), 0))
        with w.loop("level", levels, ROLLED) as level:
            span = w.size("span", p.LeftShift(1, w.small("shift", levels - 1 - level)))
            self._exchange(start, kept, span, span, best_first=False)
        worst = [*self._load(start, 0), w.computed("none", bits, width, lambda _: 0)]
        for array, vector in zip((self.scores, self.tickets, self.waiting), worst, strict=True):
            w.store(array, first, vector, width)

    def _exchange(self, start: Expr, count: Expr, span: Expr, flips: Expr, *, best_first: bool) -> None:
        """Order each place that lacks the bit *span* with the one that differs in the bits *flips*, if both exist."""
        w = self.w
        with w.loop("pair", quotient(count + span, 2), ROLLED) as pair:
            low = w.size("low", pair + p.BitwiseAnd((pair, -span)))
            high = w.size("high", p.BitwiseXor((low, flips)))
            with w.when(less(high, count), "is_pair"):
                a, b = self._load(start, low), self._load(start, high)
                swaps = self._outranks(b, a) if best_first else self._outranks(a, b)
                self._store(start, low, self._chosen(swaps, b, a))
                self._store(start, high, self._chosen(swaps, a, b))

    def _outranks(self, a: list[Expr], b: list[Expr]) -> Callable[[Expr], Expr]:
        """The condition in each lane. The exact one is long, and gets a name."""

        def outranks(lane: Expr) -> Expr:
            return self.ranking.outranks((a[0][lane], a[1][lane]), (b[0][lane], b[1][lane]))

        if self.ranking.is_filter:
            return outranks
        flags = self.w.computed("outranks", self.ticket_dtype, self.width, lambda lane: p.If(outranks(lane), -1, 0))
        return lambda lane: less(flags[lane], 0)

    def _chosen(self, test: Callable[[Expr], Expr], yes: list[Expr], no: list[Expr] | tuple[Expr, Expr]) -> list[Expr]:
        """The entries *yes* in the lanes that pass the *test*. *no* has vectors, or in a tuple plain numbers."""

        def chosen(field: int, lane: Expr) -> Expr:
            return p.If(test(lane), yes[field][lane], no[field] if isinstance(no, tuple) else no[field][lane])

        return [self.w.computed("chosen", t, self.width, partial(chosen, k)) for k, (_, t) in enumerate(self.fields)]

    def close(self) -> None:
        w = self.w
        with self._each_vector() as first:
            self._flush(first)
            with w.loop("seat", minimum(self.job.points - first, self.width), ROLLED) as seat:
                slot, start = w.size("slot", self.job.slot + first + seat), self._start(first + seat)
                heap = Heap.of_sweep(w, self.ranking, slot)
                with w.loop("place", self.kept, ROLLED) as place:
                    w.assign_all(heap.entry(place), [array[start + place * self.width] for array, _ in self.fields])
                if self.ranking.is_filter:
                    w.assign(w.array("bounds", self.dtype)[slot], self.scores[first + seat])
