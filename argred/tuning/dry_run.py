"""The kernels that an array function would launch on some machine, and their analysis. No device is needed."""

from __future__ import annotations

from collections.abc import Mapping
from math import prod
from typing import Any

import loopy as lp
import numpy as np

from argred.analysis import analyze
from argred.analysis.report import Report
from argred.arrays.kernels import Reduce, ReductionSpec
from argred.arrays.layout import arrange, index_steps
from argred.arrays.lines import check_k, plan_picking
from argred.arrays.nearest import FIXED_DIMENSIONS, Search, distance_dtype, plan_ranking
from argred.arrays.request import make_request
from argred.arrays.running import scan
from argred.arrays.segments import plan_segments
from argred.arrays.topk import rank
from argred.arrays.workspace import View, Workspace
from argred.errors import ArgumentError
from argred.ordering import FUNCTIONS
from argred.runtime.programs import Recipe, building, linearized
from argred.schedules.blocking import block_size
from argred.schedules.pairs import MANY_ROWS
from argred.schedules.table import Machine

OPERATIONS = (*FUNCTIONS, "topk", "cummin", "cummax", "segment_argmin", "segment_argmax", "nearest")


class _DryRun(Workspace):
    def __init__(self, machine: Machine) -> None:
        super().__init__(None, 0)
        self.machine = machine
        self.launches: list[tuple[Recipe, dict[str, int]]] = []

    def launch(self, recipe: Recipe, scalars: Mapping[str, int], arrays: Mapping[str, View]) -> None:
        self.launches.append((recipe, dict(scalars)))


def _dense(dtype: Any, *shape: int) -> View:
    return View(None, np.dtype(dtype), shape, index_steps(shape, range(len(shape))))


def planned(
    machine: Machine, operation: str, dtype: Any, shape: tuple[int, ...], axis: int | None = None, k: int = 1
) -> list[tuple[Recipe, dict[str, int]]]:
    """For dense arrays. *k* is also the number of segments. For ``nearest``, *shape* is points, centres, dimensions."""
    space, dtype = _DryRun(machine), np.dtype(dtype)
    function = operation if operation in FUNCTIONS else "argmin" if operation.endswith("min") else "argmax"
    ranking = ReductionSpec(function, "first", (dtype,))
    if operation in FUNCTIONS:
        request = make_request(ranking, shape, axis, keepdims=False)
        results = request.spread(_dense(dtype, *request.result_shape).strides)
        layout = arrange(shape, request.axes, (_dense(dtype, *shape).strides, results, results), request.steps)
        space.run(
            Reduce(ranking, (), np.dtype(np.intp), layout.form), dict(layout.scalars([0] * 3, 0, wants_value=False)), {}
        )
    elif operation == "nearest":
        _plan_nearest(space, dtype, shape, k)
    elif operation.startswith("segment"):
        views = [_dense(dtype, prod(shape)), _dense(np.int64, k + 1), _dense(np.intp, k)]
        plan_segments(space, views, ranking, prod(shape), 1)
    else:
        (axis,) = make_request(ranking, shape, -1 if axis is None else axis, keepdims=False).axes
        count = check_k("topk", k, shape[axis], "the length of the axis") if operation == "topk" else shape[axis]
        results = (*shape[:axis], count, *shape[axis + 1 :])
        views = [_dense(dtype, *shape), _dense(np.intp, *results), _dense(dtype, *results)]
        plan_picking(space, views, ranking, shape, axis, rank if operation == "topk" else scan)
    return space.launches


def _plan_nearest(space: Workspace, dtype: np.dtype, shape: tuple[int, ...], k: int) -> None:
    """The search alone, as on preshuffled centres."""
    if len(shape) != 3:
        raise ArgumentError("for nearest, the shape is points, centres and dimensions, as in 65536x1024x3.")
    (n, m, d), block, wide = shape, block_size(space.machine), distance_dtype(dtype, dtype)
    fixed = d if d <= FIXED_DIMENSIONS else None
    recipe = Search("sqeuclidean", "first", dtype, True, n < MANY_ROWS and not fixed, wide, None, fixed, block)
    arrays = [_dense(dtype, n, d), _dense(wide, -(-m // block), d, block)]
    if check_k("nearest", k, m, "the number of centres") == 1:
        space.run(recipe, {"n": n, "m": m, "d": d}, {"points": arrays[0], "index": _dense(np.intp, n)})
    else:
        plan_ranking(space, [*arrays, _dense(np.intp, n, k)], recipe._replace(few_points=False, value_dtype=wide), m)


def with_sizes(
    recipe: Recipe, scalars: Mapping[str, int], machine: Machine
) -> tuple[lp.TranslationUnit, dict[str, int]]:
    """A launch as a unit and its scalar arguments."""
    with building:
        t_unit, launches = linearized(recipe, machine)
    values = dict(scalars)
    for launch in launches:
        launch.add_to(values)
    return t_unit, {
        arg.name: values[arg.name] for arg in t_unit.default_entrypoint.args if isinstance(arg, lp.ValueArg)
    }


def explain(machine: Machine, *workload: Any, **options: Any) -> list[Report]:
    """A report for each launch. *workload* is as for :func:`planned`, and *options* as for :func:`analyze`."""
    return [analyze(*with_sizes(*launch, machine), **options) for launch in planned(machine, *workload)]


def waste(reports: list[Report]) -> float:
    """The known global transactions, over those that would do."""
    known: list[Any] = [a for r in reports for a in r.accesses if a.space == "global" and a.ideal is not None]
    return float(sum(a.count for a in known) / max(sum(a.ideal for a in known), 1))
