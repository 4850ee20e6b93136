"""Repeat a call on a tensor or a CuPy array in a few microseconds.

All that its checks and its planning found depends on the array's layout alone. So a replay has only to ask for the
address and the stream, to allocate, and to launch.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from argred.backends.base import Geometry, Memo
from argred.backends.cuda.backend import BYTE, CudaBackend, scratch_starts
from argred.backends.cuda.launches import CudaLaunch

#: By the key of a call, which names the device.
cuda_replays = Memo(4096)


class CudaReplay:
    """The launches of a plan with one or two inputs of one library, which start at these *offsets* in their buffers."""

    def __init__(
        self, backend: CudaBackend, offsets: Sequence[int], results: Sequence[Geometry], scratch: Sequence[int],
        launches: Sequence[CudaLaunch],
    ) -> None:  # fmt: skip
        self.kind, self.gpu, self.offsets, self.launches = type(backend.like), backend.gpu, offsets, launches
        self.results = [(shape, dtype) for dtype, shape, _, _ in results]
        *self.scratch_starts, self.scratch_bytes = scratch_starts(scratch)

    def run(self, owner: Any, second: Any) -> list[Any]:
        array = self.kind.placed(owner, self.gpu.ordinal)
        addresses, results, stream = [array.address - self.offsets[0]], [], array.stream
        if second is not None:
            addresses.append(array.address_of(second) - self.offsets[1])
        for shape, dtype in self.results:
            result, address = array.new(shape, dtype)
            results.append(result)
            addresses.append(address)
        if self.scratch_bytes:
            _scratch, address = array.new((self.scratch_bytes,), BYTE)
            addresses += [address + start for start in self.scratch_starts]
        with self.gpu:
            for launch in self.launches:
                launch.run(addresses, stream)
        return results
