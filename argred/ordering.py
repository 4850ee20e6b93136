"""Does this candidate beat that one? The rules, written once.

Every comparison that argred generates comes from :meth:`Ordering.better`. The methods take the
two outcomes as arguments and return nested ``If`` expressions, because loopy vectorises those
and does not vectorise ``and``, ``or`` or ``not``.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pymbolic.primitives as p

from argred.errors import ArgumentError, DtypeError
from argred.expressions import Expr, all_of, choose

FUNCTIONS = ("argmin", "argmax", "nanargmin", "nanargmax")


class Candidate(NamedTuple):
    """A value, its indices, and whether there is anything here at all."""

    value: Expr
    indices: tuple[Expr, ...]
    found: Expr

    @classmethod
    def of(cls, fields: Sequence[Any]) -> Candidate:
        return cls(fields[0], tuple(fields[1:-1]), fields[-1])

    @property
    def fields(self) -> tuple[Expr, ...]:
        return (self.value, *self.indices, self.found)


@dataclass(frozen=True)
class Ordering:
    largest: bool
    skip_nan: bool
    last_tie: bool

    @classmethod
    def named(cls, function: str, ties: str) -> Ordering:
        check_ties(ties)
        return cls(function.endswith("max"), function.startswith("nan"), ties == "last")

    @property
    def function(self) -> str:
        return FUNCTIONS[2 * self.skip_nan + self.largest]

    def __str__(self) -> str:
        return self.function + ("_last" if self.last_tie else "")

    def admits(self, value: Expr, dtype: np.dtype) -> Expr:
        """The condition for *value* to be a candidate."""
        return _is_number(value) if self.skip_nan and dtype.kind == "f" else True

    def better(self, a: Expr, b: Expr, dtype: np.dtype, yes: Expr, no: Expr) -> Expr:
        """*yes* if the admitted value *a* is strictly better than *b*."""
        if self.skip_nan or dtype.kind != "f":
            return choose(p.Comparison(a, ">" if self.largest else "<", b), yes, no)
        # Nothing beats a NaN, and a NaN in `a` fails the test for "no better".
        no_better = p.Comparison(a, "<=" if self.largest else ">=", b)
        return choose(_is_number(b), choose(no_better, no, yes), no)

    def displaces(self, new: Expr, old: Expr, dtype: np.dtype, yes: Expr, no: Expr) -> Expr:
        """*yes* if the value *new* wins, given that its index is the larger one."""
        if self.last_tie:
            return self.better(old, new, dtype, no, yes)
        return self.better(new, old, dtype, yes, no)

    def beats(self, a: Candidate, b: Candidate, dtype: np.dtype, yes: Expr, no: Expr) -> Expr:
        """*yes* if *a* wins, whichever came first. Both must hold an admitted value."""
        is_later = p.Comparison(a.indices[-1], ">", b.indices[-1])
        for i, j in zip(a.indices[-2::-1], b.indices[-2::-1], strict=True):
            is_later = p.LogicalOr((p.Comparison(i, ">", j), all_of(p.Comparison(i, "==", j), is_later)))
        # With the larger index `a` has to displace `b`; with the smaller, `b` must fail to displace it.
        as_later = self.displaces(a.value, b.value, dtype, yes, no)
        return choose(is_later, as_later, self.displaces(b.value, a.value, dtype, no, yes))

    def replaces(self, new: Candidate, best: Candidate, dtype: np.dtype, *, ascending: bool) -> Expr:
        """The condition for *new* to take the place of *best*. Either may be empty.

        *ascending* promises that *new* has the larger index, which saves comparing indices.
        """
        if ascending:
            wins = self.displaces(new.value, best.value, dtype, True, False)
        else:
            wins = self.beats(new, best, dtype, True, False)
        return all_of(new.found, self.admits(new.value, dtype), choose(best.found, wins, True))

    def worst(self, dtype: np.dtype) -> Expr:
        """The value that beats nothing. It is a legal input, so it never marks "empty"."""
        if dtype.kind == "f":
            return np.float32(-np.inf if self.largest else np.inf)
        if dtype.kind == "b":
            return np.bool_(not self.largest)
        limits = np.iinfo(dtype)
        if not self.largest:
            return dtype.type(limits.max)
        if dtype == np.int64:  # C has no literal for this one
            return p.Sum((np.int64(limits.min + 1), -1))
        return dtype.type(limits.min)

    def nothing(self, dtypes: Sequence[np.dtype]) -> Candidate:
        """The result for no candidate. *dtypes* are those of the candidate's fields."""
        indices = tuple(t.type(np.iinfo(t).max) if t.kind == "u" else -1 for t in dtypes[1:-1])
        return Candidate(self.worst(dtypes[0]), indices, np.False_)


def check_ties(ties: str) -> None:
    if not isinstance(ties, str) or ties not in ("first", "last"):
        raise ArgumentError(f"ties must be 'first' or 'last', not {ties!r}.")


def check_value_dtype(dtype: np.dtype, context: str) -> None:
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        raise DtypeError(
            f"{context}: values of dtype {dtype} have no order here. "
            "Use bool, an integer type, float16, float32 or float64."
        )


def _is_number(value: Expr) -> Expr:
    return p.Comparison(value, "==", value)
