"""Loop domains. The compiler core makes all of its isl calls here."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import islpy as isl
import pymbolic.primitives as p
from loopy import LoopKernel
from pymbolic import flatten

from argred.compat.names import (
    ExpressionToAffineConversionError,
    aff_to_expr,
    condition_to_set,
    constraint_to_cond_expr,
    guarded_pwaff_from_expr,
    pw_aff_to_expr,
    set_to_cond_expr,
)
from argred.ir.expressions import Expr, all_of, dependencies, maximum, minimum, substitute

Domain = Any  # an isl.BasicSet
SET, PARAM = isl.dim_type.set, isl.dim_type.param


def inames_of(domain: Domain) -> list[str]:
    return list(domain.get_var_names(SET))


def parameters_of(domain: Domain) -> list[str]:
    return list(domain.get_var_names(PARAM))


def has_stride(domain: Domain) -> bool:
    return bool(domain.dim(isl.dim_type.div))


def universe(inames: Sequence[str], parameters: Iterable[str] = ()) -> Domain:
    space = isl.Space.create_from_names(isl.DEFAULT_CONTEXT, set=list(inames), params=sorted(parameters))
    return isl.BasicSet.universe(space)


def affine(domain: Domain, expr: Expr) -> Any:
    """*expr* as an isl function on the domain's space, or *None* if it is none."""
    if not dependencies(expr) <= set(domain.get_var_dict()):
        return None
    try:
        return guarded_pwaff_from_expr(domain.space, expr, frozenset())
    except ExpressionToAffineConversionError:
        return None


def interval(iname: str, stop: Expr) -> Domain | None:
    """``0 <= iname < stop``, or *None* if isl cannot express that."""
    space = universe([iname], dependencies(stop))
    variable, bound = affine(space, p.Variable(iname)), affine(space, stop)
    if variable is None or bound is None:
        return None
    pieces = (variable.nonneg_set() & variable.lt_set(bound)).get_basic_sets()
    return pieces[0] if len(pieces) == 1 else None if pieces else isl.BasicSet.empty(space.space)


def branch(iname: str, flag: str) -> Domain:
    """A loop that runs once if *flag* is positive, for which loopy writes an ``if``."""
    return isl.BasicSet(f"[{flag}] -> {{[{iname}]: {iname} = 0 and {flag} > 0}}")


def rename(domain: Domain, names: Mapping[str, str]) -> Domain:
    for name, (kind, position) in domain.get_var_dict().items():
        if name in names:
            domain = domain.set_dim_name(kind, position, names[name])
    return domain


def duplicate(domain: Domain, names: Mapping[str, str], kept: Collection[str]) -> list[Domain]:
    """*domain* with a copy of each of the inames *names* under its new name. Of the old ones, those in *kept* stay."""
    old = set(inames_of(domain)).intersection(names)
    if not old:
        return [domain]
    copy = rename(domain, names)
    if old.isdisjoint(kept):
        return [copy]
    if len(old) == len(inames_of(domain)):
        return [project_out(domain, old.difference(kept)), copy]
    return [project_out(intersect([domain, copy]), old.difference(kept))]


def project_out(domain: Domain, names: Iterable[str]) -> Domain:
    for name in names:
        if name in domain.get_var_dict():
            domain = domain.project_out(*domain.get_var_dict()[name], 1)
    return domain


def as_parameters(domain: Domain, names: Collection[str]) -> Domain:
    for name in inames_of(domain):
        if name in names:
            domain = domain.move_dims(PARAM, domain.dim(PARAM), SET, domain.get_var_dict()[name][1], 1)
    return domain


def with_parameters(domain: Domain, names: Iterable[str]) -> Domain:
    for name in sorted(set(names) - set(domain.get_var_dict())):
        domain = domain.add_dims(PARAM, 1).set_dim_name(PARAM, domain.dim(PARAM), name)
    return domain


def bind(domain: Domain, name: str, value: Expr) -> Domain | None:
    """Replace a parameter by an expression, or give *None* if that is not quasi-affine."""
    domain = with_parameters(rename(domain, {name: "@"}), dependencies(value))
    function = affine(domain, value)
    if function is None:
        return None
    equal = function.eq_set(affine(domain, p.Variable("@"))).get_basic_sets()
    return project_out(domain & equal[0], ["@"]) if len(equal) == 1 else None


def _constraints(domain: Domain) -> list[tuple[Any, frozenset[str]]]:
    """Each constraint, with the names that it involves."""
    (explicit,) = domain.compute_divs().get_basic_sets() or [domain] if has_stride(domain) else [domain]
    places = explicit.get_var_dict()
    return [
        (c, frozenset(name for name, place in places.items() if c.involves_dims(*place, 1)))
        for c in explicit.get_constraints()
    ]


