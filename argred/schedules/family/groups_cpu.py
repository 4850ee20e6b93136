"""The tables of groups on a CPU.

A core fills a table alone, and keeps the keys in it too. It first screens a batch for the few elements that may win.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pymbolic.primitives as p

from argred.codegen import Prefetch
from argred.dtypes import element_type
from argred.ir.expressions import Expr, all_of, choose, is_true, less, maximum, minimum, negate, substitute
from argred.ordering import Candidate
from argred.schedules.arithmetic import ceil_div, quotient
from argred.schedules.family.base import RowWriter
from argred.schedules.family.group_tables import LONGEST_PART, Tables
from argred.schedules.margins import prefetch
from argred.schedules.tracker import same_width_integer, widened
from argred.schedules.writer import LANEWISE, ROLLED

_HOLDS_NAN = LONGEST_PART  # a bit beside the offset
_BATCH = 256  # elements, which a core screens before it changes an entry
_STEP, _AHEAD = 8, 384  # the elements between two prefetches, and how far those reach
_ENTRIES_AHEAD = 48  # the elements by which the prefetch of entries leads
_MANY_GROUPS = 1 << 12  # among which ids at random seldom look sorted
_LONG_RUN = 256  # elements with one id, of which most find their entry filled
_SAMPLES = 6  # that must each beat the one before, for a part to be read from its end
_CROWD = 32  # elements of a batch that pass the screen, above which the other screen is tried
_ROUND = 64  # batches, of which the first tells whether the quick screen is enough
_NEAR = 7  # the neighbours on each side that an element of a sorted batch meets
_NAN = p.NaN(np.float32)


class _List(NamedTuple):
    """Some offsets in a batch."""

    offsets: Expr
    length: Expr

    def add(self, w: RowWriter, offset: Expr, is_wanted: Expr) -> None:
        """Append *offset* if *is_wanted* is 1, and not if it is 0."""
        w.assign_all((self.offsets[self.length], self.length), (offset, self.length + is_wanted))


class CpuTables(Tables):
    """Their keys lie in the arrays ``key0``, ``key1`` and so on. A table that *is_large* exceeds a core's cache."""

    def __init__(self, w: RowWriter, id_dtype: np.dtype, is_large: bool) -> None:
        super().__init__(w, id_dtype)
        self.is_large = is_large
        self.keys = [w.array(f"key{k}", dtype) for k, dtype in enumerate(w.problem.dtypes.keys)]
        #: Does a NaN's entry have the best number for its key, and a mark? Then numbers lose to it in the quick screen.
        self.marks_nan = w.comparator.is_plain and not w.comparator.skip_nan
        self.marks_nan &= element_type(w.problem.dtypes.value).has_nan

    def fill(self) -> None:
        w = self.w
        with w.grid("parts") as (part, _):
            table, origin = w.size("table", self.table_of(part)), w.size("origin", part * w.scalar("share_length"))
            nothing = w.comparator.nothing(self.problem.dtypes)
            with w.loop("number", self.pitch) as number:
                w.assign_all([array[table - 1 + number] for array in (*self.keys, self.held)], (*nothing.keys, -1))
            length = w.size("part_length", maximum(minimum(w.scalar("share_length"), w.length - origin), 0))
            batches, improves = w.size("batches", ceil_div(length, _BATCH)), self._improves(origin, length)
            is_backwards = negate(improves) if w.comparator.last_tie else improves
            needs_strict = w.let("needs_strict", False, np.bool_)
            ahead = w.size("ahead", choose(is_backwards, -2 * _BATCH, _AHEAD))
            with w.loop("batch", batches, ROLLED) as batch:
                first = w.size("first", origin + choose(is_backwards, batches - 1 - batch, batch) * _BATCH)
                count = w.size("count", minimum(origin + length - first, _BATCH))
                listed = _List(w.temporary("listed", np.int32, (_BATCH,)), w.let("n_listed", 0, np.int64))
                is_trial = less(p.BitwiseAnd((batch, _ROUND - 1)), 1)
                is_strict = w.comparator.is_plain and all_of(needs_strict, negate(is_trial), negate(improves))
                screened = 0 if w.comparator.less else self._screen(table, first, count, ahead, listed, is_strict)
                is_crowded = less(_CROWD, listed.length)  # if it is under both screens, the quick one is the better
                w.assign(needs_strict, choose(is_trial, is_crowded, all_of(needs_strict, negate(is_crowded))))
                with w.loop("k", count - screened, ROLLED) as k:
                    listed.add(w, screened + k, 1)
                with w.loop("k", listed.length, ROLLED) as k:
                    position = w.size("position", first + listed.offsets[k])
                    number, is_group = self.group_of(position)
                    with w.when(is_group, "has_group"):
                        new = replace(w.read(self.at, position), indices=(w.position("offset", position - origin),))
                        self._offer(w.size("entry", table + number), new)

    def _improves(self, origin: Expr, length: Expr) -> Expr:
        """Does a part seem to get better and better, as times do for the latest? From its other end on, few would win.

        Else it is read from the end that wins ties.
        """
        w, dtype = self.w, self.problem.dtypes.value
        if w.comparator.less:
            return False
        improves = w.let("improves", less(_BATCH, length), np.bool_)
        step, shifts = w.size("step", quotient(length, _SAMPLES + 1)), (1, 0) if w.comparator.last_tie else (0, 1)
        with w.loop("k", choose(improves, _SAMPLES, 0), ROLLED) as k:
            earlier, later = (w.read(self.at, origin + (k + shift) * step).value for shift in shifts)
            w.assign(improves, w.comparator.of_numbers.better(later, earlier, dtype, improves, False))
        return improves

    def _screen(self, table: Expr, first: Expr, count: Expr, ahead: Expr, listed: _List, is_strict: Expr) -> Expr:
        """List the elements of a batch that do not lose by their first key alone. Returns how many it has looked at.

        No branch depends on the data, so none is mispredicted, and many entries are on their way from memory at once.
        *is_strict* promises that the table wins all ties.
        """
        w = self.w
        span = w.size("span", self._id_or_spare(first + count - 1) - self._id_or_spare(first))
        is_short = all_of(less(_BATCH // _LONG_RUN, span), less(span, _BATCH // 2))
        has_runs = all_of(less(_BATCH - 1, count), less(_MANY_GROUPS, self.n_groups), is_short)
        with w.when(has_runs := w.let("has_runs", has_runs, np.bool_), "has_runs"):
            self._screen_runs(first, listed)
        steps = w.size("steps", choose(has_runs, 0, quotient(count, _STEP)))
        for strictly in (False, True) if w.comparator.is_plain else (False,):
            with w.loop("step", choose(is_strict if strictly else negate(is_strict), steps, 0), ROLLED) as step:
                start = w.size("start", first + step * _STEP)
                self._prefetch_for(table, start, ahead)
                with w.loop("u", _STEP, "unr_hint") as u:
                    entry = w.size("entry", table + self._id_or_spare(start + u))
                    listed.add(w, step * _STEP + u, self._stays(entry, self._read_past_mask(start + u), strictly))
        return w.size("screened", choose(has_runs, count, steps * _STEP))

    def _stays(self, entry: Expr, new: Candidate, strictly: bool) -> Expr:
        """1 if *new* may change an entry, else 0.

        The quicker test lets ties and NaNs pass. It needs only the key, as an empty entry has the worst.
        """
        w, numbers, dtype = self.w, self.w.comparator.of_numbers, self.problem.dtypes.value
        held = w.let("held_key", self.keys[0][entry], dtype)

        def bit(name: str, condition: Expr) -> Expr:
            return w.let(name, choose(condition, 1, 0), np.int32)

        if not strictly:
            stays = w.let("stays", numbers.better(held, new.value, dtype, 0, 1), np.int32)
        else:
            stays = w.let("stays", numbers.better(new.value, held, dtype, 1, 0), np.int32)
            if self.marks_nan:  # the comparator's own test would branch
                is_nan = bit("is_nan", negate(numbers.admits(new.value, dtype)))
                is_first_nan = p.BitwiseAnd((is_nan, bit("holds_number", less(self.held[entry], _HOLDS_NAN))))
                w.assign(stays, p.BitwiseOr((stays, is_first_nan)))
        if w.may_skip:
            w.assign(stays, p.BitwiseAnd((stays, bit("is_candidate", new.found))))
        if w.may_skip or strictly:  # anything matters to an empty entry
            w.assign(stays, p.BitwiseOr((stays, bit("is_empty", less(self.held[entry], 0)))))
        return stays

    def _read_past_mask(self, position: Expr) -> Candidate:
        """An element, whose key is loaded also where it is masked. That saves a branch. An order's key may fault."""
        w, operand = self.w, self.problem.site.operand
        new = w.read(self.at, position)
        if w.source.value_dtype is None or is_true(operand.found) or not isinstance(operand.value, p.If):
            return new
        key = substitute(operand.value.then, self.problem.at_offset(w, self.at, position))
        return replace(new, keys=(w.let("key", key, self.problem.dtypes.value),))

    def _screen_runs(self, first: Expr, listed: _List) -> None:
        """List the elements of a full batch that lose to no near neighbour with the same id.

        That is for short runs of sorted ids, whose entries are still empty.
        """
        w, numbers, width = self.w, self.w.comparator.of_numbers, self.w.config.tuning.lanes
        dtype = widened(self.problem.dtypes.value)
        dtypes, low = (same_width_integer(dtype), dtype), self._id_or_spare(first)
        arrays = runs, keys = [w.temporary("run", t, (_BATCH + 2 * _NEAR,)) for t in dtypes]
        with w.loop("k", _NEAR) as k:
            w.assign_all([x[place] for place in (k, _NEAR + _BATCH + k) for x in arrays], (-1, 0) * 2)
        with w.loop("k", _BATCH) as k:  # what must not beat a neighbour gets a run of its own
            number, new = self._id_or_spare(first + k), w.read(self.at, first + k)
            is_near = all_of(less(maximum(low, 0) - 1, number), less(number, low + _BATCH), new.found)
            w.assign_all((runs[_NEAR + k], keys[_NEAR + k]), (choose(is_near, number - low, _BATCH + k), new.value))
        flags, stays = w.temporary("flags", dtypes[0], (_BATCH,)), w.vectors("stays", dtypes[0], (), width)
        (run, key), (other_run, other_key) = (
            [w.vectors(name, t, (), width) for t in dtypes] for name in ("own", "other")
        )
        with w.loop("v", _BATCH // width, ROLLED) as v:
            here = w.size("here", v * width)
            with w.lanes(width, LANEWISE) as (lane,):
                w.assign_all((run[lane], key[lane], stays[lane]), (*(x[here + _NEAR + lane] for x in arrays), 1))
            with w.loop("shift", 2 * _NEAR + 1, "unr_hint") as shift:
                with w.lanes(width, LANEWISE) as (lane,):
                    w.assign_all((other_run[lane], other_key[lane]), [x[here + shift + lane] for x in arrays])
                with w.lanes(width, LANEWISE) as (lane,):
                    outcome = numbers.better(other_key[lane], key[lane], dtype, 0, stays[lane])
                    w.assign(stays[lane], p.If(p.Comparison(other_run[lane], "==", run[lane]), outcome, stays[lane]))
            with w.lanes(width, LANEWISE) as (lane,):
                w.assign(flags[here + lane], stays[lane])
        with w.loop("k", _BATCH, "unr_hint.4") as k:
            listed.add(w, k, flags[k])

    def _prefetch_for(self, table: Expr, start: Expr, ahead: Expr) -> None:
        """Ask for what later steps than the one at *start* will read."""
        w, iname = self.w, self.problem.along.iname
        prefetch(w, self.problem, {**self.at, iname: start + ahead}, iname, _STEP)
        self._prefetch(w.element("ids", self.id_dtype, start + ahead))
        if self.is_large:
            coming = w.size("coming", minimum(start + _ENTRIES_AHEAD, w.length - _STEP))
            with w.loop("u", _STEP, "unr_hint") as u:
                entry = w.size("entry", table + self._id_or_spare(coming + u))
                self._prefetch(self.keys[0][entry], self.held[entry])

    def _prefetch(self, *elements: Expr) -> None:
        for element in elements:
            self.w.let("hint", self.w.function(Prefetch("argred_prefetch"))(element), np.uint32)

    def _id_or_spare(self, position: Expr) -> Expr:
        """The id at *position*, or -1 for a wrong one. That names the entry before the table, which stays empty."""
        number = self.id_at(position)
        is_wrong = self.w.let("is_wrong", choose(self.is_group(number), 0, -1), np.int64)
        return self.w.size("number", p.BitwiseOr((number, is_wrong)))

    def _offer(self, entry: Expr, new: Candidate) -> None:
        """Put *new* into an entry if it wins. Were the loser stored back, sorted ids would each wait for the last."""
        w, old, may_change = self.w, self._best_in(entry), True
        if w.comparator.is_plain:
            wins = w.comparator.beats(new, old, self.problem.dtypes.value, True, False)
            may_change = choose(old.found, all_of(new.found, wins), True)
        with w.when(may_change, "may_change"):
            best = new if w.comparator.is_plain else self.problem.start(w)
            if best is not new:
                w.assign_all(best.fields, old.fields)
                self.problem.keep_better(w, best, new)
            nothing = replace(w.comparator.nothing(self.problem.dtypes), indices=(self.no_candidate,))
            stored = best.map(lambda field, blank: choose(best.found, field, blank), nothing)
            w.assign_all([array[entry] for array in (*self.keys, self.held)], stored.fields[:-1])
            if self.marks_nan:
                dtype, opposite = self.problem.dtypes.value, replace(w.comparator, largest=not w.comparator.largest)
                with w.when(negate(w.comparator.of_numbers.admits(self.keys[0][entry], dtype)), "is_nan"):
                    marked = opposite.worst(dtype), self.held[entry] + _HOLDS_NAN
                    w.assign_all((self.keys[0][entry], self.held[entry]), marked)

    def _best_in(self, entry: Expr, origin: Expr = 0) -> Candidate:
        offset = self.w.position("held_offset", self.held[entry])
        keys = tuple(key[entry] for key in self.keys)
        if self.marks_nan:
            is_nan = self.w.let("holds_nan", negate(less(offset, _HOLDS_NAN)), np.bool_)
            keys = (self.w.let("held_key", p.If(is_nan, _NAN, keys[0]), self.problem.dtypes.value),)
            offset = self.w.position("held_offset", choose(is_nan, offset - _HOLDS_NAN, offset))
        return Candidate(keys, (self.w.position("held_position", origin + offset),), less(-1, offset))

    def merge(self) -> None:
        w = self.w
        with w.grid("merges") as (group, _), w.my_block("number", self.n_groups, group, w.scalar("merges")) as number:
            best = self.problem.start(w)
            with w.loop("part", self.parts) as part:
                new = self._best_in(w.size("entry", self.table_of(part) + number), part * w.scalar("share_length"))
                self.problem.keep_better(w, best, new, ascending=True)
            if self.marks_nan:  # the element's own bits
                with w.when(negate(w.comparator.of_numbers.admits(best.value, self.problem.dtypes.value)), "is_nan"):
                    w.assign(best.value, w.read(self.at, best.indices[0]).value)
            self.store(number, best)
