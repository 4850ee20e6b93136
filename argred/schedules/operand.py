"""Evaluate a reduction's operand at several places at once."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import loopy as lp
import numpy as np
import pymbolic.primitives as p
from loopy import Reduction

from argred.codegen import LaneLoad, VectorLoad
from argred.compat.expressions import declared_dtype
from argred.dtypes import element_type
from argred.ir.expressions import Converted, Expr, dependencies, is_true, minimum, nodes, transform
from argred.ir.ranges import Box
from argred.schedules.arithmetic import ceil_div, evaluate, is_known, product
from argred.schedules.problem import Problem
from argred.schedules.writer import LANEWISE, ROLLED, Bindings, Writer, item


@dataclass(frozen=True)
class Axis:
    """One axis of a tile: *count* values of an iname, each the first of *width* consecutive ones that fill a vector."""

    iname: str
    count: int
    start: Callable[[Expr], Expr]
    width: int = 1
    aligned: bool = False


@dataclass(frozen=True)
class _TilePoint:
    """One element of a tile: its index along each axis, and its lane."""

    slots: dict[Axis, Expr]
    lane: tuple[Expr, ...]


@dataclass(frozen=True)
class TileArray:
    """An array that holds a sub-expression for the axes that it depends on."""

    array: Expr
    axes: tuple[Axis, ...]
    stands_for: np.dtype | None = None  # the sub-expression's type, if the array has another

    def at(self, place: _TilePoint) -> Expr:
        has_lanes = any(axis.width > 1 for axis in self.axes)
        return item(self.array, *(place.slots[axis] for axis in self.axes), *(place.lane if has_lanes else ()))

    def read(self, place: _TilePoint) -> Expr:
        return self.at(place) if self.stands_for is None else Converted(self.stands_for, self.at(place))


class Tile:
    """The operand on the product of *axes*, of which at most one has lanes.

    Before::

        sum(k, (x[i, k] - c[j, k])**2)

    After, for two values of ``j`` and lanes along ``i``::

        total[0:2, :] = 0
        for k
            xs[:] = x[i:i+16, k]
            cs[0:2] = c[j:j+2, k]
            total[0:2, :] += (xs[:] - cs[0:2])**2
        end
    """

    def __init__(self, w: Writer, problem: Problem, at: Bindings, axes: Sequence[Axis], terms: int = 1) -> None:
        self.w, self.problem, self.at, self.axes = w, problem, at, tuple(axes)
        self.term_tag = f"unr_hint.{terms}" if terms > 1 else None
        # Aligned vectors are a GPU's, which loads them whole but computes lane by lane.
        self.lane_tag = "unr" if any(axis.aligned for axis in axes) else LANEWISE
        self.stored: dict[Expr, TileArray] = {}
        self.type_of = problem.type_of
        self.starts = {axis: w.temporary(f"{axis.iname}_start", w.index_dtype, (axis.count,)) for axis in axes}
        for axis, starts in self.starts.items():
            with w.loop(f"{axis.iname}_slot", axis.count, "unr_hint") as slot:
                w.assign(starts[slot], axis.start(slot))
        # loopy would divide with a test of the sign. A vector never crosses a block.
        self.splits: dict[Expr, tuple[Axis, Expr]] = {}
        for number, lane in dict.fromkeys((s.index_tuple[0], s.index_tuple[-1]) for s in problem.blocked_streams):
            axis, size = self._axes_of(number)[0], number.denominator
            blocks, lanes = (w.temporary(name, w.index_dtype, (axis.count,)) for name in ("block", "block_lane"))
            self.splits |= {number: (axis, blocks), lane: (axis, lanes)}
            with w.loop(f"{axis.iname}_slot", axis.count, "unr_hint") as slot:
                w.assign(blocks[slot], self.starts[axis][slot] >> (size.bit_length() - 1))
                w.assign(lanes[slot], p.BitwiseAnd((self.starts[axis][slot], size - 1)))

    def evaluate(self, dtype: Any, flag_dtype: Any, *, as_vectors: bool) -> tuple[Expr, Expr | None]:
        """Arrays of the values, and of flags that are 0 where the mask is false (*None* without a mask)."""
        w, operand = self.w, self.problem.site.operand
        for node in self.problem.sums:
            self._accumulate(node)
        value, found = self._load((operand.value, operand.found), self.at)

        def declare(name: str, dtype: Any) -> TileArray:
            if as_vectors:
                return self._declare(name, dtype, self.axes)
            shape = (*(axis.count for axis in self.axes), *(axis.width for axis in self.axes if axis.width > 1))
            return TileArray(w.temporary(name, dtype, shape), self.axes)

        known = self.stored.get(value)
        held = known and (known.axes, declared_dtype(w.temporaries[known.array.name]))
        is_ready = as_vectors and held == (self.axes, dtype)
        values = known if known is not None and is_ready else declare("values", dtype)
        flags = None if is_true(found) else declare("is_candidate", flag_dtype)
        if flags or not is_ready:
            with self._each(self.axes, self.lane_tag) as place:
                if not is_ready:
                    # The operand wraps around in its own type, however wide the lanes are.
                    own = self.problem.dtypes.value
                    exact = value if own == dtype else Converted(own, value)
                    w.assign(values.at(place), known.at(place) if known else self._bind(exact, place, self.at))
                if flags:
                    w.assign(flags.at(place), p.If(self._bind(found, place, self.at), 1, 0))
        return values.array, flags and flags.array

    def _declare(self, name: str, dtype: Any, axes: tuple[Axis, ...]) -> TileArray:
        width = max((axis.width for axis in axes), default=1)
        held = element_type(dtype).lane
        array = self.w.vectors(name, held, tuple(axis.count for axis in axes), width)
        return TileArray(array, axes, None if held == dtype else dtype)

    def _axes_of(self, expr: Expr) -> tuple[Axis, ...]:
        return tuple(axis for axis in self.axes if axis.iname in dependencies(expr))

    @contextmanager
    def _each_vector(self, axes: Sequence[Axis]) -> Iterator[_TilePoint]:
        with ExitStack() as loops:
            slots = {a: loops.enter_context(self.w.loop(f"{a.iname}_slot", a.count, "unr_hint")) for a in axes}
            yield _TilePoint(slots, ())

    @contextmanager
    def _each(self, axes: Sequence[Axis], tag: str) -> Iterator[_TilePoint]:
        with self._each_vector(axes) as point, self.w.lanes(max((a.width for a in axes), default=1), tag) as lane:
            yield _TilePoint(point.slots, lane)

    def _bind(self, expr: Expr, place: _TilePoint, at: Bindings) -> Expr:
        bindings = dict(at)
        for axis, slot in place.slots.items():
            lane = place.lane[0] if axis.width > 1 and place.lane else 0
            bindings[axis.iname] = self.starts[axis][slot] + lane

        def replace(node: Expr, is_index: bool = False) -> Expr | None:
            if isinstance(node, p.ExpressionNode) and node in self.stored:
                return self.stored[node].read(place)
            if isinstance(node, p.FloorDiv | p.Remainder) and node in self.splits:
                axis, array = self.splits[node]
                return array[place.slots[axis]]
            if isinstance(node, p.Subscript):
                return p.Subscript(transform(node.aggregate, replace), transform(node.index, in_index))
            value = bindings.get(node.name) if isinstance(node, p.Variable) else None
            # Beside a float, the start and the lane would each become a float before they are added.
            return Converted(self.w.index_dtype, value) if isinstance(value, p.Sum) and not is_index else value

        def in_index(node: Expr) -> Expr | None:
            return replace(node, is_index=True)

        return transform(expr, replace)

    def _load(self, expr: Expr, at: Bindings) -> Expr:
        """Read the arrays of *expr*, outside of its sums, into private memory."""
        outside = transform(expr, lambda node: 0 if isinstance(node, Reduction) else None)
        for subscript in dict.fromkeys(nodes(outside, p.Subscript)):
            if subscript not in self.problem.hoistable:
                continue
            self.stored.pop(subscript, None)
            axes = self._axes_of(subscript)
            stored = self.problem.element_dtype(subscript)
            target = self._declare(f"{subscript.aggregate.name}_tile", stored, axes)
            wide = next((a for a in axes if a.width > 1 and self._is_vector(subscript, a)), None)
            with self._each(axes, "vec" if wide else self.lane_tag) as place:
                value = self._bind(subscript, _TilePoint(place.slots, ()) if wide else place, at)
                if wide:
                    name = f"argred_load{'_aligned' * wide.aligned}_{stored.name}x{wide.width}"
                    value = self.w.function(VectorLoad(name, width=wide.width, aligned=wide.aligned))(value)
                elif self._would_gather(subscript):
                    value = self.w.function(LaneLoad(f"argred_load_{stored.name}"))(value)
                self.w.assign(target.at(place), value)
            self.stored[subscript] = target
        return expr

    def _is_vector(self, subscript: p.Subscript, axis: Axis) -> bool:
        return self.problem.is_contiguous(subscript, axis.iname)

    def _would_gather(self, subscript: p.Subscript) -> bool:
        return False

    @contextmanager
    def _each_term(self, node: Reduction, box: Box) -> Iterator[Bindings]:
        """A loop over the terms of a sum, in whose body the term's arrays are loaded."""
        count = evaluate(product(*(span.length for span in box.ranges)), {})
        with self.w.loop("term", count, "unr_hint" if is_known(count) and count <= 16 else self.term_tag) as term:
            at = self.w.point(box.ranges, term, self.at)
            self._load(node.expr, at)
            yield at

    def _accumulate(self, node: Reduction) -> None:
        w, box = self.w, self.problem.box_of_sum(node)
        assert box is not None
        dtype = self.type_of(node).numpy_dtype
        total = self._declare("total", dtype, self._axes_of(node))
        with self._each(total.axes, "vec") as place:
            w.assign(total.at(place), 0)
        outside = dict(self.stored)
        with self._each_term(node, box) as at:
            scalars = self._scalars_in_vector_term(node.expr, dtype) if any(a.width > 1 for a in total.axes) else None
            for scalar in scalars or ():
                target = self._declare("scalar", dtype, self._axes_of(scalar))
                with self._each(target.axes, self.lane_tag) as place:
                    w.assign(target.at(place), self._bind(scalar, place, at))
                self.stored[scalar] = target
            with self._each(total.axes, self.lane_tag if scalars is None else "vec") as place:
                addend = self._bind(node.expr, place, at)
                w.assign(total.at(place), total.at(place) + (addend if scalars is None else _without_squares(addend)))
        self.stored = {**outside, node: total}

    def _scalars_in_vector_term(self, expr: Expr, dtype: np.dtype) -> list[Expr] | None:
        """The parts of *expr* that are the same in all lanes, or *None* if loopy cannot vectorise the rest."""
        if p.is_constant(expr):
            return [] if type(expr) in (int, float) else None
        if dtype not in (np.float32, np.float64) or self.type_of(expr).numpy_dtype != dtype:
            return None
        if expr in self.stored:
            return []
        if all(axis.width == 1 for axis in self._axes_of(expr)):
            return [expr]
        if isinstance(expr, p.Power) and expr.exponent == 2:
            return self._scalars_in_vector_term(expr.base, dtype)
        if not isinstance(expr, p.Sum | p.Product):
            return None
        parts: list[Any] = [self._scalars_in_vector_term(child, dtype) for child in expr.children]
        return None if None in parts else list(dict.fromkeys(scalar for part in parts for scalar in part))


