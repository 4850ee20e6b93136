"""The running best of each row.

If the rows are too few to fill the device, they are cut into consecutive parts, and the kernel runs twice. The
first run notes where the best of each part is. In the second, a part starts from the best of those before it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from argred.ir.expressions import Expr, all_of, choose, less, minimum
from argred.ir.reduction import declare
from argred.ordering import Candidate
from argred.schedules.arithmetic import bits_for, ceil_div, clamp, quotient, shift_left
from argred.schedules.family.base import RowKernel, RowWriter
from argred.schedules.teams import Team
from argred.schedules.writer import ROLLED, items


@dataclass(frozen=True)
class Scan(RowKernel):
    strided: bool  # do neighbours in memory belong to different rows?

    def plan(self, rows: int, inner: int, length: int, units: int) -> dict[str, int]:
        """The scalar arguments, for *rows* rows of which *inner* are neighbours in memory."""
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
        else:
            bits, chunk, step = 0, 1, 1
            tiles = ceil_div(rows, self._tile_rows)
            parts = min(2 * units // tiles, 4 * rows * length // tuning.group_bytes, length) if tiles < units else 1
        part_length = ceil_div(ceil_div(length, max(parts, 1)), step) * step
        parts = ceil_div(length, part_length)
        groups_per_part = (
            tiles if config.is_gpu else clamp(4 * rows * length // tuning.group_bytes, 1, min(tiles, wave))
        )
        sizes = {
            "team_bits": bits,
            "chunk": chunk,
            "tiles": tiles,
            "groups_per_part": groups_per_part,
            "part_length": part_length,
        }
        return {**sizes, "parts": parts, "groups": groups_per_part * parts}

    @property
    def _tile_rows(self) -> int:
        return self.config.tuning.tile_rows if self.strided else 1

    def write(self, c: RowWriter) -> None:
        w, groups_per_part, part_length = c.w, c.scalar("groups_per_part"), c.scalar("part_length")
        with c.wave() as (group, item):
            part = w.size("part", quotient(group, groups_per_part))
            member, first = w.size("member", group - part * groups_per_part), c.position("first", part * part_length)
            count = c.position("count", minimum(part_length, c.length - first))
            if self.config.is_gpu:
                self._by_teams(c, item, member, part, first, count)
            else:
                with w.my_block("tile", c.scalar("tiles"), member, groups_per_part) as tile:
                    self._in_sequence(c, tile, part, first, count)

    def _before(self, c: RowWriter, team: Team, row: Expr, part: Expr) -> Candidate:
        """The best of the earlier parts."""
        count = choose(_is_storing(c), part, 0)
        return c.best_of_listed(team, c.row(row), c.array("part_bests", np.int64), row * c.scalar("parts"), count)

    def _note(self, c: RowWriter, row: Expr, part: Expr, best: Candidate) -> None:
        c.w.assign(c.array("part_bests", np.int64)[row * c.scalar("parts") + part], best.indices[0])

    def _in_sequence(self, c: RowWriter, tile: Expr, part: Expr, first: Expr, count: Expr) -> None:
        """One work-item takes a tile of neighbouring rows side by side."""
        w, size = c.w, self._tile_rows
        first_row, bests = w.size("first_row", tile * size), c.problem.start(w, (size,))
        rows = w.size("tile_rows", minimum(size, c.rows - first_row)) if size > 1 else 1
        places = {span.iname: w.temporary(f"{span.iname}_of", np.int64, (size,)) for span in c.ranges}
        with w.loop("r", rows) as r:
            before = self._before(c, Team.whole_group(w, 1, 0), w.size("row", first_row + r), part)
            w.assign_all(items(bests, r).fields, before.fields)
            w.assign_all([array[r] for array in places.values()], map(c.row(first_row + r).get, places))
        with w.loop("offset", count) as offset, w.loop("r", rows) as r:
            at = {iname: array[r] for iname, array in places.items()}
            c.problem.keep_better(w, items(bests, r), c.read(at, first + offset), ascending=True)
            with w.when(_is_storing(c), "stores"):
                c.store(at, first + offset, items(bests, r))
        with w.loop("r", choose(_is_storing(c), 0, rows)) as r:
            self._note(c, first_row + r, part, items(bests, r))

    def _by_teams(self, c: RowWriter, item: Expr, tile: Expr, part: Expr, first: Expr, count: Expr) -> None:
        """A team takes its part in rounds. In each, a worker walks a chunk of neighbours in local memory."""
        w, problem, size, chunk = c.w, c.problem, self.config.group_size, c.small("chunk")
        team = Team.join(w, size, item, c.small("team_bits"), rows_first=self.strided)
        row = w.size("row", shift_left(tile, team.row_bits) + team.slot)
        is_row, row = w.let("is_row", less(row, c.rows), np.bool_), w.size("row", minimum(row, c.rows - 1))
        at, carry = c.row(row), self._before(c, team, row, part)
        keys = tuple(c.tile("key", dtype, size * self.config.chunk) for dtype in problem.dtypes.keys)
        tile_of = Candidate(keys, (c.tile("winner", self.config.position_dtype, size * self.config.chunk),), True)
        step, mine = w.small("round_length", shift_left(chunk, team.bits)), w.small("mine", team.item * chunk)

        def in_memory_order(u: Expr) -> tuple[Expr, Expr]:
            """Which element of the round this worker moves in turn *u*, and where that is kept."""
            if self.strided:
                return w.small("offset", team.worker * chunk + u), w.small("place", mine + u)
            offset = w.small("offset", shift_left(w.small("turn", u), team.bits) + team.worker)
            return offset, w.small("place", team.slot * step + offset)

        def walk(best: Candidate, start: Expr, *, keeping: bool) -> None:
            with w.loop("u", chunk, "unr_hint.5") as u:
                place = w.small("place", mine + u)
                position = c.position("position", minimum(start + w.small("u", u), last))
                problem.keep_better(
                    w, best, Candidate(tuple(key[place] for key in keys), (position,), True), ascending=True
                )
                if keeping:
                    w.assign_all([array[place] for array in tile_of.fields[:-1]], best.fields[:-1])

        last = c.position("last", c.length - 1)
        with w.loop("round", ceil_div(count, step), ROLLED) as turn:
            base = c.position("base", first + turn * step)
            with w.loop("u", chunk, "unr_hint.5") as u:
                offset, place = in_memory_order(u)
                c.fill(keys, place, at, base + offset)
            c.barrier()
            start, best = c.position("start", base + team.worker * chunk), declare(w, "best", problem.dtypes)
            w.assign_all(best.fields, replace(carry, found=all_of(carry.found, less(team.worker, 1))).fields)
            walk(best, start, keeping=False)
            shared = team.scan(w, problem, best)
            earlier = w.small("earlier", team.item - choose(less(0, team.worker), team.spacing, 0))
            w.assign_all(
                best.fields, items(shared, earlier).map(lambda a, b: choose(less(0, team.worker), a, b), carry).fields
            )
            final = w.small("final", team.item + (shift_left(1, team.bits) - 1 - team.worker) * team.spacing)
            w.assign_all(carry.fields, items(shared, final).fields)
            with w.when(_is_storing(c), "stores"):
                walk(best, start, keeping=True)
            c.barrier()
            with w.loop("u", choose(all_of(is_row, _is_storing(c)), chunk, 0), "unr_hint.5") as u:
                offset, place = in_memory_order(u)
                with w.when(less(base + offset - 1, last), "is_inside"):
                    c.store(
                        at,
                        base + offset,
                        Candidate.of([*(array[place] for array in tile_of.fields[:-1]), True], len(keys)),
                    )
            c.barrier()
        with w.when(all_of(is_row, less(team.worker, 1), less(c.small("storing"), 1)), "notes_best"):
            self._note(c, row, part, carry)


def _is_storing(c: RowWriter) -> Expr:
    return less(0, c.small("storing"))
