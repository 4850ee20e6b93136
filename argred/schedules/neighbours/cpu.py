"""The sweep on a CPU, with points in the lanes. Centres are read where they lie, a few at a time, and never transposed.

::

    for batch of points
        panels[:, k, lane] = the points, transposed
        for block of centres
            staged[j, k] = the centres, converted, and their norms
            for panel, for tile of centres in the block
                total[j, v][lane] += staged[j, k] * panels[panel, k, v][lane], over k, in registers
                offer the scores to the lists of the points
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import pymbolic.primitives as p

from argred.ir.expressions import Expr, choose, less, minimum, negate
from argred.schedules.arithmetic import ceil_div
from argred.schedules.neighbours.base import CHAINS, SearchKernel, SearchWriter, SweepJob, holding_dtype
from argred.schedules.neighbours.forms import HUGE, INFINITY, TINY, Exact, is_finite
from argred.schedules.neighbours.lists import Heap, Ladder, Ranking
from argred.schedules.tracker import same_width_integer
from argred.schedules.writer import LANEWISE, ROLLED

MOST_BATCH, MOST_BLOCK = 1024, 192  # points and centres
GRAIN = 16  # blocks and parts start at multiples of this, as the blocks of preshuffled centres do


@dataclass(frozen=True)
class CpuSweep(SearchKernel):
    """A tile is *rows* centres by *vectors* of *width* points. With *keeps_one*, each list has one entry."""

    ranking: Ranking
    keeps_one: bool
    width: int
    vectors: int
    rows: int
    dimensions: int | None  # if the loop over them is to be unrolled

    @property
    def panel(self) -> int:
        return self.width * self.vectors

    def write(self, w: SearchWriter) -> None:
        with w.hardware("group", w.scalar("groups"), "g.0") as group:
            count = w.count_points()
            with w.each_job(group, count, GRAIN) as job:
                _Core(w, self, group, job).sweep()


class _Core:
    """One job. Its group has ``batch + block`` rows of the array ``space``, for the panels and the staged centres."""

    def __init__(self, w: SearchWriter, recipe: CpuSweep, group: Expr, job: SweepJob) -> None:
        self.w, self.recipe, self.job, self.ranking, self.form = w, recipe, job, recipe.ranking, recipe.ranking.form
        self.dtype, self.width, self.block = self.form.dtype, recipe.width, w.scalar("block")
        self.space, self.error = w.array("space", self.dtype), w.error(self.form, self.dtype)
        self.panels = w.size("panels", group * (w.scalar("batch") + self.block) * w.d)
        self.staged = w.size("staged", self.panels + w.scalar("batch") * w.d)
        self.is_blocked = recipe.centers.block > 1
        self.weights = w.temporary("weights", self.dtype, (MOST_BATCH,))
        self.factors, self.offsets = (
            w.temporary(x, self.dtype, (MOST_BLOCK + recipe.rows,)) for x in ("factors", "offsets")
        )
        self.lists = (_Leaders if recipe.keeps_one else _Heaps)(w, recipe, job)

    def sweep(self) -> None:
        w, job, recipe, in_turn = self.w, self.job, self.recipe, self.ranking.in_turn
        panels = w.size("n_panels", ceil_div(job.points, recipe.panel))
        blocks = w.size("blocks", ceil_div(job.centers, self.block))
        self._pack(panels)
        if self.ranking.is_filter:
            blocks = w.size("blocks", choose(self._is_hopeless(), 0, blocks))
        is_ordered = recipe.keeps_one and not self.ranking.is_filter  # the leaders leave ties to the order
        with w.loop("b", blocks, ROLLED) as b:
            skipped = w.size("skipped", self.ranking.block_in_turn(b, blocks, is_ordered=is_ordered) * self.block)
            first = w.size("first", job.first_center + skipped)
            count = w.size("count", minimum(job.centers - skipped, self.block))
            tiles = w.size("tiles", choose(self._stage(first, count), ceil_div(count, recipe.rows), 0))
            with w.loop("panel", panels, ROLLED) as panel, w.loop("tile", tiles, ROLLED) as tile:
                point, start = w.size("point", panel * recipe.panel), w.size("start", tile * recipe.rows)

                def row(r: Expr) -> Expr:
                    return in_turn(minimum(start + r, count - 1), count)

                scores = self._scores(point, row, (lambda r: start + r) if self.ranking.is_filter else row)
                self.lists.offer(scores, point, lambda r: first + row(r), minimum(count - start, recipe.rows))
        self.lists.close()

    def _pack(self, panels: Expr) -> None:
        """The lanes past the end repeat the last point."""
        w, job, form, size, width = self.w, self.job, self.form, self.recipe.panel, self.width
        rows = w.temporary("numbers", np.int64, (width,))
        with w.loop("panel", panels, ROLLED) as panel, w.loop("v", self.recipe.vectors, ROLLED) as v:
            first, norms = w.size("first", panel * size + v * width), w.computed("norm", self.dtype, width, lambda _: 0)
            with w.loop("seat", width, ROLLED) as seat:
                w.assign(rows[seat], w.row_of(job.first_point + minimum(first + seat, job.points - 1)))
                if isinstance(form, Exact):
                    w.assign(self.weights[first + seat], w.exact_length(form, rows[seat], None))

            def put(k: Expr, column: Expr) -> None:
                x = self._moved(column, form.moves_points and w.let("at", w.origin_at(k), w.origin_dtype), width)
                w.store(self.space, w.size("target", self.panels + (panel * w.d + k) * size + v * width), x, width)
                w.add_squares(norms, x, width)

            points = self.recipe.points
            w.each_column(points, lambda seat, k: w.point_at(rows[seat], k), holding_dtype(points.dtype), width, put)
            if self.ranking.is_filter:
                w.store(self.weights, first, norms, width)
            else:  # a filter leaves a point that is not tame to this sweep
                w.watch_norms(form, norms, width)
        if self.ranking.is_filter:
            with w.loop("point", job.points) as point:
                w.assign(w.array("norms", self.dtype)[job.slot + point], self.weights[point])
            with w.loop("point", panels * size) as point:
                w.assign(self.weights[point], form.weight(self.weights[point]))
        self.lists.open(panels * size)

    def _is_hopeless(self) -> Expr:
        """Are all points out of the filter's range? Then they are marked as not tame, and go to the exact sweep."""
        w, job, norms = self.w, self.job, self.w.array("norms", self.dtype)
        hopes = w.let("hopes", 0, np.int32)
        with w.loop("point", job.points) as point:
            norm = norms[job.slot + point]
            w.assign(hopes, hopes + choose(less(TINY, norm), 1, 0) * choose(less(norm, HUGE), 1, 0))
        with w.loop("point", choose(less(0, hopes), 0, job.points)) as point:
            w.assign(norms[job.slot + point], INFINITY)
        return less(hopes, 1)

    def _place(self, row: Expr) -> Expr:
        """Where a staged centre starts. They keep the layout that they have."""
        lane = p.BitwiseAnd((row, GRAIN - 1)) if self.is_blocked else 0
        return self.staged + (row - lane) * self.w.d + lane

    def _stage(self, first: Expr, count: Expr) -> Expr:
        """Returns the condition that a centre of the block is a candidate, which a surplus copy is not."""
        w, form, step = self.w, self.form, GRAIN if self.is_blocked else 1
        if self.is_blocked:
            self._stage_blocks(first, count)
        has_candidate = w.let("has_candidate", False, np.bool_) if self.ranking.is_filter else True
        with w.loop("row", count, ROLLED) as row:
            j, place = w.size("j", first + row), w.size("place", self._place(row))
            norm = self.factors[row] if self.is_blocked else self._stage_row(j, place)
            if isinstance(form, Exact) and form.metric == "cosine":
                (norm,) = w.exact_sums(form, None, j, with_norm=True)
            factor, offset = w.center_numbers(form, self.ranking.order, j, norm, self.error)
            w.assign_all((self.factors[row], self.offsets[row]), (factor, offset))
            if self.ranking.is_filter:
                w.assign(has_candidate, p.LogicalOr((has_candidate, less(offset, INFINITY))))
                with w.when(negate(is_finite(offset)), "is_wild"), w.loop("k", w.d, ROLLED) as k:
                    w.assign(self.space[place + k * step], 0)
        with w.loop("row", self.recipe.rows, ROLLED) as row:  # a filter must not see the last centre twice
            w.assign_all((self.factors[count + row], self.offsets[count + row]), (0, INFINITY))
        return has_candidate

    def _moved(self, given: Expr, origin: Expr, width: int, *, is_vector: bool = False) -> Expr:
        """Coordinates as the form takes them. The *origin*, if there is one, is subtracted before any bits are lost."""

        def moved(lane: Expr) -> Expr:
            value = given[lane] if width > 1 else given
            return value if origin is False else value - (origin[lane] if is_vector else origin)

        return self.w.computed("moved", self.dtype, width, moved)

    def _stage_row(self, j: Expr, place: Expr) -> Expr:
        w, centers = self.w, self.recipe.centers

        def add(norms: Sequence[Expr], k: Expr, width: int) -> None:
            given = w.coordinates(centers, partial(w.center_at, j), k, holding_dtype(centers.dtype), width)
            origin = self.form.moves_centers and w.coordinates(w.origin, w.origin_at, k, w.origin_dtype, width)
            c = self._moved(given, origin, width, is_vector=width > 1)
            if width > 1:
                w.store(self.space, w.size("target", place + k), c, width)
            else:
                w.assign(self.space[place + k], c)
            w.add_squares(norms[0], c, width)

        return w.sums(1, self.dtype, self.width, add)[0]

    def _stage_blocks(self, first: Expr, count: Expr) -> None:
        """Leaves the norms in the place of the factors."""
        w, lanes = self.w, self.recipe.centers._replace(unit=True)
        with w.loop("run", ceil_div(count, GRAIN), ROLLED) as run:
            row, norms = w.size("row", run * GRAIN), w.computed("norm", self.dtype, GRAIN, lambda _: 0)
            with w.loop("k", w.d, ROLLED) as k:
                given = w.coordinates(lanes, partial(w.center_at, first + row), k, holding_dtype(lanes.dtype), GRAIN)
                c = self._moved(given, self.form.moves_centers and w.let("at", w.origin_at(k), w.origin_dtype), GRAIN)
                w.store(self.space, w.size("target", self.staged + row * w.d + k * GRAIN), c, GRAIN)
                w.add_squares(norms, c, GRAIN)
            w.store(self.factors, row, norms, GRAIN)

    def _scores(self, point: Expr, row: Callable[[Expr], Expr], numbered: Callable[[Expr], Expr]) -> Expr:
        """The tile for the panel from *point* on. *row* gives its centres, and *numbered* their numbers' places."""
        w, recipe, form, width = self.w, self.recipe, self.form, self.width
        starts, panel = w.temporary("starts", np.int64, (recipe.rows,)), w.size("panel", self.panels + point * w.d)
        with w.loop("r", recipe.rows, "unr_hint") as r:
            w.assign(starts[r], self._place(w.size("row", row(r))))
        totals, done = self._filled(lambda r: self.offsets[numbered(r)] if form.starts_at_offset else 0), 0
        if isinstance(form, Exact):  # in the order in which the check adds them
            steps = w.chained_steps()
            with w.loop("chain", choose(less(0, steps), CHAINS, 0), ROLLED) as chain:
                own = self._filled(lambda _: 0)
                with w.loop("step", steps, ROLLED) as step:
                    self._add_terms(own, panel, starts, w.size("k", step * CHAINS + chain))
                with each_vector(w, recipe) as (r, v), w.lanes(width) as (lane,):
                    w.assign(totals[r, v, lane], totals[r, v, lane] + own[r, v, lane])
            done = w.size("done", steps * CHAINS)
        with w.loop("k", recipe.dimensions or w.d - done, "unr_hint" if recipe.dimensions else ROLLED) as k:
            self._add_terms(totals, panel, starts, done + k)
        if form.starts_at_offset:
            return totals
        with each_vector(w, recipe) as (r, v):
            place, first = w.size("numbers", numbered(r)), w.size("first", point + v * width)
            factor, offset = (w.let("number", array[place], self.dtype) for array in (self.factors, self.offsets))
            with w.lanes(width, LANEWISE) as (lane,):
                w.assign(totals[r, v, lane], form.score(totals[r, v, lane], self.weights[first + lane], factor, offset))
            if isinstance(form, Exact) and form.metric == "cosine":
                with w.lanes(width, LANEWISE) as (lane,):
                    w.assign(totals[r, v, lane], form.in_range(totals[r, v, lane]))
        return totals

    def _filled(self, value: Callable[[Expr], Expr]) -> Expr:
        """A tile with this value in each row."""
        w, recipe = self.w, self.recipe
        totals = w.vectors("totals", self.dtype, (recipe.rows, recipe.vectors), self.width)
        with each_vector(w, recipe) as (r, v):
            start = w.let("filling", value(r), self.dtype)
            with w.lanes(self.width) as (lane,):
                w.assign(totals[r, v, lane], start)
        return totals

    def _add_terms(self, totals: Expr, panel: Expr, starts: Expr, k: Expr) -> None:
        w, recipe, width = self.w, self.recipe, self.width
        xs = w.vectors("xs", self.dtype, (recipe.vectors,), width)
        with w.loop("v", recipe.vectors, "unr_hint") as v:
            x = w.load("x", self.space[panel + k * recipe.panel + v * width], self.dtype, width)
            with w.lanes(width) as (lane,):
                w.assign(xs[v, lane], x[lane])
        with w.loop("r", recipe.rows, "unr_hint") as r:
            one = w.let("c", self.space[starts[r] + k * (GRAIN if self.is_blocked else 1)], self.dtype)
            c = w.computed("cs", self.dtype, width, lambda _: one)
            with w.loop("v", recipe.vectors, "unr_hint") as v, w.lanes(width, LANEWISE) as (lane,):
                w.assign(totals[r, v, lane], self.form.added(totals[r, v, lane], xs[v, lane], c[lane]))


