"""What every operation provides, and what it gets in return: device arrays, chunks, Dask, the tuner and ``explain``."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from math import prod
from operator import index as as_index
from typing import Any, Self, TypeVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from argred.backends.base import Backend
from argred.errors import ArgumentError
from argred.inputs.description import DASK, Inputs, Mask
from argred.inputs.host import Box, shape_of
from argred.inputs.stores import HostArray, part_of
from argred.inputs.views import Shape, View
from argred.operations.kernels import ReductionSpec, checked_spec
from argred.ordering import check_ties
from argred.orders import Order
from argred.runtime.chunking import Arrays, ChunkLimits, Host
from argred.runtime.execution import run_on_device
from argred.runtime.plans import ArraySpec, Planner
from argred.runtime.replays import replay_for
from argred.schedules.table import Machine

T = TypeVar("T")

INDEX = np.dtype(np.intp)
_CARRIED_BYTES = 1 << 19  # partial results are merged when they take more, which saves a launch for most chunks


@dataclass(frozen=True)
class Operation(ABC):
    """A call whose arguments are checked, without its arrays. It picks :attr:`count` elements from each row.

    The inputs broadcast to *shape*, and a row runs through *axes* in C order. The results are the indices, with -1
    for no candidate, and with *wants_values* the elements of each operand.
    """

    name: str  # of the public function
    spec: ReductionSpec = field(hash=False)  # for speed: a plan is looked up with the dtypes anyway
    shape: Shape
    axes: tuple[int, ...]  # ascending
    wants_values: bool
    allow_empty: bool = field(default=False, kw_only=True)  # may a result on the host lack a candidate?

    # Checking

    @classmethod
    def over(
        cls, name: str, function: str, inputs: Inputs, axis: Any, ties: str, order: Any, *fields: Any,
        skipna: Any = False, allow_empty: Any = False,
    ) -> Self:  # fmt: skip
        """Check the arguments that all operations share. *fields* are *wants_values* and those of the subclass."""
        check_ties(ties)  # before the cache, which cannot hash a list
        if axis is not None and type(axis) is not int:
            several = isinstance(axis, tuple | list)
            if any(isinstance(k, bool | np.bool_) for k in (axis if several else [axis])):
                raise TypeError(f"axis must be an integer or a tuple of integers, not {axis!r}.")
            axis = tuple(map(as_index, axis)) if several else as_index(axis)
        described = inputs.shape, inputs.dtypes, inputs.masks
        function = f"nan{function}" if skipna else function
        operation: Self = _made(cls, name, function, ties, order, *described, axis, bool(allow_empty), *fields)
        if inputs.kind is DASK and any(k - len(inputs.shape) in inputs.unsized for k in operation.axes):
            raise ArgumentError(
                f"{name}: the sizes of the chunks are unknown along an axis that the indices count. "
                "Call the array's compute_chunk_sizes first."
            )
        return operation

    @cached_property
    def checks_found(self) -> bool:
        """Could a result on the host lack a candidate, and would that be a mistake?"""
        return not self.allow_empty and (bool(self.spec.masks) or self.spec.skips_nan)

    def check_found(self, index: np.ndarray) -> None:
        """Raise if one of these indices on the host is -1, unless that is allowed."""
        if self.checks_found and index.size and (index.item() if index.size == 1 else index.min()) < 0:
            raise ArgumentError(f"{self.lack}. With allow_empty=True, such a result is -1.")

    @property
    def lack(self) -> str:
        """Why a result has no candidate."""
        return f"{self.name}: too many elements are {self.spec.left_out}, so a result has no candidate"

    def blank(self, dtype: np.dtype) -> Any:
        """The value of this dtype that a result without a candidate has."""
        return self.spec.blank(dtype)

    # The results

    @property
    def length(self) -> int:
        """The number of elements in a row."""
        return prod([self.shape[k] for k in self.axes])

    @property
    @abstractmethod
    def count(self) -> int:
        """The number of results for a row."""

    @property
    def result_axis(self) -> int:
        """The one axis that takes the place of *axes* in the results."""
        return min(self.axes, default=len(self.shape))

    def with_row_as(self, items: Sequence[T], row: T) -> tuple[T, ...]:
        """*items* has an entry for each axis of the inputs. Replace those for *axes* by the one entry *row*."""
        kept = [item for k, item in enumerate(items) if k not in self.axes]
        return (*kept[: self.result_axis], row, *kept[self.result_axis :])

    def by_result_axis(self, items: Sequence[T], row: T) -> tuple[T, ...]:
        """Like :meth:`with_row_as`, for the results that the user gets. Those may lack or gain axes of length 1."""
        return self.with_row_as(items, row)

    @property
    def result_shape(self) -> Shape:
        return self.by_result_axis(self.shape, self.count)

    @cached_property
    def results(self) -> Sequence[ArraySpec]:
        return self.list_results()

    def list_results(self) -> list[ArraySpec]:
        """What to override. Through ``super().results``, other threads would find a part of the list in the cache."""
        return [(self.result_shape, dtype) for dtype in (INDEX, *self.spec.dtypes * self.wants_values)]

    # Planning and running

    @abstractmethod
    def plan(self, planner: Planner, inputs: list[View], results: list[View]) -> None:
        """Tell *planner* the kernels that fill *results*, which are not empty."""

    def run(self, backend: Backend, arrays: list[Any], given: Sequence[Any] = ()) -> list[Any]:
        """The results, of the same kind as the first input. Some may go to the arrays *given*."""
        if not isinstance(arrays[0], HostArray):
            return run_on_device(backend, self, arrays, given)
        replay = None if given else replay_for(backend, self, arrays)
        results = replay.run(arrays) if replay else None
        return self.delivered(results or Host(backend, arrays).run_in_chunks(self, arrays, given, self.n_elements))

    def delivered(self, results: Arrays) -> list[Any]:
        """The results on the host as the user gets them, once they are checked."""
        self.check_found(results[0])
        return results

    # Chunks of host data

    @property
    def n_elements(self) -> int:
        """What the reports of progress add up to."""
        return prod(self.shape)

    @abstractmethod
    def limits(self, host: Host) -> ChunkLimits:
        """What one chunk may hold."""

    def tile(self, host: Host, arrays: Arrays) -> Shape | None:
        return host.tile(arrays, self.shape, self.axes, self.limits(host))

    def cut(self, arrays: Arrays, box: Box) -> Arrays:
        return [part_of(x, self.shape, box) for x in arrays]

    def readable(self, host: Host, arrays: Arrays) -> Arrays:
        return list(map(host.readable, arrays))

    def reads_in_place(self, arrays: Arrays) -> bool:
        return True

    def advance(self, host: Host, parts: Arrays, box: Box, carried: Any, results: Arrays) -> Any:
        """Do one box. Where that holds only parts of rows, their partial results are *carried* until the last."""
        is_last = all(box[k].stop == self.shape[k] for k in self.axes)
        if is_last and carried is None:
            chunk = replace(self, shape=shape_of(box))
            host.run(chunk, chunk.readable(host, parts), self._rows_in(results, box))
            return None
        is_settled = carried and self.is_settled(carried[-1], box)
        partials = carried if is_settled else [*(carried or ()), self.partial_result(host, parts, box)]
        n_bytes = len(partials) * sum([x.nbytes for x in partials[0]])
        if partials[1:] and (is_last or n_bytes > min(_CARRIED_BYTES, host.max_bytes / 16)):
            partials = [self.on_part(self.shape).merge(host, partials)]
        if is_last:
            for target, source in zip(self._rows_in(results, box), self.finish(host, partials[0]), strict=False):
                target[...] = source
        return partials

    def is_settled(self, partial: Arrays, box: Box) -> bool:
        """Can nothing in *box* change this partial result for its rows?"""
        return False

    def _rows_in(self, results: Arrays, box: Box) -> Arrays:
        shape = self.with_row_as(self.shape, self.count)
        return [x.reshape(shape)[self.with_row_as(box, slice(None))] for x in results]

    # Partial results: indices into the whole rows, and values, each with the axis `result_axis`

    def on_part(self, shape: Shape) -> Self:
        """The operation that gives the partial result for a box of this shape."""
        return replace(self, shape=shape, wants_values=True)

    def partial_result(self, host: Host, parts: Arrays, box: Box, progress: int = 0) -> Arrays:
        """Run the operation on the *parts* of the inputs that lie in *box*."""
        part = self.on_part(shape_of(box))
        shape = part.with_row_as(part.shape, part.count)
        return self.in_whole_rows([x.reshape(shape) for x in host.run_in_chunks(part, parts, (), progress)], box)

    def in_whole_rows(self, results: Arrays, box: Box) -> Arrays:
        """The *results* for *box*, with indices that count from the starts of the whole rows."""
        (index, *values), corner = results, [s.start for s in box]
        lengths, whole, starts = ([x[k] for k in self.axes] for x in (shape_of(box), self.shape, corner))
        if lengths[1:] == whole[1:]:
            return [shifted(index, sum(starts[:1]) * prod(whole[1:])), *values]
        places = np.unravel_index(np.maximum(index.ravel(), 0), lengths)
        moved = np.ravel_multi_index([x + start for x, start in zip(places, starts, strict=True)], whole)
        return [np.where(index < 0, -1, moved.reshape(index.shape)), *values]

    def merge(self, host: Host, partials: Sequence[Arrays]) -> Arrays:
        """One partial result from those for several parts of the same rows. Dask needs this to spread a row."""
        raise NotImplementedError(f"{self.name} has no partial results that can be merged")

    def finish(self, host: Host, partial: Arrays) -> Arrays:
        """The results, given the partial result for the whole rows."""
        return partial

    # Examples, for the tuner and `explain`

    @classmethod
    @abstractmethod
    def example(cls, name: str, inputs: Inputs, axis: int | None, k: int) -> Self:
        """The call that a shape, an axis and a number on the command line stand for."""

    def example_inputs(self, machine: Machine, dtype: np.dtype) -> list[ArraySpec]:
        return [(self.shape, dtype)]

    @property
    @abstractmethod
    def tuning_key(self) -> tuple[str, str, str]:
        """The operation, the dtype and the shape class of the tuning table's row that an example runs under."""

    @abstractmethod
    def planted(self, rng: np.random.Generator) -> tuple[Arrays, np.ndarray]:
        """Inputs for an example, with winners planted in them, and the indices that are therefore right."""

    def ragged(self) -> Self:
        """A small example with the same tuning key, whose sizes fill no vector and no tile."""
        return replace(self, shape=(37, 1001, 19 if self.is_strided else 1), axes=(1,))

    @property
    def is_strided(self) -> bool:
        """In a dense array, do neighbours in memory belong to different rows?"""
        return min(self.length, prod(self.with_row_as(self.shape, 1)[self.result_axis :])) > 1

    def with_winners(self, rng: np.random.Generator, count: int, noise: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """An input with *count* equal winners in each row, one in each of so many even parts, and their places.

        The other elements take so many values as *noise* says.
        """
        largest, (dtype,), axis = self.spec.function.endswith("max"), self.spec.dtypes, self.result_axis
        noise = 1 if dtype.kind == "b" else noise
        data = rng.integers(not largest, noise + (not largest), self.with_row_as(self.shape, self.length), np.int8)
        ends = np.arange(count + 1) * self.length // count
        places = rng.integers(ends[:-1], ends[1:], (*np.delete(data.shape, axis), count))
        places = np.moveaxis(places, -1, axis)
        np.put_along_axis(data, places, noise * largest, axis)
        return data.astype(dtype).reshape(self.shape), places


@lru_cache(maxsize=1024)
def _made(
    cls: Any, name: str, function: str, ties: str, order: Order | None, shape: Shape, dtypes: tuple[np.dtype, ...],
    masks: tuple[Mask, ...], axis: Any, allow_empty: bool, *fields: Any,
) -> Any:  # fmt: skip
    spec, shape = checked_spec(name, function, ties, dtypes, order, masks), tuple(map(int, shape))
    is_whole = axis is None or (not shape and axis in (0, -1))  # NumPy gives a 0-d array one axis here
    axes = range(len(shape)) if is_whole else sorted(normalize_axis_tuple(axis, len(shape)))
    return cls(name, spec, shape, tuple(axes), *fields, allow_empty=allow_empty)


def shifted(index: np.ndarray, offset: int, *, may_be_missing: bool = True) -> np.ndarray:
    """Add *offset* to the indices in place. If some may be missing, -1 stays."""
    if offset and index.size:
        index += offset
        if may_be_missing and index.min() < offset:
            index[index < offset] = -1
    return index


def as_k(name: str, k: Any, argument: str = "k") -> int:
    if not isinstance(k, bool | np.bool_):
        with suppress(TypeError):
            return as_index(k)
    raise TypeError(f"{name}: {argument} must be an integer, not {k!r}.")


def check_k(name: str, k: int, most: int, meaning: str) -> None:
    if not 0 <= k <= most:
        raise ArgumentError(f"{name}: k is {k}, and must be from 0 to {meaning}, which is {most}.")
