"""The order of a call among the caller's other work: streams, graphs, threads and the lifetime of memory."""

import gc
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from gpus import Dlpack, Interface, needs_gpu, needs_stand_in
from support import assert_same, sorted_oracle

import argred
import argred.torch
from argred.backends.cuda.driver import started_driver

A, B = np.random.default_rng(0).random((2, 6, 1003), np.float32)
LONG, OTHER_LONG = np.random.default_rng(1).random((2, 1, 200_003), np.float32)  # these take scratch
UPLOADS = {"torch": "tensor", "cupy": "cupy_array"}
each_library = pytest.mark.parametrize("library", UPLOADS)


def best(x, **options):
    """With the values, as in the other file, so that both share their kernels."""
    return argred.argmax(x, 1, return_value=True, **options)[1]


@pytest.fixture(autouse=True)
def compiled(gpu):
    """On a real GPU, a late write would be over before a new kernel is compiled."""
    for a in (A, LONG):
        gpu.host(best(gpu.tensor(a)))


@each_library
def test_each_of_two_streams_sees_its_own_work(gpu, library):
    streams, results = [gpu.new_stream(), gpu.new_stream()], []
    arrays = [getattr(gpu, UPLOADS[library])(np.zeros_like(LONG)) for _ in streams]
    gpu.finish()
    for stream, x, a in zip(streams, arrays, (LONG, OTHER_LONG), strict=True):
        with gpu.using(stream, library):
            gpu.write_late(x, a)
            results.append(best(x))
            gpu.write_late(x, -a)
    for stream, result, a in zip(streams[::-1], results[::-1], (OTHER_LONG, LONG), strict=True):
        with gpu.using(stream, library):
            assert_same(gpu.host(result), a.argmax(1))


def test_stream_of_an_interface_comes_before_and_after_the_call(gpu):
    x = gpu.cupy_array(np.zeros_like(A))
    with gpu.using(gpu.new_stream(), "cupy"):
        gpu.write_late(x, A)
        result = best(Interface(gpu, x))
        gpu.write_late(x, B)
        assert_same(gpu.host(x), B)
    assert_same(result.get(), A.argmax(1))


def test_dlpack_orders_the_producer_and_the_consumer(gpu):
    x = gpu.tensor(np.zeros_like(A))
    with gpu.using(gpu.new_stream(), "torch"):
        gpu.write_late(x, A)
        result = best(Dlpack(gpu, x))
    with gpu.using(gpu.new_stream(), "torch"):
        assert_same(gpu.from_dlpack(result), A.argmax(1))


@needs_stand_in
def test_unknown_array_is_kept_until_the_kernels_are_done(gpu):
    with gpu.using(stream := gpu.new_stream(), "cupy"):
        x = gpu.cupy_array(A)
    result, alive = best(Dlpack(gpu, x)), weakref.ref(x.view)
    del x
    gc.collect()
    gpu.driver.finish(*stream)  # which would free it
    assert_same(result.get(), A.argmax(1))
    deadline = time.monotonic() + 60
    while alive() is not None and time.monotonic() < deadline:
        time.sleep(0.001)
    assert alive() is None


@needs_stand_in
@each_library
def test_host_never_waits_and_memory_is_the_librarys(gpu, library):
    x, driver = getattr(gpu, UPLOADS[library])(LONG), gpu.driver
    before, n_launches = (driver.n_waits, driver.n_pool_blocks), driver.n_launches
    results = [best(x), best(x[:, 3:]), argred.nanargmin(x[:, :1003], 1, where=LONG[:, :1003] > 0.5)]
    assert (driver.n_waits, driver.n_pool_blocks) == before
    assert driver.n_launches == n_launches + 5
    assert not driver.thread.contexts
    assert_same(gpu.host(results[1]), LONG[:, 3:].argmax(1))


@needs_stand_in
def test_memory_of_a_result_goes_back_to_the_pool(gpu):
    before = gpu.driver.n_pool_blocks
    result = best(Interface(gpu, gpu.cupy_array(LONG)))
    assert gpu.driver.n_pool_blocks == before + 1
    del result
    assert gpu.driver.n_pool_blocks == before