@contextmanager
def each_vector(w: SearchWriter, recipe: CpuSweep) -> Iterator[tuple[Expr, Expr]]:
    with w.loop("r", recipe.rows, "unr_hint") as r, w.loop("v", recipe.vectors, "unr_hint") as v:
        yield r, v


class _Keeper(ABC):
    """The lists of a job's points. For each, *scores* and *tickets* have the entry that a new one must beat."""

    def __init__(self, w: SearchWriter, recipe: CpuSweep, job: SweepJob) -> None:
        self.w, self.recipe, self.job, self.ranking, self.width = w, recipe, job, recipe.ranking, recipe.width
        self.dtype = recipe.ranking.form.dtype
        self.ticket_dtype = same_width_integer(self.dtype)
        self.scores = w.temporary("to_beat", self.dtype, (MOST_BATCH,))
        self.tickets = w.temporary("tickets", self.ticket_dtype, (MOST_BATCH,))

    @abstractmethod
    def open(self, seats: Expr) -> None:
        """Empty the lists. There are so many *seats* in the panels."""

    @abstractmethod
    def offer(self, scores: Expr, point: Expr, center: Callable[[Expr], Expr], rows: Expr) -> None:
        """Take the tile *scores* of the panel from *point* on. So many of its *rows* are new centres."""

    @abstractmethod
    def close(self) -> None:
        """Leave the lists for the check."""

    def _vector(self, array: Expr, dtype: np.dtype, first: Expr) -> Expr:
        return self.w.computed("held", dtype, self.width, lambda lane: array[first + lane])


