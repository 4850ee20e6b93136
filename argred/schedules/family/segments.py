"""The best of each segment of one row.

The work is shared out by elements and not by segments, so their lengths do not matter. There are three stages:

1. For each tile of elements, find the first offset that lies behind its start.
2. Each group takes a run of tiles, its part. It gives a result to every segment that ends there, from the
   elements in the part, and notes the best of those that are left over at the end.
3. A segment that began in an earlier part takes in the notes of the parts that it spans.

Every offset is checked before it is used. If one is wrong, the last stage gives -1 to all segments.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pymbolic.primitives as p

from argred.codegen import Prefetch
from argred.ir.expressions import Expr, all_of, choose, less, maximum, minimum, negate, substitute
from argred.ordering import Candidate
from argred.schedules.arithmetic import ceil_div, clamp, quotient
from argred.schedules.cpu import CpuSchedule, Share
from argred.schedules.family.base import RowKernel, RowWriter
from argred.schedules.operand import Axis, Tile
from argred.schedules.teams import Team
from argred.schedules.tracker import Tracker, fold_square, widened
from argred.schedules.writer import ROLLED, Bindings, items

_SHORT = 512  # elements. For a longer segment, a fold of its own costs little
_AHEAD = 768  # elements
_BLOCK = 9  # chunks. It is odd, so that the work-items that sum up neighbouring blocks use different banks


@dataclass(frozen=True)
class Segments(RowKernel):
    offset_dtype: np.dtype

    def plan(self, length: int, n_offsets: int, units: int) -> dict[str, int]:
        """The scalar arguments, and under "scratch_length" the size of the array ``scratch``."""
        config, most = self.config, units * self.config.tuning.groups_per_unit
        if config.is_gpu:
            tile = config.group_size * config.chunk
        else:
            tile = max(ceil_div(length, clamp(4 * length // config.tuning.group_bytes, 1, most)), 1)
        tiles = max(ceil_div(length, tile), 1)
        rounds = ceil_div(tiles, most)
        parts = ceil_div(tiles, rounds)
        sizes = {
            "tile_length": tile,
            "tiles": tiles,
            "rounds": rounds,
            "parts": parts,
            "n_offsets": n_offsets,
            "length": length,
        }
        searches = {"searches": ceil_div(tiles + 1, config.group_size), "probes": n_offsets.bit_length()}
        return {**sizes, **searches, "scratch_length": tiles + parts + 2}

    def write(self, c: RowWriter) -> None:
        stages = _Stages(c, self.offset_dtype)
        stages.locate_tiles()
        c.w.global_barrier()
        with c.work_items("parts") as (part, item):
            (stages.by_chunks if self.config.is_gpu else stages.by_segments)(part, item)
        c.w.global_barrier()
        stages.join_parts()


class _Stages:
    def __init__(self, c: RowWriter, offset_dtype: np.dtype) -> None:
        self.c, self.w, self.offset_dtype = c, c.w, offset_dtype
        self.tile_length, self.tiles, self.rounds = map(c.scalar, ("tile_length", "tiles", "rounds"))
        self.n_offsets, self.scratch = c.scalar("n_offsets"), c.array("scratch", np.int64)
        self.index = c.array("index", np.int64)
        self.at: Bindings = {span.iname: 0 for span in c.ranges}
        # The notes: a flag for wrong offsets, an offset's number for each edge of a tile, a position for each part.
        self.is_wrong, self.first_leftover = self.scratch[0], self.tiles + 2

    def offset(self, number: Expr) -> Expr:
        return self.w.let("offset", self.c.element("offsets", self.offset_dtype, number), np.int64)

    def offsets_before(self, tile: Expr) -> Expr:
        return self.w.size("offsets_before", self.scratch[1 + minimum(tile, self.tiles)])

    def locate_tiles(self) -> None:
        c, w = self.c, self.w
        with c.work_items("searches") as (group, item):
            tile = w.size("tile", group * c.config.group_size + item)
            with w.when(less(tile, self.tiles + 1), "is_edge"):
                edge = w.size("edge", tile * self.tile_length)
                low, high = choose(less(tile, self.tiles), 0, self.n_offsets), choose(less(0, tile), self.n_offsets, 0)
                found = c.bisect(low, high, c.small("probes"), np.int64, lambda k: less(self.offset(k), edge + 1))
                w.assign(self.scratch[1 + tile], found)
                w.assign(self.is_wrong, 0, predicates=frozenset([less(tile, 1)]))

    def ends(self, number: Expr) -> tuple[Expr, Expr]:
        """Of the segment that the offset with this number ends."""
        return self.offset(maximum(number - 1, 0)), self.offset(minimum(number, self.w.let("last", self.n_offsets - 1)))

    def check(self, start: Expr, end: Expr, base: Expr, stop: Expr) -> Expr:
        """Does a segment end properly, in ``[base, stop]``?"""
        is_sound = self.w.let(
            "is_sound", all_of(less(-1, start), less(maximum(start, base) - 1, end), less(end, stop + 1)), np.bool_
        )
        self.w.assign(self.is_wrong, 1, predicates=frozenset([negate(is_sound)]))
        return is_sound

    def by_segments(self, part: Expr, item: Expr) -> None:
        """A CPU's work-item has one tile. It reduces the segments in batches, and last what is left over."""
        c, w, width = self.c, self.w, self.c.config.tuning.lanes
        base = w.size("base", part * self.tile_length)
        stop = w.size("stop", minimum(base + self.tile_length, c.length))
        first, last = self.offsets_before(part), self.offsets_before(part + 1)
        with w.loop("batch", ceil_div(last - first + 1, width)) as batch:
            number = w.size("number", first + batch * width)
            count = w.size("count", minimum(last + 1 - number, width))
            is_done = w.temporary("is_done", np.int8, (width,))
            with w.loop("k", width) as k:
                w.assign(is_done[k], 0)
            if c.problem.by_position is not None and not w.is_serial:
                with w.when(all_of(less(0, number), less(number + width - 1, last)), "is_full"):
                    w.assign(count, choose(less(self._short_ones(number, base, stop, is_done), width), count, 0))
            with w.loop("k", count, ROLLED) as k, w.when(less(is_done[k], 1), "is_open"):
                self._one_segment(part, w.size("number", number + k), last, base, stop)

    def _short_ones(self, number: Expr, base: Expr, stop: Expr, is_done: Expr) -> Expr:
        """Reduce those of a batch that have a few vectors each, and fold them together. Returns how many."""
        w, problem, width = self.w, self.c.problem, self.c.config.tuning.lanes
        tracker = Tracker(w, problem, widened(problem.dtypes.value), (2 * width,), width)
        lanes, starts = (
            w.vectors("lane_number", tracker.ticket_dtype, (), width),
            w.temporary("starts", np.int64, (width,)),
        )
        with w.lanes(width, "unr") as (lane,):
            w.assign(lanes[lane], lane)
        done, start = w.let("done", 0, np.int32), self.offset(number - 1)

        def read(offset: Expr) -> Expr:
            for (
                stream
            ) in problem.streams:  # no loads are under way during a fold, so the CPU's own prefetch falls behind
                ahead = substitute(stream, {**self.at, problem.along.iname: start + offset + _AHEAD})
                w.let("hint", w.function(Prefetch("argred_prefetch"))(ahead), np.uint32)
            axis = Axis(problem.along.iname, 1, lambda _: start + offset, width)
            return Tile(w, problem, self.at, [axis]).evaluate(tracker.dtype, None, as_vectors=True)[0]

        with w.loop("k", width, ROLLED) as k:
            end = self.offset(number + k)
            is_inside = all_of(less(base - 1, start), less(end, stop + 1), less(start, end))
            is_short = w.let(
                "is_short", all_of(is_inside, less(width - 1, end - start), less(end - start, _SHORT)), np.bool_
            )
            with w.when(negate(is_short), "is_other"):
                tracker.reset((k,))
            with w.when(is_short, "is_short"):
                values, final = read(0), w.small("final", end - start - width)
                with w.lanes(width) as (lane,):
                    w.assign_all((tracker.values[k, lane], tracker.tickets[k, lane]), (values[0, lane], lanes[lane]))
                with w.loop("step", ceil_div(final, width, 32), ROLLED) as step:
                    offset = w.small("offset", minimum(w.small("next", (step + 1) * width), final))
                    tracker.update((k,), read(offset), None, (0,), offset, lanes)
                w.assign_all((is_done[k], done), (1, done + 1))
            w.assign_all((starts[k], start), (start, end))
        offsets = fold_square(w, tracker)  # the results of the others are overwritten later
        with w.lanes(width, "unr") as (lane,):
            w.assign(self.index[number - 1 + lane], starts[lane] + offsets[lane])
        return done

    def _one_segment(self, part: Expr, number: Expr, last: Expr, base: Expr, stop: Expr) -> None:
        c, w, best = self.c, self.w, self.c.problem.start(self.w)
        start, end = w.let("from", base, np.int64), w.let("to", base, np.int64)
        with w.when(less(number, last), "ends_here"):
            low, high = self.ends(number)
            is_sound = self.check(low, high, base, stop)
            w.assign_all((start, end), (maximum(low, base), choose(is_sound, high, base)))
        with w.when(all_of(less(last - 1, number), less(0, number), less(number, self.n_offsets)), "is_leftover"):
            w.assign_all((start, end), (maximum(self.offset(number - 1), base), stop))
        share = Share(0, 1, start, w.size("count", maximum(end, start) - start))
        CpuSchedule(c.config.tuning, 1).along(w, c.problem, self.at, best, share)
        with w.when(all_of(less(0, number), less(number, last)), "is_segment"):
            w.assign(self.index[number - 1], best.indices[0])
        with w.when(less(last - 1, number), "is_leftover"):
            w.assign(self.scratch[self.first_leftover + part], best.indices[0])

    def by_chunks(self, part: Expr, item: Expr) -> None:
        """A GPU's group puts a tile into local memory, and each work-item walks a chunk of it."""
        c, w, size = self.c, self.w, self.c.config.group_size
        tile, item, bits = _LocalTile(c), w.small("item", item), 8 * c.config.position_dtype.itemsize
        # What the round before left over. The rounds take turns on the two places.
        carried = c.problem.dtypes.map(lambda dtype: c.tile("carried", dtype, 2))
        with w.when(less(item, 1), "is_leader"):
            c.problem.clear(w, items(carried, 0))
        rounds = w.small("n_rounds", minimum(self.rounds, self.tiles - part * self.rounds))
        first, behind = (w.let("offsets_before", self.offsets_before(part * self.rounds + k)) for k in (0, 1))
        with w.loop("round", rounds, ROLLED) as turn:
            number, side = w.let("tile", part * self.rounds + turn), w.small("side", p.BitwiseAnd((turn, 1)))
            base = w.let("base", number * tile.length)
            stop = w.let("stop", minimum(base + tile.length, c.position("length", c.length)))
            count, following = w.let("count", behind - first), w.let("following", self.offsets_before(number + 2))
            tile.load(self.at, base, item)
            c.barrier()
            with w.interleaved("entry", count, item, size, bits) as k:
                start, end = self.ends(w.let("number", first + k))
                is_new = all_of(less(base, end), p.LogicalOr((less(start, end), less(first + k, 1))))
                with w.when(all_of(self.check(start, end, base, stop), is_new), "is_new"):
                    w.assign(tile.mark(w.small("final", end - base - 1)), 1)
            c.barrier()
            tile.walk(base, item)
            with w.interleaved("entry", count + 1, item, size, bits) as k:  # the last is what is left over
                # Narrowing can only spoil offsets that are wrong, and any value is safe here.
                start, end = (w.let("end", offset) for offset in self.ends(w.let("number", first + k)))
                best, low = c.problem.start(w), w.let("low", maximum(start, base))
                w.assign(end, choose(less(k, count), minimum(end, stop), stop))
                with w.when(less(low, end), "has_elements"):
                    with w.when(less(start, base), "began_earlier"):
                        w.assign_all(best.fields, items(carried, side).fields)
                    tile.reduce(best, base, w.small("from", low - base), w.small("final", end - base - 1))
                with w.when(all_of(less(0, first + k), less(k, count)), "is_segment"):
                    w.assign(self.index[first + k - 1], best.indices[0])
                with w.when(less(count - 1, k), "is_leftover"):
                    w.assign_all(items(carried, 1 - side).fields, best.fields)
            w.assign_all((first, behind), (behind, following))
            c.barrier()
        with w.when(less(item, 1), "is_leader"):
            leftover = items(carried, w.small("side", p.BitwiseAnd((rounds, 1))))
            w.assign(self.scratch[self.first_leftover + part], leftover.indices[0])

    def join_parts(self) -> None:
        c, w, size = self.c, self.w, self.c.config.group_size
        with c.work_items("parts") as (part, item):
            team, part_length = Team.whole_group(w, size, item), w.size("part_length", self.rounds * self.tile_length)
            number, origin = self.offsets_before(part * self.rounds), w.let("origin", part, np.int64)
            ends_here = all_of(less(0, number), less(number, self.offsets_before((part + 1) * self.rounds)))
            with w.when(all_of(less(self.is_wrong, 1), ends_here), "ends_here"):
                w.assign(origin, quotient(self.offset(number - 1), part_length))
            best = c.best_of_listed(team, self.at, self.scratch, self.first_leftover + origin, part - origin)
            with w.when(all_of(less(team.item, 1), less(origin, part)), "spans_parts"):
                c.problem.keep_better(w, best, c.read(self.at, self.index[number - 1]))
                w.assign(self.index[number - 1], best.indices[0])
            spoilt = w.size("spoilt", choose(less(0, self.is_wrong), self.n_offsets - 1, 0))
            with w.interleaved("segment", spoilt, w.size("worker", part * size + item), c.scalar("parts") * size) as k:
                w.assign(self.index[k], -1)


