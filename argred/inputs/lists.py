"""Nested lists, which may hold masked arrays."""

from __future__ import annotations

from itertools import chain
from typing import Any

import numpy as np

from argred.errors import ArgumentError

_LISTS = (list, tuple)
_NUMBERS = frozenset((bool, int, float))
_MAX_AXES = 64  # NumPy's limit


def with_inner_masks(a: Any) -> Any:
    """A list that holds masked elements as one masked array, and anything else as it is. NumPy would drop the masks."""
    if not (isinstance(a, _LISTS) and _holds_masked(a)):
        return a
    nothing = np.ma.masked_all((), bool)  # NumPy's constant is a float64, and would make integers inexact
    return np.ma.stack([nothing if item is np.ma.masked else with_inner_masks(item) for item in a])


def _holds_masked(outer: list[Any] | tuple[Any, ...]) -> bool:
    if _NUMBERS.issuperset(map(type, outer)):
        return False
    lists, found = [outer], False
    for _ in range(_MAX_AXES):
        kinds = set(map(type, chain.from_iterable(lists)))
        if any(issubclass(kind, np.ma.MaskedArray) for kind in kinds):
            found = found or any(map(np.ma.is_masked, chain.from_iterable(lists)))
        if not any(issubclass(kind, _LISTS) for kind in kinds):
            return found
        lists = list({id(item): item for item in chain.from_iterable(lists) if isinstance(item, _LISTS)}.values())
    raise ArgumentError(f"the list is nested more than {_MAX_AXES} deep, or holds itself.")
