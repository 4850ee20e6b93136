"""The places of a tile, and where a variable keeps its value for each of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pymbolic.primitives as p

from argred.compat.names import flatten
from argred.dtypes import element_type
from argred.ir.expressions import (
    Converted,
    Expr,
    all_of,
    minimum,
)
from argred.schedules.writer import item

Axes = frozenset[str]


def lane_type(dtype: np.dtype) -> np.dtype:
    """The type of the lanes that hold *dtype*. A truth is as wide as most comparisons that make or use it."""
    return np.dtype(np.int32) if dtype.kind == "b" else element_type(dtype).lane


def far(index: Expr) -> Expr:
    """An index along an outer axis of a global temporary, which may be longer than any array of the user's."""
    return index if type(index) is int else Converted(np.dtype(np.int64), index)


class Place(NamedTuple):
    """One element of a tile: its slot along each axis that has several, and its lane."""

    slots: dict[str, Expr]
    lane: Expr = 0


@dataclass(frozen=True)
class TileAxis:
    """*slots* runs of *width* consecutive values of an iname, *step* apart from *first* on.

    If the loop may end among them, *left* is the number of its values from *first* on, which is at least 1.
    A vector that would reach past the end moves back as far as the tile allows.
    """

    iname: str
    slots: int
    width: int
    first: Expr
    step: Expr
    left: Expr | None
    starts: Expr = None  # then this array has the first value of each slot
    fills_vector: bool = False  # is *left* known to be at least *width*?

    @property
    def flag(self) -> p.Variable:
        """Stands for the condition that a place is no repetition."""
        return p.Variable(f"@{self.iname}")

    def offset(self, place: Place) -> Expr:
        """How far from *first* a slot starts if nothing moves it."""
        return flatten(place.slots.get(self.iname, 0) * self.step)

    def start(self, place: Place) -> Expr:
        if self.starts is None:
            return flatten(self.first + self.offset(place))
        return self.starts[place.slots[self.iname]]

    @property
    def is_whole(self) -> Expr:
        """Do the vectors end within the loop?"""
        return self.left is None or self.fills_vector or p.Comparison(self.left, ">=", self.width)

    def value(self, place: Place, *, is_whole: bool = False) -> Expr:
        if self.width == 1:
            return self.start(place)
        if is_whole or self.left is None or self.fills_vector:
            return flatten(self.start(place) + place.lane)
        return self.start(place) + minimum(place.lane, self.left - 1)

    def is_real(self, place: Place, dtype: np.dtype) -> Expr:
        if self.width == 1:
            return p.Comparison(self.offset(place), "<", self.left)
        offset = Converted(dtype, flatten(self.start(place) - self.first + place.lane))
        return all_of(p.Comparison(offset, "<", self.left), self.slots == 1 or offset.ge(self.offset(place)))


@dataclass(frozen=True)
class Held:
    """Where a variable of the tree is: in *array*, with a copy for each place along *axes*.

    It was declared inside the axes *scope*. In global memory, *before* and *after* pick this worker's part.
    """

    array: Expr
    dtype: np.dtype
    axes: tuple[str, ...]
    slotted: tuple[str, ...]  # those of the axes that have several slots
    scope: Axes
    has_lanes: bool
    before: tuple[Expr, ...] = ()
    after: tuple[Expr, ...] = ()

    def at(self, place: Place, index: Sequence[Expr] = ()) -> Expr:
        slots = [place.slots.get(axis, 0) for axis in self.slotted]
        if self.has_lanes:
            return item(self.array, *map(far, self.before), *index, *slots, place.lane)
        # Lanes may go along the array's own axes, which then have to be the last.
        inner = (*index, *slots, *self.after) if self.after else (*slots, *index)
        return item(self.array, *map(far, self.before), *inner)

    def read(self, place: Place, index: Sequence[Expr] = ()) -> Expr:
        element = self.at(place, index)
        return Converted(self.dtype, element) if self.has_lanes and self.dtype.kind == "b" else element
