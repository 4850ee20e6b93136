"""Keep the results of an inner reduction that a later loop over the same range would compute again."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any, NamedTuple

import pymbolic.primitives as p

from argred.compat.names import flatten
from argred.dtypes import element_type
from argred.ir.expressions import Expr, conjuncts, dependencies, minimum, negate, substitute
from argred.schedules.general.costs import work
from argred.schedules.general.splitting import MAX_KEPT
from argred.schedules.general.tree import (
    Assign,
    Body,
    Fold,
    Loop,
    Node,
    Variables,
    When,
    copies,
    loops_in,
    name_of,
    renamed,
    walk,
    with_body,
    writes,
)

_WORTH_CACHE, _WORTH_MEMORY = 40, 256  # the operations that take longer than a store and a load
_LAST_CACHE = 1 << 23  # results
_SPARE = 2  # there is room for a loop that is so many times longer than its hint


class _Inner(NamedTuple):
    """A *node* in the body of *loop* that is a reduction into the scalars *results*, perhaps under guards.

    Two with the same *form* have the same results, where their *guards* hold and the *given* names have not changed.
    """

    loop: Loop
    node: Node
    results: tuple[Expr, ...]
    form: tuple[Any, ...]
    guards: frozenset[Expr]
    given: frozenset[str]


def with_kept_results(body: Body, variables: Variables, cached: int, rows: int = 1) -> tuple[Body, frozenset[str]]:
    """The new *body*, which runs *rows* times, and the arrays that it needs. A row's cache holds *cached* results.

    Before::

        for j
            first = better(first, distance(i, j))
        for k
            second = better(second, distance(i, k)) if k != first

    After::

        for j
            kept[j] = distance(i, j)
            first = better(first, kept[j])
        for k
            second = better(second, kept[k]) if k != first

    A loop that turns out far longer than its hint computes them again, so the memory has a bound.
    """
    nodes = [_inside(node, variables, cached, rows) for node in body]
    inner = [(k, found) for k, node in enumerate(nodes) for found in _reductions_in(node, variables)]
    kept: dict[Node, list[Expr]] = {}
    changes: dict[Node, Body] = {}
    for (start, first), (end, second) in combinations(inner, 2):
        is_same = start < end and first.form == second.form and first.guards <= second.guards
        is_open = second.node not in changes and (first.node in kept or first.node not in changes)
        if not (is_same and is_open and first.given.isdisjoint(writes(nodes[start : end + 1]))):
            continue
        length = first.loop.typical
        is_cached = length <= cached or rows * length <= _LAST_CACHE
        if work([first.node]) < (_WORTH_CACHE if is_cached else _WORTH_MEMORY):
            continue
        if not is_cached and rows * length > MAX_KEPT:
            continue
        room, fits = minimum(first.loop.length, _SPARE * length), p.Comparison(first.loop.length, "<=", _SPARE * length)
        if first.node not in kept:
            kept[first.node] = [variables.like(result, "all", (room,)) for result in first.results]
            changes[first.node] = (first.node, When(fits, copies(_at(kept[first.node], first), first.results)))
        loads = copies(second.results, _at(kept[first.node], second))
        changes[second.node] = (When(fits, loads), When(negate(fits), (second.node,)))
    for k in {k for k, found in inner if found.node in changes}:
        nodes[k] = with_body(nodes[k], [new for old in nodes[k].children for new in changes.get(old, (old,))])
    return tuple(nodes), frozenset(name_of(array) for arrays in kept.values() for array in arrays)


def _inside(node: Node, variables: Variables, cached: int, rows: int) -> Node:
    if not isinstance(node, Loop):
        return node
    body, own = with_kept_results(node.body, variables, cached, rows * node.typical)
    return replace(node, body=body, own=node.own | own)


def _at(arrays: Sequence[Expr], inner: _Inner) -> list[Expr]:
    return [array[(flatten(inner.loop.variable - inner.loop.start),)] for array in arrays]


def _reductions_in(loop: Node, variables: Variables) -> Iterator[_Inner]:
    if not isinstance(loop, Loop) or loop.is_guess or loop.is_tiny or not loop.operands <= variables.sizes:
        return
    for k, node in enumerate(loop.body):
        core, guards = node, list[Expr]()
        while isinstance(core, When) and core.is_guard and len(core.body) == 1:
            guards += conjuncts(core.condition)
            core = core.body[0]
        if not isinstance(core, Loop) or not all(map(variables.is_scalar, core.writes)):
            continue
        written = list(dict.fromkeys(name_of(place) for inside, _ in walk([core]) for place in inside.outputs))
        results = tuple(p.Variable(name) for name in written if name not in core.inner_own)
        setting = [[earlier for earlier in loop.body[:k] if result.name in earlier.writes] for result in results]
        starts = [nodes[-1] for nodes in setting if nodes and isinstance(nodes[-1], Assign)]
        dtypes = [variables.dtype(name) for name in written]
        if len(starts) < len(results) or any(t.kind == "b" or not element_type(t).extremes for t in dtypes):
            continue
        if any(start.operands & core.writes for start in starts):
            continue
        local = [loop.iname, *(inside.iname for inside in loops_in([core])), *written]
        blanks = {name: p.Variable(f"@{number}") for number, name in enumerate(local)}
        form = (loop.inputs, *dtypes, *(_form(*pair) for pair in walk(renamed([*starts, core], blanks))))
        given = core.reads.union(*(start.operands for start in starts)).difference(local) | dependencies(tuple(guards))
        yield _Inner(loop, node, results, form, frozenset(substitute(tuple(guards), blanks)), given)


def _form(node: Node, path: Body) -> tuple[Any, ...]:
    """What decides the result of *node*. The text tells 2 from 2.0, which are equal."""
    expressions = (*node.inputs, *node.outputs)
    operation = (node.operation, node.direction) if isinstance(node, Fold) else type(node)
    return len(path), operation, expressions, tuple(map(str, expressions))
