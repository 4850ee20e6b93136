"""What argred keeps for a queue: built kernels, plans and scratch memory.

It is all kept on the queue object, and none of it refers back to that. So it goes when the user drops the queue.
"""

from __future__ import annotations

import itertools
import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import pyopencl as cl
from pyopencl.tools import ImmediateAllocator, MemoryPool

from argred.backends.base import BackendState, Memo
from argred.backends.locks import unlocked_in_child
from argred.backends.opencl.forks import begin_to_use, refuse_after_fork
from argred.errors import ArgumentError

POOLED_BYTES = 1 << 29  # of scratch memory, in the pools of all queues together

_lock = unlocked_in_child(threading.Lock())
_clock = itertools.count()
_builds: WeakValueDictionary[cl.Context, Memo] = WeakValueDictionary()


@lru_cache(maxsize=2)  # for a program that makes a new queue for each call
def _builds_in(context: cl.Context) -> Memo:
    with _lock:
        return _builds.setdefault(context, Memo(512))


class QueueState(BackendState):
    def __init__(self, queue: cl.CommandQueue) -> None:
        try:
            self.context = queue.context
        except cl.LogicError as error:  # on Intel's CPU runtime, a queue does not keep its context alive
            raise ArgumentError(
                "this queue's context is gone. Keep it in a variable: context = ...; queue = cl.CommandQueue(context)."
            ) from error
        self.device = device = queue.device
        begin_to_use(self.context, device)
        super().__init__(_builds_in(self.context))
        self.in_order = not queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
        self.shares_memory, self.max_bytes = bool(device.type & cl.device_type.CPU), device.max_mem_alloc_size
        # NVIDIA's driver starts each command by itself, and a flush there adds a tenth to a small call.
        self.needs_flush = "NVIDIA" not in device.platform.vendor
        self.pool: MemoryPool | None = None
        self.pool_used = 0


_pooling: WeakKeyDictionary[QueueState, int] = WeakKeyDictionary()  # the bytes in each one's pool


def state_of(queue: cl.CommandQueue) -> QueueState:
    refuse_after_fork()
    attributes = queue.__dict__  # a queue takes attributes, but no weak reference
    state: QueueState = attributes.get("_argred") or attributes.setdefault("_argred", QueueState(queue))
    return state


def pooled(queue: cl.CommandQueue, sizes: Sequence[int]) -> tuple[list[Any], MemoryPool]:
    """Buffers for kernels on the in-order *queue*, and their pool, which has to be kept until those are done.

    No other queue uses that pool, so a buffer may go back there while a kernel still needs it.
    """
    state = state_of(queue)
    pool = state.pool = state.pool or MemoryPool(ImmediateAllocator(queue))
    before, state.pool_used = pool.managed_bytes, next(_clock)
    buffers = [pool.allocate(n_bytes) for n_bytes in sizes]
    if pool.managed_bytes > before:
        with _lock:
            _pooling[state] = pool.managed_bytes
            for oldest in sorted(_pooling, key=lambda other: other.pool_used):
                if sum(_pooling.values()) > POOLED_BYTES:
                    del _pooling[oldest]
                    oldest.pool = None
    return buffers, pool
