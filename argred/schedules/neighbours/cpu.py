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

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pymbolic.primitives as p

from argred.codegen import Prefetch
from argred.ir.expressions import Converted, Expr, all_of, choose, less, minimum, negate
from argred.schedules.arithmetic import ceil_div
from argred.schedules.neighbours.base import CHAINS, SearchKernel, SearchWriter, SweepJob, holding_dtype
from argred.schedules.neighbours.forms import INFINITY, Exact, exceeds, is_finite
from argred.schedules.neighbours.keepers import MOST_BATCH, CrossedLeaders, Keeper, Leaders, ScoredTile, TileShape
from argred.schedules.neighbours.lists import Ranking
from argred.schedules.writer import LANEWISE, ROLLED

MOST_BLOCK = 192  # centres
GRAIN = 16  # blocks and parts start at multiples of this, as the blocks of preshuffled centres do


@dataclass(frozen=True)
class CpuSweep(SearchKernel):
    """The *keeper* suits the length of the lists."""

    ranking: Ranking
    keeper: type[Keeper]
    shape: TileShape
    dimensions: int | None  # if the loop over them is to be unrolled

    def write(self, w: SearchWriter) -> None:
        with w.hardware("group", w.scalar("groups"), "g.0") as group:
            count = w.count_points()
            if self.ranking.is_filter:
                with w.when(all_of(less(group, 1), less(0, w.scalar("trial"))), "starts_trial"):
                    w.assign(w.failures, 0)
                count = w.size("count", choose(w.has_failed_trial(), 0, count))
            with w.each_job(group, count, GRAIN) as job:
                self.job_sweep(w, group, job).sweep()

    def job_sweep(self, w: SearchWriter, group: Expr, job: SweepJob) -> JobSweep:
        return JobSweep(w, self, group, job)


