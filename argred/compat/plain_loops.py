"""Recognise the loops that a builder writes, whose bounds can be read off their domains with no solving."""

from __future__ import annotations

from typing import Any, NamedTuple

import islpy as isl
import loopy as lp
import pymbolic.primitives as p
from loopy.symbolic import aff_to_expr

from argred.compat.domains import PARAM, SET, Domain, _unwrap, _wrap
from argred.compat.expressions import Expr


class PlainLoop(NamedTuple):
    """A loop from *first* to *last*. With a *flag* it is a branch: it runs once, if that variable is positive."""

    first: Expr
    last: Expr
    flag: p.Variable | None = None


def plain_loop(kernel: lp.LoopKernel, iname: str) -> PlainLoop | None:
    """The loop over *iname*, if it is a branch, or has a domain to itself with one bound on each side and no iname."""
    index = kernel.get_home_domain_index(iname)
    points = _unwrap(kernel.domains[index])
    if kernel.parents_per_domain()[index] is not None or not isinstance(points, isl.BasicSet):
        return None
    names = [points.get_dim_name(PARAM, k) for k in range(points.dim(PARAM))]
    if points.dim(SET) != 1 or points.dim(isl.dim_type.div) or any(name in kernel.inames for name in names):
        return None
    constraints = points.get_constraints()
    by_slope = {(c.get_coefficient_val(SET, 0).to_python(), bool(c.is_equality())): c for c in constraints}
    if len(constraints) != 2:
        return None
    if by_slope.keys() == {(1, False), (-1, False)}:
        first, last = _rest(by_slope[1, False], -1), _rest(by_slope[-1, False], 1)
        return None if type(first) is int and type(last) is int and first >= last else PlainLoop(first, last)
    if len(names) == 1 and by_slope.keys() == {(1, True), (0, False)}:
        flag = p.Variable(names[0])
        if _rest(by_slope[1, True], 1) == 0 and _rest(by_slope[0, False], 1) == p.Sum((-1, flag)):
            return PlainLoop(0, 0, flag)
    return None


def _rest(constraint: Any, sign: int) -> Expr:
    """The terms of a constraint that are not its iname, times *sign*."""
    rest = constraint.get_aff().set_coefficient_val(isl.dim_type.in_, 0, isl.Val(0))
    if rest.is_cst():
        return sign * rest.get_constant_val().to_python()
    return aff_to_expr(_wrap(rest if sign > 0 else rest.neg()))


def points_of(kernel: lp.LoopKernel, iname: str) -> Domain:
    """The domain of *iname* in the form that loopy's state of code generation takes."""
    domain = kernel.get_inames_domain(frozenset([iname]))
    return domain.to_set() if isinstance(domain, isl.BasicSet) else domain


def is_implemented(codegen_state: Any, iname: str) -> bool:
    """Do the loops and the grid around this place in the source keep *iname* within its domain?"""
    narrowed = codegen_state.intersect(points_of(codegen_state.kernel, iname))
    before, after = isl.align_two(_unwrap(codegen_state.implemented_domain), _unwrap(narrowed.implemented_domain))
    return bool(before <= after)


def is_same(a: Domain, b: Domain) -> bool:
    """Have these domains the same names in the same order, and the same points?"""
    a, b = _unwrap(a), _unwrap(b)
    return bool(a.get_var_dict() == b.get_var_dict() and a == b)


def product_of(a: Domain, b: Domain) -> Domain | None:
    """The domain over the inames of *a* and then of *b*, if neither depends on the other and islpy holds them."""
    if not (isinstance(a, isl.BasicSet) and isinstance(b, isl.BasicSet)):
        return None
    if not all(_names(x, SET).isdisjoint([*_names(y, SET), *_names(y, PARAM)]) for x, y in ((a, b), (b, a))):
        return None
    b = b.align_params(a.get_space())
    return a.align_params(b.get_space()).flat_product(b)


def _names(points: Any, kind: Any) -> set[str]:
    return {points.get_dim_name(kind, k) for k in range(points.dim(kind))}
