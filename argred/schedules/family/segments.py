"""The best of each segment of one row.

The work is shared out by elements and not by segments, so their lengths do not matter. There are three stages:

1. For each tile of elements, find the first offset that lies behind its start.
2. Each group takes a run of tiles, its part. It gives a result to every segment that ends there, from the
   elements in the part, and records the best of those that are left over at the end.
3. A segment that began in an earlier part takes in the leftovers of the parts that it spans.

Every offset is checked before it is used. If one is wrong, the last stage gives -1 to all segments.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pymbolic.primitives as p

from argred.codegen import Prefetch
from argred.ir.expressions import Expr, all_of, choose, less, maximum, minimum, negate, substitute, truth
from argred.ordering import Candidate
from argred.schedules.arithmetic import ceil_div, clamp, product, quotient
from argred.schedules.cpu import CpuSchedule, Share
from argred.schedules.family.base import RowKernel, RowWriter
from argred.schedules.operand import Axis, Tile
from argred.schedules.teams import Team
from argred.schedules.tracker import Tracker, fold_square, widened
from argred.schedules.writer import LANEWISE, ROLLED, Bindings, items

_SHORT = 512  # elements. For a longer segment, a fold of its own costs little
_PREFETCH_AHEAD = 768  # elements
_BLOCK = 9  # chunks. It is odd, so that the work-items that sum up neighbouring blocks use different banks


@dataclass(frozen=True)
class Segments(RowKernel):
    """Writes into ``index`` the position of the best element between each two neighbours of ``offsets``."""

    offset_dtype: np.dtype

    def plan(self, length: int, n_offsets: int, units: int) -> dict[str, int]:
        """The scalar arguments, and as "scratch_length" that of the int64 array ``scratch``. *length* may be 0."""
        config, most = self.config, units * self.config.tuning.groups_per_unit
        if config.is_gpu:
            tile = config.group_size * config.chunk
        else:
            tile = max(ceil_div(length, clamp(4 * length // config.tuning.group_bytes, 1, most)), 1)
        tiles = max(ceil_div(length, tile), 1)
        rounds = ceil_div(tiles, most)
        parts = ceil_div(tiles, rounds)
        sizes = {"length": length, "tile_length": tile, "tiles": tiles, "rounds": rounds, "parts": parts}
        searches = {"searches": ceil_div(tiles + 1, config.group_size), "probes": n_offsets.bit_length()}
        return {**sizes, **searches, "n_offsets": n_offsets, "scratch_length": tiles + parts + 2}

    def write(self, w: RowWriter) -> None:
        stages = _SegmentStages(w, self.offset_dtype)
        stages.locate_tiles()
        w.global_barrier()
        with w.grid("parts") as (part, item):
            if self.config.is_gpu:
                stages.reduce_part_on_gpu(part, item)
            else:
                stages.reduce_part_on_cpu(part)
        w.global_barrier()
        stages.join_parts()


class _SegmentStages:
    """Writes the three stages. A segment goes by the number of the offset that ends it."""

    def __init__(self, w: RowWriter, offset_dtype: np.dtype) -> None:
        self.w, self.problem, self.offset_dtype = w, w.problem, offset_dtype
        if w.config.is_gpu:
            self.tile_length = w.config.group_size * w.config.chunk
            self.tiles, self.rounds = w.scalar("tiles"), w.scalar("rounds")
        else:  # each part is one tile
            self.tile_length, self.tiles, self.rounds = w.scalar("tile_length"), w.scalar("parts"), 1
        self.n_offsets, self.index = w.scalar("n_offsets"), w.array("index", np.int64)
        self.at: Bindings = {span.iname: 0 for span in w.ranges}
        # This holds a flag for wrong offsets, an offset's number for each edge of a tile, and a position for each part.
        self.scratch = w.array("scratch", np.int64)
        self.is_wrong, self.first_leftover = self.scratch[0], self.tiles + 2

    def offset(self, number: Expr) -> Expr:
        return self.w.let("offset", self.w.element("offsets", self.offset_dtype, number), np.int64)

    def offsets_before(self, tile: Expr) -> Expr:
        """How many offsets do not lie behind the start of *tile*, as the first stage found."""
        return self.w.size("offsets_before", self.scratch[1 + minimum(tile, self.tiles)])

    def bounds(self, number: Expr) -> tuple[Expr, Expr]:
        """The start and the end of a segment. Before the first offset and after the last, the two are equal."""
        return self.offset(maximum(number - 1, 0)), self.offset(minimum(number, self.w.let("last", self.n_offsets - 1)))

    def check_bounds(self, start: Expr, end: Expr, base: Expr, stop: Expr) -> Expr:
        """The condition that a segment is sound and ends in ``[base, stop]``. If it fails, this sets the flag."""
        is_sound = all_of(less(-1, start), less(maximum(start, base) - 1, end), less(end, stop + 1))
        is_sound = self.w.let("is_sound", is_sound, np.bool_)
        self.w.assign(self.is_wrong, 1, predicates=frozenset([negate(is_sound)]))
        return is_sound

    def locate_tiles(self) -> None:
        """The first stage: one work-item for each edge of a tile searches the offsets."""
        w = self.w
        with w.grid("searches") as (group, item):
            tile = w.size("tile", group * w.config.group_size + item)
            with w.when(less(tile, self.tiles + 1), "is_edge"):
                edge, probes = w.size("edge", tile * self.tile_length), w.scalar("probes", np.int32)
                low, high = choose(less(tile, self.tiles), 0, self.n_offsets), choose(less(0, tile), self.n_offsets, 0)
                found = w.bisect(low, high, probes, np.int64, lambda k: less(self.offset(k), edge + 1))
                w.assign(self.scratch[1 + tile], found)
                w.assign(self.is_wrong, 0, predicates=frozenset([less(tile, 1)]))

    def reduce_part_on_cpu(self, part: Expr) -> None:
        """The second stage: a work-item reduces the segments of its tile in batches, and last what is left over."""
        w, width = self.w, self.w.config.tuning.lanes
        base = w.size("base", part * self.tile_length)
        stop = w.size("stop", minimum(base + self.tile_length, w.length))
        first, last = self.offsets_before(part), self.offsets_before(part + 1)
        with w.loop("batch", ceil_div(last - first + 1, width)) as batch:
            number = w.size("number", first + batch * width)
            count = w.size("count", minimum(last + 1 - number, width))
            is_done = w.temporary("is_done", np.int8, (width,))
            with w.loop("k", width) as k:
                w.assign(is_done[k], 0)
            if self.problem.by_position is not None:
                with w.when(all_of(less(0, number), less(number + width - 1, last)), "is_full"):
                    done = self._reduce_short_segments(number, base, stop, is_done)
                    w.assign(count, choose(less(done, width), count, 0))
            with w.loop("k", count, ROLLED) as k, w.when(less(is_done[k], 1), "is_open"):
                self._reduce_segment(part, w.size("number", number + k), last, base, stop)

    def _reduce_short_segments(self, number: Expr, base: Expr, stop: Expr, is_done: Expr) -> Expr:
        """Reduce those of a batch that have a few vectors each, and fold them together. Returns how many."""
        w, problem, width = self.w, self.problem, self.w.config.tuning.lanes
        tracker = Tracker(w, problem, widened(problem.dtypes.value), (2 * width,), width)
        lanes = w.vectors("lane_number", tracker.ticket_dtype, (), width)
        starts = w.temporary("starts", np.int64, (width,))
        with w.lanes(width, LANEWISE) as (lane,):
            w.assign(lanes[lane], lane)
        done, start = w.let("done", 0, np.int32), self.offset(number - 1)

        def read(offset: Expr) -> tuple[Expr, Expr | None]:
            # No loads are under way during a fold, so the CPU's own prefetch falls behind.
            for stream in problem.streams:
                ahead = substitute(stream, {**self.at, problem.along.iname: start + offset + _PREFETCH_AHEAD})
                w.let("hint", w.function(Prefetch("argred_prefetch"))(ahead), np.uint32)
            axis = Axis(problem.along.iname, 1, lambda _: start + offset, width)
            return Tile(w, problem, self.at, [axis]).evaluate(tracker.dtype, tracker.ticket_dtype, as_vectors=True)

        with w.loop("k", width, ROLLED) as k:
            end = self.offset(number + k)
            is_inside = all_of(less(base - 1, start), less(end, stop + 1), less(start, end))
            is_short = all_of(is_inside, less(width - 1, end - start), less(end - start, _SHORT))
            is_short = w.let("is_short", is_short, np.bool_)
            with w.when(w.may_skip or negate(is_short), "starts_empty"):
                tracker.reset((k,))
            with w.when(is_short, "is_short"):
                (values, flags), final = read(0), w.small("final", end - start - width)
                if w.may_skip:
                    tracker.update((k,), values, flags, (0,), 0, lanes)
                else:
                    with w.lanes(width) as (lane,):
                        w.assign(tracker.values[k, lane], values[0, lane])
                        w.assign(tracker.tickets[k, lane], lanes[lane])
                with w.loop("step", ceil_div(final, width, 32), ROLLED) as step:
                    offset = w.small("offset", minimum(w.small("next", (step + 1) * width), final))
                    tracker.update((k,), *read(offset), (0,), offset, lanes)
                w.assign_all((is_done[k], done), (1, done + 1))
            w.assign_all((starts[k], start), (start, end))
        offsets = fold_square(w, tracker)  # the results of the others are overwritten later
        with w.lanes(width, LANEWISE) as (lane,):
            position = choose(tracker.holds(offsets[lane]), starts[lane] + offsets[lane], -1)
            w.assign(self.index[number - 1 + lane], position)
        return done

    def _reduce_segment(self, part: Expr, number: Expr, last: Expr, base: Expr, stop: Expr) -> None:
        """Reduce what one segment has in the tile from *base* to *stop*. The number *last* means the leftover."""
        w, best = self.w, self.problem.start(self.w)
        start, end = w.let("from", base, np.int64), w.let("to", base, np.int64)
        with w.when(less(number, last), "ends_here"):
            low, high = self.bounds(number)
            is_sound = self.check_bounds(low, high, base, stop)
            w.assign_all((start, end), (maximum(low, base), choose(is_sound, high, base)))
        with w.when(all_of(less(last - 1, number), less(0, number), less(number, self.n_offsets)), "is_leftover"):
            w.assign_all((start, end), (maximum(self.offset(number - 1), base), stop))
        share = Share(0, 1, start, w.size("count", maximum(end, start) - start))
        CpuSchedule(w.config.tuning, 1).along(w, self.problem, self.at, best, share)
        with w.when(all_of(less(0, number), less(number, last)), "is_segment"):
            w.assign(self.index[number - 1], best.indices[0])
        with w.when(less(last - 1, number), "is_leftover"):
            w.assign(self.scratch[self.first_leftover + part], best.indices[0])

    def reduce_part_on_gpu(self, part: Expr, item: Expr) -> None:
        """The second stage: in each round a group puts one tile into local memory, and reduces its segments there."""
        w, problem, size = self.w, self.problem, self.w.config.group_size
        tile, item, bits = _LocalTile(w), w.small("item", item), 8 * w.config.position_dtype.itemsize
        # What the round before left over. The rounds take turns on the two places.
        carried = problem.dtypes.map(lambda dtype: w.shared_array("carried", dtype, 2))
        with w.when(less(item, 1), "is_leader"):
            problem.clear(w, items(carried, 0))
        rounds = w.small("n_rounds", minimum(self.rounds, self.tiles - part * self.rounds))
        first, behind = (w.let("offsets_before", self.offsets_before(part * self.rounds + k)) for k in (0, 1))
        with w.loop("round", rounds, ROLLED) as turn:
            number, side = w.let("tile", part * self.rounds + turn), w.small("side", p.BitwiseAnd((turn, 1)))
            base = w.let("base", number * tile.length)
            stop = w.let("stop", minimum(base + tile.length, w.position("length", w.length)))
            count, following = w.let("count", behind - first), w.let("following", self.offsets_before(number + 2))
            tile.load(self.at, base, item)
            w.barrier()
            with w.interleaved("entry", count, item, size, bits) as k:
                start, end = self.bounds(w.let("number", first + k))
                is_new = all_of(less(base, end), p.LogicalOr((less(start, end), less(first + k, 1))))
                with w.when(all_of(self.check_bounds(start, end, base, stop), is_new), "is_new"):
                    w.assign(tile.mark(w.small("final", end - base - 1)), 1)
            w.barrier()
            tile.summarize(base, item)
            with w.interleaved("entry", count + 1, item, size, bits) as k:  # the last is what is left over
                # Narrowing can only spoil offsets that are wrong, and any value is safe here.
                start, end = (w.let("end", offset) for offset in self.bounds(w.let("number", first + k)))
                best, low = problem.start(w), w.let("low", maximum(start, base))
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
            w.barrier()
        with w.when(less(item, 1), "is_leader"):
            leftover = items(carried, w.small("side", p.BitwiseAnd((rounds, 1))))
            w.assign(self.scratch[self.first_leftover + part], leftover.indices[0])

    def join_parts(self) -> None:
        """The third stage: a group completes the first segment that ends in its part."""
        w, size = self.w, self.w.config.group_size
        with w.grid("parts") as (part, item):
            team, part_length = Team.whole_group(w, size, item), product(self.rounds, self.tile_length)
            number, origin = self.offsets_before(product(part, self.rounds)), w.let("origin", part, np.int64)
            ends_here = all_of(less(0, number), less(number, self.offsets_before(product(part + 1, self.rounds))))
            with w.when(all_of(less(self.is_wrong, 1), ends_here), "ends_here"):
                w.assign(origin, quotient(self.offset(number - 1), part_length))
            best = w.best_of_listed(team, self.at, self.scratch, self.first_leftover + origin, part - origin)
            with w.when(all_of(less(team.item, 1), less(origin, part)), "spans_parts"):
                with w.when(w.is_position(self.index[number - 1]), "has_own_best"):
                    self.problem.keep_better(w, best, w.read(self.at, self.index[number - 1]))
                w.assign(self.index[number - 1], best.indices[0])
            spoilt = w.size("spoilt", choose(less(0, self.is_wrong), self.n_offsets - 1, 0))
            with w.interleaved("segment", spoilt, w.size("worker", part * size + item), w.scalar("parts") * size) as k:
                w.assign(self.index[k], -1)


class _LocalTile:
    """Elements in local memory, from which a few reads give the best of any segment. Each work-item has a chunk."""

    def __init__(self, w: RowWriter) -> None:
        self.w, self.problem, self.size, self.chunk = w, w.problem, w.config.group_size, w.config.chunk
        self.length, self.blocks = self.size * self.chunk, self.size // _BLOCK
        self.keys = tuple(w.shared_array("key", dtype, self.length) for dtype in w.problem.dtypes.keys)
        self.is_candidate = w.shared_array("is_candidate", np.uint8, self.length) if w.may_skip else None
        #: First 1 at the last element of each segment. Then where in the chunk the segment's best so far is.
        self.marks = w.shared_array("mark", np.uint8, self.length)
        #: The best of the last segment in each chunk, and behind those the best of each block of chunks.
        self.tops = [w.shared_array("top", dtype, self.size + self.blocks) for dtype in w.entry_dtypes]

    def load(self, at: Bindings, base: Expr, item: Expr) -> None:
        """Read the tile that starts at *base*, and clear its marks."""
        w, length = self.w, self.w.position("length", self.w.length)
        is_whole = w.let("is_whole", less(base + self.length - 1, length), np.bool_)
        with w.when(is_whole, "is_whole"), w.loop("u", self.chunk, "unr_hint") as u:  # one address serves all loads
            self._put(u * self.size + item, w.read(at, base + item + u * self.size))
        with w.loop("u", choose(all_of(negate(is_whole), less(0, length)), self.chunk, 0), ROLLED) as u:
            self._put(u * self.size + item, w.read_clamped(at, base + u * self.size + item))
        with w.loop("u", self.chunk, "unr_hint") as u:
            w.assign(self.marks[u * self.size + item], 0)

    def mark(self, place: Expr) -> Expr:
        """The mark of an element. Marks lie turn by turn and not chunk by chunk, because bytes share their banks."""
        chunk = self.w.small("chunk", quotient(place, self.chunk, 32))
        return self.marks[(place - chunk * self.chunk) * self.size + chunk]

    def summarize(self, base: Expr, item: Expr) -> None:
        """Walk this work-item's chunk to turn its marks into places, and fill :attr:`tops`."""
        w, best = self.w, self.problem.start(self.w)
        # PoCL 5.0's compiler crashes if the branches that compare several keys are unrolled here.
        with w.loop("u", self.chunk, "unr_hint" if w.comparator.is_plain else ROLLED) as u:
            place, mark = w.small("place", item * self.chunk + u), self.marks[u * self.size + item]
            self._offer_element(best, place, u)
            # Until a segment has a candidate, an element stands for itself, and so for none.
            winner = w.small("winner", choose(best.found, best.indices[0], u)) if w.may_skip else best.indices[0]
            w.assign_all((best.found, mark), (all_of(not w.may_skip or best.found, less(mark, 1)), winner))
        w.put_entry(self.tops, item, replace(best, indices=(base + item * self.chunk + best.indices[0],)))
        w.barrier()
        if self.blocks:
            with w.when(less(item, self.blocks), "has_block"):
                self.problem.clear(w, best)
                self._offer_tops(best, item * _BLOCK, _BLOCK)
                w.put_entry(self.tops, self.size + item, best)
            w.barrier()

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
        self._offer_element(best, place, base + place)

    def _put(self, place: Expr, element: Candidate) -> None:
        self.w.assign_all([key[place] for key in self.keys], element.keys)
        if self.is_candidate is not None:
            self.w.assign(self.is_candidate[place], element.found)

    def _offer_element(self, best: Candidate, place: Expr, position: Expr) -> None:
        found = True if self.is_candidate is None else truth(self.is_candidate[place])
        new = Candidate(tuple(key[place] for key in self.keys), (self.w.position("position", position),), found)
        self.problem.keep_better(self.w, best, new, ascending=True)

    def _offer_tops(self, best: Candidate, first: Expr, count: Expr) -> None:
        with self.w.loop("top", count, "unr_hint.4") as step:
            top = self.w.get_entry(self.tops, self.w.small("slot", first + step))
            self.problem.keep_better(self.w, best, top, ascending=True)
