"""``group_argmin`` and ``group_argmax``: the best element of each group of a vector, whose ids come in any order."""

from __future__ import annotations

import mmap
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf, prod
from typing import Any, Self

import numpy as np

from argred.backends.base import Backend
from argred.errors import ArgumentError, DtypeError
from argred.inputs.description import DEVICE, HOST, ArrayKind, Inputs
from argred.inputs.host import Box, has_masked, shape_of
from argred.inputs.stores import HostArray
from argred.inputs.views import View
from argred.operations.arg import BestOfRows, merge_winners
from argred.operations.base import INDEX, Operation, as_k
from argred.operations.kernels import key_dtypes
from argred.operations.rows import RowBatch, result_arguments, take_values
from argred.runtime.chunking import Arrays, ChunkLimits, Host
from argred.runtime.devices import backend_for
from argred.runtime.plans import ArraySpec, Planner
from argred.schedules.family.groups import Groups
from argred.schedules.table import Machine

_GROUP_WORK = 8  # for an element
_MOST_GROUPS = 1 << 40  # far more than any memory holds results for
_MEMORY_BYTES = os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE if os.name == "posix" else inf
_OFFSET = np.dtype(np.int32)  # in a table

#: The index of a group that has members and no candidate, where that matters. It never reaches the user.
_LACKING = -2


def check_ids(name: str, ids: Any, shape: tuple[int, ...]) -> None:
    """Raise unless *ids*, of whatever kind, has a whole number for each element of a vector with this shape."""
    if len(shape) != 1:
        raise ArgumentError(f"{name}: the data has shape {shape}. Give a vector.")
    if tuple(ids.shape) != shape:
        raise ArgumentError(
            f"{name}: ids has shape {tuple(ids.shape)}, and the data {shape}. Give an id for each element."
        )
    if ids.dtype.kind not in "iu":
        raise DtypeError(
            f"{name}: ids has dtype {ids.dtype}. Use an integer type, as pandas.factorize gives for labels."
        )


def unmasked_ids(ids: np.ndarray) -> np.ndarray:
    """*ids* as a plain array, with -1 for those that are masked."""
    if not ids.size:  # NumPy takes [] for floats
        return np.empty(ids.shape, INDEX)
    if not has_masked(ids) or ids.dtype.kind not in "iu":
        return np.asarray(ids)
    signed = np.minimum(ids, np.iinfo(INDEX).max) if ids.dtype.name == "uint64" else ids
    return np.ma.filled(signed.astype(INDEX), -1)


def count_groups(name: str, ids: Any, n_groups: int | None, backend: Backend | None = None) -> int:
    """*n_groups*, or if that is *None*, one more than the largest id. Raises if an id is too large."""
    largest = -1
    if ids.size:
        search = BestOfRows.checked(
            "argmax", Inputs(HOST, [ids], ids.shape, (ids.dtype,)), None, None, False, "first", True, None
        )
        largest = int(Host(backend or backend_for(), [ids]).run_in_chunks(search, [ids])[1])
    if largest >= (_MOST_GROUPS if n_groups is None else n_groups):
        limit = "no memory holds so many groups. Number them from 0" if n_groups is None else f"n_groups is {n_groups}"
        raise ArgumentError(f"{name}: ids holds {largest}, but {limit}.")
    return max(largest, -1) + 1 if n_groups is None else n_groups


def checked_chunk(name: str, n_groups: int, chunk: Any) -> np.ndarray:
    """A chunk of a Dask array of ids, as a plain array in which none is too large."""
    ids = unmasked_ids(np.asanyarray(chunk))
    check_ids(name, ids, (ids.size,))
    count_groups(name, ids, n_groups)
    return ids


def as_n_groups(name: str, n_groups: Any, kind: ArrayKind) -> int | None:
    if n_groups is None:
        if kind is not HOST:
            raise ArgumentError(f"{name}: give n_groups. Only on the host can the call wait to see the largest id.")
        return None
    if not 0 <= (count := as_k(name, n_groups, "n_groups")) <= _MOST_GROUPS:
        raise ArgumentError(f"{name}: n_groups is {count}, and must be from 0 to {_MOST_GROUPS}.")
    return count


def _check_room(name: str, n_groups: int, keys: Sequence[np.dtype]) -> None:
    """Raise if the results and one table exceed the host's memory. The system might grant them, and end the process."""
    needed = n_groups * (INDEX.itemsize + _OFFSET.itemsize + sum(dtype.itemsize for dtype in keys))
    if needed > _MEMORY_BYTES:
        raise ArgumentError(
            f"{name}: the groups 0 to {n_groups - 1} would take {needed:,} bytes, more than this machine's memory. "
            "Each takes room, also if it is empty. Number them from 0, as pandas.factorize does."
        )


