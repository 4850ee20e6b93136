"""The arg functions on host data. What a device cannot address at once goes through it in chunks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
from pyopencl.array import Array

from argred.arrays.chunks import extent, gathered, has_masked, is_dense, is_plain, outermost, readable, slices
from argred.arrays.kernels import Mask, Merge, Reduce, ReductionSpec
from argred.arrays.layout import arrange, buffer_names
from argred.arrays.request import Request
from argred.errors import ArgumentError
from argred.runtime.memory import HostRunner, download, host_runner, span, underlying
from argred.runtime.pacing import launch_work
from argred.runtime.programs import machine_of
from argred.runtime.streaming import done_with

_COPY_BYTES = 1 << 22  # of a chunk that has to be converted
_MERGE_ROWS = 1 << 17  # the most rows whose results are held twice, while chunks of them are merged
_ROW_WORK = 16  # for a result. An element takes as much as it has bytes


def reduce_on_host(
    request: Request,
    operands: Sequence[np.ndarray],
    where: Any,
    out: Any,
    return_value: bool,
    queue: Any,
    wait_for: Sequence[Any],
) -> tuple[list[Any], Any]:
    inputs, masks = _inputs(request, operands, where)
    if out is not None:
        request.check_out(out, np.ndarray)
        if not out.flags.writeable:
            raise ArgumentError("out is read-only.")
        if isinstance(out, np.ma.MaskedArray) and out.hardmask and has_masked(out):
            raise ArgumentError("out has a hard mask, which would keep indices out. Call its soften_mask first.")
    if request.n_candidates == 0:
        raise ArgumentError(f"attempt to get {request.function} of an empty sequence: the shape is {request.shape}.")
    may_fail = bool(masks) or request.ranking.skips_nan
    # `out` has to stay untouched if the call fails.
    is_direct = (
        out is not None and not may_fail and out.dtype == np.intp and out.flags.c_contiguous and out.flags.aligned
    )
    is_direct = (
        is_direct and type(out) in (np.ndarray, np.memmap) and not any(np.may_share_memory(out, a) for a in inputs)
    )
    index = out if is_direct else np.empty(request.result_shape, np.intp)
    values = [np.empty(request.result_shape, dtype) for dtype in request.ranking.dtypes if return_value]
    if index.size:
        kept = tuple(1 if axis in request.axes else length for axis, length in enumerate(request.shape))
        outputs = [np.asarray(result).reshape(kept) for result in (index, *values)]
        _Chunks(request, masks, host_runner(queue, wait_for, inputs)).reduce(_Block(inputs, outputs, 0))
        if may_fail:
            check_found(request.function, bool(masks), index)
    if out is not None and not is_direct:
        out[...] = index
    return [value[()] for value in values], index[()] if out is None else out


def check_found(function: str, is_masked: bool, index: np.ndarray) -> None:
    if index.size and index.min() < 0:
        masked = f"A slice with only masked{' or NaN' * function.startswith('nan')} elements"
        raise ArgumentError(
            f"{masked if is_masked else 'All-NaN slice'} encountered: {function} has no candidate there."
        )


def reduce_part(
    request: Request, operands: Sequence[np.ndarray], where: Any, first: int, runner: HostRunner | None = None
) -> list[np.ndarray]:
    """The indices and the values for a part of a larger array, with all axes kept. -1 stands for no candidate.

    The indices start at *first*, and count by the request's steps.
    """
    inputs, masks = _inputs(request, operands, where)
    shape = tuple(1 if axis in request.axes else length for axis, length in enumerate(request.shape))
    results = [np.full(shape, -1, np.intp), *(np.zeros(shape, dtype) for dtype in request.ranking.dtypes)]
    if inputs[0].size:
        _Chunks(request, masks, runner or host_runner(None, (), inputs)).reduce(_Block(inputs, results, first))
    return results


def _inputs(request: Request, operands: Sequence[np.ndarray], where: Any) -> tuple[list[np.ndarray], tuple[Mask, ...]]:
    found = [(mask, True) for mask in map(np.ma.getmask, operands) if mask is not np.ma.nomask]
    if where is not None:
        where = download(where) if isinstance(where, Array) else np.asanyarray(where)
        request.check_mask(where)
        found.append((np.asarray(where), False))
        if has_masked(where):
            found.append((np.ma.getmask(where), True))
    masks = tuple(Mask(np.dtype(f"i{mask.itemsize}"), hides) for mask, hides in found)
    arrays = map(np.asarray, (*operands, *(mask.view(m.dtype) for (mask, _), m in zip(found, masks, strict=True))))
    return [a if a.shape == request.shape else np.broadcast_to(a, request.shape) for a in arrays], masks


class _Block(NamedTuple):
    """Views with an axis for each of the input's. *first* is the index of the block's first candidate."""

    inputs: list[np.ndarray]
    outputs: list[np.ndarray]
    first: int


@dataclass(frozen=True)
class _Chunks:
    request: Request
    masks: tuple[Mask, ...]
    runner: HostRunner

    def _needs_copy(self, view: np.ndarray) -> bool:
        if not is_plain(view):
            return True
        return not self.runner.in_place and span(view) > 4 * view.nbytes  # not worth uploading the gaps

    def reduce(self, block: _Block) -> None:
        (inputs, outputs, _), axes = block, self.request.axes
        queue, max_bytes, n_rows = self.runner.queue, self.runner.max_bytes, outputs[0].size
        work = sum([v.nbytes for v in inputs]) * (4 if self.request.ranking.order else 1) + _ROW_WORK * n_rows
        launches = work / launch_work(queue and machine_of(queue))
        if launches <= 1 and all(is_dense(v) and v.nbytes <= max_bytes for v in (*inputs, *outputs)):  # the usual call
            self._launch(block)
            done_with((*inputs, *outputs), inputs[0].size)
            return
        copied = list(map(self._needs_copy, inputs))
        loads = [
            max(v.nbytes / min(_COPY_BYTES, max_bytes / 2) * c, extent(v) / max_bytes)
            for v, c in zip(inputs, copied, strict=True)
        ] + [span(v) / max_bytes for v in outputs]
        pieces = max(loads)
        if max(launches, pieces) <= 1 or inputs[0].size == 1:
            pairs = zip(inputs, copied, strict=True)
            self._launch(
                block._replace(inputs=[gathered(v, "K") if c else readable(v, max_bytes, "K") for v, c in pairs])
            )
            done_with((*inputs, *outputs), inputs[0].size)
            return
        is_slow = launches > pieces
        largest = inputs[0] if is_slow else (*inputs, *outputs)[loads.index(pieces)]
        long_axes = [k for k, length in enumerate(largest.shape) if length > 1]
        axis, pieces = outermost(largest, long_axes, repeats_first=is_slow), max(launches, pieces)
        if axis in axes and n_rows > (most := min(_MERGE_ROWS, max_bytes / 32)):
            rows = [k for k, length in enumerate(outputs[0].shape) if length > 1]
            axis, pieces = outermost(largest, rows, repeats_first=is_slow), pieces if is_slow else n_rows / most
        if axis in axes:
            self._merge(block, self._cut(block, axis, pieces))
        else:
            for chunk in self._cut(block, axis, pieces):
                self.reduce(chunk)

    def _cut(self, block: _Block, axis: int, pieces: float) -> Iterator[_Block]:
        length = block.inputs[0].shape[axis]
        for along in slices(length, length / pieces):
            part, first = (*[slice(None)] * axis, along), block.first + along.start * self.request.steps[axis]
            outputs = block.outputs if axis in self.request.axes else [view[part] for view in block.outputs]
            yield _Block([view[part] for view in block.inputs], outputs, first)

    def _merge(self, block: _Block, chunks: Iterator[_Block]) -> None:
        """Reduce chunks of the same rows one after the other, and keep the winners."""
        request, shape = self.request, block.outputs[0].shape
        results = [np.empty((2, *shape), dtype) for dtype in (np.intp, *request.ranking.dtypes)]
        for position, chunk in enumerate(chunks):
            slot = min(position, 1)
            self.reduce(chunk._replace(outputs=[result[slot] for result in results]))
            if slot:
                merge_results(self.runner, request.ranking, results)
        for target, result in zip(block.outputs, results, strict=False):
            target[...] = result[0]

    def _launch(self, block: _Block) -> None:
        request, n_inputs = self.request, len(block.inputs)
        views = [*block.inputs, block.outputs[0], block.outputs[-1]]
        strides = [tuple(stride // view.itemsize for stride in view.strides) for view in views]
        strides[n_inputs:] = map(request.spread, strides[n_inputs:])
        layout = arrange(views[0].shape, request.axes, tuple(strides), request.steps)
        arrays, offsets = zip(*map(underlying, (*block.inputs, *block.outputs)), strict=True)
        sizes = layout.scalars([*offsets, 0][: n_inputs + 2], block.first, wants_value=len(block.outputs) > 1)
        names = buffer_names(n_inputs, len(request.ranking.dtypes))
        inputs, outputs = (
            dict(zip(names, arrays[:n_inputs], strict=False)),
            dict(zip_longest(names[n_inputs:], arrays[n_inputs:])),
        )
        self.runner.run(Reduce(request.ranking, self.masks, np.dtype(np.intp), layout.form), sizes, inputs, outputs)


def merge_results(runner: HostRunner, ranking: ReductionSpec, results: Sequence[np.ndarray]) -> None:
    """*results* are indices and then values, dense, and stacked along their first axis. The winners go to its start."""
    sizes = (("count", len(results[0])), ("n", results[0][0].size))
    runner.run(Merge(ranking), sizes, {}, dict(zip(buffer_names(0, len(results) - 1), results, strict=True)))
