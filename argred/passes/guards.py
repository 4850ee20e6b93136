"""Checks and corrections that follow each of loopy's transforms on a rewritten kernel."""

from __future__ import annotations

import loopy as lp

from argred.compat.kernel import RewrittenKernel, missing_iname
from argred.compat.names import IlpBaseTag, Iname, UnrollTag
from argred.errors import instruction_error
from argred.ir import domains
from argred.ir.instructions import with_renamed
from argred.sites import is_site


def unroll_in_place_of_ilp(kernel: lp.LoopKernel) -> lp.LoopKernel:
    """Turn ``ilp`` on a reduction's iname into ``unr``.

    loopy means to run such a loop in sequence, but then gives each iteration its own accumulator.
    """
    tagged = {name for name, iname in kernel.inames.items() if iname.tags_of_type(IlpBaseTag)}
    sites = filter(is_site, kernel.instructions if tagged else ())
    reduced = tagged.intersection(name for insn in sites for name in insn.expression.inames)
    unrolled = {name: Iname(name, frozenset([UnrollTag()])) for name in reduced}
    return kernel.copy(inames={**kernel.inames, **unrolled}) if unrolled else kernel


def check_ranges_follow(before: lp.LoopKernel, after: lp.LoopKernel) -> None:
    """Some transforms move a reduction to a new row iname, and leave the old one in the domain of its loop."""
    rows = {insn.id: insn.within_inames for insn in before.instructions if is_site(insn)}
    for insn in after.instructions if rows else ():
        old = rows.get(insn.id, insn.within_inames)
        left, entered = old - insn.within_inames, insn.within_inames - old
        if not (left and entered and is_site(insn)):
            continue
        for domain in after.domains:
            bounds = set(domains.constrained_parameters(domain))
            if set(domains.inames_of(domain)) & set(insn.expression.inames) and bounds & left and not bounds & entered:
                problem = f"the range of its reduction depends on '{min(bounds & left)}', which the transform replaces"
                raise instruction_error(insn.id, problem, "Call argred.rewrite after the transform")


def follow_set_aside_loops(kernel: RewrittenKernel) -> lp.LoopKernel:
    """Put the new name of a loop that is set aside where a transform has put its old one.

    Some transforms take an iname's name unchecked, for a priority or as the place of an instruction.
    """
    gone = kernel.set_aside.keys()
    if not gone:
        return kernel
    placed = {name for insn in kernel.instructions for name in gone & insn.within_inames}
    if not placed and all(map(gone.isdisjoint, kernel.loop_priority)):
        return kernel
    names = {name: loops[0] for name, loops in kernel.set_aside.items() if len(loops) == 1}
    for name in sorted(placed - names.keys()):
        raise missing_iname(name)
    orders = (tuple(names.get(n, n) for n in order if n in names or n not in gone) for order in kernel.loop_priority)
    return kernel.copy(
        instructions=[with_renamed(insn, names) for insn in kernel.instructions], loop_priority=frozenset(orders)
    )
