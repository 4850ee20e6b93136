"""What it takes to launch generated code without loopy's executor, and to make a PyOpenCL array quickly."""

from __future__ import annotations

from typing import Any, NamedTuple

import loopy as lp
from loopy.schedule import CallKernel
from pyopencl.array import Array

from argred.compat.c_functions import grids_of, source_and_arguments
from argred.compat.c_threads import group_function, stage_arguments
from argred.compat.shortcuts import generate_code


class DeviceFunction(NamedTuple):
    """One function of a kernel's generated source. A global barrier starts another."""

    name: str
    arguments: tuple[str, ...]
    groups: Any  # an expression in the scalar arguments
    group_size: int


def source_and_functions(t_unit: lp.TranslationUnit) -> tuple[str, tuple[DeviceFunction, ...]]:
    """The source of a linearised unit whose grids have one axis, and its functions in the order in which they run."""
    is_c, functions = getattr(t_unit.target, "register_bytes", 0), []
    source, arguments = (_c_source_and_arguments if is_c else source_and_arguments)(t_unit, generate_code(t_unit))
    for name, groups, items in grids_of(t_unit.default_entrypoint, t_unit.callables_table):
        exported = group_function(name) if is_c else name
        functions.append(DeviceFunction(exported, arguments[name], (*groups, 1)[0], (*items, 1)[0]))
    return source, tuple(functions)


def _c_source_and_arguments(t_unit: lp.TranslationUnit, code: Any) -> tuple[str, dict[str, tuple[str, ...]]]:
    items = t_unit.default_entrypoint.linearization or ()
    stages = {item.kernel_name for item in items if isinstance(item, CallKernel)}
    return code.device_code(), {f.name: stage_arguments(f.ast) for f in code.device_programs if f.name in stages}


def unchecked_array(
    queue: Any, context: Any, shape: Any, dtype: Any, strides: Any, size: int, data: Any, allocator: Any, events: Any
) -> Array:
    """A PyOpenCL array on the buffer *data*. The checks of its public constructor take longer than a launch."""
    return Array(
        None, shape, dtype, allocator=allocator, data=data, events=events, strides=strides,
        _fast=True, _size=size, _queue=queue, _context=context,
    )  # fmt: skip
