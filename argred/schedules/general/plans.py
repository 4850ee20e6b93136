"""The record of how one launch uses the device."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import prod

from argred.ir.expressions import Expr, dependencies
from argred.schedules.arithmetic import ceil_div
from argred.schedules.general.costs import has_long_loops
from argred.schedules.general.tree import Body, Loop, Variables, loops_in, reads, writes

#: The elements that no core's own cache holds, and those that come from memory each time.
STREAM, FAR = 1 << 19, 1 << 22
_HEAVY = 36_000_000  # vector instructions


@dataclass(frozen=True)
class LaunchPlan:
    """One launch. Its workers share out the iterations of the parallel loops *rows*, and run *body* for each.

    A CPU's lanes, or a GPU's neighbouring work-items, go along the loops *wide*. If that is a row, it is the last.
    A worker takes as many vectors or iterations of a loop at once as *slots* says. On a GPU, a worker is a team of
    *team* work-items, which share the loops *shared* and exchange up to *exchanged_slots* results at once.
    On a CPU, the loops *streams* ask for their memory ahead, and so do the lanes for the arrays *rows_ahead*.
    The *time* is an estimate, in vector instructions.
    """

    rows: tuple[Loop, ...]
    body: Body
    time: int
    wide: frozenset[str]
    width: int
    slots: Mapping[str, int] = field(default_factory=dict)
    streams: frozenset[str] = frozenset()
    rows_ahead: Mapping[str, int] = field(default_factory=dict)
    shared: frozenset[str] = frozenset()
    team: int = 1
    exchanged_slots: int = 1
    group_size: int = 1
    groups: int = 1
    may_be_cut: bool = False  # into parts, if this plan has too few workers

    @property
    def has_wide_rows(self) -> bool:
        return bool(self.rows) and self.rows[-1].iname in self.wide

    def lanes_of(self, loop: Loop) -> int:
        return self.width if loop.iname in self.wide else 1

    def slots_of(self, loop: Loop) -> int:
        return self.slots.get(loop.iname, 1)

    def steps_of(self, loop: Loop) -> int:
        return ceil_div(loop.typical, self.slots_of(loop) * self.lanes_of(loop))

    @property
    def rows_in_tile(self) -> int:
        return prod(self.slots_of(row) * self.lanes_of(row) for row in self.rows)

    @property
    def is_tiled(self) -> bool:
        """Does a worker keep several rows' results in its registers?"""
        return any(self.slots_of(row) > 1 for row in self.rows)

    @property
    def is_deep(self) -> bool:
        """Do long loops nest in a row's work, as in the distances to many candidates?"""
        return any(not loop.is_tiny and has_long_loops(loop.body) for loop in loops_in(self.body))

    @property
    def is_heavy(self) -> bool:
        """Is it deep, with so much work that a GPU gains more from whole tiles than a cut into parts would cost?"""
        is_part = len(self.rows) > 1 and any(row.is_independent for row in self.rows)
        return self.is_deep and (is_part or (self.may_be_cut and self.time >= _HEAVY))

    @property
    def jobs(self) -> int:
        """The tiles of rows that there usually are."""
        return prod(map(self.steps_of, self.rows))

    def updates_in_place(self, variables: Variables) -> bool:
        return any(map(variables.is_array, reads(self.body) & writes(self.body) - self.own))

    @property
    def own(self) -> frozenset[str]:
        return frozenset().union(*(loop.own for loop in (*self.rows, *loops_in(self.body))))


def footprint(load: Expr, path: Sequence[Loop]) -> int:
    """How many elements *load* reads in the loops *path*. A loop that starts a part counts too."""
    return prod(loop.typical for loop in path if loop.is_independent or loop.iname in dependencies(load))
