"""``nearest``: the nearest centres of each point, by kernels that store no distance matrix."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from math import inf
from typing import Any, Self

import loopy as lp
import numpy as np

from argred.backends.base import Backend
from argred.compat.names import parse
from argred.dtypes import element_type
from argred.errors import ArgumentError
from argred.inputs.description import HOST, Inputs, on_host
from argred.inputs.host import Box, even_step
from argred.inputs.stores import HostArray, StoredArray
from argred.inputs.views import Shape, View
from argred.operations.arg import merge_winners
from argred.operations.base import Operation, T, as_k, check_k
from argred.operations.centers import (
    Preshuffled,
    Shuffle,
    blocks_for,
    centers_in,
    check_centers,
    check_matrix,
    flaw_of,
)
from argred.operations.gpu_search import plan_on_gpu
from argred.operations.gpu_ways import is_long, suits_tensor_cores
from argred.operations.kernels import plain_kernel, strided_arguments
from argred.operations.plain_search import FIXED_DIMENSIONS, METRICS, plan_plain
from argred.operations.rescaled_search import rescaled
from argred.operations.searches import FEW_CENTERS, Query, plan_search
from argred.operations.tensor_cores import REFUSALS, give_up_tensor_cores, may_use_tensor_cores
from argred.operations.topk import merge_best_k, merge_bytes
from argred.ordering import Comparator
from argred.orders import Order
from argred.runtime.chunking import Arrays, ChunkLimits, Host
from argred.runtime.plans import ArraySpec, Planner
from argred.runtime.programs import machine_of
from argred.runtime.replays import replay_for
from argred.schedules.blocking import block_size
from argred.schedules.neighbours.base import holding_dtype
from argred.schedules.neighbours.rescaling import root
from argred.schedules.pairs import MANY_ROWS
from argred.schedules.table import Machine, class_of_terms

_FLOAT64 = np.dtype(np.float64)
_FEW_POINTS = 256  # a launch with fewer would spend much of its time on reading the centres
_ENOUGH_POINTS = 1024  # for so many, it costs little to read the centres once more
_MANY_WINNERS = 8  # among the first points. They show that no centre wins for all, without a pass over the rest
_RESULT_WORK = 64  # for each of a point's results, and each level of a heap of them
_TWO_KEYS = Order(["major", "minor"], operands="major, minor")


@dataclass(frozen=True)
class _Distances:
    """Turns a vector of keys into the values that a search reports."""

    metric: str
    key_dtype: np.dtype
    dtype: np.dtype
    has_minor: bool  # do the minor keys of rescaling.py come too?

    results = ()

    def plan(self, planner: Planner, inputs: list[View], results: list[View]) -> None:
        planner.call(self, {"n": inputs[0].shape[0]}, {"key": inputs[0], "minor": inputs[-1], "value": results[0]})

    def make(self, target: Any) -> lp.TranslationUnit:
        args = [
            *strided_arguments("key", self.key_dtype, "n", unit=True),
            *strided_arguments("value", self.dtype, "n", unit=True, is_input=False),
            lp.ValueArg("n", np.int64),
        ]
        text: Any = f"<> best = key[i]\nvalue[i] = {METRICS[self.metric][2]}"
        if self.has_minor and self.metric == "euclidean":
            args += strided_arguments("minor", self.key_dtype, "n", unit=True)
            text = [lp.Assignment(parse("value[i]"), root(parse("key[i]"), parse("minor[i]")))]
        return plain_kernel("distances", target, "{[i]: 0 <= i < n}", text, args)


@cache
def _distance_dtype(*dtypes: np.dtype) -> np.dtype:
    """Sums of integers' squares soon outgrow float32, so two integer inputs get float64."""
    return holding_dtype(*dtypes) if any(element_type(dtype).has_nan for dtype in dtypes) else _FLOAT64


def _as_host_data(x: Any) -> Any:
    return x if isinstance(x, StoredArray) else np.asarray(on_host(x))


