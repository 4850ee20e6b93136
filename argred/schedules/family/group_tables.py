"""What the tables of groups share on a CPU and on a GPU. An id that names no group is left out before it is used."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np

from argred.ir.expressions import Expr, all_of, cast, choose, less, minimum, negate
from argred.ordering import Candidate
from argred.schedules.family.base import RowWriter
from argred.schedules.writer import ROLLED, Bindings

LONGEST_PART = 1 << 30  # so that an offset has 32 bits


class Tables(ABC):
    """Writes the stages. The tables lie in the array ``held``, ``pitch`` entries apart."""

    def __init__(self, w: RowWriter, id_dtype: np.dtype) -> None:
        self.w, self.problem, self.id_dtype = w, w.problem, id_dtype
        self.n_groups, self.parts, self.pitch = w.scalar("n_groups"), w.scalar("parts"), w.scalar("pitch")
        self.held, self.no_candidate = w.array("held", np.int32), w.scalar("no_candidate", np.int32)
        self.at: Bindings = {span.iname: 0 for span in w.ranges}

    @abstractmethod
    def fill(self) -> None:
        """Clear the tables, and put each part's best into its own."""

    @abstractmethod
    def merge(self) -> None:
        """Store the best of all tables for each group."""

    def table_of(self, part: Expr) -> Expr:
        """The first entry of a part's table. On a CPU, the spare one stands before it."""
        return part * self.pitch + int(not self.w.config.is_gpu)

    def id_at(self, position: Expr) -> Expr:
        return self.w.let("id", self.w.element("ids", self.id_dtype, position), np.int64)

    def is_group(self, number: Expr) -> Expr:
        return less(cast(number, np.uint64), cast(self.n_groups, np.uint64))

    def group_of(self, position: Expr) -> tuple[Expr, Expr]:
        """The group of the element at *position*, and the condition that it has one."""
        w, number = self.w, self.id_at(position)
        is_beyond = negate(self.is_group(number) if self.id_dtype.kind == "u" else less(number, self.n_groups))
        w.assign(number, choose(all_of(is_beyond, w.flag("catches_strays")), self.n_groups - 1, number))
        return number, self.is_group(number)

    def store(self, number: Expr, best: Candidate) -> None:
        w = self.w
        if w.may_skip:
            looks = all_of(negate(best.found), less(self.no_candidate, -1))
            with w.loop("part", choose(looks, self.parts, 0), ROLLED) as part:
                w.assign(best.indices[0], minimum(best.indices[0], self.held[self.table_of(part) + number]))
        w.store(self.at, number, best)
