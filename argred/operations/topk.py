"""``topk``: the best k elements of each row. A long row is narrowed down, and what is left is sorted."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from math import isqrt, prod
from typing import Any, Self

import loopy as lp
import numpy as np

from argred.inputs.description import Inputs, Mask
from argred.inputs.views import Shape, View, dense_strides
from argred.operations.base import INDEX, as_k, check_k
from argred.operations.kernels import ReductionSpec, RowReduction, Take, fits_lanes, key_dtypes
from argred.operations.reduce import plan_reduce
from argred.operations.rows import RowBatch, RowOperation, result_arguments
from argred.orders import has_comparison
from argred.runtime.chunking import Arrays, ChunkLimits, Host
from argred.runtime.plans import Planner
from argred.schedules.arithmetic import bits_for, ceil_div
from argred.schedules.family.base import KernelConfig
from argred.schedules.family.counting import CountPlaces, PickInTurn
from argred.schedules.family.insertion import Insert
from argred.schedules.family.scores import rank_bits
from argred.schedules.family.selection import Select
from argred.schedules.family.sieve import Sieve, takes_values
from argred.schedules.family.sorting import ALL, LEADERS, LISTED, MEMBERS, Listing, MergeRuns, Sort, tile_bits

_SCRATCH_BYTES = 1 << 26  # what one scratch array for a batch of rows may take
_FEW_MEMBERS = 4  # with fewer in a class, it is quicker to sort the whole row
_SHORT_ROW = 256
_ALIGNED_CLASSES = 16  # with a multiple of this, all members start at a multiple of a vector's size
_ROWS_TO_SPREAD = 8  # from so many rows on, a group for each beats merging
_MOST_SCORED = 1 << 30  # rows, and elements in a row. Kernels count them in 32 bits
_MOST_SIEVES = 8  # launches for one k
_HELD_RUN, _STAGED_RUN, _LONG_RUN = 64, 512, 8192  # bytes
_MOVE_WORK = 12  # for an entry in one level of a sort, or of the tree of the best so far


@dataclass(frozen=True)
class TopK(RowOperation):
    """The best *k* elements of each row, best first."""

    k: int

    @classmethod
    def checked(cls, inputs: Inputs, k: Any, axis: Any, largest: Any, ties: str, order: Any, **gaps: Any) -> Self:
        function = "argmax" if largest else "argmin"
        self = cls.over("topk", function, inputs, axis, ties, order, True, as_k("topk", k), **gaps)
        check_k("topk", self.k, self.length, "the length of the axis")
        return self

    @property
    def count(self) -> int:
        return self.k

    def check_found(self, index: np.ndarray) -> None:
        if self.checks_found and index.size:  # what is lacking comes last
            super().check_found(np.moveaxis(index, self.result_axis, 0)[-1, ...])

    def plan_rows(self, planner: Planner, rows: RowBatch, index: View, value: View | None) -> None:
        plan_best_k(planner, rows, index, value)

    def limits(self, host: Host) -> ChunkLimits:
        k, size = self.k, max([dtype.itemsize for dtype in self.spec.dtypes])
        each = 2 * size + 4 * (size + 4) * min(k / 4096, 1)  # its place in the file, a copy, and the runs of a sort
        rows = min(host.budget / merge_bytes(k, size), host.max_bytes / (k * max(size, 8)))
        # From a part of fewer than 4k elements, little would drop out before the merge.
        return ChunkLimits(min(host.budget / each, host.max_bytes / size), rows, least_length=4 * k)

    def on_part(self, shape: Shape) -> Self:
        return replace(self, shape=shape, k=min(self.k, prod(shape[k] for k in self.axes)))

    def merge(self, host: Host, partials: Sequence[Arrays]) -> Arrays:
        return merge_best_k(host, self.spec, partials, self.k, self.result_axis)

    @classmethod
    def example(cls, name: str, inputs: Inputs, axis: int | None, k: int) -> Self:
        return cls.checked(inputs, k, -1 if axis is None else axis, True, "first", None)

    @property
    def tuning_key(self) -> tuple[str, str, str]:
        return "topk", key_dtypes(self.spec)[0].name, "contiguous"

    def planted(self, rng: np.random.Generator) -> tuple[Arrays, np.ndarray]:
        data, places = self.with_winners(rng, self.k, noise=100)
        return [data], places

    def ragged(self) -> Self:
        return replace(super().ragged(), k=min(self.k, 1001))


def merge_bytes(k: int, itemsize: int) -> int:
    """The memory to allow for a row whose best *k* are merged from chunks."""
    return 16 * k * (itemsize + 8)


def merge_best_k(host: Host, spec: ReductionSpec, partials: Sequence[Arrays], k: int, axis: int) -> Arrays:
    """The best *k* or fewer of some partial results, each of which has its best first along *axis*."""
    step = -1 if spec.ties == "last" else 1  # a stable sort needs equals in the order of their indices
    rows = np.moveaxis(partials[0][0], axis, -1).shape[:-1]
    lists = [[np.moveaxis(x, axis, -1).reshape(prod(rows), -1)[:, ::step] for x in partial] for partial in partials]
    index, *values = (np.ascontiguousarray(np.concatenate(field, 1)) for field in zip(*lists, strict=True))

    def best(spec: ReductionSpec, arrays: Arrays, count: int) -> Arrays:
        return host.run(TopK("topk", spec, index.shape, (1,), True, min(count, index.shape[1])), arrays)

    def taken(array: np.ndarray, places: np.ndarray, filler: Any = np.False_) -> np.ndarray:
        return host.run(Take(array.dtype, 1, filler), [array, places], [np.empty(places.shape, array.dtype)])[0]

    if any((a[0].max(1) > b[0].min(1)).any() for a, b in pairwise(lists)):  # the parts interleave
        places, index = best(ReductionSpec("argmin", "first", (INDEX,)), [index], index.shape[1])
        values = [taken(value, places) for value in values]
    masks = [(index < 0).view(np.int8)] if index.min() < 0 else []
    places, *values = best(spec._replace(masks=tuple(Mask(x.dtype, hides=True) for x in masks)), values + masks, k)
    return [np.moveaxis(x.reshape(*rows, -1), -1, axis) for x in (taken(index, places, -1), *values)]


def plan_best_k(planner: Planner, rows: RowBatch, index: View, value: View | None = None) -> None:
    """Fill *index* and *value*, which have k entries for each row."""
    k, machine, length = index.shape[-1], planner.machine, rows.length
    config = rows.config(machine, "topk", copies=2)
    if not config.is_gpu and _plan_in_lanes(planner, rows, config, index, value):
        return
    if config.is_gpu and _plan_by_scores(planner, rows, config, index, value):
        return
    select, sort = Select(rows.source, config), Sort(rows.source, config)
    members = _members(length, k)
    work = length * (4 if _is_dense(rows) else 20) + _MOVE_WORK * k * k.bit_length() * (length // k).bit_length()

    def selection(batch: RowBatch) -> dict[str, int]:
        return select.plan(prod(batch.row_shape), length, k, batch.units(machine, work))

    if not config.is_gpu and select.suits(length, k):
        listing = Listing(LISTED, k * selection(rows)["parts"])
    elif config.is_gpu and isinstance(rows.source, RowReduction) and members >= _FEW_MEMBERS and length > _SHORT_ROW:
        listing = Listing(LEADERS, length // members, length // members, members)
    else:
        listing = Listing(ALL, length)

    plan, mark = sort.plan(1, listing, k, machine.units), planner.mark()
    row_bytes = 8 * max(listing.entries * (listing.mode != ALL), plan["pitch"] * (plan["pieces"] > 1))
    most = _SCRATCH_BYTES // row_bytes if row_bytes else 1 << 30
    for batch, results in rows.split([index, value] if value else [index], most):
        planner.recycle(mark)
        listed, last = index.untouched(), listing
        if listing.mode == LISTED:
            plan = selection(batch)
            last = Listing(LISTED, k * plan["parts"])
            listed = planner.scratch((*batch.row_shape, last.entries), INDEX)
            batch.call_in_waves(planner, select, plan, {"listed": listed}, work)
        elif listing.mode == LEADERS:
            # The k best are all in the k classes with the best leaders, or among the few that fit into no class.
            listed = planner.scratch((*batch.row_shape, k), INDEX)
            _plan_sort(planner, batch, sort, listing, _plan_leaders(planner, batch, listing, INDEX)[0], listed)
            last = listing._replace(mode=MEMBERS, entries=k * members + length % members)
        _plan_sort(planner, batch, sort, last, listed, *results)


def _members(length: int, k: int) -> int:
    """The size of a class, with which a row has about as many leaders as k classes have members."""
    return 1 << isqrt(length // k).bit_length() - 1


def _is_dense(rows: RowBatch) -> bool:
    return all(abs(view.strides[-1]) <= 1 for view in rows.by_row.values())


def _plan_by_scores(planner: Planner, rows: RowBatch, config: KernelConfig, index: View, value: View | None) -> bool:
    """Plan a team or a group of a GPU for each row, if that can be done and is quicker than to merge."""
    k, machine, length, n_rows = index.shape[-1], planner.machine, rows.length, prod(rows.row_shape)
    if max(length, n_rows) > _MOST_SCORED or not (ranks := _rank_widths(rows)):
        return False
    is_spread = not _is_dense(rows) and length > _SHORT_ROW and n_rows > machine.units  # neighbours share their lines
    shape = (rows.source, config, ranks, (n_rows, length), k, machine)
    short: PickInTurn | CountPlaces | None = PickInTurn.suiting(*shape)
    if length >= _FEW_MEMBERS * k and not is_spread:
        short = short or CountPlaces.suiting(*shape)
    if short:
        sizes, results = result_arguments(index, value)
        rows.call(planner, short, {**short.plan(n_rows, length, k), **sizes}, results, rows.load(machine, 4 * length))
        return True

    sieve, size = Sieve.suiting(*shape), rows.keys[0].itemsize
    listing, launches = Listing(ALL, length), sieve.launches(k)
    is_read_once = is_spread or length * size * max(n_rows // machine.units, 1) > config.tuning.split_bytes
    if is_read_once and launches == 1 and (members := _members(length, k)) >= _FEW_MEMBERS:
        listing = _classes(rows, members)  # a further launch saves one of two passes
    elif is_spread:
        return False
    # Merging spreads even one row over the device, which pays for its launches if the rows are few and very long.
    is_long = launches * listing.entries * size > config.tuning.group_bytes * min(n_rows, _ROWS_TO_SPREAD)
    is_wide = launches > (_MOST_SIEVES if 3 * n_rows >= machine.units else 1)
    if length < max(_SHORT_ROW, _FEW_MEMBERS * k) or is_long or is_wide or not sieve.most_kept:
        return False
    _plan_sieve(planner, rows, sieve, listing, index, value)
    return True


def _classes(rows: RowBatch, members: int) -> Listing:
    """The leaders for a sieve."""
    classes, runs = rows.length // members, _suit_runs(rows, members)
    classes -= classes % _ALIGNED_CLASSES if classes > _ALIGNED_CLASSES**2 and not runs else 0
    return Listing(LEADERS, classes, classes, members, runs)


def _suit_runs(rows: RowBatch, members: int) -> bool:
    """Should a class be a run of neighbours? Those are quicker to read again, if the plain reduction is quick on them.

    That holds for long runs, for those that one work-item loads in aligned vectors, and for short ones without gaps.
    """
    views = list(rows.by_row.values())
    n_bytes = members * max(view.dtype.itemsize for view in views)
    is_aligned = all(step * x.dtype.itemsize % 16 == 0 for x in views for step in (x.start, *_row_steps(x)))
    is_flat = rows.length % members == 0 and all(_row_steps(x) in ([], [rows.length]) for x in views)
    is_quick = n_bytes >= _LONG_RUN or (n_bytes <= _HELD_RUN and is_aligned) or (n_bytes <= _STAGED_RUN and is_flat)
    return is_quick and all(view.strides[-1] == 1 for view in views)


def _row_steps(view: View) -> list[int]:
    return [step for length, step in zip(view.shape[:-1], view.strides, strict=False) if length > 1]


def _plan_sieve(
    planner: Planner, rows: RowBatch, sieve: Sieve, listing: Listing, index: View, value: View | None
) -> None:
    """A k that is too large for local memory takes several launches."""
    room = _SCRATCH_BYTES // max(rows.keys[0].itemsize, 4) - sieve.slack
    most = room // listing.classes if listing.classes else _MOST_SCORED
    mark, dtypes = planner.mark(), [np.int32, *[rows.source.value_dtype] * takes_values(rows.source)]
    k = index.shape[-1]
    step = ceil_div(k, sieve.launches(k))
    for batch, (indices, *values) in rows.split([index, value] if value else [index], most):
        planner.recycle(mark)
        leaders = [index.untouched()] * 2
        if listing.classes:
            leaders = _plan_leaders(planner, batch, listing, *dtypes, slack=sieve.slack)
        sizes, arrays = result_arguments(indices, values[0] if values else None)
        arrays |= zip(("listed", "tops"), leaders, strict=False)
        for done in range(0, k, step):
            plan = sieve.plan(prod(batch.row_shape), listing, min(step, k - done), done)
            kernel = replace(sieve, resumes=done > 0)
            batch.call(planner, kernel, sizes | plan, arrays, batch.load(planner.machine, 4 * rows.length))


def _rank_widths(rows: RowBatch) -> tuple[int, ...] | None:
    """The bits of each key's rank. A user's comparison has no ranks, and many keys would not fit into registers."""
    if not isinstance(rows.source, RowReduction):  # its elements are too costly to evaluate twice
        return None
    spec = rows.source.spec
    if spec.order and (has_comparison(spec.order) or sum(dtype.itemsize for dtype in rows.keys) > 16):
        return None
    return tuple(map(rank_bits, rows.keys if spec.order else spec.dtypes))


def _plan_in_lanes(planner: Planner, rows: RowBatch, config: KernelConfig, index: View, value: View | None) -> bool:
    """Plan a row in each lane of a CPU, if that can be done and is the quickest way."""
    k, machine, views = index.shape[-1], planner.machine, [index, value] if value else [index]
    width = max(min(config.tuning.lanes, machine.native_lanes), 2)
    if not isinstance(rows.source, RowReduction) or not fits_lanes(rows.source) or max(rows.row_shape) < width:
        return False
    if rows.row_shape[-1] < width:
        rows, views = rows.with_last_axis(rows.row_shape.index(max(rows.row_shape)), views)
    abreast, (sizes, results) = rows.abreast(machine, width), result_arguments(views[0], value and views[1])
    insert = Insert((abreast or rows).source, config, width, bool(abreast))
    if not insert.suits(prod(rows.row_shape), rows.length, k, machine.units):
        return False
    work = max(insert.work(rows.length, k) / 2, 4 * rows.length) + _MOVE_WORK * k
    plan = insert.plan(rows.row_shape, rows.length, k, rows.units(machine, work))
    rows.call_in_waves(planner, insert, {**plan, **sizes}, results, work)
    return True


def _plan_leaders(planner: Planner, rows: RowBatch, listing: Listing, *dtypes: Any, slack: int = 0) -> list[View]:
    """For each class, the number of its best member and, given a second dtype, its value.

    This is a plain reduction, and the only pass over all data. The flat arrays have *slack* further entries.
    """
    assert isinstance(rows.source, RowReduction)
    shape = (*rows.row_shape, listing.members, listing.classes)
    table = (*rows.row_shape, listing.classes)
    buffers = [planner.scratch((prod(table) + slack,), dtype) for dtype in dtypes]
    leaders = [view._replace(shape=table, strides=dense_strides(table)) for view in buffers]
    inputs = [
        view._replace(shape=shape, strides=(*view.strides[:-1], *(view.strides[-1] * step for step in listing.steps)))
        for view in rows.by_row.values()
    ]
    results = [view._replace(strides=(*view.strides[:-1], 0, 1)) for view in leaders]
    plan_reduce(planner, rows.source.spec, inputs, [len(shape) - 2], results)
    return buffers


def _plan_sort(
    planner: Planner, rows: RowBatch, sort: Sort, listing: Listing, listed: View, index: View, value: View | None = None
) -> None:
    """Sort tiles of the listed elements, and merge their runs level by level."""
    n_rows, k, machine = prod(rows.row_shape), index.shape[-1], planner.machine
    plan, (sizes, results) = sort.plan(n_rows, listing, k, machine.units), result_arguments(index, value)

    def runs(*, is_needed: bool) -> list[View]:
        dtypes = (*rows.keys, sort.config.position_dtype)
        return [planner.scratch((n_rows * plan["pitch"],), t) if is_needed else index.untouched() for t in dtypes]

    def named(prefix: str, views: list[View]) -> dict[str, View]:
        return {f"{prefix}{k}": view for k, view in enumerate(views)}

    new, old = runs(is_needed=plan["pieces"] > 1), runs(is_needed=plan["pieces"] > 2)
    work = _MOVE_WORK * listing.entries * min(k.bit_length() + 1, tile_bits(sort.config))
    rows.call_in_waves(planner, sort, {**plan, **sizes}, {"listed": listed, **results, **named("new", new)}, work)
    # Counting in 32 bits saves a sixth of the time under NVRTC, and adds a third under NVIDIA's OpenCL.
    is_narrow = machine.target is lp.CudaTarget and listing.entries < 2**30
    merge = MergeRuns(sort.source, sort.config, np.int32 if is_narrow else np.int64)
    for level in range(tile_bits(sort.config), bits_for(listing.entries)):
        old, new = new, old
        work = 2 * _MOVE_WORK * min(listing.entries, k * ceil_div(listing.entries, 2 << level))  # through memory
        merging = merge.plan(n_rows, listing.entries, k, level, rows.units(machine, work))
        arrays = {**results, **named("old", old), **named("new", new)}
        rows.call_in_waves(planner, merge, {**merging, **sizes}, arrays, work)
