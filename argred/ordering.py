"""Does this candidate beat that one? The rules, written once.

Every comparison that argred generates comes from :meth:`Comparator.better`, or compares the integers of
:meth:`Comparator.rank`. The methods take the two outcomes as arguments and return nested ``If`` expressions,
because loopy vectorises those and does not vectorise ``and``, ``or`` or ``not``.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, Protocol

import numpy as np
import pymbolic.primitives as p

from argred.dtypes import element_type
from argred.errors import ArgumentError
from argred.ir.expressions import Converted, Expr, all_of, choose, negate

FUNCTIONS = ("argmin", "argmax", "nanargmin", "nanargmax")

#: A date or a duration is an int64 that counts its unit. The least int64 is NaT, and C has no literal for that.
EARLIEST = np.int64(-(2**63) + 1)
NAT = p.Sum((EARLIEST, -1))


@dataclass(frozen=True)
class Candidate:
    """What is compared, its indices, whether there is anything here at all, and what is carried along.

    The fields are expressions, or their types, or their names.
    """

    keys: tuple[Any, ...]
    indices: tuple[Any, ...]
    found: Any
    payloads: tuple[Any, ...] = ()

    @classmethod
    def of(cls, fields: Sequence[Any], n_keys: int, n_payloads: int = 0) -> Candidate:
        split = len(fields) - 1 - n_payloads
        return cls(tuple(fields[:n_keys]), tuple(fields[n_keys:split]), fields[-1], tuple(fields[split:-1]))

    @property
    def value(self) -> Any:
        """The first key, which is the only one unless the user gives an order."""
        return self.keys[0]

    @property
    def fields(self) -> tuple[Any, ...]:
        return (*self.keys, *self.indices, *self.payloads, self.found)

    def map(self, function: Callable[..., Any], *others: Candidate) -> Candidate:
        columns = zip(self.fields, *(other.fields for other in others), strict=True)
        return Candidate.of([function(*column) for column in columns], len(self.keys), len(self.payloads))


@dataclass(frozen=True)
class LessKernel:
    """A user's kernel that says whether one element is less than another. *callee* is *None* until it is bound."""

    name: str
    arity: int  # the operands of one element
    fingerprint: str = ""
    callee: Any = field(default=None, compare=False, repr=False)

    def update_persistent_hash(self, key_hash: Any, key_builder: Any) -> None:
        key_builder.rec(key_hash, (self.name, self.arity, self.fingerprint))


