"""The outlined form: a reduction's whole loop moves into a callee."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import loopy as lp
import pymbolic.primitives as p
from constantdict import constantdict
from loopy import LinearSubscript
from pytools import UniqueNameGenerator

from argred.callables import keep_winner
from argred.compat import domains
from argred.compat.callees import Callee, built_in_functions
from argred.compat.kernel import SetAside
from argred.compat.names import FixedStrideArrayDimTag, LocalInameTagBase, ResolvedFunction, SubArrayRef
from argred.ir.accesses import ElementAccess, accesses_of, axes_in_bounds, leaves_bounds, remove_inames
from argred.ir.builder import Auxiliary, Builder, Fragment, empty_kernel, inames_used_by
from argred.ir.calls import by_address
from argred.ir.expressions import (
    Expr,
    dependencies,
    expressions_of,
    is_true,
    nodes,
    substitute,
    transform,
    with_renamed,
)
from argred.sites import ReductionSite, declare, site_ids


def innermost_first(kernel: lp.LoopKernel, ids: Collection[str]) -> list[str]:
    """The sites *ids* from the innermost, so that an outer one takes the call of an inner one into its callee."""
    return sorted((i for i in site_ids(kernel) if i in ids), key=lambda i: -len(kernel.id_to_insn[i].within_inames))


def outline_reductions(
    kernel: lp.LoopKernel,
    callables: dict[Any, Any],
    ids: Collection[str],
    fresh_name: Callable[[str], str],
    once_typed: Callable[[lp.LoopKernel, Any], lp.LoopKernel],
) -> lp.LoopKernel:
    """Outline those of the sites *ids* that allow it, and give the caller.

    The callees go into *callables*. For *once_typed*, see :class:`Callee`.
    """
    moved: set[str] = set()
    for insn_id in innermost_first(kernel, ids):
        site = ReductionSite.of(kernel, insn_id)
        if draft := draft_callee(site, callables):
            while (name := fresh_name(f"argred_{site.comparator}")) in kernel.all_variable_names():
                pass
            kernel, callee = _outline(draft, name)
            callables[name] = Callee(name, kernel=callee, helpers=constantdict(draft.helpers), once_typed=once_typed)
            moved |= site.inner_inames
    if moved:
        kernel = remove_inames(kernel, moved.difference(*map(inames_used_by, kernel.instructions)))
    return kernel


def draft_callee(site: ReductionSite, callables: Mapping[Any, Any]) -> CalleeDraft | None:
    """What the site's callee would be made of, or *None* if the loop has to stay."""
    if site.is_tagged() or not site.is_self_contained() or site.looks_like_scan():
        return None
    if site.comparator.less:  # it may be bound only later, and is a callee already
        return None
    draft = CalleeDraft(site)
    return draft if draft.collect_helpers(callables) and draft.collect_arguments() else None


def _outline(draft: CalleeDraft, name: str) -> tuple[lp.LoopKernel, lp.LoopKernel]:
    """Move one reduction's loop into a callee, and return the caller and the callee.

    Before::

        v[i], ix[i] = argmin(j, a[i, j], j)

    After::

        v[i], ix[i] = argred_argmin([k]: a[i, k], m)
    """
    site, body, outputs, b = draft.site, draft.body, draft.outputs, draft.builder
    kernel, private = site.kernel, lp.AddressSpace.PRIVATE
    unused = {target.name for target in site.insn.assignees if _is_unread(site, target)}
    unused |= (positions := site.unread_positions())
    # Unless the caller needs them, the flag and the positions stay in the callee.
    inside = positions | (unused & {site.insn.assignee_var_names()[-1]})
    names = site.rules.names(f"{site.comparator.function}_").fields
    passed = [k for k, target in enumerate(site.insn.assignee_var_names()) if target not in inside]
    own = [lp.TemporaryVariable(v.name, shape=()) for k, v in enumerate(outputs) if k not in passed]
    outputs = [outputs[k] for k in passed]
    results = [lp.ArrayArg(v.name, shape=(), address_space=private, is_input=False, is_output=True) for v in outputs]
    # The bounds were checked above, where the ranges of the outer loops are known.
    options = kernel.options.copy(enforce_array_accesses_within_bounds="no_check")
    callee = empty_kernel(name, [*draft.args, *results], like=kernel, options=options).copy(
        instructions=[insn.with_transformed_expressions(draft.in_callee) for insn in body.instructions],
        domains=list(body.domains),
        temporary_variables={tv.name: tv for tv in (*body.temporaries, *own)},
        loop_priority=body.loop_priority,
    )
    callee = _renamed(callee, _readable_names(callee, body, b.fresh_name))

    # loopy orders a loop after the writers of its bounds, but knows no such rule for a call.
    for bound in draft.names & kernel.all_params() & kernel.temporary_variables.keys():
        b.after |= kernel.writer_map().get(bound, set())
    result = [b.temporary(names[k], None) for k in passed]
    call = ResolvedFunction(name)(*draft.parameters)
    b.emit(lp.CallInstruction, tuple(map(by_address, result)), call, name=f"{site.insn.id}_call")
    for target, value in zip((site.insn.assignees[k] for k in passed), result, strict=True):
        if getattr(target, "name", None) not in unused:
            b.emit(lp.Assignment, target, value, name=f"{site.insn.id}_store")
    caller = b.finish(dropping=[insn.id for insn in site.feeders])
    kept = {n: tv for n, tv in caller.temporary_variables.items() if n not in site.scratch and n not in unused}
    return caller.copy(temporary_variables=kept), callee