@dataclass(frozen=True)
class Nearest(Operation):
    """The *k* nearest centres. A row is one point's distances, and the inputs are the points and the centres."""

    k: int
    metric: str
    dimensions: int
    # These three hold for the whole call, so that every chunk is ranked with the same rounding.
    wants_one: bool
    has_few_points: bool
    has_few_centers: bool
    is_vector: bool  # does the only point come without an axis for the points?
    own_offset: int | None  # the centre ``i + own_offset`` is left out for the point ``i``
    is_wide: bool  # is an input float64, so that the exact form may overflow or underflow?
    key_dtype: np.dtype = _FLOAT64  # of the exact distances
    room: float = inf  # the bytes that copies of coordinates may take
    is_example: bool = False
    on_tensor_cores: bool = False

    @classmethod
    def checked(
        cls, points: Any, centers: Any, k: Any, metric: Any, ties: str, return_value: Any,
        *, exclude_self: Any = False, **gaps: Any,
    ) -> Self:  # fmt: skip
        if not isinstance(metric, str) or metric not in METRICS:
            raise ArgumentError(f"nearest: the metric {metric!r} is unknown. Use one of {', '.join(METRICS)}.")
        check_matrix("nearest", "points", points, or_vector=True)
        check_centers("nearest", centers)
        (n, d), (m, other), k = (1, *points.shape)[-2:], centers.shape, as_k("nearest", k)
        is_vector = len(points.shape) == 1
        if d != other:
            raise ArgumentError(f"nearest: the points have {d} dimensions, and the centres {other}.")
        if exclude_self and is_vector:
            raise ArgumentError("nearest: exclude_self needs a matrix of points, whose rows say which centre each is.")
        check_k("nearest", k, m - bool(exclude_self), "the number of " + "other " * bool(exclude_self) + "centres")
        distances = Inputs(HOST, [], (n, m), (_distance_dtype(points.dtype, centers.dtype),))
        fields = (
            bool(return_value),
            k,
            metric,
            int(d),
            k == 1,
            bool(n < MANY_ROWS),
            bool(m <= FEW_CENTERS),
            is_vector,
            0 if exclude_self else None,
            "float64" in (points.dtype.name, centers.dtype.name),
        )
        return cls.over("nearest", METRICS[metric][0], distances, 1, ties, None, *fields, **gaps)

    @property
    def count(self) -> int:
        return self.k

    @property
    def lack(self) -> str:
        return "nearest: too many of a point's distances are NaN, so a result has no candidate"

    def by_result_axis(self, items: Sequence[T], row: T) -> tuple[T, ...]:
        return (items[0], row)[self.is_vector : 2 - self.wants_one]

    def _shuffle(self, machine: Machine, dtype: np.dtype) -> Shuffle:
        return Shuffle(self.shape[1:], self.dimensions, dtype.newbyteorder("="), block_size(machine))

    def _plain_dtype(self, machine: Machine) -> np.dtype | None:
        """The arithmetic of the plain search, or *None* where the filter does better."""
        if self.is_example:  # the tuner times the kernels that its table steers
            return self.spec.dtypes[0]
        is_plain = machine.kind == "gpu" and self.own_offset is None
        return self.key_dtype if is_plain and is_long(machine, self.k, self.shape[1], self.dimensions) else None

    def plan(self, planner: Planner, inputs: list[View], results: list[View]) -> None:
        (points, centers), (n, m) = inputs, self.shape
        if centers.shape[2:] == (1,):  # blocks of one
            centers = centers._replace(shape=centers.shape[:2], strides=centers.strides[:2])
        if self.is_vector:
            points, *results = (x.broadcast((1, *x.shape)) for x in (points, *results))
        if self.wants_one:  # those of a chunk have an axis for k
            results = [x._replace(shape=(n,), strides=x.strides[:1]) for x in results]
        order = replace(Comparator.named(self.spec.function, self.spec.ties), largest=False)
        query = Query(self.metric, self.k, m, order, self.key_dtype, self.own_offset, self.room, self.on_tensor_cores)
        query, inputs = query._replace(has_few_centers=self.has_few_centers), [points, centers]
        if not self.is_wide or self.is_example or self.key_dtype != _FLOAT64:
            self._plan_search(planner, query, inputs, results)
            return
        lists = [x._replace(shape=(n, 1), strides=(*x.strides, 0)) if self.wants_one else x for x in results]
        with rescaled(planner, query, inputs, lists) as watched:
            self._plan_search(planner, watched, inputs, results[:2])

    def _plan_search(self, planner: Planner, query: Query, inputs: list[View], results: list[View]) -> None:
        n, dtype = self.shape[0], self._plain_dtype(planner.machine)
        if dtype is not None:
            plan_plain(planner, query._replace(key_dtype=dtype), self.spec, inputs, results, is_few=self.has_few_points)
            return
        index, *values = (x._replace(shape=(n, 1), strides=(*x.strides, 0)) if self.wants_one else x for x in results)
        plan = plan_on_gpu if planner.machine.kind == "gpu" else plan_search
        plan(planner, query, inputs, index, values[0] if values else None)

    def run(self, backend: Backend, arrays: list[Any], given: Sequence[Any] = ()) -> list[Any]:
        search = self if backend.has_doubles else replace(self, key_dtype=self.spec.dtypes[0])
        is_wanted = not self.is_example and suits_tensor_cores(
            self.metric, self.shape[0], self.shape[1], self.dimensions
        )
        if not (is_wanted and may_use_tensor_cores(backend, self.spec.dtypes[0], self.dimensions)):
            return search._run(backend, arrays, given)
        try:
            return replace(search, on_tensor_cores=True)._run(backend, arrays, given)
        except REFUSALS:
            results = search._run(backend, arrays, given)  # which raises again if the cause lies elsewhere
            give_up_tensor_cores(backend)
            return results

    def _run(self, backend: Backend, arrays: list[Any], given: Sequence[Any]) -> list[Any]:
        search, (points, centers) = self, arrays
        on_device = not isinstance(points, HostArray)
        if isinstance(centers, Preshuffled):
            is_plain = self._plain_dtype(machine_of(backend)) is not None
            centers = blocks_for(backend, centers, on_device=on_device, is_plain=is_plain)
        if on_device:
            centers = np.asarray(centers) if isinstance(centers, StoredArray) else centers
            return Operation.run(search, backend, [points, centers], given)
        points, centers = map(_as_host_data, (points, centers))
        if self.is_vector:
            search, points = replace(search, is_vector=False), np.asarray(points)[None]
        results = search._run_on_host(backend, [points, centers], given)
        self._warn_of_flaws(centers, results[0])
        return [x[0] for x in results] if self.is_vector else results

    def _run_on_host(self, backend: Backend, arrays: Arrays, given: Sequence[Any]) -> Arrays:
        replay = None if given else replay_for(backend, self, arrays)
        if replay and (results := replay.run(arrays)):
            return self.delivered(results)
        host, (points, centers) = Host(backend, arrays), arrays
        if centers.ndim == 2 and points.size * self.k and self._plain_dtype(host.machine) is not None:
            tile = self.tile(host, arrays)
            if tile and tile[1] == self.shape[1]:  # each chunk has all centres, so shuffle them only once
                centers = self._shuffle(host.machine, centers.dtype).run(backend, np.asarray(centers), to_device=False)
        within = replace(self, room=host.max_bytes)
        return self.delivered(host.run_in_chunks(within, [points, centers], given, self.n_elements))

    def _warn_of_flaws(self, centers: np.ndarray, index: np.ndarray) -> None:
        """A centre without distances wins for all points but those that have none either, which get one at an end."""
        if not index.size or self.spec.skips_nan:
            return
        best = index if self.wants_one else index[:, 0]
        if len(set(best[:64].tolist())) > _MANY_WINNERS:
            return
        ends = (best.min, best.max) if self.spec.ties == "last" else (best.max, best.min)
        for j in (int(end()) for end in ends[: 1 if self.own_offset is None else 2]):
            if flaw := flaw_of(centers, j, needs_length=self.metric == "cosine"):
                message = f"nearest: centre {j} {flaw}, so its {self.metric} value is NaN, which wins for every point."
                warnings.warn(f"{message} skipna=True leaves such centres out.", RuntimeWarning, stacklevel=5)
                return

    @property
    def n_elements(self) -> int:
        return self.shape[0] * self.dimensions

    @property
    def _pair_work(self) -> float:
        """The terms of the sum, and the ranking of its key."""
        return 3 + self.dimensions / 20

    def limits(self, host: Host) -> ChunkLimits:
        """The limits of a chunk, whose size counts the pairs of a point and a centre. The filter may spare none."""
        d, k = self.dimensions, self.k
        rows = host.max_bytes / max(8 * d, 48 * (k + 3))
        merged_rows = host.max_bytes / merge_bytes(k, self.key_dtype.itemsize)
        return ChunkLimits(host.work / self._pair_work, rows, merged_rows, 4 * k)

    def tile(self, host: Host, arrays: Arrays) -> Shape | None:
        """A chunk has all centres, unless they are too many for the memory or for the fewest points of a launch."""
        (n, m), limits = self.shape, self.limits(host)
        room = host.max_bytes / (2 * self.dimensions)  # for a coordinate, which may be in a file and in a copy
        rows = min(n, limits.rows, room / arrays[0].itemsize)
        length = min(m, room / arrays[1].itemsize, host.max_bytes / (2 * self.key_dtype.itemsize))  # a row of keys
        extra = _RESULT_WORK * self.k * self.k.bit_length() / self._pair_work  # for a point, counted in pairs
        whole = self.shape if host.reads_slices else None  # only a cut reads a stored array
        if (rows, length) == (n, m) and n * (m + extra) <= limits.size:
            return whole
        if length < m or min(rows, _FEW_POINTS) * m > limits.size:
            rows = min(rows, limits.merged_rows)
            length = max(min(length, limits.size / min(rows, _ENOUGH_POINTS)), limits.least_length)
        length = m if length >= m else min(even_step(m, length, block_size(host.machine)), m)
        tile = even_step(n, min(rows, limits.size / (length + extra))), length
        return whole if tile == self.shape else tile

    def cut(self, arrays: Arrays, box: Box) -> Arrays:
        parts = [arrays[0][box[0]], centers_in(arrays[1], box[1])]
        for name, whole, part in zip(("points", "centers"), arrays, parts, strict=True):
            if isinstance(whole, StoredArray):
                check_matrix("nearest", name, part)
        return parts

    def shifted_by(self, point: int, center: int = 0) -> Self:
        """The operation for the points and the centres from these on."""
        return self if self.own_offset is None else replace(self, own_offset=self.own_offset + point - center)

    def advance(self, host: Host, parts: Arrays, box: Box, carried: Any, results: Arrays) -> Any:
        return Operation.advance(self.shifted_by(box[0].start, box[1].start), host, parts, box, carried, results)

    @property
    def _metric_of_keys(self) -> str:
        return "sqeuclidean" if self.metric == "euclidean" else self.metric

    def on_part(self, shape: Shape) -> Self:
        """Parts compete by their keys, since the values that are reported round more."""
        spec = self.spec._replace(dtypes=(self.key_dtype,) * (1 + self.is_wide))
        return replace(super().on_part(shape), spec=spec, metric=self._metric_of_keys, k=min(self.k, shape[1]))

    def merge(self, host: Host, partials: Sequence[Arrays]) -> Arrays:
        has_minors = self.is_wide and any(partial[2].any() for partial in partials)
        spec = self.spec._replace(order=_TWO_KEYS) if has_minors else self.spec._replace(dtypes=(self.key_dtype,))
        partials = [partial[: 2 + has_minors] for partial in partials]
        best = merge_winners(host, spec, partials) if self.wants_one else merge_best_k(host, spec, partials, self.k, 1)
        if has_minors:  # under an order, an empty place gets 0
            best[1][best[0] < 0] = self.spec.blank(self.key_dtype)
        return [*best, np.zeros_like(best[1])] if self.is_wide and not has_minors else best

    def finish(self, host: Host, partial: Arrays) -> Arrays:
        index, *keys = partial
        values = [np.empty(index.shape, dtype) for dtype in self.spec.dtypes[: self.wants_values]]
        for value in values:
            job = _Distances(self.metric, self.key_dtype, value.dtype, self.is_wide)
            host.run(job, [key.ravel() for key in keys], [value.reshape(-1)])
        return [index, *values, *keys[1 : len(self.spec.dtypes)]]  # a part may have been cut into parts

    @classmethod
    def example(cls, name: str, inputs: Inputs, axis: int | None, k: int) -> Self:
        """The shape gives the numbers of points, centres and dimensions."""
        if len(inputs.shape) != 3:
            raise ArgumentError("for nearest, the shape is points, centres and dimensions, as in 65536x1024x3.")
        (n, m, d), (dtype,) = inputs.shape, inputs.dtypes
        points, centers = (View.dense(None, dtype, (rows, d)) for rows in (n, m))
        return replace(cls.checked(points, centers, k, "sqeuclidean", "first", False), is_example=True)

    def example_inputs(self, machine: Machine, dtype: np.dtype) -> list[ArraySpec]:
        """The centres are in blocks already, so that the plan is the search alone."""
        return [((self.shape[0], self.dimensions), dtype), *self._shuffle(machine, dtype).results]

    @property
    def tuning_key(self) -> tuple[str, str, str]:
        if not self.wants_one:
            return "topk", self.spec.dtypes[0].name, "contiguous"
        return "nearest", self.spec.dtypes[0].name, class_of_terms(min(self.dimensions, FIXED_DIMENSIONS + 1))

    def planted(self, rng: np.random.Generator) -> tuple[Arrays, np.ndarray]:
        """Each point is one of the centres, and each of those stands at least k times, and most of them more."""
        n, m = self.shape
        distinct = rng.random((max(m // (self.k + 1), 1), self.dimensions)).astype(self.spec.dtypes[0])
        distinct[:, 0] = np.arange(len(distinct))
        chosen = rng.integers(0, len(distinct), n)
        centers = distinct[np.arange(m) % len(distinct)]
        return [distinct[chosen], centers], chosen[:, None] + np.arange(self.k) * len(distinct)

    def ragged(self) -> Self:
        return replace(self, shape=(37, 1001), k=min(self.k, 1001), has_few_points=MANY_ROWS > 37)
