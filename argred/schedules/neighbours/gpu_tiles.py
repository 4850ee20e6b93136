"""A group multiplies its points by a tile of centres, as in a matrix product, and keeps the scores in registers.

The coordinates go through local memory in *stages*. While one is multiplied, the next is on its way from global
memory, and then goes into the other of two buffers. The norms are added up on that way too.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

import numpy as np
import pymbolic.primitives as p

from argred.ir.expressions import Converted, Expr, all_of, choose, less, minimum, negate
from argred.ordering import Comparator
from argred.schedules.arithmetic import ceil_div, quotient
from argred.schedules.neighbours.forms import Filter, Form, is_finite
from argred.schedules.neighbours.gpu_base import QUAD, GpuWriter, Matrix
from argred.schedules.writer import ROLLED

_BANKS = 32


class RowReaders(NamedTuple):
    """How the tiles of ``gpu_rows.py`` read the centres: teams of a *size* have so many *rows* and *points* each."""

    size: int
    rows: int
    points: int
    width: int  # the coordinates in a load
    in_words: bool  # is that a vector of aligned words?
    is_shifted: bool  # may a row start or end inside them?


class GroupShape(NamedTuple):
    """A group is *lines* of *across* work-items. Each scores so many *rows* of points by *columns* of centres."""

    lines: int
    across: int
    rows: int
    columns: int
    quads: int  # of coordinates in a stage. On tensor cores, those of one work-item
    on_tensor_cores: bool = False  # where a warp is 8 lines of 4, and rows and columns are even
    is_packed: bool = False  # are the centres too, as the points on tensor cores always are?
    joined_bits: int = 0  # of the steps whose quads are neighbours in memory, as in gpu_pack.py
    looks_ahead: bool = False  # does a streamed tile ask the cache for its next stage?
    teams: RowReaders | None = None

    @property
    def is_streamed(self) -> bool:
        return self.on_tensor_cores and not self.is_packed

    @property
    def group_size(self) -> int:
        return self.lines * self.across

    @property
    def points(self) -> int:
        return self.lines * self.rows

    @property
    def length(self) -> int:
        """The centres in a tile."""
        return self.across * self.columns

    def column(self, seat: Expr, c: Expr) -> Expr:
        """The place in a tile of the column *c* of the work-items with this *seat*."""
        if not self.on_tensor_cores:
            return seat + c * self.across
        warp, quad = seat >> 2, p.BitwiseAnd((seat, 3))
        return warp * (4 * self.columns) + 8 * (c >> 1) + 2 * quad + p.BitwiseAnd((c, 1))

    def pitch(self, rows: int) -> int:
        """Between a row's quads. Eight work-items that go along rows, or down them, then meet eight sets of banks."""
        return rows + (8 // self.quads - rows) % 8

    def local_bytes(self, dtype: np.dtype) -> int:
        stages = 2 * QUAD * self.quads * (self.pitch(self.points) + self.pitch(self.length))
        return dtype.itemsize * (stages + (self.quads + 2) * (self.points + self.length) + 2 * _BANKS)


class TileJob(NamedTuple):
    """So many *points* from the one with the number *first* on, and one of the *parts* of the centres."""

    first: Expr
    points: Expr
    part: Expr
    parts: Expr


@contextmanager
def each_job(w: GpuWriter, group: Expr, shape: GroupShape) -> Iterator[TileJob]:
    """Groups that run at the same time have the same part, which they then find in the cache."""
    count = w.count_points()
    batches, parts = w.cut(count)
    with w.each_turn("job", w.size("n_jobs", batches * parts), group) as job:
        part = w.small("part", quotient(job, batches))
        first = w.size("first_point", (job - part * batches) * shape.points)
        yield TileJob(first, w.small("n_points", minimum(count - first, shape.points)), part, w.small("parts", parts))
        w.local_barrier()  # PoCL needs one at the end of a loop that holds any


@contextmanager
def one_job(w: GpuWriter, group: Expr, shape: GroupShape) -> Iterator[TileJob]:
    """For a launch with a group for each job, and all points. A loop would tie up registers with its invariants."""
    n, group = w.scalar("n"), w.small("job", group)
    batches = w.small("batches", ceil_div(n, shape.points))
    part = w.small("part", quotient(group, batches, 32))
    first = w.small("first_point", (group - part * batches) * shape.points)
    yield TileJob(first, w.small("n_points", minimum(n - first, shape.points)), part, w.scalar("most_parts"))


def _needs_norms(form: Form) -> bool:
    return isinstance(form, Filter) or form.metric == "cosine"


class _Feed:
    """Brings the stages of so many rows of a *matrix* into local memory. So many work-items, *side*, share a row."""

    def __init__(
        self, w: GpuWriter, shape: GroupShape, form: Form, item: Expr, matrix: Matrix, count: int, *, moves: bool
    ) -> None:
        self.w, self.shape, self.dtype, self.matrix, self.count, self.moves = w, shape, form.dtype, matrix, count, moves
        size, is_along = shape.group_size, matrix.rows.operand.unit
        self.side = min(shape.quads, size if is_along else max(size // count, 1))
        if not isinstance(form, Filter) and form.metric == "cosine":  # its norms have to be added up in order
            self.side = 1
        self.down, divisor = size // self.side, self.side if is_along else size // self.side
        high = w.small("high", quotient(item, divisor, 32))
        low = w.small("low", item - high * divisor)
        self.first_row, self.first_quad = (high, low) if is_along else (low, high)
        self.turns, self.quads = ceil_div(count, self.down), shape.quads // self.side
        self.has_row = count >= self.down or less(self.first_row, count)
        self.stages = w.local("stages", form.dtype, 2, shape.quads, shape.pitch(count), width=QUAD)
        self.values = w.vectors("values", form.dtype, (self.turns,), QUAD)
        self.starts = w.temporary("starts", np.int64, (self.turns,))
        self.fetched = w.vectors("fetched", matrix.dtype, (self.turns, self.quads), QUAD)
        if has_norms := _needs_norms(form):
            self.sums = w.local("sums", form.dtype, self.side, count + _BANKS // self.side)
        self.norms = w.temporary("squares", form.dtype, (self.turns,)) if has_norms else None

    def aim(self, row_at: Callable[[Expr], Expr]) -> None:
        with self.w.unrolled("turn", self.turns) as turn:
            row = row_at(self.w.small("seat", self.first_row + turn * self.down))
            self.w.assign(self.starts[turn], self.matrix.start(row))

    @contextmanager
    def _each_quad(self, k: Expr) -> Iterator[tuple[Expr, Expr, Expr]]:
        """Yields the number among this work-item's, the number in the stage that starts at *k*, and the dimension."""
        with self.w.unrolled("own", self.quads) as own:
            quad = self.w.small("quad", self.first_quad + own * self.side)
            yield own, quad, self.w.size("k", k + quad * QUAD)

    def fetch(self, k: Expr) -> None:
        w = self.w
        with self._each_quad(k) as (own, _, first), w.unrolled("turn", self.turns) as turn:
            stored = w.quad(self.matrix, self.starts[turn], first, is_early=True)
            with w.lanes(QUAD, "unr") as (lane,):
                w.assign(self.fetched[turn, own, lane], stored[lane])

    def commit(self, k: Expr, buffer: Expr) -> None:
        """Put what was fetched into a *buffer*. Zeros fill up, and change no sum."""
        w, values = self.w, self.values
        with w.when(self.has_row, "has_row"), self._each_quad(k) as (own, quad, first):
            origin = w.quad(w.origins, 0, first) if self.moves else None
            with self._each_value() as (turn, lane):
                value = self.fetched[turn, own, lane]
                moved = value if origin is None else Converted(w.origin_dtype, value) - origin[lane]
                w.assign(values[turn, lane], Converted(self.dtype, moved))
            with w.when(less(w.d, k + self.shape.quads * QUAD), "is_ragged"), self._each_value() as (turn, lane):
                is_inside = less(first if self.matrix.rows.is_whole else first + lane, w.d)
                w.assign(values[turn, lane], p.If(is_inside, values[turn, lane], 0))
            if self.norms is not None:
                with self._each_value() as (turn, lane):
                    w.add_squares(self.norms[turn], values[turn, lane], 1)
            with self._each_value("vec") as (turn, lane):
                w.assign(self.stages[buffer, quad, self.first_row + turn * self.down, lane], values[turn, lane])

    @contextmanager
    def _each_value(self, tag: str = "unr") -> Iterator[tuple[Expr, Expr]]:
        with self.w.unrolled("turn", self.turns) as turn, self.w.lanes(QUAD, tag) as (lane,):
            yield turn, lane

    def clear_norms(self) -> None:
        if self.norms is not None:
            with self.w.unrolled("turn", self.turns) as turn:
                self.w.assign(self.norms[turn], 0)

    def share_norms(self) -> None:
        if self.norms is None:
            return
        with self.w.when(self.has_row, "has_row"), self.w.unrolled("turn", self.turns) as turn:
            self.w.assign(self.sums[self.first_quad, self.first_row + turn * self.down], self.norms[turn])
        self.clear_norms()

    def norm(self, row: Expr) -> Expr:
        return self.w.let("norm", sum(self.sums[share, row] for share in range(self.side)), self.dtype)

    def read(self, buffer: Expr, quad: Expr, row: Expr, into: Callable[[Expr], Expr]) -> None:
        with self.w.lanes(QUAD) as (lane,):
            self.w.assign(into(lane), self.stages[buffer, quad, row, lane])


class Tiles(ABC):
    """One job, as a work-item sees it. ``center_at(tile, column)`` is a centre, or at least ``m`` for none."""

    #: In a filter's tile, the numbers of this work-item's points, and what names the offset of one of its columns.
    weights: Expr
    offset_at: Callable[[Expr], Expr]

    def __init__(
        self, w: GpuWriter, shape: GroupShape, form: Form, order: Comparator, item: Expr, job: TileJob,
        center_at: Callable[[Expr, Expr], Expr],
    ) -> None:  # fmt: skip
        self.w, self.shape, self.form, self.order, self.job, self.center_at = w, shape, form, order, job, center_at
        self.item, self.scores = w.small("item", item), w.temporary("totals", form.dtype, (shape.rows, shape.columns))
        self.line, self.seat = self._take_seat()

    @abstractmethod
    def _take_seat(self) -> tuple[Expr, Expr]:
        """Get ready. Returns this work-item's line, and its place across."""

    @abstractmethod
    def each_tile(self, count: Expr, error: Expr) -> AbstractContextManager[Expr]:
        """A loop over so many tiles. In its body, :attr:`scores` has those of the tile."""

    def column(self, c: Expr) -> Expr:
        """The place in the tile of this work-item's column *c*."""
        return self.shape.column(self.seat, c)

    def point(self, r: Expr) -> Expr:
        """The place in the job of this work-item's row *r*."""
        return self.line + r * self.shape.lines

    @contextmanager
    def each_pair(self) -> Iterator[tuple[Expr, Expr]]:
        with self.w.unrolled("c", self.shape.columns) as c, self.w.unrolled("r", self.shape.rows) as r:
            yield r, c

    def _finish(self, score: Callable[[Expr, Expr, Expr], Expr], offset_at: Callable[[Expr], Expr] | None) -> None:
        """Turn the sums into scores. ``score(r, c, offset)`` holds for a finite offset."""
        w, dtype, scores = self.w, self.form.dtype, self.scores
        all_offsets = w.let("all_offsets", 0, dtype)
        with w.unrolled("c", self.shape.columns) as c:
            offset = w.let("offset", offset_at(c), dtype) if offset_at else 0
            w.assign(all_offsets, all_offsets + offset)
            with w.unrolled("r", self.shape.rows) as r:
                w.assign(scores[r, c], score(r, c, offset))
        if offset_at:
            self.offset_at = offset_at
            with w.when(negate(is_finite(all_offsets)), "has_wild"), self.each_pair() as (r, c):
                w.assign(scores[r, c], w.settled(scores[r, c], w.let("offset", offset_at(c), dtype)))


class StagedTiles(Tiles):
    """The tiles in plain arithmetic."""

    def _take_seat(self) -> tuple[Expr, Expr]:
        w, shape, form = self.w, self.shape, self.form
        self.xs = _Feed(w, shape, form, self.item, w.xs, shape.points, moves=form.moves_points)
        self.cs = _Feed(w, shape, form, self.item, w.cs, shape.length, moves=form.moves_centers)
        line = w.small("line", quotient(self.item, shape.across, 32))
        return line, w.small("seat", self.item - line * shape.across)

    @contextmanager
    def each_tile(self, count: Expr, error: Expr, in_turn: Callable[[Expr], Expr] = lambda t: t) -> Iterator[Expr]:
        w, job, feeds, step = self.w, self.job, (self.xs, self.cs), self.shape.quads * QUAD
        stages, buffer = w.size("n_stages", ceil_div(w.d, step)), w.let("buffer", 0, np.int32)
        coming = w.let("coming", 0, np.int64)
        self.xs.aim(lambda seat: w.row_of(job.first + minimum(seat, job.points - 1)))
        self._aim(coming)
        for feed in feeds:
            feed.clear_norms()
            feed.fetch(0)
        for feed in feeds:
            feed.commit(0, buffer)
        w.local_barrier()
        with w.loop("t", count, ROLLED) as t:
            tile = w.let("tile", coming, np.int64)
            with self.each_pair() as (r, c):
                w.assign(self.scores[r, c], 0)
            with w.loop("stage", stages, ROLLED) as stage:
                k = w.size("k", choose(less(stage + 1, stages), (stage + 1) * step, 0))
                with w.when(less(k, 1), "is_last"):
                    w.assign(coming, in_turn(minimum(t + 1, count - 1)))
                    self._aim(coming)
                    for feed in feeds:
                        feed.share_norms()
                for feed in feeds:
                    feed.fetch(k)
                self._multiply(buffer)
                w.assign(buffer, 1 - buffer)
                for feed in feeds:
                    feed.commit(k, buffer)
                w.local_barrier()
            if _needs_norms(self.form):
                self._score(tile, error)
            else:
                with self.each_pair() as (r, c):
                    w.assign(self.scores[r, c], self.form.score(self.scores[r, c], 0, 0, 0))
            yield tile
            w.local_barrier()

    def _aim(self, tile: Expr) -> None:
        w = self.w
        self.cs.aim(lambda seat: w.size("center", minimum(self.center_at(tile, seat), w.scalar("m") - 1)))

    def _multiply(self, buffer: Expr) -> None:
        """With few points, a work-item has only its first row to do, or none."""
        w, later = self.w, self.line + self.shape.lines
        with w.when(less(later, self.job.points), "has_rows"):
            self._add_terms(buffer, self.shape.rows)
        with w.when(all_of(less(self.line, self.job.points), negate(less(later, self.job.points))), "has_one_row"):
            self._add_terms(buffer, 1)

    def _add_terms(self, buffer: Expr, rows: int) -> None:
        w, dtype = self.w, self.form.dtype
        with w.loop("quad", self.shape.quads, ROLLED) as quad:
            xs, center = w.vectors("xs", dtype, (rows,), QUAD), w.vectors("center", dtype, (), QUAD)
            with w.unrolled("r", rows) as r:
                self.xs.read(buffer, quad, self.point(r), lambda lane: xs[r, lane])
            with w.unrolled("c", self.shape.columns) as c:
                self.cs.read(buffer, quad, self.column(c), lambda lane: center[lane])
                with w.unrolled("r", rows) as r, w.lanes(QUAD, "unr") as (lane,):
                    w.assign(self.scores[r, c], self.form.added(self.scores[r, c], xs[r, lane], center[lane]))

    def _score(self, tile: Expr, error: Expr) -> None:
        """Turn the sums into scores. Between the barriers, the norms are whole."""
        w, form, shape, dtype, scores = self.w, self.form, self.shape, self.form.dtype, self.scores
        offsets = w.local("offsets", dtype, shape.length) if isinstance(form, Filter) else None
        factors = w.local("factors", dtype, shape.length) if form.metric == "cosine" else None
        with w.interleaved("column", shape.length, self.item, shape.group_size, 32) as column:
            j, last = w.size("center", self.center_at(tile, column)), w.scalar("m") - 1
            norm = self.cs.norm(column)
            factor, offset = w.center_numbers(form, self.order, minimum(j, last), norm, error)
            if offsets is not None:
                w.assign(offsets[column], w.final_offset(form, offset, j, norm))
            if factors is not None:
                w.assign(factors[column], factor)
        self.weights = weights = w.temporary("weights", dtype, (shape.rows,))
        with w.unrolled("r", shape.rows) as r:
            has_weight = form.weight(p.Variable("norm")) != 0
            w.assign(weights[r], form.weight(self.xs.norm(self.point(r))) if has_weight else 0)
        if isinstance(form, Filter):
            with (
                w.when(less(tile + self.job.part, 1), "is_first"),
                w.interleaved("point", self.job.points, self.item, shape.group_size, 32) as point,
            ):
                w.assign(w.array("norms", dtype)[self.job.first + point], self.xs.norm(point))
        w.local_barrier()

        def score(r: Expr, c: Expr, offset: Expr) -> Expr:
            return form.score(scores[r, c], weights[r], 1 if factors is None else factors[self.column(c)], offset)

        self._finish(score, None if offsets is None else lambda c: offsets[self.column(c)])
