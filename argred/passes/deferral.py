"""Outlining waits until the user's transforms are done.

loopy's transforms cannot see into a callee, and most of them fail on the slices that a call passes. So
``rewrite`` only sets a reduction's loops aside, and loopy's preprocessing cuts the callee out. Until then, and
wherever a transform has made a callee impossible, the reduction is a correct one in the step form.
"""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import loopy as lp
import pymbolic.primitives as p
from pytools import UniqueNameGenerator
from pytools.tag import Tag, tag_dataclass

from argred.compat import domains
from argred.compat.deferred import Reservation, UnitPass
from argred.compat.kernel import SetAside
from argred.compat.names import Iname, ResolvedFunction
from argred.ir.builder import AUXILIARY, Builder, Instruction, inames_used_by
from argred.ir.expressions import Expr, dependencies, expressions_of, transform, transform_instructions, with_renamed
from argred.passes.outlining import draft_callee, innermost_first
from argred.passes.repairs import check_in_same_loops, keep_empty_rows
from argred.sites import ArgResult, ReductionSite, is_site


def reserve_callees(
    kernel: lp.LoopKernel, callables: dict[Any, Any], ids: Collection[str], restore: UnitPass
) -> tuple[lp.LoopKernel, list[str]]:
    """Reserve a name in *callables* for each of the sites *ids* that can be outlined.

    Returns the kernel, and the ids of those sites from the innermost. For *restore*, see :class:`Reservation`.

    Before::

        v[i], ix[i], found = reduce(argred_argmin, j, a[i, j], j, 1)

    After::

        v[i], ix[i], found = reduce(argred_argmin, j, a[i, j], j, argred_argmin(1))
    """
    chosen = [i for i in innermost_first(kernel, ids) if draft_callee(ReductionSite.of(kernel, i), callables)]
    # Some transforms fail on a resolved call, and loopy resolves a kernel's calls only once.
    call = p.Variable if kernel.state < lp.KernelState.CALLS_RESOLVED else ResolvedFunction
    for insn_id in chosen:
        site = ReductionSite.of(kernel, insn_id)
        taken = {str(name) for name, clbl in callables.items() if not isinstance(clbl, Reservation)}
        function = UniqueNameGenerator(taken | kernel.all_variable_names())(f"argred_{site.comparator}")
        callables[function] = Reservation(function, restore=restore)
        *operands, found = site.insn.expression.expr
        marked = replace(site.insn.expression, expr=(*operands, call(function)(found)))
        instructions = [i.copy(expression=marked) if i is site.insn else i for i in kernel.instructions]
        kernel = kernel.copy(instructions=instructions)
    return kernel, chosen


@tag_dataclass
class _Bound(Tag):
    """Marks the copy of a variable that bounds a loop."""


def isolate(kernel: lp.LoopKernel, ids: Sequence[str]) -> lp.LoopKernel:
    """Give the sites *ids*, listed from the innermost, loops and bounds that are theirs alone, as in a callee.

    Before::

        {[i, j]: 0 <= i < n and 0 <= j < i}
        ix[i] = argmin(j, a[i, j], j)

    After::

        {[i]: 0 <= i < n}, {[j_5c1e80]: 0 <= j_5c1e80 < i_5c1e80}
        <> i_5c1e80 = i
        ix[i] = argmin(j_5c1e80, a[i, j_5c1e80], j_5c1e80)
    """
    if not ids:
        return kernel
    suffix = _digest(kernel)
    for insn_id in ids:
        kernel = _with_own_loops(ReductionSite.of(kernel, insn_id), suffix)
    kernel = keep_empty_rows(kernel, only_ragged=True)
    for insn_id in ids:
        kernel = _with_own_bounds(ReductionSite.of(kernel, insn_id), suffix)
    return kernel


def _digest(kernel: lp.LoopKernel) -> str:
    """A suffix that differs between kernels.

    ``fuse_kernels`` takes inames of one name for one loop, and intersects their ranges.
    """
    statements = [(insn.id, sorted(map(str, expressions_of(insn)))) for insn in kernel.instructions]
    return hashlib.sha256(f"{statements} {[str(domain) for domain in kernel.domains]}".encode()).hexdigest()[:6]


def _with_own_loops(site: ReductionSite, suffix: str) -> lp.LoopKernel:
    """The kernel with new names for the site's loops. Their other users keep the old ones."""
    kernel, fresh_name = site.kernel, site.kernel.get_var_name_generator()
    inner = sorted(name for name in site.inner_inames if not kernel.inames[name].tags_of_type(SetAside))
    names = {old: fresh_name(f"{old}_{suffix}") for old in inner}
    moved = {insn.id: with_renamed(insn, names) for insn in [*site.feeders, site.insn]}
    instructions = [moved.get(insn.id, insn) for insn in kernel.instructions]
    shared = names.keys() & set().union(*map(inames_used_by, instructions))
    orders = {tuple(names[name] for name in order if name in names) for order in kernel.loop_priority}
    orders |= {tuple(name for name in order if name in shared or name not in names) for order in kernel.loop_priority}
    return kernel.copy(
        instructions=instructions,
        domains=[copy for domain in kernel.domains for copy in _duplicate(domain, names, shared)],
        inames={**kernel.inames, **{new: Iname(new, frozenset([SetAside(old)])) for old, new in names.items()}},
        loop_priority=frozenset(order for order in orders if len(order) > 1),
    )


