"""An element and its position as one long unsigned integer, its *score*. Of two elements, the better has the greater.

A score is a row of bit fields: the rank of each key, and then a number from 1 up that breaks ties. So no two candidates
of a row have the same score, and 0 is left for what is no candidate.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import loopy as lp
import numpy as np
import pymbolic.primitives as p

from argred.codegen import AddTo, BitCount, FloatBits, Reserve
from argred.dtypes import element_type
from argred.ir.expressions import Converted, Expr, all_of, cast, choose, less, maximum, minimum
from argred.ordering import Candidate
from argred.schedules.family.base import RowWriter
from argred.schedules.writer import Bindings

#: The words of a score, from the highest to the lowest. Also an array for each word.
Score = Sequence[Expr]

#: So many work-items keep a compute unit busy.
ITEMS_PER_UNIT = 1024

#: The upper bits of a float32 that tell the values of a narrower type apart.
_BITS_IN_FLOAT32 = {"float16": 19, "bfloat16": 16}


def rank_bits(dtype: np.dtype) -> int:
    """How many bits the ranks of this type's values need."""
    return 1 if element_type(dtype).is_truth else _BITS_IN_FLOAT32.get(dtype.name, 8 * dtype.itemsize)


@dataclass(frozen=True)
class ScoreFields:
    """The widths of a score's fields. The last is that for the ties."""

    widths: tuple[int, ...]

    @cached_property
    def words(self) -> list[list[int]]:
        """The numbers of the fields in each word. No field is cut in two."""
        words: list[list[int]] = [[]]
        for field, width in enumerate(self.widths):
            if sum(self.widths[other] for other in words[-1]) + width > 64:
                words.append([])
            words[-1].append(field)
        return words

    @property
    def word_bits(self) -> list[int]:
        return [sum(self.widths[field] for field in word) for word in self.words]

    @property
    def dtypes(self) -> list[np.dtype]:
        return [np.dtype(np.uint32 if bits <= 32 else np.uint64) for bits in self.word_bits]

    @property
    def itemsize(self) -> int:
        return sum(dtype.itemsize for dtype in self.dtypes)


def exceeds(a: Score, b: Score) -> Expr:
    """The condition that *a* is the greater score."""
    result = less(b[-1], a[-1])
    for x, y in zip(a[-2::-1], b[-2::-1], strict=True):
        result = choose(p.Comparison(x, "==", y), result, less(y, x))
    return result


def entry(arrays: Score, place: Expr) -> Score:
    return [array[place] for array in arrays]


def add_to(w: RowWriter, counter: Expr, count: Expr) -> None:
    """Add *count* to a *counter* that the group shares."""
    w.emit(lp.CallInstruction, (counter,), w.function(AddTo("argred_add"))(w.let("added", count, np.int32)), name="add")


def reserve(w: RowWriter, counter: Expr, count: Expr) -> Expr:
    """Like :func:`add_to`, and give the earlier value."""
    first, add = w.temporary("reserved", np.int32), w.function(Reserve("argred_reserve"))
    w.emit(lp.CallInstruction, (first, counter), add(w.let("wanted", count, np.int32)), name="reserve")
    return first


def count_bits(w: RowWriter, bits: Expr) -> Expr:
    wide = cast(cast(bits, np.uint32), np.uint64)
    return w.small("n_bits", w.function(BitCount("argred_bit_count"))(wide))


def rank_of(w: RowWriter, key: Expr, dtype: np.dtype) -> Expr:
    """A variable with the :meth:`Comparator.rank` of a key."""
    unsigned, is_float = np.dtype(f"u{max(dtype.itemsize, 4)}"), element_type(dtype).has_nan
    memory = w.function(FloatBits(f"argred_bits_{dtype.name}"))(key) if is_float else Converted(unsigned, key)
    return w.let("rank", w.comparator.rank(key, dtype, w.let("bits", memory, unsigned)), unsigned)


class Scores:
    """Emits the statements that make, keep and read scores."""

    def __init__(self, w: RowWriter, layout: ScoreFields) -> None:
        self.w, self.layout = w, layout
        self.zero: Score = [dtype.type(0) for dtype in layout.dtypes]
        self.length = w.small("row_length", w.length)
        self.last = w.small("last", self.length - 1)

    def let(self, name: str, score: Score) -> Score:
        return [self.w.let(name, word, dtype) for word, dtype in zip(score, self.layout.dtypes, strict=True)]

    def private(self, name: str, size: int) -> Score:
        return [self.w.temporary(name, dtype, (size,)) for dtype in self.layout.dtypes]

    def shared(self, name: str, size: int) -> Score:
        return [self.w.shared_array(name, dtype, size) for dtype in self.layout.dtypes]

    def assign_if(self, condition: Expr, target: Score, score: Score) -> None:
        """Without a branch. *condition* may read *target*."""
        holds = self.w.let("holds", condition, np.bool_)
        self.w.assign_all(target, [p.If(holds, new, old) for new, old in zip(score, target, strict=True)])

    def just_below(self, score: Score) -> Score:
        """The bar that a candidate with this score is the last to exceed."""
        return [*score[:-1], score[-1] + self.layout.dtypes[-1].type(np.iinfo(self.layout.dtypes[-1]).max)]

    def read(self, at: Bindings, position: Expr, *, is_inside: bool = False) -> Score:
        """The score of an element of the row *at*. Past the row's end it is 0, which *is_inside* rules out."""
        position = self.w.small("position", position)
        element = self.w.read(at, position if is_inside else minimum(position, self.last))
        return self.of(element.keys, position, all_of(is_inside or less(position, self.length), element.found))

    def of(self, keys: Sequence[Expr], position: Expr, is_candidate: Expr) -> Score:
        w = self.w
        fields = list(map(self._rank, keys, w.problem.dtypes.keys, self.layout.widths))
        fields.append(w.let("tie", self._tie_key(position) + 1, np.uint32))
        counts = w.let("counts", is_candidate, np.bool_)
        words = []
        for numbers, dtype in zip(self.layout.words, self.layout.dtypes, strict=True):
            word = Converted(dtype, fields[numbers[0]])
            for number in numbers[1:]:
                word = p.BitwiseOr((word << dtype.type(self.layout.widths[number]), Converted(dtype, fields[number])))
            words.append(p.If(counts, word, dtype.type(0)))
        return self.let("score", words)

    def _tie_key(self, position: Expr) -> Expr:
        return replace(self.w.comparator, largest=True).tie_key(position, self.last)

    def _rank(self, key: Expr, dtype: np.dtype, width: int) -> Expr:
        rank, is_float = rank_of(self.w, key, dtype), element_type(dtype).has_nan
        return rank >> np.uint32(32 - width) if is_float and width < 8 * dtype.itemsize else rank

    def position(self, score: Score) -> Expr:
        """Where in its row the candidate with this score is."""
        mask = self.layout.dtypes[-1].type((1 << self.layout.widths[-1]) - 1)
        tie = self.w.let("tie", p.BitwiseAnd((score[-1], mask)), np.int32)
        return self.w.small("position", self._tie_key(tie - 1))

    def store(self, at: Bindings, place: Expr, score: Score, exists: Expr) -> None:
        """Write one result of a row. Its value is read again, since a rank has no sign of zero and no kind of NaN."""
        w, position = self.w, self.position(score)
        if w.may_skip:
            position = w.small("position", choose(exists, position, -1))
        keys = () if w.source.value_dtype is None else w.read(at, maximum(position, 0) if w.may_skip else position).keys
        w.store(at, place, Candidate(keys, (position,), True))
