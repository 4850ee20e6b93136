"""Plan a search for the nearest centres on a GPU: a chain of filters, each with its check, and the exact sweep."""

from __future__ import annotations

from collections.abc import Callable
from math import isqrt
from typing import NamedTuple

import numpy as np

from argred.inputs.host import even_step
from argred.inputs.views import View
from argred.operations import searches
from argred.operations.base import INDEX
from argred.operations.searches import Query
from argred.runtime.plans import Planner
from argred.schedules.arithmetic import bits_for, ceil_div, clamp
from argred.schedules.neighbours.base import count_parts, holding_dtype
from argred.schedules.neighbours.check import Prepare
from argred.schedules.neighbours.forms import (
    Cosines,
    Differences,
    Dots,
    Exact,
    Filter,
    RoundedDifferences,
    Rounding,
    Squares,
)
from argred.schedules.neighbours.gpu import Collect, ExactSweep, FindLeaders
from argred.schedules.neighbours.gpu_base import QUAD, Answer, GpuKernel, QuadLayout, with_places
from argred.schedules.neighbours.gpu_check import CountTwins, MergeHeaps, TeamCheck, Thresholds, team_size
from argred.schedules.neighbours.gpu_held import HELD, PLACES, HeldPoints
from argred.schedules.neighbours.gpu_tiles import GroupShape
from argred.schedules.table import Machine

_FLOAT32, _INT32 = np.dtype(np.float32), np.dtype(np.int32)

#: Lines, work-items across, rows, columns and quads. Smaller devices, and few dimensions or centres, get less of each.
TENSOR_TILE = GroupShape(32, 4, 4, 32, 4, on_tensor_cores=True)
_WIDE_TILE, _FLAT_TILE = GroupShape(32, 4, 4, 16, 4), GroupShape(4, 32, 4, 4, 8)
_EXACT_TILE = GroupShape(16, 8, 4, 4, 4)
_GROUP_SIZE, _SHORT_TILE, _FEW_COLUMNS = 128, 32, 4

# The choice of a way. Work is counted in the instructions of one work-item.
_FEW_DIMENSIONS = 16  # up to here points are held in registers, by a kernel for each number
_HELD_PER_UNIT, _SHORT_SWEEP = 256, 2048  # the points that fill a unit then, and the work for a point that needs none
_TENSOR_DIMENSIONS, _TENSOR_CROWD = 12, 16  # with fewer, or with centres more crowded, TF32 is too coarse
_MANY_CENTERS = 8192  # from here on, a sample costs less than to keep the leaders of all
_SECOND_FILTER = 64  # times the least work for a first one
_TWIN_POINTS = 4  # flagged ones for each centre, that are worth a look for equal centres
_PAIR_WORK, _ENTRY_WORK = 5, 400  # beside the terms of a pair, and for a collected centre
_SHORT_LIST, _SQUARE_WORK, _SORT_WORK = 64, 20, 256  # a check's work grows with the square of a list, unlike a sort's

# The sizes of lists and launches
_MOST_SKIP_BITS, _SECTOR_BITS = 5, 3  # a sample of blocks takes whole sectors of memory
_CAPACITY, _ENTRY_BYTES = 1024, 21  # of a check's group, which is twice that for long lists
_MOST_CLASSES, _MOST_SAMPLE_PARTS, _MOST_MERGED = 128, 512, 2048  # for one point
_LEADER_JOBS, _COLLECT_JOBS, _EXACT_JOBS, _GROUPS, _WORKERS = 4, 16, 4, 32, 512  # for each unit
_SCRATCH_BYTES, _POINT_BYTES = 1 << 27, 32  # the most for all points, or for each if that is more


class _Way(NamedTuple):
    """A filter, how it is planned, and the scratch memory that it takes for each point."""

    form: Filter
    shape: GroupShape | None  # or the points are held in registers
    skip_bits: int | None = None  # of the sample, if there is one
    room: int = 0


