"""Find out whether the filter of ``nearest`` may use a device's tensor cores."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from argred.backends import DriverError
from argred.backends.base import Backend
from argred.backends.cuda.driver import CudaError
from argred.inputs.views import View
from argred.operations.gpu_search import rows_of
from argred.operations.gpu_ways import GROUP_SIZE
from argred.runtime.execution import run_on_host
from argred.runtime.plans import ArraySpec, Planner
from argred.runtime.programs import machine_of
from argred.schedules.neighbours.forms import Rounding
from argred.schedules.neighbours.gpu_pack import SIXTEEN, WARP
from argred.schedules.neighbours.gpu_tensor import Products
from argred.schedules.table import class_of_terms

#: What a compiler or a driver raises that does not take the instruction.
REFUSALS = (CudaError, DriverError)

_FLOAT32 = np.dtype(np.float32)
_POINTS, _CENTERS, _DIMENSIONS = SIXTEEN, 8, 144

_verdicts: dict[object, bool] = {}  # by device


def may_use_tensor_cores(backend: Backend, dtype: np.dtype, dimensions: int) -> bool:
    """Does the table ask for them, and have they passed the trial? That runs once, apart from the caller's work."""
    machine, device = machine_of(backend), backend.state.device
    plans, key = backend.state.plans, ("tensor cores", dtype, dimensions)
    if (is_asked := plans.get(key)) is None:  # to look through the table takes as long as several launches
        tuning = machine.tuning("nearest", dtype, class_of_terms(dimensions))
        is_asked = plans.keep(key, machine.kind == "gpu" and tuning.tensor_cores)
    if not is_asked:
        return False
    if device not in _verdicts:
        try:
            with backend.apart() as other:
                other.state.machine = machine
                _verdicts[device] = machine.max_group_size >= GROUP_SIZE and _passes_trial(other)
        except REFUSALS:
            _verdicts[device] = False
    return _verdicts[device]


def give_up_tensor_cores(backend: Backend) -> None:
    _verdicts[backend.state.device] = False


@dataclass(frozen=True)
class _Trial:
    """One tile of products, by each of the two instructions."""

    @property
    def results(self) -> list[ArraySpec]:
        return [((2, _POINTS, _CENTERS), _FLOAT32)]

    def plan(self, planner: Planner, inputs: list[View], results: list[View]) -> None:
        xs, cs = (rows_of(view, _DIMENSIONS, planner.machine) for view in inputs)
        arrays = {"points": inputs[0], "centers": inputs[1], "products": results[0]}
        planner.call(Products(xs, cs, WARP), {"d": _DIMENSIONS, "groups": 1}, arrays)


def _trial_data() -> tuple[np.ndarray, np.ndarray]:
    """Points and centres in the normal range of float16. No coordinate is negative, so errors in one direction add up.

    Random terms lose far less than the most. So for the last pair, a sum starts at 1, and each later term is just
    under four units in its last place. Sums too coarse for the bound lose them all.
    """
    rng = np.random.default_rng(0)
    x, c = (rng.random((rows, _DIMENSIONS), np.float32) ** 3 + 2.0**-10 for rows in (_POINTS, _CENTERS))
    x[-1], c[-1] = 0.99 * 2.0**-9, 2.0**-12
    x[-1, 0] = c[-1, 0] = 1
    return x, c


def _passes_trial(backend: Backend) -> bool:
    """Are the products those of factors rounded to 11 bits, with sums as exact as the bound assumes?"""
    x, c = _trial_data()
    (products,) = run_on_host(backend, _Trial(), [x, c])
    in_tf32 = ((c.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)
    right = [x.astype(np.float16).astype(np.float64) @ factors.T for factors in (c.astype(np.float16), in_tf32)]
    allowed = 2 * _DIMENSIONS * Rounding.of(_FLOAT32, _FLOAT32).on_tensor_cores.filter
    return bool(np.allclose(products, right, rtol=allowed, atol=0))
