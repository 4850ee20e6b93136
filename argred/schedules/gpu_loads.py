"""Loads that a GPU's work-item has all under way before it needs the first."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from copy import copy
from dataclasses import replace
from typing import NamedTuple

import loopy as lp
import numpy as np
import pymbolic.primitives as p

from argred.codegen import Address, KeepOrder, StagedLoad, StagingCopy, WordCopy
from argred.ir.expressions import Converted, Expr, cast, dependencies, nodes
from argred.schedules.operand import Axis, Tile, TileArray
from argred.schedules.problem import Problem
from argred.schedules.writer import Bindings, Writer

LOAD_BYTES = 16  # the widest load that a work-item can make
WORD_BYTES = 4


class _Words(NamedTuple):
    """The memory of vectors that each fill *size* words. With *shifts*, they start so many bits into their first."""

    array: Expr
    size: int
    shifts: Expr | None

    def aligned(self, w: Writer, slot: tuple[Expr, ...]) -> tuple[Expr, tuple[Expr, ...]]:
        """An array that holds the vector in *slot* in whole words, and their index without its last part."""
        if self.shifts is None:
            return self.array, slot
        shifted = w.temporary("shifted", np.uint32, (self.size,), alignment=LOAD_BYTES)
        with w.loop("word", self.size, "unr_hint") as k:
            low, high = (cast(self.array[*slot, place], np.uint64) for place in (k, k + 1))
            w.assign(shifted[k], cast(p.BitwiseOr((high << 32, low)) >> self.shifts[slot], np.uint32))
        return shifted, ()


def own_streams(problem: Problem) -> list[p.Subscript]:
    """The reads that move with the reduction, but for those that all rows share, which a cache holds."""
    rows = problem.site.insn.within_inames
    return [read for read in problem.streams if not rows.isdisjoint(dependencies(read))] or problem.streams


class FetchedTile(Tile):
    """A tile that loads its :func:`own_streams` at once, and computes nothing before it is evaluated.

    Until then, vectors of elements that are shorter than a word stay packed, which saves registers. If their axis is
    not aligned, they are cut out of the aligned words around them, which reach up to a word past their end.
    Some reads may be made *singly*, element by element.
    """

    def __init__(
        self, w: Writer, problem: Problem, at: Bindings, axes: Sequence[Axis], singly: Collection[Expr]
    ) -> None:
        super().__init__(w, problem, at, axes)
        self.lane_tag, self.wide, self.singly = "unr", max(axes, key=lambda axis: axis.width), singly
        reads = [read for read in own_streams(problem) if read in problem.hoistable and self._axes_of(read)]
        self.packed = {read: self._fetch(read) for read in reads if self._is_packed(read)}
        self.plain = tuple(read for read in reads if read not in self.packed)
        super()._load(self.plain, at)

    def kept(self, is_wanted: Callable[[Expr], Expr], start: Expr) -> FetchedTile:
        """Of a tile with one axis: a tile of the vector whose slot last was wanted, as a loop ran through this code.

        When that is evaluated, ``start[0]`` has to hold the vector's place.
        """
        w, (axis,), kept = self.w, self.axes, copy(self)
        kept.wide = one = replace(axis, count=1)
        kept.axes, kept.starts, kept.stored = (one,), {one: start}, {}
        for read in self.plain:
            kept.stored[read] = self._declare(f"{read.aggregate.name}_kept", self.problem.element_dtype(read), (one,))
        kept.packed = {
            read: words._replace(array=w.temporary("kept_words", np.uint32, (1, words.size), alignment=LOAD_BYTES))
            for read, words in self.packed.items()
        }
        with w.loop("u", axis.count, "unr_hint") as u, w.when(is_wanted(u), "is_kept"):
            for read in self.plain:
                with w.lanes(axis.width) as lane:
                    w.assign(kept.stored[read].array[0, *lane], self.stored[read].array[u, *lane])
            for read, words in self.packed.items():
                with w.loop("word", words.size, "unr_hint") as k:
                    w.assign(kept.packed[read].array[0, k], words.array[u, k])
        return kept

    def _is_vector(self, subscript: p.Subscript, axis: Axis) -> bool:
        return subscript not in self.singly and super()._is_vector(subscript, axis)

    def _is_packed(self, read: p.Subscript) -> bool:
        size = self.problem.element_dtype(read).itemsize
        return self._is_vector(read, self.wide) and size < WORD_BYTES <= size * self.wide.width

    def _fetch(self, read: p.Subscript) -> _Words:
        w, stored, axes, width = self.w, self.problem.element_dtype(read), self._axes_of(read), self.wide.width
        count, slots = stored.itemsize * width // WORD_BYTES, tuple(axis.count for axis in axes)
        words = w.temporary("words", np.uint32, (*slots, count + (not self.wide.aligned)), alignment=LOAD_BYTES)
        shifts = None if self.wide.aligned else w.temporary("shifts", np.uint32, slots)
        kind, name = (StagingCopy, "argred_fetch") if self.wide.aligned else (WordCopy, "argred_fetch_around")
        move = w.function(kind(f"{name}_{stored.name}x{width}", width=width, space="private"))
        with self._each_vector(axes) as point:
            here, element = tuple(point.slots.values()), self._bind(read, point, self.at)
            w.emit(lp.CallInstruction, (words[*here, 0],), move(element), name="fetch")
            if shifts is not None:
                w.assign(shifts[here], p.BitwiseAnd((w.function(Address("argred_address"))(element) * 8, 31)))
        return _Words(words, count, shifts)

    def _unpack_integers(self, read: p.Subscript, words: _Words) -> None:
        """By shifts. Through a vector of bytes, NVIDIA's OpenCL takes half as long again."""
        w, stored, axes, width = self.w, self.problem.element_dtype(read), self._axes_of(read), self.wide.width
        lanes = w.temporary(f"{read.aggregate.name}_tile", np.int32, (*(axis.count for axis in axes), width))
        self.stored[read], in_word = TileArray(lanes, axes, stored), width // words.size
        with self._each_vector(axes) as point:
            slot = tuple(point.slots.values())
            array, place = words.aligned(w, slot)
            with w.loop("word", words.size, "unr_hint") as k, w.loop("part", in_word, "unr_hint") as part:
                bits = array[*place, k] >> cast(part * 8 * stored.itemsize, np.uint32)
                w.assign(lanes[*slot, k * in_word + part], Converted(stored, bits))

    def _load(self, expr: Expr, at: Bindings) -> Expr:
        w, width = self.w, self.wide.width
        for read, words in self.packed.items():
            stored, axes = self.problem.element_dtype(read), self._axes_of(read)
            if stored.kind in "iu":
                self._unpack_integers(read, words)
                continue
            target = self.stored[read] = self._declare(f"{read.aggregate.name}_tile", stored, axes)
            name = f"argred_unpack_{stored.name}x{width}"
            unpack = w.function(StagedLoad(name, width=width, aligned=True, of=stored.name, space="private"))
            with self._each_vector(axes) as point:
                array, place = words.aligned(w, tuple(point.slots.values()))
                with w.lanes(width) as lane:
                    w.assign(target.at(replace(point, lane=lane)), unpack(array[*place, 0]))
        super()._load(tuple(read for read in nodes(expr, p.Subscript) if read not in (*self.plain, *self.packed)), at)
        return expr


def fetched(
    w: Writer, problem: Problem, places: Sequence[tuple[Bindings, Sequence[Axis]]], singly: Collection[Expr] = ()
) -> list[Tile]:
    """A tile for each of the *places*, which is a point and axes. Only a sum loads its terms as it goes."""
    if problem.sums:
        return [Tile(w, problem, *place) for place in places]
    tiles: list[Tile] = [FetchedTile(w, problem, *place, singly) for place in places]
    w.emit(lp.CallInstruction, (), w.function(KeepOrder("argred_keep_order"))(), name="keep_order")
    return tiles
