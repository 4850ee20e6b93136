"""The results of a command as text, as CSV and as an array."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from argred.inputs.views import Shape

_BLOCK = 1 << 16  # the results that are turned into text at a time


class Results:
    """The *indices* along *axis* of an array of this *shape*, or without an axis into all of it, and perhaps more."""

    def __init__(self, shape: Shape, axis: int | None, indices: Any, values: Any, with_coordinates: bool) -> None:
        self.shape, self.axis, self.with_coordinates = shape, axis, with_coordinates
        self.indices, self.values = np.asarray(indices), None if values is None else np.asarray(values)
        self.is_bare = values is None and not with_coordinates

    def as_array(self) -> np.ndarray:
        """The indices, or a structured array of their shape with a field for each column."""
        if self.is_bare:
            return self.indices
        columns = self._columns(np.arange(self.indices.size), self.with_coordinates)
        array = np.empty(self.indices.size, [(name, column.dtype) for name, column in columns.items()])
        for name, column in columns.items():
            array[name] = column
        return array.reshape(self.indices.shape)

    def as_text(self) -> Iterator[str]:
        """A line for each result. Bare indices with several axes have a line for each of their rows."""
        if not self.is_bare or self.indices.ndim < 2:
            yield from self._lines(self.with_coordinates, "\t", "nan")
        elif self.indices.size:
            for row in self.indices.reshape(-1, self.indices.shape[-1]):
                yield " ".join(map(str, row.tolist())) + "\n"

    def as_csv(self) -> Iterator[str]:
        """A header, and a line for each result. Where those have several axes, only coordinates tell them apart."""
        with_coordinates = self.with_coordinates or self.indices.ndim > 1
        yield ",".join(self._columns(np.arange(0), with_coordinates)) + "\n"
        yield from self._lines(with_coordinates, ",", "")

    def _lines(self, with_coordinates: bool, separator: str, no_value: str) -> Iterator[str]:
        """The best k of a row follow each other."""
        places = np.arange(self.indices.size).reshape(self.indices.shape)
        if self.axis is not None and places.ndim == len(self.shape):
            places = np.moveaxis(places, self.axis, -1)
        for first in range(0, places.size, _BLOCK):
            columns = self._columns(places.flat[first : first + _BLOCK], with_coordinates)
            cells = {name: column.astype(str) for name, column in columns.items()}
            if self.values is not None:
                cells["value"][columns["index"] < 0] = no_value
            yield "".join(
                separator.join(line) + "\n" for line in zip(*(x.tolist() for x in cells.values()), strict=True)
            )

    def _columns(self, places: np.ndarray, with_coordinates: bool) -> dict[str, np.ndarray]:
        """For the results that have these numbers in C order."""
        columns = {"index": self.indices.flat[places]}
        if with_coordinates:
            columns |= {f"axis{k}": x for k, x in enumerate(self._coordinates(places, columns["index"]))}
        return columns if self.values is None else {**columns, "value": self.values.flat[places]}

    def _coordinates(self, places: np.ndarray, index: np.ndarray) -> list[np.ndarray]:
        if self.axis is None:
            return [np.where(index < 0, -1, x) for x in _unravelled(np.maximum(index, 0), self.shape)]
        kept = _unravelled(places, self.indices.shape)
        return [*kept[: self.axis], index, *kept[self.axis + (len(kept) == len(self.shape)) :]]


def _unravelled(numbers: np.ndarray, shape: Shape) -> tuple[np.ndarray, ...]:
    """``numpy.unravel_index``, which refuses a shape without axes or without elements."""
    return np.unravel_index(numbers, [max(n, 1) for n in shape]) if shape else ()
