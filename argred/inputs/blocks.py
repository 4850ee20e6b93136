"""Memory for large results, which is used again once a result is dropped.

``malloc`` does that only below 32 MiB. Above, the system zeroes new pages for each call, which takes as long as the
kernel that fills them. A spare block is marked as free, so the system takes its pages back when it needs them.
"""

from __future__ import annotations

import mmap
import weakref
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate
from math import prod

import numpy as np

from argred.inputs.host import LINE_BYTES, aligned_empty
from argred.inputs.views import Shape

WORTH_ALIGNING = 1 << 16  # bytes of a result
LEAST_BYTES = 30 << 20
SPARE_BYTES = 1 << 30  # the most that all spare blocks take
_HUGE_PAGE = 1 << 21

_spare: dict[int, mmap.mmap] = {}  # by their ids. A finalizer may run at any time, so this takes no lock


def result_array(shape: Shape, dtype: np.dtype) -> np.ndarray:
    """A new array that starts at the start of a line."""
    n_bytes = prod(shape) * dtype.itemsize
    if LEAST_BYTES <= n_bytes <= SPARE_BYTES and hasattr(mmap, "MADV_HUGEPAGE") and hasattr(mmap, "MADV_FREE"):
        with suppress(OSError):  # NumPy will say that there is no memory
            block = _block(n_bytes + -n_bytes % _HUGE_PAGE)
            owner = np.frombuffer(block, np.uint8)  # the base of every view of the result
            weakref.finalize(owner, _give_back, block).atexit = False
            return np.ndarray(shape, dtype, owner)
    return aligned_empty(shape, dtype)


def result_arrays(specs: Sequence[tuple[Shape, np.dtype]]) -> list[np.ndarray]:
    """A :func:`result_array` for each shape and dtype. Some lie in one block, with no line in common.

    ``malloc`` hands its pages back once twice its largest block is free, as when two results of one size are dropped.
    """
    sizes = [prod(shape) * dtype.itemsize for shape, dtype in specs]
    if not (WORTH_ALIGNING <= max(sizes) < LEAST_BYTES and sum(sizes) >= 2 * max(sizes)):
        return [result_array(*spec) for spec in specs]
    *starts, total = accumulate((n_bytes + -n_bytes % LINE_BYTES for n_bytes in sizes), initial=0)
    block = result_array((total,), np.dtype(np.uint8))
    return [np.ndarray(*spec, block, start) for spec, start in zip(specs, starts, strict=True)]


def _block(n_bytes: int) -> mmap.mmap:
    for key, block in _spare.copy().items():
        if len(block) == n_bytes and _spare.pop(key, None) is not None:
            return block
    _spare.clear()  # so that they never add to the peak of a call
    block = mmap.mmap(-1, n_bytes, mmap.MAP_PRIVATE)
    with suppress(OSError):  # the system has no huge pages
        block.madvise(mmap.MADV_HUGEPAGE)
    return block


def _give_back(block: mmap.mmap) -> None:
    if len(block) + sum(map(len, _spare.copy().values())) <= SPARE_BYTES:
        with suppress(OSError):  # pages that the system could not take back are not kept
            block.madvise(mmap.MADV_FREE)
            _spare[id(block)] = block
