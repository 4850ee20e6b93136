"""Checks on what loopy and the user's transforms have made of the sites, and repairs to it."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from itertools import product
from os.path import commonprefix
from typing import Any

import loopy as lp
from pytools.graph import compute_sccs

from argred.callables import as_kernel_call, calls_step_by_value
from argred.compat import domains
from argred.compat.kernel import RewrittenKernel, missing_iname
from argred.compat.names import (
    CannotBranchDomainTree,
    HardwareConcurrentTag,
    IlpBaseTag,
    Iname,
    LocalInameTagBase,
    SubArrayRef,
    UnrollTag,
    VectorArrayDimTag,
)
from argred.errors import instruction_error
from argred.ir.accesses import outer_domain
from argred.ir.builder import Auxiliary, Builder, Instruction, Ragged, inames_used_by
from argred.ir.expressions import expressions_of, nodes, with_renamed
from argred.sites import ArgResult, is_site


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
    """Refuse a transform that moves a reduction to a new row iname, and leaves the old one in its loop's domain."""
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


def check_parts_are_together(kernel: lp.LoopKernel) -> None:
    """Refuse a transform that has moved only one of the parts into which argred has cut an instruction."""
    for name, tv in kernel.temporary_variables.items():
        if Auxiliary() not in tv.tags or tv.address_space != lp.AddressSpace.PRIVATE:
            continue
        writers = [kernel.id_to_insn[i] for i in sorted(kernel.writer_map().get(name, ()))]
        readers = [kernel.id_to_insn[i] for i in sorted(kernel.reader_map().get(name, ()))]
        for writer, reader in product(writers, readers):
            if Auxiliary() in writer.tags:
                check_in_same_loops(kernel, writer, reader)


def check_in_same_loops(kernel: lp.LoopKernel, part: Instruction, user: Instruction) -> None:
    """Refuse a kernel in which *part*, which argred has made for *user*, is in a loop that *user* has left."""
    for iname in sorted(part.within_inames - inames_used_by(user)):
        if not kernel.iname_tags_of_type(iname, LocalInameTagBase):
            whole = commonprefix([part.id, user.id]).rstrip("_") or user.id  # noqa: RUF071  (these are no paths)
            problem = f"a transform has taken it out of the loop over '{iname}', and left its part '{part.id}' there"
            raise instruction_error(whole, problem, f"Transform all parts, with the match 'id:{whole}*'")


def _bounds_of(kernel: lp.LoopKernel, inames: Collection[str]) -> set[str]:
    """The parameters that bound the domains of these loops."""
    own = (d for d in kernel.domains if not set(inames).isdisjoint(domains.inames_of(d)))
    return {name for domain in own for name in domains.constrained_parameters(domain)}


def mark_ragged(kernel: lp.LoopKernel) -> lp.LoopKernel:
    """Tag each site whose range depends on its row, for :func:`check_still_ragged`."""

    def is_ragged(insn: Instruction) -> bool:
        return not insn.within_inames.isdisjoint(_bounds_of(kernel, insn.expression.inames))

    marked = (i.copy(tags=i.tags | {Ragged()}) if is_site(i) and is_ragged(i) else i for i in kernel.instructions)
    return kernel.copy(instructions=list(marked))


def check_still_ragged(kernel: lp.LoopKernel) -> None:
    """The late form of :func:`check_ranges_follow`, for a kernel from ``fuse_kernels``, which has lost its guard."""
    for insn in (insn for insn in kernel.instructions if Ragged() in insn.tags):
        bounds = _bounds_of(kernel, kernel.all_inames() - insn.within_inames)
        if bounds.isdisjoint([*insn.within_inames, *kernel.temporary_variables]):
            problem = "the range of its reduction depends on the row, whose iname a transform has replaced"
            raise instruction_error(insn.id, problem, "Call argred.rewrite after the transform")


def pass_results_by_address(kernel: lp.LoopKernel) -> lp.LoopKernel:
    """Give each call to a step addresses for its results. loopy calls it as it would a scalar function."""
    # loopy has made all results private but the first, and a callee gets no barriers for local memory.
    for insn in list(filter(calls_step_by_value, kernel.instructions)):
        first = kernel.get_var_descriptor(insn.assignee_var_names()[0])
        if first.address_space != lp.AddressSpace.PRIVATE:
            b = Builder(kernel, replacing=kernel.id_to_insn[insn.id])
            value = b.temporary(f"{first.name}_step", first.dtype)
            b.emit(lp.CallInstruction, (value, *insn.assignees[1:]), insn.expression, name=f"{insn.id}_call")
            b.assign(insn.assignees[0], value)
            kernel = b.finish()
    return kernel.copy(instructions=list(map(as_kernel_call, kernel.instructions)))


