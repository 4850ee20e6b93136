"""Dask arrays whose chunks have unknown sizes, as after a selection by a mask."""

import dask.array as da
import numpy as np
import pytest
from support import assert_same, sorted_oracle

import argred

pytestmark = pytest.mark.usefixtures("in_c")
A = np.random.default_rng(0).integers(0, 9, (12, 10)).astype(np.float32)
KEPT = np.array([0, 0, 0, 1, 0, 0, 1, 1, 1, 0, 1, 1], bool)  # chunks of no row, of one, and of several
B = A[KEPT]


def selected(chunks=(3, 4)):
    return da.from_array(A, chunks)[da.from_array(KEPT, chunks[0])]


def test_kept_axis_may_be_unsized():
    x = selected()
    assert_same(argred.argmin(x, 1), B.argmin(1))
    values, indices = argred.argmax(x.T, 0, keepdims=True, return_value=True)
    assert_same(values, B.max(1)[None])
    assert_same(indices, B.argmax(1)[None])
    assert_same(argred.topk(x, 3)[1], sorted_oracle(B, "argmax")[:, :3])
    assert_same(argred.argminmax(x, 1)[1], B.argmax(1))
    windows = np.lib.stride_tricks.sliding_window_view(B, 3, 1)
    assert_same(argred.rolling_argmin(x, 3), windows.argmin(2) + np.arange(8))
    assert np.isnan(indices.shape[1]) and indices.compute_chunk_sizes().chunks == ((1,), (0, 1, 3, 2))


def test_points_may_be_unsized():
    order = np.argsort(((B[:, None] - A) ** 2).sum(2), kind="stable")
    assert_same(argred.nearest(selected(), A), order[:, 0])
    assert_same(argred.nearest(selected(), A, 2, return_value=True)[1], order[:, :2])


def test_masks_are_cut_alike_or_broadcast():
    x = selected()
    for lazy, mask in [(selected((3, 7)) > 2, B > 2), (np.arange(10) > 4, np.arange(10) > 4)]:
        assert_same(argred.argmin(x, 1, where=lazy), np.where(mask, B, 99).argmin(1))
    assert_same(argred.argmin(B, 1, where=x > 2), np.where(B > 2, B, 99).argmin(1))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: argred.argmin(x, 0),
        lambda x: argred.topk(x, 5, 0),
        lambda x: argred.nearest(x, B, exclude_self=True),
        lambda x: argred.nearest(x.T, np.ones((3, 2))),
        lambda x: argred.rolling_argmin(x, 2, 0),
        lambda x: argred.argmin(x, 1, where=selected((4, 4)) > 2),
        lambda x: argred.argmin(x, 1, where=np.ones((2, 10), bool)),
    ],
)
def test_sizes_that_are_needed_are_asked_for(call):
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        call(selected())