@needs_gpu
def test_call_returns_while_the_gpu_is_busy(gpu):
    x = gpu.tensor(LONG)
    torch.cuda._sleep(2_000_000_000)
    result = best(x)
    assert not torch.cuda.current_stream().query()
    assert_same(gpu.host(result), LONG.argmax(1))


def test_graph_is_replayed_on_new_data(gpu):
    x, y, near = gpu.tensor(LONG), gpu.tensor(A), argred.Order("abs(x - t)", operands="x, t")
    (index, (_, top), closest), replay = gpu.captured(
        lambda: (best(x), argred.torch.topk(y, 9), argred.argmin((y, 0.25), 1, order=near))
    )
    for long, a in [(OTHER_LONG, B), (LONG, A)]:
        gpu.write_late(x, long)
        gpu.write_late(y, a)
        replay()
        assert_same(gpu.host(index), long.argmax(1))
        assert_same(gpu.host(top), sorted_oracle(a, "argmax")[:, :9])
        assert_same(gpu.host(closest), abs(a - np.float32(0.25)).argmin(1))


def test_graph_cannot_capture_host_data(gpu):
    x = gpu.tensor(A)

    def masked():
        with pytest.raises(ValueError, match="cannot capture an array on the host"):
            argred.nanargmin(x, 1, where=A > 0.5)
        return best(x)

    gpu.captured(masked)


def test_graph_cannot_capture_a_second_stream_and_survives_that(gpu):
    x, mask = gpu.tensor(A), Interface(gpu, gpu.cupy_array(A > 0.5))

    def masked():
        with pytest.raises(ValueError, match="outside the capture"):
            argred.nanargmin(x, 1, where=mask)
        return best(x)

    index, replay = gpu.captured(masked)
    replay()
    assert_same(gpu.host(index), A.argmax(1))


def test_pinned_memory_may_be_reused_after_the_call(gpu):
    x, offsets = gpu.tensor(A[0]), gpu.pinned(np.r_[0:1001:20])
    gpu.host(argred.segment_argmin(x, offsets))
    gpu.write_late(x, B[0])
    found = argred.segment_argmin(x, offsets)
    offsets.zero_()
    assert_same(gpu.host(found), B[0, :1000].reshape(-1, 20).argmin(1) + np.r_[0:1000:20])


def test_threads_share_a_plan_and_keep_their_context(gpu):
    def work(seed):
        context = int(started_driver().cuCtxGetCurrent()[1])
        results = [best(inputs[seed]) for _ in range(20)]
        assert context in (0, int(started_driver().cuCtxGetCurrent()[1]))
        return results

    arrays = np.random.default_rng(2).random((4, 6, 1003), np.float32)
    inputs = list(map(gpu.tensor, arrays))
    with ThreadPoolExecutor(4) as pool:
        for a, results in zip(arrays, pool.map(work, range(4)), strict=True):
            assert_same(list(map(gpu.host, results)), [a.argmax(1)] * 20)


@needs_gpu
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_compiled_function_on_the_gpu(gpu, mode):
    def step(logits):
        values, indices = argred.torch.topk(logits * 2, 9)
        return values + 1, indices, argred.torch.argmax(logits, -1)

    compiled = torch.compile(step, fullgraph=True, mode=mode)
    for a in (A, B, A, B):
        values, indices, first = map(gpu.host, compiled(gpu.tensor(a)))
        assert_same(indices, sorted_oracle(a, "argmax")[:, :9])
        assert_same(values, np.take_along_axis(a, indices, 1) * 2 + 1)
        assert_same(first, a.argmax(1))


@needs_gpu
def test_operators_pass_opcheck_on_the_gpu(gpu):
    x = gpu.tensor(A).requires_grad_()
    torch.library.opcheck(torch.ops.argred.argmax, (x, 1))
    torch.library.opcheck(torch.ops.argred.topk, (x, 9, -1, False))
