"""The best k of each row: narrow a long row down, and sort what is left."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from math import inf, isqrt, prod
from typing import Any

import numpy as np

from argred.arrays.chunks import Box, boxes, flattened, readable, shrunk
from argred.arrays.elements import Elements
from argred.arrays.kernels import Reduce, ReductionSpec, Rows
from argred.arrays.layout import arrange, buffer_names
from argred.arrays.lines import (
    Lines,
    check_k,
    check_unmasked,
    empty_results,
    fits,
    joined,
    pick_at_once,
    picked,
    result_arrays,
)
from argred.arrays.places import HostPlace, Place
from argred.arrays.request import make_request
from argred.arrays.workspace import SCRATCH_BYTES, View, Workspace
from argred.orders import with_passenger
from argred.runtime.streaming import budget_for, done_with
from argred.schedules.arithmetic import bits_for, ceil_div
from argred.schedules.family.selection import Select
from argred.schedules.family.sorting import ALL, LEADERS, LISTED, MEMBERS, Listing, MergeRuns, Sort, tile_bits

_FEW_MEMBERS = 4  # with fewer in a class, it is quicker to sort the whole row
_SHORT_ROW = 256
_MOVE_WORK = 12  # for an entry in one level of a sort, or of the tree of the best so far


def top_k(place: Place, elements: Elements, k: Any, axis: Any) -> tuple[list[Any], Any]:
    elements = elements.with_masks_apart()
    values, index = unchecked_top_k(place, elements, k, axis)
    check_unmasked("topk", elements.is_masked, index)
    return values, index


def unchecked_top_k(place: Place, elements: Elements, k: Any, axis: Any) -> tuple[list[Any], Any]:
    """Where a row has too few candidates, its last indices are -1."""
    axes = make_request(elements.ranking, elements.shape, axis, False).axes
    length = int(prod(elements.shape[j] for j in axes))
    k = check_k("topk", k, length, "the length of the axis")
    if k and isinstance(place, HostPlace):
        max_size, max_rows = _chunk_bounds(place, elements, k)
        if not fits(place, elements, min(max_size, max_rows * length)):
            index, *values = _in_chunks(place, elements, axes, k)
            return values, index
    index, *values = pick_at_once(place, elements, axes, k, rank, "topk")
    return values, index


def _chunk_bounds(place: HostPlace, elements: Elements, k: int) -> tuple[float, float]:
    """The most elements and the most rows of a chunk of host data."""
    size, budget = max(dtype.itemsize for dtype in elements.ranking.dtypes), budget_for(elements.operands)
    each = 2 * size + 4 * (size + 4) * min(k / 4096, 1)  # its place in the file, a copy, and the runs of a sort
    max_size = min(budget / each, place.max_bytes / size)
    return max_size, min(budget / merge_bytes(k, size), place.max_bytes / (k * max(size, 8)))


def merge_bytes(k: int, itemsize: int) -> int:
    """The memory to allow for a row whose best *k* are merged from chunks."""
    return 16 * k * (itemsize + 8)


def _in_chunks(place: HostPlace, elements: Elements, axes: tuple[int, ...], k: int) -> list[np.ndarray]:
    """The indices and the values. The chunks follow the strides, so they may cut through the rows in any way."""
    ranking, operands, _ = elements
    _, lengths, axis = joined(elements.shape, axes)
    results = empty_results(place, ranking.dtypes, (*lengths[:axis], k, *lengths[axis + 1 :]))
    last, (max_size, max_rows) = len(lengths) - 1, _chunk_bounds(place, elements, k)
    along = range(last, last + len(axes))
    views = [np.moveaxis(np.broadcast_to(x, elements.shape), axes, along) for x in operands]
    shape, least = views[0].shape, min(4 * k, lengths[axis])
    few_rows = shrunk(views, shape, range(last), inf, max_rows * lengths[axis])
    tile = shrunk(views, few_rows, range(len(shape)), place.max_bytes, max_size)
    if prod(tile[last:]) < least:  # little would drop out before the merge, so gather longer pieces
        few_rows = shrunk(views, few_rows, range(last), inf, max_size / least * lengths[axis])
        tile = shrunk(views, few_rows, along, inf, max(max_size, least * prod(few_rows[:last])))
    for rows in boxes(shape[:last], tile[:last]):
        best: list[np.ndarray] = []
        for box in boxes(shape[last:], tile[last:]):
            parts = [view[(*rows, *box)] for view in views]
            chunk = [flattened(readable(x, place.max_bytes), slice(last, len(shape))) for x in parts]
            flat = chunk[0].shape
            index, *values = picked(place, Elements(ranking, chunk, flat), last, min(k, flat[-1]), rank)
            found = [in_whole(index, box, shape[last:]), *values]
            best = merge_top(place, ranking, [best, found], k) if best else found
            done_with(parts, parts[0].size)
        for result, source in zip(results, best, strict=False):
            np.moveaxis(result, axis, -1)[rows] = source
    return results


def in_whole(index: np.ndarray, box: Box, whole: tuple[int, ...]) -> np.ndarray:
    """Indices that count through a part of the shape *whole*, as they count through all of it."""
    lengths = tuple(part.stop - part.start for part in box)
    if lengths == whole:
        return index
    inside = np.unravel_index(np.maximum(index.ravel(), 0), lengths)
    places = [place + part.start for place, part in zip(inside, box, strict=True)]
    return np.where(index < 0, -1, np.ravel_multi_index(places, whole).reshape(index.shape))


def merge_top(place: HostPlace, ranking: ReductionSpec, lists: Sequence[list[np.ndarray]], k: int) -> list[np.ndarray]:
    """The best *k* or fewer of some lists. Each is indices and then values, with the best first along the last axis."""
    step = -1 if ranking.ties == "last" else 1  # a stable sort needs equals in the order of their indices
    index, *values = (np.concatenate([x[..., ::step] for x in field], -1) for field in zip(*lists, strict=True))
    shape, last = index.shape, index.ndim - 1
    if any((a[0].max(-1) > b[0].min(-1)).any() for a, b in pairwise(lists)):  # the lists' ranges interleave
        indices = Elements(ReductionSpec("argmin", "first", (index.dtype,)), [index], shape)
        order, index = picked(place, indices, last, shape[-1], rank)
        values = [np.take_along_axis(value, order, -1) for value in values]
    carrying = ranking._replace(dtypes=(*ranking.dtypes, index.dtype), order=with_passenger(ranking.order))
    masks = [index < 0] if index.min() < 0 else []
    merged = Elements(carrying, [*values, index, *masks], shape)
    places, *values, index = picked(place, merged, last, min(k, shape[-1]), rank)
    return [np.where(places < 0, -1, index) if masks else index, *values]


def rank(space: Workspace, lines: Lines, index: View, value: View | None = None) -> None:
    """Fill *index* and *value*, which have k entries for each row."""
    k = index.shape[-1]
    style, length, units = lines.style(space.machine, "topk", copies=2), lines.length, space.machine.units
    select, sort = Select(lines.source, style), Sort(lines.source, style)
    members = 1 << isqrt(length // k).bit_length() - 1
    is_dense = all(abs(view.strides[-1]) <= 1 for view in lines.by_row.values())
    work = length * (4 if is_dense else 20) + _MOVE_WORK * k * k.bit_length() * (length // k).bit_length()

    def selection(part: Lines) -> dict[str, int]:
        return select.plan(prod(part.row_shape), length, k, part.units(space.machine, work))

    if not style.is_gpu and select.suits(length, k):
        listing = Listing(LISTED, k * selection(lines)["parts"])
    elif style.is_gpu and isinstance(lines.source, Rows) and members >= _FEW_MEMBERS and length > _SHORT_ROW:
        listing = Listing(LEADERS, length // members, length // members, members)
    else:
        listing = Listing(ALL, length)

    plan = sort.plan(1, listing, k, units)
    row_bytes = 8 * max(listing.entries * (listing.mode != ALL), plan["pitch"] * (plan["pieces"] > 1))
    most = SCRATCH_BYTES // row_bytes if row_bytes else 1 << 30
    for part, results in lines.batches([index, value] if value else [index], most):
        space.recycle()
        listed, last = index._replace(memory=None), listing
        if listing.mode == LISTED:
            plan = selection(part)
            last = Listing(LISTED, k * plan["parts"])
            listed = space.scratch((*part.row_shape, last.entries), np.int64)
            part.run_in_waves(space, select, plan, {"listed": listed}, work)
        elif listing.mode == LEADERS:
            # The k best are all in the k classes with the best leaders, or among the few that fit into no class.
            listed = space.scratch((*part.row_shape, k), np.int64)
            _sort(space, part, sort, listing, _leaders(space, part, listing), k, listed)
            last = listing._replace(mode=MEMBERS, entries=k * members + length % members)
        _sort(space, part, sort, last, listed, k, *results)


def _leaders(space: Workspace, lines: Lines, listing: Listing) -> View:
    """For each class, the number of its best member. This is a plain reduction, and the only pass over all data."""
    assert isinstance(lines.source, Rows)
    rows, operands = lines.row_shape, list(lines.by_row.values())
    leaders = space.scratch((*rows, listing.classes), np.int64)
    strides = [(*view.strides[:-1], view.strides[-1] * listing.classes, view.strides[-1]) for view in operands]
    strides += [(*leaders.strides[:-1], 0, 1)] * 2
    steps = (*[0] * len(rows), 1, 0)
    layout = arrange((*rows, listing.members, listing.classes), (len(rows),), tuple(strides), steps)
    sizes = layout.scalars([*(view.start for view in operands), 0, 0], 0, wants_value=False)
    n_values = len(lines.source.ranking.dtypes)
    views = [*operands, leaders, *[leaders._replace(memory=None)] * n_values]
    arrays = dict(zip(buffer_names(len(operands), n_values), views, strict=True))
    space.run(Reduce(lines.source.ranking, lines.source.masks, leaders.dtype, layout.form), dict(sizes), arrays)
    return leaders


def _sort(
    space: Workspace, lines: Lines, sort: Sort, listing: Listing, listed: View, k: int, index: View,
    value: View | None = None,
) -> None:  # fmt: skip
    rows = prod(lines.row_shape)
    plan = sort.plan(rows, listing, k, space.machine.units)
    sizes, results = result_arrays(index, value)
    dtypes = (*lines.keys, sort.config.position_dtype)

    def runs(*, is_needed: bool) -> list[View]:
        unused = index._replace(memory=None)
        return [space.scratch((rows * plan["pitch"],), dtype) if is_needed else unused for dtype in dtypes]

    def named(prefix: str, views: list[View]) -> dict[str, View]:
        return {f"{prefix}{k}": view for k, view in enumerate(views)}

    new, old = runs(is_needed=plan["pieces"] > 1), runs(is_needed=plan["pieces"] > 2)
    work = _MOVE_WORK * listing.entries * min(k.bit_length() + 1, tile_bits(sort.config))
    lines.run_in_waves(space, sort, {**plan, **sizes}, {"listed": listed, **results, **named("new", new)}, work)
    merge = MergeRuns(sort.source, sort.config)
    for level in range(tile_bits(sort.config), bits_for(listing.entries)):
        old, new = new, old
        work = 2 * _MOVE_WORK * min(listing.entries, k * ceil_div(listing.entries, 2 << level))  # through memory
        merging = merge.plan(rows, listing.entries, k, level, lines.units(space.machine, work))
        arrays = {**results, **named("old", old), **named("new", new)}
        lines.run_in_waves(space, merge, {**merging, **sizes}, arrays, work)
