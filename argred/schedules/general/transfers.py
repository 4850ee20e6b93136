"""How a tile reads and writes memory: in whole vectors where it can, and never under a false condition."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pymbolic.primitives as p

from argred.codegen import LaneLoad, Prefetch, VectorLoad
from argred.compat.c_vectors import WideAccess
from argred.compat.expressions import declared_dtype
from argred.compat.names import flatten
from argred.dtypes import element_type
from argred.ir.expressions import (
    Converted,
    Expr,
    all_of,
    choose,
    dependencies,
    is_true,
    less,
    negate,
    nodes,
    substitute,
    transform,
    truth,
)
from argred.schedules.general.dependence import is_in_bounds
from argred.schedules.general.places import Axes, Place, TileAxis, lane_type
from argred.schedules.general.tiles import Lockstep
from argred.schedules.general.tree import Body, index_of, name_of
from argred.schedules.writer import LANEWISE, ROLLED

_RECORD = 4  # the most elements in a record that lanes load whole
_LINE = 64  # the bytes in a line of a CPU's cache
_BYTES_AHEAD, _STEPS_AHEAD = 4096, 8  # how far a prefetch reaches, along memory and across it
_WIDE = frozenset([WideAccess()])


class Transfers(Lockstep):
    """A tile whose statements may read and write memory."""

    def let(self, name: str, value: Expr, dtype: Any, mask: Expr = True, tags: Any = ()) -> p.Variable:
        """A new variable with *value*, or with 0 where *mask* is false."""
        value = self.prepare(value if is_true(mask) else p.If(mask, _as(dtype, value), np.dtype(dtype).type(0)))
        variable = self.temporary(name, dtype, self.axes_of(value))
        self.put(variable, value, tags=tags)
        return variable

    def assign(self, target: Expr, value: Expr, mask: Expr = True, tags: Any = ()) -> None:
        """``target = value`` wherever *mask* holds."""
        held, moving = self.held.get(name_of(target)), self.axes_of(index_of(target))
        if held and not moving and (not index_of(target) or is_true(mask)):
            value = value if is_true(mask) else p.If(mask, _as(held.dtype, value), target)
            self.put(target, self.prepare(value), tags=tags)
            return
        axes = self.axes_of((target, value, mask))
        if axes:  # a repeated iteration must not see what the real one stores
            value = self.let(
                f"{name_of(target)}_new", value, element_type(self.variables.dtype(name_of(target))).key, mask, tags
            )
            if index_of(target):
                target = p.Subscript(target.aggregate, self._kept_index(target, mask))
            self.close()
        self._store(target, value, all_of(mask, held is not None or self.may_store), axes)
        self.forget(name_of(target))
        is_exact = axes and self.held[value.name].dtype == self.variables.dtype(name_of(target))
        if is_exact and is_true(mask) and isinstance(target, p.Subscript):
            self.loaded[target] = value

    def _kept_index(self, target: Expr, mask: Expr) -> tuple[Expr, ...]:
        """The index of a store, in variables of its own if it reads the array that the store changes."""
        return tuple(
            self.let("place", e, self.w.index_dtype, mask) if name_of(target) in dependencies(e) else e
            for e in index_of(target)
        )

    def _store(self, target: Expr, value: Expr, mask: Expr, axes: Axes) -> None:
        def write(is_whole: bool) -> None:
            with self.each_place(axes) as place:
                options: dict[str, Any] = {"tags": frozenset([WideAccess()])} if is_whole else {}
                if not is_true(mask):
                    options["predicates"] = frozenset([self.bind(mask, place)])
                self.w.assign(self.target_at(target, place, is_whole=is_whole), self.bind(value, place), **options)

        if (wide := self.wide_among(axes)) is None:
            write(False)
            return
        has_vectors = is_true(mask) and self._stride(target, wide) == 1
        if has_vectors:
            self.close()
            with self.w.when(wide.is_whole, "is_whole"):
                write(True)
                self.close()
        if has_vectors and is_true(wide.is_whole):
            return
        self.close()
        is_by_lane = negate(wide.is_whole) if has_vectors else self._holds_anywhere(mask, wide)
        with self.w.when(is_by_lane, "is_cut"), self.rolled():
            if not has_vectors or not self.held[value.name].has_lanes:
                write(False)
                return
            held, slot = self.held[value.name], self.each_slot(axes)
            lanes = self.w.temporary(f"{name_of(target)}_lanes", lane_type(held.dtype), (wide.width,))
            with self.each_place(axes) as place:
                self.w.assign(lanes[place.lane], held.at(place), tags=_WIDE)
            with self.w.loop("lane", wide.width, ROLLED) as lane:
                self.w.assign(self.target_at(target, slot._replace(lane=lane)), lanes[lane])

    def _holds_anywhere(self, mask: Expr, wide: TileAxis) -> Expr:
        """Is *mask* true anywhere in the tile? Where updates are rare, this one test spares one for each lane."""
        if not self.wide_among(axes := self.axes_of(mask)):
            return True
        w = self.w
        found = w.vectors("found", np.int32, (), wide.width)
        with w.loop("lane", wide.width, LANEWISE) as lane:
            w.assign(found[lane], 0, tags=_WIDE)
        with self.each_place(axes) as place:
            w.assign(found[place.lane], p.If(self.bind(mask, place), 1, found[place.lane]), tags=_WIDE)
        self.close()
        return p.Comparison(p.BitwiseOr(tuple(found[lane] for lane in range(wide.width))), "!=", 0)

    def _stride(self, place: Expr, wide: TileAxis) -> int | None:
        """How many elements of global memory lie between those of neighbouring lanes, if that is a fixed number."""
        held = self.held.get(name_of(place))
        others = tuple(map(p.Variable, dependencies(index_of(place)) - {wide.iname}))
        if not index_of(place) or wide.iname in self.axes_of(others) or (held and held.has_lanes):
            return None
        step = self.variables.stride(place, wide.iname)
        return step if type(step) is int and self.variables.is_global(name_of(place)) else None

    def prepare(self, expr: Expr) -> Expr:
        """Load what *expr* reads from memory into vectors. Those evaluate both sides of a condition."""
        if self.wide_among(self.axes_of(expr)):
            return self._hoist(expr, ())
        return transform(expr, lambda node: self.loaded.get(node) if isinstance(node, p.Subscript) else None)

    def load_ahead(self, body: Body, changing: frozenset[str]) -> None:
        """Load what the statements of *body* read, but for what depends on the names *changing*."""
        for node in (node for node in body if not node.children):
            for read in nodes(node.inputs, p.Subscript):
                is_early = (changing - {name_of(read)}).isdisjoint(dependencies(read)) and read not in self.loaded
                if is_early and self.axes_of(read) and is_in_bounds(read, self.facts, self.variables):
                    self.loaded[read] = self._load(read, True)
        self.close()

    def _hoist(self, expr: Expr, conditions: tuple[Expr, ...]) -> Expr:
        def visit(node: Expr) -> Expr | None:
            if isinstance(node, p.If):
                test = self._hoist(node.condition, conditions)
                then = self._hoist(node.then, (*conditions, truth(test)))
                return p.If(test, then, self._hoist(node.else_, (*conditions, negate(truth(test)))))
            if isinstance(node, p.LogicalAnd | p.LogicalOr):
                parts, known = [], conditions
                for child in node.children:
                    parts.append(self._hoist(child, known))
                    known = (*known, truth(parts[-1]) if isinstance(node, p.LogicalAnd) else negate(truth(parts[-1])))
                return type(node)(tuple(parts))
            return self._read(node, conditions) if isinstance(node, p.Subscript) else None

        return transform(expr, visit)

    def _read(self, read: p.Subscript, conditions: tuple[Expr, ...]) -> Expr:
        if read in self.loaded:
            return self.loaded[read]
        is_safe = not conditions or is_in_bounds(read, self.facts, self.variables)
        if is_safe and not self.wide_among(self.axes_of(read.index_tuple)):
            return read
        guard = is_safe or all_of(*conditions)
        inner = p.Subscript(read.aggregate, self._hoist(read.index_tuple, conditions))
        copy = self._load(inner, guard)
        if is_safe:
            self.loaded[read] = copy
        return copy

    def _load(self, read: p.Subscript, guard: Expr) -> Expr:
        """A variable with the value of *read*, or with 0 where *guard* is false."""
        axes = self.axes_of((read, guard))
        copy = self.temporary(f"{name_of(read)}_tile", element_type(self.variables.dtype(name_of(read))).key, axes)
        wide, place = self.wide_among(axes), self.each_slot(axes)
        is_alike = not self.wide_among(self.axes_of(guard))  # are all lanes read, or none?
        step = self._stride(read, wide) if wide and is_alike else None
        if wide and step == 1:
            self._prefetch(read, wide, place)
            with self.w.when(self.bind(guard, place), "is_read"):
                self._load_run(copy, read, wide, place)
            if not is_true(guard):
                with self.w.when(negate(self.bind(guard, place)), "is_unread"):
                    self._fill(copy, lambda _: 0)
        elif wide and step and is_true(guard) and (records := self._records(read, wide, place, step)) is not None:
            self._fill(copy, lambda at: records[step * at.lane + self.bind(read.index_tuple[-1], at)])
        elif wide and is_true(guard) and self.is_rolled and self._follows_axes(read):
            self.prefetch_rows(read, wide, place)
            self._load_by_loop(copy, read, wide, place)
        else:
            if wide and is_true(guard):
                self.prefetch_rows(read, wide, place)
            is_whole = is_alike and not self.wide_among(self.axes_of(read.index_tuple))
            element = self.bind if is_whole else self._by_lane
            self._fill(copy, lambda at: choose(self.bind(guard, at), element(read, at), 0), in_one_go=is_whole)
        return copy

    def _fill(self, copy: p.Variable, value: Callable[[Place], Expr], *, in_one_go: bool = True) -> None:
        held = self.held[copy.name]
        with self.each_place(frozenset(held.axes)) as place:
            self.w.assign(held.at(place), value(place), tags=_WIDE if in_one_go else frozenset())

    def _follows_axes(self, place: Expr) -> bool:
        """Can a loop go through the lanes of this element of memory? A vector's own lanes have no index that varies."""
        return not any(self.held[name].has_lanes for name in dependencies(place) & self.held.keys())

    def _load_run(self, copy: p.Variable, read: Expr, wide: TileAxis, slot: Place) -> None:
        is_whole = wide.is_whole
        with self.w.when(is_whole, "is_whole"):
            self._fill(copy, lambda at: self._vector_at(read, at, wide))
        if is_true(is_whole):
            return
        may_pass = self.variables.can_pass_end(read, self.written)
        room = self.variables.has_room(read, wide.width - 1) if may_pass else None
        has_room = room is not None and self.bind(room, slot, is_whole=True)
        with self.w.when(negate(is_whole), "is_cut"):
            if room is not None:
                with self.w.when(has_room, "has_room"):
                    self._load_past_end(copy, read, wide, slot)
            with self.w.when(room is None or negate(has_room), "is_at_end"):
                self._load_by_loop(copy, read, wide, slot)

    def _load_past_end(self, copy: p.Variable, read: Expr, wide: TileAxis, slot: Place) -> None:
        """Load a whole vector, and put the last element of the loop into the lanes that lie past it."""
        held = self.held[copy.name]
        last = self.w.let("last", self.bind(read, slot._replace(lane=wide.width - 1)), lane_type(held.dtype))
        self._fill(copy, lambda at: self._vector_at(read, at, wide))
        self._fill(copy, lambda at: p.If(less(Converted(self.w.index_dtype, at.lane), wide.left), held.at(at), last))

    def _load_by_loop(self, copy: p.Variable, read: Expr, wide: TileAxis, slot: Place) -> None:
        """Load lane by lane in a real loop, which compiles in a fraction of the time."""
        lanes = self.w.temporary(f"{name_of(read)}_lanes", lane_type(self.held[copy.name].dtype), (wide.width,))
        with self.w.loop("lane", wide.width, ROLLED) as lane:
            self.w.assign(lanes[lane], self.bind(read, slot._replace(lane=lane)))
        self._fill(
            copy, lambda at: self.vector_from(lanes[0], wide.width, declared_dtype(self.w.temporaries[lanes.name]))
        )

    def _by_lane(self, read: Expr, place: Place) -> Expr:
        name, element = name_of(read), self.bind(read, place)
        stored = self.variables.dtype(name)
        if stored.itemsize < 4 or not self.variables.is_global(name) or name in self.held:
            return element
        return self.w.function(LaneLoad(f"argred_load_{stored.name}"))(element)

    def _vector_at(self, read: p.Subscript, place: Place, wide: TileAxis, skip: Expr = 0) -> Expr:
        """A load of the elements that follow the first lane's in memory, from *skip* further along its last axis."""
        first = self.bind(read, place._replace(lane=0), is_whole=True)
        moved = first.aggregate[(*first.index_tuple[:-1], flatten(first.index_tuple[-1] + skip))]
        return self.vector_from(moved, wide.width, self.variables.dtype(name_of(read)))

    def vector_from(self, first: Expr, width: int, stored: np.dtype) -> Expr:
        """A load of so many elements of the type *stored*, from the kernel's element *first* on."""
        return self.w.function(VectorLoad(f"argred_load_{stored.name}x{width}", width=width))(first)

    def _records(self, read: p.Subscript, wide: TileAxis, place: Place, size: int) -> Expr | None:
        """If the lanes read short records that follow each other, an array with all of those.

        A compiler makes whole loads and a few shuffles of that.
        """
        array = self.variables[name_of(read)]
        if not 1 < size <= _RECORD or wide.left is not None or not array.shape or array.shape[-1] != size:
            return None
        if array.dim_tags[-1].stride != 1 or self.axes_of(read.index_tuple[-1]) or name_of(read) in self.held:
            return None
        w, start = self.w, read.aggregate[(*read.index_tuple[:-1], 0)]
        self._prefetch(start, wide, place, size, self.bind(read.index_tuple[-1], place))
        records = w.temporary(
            f"{array.name}_records", element_type(self.variables.dtype(array.name)).lane, (size * wide.width,)
        )
        with w.loop("vector", size, "unr_hint") as vector, w.loop("lane", wide.width, LANEWISE) as lane:
            value = self._vector_at(start, place, wide, vector * wide.width)
            w.assign(records[vector * wide.width + lane], value, tags=_WIDE)
        return records

    def _prefetch(self, read: p.Subscript, wide: TileAxis, place: Place, vectors: int = 1, which: Expr = 0) -> None:
        """Ask for one of the so many *vectors* that *read* will load a few steps of the streaming loop later."""
        loop, name = self.stream, name_of(read)
        if loop is None or name in self.held or not self.variables.stride(read, loop.iname):
            return
        size = self.variables.dtype(name).itemsize
        ahead = _BYTES_AHEAD // (size * vectors) if loop.iname == wide.iname else _STEPS_AHEAD
        later = self.bind(substitute(read, {loop.iname: loop.variable + ahead}), place._replace(lane=0), is_whole=True)
        *outer, start = later.index_tuple
        self._ask_for(later.aggregate[(*outer, start + which * wide.width)], wide.width)

    def prefetch_rows(self, read: p.Subscript, wide: TileAxis, place: Place) -> None:
        """Where the lanes hold short rows that follow each other, ask for a later tile of those.

        That has a vector's worth of memory for each element of a row, so each read of an element asks for one.
        """
        name, index = name_of(read), read.index_tuple
        axes = [k for k, e in enumerate(index) if wide.iname in dependencies(e)]
        if name not in self.rows_ahead or len(axes) != 1 or not self._follows_axes(read):
            return
        ahead = substitute(read, {wide.iname: p.Variable(wide.iname) + self.rows_ahead[name]})
        index = self.bind(ahead, place._replace(lane=0), is_whole=True).index_tuple
        index = (*index[: axes[0] + 1], *(flatten(e * wide.width) for e in index[axes[0] + 1 :]))
        self._ask_for(read.aggregate[index], wide.width)

    def _ask_for(self, first: p.Subscript, count: int) -> None:
        size, (*outer, start) = self.variables.dtype(name_of(first)).itemsize, first.index_tuple
        with self.w.loop("line", max(size * count // _LINE, 1), "unr_hint") as line:
            place = first.aggregate[(*outer, flatten(start + line * (_LINE // size)))]
            self.w.let("asked", self.w.function(Prefetch("argred_prefetch"))(place), np.uint32)


def _as(dtype: Any, value: Expr) -> Expr:
    """*value* in the type that an assignment would give it."""
    return value if isinstance(value, np.generic) and value.dtype == dtype else Converted(dtype, value)
