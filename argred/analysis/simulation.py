"""Walk through a device kernel for some threads, and report each access with its addresses."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import loopy as lp
import numpy as np
import pymbolic.primitives as p
from loopy import LinearSubscript

from argred.analysis import values as v
from argred.analysis.counting import Execution, Tally
from argred.analysis.evaluation import ArrayRef, Evaluator, Scope
from argred.analysis.report import Access
from argred.analysis.slicing import Body, ForLoop, SlicedKernel, Statement, offset_of, space_of
from argred.analysis.values import PeriodNeededError, PrivateVariables, Slot, Stretch, Threads, Value
from argred.codegen import StagingCopy
from argred.compat.expressions import declared_dtype
from argred.compat.names import SubArrayRef, VectorArrayDimTag, get_start_subscript_from_sar
from argred.errors import ArgredError
from argred.ir.expressions import Expr, dependencies, is_true

_MOST_STATEMENTS = 200_000


class Simulation(Evaluator):
    """One run of the device kernel called *name*, by the work-items *items* of one *group*."""

    def __init__(self, name: str, tally: Tally, group: Sequence[int], items: Sequence[np.ndarray]) -> None:
        super().__init__(len(items[0]))
        self.name, self.tally, self.group, self.items = name, tally, group, items
        self.variables, self.n_statements = PrivateVariables(self.unknown), 0

    def run(self, code: SlicedKernel, body: Body, sizes: Mapping[str, float]) -> None:
        scalars = {name: self.constant(size) for name, size in sizes.items()}
        self._enter(Scope(code, scalars, {}), body, Threads(self.everyone, self.everyone))

    def _enter(self, scope: Scope, body: Body, threads: Threads) -> None:
        self.scope = scope
        for name, (is_group, axis, first) in scope.code.hardware_inames.items():
            scope.scalars[name] = self.value(first, threads).shifted(self.group[axis] if is_group else self.items[axis])
        self._block(body, threads)

    def _block(self, body: Body, threads: Threads) -> None:
        for node in body:
            inside = threads if is_true(node.guard) else threads.where(self.truth(node.guard, threads))
            if inside.possible.any():
                run: Callable[..., None] = self._loop if isinstance(node, ForLoop) else self._statement
                run(node, inside)

    def _loop(self, loop: ForLoop, threads: Threads) -> None:
        first = self.value(loop.first, threads)
        count = v.held_constant(self.value(loop.last, threads).plus(first, -1).shifted(1), threads.possible)

        def iteration(number: Value) -> None:
            inside = threads.where(v.compare("<", number, count, threads.possible))
            self.scope.scalars[loop.iname] = first.plus(number)
            if inside.possible.any():
                self._block(loop.body, inside)

        if count.known[threads.possible].all() and not loop.may_end_early:
            self._iterate(iteration, self.constant(0), int(count.base[threads.possible].max()))
            return
        # Any number of iterations, about which nothing is known.
        outer, self.scope = self.scope, self.scope._replace(is_endless=True)
        for name in {name for insn in loop.instructions for name in insn.assignee_var_names()}:
            self.variables.forget(self._array(name).key, threads.possible)
        iteration(self.unknown)
        self.scope = outer

    def _iterate(self, iteration: Callable[[Value], None], first: Value, count: int) -> None:
        """Run *count* iterations, in as few stretches as possible. Each step of a stretch is *period* iterations."""
        done, period = 0, 1
        guesses: dict[Slot, np.ndarray] = {}
        while done < count:
            if count - done < 2 * period:
                period, guesses = 1, guesses if period == 1 else {}
            if count - done <= 2:
                iteration(first.shifted(done))
                done += 1
                continue
            stretch, scope = Stretch(len(self.variables.steps), (count - done) // period), self.scope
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
                self.scope = scope
                period, guesses = period * need.factor, {key: step * need.factor for key, step in guesses.items()}
                continue
            self.variables.end()
            self.tally.end(stretch)
            done += stretch.length * period

    def _statement(self, statement: Statement, threads: Threads) -> None:
        insn, self.n_statements = statement.insn, self.n_statements + 1
        if self.n_statements > _MOST_STATEMENTS:
            raise ArgredError(
                f"instruction '{insn.id}': the loops around it do not repeat in a pattern that analyze can follow, and "
                "are too long to walk through. Give smaller sizes."
            )
        self.statement = statement
        self.seen: dict[tuple[str, Expr], Threads] = {}
        for predicate in sorted(insn.predicates, key=str):
            threads = threads.where(self.truth(predicate, threads))
            if not threads.possible.any():
                return
        if callee := self.scope.code.callee(insn, statement.is_relevant):
            self._call(callee, insn, threads)
            return
        evaluate = self.value if statement.is_relevant and isinstance(insn, lp.Assignment) else self.touch
        value = evaluate(insn.expression, threads)
        for target in insn.assignees:
            self._write(target, value, threads)

    def _call(self, callee: SlicedKernel, insn: Any, threads: Threads) -> None:
        caller, scalars, arrays = self.scope, {}, {}
        for name, expr in callee.arguments_in(insn).items():
            if isinstance(expr, SubArrayRef):
                start = get_start_subscript_from_sar(expr, caller.code.kernel) if expr.swept_inames else expr.subscript
                array = self._array(expr.subscript.aggregate.name)
                is_used = name in callee.relevant or name in callee.memory
                arrays[name] = array._replace(start=self._element(start, threads)[1]) if is_used else array
            elif name in callee.relevant:
                dtype = declared_dtype(callee.kernel.arg_dict[name])
                scalars[name] = self.converted(self.value(expr, threads), dtype, threads.possible)
            else:
                self.touch(expr, threads)
        self._enter(Scope(callee, scalars, arrays, (*caller.calls, insn.id), caller.is_endless), callee.body, threads)
        self.scope = caller

    def _array(self, name: str) -> ArrayRef:
        if name in self.scope.arrays:
            return self.scope.arrays[name]
        return ArrayRef(self.scope.code.kernel.get_var_descriptor(name), (self.scope.calls, name), self.constant(0))

    def _element(self, expr: Expr, threads: Threads) -> tuple[ArrayRef, Value, int]:
        """The array that *expr* reads, the offset in elements, and how many elements a vector operation takes there."""
        array = self._array(_name_of(expr))
        declared: Any = self.scope.code.kernel.get_var_descriptor(_name_of(expr))
        if isinstance(expr, p.Variable) and not declared.offset:
            return array, array.start, 1
        index = () if isinstance(expr, p.Variable) else expr.index if isinstance(expr.index, tuple) else (expr.index,)
        tags = [None] * len(index) if isinstance(expr, LinearSubscript) or not declared.dim_tags else declared.dim_tags
        offset, width = array.start.plus(self.value(offset_of(declared), threads)), 1
        for axis, (part, tag) in enumerate(zip(index, tags, strict=False)):
            if isinstance(tag, VectorArrayDimTag):
                width = declared.shape[axis] if self.statement.vector in dependencies(part) else 1
            stride = self.value(getattr(tag, "stride", 1), threads)
            offset = offset.plus(v.multiply(self.value(part, threads), stride, threads.possible))
        return array, offset, width

    def byte_address(self, expr: Expr, threads: Threads) -> Value:
        array, offset, _ = self._element(expr, threads)
        return offset.scaled(array.root.dtype.itemsize)

    def _private_slots(self, offset: Value, threads: Threads) -> list[tuple[int, np.ndarray]]:
        """Each distinct offset that is known, with the threads that use it."""
        offset = v.held_constant(offset, threads.possible)
        mask = threads.possible & offset.known
        return [(number, mask & (offset.base == number)) for number in set(offset.base[mask].tolist())]

    def read(self, expr: Expr, threads: Threads, width: int = 1) -> Value:
        name, kernel = _name_of(expr), self.scope.code.kernel
        if name in self.scope.scalars:
            return self.scope.scalars[name]
        if isinstance(kernel.arg_dict.get(name) or kernel.temporary_variables.get(name), lp.ValueArg | None):
            return self.unknown  # a scalar whose value was not given, or a constant of the target
        array, offset, length = self._element(expr, threads)
        space, result = space_of(array.root), self.unknown
        if space in ("global", "local"):
            self._report("load", expr, array, offset, max(width, length), threads)
        elif space == "table" and declared_dtype(array.root).kind in "biuf":
            table = array.root.initializer.ravel("K")
            result = v.pointwise(lambda offsets: table.take(offsets, mode="clip"), [offset], threads.possible)
        elif space == "private":
            for number, mask in self._private_slots(offset, threads):
                value = self.variables.read((array.key, number), mask)
                result = value if mask.all() else v.select(mask, value, result)
        return result

    def _write(self, target: Expr, value: Value, threads: Threads) -> None:
        while isinstance(target, p.Lookup | SubArrayRef):
            target, value = target.aggregate if isinstance(target, p.Lookup) else target.subscript, self.unknown
        name = _name_of(target)
        if name not in self.scope.code.memory and name not in self.scope.code.relevant:
            self.touch(() if isinstance(target, p.Variable) else target.index, threads)
            return
        array, offset, width = self._element(target, threads)
        if name in self.scope.code.memory:
            function = self.scope.code.callable_of(self.statement.insn.expression)
            width = function.width if isinstance(function, StagingCopy) else width
            self._report("store", target, array, offset, width, threads)
            return
        value = self.converted(value, declared_dtype(array.root), threads.possible)
        for number, mask in self._private_slots(offset, threads):
            self.variables.write((array.key, number), value, Threads(threads.sure & mask, mask))
        if (lost := threads.possible & ~offset.known).any():
            self.variables.forget(array.key, lost)

    def _report(self, kind: str, expr: Expr, array: ArrayRef, offset: Value, width: int, threads: Threads) -> None:
        """Count an access: once in a statement, however often that names it, and for a vector in its first lane."""
        statement, size = self.statement, array.root.dtype.itemsize
        if statement.vector and v.held_constant(self.scope.scalars[statement.vector], threads.possible).base.any():
            return
        earlier = self.seen.get((kind, expr), Threads(~self.everyone, ~self.everyone))
        self.seen[kind, expr] = Threads(threads.sure | earlier.sure, threads.possible | earlier.possible)
        threads = Threads(threads.sure & ~earlier.possible, threads.possible & ~earlier.sure)
        if threads.possible.any():
            where = self.name, self.scope.code.kernel.name, statement.insn.id
            access = Access(*where, kind, space_of(array.root), array.root.name, str(expr), 0, 0, 0, None)
            self.tally.add(Execution(access, offset.scaled(size), size * width, threads, self.scope.is_endless))


def _name_of(expr: Expr) -> str:
    return expr.name if isinstance(expr, p.Variable) else expr.aggregate.name
