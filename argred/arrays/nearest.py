"""The nearest centre of each point, as one kernel that stores no distance matrix."""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

import loopy as lp
import numpy as np
from loopy.symbolic import parse

from argred.arrays.kernels import strided_arguments
from argred.arrays.lines import Lines, check_k
from argred.arrays.places import HostPlace, Place
from argred.arrays.shuffling import block_for, blocks_in, check_centers, check_matrix
from argred.arrays.topk import rank
from argred.arrays.workspace import View, Workspace, run_plan
from argred.creation import make_kernel
from argred.errors import ArgumentError
from argred.expressions import Expr, cast, substitute
from argred.ordering import check_ties
from argred.runtime.streaming import done_with
from argred.schedules.pairs import MANY_ROWS
from argred.schedules.problem import Blocked

#: The function, the operand in terms of x(k) and c(k), and the value that is reported.
#: Differences are taken first: expanding the square would cancel on data far from the origin.
METRICS = {
    "sqeuclidean": ("argmin", "sum(k, (x(k) - c(k))**2)", "best"),
    "euclidean": ("argmin", "sum(k, (x(k) - c(k))**2)", "sqrt(best)"),
    "manhattan": ("argmin", "sum(k, abs(x(k) - c(k)))", "best"),
    "cosine": ("argmin", "1 - sum(k, x(k)*c(k)) / (sqrt(sum(k1, x(k1)**2)) * sqrt(sum(k2, c(k2)**2)))", "best"),
    "dot": ("argmax", "sum(k, x(k)*c(k))", "best"),
}
FIXED_DIMENSIONS = 16  # up to here a kernel is compiled for each number, and keeps its points in registers


class Search(NamedTuple):
    metric: str
    ties: str
    points_dtype: np.dtype
    unit: bool  # are the coordinates of a point neighbours in memory?
    few_points: bool
    dtype: np.dtype  # of the centres, and of the arithmetic
    value_dtype: np.dtype | None
    dimensions: int | None
    block: int

    def make(self, target: Any) -> lp.TranslationUnit:
        function, operand, value = METRICS[self.metric]
        d, block = self.dimensions or "d", self.block
        shape = f"(m + {block - 1}) // {block}, {d}, {block}"
        centers = lp.GlobalArg("centers", self.dtype, shape=shape, tags=frozenset([Blocked()]))
        points = strided_arguments("points", self.points_dtype, f"n, {d}", unit=self.unit)
        point = parse("points[i, q]")
        outputs = strided_arguments("index", np.dtype(np.intp), "n", unit=True, is_input=False)
        instructions = [
            lp.SubstitutionRule("x", ("q",), point if self.points_dtype == self.dtype else cast(point, self.dtype)),
            f"c(q) := centers[j // {block}, q, j % {block}]",
            f"<> best, index[i] = {function}(j, {operand}, j)",
        ]
        if self.value_dtype is not None:
            outputs += strided_arguments("value", self.value_dtype, "n", unit=True, is_input=False)
            instructions.append(f"value[i] = {value}")
        terms = [f"{{[{k}]: 0 <= {k} < {d}}}" for k in ("k", "k1", "k2") if f"({k})" in operand]
        knl = make_kernel(
            ["{[i]: 0 <= i < n}", "{[j]: 0 <= j < m}", *terms],
            instructions,
            [*points, centers, *outputs, lp.ValueArg("n,m,d", np.int64)],
            assumptions=f"n < {MANY_ROWS}" if self.few_points else "",
            name=f"nearest_{self.metric}", target=target, index_dtype=np.int64, ties=self.ties, outline=False,
        )  # fmt: skip
        return lp.expand_subst(knl)

    def report(self, key: Expr) -> Expr:
        return substitute(parse(METRICS[self.metric][2]), {"best": key})


def check_search(points: Any, centers: Any, k: Any, metric: Any, ties: str) -> int:
    check_ties(ties)
    if not isinstance(metric, str) or metric not in METRICS:
        raise ArgumentError(f"nearest: the metric {metric!r} is unknown. Use one of {', '.join(METRICS)}.")
    check_matrix("nearest", "points", points)
    check_centers("nearest", centers)
    if points.shape[1] != centers.shape[1]:
        raise ArgumentError(
            f"nearest: the points have {points.shape[1]} dimensions, and the centres {centers.shape[1]}."
        )
    return check_k("nearest", k, centers.shape[0], "the number of centres")


@cache
def distance_dtype(*dtypes: np.dtype) -> np.dtype:
    """Sums of integers' squares soon outgrow float32, so two integer inputs get float64."""
    is_integer = all(dtype.kind != "f" for dtype in dtypes)
    return np.dtype(np.float64) if is_integer else np.result_type(np.float32, *dtypes)


def search(
    place: Place, points: Any, centers: Any, k: int, metric: str, ties: str, return_value: bool
) -> tuple[Any, Any]:
    (n, d), m = map(int, points.shape), int(centers.shape[0])
    dtype = value_dtype = distance_dtype(points.dtype, centers.dtype)
    if metric == "cosine" and (place.queue is None or place.queue.device.double_fp_config):
        dtype = np.dtype(np.float64)  # 1 - cos cancels for nearly parallel vectors
    shape = (n,) if k == 1 else (n, k)
    outputs = {"index": place.empty(shape, np.intp)}
    if return_value:
        outputs["value"] = place.empty(shape, value_dtype)
    if not n * k:
        return outputs.get("value"), outputs["index"]
    blocks, block = blocks_in(place, centers, dtype), block_for(place)
    rows = int(min(n, max(place.max_bytes / (8 * max(d, k)), 1)))
    for first in range(0, n, rows):  # host data may not fit into one buffer
        chunk, *results = (x if rows == n else x[first : first + rows] for x in (points, *outputs.values()))
        chunk, count = place.take(chunk), min(rows, n - first)
        unit, fixed = d == 1 or chunk.strides[1] == chunk.dtype.itemsize, d if d <= FIXED_DIMENSIONS else None
        few = count < MANY_ROWS and not fixed and place.machine is not None and place.machine.kind == "gpu"
        recipe = Search(
            metric, ties, chunk.dtype, unit, few, dtype, value_dtype if return_value else None, fixed, block
        )
        if k == 1:
            inputs = {"points": chunk, "centers": blocks}
            place.run(recipe, {"n": count, "m": m, "d": d}, inputs, dict(zip(outputs, results, strict=True)))
        else:
            source = recipe._replace(few_points=False, value_dtype=value_dtype)
            run_plan(place, (chunk, blocks), results, plan_ranking, source, m)
        if isinstance(place, HostPlace):
            done_with([points[first : first + rows]], count * d)
    return outputs.get("value"), outputs["index"]


def plan_ranking(space: Workspace, views: list[View], source: Search, m: int) -> None:
    points, centers, *results = views
    sizes = {"m": m, "d": points.shape[1]}
    rank(space, Lines(source, (source.dtype,), ("n",), m, {"points": points}, {"centers": centers}, sizes), *results)
