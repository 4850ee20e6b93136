"""Rewrites of a tree that help on every device: they bare independent loops, and spare passes over memory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pymbolic.primitives as p

from argred.compat import domains
from argred.ir.accesses import axes_in_bounds
from argred.ir.expressions import (
    Converted,
    Expr,
    all_of,
    choose,
    dependencies,
    is_integer_formula,
    is_true,
    slope,
    substitute,
    transform,
)
from argred.schedules.arithmetic import evaluate, is_known
from argred.schedules.general.dependence import accesses, dependence
from argred.schedules.general.folds import Choosing
from argred.schedules.general.pivots import around_pivot
from argred.schedules.general.recurrences import with_carried_elements
from argred.schedules.general.scopes import assign_scopes
from argred.schedules.general.tree import (
    Assign,
    Body,
    Fold,
    Loop,
    Node,
    Variables,
    When,
    conflicts,
    copies,
    exchanged,
    index_of,
    loops_in,
    name_of,
    reads,
    rebuilt,
    renamed,
    walk,
    with_body,
)


def improve(body: Body, variables: Variables) -> Body:
    """All rewrites, in order."""
    body = _inline_indices(body, variables)
    # A reduction under a condition then has a loop that holds none.
    body = rebuilt(body, _unswitch)
    # This looks for the statements that start an accumulator right before their loop, so nothing may move earlier.
    body = _order_selections(body, variables)
    body = _drop_unread(body, variables)
    # From here on, each loop knows its own temporaries, and the rewrites keep that up.
    body = assign_scopes(body, variables)
    body = rebuilt(body, lambda node: [_hoist(node, variables)])
    # This follows the hoisting, which it would block, and precedes the fusion, which it helps.
    body = rebuilt(body, lambda node: _promote(node, variables))
    body = rebuilt(body, lambda node: around_pivot(node, variables))
    body = rebuilt(body, lambda node: with_carried_elements(node, variables))
    # The last three have made new scalars, which belong to the loops around theirs.
    return _fuse(assign_scopes(body, variables), variables)


def _inline_indices(body: Body, variables: Variables) -> Body:
    """Put a formula such as ``k = i*m + j`` into the subscripts after it, where proofs can see it."""
    stores = Counter(name_of(target) for node, _ in walk(body) for target in node.outputs)

    def visit(nodes: Body, formulas: dict[str, Expr]) -> Iterator[Node]:
        def inline(expr: Expr) -> Expr:
            return transform(expr, lambda e: substitute(e, formulas) if isinstance(e, p.Subscript) else None)

        for node in nodes:
            if node.children:
                yield with_body(node, list(visit(node.children, formulas)))
                continue
            yield node.mapped(inline) if node.operands & formulas.keys() else node
            if isinstance(node, Assign) and variables.is_scalar(name := name_of(node.target)) and stores[name] == 1:
                value = substitute(node.value, formulas)
                is_signed = all(map(variables.is_signed, dependencies(value) | {name}))
                if is_signed and is_integer_formula(value) and dependencies(value).isdisjoint(stores):
                    formulas = {**formulas, name: value}

    return tuple(visit(body, {}))


def _unswitch(node: Node) -> list[Node]:
    """Move a condition out of a loop that holds nothing else, if it cannot change and is safe to test."""
    inner = node.children[0] if len(node.children) == 1 else None
    if not (isinstance(node, Loop) and isinstance(inner, When)) or inner.operands & (node.writes | {node.iname}):
        return [node]
    return _when(all_of(node.runs, inner.condition), (with_body(node, inner.body),), is_guard=inner.is_guard)


def _when(condition: Expr, body: Body, *, is_guard: bool = False) -> list[Node]:
    if isinstance(condition, bool | np.bool_) or not body:
        return list(body) if is_true(condition) else []
    return [When(condition, body, is_guard)]


def _order_selections(body: Body, variables: Variables) -> Body:
    """Tell each arg-reduction that its indices rise or fall with its innermost loop, so that it compares none.

    That loop gets an accumulator of its own. Where every element is a candidate, this starts as the worst value at
    the first index, and needs no flag.

    Before::

        for j
            best = better(best, (a[j], j))
        end

    After::

        run = (inf, 0)
        for j
            run = (a[j], j) if a[j] < run.value else run
        end
        best = better(best, (*run, m > 0))
    """

    def change(node: Node) -> list[Node]:
        if not isinstance(node, Loop):
            return [node]
        before: list[Node] = []
        after: list[Node] = []

        def step(inner: Node, is_sure: bool) -> Node:
            if isinstance(inner, When):
                return with_body(inner, [step(child, False) for child in inner.body])
            if not (isinstance(inner, Fold) and isinstance(inner.operation, Choosing)) or inner in merges:
                return inner
            if not (direction := _direction(inner, inner.operation, node)):
                return inner
            run, result = _own_run(inner, inner.operation, node, direction, variables, is_sure)
            before.extend(run.start())
            after.append(inner.of_partial(result))
            return run

        body = [step(child, True) for child in node.body]
        merges.update(after)
        return [*before, with_body(node, body), *after]

    merges: set[Node] = set()
    return _drop_empty_starts(rebuilt(body, change), merges)


def _direction(step: Fold, operation: Choosing, loop: Loop) -> int:
    indices = operation.candidate(step.terms).indices
    moving = [index for index in indices if loop.iname in dependencies(index)]
    rate = slope(moving[0], loop.iname) if moving and loop.writes.isdisjoint(dependencies(indices)) else None
    return (rate > 0) - (rate < 0) if type(rate) is int and operation.comparator.is_plain else 0


def _own_run(
    step: Fold, operation: Choosing, loop: Loop, direction: int, variables: Variables, is_sure: bool
) -> tuple[Fold, tuple[Expr, ...]]:
    """The step with a new accumulator, and the fields of its result."""
    new, types, nothing = operation.candidate(step.terms), operation.types, operation.candidate(step.neutral)
    targets = tuple(variables.like(target, loop.iname) for target in step.targets)
    admits_all = is_true(new.found) and is_true(operation.comparator.admits(new.value, types.value))
    if not (is_sure and admits_all and len(new.fields) == len(new.indices) + 2):
        return replace(step, targets=targets, direction=direction), targets
    runs = loop.runs
    firsts = zip(substitute(new.indices, {loop.iname: loop.start}), nothing.indices, types.indices, strict=True)
    neutral = (nothing.value, *(choose(runs, Converted(t, first), Converted(t, none)) for first, none, t in firsts))
    run = Fold(replace(operation, is_full=True), targets[:-1], step.terms[:-1], neutral, step.origin, direction)
    return run, (*targets[:-1], runs)


def _drop_empty_starts(body: Body, merges: set[Node]) -> Body:
    """Where one of the *merges* is the only step since its accumulator was emptied, make it a copy."""
    result: list[Node] = []
    for node in body:
        node = with_body(node, _drop_empty_starts(node.children, merges)) if node.children else node
        starts = [earlier for earlier in result if earlier.writes & node.writes]
        if node in merges and isinstance(node, Fold) and starts and all(isinstance(s, Assign) for s in starts):
            result = [earlier for earlier in result if earlier not in starts]
            result += copies(node.targets, node.terms, node.origin)
        else:
            result.append(node)
    return tuple(result)


def _drop_unread(body: Body, variables: Variables) -> Body:
    """Remove assignments to scalars that nothing reads, such as a value that the user did not ask for."""
    while True:
        read = reads(body)
        dead: set[Node] = {n for n, _ in walk(body) if isinstance(n, Assign) and variables.is_scalar(name_of(n.target))}
        dead = {node for node in dead if node.writes.isdisjoint(read)}
        dead |= {node for node, _ in walk(body) if isinstance(node, Loop | When) and not node.body}
        if not dead:
            return body
        body = rebuilt(body, lambda node, dead=dead: [] if node in dead else [node])  # type: ignore[misc]


def _hoist(node: Node, variables: Variables) -> Node:
    """Exchange a loop with a parallel one that makes up its body, unless it is parallel too and takes longer strides.

    Before::

        for t
            for b
                x[b] = step(x[b], t)

    After::

        for b
            for t
                x[b] = step(x[b], t)
    """
    inner = node.children[0] if len(node.children) == 1 else None
    if not (isinstance(node, Loop) and isinstance(inner, Loop)) or inner.operands & (node.writes | {node.iname}):
        return node
    if node.tag is not None or node.own:
        return node
    if dependence(node, variables).is_parallel and _reach(node, variables) >= _reach(inner, variables):
        return node
    swapped = exchanged(node)
    if not dependence(swapped, variables).is_parallel:
        return node
    return with_body(swapped, [_hoist(swapped.body[0], variables)])


def _reach(loop: Loop, variables: Variables) -> int:
    """How far a step of *loop* moves in memory, over all of its accesses. Each size counts as 64."""
    places, sizes = {use.place for use in accesses(loop.body, variables)}, dict.fromkeys(variables.sizes, 64)
    strides = (variables.stride(place, loop.iname) for place in places if index_of(place))
    return sum(map(abs, filter(is_known, (evaluate(stride, sizes) for stride in strides if stride is not None))))


def _promote(node: Node, variables: Variables) -> list[Node]:
    """Give a loop a scalar in the place of an accumulator in memory that stays the same element throughout.

    Before::

        for j
            total[i] += a[i, j]

    After::

        part = 0
        for j
            part += a[i, j]
        total[i] += part
    """
    if not isinstance(node, Loop):
        return [node]
    before: list[Node] = []
    after: list[Node] = []
    for step in dependence(node, variables).scatters:
        (target,), moving = step.targets, node.writes | {loop.iname for loop in loops_in([node])}
        touches = [access for access in accesses(node.body, variables) if access.name == name_of(target)]
        if moving & dependencies(index_of(target)) or any(access.place != target for access in touches):
            continue
        # Where the step may never run, its element may not exist.
        if index_of(target) and any(access.path for access in touches) and not _exists(target, node, variables):
            continue
        part = variables.like(target, "part")
        node = with_body(node, rebuilt(node.body, lambda n, t=target, new=part: [_retargeted(n, t, new)]))  # type: ignore[misc]
        before += replace(step, targets=(part,)).start()
        after.append(step.of_partial([part]))
    return [*before, node, *_when(node.runs, tuple(after))]


def _exists(place: Expr, loop: Loop, variables: Variables) -> bool:
    inames = dependencies(index_of(place)) & variables.kernel.all_inames()
    points = domains.iterations(variables.kernel, inames | {loop.iname})
    return dependencies(index_of(place)) <= inames and all(axes_in_bounds(variables.kernel, place, points))


def _retargeted(node: Node, old: Expr, new: Expr) -> Node:
    return replace(node, targets=(new,)) if isinstance(node, Fold) and node.targets == (old,) else node


def _fuse(body: Sequence[Node], variables: Variables) -> Body:
    """Join loops of one range that go through the same elements, where no dependency forbids it.

    Before::

        for j
            low = min(low, a[i, j])
        for k
            total += a[i, k]

    After::

        for j
            low = min(low, a[i, j])
            total += a[i, j]
    """
    done: list[Node] = []
    for node in body:
        for k in reversed(range(len(done)) if isinstance(node, Loop) else ()):
            if (joined := _joined(done[k], done[k + 1 :], node, variables)) is not None:
                done[k:] = joined
                break
        else:
            done.append(node)
    return tuple(with_body(node, _fuse(node.children, variables)) if node.children else node for node in done)


def _joined(first: Node, between: Sequence[Node], second: Node, variables: Variables) -> list[Node] | None:
    if not (isinstance(first, Loop) and isinstance(second, Loop)) or first.inputs != second.inputs:
        return None
    if not all(dependence(loop, variables).is_spreadable for loop in (first, second)):
        return None
    body = renamed(second.body, {second.iname: first.variable})
    if _streams(first, first.body, variables).isdisjoint(_streams(first, body, variables)):
        return None
    above, below = part_around([first], between)
    if conflicts(below, [second]) or first.operands & frozenset().union(*(n.writes for n in (first, *between, second))):
        return None
    loop = replace(first, body=first.body + body, own=first.own | second.own)
    is_safe = dependence(loop, variables).names.isdisjoint(conflicts([first], [second]))
    return [*above, loop, *below] if is_safe else None


def part_around(fixed: Sequence[Node], later: Sequence[Node]) -> tuple[list[Node], list[Node]]:
    """Sort the nodes that follow *fixed* into those that can move ahead of it, and the rest."""
    free: list[Node] = []
    bound: list[Node] = []
    for node in later:
        (bound if conflicts([node], [*fixed, *bound]) else free).append(node)
    return free, bound


def _streams(loop: Loop, body: Body, variables: Variables) -> set[Expr]:
    """The elements that move with *loop*, with a blank for each inner iname."""
    blanks = {inner.iname: p.Variable("@") for inner in loops_in(body)}
    return {substitute(a.place, blanks) for a in accesses(body, variables) if loop.iname in dependencies(a.index)}
