"""The arg functions on PyOpenCL arrays."""

import numpy as np
import pyopencl as cl
import pytest
from pyopencl.array import Array, to_device, zeros
from pyopencl.tools import ImmediateAllocator, MemoryPool
from support import assert_same, inf, nan, oracle, tricky

import argred

pytestmark = pytest.mark.usefixtures("in_opencl")

A = tricky(np.float32, (37, 70))


def test_result_is_a_device_array(any_queue):
    values, indices = argred.argmin(to_device(any_queue, A), -1, keepdims=True, return_value=True)
    assert isinstance(indices, Array)
    assert (indices.shape, indices.dtype, indices.queue) == ((37, 1), np.intp, any_queue)
    assert_same((values.get()[:, 0], indices.get()[:, 0]), oracle(A))
    assert argred.argmin(to_device(any_queue, A)).get() == A.argmin()


@pytest.mark.either_schedule
def test_views_are_reduced_in_place(any_queue):
    a = to_device(any_queue, A)
    for view in [lambda x: x[1:, 3:], lambda x: x[::-1, ::-1], lambda x: x.T]:
        assert_same(argred.argmin(view(a), 1).get(), view(A).argmin(1))


def test_no_candidate_gives_minus_one(queue):
    values, indices = argred.argmin(zeros(queue, (3, 0), np.float32), 1, return_value=True)
    assert_same((values.get(), indices.get()), ([inf] * 3, [-1] * 3))
    a = to_device(queue, np.array([[nan, nan], [nan, inf]], np.float32))
    assert_same(argred.nanargmin(a, 1, ties="last").get(), [-1, 1])
    assert argred.argmin(zeros(queue, (0, 3), np.float32), 1).shape == (0,)


def test_mask_from_the_device_or_the_host(queue):
    a = to_device(queue, A)
    assert_same(argred.argmin(a, 1, where=a > 0).get(), oracle(A, mask=A > 0)[1])
    assert_same(argred.argmin(a, 1, where=A[0] > 0).get(), oracle(A, mask=A[0] > 0)[1])


def test_out_and_allocator(queue):
    a, table, pool = to_device(queue, A), zeros(queue, (37, 3), np.intp), MemoryPool(ImmediateAllocator(queue))
    out = table[:, 1]
    assert argred.argmin(a, 1, out) is out
    assert_same(table.get(), A.argmin(1)[:, None] * [0, 1, 0])
    result = argred.argmin(a, 1, allocator=pool)
    assert pool.active_blocks == 1
    assert_same(result.get(), A.argmin(1))


@pytest.mark.parametrize("through", ["wait_for", "array"])
def test_call_returns_before_its_input_is_ready(queue, through):
    held = cl.CommandQueue(queue.context, properties=cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE)
    data = np.arange(2**20, 0, -1, dtype=np.float32)
    a, source, gate = zeros(queue, data.size, np.float32), to_device(queue, data), cl.UserEvent(queue.context)
    queue.finish()
    filled = cl.enqueue_copy(held, a.data, source.data, wait_for=[gate])
    try:
        if through == "array":
            a.add_event(filled)
        result = argred.argmin(a, queue=held, wait_for=[filled] if through == "wait_for" else None)
        assert result.events[0].command_execution_status != cl.command_execution_status.COMPLETE
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    assert result.get() == data.size - 1


def test_bad_input(queue):
    a = zeros(queue, (4, 4), np.intp)
    for call, message in [
        (lambda: argred.argmin(a, 1, np.zeros(4, np.intp)), "like the input"),
        (lambda: argred.argmin(a, 1, a[0]), "shares memory"),
        (lambda: argred.argmin(a.with_queue(None)), "has no queue"),
        (lambda: argred.argmin(a, queue=cl.CommandQueue(cl.Context([queue.device]))), "one context"),
        (lambda: argred.argmin(Array(queue, 2, np.int32, data=a.data, offset=1)), "not aligned"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(TypeError, match="complex64"):
        argred.argmin(Array(queue, 3, np.complex64))
    assert not a.get().any()


@pytest.mark.parametrize("hidden", [True, False])
def test_masked_entry_of_where_is_no_candidate(queue, hidden):
    a, where = np.float32([5, 1, 3, 4]), np.ma.array([True, hidden, True, False], mask=[0, 1, 0, 0])
    for mask in (where, where.astype(">u2") * 256):
        assert argred.argmin(to_device(queue, a), where=mask).get() == argred.argmin(a, where=mask) == 2


def test_no_mask_is_dropped_on_the_way_to_a_device(queue):
    a, masked = to_device(queue, A), np.ma.masked_greater(A, 0)
    order = argred.Order("x - y", operands="x, y")
    for call in [
        lambda: argred.argmin((a, masked), order=order),
        lambda: argred.topk((a, masked), 1, order=order),
        lambda: argred.segment_argmin(a[0], np.ma.masked_equal([0, 5, 70], 5)),
        lambda: argred.nearest(a, masked),
        lambda: argred.nearest(a, argred.Preshuffled(masked.T[None], masked.shape)),
        lambda: argred.nearest(A, argred.Preshuffled(masked.T[None], masked.shape)),
    ]:
        with pytest.raises(ValueError, match="masked"):
            call()
