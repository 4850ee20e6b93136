"""The best k of each row: narrow a long row down, and sort what is left."""

from __future__ import annotations

from math import isqrt, prod
from typing import Any

import numpy as np

from argred.arrays.elements import Elements
from argred.arrays.kernels import Reduce, Rows
from argred.arrays.layout import arrange, buffer_names
from argred.arrays.lines import Lines, along_one_axis, check_k, pick_along, result_arrays
from argred.arrays.places import Place
from argred.arrays.workspace import SCRATCH_BYTES, View, Workspace
from argred.schedules.arithmetic import bits_for
from argred.schedules.family.selection import Select
from argred.schedules.family.sorting import ALL, LEADERS, LISTED, MEMBERS, Listing, MergeRuns, Sort, tile_bits

_FEW_MEMBERS = 4  # with fewer in a class, it is quicker to sort the whole row
_SHORT_ROW = 256


def top_k(place: Place, elements: Elements, k: Any, axis: Any) -> tuple[list[Any], Any]:
    elements, axis = along_one_axis("topk", elements, axis)
    k = check_k("topk", k, int(elements.shape[axis]), "the length of the axis")
    return pick_along(place, elements, axis, k, rank, "topk")


def rank(space: Workspace, lines: Lines, index: View, value: View | None = None) -> None:
    """Fill *index* and *value*, which have k entries for each row."""
    k = index.shape[-1]
    style, length, units = lines.style(space.machine, "topk", copies=2), lines.length, space.machine.units
    select, sort = Select(lines.source, style), Sort(lines.source, style)
    members = 1 << isqrt(length // k).bit_length() - 1
    if not style.is_gpu and select.suits(length, k):
        listing = Listing(LISTED, k * select.plan(prod(lines.row_shape), length, k, units)["parts"])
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
            plan = select.plan(prod(part.row_shape), length, k, units)
            last = Listing(LISTED, k * plan["parts"])
            listed = space.scratch((*part.row_shape, last.entries), np.int64)
            part.run(space, select, plan, {"listed": listed})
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
    lines.run(space, sort, {**plan, **sizes}, {"listed": listed, **results, **named("new", new)})
    merge = MergeRuns(sort.source, sort.style)
    for level in range(tile_bits(sort.style), bits_for(listing.entries)):
        old, new = new, old
        merging = {**merge.plan(rows, listing.entries, k, level, space.machine.units), **sizes, "pitch": plan["pitch"]}
        lines.run(space, merge, merging, {**results, **named("old", old), **named("new", new)})
