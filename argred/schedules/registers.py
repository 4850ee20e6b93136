"""The width of a CPU's vectors."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class Registers(NamedTuple):
    """A CPU's vector registers have *n_bytes*, and a vector of the target's language at most *most_lanes*."""

    n_bytes: int = 32
    most_lanes: int = 16
    can_stream: bool = False  # can a store bypass the caches?

    def lanes(self, dtype: np.dtype, count: int = 1) -> int:
        """The lanes of a vector that takes up to *count* registers, each of which is a chain of its own."""
        return min(count * self.n_bytes // dtype.itemsize, self.most_lanes)
