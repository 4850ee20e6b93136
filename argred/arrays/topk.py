"""The best k of each row: narrow a long row down, and sort what is left."""

from __future__ import annotations

from math import isqrt, prod
from typing import Any

import numpy as np

from argred.arrays.elements import Elements
from argred.arrays.kernels import Ranking, Reduce, Rows
from argred.arrays.layout import arrange, buffer_names
from argred.arrays.lines import Lines, along_one_axis, check_k, check_unmasked, pick_along, result_arrays
from argred.arrays.places import HostPlace, Place
from argred.arrays.workspace import SCRATCH_BYTES, View, Workspace
from argred.orders import with_passenger
from argred.runtime.streaming import unreported
from argred.schedules.arithmetic import bits_for, ceil_div
from argred.schedules.family.selection import Select
from argred.schedules.family.sorting import ALL, LEADERS, LISTED, MEMBERS, Listing, MergeRuns, Sort, tile_bits

_FEW_MEMBERS = 4  # with fewer in a class, it is quicker to sort the whole row
_SHORT_ROW = 256
_MOVE_WORK = 12  # for an entry in one level of a sort, or of the tree of the best so far


def top_k(place: Place, elements: Elements, k: Any, axis: Any) -> tuple[list[Any], Any]:
    elements, axis = along_one_axis("topk", elements, axis)
    k = check_k("topk", k, int(elements.shape[axis]), "the length of the axis")
    if k and isinstance(place, HostPlace) and prod(elements.shape):
        strides = (
            x.strides[axis - len(elements.shape)] for x in elements.operands if x.ndim >= len(elements.shape) - axis
        )
        step = max(place.max_bytes / max(*map(abs, strides), 1), 4 * k)
        if elements.shape[axis] > step:
            return _in_pieces(place, elements, k, axis, int(step))
    return pick_along(place, elements, axis, k, rank, "topk")


def _in_pieces(place: Place, elements: Elements, k: int, axis: int, step: int) -> tuple[list[Any], Any]:
    """For host data whose rows do not fit into a buffer, or into the memory budget."""
    n_operands, (ranking, operands, shape) = len(elements.operands), elements.with_masks_last()
    best: list[np.ndarray] = []
    for first in range(0, shape[axis], step):
        part = [np.broadcast_to(x, shape)[(*[slice(None)] * axis, slice(first, first + step))] for x in operands]
        count = min(k, part[0].shape[axis])
        values, index = pick_along(place, Elements(ranking, part, part[0].shape), axis, count, rank, "topk")
        lists = [x for x in (best, [index + first, *values]) if x]
        joined = [
            np.concatenate([in_index_order(ranking, axis, x) for x in field], axis)
            for field in zip(*lists, strict=True)
        ]
        with unreported():
            best = merge_top(place, ranking, joined, k, axis)
    check_unmasked("topk", best[1 + n_operands :])
    return best[1 : 1 + n_operands], best[0]


def in_index_order(ranking: Ranking, axis: int, results: np.ndarray) -> np.ndarray:
    """Turns the best first into an order in which equals come by their index, as a merge needs, and back."""
    return np.flip(results, axis) if ranking.ties == "last" else results


def merge_top(place: Place, ranking: Ranking, results: list[np.ndarray], k: int, axis: int) -> list[np.ndarray]:
    """The best k or fewer of some indices and values, among which equals come in the order of their indices."""
    index, *values = results
    carrying = ranking._replace(dtypes=(*ranking.dtypes, index.dtype), order=with_passenger(ranking.order))
    elements = Elements(carrying, [*values, index], index.shape)
    (*values, index), _ = pick_along(place, elements, axis, min(k, index.shape[axis]), rank, "topk")
    return [index, *values]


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
    views = [*operands, leaders, *[leaders._replace(memory=None)] * len(operands)]
    arrays = dict(zip(buffer_names(len(operands), len(operands)), views, strict=True))
    space.run(Reduce(lines.source.ranking, (), leaders.dtype, layout.form), dict(sizes), arrays)
    return leaders


def _sort(
    space: Workspace, lines: Lines, sort: Sort, listing: Listing, listed: View, k: int, index: View,
    value: View | None = None,
) -> None:  # fmt: skip
    rows = prod(lines.row_shape)
    plan = sort.plan(rows, listing, k, space.machine.units)
    sizes, results = result_arrays(index, value)
    dtypes = (*lines.keys, sort.style.position_dtype)

    def runs(*, is_needed: bool) -> list[View]:
        unused = index._replace(memory=None)
        return [space.scratch((rows * plan["pitch"],), dtype) if is_needed else unused for dtype in dtypes]

    def named(prefix: str, views: list[View]) -> dict[str, View]:
        return {f"{prefix}{k}": view for k, view in enumerate(views)}

    new, old = runs(is_needed=plan["pieces"] > 1), runs(is_needed=plan["pieces"] > 2)
    work = _MOVE_WORK * listing.entries * min(k.bit_length() + 1, tile_bits(sort.style))
    lines.run_in_waves(space, sort, {**plan, **sizes}, {"listed": listed, **results, **named("new", new)}, work)
    merge = MergeRuns(sort.source, sort.style)
    for level in range(tile_bits(sort.style), bits_for(listing.entries)):
        old, new = new, old
        work = 2 * _MOVE_WORK * min(listing.entries, k * ceil_div(listing.entries, 2 << level))  # through memory
        merging = merge.plan(rows, listing.entries, k, level, lines.units(space.machine, work))
        arrays = {**results, **named("old", old), **named("new", new)}
        lines.run_in_waves(space, merge, {**merging, **sizes, "pitch": plan["pitch"]}, arrays, work)
