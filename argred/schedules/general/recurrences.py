"""Keep in a register what one iteration of a sequential loop has stored or read, and the next one reads."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from math import prod

import pymbolic.primitives as p

from argred.compat import domains
from argred.compat.names import flatten
from argred.dtypes import element_type
from argred.ir.accesses import accesses_in
from argred.ir.expressions import Converted, Expr, choose, dependencies, substitute, transform
from argred.schedules.arithmetic import evaluate
from argred.schedules.general.dependence import ArrayUse, accesses, dependence
from argred.schedules.general.tree import Assign, Body, Loop, Node, Variables, When, loops_in, loops_of, mapped, walk

_MOST_STATEMENTS = 64  # of a body whose tiny loops are unrolled


def with_carried_elements(node: Node, variables: Variables) -> list[Node]:
    """Spare an innermost loop the way through memory from one iteration to the next.

    Before::

        for j
            d[j + 1] = min(d[j], up[j], up[j + 1]) + c[j]

    After::

        left, corner = d[0], up[0]
        for j
            above = up[j + 1]
            d[j + 1] = new = min(left, corner, above) + c[j]
            left, corner = new, above
    """
    if not isinstance(node, Loop) or not all(inner.is_tiny for inner in loops_in(node.body)):
        return [node]
    if not dependence(node, variables).carried:
        return [node]
    if sum(prod(inner.typical for inner in loops_of(path)) for _, path in walk(node.body)) > _MOST_STATEMENTS:
        return [node]
    body = list(_unrolled(node.body, variables))
    own = node.inner_own.difference(*(inner.own for inner in loops_in(body)))
    loop = replace(node, body=tuple(body), own=own)
    if not (pairs := list(_pairs(loop, variables))):
        return [node]
    before: list[Node] = []
    head: list[Node] = []
    tail: list[Node] = []
    names: dict[Expr, Expr] = {}
    for read, source in pairs:
        previous, current = (variables.like(read.place, suffix) for suffix in ("previous", "current"))
        before.append(Assign(previous, choose(loop.runs, substitute(read.place, {loop.iname: loop.start}), 0)))
        tail.append(Assign(previous, current))
        names[read.place], own = previous, own | {current.name}
        if isinstance(store := source.node, Assign) and source.is_write:
            position = body.index(store)
            body[position : position + 1] = [replace(store, target=current), replace(store, value=current)]
        else:
            head.append(Assign(current, source.place))
            names[source.place] = current
    inside = mapped(body, lambda e: transform(e, lambda n: names.get(n) if isinstance(n, p.Subscript) else None))
    return [*before, replace(loop, body=(*head, *inside, *tail), own=own)]


def _unrolled(body: Body, variables: Variables) -> Iterator[Node]:
    for node in body:
        if isinstance(node, Loop) and type(node.start) is int:
            for value in range(node.start, node.start + node.length):
                copy = mapped(node.body, lambda e, n=node.iname, v=value: _with_number(e, n, v, variables))  # type: ignore[misc]
                yield from _unrolled(copy, variables)
        else:
            yield node


def _with_number(expr: Expr, iname: str, value: int, variables: Variables) -> Expr:
    def fold(node: Expr) -> Expr | None:
        return evaluate(node, {}) if isinstance(node, p.FloorDiv | p.Remainder) and not dependencies(node) else None

    def visit(node: Expr) -> Expr | None:
        if isinstance(node, p.Subscript):
            index = transform(substitute(node.index_tuple, {iname: value}), fold)
            return p.Subscript(node.aggregate, tuple(map(flatten, index)))
        return Converted(variables.index_dtype, value) if node == p.Variable(iname) else None

    return transform(expr, visit)


def _pairs(loop: Loop, variables: Variables) -> Iterator[tuple[ArrayUse, ArrayUse]]:
    """Each read that can take its element from an access of the iteration before, with that access."""
    touches = [use for use in accesses(loop.body, variables) if loop.iname in dependencies(use.index)]
    plain = [use for use in touches if _is_plain(use, loop, variables)]
    stores = [use for use in accesses(loop.body, variables) if use.is_write]
    taken: set[Expr] = set()
    following = {loop.iname: loop.variable + 1}
    for read, source in product(plain, sorted(plain, key=lambda use: not use.is_write)):
        if read.is_write or read.name != source.name or taken & {read.place, source.place}:
            continue
        pairs = zip(substitute(read.index, following), source.index, strict=True)
        if not domains.implies([], [([p.Comparison(a, "==", b) for a, b in pairs], ())]):
            continue
        own = [store for store in stores if store.name == read.name]
        is_kept = all((store.node is source.node and source.is_write) or _differ(store, source, loop) for store in own)
        if is_kept and all(_differ(store, read, loop) for store in own):
            taken |= {read.place, source.place}
            yield read, source


def _is_plain(use: ArrayUse, loop: Loop, variables: Variables) -> bool:
    """Is this access made in every iteration, at a place that the loop does not compute, and exact in a register?"""
    stored = variables.dtype(use.name)
    if use.path or isinstance(use.node, When | Loop) or not loop.writes.isdisjoint(dependencies(use.index)):
        return False
    if element_type(stored).key != stored or stored.kind == "b":
        return False
    return isinstance(use.node, Assign) if use.is_write else _is_unconditional(use.place, use.node.inputs)


def _is_unconditional(read: Expr, inputs: Sequence[Expr]) -> bool:
    return any(a.subscript == read and not a.conditions for a in accesses_in(tuple(inputs), frozenset()))


def _differ(store: ArrayUse, other: ArrayUse, loop: Loop) -> bool:
    """Are these two different elements in each iteration?"""
    pairs = (pair for pair in zip(store.index, other.index, strict=True) if loop.writes.isdisjoint(dependencies(pair)))
    return domains.implies([*loop.facts, *store.facts, *(p.Comparison(a, "==", b) for a, b in pairs)], [])
