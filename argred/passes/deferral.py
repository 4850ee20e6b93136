"""Outlining waits until the user's transforms are done.

loopy's transforms cannot see into a callee, and most of them fail on the slices that a call passes. So
``rewrite`` only sets a reduction's loops aside, and loopy's preprocessing cuts the callee out. Until then, and
wherever a transform has made a callee impossible, the reduction is a correct one in the step form.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import loopy as lp
import pymbolic.primitives as p
from pytools import UniqueNameGenerator

from argred.compat.deferred import Reservation, UnitPass
from argred.compat.names import ResolvedFunction
from argred.ir.expressions import Expr, transform
from argred.ir.instructions import transform_instructions
from argred.passes.outlining import can_outline, innermost_first
from argred.sites import ReductionSite, is_site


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
    chosen = [i for i in innermost_first(kernel, ids) if can_outline(ReductionSite.of(kernel, i), callables)]
    # Some transforms fail on a resolved call, and loopy resolves a kernel's calls only once.
    call = p.Variable if kernel.state < lp.KernelState.CALLS_RESOLVED else ResolvedFunction
    for insn_id in chosen:
        site = ReductionSite.of(kernel, insn_id)
        taken = {str(name) for name, clbl in callables.items() if not isinstance(clbl, Reservation)}
        function = UniqueNameGenerator(taken | kernel.all_variable_names())(f"argred_{site.comparator}")
        callables[function] = Reservation(function, restore=restore)
        *operands, found = site.insn.expression.expr
        marked = replace(site.insn.expression, expr=(*operands, call(function)(found)))
        kernel = kernel.copy(
            instructions=[i.copy(expression=marked) if i is site.insn else i for i in kernel.instructions]
        )
    return kernel, chosen


def drop_reservations(kernel: lp.LoopKernel, reserved: Collection[str]) -> tuple[lp.LoopKernel, list[str]]:
    """Remove the calls to the reservations *reserved*. Returns the kernel, and the ids of the sites that had one."""

    def unmarked(node: Expr) -> Expr | None:
        is_mark = isinstance(node, p.Call) and node.function.name in reserved
        return transform(node.parameters[0], unmarked) if is_mark else None

    ids = [i.id for i in kernel.instructions if is_site(i) and unmarked(i.expression.expr[-1]) is not None]
    return transform_instructions(kernel, unmarked), ids
