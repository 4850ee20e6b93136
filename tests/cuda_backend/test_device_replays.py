"""A repeated call on device arrays skips its checks and its planning, and does all that the first one does."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest
import torch
from support import assert_same, oracle, segment_oracle

import argred
from argred import api
from argred.backends.cuda.driver import open_gpu
from argred.backends.cuda.libraries import _Tensor


@pytest.fixture(params=["tensor", "cupy_array", "opencl"])
def moves(request, gpu, queue):
    """The ways to the device and back."""
    if request.param == "opencl":
        return partial(cl_array.to_device, queue), cl_array.Array.get
    return getattr(gpu, request.param), gpu.host


def data(seed, shape=(6, 9)):
    return np.random.default_rng(seed).integers(0, 4, shape).astype(np.float32)


def ranking(x, c, metric="sqeuclidean"):
    keys = ((x[:, None] - c) ** 2).sum(-1) if metric == "sqeuclidean" else -x @ c.T
    return np.argsort(keys, kind="stable")


def test_both_arrays_may_be_new(moves, monkeypatch):
    up, down = moves

    def calls(seed):
        a, b = data(seed), data(seed + 10)
        offsets, ids = np.array([0, 2 + seed, 9]), np.roll(np.arange(9) % 3, seed)
        assert_same(down(argred.argmin(up(a), 1)), a.argmin(1))
        assert_same(down(argred.argmin(up(a), 1, where=up(b > 1))), oracle(a, mask=b > 1)[1])
        assert_same(down(argred.segment_argmin(up(a[0]), up(offsets))), segment_oracle(a[0], offsets))
        by_group = oracle(np.tile(a[0], (3, 1)), mask=ids == np.arange(3)[:, None])[1]
        assert_same(down(argred.group_argmin(up(a[0]), up(ids), 3)), by_group)
        assert_same(down(argred.nearest(up(a), up(b), 2)), ranking(a, b)[:, :2])
        assert_same(down(argred.nearest(up(a), argred.preshuffle(up(b)), 2)), ranking(a, b)[:, :2])

    calls(0)
    for module in (api.arg, api.family, api.groups):
        monkeypatch.setattr(module, "describe", None)
    monkeypatch.setattr(api.neighbours, "Nearest", None)
    calls(1)


def test_second_arrays_layout_and_the_other_arguments_count(moves):
    up, down = moves
    for seed in range(2):
        a, b = data(seed), data(seed + 10, (12, 9))
        x, c = up(a), up(b)
        for part in (np.s_[:6], np.s_[1:7], np.s_[::2], np.s_[:5]):
            assert_same(down(argred.nearest(x, c[part], 2)), ranking(a, b[part])[:, :2])
        assert_same(down(argred.nearest(x, c[:6], 3)), ranking(a, b[:6])[:, :3])
        assert_same(down(argred.nearest(x, c[:6], 2, metric="dot")), ranking(a, b[:6], "dot")[:, :2])
        for m in (12, 2):  # which fill one block alike
            assert_same(down(argred.nearest(x, argred.preshuffle(c[:m]), 2)), ranking(a, b[:m])[:, :2])
    with pytest.raises(TypeError, match="integer"):
        argred.nearest(x, c[:6], 2.0)


def test_centres_that_need_a_conversion_get_it_each_time(moves):
    up, down = moves
    for seed in range(2):
        a, b = data(seed), data(seed + 10)
        centers = argred.Preshuffled(up(b.reshape(3, 2, 9).swapaxes(1, 2).copy()), b.shape)
        for _ in range(2):
            assert_same(down(argred.nearest(up(a), centers, 2)), ranking(a, b)[:, :2])


@pytest.mark.parametrize("current", [None, 0, 1])
def test_replay_of_one_launch_runs_whichever_context_is_current(gpu, current):
    if current is not None and current >= gpu.n_devices:
        pytest.skip("needs two GPUs")

    def in_new_thread(x):
        with nullcontext() if current is None else open_gpu(current):
            return argred.argmin(x, 1, return_value=True)

    for seed in range(3):
        a = data(seed, (7, 9))
        with ThreadPoolExecutor(1) as pool:
            values, indices = pool.submit(in_new_thread, gpu.tensor(a)[1:]).result()  # which starts inside a vector
        assert_same(gpu.host(indices), a[1:].argmin(1))
        assert_same(gpu.host(values), a[1:].min(1))


def test_centres_from_the_host_are_repeated_with_their_conversion(gpu, monkeypatch):
    a, b = data(0), data(10)
    centers = argred.Preshuffled(b.reshape(3, 2, 9).swapaxes(1, 2).copy(), b.shape)
    for turn in range(3):
        if turn == 2:
            monkeypatch.setattr(api.neighbours, "Nearest", None)
        assert_same(gpu.host(argred.nearest(gpu.tensor(a), centers, 2)), ranking(a, b)[:, :2])


def test_shape_of_preshuffled_centres_may_be_a_list(queue):
    a, b = data(0), data(10)
    blocks = cl_array.to_device(queue, b.reshape(3, 2, 9).swapaxes(1, 2).copy())
    found = argred.nearest(cl_array.to_device(queue, a), argred.Preshuffled(blocks, [6, 9]), 2)
    assert_same(found.get(), ranking(a, b)[:, :2])


@pytest.mark.parametrize("is_current", [True, False])
def test_plain_tensors_get_the_same_results_past_the_dispatcher(monkeypatch, is_current):
    """The CPU's function reads its arguments as CUDA's does, and refuses NumPy's integers."""
    guards, owner, direct = torch._C._dynamo.guards, torch.zeros(1), []

    def empty(*layout):
        direct.append(layout)
        return guards._empty_strided_cpu(*layout)

    monkeypatch.setattr(guards, "_empty_strided_cuda", empty)
    monkeypatch.setattr(torch._C, "_cuda_getDevice", lambda: owner.get_device() if is_current else 1, raising=False)
    arrays = [((), np.dtype(np.int64)), ((2, np.int64(3)), np.dtype(np.float16))]
    made = [(x.shape, x.stride(), x.dtype) for x in _Tensor(owner).maker(arrays)(owner)]
    assert made == [((), (), torch.int64), ((2, 3), (3, 1), torch.float16)]
    assert len(direct) == 2 * is_current


def test_mask_of_another_context_is_still_refused(queue):
    a, context = data(0), cl.Context([queue.device])
    x = cl_array.to_device(queue, a)
    argred.argmin(x, 1, where=cl_array.to_device(queue, a > 1))
    with pytest.raises(ValueError, match="one context"):
        argred.argmin(x, 1, where=cl_array.to_device(cl.CommandQueue(context), a > 1))
