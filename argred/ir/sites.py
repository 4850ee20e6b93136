"""An arg-reduction in its one normal form, with the instructions that feed it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import loopy as lp
import numpy as np
import pymbolic.primitives as p
from loopy import Reduction
from pytools.tag import Tag, tag_dataclass

from argred.compat.names import flatten
from argred.ir import domains
from argred.ir.builder import Builder, Fragment, Instruction, inames_used_by
from argred.ir.expressions import Expr, dependencies, is_true, reduction_inames, substitute
from argred.ir.reduction import ArgReduction, declare, keep_winner
from argred.ordering import Candidate, Comparator


@tag_dataclass
class ArgResult(Tag):
    """Marks the instruction of a step-form reduction, and so the stores that loopy makes of it."""


@tag_dataclass
class SetAside(Tag):
    """Marks a loop that will move into a callee. *name* is what the user called it."""

    name: str


@p.expr_dataclass(init=False)
class _Uncalled(Reduction):
    mapper_method = "map_reduction"
    function = None


class SiteInstruction(lp.CallInstruction):
    """loopy's inliner and its ``l.auto`` tag ask each ``CallInstruction`` for the function that it calls."""

    def __init__(self, assignees: Any, expression: Expr, *args: Any, **kwargs: Any) -> None:
        if type(expression) is Reduction:
            expression = _Uncalled(
                expression.operation, expression.inames, expression.expr, expression.allow_simultaneous
            )
        super().__init__(assignees, expression, *args, **kwargs)


def is_site(insn: Instruction) -> bool:
    expression = getattr(insn, "expression", None)
    return isinstance(expression, Reduction) and isinstance(expression.operation, ArgReduction)


def site_ids(kernel: lp.LoopKernel) -> list[str]:
    return [str(insn.id) for insn in kernel.instructions if is_site(insn)]


def with_renamed(insn: Instruction, names: Mapping[str, str]) -> Instruction:
    """*insn* with new names for variables and loops."""
    variables = {old: p.Variable(new) for old, new in names.items()}
    insn = insn.with_transformed_expressions(lambda e: substitute(e, variables))
    return insn.copy(within_inames=frozenset(names.get(name, name) for name in insn.within_inames))


@dataclass(frozen=True, eq=False)
class Site:
    """``*keys, *indices, found = reduce(ArgReduction, inames, *keys, *indices, is_candidate)``."""

    kernel: lp.LoopKernel
    insn: Instruction

    @property
    def operation(self) -> ArgReduction:
        operation: ArgReduction = self.insn.expression.operation
        return operation

    @property
    def comparator(self) -> Comparator:
        return self.operation.comparator

    @property
    def inames(self) -> tuple[str, ...]:
        return tuple(self.insn.expression.inames)

    @property
    def operand(self) -> Candidate:
        operand = Candidate.of(self.insn.expression.expr, self.comparator.n_keys)
        return replace(operand, found=np.bool_(operand.found)) if type(operand.found) is int else operand

    @cached_property
    def feeders(self) -> list[Instruction]:
        """The other instructions inside the reduction's loops."""
        inner = reduction_inames(self.insn.expression)
        while True:
            found = [insn for insn in self.kernel.instructions if insn.within_inames & inner]
            wider = inner.union(*map(inames_used_by, found)) - self.insn.within_inames
            if wider == inner:
                return found
            inner = wider

    @cached_property
    def inner_inames(self) -> frozenset[str]:
        return frozenset().union(*map(inames_used_by, [self.insn, *self.feeders])) - self.insn.within_inames

    @cached_property
    def scratch(self) -> frozenset[str]:
        """The variables that the feeders write."""
        return frozenset(name for insn in self.feeders for name in insn.assignee_var_names())

    def is_self_contained(self) -> bool:
        """Do the reduction's loops do nothing but compute its result?"""
        kernel, ids = self.kernel, {self.insn.id, *(insn.id for insn in self.feeders)}
        if self.insn.groups or self.insn.conflicts_with_groups:
            return False
        for insn in self.feeders:
            if not isinstance(insn, lp.MultiAssignmentBase | lp.NoOpInstruction) or insn.groups:
                return False
            if not insn.within_inames >= self.insn.within_inames or getattr(insn, "atomicity", False):
                return False
        for name in self.scratch:
            tv = kernel.temporary_variables.get(name)
            if tv is None or tv.address_space not in (lp.auto, lp.AddressSpace.PRIVATE) or tv.base_storage:
                return False
            if not kernel.reader_map().get(name, set()) | kernel.writer_map()[name] <= ids:
                return False
        return self.scratch.isdisjoint(self.insn.assignee_var_names())

    def is_tagged(self) -> bool:
        slabs = self.kernel.iname_slab_increments
        tags = [tag for name in self.inner_inames for tag in self.kernel.inames[name].tags]
        has_slabs = any(any(slabs.get(name, ())) for name in self.inner_inames)
        return has_slabs or not all(isinstance(tag, SetAside) for tag in tags)

    def direction(self, iname: str) -> int:
        """1 if the indices grow with *iname* whatever else is held fixed, -1 if they fall, else 0."""
        if self.scratch & dependencies(self.operand.indices):
            return 0
        moving = [index for index in self.operand.indices if iname in dependencies(index)]
        step = slope(moving[0], iname) if moving else None
        return (step > 0) - (step < 0) if type(step) is int else 0

    def dtypes(self, callables: object) -> Candidate:
        """The types of the result's fields, in a kernel whose types are known."""
        read = lp.type_inference.TypeReader(self.kernel, callables)
        return self.operation.numpy_dtypes(map(read, self.operand.fields))

    def body(self, outer: frozenset[str], *instructions: Instruction) -> Fragment:
        """The feeders, followed by *instructions*, for one iteration of the loops *outer*."""
        feeders = frozenset(insn.id for insn in self.feeders)
        last = [insn.copy(depends_on=insn.depends_on | feeders) for insn in instructions]
        return Fragment.cut(self.kernel, [*self.feeders, *last], outer, self.scratch)


