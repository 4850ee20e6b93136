"""What a CPU asks memory for while it goes down a tile of columns, a few offsets in each step."""

from __future__ import annotations

from collections.abc import Callable

from argred.ir.expressions import Expr, all_of, choose, less, maximum, minimum, negate
from argred.schedules.arithmetic import ceil_div, quotient
from argred.schedules.margins import AHEAD_BYTES, pitch, prefetch, runs_along
from argred.schedules.problem import Problem
from argred.schedules.stages import Rows
from argred.schedules.writer import Bindings, Writer

_RUN_BYTES = 6144  # of a step. The first cache has to hold that twice, beside the best values


class Lookahead:
    """For *count* offsets of *rows*, read in vectors of *width* lanes, *unroll* at once. A full tile has *most* rows.

    A narrow tile tends to be one run of memory, which arrives twice as quickly if it is asked for in order. In a wider
    matrix each offset is a stream of its own. Those take turns, and go only as far as the second cache.
    """

    def __init__(
        self, w: Writer, problem: Problem, rows: Rows, count: Expr, width: int, unroll: int, most: int
    ) -> None:
        self.w, self.problem, self.rows, self.count, self.width, self.unroll = w, problem, rows, count, width, unroll
        self.lead = w.size("lead", maximum(quotient(AHEAD_BYTES // problem.element_bytes, rows.count), unroll))
        self.is_full = less(most - 1, rows.count)
        pitches = dict.fromkeys(pitch(problem, read, problem.along.iname) for read in runs_along(problem, rows.iname))
        self.is_run: Expr = False
        if None not in pitches:
            covered = w.size("covered", ceil_div(rows.count, width) * width)
            is_narrow = less(rows.count, _RUN_BYTES // (problem.element_bytes * unroll) + 1)
            self.is_run = all_of(is_narrow, *(less(step, covered + 1) for step in pitches))

    def for_step(self, at: Bindings, first: Expr, done: Expr) -> Callable[[Expr], None]:
        """Gives what to do beside each vector, once so many offsets from *first* on are *done*."""
        w, problem, rows, width, unroll = self.w, self.problem, self.rows, self.width, self.unroll
        later, start = w.size("later", done + self.lead), problem.along.start + first
        # A full tile is followed by the one beside it, and any other by the next matrix.
        turns = all_of(self.is_full, less(self.count - 1, later))
        column = w.size("column", rows.first + choose(turns, rows.count, 0))
        turned = w.size("turned", choose(turns, 0, later))
        last = w.size("last", choose(self.is_full, self.count - 1, later + unroll))

        def ask(v: Expr) -> None:
            with w.when(self.is_run, "is_run"), w.loop("u", unroll, "unr_hint") as u:
                ahead = {problem.along.iname: start + later, rows.iname: rows.first + (v * unroll + u) * width}
                prefetch(w, problem, at | ahead, rows.iname, width)
            with w.when(self.is_run is False or negate(self.is_run), "is_wide"), w.loop("u", unroll, "unr_hint") as u:
                ahead = {problem.along.iname: start + minimum(turned + u, last), rows.iname: column + v * width}
                prefetch(w, problem, at | ahead, rows.iname, width, is_far=True)

        return ask