@dataclass(frozen=True)
class Comparator:
    """The rules of one reduction: its direction, its treatment of NaN and of ties, and what it compares.

    The keys are compared one after the other, and the last ones together by the user's kernel *less*.
    """

    largest: bool
    skip_nan: bool
    last_tie: bool
    n_keys: int = 1
    less: LessKernel | None = None

    @classmethod
    def named(cls, function: str, ties: str) -> Comparator:
        check_ties(ties)
        return cls(function.endswith("max"), function.startswith("nan"), ties == "last")

    @property
    def function(self) -> str:
        return FUNCTIONS[2 * self.skip_nan + self.largest]

    @property
    def is_plain(self) -> bool:
        """Is there one number to compare, which a SIMD lane can hold?"""
        return self.n_keys == 1 and self.less is None

    @property
    def of_numbers(self) -> Comparator:
        """The same rules for numbers. A NaN is not admitted, and beats nothing."""
        return replace(self, skip_nan=True)

    def __str__(self) -> str:
        return self.function + ("_last" if self.last_tie else "")

    def admits(self, value: Expr, dtype: np.dtype) -> Expr:
        """The condition for *value* to be a candidate."""
        return _is_number(value, dtype) if self.skip_nan else True

    def better(self, a: Expr, b: Expr, dtype: np.dtype, yes: Expr, no: Expr) -> Expr:
        """*yes* if the admitted value *a* is strictly better than *b*."""
        if element_type(dtype).is_truth:
            return choose(all_of(a, negate(b)) if self.largest else all_of(negate(a), b), yes, no)
        if self.skip_nan or not element_type(dtype).has_nan:
            return choose(p.Comparison(a, ">" if self.largest else "<", b), yes, no)
        # Nothing beats a NaN, and a NaN in `a` fails the test for "no better".
        no_better = p.Comparison(a, "<=" if self.largest else ">=", b)
        return choose(_is_number(b, dtype), choose(no_better, no, yes), no)

    def best_of(self, values: Sequence[Expr], dtype: np.dtype, named: Callable[[str], Expr]) -> Expr:
        """A float that ties with the best of these *values*, where NaN is not skipped. It may have other bits.

        That takes half the instructions of a chain of :meth:`better`. *named* gives a function of the target.
        """
        number = reduce(named("fmax" if self.largest else "fmin"), values)
        total = p.Sum(tuple(map(named("fabs"), values)))  # which is NaN only if one of them is
        return choose(_is_number(total, dtype), number, total)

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

    def replaces(
        self,
        new: Candidate,
        best: Candidate,
        dtypes: Candidate,
        emitter: Emitter,
        *,
        ascending: bool,
        eager: bool = False,
    ) -> Expr:
        """The condition for *new* to take the place of *best*. Either may be empty.

        *ascending* promises that *new* has the larger index, which saves comparing indices. With *eager*, the
        values are compared ahead of the tests for emptiness, behind which a GPU would branch.
        """
        admitted = all_of(new.found, *map(self.admits, new.keys, dtypes.keys))
        if not self.is_plain:  # one integer sums the keys up, and the plain rules take it from there
            lead = self._lead(new, best, dtypes, emitter, all_of(admitted, best.found))
            new, best = Candidate((lead,), new.indices, admitted), Candidate((0,), best.indices, best.found)
            scores = Candidate((np.dtype(np.int32),), dtypes.indices, dtypes.found)
            return Comparator(True, False, self.last_tie).replaces(new, best, scores, emitter, ascending=ascending)
        if ascending:
            wins = self.displaces(new.value, best.value, dtypes.value, True, False)
        else:
            wins = self.beats(new, best, dtypes.value, True, False)
        return all_of(admitted, choose(best.found, emitter.flag(wins) if eager else wins, True))

    def verdict(self, a: Candidate, b: Candidate, dtypes: Candidate, emitter: Emitter) -> Expr:
        """1 if *a* beats *b*, else 0. Both must be real candidates.

        In a sort, no branch on the outcome can be predicted. One on whether two numbers differ can.
        """
        a, b = replace(a, found=True), replace(b, found=True)
        in_full = choose(self.replaces(a, b, dtypes, emitter, ascending=False), 1, 0)
        if not self.is_plain:
            return in_full
        numbers = self.of_numbers
        ahead, behind = (numbers.better(x.value, y.value, dtypes.value, True, False) for x, y in [(a, b), (b, a)])
        return choose(p.LogicalOr((ahead, behind)), choose(ahead, 1, 0), in_full)

    def _lead(self, a: Candidate, b: Candidate, dtypes: Candidate, emitter: Emitter, are_real: Expr) -> Expr:
        """A variable that is positive if the keys of *a* are better, and negative if they are worse."""
        lead, split = 0, self.n_keys - (self.less.arity if self.less else 0)
        if self.less:
            # The user's kernel sees no NaN, with which few comparisons are an order. Asking it both ways
            # makes one that is written with <= as good as one with <.
            x, y = (list(map(_in_64_bits, keys[split:], dtypes.keys[split:])) for keys in (a.keys, b.keys))
            x_is_number, y_is_number = (all_of(*map(_is_number, keys, dtypes.keys[split:])) for keys in (x, y))
            below, above = (emitter.ask(all_of(are_real, x_is_number, y_is_number), *pair) for pair in [(x, y), (y, x)])
            lead = above - below if self.largest else below - above
            lead = emitter.name(choose(x_is_number, choose(y_is_number, lead, -1), choose(y_is_number, 1, 0)))
        # Each key's outcome gets a name, or the next key would hold four copies of its expression.
        for first, second, dtype in list(zip(a.keys, b.keys, dtypes.keys, strict=True))[:split][::-1]:
            lead = emitter.name(self.better(first, second, dtype, 1, self.better(second, first, dtype, -1, lead)))
        return lead

    def rank(self, value: Expr, dtype: np.dtype, bits: Expr) -> Expr:
        """An unsigned integer that is greater exactly where :meth:`better` calls the admitted *value* better.

        *bits* is the memory of *value* as an unsigned integer of at least 32 bits. A rank needs no more bits than that
        memory has, and a truth needs one.
        """
        record, unsigned = element_type(dtype), np.dtype(f"u{max(dtype.itemsize, 4)}").type
        ones, sign = unsigned((1 << 8 * dtype.itemsize) - 1), unsigned(1 << 8 * dtype.itemsize - 1)
        if record.is_truth:
            return choose(value if self.largest else negate(value), unsigned(1), unsigned(0))
        if not record.has_nan:
            flipped = (sign if dtype.kind == "i" else unsigned(0)) ^ (unsigned(0) if self.largest else ones)
            return p.BitwiseAnd((p.BitwiseXor((bits, flipped)), ones))
        # The magnitude is added to the middle of the range or taken from it, so the two zeros tie.
        oriented = bits if self.largest else p.BitwiseXor((bits, sign))
        opposite = p.Sum((p.BitwiseXor((oriented, ones)), unsigned(1)))
        number = choose(p.Comparison(sign, ">", oriented), p.BitwiseOr((oriented, sign)), opposite)
        return number if self.skip_nan else choose(_is_number(value, dtype), number, ones)

    def time_key(self, count: Expr) -> Expr:
        """An int64 that ranks as the date or duration *count* does. NaT wins, and where it is skipped is the worst."""
        return _wrapping_sum(count, -1) if self.largest != self.skip_nan else count

    def time_of(self, key: Expr) -> Expr:
        """The inverse of :meth:`time_key`."""
        return _wrapping_sum(key, 1) if self.largest != self.skip_nan else key

    def tie_key(self, position: Expr, last: Expr) -> Expr:
        """A number from 0 to *last* that is better where its *position* wins a tie. It is its own inverse."""
        return position if self.largest == self.last_tie else last - position

    def worst(self, dtype: np.dtype) -> Expr:
        """The value that beats nothing. It is a legal input, so it never marks "empty"."""
        extremes = element_type(dtype).extremes
        assert extremes is not None
        return extremes[0 if self.largest else 1]

    def is_unbeatable(self, value: Expr, dtype: np.dtype) -> Expr:
        """The condition that no value is better than the admitted *value*, which is held as in a lane."""
        record = element_type(dtype)
        if record.has_nan and not self.skip_nan:
            return negate(_is_number(value, record.lane))
        ideal = replace(self, largest=not self.largest).worst(dtype)
        return self.better(int(ideal) if record.is_truth else ideal, value, record.lane, False, True)

    def nothing(self, dtypes: Candidate) -> Candidate:
        """The result for no candidate."""
        keys = tuple(dtype.type(0) if self.less else self.worst(dtype) for dtype in dtypes.keys)
        indices = tuple(t.type(np.iinfo(t).max) if t.kind == "u" else -1 for t in dtypes.indices)
        return Candidate(keys, indices, np.False_, tuple(dtype.type(0) for dtype in dtypes.payloads))


