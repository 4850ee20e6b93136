"""Which loops around a group of instructions carry no dependency."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import loopy as lp
import pymbolic.primitives as p
from loopy import LinearSubscript

from argred.compat import domains
from argred.compat.names import find_recursive_dependencies
from argred.ir.accesses import ElementAccess, accesses_in, accesses_of
from argred.ir.builder import Instruction, inames_used_by
from argred.ir.expressions import Expr, dependencies, expressions_of, nodes


def loop_bounds(kernel: lp.LoopKernel, inames: Collection[str]) -> set[str]:
    """The other names that decide the ranges of these loops."""
    names: set[str] = set()
    for iname in inames:
        names.update(*domains.names_in_bounds(kernel.domains[kernel.get_home_domain_index(iname)], iname))
    return names - set(inames)


def written_by(instructions: Sequence[Instruction]) -> set[str]:
    return {name for insn in instructions for name in insn.assignee_var_names()}


def read_by(kernel: lp.LoopKernel, insn: Instruction) -> set[str]:
    """The names that an instruction reads, with those that bound its loops."""
    return {*insn.read_dependency_names(), *loop_bounds(kernel, inames_used_by(insn))}


def is_fresh_in(kernel: lp.LoopKernel, nest: Sequence[Instruction], name: str, iname: str) -> bool:
    """Does each iteration of *iname* write the temporary *name* before it reads it?"""
    writers = [insn for insn in nest if name in insn.assignee_var_names()]
    targets = {insn.id: _stores(insn, name) for insn in writers}
    for insn in writers:
        # Every iteration must write the same elements.
        moving = dependencies(tuple(access.subscript.index for access in targets[insn.id]))
        moving |= loop_bounds(kernel, moving & kernel.all_inames())
        if iname in moving or moving & kernel.get_written_variables():
            return False
    for reader in (insn for insn in nest if name in read_by(kernel, insn)):
        earlier = find_recursive_dependencies(kernel, frozenset([reader.id])) - {reader.id}
        loads = {access.subscript for access in accesses_of(reader) if access.name == name}
        if not any(w.id in earlier and _covers(kernel, w, targets[w.id], reader, loads) for w in writers):
            return False
    return True


def _covers(
    kernel: lp.LoopKernel, writer: Instruction, stores: list[ElementAccess], reader: Instruction, loads: set[Expr]
) -> bool:
    """Has *writer* stored all that *reader* loads, whenever that runs?"""
    if not writer.predicates <= reader.predicates:
        return False
    indexed = dependencies(tuple(access.subscript.index for access in stores))
    # A loop that the reader is not in may run no iteration, unless it is the one that fills an array.
    if not writer.within_inames <= inames_used_by(reader) | indexed:
        return False
    still_filling = indexed & inames_used_by(reader) & kernel.all_inames()
    return not still_filling or loads <= {access.subscript for access in stores}


def _stores(insn: Instruction, name: str) -> list[ElementAccess]:
    outermost = (accesses_in(target, insn.within_inames)[:1] for target in insn.assignees)
    return [access for found in outermost for access in found if access.name == name]


def is_disjoint_in(kernel: lp.LoopKernel, nest: Sequence[Instruction], name: str, iname: str) -> bool:
    """Does no iteration of *iname* touch an element of *name* that another one writes?"""
    stores = [access for insn in nest if name in insn.assignee_var_names() for access in _stores(insn, name)]
    touches = [access for insn in nest for access in accesses_of(insn) if access.name == name]
    everything = expressions_of(*nest)
    whole = sum(variable.name == name for variable in nodes(everything, p.Variable)) > len(touches)
    if not stores or whole or any(e.aggregate.name == name for e in nodes(everything, LinearSubscript)):
        return False
    varying = written_by(nest)

    def describe(access: ElementAccess) -> tuple[domains.Domain, list[object]]:
        points = domains.project_out(domains.iterations(kernel, access.inames), varying)
        fixed = access.inames | (kernel.all_params() | kernel.arg_dict.keys()) - varying
        index = access.subscript.index_tuple
        return points, [None if nodes(e, p.Subscript) or not dependencies(e) <= fixed else e for e in index]

    return not any(domains.may_collide(*describe(a), *describe(b), iname) for a in stores for b in touches)


def wait_for_bounds(kernel: lp.LoopKernel) -> lp.LoopKernel:
    """Make each instruction depend on the writers of its loops' bounds. loopy keeps that order, but unstated."""

    def writers(insn: Instruction) -> set[str]:
        bounds = loop_bounds(kernel, inames_used_by(insn)) & kernel.temporary_variables.keys()
        return {writer for name in bounds for writer in kernel.writer_map().get(name, ())} - {insn.id}

    return kernel.copy(instructions=[i.copy(depends_on=i.depends_on | writers(i)) for i in kernel.instructions])
