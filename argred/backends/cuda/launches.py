"""Pack a kernel's arguments once, so that a launch has only to put in the addresses."""

from __future__ import annotations

import threading
from array import array
from collections.abc import Sequence
from ctypes import c_void_p
from typing import Any, NamedTuple

import numpy as np

from argred.backends.cuda.driver import Gpu, checked, started_driver

STREAM_WORD = 4  # of a CUlaunchConfig


class CudaFunction(NamedTuple):
    """A loaded kernel. *types* has that of each scalar argument, and *None* for each array."""

    handle: Any
    types: tuple[np.dtype | None, ...]


def _packed(types: Sequence[np.dtype | None], values: Sequence[Any]) -> tuple[array[int], array[int]]:
    """A word for each argument, which is an address where it has no type, and the table of the words' addresses.

    The driver reads as many bytes from a word's start as the argument has.
    """
    words = array("Q")
    for dtype, value in zip(types, values, strict=True):
        if dtype is None:
            words.append(value)
        else:
            words.frombytes(dtype.type(value).tobytes().ljust(words.itemsize, b"\0"))
    first = words.buffer_info()[0]
    return words, array("Q", range(first, first + words.itemsize * len(words), words.itemsize))


class CudaLaunch:
    """One launch. *sizes* has the grid's three and a group's. *places* pairs positions in *arguments* with buffers."""

    def __init__(
        self, gpu: Gpu, function: CudaFunction, sizes: Sequence[int], arguments: Sequence[Any],
        places: Sequence[tuple[int, int]],
    ) -> None:  # fmt: skip
        self.words, self._table = _packed(function.types, [gpu.untouched if x is None else x for x in arguments])
        self._start, self.places = gpu.launch, places
        self.config = array("Q", array("I", [*sizes, *[0] * 8]).tobytes())
        pointers = self.config.buffer_info()[0], int(function.handle), self._table.buffer_info()[0], 0
        self.pointers = tuple(map(c_void_p, pointers))
        self.lock = threading.Lock()  # other threads run while the driver reads the words

    def run(self, addresses: Sequence[int], stream: int) -> None:
        """Launch on the buffers at these addresses. The GPU's context must be current."""
        words = self.words
        with self.lock:
            for position, number in self.places:
                words[position] = addresses[number]
            self.config[STREAM_WORD] = stream
            status = self._start(*self.pointers)
        if status:
            refused(status)


def refused(status: int) -> None:
    checked((started_driver().CUresult(status),))


def run_all(gpu: Gpu, launches: Sequence[CudaLaunch], addresses: Sequence[int], stream: int) -> None:
    if gpu.is_current():
        for launch in launches:
            launch.run(addresses, stream)
    else:
        with gpu:
            run_all(gpu, launches, addresses, stream)
