"""The GPU's schedules for the columns of a matrix whose rows are no whole number of aligned vectors."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import ClassVar

import numpy as np

from argred.ir.expressions import Expr, all_of, choose, less, maximum, minimum
from argred.schedules.arithmetic import ceil_div, product, quotient
from argred.schedules.gpu_columns import Cells, ColumnWalk, VectorColumns
from argred.schedules.gpu_loads import WORD_BYTES
from argred.schedules.gpu_tiles import RowRun, divided, inverse
from argred.schedules.stages import Let, NestShape
from argred.schedules.writer import Bindings, Writer


@dataclass(frozen=True, kw_only=True)
class FoldedColumns(VectorColumns):
    """For a narrow matrix without gaps. A vector runs on into the next layer, so any number of columns will do.

    A tile is one matrix wide, and has so many layers that it ends with a vector.
    """

    @property
    def slots(self) -> int:
        return 1

    def lay_out(self, typical: NestShape, let: Let) -> Cells:
        columns = let("columns", maximum(typical.inner, 1))
        return Cells(columns, let("depth", product(quotient(self.tuning.group_size, columns), self.width)), columns)

    def vector_length(self, length: Expr) -> Expr:
        return product(quotient(super().vector_length(length), self.width), self.width)

    def row_to_read(self, w: Writer, walk: ColumnWalk, column: Expr, width: int) -> Bindings:
        return super().row_to_read(w, walk, column, 1)

    def layer_of_lane(self, w: Writer, walk: ColumnWalk, cell: Expr, first_layer: Expr) -> Expr:
        return divided(w, "layer", cell, inverse(w, walk.cells.columns))


@dataclass(frozen=True, kw_only=True)
class ShiftedColumns(VectorColumns):
    """For elements that are shorter than a word, with any pitch and start. Vectors are cut out of aligned words.

    The last vector of a matrix's row runs on past its end. Only behind the array's last row is there no room for that.
    """

    is_aligned: ClassVar[bool] = False

    def padded(self, shape: NestShape) -> NestShape:
        return shape._replace(inner=product(ceil_div(shape.inner, self.width), self.width))

    def length_of_tile(self, w: Writer, run: RowRun, padded: NestShape, length: Expr) -> Expr:
        is_last = less(w.size("near_the_end", padded.rows - self.width - WORD_BYTES), run.first + run.number)
        return w.small("own_length", choose(is_last, w.small("but_the_last", maximum(length - 1, 0)), length))

    def has_vectors(self, w: Writer, walk: ColumnWalk) -> Expr:
        return w.let("is_quick", all_of(self.is_regular, less(walk.stride, walk.length + 1)), np.bool_)

    def row_to_read(self, w: Writer, walk: ColumnWalk, column: Expr, width: int) -> Bindings:
        at, row = super().row_to_read(w, walk, column, width), walk.run.task.rows[-1]
        return at if width > 1 else {**at, row.iname: minimum(at[row.iname], row.start + walk.inner - 1)}

    @contextmanager
    def each_result(
        self, w: Writer, walk: ColumnWalk, item: Expr, *, is_straight: bool
    ) -> Iterator[tuple[Expr, Bindings]]:
        row = walk.run.task.rows[-1]
        with (
            super().each_result(w, walk, item, is_straight=is_straight) as (r, at),
            w.when(less(at[row.iname] - row.start, walk.inner), "is_real"),
        ):
            yield r, at

    def number_of_row(self, walk: ColumnWalk, r: Expr, at: Bindings) -> Expr:
        return reduce(lambda high, row: product(high, row.length) + at[row.iname] - row.start, walk.run.task.rows, 0)
