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

from argred.codegen import LeaveIf
from argred.dtypes import element_type
from argred.ir.expressions import Expr, all_of, cast, choose, less, maximum, minimum, negate
from argred.schedules.arithmetic import bits_for, ceil_div, clamp, power_up_to, quotient, shift_left
from argred.schedules.family.base import SPARE_BYTES, KernelConfig, RowKernel, RowSource, RowWriter
from argred.schedules.family.buckets import Buckets, bucket_bytes
from argred.schedules.family.scores import ITEMS_PER_UNIT, Score, ScoreFields, Scores, entry, exceeds, reserve
from argred.schedules.family.sorting import LEADERS, MEMBERS, Listing
from argred.schedules.table import Machine
from argred.schedules.writer import ROLLED

_TIE_BITS = 32
_MOST_ENTRIES, _ENTRIES_PER_ITEM = 4096, 8  # in local memory
_WARP = 32  # the work-items that run as one
_LEAST_BAR_BITS = 5  # the bar is one of 2**5 - 1 or more of the slots
_SLOTS_PER_RESULT = 4  # then about 1.15 k elements exceed the bar


def takes_values(source: RowSource) -> bool:
    """Are the leaders' values their keys? A sieve then reads those from ``tops``, and not from all over the row."""
    return source.value_dtype is not None and not element_type(source.value_dtype).is_time