class _LocalTile:
    """Elements in local memory, from which a few reads give the best of any segment."""

    def __init__(self, c: RowWriter) -> None:
        self.c, self.w, self.size, self.chunk = c, c.w, c.config.group_size, c.config.chunk
        self.length, self.blocks = self.size * self.chunk, self.size // _BLOCK
        self.keys = tuple(c.tile("key", dtype, self.length) for dtype in c.problem.dtypes.keys)
        #: First 1 at the last element of each segment. Then where in the chunk the segment's best so far is.
        self.marks = c.tile("mark", np.uint8, self.length)
        #: The best of the last segment in each chunk, and behind those the best of each block of chunks.
        self.tops = [c.tile("top", dtype, self.size + self.blocks) for dtype in c.problem.dtypes.fields[:-1]]

    def load(self, at: Bindings, base: Expr, item: Expr) -> None:
        c, w = self.c, self.w
        is_whole = w.let("is_whole", less(base + self.length - 1, c.position("length", c.length)), np.bool_)
        with w.when(is_whole, "is_whole"), w.loop("u", self.chunk, "unr_hint") as u:  # one address serves all loads
            new = c.read(at, base + item + u * self.size)
            w.assign_all([key[u * self.size + item] for key in self.keys], new.keys)
        with w.loop("u", choose(all_of(negate(is_whole), less(0, c.length)), self.chunk, 0), ROLLED) as u:
            c.fill(self.keys, u * self.size + item, at, base + u * self.size + item)
        with w.loop("u", self.chunk, "unr_hint") as u:
            w.assign(self.marks[u * self.size + item], 0)

    def mark(self, place: Expr) -> Expr:
        """The marks lie turn by turn and not chunk by chunk, because bytes share their banks."""
        chunk = self.w.small("chunk", quotient(place, self.chunk, 32))
        return self.marks[(place - chunk * self.chunk) * self.size + chunk]

    def _offer(self, best: Candidate, place: Expr, position: Expr) -> None:
        new = Candidate(tuple(key[place] for key in self.keys), (self.c.position("position", position),), True)
        self.c.problem.keep_better(self.w, best, new, ascending=True)

    def _offer_tops(self, best: Candidate, first: Expr, count: Expr) -> None:
        with self.w.loop("top", count, "unr_hint.4") as step:
            slot = self.w.small("slot", first + step)
            new = Candidate.of([*(array[slot] for array in self.tops), True], len(self.keys))
            self.c.problem.keep_better(self.w, best, new, ascending=True)

    def walk(self, base: Expr, item: Expr) -> None:
        c, w, best = self.c, self.w, self.c.problem.start(self.w)
        # PoCL 5.0's compiler crashes if the branches that compare several keys are unrolled here.
        with w.loop("u", self.chunk, "unr_hint" if c.problem.site.comparator.is_plain else ROLLED) as u:
            place, mark = w.small("place", item * self.chunk + u), self.marks[u * self.size + item]
            self._offer(best, place, u)
            w.assign_all((best.found, mark), (less(mark, 1), best.indices[0]))
        w.assign_all([array[item] for array in self.tops], (*best.keys, base + item * self.chunk + best.indices[0]))
        c.barrier()
        if self.blocks:
            with w.when(less(item, self.blocks), "has_block"):
                c.problem.clear(w, best)
                self._offer_tops(best, item * _BLOCK, _BLOCK)
                w.assign_all([array[self.size + item] for array in self.tops], best.fields[:-1])
            c.barrier()

    def reduce(self, best: Candidate, base: Expr, first: Expr, final: Expr) -> None:
        """Offer the segment from *first* to *final*: chunks up to a block's edge, blocks, and the other chunks."""
        w = self.w
        low, high = (w.small("chunk", quotient(place, self.chunk, 32)) for place in (first, final))
        edge = w.small("edge", choose(less(high - low, _BLOCK), high, ceil_div(low, _BLOCK, 32) * _BLOCK))
        self._offer_tops(best, low, edge - low)
        with w.when(less(edge, high), "is_long"):
            blocks = w.small("blocks", quotient(high - edge, _BLOCK, 32))
            self._offer_tops(best, w.small("block", self.size + quotient(edge, _BLOCK, 32)), blocks)
            self._offer_tops(best, edge + blocks * _BLOCK, high - edge - blocks * _BLOCK)
        place = w.small("place", high * self.chunk + self.mark(final))
        self._offer(best, place, base + place)
