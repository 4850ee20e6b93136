"""The inner loop's state: the best value of each lane, and a ticket that says where it was."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pymbolic.primitives as p

from argred.dtypes import element_type
from argred.ir.expressions import Expr, choose, less, minimum
from argred.ordering import Candidate, Comparator
from argred.schedules.arithmetic import ceil_div
from argred.schedules.problem import Problem
from argred.schedules.writer import LANEWISE, ROLLED, Writer, item

Index = tuple[Expr, ...]
_Choice = Callable[[Expr, Expr], Expr]  # between what to take if an offer wins, and if it does not


def same_width_integer(dtype: np.dtype) -> np.dtype:
    """The type of a condition that selects between vectors of *dtype*, which OpenCL wants as wide as that."""
    return np.dtype(f"i{dtype.itemsize}")


def widened(dtype: np.dtype) -> np.dtype:
    """A type of at least four bytes that holds every value of *dtype*."""
    return dtype if dtype.itemsize >= 4 else np.dtype(np.int32)


def at_least_short(dtype: np.dtype) -> np.dtype:
    """A type of at least two bytes that holds every value of *dtype*."""
    return dtype if dtype.itemsize >= 2 else np.dtype(np.int16)


def count_tickets(dtype: np.dtype) -> int:
    """How many tickets there are beside lanes of *dtype*, but no more than 32 bits can work with."""
    return min(int(np.iinfo(same_width_integer(dtype)).max) + 1, 1 << 30)


def if_candidate(order: Comparator, dtype: np.dtype, value: Expr, flag: Expr, zero: Expr, yes: Expr, no: Expr) -> Expr:
    """*yes* if *value* is admitted, and its *flag* is *None* or not *zero*."""
    outcome = choose(order.admits(value, dtype), yes, no)
    return outcome if flag is None else choose(p.Comparison(flag, "!=", zero), outcome, no)


class Tracker:
    """An array of *shape* vectors that hold each lane's best value so far, and its ticket.

    A ticket is a small integer from which the position of the value follows, and is negative for "no candidate".
    Values must arrive in the order of their positions.
    """

    def __init__(self, w: Writer, problem: Problem, dtype: np.dtype, shape: tuple[int, ...], width: int) -> None:
        assert problem.by_position is not None
        self.w, self.problem, self.shape, self.width, self.comparator = w, problem, shape, width, problem.by_position
        self.contest = self.comparator  # by which an offer displaces a value
        self.dtype, self.ticket_dtype = dtype, same_width_integer(dtype) if width > 1 else np.dtype(np.int32)
        self.values = w.vectors("lane_value", dtype, shape, width)
        self.tickets = w.vectors("lane_ticket", self.ticket_dtype, shape, width)
        # OpenCL refuses to compare a vector of bytes with the int 0.
        self.zero = w.let("zero", 0, self.ticket_dtype) if problem.may_skip and width > 1 else 0

    @property
    def ends(self) -> list[Tracker]:
        """A tracker for each end of the problem."""
        return [self]

    def by_end(self, values: Expr, tickets: Expr) -> list[tuple[Tracker, Expr, Expr]]:
        """Each of :attr:`ends`, with its share of :meth:`plain_arrays`."""
        return [(self, values, tickets)]

    def reset(self, slot: Index, first_ticket: Expr = 0) -> None:
        """Empty the lanes of *slot*. Where every element is a candidate, the first holds until a better one comes."""
        with self.w.lanes(self.width) as lane:
            self.w.assign(item(self.values, *slot, *lane), self.comparator.worst(self.problem.dtypes.value))
            self.w.assign(item(self.tickets, *slot, *lane), -1 if self.problem.may_skip else first_ticket)

    def settle(self, slot: Index) -> None:
        """Comes between the last offer to *slot* and the use of its :attr:`ends`. :meth:`copy_out` includes it."""

    def _if_candidate(self, value: Expr, flag: Expr | None, yes: Expr, no: Expr) -> Expr:
        return if_candidate(self.comparator, self.dtype, value, flag, self.zero, yes, no)

    def _if_wins(self, value: Expr, flag: Expr | None, place: Index, yes: Expr, no: Expr) -> Expr:
        outcome = self.contest.displaces(value, item(self.values, *place), self.dtype, yes, no)
        if self.problem.may_skip:
            outcome = choose(p.Comparison(item(self.tickets, *place), "<", self.zero), yes, outcome)
        return self._if_candidate(value, flag, outcome, no)

    def update(
        self, slot: Index, values: Expr, flags: Expr | None, source: Index, ticket: Expr, lane_numbers: Expr = None
    ) -> None:
        """Offer ``values[source]`` to the lanes of *slot*. *lane_numbers* is a vector to add to the ticket."""
        w, ticket = self.w, self.w.let("ticket", ticket, self.ticket_dtype)
        with w.lanes(self.width) as lane:
            new, flag = item(values, *source, *lane), None if flags is None else item(flags, *source, *lane)
            value, held = item(self.values, *slot, *lane), item(self.tickets, *slot, *lane)
            if lane and self.dtype.kind in "iu" and not self.problem.may_skip:
                # Equal integers have the same bits, so the minimum will do. x86 has no "less" for unsigned ones.
                top = w.vectors("top", self.dtype, (), self.width)[lane]
                w.assign(top, self.comparator.better(new, value, self.dtype, new, value))
                wins = p.Comparison(top, "==", new) if self.comparator.last_tie else p.Comparison(top, "!=", value)
                pick: _Choice = partial(p.If, wins)
            else:
                select, is_turned = partial(self._if_wins, new, flag, slot + lane), lane and self._tests_for_loss
                test = _decide(w, _swapped(select) if is_turned else select, self.ticket_dtype, lane, self.width)
                pick = _swapped(partial(p.If, test)) if is_turned else partial(p.If, test)
                top = pick(new, value)
            if lane:
                tickets = w.vectors("tickets", self.ticket_dtype, (), self.width)[lane]
                w.assign(tickets, ticket)
                ticket = tickets if lane_numbers is None else tickets + lane_numbers[lane]
            updates = [(value, top), (held, pick(ticket, held))]
            for target, update in updates if isinstance(top, p.If) else updates[::-1]:  # `wins` may read `value`
                w.assign(target, update)

    @property
    def _tests_for_loss(self) -> bool:
        """Is a loss an "or" of two comparisons? gcc would spend an instruction on its opposite."""
        return not (self.contest.skip_nan or self.contest.last_tie or self.problem.may_skip)

    def update_with_best(self, values: Expr, flags: Expr | None, row: Expr, count: int, ticket: Expr) -> None:
        """Offer the best of ``values[row, :count]`` under one ticket, which saves a select for each element."""
        w, may_skip = self.w, self.problem.may_skip
        if self.dtype == np.float32 and not may_skip:
            top = self.comparator.best_of([values[row, k] for k in range(count)], self.dtype, w.built_in)
            self.update((), w.let("top", top, self.dtype), None, (), ticket)
            return
        top = w.let("top", self.comparator.worst(self.problem.dtypes.value) if may_skip else values[row, 0], self.dtype)
        seen = w.let("seen", 0, np.int32) if may_skip else None
        with w.loop("element", count - int(not may_skip), "unr_hint") as element:
            place = (row, element + int(not may_skip))
            new, flag = values[place], None if flags is None else flags[place]
            is_better = self._if_candidate(new, flag, self.comparator.better(new, top, self.dtype, True, False), False)
            w.assign(top, p.If(w.let("is_better", is_better, np.bool_), new, top))
            if seen is not None:
                w.assign(seen, self._if_candidate(new, flag, 1, seen))
        self.update((), top, seen, (), ticket)

    def search(self, values: Expr, flags: Expr | None, count: int, first_ticket: Expr) -> None:
        """Start afresh, and offer ``values[0, :count]`` under consecutive tickets."""
        given = int(not self.problem.may_skip)
        if given:  # NVIDIA's compiler turns a comparison with infinity into a min that rewrites a NaN's bits
            self.w.assign_all((self.values, self.tickets), (values[0, 0], first_ticket))
        else:
            self.reset(())
        with self.w.loop("element", count - given, "unr_hint") as element:
            self.update((), values, flags, (0, element + given), first_ticket + element + given)

    @contextmanager
    def each_slot(self, count: Expr) -> Iterator[Index]:
        """A loop over the first *count* vectors, if there is an axis of them."""
        with self.w.loop("v", count) as v:
            yield (v,) if self.shape else ()

    @contextmanager
    def in_laps(
        self, narrow: Tracker, steps: Expr, lap: int, ticket: Callable[[Expr, Expr], Expr], slots: Expr = 1
    ) -> Iterator[Index]:
        """Loop over *steps*. *narrow* stands in for this tracker, and hands over after each *lap*.

        Bytes are quick to compare, but count too few tickets. The loop yields the first step of the lap and the number
        in it. From that first step and a ticket of *narrow*, *ticket* gives the one to keep.
        """
        w = self.w
        if narrow is self:
            with w.loop("step", steps, ROLLED) as step:
                yield 0, step
            return
        with w.loop("lap", ceil_div(steps, lap), ROLLED) as number:
            first = w.small("first_step", number * lap)
            with self.each_slot(slots) as slot:
                narrow.reset(slot)
            with w.loop("step", minimum(steps - first, lap), ROLLED) as step:
                yield first, step
            for end, stand_in in zip(self.ends, narrow.ends, strict=True):
                end._take_over(stand_in, slots, partial(ticket, first))

    def _take_over(self, narrow: Tracker, slots: Expr, ticket: Callable[[Expr], Expr]) -> None:
        w, width = self.w, self.width
        values = w.vectors("lap_value", self.dtype, (), width)
        tickets, flags = (w.vectors(name, self.ticket_dtype, (), width) for name in ("lap_ticket", "lap_flag"))
        with self.each_slot(slots) as slot:
            with w.lanes(width, LANEWISE) as lane:
                own = narrow.tickets[slot + lane]
                w.assign(values[lane], narrow.values[slot + lane])
                w.assign_all((tickets[lane], flags[lane]), (ticket(own), own + 1))
            self.update(slot, values, flags if self.problem.may_skip else None, (), 0, tickets)

    def stand_in(self) -> Tracker:
        """The tracker for :meth:`in_laps`, with lanes no wider than the values need."""
        dtype = element_type(self.problem.dtypes.value).lane
        return self if dtype == self.dtype else type(self)(self.w, self.problem, dtype, self.shape, self.width)

    def plain_arrays(self, size: int) -> tuple[Expr, Expr]:
        """Arrays for values and tickets, which a variable can index."""
        w = self.w
        return w.temporary("row_value", self.dtype, (size,)), w.temporary("row_ticket", self.ticket_dtype, (size,))

    def copy_out(self, slot: Index, arrays: tuple[Expr, Expr], first: Expr) -> None:
        """Copy the lanes of *slot* into :meth:`plain_arrays`, from the index *first* on."""
        with self.w.lanes(self.width, LANEWISE) as (lane,):
            sources = (item(vectors, *slot, lane) for vectors in (self.values, self.tickets))
            self.w.assign_all([array[first + lane] for array in arrays], sources)

    def copy_in(self, arrays: tuple[Expr, Expr], first: Expr) -> None:
        """The reverse of :meth:`copy_out`, for a tracker of one vector."""
        with self.w.lanes(self.width, LANEWISE) as (lane,):
            self.w.assign_all((self.values[lane], self.tickets[lane]), [array[first + lane] for array in arrays])

    def take_in(self, arrays: tuple[Expr, Expr], first: Expr) -> None:
        """Offer entries of :meth:`plain_arrays` to a tracker of one vector. None has an earlier position."""
        w, dtypes = self.w, (self.dtype, self.ticket_dtype, self.ticket_dtype)
        values, tickets, flags = (w.vectors("later", dtype, (), self.width) for dtype in dtypes)
        with w.lanes(self.width, LANEWISE) as (lane,):
            w.assign_all((values[lane], tickets[lane]), [array[first + lane] for array in arrays])
        with w.lanes(self.width, LANEWISE) as (lane,):
            w.assign(flags[lane], tickets[lane] + 1)
        self.update((), values, flags if self.problem.may_skip else None, (), 0, tickets)

    def holds(self, ticket: Expr) -> Expr:
        """The condition for *ticket* to stand for a candidate."""
        return p.Comparison(ticket, ">=", 0) if self.problem.may_skip else True

    def fold(self, slot: Index, last_start: Expr) -> tuple[Expr, Expr]:
        """The best value of all lanes, and its offset. Ticket ``t`` is the vector at ``min(t * width, last_start)``."""
        w, width = self.w, self.width
        dtype = widened(self.dtype)
        offset_dtype = same_width_integer(dtype)
        values, offsets, lanes, limit = (
            w.vectors(name, dtype if name == "fold_value" else offset_dtype, (), width)
            for name in ("fold_value", "fold_offset", "lane_number", "last_start")
        )
        last_start = w.let("last", last_start, offset_dtype)
        with w.lanes(width, LANEWISE) as lane:
            w.assign(lanes[lane], lane[0])
        with w.lanes(width, "vec" if dtype == self.dtype else LANEWISE) as lane:
            w.assign_all((values[lane], offsets[lane]), (self.values[slot + lane], self.tickets[slot + lane]))
        with w.lanes(width) as lane:
            w.assign(limit[lane], last_start)
            start = offsets[lane] * width
            w.assign(offsets[lane], p.If(p.Comparison(start, "<", limit[lane]), start, limit[lane]) + lanes[lane])
        while width > 1:
            width //= 2
            values, offsets = _halve(w, self.comparator, dtype, values, offsets, width, self.problem.may_skip)
        return values, offsets


def _swapped(choice: _Choice) -> _Choice:
    return lambda yes, no: choice(no, yes)


def _decide(w: Writer, select: _Choice, dtype: np.dtype, lane: Index, width: int) -> Expr:
    """Evaluate a condition once. Nested conditionals would become branches on a GPU, and a blend each on a CPU."""
    if not lane:
        return w.let("wins", select(True, False), np.bool_)
    wins, no = (w.vectors(name, dtype, (), width)[lane] for name in ("wins", "no"))
    w.assign_all((wins, no), (-1, 0))
    w.assign(wins, select(wins, no))
    return p.Comparison(wins, "<", no)


def _halve(
    w: Writer, comparator: Comparator, dtype: np.dtype, values: Expr, offsets: Expr, width: int, may_skip: bool
) -> tuple[Expr, Expr]:
    """Let the two halves of a vector compete."""
    types = (dtype, same_width_integer(dtype))
    low, high, out = ([w.vectors(name, t, (), width) for t in types] for name in ("low", "high", "folded"))
    with w.lanes(width, LANEWISE) as lane:
        for first, half in ((0, low), (width, high)):
            w.assign_all([item(v, *lane) for v in half], [v[first + sum(lane)] for v in (values, offsets)])
    compete(w, comparator, dtype, low, high, out, width, may_skip)
    return out[0], out[1]


def compete(
    w: Writer, comparator: Comparator, dtype: np.dtype, low: Any, high: Any, out: Any, width: int, may_skip: bool
) -> None:
    """Put each lane's winner of *low* and *high* into *out*. Each is a vector of values and one of offsets."""
    zero = w.let("zero", 0, same_width_integer(dtype)) if may_skip and dtype.itemsize < 4 else 0
    with w.lanes(width) as lane:
        a, b = (Candidate((item(value, *lane),), (item(offset, *lane),), True) for value, offset in (high, low))

        def select(yes: Expr, no: Expr) -> Expr:
            outcome = comparator.beats(a, b, dtype, yes, no)
            if may_skip:
                outcome = choose(less(a.indices[0], zero), no, choose(less(b.indices[0], zero), yes, outcome))
            return outcome

        wins = _decide(w, select, same_width_integer(dtype), lane, width)
        w.assign_all(
            [item(v, *lane) for v in out], [p.If(wins, *pair) for pair in zip(a.fields[:2], b.fields[:2], strict=True)]
        )


def fold_square(w: Writer, tracker: Tracker) -> Expr:
    """Fold as many vectors as there are lanes, for a fraction of what it costs one by one.

    The tracker has ``2 * width`` slots, and in the first half each ticket is the offset of its element. In the
    result, lane ``k`` has the offset of the best of slot ``k``.
    """
    width, arrays = tracker.width, (tracker.values, tracker.tickets)
    with w.loop("pair", width - 1, "unr_hint") as pair:
        types = (tracker.dtype, tracker.ticket_dtype)
        even, odd, out = ([w.vectors(name, t, (), width) for t in types] for name in ("even", "odd", "folded"))
        with w.loop("lane", width, LANEWISE) as lane:
            for parity, vectors in enumerate((even, odd)):
                sources = [array[2 * pair + lane // (width // 2), (2 * lane + parity) % width] for array in arrays]
                w.assign_all([vector[lane] for vector in vectors], sources)
        compete(w, tracker.comparator, tracker.dtype, even, odd, out, width, tracker.problem.may_skip)
        with w.lanes(width) as (lane,):
            w.assign_all([array[width + pair, lane] for array in arrays], [vector[lane] for vector in out])
    return out[1]
