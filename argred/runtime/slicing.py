"""The shape of the slices in which a stored array is read: whole chunks of its own, as many as the limits allow."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from math import prod

from argred.inputs.views import Shape


def slice_shape(
    shape: Shape, grain: Shape, axes: tuple[int, ...], size: float, rows: Callable[[int], float], least_length: int
) -> Shape:
    """A box of *size* elements at most, which cuts chunks of the shape *grain* only if one is too large.

    Rows run through *axes*. The box has *least_length* elements of each if it can, and for a length, *rows* says how
    many rows it may have.
    """
    lengths, kept = list(map(min, grain, shape)), [k for k in range(len(shape)) if k not in axes]

    def along(tile: list[int]) -> int:
        return prod(tile[k] for k in axes)

    def has_many_rows(tile: list[int]) -> bool:
        return prod(tile[k] for k in kept) > rows(along(tile))

    def fits(tile: list[int]) -> bool:
        return prod(tile) <= size and not has_many_rows(tile)

    def with_length(axis: int, length: int) -> list[int]:
        return [*lengths[:axis], min(length, shape[axis]), *lengths[axis + 1 :]]

    for k in reversed(axes):
        lengths = with_length(k, lengths[k] * -(-least_length // along(lengths)))
    while not fits(lengths):
        may_be_shorter = not has_many_rows(lengths) and along(lengths) >= 2 * least_length
        if (k := next((k for k in range(len(shape)) if lengths[k] > 1 and (may_be_shorter or k in kept)), -1)) < 0:
            break
        lengths[k] = -(-lengths[k] // 2)
    for k in reversed(range(len(shape))):
        longer = range(2 * lengths[k], shape[k], lengths[k])
        count = bisect_left(longer, True, key=lambda length: not fits(with_length(k, length)))
        lengths[k] = shape[k] if fits(with_length(k, shape[k])) else lengths[k] * (count + 1)
    return tuple(lengths)
