"""What one iteration of a loop needs from another: nothing, only accumulators, or more."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import combinations_with_replacement

import pymbolic.primitives as p

from argred.compat import domains
from argred.compat.names import flatten
from argred.ir.expressions import Expr, conjuncts, dependencies, is_integer_formula, nodes, slope, substitute
from argred.schedules.general.tree import (
    Body,
    Fold,
    Loop,
    Node,
    Variables,
    When,
    index_of,
    loops_of,
    name_of,
    signed,
    walk,
    writes,
)


@dataclass(frozen=True, eq=False)
class ArrayUse:
    """A read or a write of an array, by *node* in the loops and branches *path*."""

    place: Expr
    is_write: bool
    node: Node
    path: Body
    changing: frozenset[str]  # the names that are written around it
    variables: Variables

    @property
    def name(self) -> str:
        return name_of(self.place)

    @property
    def index(self) -> tuple[Expr, ...]:
        return index_of(self.place)

    @cached_property
    def facts(self) -> list[Expr]:
        """The comparisons of integers that hold here."""
        tests = [part for node in self.path if isinstance(node, When) for part in conjuncts(node.condition)]
        tests = [t for t in tests if isinstance(t, p.Comparison) and is_integer_formula((t.left, t.right))]
        tests = [test for test in tests if all(map(self.variables.is_signed, dependencies(test)))]
        bounds = [fact for loop in loops_of(self.path) for fact in loop.facts]
        return [fact for fact in (*bounds, *tests) if self.changing.isdisjoint(dependencies(fact))]


def reads_in(node: Node, variables: Variables) -> list[Expr]:
    """The elements of arrays that *node* itself reads."""
    found = nodes((*node.inputs, *map(index_of, node.outputs)), p.Subscript)
    whole = (name for name in sorted(node.operands) if variables.is_array(name) and variables[name].shape == ())
    return [*found, *map(p.Variable, whole)]


def accesses(body: Sequence[Node], variables: Variables) -> Iterator[ArrayUse]:
    changing = writes(body)
    for node, path in walk(body):
        stores = [place for place in node.outputs if variables.is_array(name_of(place))]
        yield from (ArrayUse(place, False, node, path, changing, variables) for place in reads_in(node, variables))
        yield from (ArrayUse(place, True, node, path, changing, variables) for place in stores)


@dataclass(frozen=True)
class Dependence:
    """What the iterations of a loop share.

    *folds* has a step for each accumulator in scalars, and *scatters* for each that is an array. *carried* names the
    other variables through which one iteration may reach another.
    """

    folds: tuple[Fold, ...]
    scatters: tuple[Fold, ...]
    carried: tuple[str, ...]
    is_tagged: bool

    @property
    def is_spreadable(self) -> bool:
        """Can workers share the iterations, each with accumulators of its own?"""
        return not (self.carried or self.scatters or self.is_tagged)

    @property
    def is_parallel(self) -> bool:
        return self.is_spreadable and not self.folds

    @property
    def names(self) -> set[str]:
        return {*self.carried, *(name for step in (*self.folds, *self.scatters) for name in step.writes)}


@lru_cache(maxsize=512)
def dependence(loop: Loop, variables: Variables) -> Dependence:
    if loop.is_independent:
        return Dependence((), (), (), is_tagged=False)
    shared, touches = loop.writes - loop.inner_own, defaultdict(list)
    for access in accesses(loop.body, variables):
        touches[access.name].append(access)
    everything = [node for node, _ in walk(loop.body)]
    folds, scatters, carried = {}, [], []
    for name in sorted(shared):
        if variables.is_array(name) and _are_apart(loop, touches[name]):
            continue
        users = [node for node in everything if name in node.operands or name in map(name_of, node.outputs)]
        steps = [node for node in users if isinstance(node, Fold) and _only_folds(node, name)]
        if len(steps) < len(users) or len({step.operation for step in steps}) > 1 or name in loop.operands:
            carried.append(name)
        elif variables.is_array(name):
            scatters.append(steps[0])
        else:
            folds[steps[0].targets] = steps[0]
    return Dependence(tuple(folds.values()), tuple(scatters), tuple(carried), loop.tag is not None)


def _only_folds(step: Fold, name: str) -> bool:
    return name in step.writes and name not in dependencies((step.terms, *map(index_of, step.targets)))


def _are_apart(loop: Loop, touches: Sequence[ArrayUse]) -> bool:
    """Does no iteration touch an element that another one writes?"""
    distinct = list({(a.place, a.is_write, a.path): a for a in touches}.values())
    return not any(
        _may_collide(loop, a, b) for a, b in combinations_with_replacement(distinct, 2) if a.is_write or b.is_write
    )


def _may_collide(loop: Loop, a: ArrayUse, b: ArrayUse) -> bool:
    inner = {inside.iname for inside in loops_of((*a.path, *b.path))}
    pairs = [pair for pair in zip(a.index, b.index, strict=False) if loop.writes.isdisjoint(dependencies(pair))]
    for x, y in pairs:
        step = slope(x, loop.iname)
        if step is None or step == 0 or step != slope(y, loop.iname) or inner & dependencies(step):
            continue
        if type(step) is int and inner.isdisjoint(dependencies((x, y))):
            first, second = (flatten(substitute(index, {loop.iname: 0})) for index in (x, y))
            if x == y or (type(first) is type(second) is int and (first - second) % step):
                return False
        if type(step) is not int and all(_stays_in_row(loop, *case, step) for case in [(a, x), (b, y)]):
            return False
    primed = {name: p.Variable(f"{name}'") for name in (loop.iname, *inner)}
    given = [*loop.facts, *a.facts, *substitute((*loop.facts, *b.facts), primed), loop.variable.ne(primed[loop.iname])]
    return not domains.implies([*given, *(p.Comparison(x, "==", substitute(y, primed)) for x, y in pairs)], [])


def _stays_in_row(loop: Loop, access: ArrayUse, index: Expr, row_length: Expr) -> bool:
    """For an index such as ``i*m + j``, is ``0 <= j < m``?"""
    rest = flatten(substitute(index, {loop.iname: 0}))
    return domains.implies(access.facts, [([p.Comparison(0, "<=", rest), p.Comparison(rest, "<", row_length)], ())])


def is_in_bounds(place: Expr, facts: Sequence[Expr], variables: Variables) -> bool:
    """Does this element exist wherever the *facts* hold, whatever the conditions around it say?"""
    shape, index = variables[name_of(place)].shape, index_of(place)
    if not isinstance(shape, tuple) or len(shape) != len(index) or any(length is None for length in shape):
        return False
    if not dependencies(index).isdisjoint(variables.temporaries):
        return False
    limits = [
        c
        for i, n in zip(index, shape, strict=True)
        for c in (p.Comparison(0, "<=", i), p.Comparison(i, "<", signed(n)))
    ]
    return domains.implies(facts, [(limits, ())], variables.kernel.assumptions)


def cannot_fault(body: Sequence[Node], facts: Sequence[Expr], variables: Variables) -> bool:
    """May *body* run where a condition around it is false?"""
    for node, path in walk(body):
        known = [*facts, *(fact for loop in loops_of(path) for fact in loop.facts)]
        if any(dependencies(division.denominator) for division in nodes(node.inputs, p.FloorDiv | p.Remainder)):
            return False
        if not all(is_in_bounds(place, known, variables) for place in reads_in(node, variables)):
            return False
    return True
