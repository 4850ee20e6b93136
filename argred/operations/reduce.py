"""The kernel that reduces any strided views. They come down to a few forms, so a new size needs no new kernel."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf, prod
from typing import Any

import loopy as lp
import numpy as np
import pymbolic.primitives as p

from argred.dtypes import element_type
from argred.inputs.views import Dimension, View, dense_strides, merge_dimensions
from argred.operations.kernels import ReductionSpec, key_dtypes, numbered, strided_arguments
from argred.orders import key_count
from argred.runtime.plans import Planner
from argred.schedules.gpu_paths import GpuPath, Strides, choose_gpu_path
from argred.schedules.paths import Arrangement, Path, choose_path, registers_of
from argred.schedules.stages import NestShape
from argred.schedules.table import Machine

# When a row that is a long matrix is quicker to reduce column by column:
_NARROW_BYTES = 512, 1 << 14  # the longest run in memory, of a single row and of several that take turns
_MANY_RUNS, _RUNS_IN_ROW = 1 << 13, 64  # the fewest runs in all, and in a row
_MOST_COLUMNS = 1 << 18  # of all rows, whose winners one core goes through


@dataclass(frozen=True)
class Reduce:
    """The recipe for one form. Its dimensions are the rows and then the reduced ones. ``wants_value`` stores values."""

    spec: ReductionSpec
    index_dtype: np.dtype
    n_rows: int
    n_reduced: int
    innermost: int  # the dimension with the smallest step in memory
    unit: tuple[bool, ...]  # for each input, whether that step is one element
    still: tuple[bool, ...]  # and whether it is 0, as in a mask that is broadcast
    backwards: int | None  # a reduced dimension whose indices fall as the addresses rise
    path: Path | GpuPath | None = None
    unit_results: bool = False  # the kernel may take for granted that the last rows' results are neighbours
    pitch: int = 0  # and, unless this is 0, that all inputs have this step between those rows
    shared: tuple[str, ...] = ()  # the inputs for which that step is 0
    marks: bool = False  # it stores into ``lacks``, which lies as ``index`` does, whether a row has no candidate
    masks_nat: bool = False  # that takes longer, but a skipped NaT is then out of the way at both ends

    @property
    def suits_any_cores(self) -> bool:
        return self.path is not None

    def make(self, target: Any) -> lp.TranslationUnit:
        spec, rows, every = self.spec, range(self.n_rows), range(self.n_rows + self.n_reduced)
        reduced, by_distance = every[self.n_rows :], sorted(every, key=lambda k: k == self.innermost)

        def array(name: str, like: str, dtype: np.dtype, dimensions: Any, unit: bool, **options: Any) -> Any:
            strides: list[Any] = [p.Variable(f"{like}_stride{k}") for k in dimensions]
            if unit:
                strides[-1] = 1
            if like in inputs and self.path == Path("columns"):  # which asks for one pitch
                strides[-2] = p.Variable(f"a_stride{dimensions[-2]}")
            if like in self.shared or (like in inputs and self.pitch):
                strides[self.n_rows - 1] = 0 if like in self.shared else self.pitch
            shape, offset = tuple(p.Variable(f"n{k}") for k in dimensions), p.Variable(f"{like}_start")
            stored = element_type(dtype).storage
            return lp.GlobalArg(name, stored, shape=shape, strides=tuple(strides), offset=offset, **options)

        def turned(k: int, index: str) -> str:
            return f"n{k} - 1 - {index}" if k == self.backwards else index

        here, row = (",".join(f"i{k}" for k in dimensions) for dimensions in (by_distance, rows))
        inputs, values = numbered("a", len(self.unit)), numbered("value", len(spec.dtypes))
        arrays = [array(a, a, t, by_distance, u) for a, t, u in zip(inputs, spec.input_dtypes, self.unit, strict=True)]
        arrays.append(array("index", "index", self.index_dtype, rows, self.unit_results, is_input=False))
        arrays += [
            array(v, "value", t, rows, self.unit_results, is_input=False)
            for v, t in zip(values, spec.dtypes, strict=True)
        ]
        start = ",".join([*(f"i{k}" for k in by_distance[:-1]), "0"])
        elements = [f"{name}[{start if still else here}]" for name, still in zip(inputs, self.still, strict=True)]
        operand = spec.operand(elements, masks_nat=self.masks_nat)
        indices = ", ".join(turned(k, f"i{k}") for k in reduced)
        inames, targets = (", ".join(f"{prefix}{k}" for k in reduced) for prefix in ("i", "<> at"))
        # The last of the reduced dimensions counts by ones.
        count = " + ".join([*(f"at{k}*count_stride{k}" for k in reduced[:-1]), f"at{reduced[-1]}"])
        is_empty = f"at{reduced[0]} < 0"
        if spec.has_times and spec.skips_nan and not spec.order:
            is_empty += f" or {spec.is_nat('best')}"
        winner = ",".join(turned(k, f"at{k}") if k in reduced else f"i{k}" for k in by_distance)
        stores = [f"value[{row}] = {spec.value('best', f'at{reduced[0]}')} {{if=wants_value}}"]
        if spec.order:  # loopy finds no type for a choice between a number and a bfloat16
            stores = [
                f"{value}[{row}] = {element} {{if=wants_value and at{reduced[0]} {sign} 0, nosync=*}}"
                for value, name, dtype in zip(values, inputs, spec.dtypes, strict=False)
                for element, sign in ((spec.filler(dtype), "<"), (f"{name}[{winner}]", ">="))
            ]
        if self.marks:
            arrays.append(array("lacks", "index", np.dtype(np.int8), rows, self.unit_results, is_input=False))
            stores.append(f"lacks[{row}] = 1 if {is_empty} else 0")
        text = [
            f"for {row}",
            f"{spec.key_targets()}, {targets} = reduce({spec.function}, [{inames}], {operand}, {indices})",
            f"index[{row}] = -1 if {is_empty} else {count}",
            *stores,
            "end",
        ]
        scalars = [f"n{k}" for k in every] + [f"count_stride{k}" for k in reduced[:-1]] + ["wants_value"]
        for arg in arrays:
            scalars += [v.name for v in (*(t.stride for t in arg.dim_tags), arg.offset) if isinstance(v, p.Variable)]
        args = [*arrays, *(lp.ValueArg(name, np.int64) for name in dict.fromkeys(scalars))]
        t_unit = spec.kernel("", target, [f"{{[i{k}]: 0 <= i{k} < n{k}}}" for k in every], "\n".join(text), args)
        return t_unit.with_kernel(t_unit.default_entrypoint.tagged(self.path)) if self.path else t_unit


@dataclass(frozen=True)
class _BestColumn:
    """Each row's winner among those of *n* columns. An index grows by ``down`` in a column, and ``across`` with it."""

    spec: ReductionSpec
    index_dtype: np.dtype

    def make(self, target: Any) -> lp.TranslationUnit:
        (dtype,) = self.spec.dtypes
        args = [
            lp.GlobalArg("at", np.int64, shape="rows, n"),
            lp.GlobalArg("top", element_type(dtype).storage, shape="rows, n"),
            *strided_arguments("index", self.index_dtype, "rows", is_input=False),
            *strided_arguments("value", dtype, "rows", is_input=False),
            lp.ValueArg("rows, n, down, across, wants_value", np.int64),
        ]
        operand = f"where(at[r, c] >= 0, {self.spec.operand(['top[r, c]'])})"
        text = f"""
        for group, r
            <> best, <> place = reduce({self.spec.function}, c, {operand}, at[r, c]*down + c*across)
            index[r] = place
            value[r] = {self.spec.value("best", "place")}  {{if=wants_value}}
        end
        """
        domains = ["{[group]: 0 <= group < 1}", "{[r]: 0 <= r < rows}", "{[c]: 0 <= c < n}"]
        return lp.tag_inames(self.spec.kernel("best_column_", target, domains, text, args), {"group": "g.0"})


