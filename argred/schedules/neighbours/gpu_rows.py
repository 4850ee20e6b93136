"""The tiles for a few points, in plain arithmetic. Teams of neighbouring work-items read rows of centres in place.

A team has several rows at once, so that many loads are under way, and a point's coordinates serve them all. Only the
sums go through local memory.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import pymbolic.primitives as p

from argred.ir.expressions import Converted, Expr, all_of, choose, less, minimum
from argred.schedules.arithmetic import ceil_div, product, quotient
from argred.schedules.neighbours.forms import HUGE, Filter
from argred.schedules.neighbours.gpu_base import QUAD, Matrix
from argred.schedules.neighbours.gpu_pack import WARP, WORD, moved, numbers_in
from argred.schedules.neighbours.gpu_tiles import Tiles
from argred.schedules.neighbours.intrinsics import WordLoad
from argred.schedules.writer import ROLLED

_FLOAT32 = np.dtype(np.float32)


class RowTiles(Tiles):
    """Where rows are *shifted*, a load starts at an aligned place before the row, and the points are shifted alike.

    Only the first ``readable`` rows end before the last whole load of their array. The others get a norm that is not
    tame, and so are checked.
    """

    form: Filter

    def _take_seat(self) -> tuple[Expr, Expr]:
        w, shape = self.w, self.shape
        assert shape.teams is not None
        self.teams, self.n_teams = shape.teams, shape.group_size // shape.teams.size
        self.team = w.small("team", quotient(self.item, self.teams.size, 32))
        self.worker = w.small("worker", self.item - self.team * self.teams.size)
        pitch = shape.length + max(WARP // self.teams.size, 1)
        self.sums = w.local("sums", _FLOAT32, self.teams.points + 1, self.teams.size, pitch)
        self.point_sums = w.local("point_sums", _FLOAT32, self.teams.points, self.teams.size)
        shift = p.BitwiseAnd((w.cs.start(self.team), self.teams.width - 1))  # which all rows of a team share
        self.shift = w.small("shift", shift) if self.teams.is_shifted else 0
        line = w.small("line", quotient(self.item, shape.across, 32) if shape.lines > 1 else 0)
        return line, w.small("seat", self.item - line * shape.across)

    @contextmanager
    def each_tile(self, count: Expr, error: Expr) -> Iterator[Expr]:
        w, teams = self.w, self.teams
        self.starts = w.temporary("starts", np.int64, (teams.rows,))
        self.totals = w.temporary("own_sums", _FLOAT32, (teams.points + 1, teams.rows))  # the last are the norms
        self.point_norms = w.temporary("point_norms", _FLOAT32, (teams.points,))
        dtype = WORD if teams.in_words else w.cs.dtype
        self.held = teams.width * w.cs.rows.operand.dtype.itemsize // WORD.itemsize if teams.in_words else QUAD
        self.fetched, self.taken = (w.temporary(name, dtype, (teams.rows, self.held)) for name in ("fetched", "taken"))
        loads = w.small("n_loads", ceil_div(w.small("dimensions", w.d) + self.shift, teams.width, 32))
        steps = w.small("n_steps", ceil_div(loads, teams.size, 32))

        def fetch(load: Expr) -> None:
            self._fetch(w.small("k", minimum(load, loads - 1) * teams.width))

        self._aim()
        fetch(self.worker)
        with w.loop("t", count, ROLLED) as t:
            self._clear()
            with w.loop("step", steps, ROLLED) as step:
                step = w.small("step", step)
                load = w.small("load", step * teams.size + self.worker)
                with w.unrolled("r", teams.rows) as r, w.unrolled("word", self.held) as word:
                    w.assign(self.taken[r, word], self.fetched[r, word])
                with w.when(less(steps, step + 2), "is_last"):
                    self._move_on(t + 1)
                fetch(choose(less(step + 1, steps), load + teams.size, self.worker))
                with w.when(less(load, loads), "has_load"):
                    self._add(w.small("k", load * teams.width))
            self._share_sums()
            w.local_barrier()
            self._score(t, error)
            yield t
            w.local_barrier()

    def _aim(self) -> None:
        """There is only one batch of points."""
        w = self.w
        self.point_starts = w.temporary("point_starts", np.int64, (self.teams.points,))
        with w.unrolled("point", self.teams.points) as point:
            w.assign(self.point_starts[point], w.xs.start(minimum(point, w.scalar("n") - 1)))
        with self._each_row(0) as (r, j, is_readable):
            w.assign(self.starts[r], p.If(is_readable, w.cs.start(j) - self.shift, 0))

    def _move_on(self, tile: Expr) -> None:
        """The tiles of a part are evenly apart. In the place of a row that cannot be read, the last comes again."""
        w = self.w
        apart = w.size("apart", w.cs.start(self.center_at(1, 0)) - w.cs.start(self.center_at(0, 0)))
        with self._each_row(tile) as (r, _, is_readable):
            w.assign(self.starts[r], self.starts[r] + p.If(is_readable, apart, 0))

    @contextmanager
    def _each_row(self, tile: Expr) -> Iterator[tuple[Expr, Expr, Expr]]:
        w = self.w
        first = w.small("first", self.center_at(tile, self.team))
        with w.unrolled("r", self.teams.rows) as r:
            j = w.small("center", first + r * self.n_teams)
            yield r, j, less(j, w.scalar("readable", np.int32))

    def _clear(self) -> None:
        w, teams = self.w, self.teams
        with w.unrolled("point", teams.points + 1) as point, w.unrolled("r", teams.rows) as r:
            w.assign(self.totals[point, r], 0)
        with w.unrolled("point", teams.points) as point:
            w.assign(self.point_norms[point], 0)

    def _fetch(self, k: Expr) -> None:
        w, teams, fetched = self.w, self.teams, self.fetched
        with w.unrolled("r", teams.rows) as r:
            if teams.in_words:
                load, first = WordLoad("argred_load_words", width=teams.width), self.starts[r] + k
                w.call(load, [fetched[r, word] for word in range(self.held)], w.cs.at(0, 0).aggregate[first])
            else:
                stored = w.quad(w.cs, self.starts[r], k)
                with w.unrolled("lane", QUAD) as lane:
                    w.assign(fetched[r, lane], stored[lane])

    def _take(self, r: Expr, quad: Expr) -> Expr:
        """The coordinates in a *quad* of a row's last load."""
        w, stored, words = (
            self.w,
            self.w.temporary("stored", self.w.cs.dtype, (QUAD,)),
            QUAD * self.held // self.teams.width,
        )
        with w.unrolled("word", words) as word:
            raw = self.taken[r, quad * words + word]
            numbers = numbers_in(w, raw, w.cs.rows.operand.dtype) if self.teams.in_words else [raw]
            w.assign_all([stored[word * len(numbers) + k] for k in range(len(numbers))], numbers)
        return stored

    def _if_inside(self, k: Expr, coordinate: Expr) -> Expr:
        """Zeros fill up, and change no sum."""
        if self.w.cs.rows.is_whole and not self.teams.is_shifted:
            return coordinate
        return p.If(less(*(Converted(np.uint32, number) for number in (k, self.w.d))), coordinate, 0)

    def _quad(self, matrix: Matrix, start: Expr, k: Expr) -> Expr:
        """The four coordinates of a point or of the origin from *k* on."""
        w, array = self.w, matrix.at(0, 0).aggregate
        first = w.size("first", start + product(k, matrix.step))
        if matrix.rows.has_vectors and not self.teams.is_shifted:
            return w.four(array[first], matrix.rows.operand.dtype, is_aligned=matrix.rows.is_aligned)
        stored = w.temporary("stored", matrix.dtype, (QUAD,))
        with w.unrolled("lane", QUAD) as lane:
            coordinate = Converted(matrix.dtype, array[first + product(lane, matrix.step)])
            w.assign(stored[lane], self._if_inside(k + lane, coordinate))
        return stored

    def _add(self, first: Expr) -> None:
        """Add the terms of one load for each row."""
        w, teams, form = self.w, self.teams, self.form
        with w.unrolled("quad", teams.width // QUAD) as quad:
            k, cs = w.small("k", first + quad * QUAD - self.shift), w.temporary("cs", _FLOAT32, (teams.rows, QUAD))
            origin: Expr = self._quad(w.origins, 0, k) if form.moves_centers else None
            with w.unrolled("r", teams.rows) as r:
                stored = self._take(r, quad)
                with w.unrolled("lane", QUAD) as lane:
                    inside = w.let("coordinate", self._if_inside(k + lane, stored[lane]), w.cs.dtype)
                    w.assign(cs[r, lane], moved(w, inside, origin[lane] if form.moves_centers else None))
                    w.add_squares(self.totals[teams.points, r], cs[r, lane], 1)
            with w.unrolled("point", teams.points) as point:
                stored = self._quad(w.xs, self.point_starts[point], k)
                with w.unrolled("lane", QUAD) as lane:
                    x = w.let("x", moved(w, stored[lane], origin[lane] if form.moves_points else None), _FLOAT32)
                    w.add_squares(self.point_norms[point], x, 1)
                    with w.unrolled("r", teams.rows) as r:
                        w.assign(self.totals[point, r], form.added(self.totals[point, r], x, cs[r, lane]))

    def _share_sums(self) -> None:
        w, teams = self.w, self.teams
        with w.unrolled("point", teams.points + 1) as point, w.unrolled("r", teams.rows) as r:
            w.assign(self.sums[point, self.worker, self.team + r * self.n_teams], self.totals[point, r])
        with w.when(less(self.team, 1), "is_first"), w.unrolled("point", teams.points) as point:
            w.assign(self.point_sums[point, self.worker], self.point_norms[point])

    def _total(self, share_of: Callable[[Expr], Expr]) -> Expr:
        w, total = self.w, self.w.let("total", 0, _FLOAT32)
        with w.unrolled("worker", self.teams.size) as worker:
            w.assign(total, total + share_of(worker))
        return total

    def _score(self, tile: Expr, error: Expr) -> None:
        w, shape, form, job, held = self.w, self.shape, self.form, self.job, self.teams.points
        factors, offsets = (w.temporary(name, _FLOAT32, (shape.columns,)) for name in ("factors", "offsets"))
        with w.unrolled("c", shape.columns) as c:
            j = w.size("center", self.center_at(tile, self.column(c)))
            inside = w.size("inside", minimum(j, w.scalar("m") - 1))
            norm = self._total(lambda worker: self.sums[held, worker, self.column(c)])
            if self.teams.is_shifted:
                w.assign(norm, p.If(less(j, w.scalar("readable", np.int32)), norm, HUGE))
            factor, offset = w.center_numbers(form, self.order, inside, norm, error)
            w.assign_all((factors[c], offsets[c]), (factor, w.final_offset(form, offset, j, norm)))
        self.weights = w.temporary("weights", _FLOAT32, (shape.rows,))
        with w.unrolled("r", shape.rows) as r:
            point = w.small("point", minimum(self.point(r), held - 1))
            with w.when(less(tile, 1), "is_first"):
                norm = self._total(lambda worker: self.point_sums[point, worker])
                w.assign(self.weights[r], form.weight(norm))
                with w.when(all_of(less(job.part + self.seat, 1), less(self.point(r), job.points)), "is_first"):
                    w.assign(w.array("norms", _FLOAT32)[job.first + point], norm)
            with w.unrolled("c", shape.columns) as c:
                w.assign(self.scores[r, c], self._total(lambda worker: self.sums[point, worker, self.column(c)]))

        def score(r: Expr, c: Expr, offset: Expr) -> Expr:
            return form.score(self.scores[r, c], self.weights[r], factors[c], offset)

        self._finish(score, lambda c: offsets[c])
