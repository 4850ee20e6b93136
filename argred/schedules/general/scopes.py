"""Which temporaries live no longer than an iteration of a loop, and so can have a copy for each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pymbolic.primitives as p

from argred.compat import domains
from argred.ir.builder import AUXILIARY
from argred.ir.expressions import Expr, conjuncts, dependencies, negate, substitute
from argred.schedules.general.dependence import ArrayUse, accesses
from argred.schedules.general.folds import Choosing
from argred.schedules.general.tree import (
    Assign,
    Body,
    Fold,
    Loop,
    Node,
    Variables,
    When,
    loops_of,
    renamed,
    uses,
    walk,
    with_body,
)

_Conditions = frozenset[Any]


def exposed(body: Sequence[Node], variables: Variables) -> set[str]:
    """The scalar temporaries that *body* may read before it has written them."""
    found: set[str] = set()

    def visit(nodes: Sequence[Node], written: dict[str, set[_Conditions]], holding: _Conditions) -> None:
        """*written* has, for each name, the sets of conditions under which it has been written."""
        for node in nodes:
            scalars = filter(variables.is_scalar, node.operands)
            found.update(name for name in scalars if not any(case <= holding for case in written.get(name, ())))
            _forget(written, node.writes)
            if isinstance(node, Loop):
                visit(node.body, dict(written), holding)
            elif isinstance(node, When):
                parts = conjuncts(node.condition)
                visit(node.body, written, holding.union(parts if node.writes.isdisjoint(node.operands) else [node]))
            else:
                for name in filter(variables.is_scalar, node.writes):
                    # What argred has hoisted out of a conditional expression is read only in that.
                    case = frozenset() if variables[name].tags >= AUXILIARY else holding
                    written[name] = _with_case(written.get(name, set()), case)

    visit(body, {}, frozenset())
    return found


def _forget(written: dict[str, set[_Conditions]], changed: frozenset[str]) -> None:
    def stays(condition: Any) -> bool:
        return isinstance(condition, When) or changed.isdisjoint(dependencies(condition))

    for name in [name for name, cases in written.items() if any(cases)]:
        written[name] = {case for case in written[name] if all(map(stays, case))}


def _with_case(cases: set[_Conditions], case: _Conditions) -> set[_Conditions]:
    for condition in case:
        if not isinstance(condition, When) and case - {condition} | {negate(condition)} in cases:  # if and else
            return _with_case(cases, case - {condition})
    return cases | {case}


def assign_scopes(body: Body, variables: Variables) -> Body:
    """Give each loop its own temporaries. A scalar that several loops use apart gets a name in each."""

    def visit(nodes: Body, live: frozenset[str], elsewhere: frozenset[str]) -> Body:
        """*live* are the scalars that are read after *nodes*, and *elsewhere* all names that are used outside."""
        result = list(nodes)
        for k, node in enumerate(nodes):
            if not node.children:
                continue
            after, others = live | exposed(nodes[k + 1 :], variables), elsewhere | uses(nodes[:k] + nodes[k + 1 :])
            carried = exposed(node.children, variables) if isinstance(node, Loop) else set()
            result[k] = inner = with_body(node, visit(node.children, after | carried, others | node.operands))
            if isinstance(inner, Loop):
                names = sorted((inner.writes & variables.temporaries.keys()) - inner.inner_own - inner.operands)
                scalars = {name for name in names if variables.is_scalar(name)} - after - carried
                arrays = {
                    n for n in names if variables.is_array(n) and n not in others and _is_fresh(inner, n, variables)
                }
                new = {name: variables.like(p.Variable(name), inner.iname) for name in sorted(scalars & others)}
                own = frozenset(scalars - others | arrays | {variable.name for variable in new.values()})
                result[k] = replace(inner, own=inner.own | own, body=renamed(inner.body, new) if new else inner.body)
        return tuple(result)

    return visit(body, frozenset(), frozenset())


def _is_fresh(loop: Loop, name: str, variables: Variables) -> bool:
    """Does each iteration write every element of the array *name* before it reads it?"""
    touches = [access for access in accesses(loop.body, variables) if access.name == name]
    position = {node: k for k, (node, _) in enumerate(walk(loop.body))}
    stores = [a for a in touches if a.is_write and isinstance(a.node, Assign) and _is_sure(a, loop)]
    if any(loop.iname in dependencies(store.index) for store in stores):  # each iteration has its own elements anyway
        return False
    element = [p.Variable(f"@{axis}") for axis in range(len(variables[name].shape))]
    for read in (access for access in touches if not access.is_write):
        given = [*loop.facts, *read.facts]
        for place, index, length in zip(element, read.index, variables[name].shape, strict=True):
            given += [place.ge(0), place.lt(length), *[place.eq(index)] * loop.writes.isdisjoint(dependencies(index))]
        cases = [c for s in stores for c in _earlier(s, read, element, is_above=position[s.node] < position[read.node])]
        if not domains.implies(given, cases):
            return False
    return True


def _is_sure(store: ArrayUse, loop: Loop) -> bool:
    is_plain = all(isinstance(node, Loop) and node.is_exact for node in store.path)
    return is_plain and loop.writes.isdisjoint(dependencies(store.index))


def _earlier(
    store: ArrayUse, read: ArrayUse, element: Sequence[Expr], *, is_above: bool
) -> list[tuple[list[Expr], set[str]]]:
    """The ways in which *store* can have written *element* before *read*."""
    primed = {loop.iname: p.Variable(f"{loop.iname}'") for loop in loops_of(store.path)}
    hits = [*store.facts, *(place.eq(index) for place, index in zip(element, store.index, strict=True))]
    same, cases = [substitute(condition, primed) for condition in hits], []
    for loop in (loop for loop in loops_of(store.path) if loop in read.path):
        cases.append([*same, primed[loop.iname].lt(loop.variable)])
        same.append(primed[loop.iname].eq(loop.variable))
    return [(case, {variable.name for variable in primed.values()}) for case in cases + [same] * is_above]


def dependents(body: Sequence[Node], roots: frozenset[str]) -> frozenset[str]:
    """*roots*, and the variables whose values follow from those in *body*."""
    found = set(roots)
    steps = [(node, frozenset().union(*(outer.operands for outer in path))) for node, path in walk(body)]
    steps = [(node, around) for node, around in steps if isinstance(node, Assign | Fold)]
    while (
        new := {name for n, around in steps if not found.isdisjoint(n.operands | around) for name in n.writes} - found
    ):
        found |= new
    return frozenset(found)


def is_rounded_sum(node: Node) -> bool:
    return isinstance(node, Fold) and not node.operation.is_idempotent and node.operation.dtypes[0].kind == "f"


def deciding_winners(body: Sequence[Node], variables: Variables) -> frozenset[str]:
    """The user's names for what arg-reductions' operands are made of, short of a sum that is rounded in its own way."""

    def sources(*names: frozenset[str]) -> frozenset[str]:
        return frozenset(variables.source_of(name) for some in names for name in some)

    steps = [(node, path) for node, path in walk(body) if node.outputs and not is_rounded_sum(node)]
    found = sources(*(n.writes for n, _ in steps if isinstance(n, Fold) and isinstance(n.operation, Choosing)))
    flows = [(sources(node.writes), sources(*(outer.operands for outer in (*path, node)))) for node, path in steps]
    while (wider := found.union(*(read for written, read in flows if written & found))) != found:
        found = wider
    return found
