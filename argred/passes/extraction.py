"""Cut a kernel between two instructions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import loopy as lp
import pymbolic.primitives as p
from pytools.graph import CycleError, compute_topological_order

from argred.compat import domains
from argred.compat.names import flatten
from argred.errors import ArgredError
from argred.ir.accesses import remove_inames
from argred.ir.builder import Auxiliary, Instruction, inames_used_by
from argred.ir.expressions import Expr, dependencies, transform
from argred.ir.independence import is_disjoint_in, is_fresh_in, read_by, wait_for_bounds, written_by
from argred.passes.creation import check_unit, rewrite


def extract(t_unit: lp.TranslationUnit, start: str | None = None, end: str | None = None) -> lp.TranslationUnit:
    """The part of a kernel from the instruction with the id *start* to that with the id *end*, both included.

    *None* stands for the kernel's own start or end. A temporary that crosses a cut becomes an argument of the
    same name, with an axis in front for each loop that the cut splits.

    Before::

        for i
            <> t = 2*a[i]  {id=first}
            out[i] = t + 1  {id=second}
        end

    After, up to ``first`` and from ``second`` on::

        t[i] = 2*a[i]

        out[i] = t[i] + 1
    """
    check_unit(t_unit, "extract")
    if t_unit.state >= lp.KernelState.PREPROCESSED:
        raise ArgredError("this unit is already preprocessed. Call extract before that step.")
    if len(t_unit.entrypoints) != 1:
        raise ArgredError("extract takes a unit with one main kernel. Pick it with the unit's with_entrypoints method.")
    t_unit = lp.expand_subst(rewrite(t_unit))
    kernel = wait_for_bounds(t_unit.default_entrypoint)
    order = _in_order(kernel)
    first, stop = _span_of(order, start, 0)[0], _span_of(order, end, len(order) - 1)[1]
    if first >= stop:
        raise ArgredError(f"cannot cut from '{start}' to '{end}': '{end}' runs first.")
    for position in {first, stop} - {0, len(order)}:
        _check_cut(kernel, order[:position], order[position:])
    typed = lp.infer_unknown_types(t_unit).default_entrypoint.temporary_variables
    kernel = kernel.copy(
        temporary_variables={n: tv.copy(dtype=typed[n].dtype) for n, tv in kernel.temporary_variables.items()}
    )
    return t_unit.with_kernel(_part(kernel, order[:first], order[first:stop], order[stop:]))


def _in_order(kernel: lp.LoopKernel) -> list[Instruction]:
    """As they are written, except that each comes after those that it waits for."""
    position = {insn.id: k for k, insn in enumerate(kernel.instructions)}
    followers = {i: [other.id for other in kernel.instructions if i in other.depends_on] for i in position}
    try:
        return [kernel.id_to_insn[i] for i in compute_topological_order(followers, key=position.__getitem__)]
    except CycleError as error:
        raise ArgredError(f"cannot cut this kernel: instruction '{error.node}' waits for itself.") from error


def _span_of(order: Sequence[Instruction], insn_id: str | None, default: int) -> tuple[int, int]:
    """The range of an instruction, with those in front of it that argred has made out of it."""
    ids = [insn.id for insn in order]
    if insn_id is None:
        return default, default + 1
    if insn_id not in ids:
        known = ", ".join(insn.id for insn in order if Auxiliary() not in insn.tags)
        raise ArgredError(
            f"there is no instruction {insn_id!r}. The ids are: {known}. Call extract before parallelize."
        )
    first = last = ids.index(insn_id)
    while first and Auxiliary() in order[first - 1].tags:
        if not any(ids[first - 1] in insn.depends_on for insn in order[first : last + 1]):
            break
        first -= 1
    return first, last + 1


def _users(kernel: lp.LoopKernel, instructions: Sequence[Instruction], name: str) -> list[Instruction]:
    return [insn for insn in instructions if name in read_by(kernel, insn) | written_by([insn])]


def _check_cut(kernel: lp.LoopKernel, before: list[Instruction], after: list[Instruction]) -> None:
    """Refuse a cut that would change the results. It turns each loop that both sides share into two."""

    def refuse(reason: str) -> ArgredError:
        return ArgredError(f"cannot cut between '{before[-1].id}' and '{after[0].id}': {reason}.")

    for name in sorted(written_by(before + after)):
        early, late = _users(kernel, before, name), _users(kernel, after, name)
        if not early or not late:
            continue
        tv = kernel.temporary_variables.get(name)
        if tv is not None and name in kernel.all_params():
            raise refuse(f"'{name}' bounds a loop, so it has to be set in the kernel of that loop")
        if tv is not None and tv.address_space == lp.AddressSpace.LOCAL:
            raise refuse(f"'{name}' is in local memory, which does not outlive a kernel")
        copied = _copied_along(kernel, name)
        for iname in sorted(set().union(*map(inames_used_by, early)) & set().union(*map(inames_used_by, late))):
            inside = [insn for insn in early + late if iname in inames_used_by(insn)]
            if iname not in copied and name in written_by(inside) and not is_disjoint_in(kernel, inside, name, iname):
                raise refuse(f"'{name}' may pass from one iteration of the loop over '{iname}' to another")
        for iname in copied:
            if _extent(kernel, iname) is None:
                raise refuse(
                    f"'{name}' needs an element for each '{iname}', whose range is known only inside the kernel"
                )
    stored = [
        {kernel.temporary_variables[n].base_storage for n in kernel.temporary_variables if _users(kernel, side, n)}
        for side in (before, after)
    ]
    if shared := stored[0] & stored[1] - {None}:
        raise refuse(f"temporaries on both sides share the storage '{min(map(str, shared))}'")


def _copied_along(kernel: lp.LoopKernel, name: str) -> list[str]:
    """The loops in each iteration of which the temporary *name* starts afresh. Every cut finds the same."""
    if name not in kernel.temporary_variables:
        return []
    users = _users(kernel, kernel.instructions, name)
    common = frozenset.intersection(*(i.within_inames if name in written_by([i]) else inames_used_by(i) for i in users))
    inames = [iname for domain in kernel.domains for iname in domains.inames_of(domain) if iname in common]
    return [i for i in inames if not is_disjoint_in(kernel, users, name, i) and is_fresh_in(kernel, users, name, i)]


def _extent(kernel: lp.LoopKernel, iname: str) -> tuple[Expr, Expr] | None:
    """The start and the length of a range that covers a loop, in terms of the arguments."""
    try:
        low, high = domains.lower_bound(kernel, iname), domains.upper_bound(kernel, iname)
    except (lp.LoopyError, ValueError):
        return None
    return (low, flatten(high - low + 1)) if dependencies((low, high)) <= kernel.arg_dict.keys() else None


def _sizes_of(array: Any) -> frozenset[str]:
    strides = (getattr(tag, "stride", None) for tag in array.dim_tags or ())
    offset = p.Variable(array.offset) if isinstance(array.offset, str) else array.offset
    parts = (*(array.shape if isinstance(array.shape, tuple) else ()), *strides, offset)
    return dependencies(tuple(part for part in parts if isinstance(part, p.ExpressionNode)))


def _part(kernel: lp.LoopKernel, before: list[Instruction], part: list[Instruction], after: list[Instruction]) -> Any:
    """The kernel of the instructions *part*, with arguments for what it shares with those *before* and *after*."""
    earlier, written, ids = written_by(before), written_by(part), {insn.id for insn in part}
    args, temporaries, prefixes = [], {}, {}
    tv: Any
    for name, tv in kernel.temporary_variables.items():
        if not _users(kernel, part, name):
            continue
        if name not in earlier and not (name in written and _users(kernel, after, name)):
            temporaries[name] = tv
            continue
        extents: list[Any] = [(p.Variable(i), *(_extent(kernel, i) or ())) for i in _copied_along(kernel, name)]
        prefixes[name] = tuple(flatten(iname - low) for iname, low, _ in extents)
        shape = (*(length for *_, length in extents), *tv.shape)
        args.append(
            lp.GlobalArg(name, tv.dtype, shape=shape, order="C", is_input=name in earlier, is_output=name in written)
        )

    def with_prefix(node: Expr) -> Expr | None:
        if isinstance(node, p.Subscript) and node.aggregate.name in prefixes:
            index = transform(node.index_tuple, with_prefix)
            return p.Subscript(node.aggregate, (*prefixes[node.aggregate.name], *index))
        has_prefix = isinstance(node, p.Variable) and prefixes.get(node.name)
        return p.Subscript(node, prefixes[node.name]) if has_prefix else None

    instructions = [
        insn.with_transformed_expressions(lambda e: transform(e, with_prefix)).copy(
            depends_on=insn.depends_on & ids,
            no_sync_with=frozenset(pair for pair in insn.no_sync_with if pair[0] in ids),
        )
        for insn in part
    ]
    arrays = [
        arg.copy(is_input=arg.is_input or arg.name in earlier, is_output=arg.name in written)
        for arg in kernel.args
        if not isinstance(arg, lp.ValueArg) and _users(kernel, part, arg.name)
    ]
    result = kernel.copy(instructions=instructions, temporary_variables=temporaries, args=[*kernel.args, *args])
    result = remove_inames(result, kernel.all_inames().difference(*map(inames_used_by, instructions)))
    used = set().union(
        *(insn.dependency_names() for insn in instructions),
        *(_sizes_of(v) for v in (*arrays, *args, *temporaries.values())),
    )
    idle = result.all_params() - used - {n for d in result.domains for n in domains.constrained_parameters(d)}
    scalars = [a for a in kernel.args if isinstance(a, lp.ValueArg) and a.name in used | result.all_params() - idle]
    return result.copy(
        args=[*arrays, *args, *scalars],
        domains=[domains.project_out(domain, idle | domains.fixed_parameters(kernel)) for domain in result.domains],
        assumptions=domains.project_out(
            result.assumptions, set(domains.parameters_of(result.assumptions)) - {a.name for a in scalars}
        ),
    )
