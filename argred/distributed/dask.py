"""The array functions on Dask arrays. Each chunk gives its winners with their global indices, and a tree merges them.

What an array declares serves to refuse a mistake early, and to declare the result. Every task goes by what arrives.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from math import isnan, prod
from typing import Any, NamedTuple
from uuid import uuid4

import dask.array as da
import numpy as np

from argred.backends.c.threads import as_task
from argred.distributed.graphs import Graph, Key, common_chunks
from argred.inputs.casts import exactly
from argred.inputs.dask import Chunks, as_dask, cells, in_one_dtype, mixed_dtypes, stand_in_shapes
from argred.inputs.description import Inputs, describe, in_memory, on_host
from argred.inputs.host import Box, shape_of
from argred.inputs.views import Shape, View
from argred.operations.base import INDEX, Operation
from argred.operations.centers import Preshuffled
from argred.operations.kernels import checked_spec
from argred.operations.nearest import Nearest
from argred.runtime.chunking import Host
from argred.runtime.devices import backend_for


class _Found(NamedTuple):
    """A partial result. *None* stands for that of an empty chunk, whose dtype must not count."""

    operation: Operation  # with the dtypes and the masks that have arrived
    arrays: list[np.ndarray]  # the indices, and the values of each operand

    def real_values(self, number: int) -> np.ndarray:
        """The array with this number. Where there is no candidate it has 0, which every dtype holds."""
        values = self.arrays[number]
        return np.where(self.arrays[0] < 0, np.zeros((), values.dtype), values)


def spread(operation: Operation, inputs: Inputs, given: Any, extras: Sequence[da.Array] = ()) -> list[da.Array]:
    """The results of a mergeable operation on the Dask arrays *inputs*, which describe the user's argument *given*.

    *extras* are further inputs of the same shape, which are neither operands nor masks.
    """
    floats, arrays = python_floats(inputs, given), [*inputs.arrays, *extras]
    graph, chunks = Graph(operation.name, arrays, operation, floats), common_chunks(arrays, inputs.shape)
    readers, is_unsized, shapes = [graph.reader(x, chunks) for x in arrays], bool(inputs.unsized), []
    rows: dict[tuple[int, ...], list[Key]] = defaultdict(list)
    for block, box in cells(chunks):
        reads, row = [read(block) for read in readers], rows[operation.with_row_as(block, 0)]
        if is_unsized and not row:
            shapes.append(graph.add((partial(_result_shape, operation), *reads)))
        row.append(graph.add((partial(_of_chunk, operation, floats, len(inputs.arrays), box), *reads)))
    return _results(graph, operation, chunks, [graph.tree(_merge, keys) for keys in rows.values()], shapes)


def _result_shape(operation: Operation, *chunks: np.ndarray) -> Shape:
    return operation.by_result_axis(np.broadcast_shapes(*(x.shape for x in chunks)), operation.count)


def python_floats(inputs: Inputs, given: Any) -> tuple[float | None, ...]:
    """The dtype of a Python float follows those of the other operands, so it has to wait for their chunks."""
    return tuple(x if type(x) is float else None for x in (given if len(inputs.dtypes) > 1 else [given]))


def as_arrived(operation: Operation, floats: Sequence[float | None], chunks: Sequence[Any]) -> tuple[Operation, Inputs]:
    """The operation for the dtypes and the masks that these chunks have, and their description."""
    name, spec = operation.name, operation.spec
    operands = tuple(x if number is None else number for number, x in zip(floats, chunks, strict=False))
    inputs = describe(name, operands if operands[1:] else operands[0], spec.order, *chunks[len(floats) :])
    spec = checked_spec(name, spec.function, spec.ties, inputs.dtypes, spec.order, inputs.masks)
    return replace(operation, spec=spec), inputs


def _of_chunk(
    operation: Operation, floats: Sequence[float | None], n_inputs: int, box: Box, *chunks: np.ndarray
) -> _Found | None:
    lengths = np.broadcast_shapes(*(x.shape for x in chunks))
    box = tuple(slice(0, n) if isnan(part.stop) else part for part, n in zip(box, lengths, strict=True))
    if not operation.count * prod(lengths):
        return None
    real, inputs = as_arrived(operation, floats, chunks[:n_inputs])
    arrays = [*inputs.arrays, *chunks[n_inputs:]]
    with as_task():
        return _Found(real, real.partial_result(Host(backend_for(), arrays), arrays, box, prod(shape_of(box))))


def _merge(given: list[_Found | None]) -> _Found | None:
    parts = [part for part in given if part is not None]
    if len(parts) <= 1:
        return parts[0] if parts else None
    # A part without any candidate has no values, so its dtypes must not count either.
    is_real = [part.arrays[0].max() >= 0 for part in parts]
    (operation, model), fields = parts[is_real.index(any(is_real))], []
    for k, like in enumerate(model[1:], 1):
        field = [
            part.real_values(k) if real else np.zeros(part.arrays[k].shape, like.dtype)
            for part, real in zip(parts, is_real, strict=True)
        ]
        if operation.spec.order and len(dtypes := {x.dtype for x in field}) > 1:
            raise mixed_dtypes(operation.name, list(dtypes), "an Order may rank each of those differently")
        fields.append(in_one_dtype(operation.name, field))
    masks = max((part.operation.spec.masks for part in parts), key=len)
    operation = replace(operation, spec=operation.spec._replace(dtypes=tuple(f[0].dtype for f in fields), masks=masks))
    partials = [[part.arrays[0], *values] for part, *values in zip(parts, *fields, strict=True)]
    index, *merged = operation.merge(Host(backend_for()), partials)
    return _Found(operation, [index, *(_with_blanks(operation, index, x) for x in merged)])


def _with_blanks(operation: Operation, index: np.ndarray, values: np.ndarray) -> np.ndarray:
    values[index < 0] = operation.blank(values.dtype)
    return values


def _results(
    graph: Graph, operation: Operation, chunks: Chunks, keys: Sequence[Key], real_shapes: Sequence[Key] = ()
) -> list[da.Array]:
    """The indices and the values as Dask arrays. *chunks* are those of the inputs, and *keys* name each block.

    Where the sizes of chunks are unknown, the tasks *real_shapes* give the shape of each block.
    """
    chunks = operation.by_result_axis(chunks, (operation.count,))
    shapes, dtypes = [shape_of(box) for _, box in cells(chunks)], [dtype for _, dtype in operation.results]
    first = next((key for key, shape in zip(keys, shapes, strict=True) if prod(shape)), keys[0])
    real = [[graph.add((partial(_result_dtype, k, dtype), first))] if k else [] for k, dtype in enumerate(dtypes)]

    def tasks(k: int) -> list[Any]:
        block = partial(_result_block, operation, k)
        heads: list[tuple[Any, ...]] = [(block, key) for key in real_shapes] or [
            (partial(block, shape),) for shape in shapes
        ]
        return [(*head, key, *real[k]) for head, key in zip(heads, keys, strict=True)]

    return [graph.array(f"values{k - 1}" if k else "index", chunks, dtype, tasks(k)) for k, dtype in enumerate(dtypes)]


def _result_dtype(number: int, declared: np.dtype, first: _Found | None) -> np.dtype:
    """Dask casts every block to the dtype of the first when it joins them, so that one decides for all."""
    if first is None or first.arrays[number].dtype == declared:
        return declared
    values = first.real_values(number)
    return declared if np.can_cast(values.dtype, declared) and exactly(values, declared) is not None else values.dtype


def _result_block(
    declared: Operation, number: int, shape: Shape, found: _Found | None, dtype: np.dtype = INDEX
) -> np.ndarray:
    if found is None:
        return np.full(shape, declared.blank(dtype) if number else -1, dtype)
    index, array = found.arrays[0], found.arrays[number]
    found.operation.check_found(index)
    if array.dtype == dtype:
        return array.reshape(shape)
    if (result := exactly(found.real_values(number), dtype)) is None:
        raise mixed_dtypes(declared.name, [array.dtype, dtype], f"{dtype} does not hold all of the values")
    return _with_blanks(declared, index, result).reshape(shape)


def nearest(points: Any, centers: Any, check: partial[Nearest]) -> list[da.Array]:
    """Each block of points meets all of the centres, so that no partial results travel. *check* takes the two."""
    may_be_unsized = not (check.keywords["exclude_self"] or isnan(sum(getattr(points, "shape", ())[-1:])))
    points, is_lazy = as_dask("nearest", points, may_be_unsized=may_be_unsized), isinstance(centers, da.Array)
    centers = centers.unshuffle() if isinstance(centers, Preshuffled) else centers
    centers = as_dask("nearest", centers) if is_lazy else on_host(in_memory("nearest", centers))
    operation = check(View.dense(None, points.dtype, *stand_in_shapes("nearest", [points])), centers)
    if operation.is_vector:
        return [result[0] for result in nearest(points[None], centers, check)]
    # Centres in memory are not hashed, which would take as long as a search for some points.
    graph = Graph("nearest", [points, *[centers] * is_lazy], operation, is_lazy or uuid4())
    shared, starts = (
        graph.add(graph.whole(centers) if is_lazy else centers),
        accumulate(points.chunks[0][:-1], initial=0),
    )
    works = (partial(_search_chunk, check, start) for start in starts)
    keys = [graph.add((work, graph.whole(points, rows), shared)) for rows, work in enumerate(works)]
    read, unsized_rows = graph.reader(points, points.chunks), range(len(keys) if isnan(points.shape[0]) else 0)
    shapes = [graph.add((partial(_result_shape, operation), read((rows, 0)))) for rows in unsized_rows]
    return _results(graph, operation, points.chunks, keys, shapes)


def _search_chunk(check: Callable[..., Nearest], start: int, points: np.ndarray, centers: np.ndarray) -> _Found | None:
    real = check(points, centers, return_value=True).shifted_by(start) if len(points) else None
    if real is None or not real.k:
        return None
    with as_task():
        return _Found(real, real.run(backend_for(), [points, centers]))
