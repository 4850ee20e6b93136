"""Find out whether the filter of ``nearest`` may use a device's tensor cores."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from argred.backends import DriverError
from argred.backends.base import Backend
from argred.backends.cuda.driver import CudaError
from argred.inputs.views import View
from argred.operations.gpu_search import TENSOR_TILE, GpuSearch
from argred.operations.searches import Query
from argred.ordering import Comparator
from argred.runtime.execution import run_on_host
from argred.runtime.plans import ArraySpec, Planner
from argred.runtime.programs import machine_of
from argred.schedules.neighbours.forms import Cosines, Rounding
from argred.schedules.neighbours.gpu_base import with_places
from argred.schedules.table import class_of_terms

#: What a compiler or a driver raises that does not take the instruction.
REFUSALS = (CudaError, DriverError)

_FLOAT32 = np.dtype(np.float32)
_DIMENSIONS = 136
_FORM = Cosines("cosine", _FLOAT32, Rounding.of(_FLOAT32, np.dtype(np.float64)).on_tensor_cores)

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
                _verdicts[device] = machine.max_group_size >= TENSOR_TILE.group_size and _passes_trial(other)
        except REFUSALS:
            _verdicts[device] = False
    return _verdicts[device]


def give_up_tensor_cores(backend: Backend) -> None:
    _verdicts[backend.state.device] = False


@dataclass(frozen=True)
class _Trial:
    """The real kernel on one tile. Its results are the lists of the leaders."""

    @property
    def results(self) -> list[ArraySpec]:
        shape = TENSOR_TILE.points, TENSOR_TILE.across
        return [(shape, np.dtype(np.int32)), (shape, _FLOAT32), (shape, _FLOAT32)]

    def plan(self, planner: Planner, inputs: list[View], results: list[View]) -> None:
        order = Comparator.named("argmin", "first")
        query = Query("cosine", 1, TENSOR_TILE.length, order, _FLOAT32, None, np.inf)
        GpuSearch(planner, query, inputs, results[0], None).lead(_FORM, TENSOR_TILE)
        call = planner.calls.pop()
        planner.call(
            call.recipe,
            call.scalars,
            {**call.arrays, **dict(zip(("indices", "scores", "bounds"), results, strict=True))},
        )


def _trial_data() -> tuple[np.ndarray, np.ndarray]:
    """Points and centres. No coordinate is negative, so errors in one direction add up.

    Random terms lose far less than the most. So for the last point and the two best centres of each class, a sum starts
    at 1, and each later term is just under four units in its last place. Sums too coarse for the bound lose them all.
    """
    rng, shape = np.random.default_rng(0), TENSOR_TILE
    x, c = (rng.random((rows, _DIMENSIONS), np.float32) ** 3 for rows in (shape.points, shape.length))
    point, best = x[-1], c[-2 * shape.across :]
    point[:], best[:] = 0.99 * 2.0**-9, 2.0**-12
    point[0] = best[:, 0] = 1
    return x, c


def _passes_trial(backend: Backend) -> bool:
    """Are the best two scores of each class those of TF32 factors, with sums as exact as the bound assumes?"""
    (x, c), shape = _trial_data(), TENSOR_TILE
    indices, scores, bounds = run_on_host(backend, _Trial(), [x, c])
    a, b = (((v.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32).astype(np.float64) for v in (x, c))
    right = -(a @ b.T) / np.linalg.norm(c.astype(np.float64), axis=1)
    by_class = right.reshape(shape.points, -1, shape.across, 2).swapaxes(1, 2).reshape(shape.points, shape.across, -1)
    named = np.take_along_axis(right, indices.clip(0, shape.length - 1), 1)
    best, second = np.moveaxis(np.sort(by_class)[..., :2], -1, 0)
    places = with_places(_FORM, shape.columns).rounding.extra - _FORM.rounding.extra
    allowed = places / 2 + 2 * _DIMENSIONS * _FORM.rounding.filter
    return bool(np.allclose([scores, named, bounds], [best, best, second], rtol=allowed, atol=0))
