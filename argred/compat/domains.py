"""Loop domains: the sets of points that a kernel's loops run over, as the library isl describes them.

loopy 2025.2 holds a domain as an ``islpy.BasicSet``, and its main branch as a ``namedisl.Set``. The public functions
take and return whichever the installed loopy holds, and compute on the islpy set inside.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

import islpy as isl
import pymbolic.primitives as p
from loopy import LoopKernel, symbolic
from loopy.diagnostic import ExpressionToAffineConversionError
from loopy.isl_helpers import static_max_of_pw_aff, static_min_of_pw_aff

from argred.compat.expressions import Expr, substitute
from argred.errors import ArgredError

#: A set of integer points, in the form that the installed loopy holds.
Domain = Any
SET, PARAM = isl.dim_type.set, isl.dim_type.param
namedisl: Any = getattr(symbolic, "nisl", None)  # None with loopy 2025.2


def _wrap(obj: Any) -> Any:
    """Convert an islpy object to the form that loopy takes."""
    return namedisl.to_named(obj.to_set() if isinstance(obj, isl.BasicSet) else obj) if namedisl else obj


def _unwrap(domain: Domain) -> Any:
    """Convert a domain to an islpy set, which is a ``BasicSet`` unless it is a union."""
    if not (namedisl and isinstance(domain, namedisl.Set)):
        return domain
    points = domain.as_isl()
    pieces = (points.coalesce() if points.n_basic_set() > 1 else points).get_basic_sets()
    return points if len(pieces) > 1 else pieces[0] if pieces else isl.BasicSet.empty(points.space)


def _from_expr(convert: Callable[..., Any], points: Any, expr: Expr) -> Any:
    """Translate *expr* into the space of *points* with one of loopy's converters. *None* means that it cannot."""
    if not symbolic.get_dependencies(expr) <= points.get_var_dict().keys():
        return None
    try:
        # as_isl() would parse the names again, and fail on those that no user can write.
        return convert(_wrap(points).var_pw_affs, expr)._obj if namedisl else convert(points.space, expr)
    except (ExpressionToAffineConversionError, TypeError):
        return None


def _affine(points: Any, expr: Expr) -> Any:
    return _from_expr(lambda space, e: symbolic.guarded_pwaff_from_expr(space, e, vars_to_zero=()), points, expr)


def _constraints(points: Any) -> list[tuple[Any, frozenset[str]]]:
    """List each constraint with the names that it involves."""
    if isinstance(points, isl.Set):
        raise ArgredError(f"the domain {points} is a union. Write one convex domain, and the rest as a condition.")
    (explicit,) = points.compute_divs().get_basic_sets() or [points] if has_stride(points) else [points]
    places = explicit.get_var_dict()
    return [
        (c, frozenset(name for name, place in places.items() if c.involves_dims(*place, 1)))
        for c in explicit.get_constraints()
    ]


def inames_of(domain: Domain) -> list[str]:
    return list(_unwrap(domain).get_var_names(SET))


def parameters_of(domain: Domain) -> list[str]:
    return list(_unwrap(domain).get_var_names(PARAM))


def constrained_parameters(domain: Domain) -> list[str]:
    points = _unwrap(domain)
    return [name for position, name in enumerate(parameters_of(points)) if points.involves_dims(PARAM, position, 1)]


def fixed_parameters(kernel: LoopKernel) -> set[str]:
    """Return what ``fix_parameters`` has left in the domains, on loopy's main branch, of sizes that are gone."""
    return set(parameters_of(kernel.assumptions)) - kernel.all_variable_names() if namedisl else set()


def coupled_inames(domain: Domain) -> list[frozenset[str]]:
    """List for each constraint the inames that it ties together."""
    return [names.intersection(inames_of(domain)) for _, names in _constraints(_unwrap(domain))]


