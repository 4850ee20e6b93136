"""argminmax, on every path of the schedules for one reduction."""

import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import dask.array as da
import numpy as np
import pytest
from orderings import IN_TURN
from pyopencl.array import to_device
from ranks import UNRANKED, assert_picked, ranks, series
from support import DTYPES, assert_same, nan

import argred
from argred.operations import arg

pytestmark = pytest.mark.usefixtures("by_default")

A = series("f4", (30, 700), 1)


def assert_ends(found, a, axis=-1, ties="first", keep=True, prefix=""):
    a, keep = (np.moveaxis(np.broadcast_to(x, a.shape), axis, -1) for x in (a, keep))
    for pair, function in zip(found, ("argmin", "argmax"), strict=True):
        rank = ranks(a, prefix + function, ties, keep)
        index = np.where(rank.min(-1) < UNRANKED, rank.argmin(-1), -1)
        assert_picked([np.asarray(x)[..., None] for x in pair], a, index[..., None], function)


def check(a, axis=-1, ties="first", **options):
    found = argred.argminmax(a, axis, ties=ties, return_value=True, **options)
    assert_ends(found, a, axis, ties, options.get("where", True), "nan" * options.get("skipna", False))


def test_example():
    least, greatest = argred.argminmax(np.float32([3, 1, 9, 1, 9]))
    assert (least, greatest, type(least), type(greatest)) == (1, 2, np.intp, np.intp)
    assert argred.argminmax(np.float32([3, nan, 9])) == (1, 1)


def test_long_rows(place):
    for seed, shape in enumerate([(1, 1), (1, 15), (3, 517), (1, 140001), (5, 513), (2, 70001), (40, 1025), (1, 9999)]):
        check(series("f4", shape, seed), queue=place)


@pytest.mark.parametrize("length", [3, 5, 40])
def test_short_rows(length):
    for seed in range(2):
        check(series("f4", (1001, length), seed))


@pytest.mark.parametrize("place", ["gpu", "c"], indirect=True)
def test_columns(place):
    for seed, shape in enumerate([(70, 300), (2100, 131), (3, 60001), (70, 20)][: 2 if place else 4]):
        check(series("f4", shape, seed).T.copy(), 0, queue=place)


@pytest.mark.parametrize("dtype", [np.dtype(code) for code in ("?", "i1", "u2", "u8", "f2")], ids=str)
def test_each_kind_of_lane(dtype):
    for seed in range(4):
        check(series(dtype, (3, 9001), seed), ties=("first", "last")[DTYPES.index(dtype) % 2])


@pytest.mark.parametrize("place", ["gpu", "c"], indirect=True)
def test_gaps(place):
    a, rng = series("f4", (40, 1500), 0), np.random.default_rng(0)
    keep = rng.random(a.shape) < rng.random((40, 1)) ** 9
    check(a, ties="last", where=keep, skipna=True, allow_empty=True, queue=place)
    with pytest.raises(ValueError, match=r"only masked or NaN.*argminmax has no candidate"):
        check(a, ties="last", where=keep, skipna=True, queue=place)


def test_masked_columns():
    a = np.ma.masked_greater(series("u1", (200, 70), 1), 5)
    assert_ends(argred.argminmax(a, 0, return_value=True, allow_empty=True), a.data, 0, keep=~a.mask)


def test_axes_strides_and_keepdims():
    cube, narrow = A.reshape(6, 50, 70)[:, ::-1, 1:], series("f4", (9000, 4), 1)[:, :3]
    for a, axis in [(cube, (0, 2)), (A[:, ::-2], 1), (narrow, None)]:
        found = argred.argminmax(a, axis, keepdims=True)
        flat = a if axis != (0, 2) else a.transpose(1, 0, 2).reshape(1, 50, -1)
        along = 2 if axis == (0, 2) else axis
        assert_same(found, [flat.argmin(along, keepdims=True), flat.argmax(along, keepdims=True)])


def test_order():
    a = series("i4", (5, 700), 1)
    found = argred.argminmax((a % 3, a), 1, order=IN_TURN, return_value=True)
    for ((first, second), index), pick in zip(found, (np.argmin, np.argmax), strict=True):
        assert_same(index, pick(a % 3 * 2000 + a, 1))
        assert_same((first, second), (second % 3, a[np.arange(5), index]))


