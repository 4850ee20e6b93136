"""What argred keeps for a queue: built kernels, plans and scratch memory.

It is all kept on the queue object, and none of it refers back to that. So it goes when the user drops the queue.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence
from functools import lru_cache
from itertools import count, zip_longest
from operator import ge
from weakref import WeakKeyDictionary, WeakValueDictionary

import pyopencl as cl

from argred.backends.base import BackendState, Memo
from argred.backends.locks import unlocked_in_child
from argred.backends.opencl.forks import begin_to_use, refuse_after_fork
from argred.errors import ArgumentError

KEPT_BYTES = 1 << 29  # the most scratch memory that all queues together keep
CALL_BYTES = 1 << 28  # the most that is kept from one call

_lock = unlocked_in_child(threading.Lock())
_clock = count()
_builds: WeakValueDictionary[cl.Context, Memo] = WeakValueDictionary()


@lru_cache(maxsize=2)  # for a program that makes a new queue for each call
def _builds_in(context: cl.Context) -> Memo:
    with _lock:
        return _builds.setdefault(context, Memo(512))


class QueueState(BackendState):
    """The state of one queue, with what is known of its driver and with its scratch memory."""

    def __init__(self, queue: cl.CommandQueue) -> None:
        try:
            self.context = queue.context
        except cl.LogicError as error:  # on Intel's CPU runtime, a queue does not keep its context alive
            raise ArgumentError(
                "this queue's context is gone. Keep it in a variable: context = ...; queue = cl.CommandQueue(context)."
            ) from error
        device = queue.device
        begin_to_use(self.context, device)
        is_cpu = bool(device.type & cl.device_type.CPU)
        super().__init__(device, _builds_in(self.context), shares_memory=is_cpu, max_bytes=device.max_mem_alloc_size)
        self.in_order = not queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
        # NVIDIA's driver starts each command by itself, and a flush there adds a tenth to a small call.
        self.needs_flush = "NVIDIA" not in device.platform.vendor
        self.scratch: dict[int, tuple[Sequence[int], list[cl.Buffer]]] = {}  # the sizes and the buffers, by thread
        self.last_use = 0


_keeping: WeakKeyDictionary[QueueState, int] = WeakKeyDictionary()  # the bytes of scratch that each keeps


def state_of(queue: cl.CommandQueue) -> QueueState:
    refuse_after_fork()
    attributes = queue.__dict__  # a queue takes attributes, but no weak reference
    state: QueueState = attributes.get("_argred") or attributes.setdefault("_argred", QueueState(queue))
    return state


def kept_scratch(state: QueueState, sizes: Sequence[int]) -> list[cl.Buffer]:
    """Buffers of at least these sizes, which the queue keeps for this thread's next call.

    On an in-order queue, that call's kernels cannot overlap with this one's.
    """
    state.last_use = next(_clock)
    room, buffers = state.scratch.get(thread := threading.get_ident(), ((), []))
    if len(room) >= len(sizes) and all(map(ge, room, sizes)):
        return buffers
    grown = [old if old >= new else new + new // 8 for old, new in zip_longest(room, sizes, fillvalue=0)]
    grown = grown if sum(grown) <= CALL_BYTES and max(grown) <= state.max_bytes else list(sizes)
    new = [cl.Buffer(state.context, cl.mem_flags.READ_WRITE, n_bytes) for n_bytes in grown]
    with _lock:
        state.scratch[thread] = grown, new
        _keeping[state] = sum(sum(room) for room, _ in state.scratch.values())
        for oldest in sorted(_keeping, key=lambda other: other.last_use):
            if sum(_keeping.values()) > KEPT_BYTES:
                del _keeping[oldest]
                oldest.scratch = {}
    return new
