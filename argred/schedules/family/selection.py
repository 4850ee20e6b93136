"""The best k of a long row, in no order, by one work-item of a CPU.

The k best so far are the leaves of a tree in which each node holds the worse of its two children, so the root is
the one to beat. Most windows of the row have no element that does, which one pass over the lanes shows.
"""

from __future__ import annotations

from dataclasses import dataclass
from math import gcd

import numpy as np
import pymbolic.primitives as p

from argred.codegen import BitCount
from argred.dtypes import element_type
from argred.ir.expressions import Expr, all_of, choose, less, maximum, minimum
from argred.ordering import Candidate
from argred.schedules.arithmetic import ceil_div, clamp, quotient
from argred.schedules.family.base import RowKernel, RowWriter
from argred.schedules.operand import Axis, Tile
from argred.schedules.writer import ROLLED, Bindings

_MAX_K = 4096  # the tree is on the stack
_BLOCK = 2048  # elements that are read in sequence


@dataclass(frozen=True)
class Select(RowKernel):
    """Writes k positions for each part of each row into ``listed``."""

    @property
    def window(self) -> int:
        return min(self.config.tuning.lanes << (self.config.per_item.bit_length() - 1), 64)  # a bit for each

    def suits(self, length: int, k: int) -> bool:
        return k <= _MAX_K and length >= max(4 * k, self.window)

    def plan(self, rows: int, length: int, k: int, units: int) -> dict[str, int]:
        tuning = self.config.tuning
        wanted = min(ceil_div(2 * units, rows), length // max(16 * k, tuning.group_bytes // 4, 1)) if units > 1 else 1
        parts = max(wanted, 1)
        part_length = length // parts
        blocks = ceil_div(
            length - (parts - 1) * part_length + (self.window if part_length % self.window and parts > 1 else 0), _BLOCK
        )
        # In sorted data each element would displace one. So the blocks come in an order that spreads them evenly.
        leap = next(leap for leap in range(int(0.618 * blocks), blocks + 1) if gcd(leap, blocks) == 1)
        groups = clamp(4 * rows * length // tuning.group_bytes, 1, min(rows * parts, units * tuning.groups_per_unit))
        sizes = {"parts": parts, "part_length": part_length, "blocks": blocks, "leap": leap}
        return {**sizes, "groups": groups, "kept": k, "depth": k.bit_length() - 1, "opaque_zero": 0}

    def write(self, c: RowWriter) -> None:
        w, parts, part_length, k = c.w, c.scalar("parts"), c.scalar("part_length"), c.small("kept")
        with c.wave() as (group, _), w.my_block("job", c.rows * parts, group, c.scalar("groups")) as job:
            row = w.size("row", quotient(job, parts))
            part, at, tree = w.size("part", job - row * parts), c.row(row), _Tree(c)
            first = w.size("first", part * part_length)
            stop = w.size("stop", choose(less(part, parts - 1), first + part_length, c.length))
            tree.plant(at, first)
            origin = w.size("origin", quotient(first, self.window) * self.window)
            blocks = c.scalar("blocks")
            block = w.let("block", blocks - 1, np.int64)
            with w.loop("visit", blocks):
                start = w.size("start", origin + block * _BLOCK)
                with w.loop("window", ceil_div(clamp(stop - start, 0, _BLOCK), self.window), ROLLED) as window:
                    low = w.size("low", start + window * self.window)
                    self._offer(c, tree, at, low, maximum(low, first + k), minimum(low + self.window, stop))
                w.assign(block, block + c.scalar("leap") - choose(less(block + c.scalar("leap"), blocks), 0, blocks))
            with w.loop("leaf", k) as leaf:
                w.assign(c.array("listed", np.int64)[job * k + leaf], tree.node(k + leaf).indices[0])

    def _offer(self, c: RowWriter, tree: _Tree, at: Bindings, low: Expr, first: Expr, stop: Expr) -> None:
        """Offer the elements from *first* to *stop* of the window at *low*."""
        w, problem, width = c.w, c.problem, self.config.tuning.lanes
        end = ceil_div(c.length, width) * width if problem.blocked_streams else c.length
        low = c.position("low", minimum(low, end - self.window))
        keys = tuple(w.temporary("key", dtype, (self.window,)) for dtype in problem.dtypes.keys)
        if problem.by_position is None or w.is_serial:
            with w.loop("e", self.window) as e:
                c.fill(keys, e, at, low + e)
        else:
            axis = Axis(problem.along.iname, self.window // width, lambda u: low + u * width, width)
            values, _ = Tile(w, problem, at, [axis]).evaluate(
                element_type(problem.dtypes.value).lane, None, as_vectors=False
            )
            with w.loop("u", axis.count, "unr_hint") as u, w.lanes(width, "unr_hint") as (lane,):
                w.assign(keys[0][u * width + lane], values[u, lane])

        def element(e: Expr) -> Candidate:
            return Candidate(tuple(key[e] for key in keys), (c.position("position", low + e),), True)

        # The root lies outside of the range, so one index stands for all of it.
        root, anywhere, comparator = tree.node(1), (c.position("anywhere", first),), problem.site.comparator
        halves, size = [w.let("hits", 0, np.uint32) for _ in range(2)], self.window // 2  # narrow, for more lanes
        with w.loop("e", size) as e:
            for half, offset in zip(halves, (0, size), strict=True):
                new = Candidate(tuple(key[offset + e] for key in keys), anywhere, True)
                wins = (
                    comparator.beats(new, root, problem.dtypes.value, 1, 0)
                    if comparator.is_plain
                    else problem.beats(w, new, root)
                )
                w.assign(half, p.BitwiseOr((half, w.let("hit", wins, np.uint32) << w.small("bit", e))))
        hits = w.let("hits", p.BitwiseOr((halves[0], w.let("upper", halves[1], np.uint64) << size)), np.uint64)
        count = w.function(BitCount("argred_bit_count"))
        with w.when(p.Comparison(hits, "!=", 0), "has_hits"), w.loop("hit", count(hits), ROLLED):
            below = w.let("below", hits - 1, np.uint64)
            new = element(w.small("e", count(p.BitwiseXor((hits, below))) - 1))
            w.assign(hits, p.BitwiseAnd((hits, below)))
            is_inside = all_of(less(first - 1, new.indices[0]), less(new.indices[0], stop))
            with w.when(all_of(is_inside, less(0, problem.beats(w, new, root))), "enters"):
                tree.replace_root(new)


class _Tree:
    """Node v has the children 2v and 2v + 1. The leaves are k to 2k - 1. Each node knows the leaf that it copies."""

    def __init__(self, c: RowWriter) -> None:
        self.c, self.w, self.k = c, c.w, c.small("kept")
        self.dtypes = (*c.problem.dtypes.fields[:-1], np.int32)
        self.arrays = [c.w.temporary("tree", dtype, (2 * _MAX_K,)) for dtype in self.dtypes]

    def node(self, v: Expr) -> Candidate:
        """Its leaf stands in the place of ``found``."""
        return Candidate.of([array[v] for array in self.arrays], self.c.problem.site.comparator.n_keys)

    def _beats(self, a: Expr, b: Expr) -> Expr:
        return self.c.problem.beats(self.w, self.node(a), self.node(b))

    def plant(self, at: Bindings, first: Expr) -> None:
        w, k = self.w, self.k
        with w.loop("leaf", k) as leaf:
            w.assign_all(self.node(k + leaf).fields, (*self.c.read(at, first + leaf).fields[:-1], k + leaf))
        with w.loop("inner", k - 1) as inner:
            left = w.small("left", 2 * (k - 1 - inner))
            worse = w.small("worse", left + self._beats(left, left + 1))
            w.assign_all(self.node(k - 1 - inner).fields, self.node(worse).fields)

    def replace_root(self, new: Candidate) -> None:
        """Put *new* into the root's leaf, and carry the worse of each pair up."""
        w, depth = self.w, self.c.small("depth")
        v = w.let("v", self.node(1).found, np.int32)
        w.assign_all(self.node(v).fields, (*new.fields[:-1], v))
        worse = w.let("worse", v, np.int32)
        with w.loop("level", depth + (v >> depth + 1), ROLLED):
            other = w.small("other", p.BitwiseXor((v, 1)))
            w.assign(worse, self.c.pick(self._beats(worse, other), other, worse))
            w.assign(v, v >> 1)
            w.assign_all(self.node(v).fields, self.node(worse).fields)
