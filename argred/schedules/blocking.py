"""Rearrange what all rows read into blocks, so that neighbouring candidates fill a vector."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import loopy as lp
import pymbolic.primitives as p

from argred.compat.names import find_recursive_dependencies
from argred.ir.builder import Builder
from argred.ir.expressions import Expr, dependencies, minimum, substitute, transform
from argred.ir.ranges import plain_range
from argred.schedules.arithmetic import evaluate, is_known
from argred.schedules.problem import Blocked, Problem
from argred.schedules.stages import Task
from argred.schedules.table import Machine

_FEW_ROWS = 4  # with fewer, the copy costs more than it saves


def block_size(machine: Machine) -> int:
    """The number of candidates in a block, which fill a CPU's widest vector, or a GPU's cache line."""
    return 16 if machine.kind == "cpu" else 32


def lane_tag(machine: Machine) -> str | None:
    """The tag of the loop that fills a block. On a CPU, one work-item runs it whole."""
    return "unr_hint" if machine.kind == "cpu" else None


def wants_blocks(task: Task, sizes: Mapping[str, int]) -> bool:
    """Is this a distance between every row and every candidate, which share nothing but the sum?"""
    problem = task.problem
    rows = evaluate(task.shape.inner, sizes)
    if not task.rows_share_loops or not problem.sums or problem.segments or (is_known(rows) and rows < _FEW_ROWS):
        return False
    if not problem.streams or problem.blocked_streams:
        return False
    operand = (problem.site.operand.value, problem.site.operand.found)
    rest = transform(operand, lambda node: 0 if isinstance(node, p.Subscript) and node in problem.streams else None)
    if problem.along.iname in dependencies(rest):
        return False
    return all(_can_copy(problem, stream, problem.along.iname) for stream in problem.streams)


def _can_copy(problem: Problem, read: p.Subscript, iname: str) -> bool:
    inames = dependencies(read) & problem.kernel.all_inames()
    if read not in problem.hoistable or not inames <= {iname, *(k for node in problem.sums for k in node.inames)}:
        return False
    return all(span is not None and span.start == 0 for span in (plain_span(problem, name) for name in inames))


def plain_span(problem: Problem, iname: str) -> Any:
    return plain_range(problem.kernel, iname)


def read_through_blocks(kernel: lp.LoopKernel, problem: Problem, machine: Machine) -> lp.LoopKernel:
    """Copy the reduction's streams ahead of it.

    Before::

        ix[i] = argmin(j, sum(k, (x[i, k] - c[j, k])**2), j)

    After::

        blocks[b, k, l] = c[min(16*b + l, m - 1), k]
        ix[i] = argmin(j, sum(k, (x[i, k] - blocks[j // 16, k, j % 16])**2), j)
    """
    site, b = kernel.id_to_insn[problem.site.insn.id], Builder(kernel)
    reads: dict[Expr, Expr] = {}
    for read in problem.streams:
        writers = kernel.writer_map().get(read.aggregate.name, ())
        b.after = frozenset(find_recursive_dependencies(kernel, frozenset([site.id])).intersection(writers))
        reads[read] = _copy_into_blocks(b, problem, read, problem.along.iname, machine)
    expression = transform(site.expression, lambda node: reads.get(node) if isinstance(node, p.Subscript) else None)
    blocked = site.copy(expression=expression, depends_on=site.depends_on | {insn.id for insn in b.instructions})
    b.kernel = kernel.copy(instructions=[blocked if insn is site else insn for insn in kernel.instructions])
    return b.finish()


def _copy_into_blocks(b: Builder, problem: Problem, read: p.Subscript, iname: str, machine: Machine) -> Expr:
    """Emit the copy of one stream, and return the read that takes the place of *read*."""
    name, size, length = read.aggregate.name, block_size(machine), plain_span(problem, iname).length
    terms = sorted(dependencies(read) & problem.kernel.all_inames() - {iname})
    shape = ((length + size - 1) // size, *(plain_span(problem, k).length for k in terms), size)
    options = {"address_space": lp.AddressSpace.GLOBAL, "tags": frozenset([Blocked()])}
    blocks = b.temporary(f"{name}_blocks", problem.element_dtype(read), shape, **options)
    tags = [*[None] * (len(shape) - 1), lane_tag(machine)]
    inames = [b.new_iname(f"{name}_axis", count, tag) for count, tag in zip(shape, tags, strict=True)]
    block, *place, lane = map(p.Variable, inames)
    with b.inside(*inames):
        source = {iname: b.let(iname, minimum(block * size + lane, length - 1)), **dict(zip(terms, place, strict=True))}
        b.assign(blocks[(block, *place, lane)], substitute(read, source))
    return blocks[(p.Variable(iname) // size, *map(p.Variable, terms), p.Variable(iname) % size)]
