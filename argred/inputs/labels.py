"""Arrays whose axes have names or labels. argred pairs elements by their places, so those must not say otherwise."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

from argred.errors import ArgumentError, warn_user
from argred.inputs.libraries import is_a, is_xarray


class _LabelledAxis(NamedTuple):
    """What a container says of one axis. *labels* is an index of pandas."""

    name: Hashable | None
    labels: Any
    length: int


_Axes = Sequence[_LabelledAxis]


def _axes_of(x: Any) -> _Axes:
    """From the last axis to the first, as broadcasting pairs them."""
    if is_xarray(x):
        indexes = getattr(x, "indexes", {})
        return [_LabelledAxis(name, indexes.get(name), n) for name, n in zip(x.dims, x.shape, strict=True)][::-1]
    is_pandas = is_a(x, "pandas", "Series", "DataFrame")
    return [_LabelledAxis(None, labels, len(labels)) for labels in x.axes[::-1]] if is_pandas else ()


def check_alignment(caller: str, arrays: Mapping[str, Any], n_axes: int | None = None, *, strict: bool = False) -> None:
    """Object if names or labels pair the elements of two *arrays* otherwise than broadcasting does.

    Names of dimensions raise. Labels warn, unless *strict*: they are often left over, as from sorting two columns in
    order to compare them by place. The keys say what each array is. With *n_axes*, only so many of the last axes count.
    """
    labelled = [(role, axes) for role, x in arrays.items() if (axes := _axes_of(x)[:n_axes])]
    for (first, ours), (second, theirs) in combinations(labelled, 2):
        is_crossed = _are_crossed(*sorted((ours, theirs), key=len, reverse=True))
        if is_crossed and ours[0].name is not None and theirs[0].name is not None:
            names = [tuple(axis.name for axis in axes[::-1]) for axes in (theirs, ours)]
            raise ArgumentError(
                f"{caller}: {second} has the dimensions {names[0]}, and {first} {names[1]}. argred pairs axes by their "
                "places, from the last. Line them up, as x.broadcast_like(a).transpose(*a.dims) does."
            )
        if is_crossed:
            problem, cure = f"another axis of {first}", "Transpose it"
        elif any(_are_shuffled(a.labels, b.labels) for a, b in zip(ours, theirs, strict=False)):
            problem, cure = f"{first} in another order", "Line them up, as reindex_like does"
        else:
            continue
        message = (
            f"{caller}: {second} has the labels of {problem}, and argred pairs elements by their places. "
            f"{cure}, or pass the bare values."
        )
        if strict:
            raise ArgumentError(message)
        warn_user(message)


def _are_crossed(ours: _Axes, theirs: _Axes) -> bool:
    """Does one of *theirs* match one of *ours* at another place, and not the one at its own?"""
    for place, axis in enumerate(theirs):
        is_bare = axis.name is None and len(ours) == len(theirs) and is_a(axis.labels, "pandas", "RangeIndex")
        if is_bare or axis.length == 1:  # a table that was made from bare values, or an axis that is broadcast
            continue
        if (matches := [k for k, other in enumerate(ours) if _is_same(axis, other)]) and place not in matches:
            return True
    return False


def _is_same(a: _LabelledAxis, b: _LabelledAxis) -> bool:
    if a.name is not None and b.name is not None:
        return a.name == b.name
    return a.labels is not None and b.labels is not None and bool(a.labels.equals(b.labels))


def _are_shuffled(a: Any, b: Any) -> bool:
    if a is None or b is None or len(a) != len(b) or a.nlevels != b.nlevels or a.equals(b):
        return False
    return bool(a.isin(b).all() and b.isin(a).all())
