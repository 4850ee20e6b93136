"""Cut a kernel into loop nests that run one after the other, and find the rows of each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import loopy as lp
from pytools.graph import compute_sccs, compute_topological_order

from argred.ir.builder import Instruction, inames_used_by
from argred.ir.independence import is_disjoint_in, is_fresh_in, loop_bounds, read_by, written_by
from argred.ir.ranges import Box, bounding_box
from argred.sites import is_site


@dataclass(frozen=True)
class Nest:
    """Instructions that run in one launch, inside the loops *rows*, whose iterations are independent.

    Each iteration has its own copy of the temporaries *private*.
    """

    ids: tuple[str, ...]
    rows: Box
    private: frozenset[str]

    @property
    def row_inames(self) -> frozenset[str]:
        return frozenset(span.iname for span in self.rows.ranges)

    def instructions(self, kernel: lp.LoopKernel) -> list[Instruction]:
        return [kernel.id_to_insn[insn_id] for insn_id in self.ids]


def find_nests(kernel: lp.LoopKernel) -> list[Nest]:
    nests: list[Nest] = []
    for group in _groups(kernel):
        nest = _describe(kernel, group)
        if nests and not (nests[-1].rows.ranges or nest.rows.ranges or any(map(is_site, group))):
            # With nothing to spread, this can share the launch before it, unless it overwrites what that reads.
            earlier = nests[-1].instructions(kernel)
            if not any(is_site(insn) and read_by(kernel, insn) & written_by(group) for insn in earlier):
                nests[-1] = _describe(kernel, earlier + group, spread=False)
                continue
        nests.append(nest)
    return nests


def _groups(kernel: lp.LoopKernel) -> list[list[Instruction]]:
    """The instructions of each nest, in order. Two stay together if they share a loop and one needs the other."""
    position = {insn.id: k for k, insn in enumerate(kernel.instructions)}
    reads = {insn.id: read_by(kernel, insn) for insn in kernel.instructions}
    before = {insn.id: set(insn.depends_on) for insn in kernel.instructions}
    for a, b in combinations(kernel.instructions, 2):
        if a.within_inames & inames_used_by(b) or b.within_inames & inames_used_by(a):
            a_writes, b_writes = written_by([a]), written_by([b])
            conflict = a_writes & (reads[b.id] | b_writes) or b_writes & reads[a.id]
            if conflict or a.id in b.depends_on or b.id in a.depends_on:
                before[a.id].add(b.id)
                before[b.id].add(a.id)
    groups = [tuple(sorted(ids, key=position.__getitem__)) for ids in compute_sccs(before)]
    followers = {g: [h for h in groups if h != g and any(before[i].intersection(g) for i in h)] for g in groups}
    order = compute_topological_order(followers, key=lambda group: position[group[0]])
    return [[kernel.id_to_insn[insn_id] for insn_id in group] for group in order]


def _describe(kernel: lp.LoopKernel, nest: Sequence[Instruction], *, spread: bool = True) -> Nest:
    ids, written = tuple(insn.id for insn in nest), written_by(nest)
    outside = [insn for insn in kernel.instructions if insn.id not in ids]
    confined = {
        name
        for name in written & kernel.temporary_variables.keys()
        if kernel.temporary_variables[name].address_space != lp.AddressSpace.GLOBAL
    }.difference(written_by(outside), *(read_by(kernel, insn) for insn in outside))

    common = frozenset.intersection(*(insn.within_inames for insn in nest)) if spread else frozenset()
    rows: set[str] = set()
    private = confined
    for iname in sorted(name for name in common if not kernel.inames[name].tags):
        fresh = {name for name in private if is_fresh_in(kernel, nest, name, iname)}
        # What stops being private has to suit the rows found so far as well.
        checks = [(name, iname) for name in written - fresh] + [(name, row) for name in private - fresh for row in rows]
        if all(is_disjoint_in(kernel, nest, *check) for check in checks):
            rows, private = rows | {iname}, fresh
    while True:  # a row's range must be known before the nest starts
        late = {row for row in rows if loop_bounds(kernel, [row]) & (written | kernel.all_inames() - rows)}
        if not late:
            break
        rows -= late
    box = bounding_box(kernel, rows) if rows else None
    return Nest(ids, box or Box((), True), frozenset(private if box else confined))
