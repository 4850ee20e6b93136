"""Free a loop in which a single iteration writes what the others read, by running that one apart."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import pymbolic.primitives as p

from argred.compat.names import flatten
from argred.ir.expressions import Expr, all_of, dependencies, maximum, minimum, slope, substitute
from argred.schedules.general.dependence import accesses, dependence
from argred.schedules.general.tree import Loop, Node, Variables, When, cloned, loops_in, renamed

_LONG = 64  # a shorter loop is better left whole, so that lanes can go along a loop around it


def around_pivot(node: Node, variables: Variables) -> list[Node]:
    """Cut a loop at its pivot. The order stays, so the result does too.

    Before::

        for k
            dist[k] = min(dist[k], dist[u] + w[u, k])

    After::

        for k below u
            dist[k] = min(dist[k], dist[u] + w[u, k])
        dist[u] = min(dist[u], dist[u] + w[u, u])
        for k above u
            dist[k] = min(dist[k], dist[u] + w[u, k])
    """
    if not isinstance(node, Loop) or node.typical < _LONG or any(map(variables.is_array, node.own)):
        return [node]
    if dependence(node, variables).is_spreadable:
        return [node]
    for pivot in dict.fromkeys(_pivots(node, variables)):
        before, through = (maximum(minimum(flatten(end - node.start), node.length), 0) for end in (pivot, pivot + 1))
        half = replace(node, typical=node.typical // 2, is_exact=False)
        below = replace(half, length=before, facts=(*node.facts, node.variable.lt(pivot)))
        above = replace(half, start=flatten(node.start + through), length=node.length - through)
        above = replace(above, facts=(*node.facts, node.variable.gt(pivot)))
        if all(dependence(part, variables).is_spreadable for part in (below, above)):
            (alone,) = loops_in(cloned([node], variables))[:1]
            is_inside = all_of(
                p.Comparison(node.start, "<=", pivot), p.Comparison(pivot - node.start, "<", node.length)
            )
            return [below, When(is_inside, renamed(alone.body, {alone.iname: pivot})), *cloned([above], variables)]
    return [node]


def _pivots(loop: Loop, variables: Variables) -> Iterator[Expr]:
    """The iterations that store where, along one axis, all of them read."""
    touches, changing = list(accesses(loop.body, variables)), loop.writes | {inner.iname for inner in loops_in([loop])}
    for store, read in product(touches, touches):
        if store.is_write and not read.is_write and store.name == read.name:
            for moving, fixed in zip(store.index, read.index, strict=False):
                pivot = flatten(fixed - substitute(moving, {loop.iname: 0}))
                is_fixed = slope(moving, loop.iname) == 1 and changing.isdisjoint(dependencies(pivot))
                if is_fixed and all(map(variables.is_signed, dependencies((pivot, *loop.inputs)))):
                    yield pivot
