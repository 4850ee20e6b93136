"""A long row on a CPU: find the best block by its values alone, and then the place in that block.

Before::

    v, ix = argmin(j, a[j], j)

After::

    for block, until nothing can beat top
        peak = min(a[block])
        top, winner = (peak, block) if peak < top
    end
    ix = the first j in winner with a[j] == top

Where the last tie wins, the row is read from its end. So what is met first always wins a tie, and all offsets here
count in the order of reading.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import loopy as lp
import numpy as np
import pymbolic.primitives as p

from argred.codegen import Peek, Post
from argred.dtypes import element_type
from argred.ir.expressions import Converted, Expr, all_of, choose, is_true, less, maximum, minimum, negate, substitute
from argred.ordering import Candidate, Comparator
from argred.schedules.arithmetic import ceil_div, product
from argred.schedules.couples import Couple, halves
from argred.schedules.margins import AHEAD_BYTES, prefetch
from argred.schedules.operand import Axis, CpuTile
from argred.schedules.problem import Problem
from argred.schedules.tracker import if_candidate, same_width_integer
from argred.schedules.writer import LANEWISE, ROLLED, Bindings, Writer, item

_BLOCK_BYTES = 2048  # the winning block is read twice, and every block ends in a fold
_BLOCK_VECTORS = 120  # so that a byte can number them
_SHORT_BYTES = 1 << 16  # of a row that the cache holds beside the next
_STRETCH = 32  # the blocks between two looks at the other parts of the row


class Race(NamedTuple):
    """The parts of a row that workers read at the same time. This one is number *turn* in the order of reading.

    If the race *is_on*, *flag* is the turn of a part that holds an unbeatable value, or greater than all turns. Later
    parts lose to that one whatever they have seen, so the result does not depend on when they stop.
    """

    is_on: Expr
    flag: Expr
    turn: Expr


class _Lead(NamedTuple):
    """The best value so far, the number of its block, and whether nothing can beat it."""

    top: Expr
    winner: Expr
    is_over: Expr


class Screen:
    """Reduces the *count* offsets from *first* on, which fill at least one vector of *width* lanes."""

    def __init__(
        self, w: Writer, problem: Problem, at: Bindings, first: Expr, count: Expr, width: int, unroll: int
    ) -> None:
        assert problem.by_position is not None
        self.w, self.problem, self.at, self.order = w, problem, at, problem.by_position
        self.first, self.count, self.width, self.unroll = first, count, width, unroll
        self.dtype = element_type(problem.dtypes.value).lane
        self.mark_dtype = same_width_integer(self.dtype)
        vectors = min(_BLOCK_BYTES // (width * self.dtype.itemsize), _BLOCK_VECTORS)
        self.block_size = max(vectors // unroll, 1) * unroll * width
        # A short last vector is moved back over the one before it: seeing an element twice does no harm.
        self.last = w.size("last", count - width)
        self.origin = w.size("origin", substitute(problem.along.start, at) + first)
        ahead, direction = AHEAD_BYTES // problem.element_bytes, 1
        if self.order.last_tie:  # a short row is followed by the one behind it, which memory delivers best upwards
            is_short = less(count, _SHORT_BYTES // problem.element_bytes)
            ahead, direction = choose(is_short, maximum(count, ahead), self.last - ahead), choose(is_short, 1, -1)
        self.ahead, self.direction = w.size("ahead", self.origin + ahead), w.size("direction", direction)
        self.worst, self.zero = self.order.worst(problem.dtypes.value), w.let("zero", 0, self.mark_dtype)

    def reduce(self, best: Candidate, race: Race | None) -> None:
        w = self.w
        lead = self.start()
        is_over, is_lost = lead.is_over, w.let("is_lost", False, np.bool_)
        blocks = w.size("blocks", ceil_div(self.count, self.block_size))
        # loopy cannot leave a loop, so whole stretches of blocks are skipped.
        with w.loop("stretch", ceil_div(blocks, _STRETCH), ROLLED) as stretch:
            if race:
                with w.when(all_of(race.is_on, negate(is_over)), "looks_around"):
                    w.assign(is_lost, less(w.function(Peek("argred_peek"))(race.flag), race.turn))
                    w.assign(is_over, is_lost)
            here = w.size("first_block", Converted(np.int64, stretch) * _STRETCH)
            with (
                w.loop("block", choose(is_over, 0, minimum(blocks - here, _STRETCH)), ROLLED) as block,
                w.when(negate(is_over), "goes_on"),
            ):
                self.offer(lead, here + block, *self.peaks(here + block, [self]))
        if race:
            with w.when(all_of(race.is_on, is_over, negate(is_lost)), "settles"):
                post = w.function(Post("argred_post"))(w.small("turn", race.turn))
                w.emit(lp.CallInstruction, (race.flag,), post, name="post")
        self.finish(lead, best, blocks, is_lost, may_lose=bool(race))

    def start(self) -> _Lead:
        w = self.w
        top, winner = w.let("top", self.worst, self.dtype), w.let("winner", 0, np.int64)
        return _Lead(top, winner, w.let("is_over", False, np.bool_))

    def offer(self, lead: _Lead, block: Expr, peak: Expr) -> None:
        """Take in the best value of the block with this number."""
        w, (top, winner, is_over) = self.w, lead
        leads = w.let("leads", self.order.better(peak, top, self.dtype, True, False), np.bool_)
        w.assign_all((top, winner), (p.If(leads, peak, top), p.If(leads, block, winner)))
        w.assign(is_over, self.order.is_unbeatable(top, self.problem.dtypes.value))

    def finish(
        self, lead: _Lead, best: Candidate, blocks: Expr, is_lost: Expr, *, may_lose: bool, is_number: bool = False
    ) -> None:
        """Find the place in the leading block, and offer it to *best*. That is spared if it *is_lost* anyway.

        If its best value *is_number*, the search needs half the comparisons.
        """
        w, order, dtype, (top, winner, _) = self.w, self.order, self.dtype, lead
        suspects: Expr = 1
        if self.problem.may_skip:  # a block without a candidate has the worst value too, so any block may be the one
            suspects = choose(order.better(top, w.let("worst", self.worst, dtype), dtype, True, False), 1, blocks)
        if self.problem.segments:  # an earlier one has often done better
            w.assign(is_lost, all_of(best.found, order.better(best.value, top, dtype, True, False)))
        may_lose = may_lose or bool(self.problem.segments)
        with w.loop("suspect", choose(is_lost, 0, suspects) if may_lose else suspects, ROLLED) as suspect:
            offset = self._find(
                top, w.size("start", (winner + suspect) * self.block_size), order.of_numbers if is_number else order
            )
            self.problem.consider(w, best, self.at, self.first + self._turned(offset, self.count - 1))

    def _turned(self, offset: Expr, last: Expr) -> Expr:
        return last - offset if self.order.last_tie else offset

    def _read(self, count: int, offset: Callable[[Expr], Expr]) -> tuple[Expr, Expr | None]:
        def start(u: Expr) -> Expr:
            return self.origin + self._turned(minimum(offset(u), self.last), self.last)

        tile = CpuTile(self.w, self.problem, self.at, [Axis(self.problem.along.iname, count, start, self.width)])
        return tile.evaluate(self.dtype, self.mark_dtype, as_vectors=True)

    def _if_candidate(self, value: Expr, flags: Expr | None, place: tuple[Expr, ...], yes: Expr, no: Expr) -> Expr:
        return if_candidate(self.order, self.dtype, value, flags and flags[place], self.zero, yes, no)

    def peaks(self, block: Expr, ends: Sequence[Screen]) -> list[Expr]:
        """For each of *ends*, a block's best value. Numbers and NaN are kept apart, which halves the instructions."""
        start = self.w.size("start", block * self.block_size)
        w, width, unroll, dtype, numbers = self.w, self.width, self.unroll, self.dtype, self.order.of_numbers
        has_marks = element_type(dtype).has_nan and not self.order.skip_nan
        peaks = {end: w.vectors("peaks", dtype, (unroll,), width) for end in ends}
        marks = w.vectors("marks", self.mark_dtype, (), width)
        yes, no = (w.vectors(name, self.mark_dtype, (), width) for name in ("yes", "no"))
        with w.loop("u", unroll, "unr_hint") as u, w.lanes(width) as (lane,):
            w.assign_all([peaks[end][u, lane] for end in ends], [end.worst for end in ends])
        steps = w.size("steps", ceil_div(minimum(self.count - start, self.block_size), width * unroll))
        if has_marks:  # each lane counts down its numbers. gcc would make a blend of an `or`
            vectors = w.let("vectors", steps * unroll, self.mark_dtype)
            with w.lanes(width) as (lane,):
                w.assign_all((marks[lane], yes[lane], no[lane]), (vectors, -1, 0))
        with w.loop("step", steps, ROLLED) as step:
            here = w.size("here", start + step * unroll * width)
            iname, ahead = self.problem.along.iname, self.ahead + product(here, self.direction)
            prefetch(w, self.problem, {**self.at, iname: ahead}, iname, unroll * width)
            values, flags = self._read(unroll, lambda u: here + u * width)
            with w.loop("u", unroll, "unr_hint") as u:
                for end in ends:
                    with w.lanes(width) as (lane,):
                        new, peak = values[u, lane], peaks[end][u, lane]
                        if flags:
                            w.assign(new, p.If(p.Comparison(flags[u, lane], "!=", self.zero), new, peak))
                        w.assign(peak, end.order.of_numbers.better(new, peak, dtype, new, peak))
                if has_marks:
                    with w.lanes(width, LANEWISE) as (lane,):
                        mark = p.If(numbers.admits(values[u, lane], dtype), yes[lane], no[lane])
                        w.assign(marks[lane], marks[lane] + mark)
        tops = [end.best_of(peaks[end]) for end in ends]
        if has_marks:
            any_mark = _fold(w, marks, self.mark_dtype, width, lambda a, b: p.BitwiseOr((a, b)))
            w.assign_all(tops, [p.If(less(0, any_mark), p.NaN(dtype.type), top) for top in tops])
        return tops

    def best_of(self, peaks: Expr) -> Expr:
        """The best number in an array of vectors."""
        w, width, unroll, dtype = self.w, self.width, self.unroll, self.dtype

        def better(a: Expr, b: Expr) -> Expr:
            return self.order.of_numbers.better(a, b, dtype, a, b)

        joined = w.vectors("peak", dtype, (), width)
        with w.lanes(width) as (lane,):
            w.assign(joined[lane], peaks[0, lane])
            for u in range(1, unroll):
                w.assign(joined[lane], better(peaks[u, lane], joined[lane]))
        return _fold(w, joined, dtype, width, better)

    def _find(self, top: Expr, start: Expr, order: Comparator) -> Expr:
        """The offset of the first candidate as good as *top* in the block at *start*, or else of any element."""
        w, width, dtype = self.w, self.width, self.dtype
        steps = w.size("steps", ceil_div(minimum(self.count - start, self.block_size), width))
        wanted = w.vectors("wanted", dtype, (), width)
        tickets, ticket, back = (w.vectors(name, self.mark_dtype, (), width) for name in ("tickets", "ticket", "back"))
        none = w.let("none", steps, self.mark_dtype)
        with w.lanes(width) as (lane,):
            w.assign_all((wanted[lane], tickets[lane], ticket[lane], back[lane]), (top, none, none, -1))
        with w.loop("step", steps, ROLLED) as step:
            values, flags = self._read(1, lambda _: start + (steps - 1 - step) * width)
            with w.lanes(width) as (lane,):
                new, held = values[0, lane], tickets[lane]
                w.assign(ticket[lane], ticket[lane] + back[lane])
                outcome = order.better(wanted[lane], new, dtype, held, ticket[lane])
                w.assign(held, self._if_candidate(new, flags, (0, lane), outcome, held))
        place_dtype = np.dtype(np.int16) if dtype.itemsize == 1 else self.mark_dtype
        places = w.vectors("places", place_dtype, (), width)
        with w.lanes(width, LANEWISE) as (lane,):
            w.assign(places[lane], tickets[lane] * width + self._turned(lane, width - 1))
        place = w.size("place", _fold(w, places, place_dtype, width, minimum))
        rank = w.size("rank", p.BitwiseAnd((place, width - 1)))
        return w.size("offset", minimum(start + place - rank, self.last) + rank)


