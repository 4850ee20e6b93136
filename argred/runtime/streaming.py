"""Bound the memory that host data takes on its way through a device."""

from __future__ import annotations

import mmap
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from argred.errors import ArgumentError

FILE_BUDGET = 1 << 28
MIN_BUDGET = 1 << 20


class Settings(NamedTuple):
    memory: int | None = None
    progress: Callable[[int], Any] | None = None


settings: ContextVar[Settings] = ContextVar("argred_streaming", default=Settings())  # noqa: B039  (it is immutable)


@contextmanager
def streaming(memory: int | None = None, *, progress: Callable[[int], Any] | None = None) -> Iterator[None]:
    """Set how the array functions that this thread calls in a ``with`` block take host data through the device.

    :arg memory: the bytes of input that are in memory at once, 1 MiB at least. Without it, that is 256 MiB for a
        memory-mapped file.
    :arg progress: is called after each chunk, with the number of its elements.
    """
    if memory is not None and (not isinstance(memory, int | np.integer) or memory < MIN_BUDGET):
        raise ArgumentError(f"the memory budget is {memory!r}. Give a whole number of bytes, {MIN_BUDGET:,} at least.")
    if progress is not None and not callable(progress):
        raise TypeError(f"progress must be a function, not a {type(progress).__name__}.")
    token = settings.set(Settings(memory and int(memory), progress))
    try:
        yield
    finally:
        settings.reset(token)


def unreported() -> AbstractContextManager[None]:
    """For work that is no progress through the input."""
    return streaming(settings.get().memory)


def _file_behind(array: Any) -> np.memmap | None:
    """The map of a file whose pages may be dropped. Those of a private map may hold changes."""
    while array is not None:
        if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap):
            return array if array.mode != "c" else None
        array = getattr(array, "base", None)
    return None


def budget_for(arrays: Iterable[Any]) -> float:
    """The bytes that a chunk of each of these arrays may span."""
    large = [a for a in arrays if isinstance(a, np.ndarray) and a.size > 1]
    memory = settings.get().memory or (FILE_BUDGET if any(_file_behind(a) is not None for a in large) else None)
    return memory / max(len(large), 1) if memory else float("inf")


def done_with(chunks: Iterable[Any], n_elements: int) -> None:
    """Drop the pages of those chunks that lie in files, and report the progress."""
    for chunk in chunks:
        whole = _file_behind(chunk)
        if whole is not None and hasattr(mmap, "MADV_DONTNEED") and whole.nbytes > MIN_BUDGET:
            mapping: Any = whole.base
            origin = whole.ctypes.data - whole.offset % mmap.ALLOCATIONGRANULARITY
            low, high = (address - origin for address in byte_bounds(chunk))
            low = max(low - (1 << 21), 0) // mmap.PAGESIZE * mmap.PAGESIZE  # a fault maps the pages around it too
            mapping.madvise(mmap.MADV_DONTNEED, low, high - low)
    if progress := settings.get().progress:
        progress(n_elements)