class _Leaders(_Keeper):
    """Lists of one, kept in the lanes without a branch. A filter's bound is the score of the runner-up."""

    def open(self, seats: Expr) -> None:
        w = self.w
        self.seconds = w.temporary("seconds", self.dtype, (MOST_BATCH,))
        with w.loop("seat", seats, ROLLED) as seat:
            w.assign_all((self.scores[seat], self.seconds[seat], self.tickets[seat]), (INFINITY, INFINITY, -1))

    def offer(self, scores: Expr, point: Expr, center: Callable[[Expr], Expr], rows: Expr) -> None:
        w, ranking, width = self.w, self.ranking, self.width
        arrays = [(self.scores, self.dtype), (self.tickets, self.ticket_dtype), (self.seconds, self.dtype)]
        with w.loop("v", self.recipe.vectors, "unr_hint") as v:
            first = w.size("first", point + v * width)
            best, tickets, second = held = [self._vector(array, dtype, first) for array, dtype in arrays]
            with w.loop("r", self.recipe.rows, "unr_hint") as r:
                ticket = w.let("ticket", center(r), self.ticket_dtype)
                if ranking.is_filter:
                    with w.lanes(width, LANEWISE) as (lane,):
                        w.assign(second[lane], ranking.runner_up(scores[r, v, lane], best[lane], second[lane]))
                leads = partial(self._leads, scores, (r, v), best, tickets)
                new = w.computed("new", self.ticket_dtype, width, lambda lane: p.If(leads(lane), ticket, tickets[lane]))
                with w.lanes(width, LANEWISE) as (lane,):
                    w.assign(best[lane], p.If(leads(lane), scores[r, v, lane], best[lane]))
                with w.lanes(width) as (lane,):
                    w.assign(tickets[lane], new[lane])
            for (array, _), vector in zip(arrays[: 2 + ranking.is_filter], held, strict=False):
                w.store(array, first, vector, width)

    def _leads(self, scores: Expr, place: tuple[Expr, Expr], best: Expr, tickets: Expr, lane: Expr) -> Expr:
        return self.ranking.leads(scores[(*place, lane)], best[lane], tickets[lane])

    def close(self) -> None:
        w = self.w
        with w.loop("point", self.job.points, ROLLED) as point:
            slot = w.size("slot", self.job.slot + point)
            w.assign_all(Heap.of_sweep(w, self.ranking, slot).worst, (self.scores[point], self.tickets[point]))
            if self.ranking.is_filter:
                w.assign(w.array("bounds", self.dtype)[slot], self.seconds[point])


