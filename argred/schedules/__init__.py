"""loopy transforms that make a rewritten kernel fast."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import loopy as lp
import numpy as np
from constantdict import constantdict

from argred.callables import adopt, named_by_types
from argred.compat.names import check_bounds, filter_reachable_callables
from argred.errors import ArgredError
from argred.ir.sites import site_ids
from argred.passes.creation import check_unit, rewrite, uses_argred
from argred.passes.inlining import to_step_form
from argred.schedules.assembly import GridArguments, apply_schedule
from argred.schedules.table import Machine


def parallelize(t_unit: lp.TranslationUnit, device: Any, sizes: Mapping[str, int] | None = None) -> lp.TranslationUnit:
    """Give the arg-reductions of *t_unit*, and the loops around them, the tuned schedule for *device*.

    Only loops whose iterations are proven independent are spread, and tagged loops stay as they are.
    *sizes* maps size parameters to typical values. They are hints: the result is right for any.
    """
    check_unit(t_unit, "parallelize")
    if t_unit.state >= lp.KernelState.PREPROCESSED:
        raise ArgredError("this unit is already preprocessed. Call parallelize before that step.")
    if not hasattr(device, "max_compute_units"):
        raise ArgredError(f"parallelize takes a pyopencl.Device, such as queue.device, not a {type(device).__name__}.")
    machine = Machine.of(device)
    if not isinstance(t_unit.target, lp.OpenCLTarget | lp.CudaTarget):
        raise ArgredError(f"{type(t_unit.target).__name__} has no parallel loops. Use an OpenCL or CUDA target.")
    if isinstance(t_unit.target, lp.CudaTarget) and machine.kind == "cpu":
        raise ArgredError(f"a kernel for CUDA cannot run on {machine.name}. Pass a GPU, or use an OpenCL target.")
    hints = _checked_sizes(t_unit, sizes or {})
    t_unit = rewrite(t_unit, outline=False)
    if not uses_argred(t_unit):
        return t_unit
    t_unit = lp.expand_subst(to_step_form(t_unit))
    for name in sorted(t_unit.entrypoints):
        kernel = t_unit[name]
        if not site_ids(kernel):
            continue
        if _lacks_types(kernel):
            waiting = _AwaitingTypes(kernel, machine=machine, sizes=hints)
            t_unit = t_unit.copy(callables_table=t_unit.callables_table.set(name, waiting))
        else:
            t_unit, _ = schedule_typed(t_unit, name, machine, hints)
    return named_by_types(t_unit)


def schedule_typed(
    t_unit: lp.TranslationUnit, name: str, machine: Machine, sizes: Mapping[str, int] | None
) -> tuple[lp.TranslationUnit, list[GridArguments]]:
    alone = filter_reachable_callables(lp.infer_unknown_types(t_unit.with_entrypoints(name), expect_completion=True))
    check_bounds(lp.realize_reduction(alone))  # now, while the subscripts are still affine
    alone, launches = apply_schedule(alone, name, machine, sizes)
    if t_unit.entrypoints == {name}:
        return alone, launches
    kernel, context = adopt(
        alone, name, lp.translation_unit.make_clbl_inf_ctx(t_unit.callables_table, t_unit.entrypoints)
    )
    return t_unit.copy(callables_table=constantdict(context.callables)).with_kernel(kernel), launches


def _lacks_types(kernel: lp.LoopKernel) -> bool:
    return any(arg.dtype is None and arg.is_input and arg.name not in kernel.all_params() for arg in kernel.args)


def _checked_sizes(t_unit: lp.TranslationUnit, sizes: Mapping[str, int]) -> Mapping[str, int]:
    known = {arg.name for name in t_unit.entrypoints for arg in t_unit[name].args if isinstance(arg, lp.ValueArg)}
    if not isinstance(sizes, Mapping):
        raise ArgredError(f"sizes maps names to numbers, as in {{'n': 4096}}. Got a {type(sizes).__name__}.")
    for name, size in sizes.items():
        if name not in known:
            raise ArgredError(
                f"sizes names {name!r}, which is no scalar argument. These are: {', '.join(sorted(known))}."
            )
        if not isinstance(size, int | np.integer):
            raise ArgredError(f"the size of {name!r} is {size!r}. Give a whole number.")
    return constantdict({name: int(size) for name, size in sizes.items()})


@dataclass(frozen=True, init=False)
class _AwaitingTypes(lp.CallableKernel):
    """An entrypoint that takes its schedule once loopy knows its types, which decide the vectors' widths."""

    machine: Machine
    sizes: Mapping[str, int]

    def __init__(self, subkernel: lp.LoopKernel, *args: Any, machine: Machine, sizes: Any, **fields: Any) -> None:
        super().__init__(subkernel, *args, **fields)
        object.__setattr__(self, "machine", machine)
        object.__setattr__(self, "sizes", sizes)

    def with_types(self, arg_id_to_dtype: Any, clbl_inf_ctx: Any) -> Any:
        kernel = self.subkernel
        if _lacks_types(kernel):
            return super().with_types(arg_id_to_dtype, clbl_inf_ctx)
        table = constantdict({**clbl_inf_ctx.callables, kernel.name: lp.CallableKernel(kernel)})
        unit = lp.TranslationUnit(table, kernel.target, frozenset([kernel.name]))
        unit, _ = schedule_typed(unit, kernel.name, self.machine, self.sizes)
        kernel, clbl_inf_ctx = adopt(unit, kernel.name, clbl_inf_ctx)
        return lp.CallableKernel(kernel).with_types(arg_id_to_dtype, clbl_inf_ctx)
