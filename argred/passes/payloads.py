"""Tell a site's payloads from its indices, as soon as their types are known.

Until then all results count as indices, and the site's positions follow them, in case a payload turns up.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import loopy as lp
import pymbolic.primitives as p

from argred.compat.expressions import known_dtype
from argred.compat.names import TypeReader
from argred.ir.expressions import Expr, dependencies
from argred.sites import ReductionSite, is_site


def settle_payloads(kernel: lp.LoopKernel, callables: object) -> lp.LoopKernel:
    """Give each site of a typed kernel its final fields.

    Before::

        v, ix, u, position, found = reduce(argred_argmin, j, a[j], label[j], w[j], j, 1)

    After, if ``w`` holds floats, and if it holds integers::

        v, ix, position, u, found = reduce(argred_argmin, j, a[j], label[j], j, w[j], 1)

        v, ix, u, found = reduce(argred_argmin, j, a[j], label[j], w[j], 1)
    """
    return _settle_all(kernel, lambda kernel: TypeReader(kernel, callables))


def settle_known_payloads(kernel: lp.LoopKernel) -> lp.LoopKernel:
    """Like :func:`settle_payloads`, for the sites whose types follow from what the kernel has declared so far."""
    return _settle_all(kernel, lambda kernel: partial(_certain_dtype, kernel))


def settle_amid_transform(kernel: lp.LoopKernel) -> lp.LoopKernel:
    """Like :func:`settle_known_payloads`, but the positions that it drops keep their temporaries.

    A transform may go on with this kernel's temporaries and an earlier one's instructions, as type inference does.
    """
    settled = settle_known_payloads(kernel)
    if len(settled.temporary_variables) == len(kernel.temporary_variables):
        return settled
    kept = {
        name: settled.temporary_variables.get(name) or tv.copy(dtype=kernel.index_dtype)
        for name, tv in kernel.temporary_variables.items()
    }
    return settled.copy(temporary_variables=kept)


def _certain_dtype(kernel: lp.LoopKernel, expr: Expr) -> Any:
    """loopy's type for *expr*, or *None*. loopy itself would answer from those terms whose types it knows."""
    names = dependencies(expr).difference(kernel.inames, kernel.all_params())
    variables = (kernel.arg_dict.get(name) or kernel.temporary_variables.get(name) for name in names)
    return known_dtype(expr, kernel, {}) if all(v and v.dtype is not None for v in variables) else None


def _settle_all(kernel: lp.LoopKernel, reader: Callable[[lp.LoopKernel], Callable[[Expr], Any]]) -> lp.LoopKernel:
    for site in (ReductionSite(kernel, insn) for insn in kernel.instructions if is_site(insn)):
        are_inames = all(isinstance(e, p.Variable) and e.name in kernel.inames for e in site.operand.indices)
        if site.rules.n_payloads or (are_inames and not site.rules.n_positions):
            continue
        if (settled := _settle(site, reader(kernel))) is not None:
            # From the start, since the inner half of a split reduction keeps its positions while the outer reads them.
            return _settle_all(settled, reader)
    return kernel


def _settle(site: ReductionSite, type_of: Callable[[Expr], Any]) -> lp.LoopKernel | None:
    """The kernel with this site's fields in their final order, or *None* if there is nothing to change yet."""
    kernel, rules, insn = site.kernel, site.rules, site.insn
    dtypes = list(map(type_of, site.operand.indices[: rules.n_results]))
    if any(dtype is None for dtype in dtypes):
        return None
    settled, order = rules.with_payloads([dtype.numpy_dtype for dtype in dtypes])
    idle: set[str] = set()
    if not settled.n_payloads:
        idle = site.unread_positions()
        if not idle:
            return None
        settled = replace(rules, n_indices=rules.n_results, n_positions=0)
        order = [k for k, name in enumerate(insn.assignee_var_names()) if name not in idle]
    operation = replace(insn.expression.operation, rules=settled)
    reduction = replace(insn.expression, operation=operation, expr=tuple(insn.expression.expr[k] for k in order))
    new = insn.copy(assignees=tuple(insn.assignees[k] for k in order), expression=reduction, temp_var_types=None)
    return kernel.copy(
        instructions=[new if other is insn else other for other in kernel.instructions],
        temporary_variables={name: tv for name, tv in kernel.temporary_variables.items() if name not in idle},
    )
