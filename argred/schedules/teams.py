"""Work-items that share a row, and what they do together in local memory."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import loopy as lp
import numpy as np

from argred.ir.expressions import Expr, less
from argred.ordering import Candidate
from argred.schedules.arithmetic import is_known, power_up_to, product, shift_left, shift_right
from argred.schedules.problem import Problem
from argred.schedules.table import Machine, Tuning
from argred.schedules.writer import ROLLED, Writer, items
from argred.sites import declare


@contextmanager
def work_items(w: Writer, groups: Expr, group_size: int) -> Iterator[tuple[Expr, Expr]]:
    with w.hardware("group", groups, "g.0") as group, w.hardware("item", group_size, "l.0") as item:
        yield group, item


def candidate_bytes(problem: Problem) -> int:
    return sum(np.dtype(dtype).itemsize for dtype in problem.dtypes.fields)


def with_room_for_teams(tuning: Tuning, problem: Problem, machine: Machine) -> Tuning:
    """Local memory holds a candidate for each work-item, so many keys call for a smaller group."""
    fitting = (machine.local_bytes - 1) // candidate_bytes(problem)  # a driver may take a few bytes for itself
    return replace(tuning, group_size=min(tuning.group_size, power_up_to(fitting)))


class Team(NamedTuple):
    """The ``2**bits`` work-items that share a row, as one of them sees it. A group holds ``2**row_bits`` teams."""

    group_size: int
    bits: Expr
    row_bits: Expr
    item: Expr  # this work-item's number in the group
    worker: Expr  # and in the team
    slot: Expr  # the team's number in the group
    spacing: Expr  # between neighbouring workers, in work-items

    @classmethod
    def join(cls, w: Writer, group_size: int, item: Expr, bits: Expr, *, rows_first: bool) -> Team:
        """The team of work-item *item*. With *rows_first*, neighbouring work-items are in different teams."""
        bits, item = w.small("team_bits", bits), w.small("item", item)
        row_bits = w.small("row_bits", group_size.bit_length() - 1 - bits)
        low_bits = row_bits if rows_first else bits
        high = w.small("high", shift_right(item, low_bits))
        low = w.small("low", item - shift_left(high, low_bits))
        if rows_first:
            return cls(group_size, bits, row_bits, item, high, low, w.small("spacing", shift_left(1, row_bits)))
        return cls(group_size, bits, row_bits, item, low, high, 1)

    @classmethod
    def whole_group(cls, w: Writer, group_size: int, item: Expr) -> Team:
        item = w.small("item", item)
        return cls(group_size, group_size.bit_length() - 1, 0, item, item, 0, 1)

    @property
    def is_alone(self) -> bool:
        return is_known(self.bits) and self.bits == 0

    def meet(self, w: Writer) -> None:
        """Wait for the group. This has to end the body of a loop that holds barriers.

        If that ended in a branch, PoCL 3.1 would send all work-items the way of the first.
        """
        if not self.is_alone:
            w.local_barrier()

    def _shared(self, w: Writer, problem: Problem) -> Candidate:
        return declare(w, "shared", problem.dtypes, (self.group_size,), address_space=lp.AddressSpace.LOCAL)

    def combine(self, w: Writer, problem: Problem, best: Candidate, tag: str = ROLLED) -> None:
        """Halve the team until its first worker holds the result, in a loop with this *tag*."""
        if self.is_alone:
            return
        shared = self._shared(w, problem)
        with w.without_barriers():  # in a level, the lower half writes, and reads the upper
            w.assign_all(items(shared, self.item).fields, best.fields)
            self.meet(w)
            with w.loop("level", self.bits, tag) as level:
                half = w.small("remaining", shift_left(1, self.bits - 1 - w.small("level", level)))
                with w.when(less(self.worker, half), "has_partner"):
                    partner = w.small("partner", self.item + product(half, self.spacing))
                    problem.keep_better(w, best, items(shared, partner))
                    w.assign_all(items(shared, self.item).fields, best.fields)
                self.meet(w)

    def scan(self, w: Writer, problem: Problem, best: Candidate) -> Candidate:
        """Local arrays that hold, for each work-item, the best of its own and of all earlier workers' *best*."""
        shared = self._shared(w, problem)
        with w.loop("level", self.bits, ROLLED) as level:
            distance = w.small("distance", shift_left(1, w.small("level", level)))
            w.assign_all(items(shared, self.item).fields, best.fields)
            with w.when(less(distance - 1, self.worker), "has_partner"):
                partner = w.small("partner", self.item - product(distance, self.spacing))
                problem.keep_better(w, best, items(shared, partner))
            self.meet(w)
        w.assign_all(items(shared, self.item).fields, best.fields)
        w.local_barrier()
        return shared
