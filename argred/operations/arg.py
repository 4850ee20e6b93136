"""The four arg functions: the best element of each row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import inf, prod
from operator import itemgetter
from typing import Any, Self

import loopy as lp
import numpy as np
from pymbolic import evaluate
from pymbolic.primitives import Variable

from argred.backends import OpenCLArray
from argred.backends.base import Backend
from argred.backends.cuda.arrays import CudaArray
from argred.backends.cuda.libraries import cuda_array
from argred.dtypes import element_type
from argred.errors import ArgumentError
from argred.inputs.description import DASK, DEVICE, HOST, Inputs
from argred.inputs.host import PIECE_BYTES, Box, has_masked
from argred.inputs.stores import HostArray
from argred.inputs.views import Shape, View, extent_of
from argred.operations.base import INDEX, Operation, T
from argred.operations.kernels import ReductionSpec, numbered
from argred.operations.reduce import plan_reduce
from argred.runtime.chunking import Arrays, ChunkLimits, Host
from argred.runtime.execution import run_on_device
from argred.runtime.plans import ArraySpec, Planner

_MERGE_ROWS = 1 << 17  # the most rows whose partial results are held at once
_SHORT_ROW, _MANY_ROWS = 64, 1 << 17  # for such results, to look through the indices would add much to a call
_ROW_WORK = 16  # for a result. An element takes as much as it has bytes

_as_scalar = itemgetter(())


class OutError(ArgumentError, TypeError):
    """An ``out`` of the wrong kind or dtype. NumPy raises ``TypeError`` for some of these."""


@dataclass(frozen=True)
class BestOfRows(Operation):
    """``argmin``, ``argmax``, ``nanargmin`` or ``nanargmax``."""

    keepdims: bool
    #: Is there a last result with a byte for each index, which says if that is -1? It is quicker to look through.
    marks: bool = field(default=False, kw_only=True)

    count = 1

    @classmethod
    def checked(
        cls, name: str, inputs: Inputs, axis: Any, out: Any, keepdims: Any, ties: str, return_value: Any, order: Any,
        allow_empty: Any = False,
    ) -> Self:  # fmt: skip
        fields = bool(return_value), bool(keepdims)
        self = cls.over(name, name, inputs, axis, ties, order, *fields, allow_empty=allow_empty)
        if out is not None and inputs.kind is not DASK:
            self._check_out(out, inputs)
        if inputs.kind is not DEVICE and not self.length and not allow_empty:
            raise ArgumentError(f"attempt to get {name} of an empty sequence: the shape is {self.shape}.")
        return self.with_marks(inputs) if out is None else self

    def with_marks(self, inputs: Inputs) -> Self:
        """This operation, with :attr:`marks` if they save time."""
        if self.checks_found and inputs.kind is HOST:
            has_short_rows = 0 < self.length <= _SHORT_ROW and prod(self.shape) >= _MANY_ROWS * self.length
            return replace(self, marks=True) if has_short_rows else self
        return self

    def _check_out(self, out: Any, inputs: Inputs) -> None:
        kind: Any
        kind, name = (OpenCLArray, "pyopencl.array.Array") if inputs.kind is DEVICE else (np.ndarray, "numpy.ndarray")
        if isinstance(inputs.arrays[0], CudaArray):
            kind, name, out = CudaArray, "CUDA array", cuda_array(out) or out
        if not isinstance(out, kind):
            raise OutError(f"out must be a {name}, like the input, not a {type(out).__name__}.")
        if out.shape != self.result_shape:
            raise ArgumentError(f"out has shape {out.shape}, but the result of {self.name} has {self.result_shape}.")
        if out.dtype.kind not in "iu" or not np.can_cast(out.dtype, INDEX) or np.iinfo(out.dtype).max < self.length - 1:
            raise OutError(f"out has dtype {out.dtype}, which cannot hold these indices as intp does. Use intp.")
        if out.size and any(stride == 0 and n > 1 for stride, n in zip(out.strides, out.shape, strict=True)):
            raise ArgumentError("out is a broadcast view, whose elements share memory.")
        if inputs.kind is DEVICE and any(_overlap(out, x) for x in inputs.arrays if isinstance(x, kind)):
            raise ArgumentError("out shares memory with the input. Pass another array.")
        if not (out.is_writable if kind is CudaArray else inputs.kind is DEVICE or out.flags.writeable):
            raise ArgumentError("out is read-only.")
        if has_masked(out) and out.hardmask:
            raise ArgumentError("out has a hard mask, which would keep indices out. Call its soften_mask first.")

    @property
    def lack(self) -> str:
        problem = f"A slice with only {self.spec.left_out} elements" if self.spec.masks else "All-NaN slice"
        return f"{problem} encountered: {self.name} has no candidate there"

    def by_result_axis(self, items: Sequence[T], row: T) -> tuple[T, ...]:
        return tuple(row if k in self.axes else x for k, x in enumerate(items) if self.keepdims or k not in self.axes)

    def list_results(self) -> list[ArraySpec]:
        return [*super().list_results(), *[(self.result_shape, np.dtype(bool))] * self.marks]

    def plan(self, planner: Planner, inputs: list[View], results: list[View]) -> None:
        def by_input_axis(view: View) -> View:
            strides = (stride for stride, length in zip(view.strides, view.shape, strict=True) if length != 1)
            is_kept = (k not in self.axes and length != 1 for k, length in enumerate(self.shape))
            return view._replace(strides=tuple(next(strides) if kept else 0 for kept in is_kept))

        inputs = [view.broadcast(self.shape) for view in inputs]
        results = list(map(by_input_axis, results))
        lacks = results.pop() if self.marks else None
        plan_reduce(planner, self.spec, inputs, self.axes, results, lacks)

    def run(self, backend: Backend, arrays: list[Any], given: Sequence[Any] = ()) -> list[Any]:
        if not isinstance(arrays[0], HostArray):
            return run_on_device(backend, self, arrays, given)
        if not given:
            return super().run(backend, arrays)
        # `out` has to stay untouched if the call fails.
        direct = [x for x in given if not self.checks_found and _can_take_indices(x, arrays)]
        index, *values = super().run(backend, arrays, [*direct, *[np.empty(*x) for x in self.results[len(direct) :]]])
        for out in given[len(direct) :]:
            out[...] = index
        return [given[0], *values]

    def delivered(self, results: Arrays) -> list[Any]:
        if not self.marks or results.pop().any():
            self.check_found(results[0])
        return results if results[0].ndim else list(map(_as_scalar, results))

    def limits(self, host: Host) -> ChunkLimits:
        work = sum([dtype.itemsize for dtype in self.spec.input_dtypes]) * (4 if self.spec.order else 1)
        size = host.work / (work + _ROW_WORK / max(self.length, 1))
        # A stored chunk whose rows are cut apart is read several times.
        merged = min(inf if host.reads_slices else _MERGE_ROWS, host.max_bytes / 64)
        return ChunkLimits(size, host.max_bytes / 8, merged, copied_bytes=PIECE_BYTES)

    def readable(self, host: Host, arrays: Arrays) -> Arrays:
        return [host.readable(x, "K") for x in arrays]  # the kernel is quick in any order of the axes

    def is_settled(self, partial: Arrays, box: Box) -> bool:
        spec, (index, value, *_) = self.spec, partial
        if spec.order or spec.has_times or spec.ties == "last" or index.size != 1 or value.dtype.names:
            return False
        first = np.ravel_multi_index([box[k].start for k in self.axes], [self.shape[k] for k in self.axes])
        rule = spec.comparator.is_unbeatable(Variable("x"), value.dtype)
        return bool(0 <= index.item() < first and evaluate(rule, {"x": value.item()}))

    def on_part(self, shape: Shape) -> Self:
        return replace(super().on_part(shape), marks=False)

    def finish(self, host: Host, partial: Arrays) -> Arrays:
        return [*partial[: 1 + len(self.spec.dtypes) * self.wants_values], partial[0] < 0] if self.marks else partial

    def merge(self, host: Host, partials: Sequence[Arrays]) -> Arrays:
        return merge_winners(host, self.spec, partials)

    @classmethod
    def example(cls, name: str, inputs: Inputs, axis: int | None, k: int) -> Self:
        return cls.checked(name, inputs, axis, None, False, "first", False, None)

    @property
    def tuning_key(self) -> tuple[str, str, str]:
        return "argmin", self.spec.dtypes[0].name, "strided" if self.is_strided else "contiguous"

    def planted(self, rng: np.random.Generator) -> tuple[Arrays, np.ndarray]:
        data, places = self.with_winners(rng, min(self.length, 2))
        return [data], places.take(0, self.result_axis)


def _can_take_indices(out: np.ndarray, inputs: Arrays) -> bool:
    is_plain = type(out) in (np.ndarray, np.memmap) and out.flags.c_contiguous and out.flags.aligned
    may_overlap = any(not isinstance(x, np.ndarray) or np.may_share_memory(out, x) for x in inputs)
    return is_plain and out.dtype == INDEX and not may_overlap


def _overlap(a: Any, b: Any) -> bool:
    if isinstance(a, CudaArray):
        return a.overlaps(b)
    if not a.size or not b.size or a.base_data is not b.base_data:
        return False
    lows, highs = zip(
        *(extent_of(x.offset, (*x.shape, x.dtype.itemsize), (*x.strides, 1)) for x in (a, b)), strict=True
    )
    return max(lows) < min(highs)


@dataclass(frozen=True)
class Merge:
    """Combines results for the same rows, stacked along the first axis, into the first of them."""

    spec: ReductionSpec
    results = ()

    def plan(self, planner: Planner, inputs: list[View], results: list[View]) -> None:
        count, *rows = results[0].shape
        arrays = dict(zip(("index", *numbered("value", len(self.spec.dtypes))), results, strict=True))
        planner.call(self, {"count": count, "n": prod(rows)}, arrays)

    def make(self, target: Any) -> lp.TranslationUnit:
        spec, values = self.spec, numbered("value", len(self.spec.dtypes))
        operand = f"where(index[k, i] >= 0, {spec.operand([f'{name}[k, i]' for name in values])})"
        reduction = f"reduce({spec.function}, k, {operand}, index[k, i], k)"
        text = [
            f"{spec.key_targets()}, <> at, <> source = {reduction}  {{id=read, dep=*}}",
            *(f"{name}[0, i] = {name}[source, i]  {{dep=*read, if=source > 0}}" for name in ("index", *values)),
        ]
        arrays = zip(("index", *values), (INDEX, *spec.dtypes), strict=True)
        args = [*(lp.GlobalArg(name, element_type(t).storage, shape="count, n") for name, t in arrays), ...]
        t_unit = spec.kernel("merge_", target, ["{[i]: 0 <= i < n}", "{[k]: 0 <= k < count}"], "\n".join(text), args)
        return lp.assume(t_unit, "count > 0")  # for the bounds check of loopy's main branch


def merge_winners(host: Host, spec: ReductionSpec, partials: Sequence[Arrays]) -> Arrays:
    """For each row, the best of several winners. Each of *partials* is their indices and their values."""
    stacks = [np.array(field) for field in zip(*partials, strict=True)]
    return [stack[0, ...].copy() for stack in host.run(Merge(spec._replace(masks=()).without_unit()), [], stacks)]
