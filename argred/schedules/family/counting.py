"""The best few of a short row, by a team of a GPU's work-items that holds the row in its registers.

Each work-item's best element is its *leader*. The k-th best leader is a bar that at least k elements reach, and seldom
many more. Those go into local memory. There each finds its place in the result by counting the ones that are better.
"""

from __future__ import annotations

from dataclasses import dataclass
from math import prod

import numpy as np
import pymbolic.primitives as p

from argred.ir.expressions import Expr, all_of, choose, less, maximum, minimum, negate
from argred.schedules.arithmetic import bits_for, ceil_div, is_known, shift_left, shift_right
from argred.schedules.family.base import SPARE_BYTES, KernelConfig, RowKernel, RowSource, RowWriter
from argred.schedules.family.scores import ITEMS_PER_UNIT, Score, ScoreFields, Scores, entry, exceeds, reserve
from argred.schedules.table import Machine
from argred.schedules.teams import Team
from argred.schedules.writer import ROLLED, Bindings

_FEW, _MANY = 4, 16  # the elements of a work-item
_TINY, _FEW_PICKS = 16, 8  # the most elements and results of a row that one work-item takes alone
_SEATS = 4  # each costs an address of its own
_SECTOR_TEAM = 8  # so many neighbours read a whole sector of float32
_CHEAP_TEAM = 32  # in a larger one, a work-item counts too long for fewer than _FEW elements


def _team_bits(length: int, k: int) -> int:
    """The base-2 logarithm of the size of a row's team. Its list has room for the elements of half of it, and one."""
    return bits_for(max(2 * (k - 1), ceil_div(length, _MANY), min(ceil_div(length, _FEW), _SECTOR_TEAM)))