def names_in_bounds(domain: Domain, iname: str) -> tuple[frozenset[str], frozenset[str]]:
    """Return the names in the lower bounds of *iname*, and those in its upper bounds."""
    position = inames_of(domain).index(iname)
    lower = upper = frozenset[str]()
    for constraint, names in _constraints(_unwrap(domain)):
        if iname in names and (constraint.is_equality() or constraint.is_lower_bound(SET, position)):
            lower |= names
        elif iname in names:
            upper |= names
    return lower - {iname}, upper - {iname}


def has_stride(domain: Domain) -> bool:
    points = _unwrap(domain)
    return isinstance(points, isl.Set) or bool(points.dim(isl.dim_type.div))


def is_empty(domain: Domain) -> bool:
    return bool(domain.is_empty())


def is_bounded(domain: Domain) -> bool:
    return bool(domain.is_bounded())


def is_subset(a: Domain, b: Domain) -> bool:
    return bool(a <= b)


def universe(inames: Sequence[str], parameters: Iterable[str] = ()) -> Domain:
    """Make a domain with no constraints."""
    space = isl.Space.create_from_names(isl.DEFAULT_CONTEXT, set=list(inames), params=sorted(parameters))
    return _wrap(isl.BasicSet.universe(space))


def no_assumptions() -> Domain:
    return universe([]).params()


def interval(iname: str, stop: Expr) -> Domain | None:
    """Make the domain ``0 <= iname < stop``, or return *None* if isl cannot express that."""
    space = _unwrap(universe([iname], symbolic.get_dependencies(stop)))
    variable, bound = _affine(space, p.Variable(iname)), _affine(space, stop)
    if bound is None:
        return None
    pieces = (variable.nonneg_set() & variable.lt_set(bound)).get_basic_sets() or [isl.BasicSet.empty(space.space)]
    return _wrap(pieces[0]) if len(pieces) == 1 else None


def branch(iname: str, flag: str) -> Domain:
    """Make a loop that runs once if *flag* is positive, for which loopy writes an ``if``."""
    return _wrap(isl.BasicSet(f"[{flag}] -> {{[{iname}]: {iname} = 0 and {flag} > 0}}"))


def rename(domain: Domain, names: Mapping[str, str]) -> Domain:
    points = _unwrap(domain)
    for name, place in points.get_var_dict().items():
        if name in names:
            points = points.set_dim_name(*place, names[name])
    return _wrap(points)


def project_out(domain: Domain, names: Iterable[str]) -> Domain:
    points = _unwrap(domain)
    places = points.get_var_dict()
    for name in names:
        if name in places:
            points = points.project_out(*places[name], 1)
            places = points.get_var_dict()
    return _wrap(points)


def _as_parameters(domain: Domain, names: Collection[str]) -> Domain:
    """Turn those of the domain's inames that are in *names* into parameters."""
    points = _unwrap(domain)
    for name in inames_of(points):
        if name in names:
            points = points.move_dims(PARAM, points.dim(PARAM), *points.get_var_dict()[name], 1)
    return _wrap(points)


def with_parameters(domain: Domain, names: Iterable[str]) -> Domain:
    points = _unwrap(domain)
    for name in sorted(set(names) - set(points.get_var_dict())):
        points = points.add_dims(PARAM, 1).set_dim_name(PARAM, points.dim(PARAM), name)
    return _wrap(points)


def bind(domain: Domain, name: str, value: Expr) -> Domain | None:
    """Replace a parameter by an expression, or return *None* if that is not quasi-affine."""
    points = _unwrap(with_parameters(rename(domain, {name: "@"}), symbolic.get_dependencies(value)))
    function = _affine(points, value)
    equal = [] if function is None else function.eq_set(_affine(points, p.Variable("@"))).get_basic_sets()
    return project_out(points & equal[0], ["@"]) if len(equal) == 1 else None


def _filtered(domain: Domain, keep: Callable[[frozenset[str]], object]) -> Domain:
    """Drop each constraint unless *keep* accepts the names that it involves."""
    points = _unwrap(domain)
    result = isl.BasicSet.universe(points.space)
    for constraint, names in _constraints(points):
        if keep(names):
            result &= isl.BasicSet.from_constraint(constraint)
    return _wrap(result)


