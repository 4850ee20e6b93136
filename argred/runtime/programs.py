"""Generate a kernel once, keep its source on disk, and launch it with little work on the host.

loopy's executor would hash and check the whole kernel in every new process, and allocate its
scratch memory in every call.
"""

from __future__ import annotations

import contextlib
import pickle
import re
import sqlite3
import threading
import warnings
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from typing import Any, NamedTuple, Protocol

import loopy as lp
import pymbolic
import pyopencl as cl
from pytools.persistent_dict import PersistentDict

from argred.compat.c_functions import source_and_arguments
from argred.compat.names import CallKernel, get_insn_ids_for_block_at, get_kernel_arg_info
from argred.compat.targets import build_c_function, source_fingerprint, warn_of_build_options, warn_of_subnormals
from argred.errors import DtypeError
from argred.ir.expressions import Expr
from argred.runtime.forks import unlocked_in_child
from argred.runtime.lifetimes import hold
from argred.runtime.queues import QueueState, state_of
from argred.runtime.signatures import Extent, Given, Signature
from argred.schedules import schedule_typed
from argred.schedules.assembly import GridArguments, has_own_grid
from argred.schedules.table import Machine

Sizes = tuple[tuple[str, int], ...]

building = unlocked_in_child(threading.RLock())  # loopy is not thread-safe
_launching = unlocked_in_child(threading.Lock())  # nor are an OpenCL kernel's arguments

_DOUBLE = re.compile(r"\bc?double(?:\d*|_t)\b")


class NoDoublesError(DtypeError):
    """A kernel computes with float64, and its device cannot."""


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
    signature: Signature
    scratch: Mapping[str, Expr]  # in bytes
    launches: tuple[GridArguments, ...]


@lru_cache(maxsize=4)
def linearized(recipe: Recipe, machine: Machine) -> tuple[lp.TranslationUnit, list[GridArguments]]:
    t_unit = recipe.make(lp.PyOpenCLTarget())
    (name,) = t_unit.entrypoints
    t_unit, launches = (t_unit, []) if has_own_grid(t_unit[name]) else schedule_typed(t_unit, name, machine, None)
    return lp.linearize(lp.preprocess_kernel(t_unit)), launches


def _generate(recipe: Recipe, machine: Machine) -> _Generated:
    t_unit, launches = linearized(recipe, machine)
    kernel, stages = t_unit.default_entrypoint, []
    source, passed = source_and_arguments(t_unit)
    for position, call in enumerate(kernel.linearization):
        if isinstance(call, CallKernel):
            ids = get_insn_ids_for_block_at(kernel.linearization, position)
            groups, items = kernel.get_grid_sizes_for_insn_ids_as_exprs(ids, t_unit.callables_table)
            arguments = passed[call.kernel_name]
            stages.append(_Stage(call.kernel_name, arguments, groups[0] if groups else 1, items[0] if items else 1))
    in_memory = (tv for tv in kernel.temporary_variables.values() if tv.address_space == lp.AddressSpace.GLOBAL)
    return _Generated(
        source,
        tuple(stages),
        Signature.of(kernel),
        {tv.name: tv.nbytes for tv in in_memory},
        tuple(launches),
    )


def _from_disk(key: str, generate: Callable[[], _Generated]) -> _Generated:
    """A cache that cannot be read or written only costs time."""
    store = None
    if lp.CACHING_ENABLED:
        with contextlib.suppress(Exception):  # unpickling a damaged entry can raise anything
            store = PersistentDict("argred-programs", safe_sync=False)
            found: _Generated = pickle.loads(zlib.decompress(store.fetch(key)))  # zlib's checksum finds a changed bit
            return found
    generated = generate()
    if store is not None:
        with contextlib.suppress(OSError, sqlite3.Error):
            store.store(key, zlib.compress(pickle.dumps(generated)))
    return generated


@lru_cache(maxsize=512)
def _programs(recipe: Recipe, machine: Machine) -> _Generated:
    return _from_disk(repr((recipe, machine, source_fingerprint(), lp.VERSION)), lambda: _generate(recipe, machine))


class _Build:
    """One recipe, built for one device."""

    def __init__(self, code: _Generated, context: cl.Context, device: cl.Device) -> None:
        self.code, signature = code, code.signature
        if not device.double_fp_config and _DOUBLE.search(code.source):
            raise NoDoublesError(f"{device.name} cannot compute with dtype float64. Use float32, or another device.")
        warn_of_build_options("argred", lp.PyOpenCLTarget())
        warn_of_subnormals(device, [array.dtype for array in signature.arrays.values()])
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)  # some drivers fill the log of a clean build
            warnings.filterwarnings("ignore", "Overwriting existing generated code")  # from PyOpenCL 2025.1's own
            built = cl.Program(context, code.source).build(devices=[device])
            self.kernels = [cl.Kernel(built, stage.name) for stage in code.stages]
            for kernel, stage in zip(self.kernels, code.stages, strict=True):  # or a scalar would take 30 microseconds
                kernel.set_scalar_arg_dtypes([signature.scalars.get(name) for name in stage.arguments])
        # For arrays that a call does not touch. With AVX-512, a masked-off store to a null pointer takes some 100 ns.
        self.unused = cl.Buffer(context, cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR, hostbuf=bytes(256))
        self.holder: object = None  # the stages whose scalars the kernels hold


def _build_for(recipe: Recipe, state: QueueState, machine: Machine) -> _Build:
    with building:
        key = (recipe, machine, state.device)
        build: _Build | None = state.builds.get(key)
        return build or state.builds.keep(key, _Build(_programs(recipe, machine), state.context, state.device))