def _build(like: Domain, constraints: Iterable[Any]) -> Domain:
    result = isl.BasicSet.universe(like.space)
    for constraint in constraints:
        result = result & isl.BasicSet.from_constraint(constraint)
    return result


def constrained_parameters(domain: Domain) -> list[str]:
    return [name for name in parameters_of(domain) if domain.involves_dims(*domain.get_var_dict()[name], 1)]


def _drop_idle_parameters(domain: Domain) -> Domain:
    return project_out(domain, set(parameters_of(domain)).difference(constrained_parameters(domain)))


def forget(domain: Domain, gone: Collection[str]) -> Domain:
    """Remove inames with every constraint on them. The rest may grow, or become unbounded."""
    kept = _build(domain, (c for c, names in _constraints(domain) if names.isdisjoint(gone)))
    return project_out(kept, gone)


def without(domain: Domain, gone: Collection[str]) -> Domain:
    """Project inames out, but keep the other loops alive for sizes at which those are empty."""
    if set(gone).isdisjoint(inames_of(domain)):
        return domain
    projection = project_out(domain, gone)
    remaining = set(inames_of(projection))
    bounds = _build(projection, (c for c, names in _constraints(projection) if names & remaining))
    return forget(domain, gone) & bounds


def inner_domains(kernel: LoopKernel, inner: Collection[str], outer: Collection[str]) -> list[Domain]:
    """The domains of the loops *inner*, for one iteration of the loops *outer*."""
    result = []
    for domain in kernel.domains:
        if not set(inner).isdisjoint(inames_of(domain)):
            domain = without(domain, [n for n in inames_of(domain) if n not in inner and n not in outer])
            own = _build(domain, (c for c, names in _constraints(domain) if not names.isdisjoint(inner)))
            sizes_only = _build(domain, (c for c, names in _constraints(domain) if names.isdisjoint(inames_of(domain))))
            result.append(_drop_idle_parameters(as_parameters(own & sizes_only, outer)))
    return result


def coupled_inames(domain: Domain) -> list[frozenset[str]]:
    """For each constraint, the inames that it ties together."""
    return [names.intersection(inames_of(domain)) for _, names in _constraints(domain)]


def intersect(domains: Sequence[Domain]) -> Domain:
    """One domain over the inames of all."""
    inames = list(dict.fromkeys(name for domain in domains for name in inames_of(domain)))
    space = universe(inames, {name for domain in domains for name in parameters_of(domain)} - set(inames))
    for domain in domains:
        for name in set(parameters_of(domain)).intersection(inames):
            domain = domain.move_dims(SET, 0, *domain.get_var_dict()[name], 1)
        space = space & isl.align_spaces(domain, space, obj_bigger_ok=False)
    return space


def iterations(kernel: LoopKernel, inames: Collection[str], overrides: Sequence[Domain] = ()) -> Domain:
    """The points at which a statement in the loops *inames* runs, under the kernel's assumptions."""
    domains = list(overrides) or [d for d in kernel.domains if not set(inames).isdisjoint(inames_of(d))]
    result = intersect([*domains, isl.BasicSet.from_params(kernel.assumptions)])
    return project_out(result, [name for name in inames_of(result) if name not in inames])


def may_collide(a: Domain, a_index: Sequence[Expr], b: Domain, b_index: Sequence[Expr], iname: str) -> bool:
    """Can two points of *a* and *b* that differ in *iname* give the same index? *None* matches any."""
    primed = {name: f"{name}'" for name in inames_of(b)}
    variables = {name: p.Variable(new) for name, new in primed.items()}
    pairs = with_parameters(intersect([a, rename(b, primed)]), dependencies(_known((*a_index, *b_index))) - set(primed))
    meet = affine(pairs, p.Variable(iname)).ne_set(affine(pairs, variables[iname])) & pairs.to_set()
    for left, right in zip(a_index, b_index, strict=True):
        if left is not None and right is not None:
            gap = affine(pairs, left - substitute(right, variables))
            meet = meet if gap is None else meet & gap.zero_set()
    return not meet.is_empty()


def _known(index: Sequence[Expr]) -> tuple[Expr, ...]:
    return tuple(part for part in index if part is not None)


def where_holds(domain: Domain, condition: Expr) -> Domain:
    """Narrow a domain by as much of a condition as isl can express."""
    if isinstance(condition, p.LogicalAnd):
        return reduce(where_holds, condition.children, domain)
    if not isinstance(condition, p.Comparison | p.LogicalOr | p.LogicalNot):
        return domain
    holds = condition_to_set(domain.space, condition)
    return domain if holds is None else holds & domain


def is_subset(a: Domain, b: Domain) -> bool:
    a, b = (d.to_set() if isinstance(d, isl.BasicSet) else d for d in (a, b))
    return bool(a.is_subset(b))


