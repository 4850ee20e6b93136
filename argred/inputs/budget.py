"""The memory budget of host data on its way through a device, and the pages of the files that it lies in."""

from __future__ import annotations

import mmap
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from math import inf
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from argred.errors import ArgumentError
from argred.inputs.stores import HostArray, StoredArray

FILE_BUDGET = 1 << 28
MIN_BUDGET = 1 << 20
_FAULT_BYTES = 1 << 21  # a fault maps the pages around it too, up to a huge page


class Settings(NamedTuple):
    """The arguments of the innermost :func:`streaming`."""

    memory: int | None = None
    progress: Callable[[int], Any] | None = None


NO_SETTINGS = Settings()
settings: ContextVar[Settings] = ContextVar("argred_streaming", default=NO_SETTINGS)


@contextmanager
def streaming(memory: int | None = None, *, progress: Callable[[int], Any] | None = None) -> Iterator[None]:
    """Set how the array functions that this thread calls in a ``with`` block take host data through the device.

    :arg memory: the bytes of input that are in memory at once, 1 MiB at least. Without it, that is 256 MiB for a
        memory-mapped file, and for an array that is read in slices.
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


def map_behind(array: Any) -> mmap.mmap | None:
    """The mapped file that *array* lies in, if its pages may be dropped. Those of a private map may hold changes."""
    while array is not None:
        base = array.obj if type(array) is memoryview else getattr(array, "base", None)
        if isinstance(base, mmap.mmap):
            is_shared = array.mode != "c" if isinstance(array, np.memmap) else memoryview(base).readonly
            return base if is_shared else None
        array = base
    return None


def budget_for(arrays: Iterable[Any]) -> float:
    """The bytes that a chunk of each of these arrays may span."""
    count, memory = 0, settings.get().memory
    for array in arrays:
        if isinstance(array, HostArray) and array.size > 1:
            count += 1
            if memory is None and (isinstance(array, StoredArray) or map_behind(array) is not None):
                memory = FILE_BUDGET
    return memory / max(count, 1) if memory else inf


def drop_pages(chunks: Iterable[Any]) -> None:
    """Give back the memory of those of the arrays *chunks* that lie in mapped files."""
    for chunk in chunks:
        mapping = None if chunk.base is None else map_behind(chunk)
        if mapping is not None and hasattr(mmap, "MADV_DONTNEED") and len(mapping) > MIN_BUDGET and chunk.size:
            low, high = (address - np.frombuffer(mapping, np.uint8).ctypes.data for address in byte_bounds(chunk))
            low = max(low - _FAULT_BYTES, 0) // mmap.PAGESIZE * mmap.PAGESIZE
            with suppress(OSError):  # pages that are locked in memory stay there
                mapping.madvise(mmap.MADV_DONTNEED, low, min(high + _FAULT_BYTES, len(mapping)) - low)


def report_progress(n_elements: int) -> None:
    if n_elements and (progress := settings.get().progress):
        progress(n_elements)
