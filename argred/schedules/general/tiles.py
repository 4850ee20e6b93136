"""Write a tree's statements for a tile: several iterations of some of its loops at once, in lanes and in slots.

All iterations of a tile go through each statement together. A variable becomes an array with an axis for each of the
tile's loops that it depends on, and a branch that depends on one becomes a mask. Where a loop ends inside a tile, the
places past its end repeat an iteration of the same tile, and so store what that one stores.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pymbolic.primitives as p

from argred.compat.c_vectors import WideAccess
from argred.compat.names import flatten
from argred.ir.expressions import (
    Converted,
    Expr,
    dependencies,
    less,
    maximum,
    minimum,
    transform,
    truth,
)
from argred.schedules.general.places import Axes, Held, Place, TileAxis, far, lane_type
from argred.schedules.general.tree import Loop, Variables, name_of
from argred.schedules.writer import LANEWISE, ROLLED, Writer


@dataclass
class Lockstep:
    """The state of the writing: the open axes, where each variable is, and what holds at this point."""

    w: Writer
    variables: Variables
    axes: dict[str, TileAxis] = field(default_factory=dict)
    held: dict[str, Held] = field(default_factory=dict)
    at: dict[str, Expr] = field(default_factory=dict)  # the inames of the other loops
    facts: tuple[Expr, ...] = ()
    stream: Loop | None = None  # the loop ahead of which whole vectors are asked for
    #: For arrays whose short rows go into the lanes, how many rows ahead to ask for memory.
    rows_ahead: Mapping[str, int] = field(default_factory=dict)
    written: frozenset[str] = frozenset()  # by the launch
    loaded: dict[Expr, Expr] = field(default_factory=dict)
    #: The condition for a store into the kernel's own arrays.
    may_store: Expr = True
    is_rolled: bool = False
    _open: list[tuple[str, Expr, ExitStack]] = field(default_factory=list)

    def open(self, axis: TileAxis) -> None:
        """Start a step of a loop that has several places in the tile."""
        self.axes[axis.iname], w = axis, self.w
        if axis.left is None or axis.slots == 1:
            return
        starts, place = (
            w.temporary(f"{axis.iname}_start", w.index_dtype, (axis.slots,)),
            self.each_slot(frozenset([axis.iname])),
        )
        offset = axis.offset(place)
        # The values between a GPU's slots belong to other work-items.
        moved = (
            maximum(minimum(offset, axis.left - axis.width), 0)
            if axis.width > 1
            else p.If(less(offset, axis.left), offset, 0)
        )
        w.assign(starts[place.slots[axis.iname]], axis.first + moved)
        self.close()
        self.axes[axis.iname] = replace(axis, starts=starts)

    def axes_of(self, expr: Expr) -> Axes:
        names = {name.lstrip("@") for name in dependencies(expr)}
        return frozenset(names & self.axes.keys()).union(*(self.held[name].axes for name in names & self.held.keys()))

    def wide_among(self, axes: Iterable[str]) -> TileAxis | None:
        return next((self.axes[name] for name in axes if self.axes[name].width > 1), None)

    def hold(self, name: str, dtype: np.dtype, axes: Axes, shape: tuple[Expr, ...] = (), **options: Any) -> Held:
        """Declare a temporary with a copy for each place along *axes*. *before* and *after* give further axes."""
        (before, leading), (after, trailing) = options.pop("before", ((), ())), options.pop("after", ((), ()))
        order = tuple(name for name in self.axes if name in axes)
        slotted, wide = tuple(name for name in order if self.axes[name].slots > 1), self.wide_among(order)
        slots = tuple(self.axes[name].slots for name in slotted)
        if wide:
            array = self.w.vectors(name, lane_type(dtype), (*leading, *shape, *slots), wide.width, **options)
        else:
            inner = (*shape, *slots, *trailing) if trailing else (*slots, *shape)
            array = self.w.temporary(name, dtype, (*leading, *inner), **options)
        return Held(array, dtype, order, slotted, frozenset(self.axes), wide is not None, before, after)

    def temporary(self, name: str, dtype: Any, axes: Axes) -> p.Variable:
        """A new variable of the tree."""
        variable = p.Variable(self.variables.fresh_name(name))
        self.held[variable.name] = self.hold(name, np.dtype(dtype), axes)
        return variable

    def each_slot(self, axes: Axes) -> Place:
        """Be in a loop over the slots of each of the *axes*, and no other. Statements in a row share those loops."""
        wanted = [name for name, axis in self.axes.items() if name in axes and axis.slots > 1]
        while [name for name, _, _ in self._open] != wanted[: len(self._open)]:
            self._open.pop()[2].close()
        for name in wanted[len(self._open) :]:
            stack = ExitStack()
            slot = stack.enter_context(
                self.w.loop(f"{name}_slot", self.axes[name].slots, ROLLED if self.is_rolled else "unr_hint")
            )
            self._open.append((name, slot, stack))
        return Place({name: slot for name, slot, _ in self._open})

    def close(self) -> None:
        """Leave the loops over slots."""
        self.each_slot(frozenset())

    @contextmanager
    def rolled(self) -> Iterator[None]:
        """Keep the loops over slots as loops. Statements that go lane by lane would take long to compile."""
        self.close()
        saved, self.is_rolled = self.is_rolled, True
        yield
        self.close()
        self.is_rolled = saved

    @contextmanager
    def each_place(self, axes: Axes) -> Iterator[Place]:
        place, wide = self.each_slot(axes), self.wide_among(axes)
        with self.w.loop("lane", wide.width if wide else 1, LANEWISE) as lane:
            yield place._replace(lane=lane)

    @contextmanager
    def block(self, *facts: Expr, stream: Loop | None = None) -> Iterator[None]:
        """The body of a loop or of a branch. The loops over slots must be closed before either starts."""
        saved = self.facts, self.stream
        self.facts, self.stream, self.loaded = (*self.facts, *facts), stream, {}
        yield
        self.close()
        (self.facts, self.stream), self.loaded = saved, {}

    def bind(self, expr: Expr, place: Place | None = None, *, is_whole: bool = False) -> Expr:
        """An expression of the tree as one of the kernel, at a *place*."""
        here = place or Place({})

        def visit(node: Expr, is_index: bool = False) -> Expr | None:
            if isinstance(node, p.Subscript):
                index = tuple(flatten(transform(e, lambda inner: visit(inner, True))) for e in node.index_tuple)
                held = self.held.get(name_of(node))
                if not held and name_of(node) in self.variables.temporaries:
                    index = (*map(far, index[:-1]), *index[-1:])
                return held.read(here, index) if held else p.Subscript(node.aggregate, index)
            if not isinstance(node, p.Variable):
                return None
            if node.name in self.held:
                held = self.held[node.name]
                # loopy takes a lane in a subscript for something affine, and fails on it.
                return Converted(held.dtype, held.at(here)) if is_index and held.has_lanes else held.read(here)
            if node.name.startswith("@"):
                return self.axes[node.name[1:]].is_real(here, self.w.index_dtype)
            axis = self.axes.get(node.name)
            value = axis.value(here, is_whole=is_whole) if axis else self.at.get(node.name, node)
            # A number or a sum would take its type from the expression around it.
            return value if is_index or isinstance(value, p.Variable) else Converted(self.w.index_dtype, value)

        return transform(expr, visit)

    def target_at(self, target: Expr, place: Place, *, is_whole: bool = False) -> Expr:
        bound = self.bind(target, place, is_whole=is_whole)
        return bound.child if isinstance(bound, Converted) else bound

    def put(self, target: Expr, value: Expr, axes: Axes = frozenset(), tags: Any = ()) -> None:
        """Assign a prepared *value* to a held variable, for each of its places and those along *axes*."""
        held = self.held[name_of(target)]
        value = p.If(truth(value), 1, 0) if held.has_lanes and held.dtype.kind == "b" else value
        with self.each_place(axes.union(held.axes)) as place:
            options = {"tags": frozenset([WideAccess(), *tags])} if held.has_lanes else {}
            self.w.assign(self.target_at(target, place), self.bind(value, place), **options)
        self.forget(name_of(target))

    def forget(self, name: str) -> None:
        self.loaded = {read: copy for read, copy in self.loaded.items() if name not in dependencies(read)}
