"""Two reductions of one operand, which a schedule carries along as if they were one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, TypeVar

from argred.ordering import Candidate
from argred.schedules.problem import Problem
from argred.schedules.writer import Bindings, Writer

T = TypeVar("T")


def recast(record: Any, kind: Callable[..., T], **changes: Any) -> T:
    """Like :func:`dataclasses.replace`, with a result of another class."""
    return kind(**{field.name: getattr(record, field.name) for field in fields(record)} | changes)


def joined(first: Candidate, second: Candidate) -> Candidate:
    """One candidate with the fields of two, which have no payloads."""
    return Candidate(first.keys + second.keys, first.indices + second.indices, first.found, (second.found,))


def halves(both: Candidate) -> tuple[Candidate, Candidate]:
    """The inverse of :func:`joined`."""
    keys, indices = len(both.keys) // 2, len(both.indices) // 2
    first = Candidate(both.keys[:keys], both.indices[:indices], both.found)
    return first, Candidate(both.keys[keys:], both.indices[indices:], both.payloads[0])


@dataclass(frozen=True, eq=False)
class Couple(Problem):
    """A problem whose candidates are :func:`joined` from those of its *ends*. Those may differ in direction."""

    ends: tuple[Problem, Problem]

    @classmethod
    def from_ends(cls, first: Problem, second: Problem) -> Couple:
        return recast(first, cls, dtypes=joined(first.dtypes, second.dtypes), ends=(first, second))

    def shares(self, best: Candidate) -> tuple[Candidate, ...]:
        return halves(best)

    def clear(self, w: Writer, best: Candidate) -> None:
        for end, own in zip(self.ends, halves(best), strict=True):
            end.clear(w, own)

    def keep_better(self, w: Writer, best: Candidate, new: Candidate, *, ascending: bool = False) -> None:
        for end, own, offered in zip(self.ends, halves(best), halves(new), strict=True):
            end.keep_better(w, own, offered, ascending=ascending)

    def evaluate(self, w: Writer, at: Bindings) -> Candidate:
        new = self.ends[0].evaluate(w, at)
        return joined(new, new)