def _readable_names(callee: lp.LoopKernel, body: Fragment, fresh_name: UniqueNameGenerator) -> dict[str, str]:
    """The user's names for the loops, and new ones for their bounds, which loopy's inliner would lose."""
    own_name = callee.get_var_name_generator()
    loops = {name: own_name(tag.name) for name, iname in body.inames.items() for tag in iname.tags_of_type(SetAside)}
    return loops | {name: fresh_name(f"arg_{name}") for name in sorted(callee.all_params() & callee.arg_dict.keys())}


def _renamed(callee: lp.LoopKernel, names: Mapping[str, str]) -> lp.LoopKernel:
    rename = partial(substitute, bindings={old: p.Variable(new) for old, new in names.items()})
    return callee.copy(
        args=[
            a.copy(name=names.get(a.name, a.name)) if isinstance(a, lp.ValueArg) else a.map_exprs(rename)
            for a in callee.args
        ],
        domains=[domains.rename(domain, names) for domain in callee.domains],
        instructions=[with_renamed(insn, names) for insn in callee.instructions],
        loop_priority=frozenset(tuple(names.get(name, name) for name in order) for order in callee.loop_priority),
        temporary_variables={name: tv.map_exprs(rename) for name, tv in callee.temporary_variables.items()},
    )


def _is_unread(site: ReductionSite, target: Expr) -> bool:
    """Is this one of the normal form's own temporaries, and one that nothing reads?"""
    kernel, name = site.kernel, getattr(target, "name", "")
    ours = name in kernel.temporary_variables and Auxiliary() in kernel.temporary_variables[name].tags
    unread = name not in kernel.all_params() and not kernel.reader_map().get(name)
    return ours and unread and kernel.writer_map()[name] == {site.insn.id}


def _may_be_local(kernel: lp.LoopKernel, array: Any) -> bool:
    """Is this array in local memory, or may loopy still put it there?"""
    if array.address_space is not lp.auto:
        return bool(array.address_space == lp.AddressSpace.LOCAL)
    loops = {name for i in kernel.writer_map().get(array.name, ()) for name in kernel.id_to_insn[i].within_inames}
    return any(kernel.inames[name].tags_of_type(LocalInameTagBase) for name in loops)


