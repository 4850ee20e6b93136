"""The nearest centre in a few dimensions on a GPU: filter and check in one kernel, with the points in registers."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pymbolic.primitives as p

from argred.ir.expressions import Converted, Expr, all_of, less, minimum, negate
from argred.schedules.arithmetic import ceil_div
from argred.schedules.neighbours.forms import Differences, Squares, is_finite
from argred.schedules.neighbours.gpu_base import LIMIT, QUAD, Answer, BestTwo, GpuKernel, GpuWriter, Matrix
from argred.schedules.teams import work_items
from argred.schedules.writer import ROLLED

HELD, PLACES = 4, 8  # the points of a work-item, and the centres of a step


@dataclass(frozen=True)
class HeldPoints(GpuKernel):
    """All work-items read the same centre from local memory, where its offset follows its coordinates.

    A point whose second best score does not prove the best is flagged.
    """

    dimensions: int
    form: Differences | Squares
    answer: Answer

    def write(self, w: GpuWriter) -> None:
        size, d, n, m = self.group_size, self.dimensions, w.count_points(), w.scalar("m")
        with (
            work_items(w, w.scalar("groups"), size) as (group, item),
            w.each_turn("batch", ceil_div(n, HELD * size), group) as batch,
        ):
            first, two = w.size("first", batch * (HELD * size) + item), BestTwo(w, HELD, PLACES)
            xs, norms = w.temporary("xs", np.float32, (HELD, d)), w.temporary("point_norms", np.float32, (HELD,))
            with w.unrolled("r", HELD) as r:
                x, norm = self._read(w, w.xs, w.row_of(minimum(first + r * size, n - 1)))
                w.assign(norms[r], norm)
                with w.unrolled("k", d) as k:
                    w.assign(xs[r, k], x[k])
            staged = w.local("staged", np.float32, d // QUAD + 1, size, width=QUAD)
            with w.loop("block", ceil_div(m, size), ROLLED) as block:
                self._stage(w, staged, item, w.size("center", block * size + item))
                w.local_barrier()
                with w.loop("step", ceil_div(minimum(m - block * size, size), PLACES), ROLLED) as step:
                    scores = self._scores(w, xs, staged, w.small("seat", step * PLACES))
                    with w.unrolled("r", HELD) as r:
                        two.offer(r, lambda c: scores[r, c], block * (size // PLACES) + step)
                w.local_barrier()
            with w.unrolled("r", HELD) as r, w.when(less(first + r * size, n), "has_point"):
                self._check(w, w.row_of(first + r * size), norms[r], *two.result(r))
            w.local_barrier()  # PoCL needs one at the end of a loop that holds any

    def _read(self, w: GpuWriter, matrix: Matrix, row: Expr) -> tuple[Expr, Expr]:
        """A row as the filter takes it, with room for one more number, and its norm."""
        d, start = self.dimensions, w.size("start", matrix.start(w.size("row", row)))
        values, norm = w.temporary("values", np.float32, (d // QUAD * QUAD + QUAD,)), w.let("norm", 0, np.float32)
        with w.unrolled("quad", ceil_div(d, QUAD)) as quad:
            stored = w.quad(matrix, start, quad * QUAD)
            origin = w.quad(w.origins, 0, quad * QUAD) if self.form.moves_points else None
            with w.lanes(QUAD, "unr") as (lane,):
                moved = stored[lane] if origin is None else Converted(w.origin_dtype, stored[lane]) - origin[lane]
                w.assign(values[quad * QUAD + lane], Converted(np.float32, moved))
        with w.unrolled("k", d) as k:
            w.add_squares(norm, values[k], 1)
        return values, norm

    def _stage(self, w: GpuWriter, staged: Expr, item: Expr, j: Expr) -> None:
        """A centre that is not tame becomes zeros, so that its offset decides."""
        d, last = self.dimensions, w.scalar("m") - 1
        values, norm = self._read(w, w.cs, minimum(j, last))
        offset = w.center_numbers(self.form, self.answer.order, j, norm, w.error(self.form, self.form.dtype))[1]
        w.assign(offset, w.final_offset(self.form, offset, j, norm))
        with w.unrolled("k", d // QUAD * QUAD + QUAD) as k:
            w.assign(values[k], p.If(all_of(less(k, d), is_finite(offset)), values[k], 0))
        w.assign(values[d], w.settled(offset, offset))
        with w.unrolled("quad", d // QUAD + 1) as quad:
            vector = w.vectors("vector", np.float32, (), QUAD)
            with w.lanes(QUAD, "unr") as (lane,):
                w.assign(vector[lane], values[quad * QUAD + lane])
            with w.lanes(QUAD) as (lane,):
                w.assign(staged[quad, item, lane], vector[lane])

    def _scores(self, w: GpuWriter, xs: Expr, staged: Expr, first: Expr) -> Expr:
        d, scores = self.dimensions, w.temporary("totals", np.float32, (HELD, PLACES))
        with w.unrolled("c", PLACES) as c:
            center = w.temporary("coordinates", np.float32, (d // QUAD * QUAD + QUAD,))
            with w.unrolled("quad", d // QUAD + 1) as quad:
                vector = w.vectors("vector", np.float32, (), QUAD)
                with w.lanes(QUAD) as (lane,):
                    w.assign(vector[lane], staged[quad, first + c, lane])
                with w.lanes(QUAD, "unr") as (lane,):
                    w.assign(center[quad * QUAD + lane], vector[lane])
            with w.unrolled("r", HELD) as r:
                w.assign(scores[r, c], center[d])
                with w.unrolled("k", d) as k:
                    w.assign(scores[r, c], self.form.added(scores[r, c], xs[r, k], center[k]))
        return scores

    def _check(self, w: GpuWriter, row: Expr, norm: Expr, score: Expr, step: Expr, place: Expr, bound: Expr) -> None:
        """Most scores are so far apart that the exact form is needed only for the value."""
        (exact, order, *_), form, dtype = self.answer, self.form, self.answer.exact.dtype
        j = w.size("center", minimum(step * PLACES + place, w.scalar("m") - 1))
        w.store_index(row, 0, j)
        error = w.error(form, form.dtype)
        is_sound = w.let("is_sound", all_of(form.is_tame(norm), less(score, LIMIT)), np.bool_)
        is_clear = all_of(
            is_sound, less(-LIMIT, score), less(form.upper(score, norm, error), form.lower(bound, norm, error))
        )
        with w.when(p.LogicalOr((w.flag("wants_value"), negate(is_clear))), "needs_key"):
            w.store_value(self.answer, row, 0, key := w.exact_key(exact, row, j))
            lower = form.lower(w.let("wide", bound, dtype), w.let("wide", norm, dtype), w.error(form, dtype))
            is_proven = all_of(is_sound, order.admits(key, dtype), w.rules_out(order, bound, lower, key, dtype))
            with w.when(negate(is_proven), "is_doubtful"):
                w.flag_point(row)