def intersect(domains: Sequence[Domain]) -> Domain:
    """Combine domains, and perhaps a kernel's assumptions, into one over the inames of all."""
    parts = [part.from_params() if part.is_params() else part for part in map(_unwrap, domains)]
    inames = list(dict.fromkeys(name for part in parts for name in inames_of(part)))
    result = _unwrap(universe(inames, {name for part in parts for name in parameters_of(part)} - set(inames)))
    for part in parts:
        for name in set(parameters_of(part)).intersection(inames):
            part = part.move_dims(SET, 0, *part.get_var_dict()[name], 1)
        result &= isl.align_spaces(part, result, obj_bigger_ok=False)
    return _wrap(result)


def forget(domain: Domain, gone: Collection[str]) -> Domain:
    """Remove inames with every constraint on them. The rest may grow, or become unbounded."""
    return project_out(_filtered(domain, set(gone).isdisjoint), gone)


def without(domain: Domain, gone: Collection[str]) -> Domain:
    """Project inames out, but keep the other loops alive for sizes at which those are empty."""
    if set(gone).isdisjoint(inames_of(domain)):
        return domain
    projection = project_out(domain, gone)
    return forget(domain, gone) & _filtered(projection, set(inames_of(projection)).intersection)


def inner_domains(kernel: LoopKernel, inner: Collection[str], outer: Collection[str]) -> list[Domain]:
    """Return the domains of the loops *inner*, for one iteration of the loops *outer*."""
    result = []
    for domain in kernel.domains:
        if not set(inner).isdisjoint(inames_of(domain)):
            domain = project_out(domain, fixed_parameters(kernel))
            domain = without(domain, [n for n in inames_of(domain) if n not in inner and n not in outer])
            own = _filtered(domain, set(inner).intersection)
            sizes_only = _filtered(domain, set(inames_of(domain)).isdisjoint)
            domain = _as_parameters(own & sizes_only, outer)
            result.append(project_out(domain, set(parameters_of(domain)).difference(constrained_parameters(domain))))
    return result


def iterations(kernel: LoopKernel, inames: Collection[str], overrides: Sequence[Domain] = ()) -> Domain:
    """Return the points at which a statement in the loops *inames* runs, under the kernel's assumptions."""
    domains = list(overrides) or [d for d in kernel.domains if not set(inames).isdisjoint(inames_of(d))]
    result = intersect([*domains, kernel.assumptions])
    return project_out(result, [name for name in inames_of(result) if name not in inames])


def where_holds(domain: Domain, condition: Expr) -> Domain:
    """Narrow a domain by as much of a condition as isl can express. Only :func:`is_within` takes the result."""
    if isinstance(condition, p.LogicalAnd):
        return reduce(where_holds, condition.children, domain)
    if not isinstance(condition, p.Comparison | p.LogicalOr | p.LogicalNot):
        return domain
    points = _unwrap(domain)
    holds = _from_expr(symbolic.isl_set_from_expr, points, condition)
    return domain if holds is None else _wrap(holds & points)


def is_within(domain: Domain, index: Expr, length: Expr) -> bool | None:
    """Tell whether ``0 <= index < length`` at every point. *None* means that isl cannot tell."""
    points = _unwrap(with_parameters(domain, symbolic.get_dependencies(length)))
    position, bound = _affine(points, index), _affine(points, length)
    if position is None or bound is None:
        return None
    return bool((position.nonneg_set() & position.lt_set(bound)) >= points)


