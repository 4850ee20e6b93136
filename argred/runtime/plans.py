"""The plan of a call: its launches and its scratch memory. Every kernel of the array functions goes through one.

Planning takes longer than launching, so a plan is made once for each job and each geometry of its arrays. A kernel
takes bare pointers, so the plan also checks that each gets the dtype and the amount of memory that it addresses.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from math import inf, prod
from typing import Any, NamedTuple, Protocol

import numpy as np

from argred.backends.base import Backend, Buffer, Geometry, Launch
from argred.dtypes import element_type
from argred.errors import ArgumentError, DtypeError
from argred.inputs.views import Shape, View, dense_strides, extent_of
from argred.runtime.programs import Program, Recipe, built, machine_of
from argred.schedules.table import Machine

#: The shape and the dtype of an array that is still to be made.
ArraySpec = tuple[Shape, np.dtype]
#: For the number of a buffer: its least size, its name and its kernel's.
_Needs = dict[int, tuple[int, str, str]]


class Job(Protocol):
    """Work that one plan does. It is hashable, and holds no arrays."""

    def __hash__(self) -> int: ...

    @property
    def results(self) -> Sequence[ArraySpec]:
        """The arrays that it fills. A job whose caller always brings those lists none."""

    def plan(self, planner: Planner, inputs: list[View], results: list[View]) -> None:
        """Tell *planner* the kernels that fill *results*, which are not empty."""


class KernelCall(NamedTuple):
    """A kernel of a plan, with its arguments by name."""

    recipe: Recipe
    scalars: dict[str, int]
    arrays: Mapping[str, View]
    follows_pause: bool  # does a call on host data wait here, and so see Ctrl-C?
    gate: View | None = None  # an int32, while which is 0 the kernel has nothing to do


class Planner:
    """Takes down the kernels of a job. It needs no device. Scratch buffers are numbered after the arrays."""

    def __init__(self, machine: Machine, n_arrays: int, max_bytes: float = inf) -> None:
        self.machine, self.n_arrays, self.max_bytes = machine, n_arrays, max_bytes
        self.calls: list[KernelCall] = []
        self.scratch_bytes: list[int] = []
        self._in_use, self._load = 0, 0.0
        self._gate: View | None = None

    def scratch(self, shape: Shape, dtype: Any, purpose: str = "one row") -> View:
        """A dense array for the kernels of this plan alone."""
        dtype, number = np.dtype(dtype), self._in_use
        self.scratch_bytes += [1] * (number == len(self.scratch_bytes))
        self.scratch_bytes[number] = max(self.scratch_bytes[number], prod(shape) * dtype.itemsize)
        check_fits(purpose, self.scratch_bytes[number], self.max_bytes)
        self._in_use += 1
        return View.dense(self.n_arrays + number, dtype, shape)

    def mark(self) -> int:
        """A mark for :meth:`recycle`."""
        return self._in_use

    def recycle(self, mark: int) -> None:
        """Later scratch arrays may use the memory of those that were made after :meth:`mark` gave this."""
        self._in_use = mark

    @contextmanager
    def idle_without(self, count: View | None) -> Iterator[None]:
        """The kernels of this block do nothing if they find the int32 *count* to be 0, which is a scratch array.

        A back end that can see that builds them only when they are needed. They may address no more of the inputs
        than other kernels of the plan do.
        """
        outer, self._gate = self._gate, count
        yield
        self._gate = outer

    def call(self, recipe: Recipe, sizes: Mapping[str, int], arrays: Mapping[str, View], load: float = 0) -> None:
        """Add a kernel. It takes the offset and the strides of an array ``a`` as ``a_start``, ``a_stride0`` and so on.

        *load* is its share of the work that a call on host data may launch before it waits.
        """
        scalars = {f"{name}_start": view.start for name, view in arrays.items()}
        scalars |= {f"{name}_stride{k}": step for name, view in arrays.items() for k, step in enumerate(view.strides)}
        pauses = self._load + load > 1
        self._load = load if pauses else self._load + load
        self.calls.append(KernelCall(recipe, scalars | dict(sizes), arrays, pauses, self._gate))


def check_fits(purpose: str, n_bytes: int, max_bytes: float) -> None:
    if n_bytes > max_bytes:
        raise ArgumentError(f"{purpose} would take {n_bytes:,} bytes, more than the device's largest buffer.")


def take_down(job: Job, machine: Machine, inputs: list[View], given: list[View], max_bytes: float = inf) -> Planner:
    """Plan *job*. Its first results are those *given*, and the others are dense."""
    results = [*given]
    for shape, dtype in job.results[len(given) :]:
        results.append(View.dense(len(inputs) + len(results), dtype, shape))
    planner = Planner(machine, len(inputs) + len(results), max_bytes)
    if prod(results[0].shape):
        job.plan(planner, inputs, results)
    return planner


class Plan:
    """A job's launches, built for one back end. The buffers are those of the inputs, the results and the scratch."""

    def __init__(self, backend: Backend, job: Job, n_inputs: int, geometries: Sequence[Geometry]) -> None:
        views = [View.of(number, geometry) for number, geometry in enumerate(geometries)]
        planner = take_down(job, machine_of(backend), views[:n_inputs], views[n_inputs:], backend.state.max_bytes)
        #: The size and the geometry of each result that the caller has to allocate.
        self.results = [
            (prod(shape) * dtype.itemsize, (dtype, shape, dense_strides(shape, unit=dtype.itemsize), 0))
            for shape, dtype in job.results[len(views) - n_inputs :]
        ]
        self.batches: list[list[Any]] = [[]]  # between two of them, a call on host data waits
        self.without_offset: set[int] = set()  # the buffers that some kernel reads from their start
        self._least: _Needs = {}
        planner.recycle(mark := len(planner.scratch_bytes))
        for call in planner.calls:
            if call.follows_pause:
                self.batches.append([])
            later = partial(self._late_launches, backend, planner, call)
            deferred = call.gate and call.gate.buffer is not None and backend.deferred(call.gate.buffer, later)
            self.batches[-1] += [deferred] if deferred else self._launches(backend, planner, call, self._least)
            planner.recycle(mark)
        self.scratch_bytes = planner.scratch_bytes
        self._own_bytes = dict(enumerate([*(n_bytes for n_bytes, _ in self.results), *self.scratch_bytes], len(views)))
        for number, n_bytes in self._own_bytes.items():
            if (need := self._least.pop(number, None)) and n_bytes < need[0]:
                raise _too_short(n_bytes, *need)

    def _late_launches(self, backend: Backend, planner: Planner, call: KernelCall) -> list[Any]:
        """Those of a kernel that is built while the plan runs, when its buffers have been measured already."""
        needs: _Needs = {}
        launches = self._launches(backend, Planner(planner.machine, planner.n_arrays, max_bytes=0), call, needs)
        measured = {number: need[0] for number, need in self._least.items()} | self._own_bytes
        for number, need in needs.items():
            if measured.get(number, 0) < need[0]:
                raise _too_short(measured.get(number, 0), *need)
        return launches

    def _launches(self, backend: Backend, planner: Planner, call: KernelCall, needs: _Needs) -> list[Any]:
        """Build a kernel and prepare its launches. What they address is added to *needs*."""
        program, functions = built(backend, call.recipe)
        values, numbers, launches = call.scalars, {}, []
        for name, view in call.arrays.items():
            if name in program.code.arrays and view.buffer is not None:
                numbers[name] = view.buffer, _least_bytes(program, name, view, values)
                if name in program.without_offset:
                    self.without_offset.add(view.buffer)
        for grid in program.grids:
            grid.add_to(values)
        for name, formula in program.temporaries.items():
            (n_bytes,) = formula(values)
            if n_bytes and (number := planner.scratch((n_bytes,), np.uint8).buffer) is not None:
                numbers[name] = number, n_bytes
        # Only buffers that are measured reach a kernel.
        passed = {name: number for name, (number, least) in numbers.items() if least}
        for name, number in passed.items():
            needs[number] = max(needs.get(number, (0, "", "")), (numbers[name][1], name, program.name))
        for source, function, groups in zip(program.code.functions, functions, program.groups(values), strict=True):
            if groups:
                arguments = [values[name] if name in program.code.scalars else None for name in source.arguments]
                buffers = [(k, passed[name]) for k, name in enumerate(source.arguments) if name in passed]
                n_bytes = sum(numbers[name][1] for name in source.arguments if name in passed)
                launch = Launch(function, groups, source.group_size, arguments, buffers, n_bytes)
                launches.append(backend.prepare(launch))
        return launches

    def check_sizes(self, sizes: Sequence[int]) -> None:
        """Raise unless inputs and results of so many bytes hold what the kernels address."""
        for number, need in self._least.items():
            if sizes[number] < need[0]:
                raise _too_short(sizes[number], *need)

    def run(self, backend: Backend, buffers: list[Buffer], *, may_wait: bool) -> None:
        """Launch everything on the *buffers* of the inputs and the results."""
        for number, need in self._least.items():
            if (n_bytes := getattr(buffers[number], "size", 0)) < need[0]:
                raise _too_short(n_bytes, *need)
        if self.scratch_bytes:
            buffers = buffers + backend.scratch(self.scratch_bytes)
        for batch in self.batches:
            if may_wait and batch is not self.batches[0]:
                backend.wait()
            backend.launch(batch, buffers)