def is_within(domain: Domain, index: Expr, length: Expr) -> bool | None:
    """Is ``0 <= index < length`` at every point? *None* where isl cannot tell."""
    domain = with_parameters(domain, dependencies(length))
    position, bound = affine(domain, index), affine(domain, length)
    if position is None or bound is None:
        return None
    return is_subset(domain, position.nonneg_set() & position.lt_set(bound))


@dataclass(frozen=True)
class Range:
    iname: str
    start: Expr
    length: Expr  # never negative


@dataclass(frozen=True)
class Box:
    """A rectangular cover of a domain. *contains* tells its points from the rest."""

    ranges: tuple[Range, ...]
    contains: Expr


def bounding_box(domain: Domain) -> Box | None:
    inames = inames_of(domain)
    if domain.is_empty():
        return Box(tuple(Range(name, 0, 0) for name in inames), True)
    ranges, cover = [], isl.BasicSet.universe(domain.space)
    for name in inames:
        shadow = project_out(domain, set(inames) - {name}).remove_divs().remove_redundancies()
        lowest, highest, sizes_fit = [], [], []
        for constraint, names in _constraints(shadow):
            if name not in names:
                sizes_fit.append(constraint_to_cond_expr(constraint))
                continue
            slope = constraint.get_coefficient_val(SET, 0).to_python()
            rest = constraint.get_aff().set_coefficient_val(isl.dim_type.in_, 0, isl.Val(0))
            bound = rest.scale_down_val(isl.Val(abs(slope)))
            bound = bound.neg() if slope > 0 else bound
            if slope > 0 or constraint.is_equality():
                lowest.append(aff_to_expr(bound.ceil()))
            if slope < 0 or constraint.is_equality():
                highest.append(aff_to_expr(bound.floor().add_constant_val(isl.Val(1))))
        if not lowest or not highest:
            return None
        start, stop = reduce(maximum, lowest), reduce(minimum, highest)
        length = maximum(flatten(stop - start), 0)
        ranges.append(Range(name, start, p.If(all_of(*sizes_fit), length, 0) if sizes_fit else length))
        cover = cover & isl.align_spaces(shadow, domain, obj_bigger_ok=False)
    rest = [] if is_subset(cover, domain) else _constraints(domain.gist(cover))
    return Box(tuple(ranges), all_of(*(constraint_to_cond_expr(c) for c, _ in rest)))


def plain_range(domain: Domain) -> Range | None:
    """The range of a domain's one iname, if it has no gaps. Its length may be negative where it is empty."""
    if has_stride(domain) or domain.is_empty() or not domain.is_bounded():
        return Range(inames_of(domain)[0], 0, 0) if domain.is_empty() else None
    lowest, highest = domain.to_set().dim_min(0).coalesce(), domain.to_set().dim_max(0).coalesce()
    if lowest.n_piece() > 1 or highest.n_piece() > 1:
        return None
    start, last = lowest.get_pieces()[0][1], highest.get_pieces()[0][1]
    return Range(inames_of(domain)[0], aff_to_expr(start), aff_to_expr((last - start).add_constant_val(isl.Val(1))))


def as_condition(domain: Domain) -> Expr:
    """An expression that is true at the domain's points."""
    return False if domain.is_empty() else True if domain.is_universe() else set_to_cond_expr(domain.compute_divs())


def allows(assumptions: Domain, sizes: Mapping[str, int]) -> bool:
    for position, name in enumerate(parameters_of(assumptions)):
        if name in sizes:
            assumptions = assumptions.fix_val(PARAM, position, isl.Val(str(sizes[name])))
    return not assumptions.is_empty()


def loop_over(domain: Domain, iname: str) -> tuple[Expr, Expr, Expr]:
    """For a loop inside all other inames of the domain: whether it runs at all, and its first and last value."""
    domain = as_parameters(domain, set(inames_of(domain)) - {iname})
    if domain.is_empty():
        return False, 0, -1
    points = domain.to_set()
    first, last = (pw_aff_to_expr(bound.coalesce(), int_ok=True) for bound in (points.dim_min(0), points.dim_max(0)))
    return as_condition(project_out(domain, [iname])), first, last


def are_equal(kernel: LoopKernel, a: Expr, b: Expr) -> bool:
    """Do two sizes agree wherever the kernel's assumptions hold?"""
    points = with_parameters(iterations(kernel, ()), dependencies((a, b)))
    return a == b or bool(is_within(points, a - b, 1))


def names_in_bounds(domain: Domain, iname: str) -> tuple[frozenset[str], frozenset[str]]:
    """The names in the lower bounds of *iname*, and those in its upper bounds."""
    position = domain.get_var_dict()[iname]
    lower: set[str] = set()
    upper: set[str] = set()
    for constraint, names in _constraints(domain):
        if iname in names:
            rising = constraint.get_coefficient_val(*position).to_python() > 0
            (lower if rising or constraint.is_equality() else upper).update(names - {iname})
    return frozenset(lower), frozenset(upper)