def may_collide(a: Domain, a_index: Sequence[Expr], b: Domain, b_index: Sequence[Expr], iname: str) -> bool:
    """Tell whether points of *a* and *b* that differ in *iname* can give the same index.

    An entry that is *None* or not affine matches any.
    """
    primed = {name: p.Variable(f"{name}'") for name in inames_of(b)}
    gaps = [x - substitute(y, primed) for x, y in zip(a_index, b_index, strict=True) if x is not None and y is not None]
    pairs = intersect([a, rename(b, {name: new.name for name, new in primed.items()})])
    points = _unwrap(with_parameters(pairs, symbolic.get_dependencies(tuple(gaps))))
    found = _affine(points, p.Variable(iname) - primed[iname]).non_zero_set() & points
    for gap in gaps:
        if (function := _affine(points, gap)) is not None:
            found &= function.zero_set()
    return not found.is_empty()


def implies(
    given: Sequence[Expr], cases: Sequence[tuple[Sequence[Expr], Collection[str]]], assumptions: Domain = None
) -> bool:
    """Tell whether one of the *cases* is sure to hold for all integers that meet the comparisons *given*.

    A case is some comparisons, and the names in them for which any values will do. What is not affine counts against
    the claim. With no cases, the claim is that nothing meets the given comparisons.
    """
    space = _unwrap(universe([], symbolic.get_dependencies((*given, *(tuple(case) for case, _ in cases)))))

    def sets_of(comparisons: Sequence[Expr]) -> list[Any]:
        return [_where(space, comparison) for comparison in comparisons]

    left = reduce(isl.Set.intersect, (s for s in sets_of(given) if s is not None), space.to_set())
    if assumptions is not None:
        left = left.intersect_params(_unwrap(assumptions).params().to_set())
    for comparisons, free in cases:
        sets = sets_of(comparisons)
        if all(s is not None for s in sets):
            points = reduce(isl.Set.intersect, sets, space.to_set())
            for name in set(free).intersection(space.get_var_dict()):
                points = points.eliminate(*points.get_var_dict()[name], 1)
            left = left.subtract(points)
    return bool(left.is_empty())


def _where(space: Any, comparison: Expr) -> Any:
    gap = _affine(space, comparison.left - comparison.right) if isinstance(comparison, p.Comparison) else None
    if gap is None:
        return None
    gap = -gap if "<" in comparison.operator else gap
    tests = {"==": gap.zero_set, "!=": gap.non_zero_set, "<": gap.pos_set, ">": gap.pos_set}
    return tests.get(comparison.operator, gap.nonneg_set)()


def comparisons_for(kernel: LoopKernel, iname: str, outer: Collection[str]) -> list[Expr]:
    """List the bounds of a loop inside the loops *outer*. Gaps in its range are left out."""
    domain = intersect(inner_domains(kernel, [iname], outer))
    if is_empty(domain):
        return [p.Comparison(0, ">", 0)]
    (starts, stops, conditions), name = bounds_of(shadow(domain, iname)), p.Variable(iname)
    return [*(p.Comparison(e, "<=", name) for e in starts), *(p.Comparison(name, "<", e) for e in stops), *conditions]


def allows(assumptions: Domain, sizes: Mapping[str, int]) -> bool:
    points = _unwrap(assumptions)
    for position, name in enumerate(parameters_of(points)):
        if name in sizes:
            points = points.fix_val(PARAM, position, isl.Val(str(sizes[name])))
    return not points.is_empty()


def as_condition(domain: Domain) -> Expr:
    """Return an expression that is true at the domain's points."""
    if domain.is_empty() or is_subset(universe(inames_of(domain), parameters_of(domain)), domain):
        return not domain.is_empty()
    return symbolic.set_to_cond_expr(domain.compute_divs())


def shadow(domain: Domain, iname: str) -> Domain:
    """Project a domain onto one iname, and fill the gaps."""
    return _wrap(_unwrap(project_out(domain, set(inames_of(domain)) - {iname})).remove_divs().remove_redundancies())


