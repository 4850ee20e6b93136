"""The best of each segment of one row.

The work is shared out by elements and not by segments, so their lengths do not matter. There are three stages:

1. For each tile of elements, find the first offset that lies behind its start.
2. Each group takes a run of tiles, its part. It gives a result to every segment that ends there, from the
   elements in the part, and notes the best of those that are left over at the end.
3. A segment that began in an earlier part takes in the notes of the parts that it spans.

Every offset is checked before it is used. If one is wrong, the last stage gives -1 to all segments.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pymbolic.primitives as p

from argred.expressions import Expr, all_of, choose, less, maximum, minimum, negate
from argred.ordering import Candidate
from argred.reduction import declare
from argred.schedules.arithmetic import ceil_div, clamp, quotient
from argred.schedules.cpu import CpuSchedule, Share
from argred.schedules.family.canvas import Canvas, Kernel
from argred.schedules.teams import Team
from argred.schedules.writer import ROLLED, Bindings, items


@dataclass(frozen=True)
class Segments(Kernel):
    offset_dtype: np.dtype

    def plan(self, length: int, n_offsets: int, units: int) -> dict[str, int]:
        """The scalar arguments, and under "n_notes" the size of the array ``notes``."""
        style, most = self.style, units * self.style.tuning.groups_per_unit
        if style.is_gpu:
            tile = style.group_size * style.chunk
        else:
            tile = max(ceil_div(length, clamp(4 * length // style.tuning.group_bytes, 1, most)), 1)
        tiles = max(ceil_div(length, tile), 1)
        rounds = ceil_div(tiles, most)
        parts = ceil_div(tiles, rounds)
        sizes = {
            "tile_length": tile,
            "tiles": tiles,
            "rounds": rounds,
            "parts": parts,
            "n_offsets": n_offsets,
            "limit": length,
        }
        searches = {"searches": ceil_div(tiles + 1, style.group_size), "probes": n_offsets.bit_length()}
        return {**sizes, **searches, "n_notes": tiles + parts + 2}

    def write(self, c: Canvas) -> None:
        stages = _Stages(c, self.offset_dtype)
        stages.locate_tiles()
        c.w.global_barrier()
        with c.work_items("parts") as (part, item):
            (stages.by_chunks if self.style.is_gpu else stages.by_segments)(part, item)
        c.w.global_barrier()
        stages.join_parts()


class _Stages:
    def __init__(self, c: Canvas, offset_dtype: np.dtype) -> None:
        self.c, self.w, self.offset_dtype = c, c.w, offset_dtype
        self.tile_length, self.tiles, self.rounds = map(c.scalar, ("tile_length", "tiles", "rounds"))
        self.n_offsets, self.notes = c.scalar("n_offsets"), c.array("notes", np.int64)
        self.index = c.array("index", np.int64)
        self.at: Bindings = {span.iname: 0 for span in c.ranges}
        # The notes: a flag for wrong offsets, an offset's number for each edge of a tile, a position for each part.
        self.is_wrong, self.first_leftover = self.notes[0], self.tiles + 2

    def offset(self, number: Expr) -> Expr:
        return self.w.let("offset", self.c.element("offsets", self.offset_dtype, number), np.int64)

    def offsets_before(self, tile: Expr) -> Expr:
        return self.w.size("offsets_before", self.notes[1 + minimum(tile, self.tiles)])

    def locate_tiles(self) -> None:
        c, w = self.c, self.w
        with c.work_items("searches") as (group, item):
            tile = w.size("tile", group * c.style.group_size + item)
            with w.when(less(tile, self.tiles + 1), "is_edge"):
                edge = w.size("edge", tile * self.tile_length)
                low, high = choose(less(tile, self.tiles), 0, self.n_offsets), choose(less(0, tile), self.n_offsets, 0)
                found = c.bisect(low, high, c.small("probes"), np.int64, lambda k: less(self.offset(k), edge + 1))
                w.assign(self.notes[1 + tile], found)
                w.assign(self.is_wrong, 0, predicates=frozenset([less(tile, 1)]))

    def checked_ends(self, number: Expr, base: Expr, stop: Expr) -> tuple[Expr, Expr, Expr]:
        """The segment that the offset with this number ends, and whether it ends properly, in ``[base, stop]``."""
        start, end = self.offset(maximum(number - 1, 0)), self.offset(number)
        is_sound = self.w.let(
            "is_sound", all_of(less(-1, start), less(maximum(start, base) - 1, end), less(end, stop + 1)), np.bool_
        )
        self.w.assign(self.is_wrong, 1, predicates=frozenset([negate(is_sound)]))
        return start, end, is_sound

    def by_segments(self, part: Expr, item: Expr) -> None:
        """A CPU's work-item has one tile. It reduces one segment after the other, and last what is left over."""
        c, w = self.c, self.w
        base = w.size("base", part * self.tile_length)
        stop = w.size("stop", minimum(base + self.tile_length, c.scalar("limit")))
        first, last = self.offsets_before(part), self.offsets_before(part + 1)
        with w.loop("segment", last - first + 1) as k:
            number, best = w.size("number", first + k), c.problem.start(w)
            start, end = w.let("from", base, np.int64), w.let("to", base, np.int64)
            with w.when(less(number, last), "ends_here"):
                low, high, is_sound = self.checked_ends(number, base, stop)
                w.assign_all((start, end), (maximum(low, base), choose(is_sound, high, base)))
            with w.when(all_of(less(last - 1, number), less(0, number), less(number, self.n_offsets)), "is_leftover"):
                w.assign_all((start, end), (maximum(self.offset(number - 1), base), stop))
            share = Share(0, 1, start, w.size("count", maximum(end, start) - start))
            CpuSchedule(c.style.tuning, 1).along(w, c.problem, self.at, best, share)
            w.assign(
                self.index[number - 1], best.indices[0], predicates=frozenset([less(0, number), less(number, last)])
            )
            w.assign(
                self.notes[self.first_leftover + part], best.indices[0], predicates=frozenset([less(last - 1, number)])
            )

    def by_chunks(self, part: Expr, item: Expr) -> None:
        """A GPU's group puts a tile into local memory, and each work-item walks a chunk of it."""
        c, w, problem, size, chunk = self.c, self.w, self.c.problem, self.c.style.group_size, self.c.style.chunk
        team, carry = Team.whole_group(w, size, item), problem.start(w)
        keys = tuple(c.tile("key", dtype, size * chunk) for dtype in problem.dtypes.keys)
        # First it marks the last element of each segment. Then it holds the running best's place in the tile.
        marks = c.tile("mark", np.int32, size * chunk)
        with w.loop("round", minimum(self.rounds, self.tiles - part * self.rounds), ROLLED) as turn:
            tile = w.size("tile", part * self.rounds + turn)
            base = c.position("base", tile * (size * chunk))
            stop = w.size("stop", minimum(base + size * chunk, c.scalar("limit")))
            first = self.offsets_before(tile)
            count = w.size("count", self.offsets_before(tile + 1) - first)
            with w.loop("u", chunk, "unr_hint") as u:
                place = w.small("place", u * size + team.item)
                c.fill(keys, place, self.at, base + place)
                w.assign(marks[place], 0)
            c.barrier()
            with w.interleaved("entry", count, team.item, size) as k:
                start, end, is_sound = self.checked_ends(first + k, base, stop)
                is_new = all_of(is_sound, less(base, end), p.LogicalOr((less(start, end), less(first + k, 1))))
                w.assign(marks[w.small("final", end - base - 1)], 1, predicates=frozenset([is_new]))
            c.barrier()

            best, is_cut = declare(w, "best", problem.dtypes), w.let("is_cut", 0, np.int32)
            problem.clear(w, best)
            with w.loop("u", chunk, "unr_hint") as u:
                place = w.small("place", team.item * chunk + u)
                new = Candidate(tuple(key[place] for key in keys), (c.position("position", base + place),), True)
                problem.keep_better(w, best, new, ascending=True)
                mark = w.small("mark_here", marks[place])
                w.assign(marks[place], best.indices[0] - base)
                w.assign_all((best.found, is_cut), (less(mark, 1), p.BitwiseOr((is_cut, mark))))
            with w.when(all_of(less(team.item, 1), less(is_cut, 1)), "continues"):
                problem.keep_better(w, best, carry)
            shared = team.scan(w, problem, best, is_cut)

            with w.interleaved("entry", count, team.item, size) as k, w.when(less(0, first + k), "is_segment"):
                start, end, is_sound = self.checked_ends(first + k, base, stop)
                problem.clear(w, best)
                with w.when(all_of(is_sound, less(maximum(start, base), end)), "has_elements"):
                    final = w.small("final", end - base - 1)
                    place, owner = w.small("place", marks[final]), w.small("owner", quotient(final, chunk, 32))
                    w.assign_all(best.fields, (*(key[place] for key in keys), base + place, True))
                    with w.when(less(start, base + owner * chunk), "began_earlier"):
                        earlier = items(shared, w.small("earlier", maximum(owner - 1, 0)))
                        earlier = earlier.map(lambda a, b: choose(less(0, owner), a, b), carry)
                        problem.keep_better(w, best, replace(earlier, found=w.let("is_real", earlier.found, np.bool_)))
                w.assign(self.index[first + k - 1], best.indices[0])
            w.assign_all(carry.fields, items(shared, size - 1).fields)
            c.barrier()
        with w.when(less(team.item, 1), "is_leader"):
            w.assign(self.notes[self.first_leftover + part], choose(carry.found, carry.indices[0], -1))

    def join_parts(self) -> None:
        c, w, size = self.c, self.w, self.c.style.group_size
        with c.work_items("parts") as (part, item):
            team, part_length = Team.whole_group(w, size, item), w.size("part_length", self.rounds * self.tile_length)
            number, origin = self.offsets_before(part * self.rounds), w.let("origin", part, np.int64)
            ends_here = all_of(less(0, number), less(number, self.offsets_before((part + 1) * self.rounds)))
            with w.when(all_of(less(self.is_wrong, 1), ends_here), "ends_here"):
                w.assign(origin, quotient(self.offset(number - 1), part_length))
            best = c.best_of_listed(team, self.at, self.notes, self.first_leftover + origin, part - origin)
            with w.when(all_of(less(team.item, 1), less(origin, part)), "spans_parts"):
                c.problem.keep_better(w, best, c.read(self.at, self.index[number - 1]))
                w.assign(self.index[number - 1], best.indices[0])
            spoilt = w.size("spoilt", choose(less(0, self.is_wrong), self.n_offsets - 1, 0))
            with w.interleaved("segment", spoilt, w.size("worker", part * size + item), c.scalar("parts") * size) as k:
                w.assign(self.index[k], -1)