@dataclass(frozen=True)
class Sieve(RowKernel):
    """Stores the best k of each row. It starts from a :class:`Listing` of ``ALL`` or of ``LEADERS``."""

    layout: ScoreFields
    capacity: int  # the scores that local memory holds
    resumes: bool = False  # does it go on behind ``done`` results that are there already?

    @classmethod
    def suiting(
        cls, source: RowSource, config: KernelConfig, ranks: tuple[int, ...], shape: tuple[int, int], k: int,
        machine: Machine,
    ) -> Sieve:  # fmt: skip
        """The kernel for rows of this *shape*, whose keys have *ranks* of so many bits. It may keep fewer than *k*."""
        layout = ScoreFields((*ranks, _TIE_BITS))
        room = _MOST_ENTRIES
        while room > 1 and bucket_bytes(layout, room) + 3 * room + SPARE_BYTES > machine.local_bytes:
            room //= 2
        # A small group spends the least on each row, so it is only as large as k needs, or as fills the device.
        to_fill = power_up_to(max(machine.units * ITEMS_PER_UNIT // shape[0], _WARP))
        wanted = max(to_fill, (1 << bits_for(_SLOTS_PER_RESULT * k)) // _ENTRIES_PER_ITEM)
        capacity = min(room, wanted * _ENTRIES_PER_ITEM)
        size = min(wanted, 2 * config.group_size, power_up_to(machine.max_group_size))
        config = config._replace(tuning=replace(config.tuning, group_size=min(size, capacity)))
        return cls(source, config, layout, capacity)

    @property
    def most_kept(self) -> int:
        """The largest k of one launch. It leaves room for new entries beside the best so far."""
        return self.capacity * 3 // 4

    def launches(self, k: int) -> int:
        """For the best *k*. Of several, each takes so few that local memory seldom fills up."""
        return 1 if k <= self.most_kept else ceil_div(k, max(self.capacity * 9 // 16, 1))

    @property
    def slack(self) -> int:
        """How far it may read past the last row's leaders, which makes for simple addresses."""
        return self.config.group_size * self.config.tuning.unroll

    def plan(self, rows: int, listing: Listing, k: int, done: int) -> dict[str, int]:
        """The scalar arguments."""
        size, (member_step, class_step) = self.config.group_size, listing.steps
        slots = clamp(1 << bits_for(min(_SLOTS_PER_RESULT * k, listing.entries)), size, self.capacity)
        return {
            **listing._asdict(), "member_step": member_step, "class_step": class_step,
            "piece_bits": bits_for(min(listing.members, _WARP)) if listing.runs else 0,
            "slots": slots, "bar_bits": max(bits_for(size) - 3, bits_for(slots) - 5, _LEAST_BAR_BITS),
            "kept": k, "done": done, "groups": rows,
        }  # fmt: skip

    def write(self, w: RowWriter) -> None:
        with w.grid("groups") as (row, item):
            scores, row = Scores(w, self.layout), w.size("row", row)
            group, elements = _Group(self, scores, w.small("item", item)), _Entries(scores, row, self.most_kept)
            done = w.scalar("done", np.int32) if self.resumes else 0
            if self.resumes:
                elements.leave_out(done)
            group.find_bar(elements)
            with group.repeat("list"):
                are_leaders = w.let("are_leaders", elements.is_of(LEADERS), np.bool_)
                count = group.sift(elements, unsorted=choose(are_leaders, minimum(2 * group.k, self.most_kept), 1))
                with group.each("winner", choose(are_leaders, count, 0)) as e:
                    elements.note_winner(e, scores.position(entry(group.kept, e)))
                elements.turn_to_members(count)
                w.barrier()
                group.leave_if(negate(are_leaders))
            with group.each("place", group.k) as place:
                scores.store(elements.at, done + place, entry(group.kept, place), less(place, count))


class _Entries:
    """The elements of a row that a group goes through: all of them, the leaders, or the winning classes' members."""

    def __init__(self, scores: Scores, row: Expr, most_winners: int) -> None:
        self.w = w = scores.w
        self.scores, self.row, self.at, self.row_length = scores, row, w.row(row), scores.length
        self.mode, self.length = (w.let(name, w.scalar(name, np.int32), np.int32) for name in ("mode", "entries"))
        self.classes, self.members = (w.scalar(name, np.int32) for name in ("classes", "members"))
        self.class_step, self.member_step = (w.scalar(name, np.int32) for name in ("class_step", "member_step"))
        self.ceiling: Score | None = None
        self.winners, self.n_winners = w.shared_array("winners", np.int32, most_winners), w.let("won", 0, np.int32)

    def is_of(self, mode: int) -> Expr:
        return p.Comparison(self.mode, "==", mode)

    def leave_out(self, done: Expr) -> None:
        """From now on, the best *done* elements count as none. They are among the results."""
        w = self.w
        position = w.small("position", w.result("index", np.int64, self.at, done - 1))
        self.ceiling = self.scores.read(self.at, choose(w.is_position(position), position, self.row_length))

    def note_winner(self, number: Expr, position: Expr) -> None:
        """The class of the leader at *position* may hold some of the best k. It is noted by its first member."""
        in_run = p.BitwiseAnd((position, -self.members))
        spread = position - quotient(position, self.classes, 32) * self.classes
        self.w.assign(self.winners[number], choose(less(1, self.class_step), in_run, spread))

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
            slot = w.size("first_slot", self.row * self.classes + first) + u * step  # perhaps in the slack
            number = w.small("number", w.array("listed", np.int32)[slot])
            exists = w.let("exists", all_of(less(positions[u], self.classes), w.is_position(number)), np.bool_)
            w.assign(number, choose(exists, number, 0))
            position = w.small(
                "position", number * self.member_step + minimum(positions[u], self.classes) * self.class_step
            )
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
        if self.ceiling:
            with w.loop("u", count, "unr_hint") as u:
                self.scores.assign_if(negate(exceeds(self.ceiling, entry(batch, u))), entry(batch, u), self.scores.zero)

    def _position_of_member(self, e: Expr) -> Expr:
        """The list has a piece of each class, and then the next. So any start of it is a fair sample of sorted data."""
        w, bits = self.w, self.w.scalar("piece_bits", np.int32)
        winners, piece = w.small("winners", maximum(self.n_winners, 1)), w.small("piece", e >> bits)
        turn = w.small("turn", quotient(piece, winners, 32))
        member = w.small("member", e - shift_left(piece - turn, bits))
        inside = w.small("inside", self.winners[piece - turn * winners] + member * self.member_step)
        return choose(less(e, self.n_winners * self.members), inside, e + (self.row_length - self.length))


class _Group:
    """The steps of a sieve, as one work-item takes them. All work-items must take each."""

    def __init__(self, sieve: Sieve, scores: Scores, item: Expr) -> None:
        self.w = w = scores.w
        self.scores, self.item = scores, item
        self.size, self.batch, self.capacity = sieve.config.group_size, sieve.config.tuning.unroll, sieve.capacity
        self.k, self.slots = w.scalar("kept", np.int32), w.scalar("slots", np.int32)
        self.buckets, self.bar = Buckets(scores, item, self.size, self.capacity), scores.let("bar", scores.zero)
        self.kept, self.each = self.buckets.kept, self.buckets.each
        # The counter of the entries only grows. This saves the barriers of a reset.
        self.offers, self.dropped = w.shared_array("offers", np.int32, 1)[0], w.let("dropped", 0, np.int32)
        w.assign(self.offers, 0, predicates=frozenset([less(item, 1)]))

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
        """This work-item's entries from *first* on, in batches. It yields a batch's first number, and its scores."""
        w, stride, batch = self.w, self.size * self.batch, self.scores.private("batch", self.batch)
        with w.loop("turn", ceil_div(elements.length - first, stride, 32), ROLLED) as turn:
            start = w.small("start", first + turn * stride)
            elements.read(batch, self.batch, start, self.size)
            yield start, batch
            if stops is not False:
                self.leave_if(stops)

    def find_bar(self, elements: _Entries) -> None:
        """Put the best score of each slot, which belongs to one work-item, into ``kept``, and find their bar."""
        w, scores = self.w, self.scores
        with self.each("slot", self.slots) as slot:
            w.assign_all(entry(self.kept, slot), scores.zero)
        first = minimum(self.item, elements.length)
        with self._walk(elements, first) as (start, batch), w.loop("u", self.batch, "unr_hint") as u:
            best = entry(self.kept, w.small("slot", p.BitwiseAnd((start + u * self.size, self.slots - 1))))
            scores.assign_if(exceeds(entry(batch, u), best), best, entry(batch, u))
        w.barrier()
        w.assign_all(self.bar, self.buckets.bar(self.slots, self.k, w.scalar("bar_bits", np.int32)))

    def _offer(self, start: Expr, batch: Score, resume: Expr) -> None:
        """Append what exceeds the bar in a *batch*, and lower *resume* to the first entry that finds no room."""
        w, count = self.w, self.w.let("passed", 0, np.int32)
        with w.loop("u", self.batch, "unr_hint") as u:
            w.assign(count, count + choose(exceeds(entry(batch, u), self.bar), 1, 0))
        with w.when(less(0, count), "has_entries"):
            place = w.let("place", reserve(w, self.offers, count) - self.dropped, np.int32)
            with w.loop("u", self.batch, "unr_hint") as u:
                passes = w.let("passes", exceeds(entry(batch, u), self.bar), np.bool_)
                fits = w.let("fits", all_of(passes, less(place, self.capacity)), np.bool_)
                for array, word in zip(self.kept, entry(batch, u), strict=True):
                    w.assign(array[place], word, predicates=frozenset([fits]))
                w.assign(resume, choose(all_of(passes, negate(fits)), minimum(resume, start + u * self.size), resume))
                w.assign(place, place + choose(passes, 1, 0))

    def sift(self, elements: _Entries, unsorted: Expr) -> Expr:
        """Put what exceeds the bar into ``kept``. If that is more than *unsorted*, sort it and keep k. Gives the count.

        When local memory is full, each work-item notes where it is. The best k then set a higher bar for the rest.
        """
        w, scores, length, counter, dropped = self.w, self.scores, elements.length, self.offers, self.dropped
        resume = w.let("resume", minimum(self.item, length), np.int32)
        with self.repeat("round"):
            first = w.let("first", resume, np.int32)
            w.assign(resume, length)
            with self._walk(elements, first, less(resume, length)) as (start, batch):
                self._offer(start, batch, resume)
            w.barrier()
            offered = w.small("offered", counter - dropped)
            to_sort = w.small("to_sort", choose(less(unsorted, offered), minimum(offered, self.capacity), 0))
            self.buckets.sort(to_sort, self.k)
            is_cut = less(self.k, to_sort)
            scores.assign_if(is_cut, self.bar, scores.just_below(entry(self.kept, self.k - 1)))
            count = w.small("count", choose(is_cut, self.k, offered))
            w.assign(dropped, dropped + offered - count)
            self.leave_if(less(offered, self.capacity + 1))
        w.assign(dropped, dropped + count)
        return count
