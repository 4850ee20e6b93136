"""Repeat a call on a tensor or a CuPy array in a few microseconds.

All that its checks and its planning found depends on the array's layout alone. So a replay has only to ask for the
address and the stream, to allocate, and to launch.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from ctypes import byref, c_void_p
from functools import partial
from operator import sub
from typing import Any

from argred.backends.base import Geometry, Memo
from argred.backends.cuda.backend import BYTE, CudaBackend, scratch_starts
from argred.backends.cuda.launches import STREAM_WORD, CudaLaunch, refused, run_all

#: Takes the inputs, and gives the results.
CudaReplay = Callable[..., list[Any]]
#: By the key of a call, which names the device.
cuda_replays = Memo(4096)


def replay_of(
    backend: CudaBackend, offsets: Sequence[int], results: Sequence[Geometry], scratch: Sequence[int],
    launches: Sequence[CudaLaunch],
) -> CudaReplay:  # fmt: skip
    """The launches of a call whose inputs are of one library, which start at these *offsets* in their buffers."""
    like, gpu, (*starts, n_bytes) = backend.like, backend.gpu, scratch_starts(scratch)
    arrays = [(shape, dtype) for dtype, shape, _, _ in results] + [((n_bytes,), BYTE)] * bool(scratch)
    address_of, stream_on, make, ordinal = like.address_of, like.stream_on, like.maker(arrays), gpu.ordinal

    is_shifted = any(offsets)

    def replay(*owners: Any) -> list[Any]:
        made = make(owners[0])
        addresses = [*map(address_of, (*owners, *made))]
        if is_shifted:
            addresses[: len(offsets)] = map(sub, addresses, offsets)
        if starts:
            _scratch, address = made.pop(), addresses.pop()
            for start in starts:
                addresses.append(address + start)
        run_all(gpu, launches, addresses, stream_on(ordinal))
        return made

    if len(launches) != 1 or len(offsets) != 1 or scratch:
        return replay
    (launch,), (offset,), context, own = launches, offsets, c_void_p(), int(gpu.context)
    inputs = [position for position, number in launch.places if not number]
    outputs = [(position, number - 1) for position, number in launch.places if number]
    get_context, start = partial(gpu.get_context, byref(context)), partial(gpu.launch, *launch.pointers)
    lock, words, config = launch.lock, launch.words, launch.config

    def replay_one_launch(owner: Any) -> list[Any]:
        """The same with fewer lists and calls, which would add a quarter to the host's time."""
        made = make(owner)
        with lock:  # which guards *context* too
            get_context()
            if context.value == own:
                for position in inputs:
                    words[position] = address_of(owner) - offset
                for position, number in outputs:
                    words[position] = address_of(made[number])
                config[STREAM_WORD] = stream_on(ordinal)
                if status := start():
                    refused(status)
                return made
        return replay(owner)

    return replay_one_launch