def keep_empty_rows(kernel: lp.LoopKernel, *, only_ragged: bool = False) -> lp.LoopKernel:
    """Give the loops of step-form reductions their own domains, so that a row with no candidate still runs.

    Before::

        {[i, j]: 0 <= i < n and 0 <= j < i}

    After::

        {[i]: 0 <= i < n}, [i] -> {[j]: 0 <= j < i}

    Prefetching a tile needs the one domain, so this is best done late. But ``split_iname`` drops the
    bound ``0 <= i`` as redundant, and derives bounds on the sizes from a stride. *only_ragged* picks
    those domains, which cannot wait.
    """
    rows = {insn.within_inames for insn in kernel.instructions if ArgResult() in insn.tags}
    for outer in sorted(rows, key=lambda inames: (len(inames), sorted(inames))):
        parts = [part for domain in kernel.domains for part in _split_domain(kernel, domain, outer, only_ragged)]
        if len(parts) == len(kernel.domains):
            continue
        split = kernel.copy(domains=parts)
        if not has_branching_domains(split):
            kernel = split
    return kernel


def has_branching_domains(kernel: lp.LoopKernel) -> bool:
    """Is an instruction in loops from two branches of loopy's tree of domains? loopy refuses that."""
    try:
        for inames in set(map(inames_used_by, kernel.instructions)):
            kernel.get_leaf_domain_indices(inames)
    except CannotBranchDomainTree:
        return True
    return False


def _split_domain(
    kernel: lp.LoopKernel, domain: domains.Domain, rows: frozenset[str], only_ragged: bool
) -> list[domains.Domain]:
    """*domain* as one domain for the loops *rows* and some for the loops inside them, or as it is if that will do."""
    inames = set(domains.inames_of(domain))
    outer = rows & inames
    if not outer or outer == inames:
        return [domain]
    uses = [inames_used_by(insn) for insn in kernel.instructions]
    coupled = domains.coupled_inames(domain)
    links = [names & (inames - outer) for names in (*uses, *coupled)]
    neighbours = {name: set().union(*(link for link in links if name in link)) for name in set().union(*links)}
    groups = {}  # of inner loops that are used or bounded together, each with the loops around all of its users
    for group in sorted(map(frozenset, compute_sccs(neighbours)), key=sorted):
        around = outer.intersection(*(used for used in uses if used & group))
        if around == outer:
            groups[group] = around
        elif all(names & outer <= around for names in coupled if names & group):
            # A prefetch for several rows at once. loopy would guard the rows by the domain of its hardware axes.
            axes = {name for name in group if kernel.iname_tags_of_type(name, HardwareConcurrentTag)}
            if group - axes:
                groups[group - axes] = around | axes
    inner = set().union(*groups)
    rest = outer_domain(kernel, domain, inner)
    if only_ragged and not domains.has_stride(domain) and domains.is_subset(rest, domains.without(domain, inner)):
        return [domain]
    if domains.is_subset(rest, domains.project_out(domain, inner)) and len(groups) < 2:
        return [domain]
    alone = kernel.copy(domains=[domain])
    return [rest, *(d for group, around in groups.items() for d in domains.inner_domains(alone, group, around))]


def run_where_result_is(kernel: lp.LoopKernel) -> lp.LoopKernel:
    """Run what uses the result of a work-group reduction in the one work-item that holds it."""

    def local_axes(inames: Iterable[str]) -> dict[Any, str]:
        return {tag: name for name in inames for tag in kernel.iname_tags_of_type(name, LocalInameTagBase)}

    private = {n for n, tv in kernel.temporary_variables.items() if tv.address_space == lp.AddressSpace.PRIVATE}
    instructions = {insn.id: insn for insn in kernel.instructions}
    pending = [insn for insn in kernel.instructions if ArgResult() in insn.tags and local_axes(insn.within_inames)]
    if not pending:
        return kernel
    while pending:
        leader = pending.pop()
        shared = leader.dependency_names() & private
        for insn in list(instructions.values()):
            present = local_axes(insn.within_inames)
            missing = {name for tag, name in local_axes(leader.within_inames).items() if tag not in present}
            reads_result = insn.read_dependency_names() & shared.intersection(leader.assignee_var_names())
            writes_shared = ArgResult() not in leader.tags and shared.intersection(insn.assignee_var_names())
            if missing and (reads_result or writes_shared):
                instructions[insn.id] = insn.copy(within_inames=insn.within_inames | missing)
                pending.append(instructions[insn.id])
    # loopy takes a store by one work-item of a group for a race.
    alone = [i for i, insn in instructions.items() if ArgResult() in insn.tags or insn is not kernel.id_to_insn[i]]
    silenced = {f"write_race({i})" for i in alone}.union(kernel.silenced_warnings)
    return kernel.copy(instructions=list(instructions.values()), silenced_warnings=silenced)


def unpack_vectors(kernel: lp.LoopKernel) -> lp.LoopKernel:
    """Make plain arrays of the vector temporaries that a call writes, and of those that hold flags.

    A vector's lane has no address, and there are no vectors of bool.
    """
    refs = nodes(expressions_of(*kernel.instructions), SubArrayRef)
    temporaries = dict(kernel.temporary_variables)
    flags = {name for name, tv in temporaries.items() if tv.dtype is not None and tv.dtype.numpy_dtype.kind == "b"}
    for name in flags | {ref.subscript.aggregate.name for ref in refs} & temporaries.keys():
        if any(isinstance(tag, VectorArrayDimTag) for tag in temporaries[name].dim_tags or ()):
            temporaries[name] = temporaries[name].copy(dim_tags=None, order="C")
    return kernel.copy(temporary_variables=temporaries)
