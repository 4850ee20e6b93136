"""A few long rows get a cluster of groups each, on a GPU that has clusters. The stand-in poses as one."""

from dataclasses import replace

import loopy as lp
import numpy as np
import pytest
from gpus import HAS_GPU
from support import assert_same, tricky

import argred
from argred.backends.base import Memo, Processor
from argred.backends.cuda.driver import open_gpu
from argred.backends.cuda.replays import cuda_replays
from argred.operations import reduce
from argred.schedules.gpu_paths import choose_gpu_path
from argred.schedules.table import Machine
from argred.tuning.workloads import Workload

H200 = Machine.of(Processor("gpu", "CUDA NVIDIA H200", 132, 1024, 48 << 10, lp.CudaTarget, max_cluster=8))


@pytest.fixture
def clusters(gpu, monkeypatch):
    """The size of each planned call's clusters."""
    device, sizes = open_gpu(0), []
    if HAS_GPU and device.processor.max_cluster < H200.max_cluster:
        pytest.skip("this GPU has no clusters")

    def choose(*arguments):
        path = choose_gpu_path(*arguments)
        sizes.append(path.cluster)
        return path

    monkeypatch.setattr(device.state, "machine", H200)
    monkeypatch.setattr(device.state, "plans", Memo(8))
    monkeypatch.setattr(reduce, "choose_gpu_path", choose)
    cuda_replays.clear()
    yield sizes
    cuda_replays.clear()


@pytest.mark.parametrize(("rows", "size"), [(1, 8), (16, 8), (17, 4), (64, 2), (67, 1)])
def test_vocabularies_take_one_launch_that_fills_the_compute_units(rows, size):
    (call,) = Workload("argmax", "float16", (rows, 151_936), 1).kernel_calls(H200)
    assert call.recipe.path.cluster == size
    (call,) = Workload("argmax", "float16", (rows, 151_936), 1).kernel_calls(replace(H200, max_cluster=1))
    assert call.recipe.path.cluster == 1


def test_each_group_can_hold_the_winner(gpu, clusters):
    """The rows have an odd length, so each starts elsewhere in a vector. Equals and NaN lie in other groups."""
    length = 40_003
    places = np.array([0, *range(1000, 32_768, 4096), length - 1])
    a = np.zeros((len(places), length), np.float16)
    a[np.arange(len(places)), places] = 1
    assert_same(gpu.host(argred.argmax(gpu.tensor(a), 1)), places)
    a[:, 20_000], a[1, [33_000, 5000]] = 1, np.nan
    values, indices = map(gpu.host, argred.argmax(gpu.tensor(a), 1, return_value=True))
    assert_same(indices, a.argmax(1))
    assert_same(values, a.max(1))
    assert clusters == [8, 8]


def test_both_ends_under_a_mask_with_the_last_of_equals(gpu, clusters):
    a = tricky(np.int64, (33, 9001))
    mask = np.random.default_rng(0).random(a.shape) < np.geomspace(1e-5, 1, len(a))[:, None]
    found = argred.argminmax(gpu.tensor(a), 1, where=gpu.tensor(mask), ties="last")
    for end, indices in zip((np.min, np.max), found, strict=True):
        pairs = zip(a, mask, strict=True)
        expected = [np.flatnonzero(kept & (row == end(row[kept])))[-1] if kept.any() else -1 for row, kept in pairs]
        assert_same(gpu.host(indices), np.array(expected))
    assert -1 in expected and clusters == [4]
