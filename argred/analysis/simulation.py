"""Walk through a device kernel for some threads, and report each access with its addresses."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import loopy as lp
import numpy as np
import pymbolic.primitives as p
from loopy import LinearSubscript

from argred.analysis import values as v
from argred.analysis.counting import Request, Site, Tally
from argred.analysis.evaluation import Evaluator
from argred.analysis.program import (
    Function,
    Launch,
    Loop,
    Program,
    Stage,
    Statement,
    offset_of,
    passed_to,
    space_of,
    statements_in,
)
from argred.analysis.values import Lanes, PeriodNeededError, Stretch, Value
from argred.analysis.variables import Key, Variables
from argred.compat.names import SubArrayRef, VectorArrayDimTag, get_start_subscript_from_sar
from argred.errors import ArgredError
from argred.ir.expressions import Expr, dependencies, is_true

_MOST_STATEMENTS = 200_000


class _Array(NamedTuple):
    """What a name stands for. In a callee, that may be a part of the caller's array."""

    root: Any  # the declaration
    key: Hashable
    start: Value


class Simulation(Evaluator):
    def __init__(
        self,
        program: Program,
        tally: Tally,
        sizes: Mapping[str, Any],
        group: Sequence[int],
        items: Sequence[np.ndarray],
    ) -> None:
        super().__init__(len(items[0]))
        self.program, self.tally, self.group, self.items = program, tally, group, items
        self.variables, self.statements = Variables(self.unknown), 0
        self.function, self.scalars = program.main, {name: self.constant(size) for name, size in sizes.items()}
        self.views: dict[str, _Array] = {}
        self.calls: tuple[str, ...] = ()
        self.is_endless = False  # inside a loop whose length depends on data?

    def run(self, stage: Stage) -> None:
        self.stage = stage.name
        self._enter(stage.body, Lanes(self.everyone, self.everyone))

    def _enter(self, body: list[Any], lanes: Lanes) -> None:
        for name, (is_group, axis, first) in self.function.axes.items():
            self.scalars[name] = self.value(first, lanes).shifted(self.group[axis] if is_group else self.items[axis])
        self._block(body, lanes)

    def _block(self, body: list[Any], lanes: Lanes) -> None:
        for node in body:
            if isinstance(node, Launch):
                self._block(node.body, lanes)
                continue
            inside = lanes if is_true(node.guard) else lanes.where(self.truth(node.guard, lanes))
            if inside.possible.any():
                (self._loop if isinstance(node, Loop) else self._statement)(node, inside)

    def _loop(self, loop: Loop, lanes: Lanes) -> None:
        first = self.value(loop.first, lanes)
        count = v.frozen(self.value(loop.last, lanes).plus(first, -1).shifted(1), lanes.possible)

        def iteration(number: Value) -> None:
            inside = lanes.where(v.compare("<", number, count, lanes.possible))
            self.scalars[loop.iname] = first.plus(number)
            if inside.possible.any():
                self._block(loop.body, inside)

        if count.known[lanes.possible].all():
            self._iterate(iteration, self.constant(0), int(count.base[lanes.possible].max()))
            return
        # Any number of iterations, about which nothing is known.
        was_endless, self.is_endless = self.is_endless, True
        for name in {name for s in statements_in(loop.body) for name in s.insn.assignee_var_names()}:
            self.variables.forget(self._array(name).key, lanes.possible)
        iteration(self.unknown)
        self.is_endless = was_endless

    def _iterate(self, iteration: Callable[[Value], None], first: Value, count: int) -> None:
        """Cover the iterations with stretches. A step of one is *period* iterations."""
        done, period = 0, 1
        guesses: dict[Key, np.ndarray] = {}
        while done < count:
            if count - done < 2 * period:
                period, guesses = 1, guesses if period == 1 else {}
            if count - done <= 2:
                iteration(first.shifted(done))
                done += 1
                continue
            stretch, context = Stretch(len(self.variables.passes), (count - done) // period), self._context()
            number = Value(first.base + done, first.known, {**first.slopes, stretch: period * self.everyone})
            self.variables.begin(stretch, guesses)
            self.tally.begin()
            try:
                self._iterate(iteration, number, period) if period > 1 else iteration(number)
            except PeriodNeededError as need:
                self.variables.undo()
                self.tally.undo()
                if need.stretch is not stretch:
                    raise
                self.function, self.scalars, self.views, self.calls, self.is_endless = context
                period, guesses = period * need.factor, {key: step * need.factor for key, step in guesses.items()}
                continue
            self.variables.end()
            self.tally.end(stretch)
            done += stretch.length * period

    def _context(self) -> tuple[Function, dict[str, Value], dict[str, _Array], tuple[str, ...], bool]:
        return self.function, self.scalars, self.views, self.calls, self.is_endless

    def _statement(self, statement: Statement, lanes: Lanes) -> None:
        insn, self.statements = statement.insn, self.statements + 1
        if self.statements > _MOST_STATEMENTS:
            raise ArgredError(
                f"instruction '{insn.id}': the loops around it do not repeat in a pattern that analyze can follow, and "
                "are too long to walk through. Give smaller sizes."
            )
        self.statement = statement
        self.seen: dict[tuple[str, Expr], Lanes] = {}
        for predicate in sorted(insn.predicates, key=str):
            lanes = lanes.where(self.truth(predicate, lanes))
            if not lanes.possible.any():
                return
        if callee := self.program.callee(insn, None if statement.is_relevant else frozenset()):
            self._call(callee, insn, lanes)
            return
        value = self.unknown
        if statement.is_relevant and isinstance(insn, lp.Assignment):
            value = self.value(insn.expression, lanes)
        else:
            self.touch(insn.expression, lanes)
        for target in insn.assignees:
            self._write(target, value, lanes)

    def _call(self, callee: Function, insn: Any, lanes: Lanes) -> None:
        scalars, views = {}, {}
        for name, expr in passed_to(callee, insn).items():
            if isinstance(expr, SubArrayRef):
                start = (
                    get_start_subscript_from_sar(expr, self.function.kernel) if expr.swept_inames else expr.subscript
                )
                array = self._array(expr.subscript.aggregate.name)
                is_used = name in callee.relevant or name in callee.memory
                views[name] = array._replace(start=self._element(start, lanes)[1]) if is_used else array
            elif name in callee.relevant:
                dtype = callee.kernel.arg_dict[name].dtype.numpy_dtype
                scalars[name] = self.converted(self.value(expr, lanes), dtype, lanes.possible)
            else:
                self.touch(expr, lanes)
        caller = self._context()
        self.function, self.scalars, self.views, self.calls = callee, scalars, views, (*self.calls, insn.id)
        self._enter(callee.body, lanes)
        self.function, self.scalars, self.views, self.calls, _ = caller

    def _array(self, name: str) -> _Array:
        return self.views.get(name) or _Array(
            self.function.kernel.get_var_descriptor(name), (self.calls, name), self.constant(0)
        )

    def _element(self, expr: Expr, lanes: Lanes) -> tuple[_Array, Value, int]:
        """The array, the place in it in elements, and the length of the vector if *expr* names a whole one."""
        name = expr.name if isinstance(expr, p.Variable) else expr.aggregate.name
        array, declared = self._array(name), self.function.kernel.get_var_descriptor(name)
        if isinstance(expr, p.Variable) and not declared.offset:
            return array, array.start, 1
        index = () if isinstance(expr, p.Variable) else expr.index if isinstance(expr.index, tuple) else (expr.index,)
        tags = [None] * len(index) if isinstance(expr, LinearSubscript) or not declared.dim_tags else declared.dim_tags
        place, width = array.start.plus(self.value(offset_of(declared), lanes)), 1
        for axis, (part, tag) in enumerate(zip(index, tags, strict=False)):
            if isinstance(tag, VectorArrayDimTag):
                width = declared.shape[axis] if self.statement.vector in dependencies(part) else 1
            stride = self.value(getattr(tag, "stride", 1), lanes)
            place = place.plus(v.multiply(self.value(part, lanes), stride, lanes.possible))
        return array, place, width

    def byte_address(self, expr: Expr, lanes: Lanes) -> Value:
        array, place, _ = self._element(expr, lanes)
        return place.scaled(array.root.dtype.itemsize)

    def _private_places(self, place: Value, lanes: Lanes) -> list[tuple[int, np.ndarray]]:
        place = v.frozen(place, lanes.possible)
        threads = lanes.possible & place.known
        return [(number, threads & (place.base == number)) for number in set(place.base[threads].tolist())]

    def read(self, expr: Expr, lanes: Lanes, width: int = 1) -> Value:
        name = expr.name if isinstance(expr, p.Variable) else expr.aggregate.name
        if name in self.scalars:
            return self.scalars[name]
        if name not in self.function.kernel.arg_dict and name not in self.function.kernel.temporary_variables:
            return self.unknown  # a constant of the target
        if isinstance(self.function.kernel.arg_dict.get(name), lp.ValueArg):
            return self.unknown
        array, place, length = self._element(expr, lanes)
        space, result = space_of(array.root), self.unknown
        if space in ("global", "local"):
            self._report("load", expr, array, place, max(width, length), lanes)
        elif space == "table" and array.root.dtype.numpy_dtype.kind in "biuf":
            table = array.root.initializer.ravel("K")
            result = v.pointwise(lambda places: table.take(places, mode="clip"), [place], lanes.possible)
        elif space == "private":
            for number, threads in self._private_places(place, lanes):
                value = self.variables.read((array.key, number), threads)
                result = value if threads.all() else v.select(threads, value, result)
        return result

    def _write(self, target: Expr, value: Value, lanes: Lanes) -> None:
        while isinstance(target, p.Lookup | SubArrayRef):
            target, value = target.aggregate if isinstance(target, p.Lookup) else target.subscript, self.unknown
        name = target.name if isinstance(target, p.Variable) else target.aggregate.name
        if name not in self.function.memory and name not in self.function.relevant:
            self.touch(() if isinstance(target, p.Variable) else target.index, lanes)
            return
        array, place, width = self._element(target, lanes)
        if name in self.function.memory:
            self._report("store", target, array, place, width, lanes)
            return
        value = self.converted(value, array.root.dtype.numpy_dtype, lanes.possible)
        for number, threads in self._private_places(place, lanes):
            self.variables.write((array.key, number), value, Lanes(lanes.sure & threads, threads))
        if (lost := lanes.possible & ~place.known).any():
            self.variables.forget(array.key, lost)

    def _report(self, kind: str, expr: Expr, array: _Array, place: Value, width: int, lanes: Lanes) -> None:
        """A statement reads an element once, however often it names it. A vector operation counts in its first lane."""
        statement, size = self.statement, array.root.dtype.itemsize
        if statement.vector is not None and v.frozen(self.scalars[statement.vector], lanes.possible).base.any():
            return
        earlier = self.seen.get((kind, expr), Lanes(~self.everyone, ~self.everyone))
        self.seen[kind, expr] = Lanes(lanes.sure | earlier.sure, lanes.possible | earlier.possible)
        lanes = Lanes(lanes.sure & ~earlier.possible, lanes.possible & ~earlier.sure)
        if lanes.possible.any():
            kernel = self.function.kernel.name
            site = Site(self.stage, kernel, statement.insn.id, kind, space_of(array.root), array.root.name, str(expr))
            self.tally.add(Request(site, place.scaled(size), size * width, lanes, self.is_endless))
