"""The width of a CPU's vectors."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class Registers(NamedTuple):
    """A CPU's vector registers have *n_bytes*, and a vector of the target's language at most *most_lanes*."""

    n_bytes: int = 32
    most_lanes: int = 16
    is_c: bool = False  # where a shuffle is taken as written, and a store can bypass the caches

    def lanes(self, dtype: np.dtype, count: int = 1) -> int:
        """The lanes of a vector that takes up to *count* registers, each of which is a chain of its own."""
        return min(count * self.n_bytes // dtype.itemsize, self.most_lanes)

    def permutes(self, dtype: np.dtype) -> bool:
        """Does one instruction take any lanes of two registers, as in AVX-512? For bytes, only newer CPUs can."""
        return self.is_c and self.n_bytes >= 64 and dtype.itemsize > 1