@dataclass(frozen=True)
class CountPlaces(RowKernel):
    """Stores the best k of each row. A work-item holds *held* elements, as scores with this *layout*.

    If it is compiled for some *team_bits*, only the last of those can be past the row's end.
    """

    layout: ScoreFields
    held: int
    team_bits: int | None

    @classmethod
    def suiting(
        cls, source: RowSource, config: KernelConfig, ranks: tuple[int, ...], shape: tuple[int, int], k: int,
        machine: Machine,
    ) -> CountPlaces | None:  # fmt: skip
        """The kernel for rows of this *shape*, whose keys have *ranks* of so many bits, unless it would be slow."""
        (rows, length), tuning, size = shape, config.tuning, config.group_size
        bits = _team_bits(length, k)
        if length > tuning.short_row or 1 << bits > min(tuning.max_team, size, max(_CHEAP_TEAM, length // _FEW)):
            return None
        # Where the fields need 64 bits anyway, it saves shifts to give the ties a whole half.
        layout = ScoreFields((*ranks, 32 if ranks == (32,) else (size * _MANY).bit_length()))
        held = ceil_div(length, 1 << bits)
        if _is_large(config, shape, machine):
            choices = [cls(source, config, layout, held, bits)]
        else:
            choices = [cls(source, config, layout, max(1 << bits_for(held), _FEW), None)]
            if rows << bits <= size * machine.units:  # idle places then cost little, and all lengths share one kernel
                choices.insert(0, cls(source, config, layout, _MANY, None))
        return next((self for self in choices if self.local_bytes + SPARE_BYTES <= machine.local_bytes), None)

    @property
    def local_bytes(self) -> int:
        """For each work-item: half of its scores, one more entry of a list, its leader, a bar, and a list's length."""
        return self.config.group_size * ((ceil_div(self.held, 2) + 3) * self.layout.itemsize + 4)

    def plan(self, rows: int, length: int, k: int) -> dict[str, int]:
        """The scalar arguments."""
        bits = _team_bits(length, k)
        return {"kept": k, "team_bits": bits, "groups": ceil_div(rows, self.config.group_size >> bits)}

    def write(self, w: RowWriter) -> None:
        size, k, room = self.config.group_size, w.scalar("kept", np.int32), ceil_div(self.held, 2)
        bits = w.scalar("team_bits", np.int32) if self.team_bits is None else self.team_bits
        with w.grid("groups") as (group, item):
            scores, team = Scores(w, self.layout), Team.join(w, size, item, bits, rows_first=False)
            leaders, bars = scores.shared("leaders", size), scores.shared("bars", size)
            lists, lengths = scores.shared("lists", size * (room + 1)), w.shared_array("ends", np.int32, size)
            workers, row = w.small("workers", shift_left(1, bits)), shift_left(w.size("group", group), team.row_bits)
            row = w.size("row", row + team.slot)
            at = w.row(minimum(row, w.rows - 1))

            own, leader = self._read_share(scores, at, team, workers)
            w.assign_all(entry(leaders, team.item), leader)
            w.assign_all((*entry(bars, team.item), lengths[team.item]), (*scores.zero, 0))
            w.barrier()

            ahead = _count_better(w, leaders, w.small("first_leader", team.item - team.worker), workers, leader)
            with w.when(all_of(p.Comparison(ahead, "==", k - 1), exceeds(leader, scores.zero)), "sets_bar"):
                w.assign_all(entry(bars, team.slot), scores.just_below(leader))
            w.barrier()

            first = w.small("first_entry", team.slot * (workers * room + 1))
            self._list(w, own, scores.let("bar", entry(bars, team.slot)), lists, first, lengths[team.slot])
            w.barrier()

            count = w.small("count", lengths[team.slot])
            places = w.small("places", choose(less(row, w.rows), maximum(count, k), 0))
            with w.loop("turn", shift_right(places - team.worker + workers - 1, bits), ROLLED) as turn:
                e = w.small("e", team.worker + turn * workers)
                is_listed = less(e, count) if w.may_skip else True
                score = scores.let("listed", entry(lists, first + e))
                place = w.small("place", choose(is_listed, _count_better(w, lists, first, count, score), e))
                with w.when(less(place, k), "is_result"):
                    scores.store(at, place, score, is_listed)

    def _read_share(self, scores: Scores, at: Bindings, team: Team, workers: Expr) -> tuple[Score, Score]:
        """Arrays with the scores of this work-item's elements, and the best of them."""
        w, own, leader = scores.w, scores.private("own", self.held), scores.let("leader", scores.zero)

        def read(u: Expr, *, is_inside: bool) -> None:
            # Neighbours change places from turn to turn, so that periodic data does not put its best into few hands.
            seat = p.BitwiseXor((team.worker, p.BitwiseAnd((u, _SEATS - 1, workers - 1))))
            score = scores.read(at, u * workers + seat, is_inside=is_inside)
            w.assign_all(entry(own, u), score)
            scores.assign_if(exceeds(score, leader), leader, score)

        inside = 0 if self.team_bits is None else self.held - 1
        for first, count in [(0, inside), (inside, self.held - inside)][not inside :]:
            with w.loop("u", count, "unr_hint") as u:
                read(first + u, is_inside=first < inside)
        return own, leader

    def _list(self, w: RowWriter, own: Score, bar: Score, lists: Score, first: Expr, length: Expr) -> None:
        """Append those of a work-item's scores that exceed *bar* to the list that starts at *first*."""
        count = w.let("passed", 0, np.int32)
        with w.loop("u", self.held, "unr_hint") as u:
            w.assign(count, count + choose(exceeds(entry(own, u), bar), 1, 0))
        with w.when(less(0, count), "has_entries"):
            end = w.let("end", first + reserve(w, length, count), np.int32)
            with w.loop("u", self.held, "unr_hint") as u, w.when(exceeds(entry(own, u), bar), "passes"):
                w.assign_all(entry(lists, end), entry(own, u))
                w.assign(end, end + 1)


def _count_better(w: RowWriter, arrays: Score, first: Expr, count: Expr, score: Score) -> Expr:
    """How many of *count* entries from *first* on exceed *score*."""
    better = w.let("better", 0, np.int32)
    with w.loop("other", count, "unr_hint.16" if is_known(count) else "unr_hint.4") as other:
        w.assign(better, better + choose(exceeds(entry(arrays, first + other), score), 1, 0))
    return better


@dataclass(frozen=True)
class PickInTurn(RowKernel):
    """Stores the best k of rows of this *length*. A work-item holds a row, and goes through it for each result."""

    layout: ScoreFields
    length: int

    @classmethod
    def suiting(
        cls, source: RowSource, config: KernelConfig, ranks: tuple[int, ...], shape: tuple[int, int], k: int,
        machine: Machine,
    ) -> PickInTurn | None:  # fmt: skip
        """The kernel for rows of this *shape*, if they are tiny, and so many that a kernel of their own pays."""
        length = shape[1]
        if length > min(_TINY, config.tuning.short_row) or k > _FEW_PICKS or not _is_large(config, shape, machine):
            return None
        return cls(source, config, ScoreFields((*ranks, 32 if ranks == (32,) else length.bit_length())), length)

    def plan(self, rows: int, length: int, k: int) -> dict[str, int]:
        """The scalar arguments."""
        return {"kept": k, "groups": ceil_div(rows, self.config.group_size)}

    def write(self, w: RowWriter) -> None:
        with w.grid("groups") as (group, item):
            scores, row = Scores(w, self.layout), w.size("row", w.size("group", group) * self.config.group_size + item)
            at, own = w.row(minimum(row, w.rows - 1)), scores.private("own", self.length)
            with w.loop("u", self.length, "unr_hint") as u:
                w.assign_all(entry(own, u), scores.read(at, u, is_inside=True))
            with w.loop("place", choose(less(row, w.rows), w.scalar("kept", np.int32), 0), ROLLED) as place:
                best = scores.let("best", scores.zero)
                with w.loop("u", self.length, "unr_hint") as u:
                    scores.assign_if(exceeds(entry(own, u), best), best, entry(own, u))
                with w.loop("u", self.length, "unr_hint") as u:
                    scores.assign_if(negate(exceeds(best, entry(own, u))), entry(own, u), scores.zero)
                scores.store(at, place, best, exceeds(best, scores.zero))


def _is_large(config: KernelConfig, shape: tuple[int, int], machine: Machine) -> bool:
    """Is there work enough for a kernel that is compiled for one length?"""
    return 4 * prod(shape) > config.tuning.worker_bytes * ITEMS_PER_UNIT * machine.units