class CpuTile(Tile):
    """A tile that reads scattered lanes one by one."""

    def _would_gather(self, subscript: p.Subscript) -> bool:
        """Would LLVM gather this read? It must differ in every step, as no compiler can move a :class:`LaneLoad`."""
        array = self.problem.kernel.arg_dict.get(subscript.aggregate.name)
        is_global = getattr(array, "address_space", None) == lp.AddressSpace.GLOBAL and isinstance(array, lp.ArrayArg)
        is_streamed = self._axes_of(subscript) == self.axes and not self.problem.sums
        return is_global and is_streamed and self.problem.element_dtype(subscript).itemsize >= 4


class StagedTile(Tile):
    """A tile whose sums read through local memory. All work-items of the group must evaluate it.

    The group is a square of *side* by *side* work-items, and *seats* gives this one's place along each
    axis. Those with the same place along an axis need the same elements, so each fetches one term of
    them for all.
    """

    def __init__(self, *args: Any, side: int, seats: Sequence[Expr]) -> None:
        super().__init__(*args)
        self.side, self.seats = side, dict(zip(self.axes, seats, strict=True))

    @contextmanager
    def _each_term(self, node: Reduction, box: Box) -> Iterator[Bindings]:
        w, side = self.w, self.side
        count = w.size("terms", product(*(span.length for span in box.ranges)))
        reads = [s for s in dict.fromkeys(nodes(node.expr, p.Subscript)) if s in self.problem.hoistable]
        staged = [read for read in reads if len(self._axes_of(read)) == 1]
        with w.loop("batch", ceil_div(count, side), ROLLED) as batch:
            first = w.size("first_term", batch * side)
            for read in staged:  # all loads start before the first is needed
                self._load(read, w.point(box.ranges, minimum(first + self._my_term(read), count - 1), self.at))
            shared = {read: self._share(read) for read in staged}
            with w.loop("term", minimum(count - first, side), self.term_tag) as term:
                for read, element in shared.items():
                    with self._each(self.stored[read].axes, "vec") as place:
                        w.assign(self.stored[read].at(place), element(term, place))
                at = w.point(box.ranges, first + term, self.at)
                self._load(tuple(read for read in reads if read not in shared), at)
                yield at

    def _my_term(self, read: p.Subscript) -> Expr:
        return next(seat for axis, seat in self.seats.items() if axis not in self._axes_of(read))

    def _share(self, read: p.Subscript) -> Callable[[Expr, _TilePoint], Expr]:
        """Put this work-item's term of *read* into local memory. The result names any term's element there."""
        w, (axis,) = self.w, self._axes_of(read)

        def arranged(term: Expr, slot: Expr, seat: Expr) -> tuple[Expr, ...]:
            # Neighbouring work-items differ in their place along the axis with lanes, and must differ in their bank.
            return (term, slot, seat) if axis.width > 1 else (slot, seat, term)

        dtype, shape = element_type(self.problem.element_dtype(read)).lane, arranged(self.side, axis.count, self.side)
        shared = w.vectors(
            f"{read.aggregate.name}_shared", dtype, shape, axis.width, address_space=lp.AddressSpace.LOCAL
        )

        def element(term: Expr, place: _TilePoint) -> Expr:
            return item(shared, *arranged(term, place.slots[axis], self.seats[axis]), *place.lane)

        with self._each((axis,), "vec") as place:
            w.assign(element(self._my_term(read), place), self.stored[read].at(place))
        return element


def _without_squares(expr: Expr) -> Expr:
    return transform(expr, lambda e: p.Product((_without_squares(e.base),) * 2) if isinstance(e, p.Power) else None)
