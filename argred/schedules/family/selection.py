"""The best k of a long row, in no order, by one work-item of a CPU.

The k best so far are the leaves of a tree in which each node holds the worse of its two children, so the root is
the one to beat. The row is read in windows of a few vectors. Most have no element that beats the root, which one
pass over the lanes shows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from math import gcd

import numpy as np
import pymbolic.primitives as p

from argred.codegen import BitCount
from argred.compat.c_vectors import WideAccess
from argred.dtypes import element_type
from argred.ir.expressions import Converted, Expr, all_of, choose, is_true, less, maximum, minimum, negate, truth
from argred.ordering import Candidate
from argred.schedules.arithmetic import ceil_div, clamp, quotient
from argred.schedules.family.base import RowKernel, RowWriter
from argred.schedules.margins import prefetch
from argred.schedules.operand import Axis, Tile
from argred.schedules.tracker import same_width_integer
from argred.schedules.writer import LANEWISE, ROLLED, Bindings

_MAX_K = 4096  # the tree is on the stack
_BLOCK = 2048  # elements that are read in sequence

#: Gives the element with some number in a window, under the position that it is told.
_Window = Callable[[Expr, Expr], Candidate]
_Hits = Iterator[tuple[_Window, Expr]]
_WIDE = frozenset([WideAccess()])


@dataclass(frozen=True)
class Select(RowKernel):
    """Writes k positions for each part of each row into ``listed``. Where candidates are lacking, they are -1."""

    @property
    def window(self) -> int:
        """How many elements are screened at once. Each needs one bit of a 64-bit integer."""
        return min(self.config.tuning.lanes << (self.config.per_item.bit_length() - 1), 64)

    def suits(self, length: int, k: int) -> bool:
        """Can this kernel take such rows, and is that quicker than to sort them whole?"""
        return k <= _MAX_K and length >= max(4 * k, self.window)

    def plan(self, rows: int, length: int, k: int, units: int) -> dict[str, int]:
        """The scalar arguments, for a CPU with *units* cores."""
        tuning = self.config.tuning
        wanted = min(ceil_div(2 * units, rows), length // max(16 * k, tuning.group_bytes // 4, 1)) if units > 1 else 1
        parts = max(wanted, 1)
        part_length = length // parts
        lead_in = self.window if part_length % self.window and parts > 1 else 0  # a part may start inside a window
        blocks = ceil_div(length - (parts - 1) * part_length + lead_in, _BLOCK)
        # In sorted data each element would displace one. So the blocks come in an order that spreads them evenly.
        leap = next(leap for leap in range(int(0.618 * blocks), blocks + 1) if gcd(leap, blocks) == 1)
        groups = clamp(4 * rows * length // tuning.group_bytes, 1, min(rows * parts, units * tuning.groups_per_unit))
        sizes = {"parts": parts, "part_length": part_length, "blocks": blocks, "leap": leap}
        return {**sizes, "groups": groups, "kept": k, "depth": k.bit_length() - 1, "opaque_zero": 0}

    def write(self, w: RowWriter) -> None:
        parts, part_length, k = w.scalar("parts"), w.scalar("part_length"), w.scalar("kept", np.int32)
        with w.grid_in_waves() as (group, _), w.my_block("job", w.rows * parts, group, w.scalar("groups")) as job:
            row = w.size("row", quotient(job, parts))
            part, at, tree = w.size("part", job - row * parts), w.row(row), _LoserTree(w, k)
            first = w.size("first", part * part_length)
            stop = w.size("stop", choose(less(part, parts - 1), first + part_length, w.length))
            tree.fill(at, first)
            origin = w.size("origin", quotient(first, self.window) * self.window)
            blocks, leap = w.scalar("blocks"), w.scalar("leap")
            block = w.let("block", blocks - 1, np.int64)
            with w.loop("visit", blocks):
                start = w.size("start", origin + block * _BLOCK)
                w.assign(block, block + leap - choose(less(block + leap, blocks), 0, blocks))
                with w.loop("window", ceil_div(clamp(stop - start, 0, _BLOCK), self.window), ROLLED) as window:
                    low = w.size("low", start + window * self.window)
                    if not w.problem.sums:  # the CPU cannot guess which block comes next
                        iname, ahead = w.problem.along.iname, origin + block * _BLOCK + window * self.window
                        prefetch(w, w.problem, {**at, iname: w.size("ahead", ahead)}, iname, self.window)
                    self._offer_window(w, tree, at, low, maximum(low, first + k), minimum(low + self.window, stop))
            with w.loop("leaf", k) as leaf:
                w.assign(w.array("listed", np.int64)[job * k + leaf], tree.node(k + leaf).indices[0])

    def _offer_window(self, w: RowWriter, tree: _LoserTree, at: Bindings, low: Expr, first: Expr, stop: Expr) -> None:
        """Let the elements from *first* to *stop* of the window at *low* enter the tree, if they beat its root."""
        width, root = self.config.tuning.lanes, tree.node(1)
        end = ceil_div(w.length, width) * width if w.problem.blocked_streams else w.length
        low = w.position("low", minimum(low, end - self.window))
        # The root's position lies outside of the range, so for ties any one inside stands for all of them.
        anywhere, count = w.position("anywhere", first), w.function(BitCount("argred_bit_count"))
        screen = self._screen if w.problem.by_position is None else self._screen_in_lanes
        with screen(w, at, low, anywhere, root) as (element, hits), w.loop("hit", count(hits), ROLLED):
            below = w.let("below", hits - 1, np.uint64)
            e = w.small("e", count(p.BitwiseXor((hits, below))) - 1)
            new = element(e, w.position("position", low + e))
            w.assign(hits, p.BitwiseAnd((hits, below)))
            is_inside = all_of(less(first - 1, new.indices[0]), less(new.indices[0], stop))
            with w.when(all_of(is_inside, less(0, w.outranks(new, root))), "enters"):
                tree.replace_root(new)

    def _window_arrays(self, w: RowWriter) -> tuple[list[Expr], _Window]:
        """Private arrays for the keys of a window and for its mask, if there is one, and the way to read them."""
        problem = w.problem
        keys = [w.temporary("key", dtype, (self.window,)) for dtype in problem.dtypes.keys]
        masks = [] if is_true(problem.site.operand.found) else [w.temporary("is_unmasked", np.int32, (self.window,))]

        def element(e: Expr, position: Expr) -> Candidate:
            new = Candidate(tuple(key[e] for key in keys), (position,), all_of(*(truth(mask[e]) for mask in masks)))
            return replace(new, found=w.is_admitted(new))

        return keys + masks, element

    @contextmanager
    def _screen(self, w: RowWriter, at: Bindings, low: Expr, position: Expr, root: Candidate) -> _Hits:
        """Read the window at *low*. If some of its elements beat *root*, run the block with a bit for each of those."""
        (arrays, element), hits = self._window_arrays(w), w.let("hits", 0, np.uint64)
        with w.loop("e", self.window) as e:
            new = w.read_clamped(at, low + e)
            w.assign_all([array[e] for array in arrays], [*new.keys, new.found][: len(arrays)])
            hit = w.let("hit", w.outranks(element(e, position), root), np.uint64)
            w.assign(hits, p.BitwiseOr((hits, hit << w.small("bit", e))))
        with w.when(p.Comparison(hits, "!=", np.uint64(0)), "has_hits"):
            yield element, hits

    @contextmanager
    def _screen_in_lanes(self, w: RowWriter, at: Bindings, low: Expr, position: Expr, root: Candidate) -> _Hits:
        """The same in vectors."""
        width, dtype = self.config.tuning.lanes, element_type(w.problem.dtypes.value).lane
        count, flag_dtype = self.window // width, same_width_integer(dtype)
        axis = Axis(w.problem.along.iname, count, lambda u: low + u * width, width)
        values, flags = Tile(w, w.problem, at, [axis]).evaluate(dtype, flag_dtype, as_vectors=True)
        wins, either = (w.vectors(name, flag_dtype, shape, width) for name, shape in (("wins", (count,)), ("any", ())))
        root = Candidate((w.let("bar", root.value, dtype),), (w.position("barred", root.indices[0]),), root.found)
        is_open = w.let("is_open", negate(root.found), np.bool_) if w.may_skip else False
        with w.lanes(width) as (lane,):
            w.assign(either[lane], 0)
        with w.loop("u", count, "unr_hint") as u:
            with w.lanes(width, LANEWISE) as (lane,):
                value = values[u, lane]
                test = w.comparator.beats(Candidate((value,), (position,), True), root, dtype, True, False)
                is_in = all_of(flags is None or truth(flags[u, lane]), w.comparator.admits(value, dtype))
                test = all_of(is_in, p.LogicalOr((is_open, test))) if w.may_skip else test
                w.assign(wins[u, lane], p.If(test, -1, 0), tags=_WIDE)
            with w.lanes(width, LANEWISE) as (lane,):
                w.assign(either[lane], p.BitwiseOr((either[lane], wins[u, lane])))
        with w.when(p.Comparison(w.or_of_lanes(either, flag_dtype, width), "!=", 0), "has_hits"):
            arrays, element = self._window_arrays(w)
            with w.loop("u", count, "unr_hint") as u:
                for array, tile in zip(arrays, [values] if flags is None else [values, flags], strict=True):
                    with w.lanes(width, LANEWISE) as (lane,):
                        w.assign(array[u * width + lane], tile[u, lane], tags=_WIDE)
            yield element, self._as_bits(w, wins)

    def _as_bits(self, w: RowWriter, wins: Expr) -> Expr:
        """An integer with a bit for each lane of the window's vectors *wins*, which is set if that is -1."""
        width, words = self.config.tuning.lanes, []
        own = w.vectors("lane_bit", np.int32, (), width)
        with w.lanes(width, LANEWISE) as (lane,):
            w.assign(own[lane], p.LeftShift(1, lane), tags=_WIDE)
        for first in range(0, self.window, 32):
            bits = w.vectors("bits", np.uint32, (), width)
            with w.lanes(width, LANEWISE) as (lane,):
                starts = range(first, min(first + 32, self.window), width)
                own_bits = (Converted(np.uint32, p.BitwiseAnd((wins[e // width, lane], own[lane]))) for e in starts)
                parts = tuple(x << e - first if e > first else x for x, e in zip(own_bits, starts, strict=True))
                w.assign(bits[lane], p.BitwiseOr(parts) if parts[1:] else parts[0])
            word = w.let("word", w.or_of_lanes(bits, np.uint32, width), np.uint64)
            words.append(word << first if first else word)
        return w.let("hits", p.BitwiseOr(tuple(words)) if words[1:] else words[0], np.uint64)


class _LoserTree:
    """The best *k* so far, with the worst of them in node 1.

    Node v has the children 2v and 2v + 1, and the leaves are the nodes k to 2k - 1.
    """

    def __init__(self, w: RowWriter, k: Expr) -> None:
        self.w, self.k = w, k
        self.entries = [w.temporary("tree", dtype, (2 * _MAX_K,)) for dtype in w.entry_dtypes]
        self.leaf_of = w.temporary("leaf_of", np.int32, (2 * _MAX_K,))  # the leaf that a node is a copy of

    def node(self, v: Expr) -> Candidate:
        return self.w.get_entry(self.entries, v)

    def fill(self, at: Bindings, first: Expr) -> None:
        """Build the tree from the k elements that start at *first*."""
        w, k = self.w, self.k
        with w.loop("leaf", k) as leaf:
            self._set_leaf(k + leaf, w.read(at, first + leaf))
        with w.loop("inner", k - 1) as inner:
            left = w.small("left", 2 * (k - 1 - inner))
            self._copy(k - 1 - inner, w.small("worse", left + w.outranks(self.node(left), self.node(left + 1))))

    def replace_root(self, new: Candidate) -> None:
        """Put *new* into the root's leaf, and carry the worse of each pair up."""
        w, depth = self.w, self.w.scalar("depth", np.int32)
        v = w.let("v", self.leaf_of[1], np.int32)
        self._set_leaf(v, new)
        worse = w.let("worse", v, np.int32)
        with w.loop("level", depth + (v >> depth + 1), ROLLED):
            other = w.small("other", p.BitwiseXor((v, 1)))
            w.assign(worse, w.pick(w.outranks(self.node(worse), self.node(other)), other, worse))
            w.assign(v, v >> 1)
            self._copy(v, worse)

    def _set_leaf(self, v: Expr, element: Candidate) -> None:
        self.w.put_entry(self.entries, v, element)
        self.w.assign(self.leaf_of[v], v)

    def _copy(self, target: Expr, source: Expr) -> None:
        for array in (*self.entries, self.leaf_of):
            self.w.assign(array[target], array[source])
