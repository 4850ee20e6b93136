"""The tables of groups on a GPU, where many work-items share one.

Each swaps its offset in atomically, for as long as its element beats the one that it finds there. The ordering is
total, so the last one left does not depend on who came when.

If local memory has a word for each group, few elements get that far. That word is a *bar*: the greatest coarse rank
that is known in the group, below which nothing can win. The first bars come from a sample of the row.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import loopy as lp
import numpy as np
import pymbolic.primitives as p

from argred.codegen import CompareAndSwap, Glance, LeaveIf, RaiseTo
from argred.ir.expressions import Converted, Expr, all_of, choose, less, maximum, minimum, negate
from argred.ordering import Candidate
from argred.schedules.arithmetic import quotient, shift_left
from argred.schedules.family.base import RowWriter
from argred.schedules.family.group_tables import LONGEST_PART, Tables
from argred.schedules.family.scores import count_bits, rank_of
from argred.schedules.teams import Team
from argred.schedules.writer import ROLLED

CLEARED = 8  # entries, by one work-item of a GPU
_LONGEST_BATCH = 16  # each element has a bit in an int32
_LOWEST = p.Sum((-(2**31) + 1, -1))  # C has no literal for the least int32


class GpuTables(Tables):
    """They hold no keys: those are read again from the row."""

    def __init__(self, w: RowWriter, id_dtype: np.dtype, n_bars: int) -> None:
        super().__init__(w, id_dtype)
        self.n_bars, self.size, self.batch = n_bars, w.config.group_size, min(w.config.per_item, _LONGEST_BATCH)

    def fill(self) -> None:
        self._clear()
        self.w.global_barrier()
        if self.n_bars:
            self._sample()
            self.w.global_barrier()
        self._offer_all()

    def _clear(self) -> None:
        w, size = self.w, self.w.config.group_size
        with w.grid("clears") as (group, item), w.loop("u", CLEARED, "unr_hint") as u:
            entry = w.size("entry", (w.size("group", group) * CLEARED + u) * size + item)
            w.assign(self.held[entry], -1, predicates=frozenset([less(entry, self.parts * self.pitch)]))
            if self.n_bars:
                w.assign(w.array("bars", np.int32)[entry], _LOWEST, predicates=frozenset([less(entry, self.pitch)]))

    def _share(self, group: Expr) -> tuple[Expr, Expr]:
        """The start and the length of a work-group's run of elements. So in sorted data, few change an entry."""
        w, length = self.w, self.w.scalar("share_length")
        first = w.size("first", group * length)
        return first, w.small("count", maximum(minimum(length, w.length - first), 0))

    def _sample(self) -> None:
        """Raise ``bars`` to the ranks at the start of each share."""
        w = self.w
        with w.grid("groups") as (group, item):
            first, count = self._share(group)
            count = w.small("sampled", minimum(count, w.scalar("sample_length")))
            with w.interleaved("step", count, w.small("item", item), self.size * self.batch, 32) as step:
                start, end = w.position("start", first + step), w.position("end", first + count)
                self._screen(w.array("bars", np.int32), start, end)

    def _offer_all(self) -> None:
        w, shares = self.w, self.w.scalar("shares")
        with w.grid("groups") as (group, item):
            part = w.size("part", quotient(group, shares))
            table = w.size("table", self.table_of(part))
            origin = w.position("origin", part * shares * w.scalar("share_length"))
            (first, count), item = self._share(group), w.small("item", item)
            with self._each_offered(first, count, item) as step:
                position = w.position("position", first + step)
                (number, is_group), new = self.group_of(position), w.read(self.at, position)
                with w.when(is_group, "has_group"):
                    self._swap_in(self.held[w.size("entry", table + number)], origin, new)

    @contextmanager
    def _each_offered(self, first: Expr, count: Expr, item: Expr) -> Iterator[Expr]:
        """A loop over this work-item's elements, but for those below a bar. It yields their offset from *first*."""
        if not self.n_bars:
            with self.w.interleaved("step", count, item, self.size, 32) as step:
                yield step
            return
        w, bars = self.w, self.w.shared_array("own_bars", np.int32, self.n_bars)
        with w.interleaved("number", w.small("n_bars", self.n_groups), item, self.size, 32) as number:
            w.assign(bars[number], w.array("bars", np.int32)[number])
        w.barrier()
        with w.interleaved("step", count, item, self.size * self.batch, 32) as step:
            passed = self._screen(bars, w.position("start", first + step), w.position("end", first + count))
            with _each_bit(w, passed) as u:
                yield step + u * self.size

    def _coarse_rank(self, new: Candidate) -> Expr:
        """An int32 that is no less for the better element. What is no candidate has the lowest."""
        w, key, dtype = self.w, new.value, self.problem.dtypes.value
        if w.comparator.less:
            return w.let("coarse", choose(new.found, 0, _LOWEST), np.int32)
        if dtype.itemsize > 4:
            key, dtype = w.let("rounded", key, np.float32), np.dtype(np.float32)
        rank = Converted(np.int32, p.BitwiseXor((rank_of(w, key, dtype), np.uint32(1 << 31))))
        return w.let("coarse", choose(new.found, rank, _LOWEST), np.int32)

    def _glance(self, place: Expr) -> Expr:
        return self.w.let("seen", self.w.function(Glance("argred_glance"))(place), np.int32)

    def _raise(self, place: Expr, rank: Expr, condition: Expr) -> None:
        w = self.w
        with w.when(condition, "raises"):
            w.emit(lp.CallInstruction, (place,), w.function(RaiseTo("argred_raise"))(rank), name="raise")

    def _screen(self, bars: Expr, start: Expr, end: Expr) -> Expr:
        """Raise the *bars* to a batch of elements. Gives a bit for each that is as high as its bar afterwards."""
        w, batch = self.w, self.batch  # each step has a loop of its own, so that its reads are in flight together
        numbers, ranks = (w.temporary(name, np.int32, (batch,)) for name in ("numbers", "ranks"))
        seen, passed = w.temporary("seen_bars", np.int32, (batch,)), w.let("passed", 0, np.int32)
        with w.loop("u", batch, "unr_hint") as u:
            position = w.position("position", start + u * w.config.group_size)
            inside = w.position("inside", minimum(position, end - 1))
            (number, is_group), new = self.group_of(inside), w.read(self.at, inside)
            w.assign(numbers[u], choose(all_of(is_group, less(position, end)), number, -1))
            w.assign(ranks[u], self._coarse_rank(new))
        with w.loop("u", batch, "unr_hint") as u:
            w.assign(seen[u], self._glance(bars[maximum(numbers[u], 0)]))
        with w.loop("u", batch, "unr_hint") as u:
            self._raise(bars[numbers[u]], ranks[u], all_of(less(-1, numbers[u]), less(seen[u], ranks[u])))
        with w.loop("u", batch, "unr_hint") as u:
            again = frozenset([w.let("again", all_of(less(-1, numbers[u]), less(seen[u], ranks[u])), np.bool_)])
            w.assign(seen[u], w.function(Glance("argred_glance"))(bars[numbers[u]]), predicates=again)
        with w.loop("u", batch, "unr_hint") as u:
            reaches = all_of(less(-1, numbers[u]), negate(less(ranks[u], seen[u])))
            w.assign(passed, passed + choose(reaches, shift_left(1, w.small("bit", u)), 0))
        return passed

    def _swap_in(self, entry: Expr, origin: Expr, new: Candidate) -> None:
        """A swap fails only if a better element has come in meanwhile, so the part's length bounds the attempts."""
        w = self.w
        mine = w.small("mine", choose(new.found, new.indices[0] - origin, self.no_candidate))
        seen, wins = self._glance(entry), w.temporary("wins", np.int32)

        def compete(is_open: Expr) -> None:
            w.assign(wins, choose(all_of(is_open, less(seen, 0), p.Comparison(seen, "!=", mine)), 1, 0))
            with w.when(all_of(is_open, less(-1, seen), new.found), "has_rival"):
                w.assign(wins, self.problem.beats(w, new, w.read(self.at, origin + seen)))

        compete(True)
        with w.loop("attempt", choose(less(0, wins), LONGEST_PART + 2, 0), ROLLED):
            expected, swap = w.let("expected", seen, np.int32), w.function(CompareAndSwap("argred_compare_and_swap"))
            w.emit(lp.CallInstruction, (entry, seen), swap(expected, mine), name="swap")
            compete(p.Comparison(seen, "!=", expected))
            w.emit(lp.CallInstruction, (), w.function(LeaveIf("argred_leave_if"))(1 - wins), name="leave")

    def merge(self) -> None:
        """A team takes a group, and its workers share the tables."""
        w = self.w
        with w.grid("merges") as (group, item):
            team = Team.join(w, w.config.group_size, item, w.scalar("team_bits", np.int32), rows_first=True)
            number, best = (
                w.size("number", shift_left(w.size("group", group), team.row_bits) + team.slot),
                self.problem.start(w),
            )
            parts = w.small("n_parts", choose(less(number, self.n_groups), self.parts, 0))
            with w.interleaved("part", parts, team.worker, w.small("team", shift_left(1, team.bits)), 32) as part:
                origin = part * w.scalar("shares") * w.scalar("share_length")
                offset = w.position("held_offset", self.held[w.size("entry", self.table_of(part) + number)])
                position = w.position("held_position", origin + offset)
                with w.when(less(-1, offset), "is_held"):
                    self.problem.keep_better(w, best, w.read(self.at, position), ascending=True)
            team.combine(w, self.problem, best)
            with w.when(all_of(less(number, self.n_groups), less(team.worker, 1)), "is_leader"):
                self.store(number, best)


@contextmanager
def _each_bit(w: RowWriter, bits: Expr) -> Iterator[Expr]:
    """A loop over the numbers of the set bits in a positive int32 variable, which it clears."""
    with w.loop("turn", count_bits(w, bits), ROLLED):
        lowest = w.let("lowest", p.BitwiseAnd((bits, -bits)), np.int32)
        w.assign(bits, bits - lowest)
        yield count_bits(w, lowest - 1)
