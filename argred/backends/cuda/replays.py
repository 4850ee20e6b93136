"""Repeat a call on a tensor or a CuPy array in a few microseconds.

All that its checks and its planning found depends on the array's layout alone. So a replay has only to ask for the
address and the stream, to allocate, and to launch.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from argred.backends.base import Geometry, Memo
from argred.backends.cuda.backend import BYTE, CudaBackend, scratch_starts
from argred.backends.cuda.launches import CudaLaunch, run_all

#: By the key of a call, which names the device.
cuda_replays = Memo(4096)


class CudaReplay:
    """The launches of a call whose inputs are of one library, which start at these *offsets* in their buffers."""

    def __init__(
        self, backend: CudaBackend, offsets: Sequence[int], results: Sequence[Geometry], scratch: Sequence[int],
        launches: Sequence[CudaLaunch],
    ) -> None:  # fmt: skip
        like, self.gpu, self.offsets, self.launches = backend.like, backend.gpu, offsets, launches
        *self.scratch_starts, n_bytes = scratch_starts(scratch)
        arrays = [(shape, dtype) for dtype, shape, _, _ in results] + [((n_bytes,), BYTE)] * bool(scratch)
        self.address_of, self.stream_on, self.make = like.address_of, like.stream_on, like.maker(arrays)

    def run(self, owner: Any, *others: Any) -> list[Any]:
        gpu, address_of, results = self.gpu, self.address_of, self.make(owner)
        addresses = [address_of(owner) - self.offsets[0]]
        for other in others:
            addresses.append(address_of(other) - self.offsets[len(addresses)])
        addresses += map(address_of, results)
        if self.scratch_starts:
            _scratch, address = results.pop(), addresses.pop()
            for start in self.scratch_starts:
                addresses.append(address + start)
        run_all(gpu, self.launches, addresses, self.stream_on(gpu.ordinal))
        return results
