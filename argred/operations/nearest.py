"""``nearest``: the nearest centres of each point, by a kernel that stores no distance matrix."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import loopy as lp
import numpy as np

from argred.backends.base import Backend
from argred.compat.names import parse
from argred.errors import ArgumentError
from argred.inputs.description import HOST, Inputs, on_host
from argred.inputs.host import Box, even_step
from argred.inputs.views import Shape, View
from argred.ir.expressions import Expr, cast, substitute
from argred.operations.arg import merge_winners
from argred.operations.base import INDEX, Operation, T, as_k, check_k
from argred.operations.centers import Preshuffled, Shuffle, blocks_for, centers_in, check_centers, check_matrix
from argred.operations.kernels import plain_kernel, strided_arguments
from argred.operations.rows import RowBatch
from argred.operations.topk import merge_best_k, merge_bytes, plan_best_k
from argred.passes.creation import make_kernel
from argred.runtime.chunking import Arrays, ChunkLimits, Host
from argred.runtime.plans import ArraySpec, Planner
from argred.runtime.programs import machine_of
from argred.runtime.replays import replay_for
from argred.schedules.blocking import block_size
from argred.schedules.pairs import MANY_ROWS
from argred.schedules.problem import Blocked
from argred.schedules.table import Machine, class_of_terms

#: The function, the operand in terms of x(k) and c(k), and the value that is reported.
#: Differences are taken first: expanding the square would cancel on data far from the origin.
METRICS = {
    "sqeuclidean": ("argmin", "sum(k, (x(k) - c(k))**2)", "best"),
    "euclidean": ("argmin", "sum(k, (x(k) - c(k))**2)", "sqrt(best)"),
    "manhattan": ("argmin", "sum(k, abs(x(k) - c(k)))", "best"),
    "cosine": ("argmin", "1 - sum(k, x(k)*c(k)) / (sqrt(sum(k1, x(k1)**2)) * sqrt(sum(k2, c(k2)**2)))", "best"),
    "dot": ("argmax", "sum(k, x(k)*c(k))", "best"),
}
_FIXED_DIMENSIONS = 16  # up to here a kernel is compiled for each number, and keeps its points in registers
_FEW_POINTS = 32  # a launch with fewer would wait for the centres to come from memory
_ENOUGH_POINTS = 1024  # for so many, it costs little to shuffle the centres once more
_ROW_PAIRS = 32  # the work for a point beyond that for its pairs, counted in those


@dataclass(frozen=True)
class _Search:
    """The kernel for the nearest centre, from which those for several start."""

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
        outputs = strided_arguments("index", INDEX, "n", unit=True, is_input=False)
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


@dataclass(frozen=True)
class _Distances:
    """Turns a vector of keys into the values that a search reports."""

    metric: str
    key_dtype: np.dtype
    dtype: np.dtype

    results = ()

    def plan(self, planner: Planner, inputs: list[View], results: list[View]) -> None:
        planner.call(self, {"n": inputs[0].shape[0]}, {"key": inputs[0], "value": results[0]})

    def make(self, target: Any) -> lp.TranslationUnit:
        args = [
            *strided_arguments("key", self.key_dtype, "n", unit=True),
            *strided_arguments("value", self.dtype, "n", unit=True, is_input=False),
            lp.ValueArg("n", np.int64),
        ]
        text = f"<> best = key[i]\nvalue[i] = {METRICS[self.metric][2]}"
        return plain_kernel("distances", target, "{[i]: 0 <= i < n}", text, args)


@cache
def _distance_dtype(*dtypes: np.dtype) -> np.dtype:
    """Sums of integers' squares soon outgrow float32, so two integer inputs get float64."""
    is_integer = all(dtype.kind != "f" for dtype in dtypes)
    return np.dtype(np.float64) if is_integer else np.result_type(np.float32, *dtypes)


