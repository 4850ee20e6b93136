"""Lazy results that do not depend on the chunks."""

import os
import signal

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from orderings import IN_TURN
from support import assert_same, nan, oracle, sorted_oracle, tricky

import argred

pytestmark = pytest.mark.usefixtures("each_backend")

A = tricky(np.float32, (23, 31))
CHUNKS = [-1, (5, 7), ((1, 0, 22), (0, 30, 1)), (23, 2)]


@pytest.fixture(autouse=True)
def in_this_thread():
    with dask.config.set(scheduler="synchronous", split_every=3):
        yield


@pytest.mark.parametrize("axis", [None, 0, -1])
@pytest.mark.only_where(holds=lambda axis: axis != 0)
def test_answer_does_not_depend_on_the_chunks(axis):
    for chunks in CHUNKS:
        values, index = argred.argmax(da.from_array(A, chunks), axis, ties="last", return_value=True)
        expected = oracle(A.ravel() if axis is None else np.moveaxis(A, axis, -1), "argmax", "last")
        assert (index.shape, index.dtype) == (expected[1].shape, np.intp)
        assert_same(values.compute(), expected[0])
        assert_same(index.compute(), expected[1])


def test_chunk_without_a_candidate_is_no_error_but_a_slice_is():
    a, mask = np.float32([[nan, nan, 5, 2, 1], [nan] * 5]), np.array([1, 1, 1, 1, 0], bool)
    lazy = argred.nanargmin(da.from_array(a, (1, 2)), 1, where=mask, keepdims=True)
    assert lazy[0].compute().tolist() == [3]
    with pytest.raises(ValueError, match="no candidate"):
        lazy.compute()


@pytest.mark.parametrize(("k", "axis"), [(0, 1), (4, 1), (31, 1), (9, None)])
def test_topk(k, axis):
    a = A.ravel() if axis is None else A
    for chunks in CHUNKS if axis else CHUNKS[:2]:
        values, index = dask.compute(*argred.topk(da.from_array(A, chunks), k, axis, ties="last"))
        assert_same(index, sorted_oracle(a, "argmax", "last")[..., :k])
        assert_same(values, np.take_along_axis(a, index, -1))


def test_masks_and_orders_pass_through():
    x, y = np.int8([1, 0, 0, 0, 1]), np.float32([0, 7, 3, 3, 0])
    assert argred.argmin((da.from_array(x, 2), y), order=IN_TURN).compute() == 2
    masked = da.from_array(np.ma.array(y, mask=[1, 0, 0, 0, 1]), 2, asarray=False)
    assert argred.argmin(masked).compute() == 2
    assert argred.topk(masked, 3, largest=False)[1].compute().tolist() == [2, 3, 1]


@pytest.mark.parametrize("k", [1, 3])
def test_nearest(k):
    rng = np.random.default_rng(0)
    x, c = (rng.integers(0, 4, (size, 3)).astype(np.float32) for size in (41, 9))
    distances = ((x[:, None] - c) ** 2).sum(-1)
    for centers in (c, da.from_array(c, 2), argred.preshuffle(c)):
        values, index = dask.compute(*argred.nearest(da.from_array(x, ((20, 0, 21), 2)), centers, k, return_value=True))
        assert_same(index, sorted_oracle(distances)[:, :k].squeeze())
        assert_same(values, np.sort(distances)[:, :k].squeeze())


def test_nothing_runs_before_compute_and_mistakes_show_at_once(queue):
    broken = da.from_delayed(dask.delayed(pytest.fail)("a chunk was computed"), (4, 3), np.float32)
    lazy = [argred.argmin(broken), *argred.topk(broken, 2), argred.nearest(broken, np.ones((2, 3)))]
    assert all(isinstance(result, da.Array) for result in lazy)
    for call, error, message in [
        (lambda: argred.argmin(broken, queue=queue), ValueError, "queue cannot go with a Dask array"),
        (lambda: argred.argmin(broken[broken[:, 0] > 0]), ValueError, "compute_chunk_sizes"),
        (lambda: argred.argmin(broken.astype(complex)), TypeError, "complex128"),
        (lambda: argred.argmin(broken[:0]), ValueError, "empty"),
        (lambda: argred.topk(broken, 4), ValueError, "k is 4"),
        (lambda: argred.cummin(broken), TypeError, "no Dask array"),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_killed_worker_does_not_change_the_answer(tmp_path):
    def die_once(chunk, block_id=None):
        if block_id == (3, 2) and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return chunk

    lazy = argred.argmax(da.from_array(A, (5, 7)).map_blocks(die_once, meta=A[:0, :0]), -1, ties="last")
    expected = oracle(A, "argmax", "last")[1]
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **options) as cluster,
        Client(cluster) as client,
    ):
        assert_same(client.compute(lazy).result(timeout=300), expected)
    assert (tmp_path / "died").exists()
