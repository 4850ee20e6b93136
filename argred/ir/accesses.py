"""Which array elements an instruction touches, whether they exist, and so how far a domain may be widened."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pymbolic.primitives as p
from loopy import LoopKernel, MultiAssignmentBase, Reduction

from argred.compat import domains
from argred.compat.domains import Domain
from argred.compat.names import SubArrayRef
from argred.ir.expressions import Expr, negate, transform


@dataclass(frozen=True)
class ElementAccess:
    """A read or a write of an array element, with the circumstances in which it happens."""

    subscript: p.Subscript
    inames: frozenset[str]  # the loops around it, reductions and swept axes included
    conditions: tuple[Expr, ...]  # what must hold for it to be evaluated

    @property
    def name(self) -> str:
        return str(self.subscript.aggregate.name)


def accesses_in(expr: Expr, inames: frozenset[str], conditions: tuple[Expr, ...] = ()) -> list[ElementAccess]:
    """The accesses in an expression that is evaluated in the loops *inames* where the *conditions* hold."""
    found: list[ElementAccess] = []

    def visit(node: Expr) -> Expr | None:
        parts: list[tuple[Expr, Sequence[str], tuple[Expr, ...]]]
        if isinstance(node, p.Subscript):
            found.append(ElementAccess(node, inames, conditions))
            return None
        if isinstance(node, Reduction):
            parts = [(node.expr, node.inames, ())]
        elif isinstance(node, SubArrayRef):
            parts = [(node.subscript, [v.name for v in node.swept_inames], ())]
        elif isinstance(node, p.If):
            test = node.condition
            parts = [(test, (), ()), (node.then, (), (test,)), (node.else_, (), (negate(test),))]
        elif isinstance(node, p.LogicalAnd):
            parts = [(part, (), node.children[:k]) for k, part in enumerate(node.children)]
        elif isinstance(node, p.LogicalOr):
            parts = [(part, (), tuple(map(negate, node.children[:k]))) for k, part in enumerate(node.children)]
        else:
            return None
        for part, loops, guards in parts:
            found.extend(accesses_in(part, inames.union(loops), conditions + guards))
        return node

    transform(expr, visit)
    return found


def accesses_of(insn: Any) -> Iterator[ElementAccess]:
    yield from accesses_in(tuple(insn.predicates), insn.within_inames)
    if isinstance(insn, MultiAssignmentBase):
        yield from accesses_in((*insn.assignees, insn.expression), insn.within_inames, tuple(insn.predicates))


def axes_in_bounds(kernel: LoopKernel, subscript: p.Subscript, points: Domain) -> list[bool | None]:
    """For each axis, whether its index is in bounds at all *points*. *None* means unknown."""
    shape = getattr(kernel.get_var_descriptor(subscript.aggregate.name), "shape", None)
    if not isinstance(shape, tuple) or len(shape) != len(subscript.index_tuple):
        return [None] * len(subscript.index_tuple)
    return [
        None if length is None else domains.is_within(points, index, length)
        for index, length in zip(subscript.index_tuple, shape, strict=True)
    ]


def leaves_bounds(kernel: LoopKernel, access: ElementAccess, overrides: Sequence[Domain] = ()) -> bool:
    """Would loopy's bounds check reject this access?"""
    points = domains.iterations(kernel, access.inames, overrides)
    if not kernel.temporary_variables.keys().isdisjoint(domains.parameters_of(points)):
        return False
    for condition in access.conditions:
        points = domains.where_holds(points, condition)
    return False in axes_in_bounds(kernel, access.subscript, points)


def outer_domain(kernel: LoopKernel, domain: Domain, inner: Collection[str]) -> Domain:
    """What is left of *domain* for the loops around the reductions over *inner*.

    loopy runs a loop over the projection of its domain, which skips every row whose reduction is
    empty. Those rows need their "no candidate" result, so they are kept wherever the statements in
    them stay in bounds.
    """
    narrow, wide = domains.without(domain, inner), domains.forget(domain, inner)
    if domains.is_subset(wide, narrow) or not domains.is_bounded(wide):
        return narrow
    outer = set(domains.inames_of(wide))
    for insn in kernel.instructions:
        for access in accesses_of(insn):
            if access.inames & outer and access.inames.isdisjoint(inner):
                others = [d for d in kernel.domains if d is not domain and access.inames & set(domains.inames_of(d))]
                if leaves_bounds(kernel, access, [wide, *others]):
                    return narrow
    return wide


def remove_inames(kernel: LoopKernel, gone: Collection[str]) -> LoopKernel:
    """Take the loops of reductions that have moved elsewhere out of the domains."""
    kept = []
    for domain in kernel.domains:
        inner = [name for name in domains.inames_of(domain) if name in gone]
        if not inner:
            kept.append(domain)
        elif len(inner) < len(domains.inames_of(domain)):
            kept.append(outer_domain(kernel, domain, inner))
    # loopy gives an untyped argument the index type only while it is a parameter of some domain.
    kept = kept or [domains.universe([])]
    kept[0] = domains.with_parameters(kept[0], kernel.all_params() & kernel.arg_dict.keys())
    priorities = {tuple(name for name in order if name not in gone) for order in kernel.loop_priority}
    return kernel.copy(domains=kept, loop_priority=frozenset(order for order in priorities if len(order) > 1))
