"""skipna and allow_empty, against a plain loop."""

from itertools import pairwise

import dask.array as da
import numpy as np
import pyopencl.array as cla
import pytest
from support import assert_same, inf, nan, nothing, oracle, ranked, tricky

import argred

GAPS = {"skipna": True, "allow_empty": True}


def with_gaps(shape, seed=0):
    """Rows without a number, with one, with a long gap in front, and with scattered gaps."""
    a = tricky(np.float32, shape, seed)
    a[np.random.default_rng(seed).random(shape) < 0.2] = nan
    a[0], a[1, :-1], a[1, -1], a[2, : shape[1] * 2 // 3], a[3, ::2] = nan, nan, -inf, nan, inf
    return a


def best_k(a, k, function):
    values, indices = np.full((len(a), k), nothing(a.dtype, function)), np.full((len(a), k), -1)
    for row, x in enumerate(a):
        for place, (value, index) in enumerate(ranked(zip(x, range(len(x)), strict=True), function)[:k]):
            values[row, place], indices[row, place] = value, index
    return values, indices


def running_maximum(a):
    values, indices = np.empty_like(a), np.empty(a.shape, int)
    for row, x in enumerate(a):
        best, at = -inf, -1
        for j, value in enumerate(x):
            if value == value and (at < 0 or value > best):
                best, at = value, j
            values[row, j], indices[row, j] = best, at
    return values, indices


def assert_pair(actual, expected):
    for x, y in zip(actual, expected, strict=True):
        assert_same(x.get() if isinstance(x, cla.Array) else x, y)


def check_family(a, put=np.asarray):
    assert_pair(argred.topk(put(a), 5, **GAPS), best_k(a, 5, "nanargmax"))
    assert_pair(argred.cummax(put(a), **GAPS), running_maximum(a))
    flat, n = a.ravel(), a.shape[1]
    offsets = [0, 3, 3, n, 2 * n - 1, 2 * n + 1, 4 * n, a.size]
    found = [oracle(flat[low:high], "nanargmin") for low, high in pairwise(offsets)]
    expected = [v for v, _ in found], [i + low * (i >= 0) for (_, i), low in zip(found, offsets, strict=False)]
    assert_pair(argred.segment_argmin(put(flat), offsets, return_value=True, **GAPS), expected)


@pytest.mark.parametrize("shape", [(40, 13), (6, 700)])
def test_nan_is_no_candidate(in_c, shape):
    check_family(with_gaps(shape))


def test_nan_is_no_candidate_on_a_device(any_queue):
    check_family(with_gaps((6, 700)), lambda a: cla.to_device(any_queue, a))


def test_gaps_may_span_chunks(in_c, small_buffers):
    small_buffers(1024)
    a = with_gaps((6, 700))
    check_family(a)
    assert_pair(argred.nanargmax(a, 1, return_value=True, allow_empty=True), oracle(a, "nanargmax"))


def test_scan_under_an_order_waits_for_its_first_number(in_c, small_buffers):
    small_buffers(1024)
    a = -np.abs(with_gaps((6, 700)))
    _, indices = argred.cummin(a, order=argred.Order("-x"), **GAPS)
    assert_same(indices, running_maximum(a)[1])


@pytest.mark.parametrize(
    "call",
    [
        lambda a, **options: argred.nanargmax(a, 1, allow_empty=options["allow_empty"]),
        lambda a, **options: argred.topk(a, 2, **options)[1],
        lambda a, **options: argred.cummax(a, **options)[1],
        lambda a, **options: argred.segment_argmin(a.ravel(), [0, 0, 13, 26], **options)[1:],
    ],
)
def test_lack_of_candidates_raises_unless_allowed(in_c, call):
    a = with_gaps((40, 13))
    for _ in range(2):  # the second calls are replays
        assert call(a, **GAPS).min() == -1
        with pytest.raises(ValueError, match=r"NaN.*no candidate.*allow_empty"):
            call(a, skipna=True, allow_empty=False)
        assert call(np.ones_like(a), skipna=True, allow_empty=False).min() == 0


@pytest.mark.parametrize("axis", [0, 1])
def test_one_row_among_many_lacks_a_candidate(in_c, small_buffers, axis):
    a = np.moveaxis(np.random.default_rng(0).random((140_001, 3), np.float32), 1, axis).copy()[::-1, ::-1]
    for limit in (None, 1 << 18):
        if limit:
            small_buffers(limit)
        assert_pair(argred.nanargmin(a, axis, return_value=True), (a.min(axis), a.argmin(axis)))
        for row in (0, 70_000, -1):
            spoilt = a[::-1, ::-1].copy()[::-1, ::-1]
            np.moveaxis(spoilt, axis, 1)[row] = nan
            with pytest.raises(ValueError, match="All-NaN"):
                argred.nanargmin(spoilt, axis)


@pytest.mark.parametrize("put", [np.asarray, da.from_array])
def test_empty_axis_is_allowed(each_backend, put):
    result = argred.argmin(put(np.empty((3, 0), np.float32)), 1, return_value=True, allow_empty=True)
    assert_pair(result, ([inf] * 3, [-1] * 3))


def test_masked_slice_is_allowed(in_c):
    a, out = np.ma.masked_less(np.int64([[1, 2], [5, 7]]), 3), np.zeros(2, np.intp)
    assert_pair(argred.argmax(a, 1, out, return_value=True, allow_empty=True), ([-(2**63), 7], [-1, 1]))
    assert out.tolist() == [-1, 1]


def test_gaps_on_dask(in_c):
    a = with_gaps((6, 700))
    lazy = da.from_array(a, (4, 300))
    assert_pair(argred.nanargmax(lazy, 1, return_value=True, allow_empty=True), oracle(a, "nanargmax"))
    assert_pair(argred.topk(lazy, 5, **GAPS), best_k(a, 5, "nanargmax"))
    with pytest.raises(ValueError, match="too many elements are NaN"):
        argred.topk(lazy, 5, skipna=True)[1].compute()


def test_no_candidate_has_the_value_of_the_declared_dtype(in_c):
    chunk = np.ma.masked_less(np.int8([[1, 2], [5, 7]]), 3)
    lazy = da.zeros((2, 2), dtype=np.int64).map_blocks(lambda _: chunk, dtype=np.int64)
    values, indices = argred.argmin(lazy, 1, return_value=True, allow_empty=True)
    assert_pair((values.compute(), indices.compute()), ([2**63 - 1, 5], [-1, 0]))