def _with_own_bounds(site: ReductionSite, suffix: str) -> lp.LoopKernel:
    """The kernel with copies of the temporaries and the outer inames that bound the site's loops.

    Many transforms rename or replace such a variable in the instructions, and not in a domain that it is foreign to.
    """
    kernel, b = site.kernel, Builder(site.kernel, replacing=site.insn)
    own = [site.inner_inames.issuperset(domains.inames_of(domain) or [""]) for domain in kernel.domains]
    bounds = {n for d, is_own in zip(kernel.domains, own, strict=True) if is_own for n in domains.parameters_of(d)}
    bounds &= kernel.temporary_variables.keys() | site.insn.within_inames
    bounds -= {insn.assignee_name for insn in kernel.instructions if _Bound() in insn.tags}
    names = {name: b.fresh_name(f"{name}_{suffix}") for name in sorted(bounds)}
    if not names:
        return kernel
    kernel = kernel.copy(
        domains=[domains.rename(d, names) if is_own else d for d, is_own in zip(kernel.domains, own, strict=True)]
    )
    instructions, temporaries = list(kernel.instructions), dict(kernel.temporary_variables)
    tags = site.insn.tags - {ArgResult()} | AUXILIARY | {_Bound()}
    for name, new in names.items():
        dtype = temporaries[name].dtype if name in temporaries else kernel.index_dtype
        temporaries[new] = lp.TemporaryVariable(new, dtype, (), lp.AddressSpace.PRIVATE)
        b.after = frozenset(site.kernel.writer_map().get(name, ()))
        b.within = site.insn.within_inames.union(*(i.within_inames for i in site.feeders if i.id in b.after))
        b.emit(lp.Assignment, new, name, name=f"{site.insn.id}_bound", predicates=frozenset(), tags=tags)
        bounded = [insn.id for insn in _bounded_by(kernel, new)]
        instructions = [i.copy(depends_on=i.depends_on | b.after) if i.id in bounded else i for i in instructions]
        instructions.insert([insn.id for insn in instructions].index(bounded[0]), b.instructions[-1])
    return kernel.copy(instructions=instructions, temporary_variables=temporaries)


def _bounded_by(kernel: lp.LoopKernel, name: str) -> list[Instruction]:
    loops = {iname for d in kernel.domains if name in domains.parameters_of(d) for iname in domains.inames_of(d)}
    return [insn for insn in kernel.instructions if not loops.isdisjoint(inames_used_by(insn))]


def restore_bounds(kernel: lp.LoopKernel) -> lp.LoopKernel:
    """Put what the transforms have made of each bound back into its domain, wherever isl can express that."""
    for insn_id in [insn.id for insn in kernel.instructions if _Bound() in insn.tags]:
        insn, temporaries = kernel.id_to_insn[insn_id], dict(kernel.temporary_variables)
        name, value = insn.assignee_name, insn.expression
        for user in _bounded_by(kernel, name):
            check_in_same_loops(kernel, insn, user)
        copy = temporaries.pop(name)
        bound = [domains.bind(d, name, value) if name in domains.parameters_of(d) else d for d in kernel.domains]
        is_fixed = isinstance(value, p.Variable) or dependencies(value).isdisjoint(kernel.get_written_variables())
        if is_fixed and all(domain is not None for domain in bound):
            kernel = lp.remove_instructions(kernel.copy(domains=bound), {insn_id}).copy(temporary_variables=temporaries)
        else:  # A transform may have given the copy an axis, but a domain takes only scalars.
            temporaries[name] = lp.TemporaryVariable(name, copy.dtype, (), lp.AddressSpace.PRIVATE)
            instructions = [i.copy(assignee=p.Variable(name)) if i is insn else i for i in kernel.instructions]
            kernel = kernel.copy(instructions=instructions, temporary_variables=temporaries)
    return kernel


def drop_reservations(kernel: lp.LoopKernel, reserved: Collection[str]) -> tuple[lp.LoopKernel, list[str]]:
    """Remove the calls to the reservations *reserved*. Returns the kernel, and the ids of the sites that had one."""

    def unmarked(node: Expr) -> Expr | None:
        is_mark = isinstance(node, p.Call) and node.function.name in reserved
        return transform(node.parameters[0], unmarked) if is_mark else None

    ids = [i.id for i in kernel.instructions if is_site(i) and unmarked(i.expression.expr[-1]) is not None]
    return transform_instructions(kernel, unmarked), ids


def _duplicate(domain: domains.Domain, names: Mapping[str, str], kept: Collection[str]) -> list[domains.Domain]:
    """Copy each of the inames *names* under its new name. Of the old ones, those in *kept* stay."""
    old = set(domains.inames_of(domain)).intersection(names)
    if not old:
        return [domain]
    copy = domains.rename(domain, names)
    if old.isdisjoint(kept):
        return [copy]
    if len(old) == len(domains.inames_of(domain)):
        return [domains.project_out(domain, old.difference(kept)), copy]
    return [domains.project_out(domains.intersect([domain, copy]), old.difference(kept))]