class _CoupleScreen(NamedTuple):
    """Screens each block for both ends of a :class:`Couple` at once."""

    ends: list[Screen]

    def reduce(self, best: Candidate, race: Race | None) -> None:
        w, leads = self.ends[0].w, [end.start() for end in self.ends]
        blocks = w.size("blocks", ceil_div(self.ends[0].count, self.ends[0].block_size))
        goes_on = negate(all_of(*(lead.is_over for lead in leads)))
        with w.loop("block", blocks, ROLLED) as block, w.when(goes_on, "goes_on"):
            number = w.size("block", block)
            for end, lead, peak in zip(self.ends, leads, self.ends[0].peaks(number, self.ends), strict=True):
                end.offer(lead, number, peak)
        (first, second), bests = self.ends, halves(best)
        is_lost, is_number = w.let("is_lost", False, np.bool_), first.order.of_numbers.admits(leads[0].top, first.dtype)
        if first.order.skip_nan or is_true(is_number):
            is_number = True
        else:  # the same NaN wins at both ends
            with w.when(negate(is_number), "has_nan"):
                first.finish(leads[0], bests[0], blocks, is_lost, may_lose=False)
                second.problem.keep_better(w, bests[1], bests[0])
        with w.when(is_number, "has_numbers"):
            for end, lead, own in zip(self.ends, leads, bests, strict=True):
                end.finish(lead, own, blocks, is_lost, may_lose=False, is_number=True)


def screen_for(w: Writer, problem: Problem, *where: Any) -> Screen | _CoupleScreen:
    """A screen for a problem that may have two ends. *where* are the other arguments of :class:`Screen`."""
    if isinstance(problem, Couple):
        return _CoupleScreen([Screen(w, end, *where) for end in problem.ends])
    return Screen(w, problem, *where)


def _fold(w: Writer, vector: Expr, dtype: np.dtype, width: int, combine: Callable[[Expr, Expr], Expr]) -> Expr:
    """Combine all lanes, by halves."""
    while width := width // 2:
        wider, vector = vector, w.vectors("folded", dtype, (), width)
        with w.lanes(width, LANEWISE) as lane:
            w.assign(item(vector, *lane), combine(wider[width + sum(lane)], wider[sum(lane)]))
    return vector