class Emitter(Protocol):
    """Emits the statements that a comparator needs ahead of its condition."""

    def name(self, score: Expr) -> Expr:
        """A variable that holds this integer."""

    def flag(self, condition: Expr) -> Expr:
        """A variable that holds this condition."""

    def ask(self, condition: Expr, a: Sequence[Expr], b: Sequence[Expr]) -> Expr:
        """1 if *condition* holds and the user's kernel calls *a* less than *b*, else 0."""


def check_ties(ties: str) -> None:
    if not isinstance(ties, str) or ties not in ("first", "last"):
        raise ArgumentError(f"ties must be 'first' or 'last', not {ties!r}.")


def is_nat(count: Expr) -> Expr:
    return p.Comparison(count, "<", int(EARLIEST))


def _wrapping_sum(value: Expr, addend: int) -> Expr:
    """Of an int64. C defines an overflow only for unsigned types."""
    return Converted(np.int64, p.Sum((Converted(np.uint64, value), np.uint64(addend % 2**64))))


def _in_64_bits(value: Expr, dtype: np.dtype) -> Expr:
    return Converted(np.int64, value) if dtype.kind in "iu" and dtype.itemsize < 8 else value


def _is_number(value: Expr, dtype: np.dtype) -> Expr:
    if dtype.kind == "c":
        return all_of(*(_is_number(p.Variable(part)(value), np.dtype(float)) for part in ("real", "imag")))
    return p.Comparison(value, "==", value) if element_type(dtype).has_nan else True
