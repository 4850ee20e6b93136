"""Copy what a tile of iterations reads again and again, so that neighbouring iterations lie side by side."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import pymbolic.primitives as p

from argred.compat.names import flatten
from argred.dtypes import element_type
from argred.ir.expressions import Expr, dependencies, substitute, transform
from argred.schedules.general.dependence import accesses, is_in_bounds
from argred.schedules.general.tree import Assign, Body, Loop, Node, Variables, loops_in, loops_of, mapped, name_of

_REUSE = 4  # a copy pays once it is read so many times


def worth_packing(loop: Loop, facts: Sequence[Expr], variables: Variables) -> dict[Expr, tuple[Loop, ...]]:
    """The reads that jump with *loop* and that an iteration repeats, each with the inner loops that index it.

    *facts* hold around the loop.
    """
    found: dict[Expr, tuple[Loop, ...]] = {}
    for read in accesses(loop.body, variables):
        names, around = dependencies(read.place), loops_of(read.path)
        if loop.iname not in names or names & loop.writes or variables.stride(read.place, loop.iname) == 1:
            continue
        axes = tuple(inner for inner in around if inner.iname in names)
        is_repeated = prod(inner.typical for inner in around if inner not in axes) >= _REUSE
        if not is_repeated or not all(inner.operands <= variables.sizes for inner in axes):
            continue
        # The copy is made whether or not the loops that repeat the read run at all.
        known = [*facts, *(fact for inner in (loop, *axes) for fact in inner.facts)]
        if element_type(variables.dtype(read.name)).extremes and is_in_bounds(read.place, known, variables):
            found[read.place] = axes
    return found


def packed(loop: Loop, reads: dict[Expr, tuple[Loop, ...]], variables: Variables) -> Loop:
    """*loop* with a copy of its own for each of the *reads*. In a tile, those copies are interleaved.

    Before::

        for i
            for j, c
                total += x[i, c]*y[j, c]

    After::

        for i
            x_packed[:] = x[i, :]
            for j, c
                total += x_packed[c]*y[j, c]
    """
    copies: dict[tuple[Expr, ...], Expr] = {}
    filling: list[Node] = []
    places: dict[Expr, Expr] = {}
    for read, axes in reads.items():
        blanks = {axis.iname: p.Variable(f"@{k}") for k, axis in enumerate(axes)}
        key = (substitute(read, blanks), *(axis.inputs for axis in axes))
        is_new = key not in copies
        if is_new:
            copies[key] = variables.like(read, "packed", tuple(axis.length for axis in axes))
        offsets = tuple(flatten(axis.variable - axis.start) for axis in axes)
        places[read] = copies[key][offsets] if axes else copies[key]
        if is_new:
            filling += _filling(Assign(places[read], read), axes, variables)
    body = mapped(loop.body, lambda e: transform(e, lambda n: places.get(n) if isinstance(n, p.Subscript) else None))
    return replace(loop, body=(*filling, *body), own=loop.own.union(map(name_of, copies.values())))


def _filling(copy: Assign, axes: Sequence[Loop], variables: Variables) -> Body:
    body: Body = (copy,)
    for axis in reversed(axes):
        iname = variables.fresh_name(f"{axis.iname}_pack")
        loop = replace(axis, iname=iname, body=body, own=frozenset(), tag=None)
        body = (loop.mapped(lambda e, old=axis.iname, new=iname: substitute(e, {old: p.Variable(new)})),)  # type: ignore[misc]
    return body


def is_filling(loop: Loop) -> bool:
    """Is this a copy that the schedule has added? Its statement comes from no instruction."""
    innermost = loops_in([loop])[-1]
    return len(innermost.body) == 1 and isinstance(innermost.body[0], Assign) and not innermost.body[0].origin
