"""Generate a kernel once, keep its source on disk, and launch it with little work on the host.

loopy's executor would hash and check the whole kernel in every new process, and allocate its
scratch memory in every call.
"""

from __future__ import annotations

import contextlib
import sqlite3
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

import loopy as lp
import numpy as np
import pyopencl as cl
from loopy.schedule import CallKernel, get_insn_ids_for_block_at
from loopy.schedule.tools import get_kernel_arg_info, get_subkernel_arg_info
from pytools.persistent_dict import NoSuchEntryError, PersistentDict

from argred.errors import DtypeError
from argred.expressions import Expr
from argred.schedules import schedule_typed
from argred.schedules.arithmetic import evaluate
from argred.schedules.assembly import Launch
from argred.schedules.table import Machine
from argred.targets import build_c_function, source_fingerprint, warn_of_build_options

Sizes = tuple[tuple[str, int], ...]

_building = threading.RLock()  # loopy is not thread-safe
_launching = threading.Lock()  # nor are an OpenCL kernel's arguments


class Recipe(Protocol):
    """Names a kernel. It is hashable, and its ``repr`` tells it from every other."""

    def __hash__(self) -> int: ...

    def make(self, target: Any) -> lp.TranslationUnit: ...


class _Stage(NamedTuple):
    name: str
    arguments: tuple[str, ...]
    groups: Expr
    group_size: int


@dataclass(frozen=True)
class _Generated:
    source: str
    stages: tuple[_Stage, ...]
    scalars: Mapping[str, np.dtype]
    scratch: Mapping[str, Expr]  # in bytes
    launches: tuple[Launch, ...]


def _generate(recipe: Recipe, machine: Machine) -> _Generated:
    t_unit = recipe.make(lp.PyOpenCLTarget())
    (name,) = t_unit.entrypoints
    t_unit, launches = schedule_typed(t_unit, name, machine, None)
    t_unit = lp.linearize(lp.preprocess_kernel(t_unit))
    kernel, stages = t_unit[name], []
    for position, call in enumerate(kernel.linearization):
        if isinstance(call, CallKernel):
            ids = get_insn_ids_for_block_at(kernel.linearization, position)
            groups, items = kernel.get_grid_sizes_for_insn_ids_as_exprs(ids, t_unit.callables_table)
            arguments = tuple(get_subkernel_arg_info(kernel, call.kernel_name).passed_names)
            stages.append(_Stage(call.kernel_name, arguments, groups[0] if groups else 1, items[0] if items else 1))
    in_memory = (tv for tv in kernel.temporary_variables.values() if tv.address_space == lp.AddressSpace.GLOBAL)
    return _Generated(
        lp.generate_code_v2(t_unit).device_code(),
        tuple(stages),
        {arg.name: arg.dtype.numpy_dtype for arg in kernel.args if isinstance(arg, lp.ValueArg)},
        {tv.name: tv.nbytes for tv in in_memory},
        tuple(launches),
    )


def _from_disk(key: str, generate: Callable[[], _Generated]) -> _Generated:
    """A cache that cannot be read or written only costs time."""
    store = None
    if lp.CACHING_ENABLED:
        with contextlib.suppress(NoSuchEntryError, OSError, sqlite3.Error):
            store = PersistentDict("argred-programs", safe_sync=False)
            found: _Generated = store.fetch(key)
            return found
    generated = generate()
    if store is not None:
        with contextlib.suppress(OSError, sqlite3.Error):
            store.store(key, generated)
    return generated


class Program:
    """One recipe, built for one device."""

    def __init__(self, recipe: Recipe, context: cl.Context, device: cl.Device, machine: Machine) -> None:
        key = repr((recipe, machine, source_fingerprint(), lp.VERSION))
        self.code = code = _from_disk(key, lambda: _generate(recipe, machine))
        if "cl_khr_fp64" in code.source and not device.double_fp_config:
            raise DtypeError(f"{device.name} cannot compute with dtype float64. Use float32, or another device.")
        warn_of_build_options("argred", lp.PyOpenCLTarget())
        with warnings.catch_warnings():  # some drivers fill the log of a clean build
            warnings.simplefilter("ignore", cl.CompilerWarning)
            built = cl.Program(context, code.source).build(devices=[device])
        self.kernels = [cl.Kernel(built, stage.name) for stage in code.stages]
        for stage, kernel in zip(code.stages, self.kernels, strict=True):
            kernel.set_scalar_arg_dtypes([code.scalars.get(name) for name in stage.arguments])
        self._prepared = lru_cache(maxsize=256)(self._prepare)

    def _prepare(self, sizes: Sizes) -> tuple[dict[str, Any], list[tuple[str, int]], list[Any]]:
        values = dict(sizes)
        for launch in self.code.launches:
            values |= launch.arguments(values)
        stages = [
            (kernel, (groups * stage.group_size,), (stage.group_size,), stage.arguments)
            for stage, kernel in zip(self.code.stages, self.kernels, strict=True)
            if (groups := evaluate(stage.groups, values)) > 0
        ]
        return values, [(name, evaluate(size, values)) for name, size in self.code.scratch.items()], stages

    def __call__(self, queue: cl.CommandQueue, sizes: Sizes, arguments: dict[str, Any], wait_for: Sequence[Any]) -> Any:
        """Enqueue all stages, and return the event of the last."""
        values, scratch, stages = self._prepared(sizes)
        values = values | arguments
        with _launching:
            kept = _scratch_of(queue)
            for position, (name, n_bytes) in enumerate(scratch):
                values[name] = kept.get(position, n_bytes) if n_bytes else None
            for kernel, items, group_size, names in stages:
                wait_for = [kernel(queue, items, group_size, *map(values.__getitem__, names), wait_for=wait_for)]
        return wait_for[0]


class _Scratch:
    """One queue's buffers for partial results. Calls on an in-order queue cannot overlap, so they share them."""

    def __init__(self, queue: cl.CommandQueue) -> None:
        self.context = queue.context
        self.in_order = not queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
        self.buffers: dict[int, tuple[int, cl.Buffer]] = {}

    def get(self, position: int, n_bytes: int) -> cl.Buffer:
        size, buffer = self.buffers.get(position, (0, None))
        if size < n_bytes:
            size = 1 << (n_bytes - 1).bit_length()
            buffer = cl.Buffer(self.context, cl.mem_flags.READ_WRITE, size)
            if self.in_order:
                self.buffers[position] = size, buffer
        return buffer


_scratch_of = lru_cache(maxsize=32)(_Scratch)
_programs = lru_cache(maxsize=512)(Program)


@lru_cache(maxsize=512)
def program_for(recipe: Recipe, queue: cl.CommandQueue) -> Program:
    with _building:
        return _programs(recipe, queue.context, queue.device, Machine.of(queue.device))


@lru_cache(maxsize=512)
def c_function_for(recipe: Recipe) -> Callable[[Mapping[str, Any]], None]:
    """The recipe as one serial C function, which takes its arguments by name."""
    with _building:
        target = lp.ExecutableCTarget()
        t_unit = lp.linearize(lp.preprocess_kernel(recipe.make(target)))
        kernel = t_unit.default_entrypoint
        function = build_c_function(kernel, lp.generate_code_v2(t_unit).device_code(), target.compiler)
    names = get_kernel_arg_info(kernel).passed_names
    return lambda values: function(*(values[name] for name in names))