def bounds_of(domain: Domain) -> tuple[list[Expr], list[Expr], list[Expr]]:
    """Solve a :func:`shadow` for its iname: ``max(starts) <= iname < min(stops)`` where all *conditions* hold."""
    starts, stops, conditions = [], [], []
    for constraint, _ in _constraints(_unwrap(domain)):
        slope = constraint.get_coefficient_val(SET, 0).to_python()
        if not slope:
            conditions.append(symbolic.constraint_to_cond_expr(_wrap(constraint)))
            continue
        rest = constraint.get_aff().set_coefficient_val(isl.dim_type.in_, 0, isl.Val(0))
        bound = (-rest if slope > 0 else rest).scale_down_val(isl.Val(abs(slope)))
        if slope > 0 or constraint.is_equality():
            starts.append(symbolic.aff_to_expr(_wrap(bound.ceil())))
        if slope < 0 or constraint.is_equality():
            stops.append(symbolic.aff_to_expr(_wrap(bound.floor() + 1)))
    return starts, stops, conditions


def conditions_within(domain: Domain, shadows: Iterable[Domain]) -> list[Expr]:
    """List the conditions that tell the points of a domain from the others in the product of its shadows."""
    points = _unwrap(domain)
    cover = isl.BasicSet.universe(points.space)
    for part in shadows:
        cover &= isl.align_spaces(_unwrap(part), points, obj_bigger_ok=False)
    rest = [] if cover <= points else _constraints(points.gist(cover))
    return [symbolic.constraint_to_cond_expr(_wrap(constraint)) for constraint, _ in rest]


def _extremes(domain: Domain) -> tuple[Any, Any]:
    points = _unwrap(domain)
    points = points.to_set() if isinstance(points, isl.BasicSet) else points
    return points.dim_min(0).coalesce(), points.dim_max(0).coalesce()


def loop_over(domain: Domain, iname: str) -> tuple[Expr, Expr, Expr]:
    """For a loop inside all other inames of the domain, return whether it runs, and its first and last value."""
    domain = _as_parameters(domain, set(inames_of(domain)) - {iname})
    if domain.is_empty():
        return False, 0, -1
    first, last = (symbolic.pw_aff_to_expr(_wrap(bound)) for bound in _extremes(domain))
    return as_condition(project_out(domain, [iname])), first, last


def start_and_length(domain: Domain) -> list[Expr] | None:
    """Return the start and the length of a domain's one iname, or *None* if it has gaps, no end or several cases."""
    if domain.is_empty():
        return [0, 0]
    if not is_bounded(domain) or has_stride(domain):
        return None
    first, last = ([value for _, value in bound.get_pieces()] for bound in _extremes(domain))
    if len(first) > 1 or len(last) > 1:
        return None
    return [symbolic.aff_to_expr(_wrap(value)) for value in (first[0], last[0] - first[0] + 1)]


def fixed_extent(kernel: LoopKernel, iname: str) -> tuple[int, int] | None:
    """Return the start and the length of a range that covers an iname at all sizes, if there is one."""
    points = _unwrap(shadow(iterations(kernel, [iname]), iname))
    points = points.to_set() if isinstance(points, isl.BasicSet) else points
    points = points.project_out(PARAM, 0, points.dim(PARAM))
    first, last = points.dim_min_val(0), points.dim_max_val(0)
    return (first.to_python(), (last - first).to_python() + 1) if first.is_int() and last.is_int() else None


def first_value(kernel: LoopKernel, iname: str) -> Expr:
    """Return the least value of an iname. The expression may choose between several cases."""
    return symbolic.pw_aff_to_expr(kernel.get_iname_bounds(iname).lower_bound_pw_aff.coalesce())


def lower_bound(kernel: LoopKernel, iname: str) -> Expr:
    """Return one affine expression that no value of an iname is below. loopy raises if there is none."""
    bound = kernel.get_iname_bounds(iname).lower_bound_pw_aff.coalesce()
    return symbolic.aff_to_expr(static_min_of_pw_aff(bound, constants_only=False))


def upper_bound(kernel: LoopKernel, iname: str) -> Expr:
    """Return one affine expression that no value of an iname is above. loopy raises if there is none."""
    bound = kernel.get_iname_bounds(iname).upper_bound_pw_aff.coalesce()
    return symbolic.aff_to_expr(static_max_of_pw_aff(bound, constants_only=False))
