"""``segment_argmin`` and ``segment_argmax``: the best element of each segment of a vector."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any, Self

import numpy as np

from argred.backends.base import Backend
from argred.errors import ArgumentError, DtypeError
from argred.inputs.budget import drop_pages
from argred.inputs.description import Inputs, on_host
from argred.inputs.host import Box, footprint, has_masked, pieces
from argred.inputs.stores import HostArray
from argred.inputs.views import Shape, View
from argred.operations.arg import merge_winners
from argred.operations.base import INDEX, Operation, shifted
from argred.operations.kernels import key_dtypes
from argred.operations.rows import RowBatch, take_values
from argred.runtime.chunking import Arrays, ChunkLimits, Host
from argred.runtime.plans import ArraySpec, Planner
from argred.schedules.family.segments import Segments
from argred.schedules.table import Machine

_SEGMENT_BYTES = 32  # for the copies of its offset
_SEGMENT_WORK = 16  # besides that for its elements, each of which takes as much as it has bytes
_MANY_SEGMENTS = 1 << 14  # for which short ones are worth a kernel of their own


@dataclass(frozen=True)
class BestOfSegments(Operation):
    """The best element of each segment of one row. The offsets are the last input, after the masks."""

    n_segments: int

    @classmethod
    def checked(
        cls, name: str, inputs: Inputs, offsets: Any, return_value: Any, ties: str, order: Any, **gaps: Any
    ) -> Self:
        function, count = name.removeprefix("segment_"), int(offsets.size) - 1
        self = cls.over(name, function, inputs, None, ties, order, bool(return_value), count, **gaps)
        if len(self.shape) != 1:
            raise ArgumentError(f"{name}: the data has shape {self.shape}. Give a vector.")
        if len(offsets.shape) != 1 or count < 0:
            raise ArgumentError(
                f"{name}: offsets has shape {offsets.shape}. Give a vector with one entry more than there are segments."
            )
        if offsets.dtype.kind not in "iu":
            raise DtypeError(f"{name}: offsets has dtype {offsets.dtype}. Use an integer type.")
        if has_masked(offsets):
            raise ArgumentError(f"{name}: offsets has masked entries.")
        return self

    def _check_offsets(self, offsets: np.ndarray) -> None:
        earlier, later = offsets[:-1], offsets[1:]
        for box in pieces(earlier, later):
            if (falls := later[box] < earlier[box]).any():
                k = int(np.flatnonzero(falls)[0]) + (0 if box is ... else box[0].start)
                raise ArgumentError(f"{self.name}: offsets decrease from {earlier[k]} to {later[k]}, at entry {k + 1}.")
        if offsets[0] < 0 or offsets[-1] > self.length:
            raise ArgumentError(
                f"{self.name}: offsets run from {offsets[0]} to {offsets[-1]}, but the data has {self.length} elements."
            )

    def check_found(self, index: np.ndarray) -> None:
        """An empty segment has no candidate, and that is no mistake. :meth:`run` checks the others."""

    @property
    def count(self) -> int:
        return self.n_segments

    def plan(self, planner: Planner, inputs: list[View], results: list[View]) -> None:
        *inputs, offsets = inputs
        # Without elements a kernel still reads one, and does not use it.
        inputs = [x if self.length else View(None, x.dtype, (), ()) for x in inputs]
        inputs = [view.broadcast((1, max(self.length, 1))) for view in inputs]
        rows = RowBatch.of(self.spec, inputs)
        rows = rows._replace(sizes={**rows.sizes, "n_offsets": offsets.shape[0]})
        config, mean = rows.config(planner.machine, "segment_argmin"), self.length // max(self.n_segments, 1)
        if not config.is_gpu and self.n_segments >= _MANY_SEGMENTS and mean < 32:  # a vector must fit into a segment
            config = config._replace(
                tuning=replace(config.tuning, lanes=min(config.tuning.lanes, 8 if mean >= 8 else 4))
            )
        kernel = Segments(rows.source, config, offsets.dtype)
        sizes = kernel.plan(self.length, offsets.shape[0], planner.machine.units)
        scratch = planner.scratch((sizes["scratch_length"],), INDEX)
        rows.call(planner, kernel, sizes, {"offsets": offsets, "index": results[0], "scratch": scratch})
        index, *values = (view.broadcast((1, self.n_segments)) for view in results)
        take_values(planner, self.spec, inputs, index, values)

    def run(self, backend: Backend, arrays: list[Any], given: Sequence[Any] = ()) -> list[Any]:
        *elements, offsets = arrays
        if not isinstance(elements[0], HostArray):
            if isinstance(offsets, np.ndarray):
                self._check_offsets(offsets)
            return super().run(backend, arrays, given)
        offsets = np.asarray(on_host(offsets))
        index, *values = super().run(backend, [*elements, offsets], given)
        # Wrong offsets give -1 everywhere, so right ones seldom need the slower look on the host.
        if not (index.size and (index[0] >= 0 or index[index.size // 2] >= 0 or index[-1] >= 0)):
            self._check_offsets(offsets)
        for box in pieces(index, offsets[1:]) if self.checks_found and index.size and index.min() < 0 else ():
            super().check_found(index[box][offsets[:-1][box] < offsets[1:][box]])
        return [index, *values]

    def limits(self, host: Host) -> ChunkLimits:
        """The limits of a chunk. Their rows count the segments of one launch."""
        size = sum([dtype.itemsize for dtype in self.spec.input_dtypes])
        most = min(host.max_bytes / 2, host.work / (4 if self.spec.order else 1)) / size
        return ChunkLimits(most, min(host.max_bytes / _SEGMENT_BYTES, host.work / _SEGMENT_WORK))

    def tile(self, host: Host, arrays: Arrays) -> Shape | None:
        limits = self.limits(host)
        tile = host.tile(arrays[:-1], self.shape, self.axes, limits)
        has_few_offsets = self.n_segments <= limits.rows and footprint(arrays[-1]) <= host.max_bytes
        return tile if has_few_offsets or not self.length else tile or self.shape

    def cut(self, arrays: Arrays, box: Box) -> Arrays:
        return [*super().cut(arrays[:-1], box), arrays[-1]]

    def advance(self, host: Host, parts: Arrays, box: Box, carried: Any, results: Arrays) -> Any:
        """Do the segments that start in the box. The partial result of one that goes on past its end is carried."""
        *elements, offsets = parts
        start, stop, step = box[0].start, box[0].stop, max(int(self.limits(host).rows), 1)
        if not start:
            self._check_offsets(offsets)
        first, last = (bisect_left(offsets, place, 0, self.n_segments) for place in (start, stop))
        first, last = first - (carried is not None), self.n_segments if stop == self.length else last
        for low in range(first, last, step):
            high = min(low + step, last)
            origin, end = max(int(offsets[low]), start), min(int(offsets[high]), stop)
            bounds = np.subtract(offsets[low : high + 1], origin, dtype=INDEX, casting="unsafe")
            bounds[0], bounds[-1] = 0, end - origin  # the first and the last segment may reach out of the box
            chunk = replace(self, shape=(end - origin,), n_segments=high - low)
            inputs = [*(x[origin - start : end - start] for x in elements), bounds]
            shifted(host.run(chunk, chunk.readable(host, inputs), [x[low:high] for x in results])[0], origin)
            drop_pages([offsets[low : high + 1]])

        def partial(segment: int) -> Arrays:
            index = results[0][[segment]]
            places = np.maximum(index - start, 0)
            return [index, *(x[places].astype(dtype) for x, dtype in zip(elements, self.spec.dtypes, strict=False))]

        if carried is not None and (carried := merge_winners(host, self.spec, [carried, partial(first)]))[0] >= 0:
            for result, value in zip(results, carried, strict=False):
                result[first] = value[0]
        if first == last or offsets[last] <= stop:
            return None
        return carried if carried is not None and last == first + 1 else partial(last - 1)

    @classmethod
    def example(cls, name: str, inputs: Inputs, axis: int | None, k: int) -> Self:
        """All elements of the shape, in *k* segments."""
        vector = inputs._replace(shape=(prod(inputs.shape),))
        return cls.over(name, name.removeprefix("segment_"), vector, None, "first", None, False, k)

    def example_inputs(self, machine: Machine, dtype: np.dtype) -> list[ArraySpec]:
        return [(self.shape, dtype), ((self.n_segments + 1,), INDEX)]

    @property
    def tuning_key(self) -> tuple[str, str, str]:
        return "segment_argmin", key_dtypes(self.spec)[0].name, "contiguous"

    def planted(self, rng: np.random.Generator) -> tuple[Arrays, np.ndarray]:
        count = min(self.n_segments, self.length)  # any further segments are empty
        data, places = self.with_winners(rng, count, noise=100)
        offsets = np.minimum(np.arange(self.n_segments + 1), count) * self.length // count
        return [data, offsets], np.pad(places, (0, self.n_segments - count), constant_values=-1)

    def ragged(self) -> Self:
        return replace(self, shape=(37 * 1001,), n_segments=999)
