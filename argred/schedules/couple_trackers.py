"""The trackers for both ends of a row, which have twice the work for each load and so take some short cuts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pymbolic.primitives as p

from argred.dtypes import element_type
from argred.ir.expressions import Expr, choose
from argred.schedules.couples import Couple
from argred.schedules.problem import Problem
from argred.schedules.tracker import Index, Tracker
from argred.schedules.writer import Writer, item


class TrackerWithGaps(Tracker):
    """For floats whose NaN is skipped, where the first tie wins. An empty lane holds NaN, which spares a comparison."""

    @staticmethod
    def suits(problem: Problem, dtype: np.dtype) -> bool:
        order = problem.by_position
        return order is not None and element_type(dtype).has_nan and order.skip_nan and not order.last_tie

    def reset(self, slot: Index, first_ticket: Expr = 0) -> None:
        empty = self.w.let("empty", p.NaN(self.dtype.type), self.dtype)
        with self.w.lanes(self.width) as lane:
            self.w.assign_all((item(self.values, *slot, *lane), item(self.tickets, *slot, *lane)), (empty, -1))

    def _if_wins(self, value: Expr, flag: Expr | None, place: Index, yes: Expr, no: Expr) -> Expr:
        # At the other end, with NaN as the best, a lane beats exactly the numbers that it has to give way to.
        opposite = replace(self.comparator, largest=not self.comparator.largest, skip_nan=False)
        outcome = opposite.better(item(self.values, *place), value, self.dtype, yes, no)
        return outcome if flag is None else choose(p.Comparison(flag, "!=", self.zero), outcome, no)

    def settle(self, slot: Index) -> None:
        with self.w.lanes(self.width) as lane:
            value, worst = (
                item(self.values, *slot, *lane),
                item(self.w.vectors("worst", self.dtype, (), self.width), *lane),
            )
            self.w.assign(worst, self.comparator.worst(self.problem.dtypes.value))
            self.w.assign(value, p.If(self.comparator.admits(value, self.dtype), value, worst))


def share_nan(ends: Sequence[Tracker], slot: Index) -> None:
    """In the lanes of *slot* in which the first of two *ends* holds a NaN, the second takes that."""
    first, second = ends
    with first.w.lanes(first.width) as lane:
        is_number = first.comparator.of_numbers.admits(item(first.values, *slot, *lane), first.dtype)
        for arrays in ((second.values, first.values), (second.tickets, first.tickets)):
            own, other = (item(array, *slot, *lane) for array in arrays)
            first.w.assign(own, p.If(is_number, own, other))


class _CoupleTracker(Tracker):
    """Hands all that it is offered to a tracker for each end of a :class:`Couple`.

    The same NaN wins at both ends. So in vectors only the first end looks for it, and the second takes it from there.
    """

    def __init__(self, w: Writer, problem: Couple, dtype: np.dtype, shape: tuple[int, ...], width: int) -> None:
        self.w, self.problem, self.dtype, self.shape, self.width = w, problem, dtype, shape, width
        kind = TrackerWithGaps if width > 1 and TrackerWithGaps.suits(problem, dtype) else Tracker
        self._ends = [kind(w, end, dtype, shape, width) for end in problem.ends]
        self.ticket_dtype, second = self._ends[0].ticket_dtype, self._ends[1]
        self._shares_nan = width > 1 and element_type(dtype).has_nan and not second.comparator.skip_nan
        if self._shares_nan:
            second.contest = second.comparator.of_numbers

    @property
    def ends(self) -> list[Tracker]:
        return self._ends

    def by_end(self, values: Expr, tickets: Expr) -> list[tuple[Tracker, Expr, Expr]]:
        return list(zip(self.ends, values, tickets, strict=True))

    def reset(self, slot: Index, first_ticket: Expr = 0) -> None:
        for end in self.ends:
            end.reset(slot, first_ticket)

    def settle(self, slot: Index) -> None:
        for end in self.ends:
            end.settle(slot)
        if self._shares_nan:
            share_nan(self.ends, slot)

    def update(self, *arguments: Any) -> None:
        for end in self.ends:
            end.update(*arguments)

    def update_with_best(self, *arguments: Any) -> None:
        for end in self.ends:
            end.update_with_best(*arguments)

    def plain_arrays(self, size: int) -> tuple[Expr, Expr]:
        values, tickets = zip(*(end.plain_arrays(size) for end in self.ends), strict=True)
        return values, tickets

    def copy_out(self, slot: Index, arrays: tuple[Expr, Expr], first: Expr) -> None:
        self.settle(slot)
        for end, values, tickets in self.by_end(*arrays):
            end.copy_out(slot, (values, tickets), first)


def tracker_for(w: Writer, problem: Problem, dtype: np.dtype, shape: tuple[int, ...], width: int) -> Tracker:
    """A tracker for a problem that may have two ends. Its results are those of its :attr:`~Tracker.ends`."""
    if isinstance(problem, Couple):
        return _CoupleTracker(w, problem, dtype, shape, width)
    return Tracker(w, problem, dtype, shape, width)
