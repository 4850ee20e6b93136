"""A launch of a C function, made ready so that running it takes little more than the foreign call."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Sequence
from functools import cache
from operator import itemgetter
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from argred.backends.base import Launch
from argred.backends.c.board import OWN
from argred.backends.c.threads import crew, helpers_for

_SMALL_BYTES = 1 << 15  # a launch on no more than this starts without helpers
_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_int64)
_ZEROS = np.zeros(256, np.uint8)

_pointer_at, _HEADER_BYTES = ctypes.c_size_t.from_address, object.__basicsize__
_int32_at = ctypes.c_int32.from_address


def address_of(array: np.ndarray) -> int:
    """``array.ctypes.data`` in a tenth of the time. NumPy's ABI has it as the first member of the object."""
    return _pointer_at(id(array) + _HEADER_BYTES).value


#: Ends every list of addresses, and stands in for the arrays that a launch does not touch.
UNTOUCHED = address_of(_ZEROS)


class CFunction(NamedTuple):
    """A function of a library, and :mod:`struct`'s codes for the scalars that follow its arrays."""

    address: int
    scalar_codes: str


class CLaunch:
    """Runs a launch on the buffers at some addresses, with as many threads as its last runs were worth."""

    def __init__(self, launch: Launch) -> None:
        (self.address, codes), numbers = launch.function, dict(launch.buffers)
        n_arrays = len(launch.arguments) - len(codes)
        self.function, self.groups = _SIGNATURE(self.address), launch.groups
        is_small = launch.n_bytes <= _SMALL_BYTES
        self.helpers = self.last_worth = 0 if is_small else launch.groups - 1
        # One run can mislead: a page fault makes a small launch look long, and an early stop a large one short.
        self.of_two = min if is_small else max
        self.scalars = struct.pack(f"@{codes}", *launch.arguments[n_arrays:])
        self.pack = struct.Struct(f"@{n_arrays}P{len(self.scalars)}s").pack
        picked = [numbers.get(k, -1) for k in range(n_arrays)]
        # For a single item, itemgetter gives no tuple.
        self.pick: Any = itemgetter(*picked) if picked[1:] else lambda addresses: [addresses[k] for k in picked]

    def run(self, addresses: Sequence[int]) -> None:
        arguments = self.pack(*self.pick(addresses), self.scalars)
        if self.groups == 1:
            self.function(arguments, 0)
            return
        team = crew()
        if self.helpers:
            seconds = team.attend(self.helpers, team.board.lead, self.address, arguments, self.groups)
        else:
            start = perf_counter()
            team.board.lead(self.address, arguments, self.groups)
            seconds = perf_counter() - start
        worth = min(helpers_for(seconds * self.groups / (team.board.entries[OWN] or 1)), self.groups - 1)
        self.helpers, self.last_worth = self.of_two(worth, self.last_worth), worth


class DeferredLaunch:
    """Runs some launches unless the buffer *count* starts with an int32 of 0. They are *prepared* at the first need."""

    def __init__(self, count: int, prepared: Callable[[], list[CLaunch]]) -> None:
        self.count, self.prepared = count, cache(prepared)

    def run(self, addresses: Sequence[int]) -> None:
        if _int32_at(addresses[self.count]).value:
            for launch in self.prepared():
                launch.run(addresses)