@dataclass(frozen=True)
class BestOfGroups(Operation):
    """The best element of each group of one row. The ids are the last input, after the masks."""

    n_groups: int
    catches_strays: bool = False  # does the last group take all ids that are too large?

    @classmethod
    def checked(
        cls, name: str, inputs: Inputs, n_groups: int, return_value: Any, ties: str, order: Any, *,
        skipna: Any = False, allow_empty: Any = False,
    ) -> Self:  # fmt: skip
        gaps = {"skipna": skipna, "allow_empty": allow_empty or inputs.kind is DEVICE}
        function = name.removeprefix("group_")
        self = cls.over(name, function, inputs, None, ties, order, bool(return_value), n_groups, **gaps)
        if inputs.kind is HOST:
            _check_room(name, n_groups, key_dtypes(self.spec))
        return self

    def check_found(self, index: np.ndarray) -> None:
        """An empty group has no candidate, and that is no mistake."""
        if self.checks_found and index.size and index.min() == _LACKING:
            super().check_found(index)

    @property
    def lack(self) -> str:
        return f"{self.name}: a group has only {self.spec.left_out} elements, and so no candidate"

    @property
    def _marks_lack(self) -> bool:
        return (self.checks_found or self.catches_strays) and (bool(self.spec.masks) or self.spec.skips_nan)

    @property
    def count(self) -> int:
        return self.n_groups

    def plan(self, planner: Planner, inputs: list[View], results: list[View]) -> None:
        *inputs, ids = (x if self.length else View(None, x.dtype, (), ()) for x in inputs)
        inputs, ids = [view.broadcast((1, max(self.length, 1))) for view in inputs], ids.broadcast(self.shape)
        rows, machine = RowBatch.of(self.spec, inputs), planner.machine
        config = rows.config(machine, "group_argmin")
        if not config.is_gpu:  # which then widens no position
            config = config._replace(position_dtype=INDEX)
        kernel = Groups.suiting(rows.source, config, rows.keys, ids.dtype, self.n_groups, machine)
        sizes = kernel.plan(self.length, self.n_groups, machine.units)
        sizes |= {"no_candidate": _LACKING if self._marks_lack else -1, "catches_strays": int(self.catches_strays)}
        dtypes = {"held": _OFFSET} | {f"key{k}": t for k, t in enumerate(rows.keys) if not config.is_gpu}
        shape = (sizes["parts"] * sizes["pitch"],)
        tables = {name: planner.scratch(shape, dtype, "the table of groups") for name, dtype in dtypes.items()}
        if kernel.n_bars:
            tables["bars"] = planner.scratch((sizes["pitch"],), _OFFSET, "the table of groups")
        index, *values = (view.broadcast((1, self.n_groups)) for view in results)
        wanted, stored = result_arguments(index, values[0] if values and not self.spec.order else None)
        rows.call(planner, kernel, sizes | wanted, {"ids": ids, **tables, **stored})
        if self.spec.order:  # the kernel knows only the keys
            take_values(planner, self.spec, inputs, index, values)

    def run(self, backend: Backend, arrays: list[Any], given: Sequence[Any] = ()) -> list[Any]:
        """On the host, one further group takes the ids that are too large, which saves a pass to look for them."""
        if given or self.catches_strays or not isinstance(arrays[0], HostArray):
            return super().run(backend, arrays, given)
        wider = replace(self, n_groups=self.n_groups + 1, catches_strays=True, allow_empty=True)
        index, *values = wider.run(backend, arrays)
        if index[-1] != -1:
            count_groups(self.name, arrays[-1], self.n_groups, backend)
        self.check_found(index)
        if wider._marks_lack and self.allow_empty:
            index[index == _LACKING] = -1
        return [x[:-1] for x in (index, *values)]

    def limits(self, host: Host) -> ChunkLimits:
        return ChunkLimits(host.work / _GROUP_WORK / (4 if self.spec.order else 1))

    def partial_result(self, host: Host, parts: Arrays, box: Box, progress: int = 0) -> Arrays:
        index, *values = host.run_in_chunks(self.on_part(shape_of(box)), parts, (), progress)
        return [np.add(index, box[0].start, out=index, where=index >= 0), *values]

    def merge(self, host: Host, partials: Sequence[Arrays]) -> Arrays:
        index, *values = merge_winners(host, self.spec, partials)
        for other, *_ in partials if self._marks_lack else ():
            index[(index < 0) & (other == _LACKING)] = _LACKING
        return [index, *values]

    @classmethod
    def example(cls, name: str, inputs: Inputs, axis: int | None, k: int) -> Self:
        """All elements of the shape, in *k* groups."""
        return cls.checked(name, inputs._replace(shape=(prod(inputs.shape),)), k, False, "first", None)

    def example_inputs(self, machine: Machine, dtype: np.dtype) -> list[ArraySpec]:
        return [(self.shape, dtype), (self.shape, INDEX)]

    @property
    def tuning_key(self) -> tuple[str, str, str]:
        return "group_argmin", key_dtypes(self.spec)[0].name, "contiguous"

    def planted(self, rng: np.random.Generator) -> tuple[Arrays, np.ndarray]:
        count = min(self.n_groups, self.length)  # any further groups are empty
        data, places = self.with_winners(rng, count, noise=100)
        ids = rng.integers(0, count, self.length, INDEX)
        ids[places] = np.arange(count)
        return [data, ids], np.pad(places, (0, self.n_groups - count), constant_values=-1)

    def ragged(self) -> Self:
        return replace(self, shape=(37 * 1001,), n_groups=999)
