"""The best so far of each of the rows that a work-item has in its registers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pymbolic.primitives as p

from argred.ir.expressions import Expr, all_of, choose
from argred.ordering import Candidate
from argred.schedules.couples import Couple
from argred.schedules.problem import Problem
from argred.schedules.tracker import Index, Tracker, widened
from argred.schedules.writer import Bindings, Writer, item

#: Beside a byte, a ticket has so many bits.
TICKET_BITS = 22
_WORD = np.dtype(np.int32)


class Winner(NamedTuple):
    """The best value of a row for one *end* of the problem, and its ticket, which is negative if there is none."""

    end: Problem
    value: Expr
    ticket: Expr


def is_packed(problem: Problem) -> bool:
    """Do a value and its ticket share a register? For each byte that a GPU reads, it has time for few instructions."""
    return problem.dtypes.value.itemsize == 1


class _PackedTracker(Tracker):
    """Holds a byte in the upper bits of a key, and its ticket in the lower. One minimum then keeps both."""

    @property
    def last_ticket(self) -> int:
        return (1 << TICKET_BITS) - 1

    @property
    def nothing(self) -> int:
        """Worse than any key."""
        return (-1 if self.comparator.largest else 1) << TICKET_BITS + 8

    def reset(self, slot: Index, first_ticket: Expr = 0) -> None:
        self.w.assign(item(self.values, *slot), self.nothing)

    def offer(self, slot: Index, value: Expr, flag: Expr | None, ticket: Expr) -> None:
        held, tie = item(self.values, *slot), self.comparator.tie_key(self.w.small("ticket", ticket), self.last_ticket)
        key = self._if_candidate(value, flag, value * (1 << TICKET_BITS) + tie, self.nothing)
        key = self.w.let("key", key, _WORD)
        self.w.assign(held, self.comparator.better(key, held, _WORD, key, held))

    def unpacked(self, slot: Index) -> tuple[Expr, Expr]:
        key = item(self.values, *slot)
        ticket = self.comparator.tie_key(p.BitwiseAnd((key, self.last_ticket)), self.last_ticket)
        is_held = p.Comparison(key, "!=", self.nothing) if self.problem.may_skip else True
        return key >> TICKET_BITS, self.w.small("ticket", choose(is_held, ticket, -1))


class Bests:
    """For an array of rows of this *shape*, and each end of the problem. Values must arrive in their order."""

    def __init__(self, w: Writer, problem: Problem, shape: tuple[int, ...]) -> None:
        self.w, self.dtype = w, widened(problem.dtypes.value)
        self.ends = problem.ends if isinstance(problem, Couple) else (problem,)
        kind = _PackedTracker if is_packed(problem) else Tracker
        self._trackers = [kind(w, end, self.dtype, shape, 1) for end in self.ends]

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
