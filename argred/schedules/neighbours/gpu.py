"""The sweep on a GPU. A group multiplies its points by a tile of centres in local memory, as in a matrix product.

Each work-item has two roles. It *owns* a point, and perhaps a centre of the tile: it fetches their coordinates, and
keeps the point's list. And it works out a small square of the tile, for which it reads the others' coordinates.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import loopy as lp
import numpy as np
import pymbolic.primitives as p

from argred.ir.expressions import Expr, less, minimum
from argred.schedules.arithmetic import ceil_div, quotient
from argred.schedules.neighbours.base import SearchKernel, SearchWriter, SweepJob
from argred.schedules.neighbours.forms import Exact, is_finite
from argred.schedules.neighbours.lists import Heap, Ranking
from argred.schedules.table import Machine
from argred.schedules.teams import work_items
from argred.schedules.writer import ROLLED

_TILE_BYTES = 256  # of the sums for one point
_GROUP_SIZE, _SIDE = 128, 8  # the latter is that of a work-item's square
_QUAD, _QUADS = 4, 4  # local memory holds so many vectors of so many coordinates for each row


def _tile_length(group_size: int, dtype: np.dtype) -> int:
    return min(group_size, _TILE_BYTES // dtype.itemsize)


def group_size_for(machine: Machine, dtype: np.dtype) -> int:
    """The largest group whose arrays fit into local memory."""

    def elements(size: int) -> int:
        return (size + 2) * _tile_length(size, dtype) + _QUAD * _QUADS * (size + _tile_length(size, dtype))

    size = min(_GROUP_SIZE, 1 << machine.max_group_size.bit_length() - 1)
    while size > 2 and elements(size) * dtype.itemsize > machine.local_bytes:
        size //= 2
    return size


@dataclass(frozen=True)
class GpuSweep(SearchKernel):
    """A batch has a point for each work-item."""

    ranking: Ranking

    def write(self, w: SearchWriter) -> None:
        with work_items(w, w.scalar("groups"), self.group_size) as (group, item):
            count = w.count_points()
            with w.each_job(group, count, _tile_length(self.group_size, self.ranking.form.dtype)) as job:
                _WorkItem(w, self, w.small("item", item), job).sweep()
                w.local_barrier()  # PoCL needs one at the end of a loop that holds any


class _WorkItem:
    """One job, as a work-item sees it."""

    def __init__(self, w: SearchWriter, recipe: GpuSweep, item: Expr, job: SweepJob) -> None:
        self.w, self.item, self.job, self.ranking, self.form = w, item, job, recipe.ranking, recipe.ranking.form
        size, dtype = recipe.group_size, self.form.dtype
        self.dtype, self.length, self.side = dtype, _tile_length(size, dtype), min(size, _SIDE)
        self.across, self.rows = size // self.side, self.length // self.side  # items along the points; their centres

        def shared(name: str, *shape: int, width: int = 1) -> Expr:
            return w.shared(w.vectors(name, dtype, shape, width, address_space=lp.AddressSpace.LOCAL))

        self.xs, self.cs = shared("xs", _QUADS, size, width=_QUAD), shared("cs", _QUADS, self.length, width=_QUAD)
        self.tile = shared("tile", self.length, size)
        self.factors = shared("factors", self.length) if self.form.metric == "cosine" else None
        self.offsets = shared("offsets", self.length) if self.ranking.is_filter else None
        self.line = w.small("line", quotient(item, self.across, 32))
        self.column = w.small("column", item - self.line * self.across)
        self.row = w.row_of(job.first_point + minimum(item, job.points - 1))

    def sweep(self) -> None:
        w, job, form, item = self.w, self.job, self.form, self.item
        heap, has_point, error = (
            Heap.of_sweep(w, self.ranking, job.slot + item),
            less(item, job.points),
            w.error(form, self.dtype),
        )
        norm = w.let("norm", 0, self.dtype)
        if self.factors is not None or self.offsets is not None:
            with w.loop("k", w.d, "unr_hint.4") as k:
                w.add_squares(norm, w.let("x", self._point_at(k), self.dtype), 1)
        weight = w.let("weight", form.weight(norm), self.dtype)
        with w.when(has_point, "has_point"):
            heap.clear()
        tiles = w.size("tiles", ceil_div(job.centers, self.length))
        with w.loop("t", tiles, ROLLED) as t:
            tile = self.ranking.block_in_turn(t, tiles, is_ordered=not self.ranking.is_filter)
            skipped = w.size("skipped", tile * self.length)
            first = w.size("first", job.first_center + skipped)
            count = w.small("count", minimum(job.centers - skipped, self.length))
            self._multiply(w.size("center", first + minimum(item, count - 1)), error)
            with w.when(has_point, "has_point"):
                self._offer(heap, weight, first, count)
            w.local_barrier()
        if self.ranking.is_filter:
            with w.when(has_point, "has_point"):
                w.assign(w.array("norms", self.dtype)[job.slot + item], norm)
                w.assign(w.array("bounds", self.dtype)[job.slot + item], heap.worst[0])

    def _point_at(self, k: Expr) -> Expr:
        return self.w.moved(self.w.point_at(self.row, k), k, self.dtype, has_origin=self.form.moves_points)

    def _center_at(self, j: Expr, k: Expr) -> Expr:
        return self.w.moved(self.w.center_at(j, k), k, self.dtype, has_origin=self.form.moves_centers)

    @contextmanager
    def _each_pair(self) -> Iterator[tuple[Expr, Expr]]:
        with self.w.loop("r", self.rows, "unr_hint") as r, self.w.loop("s", self.side, "unr_hint") as s:
            yield r, s

    def _multiply(self, center: Expr, error: Expr) -> None:
        """Fill the tile with the sums, and publish the numbers of this work-item's *center*."""
        w, owns_center, step = self.w, less(self.item, self.length), _QUAD * _QUADS
        totals, norm = w.temporary("totals", self.dtype, (self.rows, self.side)), w.let("center_norm", 0, self.dtype)
        with self._each_pair() as (r, s):
            w.assign(totals[r, s], 0)
        with w.loop("stage", ceil_div(w.d, step), ROLLED) as stage:
            k = w.size("k", stage * step)
            self._fetch(self.xs, self._point_at, k, None)
            with w.when(owns_center, "owns_center"):
                self._fetch(self.cs, partial(self._center_at, center), k, norm)
            w.local_barrier()
            with w.loop("quad", minimum(ceil_div(w.d - k, _QUAD), _QUADS), ROLLED) as quad:
                self._add_terms(totals, quad)
            w.local_barrier()
        with self._each_pair() as (r, s):
            w.assign(self.tile[self.line * self.rows + r, self.column + s * self.across], totals[r, s])
        with w.when(owns_center, "owns_center"):
            numbers = w.center_numbers(self.form, self.ranking.order, center, norm, error)
            for array, number in zip((self.factors, self.offsets), numbers, strict=True):
                if array is not None:
                    w.assign(array[self.item], number)
        w.local_barrier()

    def _fetch(self, shared: Expr, at: Callable[[Expr], Expr], first: Expr, norm: Expr | None) -> None:
        """Put the coordinates of a row from *first* on into local memory. Zeros fill up, and change no sum."""
        w = self.w
        with w.loop("quad", _QUADS, "unr_hint") as quad:
            vector = w.vectors("fetched", self.dtype, (), _QUAD)
            with w.lanes(_QUAD, "unr") as (lane,):
                wanted = w.size("wanted", first + quad * _QUAD + lane)
                k = w.size("k", minimum(wanted, w.d - 1))
                value = w.let("value", at(k), self.dtype)
                w.assign(value, p.If(less(wanted, w.d), value, 0))
                w.assign(vector[lane], value)
                if norm is not None:
                    w.add_squares(norm, value, 1)
            with w.lanes(_QUAD) as (lane,):
                w.assign(shared[quad, self.item, lane], vector[lane])

    def _add_terms(self, totals: Expr, quad: Expr) -> None:
        w = self.w
        xs, c = w.vectors("own_xs", self.dtype, (self.side,), _QUAD), w.vectors("c", self.dtype, (), _QUAD)
        with w.loop("s", self.side, "unr_hint") as s, w.lanes(_QUAD) as (lane,):
            w.assign(xs[s, lane], self.xs[quad, self.column + s * self.across, lane])
        with w.loop("r", self.rows, "unr_hint") as r:
            with w.lanes(_QUAD) as (lane,):
                w.assign(c[lane], self.cs[quad, self.line * self.rows + r, lane])
            with w.loop("s", self.side, "unr_hint") as s, w.lanes(_QUAD, "unr") as (lane,):
                w.assign(totals[r, s], self.form.added(totals[r, s], xs[s, lane], c[lane]))

    def _offer(self, heap: Heap, weight: Expr, first: Expr, count: Expr) -> None:
        w, form = self.w, self.form
        worst = w.let("worst", heap.worst[0], self.dtype), w.let("worst_index", heap.worst[1], np.int64)
        with w.loop("r", count, ROLLED) as r:
            factor = 1 if self.factors is None else self.factors[r]
            offset = 0 if self.offsets is None else w.let("offset", self.offsets[r], self.dtype)
            score = w.let("score", form.score(self.tile[r, self.item], weight, factor, offset), self.dtype)
            if not isinstance(form, Exact):
                w.assign(score, p.If(is_finite(offset), score, offset))
            elif form.metric == "cosine":
                w.assign(score, form.in_range(score))
            with w.when(self.ranking.outranks((score, first + r), worst), "enters"):
                heap.replace_worst(score, first + r)
                w.assign_all(worst, heap.worst)
