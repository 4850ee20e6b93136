"""Loop domains: the sets of points that a kernel's loops run over. The functions that call isl come from compat."""

from __future__ import annotations  # noqa: I001  (it would put each name below on a line of its own)

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import pymbolic.primitives as p
from loopy import LoopKernel
from pymbolic import flatten

from argred.compat import isl
from argred.compat.isl import (  # noqa: F401
    Domain, allows, as_condition, as_parameters, bind, branch, constrained_parameters, coupled_inames, first_value,
    fixed_parameters, has_stride, inames_of, intersect, interval, is_bounded, is_subset, is_within, lower_bound,
    names_in_bounds, no_assumptions, parameters_of, project_out, rename, universe, upper_bound, with_parameters,
)  # fmt: skip
from argred.ir.expressions import Expr, all_of, dependencies, maximum, minimum, substitute


def duplicate(domain: Domain, names: Mapping[str, str], kept: Collection[str]) -> list[Domain]:
    """Copy each of the inames *names* under its new name. Of the old ones, those in *kept* stay."""
    old = set(inames_of(domain)).intersection(names)
    if not old:
        return [domain]
    copy = rename(domain, names)
    if old.isdisjoint(kept):
        return [copy]
    if len(old) == len(inames_of(domain)):
        return [project_out(domain, old.difference(kept)), copy]
    return [project_out(intersect([domain, copy]), old.difference(kept))]


def forget(domain: Domain, gone: Collection[str]) -> Domain:
    """Remove inames with every constraint on them. The rest may grow, or become unbounded."""
    return project_out(isl.filter_constraints(domain, set(gone).isdisjoint), gone)


def without(domain: Domain, gone: Collection[str]) -> Domain:
    """Project inames out, but keep the other loops alive for sizes at which those are empty."""
    if set(gone).isdisjoint(inames_of(domain)):
        return domain
    projection = project_out(domain, gone)
    return isl.meet(forget(domain, gone), isl.filter_constraints(projection, set(inames_of(projection)).intersection))


def inner_domains(kernel: LoopKernel, inner: Collection[str], outer: Collection[str]) -> list[Domain]:
    """Return the domains of the loops *inner*, for one iteration of the loops *outer*."""
    result = []
    for domain in kernel.domains:
        if not set(inner).isdisjoint(inames_of(domain)):
            domain = project_out(domain, fixed_parameters(kernel))
            domain = without(domain, [n for n in inames_of(domain) if n not in inner and n not in outer])
            own = isl.filter_constraints(domain, set(inner).intersection)
            sizes_only = isl.filter_constraints(domain, set(inames_of(domain)).isdisjoint)
            domain = as_parameters(isl.meet(own, sizes_only), outer)
            result.append(project_out(domain, set(parameters_of(domain)).difference(constrained_parameters(domain))))
    return result


def iterations(kernel: LoopKernel, inames: Collection[str], overrides: Sequence[Domain] = ()) -> Domain:
    """Return the points at which a statement in the loops *inames* runs, under the kernel's assumptions."""
    domains = list(overrides) or [d for d in kernel.domains if not set(inames).isdisjoint(inames_of(d))]
    result = intersect([*domains, kernel.assumptions])
    return project_out(result, [name for name in inames_of(result) if name not in inames])


def may_collide(a: Domain, a_index: Sequence[Expr], b: Domain, b_index: Sequence[Expr], iname: str) -> bool:
    """Tell whether points of *a* and *b* that differ in *iname* can give the same index. *None* matches any."""
    primed = {name: p.Variable(f"{name}'") for name in inames_of(b)}
    gaps = [x - substitute(y, primed) for x, y in zip(a_index, b_index, strict=True) if x is not None and y is not None]
    pairs = intersect([a, rename(b, {name: new.name for name, new in primed.items()})])
    return isl.has_point(with_parameters(pairs, dependencies(tuple(gaps))), p.Variable(iname) - primed[iname], gaps)


def where_holds(domain: Domain, condition: Expr) -> Domain:
    """Narrow a domain by as much of a condition as isl can express."""
    if isinstance(condition, p.LogicalAnd):
        return reduce(where_holds, condition.children, domain)
    return isl.where(domain, condition) if isinstance(condition, p.Comparison | p.LogicalOr | p.LogicalNot) else domain


def are_equal(kernel: LoopKernel, a: Expr, b: Expr) -> bool:
    """Tell whether two sizes agree wherever the kernel's assumptions hold."""
    return a == b or bool(is_within(with_parameters(iterations(kernel, ()), dependencies((a, b))), a - b, 1))


@dataclass(frozen=True)
class Range:
    """The consecutive values that an iname takes."""

    iname: str
    start: Expr
    length: Expr


@dataclass(frozen=True)
class Box:
    """A rectangular cover of a domain. No length is negative, and *contains* tells the domain from the rest."""

    ranges: tuple[Range, ...]
    contains: Expr


def bounding_box(domain: Domain) -> Box | None:
    """Return the box around a domain, or *None* if it is unbounded."""
    if isl.is_empty(domain):
        return Box(tuple(Range(name, 0, 0) for name in inames_of(domain)), True)
    ranges, shadows = [], {name: isl.shadow(domain, name) for name in inames_of(domain)}
    for name, shadow in shadows.items():
        starts, stops, conditions = isl.bounds_of(shadow)
        if not starts or not stops:
            return None
        start = reduce(maximum, starts)
        length = maximum(flatten(reduce(minimum, stops) - start), 0)
        ranges.append(Range(name, start, p.If(all_of(*conditions), length, 0) if conditions else length))
    return Box(tuple(ranges), all_of(*isl.conditions_within(domain, shadows.values())))


def plain_range(domain: Domain) -> Range | None:
    """Return the range of a domain's one iname, if it has no gaps. Its length may be negative where it is empty."""
    if isl.is_empty(domain):
        return Range(inames_of(domain)[0], 0, 0)
    span = isl.start_and_length(domain) if is_bounded(domain) and not has_stride(domain) else None
    return Range(inames_of(domain)[0], *span) if span else None


def loop_over(domain: Domain, iname: str) -> tuple[Expr, Expr, Expr]:
    """For a loop inside all other inames of the domain, return whether it runs, and its first and last value."""
    domain = as_parameters(domain, set(inames_of(domain)) - {iname})
    if isl.is_empty(domain):
        return False, 0, -1
    return as_condition(project_out(domain, [iname])), *isl.first_and_last(domain)