@dataclass(frozen=True)
class Nearest(Operation):
    """The *k* nearest centres. A row is one point's distances, and the inputs are the points and the centres."""

    k: int
    metric: str
    dimensions: int
    key_dtype: np.dtype  # of the arithmetic
    # These two hold for the whole call, so that every chunk gets the same kernel, and with it the same rounding.
    wants_one: bool
    has_few_points: bool

    @classmethod
    def checked(cls, points: Any, centers: Any, k: Any, metric: Any, ties: str, return_value: Any) -> Self:
        if not isinstance(metric, str) or metric not in METRICS:
            raise ArgumentError(f"nearest: the metric {metric!r} is unknown. Use one of {', '.join(METRICS)}.")
        check_matrix("nearest", "points", points)
        check_centers("nearest", centers)
        (n, d), (m, other), k = points.shape, centers.shape, as_k("nearest", k)
        if d != other:
            raise ArgumentError(f"nearest: the points have {d} dimensions, and the centres {other}.")
        check_k("nearest", k, m, "the number of centres")
        dtype = _distance_dtype(points.dtype, centers.dtype)
        fields = (bool(return_value), k, metric, int(d), dtype, k == 1, bool(n < MANY_ROWS))
        return cls.over("nearest", METRICS[metric][0], Inputs(HOST, [], (n, m), (dtype,)), 1, ties, None, *fields)

    @property
    def count(self) -> int:
        return self.k

    def by_result_axis(self, items: Sequence[T], row: T) -> tuple[T, ...]:
        return (items[0],) if self.wants_one else (items[0], row)

    def _shuffle(self, machine: Machine) -> Shuffle:
        return Shuffle(self.shape[1:], self.dimensions, self.key_dtype, block_size(machine))

    def plan(self, planner: Planner, inputs: list[View], results: list[View]) -> None:
        (points, centers), m, d = inputs, self.shape[1], self.dimensions
        if len(centers.shape) == 2:
            shuffle = self._shuffle(planner.machine)
            matrix, centers = centers, planner.scratch(*shuffle.results[0], "the centres")
            shuffle.plan(planner, [matrix], [centers])
        fixed = d if d <= _FIXED_DIMENSIONS else None
        few = self.wants_one and self.has_few_points and not fixed and planner.machine.kind == "gpu"
        reported = self.spec.dtypes[0] if self.wants_values or not self.wants_one else None
        search = _Search(
            self.metric, self.spec.ties, points.dtype, d == 1 or points.strides[1] == 1, few, self.key_dtype, reported,
            fixed, centers.shape[2],
        )  # fmt: skip
        by_row, shared, sizes = {"points": points}, {"centers": centers}, {"m": m, "d": d}
        rows = RowBatch(search, (self.key_dtype,), ("n",), m, by_row, shared, sizes)
        if self.wants_one:
            rows.call(planner, search, {}, dict(zip(("index", "value"), results, strict=False)))
        else:
            plan_best_k(planner, rows, *results)

    def run(self, backend: Backend, arrays: list[Any], given: Sequence[Any] = ()) -> list[Any]:
        if self.metric == "cosine" and self.key_dtype != np.float64 and backend.has_doubles:
            # 1 - cos cancels for nearly parallel vectors.
            return replace(self, key_dtype=np.dtype(np.float64)).run(backend, arrays, given)
        points, centers = arrays
        on_device = not isinstance(points, np.ndarray)
        if isinstance(centers, Preshuffled):
            centers = blocks_for(backend, centers, self.key_dtype, on_device=on_device)
        if not on_device:
            points, centers = arrays = [np.asarray(points), np.asarray(on_host(centers))]
            may_be_cut = centers.ndim == 2 and points.size * self.k
            if (
                may_be_cut
                and not given
                and (replay := replay_for(backend, self, arrays))
                and (found := replay.run(arrays))
            ):
                return found
            tile = self.tile(Host(backend, arrays), arrays) if may_be_cut else None
            if tile and tile[1] == self.shape[1]:  # each chunk has all centres, so shuffle them only once
                centers = self._shuffle(machine_of(backend)).run(backend, centers, to_device=False)
        return super().run(backend, [points, centers], given)

    @property
    def n_elements(self) -> int:
        return self.shape[0] * self.dimensions

    def limits(self, host: Host) -> ChunkLimits:
        """The limits of a chunk, whose size counts the pairs of a point and a centre."""
        d, k, size = self.dimensions, self.k, self.key_dtype.itemsize
        pair = (3 + d) * size / 20 * (3 if self.metric == "cosine" else 1) * (1 if self.wants_one else 4)
        rows = host.max_bytes / max(8 * d, 32 * k * (k > 1))
        return ChunkLimits(host.work / pair, rows, host.max_bytes / merge_bytes(k, size), 4 * k)

    def tile(self, host: Host, arrays: Arrays) -> Shape | None:
        """A chunk has all centres, unless they are too many for the memory or for the fewest points of a launch."""
        (n, m), limits = self.shape, self.limits(host)
        room = host.max_bytes / (2 * self.dimensions)  # for a coordinate, which may be in a file and in a copy
        rows = min(n, limits.rows, room / arrays[0].itemsize)
        length = min(m, room / max(self.key_dtype.itemsize, arrays[1].itemsize))
        if (rows, length) == (n, m) and n * (m + _ROW_PAIRS) <= limits.size:
            return None
        if length < m or min(rows, _FEW_POINTS) * m > limits.size:
            rows = min(rows, limits.merged_rows)
            length = max(min(length, limits.size / min(rows, _ENOUGH_POINTS)), limits.least_length)
        length = m if length >= m else min(even_step(m, length, block_size(host.machine)), m)
        tile = even_step(n, min(rows, limits.size / (length + _ROW_PAIRS))), length
        return None if tile == self.shape else tile

    def cut(self, arrays: Arrays, box: Box) -> Arrays:
        return [arrays[0][box[0]], centers_in(arrays[1], box[1])]

    def on_part(self, shape: Shape) -> Self:
        """Parts compete by their keys, since the values that are reported round more."""
        function, operand, _ = METRICS[self.metric]
        plain = next(name for name, metric in METRICS.items() if metric == (function, operand, "best"))
        spec = self.spec._replace(dtypes=(self.key_dtype,))
        return replace(super().on_part(shape), spec=spec, metric=plain, k=min(self.k, shape[1]))

    def merge(self, host: Host, partials: Sequence[Arrays]) -> Arrays:
        if self.wants_one:
            return merge_winners(host, self.spec, partials)
        return merge_best_k(host, self.spec, partials, self.k, 1)

    def finish(self, host: Host, partial: Arrays) -> Arrays:
        index, keys = partial
        values = [np.empty(keys.shape, dtype) for dtype in self.spec.dtypes * self.wants_values]
        for value in values:
            host.run(_Distances(self.metric, keys.dtype, value.dtype), [keys.ravel()], [value.reshape(-1)])
        return [index, *values]

    @classmethod
    def example(cls, name: str, inputs: Inputs, axis: int | None, k: int) -> Self:
        """The shape gives the numbers of points, centres and dimensions."""
        if len(inputs.shape) != 3:
            raise ArgumentError("for nearest, the shape is points, centres and dimensions, as in 65536x1024x3.")
        (n, m, d), (dtype,) = inputs.shape, inputs.dtypes
        points, centers = (View.dense(None, dtype, (rows, d)) for rows in (n, m))
        return cls.checked(points, centers, k, "sqeuclidean", "first", False)

    def example_inputs(self, machine: Machine, dtype: np.dtype) -> list[ArraySpec]:
        """The centres are in blocks already, so that the plan is the search alone."""
        return [((self.shape[0], self.dimensions), dtype), *self._shuffle(machine).results]

    @property
    def tuning_key(self) -> tuple[str, str, str]:
        if not self.wants_one:
            return "topk", self.key_dtype.name, "contiguous"
        return "nearest", self.key_dtype.name, class_of_terms(min(self.dimensions, _FIXED_DIMENSIONS + 1))

    def planted(self, rng: np.random.Generator) -> tuple[Arrays, np.ndarray]:
        """Each point is one of the centres, and each of those stands at least k times, and most of them more."""
        n, m = self.shape
        distinct = rng.random((max(m // (self.k + 1), 1), self.dimensions)).astype(self.key_dtype)
        distinct[:, 0] = np.arange(len(distinct))
        chosen = rng.integers(0, len(distinct), n)
        centers = distinct[np.arange(m) % len(distinct)]
        return [distinct[chosen], centers], chosen[:, None] + np.arange(self.k) * len(distinct)

    def ragged(self) -> Self:
        return replace(self, shape=(37, 1001), k=min(self.k, 1001), has_few_points=MANY_ROWS > 37)
