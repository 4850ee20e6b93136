"""The inner loop's state: the best value of each lane, and a ticket that says where it was."""

from __future__ import annotations

from typing import Any

import numpy as np
import pymbolic.primitives as p

from argred.codegen import lane_dtype
from argred.expressions import Expr, choose
from argred.ordering import Candidate, Ordering
from argred.schedules.problem import Problem
from argred.schedules.writer import Writer, item


def same_width_integer(dtype: np.dtype) -> np.dtype:
    """OpenCL selects between vectors only by a condition whose lanes are as wide as theirs."""
    return np.dtype(f"i{lane_dtype(dtype).itemsize}")


class Tracker:
    """Values must arrive in the order of their positions. A negative ticket means "no candidate"."""

    def __init__(self, w: Writer, problem: Problem, ticket_dtype: Any, shape: tuple[int, ...], width: int) -> None:
        assert problem.by_position is not None
        self.w, self.problem, self.width, self.ordering = w, problem, width, problem.by_position
        self.dtype, self.ticket_dtype = lane_dtype(problem.dtypes[0]), np.dtype(ticket_dtype)
        self.values = w.vectors("lane_value", self.dtype, shape, width)
        self.tickets = w.vectors("lane_ticket", ticket_dtype, shape, width)
        # OpenCL refuses to compare a vector of bytes with the int 0.
        self.zero = w.let("zero", 0, ticket_dtype) if problem.may_skip else 0

    def reset(self, slot: tuple[Expr, ...], first_ticket: Expr = 0) -> None:
        """Where every element is a candidate, the first one holds the lane until a better one comes."""
        with self.w.lanes(self.width) as lane:
            self.w.assign(item(self.values, *slot, *lane), self.ordering.worst(self.problem.dtypes[0]))
            self.w.assign(item(self.tickets, *slot, *lane), -1 if self.problem.may_skip else first_ticket)

    def update(
        self, slot: tuple[Expr, ...], values: Expr, flags: Expr | None, source: tuple[Expr, ...], ticket: Expr
    ) -> None:
        """Offer ``values[source]`` to the lanes of *slot*."""
        w, ticket = self.w, self.w.let("ticket", ticket, self.ticket_dtype)
        tickets = w.vectors("tickets", self.ticket_dtype, (), self.width)
        with w.lanes(self.width) as lane:
            new, new_ticket = item(values, *source, *lane), item(tickets, *lane)
            old, old_ticket = item(self.values, *slot, *lane), item(self.tickets, *slot, *lane)

            def select(yes: Expr, no: Expr) -> Expr:
                outcome = self.ordering.displaces(new, old, self.dtype, yes, no)
                if self.problem.may_skip:
                    outcome = choose(p.Comparison(old_ticket, "<", self.zero), yes, outcome)
                    outcome = choose(self.ordering.admits(new, self.dtype), outcome, no)
                if flags is not None:
                    outcome = choose(p.Comparison(item(flags, *source, *lane), "!=", self.zero), outcome, no)
                return outcome

            w.assign(new_ticket, ticket)
            w.assign(new_ticket, select(new_ticket, old_ticket))
            w.assign(old, select(new, old))
            w.assign(old_ticket, new_ticket)

    def holds(self, ticket: Expr) -> Expr:
        return p.Comparison(ticket, ">=", 0) if self.problem.may_skip else True

    def fold(self, last_start: Expr) -> tuple[Expr, Expr]:
        """The best value of all lanes and its offset, given that ticket ``t`` is the vector at
        ``min(t * width, last_start)``."""
        w, width = self.w, self.width
        dtype = self.dtype if self.dtype.itemsize >= 4 else np.dtype(np.int32)
        offset_dtype = same_width_integer(dtype)
        values, offsets, lanes, limit = (
            w.vectors(name, dtype if name == "fold_value" else offset_dtype, (), width)
            for name in ("fold_value", "fold_offset", "lane_number", "last_start")
        )
        last_start = w.let("last", last_start, offset_dtype)
        with w.lanes(width, "unr") as lane:
            w.assign(lanes[lane], lane[0])
            if dtype != self.dtype:
                w.assign_all((values[lane], offsets[lane]), (self.values[lane], self.tickets[lane]))
        if dtype == self.dtype:
            values, offsets = self.values, self.tickets
        with w.lanes(width) as lane:
            w.assign(limit[lane], last_start)
            start = offsets[lane] * width
            w.assign(offsets[lane], p.If(p.Comparison(start, "<", limit[lane]), start, limit[lane]) + lanes[lane])
        while width > 1:
            width //= 2
            values, offsets = _halve(w, self.ordering, dtype, values, offsets, width, self.problem.may_skip)
        return values, offsets


def _halve(
    w: Writer, ordering: Ordering, dtype: np.dtype, values: Expr, offsets: Expr, width: int, may_skip: bool
) -> tuple[Expr, Expr]:
    """Let the two halves of a vector compete."""
    types = (dtype, same_width_integer(dtype))
    low, high, out = ([w.vectors(name, t, (), width) for t in types] for name in ("low", "high", "folded"))
    with w.lanes(width, "unr") as lane:
        for first, half in ((0, low), (width, high)):
            w.assign_all([item(v, *lane) for v in half], [v[first + sum(lane)] for v in (values, offsets)])
    with w.lanes(width) as lane:
        a, b = (Candidate(item(value, *lane), (item(offset, *lane),), True) for value, offset in (high, low))
        for target, yes, no in zip(out, a.fields, b.fields, strict=False):
            outcome = ordering.beats(a, b, dtype, yes, no)
            if may_skip:
                outcome = p.If(
                    p.Comparison(a.indices[0], "<", 0), no, p.If(p.Comparison(b.indices[0], "<", 0), yes, outcome)
                )
            w.assign(item(target, *lane), outcome)
    return out[0], out[1]
