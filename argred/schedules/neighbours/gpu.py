"""The sweeps on a GPU. Each goes through the tiles of ``gpu_tiles.py``, and keeps something else of their scores."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pymbolic.primitives as p

from argred.codegen import BitCount
from argred.ir.expressions import Converted, Expr, less, maximum, minimum
from argred.ordering import Comparator
from argred.schedules.arithmetic import ceil_div, shift_left
from argred.schedules.neighbours.forms import Exact, Filter
from argred.schedules.neighbours.gpu_base import FAR, BestTwo, GpuKernel, GpuWriter, fmax, fmin
from argred.schedules.neighbours.gpu_rows import RowTiles
from argred.schedules.neighbours.gpu_tensor import PackedTiles, StreamedTiles
from argred.schedules.neighbours.gpu_tiles import GroupShape, StagedTiles, TileJob, Tiles, each_job, one_job
from argred.schedules.neighbours.lists import Heap, Ranking
from argred.schedules.teams import work_items
from argred.schedules.writer import ROLLED


def tiles_for(shape: GroupShape) -> type[Tiles]:
    if shape.teams:
        return RowTiles
    return PackedTiles if shape.is_packed else StreamedTiles if shape.on_tensor_cores else StagedTiles


def runs_of_part(w: GpuWriter, job: TileJob, length: Expr) -> Expr:
    """How many runs of this *length* the job's part gets, if the parts take turns."""
    return w.size("n_runs", ceil_div(maximum(ceil_div(w.scalar("m"), length) - job.part, 0), job.parts))


def in_turns(job: TileJob, shape: GroupShape, tile: Expr, column: Expr) -> Expr:
    return (tile * job.parts + job.part) * shape.length + column


@dataclass(frozen=True)
class FindLeaders(GpuKernel):
    """Leaves the *leader* of each *class*, which is the centres of a part that one work-item scores for a point.

    ``scores`` and ``indices`` get the leader, and ``bounds`` a score that the rest of the class is not below. The parts
    take turns in short runs, so that neighbours are in different classes. A negative error makes the scores err on
    the other side, as those of a sample have to. A later slab of packed centres adds to the classes of the first.
    """

    shape: GroupShape
    form: Filter
    order: Comparator

    def write(self, w: GpuWriter) -> None:
        shape, dtype = self.shape, self.form.dtype
        run_bits, skip_bits = (w.scalar(name, np.int32) for name in ("run_bits", "skip_bits"))

        def center_at(tile: Expr, column: Expr) -> Expr:
            return w.center_in_runs(tile * shape.length + column, job.part, job.parts)

        with work_items(w, w.scalar("groups"), self.group_size) as (group, item), each_job(w, group, shape) as job:
            with w.when(less(job.first + job.part + item, 1), "is_first"):
                w.assign(w.array("open_count", np.int32)[0], 0)
            tiles = tiles_for(shape)(w, shape, self.form, self.order, item, job, center_at)
            two = BestTwo(w, shape.rows, shape.columns)
            places = shift_left(runs_of_part(w, job, shift_left(1, run_bits + skip_bits)), run_bits)
            error = w.error(self.form, dtype)
            with tiles.each_tile(ceil_div(places, shape.length), error) as tile, w.unrolled("r", shape.rows) as r:
                two.offer(r, lambda c: tiles.scores[r, c], tile)
            with w.unrolled("r", shape.rows) as r, w.when(less(tiles.point(r), job.points), "has_point"):
                entry = ((job.first + tiles.point(r)) * job.parts + job.part) * shape.across + tiles.seat
                entry, (score, tile, c, bound) = w.size("entry", entry), two.result(r)
                lists = (("scores", dtype), ("indices", np.int32), ("bounds", dtype))
                listed, j = [w.array(*named)[entry] for named in lists], center_at(tile, tiles.column(c))
                with w.when(shape.is_packed and less(0, w.scalar("first_tile")), "is_later"):
                    w.assign(bound, fmin(fmin(bound, listed[2]), fmax(score, listed[0])))
                    w.assign_all((j, score), (p.If(less(score, listed[0]), j, listed[1]), fmin(score, listed[0])))
                w.assign_all(listed, (score, j, bound))