def plan_reduce(
    planner: Planner, spec: ReductionSpec, inputs: Sequence[View], axes: Sequence[int], results: Sequence[View],
    lacks: View | None = None, load: float = 0,
) -> None:  # fmt: skip
    """Reduce *inputs* of one shape along *axes*. The *results* have a stride for each axis, which is 0 along those.

    *lacks* has the start and the strides of the indices. It gets a byte for each, which is 1 if that is -1.
    *load* is as in :meth:`Planner.call`.
    """
    spec, shape, (index, *values) = spec.without_unit(), inputs[0].shape, results
    stored = values or [index.untouched()] * len(spec.dtypes)
    views = {**spec.named(inputs), "index": index, **dict(zip(numbered("value", len(stored)), stored, strict=True))}
    # After the strides of the views comes the step of the resulting index.
    strides = [*(view.strides for view in views.values()), dense_strides(shape, axes)]
    dimensions = [Dimension(*pair) for pair in zip(shape, zip(*strides, strict=True), strict=True)]
    reduced = merge_dimensions(dimensions[k] for k in axes) if 0 not in shape else []
    rows = merge_dimensions(sorted((d for k, d in enumerate(dimensions) if k not in axes), key=_step, reverse=True))
    filler = Dimension(1, (1,) * len(strides))
    if len(rows) < 2 and not lacks and _is_narrow(planner.machine, spec, (row := (rows or [filler])[0]), reduced):
        _plan_by_columns(planner, spec, inputs, row, reduced, [views["index"], views["value"]], bool(values))
        return
    in_rows = bool(rows and reduced) and _nearness(rows[-1]) < min(map(_nearness, reduced))
    rows, reduced = (
        [filler] * (1 + in_rows - len(rows)) + rows,
        reduced or [filler._replace(length=int(0 not in shape))],
    )
    every = [*rows, *reduced]
    innermost = len(rows) - 1 if in_rows else len(rows) + reduced.index(min(reversed(reduced), key=_step))

    # A kernel goes up through memory. A CPU may read across the rows of a narrow matrix, so there that holds for both.
    is_cpu = planner.machine.kind == "cpu"
    turned = [d for d in (innermost, *[len(every) - 1] * (is_cpu and in_rows)) if every[d].strides[0] < 0]
    shifts = [sum(every[d].strides[k] * (every[d].length - 1) for d in turned) for k in range(len(views))]
    for d in turned:
        length, steps = every[d]
        every[d] = Dimension(length, (*(-step for step in steps[:-1]), steps[-1]))
    for k, (name, view) in enumerate(views.items()):
        own, start = every if k < len(inputs) else every[: len(rows)], view.start + shifts[k]
        views[name] = View(
            view.buffer, view.dtype, tuple(d.length for d in own), tuple(d.strides[k] for d in own), start
        )
    sizes = {f"n{k}": d.length for k, d in enumerate(every)} | {"wants_value": int(bool(values))}
    sizes |= {f"count_stride{k}": d.strides[-1] for k, d in enumerate(every)}
    steps = every[innermost].strides[: len(inputs)]
    unit, still = tuple(step == 1 for step in steps), tuple(step == 0 != steps[0] for step in steps)
    backwards = next((d for d in turned if d >= len(rows)), None)
    kernel = Reduce(spec, index.dtype, len(rows), len(reduced), innermost, unit, still, backwards, marks=bool(lacks))
    if lacks:
        views["lacks"] = views["index"]._replace(buffer=lacks.buffer, dtype=lacks.dtype)
    if is_cpu:
        kernel = _for_cpu(kernel, planner.machine, every, bool(values))
    else:
        kernel = _for_gpu(kernel, planner.machine, every, [view.start for view in views.values()], bool(values))
    planner.call(kernel, sizes, views, load)