class JobSweep:
    """One job. Its group has ``batch + block`` rows of the array ``space``, for the panels and the staged centres."""

    terms_in_step = 1

    def __init__(self, w: SearchWriter, recipe: CpuSweep, group: Expr, job: SweepJob) -> None:
        self.w, self.recipe, self.job, self.ranking, self.form = w, recipe, job, recipe.ranking, recipe.ranking.form
        self.dtype, self.block, self.shape = self.form.dtype, w.scalar("block"), recipe.shape
        self.width = self.shape.width
        self.space, self.error = w.array("space", self.dtype), w.error(self.form, self.dtype)
        self.panels = w.size("panels", group * (w.scalar("batch") + self.block) * w.d)
        self.staged = w.size("staged", self.panels + w.scalar("batch") * w.d)
        self.is_blocked = recipe.centers.block > 1
        self.weights = w.temporary("weights", self.dtype, (MOST_BATCH,))
        self.factors, self.offsets = (
            w.temporary(x, self.dtype, (MOST_BLOCK + self.shape.rows,)) for x in ("factors", "offsets")
        )
        self.lists = recipe.keeper(w, self.ranking, self.shape, group, job)
        #: For an exact sweep, the conditions that no point of the job, and no centre of the block, gives inf or NaN.
        self.are_finite = [self.ranking.is_filter or w.let("are_finite", True, np.bool_) for _ in range(2)]

    def sweep(self) -> None:
        w, job, recipe, in_turn = self.w, self.job, self.recipe, self.ranking.in_turn
        panels = w.size("n_panels", ceil_div(job.points, self.shape.panel))
        blocks = w.size("blocks", ceil_div(job.centers, self.block))
        self.pack(panels)
        if self.ranking.is_filter:
            blocks = w.size("blocks", choose(self._is_hopeless(), 0, blocks))
        is_ordered = recipe.keeper is Leaders and not self.ranking.is_filter  # the leaders leave ties to the order
        pitch = w.d if self.is_blocked else w.size("row_pitch", w.center_at(1, 0).index - w.center_at(0, 0).index)
        steps = w.size("steps", ceil_div(w.d, self.terms_in_step))
        pace = self.pace = w.size("pace", ceil_div(self.terms_in_step * self.shape.rows, panels))
        with w.loop("b", blocks, ROLLED) as b:
            skipped = w.size("skipped", self.ranking.block_in_turn(b, blocks, is_ordered=is_ordered) * self.block)
            first = w.size("first", job.first_center + skipped)
            following = self.ranking.block_in_turn(minimum(b + 1, blocks - 1), blocks, is_ordered=is_ordered)
            next_first = w.size("next_first", job.first_center + following * self.block)
            count = w.size("count", minimum(job.centers - skipped, self.block))
            tiles = w.size("tiles", choose(self._stage(first, count), ceil_div(count, self.shape.rows), 0))
            with w.loop("panel", panels, ROLLED) as panel, w.loop("tile", tiles, ROLLED) as tile:
                point, start = w.size("point", panel * self.shape.panel), w.size("start", tile * self.shape.rows)
                self.ahead = w.size("ahead", (next_first + start) * pitch + panel * pace * steps)

                def row(r: Expr) -> Expr:
                    return in_turn(minimum(start + r, count - 1), count)

                scores = self._scores(point, row, (lambda r: start + r) if self.ranking.is_filter else row)
                rows, is_finite = minimum(count - start, self.shape.rows), all_of(*self.are_finite)
                self.lists.offer(ScoredTile(scores, point, lambda r: first + row(r), rows, is_finite))
        self.lists.close()

    def prefetch(self, step: Expr) -> None:
        """Ask for a little of the next block in each *step* of a sum, so that all of it arrives during this one."""
        w, centers = self.w, self.recipe.centers
        if (centers.unit or self.is_blocked) and self.recipe.keeper is not CrossedLeaders:
            start = w.center_at(0, 0)
            later = start.aggregate[start.index + self.ahead + step * self.pace]
            w.let("hint", w.function(Prefetch("argred_prefetch"))(later), np.uint32)

    def pack(self, panels: Expr) -> None:
        """The lanes past the end repeat the last point."""
        w, job, form, size, width = self.w, self.job, self.form, self.shape.panel, self.width
        rows = w.temporary("numbers", np.int64, (width,))
        with w.loop("panel", panels, ROLLED) as panel, w.loop("v", self.shape.vectors, ROLLED) as v:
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
                are_finite = w.in_all_lanes(form.is_tame, norms, self.dtype, width)
                w.assign(self.are_finite[0], all_of(self.are_finite[0], are_finite))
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
            norm, form = norms[job.slot + point], self.form
            is_origin = self.dtype == np.float64 and p.Comparison(norm, "==", 0)  # there it is seldom an underflow
            is_above = choose(exceeds(norm, form.tiny), 1, choose(is_origin, 1, 0))
            w.assign(hopes, hopes + is_above * choose(less(norm, form.huge), 1, 0))
        with w.loop("point", choose(less(0, hopes), 0, job.points)) as point:
            w.assign(norms[job.slot + point], INFINITY)
        return less(hopes, 1)

    def place(self, row: Expr) -> Expr:
        """Where a staged centre starts. They keep the layout that they have."""
        lane = p.BitwiseAnd((row, GRAIN - 1)) if self.is_blocked else 0
        return self.staged + (row - lane) * self.w.d + lane

    def _stage(self, first: Expr, count: Expr) -> Expr:
        """Returns the condition that a centre of the block is a candidate, which a surplus copy is not."""
        w, form, step = self.w, self.form, GRAIN if self.is_blocked else 1
        if self.is_blocked:
            with w.loop("run", ceil_div(count, GRAIN), ROLLED) as run:
                row = w.size("row", run * GRAIN)
                self.stage_run(row, first + row)
        has_candidate = w.let("has_candidate", False, np.bool_) if self.ranking.is_filter else True
        if not self.ranking.is_filter:
            w.assign(self.are_finite[1], True)
        with w.loop("row", count, ROLLED) as row:
            j, place = w.size("j", first + row), w.size("place", self.place(row))
            # A block's norm gets a name, since the factor is about to take its place.
            norm = w.let("norm", self.factors[row], self.dtype) if self.is_blocked else self.stage_row(row, j)
            if isinstance(form, Exact) and form.metric == "cosine":
                (norm,) = w.exact_sums(form, None, j, with_norm=True)
            factor, offset = w.center_numbers(form, self.ranking.order, j, norm, self.error)
            w.assign_all((self.factors[row], self.offsets[row]), (factor, offset))
            if self.ranking.is_filter:
                w.assign(has_candidate, p.LogicalOr((has_candidate, less(offset, INFINITY))))
                with w.when(negate(is_finite(offset)), "is_wild"), w.loop("k", w.d, ROLLED) as k:
                    w.assign(self.space[place + k * step], 0)
            else:
                w.assign(self.are_finite[1], all_of(self.are_finite[1], form.is_tame(norm)))
        with w.loop("row", self.shape.rows, ROLLED) as row:  # a filter must not see the last centre twice
            w.assign_all((self.factors[count + row], self.offsets[count + row]), (0, INFINITY))
        return has_candidate

    def _moved(self, given: Expr, origin: Expr, width: int, *, is_vector: bool = False) -> Expr:
        """Coordinates as the form takes them. The *origin*, if there is one, is subtracted before any bits are lost."""

        def moved(lane: Expr) -> Expr:
            value = given[lane] if width > 1 else given
            if origin is False:
                return value
            wide = np.result_type(self.dtype, self.w.origin_dtype)
            return Converted(wide, value) - (origin[lane] if is_vector else origin)

        return self.w.computed("moved", self.dtype, width, moved)

    def stage_row(self, row: Expr, j: Expr) -> Expr:
        """Copy the centre *j* to this *row* of the block, and return its norm."""
        w, centers, place = self.w, self.recipe.centers, self.w.size("place", self.place(row))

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

    def stage_run(self, row: Expr, j: Expr) -> None:
        """The same for a run of preshuffled centres. Leaves their norms in the place of the factors."""
        w, lanes, place = self.w, self.recipe.centers._replace(unit=True), self.w.size("place", self.place(row))
        norms = w.computed("norm", self.dtype, GRAIN, lambda _: 0)
        with w.loop("k", w.d, ROLLED) as k:
            given = w.coordinates(lanes, partial(w.center_at, j), k, holding_dtype(lanes.dtype), GRAIN)
            c = self._moved(given, self.form.moves_centers and w.let("at", w.origin_at(k), w.origin_dtype), GRAIN)
            w.store(self.space, w.size("target", place + k * GRAIN), c, GRAIN)
            w.add_squares(norms, c, GRAIN)
        w.store(self.factors, row, norms, GRAIN)

    def totals(self, point: Expr, row: Callable[[Expr], Expr], start: Callable[[Expr], Expr]) -> Expr:
        """The sums of a tile, each of which begins with the value that *start* gives for its row."""
        w, recipe, width = self.w, self.recipe, self.width
        starts, panel = w.temporary("starts", np.int64, (self.shape.rows,)), w.size("panel", self.panels + point * w.d)
        with w.loop("r", self.shape.rows, "unr_hint") as r:
            w.assign(starts[r], self.place(w.size("row", row(r))))
        totals, done = self.filled(start), 0
        if isinstance(self.form, Exact):  # in the order in which the check adds them
            steps = w.chained_steps()
            with w.loop("chain", choose(less(0, steps), CHAINS, 0), ROLLED) as chain:
                own = self.filled(lambda _: 0)
                with w.loop("step", steps, ROLLED) as step:
                    self._add_terms(own, panel, starts, w.size("k", step * CHAINS + chain))
                with self.shape.each_vector(w) as (r, v), w.lanes(width) as (lane,):
                    w.assign(totals[r, v, lane], totals[r, v, lane] + own[r, v, lane])
            done = w.size("done", steps * CHAINS)
        with w.loop("k", recipe.dimensions or w.d - done, "unr_hint" if recipe.dimensions else ROLLED) as k:
            if self.ranking.is_filter:
                self.prefetch(k)
            self._add_terms(totals, panel, starts, done + k)
        return totals

    def _scores(self, point: Expr, row: Callable[[Expr], Expr], numbered: Callable[[Expr], Expr]) -> Expr:
        """The tile for the panel from *point* on. *row* gives its centres, and *numbered* their numbers' places."""
        w, form, width = self.w, self.form, self.width
        totals = self.totals(point, row, lambda r: self.offsets[numbered(r)] if form.starts_at_offset else 0)
        if form.starts_at_offset:
            return totals
        with self.shape.each_vector(w) as (r, v):
            place, first = w.size("numbers", numbered(r)), w.size("first", point + v * width)
            factor, offset = (w.let("number", array[place], self.dtype) for array in (self.factors, self.offsets))
            with w.lanes(width, LANEWISE) as (lane,):
                w.assign(totals[r, v, lane], form.score(totals[r, v, lane], self.weights[first + lane], factor, offset))
            if isinstance(form, Exact) and form.metric == "cosine":
                with w.lanes(width, LANEWISE) as (lane,):
                    w.assign(totals[r, v, lane], form.in_range(totals[r, v, lane]))
        return totals

    def filled(self, value: Callable[[Expr], Expr]) -> Expr:
        """A tile with this value in each row."""
        w = self.w
        totals = w.vectors("totals", self.dtype, (self.shape.rows, self.shape.vectors), self.width)
        with self.shape.each_vector(w) as (r, v):
            start = w.let("filling", value(r), self.dtype)
            with w.lanes(self.width) as (lane,):
                w.assign(totals[r, v, lane], start)
        return totals

    def _add_terms(self, totals: Expr, panel: Expr, starts: Expr, k: Expr) -> None:
        w, width = self.w, self.width
        xs = w.vectors("xs", self.dtype, (self.shape.vectors,), width)
        with w.loop("v", self.shape.vectors, "unr_hint") as v:
            x = w.load("x", self.space[panel + k * self.shape.panel + v * width], self.dtype, width)
            with w.lanes(width) as (lane,):
                w.assign(xs[v, lane], x[lane])
        with w.loop("r", self.shape.rows, "unr_hint") as r:
            one = w.let("c", self.space[starts[r] + k * (GRAIN if self.is_blocked else 1)], self.dtype)
            c = w.computed("cs", self.dtype, width, lambda _: one)
            with w.loop("v", self.shape.vectors, "unr_hint") as v, w.lanes(width, LANEWISE) as (lane,):
                w.assign(totals[r, v, lane], self.form.added(totals[r, v, lane], xs[v, lane], c[lane]))