def _size(size: Expr, values: Mapping[str, int]) -> int:
    return int(pymbolic.evaluate(size, values))


class Call:
    """A program with all of its scalar arguments, ready to be enqueued on one queue with any buffers.

    *given* names the buffers and their dtypes. *extents* is for arrays whose shape the kernel does not declare.
    """

    def __init__(
        self, recipe: Recipe, queue: cl.CommandQueue, sizes: Sizes, given: Given,
        extents: Mapping[str, Extent] | None = None,
    ) -> None:  # fmt: skip
        state = state_of(queue)
        self.build = build = _build_for(recipe, state, machine_of(queue))
        code, values, self.signature = build.code, dict(sizes), build.code.signature
        if values.get("wants_value") == 0:  # masked stores then stay inside the placeholder, whatever the size
            values.update((name, 0) for name in list(values) if name.startswith("value_"))
        self.least_bytes = code.signature.least_bytes(values, given, extents or {})
        for launch in code.launches:
            launch.add_to(values)
        self.partials, self.partial_bytes = state.partials, [_size(e, values) for e in code.scratch.values()]
        self.names = [*(name for name, _ in given), *code.scratch]
        # Only buffers that are measured reach a kernel. For all others it keeps the placeholder.
        passed = {self.names[source]: source for source, _ in self.least_bytes}
        if any(self.partial_bytes):
            passed.update(zip(code.scratch, count(len(given))))
        self.stages, is_scalar = [], code.signature.scalars.__contains__
        for stage, kernel in zip(code.stages, build.kernels, strict=True):
            if groups := _size(stage.groups, values):
                scalars = [values[name] if is_scalar(name) else build.unused for name in stage.arguments]
                buffers = [(k, passed[name]) for k, name in enumerate(stage.arguments) if name in passed]
                self.stages.append((kernel, (groups * stage.group_size,), (stage.group_size,), buffers, scalars))

    def __call__(self, queue: cl.CommandQueue, buffers: Sequence[Any], wait_for: Sequence[Any]) -> Any:
        """Enqueue all stages, and return the event of the last."""
        build, partials = self.build, self.partials
        for position, least in self.least_bytes:
            if (n_bytes := getattr(buffers[position], "size", 0)) < least:
                raise self.signature.too_short(self.names[position], n_bytes, least)
        with _launching:
            if build.holder is not self.stages:
                build.holder = None
                for kernel, *_, scalars in self.stages:
                    kernel.set_args(*scalars)
                build.holder = self.stages
            earlier, scratch = partials.buffers, partials.get(self.partial_bytes)
            buffers = [*buffers, *scratch]
            for kernel, items, group_size, places, _ in self.stages:
                for position, source in places:
                    kernel.set_arg(position, buffers[source])
                event = cl.enqueue_nd_range_kernel(queue, kernel, items, group_size, None, wait_for)
                wait_for = () if partials.in_order else (event,)
        if partials.buffers is not earlier:
            hold(queue, event, (earlier, scratch))
        return event


def machine_of(queue: cl.CommandQueue) -> Machine:
    return overrides.get(queue) or _machine_of(queue.device)


#: Queues whose kernels get another schedule than their device's. Set before a queue's first call.
overrides: dict[cl.CommandQueue, Machine] = {}
_machine_of = lru_cache(maxsize=32)(Machine.of)


class SerialCall:
    """Like :class:`Call`, but through C on one core. Its buffers are NumPy arrays, and it returns when it is done."""

    def __init__(self, recipe: Recipe, sizes: Sizes, given: Given, extents: Mapping[str, Extent] | None = None) -> None:
        self.function, self.signature, self.passed = _c_function_for(recipe)
        self.values, self.names = dict(sizes), [name for name, _ in given]
        self.least_bytes = self.signature.least_bytes(self.values, given, extents or {})

    def __call__(self, queue: Any, buffers: Sequence[Any], wait_for: Sequence[Any]) -> None:
        for position, least in self.least_bytes:
            if (n_bytes := getattr(buffers[position], "nbytes", 0)) < least:
                raise self.signature.too_short(self.names[position], n_bytes, least)
        values = {**self.values, **dict(zip(self.names, buffers, strict=True))}
        self.function(*(values[name] for name in self.passed))


_serial_call = lru_cache(maxsize=1024)(SerialCall)


def prepared_call(recipe: Recipe, queue: cl.CommandQueue | None, sizes: Sizes, given: Given) -> Call | SerialCall:
    """A call that is made once for these arguments. Without a queue it runs through C."""
    if queue is None:
        return _serial_call(recipe, sizes, given)
    plans, key = state_of(queue).plans, (recipe, sizes, given)
    call: Call = plans.get(key) or plans.keep(key, Call(recipe, queue, sizes, given))
    return call


@lru_cache(maxsize=512)
def _c_function_for(recipe: Recipe) -> tuple[Callable[..., None], Signature, Sequence[str]]:
    """The recipe as one serial C function, its signature, and the names of its arguments in order."""
    with building:
        target = lp.ExecutableCTarget()
        t_unit = lp.linearize(lp.preprocess_kernel(recipe.make(target)))
        kernel = t_unit.default_entrypoint
        function = build_c_function(kernel, lp.generate_code_v2(t_unit).device_code(), target.compiler)
    return function, Signature.of(kernel), get_kernel_arg_info(kernel).passed_names