def _capacity(machine: Machine, needed: int) -> int:
    """The entries that a check's group holds."""
    wanted = _CAPACITY << (_least_room(needed) > _CAPACITY // 2)
    return min(wanted, 1 << (machine.local_bytes // _ENTRY_BYTES).bit_length() - 1)


def _least_room(needed: int) -> int:
    """The entries to allow for each centre that one of the sample stands for. More are seldom collected."""
    return 2 * needed + 32


def is_long(machine: Machine, k: int, m: int, d: int) -> bool:
    """Is this a list for the kernels of top-k?"""
    return k > _SHORT_LIST and (_least_room(k) > _capacity(machine, k) or _SQUARE_WORK * k * k > m * (d + _SORT_WORK))


def suits_tensor_cores(metric: str, n: int, m: int, d: int) -> bool:
    if n <= _FLAT_TILE.points or m <= _SHORT_TILE or n * m * d < searches._SMALL_SEARCH:
        return False
    return metric != "manhattan" and d >= _TENSOR_DIMENSIONS and m ** (2 / d) <= _TENSOR_CROWD


def rows_of(view: View, d: int, machine: Machine) -> QuadLayout:
    """Only NVIDIA's compilers gain from aligned loads, and only its buffers are known to be aligned."""
    operand, is_whole = searches.operand_of(view), d % QUAD == 0
    is_even = not view.start % QUAD and (view.shape[0] == 1 or not view.strides[0] % QUAD)
    gains = "CUDA" in machine.name and 2 <= operand.dtype.itemsize <= 4
    return QuadLayout(operand, is_whole, is_whole and is_even and gains)


def plan_on_gpu(planner: Planner, query: Query, inputs: list[View], index: View, value: View | None) -> None:
    """Fill *index* and perhaps *value*, for so many points at a time that their lists fit into the scratch memory."""
    n, mark = inputs[0].shape[0], planner.mark()
    whole = GpuSearch(planner, query, inputs, index, value)
    rows = even_step(n, whole.most_bytes / whole.point_bytes())
    ways = whole.ways()
    for first in range(0, n, rows):
        planner.recycle(mark)
        part = query if query.own_offset is None else query._replace(own_offset=query.own_offset + first)
        some, *results = (x.part(0, first, rows) for x in (inputs[0], index, value or index))
        GpuSearch(planner, part, [some, inputs[1]], results[0], value and results[1]).plan(ways)


class GpuSearch:
    """The kernels that fill *index* and perhaps *value*, which have a row for each point."""

    def __init__(self, planner: Planner, query: Query, inputs: list[View], index: View, value: View | None) -> None:
        (points, centers), machine = inputs, planner.machine
        self.planner, self.machine, self.query, (self.n, self.d) = planner, machine, query, points.shape
        self.rows = rows_of(points, self.d, machine), rows_of(centers, self.d, machine)
        self.holding_dtype = holding_dtype(points.dtype, centers.dtype)
        self.group_size = min(_GROUP_SIZE, 1 << machine.max_group_size.bit_length() - 1)
        self.needed = min(query.k + (query.own_offset is not None), query.m)
        self.capacity = _capacity(machine, self.needed)
        self.most_bytes = min(max(_SCRATCH_BYTES, _POINT_BYTES * self.n), query.room, planner.max_bytes)
        value_or_none = value or View(None, _FLOAT32, index.shape, (0, 0))
        exact = Exact(query.metric.removeprefix("sq"), query.key_dtype)
        self.answer = Answer(exact, query.order, query.metric == "euclidean", value_or_none.dtype)
        self.arrays = {"points": points, "centers": centers, "index": index, "value": value_or_none}
        self.sizes = {"n": self.n, "m": query.m, "d": self.d, "k": query.k, "needed": self.needed, "only_flagged": 0}
        self.sizes["own_offset"] = searches.NO_OWN if query.own_offset is None else query.own_offset
        self.sizes |= {"wants_value": int(value is not None), "workers": machine.units * _WORKERS}
        self.sizes |= {"has_spares": 0, "trial": 0}

    # The choice

    def ways(self) -> list[_Way]:
        """The filters. Where the exact sweep would be short for all points, a second is not worth its launches."""
        work = self.n * max(self.query.m, _SHORT_TILE) * (self.d + _FEW_DIMENSIONS)
        return self._all_ways()[: 1 if work < _SECOND_FILTER * searches._SMALL_SEARCH else 2]

    def _all_ways(self) -> list[_Way]:
        """The quickest filter that may do, and then one that clusters far apart do not defeat."""
        metric, n, m, d = self.answer.exact.metric, self.n, self.query.m, self.d
        rounding = Rounding.of(_FLOAT32, self.answer.exact.dtype)
        is_small = max(n, _EXACT_TILE.lines) * m * d < searches._SMALL_SEARCH or m < 2
        if is_small or max(n, m) >= 2**30 or not rounding.on_tensor_cores.holds_for(d):
            return []
        if _least_room(self.needed) > self.capacity or self.group_size < PLACES:
            return []
        differences = Differences if self.holding_dtype == _FLOAT32 else RoundedDifferences
        safe: Callable[..., Filter] = Dots if metric == "dot" else Cosines if metric == "cosine" else differences
        is_flat, crowd = n <= _FLAT_TILE.points, m ** (2 / d)
        quick = Squares if metric == "euclidean" and crowd <= searches.CROWDED and not is_flat else safe
        forms = [form(metric, _FLOAT32, rounding) for form in dict.fromkeys((quick, safe))]
        if self.needed == 1 and d <= _FEW_DIMENSIONS and forms[0].starts_at_offset:
            if m * (d + _PAIR_WORK) <= _SHORT_SWEEP:
                return [_Way(form, None) for form in forms]
            if n >= _HELD_PER_UNIT * self.machine.units:
                return [_Way(forms[0], None), *(self._tiled(form, _WIDE_TILE) for form in forms[1:])]
        if self.query.on_tensor_cores and suits_tensor_cores(metric, n, m, d):
            coarse = quick(metric, _FLOAT32, rounding.on_tensor_cores)
            return [self._tiled(coarse, TENSOR_TILE), self._tiled(forms[-1], _WIDE_TILE)]
        return [self._tiled(form, _FLAT_TILE if is_flat else _WIDE_TILE) for form in forms]

    def _tiled(self, form: Filter, shape: GroupShape) -> _Way:
        m, needed, is_flat = self.query.m, self.needed, shape is _FLAT_TILE
        shape = self._fitted(shape, _FLOAT32)
        if needed == 1 and m < _MANY_CENTERS and not is_flat:
            return _Way(form, shape)
        work = m * (_PAIR_WORK + (self.d // 4 if shape.on_tensor_cores else self.d))
        most = min(isqrt(work // (_ENTRY_WORK * needed)), self.capacity // _least_room(needed), m // (8 * needed))
        bits = min(max(most, 1).bit_length() - 1, _MOST_SKIP_BITS)
        return _Way(form, shape, bits, min(2 * _least_room(needed) << bits, self.capacity, m))

    def _fitted(self, shape: GroupShape, dtype: np.dtype, *, has_keys: bool = False) -> GroupShape:
        """*shape* without what the data leaves empty, and within the device's limits."""
        if shape.across == 4:
            columns = max(1 << bits_for(self.query.m), _SHORT_TILE) // shape.across
            shape = shape._replace(columns=min(shape.columns, columns))
        if shape.on_tensor_cores:  # wide coordinates wait in twice the registers
            columns = min(shape.columns, TENSOR_TILE.columns * 4 // self.holding_dtype.itemsize)
            return shape._replace(rows=shape.rows >> (2 * self.n <= shape.points), columns=columns)
        if self.group_size < _GROUP_SIZE:  # such a device has few registers too
            shape = shape._replace(columns=min(shape.columns, _FEW_COLUMNS))
        shape = shape._replace(quads=min(shape.quads, 1 << bits_for(ceil_div(self.d, QUAD)), self.group_size))

        def halved(shape: GroupShape) -> GroupShape:
            name = "lines" if shape.lines >= shape.across else "across"
            return shape._replace(**{name: getattr(shape, name) // 2})

        def n_bytes(shape: GroupShape) -> int:
            return shape.local_bytes(dtype) + has_keys * shape.length * (shape.points + 2) * dtype.itemsize

        while shape.group_size > self.group_size:
            shape = halved(shape)
        while n_bytes(shape) > self.machine.local_bytes and shape.group_size > 1:
            shape = shape._replace(quads=shape.quads // 2) if shape.quads > 1 else halved(shape)
        return shape

    def _least_parts(self, shape: GroupShape) -> int:
        """A class tells of two centres. With so many classes, few have more of the best than that."""
        return ceil_div(4 * self.needed, 3 * shape.across)

    def point_bytes(self) -> int:
        """About the most scratch memory that a point takes."""
        tiled = (
            8 * way.room + 12 * way.shape.across * self._least_parts(way.shape) for way in self.ways() if way.shape
        )
        return max([16 * self.needed, *tiled]) + 16

    # The kernels

    def plan(self, ways: list[_Way]) -> None:
        if ways:
            self._prepare(ways)
        for way in ways:
            if way is not ways[0] and self.n >= _TWIN_POINTS * self.query.m:
                self._count_twins()
            mark = self.planner.mark()
            if way.shape is None:
                self._hold(way.form)
            elif way.skip_bits is None:
                sizes = self.lead(way.form, way.shape)
                self._check(with_places(way.form, way.shape.columns), sizes, has_leaders=True)
            else:
                self._collect(way.form, way.shape, way.skip_bits, way.room)
            self.planner.recycle(mark)
            arrays, self.sizes["only_flagged"] = self.arrays, 1
            arrays |= {"flags": arrays["new_flags"], "flag_count": arrays["new_count"]}
            arrays |= {"new_flags": arrays["last_flags"], "new_count": arrays["last_count"]}
        self._sweep_exactly()

    def _scratch(self, **arrays: tuple[int, np.dtype]) -> None:
        for name, (size, dtype) in arrays.items():
            self.arrays[name] = self.planner.scratch((size,), dtype, "the lists of the nearest centres")

    def _call(self, kernel: GpuKernel | Prepare, sizes: dict[str, int], groups: int) -> None:
        groups = min(groups, self.machine.units * (_COLLECT_JOBS if self.sizes["only_flagged"] else 8 * _GROUPS))
        self.planner.call(kernel, self.sizes | sizes | {"groups": groups}, dict(self.arrays))

    def _prepare(self, ways: list[_Way]) -> None:
        self._scratch(origin=(self.d, self.holding_dtype), new_count=(1, _INT32), last_count=(1, _INT32))
        self._scratch(new_flags=(self.n, _INT32), last_flags=(self.n if ways[1:] else 1, _INT32))
        (xs, cs), form = self.rows, ways[0].form
        kernel = Prepare(xs.operand, cs.operand, self.group_size, amid_centers=form.metric == "dot")
        self._call(kernel, {"wanted": self.d * form.moves_centers}, 1)

    def _count_twins(self) -> None:
        m, self.sizes["has_spares"] = self.query.m, 1
        self._scratch(is_spare=(m, np.dtype(np.int8)))
        kernel = CountTwins(*self.rows, self.group_size, self.query.order.last_tie)
        self._call(kernel, {"least_flagged": _TWIN_POINTS * m}, ceil_div(m, self.group_size))

    def _cut(
        self, shape: GroupShape, jobs: int, least: int, most: int, slot_bytes: int
    ) -> tuple[dict[str, int], int, int]:
        """The sizes that cut a sweep into jobs, and the most jobs and lists that they lead to."""
        n, batches, batch = self.n, ceil_div(self.n, shape.points), min(self.n, shape.points)
        jobs = int(clamp(self.most_bytes // (batch * slot_bytes), 1, self.machine.units * jobs))
        most = max(most, least)
        parts = max(count_parts(batches, jobs, most), least)
        n_jobs, slots = batches * parts, n * parts
        if self.sizes["only_flagged"]:  # the fewer the points, the more parts
            n_jobs, slots = max(min(jobs, batches * most), n_jobs), max(min(n * most, jobs * batch), slots)
        return {"batch": shape.points, "jobs": jobs, "least_parts": least, "most_parts": most}, n_jobs, slots

    def _hold(self, form: Filter) -> None:
        form = with_places(form, PLACES)
        assert isinstance(form, Differences | Squares)
        kernel = HeldPoints(*self.rows, self.group_size, self.d, form, self.answer)
        self._call(kernel, {}, ceil_div(self.n, HELD * self.group_size))

    def lead(self, form: Filter, shape: GroupShape, skip_bits: int | None = None) -> dict[str, int]:
        """Find the leaders of all centres, or of a sample. Returns the sizes by which another kernel finds them."""
        is_sample, m = skip_bits is not None, self.query.m >> (skip_bits or 0)
        most = _MOST_SAMPLE_PARTS if is_sample else min(_MOST_CLASSES, self.capacity) // shape.across
        least, most = self._least_parts(shape), min(ceil_div(m, shape.length), most)
        sizes, jobs, slots = self._cut(shape, _LEADER_JOBS, least, most, 12 * shape.across)
        entries, run_bits = slots * shape.across, 0 if self.rows[1].operand.unit else _SECTOR_BITS
        self._scratch(norms=(self.n, _FLOAT32), scores=(entries, _FLOAT32), indices=(entries, _INT32))
        self._scratch(bounds=(entries, _FLOAT32))
        sizes |= {"classes": shape.across, "run_bits": run_bits, "skip_bits": skip_bits or 0, "sign": 1 - 2 * is_sample}
        kernel = FindLeaders(*self.rows, shape.group_size, shape, with_places(form, shape.columns), self.query.order)
        self._call(kernel, sizes, jobs)
        return sizes | {"room": entries // self.n}

    def _collect(self, form: Filter, shape: GroupShape, skip_bits: int, room: int) -> None:
        n = self.n
        self._scratch(thresholds=(n, _FLOAT32), counts=(n, _INT32))
        mark, sizes = self.planner.mark(), self.lead(form, shape, skip_bits)
        # An odd number, or the same class of each part would fall into a few bins.
        bins = min(max(4 * self.needed, self.group_size) - 1, 2 * self.capacity - 1)
        kernel = Thresholds(*self.rows, self.group_size, with_places(form, shape.columns), 2 * self.capacity)
        self._call(kernel, sizes | {"bins": bins}, self._teams(min(bins, 2 * sizes["room"]), kernel.capacity))
        self.planner.recycle(mark)
        self._scratch(norms=(n, _FLOAT32), scores=(n * room, _FLOAT32), indices=(n * room, _INT32))
        sizes, jobs, _ = self._cut(shape, _COLLECT_JOBS, 1, ceil_div(self.query.m, shape.length), 1)
        self._call(Collect(*self.rows, shape.group_size, shape, form, self.query.order), sizes | {"room": room}, jobs)
        self._check(form, {"room": room}, has_leaders=False)

    def _teams(self, entries: int, capacity: int) -> int:
        """The groups for a kernel in which each point has a team, and so many *entries*."""
        size = self.group_size
        team = team_size(size, self.n, ceil_div(entries, capacity // size), self.sizes["workers"])
        return ceil_div(self.n * team, size)

    def _check(self, listed: Filter, sizes: dict[str, int], *, has_leaders: bool) -> None:
        kernel = TeamCheck(*self.rows, self.group_size, listed, self.answer, has_leaders, self.capacity)
        self._call(kernel, sizes, self._teams(sizes["room"], self.capacity))

    def _sweep_exactly(self) -> None:
        exact, kept = self.answer.exact, self.needed
        shape = self._fitted(_EXACT_TILE, exact.dtype, has_keys=True)
        most = min(self.query.m // max(2 * shape.length, 4 * kept), _MOST_MERGED // kept)
        sizes, jobs, slots = self._cut(shape, _EXACT_JOBS, 1, most, 16 * kept)
        sizes |= {"kept": kept, "pitch": kept, "levels": kept.bit_length() - 1}
        self._scratch(scores=(slots * kept, exact.dtype), indices=(slots * kept, INDEX))
        self._call(ExactSweep(*self.rows, shape.group_size, shape, exact, self.query.order), sizes, jobs)
        self._call(MergeHeaps(*self.rows, self.group_size, self.answer), sizes, ceil_div(slots * kept, self.group_size))
