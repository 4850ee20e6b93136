"""Bring a typed kernel into the form that the schedules expect."""

from __future__ import annotations

import loopy as lp
import pymbolic.primitives as p
from loopy import Reduction

from argred.compat.names import SubArrayRef, TypeReader, find_recursive_dependencies
from argred.dtypes import element_type
from argred.ir.builder import Instruction, inames_used_by
from argred.ir.expressions import (
    Converted,
    Expr,
    dependencies,
    expressions_of,
    is_condition,
    nodes,
    reduction_inames,
    substitute,
    transform,
)
from argred.ir.independence import wait_for_bounds
from argred.passes.payloads import settle_payloads
from argred.passes.repairs import keep_empty_rows
from argred.sites import site_ids


def prepare(kernel: lp.LoopKernel, callables: object) -> lp.LoopKernel:
    """Tell payloads from indices, and make each operand one expression, as far as the temporaries in it allow."""
    kernel = wait_for_bounds(keep_empty_rows(settle_payloads(kernel, callables)))
    for insn_id in site_ids(kernel):
        while (wider := _fuse_one_input(kernel, kernel.id_to_insn[insn_id], callables)) is not None:
            kernel = wider
    return kernel


def _fuse_one_input(kernel: lp.LoopKernel, site: Instruction, callables: object) -> lp.LoopKernel | None:
    """Replace one scalar temporary in a reduction's operand by its definition.

    Before::

        <> d = a[i, j] - b[j]
        ix[i] = argmin(j, d*d, j)

    After::

        ix[i] = argmin(j, (a[i, j] - b[j])*(a[i, j] - b[j]), j)
    """
    for name in sorted(site.expression.expr and {v.name for v in nodes(site.expression.expr, p.Variable)}):
        definition = _definition(kernel, name, site)
        if definition is None:
            continue
        expression = _inlined(site.expression, name, definition.expression, TypeReader(kernel, callables))
        if expression is None:
            continue
        fused = site.copy(expression=expression)
        stays = kernel.reader_map()[name] != {site.id} or name in fused.dependency_names() | kernel.all_params()
        if stays and definition.reduction_inames():
            # A sum and its copy run in one loop, so the copy cannot wait for the sum.
            fused = fused.copy(depends_on=site.depends_on - {definition.id} | definition.depends_on)
            if name in fused.dependency_names() or definition.id in find_recursive_dependencies(
                kernel, fused.depends_on
            ):
                continue
        instructions = [fused if insn is site else insn for insn in kernel.instructions]
        if stays:
            return kernel.copy(instructions=instructions)
        kernel = lp.remove_instructions(kernel.copy(instructions=instructions), {definition.id})
        return kernel.copy(temporary_variables={n: tv for n, tv in kernel.temporary_variables.items() if n != name})
    return None


def _inlined(reduction: Expr, name: str, value: Expr, type_of: TypeReader) -> Expr | None:
    """*reduction* with *value* in the place of the temporary *name*, converted as the assignment would.

    The conversion is left out where it changes nothing, because it hides a stride and keeps a sum from vectors.
    """
    dtype = type_of(p.Variable(name)).numpy_dtype
    is_truth = element_type(dtype).is_truth
    if is_truth and not is_condition(value):  # its byte may be any number
        return None
    outside = transform(value, lambda e: e.aggregate if isinstance(e, p.Subscript) else None)
    reads = [p.Variable(other) for other in dependencies(outside)]
    is_uniform = bool(reads) and all(type_of(e).numpy_dtype == dtype for e in (value, *reads))
    converted = Converted(dtype, value)
    as_index = value if is_uniform and dtype.itemsize >= 4 else converted
    as_number = value if is_truth or (is_uniform and dtype.kind in "fc") else converted

    def replace(node: Expr) -> Expr | None:
        if isinstance(node, p.Subscript):
            return substitute(node, {name: as_index})
        return as_number if node == p.Variable(name) else None

    fields = reduction.operation.rules.candidate(reduction.expr)
    keys, payloads, found = transform((fields.keys, fields.payloads, fields.found), replace)
    operand = (*keys, *substitute(fields.indices, {name: as_index}), *payloads, found)
    return Reduction(reduction.operation, reduction.inames, operand, reduction.allow_simultaneous)


def _definition(kernel: lp.LoopKernel, name: str, site: Instruction) -> Instruction | None:
    """The one assignment to *name*, if evaluating it inside *site* gives the same value."""
    tv, writers = kernel.temporary_variables.get(name), kernel.writer_map().get(name, ())
    if tv is None or tv.shape != () or len(writers) != 1:
        return None
    insn = kernel.id_to_insn[next(iter(writers))]
    if not isinstance(insn, lp.Assignment) or insn.predicates or not insn.within_inames <= inames_used_by(site):
        return None
    if insn.id not in find_recursive_dependencies(kernel, frozenset([site.id])):
        return None
    passed: tuple[Expr, ...] = expressions_of(site)
    if any(ref.subscript.aggregate.name == name for ref in nodes(passed, SubArrayRef)):
        return None
    # A sum is moved only within its loop: further in, it would be computed over and over.
    if reduction_inames(insn.expression) and not insn.within_inames >= set(site.expression.inames):
        return None
    if reduction_inames(insn.expression) & site.reduction_inames():
        return None
    for source in insn.read_dependency_names() & kernel.get_written_variables():
        if source == name or _definition(kernel, source, insn.copy(expression=site.expression)) is None:
            return None
    return insn