def plan_for(backend: Backend, job: Job, n_inputs: int, geometries: Sequence[Geometry]) -> Plan:
    """*geometries* are those of the inputs, and then of any results that exist already."""
    plans, key = backend.state.plans, (job, n_inputs, *geometries)
    plan: Plan = plans.get(key) or plans.keep(key, Plan(backend, job, n_inputs, geometries))
    return plan


def _least_bytes(program: Program, name: str, view: View, values: Mapping[str, int]) -> int:
    """The size that the buffer of an argument needs. The kernel's own word counts, where it declares a shape."""
    wanted = program.code.arrays[name]
    if element_type(view.dtype).storage != wanted and (view.dtype.kind, wanted.itemsize) != ("b", 1):
        raise DtypeError(f"'{name}' has dtype {view.dtype}, but the kernel {program.name} is for {wanted}.")
    if view.start and name in program.without_offset:
        raise ArgumentError(f"the kernel {program.name} needs '{name}' at the start of its buffer.")
    start, *axes = (
        program.extents[name](values) if name in program.extents else (view.start, *view.shape, *view.strides)
    )
    low, high = extent_of(start, axes[: len(axes) // 2], axes[len(axes) // 2 :])
    if low < 0:
        raise ArgumentError(f"'{name}' reaches before the start of its buffer. Check its offset and strides.")
    return high * wanted.itemsize


def _too_short(n_bytes: int, least: int, name: str, kernel: str) -> ArgumentError:
    return ArgumentError(
        f"'{name}' has a buffer of {n_bytes:,} bytes, but the kernel {kernel} reaches {least:,}. An array's shape, "
        "strides and offset must stay within its buffer."
    )
