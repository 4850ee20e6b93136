"""Count a kernel's memory transactions and bank conflicts, without running it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import loopy as lp
import numpy as np
from pymbolic import evaluate

from argred.analysis.counting import Tally
from argred.analysis.hardware import Hardware
from argred.analysis.report import Report
from argred.analysis.simulation import Simulation
from argred.analysis.slicing import SlicedKernel
from argred.compat import domains
from argred.compat.targets import with_extended_target
from argred.errors import ArgredError, ArgumentError
from argred.ir.expressions import dependencies
from argred.passes.creation import check_unit, rewrite


def analyze(
    t_unit: lp.TranslationUnit, sizes: Mapping[str, float], *, hardware: Hardware | None = None,
    group: int | Sequence[int] = (0, 0, 0), warp: int = 0, full: bool = False,
) -> Report:  # fmt: skip
    """Count the global transactions and the local bank conflicts of each access, for one warp of one group.

    :arg t_unit: any unit whose input types are known.
    :arg sizes: the integer arguments on which an address, a guard or the grid depends.
    :arg hardware: by default, ``Hardware()``.
    :arg group: the group's number along each axis of the grid.
    :arg warp: the warp's number in the group.
    :arg full: sum over all warps of the group.
    """
    check_unit(t_unit, "analyze")
    hardware = Hardware() if hardware is None else hardware
    if not isinstance(hardware, Hardware):
        raise ArgumentError(f"hardware is {hardware!r}. Pass a Hardware, such as Hardware.preset('nvidia').")
    place: tuple[Any, ...] = tuple(group) if isinstance(group, tuple | list) else (group,)
    if len(place) > 3 or not all(map(_is_count, place)):
        raise ArgumentError(f"group is {group!r}. Give up to three whole numbers from 0 up.")
    if not _is_count(warp):
        raise ArgumentError(f"warp is {warp!r}. Give a whole number from 0 up.")
    place = (*map(int, place), 0, 0, 0)[:3]
    t_unit = _linearized(t_unit)
    code, tally = SlicedKernel(t_unit, t_unit.default_entrypoint), Tally(hardware)
    if not (kernels := list(code.device_kernels())):
        raise ArgredError(f"kernel '{code.kernel.name}' has no instructions.")
    values = _checked_sizes(code.kernel, sizes, code.relevant | dependencies(tuple(k.grid for k in kernels)))
    grids = [[(*map(int, evaluate(axes, values)), 1, 1, 1)[:3] for axes in kernel.grid] for kernel in kernels]
    # Each device kernel has a grid of its own. One without the chosen warp counts nothing.
    chosen = [
        (k, items) for k, (groups, items) in zip(kernels, grids, strict=True) if all(map(int.__lt__, place, groups))
    ]
    if not chosen:
        raise ArgumentError(f"group {place} is out of range: the grid is {' or '.join(str(g) for g, _ in grids)}.")
    most = -(-max(int(np.prod(items)) for _, items in chosen) // hardware.warp_size)
    if warp >= most:
        raise ArgumentError(f"warp {warp} is out of range: a group has {most} warp(s) of {hardware.warp_size}.")
    for kernel, items in chosen:
        threads = np.arange(np.prod(items))
        threads = threads if full else threads[threads // hardware.warp_size == warp]
        if threads.size:
            coordinates = np.unravel_index(threads, items, order="F")
            Simulation(kernel.name, tally, place, coordinates).run(code, kernel.body, values)
    scope = f"{'All warps' if full else f'Warp {warp}'} of group {place}"
    return Report(tuple(tally.totals.values()), hardware, scope, t_unit)


def _is_count(number: object) -> bool:
    return isinstance(number, int | np.integer) and not isinstance(number, bool) and bool(number >= 0)


def _linearized(t_unit: lp.TranslationUnit) -> lp.TranslationUnit:
    if len(t_unit.entrypoints) != 1:
        raise ArgredError("analyze takes a unit with one main kernel. Pick it with the unit's with_entrypoints method.")
    kernel = t_unit.default_entrypoint
    untyped = [a.name for a in kernel.args if a.dtype is None and a.is_input and a.name not in kernel.all_params()]
    if untyped:
        raise ArgredError(f"analyze needs the type of {', '.join(untyped)}. Give it with loopy.add_dtypes.")
    if t_unit.state < lp.KernelState.PREPROCESSED:
        t_unit = lp.preprocess_kernel(with_extended_target(rewrite(t_unit)))
    t_unit = lp.infer_unknown_types(t_unit, expect_completion=True)
    return t_unit if t_unit.state >= lp.KernelState.LINEARIZED else lp.linearize(t_unit)


def _checked_sizes(kernel: lp.LoopKernel, sizes: Mapping[str, Any], needed: frozenset[str]) -> dict[str, Any]:
    if not isinstance(sizes, Mapping):
        raise ArgumentError(f"sizes maps names to numbers, as in {{'n': 4096}}. Got a {type(sizes).__name__}.")
    scalars = {arg.name: arg.dtype for arg in kernel.args if isinstance(arg, lp.ValueArg)}
    integers = {name: np.iinfo(dtype.numpy_dtype) for name, dtype in scalars.items() if dtype and dtype.is_integral()}
    for name, size in sizes.items():
        if name not in scalars:
            raise ArgumentError(f"sizes names {name!r}, which is no scalar argument. These are: {', '.join(scalars)}.")
        if not isinstance(size, int | np.integer if name in integers else int | float | np.number):
            raise ArgumentError(f"the size of {name!r} is {size!r}. Give a whole number.")
        if (limits := integers.get(name)) and not limits.min <= int(size) <= min(limits.max, 2**62):
            raise ArgumentError(f"the size of {name!r} is {size}, which its type {limits.dtype} cannot hold.")
    if missing := [name for name in integers if name in needed and name not in sizes]:
        raise ArgumentError(f"sizes lacks {', '.join(map(repr, missing))}, on which the accesses or the grid depend.")
    sizes = {name: size.item() if isinstance(size, np.generic) else size for name, size in sizes.items()}
    if not domains.allows(kernel.assumptions, sizes):
        raise ArgumentError(f"these sizes break the kernel's assumptions, {kernel.assumptions}.")
    return sizes