def slope(expr: Expr, iname: str) -> Expr | None:
    """How much *expr* grows with each step of *iname*, or *None* if it is not linear in it."""
    if iname not in dependencies(expr):
        return 0
    if isinstance(expr, p.Variable):
        return 1
    if isinstance(expr, p.Sum):
        terms: list[Expr] = [slope(term, iname) for term in expr.children]
        return None if any(term is None for term in terms) else flatten(sum(terms))
    if isinstance(expr, p.Product):
        moving, *others = sorted(expr.children, key=lambda factor: iname not in dependencies(factor))
        result = slope(moving, iname)
        if result is not None and iname not in dependencies(tuple(others)):
            for factor in others:
                result = factor if type(result) is int and result == 1 else result * factor
            return result
    return None


def expand_to_loop(site: Site, callables: object) -> lp.LoopKernel:
    """Write the reduction of an outlined callee, whose types are known, as a plain loop.

    Before::

        v, ix, found = reduce(argred_argmin, j, a[j], j, True)

    After::

        best = nothing
        for j
            best = (a[j], j) if it wins else best
        end
        v, ix, found = best
    """
    kernel, comparator, dtypes = site.kernel, site.comparator, site.dtypes(callables)
    b = Builder(kernel, replacing=site.insn)
    feeders = frozenset(insn.id for insn in site.feeders)
    best = declare(b, "best", dtypes)
    b.after -= feeders
    b.assign_all(best.fields, comparator.nothing(dtypes).fields)
    b.after |= feeders
    with b.inside(*site.inames):
        new, name = site.operand, partial(b.let, "candidate")
        if is_true(new.found) and all(isinstance(index, p.Variable) for index in new.indices):
            new = replace(new, keys=tuple(map(name, new.keys, dtypes.keys)))
        else:
            new = new.map(name, dtypes)
        ascending = len(site.inames) == 1 and site.direction(site.inames[0]) > 0
        keep_winner(b, comparator, dtypes, best, best, new, ascending=ascending)
    for target, field in zip(site.insn.assignees, best.fields, strict=True):
        if target.name in kernel.arg_dict:
            b.assign(target, field)
    # The start of the loop must not wait for the feeders, as a replacement would.
    b.kernel = kernel.copy(
        instructions=[insn for insn in kernel.instructions if insn is not site.insn],
        temporary_variables={name: kernel.temporary_variables[name] for name in site.scratch},
    )
    b.replacing = None
    b.loop_priority.clear()
    return b.finish()


def looks_like_scan(site: Site) -> bool:
    """Does each row extend the row before it, so that loopy may realise it as a scan?"""
    if len(site.inames) > 1 or site.feeders:
        return False
    (iname,) = site.inames
    lower, upper = domains.names_in_bounds(site.kernel.domains[site.kernel.get_home_domain_index(iname)], iname)
    return bool((upper & site.insn.within_inames) - lower - dependencies(site.operand.fields))
