"""Where a CPU's lanes hold rows and a loop goes along those, move the elements in squares, and not one by one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import pymbolic.primitives as p

from argred.compat import domains
from argred.compat.c_vectors import WideAccess
from argred.dtypes import element_type
from argred.ir.expressions import Expr, dependencies, less, substitute, transform
from argred.schedules.general.costs import SHORTEST_SQUARE
from argred.schedules.general.dependence import ArrayUse, accesses, is_in_bounds
from argred.schedules.general.places import Place, TileAxis
from argred.schedules.general.splitting import counted, into_runs
from argred.schedules.general.transfers import Transfers
from argred.schedules.general.tree import Assign, Loop, Node, Variables, index_of, loops_in, mapped, name_of
from argred.schedules.writer import LANEWISE

_WIDE = frozenset([WideAccess()])


def in_squares(loop: Loop, wide: Loop, width: int, facts: Sequence[Expr], variables: Variables) -> Loop:
    """Cut an innermost *loop* into runs of *width* iterations, which work on copies of what they read and write.

    Before::

        for j
            out[i, j] = f(a[i, j])

    After::

        for run
            a_run[:] = a[i, run]
            for j in run
                out_run[j] = f(a_run[j])
            out[i, run] = out_run[:]
    """
    if (
        loop.typical < SHORTEST_SQUARE
        or loop.is_tiny
        or loop.tag
        or not all(inner.is_tiny for inner in loops_in(loop.body))
    ):
        return loop
    touches = list(accesses(loop.body, variables))
    places = [place for place in dict.fromkeys(use.place for use in touches) if variables.crosses(place, wide, loop)]
    places = [place for place in places if _can_copy(place, touches, loop, wide, facts, variables)]
    places = [place for place in places if loop.typical >= width or variables.can_pass_end(place, wide.writes)]
    if not places:
        return loop
    runs, first, count, bounding = into_runs(loop, width, variables)
    buffers = {place: variables.like(place, "run", (width,)) for place in places}
    inside = {place: buffer[loop.variable - first] for place, buffer in buffers.items()}
    body = mapped(loop.body, lambda e: transform(e, lambda n: inside.get(n) if isinstance(n, p.Subscript) else None))

    def copying(place: Expr, *, inward: bool) -> list[Node]:
        if not any(use.place == place and use.is_write != inward for use in touches):
            return []
        copy = counted(loop, "copy", count, width, variables)
        ends = buffers[place][copy.variable], substitute(place, {loop.iname: first + copy.variable})
        return [replace(copy, body=(Assign(*ends[:: 1 if inward else -1]),))]

    inner = replace(loop, start=first, length=count, body=body, typical=width, is_exact=False)
    before, after = ([n for place in places for n in copying(place, inward=inward)] for inward in (True, False))
    own = runs.own.union(buffer.name for buffer in buffers.values())
    return replace(runs, body=(*bounding, *before, inner, *after), own=own)


def _can_copy(
    place: Expr, touches: Sequence[ArrayUse], loop: Loop, wide: Loop, facts: Sequence[Expr], variables: Variables
) -> bool:
    own = [use for use in touches if use.place == place]
    inner = {inside.iname for inside in loops_in(loop.body)}
    if name_of(place) in wide.inner_own or dependencies(index_of(place)) & (wide.writes | inner):
        return False
    # A run is read whole, and written whole.
    if any(use.is_write and use.path for use in own) or not is_in_bounds(place, [*facts, *loop.facts], variables):
        return False
    others = [use for use in touches if use.name == name_of(place) and use.place != place]
    is_written = any(use.is_write for use in own)
    return not any(_may_meet(place, use, loop) for use in others if is_written or use.is_write)


def _may_meet(place: Expr, other: ArrayUse, loop: Loop) -> bool:
    """Can *other* touch, in any iteration, an element that *place* names in any?"""
    primed = {loop.iname: p.Variable(f"{loop.iname}'")}
    pairs = (
        pair for pair in zip(index_of(place), other.index, strict=True) if loop.writes.isdisjoint(dependencies(pair))
    )
    equal = [p.Comparison(substitute(a, primed), "==", b) for a, b in pairs]
    return not domains.implies([*loop.facts, *substitute(loop.facts, primed), *other.facts, *equal], [])


def copy_square(tile: Transfers, copy: Assign, iname: str, first: Expr, wide: TileAxis, left: Expr | None) -> None:
    """Write as many iterations of a copy as there are lanes, from the value *first* of its *iname* on.

    If only so many are *left*, a copy into the lanes reads the whole square and drops the rest.
    """
    w, width = tile.w, wide.width
    is_inward = name_of(copy.target) in tile.held
    own, far = (copy.target, copy.value) if is_inward else (copy.value, copy.target)
    slot, dtype = tile.each_slot(tile.axes_of((own, far))), element_type(tile.variables.dtype(name_of(far))).lane

    def bound(place: Expr, lane: Expr, offset: Expr) -> Expr:
        tile.at[iname] = first + offset
        return tile.bind(place, Place(slot.slots, lane))

    square = w.vectors("square", dtype, (width,), width)
    with w.loop("row", width, "unr_hint") as row:
        tile.at[iname] = first + row
        tile.prefetch_rows(far, wide, slot)
        with w.loop("lane", width, LANEWISE) as lane:
            value = tile.vector_from(bound(far, row, 0), width, dtype) if is_inward else bound(own, lane, row)
            w.assign(square[row, lane], value, tags=_WIDE)
    for _ in range(width.bit_length() - 1):  # each round deals the even elements of all rows out before the odd ones
        source, square = square, w.vectors("square", dtype, (width,), width)
        with w.loop("pair", width // 2, "unr_hint") as pair:
            for parity in (0, 1):
                with w.loop("lane", width, LANEWISE) as lane:
                    value = source[2 * pair + lane // (width // 2), (2 * lane + parity) % width]
                    w.assign(square[parity * width // 2 + pair, lane], value, tags=_WIDE)
    with (
        w.loop("row", width, "unr_hint") as row,
        w.when(left is None or less(row, left), "is_wanted"),
        w.loop("lane", width, LANEWISE) as lane,
    ):
        w.assign(bound(own, lane, row) if is_inward else bound(far, row, lane), square[row, lane], tags=_WIDE)
    tile.close()
