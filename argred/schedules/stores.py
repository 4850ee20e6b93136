"""Finish many rows at once, with a loop for each of the nest's results, which on a CPU can then store vectors."""

from __future__ import annotations

from collections.abc import Callable
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

import loopy as lp
import pymbolic.primitives as p

from argred.compat.c_expressions import spelling_of
from argred.compat.c_vectors import Streamed
from argred.compat.expressions import declared_dtype
from argred.dtypes import element_type
from argred.ir.expressions import Converted, Expr, all_of, choose, dependencies, less, minimum, nodes, substitute
from argred.ordering import Candidate
from argred.schedules.arithmetic import ceil_div
from argred.schedules.margins import pitch
from argred.schedules.registers import Registers
from argred.schedules.stages import Rows, Task
from argred.schedules.writer import LANEWISE, ROLLED, Bindings, Writer
from argred.sites import declare

#: Gives the formulas for the best candidate of a row, from its inames and its number in the tile.
Winner = Callable[[Bindings, Expr], Candidate]

_MOST_NODES = 64  # in a result's formula, which repeats the temporaries that it reads


class _Store(NamedTuple):
    """``if condition: target = value``, in terms of the inames and the placeholders for the reduction's result."""

    condition: Expr
    target: Expr
    value: Expr


def _as_stores(task: Task) -> list[_Store] | None:
    """What the nest does with the winner, if it only stores formulas of that, which may be repeated in any order."""
    kernel, fragment = task.problem.kernel, task.with_result
    by_id = {insn.id: insn for insn in fragment.instructions}
    if fragment.domains or not all(isinstance(insn, lp.Assignment) for insn in by_id.values()):
        return None
    written = [name for insn in by_id.values() for name in insn.assignee_var_names()]
    if len(set(written)) < len(written):
        return None
    known: Bindings = {}
    stores = []
    for insn_id in TopologicalSorter({name: sorted(insn.depends_on) for name, insn in by_id.items()}).static_order():
        insn = by_id[insn_id]
        (name,), condition = insn.assignee_var_names(), all_of(*sorted(insn.predicates, key=str))
        condition, value = substitute((condition, insn.expression), known)
        index = substitute(getattr(insn.assignee, "index_tuple", ()), known)
        if not dependencies((condition, index, value)).isdisjoint(written):
            return None
        if len(nodes(value, p.ExpressionNode)) > _MOST_NODES or nodes(value, p.Call):
            return None
        if name in task.nest.private:
            if insn.predicates or isinstance(insn.assignee, p.Subscript):
                return None
            known[name] = Converted(declared_dtype(kernel.temporary_variables[name]), value)
        elif dependencies((condition, index)).isdisjoint(task.problem.placeholders) and index != ():
            stores.append(_Store(condition, p.Subscript(insn.assignee.aggregate, index), value))
        else:
            return None
    return stores


def is_one_run(task: Task, at: Bindings, length: Expr) -> Expr:
    """The condition that the last of the rows' loops, which has this *length*, may run on into the next turn."""
    (*_, outer, inner), problem, stores = task.rows, task.problem, _as_stores(task)
    if stores is None:
        return False
    operand, pitches = problem.site.operand, [pitch(problem, store.target, outer.iname) for store in stores]
    formulas = (operand.indices, operand.payloads, *((store.condition, store.value) for store in stores))
    if None in pitches or not dependencies(formulas).isdisjoint((outer.iname, inner.iname)):
        return False
    if not all(problem.is_contiguous(store.target, inner.iname) for store in stores):
        return False
    follow = (p.Comparison(step, "==", length) for step in pitches)
    return all_of(*(choose(substitute(s.condition, at), test, True) for s, test in zip(stores, follow, strict=True)))


def finish_row(w: Writer, task: Task, at: Bindings, winner: Winner, r: Expr) -> None:
    best = declare(w, "best", task.problem.dtypes)
    w.assign_all(best.fields, winner(at, r).fields)
    task.finish_row(w, at, best)


def _place_in(array: Any, index: tuple[Expr, ...]) -> Expr:
    """The number of an element in the buffer of *array*, as far as its layout is declared."""
    start = array.offset if isinstance(array.offset, int | p.ExpressionNode) else 0
    return start + sum(
        k * tag.stride for k, tag in zip(index, array.dim_tags, strict=True) if tag.stride is not lp.auto
    )


def finish_rows(
    w: Writer, task: Task, rows: Rows, width: int, registers: Registers, winner: Winner, *, is_streamed: bool
) -> None:
    """Finish *rows*, which are at least *width*."""
    problem, stores = task.problem, _as_stores(task)
    if stores is None or any(rows.iname in dependencies(store.condition) for store in stores):
        with w.loop("r", rows.count) as r:
            finish_row(w, task, {**rows.at, rows.iname: w.let(rows.iname, rows.first + r)}, winner, r)
        return

    def assign(store: _Store, row: Expr, r: Expr, *tags: Streamed) -> None:
        at = {**rows.at, rows.iname: row}
        fields = winner(at, r).map(lambda field, dtype: Converted(dtype, field), problem.dtypes).fields
        w.assign(
            *substitute(store[1:], at | dict(zip(problem.placeholders, fields, strict=True))), tags=frozenset(tags)
        )

    for store in stores:
        array = w.kernel.get_var_descriptor(store.target.aggregate.name)
        is_plain = not spelling_of(array, w.kernel.target) and element_type(declared_dtype(array)).extremes
        with w.when(substitute(store.condition, rows.at), "stores"):
            if is_plain and problem.is_contiguous(store.target, rows.iname) and not nodes(store.value, p.Subscript):
                # gcc widens the first lanes of what it has loaded in one instruction, and the others one by one.
                lanes, head, count = min(registers.lanes(declared_dtype(array)), width), 0, rows.count
                if is_streamed:  # only aligned vectors can be, and a plain store into one of their lines would stall
                    place = _place_in(array, substitute(store.target.index_tuple, rows.at | {rows.iname: rows.first}))
                    head = w.size("head", p.BitwiseAnd((-w.size("place", place), lanes - 1)))
                    count = w.size("aligned", p.BitwiseAnd((rows.count - head, -width)))
                    with w.loop("edge", rows.count - count, ROLLED) as edge:
                        r = w.size("r", choose(less(edge, head), edge, edge + count))
                        assign(store, w.let(rows.iname, rows.first + r), r)
                with w.loop("v", ceil_div(count, width), ROLLED) as v:
                    first = w.size("first", head + minimum(v * width, count - width))
                    with w.loop("slot", width // lanes, "unr_hint") as slot:
                        r = w.size("r", first + slot * lanes)
                        row = w.let(rows.iname, rows.first + r)
                        with w.lanes(lanes, LANEWISE) as (lane,):
                            assign(store, row + lane, r + lane, *[Streamed()] * is_streamed)
            else:
                with w.loop("r", rows.count) as r:
                    assign(store, w.let(rows.iname, rows.first + r), r)
