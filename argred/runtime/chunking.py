"""Take host data through a back end in chunks, which keep to the memory budget and let Ctrl-C through.

Work is an estimate, in nanoseconds of one core of a modest CPU. It decides where chunks end, and never a result.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import inf, prod
from typing import Any, NamedTuple, Protocol

import numpy as np

from argred.backends.base import Backend, NoDoublesError
from argred.backends.c.compiler import NoHalvesError
from argred.inputs.blocks import result_arrays
from argred.inputs.budget import budget_for, drop_pages, report_progress
from argred.inputs.host import (
    Box,
    aligned_empty,
    boxes,
    dense_copy,
    footprint,
    is_addressable,
    shape_of,
    shrunk,
    span,
)
from argred.inputs.stores import HostArray, StoredArray
from argred.inputs.views import Shape
from argred.runtime.devices import backend_with_doubles, backend_with_halves
from argred.runtime.execution import run_on_host
from argred.runtime.plans import Job
from argred.runtime.programs import machine_of
from argred.runtime.slicing import slice_shape
from argred.schedules.table import Machine

CORE_WORK = 1 << 28
_GPU_UNIT = 8  # the cores that one compute unit of a GPU is worth
_UPLOAD_BYTES = 1 << 28
_SLICE_COPIES = 4

Arrays = list[np.ndarray]


def launch_work(machine: Machine) -> float:
    """The work that a call on host data may launch at once. Python sees Ctrl-C only when that is done."""
    return CORE_WORK * machine.units * (_GPU_UNIT if machine.kind == "gpu" else 1)


class ChunkedJob(Job, Protocol):
    """A job that can be done box by box. Each box of *shape* adds to the results of the rows that it lies in."""

    @property
    def shape(self) -> Shape: ...

    @property
    def axes(self) -> tuple[int, ...]:
        """The axes along a row."""

    def tile(self, host: Host, arrays: Arrays) -> Shape | None:
        """The shape of a box, or *None* if one plan can do it all."""

    def cut(self, arrays: Arrays, box: Box) -> Arrays:
        """The parts of the inputs that a box needs."""

    def readable(self, host: Host, arrays: Arrays) -> Arrays:
        """The inputs, or copies of those that the plan cannot take as they are."""

    def advance(self, host: Host, parts: Arrays, box: Box, carried: Any, results: Arrays) -> Any:
        """Do one box. What it returns is *carried* to the next box of the same rows. Their first box gets *None*."""


class ChunkLimits(NamedTuple):
    """What an operation allows in one chunk."""

    size: float  # elements
    rows: float = inf
    merged_rows: float = inf  # rows, if the chunk holds only a part of each
    least_length: int = 1  # of such a part
    copied_bytes: float = inf  # of an input that has to be copied


class Host:
    """A back end, and the bounds on a chunk of the host arrays *arrays*."""

    def __init__(self, backend: Backend, arrays: Sequence[Any] = ()) -> None:
        self.backend, self.machine = backend, machine_of(backend)
        self.budget, self.work = budget_for(arrays), launch_work(self.machine)
        self.reads_slices = any(isinstance(x, StoredArray) for x in arrays)
        #: The most that one array of a chunk may span.
        self.max_bytes = min(
            self.budget, backend.state.max_bytes, inf if backend.state.shares_memory else _UPLOAD_BYTES
        )

    def _needs_copy(self, view: np.ndarray) -> bool:
        """Is a view out of a kernel's reach, or has it gaps that are not worth an upload?"""
        has_few_gaps = self.backend.state.shares_memory or view.flags.forc or span(view) <= 4 * view.nbytes
        return not (has_few_gaps and is_addressable(view))

    def readable(self, view: np.ndarray, order: str = "C") -> np.ndarray:
        """*view* if a kernel can read it within the bounds, else a copy of its distinct elements."""
        if not self._needs_copy(view) and (view.flags.forc or span(view) <= max(self.max_bytes, view.nbytes)):
            return view
        if 0 not in view.strides:
            return dense_copy(view, order)
        distinct = view[tuple(slice(None if stride else 1) for stride in view.strides)]
        return np.broadcast_to(dense_copy(distinct, order), view.shape)

    def tile(self, arrays: Arrays, shape: Shape, axes: tuple[int, ...], limits: ChunkLimits) -> Shape | None:
        """A box for *arrays*, which broadcast to *shape*. It follows their strides, so it may cut rows in any way."""
        if StoredArray in map(type, arrays):
            return self._slice(arrays, shape, axes, limits)
        length, size = prod([shape[k] for k in axes]), limits.size
        for x in filter(self._needs_copy, arrays):
            size = min(size, min(limits.copied_bytes, self.max_bytes / 2) / x.itemsize if x.size > 1 else inf)
        if prod(shape) <= max(min(size, limits.rows * length), 1) and max(map(footprint, arrays)) <= self.max_bytes:
            return None
        views, kept = [np.broadcast_to(x, shape) for x in arrays], [k for k in range(len(shape)) if k not in axes]
        # As many rows as may be, then as many as fit whole, and at last those whose parts can be merged.
        for rows in (inf, max(size / length, limits.merged_rows), limits.merged_rows):
            whole_rows = shrunk(views, shape, kept, inf, min(rows, limits.rows) * length)
            tile = shrunk(views, whole_rows, range(len(shape)), self.max_bytes, size)
            if (part := prod(tile[k] for k in axes)) == length:
                return tile
        if part < (least := min(limits.least_length, length)):  # copy longer pieces of fewer rows
            whole_rows = shrunk(views, whole_rows, kept, inf, size / least * length)
            tile = shrunk(views, whole_rows, axes, inf, max(size, least * prod(whole_rows[k] for k in kept)))
        return tile

    def _slice(self, arrays: Sequence[HostArray], shape: Shape, axes: tuple[int, ...], limits: ChunkLimits) -> Shape:
        """A box that follows the chunks of the largest stored array. While it is read, there are several copies."""
        x = max((x for x in arrays if isinstance(x, StoredArray)), key=lambda x: x.size * x.itemsize)
        grain, length = (1,) * (len(shape) - len(x.shape)) + x.grain, prod([shape[k] for k in axes])
        room, chunk = self.max_bytes / max(other.itemsize for other in arrays), prod(map(min, grain, shape))
        size = min(limits.size, max(room / _SLICE_COPIES, chunk) if chunk <= room else room / 2)

        def rows(part: int) -> float:
            return limits.rows if part == length else min(limits.rows, limits.merged_rows)

        return slice_shape(shape, grain, axes, size, rows, min(limits.least_length, length))

    def run(self, job: Job, arrays: Sequence[np.ndarray], targets: Sequence[np.ndarray] = ()) -> Arrays:
        """Run one plan on readable arrays, and return its results. Those may go to *targets* with any strides."""
        dense = [x if x.flags.c_contiguous else aligned_empty(x.shape, x.dtype) for x in targets]
        try:
            results = run_on_host(self.backend, job, arrays, dense)
        except NoDoublesError:
            results = run_on_host(backend_with_doubles(), job, arrays, dense)
        except NoHalvesError as error:
            results = run_on_host(backend_with_halves(error), job, arrays, dense)
        for target, result in zip(targets, results, strict=False):
            if target is not result:
                target[...] = result
        return results

    def run_in_chunks(self, job: ChunkedJob, arrays: Arrays, results: Sequence[Any] = (), progress: int = 0) -> Arrays:
        """Run *job* on any arrays, and return its results. The reports of progress add up to *progress*."""
        if not results:  # under a budget, keep no spare memory
            results = result_arrays(job.results) if self.budget == inf else [aligned_empty(*x) for x in job.results]
        results = list(results)
        if not results[0].size or (tile := job.tile(self, arrays)) is None:
            if results[0].size:
                self.run(job, job.readable(self, arrays), results)
            drop_pages((*arrays, *results))
            report_progress(progress)
            return results
        size, done, carried = max(prod(job.shape), 1), 0, None
        for box in boxes(job.shape, tile, job.axes):
            parts = job.cut(arrays, box)
            carried = job.advance(self, parts, box, carried if any(box[k].start for k in job.axes) else None, results)
            drop_pages((*parts, *results))
            del parts  # before the next are read
            before, done = done, done + prod(shape_of(box))
            report_progress(done * progress // size - before * progress // size)
        return results
