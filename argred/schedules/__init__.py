"""loopy transforms that make a rewritten kernel fast."""

from __future__ import annotations

from collections.abc import Mapping

import loopy as lp
import numpy as np
from constantdict import constantdict

from argred.backends import Device
from argred.compat.callees import named_by_types
from argred.compat.deferred import AwaitingTypes, lacks_types
from argred.errors import ArgredError
from argred.passes.creation import check_unit, rewrite, uses_argred
from argred.passes.inlining import to_plain_instructions
from argred.passes.lowering import once_types_are_known
from argred.schedules.assembly import GridArguments, apply_schedule
from argred.schedules.table import Machine
from argred.sites import site_ids


def parallelize(
    t_unit: lp.TranslationUnit, device: Device, sizes: Mapping[str, int] | None = None
) -> lp.TranslationUnit:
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
    t_unit = lp.expand_subst(to_plain_instructions(t_unit))
    for name in sorted(t_unit.entrypoints):
        kernel = t_unit[name]
        if not site_ids(kernel):
            continue
        if lacks_types(kernel):
            waiting = AwaitingTypes(kernel, then=once_types_are_known, arguments=(apply_schedule, machine, hints))
            t_unit = t_unit.copy(callables_table=t_unit.callables_table.set(name, waiting))
        else:
            t_unit, _ = schedule_typed(t_unit, name, machine, hints)
    return named_by_types(t_unit)


def schedule_typed(
    t_unit: lp.TranslationUnit, name: str, machine: Machine, sizes: Mapping[str, int] | None
) -> tuple[lp.TranslationUnit, list[GridArguments]]:
    """Schedule the entrypoint *name*, whose inputs have their types."""
    return once_types_are_known(t_unit, name, apply_schedule, machine, sizes)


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
