"""The nearest centre of each point, as one kernel that stores no distance matrix."""

from __future__ import annotations

from functools import cache, lru_cache
from typing import Any, NamedTuple

import loopy as lp
import numpy as np
from pyopencl.array import Array

from argred.arrays.chunks import even_step, readable, slices
from argred.arrays.kernels import ReductionSpec, strided_arguments
from argred.arrays.lines import Lines, check_k, empty_results
from argred.arrays.places import HostPlace, Place
from argred.arrays.shuffling import Preshuffled, block_for, blocks_in, blocks_of, check_centers, check_matrix, shuffled
from argred.arrays.topk import merge_bytes, merge_top, rank
from argred.arrays.workspace import View, Workspace, run_plan
from argred.compat.names import parse
from argred.compat.targets import with_extended_target
from argred.errors import ArgumentError
from argred.ir.expressions import Expr, cast, substitute
from argred.ordering import check_ties
from argred.passes.creation import make_kernel
from argred.runtime.memory import download
from argred.runtime.pacing import launch_work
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
_FEW_POINTS = 32  # a launch with fewer would wait for the centres to come from memory
_ENOUGH_POINTS = 1024  # for so many, it costs little to shuffle the centres once more
_ROW_PAIRS = 32  # the work for a point beyond that for its pairs, counted in those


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


class _Report(NamedTuple):
    """Turns keys into the values that a search reports."""

    metric: str
    dtype: np.dtype
    value_dtype: np.dtype

    def make(self, target: Any) -> lp.TranslationUnit:
        args = [
            *strided_arguments("key", self.dtype, "n", unit=True),
            *strided_arguments("value", self.value_dtype, "n", unit=True, is_input=False),
            lp.ValueArg("n", np.int64),
        ]
        text = f"<> best = key[i]\nvalue[i] = {METRICS[self.metric][2]}"
        knl = make_kernel("{[i]: 0 <= i < n}", text, args, name="report", target=target, index_dtype=np.int64)
        return with_extended_target(knl)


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
    fixed = d if d <= FIXED_DIMENSIONS else None
    few = k == 1 and n < MANY_ROWS and not fixed and place.machine is not None and place.machine.kind == "gpu"
    reported = value_dtype if return_value or k > 1 else None
    recipe = Search(metric, ties, points.dtype, True, few, dtype, reported, fixed, block_for(place))
    if isinstance(place, HostPlace):
        _on_host(place, recipe, np.asarray(points), centers, k, list(outputs.values()))
    else:
        _launch(place, recipe, place.take(points), blocks_in(place, centers, dtype), m, list(outputs.values()))
    return outputs.get("value"), outputs["index"]


def _launch(place: Place, recipe: Search, points: Any, blocks: Any, m: int, results: list[Any]) -> None:
    """*results* are the indices and perhaps the values: vectors for the nearest centre, else matrices."""
    n, d = map(int, points.shape)
    unit = d == 1 or points.strides[1] == points.dtype.itemsize
    if not unit or points.dtype != recipe.points_dtype:
        recipe = recipe._replace(points_dtype=points.dtype, unit=unit)
    if len(results[0].shape) == 1:
        outputs = dict(zip(("index", "value"), results, strict=False))
        place.run(recipe, {"n": n, "m": m, "d": d}, {"points": points, "centers": blocks}, outputs)
    else:
        run_plan(place, (points, blocks), results, plan_ranking, recipe, m)


def _on_host(place: HostPlace, recipe: Search, points: np.ndarray, centers: Any, k: int, results: list[Any]) -> None:
    m, max_bytes = int(centers.shape[0]), place.max_bytes
    parts, slabs = _cuts(recipe, points.shape, m, k, centers.dtype.itemsize, max_bytes, launch_work(place.machine))
    if len(slabs) == 1 or isinstance(centers, Preshuffled):
        centers = blocks_in(place, centers, recipe.dtype)
    else:
        centers = download(centers) if isinstance(centers, Array) else np.asarray(centers)
    for first in parts:
        given, targets = points, results
        if len(parts) > 1:
            given, *targets = (x[first : first + parts.step] for x in (points, *results))
        if len(slabs) == 1:
            _launch(place, recipe, readable(given, max_bytes), centers, m, targets)
        else:
            _merge_slabs(place, recipe, readable(given, max_bytes), centers, slabs, k, targets)
        done_with([given], given.size)


@lru_cache(maxsize=256)
def _cuts(
    recipe: Search, shape: tuple[int, int], m: int, k: int, itemsize: int, max_bytes: float, work: float
) -> tuple[range, list[slice]]:
    """The first point of each chunk, and the slabs of the centres, if those are too many for a launch or for memory."""
    (n, d), size = shape, recipe.dtype.itemsize
    pair = (3 + d) * size / 20 * (3 if recipe.metric == "cosine" else 1) * (4 if k > 1 else 1)  # the work for one
    rows = min(n, max_bytes / max(2 * recipe.points_dtype.itemsize * d, 8 * d, 32 * k * (k > 1)))
    slab = min(m, max_bytes / (2 * d * max(size, itemsize)))
    if slab < m or min(rows, _FEW_POINTS) * m * pair > work:
        rows = min(rows, max_bytes / merge_bytes(k, size))
        slab = max(min(slab, work / (min(rows, _ENOUGH_POINTS) * pair)), 4 * k)
    slabs = slices(m, slab, recipe.block)
    return range(0, n, even_step(n, min(rows, work / ((slabs[0].stop + _ROW_PAIRS) * pair)))), slabs


def _merge_slabs(
    place: HostPlace, recipe: Search, points: np.ndarray, centers: np.ndarray, slabs: list[slice], k: int,
    results: list[np.ndarray],
) -> None:  # fmt: skip
    """*centers* is a matrix or blocks. Slabs compete by their keys, since the values that are reported round more."""
    (n, d), (function, operand, _), dtype = points.shape, METRICS[recipe.metric], recipe.dtype
    plain = next(name for name, metric in METRICS.items() if metric == (function, operand, "best"))
    by_key, ranking = recipe._replace(metric=plain, value_dtype=dtype), ReductionSpec(function, recipe.ties, (dtype,))
    best: list[np.ndarray] = []
    for slab in slabs:
        count, blocks = slab.stop - slab.start, blocks_of(centers, slab)
        if blocks.ndim == 2:
            blocks = shuffled(place, blocks, (count, d), dtype, recipe.block)
        found = empty_results(place, [dtype], (n, min(k, count)))
        _launch(place, by_key, points, blocks, count, [x[:, 0] if k == 1 else x for x in found])
        found[0] += slab.start
        best = merge_top(place, ranking, [best, found], k) if best else found
    results[0][...] = best[0].reshape(results[0].shape)
    for value in results[1:]:
        report = _Report(recipe.metric, dtype, value.dtype)
        place.run(report, {"n": value.size}, {"key": best[1].reshape(-1)}, {"value": value.reshape(-1)})


def plan_ranking(space: Workspace, views: list[View], source: Search, m: int) -> None:
    points, centers, *results = views
    sizes = {"m": m, "d": points.shape[1]}
    rank(space, Lines(source, (source.dtype,), ("n",), m, {"points": points}, {"centers": centers}, sizes), *results)
