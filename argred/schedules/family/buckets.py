"""Scores in a work-group's local memory: a bar that k of them exceed, and their order.

Both come from a sample of the scores, the *splitters*, which cut the rest into buckets. No two candidates have the same
score, so the buckets are small whatever the values are. A few scores are put in order by counting the better ones.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pymbolic.primitives as p

from argred.ir.expressions import Expr, all_of, choose, less, maximum, minimum
from argred.schedules.arithmetic import bits_for, ceil_div, clamp, log2_ceil, quotient, shift_left
from argred.schedules.family.scores import Score, ScoreFields, Scores, add_to, count_bits, entry, exceeds, reserve
from argred.schedules.writer import ROLLED

_FEW_BITS = 6  # up to 2**6 scores are one bucket
_STEP = 8  # the scores that are compared at once, and the most that a work-item holds in registers
_BLOCK_BITS = 4  # the sizes of 2**4 buckets are added up first
_GOLDEN, _UNIT_BITS = 633, 10  # 0.618 in fixed point. Its multiples have no period that data could share


def _most_bits(capacity: int) -> int:
    """The base-2 logarithm of the greatest number of buckets."""
    return clamp(bits_for(capacity) - 3, 1, 2 * _BLOCK_BITS)


def bucket_bytes(layout: ScoreFields, capacity: int) -> int:
    """The local memory for so many scores and their buckets."""
    return (capacity + 2 * _STEP) * layout.itemsize + (layout.itemsize + 6 << _most_bits(capacity))


class Buckets:
    """The steps as one of *size* work-items takes them. All must take each, after a barrier.

    The splitters lie as a binary tree, in which node ``n`` has the children ``2*n`` and ``2*n + 1``. In a sorted list,
    all that one step of a search can reach would be in the same bank.
    """

    def __init__(self, scores: Scores, item: Expr, size: int, capacity: int) -> None:
        self.w = w = scores.w
        self.scores, self.item, self.size, self.capacity = scores, item, size, capacity
        self.most_bits = min(_most_bits(capacity), bits_for(size))
        self.tag = "unr_hint" if capacity // size <= _STEP else ROLLED  # of a loop over a work-item's scores
        self.room = 1 << self.most_bits
        self.kept, self.tree = scores.shared("kept_scores", capacity + _STEP), scores.shared("tree", self.room + _STEP)
        self.counts = w.shared_array("counts", np.int32, self.room)
        self.sums = w.shared_array("sums", np.int16, self.room)

    @contextmanager
    def each(self, name: str, count: Expr) -> Iterator[Expr]:
        """This work-item's share of ``range(count)``."""
        turns = (count + (self.size - 1) - self.item) >> bits_for(self.size)
        with self.w.loop(f"{name}_turn", turns, ROLLED) as turn:
            yield self.w.small(name, self.item + turn * self.size)

    def bar(self, count: Expr, k: Expr, bits: Expr) -> Score:
        """What *k* of the first *count* scores exceed, and few more. It is 0 if the sample has no such score."""
        w, scores, bits = self.w, self.scores, self.w.small("bar_bits", minimum(bits, self.most_bits))
        self._plant_tree(count, bits)
        with self.each("e", count) as e:
            add_to(w, self.counts[self._bucket_of(e, bits)], 1)
        self._add_up(bits)
        bucket, step = w.let("bucket", 0, np.int32), w.let("step", shift_left(1, bits), np.int32)
        with w.loop("probe", bits, ROLLED):
            w.assign(step, step >> 1)
            w.assign(bucket, bucket + choose(less(self.counts[bucket + step - 1], k), step, 0))
        last, bar = scores.let("last", entry(self.tree, self._node_of(bucket, bits))), scores.let("bar", scores.zero)
        scores.assign_if(exceeds(last, scores.zero), bar, scores.just_below(last))
        return bar

    def sort(self, count: Expr, k: Expr) -> None:
        """Put the best *k* of the first *count* scores in front, best first. Those scores must be candidates'."""
        w, bits = self.w, self.w.let("bucket_bits", 0, np.int32)
        with w.when(less(1 << _FEW_BITS, count), "are_many"):
            w.assign(bits, minimum(quotient(2 * log2_ceil(count, self.capacity), 3, 32), self.most_bits))
        spread = w.small("spread", choose(less(0, bits), count, 0))
        places = w.temporary("places", np.int32, (self.capacity // self.size,))
        with w.loop("u", self.capacity // self.size, self.tag) as u:
            w.assign(places[u], 0)
        with self.each("pad", choose(less(0, count), _STEP, 0)) as pad:
            w.assign_all(entry(self.kept, count + pad), self.scores.zero)

        self._plant_tree(count, bits)
        with self.each("e", spread) as e:
            bucket = self._bucket_of(e, bits)
            self._note(places, e, shift_left(reserve(w, self.counts[bucket], 1), self.most_bits) + bucket)
        self._add_up(bits)
        with self._each_held(spread) as (u, _):
            bucket = w.small("bucket", p.BitwiseAnd((places[u], self.room - 1)))
            w.assign(places[u], self._start_of(bucket) + (places[u] >> self.most_bits))
        self._move(spread, places, self.capacity)

        with self.each("e", count) as e:  # now neighbours are in the same bucket, and read the same scores
            bucket = self._bucket_of(e, bits)
            start, end = self._start_of(bucket), choose(less(0, bits), self.counts[bucket], count)
            size = w.small("size", choose(less(start, k), end - start, 0))
            self._note(places, e, start + self._count_better(self.kept, start, size, entry(self.kept, e)))
        self._move(count, places, k)

    def _count_better(self, arrays: Score, first: Expr, count: Expr, score: Score) -> Expr:
        """How many of *count* entries from *first* on exceed *score*. The few behind them must not."""
        w = self.w
        better, score = w.let("better", 0, np.int32), self.scores.let("score", score)
        with w.loop("turn", ceil_div(count, _STEP, 32), ROLLED) as turn, w.loop("u", _STEP, "unr_hint") as u:
            w.assign(better, better + choose(exceeds(entry(arrays, first + turn * _STEP + u), score), 1, 0))
        return better

    def _node_of(self, number: Expr, bits: Expr) -> Expr:
        """Of the splitter that ends the bucket with this *number*. The last bucket has the node 0, which holds 0."""
        w, place = self.w, self.w.small("place", number + 1)
        height = count_bits(w, p.BitwiseAnd((place, -place)) - 1)
        buckets = w.small("buckets", shift_left(1, bits))
        return w.small("node", choose(less(place, buckets), place + buckets >> height + 1, 0))

    def _plant_tree(self, count: Expr, bits: Expr) -> None:
        """Take ``2**bits - 1`` splitters from the first *count* scores, and empty the buckets."""
        w, scores, item = self.w, self.scores, self.item
        buckets, own = w.small("buckets", shift_left(1, bits)), scores.let("splitter", scores.zero)
        has_splitter = less(item, buckets - 1)
        with w.when(has_splitter, "has_splitter"):
            jitter = p.BitwiseAnd((item * _GOLDEN, (1 << _UNIT_BITS) - 1)) * (count >> bits) >> _UNIT_BITS
            w.assign_all(own, entry(self.kept, w.small("sampled", (item * count >> bits) + jitter)))
            w.assign_all(entry(self.tree, item), own)
        with self.each("pad", _STEP + 1) as pad:
            w.assign_all(entry(self.tree, buckets - 1 + pad), scores.zero)
        w.assign(self.counts[item], 0, predicates=frozenset([less(item, buckets)]))
        w.barrier()

        # All work-items share the counting of the better splitters. Those that are 0 draw their places from the end.
        share = w.small("share", maximum(shift_left(1, 2 * bits) >> bits_for(self.size), _STEP))
        number, first = w.small("number", p.BitwiseAnd((item, buckets - 1))), w.small("first", (item >> bits) * share)
        with w.when(all_of(less(number, buckets - 1), less(first, buckets)), "counts"):
            add_to(w, self.counts[number], self._count_better(self.tree, first, share, entry(self.tree, number)))
        drawn = w.let("drawn", 0, np.int32)
        with w.when(all_of(has_splitter, choose(exceeds(own, scores.zero), False, True)), "is_empty"):
            w.assign(drawn, reserve(w, self.counts[buckets - 1], 1))
        w.barrier()

        with w.when(less(item, buckets), "has_bucket"):
            place = w.small("place", choose(has_splitter, self.counts[item] + drawn, item))
            w.assign_all((*entry(self.tree, self._node_of(place, bits)), self.counts[item]), (*own, 0))
        w.barrier()

    def _bucket_of(self, e: Expr, bits: Expr) -> Expr:
        """Of the score with the number *e*. A splitter is the last of its bucket."""
        w = self.w
        node, score = w.let("node", 1, np.int32), self.scores.let("score", entry(self.kept, e))
        with w.loop("level", bits, ROLLED):
            w.assign(node, 2 * node + choose(exceeds(entry(self.tree, node), score), 1, 0))
        return w.small("bucket", node - shift_left(1, bits))

    def _add_up(self, bits: Expr) -> None:
        """Turn the ``counts`` of the buckets into their ends."""
        w, item, block = self.w, self.item, min(1 << _BLOCK_BITS, self.room)
        total, is_bucket = w.let("total", 0, np.int32), all_of(less(0, bits), less(item, shift_left(1, bits)))
        w.barrier()
        with w.when(is_bucket, "is_bucket"):
            with w.loop("u", block, "unr_hint") as u:
                number = w.small("number", p.BitwiseAnd((item, -block)) + u)
                w.assign(total, total + choose(less(item, number), 0, self.counts[number]))
            w.assign(self.sums[item], total)
        w.barrier()
        with w.when(is_bucket, "is_bucket"):
            with w.loop("u", self.room // block, "unr_hint") as u:
                number = w.small("number", u * block + block - 1)
                w.assign(total, total + choose(less(number, item), self.sums[number], 0))
            w.assign(self.counts[item], total)
        w.barrier()

    def _start_of(self, bucket: Expr) -> Expr:
        return self.w.small("start", choose(less(0, bucket), self.counts[maximum(bucket - 1, 0)], 0))

    @contextmanager
    def _each_held(self, count: Expr) -> Iterator[tuple[Expr, Expr]]:
        """Like :meth:`each`, but also with the turn, by which a work-item can index its registers."""
        w, turns = self.w, self.capacity // self.size
        with w.when(less(self.item, count), "holds_any"), w.loop("u", turns, self.tag) as u:
            e = w.small("e", self.item + u * self.size)
            with w.when(less(e, count), "is_held"):
                yield u, e

    def _note(self, places: Expr, e: Expr, place: Expr) -> None:
        """Keep the *place* of the work-item's score *e*. A register cannot be chosen by a variable."""
        w, turns = self.w, self.capacity // self.size
        turn, place = w.small("turn", e >> bits_for(self.size)), w.small("place", place)
        if turns > _STEP:
            w.assign(places[turn], place)
            return
        with w.loop("u", turns, "unr_hint") as u:
            w.assign(places[u], choose(p.Comparison(turn, "==", u), place, places[u]))

    def _move(self, count: Expr, places: Expr, limit: Expr) -> None:
        """Put each of the first *count* scores in its place, if that is below *limit*."""
        w, held = self.w, self.scores.private("held", self.capacity // self.size)
        with w.loop("u", self.capacity // self.size, self.tag) as u:  # else a compiler keeps these registers for good
            w.assign_all(entry(held, u), self.scores.zero)
        with self._each_held(count) as (u, e):
            w.assign_all(entry(held, u), entry(self.kept, e))
        w.barrier()
        with self._each_held(count) as (u, _), w.when(less(places[u], limit), "is_kept"):
            w.assign_all(entry(self.kept, places[u]), entry(held, u))
        w.barrier()
