"""Take out of a kernel what inliners and generators such as pytato leave there, and what would hinder a schedule."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from functools import partial
from itertools import permutations, product

import loopy as lp
import pymbolic.primitives as p

from argred.compat import domains
from argred.compat.kernel import SetAside
from argred.compat.names import InameImplementationTag, find_recursive_dependencies
from argred.ir.builder import Auxiliary, Instruction, inames_used_by
from argred.ir.expressions import dependencies, expressions_of, substitute, transform
from argred.ir.ranges import are_equal, plain_range

_STORAGE_GROUP = "tmpgrp_"  # how loopy.alias_temporaries names the groups that keep the temporaries' uses apart


def tidy(kernel: lp.LoopKernel) -> lp.LoopKernel:
    """The same computation, without all that says nothing about it. *kernel* has no substitution rules."""
    kernel = _drop_labels(kernel)
    kernel = _drop_leaked_assumptions(kernel)
    kernel = _drop_no_ops(kernel)
    kernel = _drop_unit_loops(kernel)
    return _separate_storage(kernel)


def _drop_labels(kernel: lp.LoopKernel) -> lp.LoopKernel:
    """Keep only those tags of a loop that say how it runs. pytato hands on the tags of an array's axes."""
    inames = {
        name: iname.copy(
            tags=frozenset(tag for tag in iname.tags if isinstance(tag, InameImplementationTag | SetAside))
        )
        for name, iname in kernel.inames.items()
    }
    return kernel if inames == kernel.inames else kernel.copy(inames=inames)


def _drop_leaked_assumptions(kernel: lp.LoopKernel) -> lp.LoopKernel:
    """loopy's inliner turns what a callee assumes into a claim about the caller's inames and temporaries."""
    leaked = {*kernel.inames, *kernel.temporary_variables}.intersection(domains.parameters_of(kernel.assumptions))
    if not leaked:
        return kernel
    options = kernel.options
    if leaked.intersection(domains.constrained_parameters(kernel.assumptions)):  # a subscript may have relied on it
        options = options.copy(enforce_array_accesses_within_bounds="no_check")
    return kernel.copy(assumptions=domains.forget(kernel.assumptions, leaked), options=options)


def _drop_no_ops(kernel: lp.LoopKernel) -> lp.LoopKernel:
    """Let each instruction wait directly for what a no-op waits for. Inliners mark both ends of a call with one."""
    no_ops = [i for i in kernel.instructions if isinstance(i, lp.NoOpInstruction)]
    no_ops = [i for i in no_ops if not (i.groups or i.conflicts_with_groups)]
    if not no_ops:
        return kernel
    # The no-op at the end has the id by which the user knows the call, so the call's last instruction takes that.
    new_ids: dict[str, str] = {}
    for no_op in no_ops:
        parts = [i for i in kernel.instructions if i.id in no_op.depends_on and Auxiliary() in i.tags]
        own = [
            str(i.id) for i in parts if str(i.id).startswith(f"{no_op.id}_") and isinstance(i, lp.MultiAssignmentBase)
        ]
        new_ids |= dict.fromkeys(own[-1:], str(no_op.id))
    kernel = lp.remove_instructions(kernel, {i.id for i in no_ops})
    kernel = with_ids(kernel, new_ids)
    unused = set().union(*(i.within_inames for i in no_ops)).difference(*map(inames_used_by, kernel.instructions))
    return lp.remove_unused_inames(kernel, unused) if unused else kernel


def with_ids(kernel: lp.LoopKernel, new_ids: dict[str, str]) -> lp.LoopKernel:
    """*kernel* with new ids for some of its instructions."""

    def renamed(insn: Instruction) -> Instruction:
        return insn.copy(
            id=new_ids.get(insn.id, insn.id),
            depends_on=frozenset(new_ids.get(other, other) for other in insn.depends_on),
            no_sync_with=frozenset((new_ids.get(other, other), scope) for other, scope in insn.no_sync_with),
        )

    return kernel.copy(instructions=list(map(renamed, kernel.instructions)))


def _drop_unit_loops(kernel: lp.LoopKernel) -> lp.LoopKernel:
    """Remove the loops of one iteration, which would tie the loops inside them into one nest.

    Before::

        for z in range(1): ix[z, i] = argmin(j, a[z, i, j], j)

    After::

        ix[0, i] = argmin(j, a[0, i, j], j)
    """
    for name in sorted(set().union(*(insn.within_inames for insn in kernel.instructions))):
        value = _only_value(kernel, name)
        if value is None:
            continue
        at = partial(substitute, bindings={name: value})
        instructions = [insn.with_transformed_expressions(at) for insn in kernel.instructions]
        loops = [domains.bind(d, name, value) if name in domains.parameters_of(d) else d for d in kernel.domains]
        orders = {tuple(other for other in order if other != name) for order in kernel.loop_priority}
        if any(domain is None for domain in loops):
            continue
        kernel = kernel.copy(
            instructions=[insn.copy(within_inames=insn.within_inames - {name}) for insn in instructions],
            domains=loops,
            loop_priority=frozenset(order for order in orders if len(order) > 1),
        )
        kernel = lp.remove_unused_inames(kernel, {name})
    return kernel