def _is_narrow(machine: Machine, spec: ReductionSpec, row: Dimension, reduced: Sequence[Dimension]) -> bool:
    """Is each row a long matrix, whose runs in memory are too short for a CPU's vectors?"""
    if machine.kind != "cpu" or spec.order or len(reduced) != 2:
        return False
    near, far = sorted(reduced, key=_step)
    is_short = near.length * spec.dtypes[0].itemsize <= _NARROW_BYTES[row.length > 1]
    is_short &= row.length == 1 or _step(near) < _step(row) < _step(far)
    is_long = far.length >= max(_RUNS_IN_ROW, _MANY_RUNS // row.length)
    return is_short and is_long and row.length * near.length <= _MOST_COLUMNS


def _plan_by_columns(
    planner: Planner, spec: ReductionSpec, inputs: Sequence[View], row: Dimension, reduced: Sequence[Dimension],
    results: Sequence[View], wants_value: bool,
) -> None:  # fmt: skip
    """Reduce each column of a narrow matrix for each row, and then their winners."""
    near, far = sorted(reduced, key=_step)
    shape, steps = (far.length, row.length, near.length), zip(far.strides, row.strides, near.strides, strict=True)
    matrices = [view._replace(shape=shape, strides=strides) for view, strides in zip(inputs, steps, strict=False)]
    at, best = (planner.scratch(shape[1:], dtype) for dtype in (np.int64, *spec.dtypes))
    plan_reduce(planner, spec, matrices, [0], [view._replace(strides=(0, *view.strides)) for view in (at, best)])
    sizes = {"rows": row.length, "n": near.length, "down": far.strides[-1], "across": near.strides[-1]}
    index, value = (
        view._replace(shape=(row.length,), strides=(step,))
        for view, step in zip(results, row.strides[len(inputs) :], strict=False)
    )
    recipe, arrays = _BestColumn(spec._replace(masks=()), index.dtype), {"index": index, "value": value}
    planner.call(recipe, sizes | {"wants_value": int(wants_value)}, {"at": at, "top": best, **arrays})


def _for_cpu(kernel: Reduce, machine: Machine, every: Sequence[Dimension], wants_values: bool) -> Reduce:
    """*kernel* with only the path that these dimensions take."""
    spec, rows, reduced = kernel.spec, every[: kernel.n_rows], every[kernel.n_rows :]
    if key_count(spec.ranking) > 1:
        return kernel
    is_strided, n_inputs = kernel.innermost < kernel.n_rows, len(kernel.unit)
    along = reduced[-1] if is_strided else every[kernel.innermost]
    outer, candidates = prod(d.length for d in rows[:-1]), prod(d.length for d in reduced)
    shape = NestShape(outer, rows[-1].length, candidates // along.length if candidates else 1, along.length)
    moving = [k for k, is_still in enumerate(kernel.still) if not is_still]
    pitches = [(along if is_strided else rows[-1]).strides[k] for k in moving]
    pitch = pitches[0] if len(set(pitches)) == 1 and not any(kernel.still) else 0
    is_unit = all(kernel.unit[k] for k in moving)
    runs_on = is_unit and (min(pitches) > 0 if is_strided else 0 not in pitches)
    batch = rows[-2].length if is_strided and all(rows[-2].strides[k] for k in moving) else 0
    is_in_order = len(reduced) == 1 or (along is reduced[-1] and kernel.backwards is None)
    layout = Arrangement(is_strided, is_unit, runs_on, pitch, batch, len(reduced) * is_in_order)
    tuning = machine.tuning("argmin", element_type(spec.dtypes[0]).storage, "strided" if is_strided else "contiguous")
    registers = registers_of(machine, tuning, machine.target)
    path = choose_path(tuning, registers, key_dtypes(spec)[0], shape, layout, machine.units)
    steps = rows[-1].strides[n_inputs:-1][: None if wants_values else 1]
    unit_results = path.is_whole and not path.is_swapped and set(steps) == {1}
    return replace(kernel, path=path, unit_results=unit_results, pitch=pitch if path.name == "interleaved" else 0)


def _for_gpu(
    kernel: Reduce, machine: Machine, every: Sequence[Dimension], starts: Sequence[int], wants_values: bool
) -> Reduce:
    """*kernel* with the path for these dimensions and these *starts* of the inputs, if they call for one."""
    spec, is_strided = kernel.spec, kernel.innermost < kernel.n_rows
    if key_count(spec.ranking) > 1 or kernel.n_reduced > 1:
        return kernel
    in_vectors = [k for k, is_unit in enumerate(kernel.unit) if is_unit]
    pitches = [[d.strides[k] for d in every] for k in in_vectors]
    sizes, starts = [spec.input_dtypes[k].itemsize for k in in_vectors], [starts[k] for k in in_vectors]
    runs_on = all(kernel.unit) if is_strided else kernel.unit[0] and kernel.n_rows == 1 and pitches[0][0] != 0
    strides = Strides(is_strided, [d.length for d in every], pitches, sizes, runs_on, starts, not spec.order)
    tuning = machine.tuning("argmin", element_type(spec.dtypes[0]).storage, "strided" if is_strided else "contiguous")
    if (path := choose_gpu_path(tuning, machine.units, strides, machine.max_cluster)) is None:
        return kernel
    steps, length = every[kernel.n_rows - 1].strides, every[-1].length
    is_dense = path.name == "registers" and set(steps[: len(kernel.unit)]) == {length}
    unit_results = set(steps[len(kernel.unit) : -1][: None if wants_values else 1]) == {1}
    names = numbered("a", len(kernel.unit))
    shared = tuple(names[k] for k in in_vectors if path.name in ("staged", "gathered") and steps[k] == 0)
    return replace(kernel, path=path, unit_results=unit_results, pitch=length * is_dense, shared=shared)


def _step(dimension: Dimension) -> float:
    """How far the first input moves in memory along a dimension. A broadcast one counts as the outermost."""
    return abs(dimension.strides[0]) or inf


def _nearness(dimension: Dimension) -> tuple[float, int]:
    """Sliding windows have the same step as their elements. The longer of the two then fills the vectors better."""
    return _step(dimension), -dimension.length if dimension.strides[0] else 0
