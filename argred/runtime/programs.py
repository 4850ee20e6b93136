"""Generate a kernel once, keep its source on disk, and build it once for each device.

loopy's executor would hash and check the whole kernel in every new process, and allocate its scratch memory in
every call.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

import loopy as lp
from pytools.persistent_dict import PersistentDict

from argred.backends.base import Backend, Code
from argred.backends.disk import stored_or_made
from argred.backends.locks import building
from argred.compat import shortcuts
from argred.compat.launching import source_and_functions
from argred.compat.targets import source_fingerprint, with_threads
from argred.schedules import schedule_typed
from argred.schedules.arithmetic import Formulas
from argred.schedules.assembly import has_own_grid
from argred.schedules.single import GridArguments
from argred.schedules.table import Machine

_ANY_CORES = 1 << 12  # more than any CPU has, so that it bounds nothing


class Recipe(Protocol):
    """Says how to make a kernel, without making it. It is hashable, and its ``repr`` tells it from every other.

    A true attribute ``suits_any_cores`` says that on a CPU only the kernel's arguments depend on the number of cores.
    """

    def __hash__(self) -> int: ...

    def make(self, target: Any) -> lp.TranslationUnit: ...


class Program(NamedTuple):
    """A kernel's code, and the formulas in its scalar arguments that the host works out before a launch."""

    name: str
    code: Code
    grids: list[GridArguments]
    groups: Formulas  # for each of the code's functions
    extents: Mapping[str, Formulas]  # for each array with a declared shape: its offset, its shape and its strides
    without_offset: frozenset[str]  # the arrays that have to start with their buffer
    temporaries: Mapping[str, Formulas]  # the bytes of each that is in global memory


def machine_of(backend: Backend) -> Machine:
    """The machine that kernels on this back end are scheduled for. The tuner sets another in the state."""
    machine: Machine = backend.state.machine or _machine_with_table(backend.processor())
    backend.state.machine = machine
    return machine


_machine_with_table = lru_cache(maxsize=32)(Machine.of)


def scheduled(recipe: Recipe, machine: Machine) -> tuple[lp.TranslationUnit, list[GridArguments]]:
    """The recipe's kernel under the machine's schedule."""
    t_unit, grids = recipe.make(machine.target()), list[GridArguments]()
    (name,) = t_unit.entrypoints
    if not has_own_grid(t_unit[name]):
        t_unit, grids = schedule_typed(t_unit, name, machine, None)
    if isinstance(t_unit.target, lp.CTarget):
        t_unit = with_threads(t_unit, 4 * machine.native_lanes, writes_entry=False)
    return t_unit, grids


@lru_cache(maxsize=4)
def linearized(recipe: Recipe, machine: Machine) -> tuple[lp.TranslationUnit, list[GridArguments]]:
    """The scheduled kernel, ready for code generation."""
    with building:
        t_unit, grids = scheduled(recipe, machine)
        return shortcuts.linearize(shortcuts.preprocess(t_unit)), grids


def _generate(recipe: Recipe, machine: Machine) -> Program:
    t_unit, grids = linearized(recipe, machine)
    kernel: Any = t_unit.default_entrypoint
    arrays = [arg for arg in kernel.args if not isinstance(arg, lp.ValueArg)]
    scalars = {arg.name: arg.dtype.numpy_dtype for arg in kernel.args if arg not in arrays}
    text, functions = source_and_functions(t_unit)
    in_memory = (tv for tv in kernel.temporary_variables.values() if tv.address_space == lp.AddressSpace.GLOBAL)
    return Program(
        kernel.name,
        Code(text, functions, scalars, {arg.name: arg.dtype.numpy_dtype for arg in arrays}),
        grids,
        Formulas(*(function.groups for function in functions)),
        {a.name: Formulas(a.offset, *a.shape, *(tag.stride for tag in a.dim_tags)) for a in arrays if a.shape},
        frozenset(arg.name for arg in arrays if arg.offset == 0 and f"{arg.name}_start" not in scalars),
        {tv.name: Formulas(tv.nbytes) for tv in in_memory},
    )


def _from_disk(key: str, generate: Callable[[], Program]) -> Program:
    return stored_or_made(lambda: PersistentDict("argred-programs", safe_sync=False), key, generate)


@lru_cache(maxsize=512)
def _program(recipe: Recipe, machine: Machine) -> Program:
    # The number of threads changes with the affinity, and in Dask's workers.
    if machine.kind == "cpu" and machine.units != _ANY_CORES and getattr(recipe, "suits_any_cores", False):
        program = _program(recipe, replace(machine, units=_ANY_CORES))
        return program._replace(grids=[grid.for_units(machine.units) for grid in program.grids])
    return _from_disk(repr((recipe, machine, source_fingerprint(), lp.VERSION)), lambda: _generate(recipe, machine))


def built(backend: Backend, recipe: Recipe) -> tuple[Program, list[Any]]:
    """The recipe's program, and its functions as the back end has compiled them."""
    machine, builds = machine_of(backend), backend.state.builds
    with building:
        key = (recipe, machine, backend.state.device)
        if (found := builds.get(key)) is None:
            program = _program(recipe, machine)
            found = builds.keep(key, (program, backend.build(program.code)))
    return found