@dataclass(frozen=True)
class Collect(GpuKernel):
    """Lists the centres that score below a point's threshold, in any order. ``counts`` may pass the ``room``.

    With each comes a score that its own is not below: the least that its work-item has in the tile. Where the
    centres are streamed, a group does one tile.
    """

    shape: GroupShape
    form: Filter
    order: Comparator

    def write(self, w: GpuWriter) -> None:
        shape, dtype, jobs = self.shape, self.form.dtype, one_job if self.shape.is_streamed else each_job
        with work_items(w, w.scalar("groups"), self.group_size) as (group, item), jobs(w, group, shape) as job:
            tiles = tiles_for(shape)(w, shape, self.form, self.order, item, job, lambda *at: in_turns(job, shape, *at))
            thresholds = w.temporary("own_thresholds", dtype, (shape.rows,))
            with w.unrolled("r", shape.rows) as r:
                number = job.first + minimum(tiles.point(r), job.points - 1)
                w.assign(thresholds[r], w.array("thresholds", dtype)[number])
            count = 1 if shape.is_streamed else runs_of_part(w, job, shape.length)
            with tiles.each_tile(count, w.error(self.form, dtype)) as tile:
                self._append(w, tiles, tile, thresholds)

    def _append(self, w: GpuWriter, tiles: Tiles, tile: Expr, thresholds: Expr) -> None:
        """All rows ask for their places before the first waits for its answer."""
        (rows, columns), job, dtype, room = self.shape[2:4], tiles.job, self.form.dtype, w.scalar("room")
        masks, places = w.temporary("masks", np.uint32, (rows,)), w.temporary("places", np.int32, (rows,))
        least, bit_count = w.temporary("least", dtype, (rows,)), w.function(BitCount("argred_bit_count"))

        def count(mask: Expr) -> Expr:
            return w.small("n_bits", bit_count(Converted(np.uint64, mask)))  # OpenCL gives it unsigned

        with w.unrolled("r", rows) as r:
            w.assign_all((masks[r], places[r], least[r]), (0, 0, FAR))
            with w.unrolled("c", columns) as c:  # one subtraction and one shift, for the sign
                sign = w.bits(tiles.scores[r, columns - 1 - c] - thresholds[r]) >> 31
                w.assign(masks[r], p.BitwiseOr((masks[r] << 1, sign)))
            w.assign(masks[r], p.If(less(tiles.point(r), job.points), masks[r], 0))
            with w.when(p.Comparison(masks[r], "!=", 0), "has_hits"):
                w.reserve(places[r], w.array("counts", np.int32)[job.first + tiles.point(r)], count(masks[r]))
                with w.unrolled("c", columns) as c:
                    w.assign(least[r], fmin(least[r], tiles.scores[r, c]))
        with w.unrolled("r", rows) as r, w.loop("hit", minimum(count(masks[r]), room - places[r]), ROLLED) as hit:
            below = w.let("below", masks[r] + ~np.uint32(0), np.uint32)  # less one
            c = count(p.BitwiseAnd((below, p.BitwiseNot(masks[r]))))
            w.assign(masks[r], p.BitwiseAnd((masks[r], below)))
            entry = w.size("entry", (job.first + tiles.point(r)) * room + places[r] + hit)
            w.assign(w.array("scores", dtype)[entry], least[r])
            w.assign(w.array("indices", np.int32)[entry], tiles.center_at(tile, tiles.column(c)))


@dataclass(frozen=True)
class ExactSweep(GpuKernel):
    """Leaves a heap of ``kept`` keys for each point and part. A tile goes through local memory to the heaps' owners."""

    shape: GroupShape
    form: Exact
    order: Comparator

    def write(self, w: GpuWriter) -> None:
        shape, form, ranking = self.shape, self.form, Ranking(self.form, self.order)
        with work_items(w, w.scalar("groups"), self.group_size) as (group, item), each_job(w, group, shape) as job:
            tiles = StagedTiles(w, shape, form, self.order, item, job, lambda *at: in_turns(job, shape, *at))
            keys = w.local("tile_keys", form.dtype, shape.length, shape.points + 2)
            count = runs_of_part(w, job, shape.length)

            def heap_of(point: Expr) -> Heap:
                return Heap.of_sweep(w, ranking, (job.first + point) * job.parts + job.part)

            with w.interleaved("point", job.points, tiles.item, self.group_size, 32) as point:
                heap_of(point).clear()
            with tiles.each_tile(count, 0, lambda t: ranking.block_in_turn(t, count, is_ordered=False)) as tile:
                with tiles.each_pair() as (r, c):
                    key = tiles.scores[r, c]
                    w.assign(
                        keys[tiles.column(c), tiles.point(r)], form.in_range(key) if form.metric == "cosine" else key
                    )
                w.local_barrier()
                with w.interleaved("point", job.points, tiles.item, self.group_size, 32) as point:
                    heap, first = heap_of(point), w.size("first", tiles.center_at(tile, 0))
                    worst = w.let("worst", heap.worst[0], form.dtype), w.let("worst_index", heap.worst[1], np.int64)
                    with w.loop("column", minimum(w.scalar("m") - first, shape.length), ROLLED) as column:
                        entry = w.let("key", keys[column, point], form.dtype), w.size("center", first + column)
                        with w.when(ranking.outranks(entry, worst), "enters"):
                            heap.replace_worst(*entry)
                            w.assign_all(worst, heap.worst)
