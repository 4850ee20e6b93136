"""Arrays whose axes have names or labels. argred pairs elements by their places, so those must not say otherwise."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

from argred.errors import ArgumentError
from argred.inputs.libraries import is_a, is_xarray


class _LabelledAxis(NamedTuple):
    """What a container says of one axis. *labels* is an index of pandas."""

    name: Hashable | None
    labels: Any


def _axes_of(x: Any) -> Sequence[_LabelledAxis]:
    """From the last axis to the first, as broadcasting pairs them."""
    if is_xarray(x):
        indexes = getattr(x, "indexes", {})
        return [_LabelledAxis(name, indexes.get(name)) for name in x.dims[::-1]]
    return [_LabelledAxis(None, labels) for labels in x.axes[::-1]] if is_a(x, "pandas", "Series", "DataFrame") else ()


def check_alignment(caller: str, arrays: Mapping[str, Any], n_axes: int | None = None) -> None:
    """Raise if names or labels pair the elements of two *arrays* otherwise than broadcasting does.

    The keys say what each array is. With *n_axes*, only so many of the last axes belong together.
    """
    labelled = [(role, axes) for role, x in arrays.items() if (axes := _axes_of(x)[:n_axes])]
    for (first, ours), (second, theirs) in combinations(labelled, 2):
        if _are_crossed(*sorted((ours, theirs), key=len, reverse=True)):
            if ours[0].name is None or theirs[0].name is None:
                problem, cure = f"{second} has the labels of another axis of {first}", "Transpose it"
            else:
                names = [tuple(axis.name for axis in axes[::-1]) for axes in (theirs, ours)]
                problem = f"{second} has the dimensions {names[0]}, and {first} {names[1]}"
                cure = "Line them up, as x.broadcast_like(a).transpose(*a.dims) does"
            raise ArgumentError(f"{caller}: {problem}. argred pairs axes by their places, from the last. {cure}.")
        if any(_are_shuffled(a.labels, b.labels) for a, b in zip(ours, theirs, strict=False)):
            raise ArgumentError(
                f"{caller}: {second} has the labels of {first} in another order. argred pairs elements by their "
                "places. Line them up, as reindex_like does, or pass the bare values."
            )


def _are_crossed(ours: Sequence[_LabelledAxis], theirs: Sequence[_LabelledAxis]) -> bool:
    """Does one of *theirs* match one of *ours* at another place, and not the one at its own?"""
    for place, axis in enumerate(theirs):
        if axis.name is None and len(ours) == len(theirs) and is_a(axis.labels, "pandas", "RangeIndex"):
            continue  # a table that was made from bare values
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
