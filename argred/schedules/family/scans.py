"""The running best of each row.

If the rows are too few to fill the device, they are cut into consecutive parts, and the kernel runs twice. The
first run writes the position of each part's best into ``part_bests``. In the second, for which ``storing`` is set,
a part starts from the best of those before it. On a CPU a plain reduction may take the place of the first run. Its
positions count from the start of their part, which ``origin_step`` makes up for.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from argred.ir.expressions import Expr, all_of, choose, less, minimum, negate
from argred.ordering import Candidate
from argred.schedules.arithmetic import bits_for, ceil_div, clamp, quotient, shift_left, shift_right
from argred.schedules.family.base import RowKernel, RowWriter
from argred.schedules.teams import Team
from argred.schedules.writer import ROLLED, items
from argred.sites import declare


@dataclass(frozen=True)
class Scan(RowKernel):
    """Stores, for each element of a row, the best of it and all before it."""

    strided: bool  # do neighbours in memory belong to different rows?

    def plan(self, rows: int, inner: int, length: int, units: int) -> dict[str, int]:
        """The scalar arguments but ``storing``, for *rows* rows of which *inner* are neighbours in memory."""
        config, tuning = self.config, self.config.tuning
        wave, group_bits = units * tuning.wave_per_unit, bits_for(config.group_size)
        if config.is_gpu:
            bits = bits_for(ceil_div(length, config.chunk))
            if not self.strided:
                bits = min(max(bits, bits_for(min(tuning.min_team, length))), group_bits)
            elif rows >= wave * config.group_size:
                bits = 0
            else:
                bits = clamp(bits, 0, group_bits - bits_for(min(inner, tuning.tile_rows)))
            chunk = min(config.chunk, ceil_div(length, 1 << bits) | 1)
            tiles, step = ceil_div(rows, config.group_size >> bits), chunk << bits
            parts = min(wave // tiles, length // (4 * step)) if 4 * tiles < wave else 1
            sizes = {"team_bits": bits, "chunk": chunk, "groups_per_part": tiles}
        else:
            tiles, step, worthwhile = ceil_div(rows, self._tile_rows), 1, 4 * rows * length // tuning.group_bytes
            parts = min(2 * units // tiles, worthwhile, length) if tiles < units else 1
            sizes = {"tiles": tiles, "groups_per_part": clamp(worthwhile, 1, min(tiles, wave))}
        part_length = ceil_div(ceil_div(length, max(parts, 1)), step) * step
        parts = ceil_div(length, part_length)
        return {**sizes, "part_length": part_length, "parts": parts, "groups": sizes["groups_per_part"] * parts}

    @property
    def _tile_rows(self) -> int:
        return self.config.tuning.tile_rows if self.strided else 1

    def write(self, w: RowWriter) -> None:
        per_part, part_length = w.scalar("groups_per_part"), w.scalar("part_length")
        with w.grid_in_waves() as (group, item):
            part = w.size("part", quotient(group, per_part))
            member, first = w.size("member", group - part * per_part), w.position("first", part * part_length)
            count = w.position("count", minimum(part_length, w.length - first))
            if self.config.is_gpu:
                self._scan_by_teams(w, item, member, part, first, count)
            else:
                with w.my_block("tile", w.scalar("tiles"), member, per_part) as tile:
                    self._scan_in_sequence(w, tile, part, first, count)

    def _scan_in_sequence(self, w: RowWriter, tile: Expr, part: Expr, first: Expr, count: Expr) -> None:
        """One work-item takes a tile of neighbouring rows side by side."""
        size, is_storing = self._tile_rows, w.flag("storing")
        first_row, bests = w.size("first_row", tile * size), w.problem.start(w, (size,))
        rows = w.size("tile_rows", minimum(size, w.rows - first_row)) if size > 1 else 1
        inames = {span.iname: w.temporary(f"{span.iname}_of", np.int64, (size,)) for span in w.ranges}
        with w.loop("r", rows) as r:
            before = best_of_earlier_parts(w, Team.whole_group(w, 1, 0), w.size("row", first_row + r), part)
            w.assign_all(items(bests, r).fields, before.fields)
            w.assign_all([array[r] for array in inames.values()], map(w.row(first_row + r).get, inames))
        with w.loop("offset", count) as offset, w.loop("r", rows) as r:
            at = {iname: array[r] for iname, array in inames.items()}
            w.problem.keep_better(w, items(bests, r), w.read(at, first + offset), ascending=True)
            with w.when(is_storing, "stores"):
                w.store(at, first + offset, items(bests, r))
        with w.loop("r", choose(is_storing, 0, rows)) as r:
            _record_best_of_part(w, first_row + r, part, items(bests, r))

    def _scan_by_teams(self, w: RowWriter, item: Expr, tile: Expr, part: Expr, first: Expr, count: Expr) -> None:
        """A team takes its part in rounds. In each, a worker walks a chunk of neighbours in local memory."""
        problem, size, chunk = w.problem, self.config.group_size, w.scalar("chunk", np.int32)
        team = Team.join(w, size, item, w.scalar("team_bits", np.int32), rows_first=self.strided)
        row, is_storing = w.size("row", shift_left(tile, team.row_bits) + team.slot), w.flag("storing")
        is_row, row = w.let("is_row", less(row, w.rows), np.bool_), w.size("row", minimum(row, w.rows - 1))
        at, carry = w.row(row), best_of_earlier_parts(w, team, row, part)
        # These hold the round's elements, and then in the same places its results.
        entries = [w.shared_array("entry", dtype, size * self.config.chunk) for dtype in w.entry_dtypes]
        step, mine = w.small("round_length", shift_left(chunk, team.bits)), w.small("mine", team.item * chunk)
        last = w.position("last", w.length - 1)

        def in_memory_order(u: Expr) -> tuple[Expr, Expr]:
            """Which element of the round this worker moves in turn *u*, and where that is kept."""
            if self.strided:
                return w.small("offset", team.worker * chunk + u), w.small("place", mine + u)
            offset = w.small("offset", shift_left(w.small("turn", u), team.bits) + team.worker)
            return offset, w.small("place", team.slot * step + offset)

        def walk_chunk(best: Candidate, start: Expr, *, keeps_results: bool) -> None:
            with w.loop("u", chunk, "unr_hint.5") as u:
                place = w.small("place", mine + u)
                position = w.position("position", minimum(start + w.small("u", u), last))
                problem.keep_better(w, best, replace(w.get_entry(entries, place), indices=(position,)), ascending=True)
                if keeps_results:
                    w.put_entry(entries, place, best)

        with w.loop("round", ceil_div(count, step), ROLLED) as turn:
            base = w.position("base", first + turn * step)
            with w.loop("u", chunk, "unr_hint.5") as u:
                offset, place = in_memory_order(u)
                new = w.read_clamped(at, base + offset)
                if w.may_skip:
                    w.put_entry(entries, place, new)
                else:  # the walk knows the positions
                    w.assign_all([array[place] for array in entries[:-1]], new.keys)
            w.barrier()
            start, best = w.position("start", base + team.worker * chunk), declare(w, "best", problem.dtypes)
            w.assign_all(best.fields, replace(carry, found=all_of(carry.found, less(team.worker, 1))).fields)
            walk_chunk(best, start, keeps_results=False)
            prefixes, has_earlier = team.scan(w, problem, best), less(0, team.worker)
            earlier = items(prefixes, w.small("earlier", team.item - choose(has_earlier, team.spacing, 0)))
            w.assign_all(best.fields, earlier.map(lambda a, b: choose(has_earlier, a, b), carry).fields)
            final = w.small("final", team.item + (shift_left(1, team.bits) - 1 - team.worker) * team.spacing)
            w.assign_all(carry.fields, items(prefixes, final).fields)
            with w.when(is_storing, "stores"):
                walk_chunk(best, start, keeps_results=True)
            w.barrier()
            (offset, place), bits = in_memory_order(0), 0 if self.strided else team.bits
            inside = w.small("inside", minimum(shift_right(last - base - offset, bits) + 1, chunk))
            turns = choose(all_of(is_row, is_storing), inside, 0)
            w.store_entries(at, base + offset, entries, place, shift_left(1, bits), turns)
            w.barrier()
        with w.when(all_of(is_row, less(team.worker, 1), negate(is_storing)), "records_best"):
            _record_best_of_part(w, row, part, carry)


def best_of_earlier_parts(w: RowWriter, team: Team, row: Expr, part: Expr) -> Candidate:
    count, listed = choose(w.flag("storing"), part, 0), w.array("part_bests", np.int64)
    origin_step = 0 if w.config.is_gpu else w.scalar("origin_step")
    return w.best_of_listed(team, w.row(row), listed, row * w.scalar("parts"), count, origin_step)


def _record_best_of_part(w: RowWriter, row: Expr, part: Expr, best: Candidate) -> None:
    w.assign(w.array("part_bests", np.int64)[row * w.scalar("parts") + part], best.indices[0])
