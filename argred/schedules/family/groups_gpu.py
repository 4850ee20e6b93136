"""The tables of groups on a GPU, where many work-items share one.

Each swaps its offset in atomically, for as long as its element beats the one that it finds there. The ordering is
total, so the last one left does not depend on who came when.
"""

from __future__ import annotations

import loopy as lp
import numpy as np
import pymbolic.primitives as p

from argred.codegen import CompareAndSwap, Glance, LeaveIf
from argred.ir.expressions import Expr, all_of, choose, less, maximum, minimum
from argred.ordering import Candidate
from argred.schedules.arithmetic import quotient, shift_left
from argred.schedules.family.group_tables import LONGEST_PART, Tables
from argred.schedules.teams import Team
from argred.schedules.writer import ROLLED

CLEARED = 8  # entries, by one work-item of a GPU


class GpuTables(Tables):
    """They hold no keys: those are read again from the row."""

    def fill(self) -> None:
        self._clear()
        self.w.global_barrier()
        self._offer_all()

    def _clear(self) -> None:
        w, size = self.w, self.w.config.group_size
        with w.grid("clears") as (group, item), w.loop("u", CLEARED, "unr_hint") as u:
            entry = w.size("entry", (w.size("group", group) * CLEARED + u) * size + item)
            w.assign(self.held[entry], -1, predicates=frozenset([less(entry, self.parts * self.pitch)]))

    def _offer_all(self) -> None:
        """A work-group takes a consecutive share of a part, so that in sorted data few elements change an entry."""
        w, shares, length = self.w, self.w.scalar("shares"), self.w.scalar("share_length")
        with w.grid("groups") as (group, item):
            part = w.size("part", quotient(group, shares))
            table, origin = w.size("table", self.table_of(part)), w.position("origin", part * shares * length)
            first = w.size("first", group * length)
            count, item = w.small("count", maximum(minimum(length, w.length - first), 0)), w.small("item", item)
            with w.interleaved("step", count, item, w.config.group_size, 32) as step:
                position = w.position("position", first + step)
                (number, is_group), new = self.group_of(position), w.read(self.at, position)
                with w.when(is_group, "has_group"):
                    self._swap_in(self.held[w.size("entry", table + number)], origin, new)

    def _swap_in(self, entry: Expr, origin: Expr, new: Candidate) -> None:
        """A swap fails only if a better element has come in meanwhile, so the part's length bounds the attempts."""
        w = self.w
        mine = w.small("mine", choose(new.found, new.indices[0] - origin, self.no_candidate))
        seen, wins = w.let("seen", w.function(Glance("argred_glance"))(entry), np.int32), w.temporary("wins", np.int32)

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
