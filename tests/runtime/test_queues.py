"""Several queues, and memory that one of them still uses."""

import gc
import time
import weakref
from contextlib import contextmanager

import numpy as np
import pyopencl as cl
import pytest
from pyopencl.array import Array, empty, to_device
from pyopencl.tools import ImmediateAllocator, MemoryPool
from support import assert_same, oracle, running_oracle, segment_oracle, sorted_oracle

import argred

pytestmark = pytest.mark.usefixtures("in_opencl")

DATA = np.random.default_rng(0).permutation(70_000).astype(np.float32).reshape(2, -1)
OFFSETS, CENTERS = np.array([0, 7, 7, 35_000]), DATA[:, :8].reshape(8, 2).copy()
DISTANCES = ((DATA.reshape(-1, 2)[:50, None].astype(float) - CENTERS) ** 2).sum(-1)
CALLS = {
    "argmin": (lambda a, **k: argred.argmin(a, 1, where=[True], **k), oracle(DATA)[1]),
    "topk": (lambda a, **k: argred.topk(a, 5000, ties="last", **k)[1], sorted_oracle(DATA, "argmax")[:, :5000]),
    "cummax": (lambda a, **k: argred.cummax(a[0], ties="last", **k)[1], running_oracle(DATA[0], "argmax")),
    "segments": (
        lambda a, **k: argred.segment_argmax(a[0], OFFSETS, ties="last", **k),
        segment_oracle(DATA[0], OFFSETS, "argmax"),
    ),
    "nearest": (lambda a, **k: argred.nearest(a.reshape(-1, 2)[:50], CENTERS, **k), DISTANCES.argmin(1)),
}


@contextmanager
def gate(queue):
    """An event that completes when the block ends. A call that waited for it on the host would hang."""
    event = cl.UserEvent(queue.context)
    try:
        yield event
    finally:
        event.set_status(cl.command_execution_status.COMPLETE)


def another(queue, properties=0):
    return cl.CommandQueue(queue.context, queue.device, properties)


def fill(queue, array, value):
    cl.enqueue_copy(queue, array.base_data, np.full(array.shape, value, array.dtype))


@pytest.mark.parametrize("declared", [False, True])
def test_plain_pool_hands_out_memory_in_use_unless_that_is_declared(queue, declared):
    first, second, pool = another(queue), another(queue), MemoryPool(ImmediateAllocator(another(queue)))
    a, copy = to_device(second, DATA, allocator=pool), empty(second, DATA.shape, DATA.dtype)
    with gate(queue) as event:
        cl.enqueue_copy(first, copy.base_data, a.base_data, byte_count=a.nbytes, wait_for=[event])
        if declared:
            argred.keep_until_done(first, a)
        del a
        fill(second, empty(second, DATA.shape, DATA.dtype, allocator=pool), -7)
    first.finish()
    assert_same(copy.get(), DATA if declared else np.full_like(DATA, -7))


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("in_order", [True, False])
def test_call_waits_on_the_device_and_keeps_its_memory(queue, name, in_order):
    call, expected = CALLS[name]
    own = another(queue, 0 if in_order else cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE)
    filler, thief, pool = another(queue), another(queue), MemoryPool(ImmediateAllocator(another(queue)))
    source, sizes = to_device(thief, DATA), []

    def allocator(n_bytes):
        sizes.append(n_bytes)
        return pool(n_bytes)

    with gate(queue) as inputs_ready, gate(queue) as wanted:
        a = Array(filler, DATA.shape, DATA.dtype, allocator=allocator)
        fill(thief, a, 0)
        a.events.append(cl.enqueue_copy(filler, a.base_data, source.base_data, wait_for=[inputs_ready]))
        filler.flush()
        results = [call(a, queue=own, allocator=allocator, wait_for=[wanted]) for _ in range(2)]
        assert all(r.events[-1].command_execution_status > cl.command_execution_status.COMPLETE for r in results)
        del a
        assert pool.held_blocks == 0  # nothing has come back: not the input, and no temporary
        assert pool.active_blocks == len(sizes) > 2
    for result in results:
        assert_same(result.get(thief), expected)


def test_memory_comes_back_without_another_call(queue):
    argred.argmin(to_device(queue, DATA), 1)  # generating a kernel leaves the caller's frames in a cycle
    pool = MemoryPool(ImmediateAllocator(queue))
    argred.argmin(empty(queue, DATA.shape, DATA.dtype, allocator=pool), 1).finish()
    deadline = time.monotonic() + 30
    while pool.active_blocks and time.monotonic() < deadline:
        time.sleep(0.01)
    assert pool.active_blocks == 0


def test_event_keeps_an_array_until_a_collection_finds_it_complete(queue):
    a = to_device(queue, DATA)
    alive = weakref.ref(a)
    with gate(queue) as event:
        argred.keep_until_done(event, a, a.base_data)
        del a
        gc.collect()
        assert alive() is not None
    gc.collect()
    assert alive() is None


def test_bad_declaration_is_named(queue):
    with pytest.raises(TypeError, match="queue or an event"):
        argred.keep_until_done(to_device(queue, DATA), queue)
    with pytest.raises(TypeError, match="not a ndarray"):
        argred.keep_until_done(queue, DATA)
