"""loopy transforms that make a rewritten kernel fast."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import loopy as lp
import numpy as np
from constantdict import constantdict

from argred.backends import Device
from argred.backends.base import Processor
from argred.backends.c.entries import entry_function
from argred.backends.c.processor import host_processor
from argred.backends.cuda.driver import current_ordinal, describe_gpu
from argred.backends.cuda.executor import CudaExecutor
from argred.compat.callees import kernels_of, named_by_types
from argred.compat.deferred import AwaitingTypes, lacks_types
from argred.compat.names import HardwareConcurrentTag
from argred.compat.targets import with_extended_target, with_threads
from argred.errors import ArgredError, SerialScheduleWarning
from argred.passes.creation import check_unit, rewrite, uses_argred
from argred.passes.inlining import to_plain_instructions
from argred.passes.lowering import once_types_are_known, with_callbacks
from argred.schedules.assembly import apply_schedule, as_it_stands, describe_kernel, has_own_grid
from argred.schedules.report import LARGE, NestSchedule, ScheduleDescription, in_users_terms, quoted, with_likely_types
from argred.schedules.single import GridArguments, hinted_work
from argred.schedules.table import Machine
from argred.sites import site_ids

_LONGEST_STATEMENT = 16  # as a multiple of a typical one


def parallelize(
    t_unit: lp.TranslationUnit, device: Device | str, sizes: Mapping[str, int] | None = None
) -> lp.TranslationUnit:
    """Give the loops and the reductions of *t_unit* a schedule for *device*.

    That is a :class:`pyopencl.Device`, or for a C target ``"cpu"``, which stands for this machine's, or for
    ``CudaTarget`` ``"cuda"``, the current GPU. After that, the unit's ``executor()`` runs on CUDA arrays.
    Only loops whose iterations are proven independent are spread, and none that is tagged for unrolling.
    *sizes* maps size parameters to typical values. They are hints: the result is right for any. If they say that a
    nest is large and it stays with one worker, there is a :class:`SerialScheduleWarning`.
    """
    machine, hints = _checked(t_unit, device, sizes, "parallelize")
    plain = _runnable(_plain(t_unit), machine)
    names = [name for name in sorted(plain.entrypoints) if _is_wanted(plain, name, sizes)]
    is_c = isinstance(plain.target, lp.CTarget)
    if not names and not (is_c and any(map(has_own_grid, kernels_of(plain)))):
        return _runnable(rewrite(t_unit, outline=False), machine)
    if is_c:
        plain = with_threads(plain, 4 * machine.native_lanes, builder=entry_function)
    for name in names:
        kernel = plain[name]
        if lacks_types(kernel):
            nests = _likely_nests(plain, name, machine, hints)
            waiting = AwaitingTypes(kernel, then=once_types_are_known, arguments=(apply_schedule, machine, hints))
            plain = plain.copy(callables_table=plain.callables_table.set(name, waiting))
        else:
            plain, nests = once_types_are_known(plain, name, describe_kernel, machine, hints, True)
        for nest in in_users_terms([nest for nest in nests if nest.is_large_and_serial], t_unit[name], kernel):
            message = f"kernel '{name}': the nest of {quoted(nest.instructions)} stays with one worker: {nest.reason}."
            warnings.warn(message, SerialScheduleWarning, stacklevel=2)
    return named_by_types(plain)


def describe_schedule(
    t_unit: lp.TranslationUnit, device: Device | str, sizes: Mapping[str, int] | None = None
) -> ScheduleDescription:
    """What :func:`parallelize` would do with the same arguments. Printed, it has a line for each loop nest.

    Each of its ``nests`` has the ids of its ``instructions``, the bools ``spread`` and ``vectorized``, and a ``reason``
    with the cause and the cure if one of those is false, else *None*. An input without a type counts as float32, or as
    int32 if it stands in a subscript.
    """
    machine, hints = _checked(t_unit, device, sizes, "describe_schedule")
    plain = _runnable(_plain(t_unit), machine)
    nests: list[NestSchedule] = []
    for name in sorted(plain.entrypoints):
        nests += in_users_terms(
            _nests(plain, name, machine, None if sizes is None else hints), t_unit[name], plain[name]
        )
    return ScheduleDescription(tuple(nests))


def _plain(t_unit: lp.TranslationUnit) -> lp.TranslationUnit:
    """*t_unit* with its arg-reductions in the step form, and without callees or substitution rules."""
    t_unit = rewrite(t_unit, outline=False)
    return lp.expand_subst(to_plain_instructions(t_unit if uses_argred(t_unit) else with_callbacks(t_unit)))


def _runnable(t_unit: lp.TranslationUnit, machine: Machine) -> lp.TranslationUnit:
    """For a GPU under CUDA, the unit gets host code and an executor."""
    return with_extended_target(t_unit, builder=CudaExecutor) if machine.target is lp.CudaTarget else t_unit


def _is_wanted(plain: lp.TranslationUnit, name: str, sizes: Mapping[str, int] | None) -> bool:
    """A kernel without an arg-reduction is scheduled only if sizes are given, be they empty."""
    return bool(site_ids(plain[name])) or (sizes is not None and not has_own_grid(plain[name]))


def _nests(
    plain: lp.TranslationUnit, name: str, machine: Machine, hints: Mapping[str, int] | None
) -> list[NestSchedule]:
    typed = plain.with_kernel(with_likely_types(plain[name]))
    if has_own_grid(plain[name]) or _is_wanted(plain, name, hints):
        return once_types_are_known(typed, name, describe_kernel, machine, hints or {}, False)[1]
    return [as_it_stands(typed, name, machine, {}, "it has no arg-reduction. Pass sizes to have it scheduled")]


def _likely_nests(
    plain: lp.TranslationUnit, name: str, machine: Machine, hints: Mapping[str, int]
) -> list[NestSchedule]:
    """The nests of a kernel that still lacks types, if one of them may be large."""
    if _LONGEST_STATEMENT * hinted_work(plain[name], plain[name].instructions, hints) < LARGE:
        return []
    try:
        return _nests(plain, name, machine, hints)
    except lp.LoopyError:  # the likely types do not suit it. Any other fault shows at its first call
        return []


def _checked(
    t_unit: lp.TranslationUnit, device: Device | str, sizes: Mapping[str, int] | None, function: str
) -> tuple[Machine, Mapping[str, int]]:
    check_unit(t_unit, function)
    if t_unit.state >= lp.KernelState.PREPROCESSED:
        raise ArgredError(f"this unit is already preprocessed. Call {function} before that step.")
    target = next(cls for cls in type(t_unit.target).__mro__ if not cls.__module__.startswith("argred.")).__name__
    if not isinstance(t_unit.target, lp.OpenCLTarget | lp.CudaTarget | lp.CTarget):
        raise ArgredError(f"{target} has no parallel loops. Use an OpenCL, CUDA or C target.")
    place: Any = host_processor() if isinstance(device, str) and device == "cpu" else device
    if isinstance(device, str) and device == "cuda":
        if not isinstance(t_unit.target, lp.CudaTarget):
            raise ArgredError(f"'cuda' is for CudaTarget, and this unit has {target}. Pass target=loopy.CudaTarget().")
        place, _ = describe_gpu(current_ordinal())
    if not (isinstance(place, Processor) or hasattr(place, "max_compute_units")):
        given = repr(device) if isinstance(device, str) else f"a {type(device).__name__}"
        raise ArgredError(f"{function} takes a pyopencl.Device, such as queue.device, or 'cuda' or 'cpu', not {given}.")
    machine = place if isinstance(place, Machine) else Machine.of(place)
    if isinstance(t_unit.target, lp.CTarget) and not issubclass(machine.target, lp.CTarget):
        raise ArgredError(f"{target} has no parallel loops on an OpenCL device. Pass 'cpu', or use an OpenCL target.")
    if issubclass(machine.target, lp.CTarget) and not isinstance(t_unit.target, lp.CTarget):
        raise ArgredError(f"for {target}, {function} takes a pyopencl.Device. 'cpu' is for the C targets.")
    if isinstance(t_unit.target, lp.CudaTarget) and machine.kind == "cpu":
        raise ArgredError(f"a kernel for CUDA cannot run on {machine.name}. Pass a GPU, or use an OpenCL target.")
    if isinstance(t_unit.target, lp.CTarget) and (obstacle := next(_beyond_c(t_unit), None)):
        raise ArgredError(f"{obstacle}. In C, a kernel's own grid may have only the axis g.0 and global barriers.")
    return machine, _checked_sizes(t_unit, sizes or {})


def _beyond_c(t_unit: lp.TranslationUnit) -> Iterator[str]:
    for kernel in kernels_of(t_unit):
        for name, iname in sorted(kernel.inames.items()):
            tags = (str(tag) for tag in iname.tags_of_type(HardwareConcurrentTag))
            yield from (f"the iname '{name}' is tagged {tag}" for tag in tags if tag not in ("g.0", "vec"))
        for insn in kernel.instructions:
            if getattr(insn, "synchronization_kind", None) == "local" or getattr(insn, "atomicity", ()):
                yield f"instruction '{insn.id}' is a local barrier or is atomic"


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
