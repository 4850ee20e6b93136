"""Cut one loop into several, of which some are parallel. Each function gives the nodes that take the loop's place."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np
import pymbolic.primitives as p

from argred.compat.names import flatten
from argred.ir.expressions import Expr, cast, maximum, minimum
from argred.schedules.arithmetic import ceil_div, product
from argred.schedules.general.costs import work
from argred.schedules.general.dependence import dependence
from argred.schedules.general.tree import (
    Assign,
    Body,
    Fold,
    Loop,
    Node,
    Variables,
    conflicts,
    copies,
    name_of,
    rebuilt,
    renamed,
    uses,
)

_ALIGNED = 64  # elements. Long parts start at a multiple, so that they hold whole vectors
#: The most elements in all copies of an array that is an accumulator.
MAX_COPIED = 1 << 22
#: The most elements that the hints may ask for in other temporaries.
MAX_KEPT = 1 << 27


def counted(source: Loop, suffix: str, length: Expr, typical: int, variables: Variables) -> Loop:
    """A new loop from 0 that serves the loop *source*, without a body yet."""
    iname = p.Variable(variables.fresh_iname(source, suffix))
    return Loop(iname.name, 0, length, (), typical, facts=(iname.ge(0), iname.lt(length)))


def into_runs(loop: Loop, size: int, variables: Variables) -> tuple[Loop, Expr, Expr, Body]:
    """A loop over the runs of *size* iterations, the variables for a run's start and length, and what sets those."""
    number = minimum(loop.length, (loop.length - 1) // size + 1)  # this neither overflows, nor needs a cast on the host
    runs = counted(loop, "run", number, ceil_div(loop.typical, size), variables)
    first, count = (variables.add(f"{loop.iname}_{name}", variables.index_dtype) for name in ("first", "count"))
    bounds = flatten(loop.start + runs.variable * size), minimum(loop.length - runs.variable * size, size)
    return replace(runs, own=frozenset([first.name, count.name])), first, count, copies((first, count), bounds)


def offsets(loops: Sequence[Loop]) -> tuple[Expr, ...]:
    return tuple(flatten(loop.variable - loop.start) for loop in loops)


def array_over(place: Expr, suffix: str, loops: Sequence[Loop], variables: Variables) -> Expr:
    """A new array with a value of *place* for each iteration of *loops*, whose lengths follow from the arguments."""
    return variables.like(place, suffix, tuple(loop.length for loop in loops) or (1,))


def _partial_results(
    loop: Loop, outer: Loop, rows: Sequence[Loop], variables: Variables
) -> tuple[Loop, Body, Body, Body]:
    """*loop* with new accumulators, what starts those, what stores them for an iteration of *outer*, and the merge."""
    merge = counted(loop, "merge", outer.length, outer.typical, variables)
    names: dict[str, Expr] = {}
    starts: list[Node] = []
    stores: list[Node] = []
    steps: list[Node] = []
    for step in dependence(loop, variables).folds:
        own = tuple(variables.like(target, "part") for target in step.targets)
        arrays = [array_over(target, "partial", [*rows, outer], variables) for target in step.targets]
        names.update(zip(map(name_of, step.targets), own, strict=True))
        starts += replace(step, targets=own).start()
        stores += copies([array[offsets([*rows, outer])] for array in arrays], own, step.origin)
        steps.append(step.of_partial([array[offsets([*rows, merge])] for array in arrays]))
    merging = (replace(merge, body=tuple(steps)),) if steps else ()
    return replace(loop, body=renamed(loop.body, names)), tuple(starts), tuple(stores), merging


def into_iterations(loop: Loop, rows: Sequence[Loop], variables: Variables) -> list[Node]:
    """Make a loop with accumulators parallel, by keeping what each iteration adds.

    Before::

        for i
            best = better(best, f(i))

    After::

        for i
            partial[i] = f(i)
        for i
            best = better(best, partial[i])
    """
    inner, starts, stores, merging = _partial_results(loop, loop, rows, variables)
    own = loop.own.union(*(start.writes for start in starts))
    return [replace(inner, body=(*starts, *inner.body, *stores), own=own), *merging]


def into_parts(loop: Loop, parts: Loop, rows: Sequence[Loop], variables: Variables) -> list[Node]:
    """Give each iteration of the new loop *parts* a run of the iterations, and accumulators of its own.

    Before::

        for j
            total += a[j]

    After::

        for part
            partial[part] = sum of a[j] over the part's run
        for part
            total += partial[part]
    """
    inner, starts, stores, merging = _partial_results(loop, parts, rows, variables)
    unit = _ALIGNED if loop.typical >= 4 * _ALIGNED * parts.typical else 1
    share = variables.add(f"{loop.iname}_share", np.int64)
    first, count = (variables.add(f"{loop.iname}_{name}", variables.index_dtype) for name in ("first", "count"))
    length = cast(loop.length, np.int64)
    run = copies(
        (share, first, count),
        (
            product(ceil_div(length, product(parts.length, unit)), unit),
            minimum(parts.variable * share, length),
            minimum(share, length - first),
        ),
    )
    typical = ceil_div(loop.typical, parts.typical * unit) * unit
    inner = replace(inner, start=flatten(loop.start + first), length=count, typical=typical, is_exact=False)
    own = frozenset().union(*(node.writes for node in (*run, *starts)))
    return [replace(parts, body=(*run, *starts, inner, *stores), own=own, is_independent=True), *merging]


def with_array_copies(
    loop: Loop, most: int, lengths: Sequence[Sequence[int]], variables: Variables, *, interleaved: bool
) -> list[Node]:
    """:func:`into_parts` for a loop whose accumulators are arrays, which usually have the shapes *lengths*.

    There are at *most* so many parts. Their copies follow each other in memory, or are *interleaved*.

    Before::

        for i
            total[label[i]] += x[i]

    After::

        for part
            copy[part, :] = 0
            copy[part, label[i]] += x[i], for the part's run
        for k, part
            total[k] += copy[part, k]
    """
    steps = dependence(loop, variables).scatters
    shapes = [variables[name_of(step.targets[0])].shape for step in steps]
    room = MAX_COPIED // maximum(sum(prod(shape) for shape in shapes), 1)
    parts = counted(loop, "part", maximum(minimum(room, most), 1), most, variables)

    def placed(part: Expr, index: Sequence[Expr]) -> tuple[Expr, ...]:
        return (*index, part) if interleaved else (part, *index)

    clearing: list[Node] = []
    merging: list[Node] = []
    body = loop.body
    for step, shape, typical in zip(steps, shapes, lengths, strict=True):
        name = name_of(step.targets[0])
        copy = variables.like(step.targets[0], "copy", placed(parts.length, shape))

        def redirect(node: Node, name: str = name, copy: Expr = copy) -> list[Node]:
            if not (isinstance(node, Fold) and name in node.writes):
                return [node]
            return [replace(node, targets=(copy[placed(parts.variable, node.targets[0].index_tuple)],))]

        body = rebuilt(body, redirect)
        axes = [counted(loop, name, *pair, variables) for pair in zip(shape, typical, strict=True)]
        clearing += _nested(axes, (Assign(copy[placed(parts.variable, offsets(axes))], step.neutral[0], step.origin),))
        merge, total = counted(loop, "merge", parts.length, most, variables), variables.like(copy, "total")
        adding = replace(step, targets=(total,), terms=(copy[placed(merge.variable, offsets(axes))],))
        result = replace(step, targets=(p.Variable(name)[offsets(axes)],), terms=(total,))
        axes[-1] = replace(axes[-1], own=frozenset([total.name]))
        merging += _nested(axes, (*adding.start(), replace(merge, body=(adding,)), result))
    spread, *rest = into_parts(replace(loop, body=body), parts, (), variables)
    return [replace(spread, body=(*clearing, *spread.children)), *rest, *merging]  # type: ignore[type-var]


def _nested(loops: Sequence[Loop], body: Body) -> Body:
    for loop in reversed(loops):
        body = (replace(loop, body=body),)
    return body


def into_halves(loop: Loop, rows: Sequence[Loop], variables: Variables) -> list[Node] | None:
    """Part the statements that can be spread from those that cannot, if the former do much of the work.

    Before::

        for i
            k = nearest(i)
            last[k] = i

    After::

        for i
            ks[i] = nearest(i)
        for i
            last[ks[i]] = i
    """
    blocked, size, total = dependence(loop, variables).names, len(loop.body), work(loop.body)
    # The longest spreadable head comes first, and then the longest such tail.
    for cut, side in [*((k, 0) for k in reversed(range(1, size))), *((k, 1) for k in range(1, size))]:
        halves = loop.body[:cut], loop.body[cut:]
        passed = conflicts(*halves)
        if passed & blocked or any(map(variables.is_array, passed & loop.own)) or 2 * work(halves[side]) < total:
            continue
        if len(passed & loop.own) * prod(each.typical for each in (*rows, loop)) > MAX_KEPT:
            continue
        if dependence(replace(loop, body=halves[side]), variables).is_spreadable:
            return _halves(loop, *halves, rows, variables)
    return None


def _halves(loop: Loop, head: Body, tail: Body, rows: Sequence[Loop], variables: Variables) -> list[Node]:
    passed = [p.Variable(name) for name in sorted(conflicts(head, tail) & loop.own)]
    kept = [array_over(name, "kept", [*rows, loop], variables)[offsets([*rows, loop])] for name in passed]
    again = {name.name: variables.like(name, "again") for name in passed}
    head, tail = head + copies(kept, passed), copies(list(again.values()), kept) + renamed(tail, again)
    own = loop.own.union(name.name for name in again.values())
    first, second = (replace(loop, body=half, own=own & uses(half)) for half in (head, tail))
    iname = variables.fresh_iname(loop)  # a plan tells its loops apart by their inames
    return [first, *renamed([replace(second, iname=iname)], {loop.iname: p.Variable(iname)})]
