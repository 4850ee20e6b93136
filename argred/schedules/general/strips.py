"""Where a CPU's lanes hold neighbouring columns of a large array, go through memory in long runs all the same."""

from __future__ import annotations

from dataclasses import replace
from itertools import groupby

import pymbolic.primitives as p

from argred.ir.expressions import substitute
from argred.schedules.arithmetic import ceil_div
from argred.schedules.general.costs import has_long_loops, moving_with
from argred.schedules.general.scopes import exposed
from argred.schedules.general.splitting import into_runs
from argred.schedules.general.tree import (
    Assign,
    Body,
    Loop,
    Node,
    Variables,
    loops_in,
    uses,
    walk,
    writes,
)

NARROWEST, _WIDEST = 256, 1024  # columns in a strip
_UNIT = 32  # two vectors
_STEPS = 8  # of the loop down the columns, between a load and a store of the accumulators


def is_descent(node: Node) -> bool:
    """Is this an innermost loop that is long enough to cut into steps?"""
    return isinstance(node, Loop) and node.typical >= 4 * _STEPS and not node.tag and not has_long_loops(node.body)


def in_strips(row: Loop, wanted: int, variables: Variables) -> tuple[Loop, list[Loop]] | None:
    """A loop over strips in the place of the parallel loop *row*, and the loops across a strip that it holds.

    If the row is wide enough, the number of strips is a multiple of *wanted*.

    Before::

        for i
            total = 0
            for j
                total += a[j, i]
            out[i] = total

    After::

        for strip
            totals[:] = 0
            for block
                for i in strip
                    totals[i] += a[j, i], for the 8 values of j in the block
            out[strip] = totals[:]
    """
    front, rest = _part_by_column(row, variables)
    bounds = frozenset().union(*(node.operands for node in rest if is_descent(node)))
    if any(map(variables.is_array, row.own)) or bounds & writes(rest):
        return None
    count = wanted * ceil_div(row.typical, wanted * _WIDEST)
    columns = max(ceil_div(row.typical, count * _UNIT) * _UNIT, NARROWEST)
    strips, start, length, setting = into_runs(row, columns, variables)
    inner = frozenset().union(*(loop.own for loop in loops_in(rest)))
    scalars = sorted(filter(variables.is_scalar, writes(rest) - inner))
    pieces = [tuple(nodes) for _, nodes in groupby(rest, lambda node: is_descent(node) and node)]
    passed = set().union(*(exposed(piece, variables) for piece in pieces)).intersection(scalars)
    kept = {name: variables.like(p.Variable(name), "strip", (columns,)) for name in sorted(passed)}
    across: list[Loop] = []

    def for_each_column(piece: Body) -> Loop:
        places = {p.Variable(name): array[row.variable - start] for name, array in kept.items() if name in uses(piece)}
        stores = [Assign(place, name) for name, place in places.items() if name.name in writes(piece)]
        unset = exposed([*piece, *stores], variables)
        loads = [Assign(name, place) for name, place in places.items() if name.name in unset]
        loop = replace(row, start=start, length=length, body=(*loads, *piece, *stores), typical=columns, is_exact=False)
        iname = variables.fresh_iname(row)
        loop = replace(loop, iname=iname, own=uses(piece).intersection(scalars))
        loop = loop.mapped(lambda expr: substitute(expr, {row.iname: p.Variable(iname)}))
        across.append(replace(loop, is_independent=True))
        return across[-1]

    body: list[Node] = [*front, *setting]
    for piece in pieces:
        if isinstance(descent := piece[0], Loop) and is_descent(descent):
            blocks, first, taken, bounding = into_runs(descent, _STEPS, variables)
            steps = replace(descent, start=first, length=taken, typical=_STEPS, is_exact=False)
            body.append(replace(blocks, body=(*bounding, for_each_column((steps,)))))
        else:
            body.append(for_each_column(piece))
    own = strips.own.union(writes(front), (array.name for array in kept.values()))
    return replace(strips, body=tuple(body), own=own, is_independent=True), across


def _part_by_column(row: Loop, variables: Variables) -> tuple[list[Node], list[Node]]:
    """The assignments to scalars that are the same for all columns and can come first, and the other nodes."""
    moving, front, rest = moving_with(row), list[Node](), list[Node]()
    for node in row.body:
        is_only = sum(bool(other.outputs) and other.writes == node.writes for other, _ in walk(row.body)) == 1
        is_plain = isinstance(node, Assign) and all(map(variables.is_scalar, node.writes)) and is_only
        is_free = is_plain and node.writes.isdisjoint(moving | uses(rest)) and node.operands.isdisjoint(writes(rest))
        (front if is_free else rest).append(node)
    return front, rest