def test_empty_axis():
    with pytest.raises(ValueError, match="argminmax of an empty sequence"):
        argred.argminmax(A[:, :0], 1)
    (lows, least), (highs, greatest) = argred.argminmax(A[:2, :0], 1, allow_empty=True, return_value=True)
    assert_same((lows, highs, least, greatest), [[np.inf] * 2, [-np.inf] * 2, [-1] * 2, [-1] * 2])


def test_device_results_are_arrays_of_their_own(gpu_queue):
    found = argred.argminmax(to_device(gpu_queue, A)[1:, 3:], 1, return_value=True)
    assert all(x.offset == 0 and x.events for pair in found for x in pair)
    assert_ends([[x.get() for x in pair] for pair in found], A[1:, 3:])


def test_chunks_are_read_once(small_buffers, shared):
    small_buffers(1 << 11)
    check(A)
    assert max(shared.read) <= 1 << 11
    assert sum(shared.read) == A.nbytes
    assert argred.argminmax(A) == (A.argmin(), A.argmax())


@pytest.mark.parametrize(
    ("shape", "axis", "ties"),
    [
        ((99, 40), 1, "first"), ((99, 1100), 1, "first"), ((99, 1100), 1, "last"),
        ((300, 99), 0, "first"), ((300, 99), 0, "last"), ((4000, 3), 0, "first"),
    ],
)  # fmt: skip
def test_the_same_nan_wins_at_both_ends(shape, axis, ties):
    rng = np.random.default_rng(0)
    a = rng.choice(np.float32([-np.inf, -0.0, 0, 1, np.inf]), shape)
    has_nan = rng.random(shape) < np.expand_dims(np.arange(shape[1 - axis]) % 2, axis) * 5 / shape[axis]
    a.view(np.uint32)[has_nan] = 0x7FC00000 + np.arange(has_nan.sum())
    check(a, axis, ties)
    for values, index in argred.argminmax(a, axis, ties=ties, return_value=True, keepdims=True):
        assert values.tobytes() == np.take_along_axis(a, index, axis).tobytes()


@pytest.mark.parametrize(("shape", "axis"), [((99, 40), 1), ((300, 99), 0), ((4000, 3), 0), ((33, 100, 20), 1)])
def test_skipna_tells_a_gap_from_an_infinity(shape, axis):
    a = np.random.default_rng(0).choice(np.float32([nan, -np.inf, 0, 1, np.inf]), shape, p=[0.96, *[0.01] * 4])
    rows = np.moveaxis(a, axis, -1)
    rows[..., 0, :], rows[..., 1, :], rows[..., 1, 7::9] = nan, nan, np.inf
    check(a, axis, skipna=True, allow_empty=True)


def test_short_row_without_a_candidate_is_found_among_many(small_buffers, monkeypatch):
    monkeypatch.setattr(arg, "_MANY_ROWS", 64)
    a = np.random.default_rng(0).random((300, 5), np.float32)
    a[::7, 1:] = nan
    for n_bytes in (1 << 20, 1 << 10):
        small_buffers(n_bytes)
        check(a, skipna=True)
        with pytest.raises(ValueError, match="argminmax has no candidate"):
            argred.argminmax(a[:, 1:], 1, skipna=True)


def test_both_results_on_the_host_start_at_a_line():
    """Else their stores cannot bypass the caches."""
    least, greatest = argred.argminmax(np.zeros((10001, 3), np.float32), 1)
    assert not np.may_share_memory(least, greatest)
    assert least.ctypes.data % 64 == greatest.ctypes.data % 64 == 0


def test_threads_may_meet_a_new_shape_together():
    a, lengths, barrier = np.random.default_rng(0).random(1000, np.float32), range(600, 1000), Barrier(4)

    def ends(length):
        barrier.wait(60)
        return argred.argminmax(a[:length])

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(barrier.parties) as pool:
            for length in lengths:
                assert set(pool.map(ends, [length] * barrier.parties)) == {(a[:length].argmin(), a[:length].argmax())}
    finally:
        sys.setswitchinterval(interval)


def test_dask_loads_each_chunk_once():
    loads = []
    x = da.from_array(A, (10, 350)).map_blocks(lambda chunk: loads.append(1) or chunk, meta=A[:0, :0])
    assert_ends(da.compute(*argred.argminmax(x, 1, return_value=True), scheduler="synchronous"), A)
    assert len(loads) == 6
