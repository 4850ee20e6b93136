"""The memory of a large result is used again, but never while any view of that result lives."""

import gc
import mmap

import numpy as np
import pytest
from support import assert_same

import argred
from argred.inputs import blocks

pytestmark = pytest.mark.skipif(not hasattr(mmap, "MADV_HUGEPAGE"), reason="only Linux keeps blocks")

A = np.random.default_rng(0).random((300_000, 2), np.float32)


@pytest.fixture(autouse=True)
def spare(monkeypatch):
    monkeypatch.setattr(blocks, "LEAST_BYTES", 1 << 20)
    monkeypatch.setattr(blocks, "_spare", {})
    return blocks._spare


def test_result_is_overwritten_only_after_its_last_view(each_backend, spare):
    argred.argmin(A, 1, np.empty(len(A), np.intp))  # a build leaves cycles, which would keep a result
    first = argred.argmin(A, 1)
    address, view = first.ctypes.data, memoryview(first[5:].reshape(-1, 5).T)
    del first
    second = argred.argmin(-A, 1)
    assert_same(np.array(view).T.ravel(), A.argmin(1)[5:])
    assert not spare
    del view
    third = argred.argmin(-A, 1)
    assert third.ctypes.data == address
    assert_same([second, third], [A.argmax(1)] * 2)


def test_spare_blocks_are_bounded_and_make_way_for_another_size(spare, monkeypatch):
    monkeypatch.setattr(blocks, "SPARE_BYTES", 5 << 20)
    results = [blocks.result_array((1 << 21,), np.dtype("u1")) for _ in range(4)]
    results.clear()
    assert len(spare) == 2
    results.append(blocks.result_array((1 << 22,), np.dtype("u1")))
    assert not spare


def test_two_results_of_one_size_share_a_block_until_both_are_gone(in_c, spare):
    a = A[:100_001]
    argred.argminmax(a[:-1], 1)  # a build leaves cycles, which would keep a result
    gc.collect()
    spare.clear()
    least, greatest = argred.argminmax(a, 1)
    assert_same([least, greatest], [a.argmin(1), a.argmax(1)])
    del least
    assert not spare
    del greatest
    assert len(spare) == 1


def test_call_under_a_budget_keeps_no_block(spare):
    with argred.streaming(1 << 26):
        argred.argmin(A, 1)
    assert not spare
