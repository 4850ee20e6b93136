"""The best so far of each of the rows that a work-item has in its registers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import copy
from typing import NamedTuple

import numpy as np
import pymbolic.primitives as p

from argred.ir.expressions import Expr, all_of, choose, negate
from argred.ordering import Candidate
from argred.schedules.couple_trackers import TrackerWithGaps, share_nan
from argred.schedules.couples import Couple
from argred.schedules.problem import Problem
from argred.schedules.tracker import Index, Tracker, widened
from argred.schedules.writer import Bindings, Writer, item

#: Beside a byte, a ticket has so many bits, and beside two bytes so many.
TICKET_BITS, SHORT_TICKET_BITS = 22, 16
_WORD = np.dtype(np.int32)


class Winner(NamedTuple):
    """The best value of a row for one *end* of the problem, and its ticket, which is negative if there is none."""

    end: Problem
    value: Expr
    ticket: Expr


def ticket_bits(problem: Problem) -> int:
    """The bits of a ticket that shares a register with its value, or else 0.

    For each byte that a GPU reads, it has time for few instructions. Two bytes leave no code for "no candidate".
    """
    dtype = problem.dtypes.value
    has_short_ends = dtype.itemsize == 2 and dtype.kind in "iu" and isinstance(problem, Couple) and not problem.may_skip
    return TICKET_BITS if dtype.itemsize == 1 else SHORT_TICKET_BITS * has_short_ends


class _PackedTracker(Tracker):
    """Holds a value in the upper bits of a key, and its ticket in the lower *bits*. One minimum then keeps both."""

    def __init__(self, w: Writer, problem: Problem, shape: tuple[int, ...], bits: int) -> None:
        super().__init__(w, problem, _WORD, shape, 1)
        self.bits, self.last_ticket = bits, (1 << bits) - 1
        self.bias = 1 << 15 if problem.dtypes.value == np.uint16 else 0  # a key has a sign

    @property
    def nothing(self) -> int:
        """Worse than any key of a byte."""
        return (-1 if self.comparator.largest else 1) << self.bits + 8

    def _key(self, value: Expr, ticket: Expr) -> Expr:
        tie = self.comparator.tie_key(self.w.small("ticket", ticket), self.last_ticket)
        return (value - self.bias if self.bias else value) * (1 << self.bits) + tie

    def reset(self, slot: Index, first_ticket: Expr = 0) -> None:
        dtype, key = self.problem.dtypes.value, self.nothing
        if dtype.itemsize > 1:  # the first holds until a better one comes
            key = self._key(self.w.let("worst", self.comparator.worst(dtype), _WORD), first_ticket)
        self.w.assign(item(self.values, *slot), key)

    def offer(self, slot: Index, value: Expr, flag: Expr | None, ticket: Expr) -> None:
        held, key = item(self.values, *slot), self._if_candidate(value, flag, self._key(value, ticket), self.nothing)
        key = self.w.let("key", key, _WORD)
        self.w.assign(held, self.comparator.better(key, held, _WORD, key, held))

    def unpacked(self, slot: Index) -> tuple[Expr, Expr]:
        key = item(self.values, *slot)
        ticket = self.comparator.tie_key(p.BitwiseAnd((key, self.last_ticket)), self.last_ticket)
        is_held = p.Comparison(key, "!=", self.nothing) if self.problem.may_skip else True
        return (key >> self.bits) + self.bias, self.w.small("ticket", choose(is_held, ticket, -1))


class Bests:
    """For an array of rows of this *shape*, and each end of the problem. Values must arrive in their order."""

    def __init__(self, w: Writer, problem: Problem, shape: tuple[int, ...]) -> None:
        self.w, self.dtype = w, widened(problem.dtypes.value)
        self.ends = problem.ends if isinstance(problem, Couple) else (problem,)
        self._has_passed_nan = False
        bits, is_couple = ticket_bits(problem), isinstance(problem, Couple)
        kind = TrackerWithGaps if is_couple and TrackerWithGaps.suits(problem, self.dtype) else Tracker
        self._trackers = [
            _PackedTracker(w, end, shape, bits) if bits else kind(w, end, self.dtype, shape, 1) for end in self.ends
        ]

    def reset(self, slot: Index, first: Expr | None = None) -> None:
        """Empty a row. Outside of a loop, its *first* value has to be given.

        NVIDIA's compiler turns a comparison with infinity into a minimum that rewrites a NaN's bits.
        """
        for tracker in self._trackers:
            tracker.reset(slot)
            if first is not None and self.dtype.kind == "f" and not tracker.problem.may_skip:
                self.w.assign(item(tracker.values, *slot), first)

    def offer(self, slot: Index, values: Expr, flags: Expr | None, source: Index, ticket: Expr) -> None:
        """Offer ``values[source]`` to a row, unless its flag is 0."""
        for tracker in self._trackers:
            if isinstance(tracker, _PackedTracker):
                tracker.offer(slot, item(values, *source), None if flags is None else item(flags, *source), ticket)
            else:
                tracker.update(slot, values, flags, source, ticket)

    @property
    def may_pass_nan(self) -> bool:
        """Is it worth it to :meth:`offer_number`? Two ends of a short float take longer than its load."""
        end, order = self.ends[0], self._trackers[0].comparator
        is_short = len(self.ends) > 1 and self.dtype.kind == "f" and end.element_bytes < 4
        return is_short and not (end.may_skip or order.last_tie)

    def offer_number(self, slot: Index, values: Expr, source: Index, ticket: Expr, total: Expr) -> None:
        """Like :meth:`offer`, with half the comparisons. A NaN is passed over, and makes the float *total* NaN."""
        self._has_passed_nan = True
        for tracker in self._trackers:
            numbers = copy(tracker)
            numbers.contest = tracker.comparator.of_numbers
            numbers.update(slot, values, None, source, ticket)
        self.w.assign(total, total + self.w.built_in("fabs")(item(values, *source)))

    def offer_nan(self, slot: Index, values: Expr, source: Index, ticket: Expr) -> None:
        """Make up for :meth:`offer_number`. The first end keeps the NaN for both, and a number changes nothing."""
        self._trackers[0].update(slot, values, None, source, ticket)

    def is_nan(self, total: Expr) -> Expr:
        return negate(self._trackers[0].comparator.of_numbers.admits(total, self.dtype))

    @property
    def takes_bundles(self) -> bool:
        """Is there a quick way to the best of several values, if it does not matter which that is?"""
        return self.dtype == np.float32 and not self.ends[0].may_skip

    def offer_bundle(self, values: Sequence[Expr], ticket: Expr) -> None:
        """Offer several *values* to the only row, under one ticket."""
        for tracker in self._trackers:
            top = tracker.comparator.best_of(values, self.dtype, self.w.built_in)
            tracker.update((), self.w.let("top", top, self.dtype), None, (), ticket)

    def open_bundles(self, read: Callable[[Expr], tuple[Sequence[Expr], Expr]]) -> None:
        """Find the winners in their bundles. For a ticket, *read* gives the values, and the new ticket of the first."""
        for tracker in self._trackers:
            (first, *others), ticket = read(self.w.let("bundle", tracker.tickets, np.int32))
            self.w.assign_all((tracker.values, tracker.tickets), (first, ticket))
            for k, value in enumerate(others, 1):
                tracker.update((), value, None, (), ticket + k)

    def winners(self, slot: Index) -> list[Winner]:
        for tracker in self._trackers:
            tracker.settle(slot)
        if self._has_passed_nan:
            share_nan(self._trackers, slot)
        return [
            Winner(t.problem, *t.unpacked(slot))
            if isinstance(t, _PackedTracker)
            else Winner(t.problem, item(t.values, *slot), item(t.tickets, *slot))
            for t in self._trackers
        ]


def is_held(end: Problem, ticket: Expr) -> Expr:
    return p.Comparison(ticket, ">=", 0) if end.may_skip else True


def accept(w: Writer, problem: Problem, at: Bindings, winners: list[Winner], found: Expr = True) -> Candidate:
    """The result of a row, from winners whose tickets are their offsets. It has none unless *found*."""
    best = problem.start(w)
    for (end, value, offset), own in zip(winners, problem.shares(best), strict=True):
        end.accept(w, own, at, offset, value, all_of(found, is_held(end, offset)))
    return best
