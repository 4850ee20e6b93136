"""The best k of a long row, by one work-group of a GPU.

The group deals a list of elements out to some *slots*, and keeps the best of each. It finds a *bar* that k of those
exceed, reads the list again, and keeps in local memory what exceeds the bar. That is seldom much more than k, and is
sorted. The list is the whole row, or else the leaders of its classes and then the members of the classes that passed.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace

import loopy as lp
import numpy as np
import pymbolic.primitives as p

from argred.codegen import AddTo, LeaveIf
from argred.dtypes import element_type
from argred.ir.expressions import Expr, all_of, cast, choose, less, maximum, minimum, negate
from argred.schedules.arithmetic import bits_for, ceil_div, clamp, log2_ceil, quotient, shift_left
from argred.schedules.family.base import KernelConfig, RowKernel, RowSource, RowWriter
from argred.schedules.family.scores import ITEMS_PER_UNIT, Score, ScoreFields, Scores, entry, exceeds, reserve
from argred.schedules.family.sorting import LEADERS, MEMBERS, Listing
from argred.schedules.table import Machine
from argred.schedules.writer import ROLLED

_TIE_BITS = 32
_MOST_ENTRIES, _ENTRIES_PER_ITEM = 4096, 8  # in local memory
_WARP = 32  # the work-items that run as one
_SLOTS_PER_RESULT = 4  # then about 1.15 k elements exceed the bar


def _round_down(count: int) -> int:
    """To a power of two."""
    return 1 << max(count, 1).bit_length() - 1


def takes_values(source: RowSource) -> bool:
    """Are the leaders' values their keys? A sieve then reads those from ``tops``, and not from all over the row."""
    return source.value_dtype is not None and not element_type(source.value_dtype).is_time


