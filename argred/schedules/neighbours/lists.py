"""The best centres so far for one point.

A sweep leaves a heap of ``kept`` entries for each point and part in the arrays ``scores`` and ``indices``, ``pitch``
apart. An empty entry has the index -1. A filter also leaves in ``bounds`` a score that no other centre of the part is
below.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import loopy as lp
import numpy as np
import pymbolic.primitives as p

from argred.codegen import LeaveIf
from argred.ir.expressions import Expr, all_of, choose, less, maximum, minimum
from argred.ordering import Candidate, Comparator
from argred.schedules.arithmetic import is_known
from argred.schedules.neighbours.base import SearchWriter
from argred.schedules.neighbours.forms import INFINITY, Filter, Form
from argred.schedules.writer import ROLLED

_PRIME = np.int64(2_654_435_761)  # above any number of blocks, so that its multiples meet each once


class Ranking(NamedTuple):
    """How the scores of a *form* compete. A filter's are plain numbers, and which of two equal ones stays is moot."""

    form: Form
    order: Comparator

    @property
    def is_filter(self) -> bool:
        return isinstance(self.form, Filter)

    def outranks(self, a: tuple[Expr, Expr], b: tuple[Expr, Expr]) -> Expr:
        """The condition that the entry *a* is better than *b*. Each is a score and an index, and may be empty."""
        if self.is_filter:
            return self.order.of_numbers.better(a[0], b[0], self.form.dtype, True, False)
        new, old = (Candidate((score,), (index,), True) for score, index in (a, b))
        wins = p.LogicalOr((less(b[1], 0), self.order.beats(new, old, self.form.dtype, True, False)))
        return all_of(less(-1, a[1]), self.order.admits(a[0], self.form.dtype), wins)

    def leads(self, score: Expr, best: Expr, index: Expr) -> Expr:
        """The same for a centre that comes later, in an order in which the earlier wins a tie."""
        if self.is_filter:
            return self.outranks((score, None), (best, None))
        wins = p.LogicalOr((less(index, 0), self.order.better(score, best, self.form.dtype, True, False)))
        return all_of(self.order.admits(score, self.form.dtype), wins)

    def in_turn(self, number: Expr, count: Expr) -> Expr:
        """The item of *count* to take as this *number*, so that the earlier wins a tie."""
        return count - 1 - number if self.order.last_tie and not self.is_filter else number

    def block_in_turn(self, number: Expr, count: Expr, *, is_ordered: bool) -> Expr:
        """The same for blocks of centres. Where the order is free they are mixed, or sorted ones would all enter."""
        return self.in_turn(number, count) if is_ordered else p.Remainder(number * _PRIME, count)

    def runner_up(self, score: Expr, best: Expr, second: Expr) -> Expr:
        """A filter's second best score, given the best from before this *score*."""
        return minimum(maximum(score, best), second)


def index_dtype(form: Form) -> np.dtype:
    """That of the indices which a sweep in this form leaves."""
    return np.dtype(np.int32 if isinstance(form, Filter) else np.int64)


@dataclass(frozen=True)
class Heap:
    """*size* entries from the place *first* on in two arrays. Each is no better than its two children."""

    w: SearchWriter
    ranking: Ranking
    scores: Expr
    indices: Expr
    first: Expr
    size: Expr

    @classmethod
    def of_sweep(cls, w: SearchWriter, ranking: Ranking, slot: Expr) -> Self:
        scores, indices = w.array("scores", ranking.form.dtype), w.array("indices", index_dtype(ranking.form))
        first = w.size("first_entry", slot * w.scalar("pitch"))
        return cls(w, ranking, scores, indices, first, w.scalar("kept"))

    def entry(self, place: Expr) -> tuple[Expr, Expr]:
        return self.scores[self.first + place], self.indices[self.first + place]

    @property
    def worst(self) -> tuple[Expr, Expr]:
        return self.entry(0)

    def clear(self) -> None:
        with self.w.loop("place", self.size, ROLLED) as place:
            self.w.assign_all(self.entry(place), (INFINITY, -1))

    def offer(self, score: Expr, index: Expr) -> None:
        with self.w.when(self.ranking.outranks((score, index), self.worst), "enters"):
            self.replace_worst(score, index)

    def replace_worst(self, score: Expr, index: Expr) -> None:
        """Put the entry in at the root, and let it sink. The argument ``levels`` is the depth of the heap."""
        w, outranks = self.w, self.ranking.outranks
        if is_known(self.size) and self.size == 1:
            w.assign_all(self.worst, (score, index))
            return
        place = w.let("place", 0, np.int64)
        with w.loop("level", w.scalar("levels"), ROLLED):  # without a branch, which would be mispredicted
            left, right = (
                w.size(name, minimum(2 * place + k, self.size - 1)) for k, name in [(1, "left"), (2, "right")]
            )
            child = w.size("child", left + choose(outranks(self.entry(left), self.entry(right)), 1, 0) * (right - left))
            goes_on = all_of(less(2 * place + 1, self.size), outranks((score, index), self.entry(child)))
            below = w.size("below", place + choose(goes_on, 1, 0) * (child - place))
            w.assign_all(self.entry(place), self.entry(below))
            w.assign(place, below)
        w.assign_all(self.entry(place), (score, index))

    def take_worst(self, left: Expr) -> tuple[Expr, Expr]:
        """Remove the worst entry, after which so many are *left*."""
        w, dtypes = self.w, (self.ranking.form.dtype, np.int64)
        score, index = (w.let("worst", e, dtype) for e, dtype in zip(self.worst, dtypes, strict=True))
        if not is_known(left):
            with w.when(less(0, left), "has_more"):
                last = (w.let("last", e, dtype) for e, dtype in zip(self.entry(left), dtypes, strict=True))
                replace(self, size=left).replace_worst(*last)
        return score, index


@dataclass(frozen=True)
class Staircase(Heap):
    """A sorted heap for entries that come almost in order, best first. The variable *empty* counts its empty ones."""

    empty: Expr

    def replace_worst(self, score: Expr, index: Expr) -> None:
        w = self.w
        w.assign(self.empty, maximum(self.empty - 1, 0))
        place, leave_if = w.let("place", self.empty, np.int64), w.function(LeaveIf("argred_leave_if"))
        with w.loop("stair", self.size - 1 - self.empty, ROLLED):
            stays = w.let("stays", choose(self.ranking.outranks((score, index), self.entry(place + 1)), 0, 1), np.int32)
            w.emit(lp.CallInstruction, (), leave_if(stays), name="leave")
            w.assign_all((*self.entry(place), place), (*self.entry(place + 1), place + 1))
        w.assign_all(self.entry(place), (score, index))

    def take_worst(self, left: Expr) -> tuple[Expr, Expr]:
        return self.entry(self.size - 1 - left)
