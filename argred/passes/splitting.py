"""Transforms on the loops of reductions in the step form."""

from __future__ import annotations

from collections.abc import Sequence

import loopy as lp
from loopy import Reduction

from argred.compat.callees import kernels_of
from argred.compat.names import And, Id, MatchExpressionBase, Not, Or, find_recursive_dependencies, parse_match
from argred.compat.reductions import SiteInstruction
from argred.errors import ArgredError
from argred.ir.builder import Builder
from argred.ir.expressions import expressions_of, nodes
from argred.mappers import needs_rewriting
from argred.sites import ArgResult, ReductionSite, is_site, site_ids

Within = str | MatchExpressionBase | None


def split_reduction_inward(
    t_unit: lp.TranslationUnit, inames: str | Sequence[str], within: Within = None
) -> lp.TranslationUnit:
    """:func:`loopy.split_reduction_inward`, for arg-reductions in the step form too.

    Before::

        v, ix = argmin((i, j), a[i, j], 8*i + j)

    After, for ``"j"``::

        for i
            row_value, row_index = argmin(j, a[i, j], 8*i + j)
        end
        v, ix = argmin(i, row_value, row_index)
    """
    return _split(t_unit, inames, within, inward=True)


def split_reduction_outward(
    t_unit: lp.TranslationUnit, inames: str | Sequence[str], within: Within = None
) -> lp.TranslationUnit:
    """Like :func:`split_reduction_inward`, but the reduction over *inames* is the outer one."""
    return _split(t_unit, inames, within, inward=False)


def _split(
    t_unit: lp.TranslationUnit, inames: str | Sequence[str], within: Within, *, inward: bool
) -> lp.TranslationUnit:
    names = {name.strip() for name in (inames.split(",") if isinstance(inames, str) else inames)}
    if any(map(needs_rewriting, kernels_of(t_unit))):
        raise ArgredError("this unit is not rewritten yet. Pass it to argred.rewrite with outline=False first.")
    matches = parse_match(within)
    found = False
    for kernel in kernels_of(t_unit):
        sites = [i for i in site_ids(kernel) if names <= set(ReductionSite.of(kernel, i).inames)]
        others = [insn for insn in kernel.instructions if insn.id not in sites and matches(kernel, insn)]
        if any(names <= set(r.inames) for r in nodes(expressions_of(*others), Reduction)):
            split = lp.split_reduction_inward if inward else lp.split_reduction_outward
            kernel = split(kernel, sorted(names), And((matches, Not(Or(tuple(map(Id, sites)))))))
            found = True
        for insn_id in sites:
            site = ReductionSite.of(kernel, insn_id)
            if matches(kernel, site.insn):
                kernel = _nest(site, tuple(name for name in site.inames if (name in names) == inward))
                found = True
        t_unit = t_unit.with_kernel(kernel)
    if not found:
        raise ArgredError(
            f"no reduction runs over {', '.join(sorted(names))}. "
            "If it is an arg-reduction, pass outline=False to argred.make_kernel, which keeps its loops."
        )
    return t_unit


def _nest(site: ReductionSite, inner: tuple[str, ...]) -> lp.LoopKernel:
    """The kernel with the site as two: one over the loops *inner*, inside one over the others."""
    outer = tuple(name for name in site.inames if name not in inner)
    if not inner or not outer:
        return site.kernel
    b, operation = Builder(site.kernel, replacing=site.insn), site.insn.expression.operation
    partial = site.rules.names(f"{site.comparator.function}_partial_").map(lambda name: b.temporary(name, None))
    with b.inside(*outer):
        reduction = Reduction(operation, inner, site.insn.expression.expr, allow_simultaneous=True)
        b.emit(SiteInstruction, partial.fields, reduction, name=f"{site.insn.id}_inner", tags=frozenset([ArgResult()]))
    b.loop_priority.clear()
    b.emit(SiteInstruction, site.insn.assignees, Reduction(operation, outer, partial.fields, allow_simultaneous=True))
    return b.finish()


def separate_loops(kernel: lp.LoopKernel) -> lp.LoopKernel:
    """Give a reduction new inames if it needs the result of another over the same ones.

    loopy would run both in one loop, and find no order for it.
    """
    for insn_id in site_ids(kernel):
        insn = kernel.id_to_insn[insn_id]
        needed = find_recursive_dependencies(kernel, frozenset([insn_id]))
        users = [i for i in kernel.instructions if insn_id in i.depends_on and not is_site(i)]
        for other in [*(kernel.id_to_insn[i] for i in needed if i != insn_id), *users]:
            later = other if insn_id in other.depends_on else insn
            shared = kernel.id_to_insn[insn_id].reduction_inames() & kernel.id_to_insn[other.id].reduction_inames()
            if shared and not any(shared & i.within_inames for i in kernel.instructions):
                kernel = lp.duplicate_inames(kernel, sorted(shared), within=Id(later.id), tags={})
    return kernel