@dataclass(frozen=True)
class Sieve(RowKernel):
    """Stores the best k of each row. It starts from a :class:`Listing` of ``ALL`` or of ``LEADERS``."""

    layout: ScoreFields
    capacity: int  # the scores that local memory holds

    @classmethod
    def suiting(
        cls, source: RowSource, config: KernelConfig, ranks: tuple[int, ...], rows: int, k: int, machine: Machine
    ) -> Sieve | None:
        """The kernel for such rows, whose keys have *ranks* of so many bits, if local memory has room for *k*."""
        layout = ScoreFields((*ranks, _TIE_BITS))
        room = (machine.local_bytes - 4 * (sum(layout.widths) + 8)) // (layout.itemsize + 3)
        # A small group spends the least on each row, so it is only as large as k needs, or as fills the device.
        to_fill = _round_down(max(machine.units * ITEMS_PER_UNIT // rows, _WARP))
        wanted = max(to_fill, (1 << bits_for(_SLOTS_PER_RESULT * k)) // _ENTRIES_PER_ITEM)
        capacity = min(_round_down(room), _MOST_ENTRIES, wanted * _ENTRIES_PER_ITEM)
        size = min(wanted, 2 * config.group_size, _round_down(machine.max_group_size))
        config = config._replace(tuning=replace(config.tuning, group_size=min(size, capacity)))
        self = cls(source, config, layout, capacity)
        return self if k <= self.most_kept else None

    @property
    def most_kept(self) -> int:
        """The largest k. It leaves room for new entries beside the best so far."""
        return self.capacity * 3 // 4

    def plan(self, rows: int, length: int, listing: Listing, k: int) -> dict[str, int]:
        """The scalar arguments."""
        slots = clamp(1 << bits_for(min(_SLOTS_PER_RESULT * k, listing.entries)), self.config.group_size, self.capacity)
        sizes = {"slots": slots, "enough": k + k // 16 + 3, "tie_bits": length.bit_length()}
        return {**listing._asdict(), **sizes, "kept": k, "groups": rows}

    def write(self, w: RowWriter) -> None:
        with w.grid("groups") as (row, item):
            scores, row = Scores(w, self.layout), w.size("row", row)
            group, elements = _Group(self, scores, w.small("item", item)), _Entries(scores, row, self.most_kept)
            group.fill_slots(elements)
            group.find_bar()
            with group.repeat("list"):
                are_leaders = w.let("are_leaders", elements.is_of(LEADERS), np.bool_)
                count = group.sift(elements, unsorted=choose(are_leaders, minimum(2 * group.k, self.most_kept), 1))
                with group.each("winner", choose(are_leaders, count, 0)) as e:
                    elements.note_winner(e, scores.position(entry(group.kept, e)))
                elements.turn_to_members(count)
                w.barrier()
                group.leave_if(negate(are_leaders))
            with group.each("place", group.k) as place:
                scores.store(elements.at, place, entry(group.kept, place), less(place, count))


class _Entries:
    """The elements of a row that a group goes through: all of them, the leaders, or the winning classes' members."""

    def __init__(self, scores: Scores, row: Expr, most_winners: int) -> None:
        self.w = w = scores.w
        self.scores, self.row, self.at, self.row_length = scores, row, w.row(row), scores.length
        self.mode, self.length = (w.let(name, w.scalar(name, np.int32), np.int32) for name in ("mode", "entries"))
        self.classes, self.members = (w.scalar(name, np.int32) for name in ("classes", "members"))
        self.winners, self.n_winners = w.shared_array("winners", np.int32, most_winners), w.let("won", 0, np.int32)

    def is_of(self, mode: int) -> Expr:
        return p.Comparison(self.mode, "==", mode)

    def note_winner(self, number: Expr, position: Expr) -> None:
        """The class of the leader at *position* may hold some of the best k."""
        self.w.assign(self.winners[number], position - quotient(position, self.classes, 32) * self.classes)

    def turn_to_members(self, n_winners: Expr) -> None:
        """First come the members of the winning classes, and then the elements that fit into no class."""
        length = self.row_length - (self.classes - minimum(n_winners, self.classes)) * self.members
        self.w.assign_all((self.mode, self.length, self.n_winners), (MEMBERS, length, n_winners))

    def read(self, batch: Score, count: int, first: Expr, step: int) -> None:
        """Fill *batch* with the scores of *count* entries that are *step* apart. Past the list's end they are 0."""
        w, positions = self.w, self.w.temporary("positions", np.int32, (count,))
        with w.loop("u", count, "unr_hint") as u:
            w.assign(positions[u], first + u * step)
        with w.when(self.is_of(MEMBERS), "are_members"), w.loop("u", count, "unr_hint") as u:
            w.assign(positions[u], self._position_of_member(positions[u]))
        with w.when(self.is_of(LEADERS), "are_leaders"), w.loop("u", count, "unr_hint") as u:
            slot = w.size("slot", self.row * self.classes + minimum(positions[u], self.classes - 1))
            number = w.small("number", w.array("listed", np.int32)[slot])
            exists = w.let("exists", all_of(less(positions[u], self.classes), w.is_position(number)), np.bool_)
            position = w.small("position", number * self.classes + positions[u])
            if takes_values(w.source):
                record = element_type(w.source.value_dtype)
                top = w.array("tops", record.storage)[slot]
                key = w.let("top", top if record.key == record.storage else cast(top, record.key), record.key)
                w.assign_all(entry(batch, u), self.scores.of([key], position, exists))
            else:
                w.assign(positions[u], choose(exists, position, self.row_length))
        is_unread = negate(self.is_of(LEADERS)) if takes_values(w.source) else True
        with w.when(is_unread, "is_unread"), w.loop("u", count, "unr_hint") as u:
            w.assign_all(entry(batch, u), self.scores.read(self.at, positions[u]))

    def _position_of_member(self, e: Expr) -> Expr:
        winners = self.w.small("winners", maximum(self.n_winners, 1))
        member = self.w.small("member", quotient(e, winners, 32))
        inside = self.w.small("inside", self.winners[e - member * winners] + member * self.classes)
        return choose(less(e, self.n_winners * self.members), inside, e + (self.row_length - self.length))


class _Group:
    """The steps of a sieve, as one work-item takes them. All work-items must take each."""

    def __init__(self, sieve: Sieve, scores: Scores, item: Expr) -> None:
        self.w = w = scores.w
        self.scores, self.item, self.layout = scores, item, sieve.layout
        self.size, self.batch, self.capacity = sieve.config.group_size, sieve.config.tuning.unroll, sieve.capacity
        self.k, self.slots = w.scalar("kept", np.int32), w.scalar("slots", np.int32)
        self.kept, self.bar = scores.shared("kept_scores", self.capacity), scores.let("bar", scores.zero)
        # Each probe has a counter of its own, and that of the entries only grows. This saves the barriers of a reset.
        n_probes = sum(self.layout.widths)
        self.counters = w.shared_array("counters", np.int32, n_probes + 1)
        self.offers, self.dropped = self.counters[n_probes], w.let("dropped", 0, np.int32)
        with self.each("counter", n_probes + 1) as counter:
            w.assign(self.counters[counter], 0)

    @contextmanager
    def each(self, name: str, count: Expr) -> Iterator[Expr]:
        """This work-item's share of ``range(count)``."""
        turns = (count + (self.size - 1) - self.item) >> bits_for(self.size)
        with self.w.loop(f"{name}_turn", turns, ROLLED) as turn:
            yield self.w.small(name, self.item + turn * self.size)

    def repeat(self, name: str) -> AbstractContextManager[Expr]:
        """A loop that :meth:`leave_if` ends, after its last barrier.

        PoCL copies the rest of a kernel for each way around a barrier, so loops that may not run take it minutes.
        """
        return self.w.loop(name, 1 << 30, ROLLED)

    def leave_if(self, condition: Expr) -> None:
        leave = self.w.function(LeaveIf("argred_leave_if"))
        self.w.emit(lp.CallInstruction, (), leave(self.w.let("leaves", choose(condition, 1, 0), np.int32)))

    @contextmanager
    def _walk(self, elements: _Entries, first: Expr, stops: Expr = False) -> Iterator[tuple[Expr, Score]]:
        """This work-item's entries from *first* on, with their scores. A whole batch is read before any is used."""
        w, stride, batch = self.w, self.size * self.batch, self.scores.private("batch", self.batch)
        with w.loop("turn", ceil_div(elements.length - first, stride, 32), ROLLED) as turn:
            start = w.small("start", first + turn * stride)
            elements.read(batch, self.batch, start, self.size)
            with w.loop("u", self.batch, "unr_hint") as u:
                yield start + u * self.size, entry(batch, u)
            if stops is not False:
                self.leave_if(stops)

    def fill_slots(self, elements: _Entries) -> None:
        """Put the best score of each slot into ``kept``. A slot belongs to one work-item."""
        w, scores = self.w, self.scores
        with self.each("slot", self.slots) as slot:
            w.assign_all(entry(self.kept, slot), scores.zero)
        with self._walk(elements, minimum(self.item, elements.length)) as (e, score):
            best = entry(self.kept, w.small("slot", p.BitwiseAnd((e, self.slots - 1))))
            scores.assign_if(exceeds(score, best), best, score)
        w.barrier()

    def find_bar(self) -> None:
        """Raise the bar bit by bit, until k of the slots or a few more exceed it. With fewer candidates it stays 0."""
        w, scores, enough = self.w, self.scores, self.w.scalar("enough", np.int32)
        bits = sum(self.layout.widths)
        steps = w.small("steps", bits - _TIE_BITS + w.scalar("tie_bits", np.int32))
        with self.repeat("step") as step:
            # The upper bits of the ties' field are 0, and get no step.
            bit = w.small("bit", choose(less(step, bits - _TIE_BITS), bits, steps) - 1 - step)
            probe = scores.let("probe", scores.with_bit(self.bar, bit))
            count = w.let("count", 0, np.int32)
            with self.each("slot", self.slots) as slot:
                w.assign(count, count + choose(exceeds(entry(self.kept, slot), probe), 1, 0))
            w.emit(lp.CallInstruction, (self.counters[step],), w.function(AddTo("argred_add"))(count), name="add")
            w.barrier()
            total = w.small("total", self.counters[step])
            scores.assign_if(less(self.k - 1, total), self.bar, probe)
            self.leave_if(p.LogicalOr((all_of(less(self.k - 1, total), less(total, enough)), less(steps, step + 2))))

    def sift(self, elements: _Entries, unsorted: Expr) -> Expr:
        """Put what exceeds the bar into ``kept``. If that is more than *unsorted*, sort it and keep k. Gives the count.

        When local memory is full, each work-item notes where it is. The best k then set a higher bar for the rest.
        """
        w, scores, length, counter, dropped = self.w, self.scores, elements.length, self.offers, self.dropped
        resume = w.let("resume", minimum(self.item, length), np.int32)
        with self.repeat("round"):
            first = w.let("first", resume, np.int32)
            w.assign(resume, length)
            with self._walk(elements, first, less(resume, length)) as (e, score), w.when(exceeds(score, self.bar)):
                place = w.small("place", reserve(w, counter, 1) - dropped)
                w.assign(resume, choose(all_of(less(self.capacity - 1, place), less(e, resume)), e, resume))
                with w.when(less(place, self.capacity), "has_room"):
                    w.assign_all(entry(self.kept, place), score)
            w.barrier()
            offered = w.small("offered", counter - dropped)
            to_sort = w.small("to_sort", choose(less(unsorted, offered), minimum(offered, self.capacity), 0))
            self._sort(to_sort)
            is_cut = less(self.k, to_sort)
            scores.assign_if(is_cut, self.bar, scores.just_below(entry(self.kept, self.k - 1)))
            count = w.small("count", choose(is_cut, self.k, offered))
            w.assign(dropped, dropped + offered - count)
            self.leave_if(less(offered, self.capacity + 1))
        w.assign(dropped, dropped + count)
        return count

    def _sort(self, count: Expr) -> None:
        """Sort the first *count* of ``kept`` by a bitonic network.

        The first step of each merge mirrors one run, so every pair puts its better entry first. Entries past the end
        would thus never move, and need not exist.
        """
        w, scores = self.w, self.scores
        padded = w.small("padded", shift_left(1, log2_ceil(count, self.capacity)))
        run, distance = w.let("run", 1, np.int32), w.let("distance", 1, np.int32)
        with self.repeat("step"):
            flip = w.small("flip", choose(less(distance, run), distance, 2 * run - 1))
            with self.each("pair", padded >> 1) as pair:
                low = w.small("low", 2 * pair - p.BitwiseAnd((pair, distance - 1)))
                high = w.small("high", p.BitwiseXor((low, flip)))
                with w.when(less(high, count), "is_pair"):
                    a, b = (scores.let("entry", entry(self.kept, place)) for place in (low, high))
                    with w.when(exceeds(b, a), "is_reversed"):
                        w.assign_all((*entry(self.kept, low), *entry(self.kept, high)), (*b, *a))
            w.assign(run, choose(less(1, distance), run, 2 * run))
            w.assign(distance, choose(less(1, distance), distance >> 1, run))
            w.barrier()
            self.leave_if(less(padded, 2 * run))