class _Heaps(_Keeper):
    """Longer lists, in memory. A tile touches them only for the lanes in which it has a score that enters."""

    def _heap(self, point: Expr) -> Heap:
        place = self.w, self.ranking, self.job.slot + point
        return Ladder.of_sweep(*place, self.width) if self.ranking.is_filter else Heap.of_sweep(*place)

    def open(self, seats: Expr) -> None:
        w = self.w
        with w.loop("seat", seats, ROLLED) as seat:
            is_taken = less(seat, self.job.points)
            w.assign_all(
                (self.scores[seat], self.tickets[seat]), (p.If(is_taken, INFINITY, -INFINITY), choose(is_taken, -1, 0))
            )
        with w.loop("point", self.job.points, ROLLED) as point:
            self._heap(point).clear()

    def offer(self, scores: Expr, point: Expr, center: Callable[[Expr], Expr], rows: Expr) -> None:
        w, recipe, width, bits = self.w, self.recipe, self.width, self.ticket_dtype
        ahead = w.let("ahead", center(0), bits)  # no listed centre lies between two of a tile
        hits, either = w.vectors("hits", bits, (recipe.vectors,), width), w.computed("either", bits, width, lambda _: 0)
        with w.loop("v", recipe.vectors, "unr_hint") as v:
            first, top = w.size("first", point + v * width), self._top(scores, v)
            worst, tickets = self._vector(self.scores, self.dtype, first), self._vector(self.tickets, bits, first)
            with w.lanes(width, LANEWISE) as (lane,):
                enters = self.ranking.outranks((top[lane], ahead), (worst[lane], tickets[lane]))
                w.assign(hits[v, lane], p.If(enters, -1, 0))
            with w.lanes(width, LANEWISE) as (lane,):
                w.assign(either[lane], p.BitwiseOr((either[lane], hits[v, lane])))
        with w.when(p.Comparison(w.or_of_lanes(either, bits, width), "!=", 0), "has_hits"):
            plain, mask = w.temporary("tile", self.dtype, (recipe.rows * recipe.panel,)), w.let("mask", 0, np.uint64)
            with each_vector(w, recipe) as (r, v), w.lanes(width, LANEWISE) as (lane,):
                w.assign(plain[r * recipe.panel + v * width + lane], scores[r, v, lane])
            with w.loop("v", recipe.vectors, "unr_hint") as v:
                own = w.lane_mask(lambda lane: hits[v, lane], bits, width)
                w.assign(mask, p.BitwiseOr((mask, own << w.small("shift", v * width))))
            with w.each_bit(mask) as seat, w.when(less(point + seat, self.job.points), "is_taken"):
                heap, entering = self._heap(point + seat), w.let("entering", 0, np.uint64)
                held = self.scores[point + seat], self.tickets[point + seat]
                for r in range(recipe.rows):  # a branch for each row would be mispredicted
                    leads = self.ranking.outranks((plain[r * recipe.panel + seat], ahead), held)
                    w.assign(entering, entering + w.let("leads", choose(leads, 1, 0), np.uint64) * np.uint64(1 << r))
                with w.each_bit(entering) as r, w.when(less(r, rows), "is_new"):
                    heap.offer(w.let("score", plain[r * recipe.panel + seat], self.dtype), w.size("j", center(r)))
                w.assign_all(held, heap.worst)

    def _top(self, scores: Expr, v: Expr) -> Expr:
        """The best score of a tile in each lane."""
        w, order = self.w, self.ranking.order.of_numbers if self.ranking.is_filter else self.ranking.order
        top = w.computed("top", self.dtype, self.width, lambda _: INFINITY)
        with w.loop("r", self.recipe.rows, "unr_hint") as r, w.lanes(self.width, LANEWISE) as (lane,):
            w.assign(top[lane], order.better(scores[r, v, lane], top[lane], self.dtype, scores[r, v, lane], top[lane]))
        return top

    def close(self) -> None:
        if self.ranking.is_filter:
            with self.w.loop("point", self.job.points, ROLLED) as point:
                self.w.assign(self.w.array("bounds", self.dtype)[self.job.slot + point], self.scores[point])
