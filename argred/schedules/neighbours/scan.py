"""The exact sweep on a CPU with centres in the lanes. It serves a few points, and lists too long for a filter."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import pymbolic.primitives as p

from argred.codegen import Prefetch
from argred.ir.expressions import Expr, less, minimum
from argred.schedules.arithmetic import ceil_div
from argred.schedules.neighbours.base import CHAINS, SearchKernel, SearchWriter, SweepJob, holding_dtype
from argred.schedules.neighbours.cpu import GRAIN
from argred.schedules.neighbours.forms import Exact, absolute
from argred.schedules.neighbours.lists import Heap, Ranking
from argred.schedules.tracker import same_width_integer
from argred.schedules.writer import LANEWISE, ROLLED

MOST_POINTS = 4  # for so few, memory is the limit, and a filter would gain nothing
MOST_BATCH = 16
_STRETCH = 2048  # centres. Stretches are taken in a mixed order, or sorted centres would all enter a list
_AHEAD_BYTES, _LINE_BYTES = 4096, 64


@dataclass(frozen=True)
class FewPointSweep(SearchKernel):
    """A group has ``batch`` rows of the array ``space`` for the points, and one of ``blocks`` for the centres.

    With *stores_keys* there are no lists. All keys go to the array ``table``, whose rows are ``pitch`` apart.
    """

    ranking: Ranking
    width: int  # of a register of the centres
    stores_keys: bool
    along_rows: bool  # do the chains of one centre fill the lanes? Then only the sums are transposed

    def write(self, w: SearchWriter) -> None:
        with w.hardware("group", w.scalar("groups"), "g.0") as group, w.each_job(group, w.scalar("n"), GRAIN) as job:
            _Scanner(w, self, group, job).sweep()


class _Scanner:
    """One job."""

    def __init__(self, w: SearchWriter, recipe: FewPointSweep, group: Expr, job: SweepJob) -> None:
        assert isinstance(recipe.ranking.form, Exact)
        self.w, self.recipe, self.job, self.form = w, recipe, job, recipe.ranking.form
        self.dtype, self.is_cosine = self.form.dtype, self.form.metric == "cosine"
        self.space, self.first = w.array("space", self.dtype), w.size("first", group * w.scalar("batch") * w.d)
        self.block, self.block_dtype = w.size("block", group * GRAIN * w.d), holding_dtype(recipe.centers.dtype)
        self.weights = w.temporary("weights", self.dtype, (MOST_BATCH,))

    def _heap(self, point: Expr) -> Heap:
        return Heap.of_sweep(self.w, self.recipe.ranking, self.job.slot + point)

    def sweep(self) -> None:
        w, job = self.w, self.job
        with w.loop("point", job.points, ROLLED) as point:
            with w.loop("k", w.d, ROLLED) as k:
                w.assign(self.space[self.first + point * w.d + k], w.point_at(job.first_point + point, k))
            if self.is_cosine:
                (norm,) = w.exact_sums(self.form, job.first_point + point, None, with_norm=True)
                w.watch_norms(self.form, norm)
            w.assign(self.weights[point], self.form.weight(norm) if self.is_cosine else 0)
            if not self.recipe.stores_keys:
                self._heap(point).clear()
        with self._each_run() as (j, count):
            if self.recipe.centers.block == 1 and not self.recipe.along_rows:
                self._transpose(j, count)
            with w.loop("point", job.points, ROLLED) as point:
                x = w.size("coordinates", self.first + point * w.d)
                keys = self._keys(point, self._row_sums(x, j, count) if self.recipe.along_rows else self._sums(x, j))
                if self.recipe.stores_keys:
                    place = w.size("place", (job.first_point + point) * w.scalar("pitch") + j)
                    w.store(w.array("table", self.dtype), place, keys, GRAIN)
                else:
                    self._offer(point, j, count, keys)

    @contextmanager
    def _each_run(self) -> Iterator[tuple[Expr, Expr]]:
        """Yields the first centre of a run, and its length. The runs of a stretch come one after the other."""
        w, job = self.w, self.job
        stretches = w.size("stretches", ceil_div(job.centers, _STRETCH))
        with w.loop("stretch", stretches, ROLLED) as stretch:
            turn = self.recipe.ranking.block_in_turn(stretch, stretches, is_ordered=False)
            skipped = w.size("skipped", (stretch if self.recipe.stores_keys else turn) * _STRETCH)
            length = w.size("n_stretch", minimum(job.centers - skipped, _STRETCH))
            runs = w.size("runs", ceil_div(length, GRAIN))
            with w.loop("run", runs, ROLLED) as run:
                done = w.size("passed", self.recipe.ranking.in_turn(run, runs) * GRAIN)
                yield w.size("j", job.first_center + skipped + done), w.size("count", minimum(length - done, GRAIN))

    def _transpose(self, j: Expr, count: Expr) -> None:
        w, width = self.w, self.recipe.width
        with w.loop("v", GRAIN // width, ROLLED) as v:

            def center(seat: Expr, k: Expr) -> Expr:
                return w.center_at(j + minimum(v * width + seat, count - 1), k)

            def put(k: Expr, column: Expr) -> None:
                place = w.size("place", self.block + k * GRAIN + v * width)
                self._prefetch(j, (v * w.d + k) * (width // 2))
                w.store(w.array("blocks", self.block_dtype), place, column, width)

            w.each_column(self.recipe.centers, center, self.block_dtype, width, put)

    def _row_sums(self, x: Expr, j: Expr, count: Expr) -> list[Expr]:
        """The same as :meth:`_sums`, from rows that are read as they lie."""
        w, dtype, steps = self.w, self.dtype, self.w.chained_steps()
        starts, array = w.temporary("starts", np.int64, (GRAIN,)), w.center_at(0, 0).aggregate
        with w.loop("seat", GRAIN, ROLLED) as seat:
            w.assign(starts[seat], w.center_at(j + minimum(seat, count - 1), 0).index)
        sums = [w.temporary("sums", dtype, (GRAIN,)) for _ in range(1 + self.is_cosine)]
        with w.loop("square", GRAIN // CHAINS, ROLLED) as square:
            first = w.size("first_row", square * CHAINS)
            chains = [w.vectors("chains", dtype, (CHAINS,), CHAINS) for _ in sums]
            with w.loop("row", CHAINS, "unr_hint") as row, w.lanes(CHAINS) as (lane,):
                w.assign_all([vectors[row, lane] for vectors in chains], [0] * len(chains))
            with w.loop("step", steps, ROLLED) as step:
                k, line = w.size("k", step * CHAINS), _LINE_BYTES // self.recipe.centers.dtype.itemsize
                for done in range(0, CHAINS * CHAINS, line):
                    self._prefetch(j, first * w.d + k * CHAINS + done)
                point = w.load("x", self.space[x + k], dtype, CHAINS)
                with w.loop("row", CHAINS, "unr_hint") as row:
                    c = w.coordinates(self.recipe.centers, lambda k: array[starts[first + row] + k], k, dtype, CHAINS)
                    self._add_terms(chains, (row,), point.__getitem__, c)
            for plain, vectors in zip(sums, chains, strict=True):
                columns, total = w.transposed(vectors, dtype, CHAINS), w.computed("total", dtype, CHAINS, lambda _: 0)
                with w.loop("chain", CHAINS, "unr_hint") as chain, w.lanes(CHAINS) as (lane,):
                    w.assign(total[lane], total[lane] + columns[chain, lane])
                w.store(plain, first, total, CHAINS)
        totals = [w.computed("totals", dtype, GRAIN, plain.__getitem__) for plain in sums]
        with w.loop("k", w.d - steps * CHAINS, ROLLED) as k:
            k = w.size("k", steps * CHAINS + k)
            c = w.computed("c", dtype, GRAIN, lambda lane: array[starts[lane] + k])
            coordinate = w.let("x", self.space[x + k], dtype)
            self._add_terms(totals, (), lambda _: coordinate, c)
        return totals

    def _sums(self, x: Expr, j: Expr) -> list[Expr]:
        """Those of the point at *x* and the centres from *j* on, in the order of the check, and for a cosine norms."""
        w = self.w
        count, steps = 1 + self.is_cosine, w.chained_steps()
        totals = [w.computed("totals", self.dtype, GRAIN, lambda _: 0) for _ in range(count)]
        with w.when(less(0, steps), "has_chains"):
            chains = [w.vectors("chains", self.dtype, (CHAINS,), GRAIN) for _ in totals]
            with w.loop("chain", CHAINS, "unr_hint") as chain, w.lanes(GRAIN) as (lane,):
                w.assign_all([array[chain, lane] for array in chains], [0] * count)
            with w.loop("step", steps, ROLLED) as step, w.loop("chain", CHAINS, "unr_hint") as chain:
                self._add(chains, (chain,), x, j, w.size("k", step * CHAINS + chain))
            with w.loop("chain", CHAINS, "unr_hint") as chain, w.lanes(GRAIN) as (lane,):
                for total, array in zip(totals, chains, strict=True):
                    w.assign(total[lane], total[lane] + array[chain, lane])
        with w.loop("k", w.d - steps * CHAINS, ROLLED) as k:
            self._add(totals, (), x, j, w.size("k", steps * CHAINS + k))
        return totals

    def _keys(self, point: Expr, totals: list[Expr]) -> Expr:
        w, form = self.w, self.form
        if w.is_watched and form.multiplies:  # the size of a dot product tells as much as a norm
            w.watch_norms(form, w.computed("sizes", self.dtype, GRAIN, lambda lane: absolute(totals[-1][lane])), GRAIN)
        weight = w.let("weight", self.weights[point], self.dtype)
        keys = w.computed(
            "keys",
            self.dtype,
            GRAIN,
            lambda lane: form.score(totals[0][lane], weight, form.factor(totals[-1][lane]), 0),
        )
        return w.computed("keys", self.dtype, GRAIN, lambda lane: form.in_range(keys[lane])) if self.is_cosine else keys

    def _prefetch(self, j: Expr, done: Expr) -> None:
        """Ask for later centres at the pace of the work on those from *j* on, of whose elements so many are *done*."""
        w, start = self.w, self.w.center_at(j, 0)
        ahead = GRAIN * w.d + _AHEAD_BYTES // self.recipe.centers.dtype.itemsize
        later = start.aggregate[start.index + done + (-ahead if self.recipe.ranking.order.last_tie else ahead)]
        w.let("hint", w.function(Prefetch("argred_prefetch"))(later), np.uint32)

    def _add(self, sums: list[Expr], slot: tuple[Expr, ...], x: Expr, j: Expr, k: Expr) -> None:
        w, centers = self.w, self.recipe.centers
        self._prefetch(j, k * GRAIN if centers.block > 1 else (w.d + k) * (GRAIN // 2))
        if centers.block == 1:
            stored = w.load(
                "stored", w.array("blocks", self.block_dtype)[self.block + k * GRAIN], self.block_dtype, GRAIN
            )
            c = w.computed("c", self.dtype, GRAIN, stored.__getitem__)
        else:
            c = w.coordinates(centers._replace(unit=True), partial(w.center_at, j), k, self.dtype, GRAIN)
        coordinate = w.let("x", self.space[x + k], self.dtype)
        self._add_terms(sums, slot, lambda _: coordinate, c)

    def _add_terms(self, sums: list[Expr], slot: tuple[Expr, ...], x: Callable[[Expr], Expr], c: Expr) -> None:
        w = self.w
        with w.lanes(CHAINS if slot and self.recipe.along_rows else GRAIN, LANEWISE) as (lane,):
            total, norm = sums[0][(*slot, lane)], sums[-1][(*slot, lane)]
            w.assign(total, self.form.added(total, x(lane), c[lane]))
            if self.is_cosine:
                w.assign(norm, norm + c[lane] * c[lane])

    def _offer(self, point: Expr, j: Expr, count: Expr, keys: Expr) -> None:
        w, heap, bits = self.w, self._heap(point), same_width_integer(self.dtype)
        worst, index = w.let("worst", heap.worst[0], self.dtype), w.let("worst_index", heap.worst[1], bits)
        ahead, outranks = w.let("ahead", j, bits), self.recipe.ranking.outranks  # no listed centre is in this run
        hits = w.computed("hits", bits, GRAIN, lambda k: p.If(outranks((keys[k], ahead), (worst, index)), -1, 0))
        with w.when(p.Comparison(w.or_of_lanes(hits, bits, GRAIN), "!=", 0), "has_hits"):
            plain = w.temporary("run_keys", self.dtype, (GRAIN,))
            w.store(plain, 0, keys, GRAIN)
            with w.loop("row", count, ROLLED) as row:
                heap.offer(w.let("key", plain[row], self.dtype), w.size("center", j + row))
