"""The sweep for a few points, which needs no sample. ``gpu_recheck.py`` settles what it leaves in doubt."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pymbolic.primitives as p

from argred.ir.expressions import Expr, all_of, less, minimum
from argred.ordering import Comparator
from argred.schedules.arithmetic import ceil_div, quotient
from argred.schedules.neighbours.forms import Filter, absolute, is_finite
from argred.schedules.neighbours.gpu import in_turns, runs_of_part, tiles_for
from argred.schedules.neighbours.gpu_base import FAR, LIMIT, BestTwo, GpuKernel, GpuWriter, fmax, fmin
from argred.schedules.neighbours.gpu_tiles import GroupShape, Tiles, one_job
from argred.schedules.teams import work_items
from argred.schedules.writer import ROLLED

_FLOAT32 = np.dtype(np.float32)


@contextmanager
def if_needed(w: GpuWriter, *, is_second: bool) -> Iterator[None]:
    """A block that may hold barriers. The second time, it is only run if the first check has given up."""
    if not is_second:
        yield
        return
    with w.loop("once", minimum(w.array("given_up", np.int32)[0], 1), ROLLED):
        yield
        w.local_barrier()


@dataclass(frozen=True)
class ScanCenters(GpuKernel):
    """Leaves the leaders and the bounds of the classes, as ``FindLeaders`` does. The parts take turns in whole tiles.

    Each part also leaves ``n_highs`` of the ``highs`` for each point. Those are scores of different centres that err
    on the high side. It empties the points' lists. A second scan does nothing unless the first has ``given_up``.
    """

    shape: GroupShape
    form: Filter
    order: Comparator
    is_second: bool

    def write(self, w: GpuWriter) -> None:
        shape = self.shape
        with (
            work_items(w, w.scalar("groups"), self.group_size) as (group, item),
            if_needed(w, is_second=self.is_second),
            one_job(w, group, shape) as job,
        ):
            tiles = tiles_for(shape)(w, shape, self.form, self.order, item, job, lambda *at: in_turns(job, shape, *at))
            two, highs = BestTwo(w, shape.rows, shape.columns), w.temporary("own_highs", _FLOAT32, (shape.rows,))
            with w.unrolled("r", shape.rows) as r:
                w.assign(highs[r], FAR)
            error = w.error(self.form, _FLOAT32)
            with tiles.each_tile(runs_of_part(w, job, shape.length), error) as tile:
                spread = w.let("spread", 0, _FLOAT32)
                with w.unrolled("c", shape.columns) as c:
                    offset = w.let("offset", tiles.offset_at(c), _FLOAT32)
                    w.assign(spread, fmax(spread, p.If(is_finite(offset), absolute(offset), 0)))
                with w.unrolled("r", shape.rows) as r:
                    before, best = w.let("before", two.best[r], _FLOAT32), two.best[r]
                    two.offer(r, lambda c: tiles.scores[r, c], tile)
                    high = fmin(highs[r], best + self.form.slack(spread, tiles.weights[r], error))
                    w.assign(highs[r], p.If(all_of(less(best, before), less(-LIMIT, best)), high, highs[r]))
            with w.unrolled("r", shape.rows) as r, w.when(less(tiles.point(r), job.points), "has_point"):
                entry = ((job.first + tiles.point(r)) * job.parts + job.part) * shape.across + tiles.seat
                entry, (score, tile, c, bound) = w.size("entry", entry), two.result(r)
                lists = (("scores", _FLOAT32), ("indices", np.int32), ("bounds", _FLOAT32))
                found = score, tiles.center_at(tile, tiles.column(c)), bound
                w.assign_all([w.array(*named)[entry] for named in lists], found)
            self._fold_highs(w, tiles, highs)

    def _fold_highs(self, w: GpuWriter, tiles: Tiles, highs: Expr) -> None:
        shape, job, count = self.shape, tiles.job, w.scalar("n_highs", np.int32)
        shared = w.local("all_highs", _FLOAT32, shape.points, shape.across + 1)
        with w.unrolled("r", shape.rows) as r:
            w.assign(shared[tiles.point(r), tiles.seat], highs[r])
        w.local_barrier()
        with w.interleaved("place", job.points * count, tiles.item, self.group_size, 32) as place:
            point = w.small("point", quotient(place, count, 32))
            first, low = w.small("first_seat", place - point * count), w.let("low", FAR, _FLOAT32)
            with w.loop("fold", ceil_div(shape.across - first, count, 32), "unr_hint.8") as fold:
                w.assign(low, fmin(low, shared[point, first + fold * count]))
            w.assign(w.array("highs", _FLOAT32)[((job.first + point) * job.parts + job.part) * count + first], low)
            with w.when(less(job.part + first, 1), "is_first"):
                w.assign(w.array("counts", np.int32)[job.first + point], 0)
            if not self.is_second:
                with w.when(less(job.part + job.first + place, 1), "is_first"):
                    w.assign(w.array("given_up", np.int32)[0], 0)