class CalleeDraft:
    """The body of a site's callee, with all that the caller has to hand to it."""

    def __init__(self, site: ReductionSite) -> None:
        self.site, self.builder = site, Builder(site.kernel, replacing=site.insn)
        self.outputs = [p.Variable(self.builder.fresh_name(name)) for name in site.rules.names("out_").fields]
        reduction = site.insn.copy(assignees=tuple(self.outputs), predicates=frozenset())
        self.body = site.body(site.insn.within_inames, reduction)
        self.names = self.body.free_variables() & site.kernel.all_variable_names()  # the variables to pass
        self.helpers: dict[str, Any] = {}  # the callables that the body calls
        self.args: list[Any] = []
        self.parameters: list[Expr] = []  # what the call passes for each of the args
        self.swept_axes: dict[str, list[int]] = {}  # of each array, the axes that the callee still indexes

    def collect_helpers(self, callables: Mapping[Any, Any]) -> bool:
        """Find the helpers, and say whether all are scalar functions. An unknown name may become a kernel later."""
        names = {call.function.name for call in nodes(expressions_of(*self.body.instructions), p.Call)}
        self.helpers = {name: callables[name] for name in sorted(names, key=str) if name in callables}
        others = names - self.helpers.keys()
        are_known = not others or others <= built_in_functions(self.site.kernel.target)
        return are_known and not any(isinstance(clbl, lp.CallableKernel) for clbl in self.helpers.values())

    def collect_arguments(self) -> bool:
        """Find the arguments and the parameters, and say whether every variable can be passed."""
        site, kernel = self.site, self.site.kernel
        instructions = [*site.feeders, site.insn.copy(assignees=(), temp_var_types=())]
        accesses = [access for insn in instructions for access in accesses_of(insn)]
        everything = expressions_of(*instructions)
        # In the step form loopy reports an access that is out of bounds.
        if nodes(everything, LinearSubscript) or any(leaves_bounds(kernel, access) for access in accesses):
            return False
        arrays = {access.name for access in accesses if access.subscript.index_tuple} & self.names
        if not all(self._pass_array(name, [a for a in accesses if a.name == name]) for name in sorted(arrays)):
            return False
        self.swept_axes.update({access.name: [] for access in accesses if access.name in self.names - arrays})
        in_callee = self.in_callee(everything)
        shapes = tuple(arg.shape for arg in self.args if isinstance(arg, lp.ArrayArg))
        loops = domains.inner_domains(kernel, site.inner_inames, site.insn.within_inames)
        bounds = {name for domain in loops for name in domains.parameters_of(domain)}
        sizes = dependencies(tuple(kernel.temporary_variables[name].shape for name in site.scratch))
        for name in sorted(((dependencies(in_callee) | bounds | sizes) & self.names | dependencies(shapes)) - arrays):
            self.args.append(lp.ValueArg(name))
            self.parameters.append(p.Variable(name))
        return True

    def _pass_array(self, name: str, accesses: list[ElementAccess]) -> bool:
        """Pass the slice that the outer loops select. One element goes by value."""
        kernel, outer = self.site.kernel, self.site.insn.within_inames
        array: Any = kernel.get_var_descriptor(name)
        first = accesses[0].subscript
        if not isinstance(array, lp.ArrayArg | lp.TemporaryVariable) or not isinstance(array.shape, tuple):
            return False
        strided = array.dim_tags and all(isinstance(tag, FixedStrideArrayDimTag) for tag in array.dim_tags)
        if not strided or any(len(access.subscript.index_tuple) != len(array.shape) for access in accesses):
            return False
        # Constant memory has no pointer type in a callee, and loopy places no barriers for one.
        if getattr(array, "initializer", None) is not None or _may_be_local(kernel, array):
            return False
        in_bounds = axes_in_bounds(kernel, first, domains.iterations(kernel, outer))
        swept = [
            axis
            for axis, index in enumerate(first.index_tuple)
            if not in_bounds[axis]
            or any(access.subscript.index_tuple[axis] != index for access in accesses)
            or nodes(index, p.FloorDiv | p.Remainder)  # loopy finds no strides for a slice that starts there
        ]
        self.swept_axes[name] = swept
        if not swept:
            if any(ref.subscript == first for ref in nodes(expressions_of(*self.site.feeders), SubArrayRef)):
                return False
            self.args.append(lp.ValueArg(name))
            self.parameters.append(first)
            return True
        shape = tuple(array.shape[axis] for axis in swept)
        if any(length is None or domains.interval("@", length) is None for length in shape):
            return False
        sweeps = {axis: p.Variable(self.builder.new_iname(f"{name}_axis{axis}", array.shape[axis])) for axis in swept}
        index = tuple(sweeps.get(axis, index) for axis, index in enumerate(first.index_tuple))
        self.args.append(lp.GlobalArg(name, shape=shape, order="C", is_input=True, is_output=False))
        self.parameters.append(SubArrayRef(tuple(sweeps.values()), p.Subscript(p.Variable(name), index)))
        return True

    def in_callee(self, expr: Expr) -> Expr:
        """*expr* without the subscripts that the call has applied already."""

        def drop_axes(node: Expr) -> Expr | None:
            if not isinstance(node, p.Subscript) or node.aggregate.name not in self.swept_axes:
                return None
            index = tuple(self.in_callee(node.index_tuple[axis]) for axis in self.swept_axes[node.aggregate.name])
            return p.Subscript(node.aggregate, index) if index else node.aggregate

        return transform(expr, drop_axes)


def expand_to_loop(kernel: lp.LoopKernel, callables: object) -> lp.LoopKernel:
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
    site = ReductionSite.of(kernel, site_ids(kernel)[-1])
    comparator, dtypes = site.comparator, site.dtypes(callables)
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
            new = replace(new, payloads=tuple(map(name, new.payloads, dtypes.payloads)))
        else:
            new = new.map(name, dtypes)
        ascending = len(site.inames) == 1 and site.direction(site.inames[0]) > 0
        keep_winner(b, comparator, dtypes, best, best, new, ascending=ascending)
    for target, value in zip(site.insn.assignees, best.fields, strict=True):
        if target.name in kernel.arg_dict:
            b.assign(target, value)
    # The start of the loop must not wait for the feeders, as a replacement would.
    b.kernel = kernel.copy(
        instructions=[insn for insn in kernel.instructions if insn is not site.insn],
        temporary_variables={name: kernel.temporary_variables[name] for name in site.scratch},
    )
    b.replacing = None
    b.loop_priority.clear()
    return b.finish()
