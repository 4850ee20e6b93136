"""One ticket for a place among all of a row's loops, such as those of a pooling window."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np
import pymbolic.primitives as p

from argred.compat.names import flatten
from argred.ir.expressions import Converted, Expr, all_of, less
from argred.schedules.arithmetic import shift_left, shift_right
from argred.schedules.problem import Problem
from argred.schedules.tracker import count_tickets
from argred.schedules.writer import ROLLED, Bindings, Writer


def field_widths(n_loops: int, dtype: np.dtype) -> list[int]:
    """The bits for each loop's counter, from the outermost on, in a ticket beside lanes of *dtype*."""
    total = count_tickets(dtype).bit_length() - 1
    return [total // n_loops] * (n_loops - 1) + [total - total // n_loops * (n_loops - 1)]


def is_in_order(problem: Problem) -> bool:
    """Do the loops over the segments and along them meet the candidates in the order of their indices?"""
    counters = tuple(p.Variable(span.iname) for span in (*problem.segments, problem.along))
    return not problem.segments or problem.site.operand.indices == counters


@dataclass(frozen=True)
class Numbering:
    """Gives each loop of a problem that :func:`is_in_order` a field of bits, so that no lane has to divide."""

    problem: Problem
    dtype: np.dtype

    @property
    def _fields(self) -> list[tuple[int, int]]:
        """The width and the shift of each."""
        widths = field_widths(len(self.problem.segments) + 1, self.dtype)
        return [(width, sum(widths[k + 1 :])) for k, width in enumerate(widths)]

    def fits(self, w: Writer) -> Expr:
        """The condition that there are candidates, and that each has a ticket."""
        lengths = [w.size("length", span.length) for span in (*self.problem.segments, self.problem.along)]
        pairs = zip(lengths, self._fields, strict=True)
        return all_of(*(test for n, (width, _) in pairs for test in (less(0, n), less(n - 1, 1 << width))))

    @contextmanager
    def each_segment(self, w: Writer, at: Bindings) -> Iterator[tuple[Bindings, Expr]]:
        """Loops over the segments. They also yield the ticket of a segment's first place."""
        at, ticket = dict(at), 0
        with ExitStack() as loops:
            for span, (_, shift) in zip(self.problem.segments, self._fields, strict=False):
                step = loops.enter_context(w.loop("segment", w.size("length", span.length), ROLLED))
                at[span.iname] = w.let(span.iname, span.start + step)
                ticket = w.small("first_ticket", ticket + shift_left(step, shift))
            yield at, ticket

    def place(self, w: Writer, ticket: Expr) -> Bindings:
        """The formulas for the inames at the place with this ticket."""
        at: Bindings = {}
        for span, (width, shift) in zip((*self.problem.segments, self.problem.along), self._fields, strict=True):
            field = shift_right(ticket, shift)
            field = p.BitwiseAnd((field, (1 << width) - 1)) if at else field
            at[span.iname] = flatten(span.start + Converted(w.index_dtype, field))
        return at