def _only_value(kernel: lp.LoopKernel, name: str) -> int | None:
    """The one value of the iname *name*, if its loop is a mere formality."""
    domain = kernel.domains[kernel.get_home_domain_index(name)]
    if kernel.inames[name].tags or any(domains.names_in_bounds(domain, name)):
        return None
    span = plain_range(kernel, name)
    if span is None or span.length != 1 or type(span.start) is not int:
        return None
    users = [insn for insn in kernel.instructions if name in inames_used_by(insn)]
    if any(name in insn.reduction_inames() | insn.sub_array_ref_inames() for insn in users):
        return None
    # Outside of a subscript, a number might have another type than the iname.
    outside = transform(expressions_of(*users), lambda e: e.aggregate if isinstance(e, p.Subscript) else None)
    # The loop is a condition if its domain can be empty, unless another loop of that domain says the same.
    others = set(domains.inames_of(domain)) - {name}
    is_condition = domains.constrained_parameters(domain) and not all(others & i.within_inames for i in users)
    return None if is_condition or name in dependencies(outside) else span.start


def _separate_storage(kernel: lp.LoopKernel) -> lp.LoopKernel:
    """Give temporaries memory of their own, where they share it only to save space."""
    sharing = defaultdict(set)
    for name, tv in kernel.temporary_variables.items():
        if tv.base_storage:
            sharing[tv.base_storage].add(name)
    used = kernel.get_read_variables() | kernel.get_written_variables() if sharing else set()
    for storage, names in sorted(sharing.items()):
        if storage in used or not _never_see_each_other(kernel, names & used):
            continue
        temporaries = {
            name: tv.copy(base_storage=None, offset=0) if name in names else tv
            for name, tv in kernel.temporary_variables.items()
            if name != storage
        }
        groups = {f"{_STORAGE_GROUP}{name}" for name in names}
        instructions = [
            insn.copy(groups=insn.groups - groups, conflicts_with_groups=insn.conflicts_with_groups - groups)
            for insn in kernel.instructions
        ]
        kernel = kernel.copy(temporary_variables=temporaries, instructions=instructions)
    return kernel


def _never_see_each_other(kernel: lp.LoopKernel, names: Collection[str]) -> bool:
    """Does each read of one of these temporaries give what was written under the same name?"""

    def before(insn: Instruction) -> Collection[str]:
        return set(find_recursive_dependencies(kernel, frozenset([insn.id]))) - {insn.id}

    writers = {name: [i for i in kernel.instructions if name in i.assignee_var_names()] for name in names}
    readers = {name: [i for i in kernel.instructions if name in i.read_dependency_names()] for name in names}
    fills = {}
    for name in names:
        if kernel.temporary_variables[name].address_space == lp.AddressSpace.LOCAL:
            return False
        found = [i for i in writers[name] if _fills(kernel, i, name) and all(i.id in before(r) for r in readers[name])]
        if not found:
            return False
        fills[name] = found[0]
    for name, other in permutations(names, 2):
        for reader, writer in product(readers[name], writers[other]):
            if f"{_STORAGE_GROUP}{name}" in writer.conflicts_with_groups:
                continue
            is_outside = writer.id in before(fills[name]) or reader.id in before(writer)
            # In a loop that they share, the write comes before the next iteration's read.
            if not is_outside or writer.within_inames & inames_used_by(reader):
                return False
    return True


def _fills(kernel: lp.LoopKernel, insn: Instruction, name: str) -> bool:
    """Does *insn* write every element of the temporary *name*?"""
    target = insn.assignees[insn.assignee_var_names().index(name)]
    index, shape = getattr(target, "index_tuple", ()), kernel.temporary_variables[name].shape
    if insn.predicates or not isinstance(shape, tuple) or len(index) != len(shape):
        return False
    axes = [(entry, length) for entry, length in zip(index, shape, strict=True) if (entry, length) != (0, 1)]
    inames = {entry.name for entry, _ in axes if isinstance(entry, p.Variable)} & insn.within_inames
    if len(inames) != len(axes):
        return False
    spans = [(plain_range(kernel, entry.name, insn.within_inames - {entry.name}), length) for entry, length in axes]
    return all(span and span.start == 0 and are_equal(kernel, span.length, length) for span, length in spans)
