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
from argred.runtime.lifetimes import hold
from argred.schedules import schedule_typed
from argred.schedules.arithmetic import evaluate
from argred.schedules.assembly import Launch, has_own_grid
from argred.schedules.table import Machine
from argred.targets import build_c_function, source_fingerprint, warn_of_build_options

Sizes = tuple[tuple[str, int], ...]

building = threading.RLock()  # loopy is not thread-safe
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


@lru_cache(maxsize=4)
def linearized(recipe: Recipe, machine: Machine) -> tuple[lp.TranslationUnit, list[Launch]]:
    t_unit = recipe.make(lp.PyOpenCLTarget())
    (name,) = t_unit.entrypoints
    t_unit, launches = (t_unit, []) if has_own_grid(t_unit[name]) else schedule_typed(t_unit, name, machine, None)
    return lp.linearize(lp.preprocess_kernel(t_unit)), launches


def _generate(recipe: Recipe, machine: Machine) -> _Generated:
    t_unit, launches = linearized(recipe, machine)
    kernel, stages = t_unit.default_entrypoint, []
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


class _Program:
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
        for kernel, stage in zip(self.kernels, code.stages, strict=True):  # or each scalar would take 30 microseconds
            kernel.set_scalar_arg_dtypes([code.scalars.get(name) for name in stage.arguments])
        # For arrays that a call does not touch. With AVX-512, a masked-off store to a null pointer takes some 100 ns.
        self.unused = cl.Buffer(context, cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR, hostbuf=bytes(256))
        self.holder: object = None  # the call whose scalars the kernels hold


class Call:
    """A program with all of its scalar arguments, ready to be enqueued with any buffers."""

    def __init__(self, recipe: Recipe, queue: cl.CommandQueue, sizes: Sizes, buffer_names: Sequence[str]) -> None:
        self.program = program = _program_for(recipe, queue)
        code, values = program.code, dict(sizes)
        if values.get("wants_value") == 0:  # masked stores then stay inside the placeholder, whatever the size
            values.update((name, 0) for name in list(values) if name.startswith("value_"))
        for launch in code.launches:
            launch.add_arguments(values)
        self.queue, self.scratch = queue, _scratch_of(queue)
        self.scratch_bytes = [evaluate(size, values) for size in code.scratch.values()]
        sources = [*buffer_names, *code.scratch]
        self.stages = []
        for stage, kernel in zip(code.stages, program.kernels, strict=True):
            if groups := evaluate(stage.groups, values):
                scalars = [values[name] if name in code.scalars else None for name in stage.arguments]
                buffers = [(k, sources.index(name)) for k, name in enumerate(stage.arguments) if scalars[k] is None]
                self.stages.append((kernel, (groups * stage.group_size,), (stage.group_size,), buffers, scalars))

    def __call__(self, buffers: Sequence[Any], wait_for: Sequence[Any]) -> Any:
        """Enqueue all stages, and return the event of the last."""
        unused = self.program.unused
        with _launching:
            if self.program.holder is not self:
                self.program.holder = None
                for kernel, *_, scalars in self.stages:
                    kernel.set_args(*[unused if scalar is None else scalar for scalar in scalars])
                self.program.holder = self
            earlier, scratch = self.scratch.buffers, self.scratch.get(self.scratch_bytes)
            buffers = [*buffers, *scratch]
            for kernel, items, group_size, places, _ in self.stages:
                for position, source in places:
                    kernel.set_arg(position, unused if buffers[source] is None else buffers[source])
                event = cl.enqueue_nd_range_kernel(self.queue, kernel, items, group_size, None, wait_for)
                wait_for = () if self.scratch.in_order else (event,)
        if self.scratch.buffers is not earlier:
            hold(self.queue, event, (earlier, scratch))
        return event


def is_in_order(queue: cl.CommandQueue) -> bool:
    return not queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE


class _Scratch:
    """One queue's buffers for partial results. Calls on an in-order queue cannot overlap, so they share them."""

    def __init__(self, queue: cl.CommandQueue) -> None:
        self.context = queue.context
        self.in_order = is_in_order(queue)
        self.size = 0
        self.buffers: list[cl.Buffer] = []

    def get(self, sizes: Sequence[int]) -> Sequence[cl.Buffer | None]:
        """At least as many buffers, each at least as large."""
        size = max(sizes, default=0)
        if size == 0:
            return [None] * len(sizes)
        if size > self.size or len(sizes) > len(self.buffers) or not self.in_order:
            self.size = 1 << (size - 1).bit_length()
            self.buffers = [cl.Buffer(self.context, cl.mem_flags.READ_WRITE, self.size) for _ in sizes]
        return self.buffers


_scratch_of = lru_cache(maxsize=32)(_Scratch)
_programs = lru_cache(maxsize=512)(_Program)


def _program_for(recipe: Recipe, queue: cl.CommandQueue) -> _Program:
    with building:
        return _programs(recipe, queue.context, queue.device, machine_of(queue))


def machine_of(queue: cl.CommandQueue) -> Machine:
    return overrides.get(queue) or _machine_of(queue.device)


#: Queues whose kernels get another schedule than their device's. Set before a queue's first call.
overrides: dict[cl.CommandQueue, Machine] = {}
_machine_of = lru_cache(maxsize=32)(Machine.of)
prepared_call = lru_cache(maxsize=1024)(Call)


@lru_cache(maxsize=512)
def c_function_for(recipe: Recipe) -> Callable[[Mapping[str, Any]], None]:
    """The recipe as one serial C function, which takes its arguments by name."""
    with building:
        target = lp.ExecutableCTarget()
        t_unit = lp.linearize(lp.preprocess_kernel(recipe.make(target)))
        kernel = t_unit.default_entrypoint
        function = build_c_function(kernel, lp.generate_code_v2(t_unit).device_code(), target.compiler)
    names = get_kernel_arg_info(kernel).passed_names
    return lambda values: function(*(values[name] for name in names))
