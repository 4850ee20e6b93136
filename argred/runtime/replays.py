"""Repeat a call on host arrays in a few microseconds.

Where one plan does a whole job on the C back end, all that its checks and its planning found depends on the layout of
the inputs alone. A replay keeps that, and looks only at what a layout does not tell: where the arrays lie.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, Protocol

import numpy as np

from argred.backends.base import LINE_BYTES, Backend
from argred.backends.c.backend import CBackend
from argred.backends.c.compiler import NoHalvesError
from argred.backends.c.launches import UNTOUCHED, address_of
from argred.backends.cuda.backend import CudaBackend
from argred.backends.cuda.replays import CudaReplay, replay_of
from argred.inputs.blocks import LEAST_BYTES, WORTH_ALIGNING, result_array, result_arrays
from argred.inputs.budget import NO_SETTINGS, map_behind, settings
from argred.inputs.host import is_addressable, memory_behind
from argred.inputs.stores import StoredArray
from argred.runtime.chunking import Arrays, ChunkedJob, Host
from argred.runtime.plans import plan_for

_BYTE = np.dtype(np.uint8)


class ReplayedJob(ChunkedJob, Protocol):
    """A job whose calls may be replayed."""

    def reads_in_place(self, arrays: Arrays) -> bool:
        """Does the plan take these inputs without a copy, given that a kernel can address them?"""


class Replay:
    """The launches of a job, for inputs with the dtypes, the shapes and the strides of *arrays*."""

    def __init__(self, backend: CBackend, job: ReplayedJob, arrays: Arrays) -> None:
        memory = list(map(memory_behind, arrays))
        geometries = [(x.dtype, x.shape, x.strides, offset) for x, (_, offset) in zip(arrays, memory, strict=True)]
        plan = plan_for(backend, job, len(arrays), geometries)
        plan.check_sizes([block.nbytes for block, _ in memory])
        self.inputs = [(offset, x.dtype.alignment) for x, (_, offset) in zip(arrays, memory, strict=True)]
        self.results = [(shape, dtype) for _, (dtype, shape, _, _) in plan.results]
        self.is_small = all(n_bytes < WORTH_ALIGNING for n_bytes, _ in plan.results)
        *self.scratch_starts, self.scratch_bytes = accumulate(
            (n_bytes + -n_bytes % LINE_BYTES for n_bytes in plan.scratch_bytes), initial=0
        )
        self.empty: Any = np.empty if self.scratch_bytes < LEAST_BYTES else result_array  # whose pages are used again
        self.launches = [launch.run for batch in plan.batches for launch in batch]

    def run(self, arrays: Sequence[np.ndarray]) -> Arrays | None:
        """The results, or *None* if this call needs more: it has a budget, or an array is unaligned or in a file."""
        if settings.get() is not NO_SETTINGS:
            return None
        addresses, results = [], []
        for k, (offset, alignment) in enumerate(self.inputs):
            address = address_of(array := arrays[k])
            if address % alignment or (array.base is not None and map_behind(array) is not None):
                return None
            addresses.append(address - offset)
        if self.is_small:
            for shape, dtype in self.results:
                results.append(array := np.empty(shape, dtype))
                addresses.append(address_of(array))
        else:
            results = result_arrays(self.results)
            addresses += map(address_of, results)
        if self.scratch_bytes:
            address = address_of(scratch := self.empty((self.scratch_bytes + LINE_BYTES,), _BYTE))  # noqa: F841
            address += -address % LINE_BYTES
            for start in self.scratch_starts:
                addresses.append(address + start)
        addresses.append(UNTOUCHED)
        for launch in self.launches:
            launch(addresses)
        return results


def replay_for(backend: Backend, job: ReplayedJob, arrays: Arrays) -> Replay | None:
    """The replay for arrays like these, if one plan can do all of *job* on them as they are."""
    if not isinstance(backend, CBackend) or StoredArray in map(type, arrays):
        return None
    plans, key = backend.state.plans, (job, *[(x.dtype, x.shape, x.strides) for x in arrays])
    if (replay := plans.get(key)) is None:
        if settings.get() is not NO_SETTINGS or any(map(map_behind, arrays)) or not all(map(is_addressable, arrays)):
            return None  # and the next arrays with this layout may be different
        try:
            replay = plans.keep(key, _takes_one_plan(Host(backend), job, arrays) and Replay(backend, job, arrays))
        except NoHalvesError:
            replay = plans.keep(key, False)
    return replay if isinstance(replay, Replay) else None


def cuda_replay_for(backend: CudaBackend) -> CudaReplay:
    """The replay of the last plan that *backend* has run."""
    plan, offsets = backend.last_plan, [geometry[3] for geometry in backend.use(backend.last_inputs)[0]]
    launches = [launch for batch in plan.batches for launch in batch]
    return replay_of(backend, offsets, [result for _, result in plan.results], plan.scratch_bytes, launches)


def _takes_one_plan(host: Host, job: ReplayedJob, arrays: Arrays) -> bool:
    return 0 not in job.results[0][0] and job.reads_in_place(arrays) and job.tile(host, arrays) is None
